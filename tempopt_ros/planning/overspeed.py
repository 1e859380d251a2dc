"""A start beyond the scaled limits: the first steps, in which the full limits serve to brake to the scaled ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.errors import Array
from tempopt_ros.robot.limits import Limits
from tempopt_ros.trajectory import State

SLACK = 1.3  # over the least braking time, which a few quintic steps cannot quite achieve
SHORTEST = 0.01  # s, for the whole of the braking
LATER_STEPS = np.array([0.15, 0.35, 0.35, 0.15])  # shares of what the first step leaves: short where jerk acts
ARRIVAL = 0.9  # share of the scaled velocity limit at which the first guess ends


class Overspeed(NamedTuple):
    durations: Array  # of its steps, which the optimiser may not change
    states: Array  # (steps + 1, 3, joints): a first guess at its knots
    lower: Array  # (steps, 3, joints): the least velocity, acceleration and jerk in each step
    upper: Array


def overspeed_of(start: State, full: Limits, scaled: Limits, to_rest: bool) -> Overspeed | None:
    """How a start brakes, or None if the scaled limits can hold from the beginning.

    A joint brakes on to rest if `to_rest` is set, or if the scaled limits could not then stop it within its range.
    """
    _, v, a = start
    beyond = np.maximum(np.abs(v), np.abs(_coasting(v, a, scaled.jerk))) > scaled.velocity
    beyond |= np.abs(a) > scaled.acceleration
    beyond &= (scaled.velocity < full.velocity) | (scaled.acceleration < full.acceleration)
    if not beyond.any():
        return None
    if to_rest:
        beyond |= _overruns(start, scaled)
    coasting = _coasting(v, a, full.jerk)
    fastest = np.where(np.abs(coasting) > np.abs(v), coasting, v)
    speed = np.abs(fastest)
    aim = np.where(beyond & to_rest, 0.0, np.minimum(speed, ARRIVAL * scaled.velocity))
    ramp = np.minimum(full.acceleration / full.jerk, np.sqrt((speed - aim) / full.jerk))
    least = (speed - aim) / (ramp * full.jerk + 1e-30) + ramp + np.abs(a) / full.jerk
    braking_times = beyond * np.maximum(SLACK * least, SHORTEST)

    total, top_speed = braking_times.max(), np.where(beyond, full.velocity, scaled.velocity)
    easing = easing_time(start, top_speed, np.where(beyond, full.jerk, scaled.jerk))
    first = np.clip(easing, total / 50, total / 6)
    durations = np.r_[first, LATER_STEPS * (total - first)]
    times = np.r_[0.0, durations.cumsum()]
    states = _first_guess(start, np.clip(coasting, -aim, aim), times)
    if not to_rest and _overruns(State(*states[-1]), scaled).any():
        return overspeed_of(start, full, scaled, to_rest=True)

    # Along each joint's way, it may go no faster and speed up no harder than it does, and it may not turn round.
    usual = np.array([scaled.velocity, scaled.acceleration, scaled.jerk])
    way = np.where(fastest < 0, -1.0, 1.0)
    peak = np.clip(1.02 * speed + a * a / full.jerk, scaled.velocity, full.velocity)
    forward = np.array([peak, np.maximum(way * a, scaled.acceleration), full.jerk])
    can_avoid_turning = np.minimum(way * v, way * (v + 2 * (coasting - v))) > 0
    backward = np.array([np.where(can_avoid_turning, 0.0, peak), full.acceleration, full.jerk])
    braking = (times[:-1, None] < braking_times)[:, None]
    lower = -np.where(braking, np.where(way > 0, backward, forward), usual)
    upper = np.where(braking, np.where(way > 0, forward, backward), usual)
    return Overspeed(durations, states, lower, upper)


def easing_time(start: State, top_speed: Array, jerk: Array) -> float:
    """The longest first step in which every joint can ease off its acceleration before it reaches its top speed."""
    _, v, a = start
    return float(np.maximum(2 * (top_speed - v * np.sign(a)) / (np.abs(a) + 1e-30), np.abs(a) / jerk).min())


def _overruns(state: State, limits: Limits) -> NDArray[np.bool_]:
    """The joints that may not be able to stop within their ranges."""
    q, v, a = state
    speed = np.maximum(np.abs(v), np.abs(_coasting(v, a, limits.jerk)))
    halt = q + np.sign(v) * speed * (speed / limits.acceleration + limits.acceleration / limits.jerk) / 2
    return (halt < limits.lower) | (halt > limits.upper)


def _coasting(v: Array, a: Array, jerk: Array) -> Array:
    """The velocity once the acceleration has been eased to zero."""
    return v + a * np.abs(a) / (2 * jerk)


def _first_guess(start: State, end_velocity: Array, times: Array) -> Array:
    """The states at these times as the velocity goes along a cubic to a steady `end_velocity`."""
    (q, v, a), total, t = start, times[-1], times[:, None]
    change = end_velocity - v
    square = (3 * change - 2 * a * total) / total**2
    cube = (a * total - 2 * change) / total**3
    positions = q + t * (v + t * (a / 2 + t * (square / 3 + t * cube / 4)))
    velocities = v + t * (a + t * (square + t * cube))
    return np.stack([positions, velocities, a + t * (2 * square + 3 * t * cube)], axis=1)
