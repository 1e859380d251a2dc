"""A small step of the tool must be a small motion of the arm."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.robot.pose_error import PoseTarget, angles_from

SMALL_DISTANCE, SMALL_ANGLE = 0.05, 0.2  # m and rad
# How far a joint may move for the least and the greatest small step. A stretched elbow needs 0.7 rad for 5 cm.
LEAST_TRAVEL, MOST_TRAVEL = 0.4, 1.0
POSE_SLACK = 2e-3  # m and rad: a step is searched as small even if the pose before it is then met a little differently


def allowed_travel(tip: Array, target: PoseTarget, slack: float) -> float:
    """How far any joint may move to take the tip from a frame to the target. It is infinite unless the step is small.

    A step that is up to `slack` larger, in m and rad, counts as small too.
    """
    size = np.hypot.reduce(tip[:, 3] - target.position) / (SMALL_DISTANCE + slack)
    if size <= 1:
        size = max(size, angles_from(target.rotation, tip[:, :3], target.mode) / (SMALL_ANGLE + slack))
    return LEAST_TRAVEL + size * (MOST_TRAVEL - LEAST_TRAVEL) if size <= 1 else np.inf
