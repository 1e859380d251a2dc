"""The planner and the simulator as processes of their own, and a client that watches all that they publish."""

import numpy as np
import pytest

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseArray, PoseStamped
from rcl_interfaces.srv import SetParameters
from rclpy.action import ActionClient
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import Goal, Status
from tempopt_interfaces.srv import Plan
from trajectory_msgs.msg import JointTrajectory

PATIENCE = 60.0  # s; generous, as the machine may be busy
FIRST_COMPILE = 600.0
FULL = {"velocity_scale": 1.0, "acceleration_scale": 1.0}
UNHURRIED = {"latency": 0.3, "state_timeout": 5.0, "check_time": 5.0, "timeout": 30.0}
LATCHED = QoSProfile(depth=1000, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def joints(positions, **fields):
    return Goal(joints=list(map(float, positions)), **fields)


def seconds(time):
    return time.sec + time.nanosec * 1e-9


class Client:
    def __init__(self, ros, namespace=""):
        self.ros, self.node = ros, ros.client(namespace=namespace)
        self.statuses = self.record(Status, "tempopt/status", LATCHED)
        self.cycles = self.record(JointTrajectory, "simulator/command")
        self.goal_pose = self.node.create_publisher(PoseStamped, "tempopt/goal_pose", 100)
        self.goal_poses = self.node.create_publisher(PoseArray, "tempopt/goal_poses", 100)
        self.mover = ActionClient(self.node, Move, "tempopt/move")
        self._services = {}

    def record(self, kind, topic, qos=1000):
        messages = []
        self.node.create_subscription(kind, topic, lambda message: messages.append(message), qos)
        return messages

    def listen(self, kind, topic, qos=1000):
        """As `record`, for a planner that is ready. It misses nothing that this sends from now on."""
        messages = self.record(kind, topic, qos)
        self.be_found()
        return messages

    def be_found(self):
        """Once the planner has found a new subscription, it has found all that were made before."""
        self.next(Status, "tempopt/status", LATCHED)

    def next(self, kind, topic, qos=1, condition=lambda _: True):
        messages = []
        subscription = self.node.create_subscription(kind, topic, lambda message: messages.append(message), qos)
        message = self.wait(lambda: next(filter(condition, reversed(messages)), None))
        self.node.destroy_subscription(subscription)
        return message

    def wait(self, condition, timeout=PATIENCE):
        result = self.ros.wait(condition, timeout)
        assert result, f"it did not happen; the last status is {self.statuses[-1:]}"
        return result

    def wait_for_state(self, state):
        def reached():
            assert all(child.poll() is None for child in self.ros.children), "a node has ended"
            return self.statuses and self.statuses[-1].state == state

        self.wait(reached, FIRST_COMPILE if state == Status.READY else PATIENCE)
        return self.statuses[-1]

    def wait_until_ready(self):
        self.wait_for_state(Status.READY)
        self.wait(lambda: self.mover.server_is_ready() and self.goal_pose.get_subscription_count())
        self.next(DiagnosticArray, "/diagnostics", 10, self._tells_ready)  # so it has found the arm and its controller
        self.posture()  # once the simulator has found this newest subscription, it has found the recording ones too

    def _tells_ready(self, diagnostics):
        (status,) = diagnostics.status
        return status.name == self.node.resolve_topic_name("tempopt") and status.message == Status.READY

    def send(self, kind, name, **fields):
        if name not in self._services:
            self._services[name] = self.node.create_client(kind, name)
            self.posture() if name.startswith("simulator/") else self.be_found()  # or the reply could be lost
        self.wait(self._services[name].service_is_ready)
        return self._services[name].call_async(kind.Request(**fields))

    def result(self, future):
        self.wait(future.done)
        return future.result()

    def plan(self, **fields):
        return self.result(self.send(Plan, "tempopt/plan", **fields))

    def stop(self):
        return self.result(self.send(Trigger, "tempopt/stop"))

    def set(self, node, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.result(self.send(SetParameters, f"{node}/set_parameters", parameters=parameters)).results[0]

    def begin(self, until=0.0, **fields):
        """Begin a move, and return its handle once it has gone `until` seconds."""
        self.feedback = feedback = []
        sent = self.mover.send_goal_async(Move.Goal(**fields), lambda message: feedback.append(message.feedback))
        handle = self.result(sent)
        handle.ended = handle.get_result_async()
        self.wait(lambda: not until or handle.ended.done() or (feedback and feedback[-1].time >= until))
        return handle

    def move(self, **fields):
        return self.result(self.begin(**fields).ended).result

    def answer(self, publisher, message):
        """Publish a goal, and return the status that answers it."""
        count = len(self.statuses)
        message.header.stamp.nanosec = stamp = count + 1
        publisher.publish(message)
        return self.wait(lambda: [s for s in self.statuses[count:] if s.code and s.goal_stamp.nanosec == stamp])[0]

    def posture(self):
        return np.array(self.next(JointState, "joint_states").position)

    def rest(self):
        """The posture, once the arm has come to rest."""
        state = self.next(JointState, "joint_states", 1, lambda state: np.abs(state.velocity).max() < 1e-7)
        return np.array(state.position)

    def commands(self):
        """The simulator's position command in every cycle so far. It publishes none while the command is constant."""
        self.ros.wait(lambda: False, 0.2)
        rows = {
            round((seconds(message.header.stamp) - seconds(self.cycles[0].header.stamp)) * 1000)
            + index: point.positions
            for message in self.cycles
            for index, point in enumerate(message.points)
        }
        return np.array([rows.setdefault(cycle, rows.get(cycle - 1)) for cycle in range(max(rows) + 1)])
