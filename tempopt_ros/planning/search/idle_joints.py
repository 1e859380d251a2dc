"""Joints that a pose leaves wholly free, as a free spin does the flange's.

Inverse kinematics leaves them anywhere, so that one posture of the arm would be many, and crowd the others out.
"""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.pose import PoseErrors
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.inverse_kinematics import DISTINCT
from tempopt_ros.planning.search.postures import is_allowed
from tempopt_ros.robot.pose_error import POSE

IDLE = 1e-6  # m or rad by which the error may change with each radian of such a joint


def with_idle_joints(leg: Leg, wish: Array, postures: Array) -> Array:
    """The distinct postures with those joints as in `wish`, or as they were where the leg does not allow that."""
    if leg.target is None or leg.target.mode == POSE or leg.segment.further or not len(postures):
        return postures
    _, slopes = PoseErrors(leg.segment.robot.kinematics, [leg.target], np.eye(6)).at(np.ascontiguousarray(postures))
    is_idle = (np.abs(slopes).max(axis=(0, 1)) < IDLE) & leg.free_joints
    if not is_idle.any():
        return postures
    moved = np.where(is_idle, wish.clip(leg.limits.lower, leg.limits.upper), postures)
    firsts = (np.abs(moved[:, None] - moved).max(axis=2) < DISTINCT).argmax(axis=1)
    is_first = firsts == np.arange(len(firsts))
    is_moved = np.array([first and is_allowed(leg, each) for first, each in zip(is_first, moved, strict=True)])
    return np.where(is_moved[:, None], moved, postures)[is_moved | ~is_moved[firsts]]
