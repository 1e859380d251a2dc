"""Free paths of straight pieces, to seed the optimiser: RRT-Connect, and then shortcuts.

Every piece is swept by the same proof as a finished trajectory. It is asked to keep a margin, which tapers to nothing
at the start and the goals so that a tight grasp can be left and reached.
"""

import math
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tempopt_ros import clock
from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.space import Space
from tempopt_ros.collision.sweeps import Scratch, scratch_for, sweep
from tempopt_ros.collision.world import World
from tempopt_ros.compiled import inner, kernel, nested
from tempopt_ros.errors import finite
from tempopt_ros.robot.limits import Limits

MARGIN = 0.006  # m
_TAPER = 0.3  # rad from the nearest end at which the whole margin is kept
_STRIDE = 1.0  # rad: the longest step towards a sample
_SHORTEST = 0.3  # rad: less progress than this towards an obstacle earns no node
_CHUNK = 100  # samples between looks at the clock
_SHORTCUTS = 10
_LEAST_GAIN = 0.05  # rad by which a shortcut must shorten the path
_BACK_OFF = 0.7  # share of the free part of a blocked line at which its node is put, to leave room to go on
_STAGE, _STAGES = 500, 5  # samples after which the sampled region has grown by a stage, and stages before it restarts
_PROBES = 0.5, 0.75, 0.25  # shares of a line at which single postures are tested before the whole is swept
_MOST_SPARE = 3.0  # rad that a joint with time to spare may stray at first


class _Surroundings(NamedTuple):
    space: Space
    scratch: Scratch
    ends: Array  # the start, and then the goals
    weights: Array  # of each joint in a length: the slower, the heavier
    line: Array  # (1, 6, joints): room for a curve


class _Trees(NamedTuple):
    """One grows from the start and one from the goals."""

    nodes: Array  # (2, room, joints)
    parents: Indices  # -1 for a root
    counts: Indices


class PathSpace:
    """Where a path from the first of `ends` to any other may go, and which straight pieces of it are free."""

    def __init__(self, world: World, limits: Limits, ends: Array) -> None:
        space = world.between(ends)
        joints = ends.shape[1]
        self.weights = limits.velocity.sum() / joints / limits.velocity
        self.surroundings = _Surroundings(space, scratch_for(space), ends, self.weights, np.empty((1, 6, joints)))
        self._limits = limits

    def samples(self, random: np.random.Generator, count: int, used: int) -> Array:
        """Postures to grow towards, after `used` others."""
        samples = random.random((count, len(self.weights)))
        _spread(self.surroundings.ends, self.weights, self._limits.lower, self._limits.upper, used, samples)
        return samples

    def free_pieces(
        self, postures: Array, is_good: NDArray[np.bool_], firsts: Indices, lasts: Indices, used: int
    ) -> Indices:
        """For each row of postures from a first to a last, how many pieces in a row are free and end in a good one."""
        return _free_pieces(self.surroundings, postures, is_good, firsts, lasts, _margin(used))


def _margin(used: int) -> float:
    """The longer a search takes, the less room it asks for."""
    return MARGIN / (1 + (used / _STAGE) ** 2)


def free_path(
    world: World,
    start: ArrayLike,
    goals: ArrayLike,
    attempt: int = 0,
    deadline: float = math.inf,
    samples: int = 6000,
    cancel: Event | None = None,
    limits: Limits | None = None,
) -> Array | None:
    """Waypoints, (m, joints), from a free posture to any of the free postures `goals`, (g, joints).

    Each `attempt` has its own fixed result. It is None if the `samples` run out, once `clock.now()`
    passes `deadline`, or on `cancel`. Continuous joints are not wrapped: give each goal in the turn that is wanted.
    """
    joints = len(world.robot.joint_names)
    ends = np.concatenate([finite("start", start, joints)[None], finite("goals", goals, -1, joints)])
    if len(ends) == 1:
        return None
    space = PathSpace(world, limits or world.robot.limits, ends)
    random = np.random.default_rng(attempt)
    room = samples + len(ends)
    trees = _Trees(np.empty((2, room, joints)), np.empty((2, room), np.int64), np.array([1, len(ends) - 1]))
    trees.nodes[0, 0] = ends[0]
    trees.nodes[1, : len(ends) - 1] = ends[1:]
    trees.parents[:, : len(ends)] = -1
    for used in range(0, samples, _CHUNK):
        if clock.now() > deadline or (cancel and cancel.is_set()):
            break
        if _connect(space.surroundings, trees, space.samples(random, min(_CHUNK, samples - used), used), _margin(used)):
            path, trial = np.empty((2, sum(trees.counts.tolist()) + 2 * _SHORTCUTS, joints))
            count = _shorten(space.surroundings, trees, random.random((_SHORTCUTS, 3)), _margin(used), path, trial)
            return path[:count]
    return None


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
def _copy(a: Array, out: Array) -> None:
    for j in range(len(a)):
        out[j] = a[j]


@inner
def _blend(a: Array, b: Array, share: float, out: Array) -> None:
    for j in range(len(a)):
        out[j] = b[j] if share == 1 else a[j] + share * (b[j] - a[j])


@nested
def _free_share(surroundings: _Surroundings, a: Array, b: Array, margin: float, probes: int) -> float:
    """The share of the line from `a` to `b` that is free; or 0 if one of a few `probes` on it finds it blocked."""
    slope, weights = margin / _TAPER, surroundings.weights
    at_a = slope * _nearest(surroundings.ends, a, weights)[1]
    at_b = slope * _nearest(surroundings.ends, b, weights)[1]
    growth = slope * _length(a, b, weights)
    share = 0.0
    for probe in range(probes + 1):
        first, last = (0.0, 1.0) if probe == probes else (_PROBES[probe], _PROBES[probe])
        for i in range(6):
            _blend(a, b, first + (last - first) * i / 5, surroundings.line[0, i])
        margins = margin, at_a + growth * first, at_b + growth * (1 - last), growth * (last - first)
        share = sweep(surroundings.space, surroundings.scratch, surroundings.line, margins)
        if share < 1:
            break
    return share


@kernel
def _free_pieces(
    surroundings: _Surroundings,
    postures: Array,
    is_good: NDArray[np.bool_],
    firsts: Indices,
    lasts: Indices,
    margin: float,
) -> Indices:
    counts = np.zeros(len(firsts), np.int64)
    probes = int(np.int64(0))  # not a literal, which would compile twice
    for row in range(len(firsts)):
        for at in range(firsts[row], lasts[row]):
            if not is_good[at + 1] or _free_share(surroundings, postures[at], postures[at + 1], margin, probes) < 1:
                break
            counts[row] += 1
    return counts


@kernel
def _spread(ends: Array, weights: Array, lower: Array, upper: Array, used: int, samples: Array) -> None:
    """Move samples from the unit cube to where a quick path can go.

    The joint with the longest way sets the time, so at first only the others may stray, and only as far as they have
    time for. The allowance then grows until it spans the limits, and begins again.
    """
    stage = used % (_STAGES * _STAGE) / _STAGE
    longest = 1.0
    for end in ends:
        for j in range(len(weights)):
            longest = max(longest, abs(end[j] - ends[0, j]) * weights[j])
    for j in range(len(weights)):
        low, high = np.inf, -np.inf
        for end in ends:
            low, high = min(low, end[j]), max(high, end[j])
        spare = min(max(longest - (high - low) * weights[j], 0.0), _MOST_SPARE) + stage * (1 + stage)
        beyond = min(spare / weights[j] / 2, np.pi if upper[j] == np.inf else np.inf)
        low, high = max(low - beyond, lower[j]), min(high + beyond, upper[j])
        for sample in samples:
            sample[j] = low + sample[j] * (high - low)


@kernel
def _connect(surroundings: _Surroundings, trees: _Trees, samples: Array, margin: float) -> bool:
    """Grow the smaller tree towards each sample, and the other towards the new node. True once they meet there."""
    nodes, parents, counts = trees
    for sample in samples:
        side, target = int(counts[1] < counts[0]), sample
        for joining in range(2):
            nearest, length = _nearest(nodes[side, : counts[side]], target, surroundings.weights)
            old = nodes[side, nearest]
            new = nodes[side, counts[side]]
            _blend(old, target, 1.0 if joining else min(1.0, _STRIDE / length), new)
            share = _free_share(surroundings, old, new, margin, 2 + joining)
            if share < 1:
                if share * _length(old, new, surroundings.weights) < _SHORTEST:
                    break
                _blend(old, new, _BACK_OFF * share, new)
            parents[side, counts[side]] = nearest
            counts[side] += 1
            if joining and share == 1:
                return True
            side, target = 1 - side, new
    return False


@nested
def _trace(trees: _Trees, path: Array) -> int:
    """Write the way through the trees' newest nodes, which are one posture. Returns the number of waypoints."""
    nodes, parents, counts = trees
    index, meeting = counts[0] - 1, -1
    while index >= 0:
        index, meeting = parents[0, index], meeting + 1
    for side in range(2):
        index, at = counts[side] - 1, meeting
        while index >= 0:
            _copy(nodes[side, index], path[at])
            index = parents[side, index]
            at = at + 2 * side - 1
    return at


@nested
def _straighten(path: Array, draw: Array, weights: Array, trial: Array) -> tuple[int, int, int]:
    """Put in `trial` a piece of the path round some corners, with all joints or just one made straight.

    Returns the first corner, the waypoint after the last, and the size of the piece, which is 0 if it gains little.
    """
    begin = draw[0] * (len(path) - 2)
    end = int(begin) + 1 + draw[1] * (len(path) - 2 - int(begin))
    first = int(begin)
    last = int(end)
    joint = int(draw[2] * 2 * len(weights))
    size, gain = last - first + 2, 0.0
    for index in range(size):
        at = min(first + index, last)
        _blend(path[at], path[at + 1], begin % 1 if index == 0 else end % 1 if index == size - 1 else 0.0, trial[index])
        gain += _length(trial[max(index - 1, 0)], trial[index], weights)
    if joint < len(weights):
        for index in range(1, size - 1):
            trial[index, joint] = trial[0, joint] + index / (size - 1) * (trial[size - 1, joint] - trial[0, joint])
    else:
        _copy(trial[size - 1], trial[1])
        size = 2
    for index in range(size - 1):
        gain -= _length(trial[index], trial[index + 1], weights)
    return first + 1, last + 1, size if gain > _LEAST_GAIN else 0


@kernel
def _shorten(surroundings: _Surroundings, trees: _Trees, draws: Array, margin: float, path: Array, trial: Array) -> int:
    """Fill `path` from the trees and try a shortcut for each draw. Returns the number of waypoints."""
    count = _trace(trees, path)
    probes = int(np.int64(len(_PROBES)))  # not a literal, which would compile twice
    for turn in range(-1, len(draws) + 1):
        if turn < 0 or turn == len(draws):  # first and last, drop the corners that are not needed
            kept = 1
            for index in range(1, count):
                if index == count - 1 or _free_share(surroundings, path[kept - 1], path[index + 1], margin, probes) < 1:
                    _copy(path[index], path[kept])
                    kept += 1
            count = kept
        elif count > 2:
            first, after, size = _straighten(path[:count], draws[turn], surroundings.weights, trial)
            free = size > 0
            for index in range(size - 1):
                free = free and _free_share(surroundings, trial[index], trial[index + 1], margin, probes) == 1
            if free:
                for index in range(after, count):
                    _copy(path[index], trial[size + index - after])
                count += first + size - after
                for index in range(first, count):
                    _copy(trial[index - first], path[index])
    return count
