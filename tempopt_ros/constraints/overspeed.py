"""A start beyond the scaled limits: the first steps, in which the full limits serve to brake to the scaled ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.speed_changes import coasting_velocity, top_speed
from tempopt_ros.robot.travel_time import braking_times

SLACK = 1.3  # over the least braking time, which a few quintic steps cannot quite achieve
SHORTEST = 0.01  # s, for the whole of the braking
LEAST_FIRST_STEP, MOST_FIRST_STEP = 1 / 50, 1 / 6  # shares of that time that the first step takes
LATER_STEPS = np.array([0.15, 0.35, 0.35, 0.15])  # shares of what the first step leaves: short where jerk acts
ARRIVAL = 0.9  # share of the scaled velocity limit at which the first guess ends
HEADROOM = 1.02  # over the speed that a joint must reach, as its control points stand a little above its curve


class Overspeed(NamedTuple):
    durations: Array  # of its steps, which the optimiser may not change
    states: Array  # (steps + 1, 3, joints): a first guess at its knots
    bounds: Array  # (2, steps, 3, joints): the least and greatest velocity, acceleration and jerk in each step
    is_given: NDArray[np.bool_] | bool = False  # (steps, joints): whether that guess is kept at the end of each step


def overspeed_of(start: State, full: Limits, scaled: Limits, to_rest: bool) -> Overspeed | None:
    """How a start brakes, or None if the scaled limits can hold from the beginning.

    A joint brakes on to rest if `to_rest` is set, or if the scaled limits could not then stop it within its range.
    """
    _, velocity, acceleration = start
    if scaled is full or not (velocity.any() or acceleration.any()) or (scaled.rates == full.rates).all():
        return None
    is_beyond = (top_speed(start, scaled) > scaled.velocity) | (np.abs(acceleration) > scaled.acceleration)
    if not is_beyond.any():
        return None
    if to_rest:
        is_beyond |= _overruns(start, scaled)
    speed = top_speed(start, full)
    end_speed = np.where(is_beyond & to_rest, 0.0, np.minimum(speed, ARRIVAL * scaled.velocity))
    least_times = braking_times(speed - end_speed, full) + np.abs(acceleration) / full.jerk
    allowed_times = is_beyond * np.maximum(SLACK * least_times, SHORTEST)

    total = allowed_times.max()
    easing = easing_time(start, np.where(is_beyond, full.rates, scaled.rates))
    first = min(max(easing, LEAST_FIRST_STEP * total), MOST_FIRST_STEP * total)
    durations = np.append(first, LATER_STEPS * (total - first))
    times = np.append(0.0, durations.cumsum())
    states = _first_guess(start, np.clip(coasting_velocity(start, full), -end_speed, end_speed), times)
    if not to_rest and _overruns(State(*states[-1]), scaled).any():
        return overspeed_of(start, full, scaled, to_rest=True)
    is_braking = (times[:-1, None] < allowed_times)[:, None]
    usual = np.array([-scaled.rates, scaled.rates])
    bounds = np.where(is_braking, _braking_bounds(start, full, scaled)[:, None], usual[:, None])
    return Overspeed(durations, states, bounds)


def easing_time(start: State, rates: Array) -> float:
    """The longest first step in which every joint can ease off its acceleration before it reaches its top speed."""
    most, _, jerk = rates
    headroom = most - start.velocity * np.sign(start.acceleration)
    size = np.abs(start.acceleration)
    return float(np.maximum(2 * headroom / (size + 1e-30), size / jerk).min())


def _overruns(state: State, limits: Limits) -> NDArray[np.bool_]:
    """The joints that may not be able to stop within their ranges."""
    speed = top_speed(state, limits)
    halt = state.position + np.sign(state.velocity) * speed * braking_times(speed, limits) / 2
    return (halt < limits.lower) | (halt > limits.upper)


def _braking_bounds(start: State, full: Limits, scaled: Limits) -> Array:
    """Along its way, a joint may go no faster and speed up no harder than it does, and it may not turn round."""
    _, velocity, acceleration = start
    coasting = coasting_velocity(start, full)
    way = np.where(velocity + coasting < 0, -1.0, 1.0)
    peak = np.clip(HEADROOM * top_speed(start, full) + acceleration**2 / full.jerk, scaled.velocity, full.velocity)
    can_avoid_turning = np.minimum(way * velocity, way * (2 * coasting - velocity)) > 0
    forward = np.array([peak, np.maximum(way * acceleration, scaled.acceleration), full.jerk])
    backward = np.array([np.where(can_avoid_turning, 0.0, peak), full.acceleration, full.jerk])
    return np.where(way > 0, [-backward, forward], [-forward, backward])


def _first_guess(start: State, end_velocity: Array, times: Array) -> Array:
    """The states at these times as the velocity goes along a cubic to a steady `end_velocity`."""
    q, v, a = start
    total, t = times[-1], times[:, None]
    change = end_velocity - v
    square = (3 * change - 2 * a * total) / total**2
    cube = (a * total - 2 * change) / total**3
    positions = q + t * (v + t * (a / 2 + t * (square / 3 + t * cube / 4)))
    velocities = v + t * (a + t * (square + t * cube))
    return np.stack([positions, velocities, a + t * (2 * square + 3 * t * cube)], axis=1)
