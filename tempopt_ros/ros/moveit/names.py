"""move_group's names, and the watch for another server that has them."""

import random
import time
from collections.abc import Callable
from typing import Protocol

from rclpy.node import Node

# Each name with its type. The C++ client blocks for ever on a service that nobody offers.
SERVICES = {
    "plan_kinematic_path": "moveit_msgs.srv:GetMotionPlan",
    "compute_cartesian_path": "moveit_msgs.srv:GetCartesianPath",
    "compute_ik": "moveit_msgs.srv:GetPositionIK",
    "compute_fk": "moveit_msgs.srv:GetPositionFK",
    "get_planning_scene": "moveit_msgs.srv:GetPlanningScene",
    "apply_planning_scene": "moveit_msgs.srv:ApplyPlanningScene",
    "clear_octomap": "std_srvs.srv:Empty",
    "query_planner_interface": "moveit_msgs.srv:QueryPlannerInterfaces",
    "get_planner_params": "moveit_msgs.srv:GetPlannerParams",
    "set_planner_params": "moveit_msgs.srv:SetPlannerParams",
}
ACTIONS = {
    "execute_trajectory": "moveit_msgs.action:ExecuteTrajectory",
    "move_action": "moveit_msgs.action:MoveGroup",
}
PERIOD = 0.25  # s between calls of `Claim.update`
_RETURN = 1.0, 3.0  # s for which the names must be free; random, so that two who gave way do not return together


class Servers(Protocol):
    def open(self) -> None:
        """Offer all the names."""

    def interrupt(self, why: str) -> bool:
        """End what is being served, and tell whether nothing was."""

    def close(self) -> None:
        """Give up all the names."""


class Claim:
    """Keeps some servers open only while nobody else has any of their names."""

    def __init__(self, node: Node, servers: Servers, clock: Callable[[], float] = time.monotonic) -> None:
        self._node, self._servers, self._clock = node, servers, clock
        self._names = {node.resolve_service_name(name): name for name in SERVICES}
        self._names |= {
            f"{node.resolve_service_name(name, only_expand=True)}/_action/send_goal": name for name in ACTIONS
        }
        self._open, self._was_idle, self._return_at = False, False, -1.0
        self.update()

    def objection(self) -> str:
        """Why nothing may be served at this moment; empty if it may."""
        for service, name in self._names.items():
            if self._node.count_services(service) > self._open:
                return f"another server, such as move_group, also offers {name}"
        return ""

    def update(self) -> None:
        log, objection, was_idle = self._node.get_logger(), self.objection(), self._was_idle
        self._was_idle = False
        if not objection:
            if not self._open and self._clock() > self._return_at:
                self._servers.open()
                self._open = True
                log.info("serving MoveIt's clients")
            return
        if self._open:
            self._was_idle = self._servers.interrupt(objection)
            if not (was_idle and self._was_idle):  # a period in between lets the last answers leave
                return
            self._servers.close()
            self._open = False
        if self._clock() > self._return_at:
            log.warning(f"not serving MoveIt's clients, as {objection}; the scene's topics are still read")
        self._return_at = self._clock() + random.uniform(*_RETURN)
