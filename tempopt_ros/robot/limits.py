"""The limits of a chain: the tightest of all that its files give, and cautious defaults where they give none."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import le
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.mimics import is_periodic
from tempopt_ros.robot.urdf import Joint

KINDS = ("lower", "upper", "velocity", "acceleration", "jerk", "torque")
SCALES = ("velocity_scale", "acceleration_scale")
URDF, DEFAULT = "URDF", "default"

TURNING_DEFAULTS = {"velocity": 0.5, "acceleration": 1.0}  # rad/s, rad/s²
SLIDING_DEFAULTS = {"velocity": 0.1, "acceleration": 0.25}  # m/s, m/s²
DEFAULT_RAMP = 0.05  # seconds in which the default jerk reaches the acceleration limit
SMALLEST_RATE, LARGEST = 1e-6, 1e9  # a limit of LARGEST or more is a way of writing "none"
FURTHEST = 1e6  # rad that a continuous joint may have turned; further out, rounding shows as jerk
NO_ROOM = 1e-3  # rad or m of range that are only the rounding of two ends that were meant to be equal
GEARED_RANGE = math.tau  # rad each way, for a continuous joint whose turns matter, as a reading may not count them
EFFORT_REMEDY = "if the limit is wrong, set max_effort or has_effort_limits: false in a limit file"


class CartesianLimits(NamedTuple):
    """Pilz's limits on the tool in a LIN request. All are above 0, though Pilz writes the deceleration negative."""

    max_trans_vel: float = LARGEST  # m/s; finite, as its ratio to max_rot_vel turns an angle into a distance
    max_trans_acc: float = np.inf  # m/s²
    max_trans_dec: float = np.inf  # m/s²
    max_rot_vel: float = np.inf  # rad/s


@dataclass(frozen=True)
class Limits:
    """One entry for each joint of the chain."""

    lower: Array  # -inf if continuous
    upper: Array
    velocity: Array
    acceleration: Array
    jerk: Array
    torque: Array  # inf where unknown
    continuous: NDArray[np.bool_]
    sliding: NDArray[np.bool_]
    damping: Array  # torque for each unit of velocity
    friction: Array  # Coulomb's, a torque
    rotor_inertia: Array  # as the joint feels it through its gears
    velocity_scale: float = 1.0  # the limit files' default scaling factors
    acceleration_scale: float = 1.0
    cartesian: CartesianLimits | None = None

    @cached_property
    def rates(self) -> Array:
        """The velocity, acceleration and jerk limits as one array, (3, joints)."""
        return np.array([self.velocity, self.acceleration, self.jerk])

    @cached_property
    def usable_torque(self) -> Array:
        """What friction leaves of each limit. It always counts against the motor, as its help cannot be relied on."""
        return self.torque - self.friction

    @cached_property
    def is_damped(self) -> bool:
        return bool(self.damping.any())

    def quoted(self, kind: str, joint: int | np.integer, value: float) -> str:
        """A joint's position, velocity, acceleration, jerk or torque with its unit, for a message."""
        return f"{value:.5g} {unit(kind, self.sliding[joint])}"

    def scaled(self, velocity_scale: float, acceleration_scale: float) -> Self:
        """With a share of the velocity limits, and one of the acceleration and jerk limits."""
        if velocity_scale == acceleration_scale == 1:
            return self
        velocity, acceleration, jerk = self.rates * [[velocity_scale], [acceleration_scale], [acceleration_scale]]
        return replace(self, velocity=velocity, acceleration=acceleration, jerk=jerk)

    def holding(self, joints: NDArray[np.bool_], posture: Array) -> Self:
        """With the ranges of some joints narrowed to their positions in a posture."""
        lower, upper = np.where(joints, posture, [self.lower, self.upper])
        return replace(self, lower=lower, upper=upper, continuous=self.continuous & ~joints)

    def contains(self, posture: Array) -> bool:
        """Whether every joint is within its range. For so few numbers, lists are quicker than arrays."""
        positions = posture.tolist()
        return all(map(le, self.lower.tolist(), positions)) and all(map(le, positions, self.upper.tolist()))

    def widened(self, posture: Array) -> Self:
        """With each range wide enough to hold a posture."""
        if self.contains(posture):
            return self
        return replace(self, lower=np.minimum(self.lower, posture), upper=np.maximum(self.upper, posture))


class Bound(NamedTuple):
    """One value that one file gives."""

    joint: str  # empty for a scale or a Cartesian limit
    kind: str  # of KINDS, SCALES, the fields of CartesianLimits, or damping, friction or rotor_inertia
    value: float
    source: str

    @property
    def looseness(self) -> float:
        return -self.value if self.kind == "lower" else self.value


def unit(kind: str, sliding: bool) -> str:
    if kind == "torque":
        return "N" if sliding else "N·m"
    return ("m" if sliding else "rad") + {"velocity": "/s", "acceleration": "/s²", "jerk": "/s³"}.get(kind, "")


def merge(
    chain: Sequence[Joint], followers: Sequence[Joint], from_files: Sequence[Bound], has_inertia: bool
) -> tuple[Limits, dict[tuple[str, str], str], list[str]]:
    """The limits without friction, the source of each by (joint, kind), and what the user should be told."""
    from_urdf = [bound for joint in (*chain, *followers) for bound in _urdf_bounds(joint)]
    replaced = {(bound.joint, bound.kind) for bound in from_files if bound.kind == "torque"}  # URDFs often guess these
    given = [*(bound for bound in from_urdf if (bound.joint, bound.kind) not in replaced), *from_files]
    best: dict[tuple[str, str], Bound] = {}
    _tighten(best, (bound for bound in given if has_inertia or bound.kind != "torque"))
    for joint in chain:
        _complete(joint, best)
    notes = [note for follower in followers for note in _narrow_leader(follower, best)]
    for joint in chain:
        if joint.kind == "continuous" and not is_periodic(joint, followers):
            notes += _bound_turns(joint, best)
        _complete(joint, best)

    def column(kind: str) -> Array:
        absent = -math.inf if kind == "lower" else math.inf
        return np.array([best[joint.name, kind].value if (joint.name, kind) in best else absent for joint in chain])

    columns = {kind: column(kind) for kind in KINDS}
    scales = {kind: best["", kind].value for kind in SCALES if ("", kind) in best}
    columns |= {kind: np.zeros(len(chain)) for kind in ("damping", "friction", "rotor_inertia")}
    columns |= {"continuous": np.isinf(columns["lower"]), "sliding": np.array([j.kind == "prismatic" for j in chain])}
    limits = Limits(**columns, **scales, cartesian=_cartesian(best))  # type: ignore[arg-type]
    notes += [*_overruled(from_files, best), *_missing(chain, best, has_inertia)]
    return limits, {key: bound.source for key, bound in best.items()}, notes


def _tighten(best: dict[tuple[str, str], Bound], bounds: Iterable[Bound]) -> None:
    for bound in (each for each in bounds if each.looseness < LARGEST):
        if bound.looseness < best.setdefault((bound.joint, bound.kind), bound).looseness:
            best[bound.joint, bound.kind] = bound


def _narrow_leader(follower: Joint, best: dict[tuple[str, str], Bound]) -> list[str]:
    """Hold a leader to its follower's range and rates. The follower has no motor, so its effort does not count."""
    leader, multiplier, offset = follower.tie
    own = {kind: best[follower.name, kind] for kind in KINDS if (follower.name, kind) in best}
    rates, ends = [], []
    for kind, bound in own.items():
        source = f"{bound.source}, for {follower.name}"
        if kind in ("lower", "upper"):
            side = "lower" if (kind == "lower") == (multiplier > 0) else "upper"
            ends.append(Bound(leader, side, (bound.value - offset) / multiplier, source))
        elif kind != "torque":
            rates.append(Bound(leader, kind, bound.value / abs(multiplier), source))
    _tighten(best, rates)
    narrowed = dict(best)
    _tighten(narrowed, ends)
    lower, upper = narrowed.get((leader, "lower")), narrowed.get((leader, "upper"))
    if lower and upper and upper.value - lower.value < NO_ROOM and all(end.source.startswith(URDF) for end in ends):
        # Vendors forget the sign of the multiplier.
        return [f"the URDF's range of {follower.name} would leave {leader} no motion, and is ignored"]
    best.update(narrowed)
    return []


def _bound_turns(joint: Joint, best: dict[tuple[str, str], Bound]) -> list[str]:
    """Give a range, unless it has one, to a continuous joint whose followers do not come back after a turn."""
    name = joint.name
    if (name, "lower") in best or (name, "upper") in best:
        return []
    _tighten(best, [Bound(name, "lower", -GEARED_RANGE, DEFAULT), Bound(name, "upper", GEARED_RANGE, DEFAULT)])
    remedy = "set min_position and max_position in a limit file"
    return [f"the mimic joints of {name} differ from turn to turn: using one turn each way; {remedy}"]


def _cartesian(best: dict[tuple[str, str], Bound]) -> CartesianLimits | None:
    given = {kind: best["", kind] for kind in CartesianLimits._fields if ("", kind) in best}
    if not given:
        return None
    if "max_rot_vel" in given and "max_trans_vel" not in given:
        message = "max_rot_vel also needs max_trans_vel, from which Pilz derives the limits on turning"
        raise PlanningError(Code.INVALID_FILE, f"{given['max_rot_vel'].source}: {message}")
    return CartesianLimits(**{kind: bound.value for kind, bound in given.items()})


def _urdf_bounds(joint: Joint) -> Iterator[Bound]:
    given = joint.limits
    is_blank = joint.mimic and not (given.get("lower") or given.get("upper"))  # exporters write 0 for both ends
    if joint.kind != "continuous" and not is_blank:
        for side in ("lower", "upper"):
            if "lower" in given or "upper" in given:
                yield Bound(joint.name, side, given.get(side, 0.0), URDF)
            soft = f"soft_{side}_limit"
            if soft in given and (given.get("soft_lower_limit") or given.get("soft_upper_limit")):
                yield Bound(joint.name, side, given[soft], "URDF soft limit")
    for key in ("velocity", "acceleration", "deceleration", "jerk", "effort"):
        if given.get(key, 0.0) > 0:  # exporters write 0 or -1 for "unknown"
            yield Bound(
                joint.name, {"effort": "torque", "deceleration": "acceleration"}.get(key, key), given[key], URDF
            )


def _complete(joint: Joint, best: dict[tuple[str, str], Bound]) -> None:
    """Add the joint's defaults, and refuse limits that leave it no motion."""
    name = joint.name
    for kind, value in (SLIDING_DEFAULTS if joint.kind == "prismatic" else TURNING_DEFAULTS).items():
        best.setdefault((name, kind), Bound(name, kind, value, DEFAULT))
    best.setdefault((name, "jerk"), Bound(name, "jerk", best[name, "acceleration"].value / DEFAULT_RAMP, DEFAULT))
    for kind in KINDS[2:]:
        if (rate := best.get((name, kind))) and rate.value < SMALLEST_RATE:
            message = f"{name} cannot move: its {kind} limit is {rate.value:g} ({rate.source})"
            raise PlanningError(Code.INVALID_FILE, message)

    for side in ("lower", "upper"):
        if (end := joint.limits.get(f"default_{side}")) is not None:
            best.setdefault((name, side), Bound(name, side, end, DEFAULT))
    lower, upper = best.get((name, "lower")), best.get((name, "upper"))
    if lower and upper:
        if lower.value >= upper.value:
            span = f"from {lower.value:g} ({lower.source}) to {upper.value:g} ({upper.source})"
            raise PlanningError(Code.INVALID_FILE, f"{name} cannot move: its range is {span}")
    elif lower or upper or joint.kind == "prismatic" or not (joint.kind == "continuous" or "upper" in joint.limits):
        raise PlanningError(Code.INVALID_FILE, f"{name} is {joint.kind} and needs both a lower and an upper limit")


def _overruled(from_files: Sequence[Bound], best: dict[tuple[str, str], Bound]) -> Iterator[str]:
    """MoveIt lets a file loosen the URDF, so its users are told that this does not happen here."""
    joints = defaultdict(list)
    for bound in from_files:
        winner = best.get((bound.joint, bound.kind))
        if winner and winner.source.startswith(URDF) and bound.looseness > winner.looseness + 1e-3:
            joints[bound.source, bound.kind].append(bound.joint)
    for (source, kind), names in joints.items():
        yield f"{source} gives {', '.join(names)} a looser {kind} limit than the URDF; the URDF's is used"


def _missing(chain: Sequence[Joint], best: dict[tuple[str, str], Bound], has_inertia: bool) -> Iterator[str]:
    for kind in ("velocity", "acceleration", "jerk"):
        if joints := [joint for joint in chain if best[joint.name, kind].source == DEFAULT]:
            values = {f"{best[each.name, kind].value:g} {unit(kind, each.kind == 'prismatic')}" for each in joints}
            used = f"full acceleration in {DEFAULT_RAMP:g} s" if kind == "jerk" else " or ".join(sorted(values))
            yield f"no {kind} limit for {_listed(joints, chain)}: using {used}; set max_{kind} in a limit file"
    for joint in (each for each in chain if "default_upper" in each.limits):
        lower, upper = best[joint.name, "lower"], best[joint.name, "upper"]
        if DEFAULT in (lower.source, upper.source):
            used = f"{lower.value:g} to {upper.value:g} m"
            yield f"no range for {joint.name}: using {used}; set min_position and max_position in a limit file"
    if not has_inertia:
        yield "the URDF gives the moving links no mass, so torque is not checked"
    elif joints := [joint for joint in chain if (joint.name, "torque") not in best]:
        yield f"no effort limit for {_listed(joints, chain)}, so torque is not checked there"


def _listed(joints: Sequence[Joint], chain: Sequence[Joint]) -> str:
    return "any joint" if len(joints) == len(chain) > 1 else ", ".join(joint.name for joint in joints)


def check_range(
    names: Sequence[str], limits: Limits, posture: Array, subject: str, code: Code, slack: Array | float = 0.0
) -> None:
    """Refuse a posture that is more than `slack` outside a joint's range."""
    if not limits.contains(posture):
        excess = np.maximum(limits.lower - posture, posture - limits.upper)
        j = int((excess - slack).argmax())
        if (excess > slack)[j]:
            limit = limits.lower[j] if posture[j] < limits.lower[j] else limits.upper[j]
            where = f"{subject} has {names[j]} at {posture[j]:g}"
            past = f"{excess[j]:.4g} past its limit of {limits.quoted('position', j, limit)}"
            raise PlanningError(code, f"{where}, which is {past}")
    if (furthest := max(map(abs, posture.tolist()))) > FURTHEST:
        raise PlanningError(code, f"{subject} has a joint at {furthest:g}; the most is {FURTHEST:g}")
