"""An axis of a link aims at a point."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.collision.vectors import along, cross, minus, norm, point_at, pose_at, times, turn_back
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.links import Z_AXIS, angles_between, check_link, checked_cone, frame_of, link_name
from tempopt_ros.constraints.rule import PathConstraint, PostureRule
from tempopt_ros.errors import finite
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.robot import Robot


@dataclass(frozen=True, eq=False)
class LookAt(PathConstraint):
    """That `axis` of the link, by default the tool's z, aims within `angle` of a point in the root frame."""

    point: ArrayLike
    angle: float
    axis: ArrayLike = Z_AXIS
    link: str | None = None

    def __post_init__(self) -> None:
        check_link("LookAt", self.link)
        vars(self).update(checked_cone("LookAt", self.angle, self.axis), point=finite("LookAt's point", self.point, 3))

    def bind(self, robot: Robot, origin: Array) -> PostureRule:
        return _LookAt(self, frame_of(robot, self.link, self.axis))


class _LookAt(PostureRule):
    """The rows are the chord from the axis to the line of sight, which is smooth in every direction."""

    is_ball = True

    def __init__(self, asked: LookAt, frame: Kinematics) -> None:
        self._asked = asked
        self._frame = frame
        self._point = np.array([asked.point])
        self._longest_chord = 2 * np.sin(asked.angle / 2)

    def rows(self, postures: Array) -> tuple[Array, Array]:
        return _chords(*tip_motion(self._frame, postures), self._point, 1 / self._longest_chord)

    def usage(self, states: State) -> Array:
        frames, _ = tip_motion(self._frame, states.position)
        sight = self._point - frames[:, :, 3]
        sight /= np.linalg.norm(sight, axis=1, keepdims=True) + 1e-300
        return angles_between(frames[:, :, 2], sight)[:, None] / self._asked.angle

    def describe(self, subject: str, state: State) -> str:
        asked = self._asked
        miss = self.usage(state).item() * asked.angle
        return f"{subject} aims {link_name(asked.link)} {miss:.4g} rad off its point, past LookAt's {asked.angle:g}"


@kernel
def _chords(frames: Array, jacobians: Array, points: Array, scale: float) -> tuple[Array, Array]:
    """The line of sight less the z axis, in the link's own frame, and its derivatives."""
    count, _, joints = jacobians.shape
    chords = np.empty((count, 3))
    partials = np.empty((count, 3, joints))
    for i in range(count):
        frame = pose_at(frames, i)
        offset = minus(point_at(points, 0), frame[3])
        distance = norm(offset) + 1e-9
        sight = times(offset, 1 / distance)
        chords[i, 0], chords[i, 1], chords[i, 2] = times(minus(turn_back(frame, sight), Z_AXIS), scale)
        for j in range(joints):
            linear = jacobians[i, 0, j], jacobians[i, 1, j], jacobians[i, 2, j]
            angular = jacobians[i, 3, j], jacobians[i, 4, j], jacobians[i, 5, j]
            turning = along(angular, cross(sight, linear), 1 / distance)  # of the link, against the line of sight
            change = turn_back(frame, cross(sight, turning))
            partials[i, 0, j], partials[i, 1, j], partials[i, 2, j] = times(change, scale)
    return chords, partials
