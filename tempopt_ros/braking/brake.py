"""Stopping along a trajectory's own path, as quickly as the limits allow."""

from collections.abc import Callable
from math import comb
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.braking.slowing import MIN_STEP, PASSED_OVER, SHORT, Course, slow_down
from tempopt_ros.model.splicing import HOLD, hold
from tempopt_ros.model.trajectory import State, Trajectory
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.travel_time import ample_braking_time

TORQUE_SHARES = (0.99, 0.95, 0.8)  # of the limits, tried in turn: torque is interpolated, not exact
TORQUE_SAMPLES = 48

_BEZIER_TO_POWERS = np.array([[comb(5, k) * comb(k, i) * (-1.0) ** (k - i) for i in range(6)] for k in range(6)])


class Retimed(NamedTuple):
    """A trajectory that runs along another."""

    trajectory: Trajectory
    clocks: Array  # rows (t, s, ds/dt, d²s/dt²), where s is the other's time


def brake(
    trajectory: Trajectory,
    time: float,
    limits: Limits,
    dynamics: Dynamics | None,
    is_valid: Callable[[Trajectory], bool],
) -> Retimed:
    """A trajectory that starts at `trajectory.at(time)`, keeps to the same path and ends at rest.

    `trajectory` must keep the limits and end at rest. If no quicker stop passes `is_valid`, the rest of it is returned,
    unless that fails too: then the arm is better off stopping.
    """
    time = min(max(time, 0.0), trajectory.duration)
    state = trajectory.at(time)
    if time == trajectory.duration or not (state.velocity.any() or state.acceleration.any()):
        return Retimed(hold(trajectory.joint_names, state.position), np.array([[0, time, 0, 0], [HOLD, time, 0, 0]]))

    expected, refused = max(ample_braking_time(state.velocity, state.acceleration, limits), MIN_STEP), []
    for share in TORQUE_SHARES:
        horizon, clocks = time, np.ones((1, 4))
        while clocks[-1, 2] > 0 and horizon < trajectory.duration:
            horizon = min(time + max(4 * (horizon - time), 1.25 * expected), trajectory.duration)
            course = _course(trajectory, time, horizon, limits, share, dynamics, expected)
            clocks = slow_down(course, time, horizon)
        if clocks[-1, 2] != 0 or not clocks[-1, 0] < trajectory.duration - time - SHORT:
            break
        stop = _to_rest(trajectory, clocks)
        if is_valid(stop.trajectory):
            return stop
        refused.append(stop)
    unbraked = _to_rest(trajectory, _steady_clock(trajectory, time))
    return refused[0] if refused and not is_valid(unbraked.trajectory) else unbraked


def _course(
    trajectory: Trajectory,
    time: float,
    horizon: float,
    limits: Limits,
    torque_share: float,
    dynamics: Dynamics | None,
    expected: float,
) -> Course:
    knots, points = trajectory.times, trajectory.control_offsets
    powers = np.zeros((len(knots), *points.shape[1:]))
    powers[:-1] = _BEZIER_TO_POWERS @ points / (np.diff(knots)[:, None] ** np.arange(6))[..., None]
    powers[:, 0] = trajectory.positions

    grid, torques = np.empty(0), np.empty((0, 4, points.shape[2]))
    if dynamics is not None:
        grid = np.union1d(np.linspace(time, horizon, TORQUE_SAMPLES), knots[(time < knots) & (knots < horizon)])
        q, v, a = trajectory.at(grid)
        still = np.zeros_like(q)
        gravity = dynamics.torques(q, still, still)
        torques = np.empty((len(grid), 4, q.shape[1]))
        torques[:, 0] = gravity
        torques[:, 1] = dynamics.torques(q, v, a) - gravity
        torques[:, 2] = dynamics.torques(q, still, v) - gravity
        torques[:, 3] = limits.damping * v
    bounds = np.array([limits.acceleration, limits.jerk, torque_share * limits.usable_torque])
    return Course(knots.copy(), powers, bounds, grid, torques, expected)


def warped(trajectory: Trajectory, clocks: Array) -> Trajectory:
    """The trajectory as run by a clock with rows (t, s, ds/dt, d²s/dt²)."""
    times, own_times, rate, change = clocks.T
    q, v, a = trajectory.at(own_times)
    velocities, accelerations = v * rate[:, None], a * rate[:, None] ** 2 + v * change[:, None]
    times = np.round(times, 9)
    for k in np.flatnonzero(np.diff(times) < SHORT):
        start = State(q[k], velocities[k], accelerations[k])
        end = _short_step(start, accelerations[k + 1], times[k + 1] - times[k])
        q[k + 1], velocities[k + 1], accelerations[k + 1] = end
    return Trajectory(trajectory.joint_names, times, q, velocities, accelerations)


def _to_rest(trajectory: Trajectory, clocks: Array) -> Retimed:
    """Warped, without what rounding leaves of the last velocity and acceleration."""
    stop = warped(trajectory, clocks)
    stop.velocities[-1] = stop.accelerations[-1] = 0.0
    return Retimed(stop, clocks)


def _short_step(start: State, acceleration: Array, h: float) -> State:
    """The end of a step towards `acceleration`, with a constant jerk that rounding the position can only lessen."""
    q, v, a = start
    drift, bend = h * (v + h * a / 2), (acceleration - a) * h * h / 6
    end = q + (drift + bend)
    end = np.where((end - q - drift - bend) * bend > 0, np.nextafter(end, end - np.sign(bend)), end)
    jerk = 6 * (end - q - drift) / h**3
    return State(end, v + h * (a + h * jerk / 2), a + h * jerk)


def _steady_clock(trajectory: Trajectory, time: float) -> Array:
    """The clock that never slows. Unlike `splicing.remainder`, a stop must begin at `time` itself, sliver or not."""
    later = np.round(trajectory.times[trajectory.times > time + PASSED_OVER] - time, 9)
    times = np.concatenate([[0.0], later if trajectory.duration - time > SHORT else [HOLD]])
    return np.column_stack([times, time + times, np.ones_like(times), np.zeros_like(times)])
