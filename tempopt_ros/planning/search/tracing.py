"""A continuous series of postures that keeps the tool on a series of poses: of a line, an arc or a contour."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.robot.kinematics import Kinematics
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import PoseTarget
from tempopt_ros.robot.reaching import IkSolver, advance, measure, reach, settle, solver_for
from tempopt_ros.robot.robot import Robot

MAX_JUMP = 0.5  # rad or m from one posture to the next; more is taken for a change of branch
LIMIT_ZONE = 0.2  # share of its range, at each end, that a joint is steered out of
STEERING = 4.0  # rad that a joint at its limit is steered for each unit of the tool's weighted error
LONGEST_STRIDE = 0.1  # of that error; a longer step is steered no harder
PATIENCE = 20  # steps without progress before a pose is given up
DAMPED_STEPS = 2  # after the first, which between them leave no error but that near a singularity
SPARE_POSTURES = 400  # that a walk may have beyond two for each pose


class Poses(NamedTuple):
    """Closely spaced. A place is an index among them, which need not be whole."""

    positions: Array
    rotations: Array
    mode: int
    distance: float  # by which one may be missed
    angle: float


class Gait(NamedTuple):
    """How a walk goes on."""

    jump: float = MAX_JUMP  # the most that a joint moves from one posture to the next
    least_pace: float = 1.0  # the shortest step, in places, that is tried before the walk ends
    damping: float = 0.0  # with none, poses are met exactly if they can be; else only as far as that is easy
    drift_steps: int = 0  # for which spare freedom is spent on a drift of the joints
    drift_pace: float = 1.0  # places for each of those


class Walk(NamedTuple):
    places: Array
    postures: Array


class Tracer:
    """Spare freedom steers joints away from their limits, which are widened to hold the `origin`."""

    def __init__(self, kinematics: Kinematics, limits: Limits, origin: Array) -> None:
        self.solver = solver_for(kinematics, np.minimum(limits.lower, origin), np.maximum(limits.upper, origin))

    def walk(self, poses: Poses, place: float, posture: Array, gait: Gait, drift: Array | None = None) -> Walk:
        """On from a posture at a place, which are left out, to the last pose or as far as it gets."""
        drift = np.zeros(len(posture)) if drift is None else drift
        return Walk(*_walk(self.solver, poses, float(place), np.array(posture, float), gait, drift))


def follow(robot: Robot, start: Array, targets: Sequence[PoseTarget], limits: Limits | None = None) -> Array:
    """The posture at each target, up to the first that cannot be had. All take the mode and tolerances of the first."""
    first = targets[0]
    positions, rotations = (np.array([target[part] for target in (first, *targets)], float) for part in range(2))
    poses = Poses(positions, rotations, int(first.mode), first.position_tolerance, first.orientation_tolerance)
    return Tracer(robot.kinematics, limits or robot.limits, start).walk(poses, 0, start, Gait()).postures


@kernel
def _walk(
    solver: IkSolver, poses: Poses, place: float, posture: Array, gait: Gait, drift: Array
) -> tuple[Array, Array]:
    last = len(poses.positions) - 1
    places = np.empty(2 * last + SPARE_POSTURES)
    path = np.empty((len(places), len(posture)))
    target = PoseTarget(np.empty(3), np.empty((3, 3)), poses.mode, poses.distance, poses.angle)
    patience = np.int64(PATIENCE)
    count, pace = 0, 1.0
    while place < last and count < len(path) and pace >= gait.least_pace:
        is_drifting = count < gait.drift_steps
        ahead = min(place + pace * (gait.drift_pace if is_drifting else 1.0), last)
        _interpolate(poses, ahead, target)
        trial = path[count]
        # Steering grows with the tool's step, so that the path does not depend on how finely it is sampled.
        cost = measure(solver, target, posture, 0.0, 0.0)
        stride = min(np.sqrt(cost), LONGEST_STRIDE)
        for j in range(len(posture)):
            trial[j] = posture[j]
            solver.wish[j] = pace * drift[j] if is_drifting else STEERING * stride * _from_limits(solver, j, posture[j])
        advance(solver, trial, 0.1 * cost + gait.damping + 1e-12)
        if gait.damping:
            for _ in range(DAMPED_STEPS):
                measure(solver, target, trial, 0.0, 0.0)
                advance(solver, trial, gait.damping)
            reached = settle(solver, target, trial, poses.distance, poses.angle, patience) == 0
        else:
            reached = reach(solver, target, trial, patience, 0.0)
        for j in range(len(posture)):
            reached &= abs(trial[j] - posture[j]) <= gait.jump
        if reached:
            place = places[count] = ahead
            posture = trial
            count += 1
        pace = min(2 * pace, 1.0) if reached else pace / 2
    return places[:count], path[:count]


@inner
def _interpolate(poses: Poses, place: float, target: PoseTarget) -> None:
    before = min(int(place), len(poses.positions) - 2)
    share = place - before
    for row in range(3):
        target.position[row] = (1 - share) * poses.positions[before, row] + share * poses.positions[before + 1, row]
        for column in range(3):
            first, second = poses.rotations[before, row, column], poses.rotations[before + 1, row, column]
            target.rotation[row, column] = (1 - share) * first + share * second


@inner
def _from_limits(solver: IkSolver, joint: int, position: float) -> float:
    """From 1 at the joint's lower limit, through 0 for most of its range, to -1 at its upper."""
    lower, upper = solver.lower[joint], solver.upper[joint]
    zone = LIMIT_ZONE * (upper - lower)
    if not 0 < zone < np.inf:
        return 0.0
    return max(1 - (position - lower) / zone, 0.0) ** 2 - max(1 - (upper - position) / zone, 0.0) ** 2
