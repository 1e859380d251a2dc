"""An action server whose goals move the arm, and whose cancel brakes it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.qos import QoSProfile

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.commander import Done, Feedback
from tempopt_ros.execution.requests import Job, Outcome, Request

if TYPE_CHECKING:
    from tempopt_ros.ros.planner_node import PlannerNode

QUEUE = QoSProfile(depth=500)  # a request that falls out of the middleware's queue is never answered
_RESULT_LIFE = 10  # s for which a client can still fetch a result


class MoveAction:
    def __init__(
        self, node: "PlannerNode", kind: type, name: str, serve: Callable[[ServerGoalHandle], Awaitable[Any]]
    ) -> None:
        """`serve` returns the result, after it has awaited `move` or called `conclude`."""
        self._node = node
        self._jobs: dict[bytes, Job | None] = {}
        queues = {f"{service}_service_qos_profile": QUEUE for service in ("goal", "result", "cancel")}
        options = {"callback_group": node.concurrent, "cancel_callback": self._cancel, "result_timeout": _RESULT_LIFE}
        self._server = ActionServer(node, kind, name, serve, **options, **queues)

    async def move(self, handle: ServerGoalHandle, make: Callable[[], Request], feedback: Feedback = None) -> Outcome:
        key = bytes(handle.goal_id.uuid)

        def request() -> Request:
            if handle.is_cancel_requested:
                raise PlanningError(Code.STOPPED, "the goal was cancelled")
            return make()

        def begin(done: Done) -> None:
            self._jobs[key] = self._node.move(request, done, feedback)

        outcome = await self._node.outcome_of(begin)
        self._jobs.pop(key, None)
        self.conclude(handle, outcome)
        return outcome

    @staticmethod
    def conclude(handle: ServerGoalHandle, outcome: Outcome) -> None:
        if outcome.success:
            handle.succeed()
        elif handle.is_cancel_requested:
            handle.canceled()
        else:
            handle.abort()

    def _cancel(self, handle: ServerGoalHandle) -> CancelResponse:
        if job := self._jobs.get(bytes(handle.goal_id.uuid)):
            self._node.commander.cancel(job)
        return CancelResponse.ACCEPT
