"""Shapes and the arm as triangles, (count, 3, 3), few enough to draw quickly."""

import coal
import numpy as np

from tempopt_ros.collision.shapes import Box, Cylinder, Mesh, Shape, Sphere, mesh_arrays
from tempopt_ros.errors import Array
from tempopt_ros.robot.robot import Robot

ARM_TRIANGLES = 3000
MESH_TRIANGLES = 4000
SIDES = 14


def placed(points: Array, pose: Array) -> Array:
    return points @ pose[:3, :3].T + pose[:3, 3]


def of_shape(shape: Shape) -> Array:
    """In the frame that the shape is placed in. Planes and point clouds have none."""
    if isinstance(shape, Box):
        triangles = _box(np.asarray(shape.size) / 2)
    elif isinstance(shape, Cylinder):
        triangles = _cylinder(shape.radius, shape.height / 2)
    elif isinstance(shape, Sphere):
        triangles = _sphere(shape.radius)
    elif isinstance(shape, Mesh):
        triangles = _simplified(np.asarray(shape.vertices), np.asarray(shape.triangles), MESH_TRIANGLES)
    else:
        triangles = np.empty((0, 3, 3))
    return placed(triangles, shape.pose)


def of_links(robot: Robot) -> list[tuple[str, Array]]:
    """Each of the robot's collision shapes, with the link in whose frame it is."""
    found = []
    for solid in robot.solids:
        geometry = solid.geometry
        if isinstance(geometry, coal.Box):
            triangles = _box(geometry.halfSide)
        elif isinstance(geometry, coal.Cylinder):
            triangles = _cylinder(geometry.radius, geometry.halfLength)
        elif isinstance(geometry, coal.Sphere):
            triangles = _sphere(geometry.radius)
        else:
            triangles = _simplified(*mesh_arrays(geometry), max(ARM_TRIANGLES // len(robot.solids), 50))
        found.append((solid.link, placed(triangles, solid.placement)))
    return found


def _box(half: Array) -> Array:
    return _cylinder(np.sqrt(2), 1.0, sides=4) * half


def _cylinder(radius: float, half: float, sides: int = SIDES) -> Array:
    return _revolved(np.array([0, radius, radius, 0]), np.array([-half, -half, half, half]), sides)


def _sphere(radius: float) -> Array:
    angles = np.linspace(0, np.pi, SIDES // 2 + 1)
    return _revolved(radius * np.sin(angles).round(9), -radius * np.cos(angles), SIDES)


def _revolved(radii: Array, heights: Array, sides: int) -> Array:
    """A profile turned about z. It starts and ends on the axis, where half of the triangles would have no area."""
    angles = (np.arange(sides + 1) + 0.5) * 2 * np.pi / sides
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    grid = np.stack(np.broadcast_arrays(x, y, heights[:, None]), axis=-1)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.concatenate([np.stack([a, b, c], axis=2)[1:], np.stack([a, c, d], axis=2)[:-1]]).reshape(-1, 3, 3)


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
