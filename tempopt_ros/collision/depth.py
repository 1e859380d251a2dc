"""Compiled searches for one part and one obstacle: how deep they overlap, and when a motion has parted them.

Neither is part of the proof. A shift that is longer than it need be is still one that frees the part.
"""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.queries import find_touch
from tempopt_ros.collision.space import Space
from tempopt_ros.collision.vectors import Vector, along, norm, point_at, pose_at, times, turn
from tempopt_ros.compiled import kernel, nested
from tempopt_ros.model.bezier import cut

_SHORTEST = 1e-4  # m: the first shift that is tried
_PRECISION = 1e-6  # m
_TURNS = 150  # tries at a better direction, once one is found
_WIDEST_TURN, _NARROWEST_TURN = 0.7, 0.005  # rad, of the first and the last of those
_SAMPLE_SPACING = 0.002  # rad that a joint moves between looks at whether the two have parted
_AXES = np.concatenate([np.eye(3), -np.eye(3)])
_SPREAD = 0.7548776662466927, 0.5698402909980532  # 1/p and 1/p² for p³ = p + 1, whose multiples fill a square evenly


@nested
def _direction(index: int) -> Vector:
    """Any run of these is spread evenly over the sphere."""
    height, angle = 2 * (index * _SPREAD[0] % 1) - 1, 2 * np.pi * (index * _SPREAD[1] % 1)
    ring = np.sqrt(1 - height**2)
    return ring * np.cos(angle), ring * np.sin(angle), height


@kernel
def _frees(pair: Space, still: Array, origin: Vector, shift: Vector, gap: float) -> bool:
    pose = pair.obstacles.poses[0]
    pose[0, 3], pose[1, 3], pose[2, 3] = along(origin, shift, 1.0)
    return find_touch(pair, still, gap)[0] < 0


@kernel
def shortest_shift(pair: Space, still: Array, gap: float, longest: float, growth: float) -> tuple[Vector, float]:
    """The direction and length of about the shortest move that takes an obstacle `gap` away from a part.

    `pair` has that obstacle alone, without bounds, and its pose is overwritten. `still` is a curve that stands still.
    Each try is `growth` times as long as the last, in another direction. If none up to `longest` will do, it is inf.
    """
    pose = pose_at(pair.obstacles.poses, 0)
    way, length, index = _direction(int(np.int64(0))), _SHORTEST, 0
    while not _frees(pair, still, pose[3], times(way, length), gap):
        index += 1
        way, length = _direction(index), length * growth
        if length > longest:
            return way, np.inf
    for attempt in range(-len(_AXES) - 1, _TURNS):
        if attempt < -len(_AXES):
            trial = way
        elif attempt < 0:  # most faces are square to the obstacle's own axes
            trial = turn(pose, point_at(_AXES, attempt + len(_AXES)))
        else:
            angle = _WIDEST_TURN * (_NARROWEST_TURN / _WIDEST_TURN) ** (attempt / _TURNS)
            trial = along(way, _direction(attempt), angle)
            trial = times(trial, 1 / norm(trial))
        if length > _PRECISION and _frees(pair, still, pose[3], times(trial, length - _PRECISION), gap):
            way, blocked, length = trial, 0.0, length - _PRECISION
            while length - blocked > _PRECISION:
                middle = (blocked + length) / 2
                if _frees(pair, still, pose[3], times(way, middle), gap):
                    length = middle
                else:
                    blocked = middle
    return way, length


@kernel
def first_parting(pair: Space, curves: Array, gap: float) -> float:
    """How far along a row of Bézier curves the two are first seen to be `gap` apart; else the number of curves."""
    still = np.empty((1, 6, curves.shape[2]))
    for index in range(len(curves)):
        travel = 0.0
        for i in range(5):
            for j in range(curves.shape[2]):
                travel = max(travel, 5 * abs(curves[index, i + 1, j] - curves[index, i, j]))
        count = int(travel / _SAMPLE_SPACING) + 1
        for sample in range(1, count + 1):
            cut(curves[index], sample / count, sample / count, still[0])
            if find_touch(pair, still, gap)[0] < 0:
                return index + sample / count
    return float(len(curves))


@kernel
def cut_curves(curves: Array, begin: float, end: float) -> Array:
    """The part of a row of Bézier curves between two places, each a number of curves with a share of the next."""
    first = int(begin)
    pieces = np.empty((int(np.ceil(end)) - first, 6, curves.shape[2]))
    for index in range(first, first + len(pieces)):
        cut(curves[index], max(begin - index, 0.0), min(end - index, 1.0), pieces[index - first])
    return pieces
