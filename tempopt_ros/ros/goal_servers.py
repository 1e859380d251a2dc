"""The ways in which goals come: two topics, the ~/plan service and the ~/move action."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from geometry_msgs.msg import Pose, PoseArray, PoseStamped
from rclpy.action.server import ServerGoalHandle
from std_msgs.msg import Header
from tempopt_interfaces.action import Move
from tempopt_interfaces.srv import Plan

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.requests import Progress, Request
from tempopt_ros.goals import PoseGoal
from tempopt_ros.ros.conversions import MAX_GOALS, check_count, fill_result, request_from
from tempopt_ros.ros.move_action import QUEUE, MoveAction

if TYPE_CHECKING:
    from tempopt_ros.ros.planner_node import PlannerNode


class GoalTopics:
    """They exist from the start, so that a goal that comes too early is answered."""

    def __init__(self, node: "PlannerNode") -> None:
        self._node = node
        # With no callbacks of ours, rclpy warns of a publisher whose QoS or type does not match.
        node.create_subscription(PoseStamped, "~/goal_pose", self._on_pose, QUEUE, event_callbacks=None)
        node.create_subscription(PoseArray, "~/goal_poses", self._on_poses, QUEUE, event_callbacks=None)

    def _on_pose(self, goal: PoseStamped) -> None:
        self._move(goal.header, [goal.pose])

    def _on_poses(self, goal: PoseArray) -> None:
        self._move(goal.header, goal.poses)

    def _move(self, header: Header, poses: Sequence[Pose]) -> None:
        def request() -> Request:
            check_count("goals", len(poses), MAX_GOALS)
            if not poses:
                raise PlanningError(Code.INVALID_GOAL, "the list of poses is empty")
            *via, goal = (PoseGoal(*self._node.frames.resolve(header, pose)) for pose in poses)
            return Request(goal, via)

        self._node.move(request, goal_stamp=header.stamp)


class GoalServers:
    """They exist once the node is ready, so that waiting for either is waiting for that."""

    def __init__(self, node: "PlannerNode") -> None:
        self._node = node
        node.create_service(Plan, "~/plan", self._plan, qos_profile=QUEUE, callback_group=node.concurrent)
        self._action = MoveAction(node, Move, "~/move", self._move)

    def _request(self, message: Any) -> Request:
        return request_from(message, self._node.commander.planner.robot.joint_names, self._node.frames.transform)

    async def _plan(self, message: Plan.Request, response: Plan.Response) -> Plan.Response:
        outcome = await self._node.outcome_of(lambda done: self._node.commander.plan(self._request(message), done))
        if not outcome.success:
            self._node.get_logger().warning(f"plan refused, {outcome.code}: {outcome.message}")
        return fill_result(response, outcome)

    async def _move(self, handle: ServerGoalHandle) -> Move.Result:
        request = partial(self._request, handle.request)
        outcome = await self._action.move(handle, request, partial(_publish_feedback, handle))
        return fill_result(Move.Result(tracking_error=outcome.tracking_error), outcome)


def _publish_feedback(handle: ServerGoalHandle, progress: Progress) -> None:
    feedback = Move.Feedback(time=progress.time, duration=progress.duration, positions=progress.posture.tolist())
    handle.publish_feedback(feedback)
