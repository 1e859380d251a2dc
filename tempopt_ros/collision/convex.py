"""Convex pieces, which are the nodes of every tree here, and the distances between them."""

import math
from typing import Any

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.bands import worst_offset
from tempopt_ros.collision.vectors import (
    Pose,
    Vector,
    along,
    cross,
    dot,
    minus,
    norm,
    place,
    point_at,
    times,
    turn_back,
)
from tempopt_ros.compiled import inner

BOX, CYLINDER, TRIANGLE, HULL = range(4)  # a sphere is a rounded box of no size
CELLS = 8  # along each side of the cube of directions by which a hull's vertices are looked up

NODE = np.dtype(
    [
        *((name, float) for name in ("x", "y", "z", "half_x", "half_y", "half_z")),  # the box round the piece
        ("rounding", float),  # the piece is grown by this much
        ("radius", float),  # of the ball round the grown piece, about the box's centre
        ("child", np.int32),  # how far ahead its two children are; 0 for a leaf
        ("first", np.int32),  # a triangle's first corner in the points, or the obstacle that a leaf stands for
        ("weight", np.int32),  # what a triangle adds to the winding number of a ray that crosses it
        ("kind", np.int16),
        ("probe", np.int16),  # whether it holds a leaf that stands for a connected piece in tests of containment
    ]
)
Node = Any  # one record of NODE


@inner
def center(node: Node) -> Vector:
    return node.x, node.y, node.z


@inner
def extent(node: Node, direction: Vector) -> float:
    """How far a node reaches from its centre along a unit direction, at most."""
    box = abs(direction[0]) * node.half_x + abs(direction[1]) * node.half_y + abs(direction[2]) * node.half_z
    return min(box + node.rounding, node.radius)


@inner
def box_distance(node: Node, point: Vector) -> tuple[float, Vector]:
    """The signed distance of a point from a node's cylinder or else its box, and the way in which it grows."""
    x, y, z = minus(point, center(node))
    ux, uy = math.copysign(1.0, x), math.copysign(1.0, y)
    dx, dy, dz = abs(x) - node.half_x, abs(y) - node.half_y, abs(z) - node.half_z
    if node.kind == CYLINDER:  # the radial direction takes the place of x
        radial = math.sqrt(x * x + y * y)
        ux, uy = (x / radial, y / radial) if radial > 1e-12 else (1.0, 0.0)
        dx, dy = radial - node.half_x, -np.inf
    distance = max(dx, dy, dz)
    if distance > 1e-12:
        way = max(dx, 0.0), max(dy, 0.0), max(dz, 0.0)
        distance = norm(way)
        way = times(way, 1 / distance)
    else:
        way = (1.0, 0.0, 0.0) if dx == distance else (0.0, 1.0, 0.0) if dy == distance else (0.0, 0.0, 1.0)
    sideways = way[0] if node.kind == CYLINDER else way[1]
    return distance - node.rounding, (ux * way[0], uy * sideways, math.copysign(way[2], z))


@inner
def nearest_on_segment(a: Vector, b: Vector) -> Vector:
    edge = minus(b, a)
    return along(a, edge, min(max(-dot(a, edge) / (dot(edge, edge) + 1e-300), 0.0), 1.0))


@inner
def nearest_on_triangle(a: Vector, b: Vector, c: Vector) -> Vector:
    """The triangle's nearest point to the origin. Corners may coincide."""
    normal = cross(minus(b, a), minus(c, a))
    area = dot(normal, normal)
    if area > 1e-30 and min(dot(cross(a, b), normal), dot(cross(b, c), normal), dot(cross(c, a), normal)) > 0:
        return times(normal, dot(a, normal) / area)
    p, q, r = nearest_on_segment(a, b), nearest_on_segment(b, c), nearest_on_segment(c, a)
    p = p if dot(p, p) < dot(q, q) else q
    return p if dot(p, p) < dot(r, r) else r


@inner
def _support(node: Node, points: Array, cells: Indices, direction: Vector) -> Vector:
    """A piece's farthest point in a direction, without its rounding."""
    x, y, z = direction
    if node.kind == BOX:
        corner = math.copysign(node.half_x, x), math.copysign(node.half_y, y), math.copysign(node.half_z, z)
        return along(center(node), corner, 1.0)
    if node.kind == CYLINDER:
        scale = node.half_x / math.sqrt(x * x + y * y + 1e-300)
        return node.x + x * scale, node.y + y * scale, node.z + math.copysign(node.half_z, z)
    first, end = node.first + 0, node.first + 3
    if node.kind == HULL:
        axis, major, u, v = 0, x, y, z
        if abs(y) > abs(major):
            axis, major, u, v = 1, y, z, x
        if abs(z) > abs(major):
            axis, major, u, v = 2, z, x, y
        scale = CELLS / 2 / abs(major)
        row, column = int(u * scale + CELLS / 2), int(v * scale + CELLS / 2)
        cell = ((2 * axis + (major > 0)) * CELLS + min(max(row, 0), CELLS - 1)) * CELLS + min(max(column, 0), CELLS - 1)
        first, end = cells[cell], cells[cell + 1]
    best, farthest = np.uintp(first), -np.inf
    for index in range(first, end):
        reach = dot(point_at(points, np.uintp(index)), direction)
        if reach > farthest:
            best, farthest = np.uintp(index), reach
    return point_at(points, best)


@inner
def _farthest(piece: tuple[Node, Array, Indices], pose: Pose, twists: Array, side: int, direction: Vector) -> Vector:
    """A placed piece's farthest point in a direction. With `twists`, one as far as the band can take any, or more."""
    node, points, cells = piece
    spin = shift = (0.0, 0.0, 0.0)
    if len(twists):
        half, way = (node.half_x, node.half_y, node.half_z), times(direction, 1 / norm(direction))
        spin, shift = worst_offset(twists, side, pose, place(pose, center(node)), half, way)
        direction = along(way, cross(way, spin), 1.0)
    point = place(pose, _support(node, points, cells, turn_back(pose, direction)))
    return along(along(point, cross(spin, point), 1.0), shift, 1.0) if len(twists) else point


@inner
def apart(
    moving: tuple[Node, Array, Indices],
    start: Pose,
    end: Pose,
    still: tuple[Node, Array, Indices],
    way: Vector,
    gap: float,
    twists: Array,
) -> bool:
    """Whether the hull of a piece at two poses is more than `gap` from another piece: the GJK algorithm.

    Each piece is a node with its tree's points and cells, and `way` is a first guess at the way from `still` to
    `moving`. The answer is yes only once a separating plane has been found, so rounding cannot make it unsafe.
    """
    gap += moving[0].rounding + still[0].rounding
    a = b = c = way
    squared = np.inf
    for step in range(64):
        back = times(way, -1.0)
        early = _farthest(moving, start, twists, int(np.int64(0)), back)  # a literal would compile twice
        late = _farthest(moving, end, twists, int(np.int64(1)), back)
        new = minus(early if dot(early, way) < dot(late, way) else late, _support(still[0], still[1], still[2], way))
        if dot(new, way) > gap * norm(way):
            return True
        if step == 0:
            a = b = c = way = new
        else:
            # Keep the nearest of the faces that the new point makes with the old triangle.
            volume = dot(cross(a, b), c)
            sides = dot(cross(a, b), new) * volume, dot(cross(b, c), new) * volume, dot(cross(c, a), new) * volume
            if step > 2 and max(sides) < -1e-40:
                return False
            p, q, r, least = a, b, c, np.inf
            for _ in range(3 if step > 2 else 1):
                nearest = nearest_on_triangle(p, q, new)
                if dot(nearest, nearest) < least:
                    a, b, c, way, least = new, p, q, nearest, dot(nearest, nearest)
                p, q, r = q, r, p
        if not gap * gap < dot(way, way) < squared:
            return False
        squared = dot(way, way)
    return False
