"""A tool for `Robot.with_tool`: its centre point, collision geometry and mass."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.collision.inertia import load_of
from tempopt_ros.collision.shapes import Plane, Shape, rotation_matrix
from tempopt_ros.errors import Code, PlanningError, finite, unit_quaternion
from tempopt_ros.model.goals import MAX_MASS, MAX_OFFSET
from tempopt_ros.robot.loads import Load
from tempopt_ros.robot.urdf import Solid

MAX_PIECES = 1000
MAX_NAME = 200  # characters
_UNTURNED = (0.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Tool:
    """The tool centre point's `position` and (x, y, z, w) `orientation`, and the `shape`, are in the flange's frame.

    `mass`, in kg, is spread evenly through the shape and adds to any that the shape has. Without a shape, it lies at
    the tool centre point. `name` is that of the new link.
    """

    position: ArrayLike
    orientation: ArrayLike | None = None
    shape: Shape | None = None
    mass: float = 0.0
    name: str = "tcp"
    pose: Array = field(init=False, repr=False)  # 4 x 4

    def __post_init__(self) -> None:
        position = finite("the tool's position", self.position, 3)
        orientation = _UNTURNED if self.orientation is None else self.orientation
        orientation = unit_quaternion("the tool's orientation", orientation)
        mass = float(finite("the tool's mass", self.mass))
        if (farthest := np.abs(position).max()) >= MAX_OFFSET:
            raise _refusal(f"position must be below {MAX_OFFSET:g} m, not {farthest:g}; is it in millimetres?")
        if not 0 <= mass <= MAX_MASS:
            raise _refusal(f"mass must be from 0 to {MAX_MASS:g} kg, not {mass:g}")
        if not isinstance(self.name, str) or not 0 < len(self.name) <= MAX_NAME:
            raise _refusal(f"name must be text of 1 to {MAX_NAME} characters, not {self.name!r:.80}")
        if self.shape is not None:
            _check_shape(self.shape)
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = rotation_matrix(orientation), position
        pose.flags.writeable = False
        vars(self).update(position=pose[:3, 3], orientation=orientation, mass=mass, pose=pose)

    def solids(self) -> tuple[Solid, ...]:
        """Its collision geometry, on its own link."""
        pieces = () if self.shape is None else self._at_center_point(self.shape).pieces()
        return tuple(Solid(self.name, piece.moved((0.0, 0.0, 0.0), _UNTURNED), piece.pose) for piece in pieces)

    def load(self) -> Load:
        """Its mass and inertia, on its own link."""
        if self.shape is None:
            return Load(self.name, self.mass, (0.0, 0.0, 0.0))
        return load_of(self._at_center_point(self.shape), self.name, self.mass)

    def _at_center_point(self, shape: Shape) -> Shape:
        return shape.transformed(np.linalg.inv(self.pose).astype(float))


def _check_shape(shape: object) -> None:
    if not isinstance(shape, Shape) or type(shape) is Shape:
        raise _refusal(f"shape must be a Box, Cylinder, Sphere, Mesh, PointCloud or Compound, not {shape!r:.80}")
    pieces = list(shape.pieces())
    if any(isinstance(piece, Plane) for piece in pieces):
        raise _refusal("shape cannot be a plane, which has no end")
    if len(pieces) > MAX_PIECES:
        raise _refusal(f"shape may have at most {MAX_PIECES:,} pieces, not {len(pieces):,}; join them into a Mesh")


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, f"the tool's {message}")
