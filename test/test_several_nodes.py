"""Two arms on a controller each, across processes."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from nodes import FULL, PATIENCE, UNHURRIED, Client, joints
from rclpy.qos import QoSProfile
from rig import assert_within_limits
from trajectory_msgs.msg import JointTrajectory
from twins import HANDS, READY, SRDF, URDF, twins
from visualization_msgs.msg import MarkerArray

from tempopt_ros import AllOf, PoseGoal
from tempopt_ros.ros.client.client import Client as NodeClient
from tempopt_ros.ros.processes import Processes
from tempopt_ros.ros.running import LATCHED

SELECTION = {"group": "all", "hold": ["waist"], "tip": list(HANDS)}
ROBOT = twins(**SELECTION)
START = np.array(READY * 2)
SIDES = "left", "right"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    (folder / "twins.urdf").write_text(URDF)
    (folder / "twins.srdf").write_text(SRDF)
    robot = {"urdf": folder / "twins.urdf", "srdf": folder / "twins.srdf", "controllers": SIDES, **SELECTION}
    with Processes() as ros:
        ros.start("planner_node", **robot, **FULL, **UNHURRIED, use_action=False)
        ros.start("simulator_node", **robot, start=START)
        client = Client(ros)
        client.sent = [client.record(JointTrajectory, f"{side}/joint_trajectory") for side in SIDES]
        client.wait_until_ready()
        client.wait(lambda: client.move(goal=joints(START)).success)
        yield client


def test_two_controllers_run_one_motion_that_a_task_or_the_client_asks_for(client):
    drawn = client.record(MarkerArray, "tempopt/markers", QoSProfile(depth=10, durability=LATCHED.durability))
    targets = [ROBOT.pose(START + 0.1, hand)[:3, 3].tolist() for hand in HANDS]
    goals = [{"position": target, "link": hand} for target, hand in zip(targets, HANDS, strict=True)]
    result = client.move(task=json.dumps({"goal": {"all_of": goals}}))
    assert result.success, result.message
    np.testing.assert_allclose([ROBOT.pose(client.posture()[:12], hand)[:3, 3] for hand in HANDS], targets, atol=2e-3)
    left, right = (messages[-1] for messages in client.sent)
    assert (*left.joint_names, *right.joint_names) == ROBOT.joint_names and len(left.joint_names) == 6
    assert left.header.stamp == right.header.stamp and left.header.stamp.sec
    client.wait(
        lambda: any(sum(marker.ns == "path" and bool(marker.points) for marker in each.markers) == 2 for each in drawn)
    )

    with NodeClient(timeout=PATIENCE) as arms:
        back = arms.move(AllOf([PoseGoal(ROBOT.pose(START, hand)[:3, 3], link=hand) for hand in HANDS]))
    np.testing.assert_allclose(client.posture()[:12], back.positions[-1], atol=0.01)
    assert_within_limits(client.commands(), ROBOT.limits)


def test_both_brake_when_one_fails(client):
    start = client.posture()[:12]
    turn = np.tile([0, 0, 0, 0, 0, 2.5], 2)
    handle = client.begin(until=1.0, goal=joints(start + turn), velocity_scale=0.1)
    client.set("simulator", "affected_controller", 2)
    client.set("simulator", "controller_state", "inactive")
    result = client.result(handle.ended).result
    assert result.code in ("not_following", "controller_failed") and "right" in result.message
    assert "contact cannot be ruled out" in result.message

    rest = client.posture()[:12]
    client.set("simulator", "controller_state", "active")
    client.ros.wait(lambda: False, 1.0)
    np.testing.assert_allclose(client.posture()[:12], rest, atol=2e-3)
    assert 0.1 < (rest - start)[11] < (rest - start)[5] < 1.5
    left = slice(6)
    limits = {name: getattr(ROBOT.limits, name)[left] for name in ("velocity", "acceleration", "jerk")}
    assert_within_limits(client.commands()[:, left], SimpleNamespace(**limits))
    result = client.move(goal=joints(START))
    assert result.success, result.message
