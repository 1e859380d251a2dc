"""The planner's side of the arm: its state coming in, and trajectories going out by topic or by action."""

import time
from collections.abc import Callable
from functools import partial

from action_msgs.msg import GoalStatus
from builtin_interfaces.msg import Duration
from rclpy.action import ActionClient
from rclpy.node import Node
from rclpy.task import Future
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.supervision import SETTLING, Verdict
from tempopt_ros.ros.conversions import NANO, nanoseconds, time_message, trajectory_message
from tempopt_ros.ros.running import Inbox, best_effort
from tempopt_ros.trajectory import Trajectory

try:
    from control_msgs.action import FollowJointTrajectory
    from control_msgs.msg import JointTolerance, JointTrajectoryControllerState
except ImportError:
    FollowJointTrajectory = JointTrajectoryControllerState = None

Report = Callable[[Verdict, str], None]
_JUST_NOW = 5e-4  # s within which another look for messages is not worth its time
_SKEW = 5  # s between the clocks from which the user is told


class StateFeed:
    def __init__(self, node: Node, topic: str, controller: str) -> None:
        self._node, self._poured = node, 0.0
        self._joints = Inbox(node, JointState, topic, best_effort(200))
        self._controller = JointTrajectoryControllerState and Inbox(
            node, JointTrajectoryControllerState, f"{controller}/controller_state", best_effort(1)
        )

    def pour(self, readings: Readings) -> None:
        if (steady_now := time.monotonic()) - self._poured < _JUST_NOW:
            return
        stamp = here = now = self._node.get_clock().now().nanoseconds
        for state, arrived in self._joints.take():
            here = now + round((arrived - steady_now) * NANO)
            stamp = nanoseconds(state.header.stamp) or here
            readings.add_state(state.name, state.position, state.velocity, stamp, arrived)
        for state, arrived in self._controller.take() if self._controller else ():
            measured, reference = state.feedback.positions, state.reference
            progress, at = nanoseconds(reference.time_from_start) / NANO, nanoseconds(state.header.stamp) or stamp
            readings.add_controller_state(state.joint_names, measured, reference.positions, progress, at, arrived)
        self._poured = time.monotonic()
        if abs(stamp - here) > _SKEW * NANO:
            clocks = f"joint states are stamped {stamp / NANO:.0f} s, but this node's clock reads {now / NANO:.0f} s"
            self._node.get_logger().warning(f"{clocks}; with a simulator, set use_sim_time", once=True)


class TopicController:
    def __init__(self, node: Node, controller: str) -> None:
        topic = f"{controller}/joint_trajectory"
        self._publisher = node.create_publisher(JointTrajectory, topic, 10, event_callbacks=None)  # warns of mismatches
        self.name = self._publisher.topic_name

    def listening(self) -> bool:
        return self._publisher.get_subscription_count() > 0

    def send(self, trajectory: Trajectory, stamp: int, report: Report) -> None:
        self._publisher.publish(trajectory_message(trajectory, stamp))
        report(Verdict.DONE, "")

    def abort(self) -> None:
        """A motion that was sent on the topic cannot be cancelled."""


class ActionController:
    def __init__(self, node: Node, controller: str, options: Callable[[], ExecutionOptions]) -> None:
        if FollowJointTrajectory is None:
            raise PlanningError(Code.NO_CONTROLLER, "use_action needs control_msgs, which is not installed")
        self.name = node.resolve_topic_name(f"{controller}/follow_joint_trajectory")
        self._client, self._options = ActionClient(node, FollowJointTrajectory, self.name), options
        self._accepted = None

    def listening(self) -> bool:
        return self._client.server_is_ready()

    def send(self, trajectory: Trajectory, stamp: int, report: Report) -> None:
        options, names = self._options(), trajectory.joint_names
        goal = FollowJointTrajectory.Goal(
            trajectory=trajectory_message(trajectory, stamp),
            # Wider than our own, so that we brake along the path before the controller stops dead.
            path_tolerance=[JointTolerance(name=name, position=2 * options.path_tolerance) for name in names],
            goal_tolerance=[JointTolerance(name=name, position=options.goal_tolerance) for name in names],
            goal_time_tolerance=time_message(round(SETTLING / 2 * NANO), Duration),
        )
        self._client.send_goal_async(goal).add_done_callback(partial(self._answered, report))

    def abort(self) -> None:
        if self._accepted:
            self._accepted.cancel_goal_async()

    def _answered(self, report: Report, answer: Future) -> None:
        handle = answer.result()
        if handle.accepted:
            self._accepted = handle
            handle.get_result_async().add_done_callback(partial(self._ended, report))
        else:
            report(Verdict.REJECTED, f"{self.name} rejected the trajectory: is it active, with the same joints?")

    def _ended(self, report: Report, answer: Future) -> None:
        status, result = answer.result().status, answer.result().result
        if status == GoalStatus.STATUS_SUCCEEDED and result.error_code == result.SUCCESSFUL:
            report(Verdict.DONE, "")
        elif status == GoalStatus.STATUS_CANCELED:  # which carries the code for success
            report(Verdict.FAILED, f"the goal on {self.name} was cancelled")
        else:
            report(Verdict.FAILED, f"{self.name} aborted with code {result.error_code}: {result.error_string}")
