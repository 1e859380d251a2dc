"""Judges whether a motion may go on, and whether it has arrived."""

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.messages import Certainty, Verdict
from tempopt_ros.execution.playback import Playback
from tempopt_ros.execution.readings import QUIET, Readings
from tempopt_ros.execution.tasks import Task
from tempopt_ros.model.trajectory import Trajectory

START_PATIENCE = 2.0  # s for which a controller that is seen not to have taken a first message is waited for
SLOWEST_DWELL = 10  # times its length that a dwell may last where joint states cannot show the progress through it


def fault(playback: Playback, readings: Readings, controller: str) -> PlanningError | None:
    """Why the arm must be stopped, if it must."""
    options = readings.options
    if stale := readings.staleness():
        return stale
    distance, joint = playback.stray()
    patience = QUIET if distance > options.path_tolerance else options.state_timeout  # it explains a straying arm
    if playback.has_state and playback.silence > patience:
        return PlanningError(Code.CONTROLLER_FAILED, f"{controller} has stopped publishing its state: is it active?")
    if playback.pace.rate > 1 and playback.certainty is Certainty.SEEN and not playback.standing:
        message = f"{controller} has a speed scaling of {playback.pace.rate:.2f}, which would exceed the limits"
        return PlanningError(Code.CONTROLLER_FAILED, message)
    if distance > options.path_tolerance:
        message = f"{joint} is {distance:.3g} off the motion, and path_tolerance is {options.path_tolerance:g}"
        return PlanningError(Code.NOT_FOLLOWING, message)
    return None


def stall(playback: Playback, readings: Readings, controller: str) -> PlanningError | None:
    """The refusal to wait any longer for a controller that makes no progress."""
    current, patience = playback.current, readings.options.pause_timeout
    idle = readings.clock() - playback.advanced
    if playback.playing is not current:
        patience = min(patience, START_PATIENCE)
    if idle <= patience or (
        not playback.has_state and idle <= patience + SLOWEST_DWELL * _dwelling(current.trajectory)
    ):
        return None
    where = f"for {idle:.1f} s, {max(playback.pace.time - current.fork, 0):.2f} s into the motion"
    cause = f"is {controller} active, and are its joints {', '.join(readings.names)}?"
    return PlanningError(Code.NOT_FOLLOWING, f"no progress {where}: {cause}")


def shortfall(playback: Playback, readings: Readings, controller: str) -> PlanningError | None:
    """What keeps an arm whose command has ended from having arrived."""
    current, tolerance = playback.current, readings.options.goal_tolerance
    miss, joint = readings.gap(readings.posture(), current.trajectory.positions[-1])
    if miss > tolerance:
        message = f"{joint} ended {miss:.3g} from its goal, and goal_tolerance is {tolerance:g}"
        return PlanningError(Code.NOT_FOLLOWING, message)
    if moving := readings.moving_joint():
        return PlanningError(Code.NOT_FOLLOWING, f"{moving} does not come to rest; see rest_speed and rest_noise")
    if current.verdict not in (None, Verdict.DONE):
        return PlanningError(Code.CONTROLLER_FAILED, f"{controller} gave no result")
    return None


def is_on_the_spot(task: Task, playback: Playback, readings: Readings) -> bool:
    """Whether the arm is so near the end of a leg that a cycle need not spend the time to see it stay there."""
    current = playback.current
    finished = task.trajectory.actions and playback.has_state and current.verdict in (None, Verdict.DONE)
    confirmed = playback.certainty is Certainty.SEEN and bool(task.next_halt or finished)
    return confirmed and readings.is_at(current.trajectory.positions[-1])


def _dwelling(trajectory: Trajectory) -> float:
    """The time spent at rest."""
    return float(np.diff(trajectory.times) @ (np.ptp(trajectory.control_points, axis=1).max(axis=1) < 1e-9))
