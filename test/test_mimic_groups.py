"""Mimic joints on a robot with two arms: beside an arm, within it, and from one arm to the other."""

import numpy as np
import pinocchio as pin
import pytest
from parts import joint, link
from twins import HANDS, SRDF, URDF

from tempopt_ros import AllOf, Planner, PoseGoal, Robot

# Each follower, with its leader, multiplier and offset. The fourth ties the arms to each other.
TIES = {
    "balance": ("left_2", -0.5, -0.3),
    "counterweight": ("waist", -1, 0),
    "right_5": ("right_3", -0.5, 1.2),
    "right_4": ("left_4", -1, 0),
}


def tied_twins():
    bar = '<box size="0.04 0.04 0.1"/>'
    balancer = link("balancer", bar, "0 0 0.1", 2) + joint("balance", "left_link1", "balancer", "-0.2 0 0.1", "0 1 0")
    weight = link("weight", bar, "-0.5 0 0", 3) + joint("counterweight", "base", "weight", "0 0 0.05")
    text = URDF.replace("</robot>", f"{balancer}{weight}</robot>")
    for name, tie in TIES.items():
        end = text.index("</joint>", text.index(f'<joint name="{name}"'))
        text = text[:end] + '<mimic joint="{}" multiplier="{}" offset="{}"/>'.format(*tie) + text[end:]
    return text


FULL = pin.buildModelFromXML(tied_twins())  # in which every joint is free


def true_pose(robot, posture, name):
    values = dict(robot.other_joints) | dict(zip(robot.joint_names, posture, strict=True))
    values |= {follower: factor * values[leader] + offset for follower, (leader, factor, offset) in TIES.items()}
    data = FULL.createData()
    pin.framesForwardKinematics(FULL, data, np.array([values[each] for each in list(FULL.names)[1:]]))
    return data.oMf[FULL.getFrameId(name)].copy()


@pytest.mark.parametrize(
    ("keywords", "count"),
    [({"group": "right"}, 4), ({"group": "all"}, 11), ({"tip": HANDS[::-1], "hold": ["waist", "left_2"]}, 9)],
)
def test_followers_stand_where_their_leaders_put_them_whether_those_are_planned_or_measured(keywords, count):
    planner = Planner(Robot.from_xml(tied_twins(), srdf=SRDF, **keywords))
    planner.measure(dict.fromkeys(planner.robot.other_joints, 0.2))
    robot = planner.robot
    assert len(robot.joint_names) == count
    posture = robot.home + np.random.default_rng(0).uniform(-0.3, 0.3, count)
    for name in ("balancer", "weight", *HANDS):
        assert robot.pose(posture, name) == pytest.approx(true_pose(robot, posture, name).homogeneous, abs=1e-9)

    wanted = {tip: true_pose(robot, posture, tip) for tip in robot.tips}
    goal = AllOf([PoseGoal(*np.split(pin.SE3ToXYZQUAT(pose), [3]), link=tip) for tip, pose in wanted.items()])
    for end in planner.plan(robot.home, goal).positions[-1], planner.ik(goal)[0]:
        for tip, pose in wanted.items():
            assert true_pose(robot, end, tip).homogeneous == pytest.approx(pose.homogeneous, abs=1e-3)
