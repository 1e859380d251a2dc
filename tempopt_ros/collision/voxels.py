"""Sets of cubes of a regular grid. A set is a sorted array of keys, each of which packs a cube's three indices."""

import math

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices

# The radius, in cube sizes, of the ball that holds a cube and the six that share a face with it.
BALL_RADIUS = math.hypot(1.5, 0.5, 0.5)

_BITS = 21  # of an index, so that three fit a key
_MIDDLE = 1 << _BITS - 1
_STRIDES = 1 << _BITS * np.arange(3, dtype=np.int64)


def occupied(points: Array, size: float, least_points: int = 1) -> Indices:
    """The cubes that hold at least that many of the points."""
    x, y, z = np.floor(points.T / size).astype(np.int64) + _MIDDLE
    keys, counts = np.unique(x + y * _STRIDES[1] + z * _STRIDES[2], return_counts=True)
    return keys[counts >= least_points]


def centers(keys: Indices, size: float) -> Array:
    indices = keys[:, None] // _STRIDES % (1 << _BITS) - _MIDDLE
    return (indices + 0.5) * size


def adjoining(keys: Indices, others: Indices) -> NDArray[np.bool_]:
    """Whether each cube is one of the `others`, or shares a face with one."""
    found = np.zeros(len(keys), bool)
    for step in (0, *_STRIDES, *-_STRIDES) if len(others) else ():
        found |= others.take(np.searchsorted(others, keys + step), mode="clip") == keys + step
    return found
