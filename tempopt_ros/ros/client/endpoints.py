"""A ROS node with a context and an executor of its own, and its clients and subscriptions on the planner's node."""

import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import rclpy
from rcl_interfaces.srv import ListParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from tempopt_interfaces.msg import Status

from tempopt_ros.errors import Code, PlanningError

GREETING = "list_parameters"  # a harmless service, whose client is made last
_QUEUE = QoSProfile(depth=1000)
_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)

Identity = frozenset[bytes]  # of the processes that have the planner's name; it tells a restarted one from the old


class Interfaces(NamedTuple):
    """By their names below that of the planner's node."""

    services: Mapping[str, Any]  # the type of each
    topics: Mapping[str, tuple[Any, Callable[[Any], None]]]  # the type of each, and what hears it


class Endpoints:
    def __init__(self, name: str, interfaces: Interfaces, domain: int | None) -> None:
        """A relative `name` is in the namespace of the program's arguments."""
        self.context = rclpy.Context()
        rclpy.init(context=self.context, domain_id=domain)
        own_name = f"tempopt_client_{uuid.uuid4().hex[:8]}"
        self.node = Node(
            own_name,
            context=self.context,
            cli_args=["--ros-args", "-r", f"__node:={own_name}", "-p", "use_sim_time:=false"],  # over the program's own
            enable_rosout=False,
            start_parameter_services=False,
        )
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self.status = Status()
        self.greeted: Identity = frozenset()
        try:
            self.name = resolved(name, self.node)
        except PlanningError:
            self.destroy()
            raise
        self.node.create_subscription(Status, f"{self.name}/status", self._note_status, _LATCHED)
        for topic, (kind, hear) in interfaces.topics.items():
            self.node.create_subscription(kind, f"{self.name}/{topic}", hear, _QUEUE)
        self.clients = {
            service: self.node.create_client(kind, f"{self.name}/{service}", qos_profile=_QUEUE)
            for service, kind in {**interfaces.services, GREETING: ListParameters}.items()
        }

    def destroy(self) -> None:
        self.executor.shutdown()
        self.node.destroy_node()
        self.context.try_shutdown()
        self.context.destroy()

    def identity(self) -> Identity:
        publishers = self.node.get_publishers_info_by_topic(f"{self.name}/status")
        return frozenset(bytes(publisher.endpoint_gid) for publisher in publishers)

    def planners(self) -> list[str]:
        """The names of all that run."""
        topics = [
            topic for topic, kinds in self.node.get_topic_names_and_types() if "tempopt_interfaces/msg/Status" in kinds
        ]
        return [topic.removesuffix("/status") for topic in topics if self.node.count_publishers(topic)]

    def _note_status(self, status: Status) -> None:
        self.status = status


def resolved(name: str, node: Node) -> str:
    try:
        return node.resolve_topic_name(name)
    except (RuntimeError, TypeError, ValueError):
        raise PlanningError(Code.INVALID_REQUEST, f"{name!r:.80} is not the name of a ROS node") from None
