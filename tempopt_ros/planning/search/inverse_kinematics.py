"""Postures that put the tip on a target, the quickest ones to get to first."""

from functools import lru_cache

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel, nested
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import AXIS, POSE, POSITION, PoseTarget
from tempopt_ros.robot.reaching import IkSolver, advance, measure, reach, solver_for
from tempopt_ros.robot.robot import Robot
from tempopt_ros.robot.travel_time import peak_speed, trapezoid_time

TURN = 2 * np.pi
DISTINCT = 0.02  # rad or m, in some joint
QUICKENED = 3  # how many of the quickest postures are improved further
SLACK = 0.998e-3  # m and rad by which a pose may be missed as a last resort; the verifier allows 1e-3
COORDINATES = {POSITION: 3, AXIS: 5, POSE: 6}  # that each mode constrains
NORM = 16  # of the joints' times: the slowest decides, and the others count a little
QUICKENING_STEPS = 10
NEGLIGIBLE_TIME, NEGLIGIBLE_STEP = 1e-3, 2e-3  # s and rad, at which quickening ends
# Steps without progress before a start is given up: at first, more with each attempt, and at most.
PATIENCE, MORE_PATIENCE, MOST_PATIENCE = 3, 6, 27
MISS_TRIES, MISS_ATTEMPT = 64, 3  # a search for the nearest miss is a thorough one


def postures(
    robot: Robot, target: PoseTarget, near: Array, limits: Limits | None = None, tries: int = 16, attempt: int = 0
) -> Array:
    """Distinct postures, (k, joints), that reach the target within the limits, the quickest from `near` first.

    They are exact to 1e-7, and use the target's tolerances only where they must. There may be none. Each further
    `attempt` searches from fresh starts, and more patiently; the first starts at `near` itself. The further ones, and
    any with too few joints for the target, may miss it by `SLACK`.
    """
    return _search(robot, target, near, limits or robot.limits, tries, attempt)[0]


def nearest_miss(robot: Robot, target: PoseTarget, near: Array, limits: Limits | None = None) -> tuple[float, float]:
    """The distance and angle by which the best posture found misses the target."""
    distance, angle = _search(robot, target, near, limits or robot.limits, MISS_TRIES, MISS_ATTEMPT)[1]
    return float(distance), float(angle)


def _search(
    robot: Robot, target: PoseTarget, near: Array, limits: Limits, tries: int, attempt: int
) -> tuple[Array, Array]:
    near = np.minimum(np.maximum(near, limits.lower), limits.upper)
    solver = solver_for(robot.kinematics, limits.lower.copy(), limits.upper.copy())
    rates = np.array([limits.velocity, limits.acceleration])
    draws = _draws(tries, len(near), attempt)
    slack = SLACK if attempt or spare_joints(limits, target.mode) < 0 else 0.0
    return _postures(solver, _typed(target), near, rates, draws, attempt, slack)


def spare_joints(limits: Limits, mode: int) -> int:
    """How many more joints are free to move than a target of that mode takes."""
    return int(np.count_nonzero(limits.lower < limits.upper)) - COORDINATES[mode]


def _typed(target: PoseTarget) -> PoseTarget:
    """The target in the types that the kernels are compiled for."""
    position, rotation = (np.array(part, float, order="C") for part in target[:2])
    return PoseTarget(position, rotation, int(target.mode), *map(float, target[3:]))


@lru_cache(maxsize=64)
def _draws(tries: int, joints: int, attempt: int) -> Array:
    """A Latin hypercube in [0, 1]: each joint's starts cover its range evenly."""
    strata = np.tile(np.arange(tries) + 0.5, (joints, 1))
    return np.random.default_rng(attempt).permuted(strata, axis=1).T.copy() / tries


@kernel
def _postures(
    solver: IkSolver, target: PoseTarget, near: Array, rates: Array, draws: Array, attempt: int, slack: float
) -> tuple[Array, Array]:
    tries, joints = draws.shape
    found = np.empty((tries, joints))
    times = np.empty(tries)
    nearest = np.empty(2)
    lower = solver.lower.copy()
    upper = solver.upper.copy()
    trial = np.empty(joints)
    patience = np.int64(min(PATIENCE + MORE_PATIENCE * attempt, MOST_PATIENCE))
    least_miss = np.inf
    count = 0
    for j in range(joints):  # a joint with a whole turn of range is let run free, and wrapped afterwards
        if solver.kinematics.periodic[j] and upper[j] - lower[j] >= TURN:
            solver.lower[j] = -np.inf
            solver.upper[j] = np.inf
    for i in range(tries):
        posture = found[count]
        for j in range(joints):
            low, high = (near[j] - np.pi, near[j] + np.pi) if np.isinf(solver.lower[j]) else (lower[j], upper[j])
            spread = 1.0 if attempt else min(2 * i / tries, 1.0)  # quick postures tend to lie close by
            posture[j] = near[j] + spread * (low + draws[i, j] * (high - low) - near[j])
        reached = reach(solver, target, posture, patience, slack)
        miss = np.hypot(solver.miss[0] / solver.lever, solver.miss[1])
        if not miss >= least_miss:
            least_miss = miss
            nearest[0] = solver.miss[0]
            nearest[1] = solver.miss[1]
        if reached:
            for j in range(joints):
                if np.isinf(solver.lower[j]):
                    posture[j] += TURN * np.rint((near[j] - posture[j]) / TURN)
                    posture[j] += TURN * ((posture[j] < lower[j]) - (posture[j] > upper[j]))
            times[count] = _time_to_reach(posture, near, rates)
            count += 1

    for j in range(joints):
        solver.lower[j], solver.upper[j] = lower[j], upper[j]
    count = _rank(found, times, count)
    for i in range(min(count, QUICKENED)):
        times[i] = _quicken(solver, target, found[i], near, rates, trial)
    return found[: _rank(found, times, count)], nearest


@inner
def _travel_time(distance: float, velocity: float, acceleration: float) -> float:
    return trapezoid_time(distance, 0.0, 0.0, peak_speed(distance, 0.0, 0.0, velocity, acceleration), acceleration)


@nested
def _time_to_reach(posture: Array, near: Array, rates: Array) -> float:
    """The slowest joint's time from rest to rest, smoothed by a high norm."""
    total = 0.0
    for j in range(len(near)):
        total += _travel_time(abs(posture[j] - near[j]), rates[0, j], rates[1, j]) ** NORM
    return total ** (1 / NORM)


@nested
def _quicken(solver: IkSolver, target: PoseTarget, posture: Array, near: Array, rates: Array, trial: Array) -> float:
    """Slide the posture along the target's solutions to where it is quicker to get to, and return its duration."""
    duration = _time_to_reach(posture, near, rates)
    trust = 1.0
    for _ in range(QUICKENING_STEPS):
        if duration < NEGLIGIBLE_TIME:
            break
        # A Newton step on the sum of (time / duration)^NORM, held to the target; the floor is a trust region.
        for j in range(len(near)):
            offset = posture[j] - near[j]
            time = _travel_time(abs(offset), rates[0, j], rates[1, j])
            slope = 1 / (duration * max(min(rates[0, j], rates[1, j] * time / 2), 1e-9))
            power = (time / duration) ** (NORM - 2)
            curvature = (NORM - 1) * power * slope * slope * duration + 0.5 / (trust * rates[0, j] ** 2 * duration)
            solver.freedom[j] = 1 / curvature
            solver.wish[j] = -np.sign(offset) * power * time * slope / curvature
            trial[j] = posture[j]
        measure(solver, target, trial, 0.0, 0.0)
        advance(solver, trial, 1e-9)
        moved = 0.0
        for j in range(len(near)):
            solver.freedom[j] = 1.0
            moved = max(moved, abs(solver.step[j]))
        if not moved > NEGLIGIBLE_STEP:
            break
        quicker = _time_to_reach(trial, near, rates) if reach(solver, target, trial, np.int64(1), 0.0) else np.inf
        if quicker < duration:
            duration, trust = quicker, 2 * trust
            for j in range(len(near)):
                posture[j] = trial[j]
        else:
            trust /= 6
    return duration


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
