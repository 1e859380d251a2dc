"""Checked stops and restarts along a trajectory's own path."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tempopt_ros.braking.brake import brake
from tempopt_ros.braking.resuming import resume, usual_ramp
from tempopt_ros.collision.arm import Attachment
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.waypoints import with_waypoints
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.robot import Robot
from tempopt_ros.verify.limits import check_limits

RAMP_FACTORS = (0.25, 0.5, 1, 2, 4, 8)  # of the usual ramp, tried in turn until a restart keeps the limits


@dataclass(frozen=True, eq=False)
class Brakes:
    """The arm with what it carries. Using it never waits for a scene."""

    robot: Robot
    held: tuple[Attachment, ...]
    dynamics: Callable[[], Dynamics | None]  # for the calling thread

    def stop(self, trajectory: Trajectory, time: float) -> Trajectory:
        """The quickest stop from the state at `time`, within the full limits. A note says if none keeps them all."""
        limits = self.robot.limits
        loaded = self.dynamics()
        for dynamics in (loaded, None):  # if no stop keeps the torque limits, the others still hold
            braking = brake(trajectory, time, limits, dynamics, partial(_keeps, limits, dynamics))
            if not (broken := check_limits(braking, limits, loaded)):
                break
        notes = (f"a limit cannot be kept: {broken}",) if broken else ()
        return replace(with_waypoints(braking, self.robot, self.held), notes=notes)

    def resume(self, trajectory: Trajectory, time: float, acceleration_scale: float) -> Trajectory:
        """The rest of a trajectory, from rest at its posture at `time`. It has yet to be verified."""
        limits = self.robot.limits.scaled(1.0, acceleration_scale)
        ramp = usual_ramp(trajectory, time, limits)
        for factor in RAMP_FACTORS:
            resumed = resume(trajectory, time, factor * ramp)
            if _keeps(limits, self.dynamics(), resumed):
                break
        return with_waypoints(resumed, self.robot, self.held)


def _keeps(limits: Limits, dynamics: Dynamics | None, trajectory: Trajectory) -> bool:
    return check_limits(trajectory, limits, dynamics) is None
