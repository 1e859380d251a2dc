"""The closed loop that a `Tracking` describes, and the band in which it keeps any trajectory."""

from collections.abc import Iterable

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.knots import knots_of
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.band import Band
from tempopt_ros.model.tracking import JointTracking
from tempopt_ros.model.tracking_ranges import SIGMAS
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.dynamics import LoadedArm
from tempopt_ros.tracking.closed_loop import ClosedLoop, Grid
from tempopt_ros.tracking.gains import Gains
from tempopt_ros.tracking.lag import Lag

POINTS_PER_RESOLUTION = 4  # so that straight lines between them are within 1% of a transient
CLOSEST_POINTS = 0.002  # s
MOST_POINTS = 64  # in a step; they then crowd at its beginning, where its transient is
AFTERWARDS = 10 * np.linspace(0, 1, 41)[None, 1:] ** 2  # the time constants after the end that are predicted


def closed_loop(tracking: JointTracking, arms: Iterable[LoadedArm], postures: Array) -> ClosedLoop:
    """For a chain whose steps have those loads, and begin at those postures."""
    if tracking.stiffness is None:
        return Lag(tracking)
    dynamics = [arm.dynamics(gravity=False) for arm in arms]
    if None in dynamics:
        needs = "tracking with stiffness and damping needs the robot's masses and effort limits"
        raise PlanningError(Code.INVALID_REQUEST, f"{needs}; give a lag instead")
    return Gains(tracking, list(filter(None, dynamics)), postures)


def band_of(trajectory: Trajectory, tracking: JointTracking, arms: Iterable[LoadedArm]) -> Band:
    """`arms` has the load of each of the trajectory's steps."""
    times = trajectory.times
    loop = closed_loop(tracking, arms, trajectory.positions)
    durations = times[1:] - times[:-1]
    knots = knots_of(durations, trajectory.positions, trajectory.velocities, trajectory.accelerations)
    wanted = np.ceil(durations / max(loop.resolution / POINTS_PER_RESOLUTION, CLOSEST_POINTS))
    grid = Grid.even(np.minimum(wanted, MOST_POINTS).astype(np.int64))
    crowding = np.maximum(np.log(wanted) / np.log(MOST_POINTS), 1.0)  # the power that puts the first where it is wanted
    np.power(grid.shares, crowding[grid.steps], out=grid.shares)
    beginning = Grid(np.zeros(1, np.int64), *np.zeros((3, 1)))
    grid = grid.merged(beginning).with_rests(grid.steps[-1:], loop.time_constant * AFTERWARDS)
    means, covariances, widths = loop.moments(knots, grid, trajectory.velocities[0])
    covariances += np.diag(tracking.noise**2)
    return Band(times[grid.steps] + grid.times(durations), means, covariances, widths + SIGMAS * tracking.noise)
