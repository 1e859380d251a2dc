"""Requests that keep to a given way. Each function plans one, and returns the faults of the answer."""

from dataclasses import replace

import line_witnesses
import numpy as np
import oracle
import witnesses

from benchmarks.reference import Arm
from benchmarks.soak.judging import at_rest, broken, drawn, faults, from_rest_among_boxes, is_met, planner_among
from tempopt_ros import Follow, Trajectory
from tempopt_ros.arrays import Array
from tempopt_ros.model.splicing import section

ON_THE_PATH = 2e-3  # rad from the chords between its samples, within which a stop counts as on a path
SAMPLES = 100  # of a motion, whose distance from its path is measured


def _postures(motion: Trajectory) -> Array:
    return oracle.curve(motion)(np.linspace(0, motion.duration, SAMPLES))


def stopped(arm: Arm, random: np.random.Generator) -> list[str]:
    known = drawn(arm, random)
    motion, load = known.plan(arm.planner), {"payload": known.keywords.get("payload")}
    time = random.uniform(0, 0.99) * motion.duration
    rest, braking = section(motion, time, motion.duration), arm.planner.stop(motion, time, **load)
    path = oracle.curve(rest)(np.linspace(rest.times[:-1], rest.times[1:], 8).T.ravel())
    holds = {"on the path": oracle.distances_from_path(_postures(braking)[::10], path).max() <= ON_THE_PATH}
    return faults(arm, witnesses.Case(rest, [], load, known.obstacles), braking) + broken(holds)


def retimed(arm: Arm, random: np.random.Generator) -> list[str]:
    """From 2 to 300 postures of a witness, some with noise. So few may cut a corner into an obstacle."""
    known, deviation = from_rest_among_boxes(arm, random), 10 ** random.uniform(-3, -1)
    path = known.witness.at(np.linspace(0, known.witness.duration, random.choice([2, 5, 30, 300]))).position
    noise = random.normal(0, random.choice([0, deviation / 10]), path.shape)
    path = (path + noise).clip(arm.referee.lower, arm.referee.upper)
    motion = planner_among(arm, known.obstacles).retime(path, deviation)
    holds = {
        "deviation": oracle.distances_from_path(_postures(motion), path).max() <= deviation,
        "end": np.allclose(motion.positions[-1], path[-1]),
    }
    return faults(arm, at_rest(arm, path[0], [], known.obstacles.values()), motion) + broken(holds)


def line_or_arc(arm: Arm, random: np.random.Generator) -> list[str]:
    robot = arm.planner.robot
    line = line_witnesses.line_case(robot, line_witnesses.swinging, random.integers(2**63), length=0.3)
    case = at_rest(arm, line.postures[0], [line.goal])
    motion = case.plan(arm.planner)
    if line.goal.line:
        return faults(arm, case, motion)
    positions, _ = oracle.tool_poses(robot, _postures(motion))
    off = _distances_from_circle(positions, positions[0], line.goal.arc, line.goal.position)
    return faults(arm, case, motion) + broken({"arc": off.max() <= line.goal.line_tolerance})


def _distances_from_circle(points: Array, first: Array, second: Array, third: Array) -> Array:
    chords = np.array([second, third]) - first
    normal = np.cross(*chords) / np.linalg.norm(np.cross(*chords))
    center = np.linalg.solve([*chords, normal], [*(chords**2).sum(axis=1) / 2, 0])  # from the first
    offsets = points - first - center
    heights = offsets @ normal
    return np.hypot(heights, np.linalg.norm(offsets - np.outer(heights, normal), axis=1) - np.linalg.norm(center))


def followed(arm: Arm, random: np.random.Generator) -> list[str]:
    """The poses along a line or an arc, as quickly as possible or at a speed."""
    robot, speed = arm.planner.robot, random.choice([None, 0.02, 0.1])
    postures = line_witnesses.line_case(robot, line_witnesses.swinging, random.integers(2**63), length=0.3).postures
    poses = [oracle.pose_goal(robot, each, line_tolerance=0.002) for each in postures]
    case = at_rest(arm, postures[0], [Follow(poses, speed)])
    motion = case.plan(arm.planner)
    rests = motion.times[~motion.velocities.any(axis=1)]
    begin = rests[rests < motion.duration - 0.05].max()  # the arm may first take another posture
    on_it = oracle.sampled(motion, begin, period=(motion.duration - begin) / SAMPLES)
    off = oracle.distances_from_path(oracle.tool_poses(robot, on_it.q)[0], [pose.position for pose in poses])
    end = replace(poses[-1], position_tolerance=0.002, orientation_tolerance=0.01)
    holds = {
        "on the path": off.max() <= 0.003,  # the spline is up to 1 mm from the chords between the poses
        "speed": speed is None or abs(np.median(oracle.tool_speeds(robot, on_it)) / speed - 1) <= 0.05,
        "end": is_met(arm, motion, motion.duration, end),
    }
    return faults(arm, case._replace(goals=[]), motion) + broken(holds)
