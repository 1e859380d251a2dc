"""Targets on a belt beside the demo arm, and how a motion looks from them. The robot's `pose` is the oracle."""

import numpy as np
import pytest

from tempopt_ros import PoseGoal, Robot

ROBOT = Robot.demo()
DOWN = (1.0, 0.0, 0.0, 0.0)
BELT = np.array([0.0, 0.25, 0.0])  # m/s
PART = np.array([0.45, -0.35, 0.2])  # at time 0


def on_belt(offset=(0, 0, 0), orientation=DOWN, **keywords):
    return PoseGoal(PART + offset, orientation, **{"velocity": BELT} | keywords)


def tool(motion, times, robot=ROBOT, link=None):
    return np.array([robot.pose(posture, link)[:3, 3] for posture in motion.at(np.atleast_1d(times)).position])


def seen_from(goal, motion, begin, end, robot=ROBOT):
    """The tool's offsets from a moving goal between two times of the motion."""
    times = np.linspace(begin, end, 101)
    target = goal.position + (motion.start_time + times[:, None]) * goal.velocity
    return tool(motion, times, robot, goal.link) - target


def assert_follows(goal, motion, time, robot=ROBOT, dwell=None):
    dwell = goal.dwell if dwell is None else dwell
    assert np.linalg.norm(seen_from(goal, motion, time, time + dwell, robot), axis=1).max() < 1e-3
    before, after = tool(motion, [time - 1e-4, time + 1e-4], robot, goal.link)
    assert (after - before) / 2e-4 == pytest.approx(goal.velocity, abs=1e-3)
    assert not motion.velocities[-1].any()
    assert motion.tied_to_time
