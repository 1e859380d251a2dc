"""The paths that need packages of a full ROS install."""

import numpy as np
import pytest
from arms import PAN
from nodes import FULL, UNHURRIED, Client, joints
from rig import assert_within_limits

pytest.importorskip("control_msgs", reason="needs control_msgs from a ROS install")
pytest.importorskip("tf2_ros", reason="needs tf2_ros from a ROS install")

import tf2_ros
from action_msgs.srv import CancelGoal
from geometry_msgs.msg import PoseStamped, Quaternion, Transform, TransformStamped, Vector3
from std_msgs.msg import Header
from tempopt_interfaces.msg import Goal
from trajectory_msgs.msg import JointTrajectory

from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.processes import Processes

DEMO = Robot.demo()


@pytest.fixture(scope="module")
def client():
    with Processes() as ros:
        ros.start("planner_node", urdf="demo", **UNHURRIED)
        ros.start("simulator_node", urdf="demo")
        client = Client(ros)
        client.wait_until_ready()
        yield client


def test_a_splice_and_a_stop_through_the_action_keep_the_limits(client):
    first = client.begin(until=0.5, goal=joints(DEMO.home + 2.8 * PAN), velocity_scale=0.15)
    second = client.begin(until=0.5, goal=joints(DEMO.home - 2.8 * PAN), velocity_scale=0.15)
    assert client.stop().success
    assert [client.result(handle.ended).result.code for handle in (first, second)] == ["preempted", "stopped"]
    assert client.move(goal=joints(DEMO.home), **FULL).success
    assert_within_limits(client.commands(), DEMO.limits)


def test_progress_comes_from_a_slow_controllers_state(client):
    client.set("simulator", "speed_scaling", 0.3)
    result = client.move(goal=joints(DEMO.home + 0.2 * PAN), **FULL)
    client.set("simulator", "speed_scaling", 1)
    assert result.success and result.tracking_error < 0.7e-3 * DEMO.limits.velocity[0]  # the output is a cycle ahead


def test_the_action_is_preferred_and_the_controllers_own_tolerance_stands(client):
    sent = client.record(JointTrajectory, "joint_trajectory_controller/joint_trajectory")
    for name, value in (("lag", 0.04), ("controller_tolerance", 0.05)):
        client.set("simulator", name, value)
    result = client.move(goal=joints(DEMO.home - 2 * PAN), **FULL)
    for name in ("lag", "controller_tolerance"):
        client.set("simulator", name, 0)
    assert result.code == "controller_failed" and "tolerance" in result.message and not sent


def test_an_inactive_controller_is_named(client):
    client.set("simulator", "controller_state", "inactive")
    assert client.move(goal=joints(DEMO.home)).code in ("no_controller", "controller_failed")
    client.set("simulator", "controller_state", "active")
    client.wait(lambda: client.move(goal=joints(DEMO.home), **FULL).success)


def test_a_goal_that_someone_cancels_on_the_controller_is_a_failure(client):
    handle = client.begin(until=0.3, goal=joints(DEMO.home + 2.8 * PAN), velocity_scale=0.1)
    client.result(client.send(CancelGoal, "joint_trajectory_controller/follow_joint_trajectory/_action/cancel_goal"))
    result = client.result(handle.ended).result
    assert result.code == "controller_failed" and "cancelled" in result.message
    client.wait(lambda: client.stop().success)


def test_goals_in_static_and_moving_tf_frames(client):
    def transform(parent, child, offset, rotation):
        header = Header(frame_id=parent, stamp=client.node.get_clock().now().to_msg())
        motion = Transform(translation=Vector3(x=offset[0], y=offset[1], z=offset[2]), rotation=rotation)
        return TransformStamped(header=header, child_frame_id=child, transform=motion)

    assert client.plan(goal=Goal(position=[0.0] * 3, frame="camera")).code == "unknown_frame"
    fixed, moving = tf2_ros.StaticTransformBroadcaster(client.node), tf2_ros.TransformBroadcaster(client.node)
    fixed.sendTransform(transform("base_link", "camera", (0.5, 0.0, 0.5), Quaternion(z=1.0, w=0.0)))
    down = Quaternion(x=1.0, w=0.0)
    client.node.create_timer(0.1, lambda: moving.sendTransform(transform("camera", "part", (0.1, -0.1, -0.1), down)))
    client.wait(lambda: client.plan(goal=Goal(position=[0.0] * 3, frame="part")).success)

    goal = PoseStamped(header=Header(frame_id="part", stamp=client.node.get_clock().now().to_msg()))
    count = len(client.statuses)
    client.goal_pose.publish(goal)
    assert client.wait(lambda: [status for status in client.statuses[count:] if status.code])[0].success
    reached = DEMO.pose(client.posture())
    np.testing.assert_allclose(reached[:3], [[-1, 0, 0, 0.4], [0, 1, 0, 0.1], [0, 0, -1, 0.4]], atol=1e-3)
    goal.header.stamp.sec = 5
    assert client.answer(client.goal_pose, goal).code == "unknown_frame"
