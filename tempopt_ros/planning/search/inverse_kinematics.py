"""Postures that put the tip on a target: the quickest ones to get to, or a continuous series along a tool path."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tempopt_ros.compiled import inner, kernel, nested
from tempopt_ros.errors import Array
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import AXIS, POSE, POSITION, Target
from tempopt_ros.robot.reaching import Solver, advance, measure, reach, solver_for
from tempopt_ros.robot.robot import Robot
from tempopt_ros.robot.travel_time import peak_speed, trapezoid_time

__all__ = ["AXIS", "POSE", "POSITION", "Target", "follow", "nearest_miss", "postures"]

TURN = 2 * np.pi
DISTINCT = 0.02  # rad or m, in some joint
HASTENED = 3  # how many of the quickest postures are improved further
MAX_JUMP = 0.5  # rad or m from one target to the next; more is taken for a change of branch
LIMIT_ZONE = 0.2  # share of its range, at each end, that `follow` steers a joint out of


def postures(
    robot: Robot, target: Target, near: Array, limits: Limits | None = None, tries: int = 16, attempt: int = 0
) -> Array:
    """Distinct postures, (k, joints), that reach the target within the limits, the quickest from `near` first.

    They are exact to 1e-7, and use the target's tolerances only where they must. There may be none. Each further
    `attempt` searches from fresh starts, and more patiently; the first starts at `near` itself.
    """
    return _search(robot, target, near, limits or robot.limits, tries, attempt)[0]


def nearest_miss(robot: Robot, target: Target, near: Array, limits: Limits | None = None) -> tuple[float, float]:
    """The distance and angle by which the best posture found misses the target."""
    distance, angle = _search(robot, target, near, limits or robot.limits, 64, 3)[1]
    return float(distance), float(angle)


def follow(robot: Robot, start: Array, targets: Sequence[Target], limits: Limits | None = None) -> Array:
    """The posture at each of closely spaced targets, moving on from `start`, up to the first that cannot be had.

    Spare freedom steers joints away from their limits. All targets take the mode and tolerances of the first.
    """
    if not targets:
        return np.empty((0, len(start)))
    limits = limits or robot.limits
    positions, rotations = (np.array([target[part] for target in targets], float) for part in range(2))
    solver = solver_for(robot.kinematics, np.minimum(limits.lower, start), np.maximum(limits.upper, start))
    return _follow(solver, _typed(targets[0]), positions, rotations, np.array(start, float))


def _search(robot: Robot, target: Target, near: Array, limits: Limits, tries: int, attempt: int) -> tuple[Array, Array]:
    near = np.minimum(np.maximum(near, limits.lower), limits.upper)
    solver = solver_for(robot.kinematics, limits.lower.copy(), limits.upper.copy())
    rates, draws = np.array([limits.velocity, limits.acceleration]), _draws(tries, len(near), attempt)
    return _postures(solver, _typed(target), near, rates, draws, attempt)


def _typed(target: Target) -> Target:
    """The target in the types that the kernels are compiled for."""
    position, rotation = (np.array(part, float, order="C") for part in target[:2])
    return Target(position, rotation, int(target.mode), *map(float, target[3:]))


@lru_cache(maxsize=64)
def _draws(tries: int, joints: int, attempt: int) -> Array:
    """A Latin hypercube in [0, 1]: each joint's starts cover its range evenly."""
    strata = np.tile(np.arange(tries) + 0.5, (joints, 1))
    return np.random.default_rng(attempt).permuted(strata, axis=1).T.copy() / tries


@kernel
def _postures(
    solver: Solver, target: Target, near: Array, rates: Array, draws: Array, attempt: int
) -> tuple[Array, Array]:
    tries, joints = draws.shape
    found, times, nearest = np.empty((tries, joints)), np.empty(tries), np.empty(2)
    lower, upper, trial = solver.lower.copy(), solver.upper.copy(), np.empty(joints)
    sliding, least, count = solver.kinematics.sliding, np.inf, 0
    for j in range(joints):  # a joint with a whole turn of range is let run free, and wrapped afterwards
        if not sliding[j] and upper[j] - lower[j] >= TURN:
            solver.lower[j], solver.upper[j] = -np.inf, np.inf
    for i in range(tries):
        posture = found[count]
        for j in range(joints):
            low, high = (near[j] - np.pi, near[j] + np.pi) if np.isinf(solver.lower[j]) else (lower[j], upper[j])
            spread = 1.0 if attempt else min(2 * i / tries, 1.0)  # quick postures tend to lie close by
            posture[j] = near[j] + spread * (low + draws[i, j] * (high - low) - near[j])
        reached = reach(solver, target, posture, np.int64(3 + 6 * min(attempt, 4)))
        miss = np.hypot(solver.miss[0] / solver.lever, solver.miss[1])
        if not miss >= least:
            least, nearest[0], nearest[1] = miss, solver.miss[0], solver.miss[1]
        if reached:
            for j in range(joints):
                if np.isinf(solver.lower[j]):
                    posture[j] += TURN * np.rint((near[j] - posture[j]) / TURN)
                    posture[j] += TURN * ((posture[j] < lower[j]) - (posture[j] > upper[j]))
            times[count] = _slowness(posture, near, rates)
            count += 1

    for j in range(joints):
        solver.lower[j], solver.upper[j] = lower[j], upper[j]
    count = _rank(found, times, count)
    for i in range(min(count, HASTENED)):
        times[i] = _hasten(solver, target, found[i], near, rates, trial)
    return found[: _rank(found, times, count)], nearest


@inner
def _travel_time(distance: float, velocity: float, acceleration: float) -> float:
    return trapezoid_time(distance, 0.0, 0.0, peak_speed(distance, 0.0, 0.0, velocity, acceleration), acceleration)


@nested
def _slowness(posture: Array, near: Array, rates: Array) -> float:
    """The slowest joint's time from rest to rest, smoothed so that the others count a little: a 16-norm."""
    total = 0.0
    for j in range(len(near)):
        total += _travel_time(abs(posture[j] - near[j]), rates[0, j], rates[1, j]) ** 16
    return total ** (1 / 16)


@nested
def _hasten(solver: Solver, target: Target, posture: Array, near: Array, rates: Array, trial: Array) -> float:
    """Slide the posture along the target's solutions to where it is quicker to get to, and return its slowness."""
    slowness, boldness = _slowness(posture, near, rates), 1.0
    for _ in range(10):
        if slowness < 1e-3:
            break
        # A Newton step on the sum of (time / slowness)¹⁶, held to the target; the floor is a trust region.
        for j in range(len(near)):
            offset = posture[j] - near[j]
            time = _travel_time(abs(offset), rates[0, j], rates[1, j])
            slope = 1 / (slowness * max(min(rates[0, j], rates[1, j] * time / 2), 1e-9))
            power = (time / slowness) ** 14
            curvature = 15 * power * slope * slope * slowness + 0.5 / (boldness * rates[0, j] ** 2 * slowness)
            solver.freedom[j] = 1 / curvature
            solver.wish[j] = -np.sign(offset) * power * time * slope / curvature
            trial[j] = posture[j]
        measure(solver, target, trial, 0.0, 0.0)
        advance(solver, trial, 1e-9)
        moved = 0.0
        for j in range(len(near)):
            solver.freedom[j], moved = 1.0, max(moved, abs(solver.step[j]))
        if not moved > 2e-3:
            break
        quicker = _slowness(trial, near, rates) if reach(solver, target, trial, np.int64(1)) else np.inf
        if quicker < slowness:
            slowness, boldness = quicker, 2 * boldness
            for j in range(len(near)):
                posture[j] = trial[j]
        else:
            boldness /= 6
    return slowness


@nested
def _rank(found: Array, times: Array, count: int) -> int:
    """Put the distinct ones of the first `count` postures in front, by rising time, and return their number."""
    kept = 0
    for first in range(count):
        best = first
        for i in range(first, count):
            best = i if times[i] < times[best] else best
        time, times[best] = times[best], times[first]
        times[kept] = time
        for j in range(found.shape[1]):
            value, found[best, j] = found[best, j], found[first, j]
            found[kept, j] = value
        closest = np.inf
        for other in range(kept):
            apart = 0.0
            for j in range(found.shape[1]):
                apart = max(apart, abs(found[kept, j] - found[other, j]))
            closest = min(closest, apart)
        kept += closest > DISTINCT
    return kept


@kernel
def _follow(solver: Solver, first: Target, positions: Array, rotations: Array, posture: Array) -> Array:
    path, before = np.empty((len(positions), len(posture))), np.empty(len(posture))
    for i in range(len(path)):
        target = Target(positions[i], rotations[i], first.mode, first.position_tolerance, first.orientation_tolerance)
        # Steering grows with the tool's step, so that the path does not depend on how finely it is sampled.
        cost = measure(solver, target, posture, 0.0, 0.0)
        stride = min(np.sqrt(cost), 0.1)
        for j in range(len(posture)):
            before[j], zone = posture[j], LIMIT_ZONE * (solver.upper[j] - solver.lower[j])
            if zone < np.inf:
                low, high = (posture[j] - solver.lower[j]) / zone, (solver.upper[j] - posture[j]) / zone
                solver.wish[j] = 4 * stride * (max(1 - low, 0.0) ** 2 - max(1 - high, 0.0) ** 2)
        advance(solver, posture, 0.1 * cost + 1e-12)
        reached = reach(solver, target, posture, np.int64(20))
        for j in range(len(posture)):
            path[i, j] = posture[j]
            reached &= abs(posture[j] - before[j]) <= MAX_JUMP
        if not reached:
            return path[:i]
    return path
