"""Tells users what the planner is doing: in the log, on ~/status and on /diagnostics."""

from collections.abc import Sequence

from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from tempopt_interfaces.msg import Status

from tempopt_ros.errors import Code
from tempopt_ros.execution.commander import Commander
from tempopt_ros.execution.requests import Outcome
from tempopt_ros.ros.cloud_feed import CloudFeed
from tempopt_ros.ros.running import LATCHED


class Reporter:
    def __init__(self, node: Node) -> None:
        self._node, self._log = node, node.get_logger()
        self._status = node.create_publisher(Status, "~/status", LATCHED)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 1)
        self.state, self.message = Status.COMPILING, "starting"
        self._last: Outcome | None = None

    def announce(self, state: str, message: str) -> None:
        self.state, self.message = state, message
        self._log.info(message)
        self._publish(Status(message=message))

    def follow(self, commander: Commander) -> None:
        """Announce a change of state that no answer has told of."""
        if (state := _state_of(commander)) != self.state:
            self.announce(state, commander.closed or state)

    def answer(self, outcome: Outcome, commander: Commander | None, goal_stamp: Time | None = None) -> None:
        """An outcome without a code is the notice that a motion has begun."""
        if commander:
            self.state = _state_of(commander)
        status = Status(success=outcome.success, code=outcome.code, message=outcome.message)
        status.planning_time, status.tracking_error = outcome.planning_time, outcome.tracking_error
        status.goal_stamp = goal_stamp or Time()
        if outcome.trajectory:
            status.duration, status.via_times = outcome.trajectory.duration, [*map(float, outcome.trajectory.via_times)]
        self._publish(status)
        if outcome.code and not outcome.success:
            self._log.warning(f"{outcome.code}: {outcome.message}")
        else:
            self._log.info(outcome.message)
        self._last = outcome

    def diagnose(
        self,
        robot: str = "",
        commander: Commander | None = None,
        cloud: CloudFeed | None = None,
        silent: Sequence[str] = (),
    ) -> None:
        level, message, values = DiagnosticStatus.WARN, self.message, {"state": self.state}
        if commander:
            level, message = DiagnosticStatus.OK, self.state
            values |= {name: f"{value:g}" for name, value in commander.scales.items()}
            values |= commander.connection() | commander.tracking_report()
            values |= cloud.diagnostics() if cloud else {}
            if cloud and (problem := cloud.problem):
                level, message = DiagnosticStatus.WARN, problem
            if silent:
                level, message = (
                    DiagnosticStatus.WARN,
                    f"uncertain, as nothing is heard of it: {', '.join(silent):.500}",
                )
            if hindrance := commander.hindrance():
                level = DiagnosticStatus.ERROR if hindrance.code == Code.STALE_STATE else DiagnosticStatus.WARN
                message = hindrance.message
        if self._last:
            values |= {"last goal": self._last.message, "last planning time": f"{self._last.planning_time:.4f} s"}
        status = DiagnosticStatus(level=level, name=self._node.get_fully_qualified_name(), message=message)
        status.hardware_id = robot
        status.values = [KeyValue(key=key, value=value) for key, value in values.items()]
        array = DiagnosticArray(status=[status])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._diagnostics.publish(array)

    def _publish(self, status: Status) -> None:
        status.state, status.stamp = self.state, self._node.get_clock().now().to_msg()
        self._status.publish(status)


def _state_of(commander: Commander) -> str:
    if commander.moving:
        return Status.MOVING
    return Status.WAITING if commander.closed else Status.READY
