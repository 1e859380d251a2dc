"""The postures that meet one goal, and why there may be none."""

from collections.abc import Iterator, Mapping

import coal
import numpy as np
from numpy.typing import NDArray

from tempopt_ros.errors import Array, Code, PlanningError, finite, unknown
from tempopt_ros.goals import JointGoal, PoseGoal
from tempopt_ros.planning.inverse_kinematics import nearest_miss, postures
from tempopt_ros.planning.lines import error_from
from tempopt_ros.planning.request import Request, check_range
from tempopt_ros.planning.small_steps import narrowed
from tempopt_ros.robot.pose_error import AXIS, POSE, POSITION, Target
from tempopt_ros.robot.robot import Robot

IK_ATTEMPTS = 4, 40  # before a pose counts as out of reach, and before one in reach counts as blocked
ROUNDING = 1e-4, 4e-4  # m and rad by which a pose may be missed if no posture meets it exactly
_CODES = Code.GOAL_IN_COLLISION, Code.LIMIT_EXCEEDED


def unnamed_joints(robot: Robot, goal: JointGoal | PoseGoal) -> NDArray[np.bool_]:
    """The joints that a goal leaves where they were."""
    named = goal.positions if isinstance(goal, JointGoal) and isinstance(goal.positions, Mapping) else robot.joint_names
    return np.array([joint not in named for joint in robot.joint_names])


def joint_posture(request: Request, goal: JointGoal, before: Array, name: str) -> Array:
    robot = request.robot
    if isinstance(goal.positions, Mapping):
        for joint in goal.positions.keys() - robot.joint_names:
            raise unknown("joint", joint, robot.joint_names, Code.INVALID_GOAL)
        posture = np.array([goal.positions.get(*each) for each in zip(robot.joint_names, before, strict=True)])
    else:
        posture = finite(name, goal.positions, len(before), code=Code.INVALID_GOAL)
    check_range(robot, request.limits, posture, name, Code.INVALID_GOAL)
    return posture


def posture_batches(request: Request, target: Target, near: Array, travel: float, effort: int) -> Iterator[Array]:
    """Batches of postures that meet the target, with no joint further than `travel` from `near`."""
    robot, limits = request.robot, request.limits
    if target.position_tolerance:
        offset, turn = np.linalg.norm(error_from(target, robot, near).reshape(2, 3), axis=1)
        if offset <= target.position_tolerance and turn <= max(target.orientation_tolerance, 1e-6):
            yield near[None].copy()
    first_tries, most = 16, IK_ATTEMPTS[1]
    if travel < np.inf:
        limits, first_tries, most, effort = narrowed(limits, near, travel), 1, IK_ATTEMPTS[0], 0
    in_reach = False
    for attempt in range(effort, effort + most):
        if attempt - effort == IK_ATTEMPTS[0] and not in_reach:
            return
        request.check_time("searching for postures")
        # The first search ignores tolerances, so that a tolerance never leads to a worse posture than none.
        wanted = target if attempt else target._replace(position_tolerance=0.0, orientation_tolerance=0.0)
        found = postures(robot, for_search(request, wanted), near, limits, 32 if attempt else first_tries, attempt)
        in_reach |= len(found) > 0
        yield found


def target_of(request: Request, goal: PoseGoal) -> Target:
    frame = np.eye(4) if goal.frame is None else request.robot.fixed_frame(goal.frame)
    position = frame[:3, :3] @ np.asarray(goal.position) + frame[:3, 3]
    if goal.orientation is None:
        return Target(position, np.eye(3), POSITION, goal.position_tolerance, 0.0)
    rotation, mode = frame[:3, :3] @ coal.Quaternion(goal.orientation).matrix(), AXIS if goal.free_spin else POSE
    return Target(position, rotation, mode, goal.position_tolerance, goal.orientation_tolerance)


def for_search(request: Request, target: Target) -> Target:
    """The target for inverse kinematics, which keeps a free tool axis upright if the tilt is limited."""
    distance, angle = np.maximum(0.98 * np.array(target[3:]), ROUNDING)
    if target.mode == POSITION and request.options.max_tilt:
        return Target(target.position, request.upright, AXIS, distance, 0.95 * request.options.max_tilt)
    return Target(*target[:3], distance, angle)


def check_goal_posture(request: Request, posture: Array, name: str) -> None:
    request.check_posture(posture, name, _CODES)
    if most := request.options.max_tilt:
        tilt = np.arccos(np.clip(request.robot.pose(posture)[:3, 2] @ request.upright[:, 2], -1, 1))
        if tilt > most:
            raise PlanningError(Code.INVALID_GOAL, f"{name} tilts the tool by {tilt:.4g} rad, past max_tilt {most:g}")


def out_of_reach(request: Request, target: Target, near: Array, name: str) -> PlanningError:
    distance, _ = nearest_miss(request.robot, target._replace(mode=POSITION), near, request.limits)
    position = ", ".join(f"{value:.4g}" for value in target.position)
    if distance > max(target.position_tolerance, ROUNDING[0]):
        cause = f"the tip comes no nearer than {distance:.4g} m"
    else:
        distance, angle = nearest_miss(request.robot, for_search(request, target), near, request.limits)
        wanted = "within max_tilt" if target.mode == POSITION else "in that orientation"
        cause = f"the tip gets there, but not {wanted} (the nearest is {angle:.3g} rad and {distance:.3g} m off)"
    return PlanningError(Code.UNREACHABLE, f"{name} at ({position}) is out of reach: {cause}")
