"""Streams of jog commands. They have no stamps, so the node counts each from its arrival."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import Twist, TwistStamped, Vector3
from numpy.typing import ArrayLike
from rclpy.publisher import Publisher
from sensor_msgs.msg import JointState
from std_msgs.msg import Header

from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.execution.jogger import JogStatus
from tempopt_ros.ros.client.connection import POLL, Connection
from tempopt_ros.ros.client.endpoints import Endpoints
from tempopt_ros.ros.jog_messages import status_from, twist_topic
from tempopt_ros.ros.running import DISCOVERY

_INTERVAL = 0.01  # s between two commands
_ANSWERING = 0.2  # s after which the node's status is about this stream


class Jogs:
    def __init__(self) -> None:
        self.status = JogStatus()
        self._publishers: WeakKeyDictionary[Endpoints, dict[str, Publisher]] = WeakKeyDictionary()

    def hear(self, message: DiagnosticStatus) -> None:
        self.status = status_from(message)

    def stream(self, connection: Connection, topic: str, command: Any, zero: Any, duration: float | None) -> JogStatus:
        """One command, or else as many as fill the duration and then the `zero`."""
        seconds = None if duration is None else float(finite("duration", duration))
        publisher = self._publisher(connection, topic, type(command))
        if seconds is None:
            publisher.publish(command)
            return self.status
        began = time.monotonic()
        try:
            while (elapsed := time.monotonic() - began) < seconds:
                publisher.publish(command)
                time.sleep(_INTERVAL)
                if self.status.state == "refused" and elapsed > min(_ANSWERING, seconds - 2 * _INTERVAL):
                    raise PlanningError(Code(self.status.cause), self.status.message)
            return self.status
        finally:
            with suppress(RuntimeError):  # after Ctrl-C, the arm brakes for the silence instead
                publisher.publish(zero)

    def _publisher(self, connection: Connection, topic: str, kind: type) -> Publisher:
        endpoints, _ = connection.await_service("plan")
        publishers, name = self._publishers.setdefault(endpoints, {}), f"{endpoints.name}/{topic}"
        if topic not in publishers:
            publishers[topic] = endpoints.node.create_publisher(kind, name, 10)
        deadline = time.monotonic() + DISCOVERY
        while not publishers[topic].get_subscription_count():
            if time.monotonic() > deadline:
                raise PlanningError(Code.INVALID_REQUEST, f"nothing listens on {name}; `tip` is for several arms")
            time.sleep(POLL)
        return publishers[topic]


def twists(linear: ArrayLike, angular: ArrayLike, frame: str, tip: str | None) -> tuple[str, Any, Any]:
    """The topic, the command, and the zero that ends it."""
    if not (isinstance(frame, str) and isinstance(tip, str | None)):
        raise PlanningError(Code.INVALID_REQUEST, f"frame and tip must be names, not {(frame, tip)!r:.80}")
    twist, header = Twist(linear=_vector("linear", linear), angular=_vector("angular", angular)), Header(frame_id=frame)
    return twist_topic(tip) if tip else "twist", TwistStamped(header=header, twist=twist), TwistStamped(header=header)


def joint_velocities(velocities: Mapping[str, float]) -> tuple[str, Any, Any]:
    """As `twists`."""
    if not (isinstance(velocities, Mapping) and all(isinstance(name, str) for name in velocities)):
        raise PlanningError(Code.INVALID_REQUEST, f"jog_joints takes velocities by joint name, not {velocities!r:.80}")
    speeds = finite("the velocities", list(velocities.values()), -1).tolist()
    return "joint_velocities", JointState(name=list(velocities), velocity=speeds), JointState()


def _vector(name: str, value: ArrayLike) -> Vector3:
    x, y, z = finite(name, value, 3).tolist()
    return Vector3(x=x, y=y, z=z)
