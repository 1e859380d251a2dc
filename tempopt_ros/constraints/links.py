"""What constraints on a link have in common: its frame, the checks of their arguments, and their words."""

import coal
import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.robot.kinematics import Kinematics
from tempopt_ros.robot.robot import Robot

Z_AXIS = (0.0, 0.0, 1.0)
MIN_ANGLE, MAX_ANGLE = 1e-3, 3.0  # rad: the narrowest and the widest cone


def frame_of(robot: Robot, link: str | None, axis: ArrayLike = Z_AXIS) -> Kinematics:
    """Kinematics whose tip is the link, by default the robot's own tip, turned so that its z is along `axis`."""
    kinematics = robot.kinematics if link is None else robot.kinematics_to(link)
    if np.array_equal(axis, Z_AXIS):
        return kinematics
    offsets = kinematics.offsets.copy()
    offsets[-1, :, :3] = offsets[-1, :, :3] @ coal.Quaternion.FromTwoVectors(np.array(Z_AXIS), np.array(axis)).matrix()
    return kinematics._replace(offsets=offsets)


def angles_between(directions: Array, others: Array) -> Array:
    """Between unit vectors, accurately even where it is small."""
    return 2 * np.arcsin(np.minimum(np.linalg.norm(directions - others, axis=-1) / 2, 1.0))


def link_name(link: str | None) -> str:
    return "the tool" if link is None else link


def check_link(owner: str, link: object) -> None:
    if not isinstance(link, str | None):
        raise PlanningError(Code.INVALID_REQUEST, f"{owner}'s link must be a name, not {link!r:.80}")


def checked_cone(owner: str, angle: float, axis: ArrayLike) -> dict[str, float | Array]:
    """The fields `angle` and `axis` of a constraint, as a number and a unit vector."""
    angle = float(finite(f"{owner}'s angle", angle))
    if not MIN_ANGLE <= angle <= MAX_ANGLE:
        wanted = f"{owner}'s angle must be from {MIN_ANGLE:g} to {MAX_ANGLE:g} rad"
        raise PlanningError(Code.INVALID_REQUEST, f"{wanted}, not {angle:g}")
    direction = finite(f"{owner}'s axis", axis, 3)
    if not 1e-9 < (length := np.hypot.reduce(direction)) < np.inf:
        raise PlanningError(Code.INVALID_REQUEST, f"{owner}'s axis has no direction: {direction}")
    return {"angle": angle, "axis": direction / length}
