"""Free paths of straight pieces, to seed the optimiser: RRT-Connect, and then shortcuts.

Every piece is swept by the same proof as a finished trajectory. It is asked to keep a margin, which tapers to nothing
at the start and the goals so that a tight grasp can be left and reached.
"""

import math
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.collision.space import Space
from tempopt_ros.collision.sweeps import Scratch, scratch_for, sweep
from tempopt_ros.collision.trees import Indices
from tempopt_ros.collision.world import World
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.errors import Array, finite

MARGIN = 0.004  # m
_TAPER = 0.02  # m of margin for each radian from the nearest end
_STRIDE = 1.5  # rad: the longest step towards a sample
_SAMPLES = 4000  # in the first attempt; each later one has as many more
_CHUNK = 50  # samples between looks at the clock
_SHORTCUTS = 20


class _Search(NamedTuple):
    ends: Array  # the start, and then the goals
    weights: Array  # of each joint in a length: the slower, the heavier
    line: Array  # (1, 6, joints): room for a curve
    margin: float


def free_path(
    world: World, start: ArrayLike, goals: ArrayLike, attempt: int = 0, deadline: float = math.inf
) -> Array | None:
    """Waypoints, (m, joints), from a free posture to any of the free postures `goals`, (g, joints).

    Each `attempt` has its own fixed result. It is None if the attempt's samples run out, or once `time.monotonic()`
    passes `deadline`. Continuous joints are not wrapped: give each goal in the turn that is wanted.
    """
    limits, joints = world.robot.limits, len(world.robot.joint_names)
    ends = np.vstack([finite("start", start, joints), finite("goals", goals, -1, joints)])
    space, random = world.between(ends), np.random.default_rng(attempt)
    scratch = scratch_for(space)
    search = _Search(ends, limits.velocity.mean() / limits.velocity, np.empty((1, 6, joints)), MARGIN)
    nodes, parents = np.empty((2, 0, joints)), np.empty((2, 0), np.int64)
    counts = np.zeros(2, np.int64)
    for used in range(0, _SAMPLES * (1 + attempt) if len(ends) > 1 else 0, _CHUNK):
        if time.monotonic() > deadline:
            break
        if counts.max() + _CHUNK + len(ends) > parents.shape[1]:
            more = parents.shape[1] + _CHUNK + len(ends)
            nodes = np.concatenate([nodes, np.empty((2, more, joints))], axis=1)
            parents = np.concatenate([parents, np.empty((2, more), np.int64)], axis=1)
        # The longer it takes, the farther it looks and the less room it asks for.
        spread = 1.0 + used / 100
        lower = np.maximum(limits.lower, ends.min(axis=0) - np.where(limits.continuous, min(spread, np.pi), spread))
        upper = np.minimum(limits.upper, ends.max(axis=0) + np.where(limits.continuous, min(spread, np.pi), spread))
        search = search._replace(margin=MARGIN / (1 + (used / 500) ** 2))
        samples = lower + (upper - lower) * random.random((_CHUNK, joints))
        if _connect(space, scratch, search, samples, nodes, parents, counts):
            first, second = (_branch(nodes[side], parents[side], counts[side] - 1) for side in range(2))
            path = np.array([*first[::-1], *second[1:]])
            room = np.empty((2, len(path) + 2 * _SHORTCUTS, joints))
            room[0, : len(path)] = path
            return room[0, : _shorten(space, scratch, search, room, len(path), random.random((_SHORTCUTS, 3)))].copy()
    return None


def _branch(nodes: Array, parents: Indices, index: int) -> list[Array]:
    branch = []
    while index >= 0:
        branch.append(nodes[index])
        index = parents[index]
    return branch


@inner
def _length(a: Array, b: Array, weights: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += ((a[j] - b[j]) * weights[j]) ** 2
    return math.sqrt(total)


@inner
def _nearest(nodes: Array, posture: Array, weights: Array) -> tuple[int, float]:
    nearest, least = 0, np.inf
    for index in range(len(nodes)):
        length = _length(nodes[index], posture, weights)
        if length < least:
            nearest, least = index, length
    return nearest, least


@inner
def _blend(a: Array, b: Array, share: float, out: Array) -> None:
    for j in range(len(a)):
        out[j] = b[j] if share == 1 else a[j] + share * (b[j] - a[j])


@inner
def _free_share(space: Space, scratch: Scratch, search: _Search, a: Array, b: Array) -> float:
    """The share of the line from `a` to `b` that is free."""
    for i in range(6):
        _blend(a, b, i / 5, search.line[0, i])
    from_a, from_b = _nearest(search.ends, a, search.weights)[1], _nearest(search.ends, b, search.weights)[1]
    taper = _TAPER * search.margin / MARGIN
    margins = search.margin, taper * from_a, taper * from_b, taper * _length(a, b, search.weights)
    return sweep(space, scratch, search.line, margins)


@kernel
def _connect(
    space: Space, scratch: Scratch, search: _Search, samples: Array, nodes: Array, parents: Indices, counts: Indices
) -> bool:
    """Grow a tree from the start and one from the goals. True if their newest nodes are the same posture."""
    if counts[0] == 0:
        for index in range(len(search.ends)):
            side = min(index, 1)
            _blend(search.ends[index], search.ends[index], 1.0, nodes[side, counts[side]])
            parents[side, counts[side]] = -1
            counts[side] += 1
    for sample in samples:
        side, target = int(counts[1] < counts[0]), sample
        for joining in range(2):
            nearest, length = _nearest(nodes[side, : counts[side]], target, search.weights)
            old, new = nodes[side, nearest], nodes[side, counts[side]]
            _blend(old, target, 1.0 if joining else min(1.0, _STRIDE / length), new)
            share = _free_share(space, scratch, search, old, new)
            if share < 1:
                if share * _length(old, new, search.weights) < 0.1:
                    break
                _blend(old, new, 0.7 * share, new)
            parents[side, counts[side]] = nearest
            counts[side] += 1
            if joining and share == 1:
                return True
            side, target = 1 - side, new
    return False


@kernel
def _shorten(space: Space, scratch: Scratch, search: _Search, room: Array, count: int, draws: Array) -> int:
    """Shorten the path of `count` waypoints in `room[0]`, and return their new number."""
    path, trial, weights = room[0], room[1], search.weights
    for turn in range(len(draws) + 1):
        if turn in (0, len(draws)):
            kept = 1
            for index in range(1, count):
                if index == count - 1 or _free_share(space, scratch, search, path[kept - 1], path[index + 1]) < 1:
                    _blend(path[index], path[index], 1.0, path[kept])
                    kept += 1
            count = kept
        if turn == len(draws) or count < 3:
            break
        # Straighten all joints, or one, between a point before a corner and a point after it.
        begin, end = draws[turn, 0] * (count - 2), draws[turn, 1]
        end = int(begin) + 1 + end * (count - 2 - int(begin))
        first, inner_count = int(begin), int(end) - int(begin)
        _blend(path[first], path[first + 1], begin % 1, trial[0])
        _blend(path[int(end)], path[int(end) + 1], end % 1, trial[inner_count + 1])
        for index in range(inner_count):
            _blend(path[first + 1 + index], path[first + 1 + index], 1.0, trial[1 + index])
        before = after = 0.0
        for index in range(inner_count + 1):
            before += _length(trial[index], trial[index + 1], weights)
        joint, size = int(draws[turn, 2] * 2 * len(weights)), inner_count + 2
        if joint >= len(weights):
            _blend(trial[size - 1], trial[size - 1], 1.0, trial[1])
            size = 2
        else:
            for index in range(1, size - 1):
                trial[index, joint] = trial[0, joint] + index / (size - 1) * (trial[size - 1, joint] - trial[0, joint])
        for index in range(size - 1):
            after += _length(trial[index], trial[index + 1], weights)
        free = after < before - 0.05
        for index in range(size - 1):
            free = free and _free_share(space, scratch, search, trial[index], trial[index + 1]) == 1
        if free:
            for index in range(int(end) + 1, count):
                _blend(path[index], path[index], 1.0, trial[size])
                size += 1
            for index in range(size):
                _blend(trial[index], trial[index], 1.0, path[first + 1 + index])
            count = first + 1 + size
    return count
