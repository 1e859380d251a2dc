"""Spheres that enclose a solid and stand only a few millimetres proud of it, for the optimiser's smooth distances."""

import numpy as np

from tempopt_ros.errors import Array

MAX_VOXELS = 200_000
_TRIED = 64  # places tried for each sphere


def cover(corners: Array) -> tuple[Array, Array]:
    """Spheres, as rows of (x, y, z, radius), round triangles and what they enclose, and how proud they stand.

    The surface is cut into small patches, and each patch ends up with all its corners in one sphere. The mesh need
    not be closed or convex: the inside is whatever has surface on both sides along two axes of a voxel grid.
    """
    from scipy import ndimage
    from scipy.spatial import KDTree

    low, size = corners.min(axis=(0, 1)), np.ptp(corners, axis=(0, 1))
    diagonal = float(np.linalg.norm(size))
    step = max(min(max(0.02 * diagonal, 0.002), 0.007), 0.01 * diagonal) / 2
    while np.prod(size / step + 3) > MAX_VOXELS:
        step *= 1.1
    patches = _cut(corners, step)
    middles = patches.mean(axis=1)
    origin, shape = low - step, (size / step).astype(int) + 4
    voxels = np.ravel_multi_index(tuple(((middles - origin) / step).astype(int).T), shape)
    occupied, first, owner = np.unique(voxels, return_index=True, return_inverse=True)
    surface, shell = middles[first], np.zeros(shape, bool)
    shell.flat[occupied] = True

    solid = shell | (sum(_between(shell, axis).astype(int) for axis in range(3)) >= 2)
    skin = KDTree(surface[ndimage.binary_dilation(~solid, np.ones((3, 3, 3))).flat[occupied]])
    inside = origin + step * (np.argwhere(solid & ~shell) + 0.5)
    places = np.concatenate([surface, inside])
    depths = np.minimum(
        skin.query(places)[0],
        step * np.r_[np.zeros(len(surface)), ndimage.distance_transform_edt(solid)[solid & ~shell]],
    )
    chosen, taken_by = _choose(places, depths + 1.7 * step)

    # Each patch and each voxel of the inside goes to the sphere that has to grow least for it.
    centers, radii = places[chosen], np.zeros(len(chosen))
    holders = taken_by[owner]
    np.maximum.at(radii, holders, np.linalg.norm(patches - centers[holders, None], axis=2).max(axis=1))
    holders = taken_by[len(surface) :]
    np.maximum.at(radii, holders, np.linalg.norm(inside - centers[holders], axis=1))
    return np.c_[centers, radii + 1e-9][radii > 0], np.array((radii - depths[chosen]).max())


def _cut(corners: Array, longest: float) -> Array:
    """Halve the longest edge of each triangle until none is longer than `longest`."""
    done = []
    while len(corners):
        lengths = np.linalg.norm(corners - np.roll(corners, -1, axis=1), axis=2)
        small = lengths.max(axis=1) <= longest
        done.append(corners[small])
        order = (lengths[~small].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(corners[~small], order[:, :, None], axis=1).transpose(1, 0, 2)
        corners = np.concatenate([np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1)])
    return np.concatenate(done)


def _between(shell: np.ndarray, axis: int) -> np.ndarray:
    before = np.logical_or.accumulate(shell, axis)
    return before & np.flip(np.logical_or.accumulate(np.flip(shell, axis), axis), axis)


def _choose(places: Array, radii: Array) -> tuple[list[int], np.ndarray]:
    """Few spheres, out of one at each place, that hold every place; and the one that each place is deepest in."""
    chosen: list[int] = []
    excess, taken_by = np.full(len(places), np.inf), np.zeros(len(places), int)
    x, y, z = places.T.copy()
    index = int(radii.argmax())
    while True:
        beyond = np.sqrt((x - x[index]) ** 2 + (y - y[index]) ** 2 + (z - z[index]) ** 2) - radii[index]
        taken_by[beyond < excess] = len(chosen)
        excess = np.minimum(excess, beyond)
        chosen.append(index)
        worst = int(excess.argmax())
        if excess[worst] <= 0:
            return chosen, taken_by
        # Of the spheres that hold the place that is farthest out, take the one that holds most that is still bare.
        distances = np.sqrt((x - x[worst]) ** 2 + (y - y[worst]) ** 2 + (z - z[worst]) ** 2)
        able = np.flatnonzero(distances < radii)
        able = able[:: len(able) // _TRIED + 1]
        bare = places[(excess > 0) & (distances < 2 * radii[able].max())]
        bare = bare[:: len(bare) // 1000 + 1]
        squared = (bare**2).sum(axis=1) - 2 * places[able] @ bare.T + (places[able] ** 2).sum(axis=1)[:, None]
        index = int(able[(squared < radii[able, None] ** 2).sum(axis=1).argmax()])
