"""Trajectories going out to the controller: through its action where it has one, or else on its topic."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from action_msgs.msg import GoalStatus
from rcl_interfaces.srv import GetParameters
from rclpy.action import ActionClient
from rclpy.node import Node
from rclpy.task import Future
from trajectory_msgs.msg import JointTrajectory

from tempopt_ros.execution.messages import Report, Verdict
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.ros.conversions import time_message, trajectory_message
from tempopt_ros.ros.lanes import Lane

try:
    from control_msgs.action import FollowJointTrajectory
except ImportError:
    FollowJointTrajectory = None

_ASKING = 0.5  # s between two requests for a controller's joints


class JointsParameter:
    """A controller's `joints`, which it has as soon as it is loaded. Answers are served on `lane`."""

    def __init__(self, node: Node, controller: str, lane: Lane) -> None:
        self._client = node.create_client(GetParameters, f"{controller}/get_parameters", callback_group=lane)
        self._answer: Future | None = None
        self._joints: list[str] | None = None
        self._asked = -_ASKING

    def __call__(self) -> list[str] | None:
        """The last answer. It asks again, as the controller may be loaded anew with other joints."""
        answer: Any = self._answer and self._answer.result()
        if time.monotonic() - self._asked > _ASKING and self._client.service_is_ready():
            if self._answer and not self._answer.done():
                self._client.remove_pending_request(self._answer)
            self._answer = self._client.call_async(GetParameters.Request(names=["joints"]))
            self._asked = time.monotonic()
        if answer and answer.values:
            self._joints = list(answer.values[0].string_array_value) or None
        return self._joints


class ControllerLink:
    """The controller reads its topic best effort, so a start or a stop can be lost there. Its action is reliable.

    The action's answers are served on `lane`, which must exclude every other use of the link.
    """

    def __init__(
        self,
        node: Node,
        controller: str,
        use_action: bool,
        lane: Lane,
        has_state_topic: Callable[[], bool],
        joints: Callable[[], Sequence[str] | None] = lambda: None,
    ) -> None:
        self.has_state_topic, self._joints = has_state_topic, joints
        topic = f"{controller}/joint_trajectory"
        self._publisher = node.create_publisher(JointTrajectory, topic, 10, event_callbacks=None)  # warns of mismatches
        self._action_name = node.resolve_topic_name(f"{controller}/follow_joint_trajectory")
        self._client = self._accepted = None
        if use_action and FollowJointTrajectory:
            self._client = ActionClient(node, FollowJointTrajectory, self._action_name, callback_group=lane)
        self._on_action = False

    @property
    def name(self) -> str:
        return self._action_name if self._on_action else self._publisher.topic_name

    @property
    def joints(self) -> Sequence[str] | None:
        return self._joints()

    def connect(self) -> bool:
        self._on_action = bool(self._client and self._client.server_is_ready())
        return self._on_action or self._publisher.get_subscription_count() > 0

    def encode(self, trajectory: Trajectory) -> JointTrajectory:
        return trajectory_message(trajectory)

    def send(self, encoded: JointTrajectory, stamp: int, delay: float, report: Report) -> None:
        encoded.header.stamp = time_message(stamp)
        if delay:
            time.sleep(delay)
        if self._client and self._on_action:
            report(Verdict.AWAITED, "")
            goal = FollowJointTrajectory.Goal(trajectory=encoded)  # any tolerance in it would replace the controller's
            self._client.send_goal_async(goal).add_done_callback(partial(self._answered, report))
        else:
            self._publisher.publish(encoded)

    def abort(self) -> None:
        """A motion that was sent on the topic cannot be cancelled."""
        accepted, self._accepted = self._accepted, None
        if accepted:
            accepted.cancel_goal_async()

    def _answered(self, report: Report, answer: Future) -> None:
        handle: Any = answer.result()
        if handle.accepted:
            self._accepted = handle
            report(Verdict.ACCEPTED, "")
            handle.get_result_async().add_done_callback(partial(self._ended, report))
        else:
            cause = "is it active, with the same joints?"
            report(Verdict.REJECTED, f"{self._action_name} rejected the trajectory: {cause}")

    def _ended(self, report: Report, answer: Future) -> None:
        status, result = answer.result().status, answer.result().result
        if status == GoalStatus.STATUS_SUCCEEDED and result.error_code == result.SUCCESSFUL:
            report(Verdict.DONE, "")
        elif status == GoalStatus.STATUS_CANCELED:  # which carries the code for success
            report(Verdict.FAILED, f"the goal on {self._action_name} was cancelled")
        else:
            report(Verdict.FAILED, f"{self._action_name} aborted with code {result.error_code}: {result.error_string}")
