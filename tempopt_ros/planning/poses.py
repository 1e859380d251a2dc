"""From a user's pose goals to targets and contours in the root frame."""

from collections.abc import Sequence
from dataclasses import fields
from importlib import import_module

import numpy as np

from tempopt_ros import clock
from tempopt_ros.arrays import Array
from tempopt_ros.collision.shapes import rotation_matrix
from tempopt_ros.constraints.contour import Contour, Poses
from tempopt_ros.constraints.follow import LEAST_ANGLE, AlongContour
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import Arrival, PoseGoal
from tempopt_ros.model.steps import Follow
from tempopt_ros.robot.pose_error import AXIS, POSE, POSITION, PoseTarget
from tempopt_ros.robot.robot import Robot

_NO_TURN = (0.0, 0.0, 0.0, 1.0)
_OF_THE_WAY = {each.name: each.default for each in fields(Arrival)}  # keywords that are not about the pose itself


def point_in_root(robot: Robot, goal: PoseGoal, point: object) -> Array:
    """Of one in the goal's frame."""
    if goal.frame is None:
        return np.asarray(point)
    frame = robot.fixed_frame(goal.frame)
    return frame[:3, :3] @ np.asarray(point) + frame[:3, 3]


def target_of(robot: Robot, goal: PoseGoal) -> PoseTarget:
    position = point_in_root(robot, goal, goal.position)
    rotation = np.eye(3) if goal.orientation is None else np.ascontiguousarray(rotation_matrix(goal.orientation))
    if goal.frame is not None:
        rotation = robot.fixed_frame(goal.frame)[:3, :3] @ rotation
    angle = 0.0 if goal.orientation is None else goal.orientation_tolerance
    distance = min(goal.position_tolerance, (goal.accuracy or np.inf) / 2)  # the rest is for the tracking error
    return PoseTarget(position, rotation, _mode(goal), distance, angle)


def along_contour(robot: Robot, follow: Follow, name: str) -> AlongContour:
    with clock.paused():  # a first contour has its whole timeout too
        import_module("scipy.interpolate")
    try:
        _check_alike(follow.poses)
        contour = Contour(_in_root(robot, follow.poses))
    except PlanningError as error:
        raise PlanningError(error.code, f"{name}: {error}") from None
    if follow.speed and (place := contour.standstill()) is not None:
        refused = f"no speed can be held on the path of {name} {contour.where(place)}"
        cause = "the tool turns back or on the spot there, so it must stop; split the path, or give no speed"
        raise PlanningError(Code.LIMIT_EXCEEDED, f"{refused}: {cause}")
    return AlongContour(contour, follow.speed, follow.speed_tolerance)


def _in_root(robot: Robot, poses: Sequence[PoseGoal]) -> Poses:
    from scipy.spatial.transform import Rotation  # slow to import

    positions = np.array([pose.position for pose in poses])
    quaternions = np.array([_NO_TURN if pose.orientation is None else pose.orientation for pose in poses])
    frames = [pose.frame for pose in poses]
    for frame in dict.fromkeys(filter(None, frames)):
        placement = robot.fixed_frame(frame)
        own = np.array([each == frame for each in frames])
        positions[own] = positions[own] @ placement[:3, :3].T + placement[:3, 3]
        quaternions[own] = (Rotation.from_matrix(placement[:3, :3]) * Rotation.from_quat(quaternions[own])).as_quat()
    distances = [max(pose.line_tolerance, pose.position_tolerance) for pose in poses]
    angles = np.maximum([pose.orientation_tolerance for pose in poses], LEAST_ANGLE)
    is_straight = np.array([pose.line for pose in poses[1:]])
    return Poses(positions, quaternions, np.column_stack([distances, angles]), is_straight, _mode(poses[0]))


def _mode(goal: PoseGoal) -> int:
    return POSITION if goal.orientation is None else AXIS if goal.free_spin else POSE


def _check_alike(poses: Sequence[PoseGoal]) -> None:
    """The first pose may say how it is reached. The others may only say where the path goes."""
    first = poses[0]
    for number, pose in enumerate(poses[1:], 2):
        given = [name for name, default in _OF_THE_WAY.items() if getattr(pose, name) != default]
        if pose.link != first.link:
            cause = "is for another link than the first"
        elif _mode(pose) != _mode(first):
            cause = "differs from the first in free_spin, or in having an orientation"
        elif pose.arc is not None:
            cause = "has an arc; give more points on it instead"
        elif pose.accuracy:
            cause = "has an accuracy, which only the first can have; end the path with a PoseGoal that has one"
        elif given:
            cause = f"has its own {given[0]}; give that to Follow, or split the path there"
        else:
            continue
        raise PlanningError(Code.INVALID_GOAL, f"Follow's pose {number} {cause}")
