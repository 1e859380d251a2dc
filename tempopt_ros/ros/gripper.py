"""Goals going out to a gripper's action, of whichever of control_msgs' two kinds it is."""

from collections.abc import Callable
from functools import partial
from typing import Any

from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient, get_action_names_and_types
from rclpy.node import Node
from rclpy.task import Future

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.gripping import GripperGoal, GripperResult
from tempopt_ros.ros.lanes import Lane

try:
    from control_msgs import action as control_actions
except ImportError:
    control_actions = None

SIMPLE, PARALLEL = "GripperCommand", "ParallelGripperCommand"
CONTROLLERS_ACTION = "gripper_cmd"  # what ros2_control's gripper controllers call theirs


def action_type(kind: str) -> Any:
    if not hasattr(control_actions, kind):
        raise PlanningError(Code.INVALID_REQUEST, f"`gripper` needs control_msgs with {kind}, which is not installed")
    return getattr(control_actions, kind)


class GripperLink:
    """`name` is that of the action or of its controller. Answers are served on `lane`, as for the arm's controller."""

    def __init__(self, node: Node, name: str, lane: Lane) -> None:
        action_type(SIMPLE)  # without it, an arm would go on with nothing gripped
        self.name = node.resolve_topic_name(name)
        self._node, self._lane = node, lane
        self._client: ActionClient | None = None
        self._kind = SIMPLE
        self._sent: Future | None = None

    def connect(self) -> bool:
        if self._client is None:
            self._look_for_server()
        return bool(self._client and self._client.server_is_ready())

    def send(self, goal: GripperGoal, report: Callable[[GripperResult], None]) -> None:
        assert self._client
        message = action_type(self._kind).Goal()
        if self._kind == SIMPLE:
            message.command.position, message.command.max_effort = float(goal.position), goal.effort
        else:
            message.command.name, message.command.position = [goal.joint] if goal.joint else [], [float(goal.position)]
            message.command.effort = [goal.effort] if goal.effort else []
        self._sent = self._client.send_goal_async(message)
        self._sent.add_done_callback(partial(_answered, report))

    def cancel(self) -> None:
        if self._sent:
            self._sent.add_done_callback(_cancel)

    def _look_for_server(self) -> None:
        actions = dict(get_action_names_and_types(self._node))
        for name in (self.name, f"{self.name}/{CONTROLLERS_ACTION}"):
            for kind in (PARALLEL, SIMPLE):
                if f"control_msgs/action/{kind}" in actions.get(name, ()):
                    self._client = ActionClient(self._node, action_type(kind), name, callback_group=self._lane)
                    self.name, self._kind = name, kind
                    self._lane.executor.wake()
                    return


def _answered(report: Callable[[GripperResult], None], answer: Future) -> None:
    handle: Any = answer.result()
    if handle.accepted:
        handle.get_result_async().add_done_callback(partial(_ended, report))
    else:
        report(GripperResult(succeeded=False))


def _ended(report: Callable[[GripperResult], None], answer: Future) -> None:
    status, result = answer.result().status, answer.result().result
    report(GripperResult(status == GoalStatus.STATUS_SUCCEEDED, result.stalled, result.reached_goal))


def _cancel(answer: Future) -> None:
    if (handle := answer.result()).accepted:
        handle.cancel_goal_async()
