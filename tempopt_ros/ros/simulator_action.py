"""The simulator's FollowJointTrajectory action and controller_state, which need control_msgs."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from builtin_interfaces.msg import Duration
from control_msgs.action import FollowJointTrajectory
from control_msgs.msg import JointTrajectoryControllerState
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from trajectory_msgs.msg import JointTrajectoryPoint

from tempopt_ros.arrays import Array
from tempopt_ros.ros.conversions import nanoseconds, simulator_message, time_message
from tempopt_ros.simulation.arm import SimulatedArm
from tempopt_ros.simulation.controller import SimulatedController

Result: TypeAlias = FollowJointTrajectory.Result


class SimulatorAction:
    def __init__(
        self, node: Node, arm: SimulatedArm, controller: SimulatedController, name: str, catch_up: Callable[[], None]
    ) -> None:
        self._controller, self._columns = controller, arm.controllers[controller]
        self._node, self._arm, self._catch_up = node, arm, catch_up
        self._active: tuple[ServerGoalHandle, Future] | None = None
        self._endings: dict[bytes, Future] = {}
        self._ended_at = 0
        self._states = node.create_publisher(JointTrajectoryControllerState, f"{name}/controller_state", 1)
        self._server = ActionServer(
            node,
            FollowJointTrajectory,
            f"{name}/follow_joint_trajectory",
            self._result,
            callback_group=ReentrantCallbackGroup(),
            goal_callback=self._receive,
            handle_accepted_callback=self._accept,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
            result_timeout=10,
        )

    def update(self) -> None:
        arm, controller = self._arm, self._controller
        position, velocity = arm.position[self._columns], arm.velocity[self._columns]
        if not controller.active:
            self._end(Result.INVALID_GOAL, "the controller was deactivated")
            return
        q, v, a = (row.tolist() for row in controller.reference)
        state = JointTrajectoryControllerState(joint_names=list(controller.joint_names))
        state.header.stamp = time_message(arm.time)
        state.reference = JointTrajectoryPoint(positions=q, velocities=v, accelerations=a)
        state.reference.time_from_start = time_message(controller.time, Duration)
        state.feedback = JointTrajectoryPoint(positions=position.tolist(), velocities=velocity.tolist())
        state.output.positions = controller.output.position.tolist()
        state.error.positions = (controller.reference.position - position).tolist()
        if hasattr(state, "speed_scaling_factor"):
            state.speed_scaling_factor = controller.speed_scaling
        self._states.publish(state)
        if self._active:
            handle = self._active[0]
            feedback = FollowJointTrajectory.Feedback(header=state.header, joint_names=state.joint_names)
            feedback.desired, feedback.actual, feedback.error = state.reference, state.feedback, state.error
            handle.publish_feedback(feedback)
            self._judge(handle, dict(zip(state.joint_names, np.abs(state.error.positions), strict=True)))

    def _judge(self, handle: ServerGoalHandle, errors: dict[str, float]) -> None:
        goal, arm, controller = handle.request, self._arm, self._controller
        astray = any(0 < tolerance.position < errors.get(tolerance.name, 0) for tolerance in goal.goal_tolerance)
        if not controller.finished:
            self._ended_at = arm.time
        if handle.is_cancel_requested:
            self._end(Result.SUCCESSFUL, "", arm.position[self._columns])
        elif controller.aborted:
            self._end(Result.PATH_TOLERANCE_VIOLATED, "path tolerance violated")
        elif astray and 0 < nanoseconds(goal.goal_time_tolerance) < arm.time - self._ended_at:
            self._end(Result.GOAL_TOLERANCE_VIOLATED, "goal tolerance violated", arm.position[self._columns])
        elif controller.finished and not astray:
            self._end(Result.SUCCESSFUL, "", controller.output.position)

    def _receive(self, goal: FollowJointTrajectory.Goal) -> GoalResponse:
        self._catch_up()
        if objection := self._controller.receive(simulator_message(goal.trajectory), self._arm.time):
            self._node.get_logger().error(f"rejected a goal: {objection}")
            return GoalResponse.REJECT
        controller, given = self._controller, {each.name: each.position for each in goal.path_tolerance}
        controller.goal_tolerances = np.array([given.get(name, 0.0) for name in controller.joint_names])
        return GoalResponse.ACCEPT

    def _accept(self, handle: ServerGoalHandle) -> None:
        self._end(Result.INVALID_GOAL, "a new goal replaced this one")
        self._active = handle, self._endings.setdefault(bytes(handle.goal_id.uuid), Future())
        handle.execute()

    def _end(self, code: int, message: str, hold: Array | None = None) -> None:
        if self._active is None:
            return
        if hold is not None:
            self._controller.hold(hold)
        self._active[1].set_result(Result(error_code=code, error_string=message))
        self._active = None

    async def _result(self, handle: ServerGoalHandle) -> Result:
        key = bytes(handle.goal_id.uuid)
        result = await self._endings[key]
        del self._endings[key]
        if handle.is_cancel_requested:
            handle.canceled()
        elif result.error_code == Result.SUCCESSFUL:
            handle.succeed()
        else:
            handle.abort()
        return result
