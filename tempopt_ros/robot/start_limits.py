"""How far past the limits a motion may start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.speed_changes import SIDES, range_excess, top_speed, turning_points

# Soft limits stand about this far inside the hard ones, and MoveIt's configurations allow the same. Further out, the
# limits or the readings are likelier to be wrong than the arm to be there.
MOST_TURNED, MOST_SLID = 0.1, 0.02  # rad and m outside a range
MAY_STAY = 0.01  # rad or m outside a range that may be only an error of reading, so that a joint need not come back
MOST_OVERSHOOT = 0.01  # rad or m that a joint may be bound to go further out. With more, it may hit its end stop
MOST_RATE = 1.1  # times a velocity or acceleration limit; a servo overshoots its command by a few percent
ROUNDING = 1e-9  # so that a start at exactly those bounds is within them
CUT_CORNERS = 1e-5, 1e-3  # rad or m, and share of its braking distance, that a joint may go past its turning point


def forced_range(start: State, limits: Limits) -> Limits:
    """With each range wide enough for the joint to turn round in."""
    turns = turning_points(start, limits)
    ways = np.abs(turns - start.position)
    is_out = SIDES * (turns - [limits.lower, limits.upper]) > 0
    lower, upper = turns + SIDES * is_out * (CUT_CORNERS[0] * (ways > 0) + CUT_CORNERS[1] * ways)
    return replace(limits, lower=np.minimum(limits.lower, lower), upper=np.maximum(limits.upper, upper))


def most_outside(limits: Limits) -> Array:
    return np.where(limits.sliding, MOST_SLID, MOST_TURNED) + ROUNDING


def too_far_out(names: Sequence[str], limits: Limits, start: State) -> str | None:
    """Why a moving start cannot be brought back within the limits, if it cannot."""
    for kind, rates, cause in (
        ("velocity", start.velocity, "the start velocity of {} is"),
        ("acceleration", start.acceleration, "the start acceleration of {} is"),
        ("velocity", top_speed(start, limits), "{} speeds up too hard at the start: it must reach"),
    ):
        most = getattr(limits, kind)
        j = int(np.argmax(np.abs(rates) / most))
        if abs(rates[j]) > (MOST_RATE + ROUNDING) * most[j]:
            past = f"more than {MOST_RATE - 1:.0%} past its limit of {limits.quoted(kind, j, most[j])}"
            return f"{cause.format(names[j])} {limits.quoted(kind, j, rates[j])}, {past}"
    turns = turning_points(start, limits)
    allowed = np.minimum(np.maximum(range_excess(start.position, limits), 0.0) + MOST_OVERSHOOT, most_outside(limits))
    excess = range_excess(turns, limits)
    if excess[j := int(np.argmax(excess - allowed))] <= allowed[j]:
        return None
    side = int(turns[1, j] - limits.upper[j] > limits.lower[j] - turns[0, j])
    where = f"braking at once from the start has {names[j]} at {turns[side, j]:.5g}, which is {excess[j]:.4g}"
    return f"{where} past its limit of {limits.quoted('position', j, (limits.lower, limits.upper)[side][j])}"
