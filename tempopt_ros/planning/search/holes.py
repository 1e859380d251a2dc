"""Straight lines out of a start, and into a goal, at which the tool or what it holds is in a hole or a slot.

The optimiser steers by spheres, which do not fit in there. On a line it holds the tool's pose instead.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.queries import touch_at
from tempopt_ros.collision.space import OBSTACLES
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.line import LineRule
from tempopt_ros.constraints.projection import broken, smooth_rules
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.detours import can_go_straight
from tempopt_ros.planning.search.lines import EXACTLY
from tempopt_ros.planning.search.tracing import Poses, Tracer
from tempopt_ros.planning.search.tracing_tree import until_contact
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.pose_error import POSE, PoseTarget

TIGHT = 0.002  # m between the tool's spheres and the obstacles, below which the optimiser cannot keep it free
ROOMY = 0.008  # m: the same, from which it can take the tool on from a line
SHALLOW = 0.015  # m: a place that so short a move leaves is no hole, as where a part rests on a table
PRESSING = 0.002  # m of room that such a move may lose, or lose more than the best, if it is to lead out
DISTANCES = np.linspace(0.0, 0.4, 41)  # m along a line, at which its postures are found
TOLERANCE = 0.001  # m, as a goal's line has by default; the optimiser keeps closer if the tool touches


def through_mouths(legs: Sequence[Leg]) -> list[Leg]:
    """The legs, with a line cut off each end of a blocked one that lies in a hole. Those lines meet no goal."""
    found = [legs[0]]
    for before, leg in pairwise(legs):
        if leg.has_fixed_path or leg.velocities is not None or any(rule.ties_arms for rule in leg.rules):
            found.append(leg)
            continue
        tight = _rooms(leg.segment.world, np.array([before.posture, leg.posture])) < TIGHT
        tight[0] &= before.velocities is None and (before.rest or before is not legs[0])
        if not tight.any() or can_go_straight(before, leg, 0.0):
            found.append(leg)
            continue
        outwards, inwards = list(_ways_out(leg, before.posture, tight[0])), list(_ways_out(leg, leg.posture, tight[1]))
        if outwards:
            found[-1] = found[-1]._replace(target=None)
        found += [_on_line(leg, kinematics, way) for kinematics, way in outwards]
        if inwards:
            found.append(Leg(leg.segment, inwards[-1][1][-1], leg.rules, leg.limits, goals=0))
            *earlier, last = (_on_line(leg, kinematics, way[::-1]) for kinematics, way in inwards[::-1])
            found += earlier
            leg = leg._replace(rules=last.rules, corners=last.corners, target=None)
        found.append(leg)
    return found


def _rooms(world: World, postures: Array) -> Array:
    """The distance of each tool's spheres from the obstacles at each posture, if it is not above ROOMY."""
    rows = [world.robot.links[tip].body - 1 for tip in world.robot.tips]
    return world.clearances(postures, ROOMY)[0][:, rows] + world.padding


def _on_line(leg: Leg, kinematics: Kinematics, way: Array) -> Leg:
    (end,), _ = tip_motion(kinematics, way[-1:].copy())
    line = LineRule(kinematics, way[0], PoseTarget(end[:, 3].copy(), end[:, :3].copy()), TOLERANCE).guided(
        way[1:].copy()
    )
    return Leg(leg.segment, way[-1], (*leg.rules, line), leg.limits, corners=way[1:-1], goals=0)


def _ways_out(leg: Leg, posture: Array, is_tight: Array) -> Iterator[tuple[Kinematics, Array]]:
    """For one tool after another that is in a hole: its kinematics, and the postures of its shortest line out."""
    robot = leg.segment.world.robot
    for tool in np.flatnonzero(is_tight).tolist():
        kinematics = robot.kinematics_to(robot.tips[tool])
        if ways := list(_lines_out(leg, kinematics, tool, posture)):
            yield kinematics, (way := min(ways, key=len))
            posture = way[-1]


def _lines_out(leg: Leg, kinematics: Kinematics, tool: int, posture: Array) -> Iterator[Array]:
    world, rules = leg.segment.world, smooth_rules(leg.rules)
    (frame,), (jacobian,) = tip_motion(kinematics, posture[None])
    directions = _axes(world, int(kinematics.parents[-1]), frame[:, :3] @ kinematics.offsets[-1, :, :3].T, posture)
    nudges = SHALLOW * directions @ np.linalg.pinv(jacobian * (leg.limits.lower < leg.limits.upper))[:, :3].T
    room, *rooms = _rooms(world, np.vstack([posture, posture + nudges]))[:, tool]
    if max(rooms, default=TIGHT) >= TIGHT:
        return
    tracer, rotations = Tracer(kinematics, leg.limits, posture), np.tile(frame[:, :3], (len(DISTANCES), 1, 1))
    for direction in directions[np.array(rooms) > min(room, max(rooms)) - PRESSING]:
        poses = Poses(frame[:, 3] + DISTANCES[:, None] * direction, rotations, np.zeros((len(DISTANCES), 2)), POSE)
        way = until_contact(world, tracer.walk(poses, 0, posture, EXACTLY)).postures
        is_out = _rooms(world, way)[:, tool] >= ROOMY
        if is_out[2:].any() and not broken(rules, way := way[: 3 + is_out[2:].argmax()]).any():
            yield way


def _axes(world: World, body: int, rotation: Array, posture: Array) -> Array:
    """Both ways along the axes of an obstacle that is near a body, and of the body's part that it is near."""
    space = world.between(posture[None])
    checks = space.checks[(space.checks["body"] == body) & (space.checks["other"] == OBSTACLES)]
    if not (touch := touch_at(space._replace(checks=checks), posture, ROOMY + TIGHT)):
        return np.empty((0, 3))
    own, others = (rotation @ space.arm.poses[touch.part, :, :3]).T, space.obstacles.poses[touch.other, :, :3].T
    axes = np.vstack([own, others[np.abs(others @ own.T).max(axis=1) < 1 - 1e-9]])
    return np.vstack([axes, -axes])
