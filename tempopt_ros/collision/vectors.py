"""Vectors and poses as tuples, which compiled code keeps in registers."""

import math

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner

Vector = tuple[float, float, float]
Pose = tuple[Vector, Vector, Vector, Vector]  # the x, y and z axes, and the origin


@inner
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inner
def norm(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@inner
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inner
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inner
def times(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inner
def along(a: Vector, direction: Vector, length: float) -> Vector:
    return a[0] + direction[0] * length, a[1] + direction[1] * length, a[2] + direction[2] * length


@inner
def turn(pose: Pose, a: Vector) -> Vector:
    return along(along(times(pose[0], a[0]), pose[1], a[1]), pose[2], a[2])


@inner
def turn_back(pose: Pose, a: Vector) -> Vector:
    return dot(pose[0], a), dot(pose[1], a), dot(pose[2], a)


@inner
def place(pose: Pose, point: Vector) -> Vector:
    return along(pose[3], turn(pose, point), 1.0)


@inner
def place_back(pose: Pose, point: Vector) -> Vector:
    return turn_back(pose, minus(point, pose[3]))


@inner
def compose(a: Pose, b: Pose) -> Pose:
    return turn(a, b[0]), turn(a, b[1]), turn(a, b[2]), place(a, b[3])


@inner
def relative(a: Pose, b: Pose) -> Pose:
    """`b` in the frame of `a`."""
    return turn_back(a, b[0]), turn_back(a, b[1]), turn_back(a, b[2]), place_back(a, b[3])


@inner
def point_at(points: Array, index: int | np.uintp) -> Vector:
    point = points[index]
    return point[0], point[1], point[2]


@inner
def pose_at(frames: Array, index: int) -> Pose:
    f = frames[index]
    return (
        (f[0, 0], f[1, 0], f[2, 0]),
        (f[0, 1], f[1, 1], f[2, 1]),
        (f[0, 2], f[1, 2], f[2, 2]),
        (f[0, 3], f[1, 3], f[2, 3]),
    )
