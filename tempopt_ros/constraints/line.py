"""The tool goes in a straight line, and turns evenly along it."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.curve import Samples, linearise_on_postures
from tempopt_ros.constraints.pose import ROTATION, PoseErrors, error_from, shifted
from tempopt_ros.constraints.rule import PathConstraint, PostureRule, Rule, Span, at_rest
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.pose_error import POSE, PoseTarget, angles_from
from tempopt_ros.robot.robot import Robot

EXTRA_TURN = 0.03  # rad of turning beyond the least that the verifier lets pass
TUBE_SHARE = 0.4  # of the tolerance, to either side along each axis, that the optimiser keeps within
TUBE_ANGLE = 5e-3  # rad, likewise
LEAST_PLAY = 1e-3  # m or rad: a tolerance up to this is for rounding, and not for getting round obstacles
ON_THE_LINE = 0.15  # share of the tolerances, up to which postures count as not using them
END_STEP = 1e-6  # share of the way, for its direction
TOOL_SIZE = 0.4  # m: a tube that is narrowed against contact also holds still what is this far from the tip

Errors = Callable[[Array], tuple[Array, Array]]  # rows at some postures, and their derivatives


@dataclass(frozen=True, eq=False)
class StraightLine(PathConstraint):
    """What a goal's keyword `line` is short for."""

    target: PoseTarget
    tolerance: float

    relative: ClassVar[bool] = True
    fixes_path: ClassVar[bool] = True

    def bind(self, robot: Robot, origin: Array) -> Rule:
        return LineRule(robot.kinematics, origin, self.target, self.tolerance)


class LineRule(Rule):
    """An arc differs from it only in where the tool's positions lie."""

    fixes_path = True
    noun = "line"
    sweep = 0.0  # rad by which its direction changes
    _guide: Array | None = None
    _is_aside = False  # whether the guide uses the tolerances

    def __init__(self, kinematics: Kinematics, origin: Array, target: PoseTarget, tolerance: float) -> None:
        self._kinematics = kinematics
        self._origin = origin
        self._target = target
        self.tolerance = tolerance
        self._bounds = tolerance, EXTRA_TURN + 2 * target.orientation_tolerance  # away from the even turn, and back
        (self._start_frame,), _ = tip_motion(kinematics, origin[None])
        self._start = self._start_frame[:, 3]
        self.play = [each * (each > LEAST_PLAY) for each in (tolerance, target.orientation_tolerance)]
        self.length = float(np.linalg.norm(target.position - self._start))
        self.placed_body = int(kinematics.parents[-1]) if target.mode == POSE else 0

    def positions(self, shares: Array) -> Array:
        """Of the tool, after those shares of the way."""
        return self._start + shares[:, None] * (self._target.position - self._start)

    def _shares(self, positions: Array) -> Array:
        way = self._target.position - self._start
        return (positions - self._start) @ way / (way @ way + 1e-18)

    def usage(self, states: State) -> Array:
        target, start = self._target, self._start_frame[:, :3]
        tips, _ = tip_motion(self._kinematics, states.position)
        offsets = tips[:, :, 3] - self.positions(np.clip(self._shares(tips[:, :, 3]), 0, 1))
        turned = angles_from(start, tips[:, :, :3], target.mode)
        to_turn = angles_from(target.rotation, tips[:, :, :3], target.mode)
        least = angles_from(target.rotation, start, target.mode)
        return np.column_stack([np.linalg.norm(offsets, axis=1), turned + to_turn - least]) / self._bounds

    def describe(self, subject: str, state: State) -> str:
        (usage,) = self.usage(state)
        part = usage.argmax()
        away = f"{usage[part] * self._bounds[part]:.3g} {('m', 'rad')[part]}"
        return f"{subject} takes the tool {away} from its {self.noun}"

    def guided(self, postures: Array) -> "LineRule":
        """The same, with the postures after its origin that the search found along it."""
        guided = copy(self)
        guided._guide = postures
        guided._is_aside = self.usage(at_rest(postures)).max() > ON_THE_LINE
        if guided._is_aside and any(self.play):  # the tool may be passing something closely
            guided.placed_body = 0
        return guided

    def factors(self, span: Span) -> list[Factor]:
        """A thin tube, unless the guide leaves it. Then a looser one bends with the guide, within the true bounds."""
        errors = self.tube(span.knots[span.ends[-1], span.layout.position], span.tube_radius)
        bounds = []
        if self._guide is not None and (self._is_aside or np.abs(errors(self._guide)[0]).max() > 1):
            widths = self._widths(span.tube_radius) + (0.0 if self.placed_body else np.array(self.play))
            errors = self._tube_round(self._guide, widths)
            bounds = [_Bound(self._offsets, is_ball=True).factor(span), _Bound(self._turns, is_ball=False).factor(span)]
            if self.play[1] and not self.placed_body:
                bounds.append(_Bound(self._tilts(self._guide), is_ball=True).factor(span))
        return [Line(errors, span.samples.within(span.ends[0], span.ends[-1]), span.layout.joints), *bounds]

    def tube(self, end: Array, widest: float) -> Errors:
        """The rows of `Line`, for a way that ends at that posture."""
        return self._tube(self._target, end, self._widths(widest))

    def _widths(self, widest: float) -> Array:
        return np.array([min(TUBE_SHARE * self.tolerance, widest), min(TUBE_ANGLE, widest / TOOL_SIZE)])

    def _tube(self, target: PoseTarget, end: Array, widths: Array) -> Errors:
        middle = self._halfway_to(target)
        return self._errors(middle, error_from(middle, self._kinematics, end), widths.repeat(3))

    def _halfway_to(self, target: PoseTarget) -> PoseTarget:
        return shifted(target, error_from(target, self._kinematics, self._origin)[None] / 2)[0]

    def _tube_round(self, guide: Array, widths: Array) -> Errors:
        (reached,) = shifted(self._target, error_from(self._target, self._kinematics, guide[-1])[None])
        straight = self._tube(reached, guide[-1], widths)
        rows, _ = straight(np.vstack([self._origin, guide]))
        progress = np.maximum.accumulate(rows[:, 0])
        grid = np.linspace(progress[0], progress[-1] + 1e-9, len(rows))
        offsets = np.column_stack([np.interp(grid, progress, row) for row in rows.T[1:]])
        slopes = np.diff(offsets, axis=0) / (grid[1] - grid[0])

        def errors(postures: Array) -> tuple[Array, Array]:
            values, partials = straight(postures)
            cells = np.clip(grid.searchsorted(values[:, 0]) - 1, 0, len(slopes) - 1)
            values[:, 1:] -= offsets[cells] + (values[:, 0] - grid[cells])[:, None] * slopes[cells]
            partials[:, 1:] -= slopes[cells, :, None] * partials[:, :1]
            return values, partials

        return errors

    def _offsets(self, postures: Array) -> tuple[Array, Array]:
        """Of the tool from the nearest point, in tolerances."""
        tips, jacobians = tip_motion(self._kinematics, postures)
        shares = np.clip(self._shares(tips[:, :, 3]), 0, 1)
        nearest = self.positions(shares)
        ways = (self.positions(shares + END_STEP) - nearest) / (END_STEP * self.length + 1e-18)
        ways *= (shares % 1 > 0)[:, None]  # an end does not slide along
        partials = jacobians[:, :3] - ways[:, :, None] * (ways[:, None] @ jacobians[:, :3])
        return (tips[:, :, 3] - nearest) / self.tolerance, partials / self.tolerance

    def _turns(self, postures: Array) -> tuple[Array, Array]:
        """The last column of `usage`."""
        slopes = np.zeros((len(postures), 1, postures.shape[1]))
        for rotation in self._start_frame[:, :3], self._target.rotation:
            end = self._target._replace(rotation=rotation)
            turns, partials = PoseErrors(self._kinematics, [end], ROTATION).at(postures)
            slopes += (turns / (np.linalg.norm(turns, axis=1, keepdims=True) + 1e-9))[:, None] @ partials
        return self.usage(at_rest(postures))[:, 1:], slopes / self._bounds[1]

    def _tilts(self, guide: Array) -> Errors:
        """Of the tool from the nearest orientation of the even turn, in what the goal's tolerance or the guide allows.

        `_turns` alone would let it tilt far further halfway through a long turn.
        """
        middle = self._halfway_to(self._target)
        half = error_from(middle, self._kinematics, self._origin)[3:]
        along = half / (half @ half + 1e-18)
        from_middle = PoseErrors(self._kinematics, [middle], ROTATION)

        def tilts(postures: Array, unit: float = 1.0) -> tuple[Array, Array]:
            turns, partials = from_middle.at(postures)
            shares = np.clip(turns @ along, -1, 1)
            slides = (along @ partials) * (np.abs(shares) < 1)[:, None]  # an end does not slide along
            return (turns - shares[:, None] * half) / unit, (partials - half[:, None] * slides[:, None]) / unit

        needed = np.linalg.norm(tilts(guide)[0], axis=1).max()
        return partial(tilts, unit=max(self.play[1], needed) + TUBE_ANGLE)

    def _errors(self, middle: PoseTarget, half: Array, units: Array) -> Errors:
        """The tube's rows, for a way whose errors from its `middle` pose run from `-half` to `half`, (6,)."""
        return PoseErrors(self._kinematics, [middle], tube_axes(half, units)).at


class _Bound(PostureRule):
    """One of a line's, for the optimiser alone."""

    def __init__(self, rows: Errors, is_ball: bool) -> None:
        self._rows = rows
        self.is_ball = is_ball

    def rows(self, postures: Array) -> tuple[Array, Array]:
        return self._rows(postures)

    def usage(self, states: State) -> Array:
        raise NotImplementedError


def tube_axes(half: Array, units: Array) -> Array:
    """Mixes of six errors that are within ±1 up to `units` from the line from `-half` to `half`."""
    # The first axis runs forwards along the line, and the rest across it.
    axes = np.linalg.qr(np.c_[half / units, np.eye(6)])[0].T
    axes[0] /= np.copysign(np.linalg.norm(half / units) + 1, axes[0] @ (half / units))
    return axes / units


class Line(Factor):
    """A thin tube, in which six functions of the posture are within ±1."""

    count = 6
    lower, upper = -1.0, 1.0
    tolerance = 0.2

    def __init__(self, errors: Errors, samples: Samples, joints: int) -> None:
        self.steps = samples.steps
        self._errors = errors
        self._samples = samples
        self._joints = joints

    def linearise(self, knots: Array, rows: Rows) -> None:
        linearise_on_postures(self._errors, knots, self._samples, self._joints, rows)
