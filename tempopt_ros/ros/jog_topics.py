"""Jog commands coming in, by twist and by joint, and ~/jog_status, which tells what comes of them."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import TwistStamped
from sensor_msgs.msg import JointState

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.commander import Commander
from tempopt_ros.execution.jogger import JogStatus
from tempopt_ros.planning.jog.commands import Jog, by_joint, by_twist
from tempopt_ros.planning.planner import Planner
from tempopt_ros.ros.conversions import NANO, nanoseconds, xyz
from tempopt_ros.ros.frames import Frames
from tempopt_ros.ros.gateway import Gateway
from tempopt_ros.ros.goal_servers import overtaken
from tempopt_ros.ros.jog_messages import status_message, twist_topic
from tempopt_ros.ros.lanes import QUEUE
from tempopt_ros.ros.running import LATCHED, RunningNode, best_effort, waiting_messages

try:
    from control_msgs.msg import JointJog
except ImportError:
    JointJog = None

_REPORTING = 0.1  # s between two statuses that differ only in their details
_LOGGING = 1.0  # s between two lines of the log


class JogTopics:
    """They are on the main lane, like goals, so that a stop catches what was sent before it."""

    def __init__(
        self, node: RunningNode, gateway: Gateway, commander: Commander, planner: Planner, frames: Frames
    ) -> None:
        self._node, self._gateway, self._commander = node, gateway, commander
        self._planner, self._frames = planner, frames
        self._publisher = node.create_publisher(DiagnosticStatus, "~/jog_status", LATCHED)
        self._published: JogStatus | None = None
        commander.jogger.listeners.append(self._announce)
        node.every(_REPORTING, self._publish)
        self._subscribe(TwistStamped, "~/twist", self._twist)
        for tip in planner.robot.tips if len(planner.robot.tips) > 1 else ():
            self._subscribe(TwistStamped, f"~/{twist_topic(tip)}", partial(self._twist, link=tip))
        self._subscribe(JointState, "~/joint_velocities", lambda state: self._joints(state.name, state.velocity))
        if JointJog:
            self._subscribe(JointJog, "~/joint_jog", self._joint_jog)

    def _subscribe(self, kind: type, topic: str, read: Callable[[Any], Jog]) -> None:
        def receive(message: Any, info: dict) -> None:
            for each in [(message, info), *waiting_messages(subscription)]:  # quicker than a turn of the lane for each
                self._take(read, *each)

        subscription = self._node.create_subscription(kind, topic, receive, best_effort(QUEUE.depth))

    def _take(self, read: Callable[[Any], Jog], message: Any, info: dict) -> None:
        commander, age = self._commander, max(time.time_ns() - info["received_timestamp"], 0) / NANO
        try:
            if overtaken(info["source_timestamp"], info["received_timestamp"], self._gateway.stopped_at):
                raise PlanningError(Code.STOPPED, "the command was sent before a stop")
            if stamp := nanoseconds(message.header.stamp):
                commander.jogger.check_stamp((self._node.get_clock().now().nanoseconds - stamp) / NANO)
            commander.jog(read(message), age)
        except Exception as error:
            with commander.lock:
                commander.jogger.refuse(error)

    def _twist(self, message: TwistStamped, link: str | None = None) -> Jog:
        robot, name = self._planner.robot, message.header.frame_id.removeprefix("/")
        frame: str | Array = name
        if name and not (name in robot.links and robot.links[name].body):  # as it stands now, or not at all
            frame = self._frames.transform(name, self._node.get_clock().now().to_msg())
        return by_twist(robot, xyz(message.twist.linear), xyz(message.twist.angular), frame, link)

    def _joint_jog(self, message: Any) -> Jog:
        if any(message.displacements):
            raise PlanningError(Code.INVALID_REQUEST, "a jog takes velocities; for a displacement, send a goal")
        return self._joints(message.joint_names, message.velocities)

    def _joints(self, names: Sequence[str], velocities: Sequence[float]) -> Jog:
        if not len(set(names)) == len(names) == len(velocities):
            raise PlanningError(Code.INVALID_REQUEST, "a jog by joint names each joint once, with a velocity for each")
        return by_joint(self._planner.robot, dict(zip(names, velocities, strict=True)))

    def _announce(self, status: JogStatus) -> None:
        self._publish()
        if status.state in ("blocked", "refused"):
            self._node.get_logger().warning(f"jog {status.state}: {status.message}", throttle_duration_sec=_LOGGING)

    def _publish(self) -> None:
        with self._commander.lock:
            if (status := self._commander.jogger.status) != self._published:
                self._published = status
                self._publisher.publish(status_message(status))
