"""The tool goes along a circle, and turns evenly along it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.line import LEAST_PLAY, LineRule, tube_axes
from tempopt_ros.constraints.pose import PoseErrors
from tempopt_ros.constraints.rule import PathConstraint, Rule
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.pose_error import PoseTarget
from tempopt_ros.robot.robot import Robot

SAME_POINT = 1e-4  # m
# Sines of the angle at the arc's point, below which the three points are in line: if it is between the ends, or beyond.
IN_LINE_BETWEEN, IN_LINE_BEYOND = 1e-5, 1e-3
LEAST_GAP = 4  # tolerances between the ends of an arc that is nearly closed; the tool could step across a narrower one


@dataclass(frozen=True, eq=False)
class Arc(PathConstraint):
    """What a goal's keyword `arc` is short for. The `point` is in the root frame."""

    target: PoseTarget
    point: Array
    tolerance: float

    relative: ClassVar[bool] = True
    fixes_path: ClassVar[bool] = True
    is_roundabout: ClassVar[bool] = True

    def bind(self, robot: Robot, origin: Array) -> Rule:
        start = tip_motion(robot.kinematics, origin[None])[0][0, :, 3]
        back, on = start - self.point, self.target.position - self.point
        shorter, longer = sorted(np.linalg.norm([back, on], axis=1))
        is_between = back @ on < 0
        if shorter < SAME_POINT:
            raise self._refusal("needs three different points, but that point is also its start or its goal")
        widest = np.inf if is_between else float(np.linalg.norm(on - back)) / LEAST_GAP
        if widest < min(self.tolerance, LEAST_PLAY):
            raise self._refusal("ends where it starts; for a whole circle, use two arcs")
        if np.linalg.norm(np.cross(back, on)) > (IN_LINE_BETWEEN if is_between else IN_LINE_BEYOND) * shorter * longer:
            return _ArcRule(robot.kinematics, origin, replace(self, tolerance=min(self.tolerance, widest)))
        if not is_between:
            raise self._refusal("has no circle: that point is in line with its start and its goal, and beyond them")
        return LineRule(robot.kinematics, origin, self.target, self.tolerance)

    def _refusal(self, cause: str) -> PlanningError:
        point = ", ".join(f"{value:.4g}" for value in self.point)
        return PlanningError(Code.INVALID_GOAL, f"the arc through ({point}) {cause}")


class _ArcRule(LineRule):
    noun = "arc"

    def __init__(self, kinematics: Kinematics, origin: Array, arc: Arc) -> None:
        super().__init__(kinematics, origin, arc.target, arc.tolerance)
        back, on = self._start - arc.point, arc.target.position - arc.point
        normal = np.cross(on, back)
        self._center = arc.point + np.cross(normal, back * (on @ on) - on * (back @ back)) / (-2 * normal @ normal)
        self._radius = np.linalg.norm(arc.point - self._center)
        self.sweep = 2 * np.arctan2(np.linalg.norm(normal), -back @ on)
        # The axes point to the middle of the arc, along the way there, and out of the plane.
        axes = np.array([np.cross(on - back, normal), on - back, normal])
        self._axes = axes / np.linalg.norm(axes, axis=1, keepdims=True)
        self.length = float(self._radius * self.sweep)

    def positions(self, shares: Array) -> Array:
        angles = (shares - 0.5) * self.sweep
        return self._center + self._radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ self._axes[:2]

    def _shares(self, positions: Array) -> Array:
        x, y, _ = self._axes @ (positions - self._center).T
        return 0.5 + np.arctan2(y, x) / self.sweep

    def _errors(self, middle: PoseTarget, half: Array, units: Array) -> Callable[[Array], tuple[Array, Array]]:
        """In cylindrical coordinates the arc is a line."""
        in_own_axes = np.eye(6)
        in_own_axes[:3, :3] = self._axes
        from_center = PoseErrors(self._kinematics, [middle._replace(position=self._center)], in_own_axes)
        mixes = tube_axes(np.r_[0, self.length / 2, 0, half[3:]], units)

        def errors(postures: Array) -> tuple[Array, Array]:
            values, partials = from_center.at(postures)
            x, y = values[:, :2].T
            radii = np.hypot(x, y) + 1e-12
            slopes = np.array([[x, y], [-y * self._radius / radii, x * self._radius / radii]]) / radii
            partials[:, :2] = slopes.transpose(2, 0, 1) @ partials[:, :2]
            values[:, :2] = np.column_stack([radii - self._radius, self._radius * np.arctan2(y, x)])
            return values @ mixes.T, mixes @ partials

        return errors
