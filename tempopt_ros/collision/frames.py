"""Forward kinematics of several postures at once, one in each lane. Rows of singles and of doubles both serve."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.collision.vectors import along, compose, minus, pose_at, times
from tempopt_ros.compiled import inner
from tempopt_ros.robot.kinematics import Kinematics
from tempopt_ros.simd import Lanes, cosine_and_sine, load, store

POSE_ROWS = 12  # for each body: its x, y and z axes, and its origin

Rows = NDArray[Any]  # (rows, lanes)
Vectors = Any  # a vector or a pose in each lane


@inner
def row_of(rows: Rows, row: int) -> Lanes:
    return load(rows, row * rows.shape[1])


@inner
def set_row(rows: Rows, row: int, lanes: Lanes) -> None:
    store(rows, row * rows.shape[1], lanes)


@inner
def vector_at(rows: Rows, row: int) -> Vectors:
    return row_of(rows, row), row_of(rows, row + 1), row_of(rows, row + 2)


@inner
def set_vector(rows: Rows, row: int, vector: Vectors) -> None:
    for axis in range(3):
        set_row(rows, row + axis, vector[axis])


@inner
def frame_of(frames: Rows, body: int) -> Vectors:
    row = POSE_ROWS * body
    x, y, z = vector_at(frames, row), vector_at(frames, row + 3), vector_at(frames, row + 6)
    return x, y, z, vector_at(frames, row + 9)


@inner
def place_in_lanes(kinematics: Kinematics, postures: Rows, frames: Rows) -> None:
    """Fill `frames` with the root and each moving body. `postures` has a row for each joint."""
    for row in range(POSE_ROWS):
        set_row(frames, row, 1.0 if row % 4 == 0 else 0.0)  # the identity
    for index in range(len(kinematics.drives)):
        drive, row = kinematics.drives[index], POSE_ROWS * (index + 1)
        x, y, z, origin = compose(frame_of(frames, kinematics.parents[index]), pose_at(kinematics.offsets, index))
        value = row_of(postures, int(np.int64(drive.joint)))
        cos, sin = cosine_and_sine(value * drive.turn)
        set_vector(frames, row, along(times(x, cos), y, sin))
        set_vector(frames, row + 3, minus(times(y, cos), times(x, sin)))
        set_vector(frames, row + 6, z)
        set_vector(frames, row + 9, along(origin, z, value * drive.slide))
