"""The joints' limits for a start that breaks them: it may do so as far as its own state forces, and not for long."""

from dataclasses import replace

import numpy as np

from tempopt_ros.model.splicing import cut_after
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.speed_changes import coasting_velocity, range_excess, speed_change, top_speed
from tempopt_ros.robot.start_limits import MAY_STAY, forced_range, too_far_out
from tempopt_ros.verify.limits import check_rates
from tempopt_ros.verify.violation import Violation

SLACK = 1.5  # times the least time in which the rates can be back within their limits
REACTION = 0.01  # s more


def check_rates_from_start(trajectory: Trajectory, limits: Limits, end: float = np.inf) -> Violation | None:
    """As `check_rates`, for the robot's full limits."""
    start = trajectory.at(0.0)
    violation = check_rates(trajectory, limits, 0.0, end)
    if violation and not too_far_out(trajectory.joint_names, limits, start):
        ranges = forced_range(start, limits)
        velocity = np.maximum(limits.velocity, top_speed(start, limits))
        acceleration = np.maximum(limits.acceleration, np.abs(start.acceleration))
        forced = replace(ranges, velocity=velocity, acceleration=acceleration)
        within = np.clip(coasting_velocity(start, limits), -limits.velocity, limits.velocity)
        times, _ = speed_change(start, within, limits.acceleration, limits.jerk)
        is_over = (forced.rates > limits.rates).any(axis=0)
        allowed = SLACK * times[-1, is_over].max(initial=0.0) + REACTION
        violation = check_rates(trajectory, forced, 0.0, end) or _check_after(trajectory, ranges, allowed, end)
    return violation or _check_stays_back(trajectory, limits, end)


def _check_after(trajectory: Trajectory, limits: Limits, time: float, end: float) -> Violation | None:
    begin, end = cut_after(trajectory, time), min(end, trajectory.duration)
    if begin >= end:
        return None
    knots = np.union1d(trajectory.times, begin)
    q, v, a = trajectory.at(knots)
    return check_rates(Trajectory(trajectory.joint_names, knots, q, v, a), limits, begin, end)


def _check_stays_back(trajectory: Trajectory, limits: Limits, end: float) -> Violation | None:
    """A joint that starts further out than it may stay does not go that far again, once it has come back."""
    if range_excess(trajectory.positions[0], limits).max() <= MAY_STAY:
        return None
    lower, upper, unlimited = limits.lower - MAY_STAY, limits.upper + MAY_STAY, np.inf * limits.velocity
    near = replace(limits, lower=lower, upper=upper, velocity=unlimited, acceleration=unlimited)
    is_back = ((lower <= trajectory.positions) & (trajectory.positions <= upper)).all(axis=1)
    back = trajectory.times[is_back.argmax()] if is_back.any() else np.inf
    return check_rates(trajectory, near, back, end)
