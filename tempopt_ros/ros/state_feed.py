"""The arm's state coming in, and the clock by which it ages."""

import time
from collections.abc import Sequence
from typing import cast

from rclpy.clock import ROSClock
from rclpy.node import Node
from sensor_msgs.msg import JointState

from tempopt_ros.execution.readings import ControllerState, Readings
from tempopt_ros.ros.conversions import NANO, nanoseconds
from tempopt_ros.ros.running import Inbox, best_effort

try:
    from control_msgs.msg import JointTrajectoryControllerState
except ImportError:
    JointTrajectoryControllerState = None

_JUST_NOW = 5e-4  # s within which another look for messages is not worth its time
_SKEW = 5  # s between the clocks from which the user is told
_JOINT_STATES = 200  # kept between two looks, which may come from several publishers
_CONTROLLER_STATES = 2  # the fewest that show how fast the controller plays


class ArmClock:
    """Seconds that pass as they do for the controller: simulated ones where there is a /clock. They never go back."""

    def __init__(self, node: Node) -> None:
        self._clock, self._seconds = cast(ROSClock, node.get_clock()), 0.0
        self._last = self._read()

    def __call__(self) -> float:
        (was_simulated, before), (simulated, now) = self._last, self._read()
        if simulated == was_simulated:
            self._seconds += max(now - before, 0.0)
        self._last = simulated, now
        return self._seconds

    def _read(self) -> tuple[bool, float]:
        simulated = self._clock.now().nanoseconds if self._clock.ros_time_is_active else 0
        return (True, simulated / NANO) if simulated else (False, time.monotonic())


class StateFeed:
    def __init__(self, node: Node, topic: str, controllers: Sequence[str]) -> None:
        self.joints: dict[str, Sequence[str]] = {}  # of each controller that has published its state
        self._node = node
        self._polled, self._polled_at = 0.0, 0.0  # on the steady clock, and on the arm's
        self._joints = Inbox(node, JointState, topic, best_effort(_JOINT_STATES))
        kind, qos = JointTrajectoryControllerState, best_effort(_CONTROLLER_STATES)
        self._controllers = {name: Inbox(node, kind, f"{name}/controller_state", qos) for name in controllers if kind}

    def has_controller(self, name: str) -> bool:
        """Whether a controller has a state topic, which it keeps while it is inactive."""
        return name in self._controllers and bool(self._controllers[name].subscription.get_publisher_count())

    def poll(self, readings: Readings) -> None:
        """Hand over all that has arrived."""
        if (steady_now := time.monotonic()) - self._polled < _JUST_NOW:
            return
        arm_now, ros_now = readings.clock(), self._node.get_clock().now().nanoseconds

        def times(message: JointState, received: float) -> tuple[int, float]:
            """Its stamp, or our own clock's reading if it has none, and its arrival on the arm's clock."""
            age = min(steady_now - received, arm_now - self._polled_at)  # less, if simulated time runs slow
            return nanoseconds(message.header.stamp) or ros_now - round(age * NANO), arm_now - age

        for state, received in self._joints.take():
            readings.add_state(state.name, state.position, state.velocity, *times(state, received))
        for name, inbox in self._controllers.items():
            for state, received in inbox.take():
                reference, self.joints[name] = state.reference, state.joint_names
                rows = state.feedback.positions, reference.positions, reference.velocities, state.output.positions
                told = ControllerState(*times(state, received), *rows, nanoseconds(reference.time_from_start) / NANO)
                readings.add_controller_state(state.joint_names, told)
        self._polled, self._polled_at = time.monotonic(), arm_now
        if readings.history:
            newest = readings.history[-1]
            if newest.arrived >= arm_now - 1 and abs(newest.stamp - ros_now) > _SKEW * NANO:
                self._warn_of_skew(newest.stamp, ros_now)

    def _warn_of_skew(self, stamp: int, now: int) -> None:
        clocks = f"joint states are stamped {stamp / NANO:.0f} s, but this node's clock reads {now / NANO:.0f} s"
        self._node.get_logger().warning(f"{clocks}; with a simulator, set use_sim_time", once=True)
