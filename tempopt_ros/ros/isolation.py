"""Keeps a simulated arm and a real one apart."""

import time
from collections.abc import Sequence

from tempopt_ros.ros.running import DISCOVERY, RunningNode

CONTROLLER = "simulator/controller"  # no driver has this name, so a planner that is given it cannot move a real arm
GRIPPER = "simulator/gripper_cmd"
WIRING = {"controller": CONTROLLER, "joint_states_topic": "joint_states"}
REMAPPINGS = {
    name: f"simulator/{name.lstrip('/')}"
    for name in ("robot_description", "robot_description_semantic", "/tf", "/tf_static")
}


def stand_ins(name: str, count: int) -> list[str]:
    """The names of several simulated controllers or grippers, given that of one."""
    return [f"{name}_{number}" for number in range(1, count + 1)]


def is_simulated(controllers: Sequence[str]) -> bool:
    """Whether they are those that a launch file gives a simulation."""
    return list(controllers) in ([CONTROLLER], stand_ins(CONTROLLER, len(controllers)))


class DriverWatch:
    """Ends a launched simulation when another arm shares its names, so that no state or goal is taken by both."""

    def __init__(self, node: RunningNode, controllers: Sequence[str]) -> None:
        self._node, self._quiet_until = node, 0.0
        self._allowed: dict[str, int] = {}  # the number of publishers beside the simulator
        if is_simulated(controllers):  # one that is started by hand has been wired by its user
            self._quiet_until = time.monotonic() + DISCOVERY
            self._allowed = {node.resolve_topic_name("joint_states"): 0, node.resolve_topic_name("tempopt/status"): 1}

    def alone(self) -> bool:
        """Whether the simulator may act now. If another arm is found, the node is told to exit."""
        node = self._node
        own = [publisher.topic_name for publisher in node.publishers]
        for topic, allowed in self._allowed.items():
            if node.count_publishers(topic) - own.count(topic) > allowed:
                remedy = "stop that node, or give the simulation a namespace of its own, such as namespace:=sim"
                node.get_logger().fatal(f"another node publishes {topic}, and may belong to a real arm: {remedy}")
                node.exit_code = 1
                return False
        return time.monotonic() > self._quiet_until
