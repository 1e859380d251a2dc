"""The tool goes in a straight line, and turns evenly along it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.curve import Samples, linearise_on_postures
from tempopt_ros.constraints.pose import PoseErrors, error_from, shifted
from tempopt_ros.constraints.rule import PathConstraint, Rule, Span
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.pose_error import POSE, PoseTarget, angles_from
from tempopt_ros.robot.robot import Robot

EXTRA_TURN = 0.03  # rad of turning beyond the least that the verifier lets pass
TUBE_SHARE = 0.4  # of the tolerance, to either side along each axis, that the optimiser keeps within
TUBE_ANGLE = 5e-3  # rad, likewise
TOOL_SIZE = 0.4  # m: a tube that is narrowed against contact also holds still what is this far from the tip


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

    def __init__(self, kinematics: Kinematics, origin: Array, target: PoseTarget, tolerance: float) -> None:
        self._kinematics = kinematics
        self._origin = origin
        self._target = target
        self._bounds = tolerance, EXTRA_TURN
        (self._start_frame,), _ = tip_motion(kinematics, origin[None])
        self._start = self._start_frame[:, 3]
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

    def factor(self, span: Span) -> Factor:
        errors = self.tube(span.knots[span.ends[-1], span.layout.position], span.tube_radius)
        return Line(errors, span.samples.within(span.ends[0], span.ends[-1]), span.layout.joints)

    def tube(self, end: Array, widest: float) -> Callable[[Array], tuple[Array, Array]]:
        """The rows of `Line`, for a way that ends at that posture."""
        (middle,) = shifted(self._target, error_from(self._target, self._kinematics, self._origin)[None] / 2)
        half = error_from(middle, self._kinematics, end)
        units = np.repeat([min(TUBE_SHARE * self._bounds[0], widest), min(TUBE_ANGLE, widest / TOOL_SIZE)], 3)
        return self._errors(middle, half, units)

    def _errors(self, middle: PoseTarget, half: Array, units: Array) -> Callable[[Array], tuple[Array, Array]]:
        """The tube's rows, for a way whose errors from its `middle` pose run from `-half` to `half`, (6,)."""
        return PoseErrors(self._kinematics, [middle], tube_axes(half, units)).at


def tube_axes(half: Array, units: Array) -> Array:
    """Mixes of six errors that are within ±1 up to `units` from the line from `-half` to `half`."""
    # The first axis runs along the line and the rest across it.
    axes = np.linalg.qr(np.c_[half / units, np.eye(6)])[0].T
    axes[0] /= np.linalg.norm(half / units) + 1
    return axes / units


class Line(Factor):
    """A thin tube, in which six functions of the posture are within ±1."""

    count = 6
    lower, upper = -1.0, 1.0
    tolerance = 0.2

    def __init__(self, errors: Callable[[Array], tuple[Array, Array]], samples: Samples, joints: int) -> None:
        self.steps = samples.steps
        self._errors = errors
        self._samples = samples
        self._joints = joints

    def linearise(self, knots: Array, rows: Rows) -> None:
        linearise_on_postures(self._errors, knots, self._samples, self._joints, rows)
