"""The ways in which goals come: two topics, the ~/plan service, and the actions ~/move and ~/execute."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from geometry_msgs.msg import Pose, PoseArray, PoseStamped
from rclpy.action.server import ServerGoalHandle
from std_msgs.msg import Header
from tempopt_interfaces.action import Execute, Move
from tempopt_interfaces.srv import Plan

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.requests import Progress, Request
from tempopt_ros.execution.scene_clock import SceneClock
from tempopt_ros.model.goals import PoseGoal
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import (
    MAX_GOALS,
    check_count,
    execution_from,
    fill_result,
    request_from,
    scene_time,
    with_stamps,
)
from tempopt_ros.ros.frames import Frames
from tempopt_ros.ros.gateway import Gateway
from tempopt_ros.ros.lanes import QUEUE, Lane
from tempopt_ros.ros.move_action import MoveAction
from tempopt_ros.ros.running import RunningNode

_DELAYED = 0.04e9  # ns in transit from which a goal may have been overtaken; less could be the clocks' disagreement
_OVERTAKING = 2e9  # ns after a stop for which that is looked for, so that a sender's wrong clock locks nothing up


class GoalTopics:
    """They exist from the start, so that a goal that comes too early is answered."""

    frames: Frames  # set once the node is ready

    def __init__(self, node: RunningNode, gateway: Gateway) -> None:
        self._gateway = gateway
        # With no callbacks of ours, rclpy warns of a publisher whose QoS or type does not match.
        node.create_subscription(PoseStamped, "~/goal_pose", self._on_pose, QUEUE, event_callbacks=None)
        node.create_subscription(PoseArray, "~/goal_poses", self._on_poses, QUEUE, event_callbacks=None)

    def _on_pose(self, goal: PoseStamped, info: dict) -> None:
        self._move(goal.header, [goal.pose], info)

    def _on_poses(self, goal: PoseArray, info: dict) -> None:
        self._move(goal.header, goal.poses, info)

    def _move(self, header: Header, poses: Sequence[Pose], info: dict) -> None:
        def request() -> Request:
            if overtaken(info["source_timestamp"], info["received_timestamp"], self._gateway.stopped_at):
                raise PlanningError(Code.STOPPED, "the goal was sent before a stop")
            check_count("goals", len(poses), MAX_GOALS)
            if not poses:
                raise PlanningError(Code.INVALID_GOAL, "the list of poses is empty")
            *via, goal = (PoseGoal(*self.frames.resolve(header, pose)) for pose in poses)
            commander = self._gateway.commander
            if via or not commander:
                return Request(goal, via)
            return commander.streamed(Request(goal, stamp=scene_time(header.stamp, commander.clock)))

        self._gateway.move(request, goal_stamp=header.stamp)


def overtaken(sent: int, received: int, stopped: int) -> bool:
    """Whether a stop has passed a goal on the network, as it can when the goal has to be sent again."""
    return sent < stopped and received - sent > _DELAYED and received - stopped < _OVERTAKING


class GoalServers:
    """They exist once the node is ready, so that waiting for any is waiting for that."""

    def __init__(
        self, node: RunningNode, gateway: Gateway, frames: Frames, robot: Robot, queries: Lane, clock: SceneClock
    ) -> None:
        self._log, self._gateway = node.get_logger(), gateway
        self._robot, self._frames, self._clock = robot, frames, clock
        node.create_service(Plan, "~/plan", self._plan, qos_profile=QUEUE, callback_group=queries)
        self._action = MoveAction(node, gateway, Move, "~/move", self._move)
        self._stored = MoveAction(node, gateway, Execute, "~/execute", self._execute)

    def _request(self, message: Plan.Request | Move.Goal) -> Request:
        return with_stamps(request_from(message, self._robot, self._frames.transform), message, self._clock)

    def _execution(self, goal: Execute.Goal) -> Request:
        return with_stamps(execution_from(goal), goal, self._clock)

    async def _plan(self, message: Plan.Request, response: Plan.Response) -> Plan.Response:
        outcome = await self._gateway.plan(partial(self._request, message))
        if not outcome.success:
            self._log.warning(f"plan refused, {outcome.code}: {outcome.message}")
        return fill_result(response, outcome, self._clock)

    async def _move(self, handle: ServerGoalHandle) -> Move.Result:
        outcome = await self._action.move(handle, partial(self._request, handle.request), partial(_feedback, Move))
        result = Move.Result(tracking_error=outcome.tracking_error, actions_done=outcome.actions_done)
        return fill_result(result, outcome, self._clock)

    async def _execute(self, handle: ServerGoalHandle) -> Execute.Result:
        outcome = await self._stored.move(handle, partial(self._execution, handle.request), partial(_feedback, Execute))
        result = Execute.Result(success=outcome.success, code=outcome.code, message=outcome.message)
        result.planning_time, result.tracking_error = outcome.planning_time, outcome.tracking_error
        result.duration = outcome.trajectory.duration if outcome.trajectory else 0.0
        result.actions_done = outcome.actions_done
        return result


def _feedback(action: Any, progress: Progress) -> Any:
    return action.Feedback(time=progress.time, duration=progress.duration, positions=progress.posture.tolist())
