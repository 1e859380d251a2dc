"""The tool goes in a straight line, and turns evenly along it."""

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
from tempopt_ros.robot.pose_error import PoseTarget, angles_from
from tempopt_ros.robot.robot import Robot

LINE_ERRORS = 1e-3, 0.03  # m from the line, and rad of turning beyond the least, that the verifier lets pass
TUBE_RADIUS, TUBE_ANGLE = 4e-4, 5e-3  # m and rad to either side, along each axis, that the optimiser keeps within


@dataclass(frozen=True, eq=False)
class StraightLine(PathConstraint):
    """What a goal's keyword `line` is short for."""

    target: PoseTarget

    relative: ClassVar[bool] = True
    fixes_path: ClassVar[bool] = True

    def bind(self, robot: Robot, origin: Array) -> Rule:
        return _StraightLine(robot.kinematics, origin, self.target)


class _StraightLine(Rule):
    fixes_path = True

    def __init__(self, kinematics: Kinematics, origin: Array, target: PoseTarget) -> None:
        self._kinematics = kinematics
        self._origin = origin
        self._target = target
        (self._start_frame,), _ = tip_motion(kinematics, origin[None])

    def usage(self, states: State) -> Array:
        target, start = self._target, self._start_frame[:, 3]
        tips, _ = tip_motion(self._kinematics, states.position)
        way = target.position - start
        offsets = tips[:, :, 3] - start
        offsets -= np.clip(offsets @ way / (way @ way + 1e-18), 0, 1)[:, None] * way
        turned = angles_from(self._start_frame[:, :3], tips[:, :, :3], target.mode)
        to_turn = angles_from(target.rotation, tips[:, :, :3], target.mode)
        least = angles_from(target.rotation, self._start_frame[:, :3], target.mode)
        return np.column_stack([np.linalg.norm(offsets, axis=1), turned + to_turn - least]) / LINE_ERRORS

    def describe(self, subject: str, state: State) -> str:
        (usage,) = self.usage(state)
        part = usage.argmax()
        return f"{subject} takes the tool {usage[part] * LINE_ERRORS[part]:.3g} {('m', 'rad')[part]} from its line"

    def factor(self, span: Span) -> Factor:
        (middle,) = shifted(self._target, error_from(self._target, self._kinematics, self._origin)[None] / 2)
        half = error_from(middle, self._kinematics, span.knots[span.ends[-1], span.layout.position])
        return Line(self._kinematics, span.samples.within(span.ends[0], span.ends[-1]), middle, half)


class Line(Factor):
    """A thin tube about the pose errors from `-half` to `half`, (6,), which are measured from the line's `middle`."""

    count = 6
    lower, upper = -1.0, 1.0
    tolerance = 0.2

    def __init__(self, kinematics: Kinematics, samples: Samples, middle: PoseTarget, half: Array) -> None:
        units = np.repeat([TUBE_RADIUS, TUBE_ANGLE], 3)
        # The first axis runs along the line and the rest across it.
        axes = np.linalg.qr(np.c_[half / units, np.eye(6)])[0].T
        axes[0] /= np.linalg.norm(half / units) + 1
        self.steps = samples.steps
        self._samples = samples
        self._joints = len(kinematics.sliding)
        self._errors = PoseErrors(kinematics, [middle], axes / units)

    def linearise(self, knots: Array, rows: Rows) -> None:
        linearise_on_postures(self._errors.at, knots, self._samples, self._joints, rows)
