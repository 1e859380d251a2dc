"""Jogging through the node's topics, with the planner and the simulator in processes of their own."""

import time

import numpy as np
import pytest

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import TransformStamped, TwistStamped
from nodes import FULL, PATIENCE, UNHURRIED, Client, seconds
from rig import assert_within_limits
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

import tempopt_ros.ros
from tempopt_ros import Box, JointGoal, PlanningError, Robot
from tempopt_ros.ros.jog_messages import status_from, twist_topic
from tempopt_ros.ros.processes import Processes

DEMO = Robot.demo()
PATIENT = {**UNHURRIED, "jog_timeout": 0.6, "jog_max_age": 2.0}


class Teleop(Client):
    def __init__(self, ros):
        super().__init__(ros)
        self.jog_statuses = self.record(DiagnosticStatus, "tempopt/jog_status")
        self.states = self.record(JointState, "joint_states", 1)
        self._publishers = {}

    @property
    def jog_status(self):
        return status_from(self.jog_statuses[-1]) if self.jog_statuses else ("idle", "", "")

    def stream(self, topic, message, until):
        if topic not in self._publishers:
            self._publishers[topic] = self.node.create_publisher(type(message), f"tempopt/{topic}", 10)
        deadline = time.monotonic() + PATIENCE
        while not until():
            assert time.monotonic() < deadline, f"it did not happen; the jog is {self.jog_status}"
            self._publishers[topic].publish(message)
            self.ros.wait(lambda: False, 0.02)

    def push(self, topic, message):
        """Jog until a joint has moved by 0.05 rad. It returns the postures before and after, at rest."""
        before = self.rest()
        self.stream(topic, message, lambda: np.abs(self.states[-1].position - before).max() > 0.05)
        self.wait(lambda: self.jog_status[0] == "idle")
        return before, self.rest()


@pytest.fixture(scope="module")
def teleop():
    with Processes() as ros:
        client = Teleop(ros)
        ros.start("planner_node", urdf="demo", **FULL, **PATIENT)
        ros.start("simulator_node", urdf="demo")
        client.wait_until_ready()
        client.stop()  # so that no later one waits for discovery
        yield client
        assert_within_limits(client.commands(), DEMO.limits)


def twist(x=0.0, y=0.0, frame="", stamp=0.0):
    message = TwistStamped()
    message.header.frame_id, message.header.stamp.sec = frame, int(stamp)
    message.twist.linear.x, message.twist.linear.y = x, y
    return message


def way_of_the_tool(before, after):
    offset = DEMO.pose(after)[:3, 3] - DEMO.pose(before)[:3, 3]
    return offset / np.linalg.norm(offset)


def test_a_twist_moves_the_tool_along_its_frames_axes(teleop):
    before, after = teleop.push("twist", twist(x=0.03, frame=DEMO.tip))
    assert way_of_the_tool(before, after) == pytest.approx(DEMO.pose(before)[:3, 0], abs=0.01)


def test_a_twist_may_be_in_a_frame_of_tf(teleop):
    tf2_ros = pytest.importorskip("tf2_ros")
    turned = TransformStamped(child_frame_id="camera")
    turned.header.frame_id = DEMO.root
    turned.transform.rotation.z = turned.transform.rotation.w = 0.5**0.5
    tf2_ros.StaticTransformBroadcaster(teleop.node).sendTransform(turned)
    before, after = teleop.push("twist", twist(x=0.03, frame="camera"))
    assert way_of_the_tool(before, after) == pytest.approx((0, 1, 0), abs=0.01)


def test_joint_jog_moves_the_joints_that_it_names(teleop):
    kind = getattr(pytest.importorskip("control_msgs.msg"), "JointJog", None) or pytest.skip("needs JointJog")
    before, after = teleop.push("joint_jog", kind(joint_names=["joint7"], velocities=[0.3]))
    assert after[6] > before[6] + 0.05 and after[:6] == pytest.approx(before[:6], abs=1e-6)
    stepping = kind(joint_names=["joint7"], displacements=[0.1])
    teleop.stream("joint_jog", stepping, lambda: "send a goal" in teleop.jog_status[2])


def test_bad_commands_are_refused_with_their_causes_and_move_nothing(teleop):
    before = teleop.posture()
    for topic, message, words in [
        ("twist", twist(np.nan), "finite"),
        ("twist", twist(0.1, frame="nowhere"), "nowhere"),
        ("twist", twist(1e9), "at most 100"),
        ("twist", twist(0.1, stamp=1), "s old"),
        ("twist", twist(0.1, stamp=time.time() + 3600), "in the future"),
        ("joint_velocities", JointState(name=["joint1"]), "a velocity for each"),
        ("joint_velocities", JointState(name=["elbow"], velocity=[0.1]), "elbow"),
    ]:
        teleop.stream(topic, message, lambda words=words: words in teleop.jog_status[2])
        assert teleop.jog_status.state == "refused"
    assert teleop.posture() == pytest.approx(before, abs=1e-6)


def test_a_stream_that_goes_on_after_a_stop_moves_nothing(teleop):
    stuck = JointState(name=["joint7"], velocity=[-0.2])
    teleop.stream("joint_velocities", stuck, lambda: teleop.statuses[-1].state == "moving")
    stopped = teleop.send(Trigger, "tempopt/stop")
    teleop.stream("joint_velocities", stuck, lambda: stopped.done() and teleop.statuses[-1].state == "ready")
    ready = time.time()  # on a busy machine, the last joint state may be older than that status
    teleop.stream("joint_velocities", stuck, lambda: seconds(teleop.states[-1].header.stamp) > ready)
    before, end = teleop.states[-1].position, time.monotonic() + 1.3  # longer than a silence that would release it
    teleop.stream("joint_velocities", stuck, lambda: time.monotonic() > end)
    assert teleop.rest() == pytest.approx(before, abs=2e-3)


def test_the_client_jogs_up_to_a_wall_and_then_moves(teleop):
    with tempopt_ros.ros.Client(timeout=PATIENCE) as client:
        client.move(JointGoal(DEMO.home))
        client.scene.add("wall", Box((2, 0.1, 2), position=(0, 0.2, 0)))
        teleop.wait(lambda: client.jog((0, 1, 0), duration=1.0)[:2] == ("blocked", "collision"))
        teleop.wait(lambda: client.jog_joints({"joint1": -0.2}, duration=1.0).state == "jogging")
        client.move(JointGoal(DEMO.home))
        with pytest.raises(PlanningError, match="nowhere"):
            client.jog((0.1, 0, 0), frame="nowhere", duration=PATIENCE)
        with pytest.raises(PlanningError, match="by joint name"):
            client.jog_joints([0.1])


def test_a_twist_is_stamped_and_run_in_simulated_time():
    with Processes() as ros:
        teleop = Teleop(ros)
        ros.start("planner_node", urdf="demo", use_sim_time=True, **FULL, **PATIENT | {"jog_max_age": 1000.0})
        ros.start("simulator_node", urdf="demo", publish_clock=True)
        teleop.wait_until_ready()
        teleop.stream("twist", twist(y=0.03, stamp=time.time()), lambda: "in the future" in teleop.jog_status[2])
        before, after = teleop.push("twist", twist(y=0.03, stamp=teleop.states[-1].header.stamp.sec))
        assert way_of_the_tool(before, after) == pytest.approx((0, 1, 0), abs=0.01)
        assert_within_limits(teleop.commands(), DEMO.limits)


def test_any_tip_has_a_topic():
    assert [twist_topic(tip) for tip in ("left_tool", "2nd-arm/tool")] == ["twist/left_tool", "twist/_2nd_arm_tool"]
