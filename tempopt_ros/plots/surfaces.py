"""Shapes and the arm as triangles, (count, 3, 3), few enough to draw quickly."""

from typing import Any, NamedTuple

import coal
import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.other_robots import LinkSolid
from tempopt_ros.collision.shapes import Box, Cylinder, Mesh, Plane, Shape, Sphere
from tempopt_ros.robot.assimp_files import mesh_arrays
from tempopt_ros.robot.robot import Robot, Solid


class Detail(NamedTuple):
    sides: int  # of what is round
    triangles: int  # of a mesh, at most
    wraps_links: bool  # a link's mesh is drawn as a rough hull


ROUGH = Detail(14, 4000, True)  # for Matplotlib
FINE = Detail(48, 200_000, False)  # for a browser


def placed(points: Array, pose: Array) -> Array:
    return points @ pose[:3, :3].T + pose[:3, 3]


def of_shape(shape: Shape, detail: Detail = ROUGH) -> Array:
    """In the frame that the shape is placed in. Planes and point clouds have none."""
    if isinstance(shape, Box):
        triangles = _box(np.asarray(shape.size) / 2)
    elif isinstance(shape, Cylinder):
        triangles = _cylinder(shape.radius, shape.height / 2, detail.sides)
    elif isinstance(shape, Sphere):
        triangles = _sphere(shape.radius, detail.sides)
    elif isinstance(shape, Mesh):
        triangles = _simplified(np.asarray(shape.vertices), np.asarray(shape.triangles), detail.triangles)
    elif isinstance(shape, LinkSolid):
        triangles = _of_geometry(shape.solid.geometry, detail)
    else:
        triangles = np.empty((0, 3, 3))
    return placed(triangles, shape.pose)


def of_plane(plane: Plane, middle: Array, reach: float) -> Array:
    """A square about its point that is nearest to `middle`."""
    normal = plane.pose[:3, :3] @ np.asarray(plane.normal)
    across = np.linalg.svd(normal[None])[2][1:] * reach
    centre = middle - normal * (normal @ (middle - plane.pose[:3, 3]))
    corners = centre + [[1, 1], [1, -1], [-1, -1], [-1, 1]] @ across
    return corners[[[0, 1, 2], [0, 2, 3]]]


def of_solid(solid: Solid, detail: Detail = ROUGH) -> Array:
    """In its link's frame."""
    return placed(_of_geometry(solid.geometry, detail), solid.placement)


def of_links(robot: Robot) -> list[tuple[str, Array]]:
    """Each of the robot's collision shapes, with the link in whose frame it is."""
    return [(solid.link, of_solid(solid)) for solid in robot.solids]


def _of_geometry(geometry: Any, detail: Detail) -> Array:
    if isinstance(geometry, Shape):
        return of_shape(geometry, detail)
    if isinstance(geometry, coal.Box):
        return _box(geometry.halfSide)
    if isinstance(geometry, coal.Cylinder):
        return _cylinder(geometry.radius, geometry.halfLength, detail.sides)
    if isinstance(geometry, coal.Sphere):
        return _sphere(geometry.radius, detail.sides)
    if detail.wraps_links:
        return _wrapped(np.asarray(geometry.vertices()))
    return _simplified(*mesh_arrays(geometry), detail.triangles)


def cropped(triangles: Array, low: Array, high: Array) -> Array:
    """The parts of the triangles that lie in a box."""
    for axis, side, bound in [(axis, side, end[axis]) for axis in range(3) for side, end in ((1, low), (-1, high))]:
        depths = side * (triangles[:, :, axis] - bound) + 1e-6
        order = np.argsort(-depths)  # corners inside first
        depths, triangles = np.take_along_axis(depths, order, 1), np.take_along_axis(triangles, order[:, :, None], 1)
        (a, b, c), inside = triangles.swapaxes(0, 1), (depths > 0).sum(axis=1)
        ab, ac, bc = (_crossing(triangles[:, edge], depths[:, edge]) for edge in ([0, 1], [0, 2], [1, 2]))
        parts = [(1, a, ab, ac), (2, a, b, bc), (2, a, bc, ac), (3, a, b, c)]
        triangles = np.concatenate([np.stack(corners, axis=1)[inside == count] for count, *corners in parts])
    return triangles


def _crossing(ends: Array, depths: Array) -> Array:
    share = depths[:, :1] / np.maximum(depths[:, :1] - depths[:, 1:], 1e-12)
    return ends[:, 0] + share * (ends[:, 1] - ends[:, 0])


def _box(half: Array) -> Array:
    return _cylinder(np.sqrt(2), 1.0, sides=4) * half


def _cylinder(radius: float, half: float, sides: int) -> Array:
    return _revolved(np.array([0, radius, radius, 0]), np.array([-half, -half, half, half]), sides)


def _sphere(radius: float, sides: int) -> Array:
    angles = np.linspace(0, np.pi, sides // 2 + 1)
    return _revolved(radius * np.sin(angles).round(9), -radius * np.cos(angles), sides)


def _revolved(radii: Array, heights: Array, sides: int) -> Array:
    """A profile turned about z. It starts and ends on the axis, where half of the triangles would have no area."""
    angles = (np.arange(sides + 1) + 0.5) * 2 * np.pi / sides
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    grid = np.stack(np.broadcast_arrays(x, y, heights[:, None]), axis=-1)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.concatenate([np.stack([a, b, c], axis=2)[1:], np.stack([a, c, d], axis=2)[:-1]]).reshape(-1, 3, 3)


def _wrapped(vertices: Array) -> Array:
    """A rough convex hull: a sphere with each corner moved to the vertex that lies farthest in its direction."""
    vertices = vertices[:: len(vertices) // 2000 + 1]
    corners = np.argmax(_sphere(1.0, ROUGH.sides) / (np.ptp(vertices, axis=0) + 1e-9) @ vertices.T, axis=2)
    return vertices[corners[(corners != np.roll(corners, 1, axis=1)).all(axis=1)]]


def _simplified(vertices: Array, triangles: np.ndarray, most: int) -> Array:
    """Merge the vertices in each cell of an ever coarser grid, until few enough triangles are left."""
    cell = max(np.ptp(vertices, axis=0).max(), 1e-9) / np.sqrt(most)
    while len(triangles) > most:
        cells = ((vertices - vertices.min(axis=0)) // cell) @ [1, 1e3, 1e6]
        _, cluster, counts = np.unique(cells, return_inverse=True, return_counts=True)
        vertices = np.transpose([np.bincount(cluster, axis) / counts for axis in vertices.T])
        triangles = np.sort(cluster[triangles])
        triangles = np.unique(triangles[np.diff(triangles).all(axis=1)], axis=0)
        cell *= 1.3
    return vertices[triangles]
