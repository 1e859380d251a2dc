"""The postures that take the tool along a line or an arc."""

from typing import cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.line import LineRule
from tempopt_ros.constraints.pose import error_from, shifted
from tempopt_ros.constraints.projection import broken, projected_on_targets, smooth_rules
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import polyline
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search import inverse_kinematics
from tempopt_ros.planning.search.postures import LATER_TRIES, aiming, contact_refusal, search_target
from tempopt_ros.planning.search.tracing import follow
from tempopt_ros.robot.pose_error import POSE, PoseTarget

SPACING, ANGLE_SPACING = 0.01, 0.04  # m and rad between the postures that follow a line
MAX_POSTURES = 2000
FINER = 10  # times as many postures are tried next, as joints swing round quickly near a singularity
AT_A_LIMIT = 0.02  # rad or m from it, for a refusal to blame that joint


def trace_line(leg: Leg) -> Array:
    """Postures from a leg's origin, which is left out, to its target; or a refusal that says where the line ends."""
    world, name, origin = leg.segment.world, leg.segment.name, leg.posture
    robot = leg.segment.robot
    target = search_target(cast(PoseTarget, leg.target), aiming(leg, leg.rules))
    away = error_from(target, robot.kinematics, origin)
    line = next(rule for rule in leg.rules if isinstance(rule, LineRule))
    length = line.length
    angle = max(float(np.linalg.norm(away[3:])), line.sweep)
    usual = int(np.ceil(min(max(length / SPACING, angle / ANGLE_SPACING, 2), MAX_POSTURES)))
    for count in usual, FINER * usual:
        shares = np.arange(1, count + 1) / count
        errors = np.column_stack([line.positions(shares) - target.position, (1 - shares)[:, None] * away[3:]])
        targets = shifted(target, errors)
        postures = follow(robot, origin, targets, leg.limits)
        if len(postures) == count:
            break
    else:
        failed = targets[len(postures)]
        last = postures[-1] if len(postures) else origin
        point = ", ".join(f"{value:.3f}" for value in failed.position)
        where = f"at ({point}), after {length * len(postures) / count:.3f} of its {length:.3f} m"
        raise PlanningError(Code.UNREACHABLE, f"the {line.noun} to {name} {why_not(leg, last, failed)} {where}")
    if (smooth := smooth_rules(leg.rules)) and broken(smooth, postures).any():
        postures = projected_on_targets(smooth, postures, leg.limits, robot.kinematics, targets)

    # The optimiser can move the rest of the arm out of the way, but not the tool.
    contact = world.first_contact(polyline(robot.joint_names, np.vstack([origin, postures])))
    tool = robot.links[robot.tip]
    if contact and target.mode == POSE and robot.links.get(contact.link, tool).body == tool.body:
        where = f"after {length * contact.time / count:.3f} of its {length:.3f} m{world.remark(contact)}"
        touch = f"{contact.words} {where}"
        raise contact_refusal(robot, contact, Code.COLLISION, f"on the {line.noun} to {name}, {touch}")
    return postures


def why_not(leg: Leg, posture: Array, target: PoseTarget) -> str:
    """What keeps a posture from going on to a target that is close by."""
    robot, limits = leg.segment.robot, leg.limits
    room = np.minimum(posture - limits.lower, limits.upper - posture)
    room[limits.lower == limits.upper] = np.inf  # a joint that is kept still has not run out of range
    if room.min() < AT_A_LIMIT:
        return f"leaves the workspace, as {robot.joint_names[room.argmin()]} reaches its limit,"
    if len(inverse_kinematics.postures(robot, target, posture, limits, LATER_TRIES)):
        return "meets a singularity, where the joints would have to jump,"
    return f"leaves the workspace{leg.kept_still}"
