"""A stored task is refused once an object that it handles is no longer where it was planned."""

from dataclasses import replace

import numpy as np
import pytest
from workcells import down, turned, with_cup

from tempopt_ros import Box, Pick, Place, Planner, PlanningError, PoseGoal, Robot
from tempopt_ros.files.trajectories import read_trajectory, write_trajectory

ARM = with_cup(Robot.demo(), 0.06)
PART = Box((0.06, 0.06, 0.05), position=(0.45, -0.1, 0.1), orientation=turned(0.3))
PICK, PLACE = Pick("part", PoseGoal((0.45, -0.1, 0.125), down())), Place("part", PoseGoal((0.45, 0.2, 0.1), turned(0)))


@pytest.fixture
def planner():
    planner = Planner(ARM)
    planner.scene.add("part", PART)
    return planner


def test_each_grip_and_release_has_the_pose_of_its_object(planner):
    grip, release = planner.plan(ARM.home, [PICK, PLACE]).actions
    assert grip.pose == pytest.approx([*PART.position, *PART.orientation], abs=1e-6)
    assert release.pose == pytest.approx([0.45, 0.2, 0.1, 0, 0, 0, 1], abs=1e-3)


@pytest.mark.parametrize("name", ["task.json", "task.csv"])
def test_a_part_that_has_been_moved_or_turned_is_not_gripped(planner, tmp_path, name):
    write_trajectory(planner.plan(ARM.home, [PICK, PLACE]), tmp_path / name)
    stored = read_trajectory(tmp_path / name)
    planner.scene.move("part", (0.453, -0.1, 0.1), turned(0.32))
    planner.verify(stored)
    for x, yaw, moved in [(0.6, 0.3, r"0\.150 m and 0\.00 rad"), (0.45, 0.8, r"0\.000 m and 0\.50 rad")]:
        planner.scene.move("part", (x, -0.1, 0.1), turned(yaw))
        with pytest.raises(PlanningError, match=f"'part' has moved by {moved} since its grip was planned"):
            planner.verify(stored)
    planner.verify(replace(stored, actions=tuple(action._replace(pose=()) for action in stored.actions)))


def test_a_part_that_is_held_at_another_grasp_is_not_placed(planner):
    planner.scene.attach("part", shape=Box((0.06, 0.06, 0.05), position=(0, 0, 0.025), orientation=down()))
    stored = planner.plan(ARM.home, PLACE)
    planner.verify(stored)
    planner.scene.attach("part", shape=Box((0.06, 0.06, 0.05), position=(0.02, 0, 0.025), orientation=down()))
    with pytest.raises(PlanningError, match=r"0\.020 m and 0\.00 rad since its release"):
        planner.verify(stored)


@pytest.mark.parametrize("pose", [(1, 2, 3), (0.45, -0.1, 0.1, 0, 0, 0, 0), (np.nan,) * 7, "here", None])
def test_a_pose_that_is_none_is_refused(planner, pose):
    stored = planner.plan(ARM.home, PICK)
    with pytest.raises(PlanningError, match="the pose of"):
        planner.verify(replace(stored, actions=(stored.actions[0]._replace(pose=pose),)))
