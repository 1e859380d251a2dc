"""MoveIt's requests for one arm of two, for both, and for a gripper."""

from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from rig import Rig, RigGripper
from test_moveit import inverse, joint, lines, place, planned, request, rig_for, served
from twins import HANDS, READY, SRDF, URDF

from moveit_messages import pose  # isort: skip
from trajectory_msgs.msg import MultiDOFJointTrajectory  # isort: skip

from tempopt_ros import Planner, PlanningError, Robot, Sphere
from tempopt_ros.execution import motions
from tempopt_ros.execution.gripping import stroke
from tempopt_ros.execution.requests import Outcome
from tempopt_ros.model.splicing import hold
from tempopt_ros.ros.conversions import trajectory_message
from tempopt_ros.ros.moveit.codes import INVALID_GROUP_NAME, error_value
from tempopt_ros.ros.moveit.planning import execution

FINGERS = """<link name="finger"><collision><geometry><sphere radius="0.005"/></geometry></collision></link>
  <link name="thumb"/>
  <joint name="finger" type="prismatic"><parent link="right_tool"/><child link="finger"/><origin xyz="0 0 0.05"/>
    <limit lower="0" upper="0.04" velocity="0.1" effort="50"/></joint>
  <joint name="thumb" type="prismatic"><parent link="right_tool"/><child link="thumb"/><mimic joint="finger"/>
    <limit lower="0" upper="0.04" velocity="0.1" effort="50"/></joint></robot>"""
HAND = '<group name="hand"><joint name="finger"/><joint name="thumb"/></group></robot>'
WITH_HAND = URDF.replace("</robot>", FINGERS), SRDF.replace("</robot>", HAND)
ROBOT = Robot.from_xml(WITH_HAND[0], srdf=WITH_HAND[1], group="all")
TARGETS = [ROBOT.pose(np.add([0, *READY, *READY], [0] + [0.15] * 12), hand)[:3, 3] for hand in HANDS]


@pytest.fixture
def rig():
    return rig_for(ROBOT, WITH_HAND[1])


def executed(trajectory):
    given = SimpleNamespace(
        joint_trajectory=trajectory_message(trajectory), multi_dof_joint_trajectory=MultiDOFJointTrajectory()
    )
    return execution(SimpleNamespace(trajectory=given), ROBOT, ["left", "right"], 0)


def run(arm, asked):
    outcomes = []
    arm.commander.move(asked, outcomes.append)
    return arm.outcome(outcomes)


def test_a_group_of_one_arm_moves_neither_the_other_nor_the_torso(rig):
    goal = rig.requests.motion(request(place(TARGETS[1]), group_name="right"))
    step = rig.requests.cartesian(lines(pose((0, 0, 0.03)), frame="right_tool", group_name="right"))
    solution = rig.requests.inverse_kinematics(inverse(TARGETS[1], group="right"))
    for asked in step, solution, goal:
        trajectory = planned(rig, asked)
        assert (
            np.ptp(trajectory.positions[:, :7], axis=0).max() < 1e-6 < np.ptp(trajectory.positions[:, 7:], axis=0).max()
        )
    np.testing.assert_allclose(ROBOT.pose(trajectory.positions[-1], "right_tool")[:3, 3], TARGETS[1], atol=1.1e-3)

    own, arm = rig.requests.of_group(trajectory, "right"), Rig(ROBOT, period=0.004, controller_state=True)
    assert own.joint_names == ROBOT.joint_names[7:]
    assert run(arm, executed(own)).success
    np.testing.assert_allclose(arm.commands[-1], trajectory.positions[-1], atol=1e-6)


def test_a_group_of_both_arms_takes_a_pose_for_each(rig):
    places = [place(target, link_name=hand) for target, hand in zip(TARGETS, HANDS, strict=True)]
    end = served(rig, request(*places, group_name="arms")).positions[-1]
    np.testing.assert_allclose([ROBOT.pose(end, hand)[:3, 3] for hand in HANDS], TARGETS, atol=1.1e-3)
    assert abs(end[0]) < 1e-6


@pytest.mark.parametrize(
    ("message", "word"),
    [
        (request(place(), group_name="arms"), "several arms"),
        (request(joint("left_1"), group_name="right"), "left_1"),
        (request(joint("left_1"), group_name="hand"), "own joints"),
        (request(place(), group_name="hand"), "own joints"),
        (request(joint("finger", 0.05), group_name="hand"), "ranges"),
        (request(joint("finger", np.nan), group_name="hand"), "finite"),
    ],
)
def test_a_goal_that_does_not_fit_its_group_is_refused(rig, message, word):
    with pytest.raises(PlanningError, match=word) as refusal:
        served(rig, message)
    assert error_value(Outcome.of(refusal.value)) != INVALID_GROUP_NAME


def test_an_unknown_group_has_moveits_code_for_it(rig):
    with pytest.raises(PlanningError) as refusal:
        rig.requests.motion(request(joint("left_1"), group_name="lefft"))
    assert error_value(Outcome.of(refusal.value)) == INVALID_GROUP_NAME


def test_a_grippers_group_is_planned_for_and_moves_that_hands_gripper(rig):
    asked = rig.requests.motion(request(joint("finger", 0.03), joint("thumb", 0.03), group_name="hand"))
    asked = replace(asked, options={"timeout": 10})
    plan = rig.requests.of_group(motions.plan(rig.planner, asked, Event()), "hand")
    assert plan.joint_names == ("finger",) and plan.positions.tolist() == [[0.0], [0.03]]

    arm, right = Rig(ROBOT, period=0.004, controller_state=True), RigGripper({"finger": 0.0})
    arm.gripper = right
    arm.command(ROBOT, [arm], arm.readings.options, [RigGripper({"": 0.0}), right])
    arm.run(0.2)
    assert run(arm, executed(plan)).success
    assert right.positions == {"finger": 0.03} and arm.planner.robot.other_joints["finger"] == 0.03
    assert arm.largest_step() == 0

    arm.planner.scene.add(
        "pea", Sphere(0.005, position=ROBOT.with_joints({"finger": 0.0}).pose(ROBOT.home, "finger")[:3, 3])
    )
    closing = rig.requests.motion(request(joint("finger", 0.0), group_name="hand"))
    assert "pea" in run(arm, closing).message and len(right.goals) == 1


def blocked_half_way():
    """A planner whose finger is clear at 0 and at 0.04, with an obstacle between that has the group's name."""
    planner = Planner(ROBOT)
    half_way = ROBOT.with_joints({"finger": 0.02}).pose(ROBOT.home, "finger")[:3, 3]
    planner.scene.add("hand", Sphere(0.005, position=half_way))
    return planner


def test_a_trajectory_with_a_stroke_is_verified_all_along_that():
    planner, resting = blocked_half_way(), hold(ROBOT.joint_names, ROBOT.home)
    planner.verify(replace(resting, actions=(stroke("hand", {"finger": 0.005}),)))
    with pytest.raises(PlanningError, match="moves finger into hand"):
        planner.verify(replace(resting, actions=(stroke("hand", {"finger": 0.04}),)))


def test_a_grippers_group_is_refused_a_goal_beyond_an_obstacle(rig):
    asked = replace(rig.requests.motion(request(joint("finger", 0.04), group_name="hand")), options={"timeout": 10})
    with pytest.raises(PlanningError, match="moves finger into hand"):
        motions.plan(blocked_half_way(), asked, Event())
