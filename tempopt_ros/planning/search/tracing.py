"""A continuous series of postures that keeps the tool on a series of poses: of a line, an arc or a contour."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.contacts import Contact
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
    rooms: Array  # the distance and the angle by which each may be missed
    mode: int

    def at(self, place: float) -> PoseTarget:
        before = min(int(place), len(self.positions) - 2)
        position, rotation, room = (
            each[before] + (place - before) * (each[before + 1] - each[before]) for each in self[:3]
        )
        return PoseTarget(position, rotation, self.mode, *room)

    def pair(self, first: int) -> "Poses":
        """That one and the next."""
        both = slice(first, first + 2)
        return Poses(self.positions[both], self.rotations[both], self.rooms[both], self.mode)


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
    contact: Contact | None = None  # that ended it, whose time is a place
    breach: str = ""  # or how it would have broken a constraint

    def first(self, count: int) -> "Walk":
        return Walk(self.places[:count], self.postures[:count])


class Tracer:
    """Spare freedom steers joints away from their limits, which are widened to hold the `origin`."""

    def __init__(self, kinematics: Kinematics, limits: Limits, origin: Array) -> None:
        self.solver = solver_for(kinematics, np.minimum(limits.lower, origin), np.maximum(limits.upper, origin))

    def walk(self, poses: Poses, place: float, posture: Array, gait: Gait, drift: Array | None = None) -> Walk:
        """From a posture at a place to the last pose, or as far as it gets."""
        drift = np.zeros(len(posture)) if drift is None else drift
        return Walk(*_walk(self.solver, poses, float(place), np.array(posture, float), gait, drift))


def follow(robot: Robot, start: Array, targets: Sequence[PoseTarget], limits: Limits | None = None) -> Array:
    """The posture at each target, up to the first that cannot be had. All take the mode of the first."""
    positions, rotations, modes, *rooms = zip(targets[0], *targets, strict=True)
    poses = Poses(np.array(positions, float), np.array(rotations, float), np.column_stack(rooms), int(modes[0]))
    return Tracer(robot.kinematics, limits or robot.limits, start).walk(poses, 0, start, Gait()).postures[1:]


@kernel
def _walk(
    solver: IkSolver, poses: Poses, place: float, posture: Array, gait: Gait, drift: Array
) -> tuple[Array, Array]:
    last = len(poses.positions) - 1
    places = np.empty(2 * last + SPARE_POSTURES)
    path = np.empty((len(places), len(posture)))
    position, rotation = np.empty(3), np.empty((3, 3))
    patience = np.int64(PATIENCE)
    places[0] = place
    for j in range(len(posture)):
        path[0, j] = posture[j]
    count, pace = 1, 1.0
    while place < last and count < len(path) and pace >= gait.least_pace:
        is_drifting = count <= gait.drift_steps
        ahead = min(place + pace * (gait.drift_pace if is_drifting else 1.0), last)
        distance, angle = _interpolate(poses, ahead, position, rotation)
        target = PoseTarget(position, rotation, poses.mode, distance, angle)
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
            reached = settle(solver, target, trial, distance, angle, patience) == 0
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
def _interpolate(poses: Poses, place: float, position: Array, rotation: Array) -> tuple[float, float]:
    """Fill in the pose at a place, and return its rooms."""
    before = min(int(place), len(poses.positions) - 2)
    share = place - before
    for row in range(3):
        position[row] = (1 - share) * poses.positions[before, row] + share * poses.positions[before + 1, row]
        for column in range(3):
            first, second = poses.rotations[before, row, column], poses.rotations[before + 1, row, column]
            rotation[row, column] = (1 - share) * first + share * second
    distance = (1 - share) * poses.rooms[before, 0] + share * poses.rooms[before + 1, 0]
    return distance, (1 - share) * poses.rooms[before, 1] + share * poses.rooms[before + 1, 1]


@inner
def _from_limits(solver: IkSolver, joint: int, position: float) -> float:
    """From 1 at the joint's lower limit, through 0 for most of its range, to -1 at its upper."""
    lower, upper = solver.lower[joint], solver.upper[joint]
    zone = LIMIT_ZONE * (upper - lower)
    if not 0 < zone < np.inf:
        return 0.0
    return max(1 - (position - lower) / zone, 0.0) ** 2 - max(1 - (upper - position) / zone, 0.0) ** 2
