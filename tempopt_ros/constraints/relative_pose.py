"""Two links keep their pose relative to each other, as two hands do that carry one object."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.line import TUBE_SHARE, Line
from tempopt_ros.constraints.rule import PathConstraint, PostureRule, Span
from tempopt_ros.em.factor import Factor
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.options import Checked, option
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.robot import Robot


@dataclass(frozen=True, eq=False)
class RelativePose(Checked, PathConstraint):
    """Seen from `other`, `link` stays at the pose that it has where this begins."""

    link: str
    other: str
    position_tolerance: float = option(0.002, "m", 1e-4, 1.0, "Distance by which the link may shift.")
    orientation_tolerance: float = option(0.01, "rad", 1e-3, 1.0, "Angle by which the link may turn.")

    relative: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.link, str) and isinstance(self.other, str)) or self.link == self.other:
            given = f"{self.link!r:.80} and {self.other!r:.80}"
            raise PlanningError(Code.INVALID_REQUEST, f"RelativePose takes the names of two links, not {given}")

    def bind(self, robot: Robot, origin: Array) -> PostureRule:
        return _RelativePose(self, robot, origin)


class _RelativePose(PostureRule):
    ties_arms = True

    def __init__(self, asked: RelativePose, robot: Robot, origin: Array) -> None:
        self._asked = asked
        self._frames = robot.kinematics_to(asked.link), robot.kinematics_to(asked.other)
        self._held = np.linalg.inv(robot.pose(origin, asked.other)) @ robot.pose(origin, asked.link)
        self._tolerances = np.array([asked.position_tolerance, asked.orientation_tolerance])
        self._units = TUBE_SHARE * self._tolerances.repeat(3)

    def _errors(self, postures: Array) -> tuple[Array, Array]:
        """The shift and the rotation vector in the frame of `other`, (n, 6), and their derivatives."""
        postures = np.ascontiguousarray(postures)
        (link, link_jacobian), (other, other_jacobian) = (tip_motion(frame, postures) for frame in self._frames)
        inward = other[:, :, :3].swapaxes(1, 2)
        lever = link[:, :, 3:] - other[:, :, 3:]
        shift = (inward @ lever)[:, :, 0] - self._held[:3, 3]
        turn = _rotation_vectors(inward @ link[:, :, :3] @ self._held[:3, :3].T)
        # The derivative of the rotation vector is taken as the angular velocity, which it is where the turn is small.
        linear, angular = np.split(link_jacobian - other_jacobian, 2, axis=1)
        linear = linear + np.cross(lever, other_jacobian[:, 3:], axis=1)
        return np.hstack([shift, turn]), np.hstack([inward @ linear, inward @ angular])

    def _tube(self, postures: Array) -> tuple[Array, Array]:
        errors, partials = self._errors(postures)
        return errors / self._units, partials / self._units[:, None]

    def rows(self, postures: Array) -> tuple[Array, Array]:
        values, partials = self._tube(postures)
        return np.hstack([values, -values]), np.hstack([partials, -partials])

    def factor(self, span: Span) -> Factor:
        return Line(self._tube, span.samples.within(span.ends[0], span.ends[-1]), span.layout.joints)

    def usage(self, states: State) -> Array:
        errors, _ = self._errors(states.position)
        return np.linalg.norm(errors.reshape(-1, 2, 3), axis=2) / self._tolerances

    def describe(self, subject: str, state: State) -> str:
        distance, angle = self.usage(state)[0] * self._tolerances
        moved = f"{subject} moves {self._asked.link} by {distance:.3g} m and {angle:.3g} rad from {self._asked.other}"
        return f"{moved}, past RelativePose's {self._tolerances[0]:g} m or {self._tolerances[1]:g} rad"


def _rotation_vectors(rotations: Array) -> Array:
    axes = (rotations - rotations.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]]  # each as long as twice the angle's sine
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    angles = np.arctan2(lengths, np.trace(rotations, axis1=1, axis2=2)[:, None] - 1)
    # An exact half turn has no sine to give its axis, but must still count by its angle.
    return angles * np.where(lengths > 0, axes / (lengths + 1e-300), [1.0, 0.0, 0.0])
