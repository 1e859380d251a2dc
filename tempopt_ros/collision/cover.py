"""Spheres that enclose a solid and stand only a few millimetres proud of it, for the optimiser's smooth distances."""

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.vectors import Vector, along, dot, minus, norm, point_at
from tempopt_ros.compiled import inner, kernel

MAX_VOXELS = 150_000
_PROUD = 1.7  # voxels by which a sphere may reach beyond the nearest surface
_TRIED = 100  # places tried for each sphere, about


def cover(corners: Array) -> tuple[Array, Array]:
    """Spheres, as rows of (x, y, z, radius), round triangles and what they enclose, and how proud they stand.

    The surface is cut into patches until each has all its corners in one sphere, so none of it is left out. The mesh
    need not be closed or convex: the inside is whatever has surface on both sides along two axes of a voxel grid.
    """
    from scipy import ndimage  # slow to import

    low, size = corners.min(axis=(0, 1)), np.ptp(corners, axis=(0, 1))
    step = max(min(max(float(np.linalg.norm(size)) / 100, 0.001), 0.0035), np.sqrt(size @ np.roll(size, 1)) / 100)
    while np.prod(size / step + 3) > MAX_VOXELS:
        step *= 1.05
    origin, marks = low - 1.5 * step, np.full((*((size / step).astype(int) + 4), 3), np.nan)
    _mark(corners, origin, step, marks)
    shell = ~np.isnan(marks[..., 0])
    solid = shell | (sum(_between(shell, axis).astype(int) for axis in range(3)) >= 2)
    skin = shell & ~ndimage.binary_erosion(solid, np.ones((3, 3, 3)))

    # A sphere may be centred on the skin or at a voxel within it.
    within = solid & ~skin
    surface, inside = marks[skin], origin + step * (np.argwhere(within) + 0.5)
    nearest = ndimage.distance_transform_edt(~skin, return_distances=False, return_indices=True)[:, within]
    depths = np.r_[np.zeros(len(surface)), np.linalg.norm(inside - marks[tuple(nearest)], axis=1)]
    places = np.c_[np.concatenate([surface, inside]), depths + _PROUD * step]
    bare = np.c_[np.concatenate([surface, inside[::5]]), np.full(len(surface) + len(inside[::5]), np.inf)]
    indices = np.empty((3, len(places)), np.int64)
    chosen = indices[0, : _choose(places, bare, indices[0], indices[1], indices[2])]

    spheres, radii = places[chosen], np.full(len(chosen), -1.0)
    patches = np.concatenate([corners, inside[:, None].repeat(3, axis=1)])
    _fit(patches, spheres, step, radii, np.empty((200, 3, 3)))
    return np.c_[spheres[:, :3], radii + 1e-9][radii >= 0], np.array((radii - depths[chosen]).max())


def _between(shell: NDArray[np.bool_], axis: int) -> NDArray[np.bool_]:
    before = np.logical_or.accumulate(shell, axis)
    return before & np.flip(np.logical_or.accumulate(np.flip(shell, axis), axis), axis)


@inner
def _by_length(triangle: Array) -> tuple[Vector, Vector, Vector]:
    """The corners a, b, c such that ab is the longest edge and bc the shortest."""
    a, b, c = point_at(triangle, 0), point_at(triangle, 1), point_at(triangle, 2)
    for _ in range(2):
        if norm(minus(b, a)) < max(norm(minus(c, b)), norm(minus(a, c))):
            a, b, c = b, c, a
    return (a, b, c) if norm(minus(c, b)) < norm(minus(a, c)) else (b, a, c)


@kernel
def _mark(corners: Array, origin: Array, step: float, marks: Array) -> None:
    """Put a point of the surface in each voxel that it crosses."""
    for triangle in corners:
        a, b, c = _by_length(triangle)
        rows, width = int(2 * norm(minus(b, a)) / step) + 1, 2 * norm(minus(c, b)) / step
        for row in range(rows + 1):
            share = row / rows
            columns = int(share * width) + 1
            for column in range(columns + 1):
                x, y, z = along(along(a, minus(b, a), share), minus(c, b), share * column / columns)
                mark = marks[int((x - origin[0]) / step), int((y - origin[1]) / step), int((z - origin[2]) / step)]
                mark[0], mark[1], mark[2] = x, y, z


@inner
def _holds(spheres: Array, index: int, point: Vector) -> bool:
    offset = minus(point, point_at(spheres, np.uintp(index)))
    return dot(offset, offset) < spheres[np.uintp(index), 3] ** 2


@kernel
def _choose(places: Array, bare: Array, chosen: Indices, able: Indices, near: Indices) -> int:
    """Choose few of the spheres `places` that together hold the points `bare`, which are among their centres."""
    left, count = len(bare), 0
    while left:
        # Of the spheres that hold the point that is farthest out, take the one that holds most that is still bare.
        worst = ables = nears = 0
        for index in range(left):
            worst = index if bare[index, 3] > bare[worst, 3] else worst
        point, largest = point_at(bare, worst), 0.0
        for index in range(len(places)):
            if _holds(places, index, point):
                able[ables], ables, largest = index, ables + 1, max(largest, places[index, 3])
        for index in range(left):
            near[nears] = index
            nears += norm(minus(point_at(bare, index), point)) < 2 * largest
        most = -1
        for index in able[: ables : ables // _TRIED + 1]:
            held = 0
            for each in near[: nears : nears // 1000 + 1]:
                held += _holds(places, index, point_at(bare, each))
            if held > most:
                chosen[count], most = index, held
        center, radius, kept = point_at(places, chosen[count]), places[chosen[count], 3], 0
        for index in range(left):
            point = point_at(bare, index)
            excess = min(bare[index, 3], norm(minus(point, center)) - radius)
            bare[kept, 0], bare[kept, 1], bare[kept, 2], bare[kept, 3] = point[0], point[1], point[2], excess
            kept += excess > 1e-9
        left, count = kept, count + 1
    return count


@kernel
def _fit(corners: Array, spheres: Array, step: float, radii: Array, stack: Array) -> None:
    """Raise `radii` to hold every triangle, halving those that no sphere nearly holds already."""
    best = 0
    for triangle in corners:
        (a, b, c), top = _by_length(triangle), 0
        while True:
            least, needed = np.inf, 0.0
            for turn in range(len(spheres) + 1):  # the last patch's sphere first
                index = turn - 1 if turn else best
                center = point_at(spheres, np.uintp(index))
                u, v, w = minus(a, center), minus(b, center), minus(c, center)
                squared = max(dot(u, u), dot(v, v), dot(w, w))
                if squared < (least + spheres[np.uintp(index), 3]) ** 2:
                    best, needed = index, np.sqrt(squared)
                    least = needed - spheres[index, 3]
                    if least <= 0:
                        break
            if least < step / 5 or norm(minus(b, a)) < step / 2:
                radii[best] = max(radii[best], needed)
            else:
                middle = along(a, minus(b, a), 0.5)
                for end in (a, b):
                    for axis in range(3):
                        stack[top, 0, axis], stack[top, 1, axis], stack[top, 2, axis] = end[axis], middle[axis], c[axis]
                    top += 1
            if top == 0:
                break
            top -= 1
            a, b, c = _by_length(stack[top])
