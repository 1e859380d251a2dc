"""What the node asks of TF, with a stand-in for tf2_ros."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

from geometry_msgs.msg import TransformStamped
from rclpy.parameter import Parameter
from rclpy.time import Time

from tempopt_ros.errors import PlanningError
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros import frames
from tempopt_ros.ros.conversions import xyz, xyzw
from tempopt_ros.ros.processes import Processes


@pytest.fixture
def tf(monkeypatch):
    monkeypatch.setattr(frames, "tf2_ros", tf := MagicMock())
    with Processes() as ros:
        tf.node = ros.client("tempopt", "left")
        tf.node.set_parameters([Parameter("use_sim_time", value=True)])
        tf.frames = frames.Frames(tf.node, SimpleNamespace(robot=Robot.demo()), None)
        yield tf


def test_transforms_are_forgotten_when_simulated_time_goes_back(tf):
    for seconds, cleared in (100, 0), (100, 0), (500, 0), (499.5, 1), (0, 2):
        tf.node.get_clock().set_ros_time_override(Time(seconds=seconds))
        assert tf.Buffer().clear.call_count == cleared


def test_at_first_a_frame_is_waited_for(tf, monkeypatch):
    tf.TransformException, found = LookupError, TransformStamped()
    found.transform.translation.z = 1.5
    tf.Buffer().lookup_transform.side_effect = [LookupError(), LookupError(), found, LookupError()]
    monkeypatch.setattr(frames, "time", clock := MagicMock())
    clock.monotonic.return_value = 0.0
    assert tf.frames.await_transform("camera")[2, 3] == 1.5
    clock.monotonic.return_value = float("inf")
    with pytest.raises(PlanningError, match="camera"):
        tf.frames.await_transform("camera")


def test_a_frame_with_the_nodes_name_is_put_at_the_root(tf):
    (sent,) = tf.StaticTransformBroadcaster().sendTransform.call_args.args
    assert (sent.header.frame_id, sent.child_frame_id) == ("base_link", "left/tempopt")
    assert (xyz(sent.transform.translation), xyzw(sent.transform.rotation)) == ((0, 0, 0), (0, 0, 0, 1))
