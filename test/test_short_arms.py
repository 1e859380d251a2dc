"""Poses that no posture meets exactly, but some posture meets within the 1 mm and 1 mrad that are promised."""

import numpy as np
import pytest
from arms import random_postures
from scipy.spatial.transform import Rotation
from short_arms import short_arm

from tempopt_ros import Code, JointGoal, Planner, PlanningError, PoseGoal

SHORT = ["scara", "palletiser", "five"]


def beside(robot, posture, random, size=0.97e-3, **keywords):
    """A pose that is `size` from the posture's, in both distance and angle."""
    shift, turn = Rotation.random(2, random_state=random).apply([size, 0, 0])
    pose = robot.pose(posture)
    rotation = Rotation.from_rotvec(turn) * Rotation.from_matrix(pose[:3, :3])
    return PoseGoal(pose[:3, 3] + shift, rotation.as_quat(), **keywords)


def assert_meets(robot, posture, goal):
    pose = robot.pose(posture)
    assert np.linalg.norm(pose[:3, 3] - goal.position) <= 1e-3
    assert (Rotation.from_matrix(pose[:3, :3]).inv() * Rotation.from_quat(goal.orientation)).magnitude() <= 1e-3


@pytest.mark.parametrize("keywords", [{}, {"position_tolerance": 7e-4}])
@pytest.mark.parametrize("name", SHORT)
def test_a_short_arm_meets_a_pose_as_goal_as_via_point_and_in_ik(name, keywords):
    robot, random = short_arm(name), np.random.default_rng(1)
    planner = Planner(robot, timeout=60)
    for posture in 0.8 * random_postures(robot, 8, seed=5):
        goal = beside(robot, posture, random, **keywords)
        assert_meets(robot, planner.ik(goal)[0], goal)
        assert_meets(robot, planner.plan(robot.home, goal).positions[-1], goal)
        passing = planner.plan(robot.home, JointGoal(robot.home), [goal])
        assert_meets(robot, passing.at(passing.via_times[0]).position, goal)
        assert not passing.notes


def test_six_joints_meet_a_pose_just_beyond_their_reach_or_limits():
    robot, random = short_arm("six"), np.random.default_rng(2)
    planner = Planner(robot, timeout=60, configuration="keep")
    for number, posture in enumerate(0.4 * random_postures(robot, 12, seed=6)):
        posture[1 + number % 2] = (robot.limits.upper[1], -np.pi / 2)[number % 2]
        goal = beside(robot, posture, random)
        assert_meets(robot, planner.plan(posture - [0.4, 0.1, 0, 0, 0, 0], goal).positions[-1], goal)


def test_a_pose_that_no_posture_comes_near_enough_is_refused():
    robot = short_arm("scara")
    tilted = Rotation.from_euler("x", 1.05e-3).as_quat()
    with pytest.raises(PlanningError, match=r"0\.00105 rad") as refusal:
        Planner(robot).plan(robot.home, PoseGoal((0.4, 0.2, 0.3), tilted))
    assert refusal.value.code == Code.UNREACHABLE
