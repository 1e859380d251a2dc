"""The simulator's joints outside the chain: a gripper that serves an action, or else obeys the planner's events."""

from collections.abc import Mapping
from math import inf
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from sensor_msgs.msg import JointState
from tempopt_interfaces.msg import TaskEvent

from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import action_from
from tempopt_ros.ros.gripper import PARALLEL, SIMPLE, action_type
from tempopt_ros.ros.lanes import QUEUE
from tempopt_ros.ros.parameters import SimulatorOptions
from tempopt_ros.ros.running import Inbox, best_effort
from tempopt_ros.simulation.gripper import SimulatedGripper

_STATES = 50  # kept between two looks, so that the simulator's own do not push out another publisher's


class SimulatorGripper:
    def __init__(self, node: Node, robot: Robot, joints: Mapping[str, float], action: str, parallel: bool) -> None:
        self._gripper = SimulatedGripper(joints or {"": 0.0})  # a tool without joints can still stall
        self._chain, self._own = robot.joint_names, set(joints)
        self._states = Inbox(node, JointState, "joint_states", best_effort(_STATES)) if self._own else None
        self._active: ServerGoalHandle | None = None
        self._time = inf
        if action:
            self._parallel, self._type = parallel, action_type(PARALLEL if parallel else SIMPLE)
            options = {"callback_group": ReentrantCallbackGroup(), "cancel_callback": lambda _: CancelResponse.ACCEPT}
            self._server = ActionServer(node, self._type, action, self._serve, **options)
        elif self._own:
            node.create_subscription(TaskEvent, "tempopt/events", self._obey, QUEUE)

    @property
    def positions(self) -> dict[str, float]:
        """Of the joints that no other publisher gives."""
        return {name: position for name, position in self._gripper.positions.items() if name in self._own}

    def catch_up(self, now: float, options: SimulatorOptions) -> None:
        gripper = self._gripper
        gripper.stroke_time, gripper.stall_at = options.gripper_time, options.gripper_stall_at
        gripper.faulty = options.gripper_state == "faulty"
        if self._active and self._active.is_cancel_requested:
            gripper.cancel()
        gripper.step(max(now - self._time, 0.0))
        self._time = now
        for state, _ in self._states.take() if self._states else ():
            if self._chain[0] not in state.name:
                self._own -= set(state.name)

    def _obey(self, event: TaskEvent) -> None:
        if joints := action_from(event.action).joints:
            self._gripper.command(joints)

    async def _serve(self, handle: ServerGoalHandle) -> Any:
        command, first = handle.request.command, next(iter(self._gripper.positions))
        names, positions = (command.name, command.position) if self._parallel else ((), [command.position])
        ended = Future()
        self._gripper.command(dict(zip(names or [first], positions, strict=False)), ended.set_result)
        self._active = handle
        result = await ended
        if result.succeeded:
            handle.succeed()
        elif handle.is_cancel_requested:
            handle.canceled()
        else:
            handle.abort()
        return self._type.Result(stalled=result.stalled, reached_goal=result.reached_goal)
