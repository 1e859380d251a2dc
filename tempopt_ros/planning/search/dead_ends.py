"""The refusal of a tool path that cannot be followed to its end."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import Contact
from tempopt_ros.constraints.rule import Rule
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.inverse_kinematics import postures
from tempopt_ros.planning.search.postures import LATER_TRIES, contact_refusal
from tempopt_ros.planning.search.tracing import Poses, Walk
from tempopt_ros.robot.pose_error import PoseTarget
from tempopt_ros.robot.robot import Robot

AT_A_LIMIT = 0.02  # rad or m from it, for a refusal to blame that joint
SHORT_OF_THE_END = 2e-3  # m that a refusal takes off how far a path gets, so that a path to there can be planned


def is_unavoidable(robot: Robot, rule: Rule, contact: Contact) -> bool:
    """Whether it is between an obstacle and the body whose whole pose the rule dictates."""
    body = robot.links.get(contact.link, robot.links[robot.tip]).body
    return bool(rule.placed_body) and body == rule.placed_body and contact.other not in robot.links


def path_refusal(leg: Leg, poses: Poses, walk: Walk, path: str, where: str, is_placed: bool) -> PlanningError:
    """For a walk that falls short. `path` names it, and `where` is how far it gets.

    If the tool `is_placed` by the path, no other posture gets it past what it touches.
    """
    if contact := walk.contact:
        message = f"on {path}, {contact.words} {where}{leg.segment.world.remark(contact)}"
        if not is_placed:
            return PlanningError(Code.COLLISION, message, contact[:2])
        return contact_refusal(leg.segment.robot, contact, Code.COLLISION, message)
    if walk.breach:
        return PlanningError(Code.LIMIT_EXCEEDED, f"on {path} {where}, {walk.breach}")
    ahead = poses.at(min(walk.places[-1] + 1, len(poses.rooms) - 1))
    return PlanningError(Code.UNREACHABLE, f"{path} {_why_not(leg, walk.postures[-1], ahead)} {where}")


def _why_not(leg: Leg, posture: Array, target: PoseTarget) -> str:
    """What keeps a posture from going on to a target that is close by."""
    robot, limits = leg.segment.robot, leg.limits
    room = np.minimum(posture - limits.lower, limits.upper - posture)
    room[limits.lower == limits.upper] = np.inf  # a joint that is kept still has not run out of range
    if room.min() < AT_A_LIMIT:
        return f"leaves the workspace, as {robot.joint_names[room.argmin()]} reaches its limit,"
    exact = target._replace(position_tolerance=0.0, orientation_tolerance=0.0)
    if len(postures(robot, exact, posture, limits, LATER_TRIES)):
        return "meets a singularity, where the joints would have to jump,"
    return f"leaves the workspace{leg.kept_still}"
