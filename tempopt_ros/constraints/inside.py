"""The origin of a link stays in a box, a sphere or a half-space."""

from dataclasses import dataclass

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.shapes import Box, Plane, Shape, Sphere
from tempopt_ros.constraints.links import check_link, frame_of, link_name
from tempopt_ros.constraints.rule import PathConstraint, PostureRule
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.robot import Robot

UNIT = 0.1  # m in which depths are measured, unless the shape is thinner; the optimiser keeps 3% of it in hand
ON_THE_SURFACE = 1e-9  # m outside that still counts as in, so that a motion may start or end on the surface


@dataclass(frozen=True, eq=False)
class Inside(PathConstraint):
    """The link's origin, by default the tool's, stays in a `Box`, a `Sphere`, or the solid side of a `Plane`."""

    shape: Shape
    link: str | None = None

    def __post_init__(self) -> None:
        check_link("Inside", self.link)
        if not isinstance(self.shape, Box | Sphere | Plane):
            raise PlanningError(Code.INVALID_REQUEST, f"Inside takes a Box, Sphere or Plane, not {self.shape!r:.80}")

    def bind(self, robot: Robot, origin: Array) -> PostureRule:
        return _Inside(self, frame_of(robot, self.link))


class _Inside(PostureRule):
    """There is a row for each face. A sphere has one face, whose normal turns."""

    def __init__(self, asked: Inside, frame: Kinematics) -> None:
        self._asked = asked
        self._frame = frame
        shape = asked.shape
        axes = asked.shape.pose[:3, :3].T
        self._normals: Array | None = None
        if isinstance(shape, Box):
            self._normals = np.vstack([axes, -axes])
            self._reaches = np.tile(shape.size, 2) / 2
        elif isinstance(shape, Plane):
            self._normals = np.array([shape.normal]) @ axes
            self._reaches = np.zeros(1)
        elif isinstance(shape, Sphere):
            self._reaches = np.array([shape.radius])
        self._units = np.where(self._reaches > 0, np.minimum(self._reaches, UNIT), UNIT)

    def rows(self, postures: Array) -> tuple[Array, Array]:
        frames, jacobians = tip_motion(self._frame, postures)
        distances, normals = self._outside(frames)
        return 1 + distances / self._units, normals @ jacobians[:, :3] / self._units[:, None]

    def usage(self, states: State) -> Array:
        distances, _ = self._outside(tip_motion(self._frame, states.position)[0])
        return np.maximum(1 + (distances - ON_THE_SURFACE) / self._units, 0.0)

    def describe(self, subject: str, state: State) -> str:
        distances, _ = self._outside(tip_motion(self._frame, state.position)[0])
        shape = type(self._asked.shape).__name__
        return f"{subject} has {link_name(self._asked.link)} {distances.max():.4g} m outside Inside's {shape}"

    def _outside(self, frames: Array) -> tuple[Array, Array]:
        """How far each origin is beyond each face, and the faces' normals."""
        offsets = frames[:, :, 3] - self._asked.shape.pose[:3, 3]
        if self._normals is not None:
            return offsets @ self._normals.T - self._reaches, self._normals
        radii = np.linalg.norm(offsets, axis=1, keepdims=True)
        return radii - self._reaches, (offsets / (radii + 1e-12))[:, None]
