"""A start past a limit, or with no room to spare: first steps in which those joints follow a motion in closed form.

The optimiser needs room inside its bounds, and such a joint has none. The other joints stay free.
"""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.knots import POSITION
from tempopt_ros.constraints.overspeed import Overspeed
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.speed_changes import (
    coasting_velocity,
    range_excess,
    speed_change,
    states_along,
    top_speed,
    turning_points,
)

CRUISING = 0.97  # share of its velocity limit that a joint is left with
GENTLE = 0.5  # share of the acceleration and jerk limits for what is not urgent
WELL_INSIDE = 1.1  # times the way back into the range, as a corner that is cut loses a little of it
SHORTEST_STEP = 2e-4  # s; in a shorter one, the rounding of a position shows as jerk
LEAST_SHARE = 1 / 50  # of the whole, for a step that is not among the first; less makes the chain ill-conditioned
ROUNDING = 1e-7  # rad or m outside a range that count as inside


def recovery_of(start: State, full: Limits, scaled: Limits) -> Overspeed | None:
    """How the joints get inside the scaled limits with room to spare, or None if they all are."""
    is_too_fast = top_speed(start, scaled) > CRUISING * scaled.velocity
    is_too_fast |= np.abs(start.acceleration) > scaled.acceleration
    gentle = scaled.scaled(1.0, GENTLE)
    turns = turning_points(start, gentle)
    is_cramped = range_excess(turns, scaled) > ROUNDING
    if not (is_led := is_too_fast | is_cramped).any():
        return None
    is_urgent = is_too_fast | (range_excess(turns, scaled.widened(start.position)) > 0)
    _, most, jerk = np.where(is_urgent, full.rates, gentle.rates)

    target = coasting_velocity(start, full)
    target = np.where(is_cramped, _leaving_velocity(start, turns, full, gentle), target)
    target = np.clip(target, -CRUISING * scaled.velocity, CRUISING * scaled.velocity)
    target = np.where(is_led, target, coasting_velocity(start, gentle))
    corners, accelerations = speed_change(start, target, most, jerk)
    excess = range_excess(states_along(start, corners, accelerations)[-1, POSITION], scaled)
    ends = is_led * (corners[-1] + WELL_INSIDE * np.maximum(excess, 0.0) / np.where(target, np.abs(target), np.inf))

    times = _knot_times(np.append(corners[:, is_led], ends))
    sampled = np.column_stack([np.interp(times, *each) for each in zip(corners.T, accelerations.T, strict=True)])
    sampled[0] = start.acceleration
    bounds = np.array([-scaled.rates, scaled.rates])[:, None].repeat(len(times) - 1, axis=1)
    return Overspeed(np.diff(times), states_along(start, times, sampled), bounds, times[:-1, None] < ends)


def _leaving_velocity(start: State, turns: Array, full: Limits, gentle: Limits) -> Array:
    """For a joint at an end of its range: none if it can stop inside, and else one that takes it back."""
    stop = speed_change(start, np.zeros_like(start.velocity), full.acceleration, full.jerk)
    extremes = np.vstack([turning_points(start, full), states_along(start, *stop)[-1, POSITION]])
    outward = np.where(turns[1] - gentle.upper > gentle.lower - turns[0], 1.0, -1.0)
    v, a = outward * start.velocity, outward * start.acceleration
    # Braking in full until the joint turns round leaves it this speed. Easing off sooner would take it further out.
    rebound = np.clip(a * a + 2 * full.jerk * v, 0.0, full.acceleration**2) / (2 * full.jerk)
    way = np.maximum(excess := range_excess(extremes, gentle), 0.0)
    stoppable = np.minimum(np.sqrt(gentle.acceleration * way), np.cbrt(gentle.jerk * way * way))
    speed = np.max([rebound, stoppable, -outward * coasting_velocity(start, full)], axis=0)
    return np.where(excess > 0, -outward * speed, 0.0)


def _knot_times(corners: Array) -> Array:
    """A knot at each corner, or soon after one that is too near the knot before. They are whole nanoseconds."""
    times = [0.0]
    for corner in np.unique(corners).tolist():
        if corner > times[-1]:
            shortest = max(min(times[-1], LEAST_SHARE * corners.max()), SHORTEST_STEP)
            times.append(max(corner, times[-1] + shortest))
    return np.round(times if len(times) > 1 else [0.0, SHORTEST_STEP], 9)
