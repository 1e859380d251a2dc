"""Judges, reading by reading, whether a motion goes on, has arrived or has failed."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.following import Follower
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.requests import Job
from tempopt_ros.splicing import remainder

SETTLING = 2.0  # s that the arm has to reach the goal once its command has


class Verdict(Enum):
    """What a controller says of a trajectory."""

    DONE = auto()
    REJECTED = auto()  # it carries on with what it had
    FAILED = auto()  # it holds still, or obeys someone else


@dataclass(eq=False)
class Motion:
    """A trajectory that the controller has been sent."""

    job: Job
    follower: Follower
    offset: float = 0.0  # the time at which the job's own trajectory begins
    ending: PlanningError | None = None  # why it is to brake
    braking: bool = False
    brakes_ignored: int = 0
    replaced: "Motion | None" = None
    verdict: tuple[Verdict, str] | None = None


class End(NamedTuple):
    failure: PlanningError | None
    brake: bool = False  # whether the controller is still on the trajectory, and has to be stopped
    miss: float | None = None  # the arm's distance from the trajectory's end, if the command has reached that
    ignored: bool = False  # whether the controller is still on the trajectory that this one was to replace


def supervise(motion: Motion, readings: Readings, controller: str) -> End | None:
    """Bring a motion up to date with the newest reading. None means that it goes on."""
    options, follower = readings.options, motion.follower
    if motion.verdict and motion.verdict[0] is not Verdict.DONE:
        return End(
            PlanningError(Code.CONTROLLER_FAILED, motion.verdict[1]), ignored=motion.verdict[0] is Verdict.REJECTED
        )
    try:
        reading = readings.latest()
    except PlanningError as lost:
        return End(lost, brake=True)
    if reading.command is None and follower.reading.command is not None:
        return End(PlanningError(Code.CONTROLLER_FAILED, f"{controller} has stopped publishing its state"), brake=True)

    follower.observe(reading, options.rest_noise)
    reading, posture = follower.reading, follower.posture
    error, joint = readings.gap(reading.positions, posture)
    motion.job.tracking_error = max(motion.job.tracking_error, error)
    astray = reading.command is not None and readings.gap(reading.command, posture)[0] > options.rest_noise
    if (astray or error > options.path_tolerance) and _on_replaced(motion, readings):
        message = f"{controller} did not take the trajectory; if it came too late, raise `latency`"
        return End(PlanningError(Code.CONTROLLER_FAILED, message), ignored=True)
    if astray:
        return End(PlanningError(Code.CONTROLLER_FAILED, f"{controller} has left the trajectory for another"))
    if error > options.path_tolerance:
        message = f"{joint} is {error:.3g} off the motion, and path_tolerance is {options.path_tolerance:g}"
        elsewhere = reading.command is None and error > 2 * options.path_tolerance  # braking would pull it back
        return End(PlanningError(Code.NOT_FOLLOWING, message), brake=not elsewhere)
    if _command_has_ended(follower, options.goal_tolerance):
        return _settled(motion, readings, controller)
    if follower.standing and follower.idle > options.pause_timeout + 10 * _dwelling(follower):
        where = f"for {follower.idle:.1f} s, {max(follower.time - motion.offset, 0):.2f} s into the motion"
        cause = f"is {controller} active, and are its joints {', '.join(follower.trajectory.joint_names)}?"
        return End(PlanningError(Code.NOT_FOLLOWING, f"no progress {where}: {cause}"), brake=True)
    return None


def _on_replaced(motion: Motion, readings: Readings) -> bool:
    """A controller drops a message that has ended by the time it arrives, and on the topic it does not say so."""
    if motion.replaced is None:
        return False
    new, old, reading = motion.follower, motion.replaced.follower, motion.follower.reading
    old.observe(reading, readings.options.rest_noise)
    posture = reading.positions if reading.command is None else reading.command
    return readings.gap(posture, old.posture)[0] < readings.gap(posture, new.posture)[0] / 4


def _command_has_ended(follower: Follower, tolerance: float) -> bool:
    trajectory = follower.trajectory
    if follower.time >= trajectory.duration - 1e-3:
        return True
    if follower.reading.command is None and follower.standing and follower.elapsed >= trajectory.duration:
        # An arm that settles short of its command never shows the last of the progress.
        ahead = remainder(trajectory, follower.time).control_points - trajectory.positions[-1]
        return bool(np.abs(ahead).max() <= tolerance)
    return False


def _settled(motion: Motion, readings: Readings, controller: str) -> End | None:
    follower, tolerance = motion.follower, readings.options.goal_tolerance
    miss, joint = readings.gap(follower.reading.positions, follower.trajectory.positions[-1])
    if miss > tolerance:
        problem = Code.NOT_FOLLOWING, f"{joint} ended {miss:.3g} from its goal, and goal_tolerance is {tolerance:g}"
    elif moving := readings.moving_joint():
        problem = Code.NOT_FOLLOWING, f"{moving} does not come to rest; see rest_speed and rest_noise"
    elif motion.verdict is None:
        problem = Code.CONTROLLER_FAILED, f"{controller} gave no result"
    else:
        return End(motion.ending, miss=miss)
    return End(PlanningError(*problem), miss=miss) if follower.idle > SETTLING else None


def _dwelling(follower: Follower) -> float:
    """The time spent at rest. Joint states show no progress in it, however slowly the controller passes through."""
    trajectory = follower.trajectory
    return float(np.diff(trajectory.times) @ (np.ptp(trajectory.control_points, axis=1).max(axis=1) < 1e-9))
