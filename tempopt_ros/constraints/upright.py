"""An axis of a link keeps its direction."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.links import Z_AXIS, angles_between, check_link, checked_cone, frame_of, link_name
from tempopt_ros.constraints.pose import ROTATION, PoseErrors
from tempopt_ros.constraints.rule import PathConstraint, PostureRule
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.pose_error import AXIS, POSITION, PoseTarget
from tempopt_ros.robot.robot import Robot

AIMED_SHARE = 0.95  # of the angle, within which inverse kinematics keeps a tool whose orientation is free


@dataclass(frozen=True, eq=False)
class Upright(PathConstraint):
    """That `axis` of the link, by default the tool's z, stays within `angle` of its direction where this begins."""

    angle: float
    axis: ArrayLike = Z_AXIS
    link: str | None = None

    relative: ClassVar[bool] = True
    label: ClassVar[str] = "Upright's"

    def __post_init__(self) -> None:
        check_link("Upright", self.link)
        vars(self).update(checked_cone("Upright", self.angle, self.axis))

    def bind(self, robot: Robot, origin: Array) -> PostureRule:
        return _Upright(self, robot, origin)


class MaxTilt(Upright):
    """What the keyword `max_tilt` is short for."""

    label = "max_tilt"


class _Upright(PostureRule):
    is_ball = True

    def __init__(self, asked: Upright, robot: Robot, origin: Array) -> None:
        self._asked = asked
        self._frame = frame_of(robot, asked.link, asked.axis)
        self._is_tool_axis = self._frame is robot.kinematics
        self._rotation = tip_motion(self._frame, origin[None])[0][0, :, :3].copy()
        self._errors = PoseErrors(self._frame, [PoseTarget(np.zeros(3), self._rotation, AXIS)], ROTATION / asked.angle)

    def rows(self, postures: Array) -> tuple[Array, Array]:
        return self._errors.at(postures)

    def usage(self, states: State) -> Array:
        frames, _ = tip_motion(self._frame, states.position)
        return angles_between(frames[:, :, 2], self._rotation[:, 2])[:, None] / self._asked.angle

    def describe(self, subject: str, state: State) -> str:
        asked = self._asked
        tilt = self.usage(state).item() * asked.angle
        return f"{subject} tilts {link_name(asked.link)} by {tilt:.4g} rad, past {asked.label} {asked.angle:g}"

    def aimed(self, target: PoseTarget) -> PoseTarget:
        if target.mode != POSITION or not self._is_tool_axis:
            return target
        return target._replace(
            rotation=self._rotation, mode=AXIS, orientation_tolerance=AIMED_SHARE * self._asked.angle
        )
