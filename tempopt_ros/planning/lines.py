"""Straight tool lines: the poses along one, and the postures that follow it."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.planning import inverse_kinematics
from tempopt_ros.planning.request import Request
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.pose_error import POSE, Target, pose_error
from tempopt_ros.robot.robot import Robot
from tempopt_ros.trajectory import polyline

SPACING, TURN = 0.01, 0.04  # m and rad between the postures that follow a line


class ToolLine(NamedTuple):
    middle: Target
    half: Array  # the pose error of the line's end from its middle
    postures: Array  # along it, without the first


def error_from(target: Target, robot: Robot, posture: Array) -> Array:
    """The tip's offset from the target, and then its rotation vector in the target's frame."""
    (tip,), (jacobian,) = tip_motion(robot.kinematics, posture[None].copy())
    pose_error(target, tip, error := np.empty(6), jacobian)
    return error


def shifted(target: Target, errors: Array) -> list[Target]:
    """The poses that have each of these errors from the target."""
    x, y, z = errors[:, 3:].T
    angles, zero = np.sqrt(x * x + y * y + z * z)[:, None, None] / np.pi, np.zeros_like(x)
    cross = np.array([[zero, -z, y], [z, zero, -x], [-y, x, zero]]).transpose(2, 0, 1)
    turns = np.eye(3) + np.sinc(angles) * cross + np.sinc(angles / 2) ** 2 / 2 * cross @ cross
    poses = zip(target.position + errors[:, :3], target.rotation @ turns, strict=True)
    return [target._replace(position=position, rotation=rotation) for position, rotation in poses]


def trace_line(request: Request, start: Array, target: Target, name: str) -> ToolLine:
    """Follow the line from the posture `start` to the target, or refuse it and say where it ends."""
    robot = request.robot
    away = error_from(target, robot, start)
    length = np.linalg.norm(away[:3])
    usual = int(np.ceil(min(max(length / SPACING, np.linalg.norm(away[3:]) / TURN, 2), 2000)))
    for count in usual, 10 * usual:  # joints that swing round near a singularity need closer postures
        *targets, middle = shifted(target, np.r_[1 - np.arange(1, count + 1) / count, 0.5][:, None] * away)
        postures = inverse_kinematics.follow(robot, start, targets, request.limits)
        if len(postures) == count:
            break
    else:
        failed, last = targets[len(postures)], postures[-1] if len(postures) else start
        point = ", ".join(f"{value:.3f}" for value in failed.position)
        where = f"at ({point}), after {length * len(postures) / count:.3f} of its {length:.3f} m"
        raise PlanningError(Code.UNREACHABLE, f"the line to {name} {_why_not(request, last, failed)} {where}")
    # The optimiser can move the rest of the arm out of the way, but not the tool.
    contact = request.world.first_contact(polyline(robot.joint_names, np.vstack([start, postures])))
    if contact and target.mode == POSE and robot.links.get(contact.link, robot.links[robot.tip]).body == len(start):
        where = f"after {length * contact.time / count:.3f} of its {length:.3f} m"
        raise PlanningError(Code.COLLISION, f"on the line to {name}, {contact.link} touches {contact.other} {where}")
    return ToolLine(middle, error_from(middle, robot, postures[-1]), postures)


def _why_not(request: Request, posture: Array, target: Target) -> str:
    """What keeps a posture from going on to a target that is close by."""
    limits = request.limits
    room = np.minimum(posture - limits.lower, limits.upper - posture)
    if room.min() < 0.02:
        return f"leaves the workspace, as {request.robot.joint_names[room.argmin()]} reaches its limit,"
    if len(inverse_kinematics.postures(request.robot, target, posture, limits, 32, 1)):
        return "meets a singularity, where the joints would have to jump,"
    return "leaves the workspace"
