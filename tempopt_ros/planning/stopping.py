"""Checked stops, restarts and changes of speed along a trajectory's own path."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from tempopt_ros.braking.brake import Retimed, brake
from tempopt_ros.braking.ramps import Ramp, ramp_end, ramped, usual_ramp
from tempopt_ros.collision.arm import Attachment
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.waypoints import with_waypoints
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.robot import Robot
from tempopt_ros.verify.limits import check_limits, check_rates, check_torque

RAMP_FACTORS = (
    0.25,
    0.5,
    0.7,
    1,
    1.4,
    2,
    3,
    4,
    8,
    16,
    64,
)  # of the usual ramp, tried until one keeps the limits
SLOWING_FACTORS = (0.5, 1, 2)  # a longer wait for a lower speed is worse than a stop


@dataclass(frozen=True, eq=False)
class Brakes:
    """The arm with what it carries. Using it never waits for a scene."""

    robot: Robot
    held: tuple[Attachment, ...]
    dynamics: Callable[[], Dynamics | None]  # for the calling thread

    def stop(self, trajectory: Trajectory, time: float) -> Trajectory:
        """The quickest stop from the state at `time`, within the full limits. A note says if none keeps them all."""
        return self.stop_with_clock(trajectory, time).trajectory

    def stop_with_clock(self, trajectory: Trajectory, time: float) -> Retimed:
        limits = self.robot.limits
        loaded = self.dynamics()
        for dynamics in (loaded, None):  # if no stop keeps the torque limits, the others still hold
            braking, clocks = brake(trajectory, time, limits, dynamics, partial(_keeps, limits, dynamics))
            if not (broken := check_limits(braking, limits, loaded)):
                break
        notes = (f"a limit cannot be kept: {broken}",) if broken else ()
        return Retimed(replace(with_waypoints(braking, self.robot, self.held), notes=notes), clocks)

    def change_speed(
        self, trajectory: Trajectory, time: float, before: float, after: float, acceleration_scale: float
    ) -> Retimed | None:
        """The rest of a trajectory from `time`, going from one share of its speed to another. It is not yet verified.

        The ramp keeps the scaled limits if one can, or else the full ones. None means that no ramp does.
        """
        scaled = self.robot.limits.scaled(1.0, acceleration_scale)
        usual = usual_ramp(trajectory, time, after - before, scaled)
        factors = RAMP_FACTORS if before < after else SLOWING_FACTORS
        for limits, factor in product((scaled, self.robot.limits), factors):
            changed, clocks = ramped(trajectory, time, Ramp(before, after, factor * usual))
            if before == after or _keeps_until(limits, self.dynamics(), changed, ramp_end(clocks)):
                return Retimed(with_waypoints(changed, self.robot, self.held), clocks)
        return None


def _keeps_until(limits: Limits, dynamics: Dynamics | None, trajectory: Trajectory, end: float) -> bool:
    return not (check_rates(trajectory, limits, 0.0, end) or check_torque(trajectory, limits, dynamics, 0.0, end))


def _keeps(limits: Limits, dynamics: Dynamics | None, trajectory: Trajectory) -> bool:
    return check_limits(trajectory, limits, dynamics) is None
