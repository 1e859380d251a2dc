"""The posture in which a moving start can pass its first pose without turning round."""

from dataclasses import replace

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import State
from tempopt_ros.planning.search.inverse_kinematics import postures
from tempopt_ros.planning.search.postures import search_target
from tempopt_ros.problem import Segment
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import PoseTarget, angles_from
from tempopt_ros.robot.robot import Robot
from tempopt_ros.robot.travel_time import ample_braking_time

SPACING = 0.025  # share of each time by which the next is later
TIMES = (1 + SPACING) ** np.arange(-220, 1)  # in braking times
LEVER = 0.5  # m of the tool's miss that count as a radian
MOST_MISS = 4.0  # times the sum of the joints' reaches, beyond which no posture is looked for
PASSES = 2  # times at which the coasting tool comes nearest to the pose, of which the first few are tried
# Shares of a joint's reach: up to which a posture is taken at once, and for want of a better one.
SURE_SHARE, MOST_SHARE = 1.15, 1.5


def continuation(start: State, segment: Segment) -> Array | None:
    """None if there is none within the time that the arm takes to brake."""
    is_passed = not (segment.goal.stop or segment.goal.dwell or segment.has_fixed_path or segment.is_passed)
    if not is_passed or len(segment.poses) != 1 or segment.hint is not None:
        return None
    robot, target = segment.poses[0]
    limits, target = segment.limits, search_target(target, ())
    times = TIMES * ample_braking_time(start.velocity, start.acceleration, limits)
    middles, reaches = _reachable(start, limits, times[:, None])
    # A quick motion holds its accelerations, and so comes to the very edge of what it can reach.
    held = start.position + times[:, None] * (start.velocity + times[:, None] / 2 * start.acceleration)
    best, least = None, MOST_SHARE
    for course in np.clip(held, middles - reaches, middles + reaches), middles:
        for moment in _nearest_moments(robot, target, course, reaches)[:PASSES]:
            # With these limits, the quickest posture is that which uses the least of any joint's reach.
            scaled = replace(limits, velocity=2 * reaches[moment], acceleration=reaches[moment])
            for posture in postures(robot, target, course[moment], scaled, tries=1):
                share = (np.abs(posture - middles) / reaches).max(axis=1).min()
                if share <= SURE_SHARE:
                    return posture
                if share < least:
                    best, least = posture, share
    return best


def _nearest_moments(robot: Robot, target: PoseTarget, course: Array, reaches: Array) -> list[int]:
    """Those at which the tool comes nearest to the target, and near enough."""
    tips, _ = tip_motion(robot.kinematics, course)
    distances = np.linalg.norm(tips[:, :, 3] - target.position, axis=1) - target.position_tolerance
    angles = angles_from(target.rotation, tips[:, :, :3], target.mode) - target.orientation_tolerance
    misses = np.hypot(np.maximum(distances, 0.0) / LEVER, np.maximum(angles, 0.0)) / reaches.sum(axis=1)
    is_nearest = (misses <= np.append(misses[1:], np.inf)) & (misses < np.append(np.inf, misses[:-1]))
    return np.flatnonzero(is_nearest & (misses < MOST_MISS)).tolist()


def _reachable(start: State, limits: Limits, times: Array) -> tuple[Array, Array]:
    """The middle of the positions that each joint can have at about each time, and how far from that it can be."""
    signs = np.array([1.0, -1.0])[:, None, None]
    ramps = np.clip((limits.velocity - signs * start.velocity) / limits.acceleration, 0.0, times)
    at_full = np.maximum(times - (limits.acceleration - signs * start.acceleration) / limits.jerk, 0.0)
    by_jerk = signs * start.acceleration * times**2 / 2 + limits.jerk * (times**3 - at_full * at_full * at_full) / 6
    ahead, behind = np.minimum(limits.acceleration * ramps * (times - ramps / 2), by_jerk)
    coasted = times * start.velocity
    return start.position + coasted + (ahead - behind) / 2, (ahead + behind + SPACING * np.abs(coasted)) / 2
