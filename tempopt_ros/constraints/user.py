"""The user's own constraints and costs, in plain NumPy. Their derivatives are taken by finite differences."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.curve import linearise_on_postures
from tempopt_ros.constraints.links import check_link, frame_of
from tempopt_ros.constraints.rule import PathConstraint, PostureRule, Rule, Span
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.robot import Robot

MAX_COLUMNS = 100
MAX_WEIGHT = 1e12
NUDGE = 1e-7  # rad or m over which a function is differenced
PROBES, PROBE_SIZE = 16, 0.15  # postures round the origin, and their spread in rad, that show a function's scale
LEAST_UNIT = 1e-3  # share of that scale, so that a bound with no room at all still has rows of a usable size
ON_THE_BOUND = 1e-9  # share of a unit past a bound that still counts as within it

# Seven nudges of a pose: none, a shift along each axis, and a turn about each.
_TURNS = np.eye(3) + NUDGE * np.concatenate([np.zeros((4, 3, 3)), np.cross(np.eye(3), np.eye(3)[:, None])])
_SHIFTS = NUDGE * np.eye(7, 3, k=-1)


@dataclass(frozen=True, eq=False)
class Constraint(PathConstraint):
    """The values of `function` stay from `lower` to `upper`, each a number or one for each value.

    With a link, `function(positions, rotations)` gets its poses as (n, 3) and (n, 3, 3). Without,
    `function(postures)` gets (n, joints). It returns (n,) or (n, m).
    """

    function: Callable[..., ArrayLike]
    lower: ArrayLike | None = None
    upper: ArrayLike | None = None
    link: str | None = None

    def __post_init__(self) -> None:
        _check_function("Constraint", self.function, self.link)
        lower = _bound("lower", self.lower, -np.inf)
        upper = _bound("upper", self.upper, np.inf)
        if lower.size != upper.size and 1 not in (lower.size, upper.size):
            raise _refusal(f"Constraint has {lower.size} lower bounds and {upper.size} upper ones")
        if np.isinf(lower).all() and np.isinf(upper).all():
            raise _refusal("Constraint needs a lower or an upper bound")
        if not (lower < upper).all():
            raise _refusal("Constraint's lower bound must be below its upper one; to hold a value, give a narrow band")
        vars(self).update(lower=lower, upper=upper)

    def bind(self, robot: Robot, origin: Array) -> PostureRule:
        return _Bounded(_Function("Constraint", self.function, robot, self.link, origin), self, origin)


@dataclass(frozen=True, eq=False)
class Cost(PathConstraint):
    """Each second costs `weight` times the squares of the values of `function`, beside the planner's `time_cost`.

    The function is as for `Constraint`.
    """

    function: Callable[..., ArrayLike]
    weight: float
    link: str | None = None

    def __post_init__(self) -> None:
        _check_function("Cost", self.function, self.link)
        vars(self).update(weight=float(finite("Cost's weight", self.weight)))
        if not 0 <= self.weight <= MAX_WEIGHT:
            raise _refusal(f"Cost's weight must be from 0 to {MAX_WEIGHT:g}, not {self.weight:g}")

    def bind(self, robot: Robot, origin: Array) -> Rule:
        return _Priced(_Function("Cost", self.function, robot, self.link, origin), self.weight)


class _Function:
    """A user's function as one of the posture, refused as soon as it misbehaves."""

    def __init__(
        self, owner: str, function: Callable[..., ArrayLike], robot: Robot, link: str | None, origin: Array
    ) -> None:
        self.name = f"{owner}'s function {getattr(function, '__name__', type(function).__name__):.80}"
        self._function = function
        self._frame = None if link is None else frame_of(robot, link)
        self.columns: int = 0  # which stands for any number, in the call that finds it out
        self.columns = self.values(np.array([origin, origin])).shape[1]

    def values(self, postures: Array, must_be_finite: bool = True) -> Array:
        if self._frame is None:
            return self._call(postures.copy(), must_be_finite=must_be_finite)
        frames, _ = tip_motion(self._frame, postures)
        return self._call(frames[:, :, 3].copy(), frames[:, :, :3].copy(), must_be_finite=must_be_finite)

    def linearised(self, postures: Array) -> tuple[Array, Array]:
        """Values, (n, m), and their derivatives, (n, m, joints), from one call."""
        count, joints = postures.shape
        if self._frame is None:
            nudged = postures + NUDGE * np.eye(joints + 1, joints, k=-1)[:, None]
            values = self._call(nudged.reshape(-1, joints))
        else:
            frames, jacobians = tip_motion(self._frame, postures)
            positions = frames[:, :, 3] + _SHIFTS[:, None]
            rotations = _TURNS[:, None] @ frames[:, :, :3]
            values = self._call(positions.reshape(-1, 3), rotations.reshape(-1, 3, 3))
        values = values.reshape(-1, count, self.columns)
        slopes = (values[1:] - values[0]).transpose(1, 2, 0) / NUDGE
        return values[0], slopes if self._frame is None else slopes @ jacobians

    def _call(self, *arguments: Array, must_be_finite: bool = True) -> Array:
        count = len(arguments[0])
        try:
            with np.errstate(all="ignore"):
                values = np.asanyarray(self._function(*arguments))
        except Exception as error:
            raise _refusal(f"{self.name} raised {type(error).__name__}: {error!s:.300}") from error
        if values.dtype.kind not in "fiu":
            raise _refusal(f"{self.name} must return numbers, not {values.dtype.name} values")
        is_table = values.ndim in (1, 2) and len(values) == count and 0 < values.size <= MAX_COLUMNS * count
        if not is_table or (self.columns and values.size != count * self.columns):
            wanted = f"({count},) or ({count}, m), with the same m of at most {MAX_COLUMNS} each time"
            raise _refusal(f"{self.name} returned the shape {values.shape} for {count} rows; it must be {wanted}")
        values = np.asarray(np.ma.filled(values.astype(float, copy=False), np.nan))  # a masked value is none
        if must_be_finite and not np.isfinite(values).all():
            raise _refusal(f"{self.name} returned {'NaN' if np.isnan(values).any() else 'infinity'}")
        return values.reshape(count, -1)


class _Bounded(PostureRule):
    """There is a row for each finite bound: 1, plus how far the value is past it in that row's unit."""

    resolution = 0.002  # nothing is known of how sharply the function bends: it may be flat up to a narrow peak

    def __init__(self, function: _Function, asked: Constraint, origin: Array) -> None:
        self._function = function
        bounds = np.empty((2, function.columns))
        if {np.size(asked.lower), np.size(asked.upper)} - {1, function.columns}:  # type: ignore[arg-type]
            raise _refusal(f"{function.name} returns {function.columns} values, but it has another number of bounds")
        bounds[0], bounds[1] = asked.lower, asked.upper
        sides, self._columns = np.isfinite(bounds).nonzero()
        self._bounds = bounds[sides, self._columns]
        self._signs = 2.0 * sides - 1
        half_widths = (bounds[1] / 2 - bounds[0] / 2)[self._columns]  # halved first, so that no bound overflows
        self._scales = self._signs / np.minimum(self._units(origin), half_widths)

    def _units(self, origin: Array) -> Array:
        """How much each value varies nearby, or else the most room that its bound leaves there, if that is less."""
        offsets = np.random.default_rng(0).normal(0.0, PROBE_SIZE, (PROBES, len(origin)))
        values = self._function.values(np.vstack([origin, origin + offsets]), must_be_finite=False)[:, self._columns]
        values = np.where(np.isfinite(values), values, values[0])
        variation = np.abs(values - values[0]).mean(axis=0)
        variation[variation == 0] = 1.0
        room = (self._signs * (self._bounds - values)).max(axis=0)
        variation = np.maximum(variation, LEAST_UNIT * room)  # the function may be flat here, and steep elsewhere
        return np.where(room > 0, np.clip(room, LEAST_UNIT * variation, variation), variation)

    def rows(self, postures: Array) -> tuple[Array, Array]:
        values, partials = self._function.linearised(postures)
        return self._measured(values), partials[:, self._columns] * self._scales[:, None]

    def usage(self, states: State) -> Array:
        return np.maximum(self._measured(self._function.values(states.position)) - ON_THE_BOUND, 0.0)

    def describe(self, subject: str, state: State) -> str:
        row = self.usage(state).argmax()
        value = self._function.values(state.position)[0, self._columns[row]]
        which = f" in column {self._columns[row]}" if self._function.columns > 1 else ""
        return f"{subject} gives {self._function.name} {value:.5g}{which}, past its bound of {self._bounds[row]:.5g}"

    def _measured(self, values: Array) -> Array:
        return 1 + (values[:, self._columns] - self._bounds) * self._scales


class _Priced(Rule):
    is_checked = False

    def __init__(self, function: _Function, weight: float) -> None:
        self._function = function
        self._weight = weight

    def factor(self, span: Span) -> Factor:
        return _CostRows(self._function, self._weight, span)


class _CostRows(Factor):
    running = True

    def __init__(self, function: _Function, weight: float, span: Span) -> None:
        self._function = function
        self._samples = span.samples.within(span.ends[0], span.ends[-1])
        self._joints = span.layout.joints
        self.steps = self._samples.steps
        self.count = function.columns
        samples_in_step = np.bincount(self.steps)[self.steps]
        self.weight = (2 * weight * span.unit_cost / samples_in_step)[:, None]  # a row costs half its weight

    def linearise(self, knots: Array, rows: Rows) -> None:
        linearise_on_postures(self._function.linearised, knots, self._samples, self._joints, rows)


def _check_function(owner: str, function: object, link: object) -> None:
    check_link(owner, link)
    if not callable(function):
        raise _refusal(f"{owner} needs a function, not {function!r:.80}")


def _bound(side: str, value: ArrayLike | None, absent: float) -> Array:
    """One number or a row of them, in which None or an infinity stands for no bound."""
    items = np.atleast_1d(np.array(value, object)).tolist()
    is_absent = [item is None or (isinstance(item, float | np.floating) and item == absent) for item in items]
    given = [0.0 if missing else item for item, missing in zip(items, is_absent, strict=True)]
    return np.where(is_absent, absent, finite(f"Constraint's {side} bound", given, -1))


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)
