"""What lies ahead of a jog, and the speed from which the arm can slow down gently for all of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.planning.jog.commands import FULL_ARM, Jog
from tempopt_ros.planning.jog.room import Room
from tempopt_ros.planning.jog.steering import trace
from tempopt_ros.robot.limits import Limits

# Lengths along the path are the travel of the fastest joint, in rad or m.
STRIDES = np.minimum(0.002 * 1.3 ** np.arange(500.0), 0.03)  # fine nearby, where the arm stops
STANDOFF = 0.004  # before the end of the way
ARRIVED = 5e-4  # from there, within which the arm creeps no further
LEAST_VIEW = 0.02
LIMIT_MARGIN = 0.005  # rad or m from a joint's limit
DRIFT = 1e-5  # by which a joint that is within that margin may still near its limit: the error of tracing

VELOCITY_SHARE = 0.98
SLOWING_SHARE = 0.35  # of the acceleration limits: half of what the steering has, so that there is always time to spare
BEND_SHARES = 0.25, 0.1  # of the acceleration and the jerk limits, that holding the tool's course may take
LONGEST_STOP = 2.0  # s, which bounds the speed of an arm with weak brakes
REACTION = 0.1  # s, beyond the rise of its braking, that the arm is taken to keep its speed

SINGULAR = (
    0.04  # the Jacobian's least singular value; about 0.1 rad from a straight wrist, and 0.2 from a straight elbow
)
LEVEL = 1e-3  # share by which that may fall in each rad without counting as an approach
VEER = 0.01  # share by which the tool's velocity may differ from a twist that the arm cannot quite meet


class Hindrance(NamedTuple):
    cause: str  # collision, joint_limit, singularity, unreachable or speed_limit; or the code of a refusal
    message: str


class Allowance(NamedTuple):
    speed: float
    hindrance: Hindrance | None = None  # that makes it less than the command


class Way(NamedTuple):
    """Points along a heading, as `trace` returns them."""

    distances: Array
    postures: Array
    directions: Array
    jacobians: Array

    def until(self, count: int) -> "Way":
        return Way(*(each[:count] for each in self))

    def slope(self, values: Array) -> Array:
        return np.gradient(values, self.distances, axis=0)


def allowance(jog: Jog, start: Array, limits: Limits, room: Room) -> Allowance:
    """The speed to make for at a posture. It is 0 where the way ends."""
    names, reaction = room.joint_names, REACTION + float((limits.acceleration / limits.jerk).max())
    way = _way_ahead(jog, start, limits, reaction)
    end, barrier = min(_barriers(jog, way, limits, names), default=(np.inf, None))
    way = way.until(int(min(np.ceil(end), len(way.distances))) + 1)
    places = np.arange(len(way.distances))
    if end and (contact := room.ahead(way.distances, way.postures, way.directions, way.slope(way.directions))):
        words = f"{contact.link} is near {contact.other}"
        end, barrier = min(
            (end, barrier), (np.interp(contact.time, way.distances, places), Hindrance("collision", words))
        )
    travels = np.append(0.0, STRIDES[: len(places) - 1].cumsum())
    free = float(np.interp(end, places, travels)) - STANDOFF
    if barrier and free < ARRIVED:
        return Allowance(0.0, barrier)

    tops = _top_speeds(way, limits)
    slowing = SLOWING_SHARE * _least(limits.acceleration, way.directions)
    work = np.append(0.0, (np.diff(way.distances) * (slowing[1:] + slowing[:-1]) / 2).cumsum())
    speeds = _entry_speeds(tops.min(axis=(0, 2)), work, slowing[0] * reaction)
    place = speeds.argmin()
    order, joint = np.unravel_index(tops[:, place].argmin(), (len(tops), len(names)))
    limit = f"the {('velocity', 'acceleration', 'jerk')[order]} limit of {names[joint]}"
    allowances = [Allowance(jog.speed), Allowance(float(speeds[place]), Hindrance("speed_limit", limit))]
    if barrier:
        stopping = _entry_speeds(np.zeros(1), np.interp([free], travels, work), slowing[0] * reaction)
        allowances.append(Allowance(float(stopping[0]), barrier))
    return min(allowances, key=lambda each: each.speed)


def singular_place(jog: Jog, postures: Array, jacobians: Array, least: float) -> float | None:
    """The fractional index of the posture from which a path nears a singularity, and is within `least` of it."""
    used = jog.heading.mobilities > 0
    scaled = jacobians * np.where(jog.heading.kinematics.sliding, jog.lever, 1.0)
    scaled = (scaled / np.repeat([jog.lever, 1.0], 3)[:, None])[..., used]
    if used.sum() < FULL_ARM:
        scaled = scaled.swapaxes(1, 2)
    values = np.sqrt(np.abs(np.linalg.eigvalsh(scaled @ scaled.swapaxes(1, 2))[:, 0]))
    travels = np.abs(np.diff(postures, axis=0)).max(axis=1)
    nearing = (values[1:] < least) & (values[1:] < values[:-1] * (1 - LEVEL * travels) - 1e-9)
    crossing = np.linalg.det(scaled[1:] @ scaled[:-1].swapaxes(1, 2)) < 0
    for k in np.flatnonzero(nearing | crossing)[:1]:
        return float(k + (max(values[k] - least, 0.0) / (values[k] - values[k + 1]) if nearing[k] else 0.0))
    return None


def _way_ahead(jog: Jog, start: Array, limits: Limits, reaction: float) -> Way:
    """Half as far again as the arm would need to slow down."""
    direction = Way(*trace(jog.heading, start, STRIDES[:0])).directions
    speed = min(jog.speed, _least(_cruising(limits), direction)[0])
    stopping = speed * reaction + speed**2 / (2 * SLOWING_SHARE * _least(limits.acceleration, direction)[0])
    view = 1.5 * stopping * np.abs(direction).max() + LEAST_VIEW
    return Way(*trace(jog.heading, start, STRIDES[: np.searchsorted(STRIDES.cumsum(), view) + 1]))


def _barriers(jog: Jog, way: Way, limits: Limits, names: tuple[str, ...]) -> Iterator[tuple[float, Hindrance]]:
    """Where the way ends, as a fractional index of its points. The scene is asked apart."""
    start = way.postures[0]
    for side, bound, sign in (("upper", limits.upper, 1), ("lower", limits.lower, -1)):
        spare = np.maximum(sign * (bound - start) - LIMIT_MARGIN, DRIFT) - sign * (way.postures - start)
        for k, joint in np.argwhere(spare < 0)[:1]:
            place = k + spare[k, joint] / (spare[k - 1, joint] - spare[k, joint])
            yield place, Hindrance("joint_limit", f"{names[joint]} is near its {side} limit")
    if not jog.link:
        return
    if (singular := singular_place(jog, way.postures, way.jacobians, SINGULAR)) is not None:
        yield singular, Hindrance("singularity", "the arm is near a singularity; jog away from it, or by joint")
    for k in np.flatnonzero(_veers(jog, way) > VEER)[:1]:
        yield max(k - 1, 0), Hindrance("unreachable", f"the arm cannot move {jog.link} that way from here")


def _veers(jog: Jog, way: Way) -> Array:
    """An arm with too few joints may turn its tool unasked. It is held to the rest of the twist."""
    twist = jog.heading.twist
    turns_freely = np.count_nonzero(jog.heading.mobilities) < FULL_ARM and not twist[3:].any()
    scales = np.repeat([1.0, 0.0 if turns_freely else jog.lever], 3)
    misses = (way.jacobians @ way.directions[..., None])[..., 0] - twist
    return np.linalg.norm(misses * scales, axis=1) / np.linalg.norm(twist * scales)


def _cruising(limits: Limits) -> Array:
    return np.minimum(VELOCITY_SHARE * limits.velocity, 2 * SLOWING_SHARE * limits.acceleration * LONGEST_STOP)


def _top_speeds(way: Way, limits: Limits) -> Array:
    """The steady speeds that the velocity, acceleration and jerk limits allow, (3, points, joints)."""
    bends = way.slope(way.directions)
    slopes = np.abs([way.directions, bends, way.slope(bends)]) + 1e-30
    bounds = np.array([_cruising(limits), BEND_SHARES[0] * limits.acceleration, BEND_SHARES[1] * limits.jerk])
    return (bounds[:, None] / slopes) ** np.array([1, 1 / 2, 1 / 3])[:, None, None]


def _least(bounds: Array, directions: Array) -> Array:
    """At each point, the rate along the way at which the first joint reaches its bound."""
    return (bounds / (np.abs(directions) + 1e-30)).min(axis=1)


def _entry_speeds(tops: Array, work: Array, delay: float) -> Array:
    """From which the arm can slow down to each of `tops`.

    `work` is the deceleration times the distance to there, and `delay` the deceleration times the time to react.
    """
    return np.maximum(tops, np.sqrt(delay**2 + tops**2 + 2 * work) - delay)
