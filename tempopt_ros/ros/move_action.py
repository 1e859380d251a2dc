"""An action server whose goals move the arm, and whose cancel brakes it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from action_msgs.srv import CancelGoal
from rclpy.action import ActionServer, CancelResponse
from rclpy.action.server import ServerGoalHandle

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.requests import Done, Job, Outcome, Progress, Request
from tempopt_ros.ros.gateway import Gateway
from tempopt_ros.ros.lanes import QUEUE, result_of
from tempopt_ros.ros.running import RunningNode

_RESULT_LIFE = 10  # s for which a client can still fetch a result


class MoveAction:
    def __init__(
        self,
        node: RunningNode,
        gateway: Gateway,
        kind: type,
        name: str,
        serve: Callable[[ServerGoalHandle], Awaitable[Any]],
    ) -> None:
        """`serve` returns the result, after it has awaited `move` or called `conclude`."""
        self._lane, self._gateway = node.main_lane, gateway
        self._jobs: dict[bytes, Job | None] = {}
        queues = {f"{service}_service_qos_profile": QUEUE for service in ("goal", "result", "cancel")}
        options = {"callback_group": self._lane, "cancel_callback": self._cancel, "result_timeout": _RESULT_LIFE}
        self._server = ActionServer(node, kind, name, serve, **options, **queues)
        # The server reads cancels in turn with goals, which can be large. So a second service, which leaves the answer
        # to the server, hears them at once.
        self._node, self._cancelled = node, set[bytes]()
        cancel_name = f"{node.resolve_topic_name(name)}/_action/cancel_goal"
        self._listener = node.create_service(
            CancelGoal, cancel_name, self._hear_cancel, qos_profile=QUEUE, callback_group=gateway.urgent
        )
        self._listener.send_response = lambda *_: None  # type: ignore[method-assign]

    @property
    def moving(self) -> bool:
        return bool(self._jobs)

    def destroy(self) -> None:
        self._server.destroy()
        self._node.destroy_service(self._listener)

    async def move(
        self, handle: ServerGoalHandle, make: Callable[[], Request], feedback: Callable[[Progress], Any] | None = None
    ) -> Outcome:
        """`feedback` makes the action's feedback message."""
        key = bytes(handle.goal_id.uuid)

        def request() -> Request:
            if handle.is_cancel_requested:
                raise PlanningError(Code.STOPPED, "the goal was cancelled")
            return make()

        def publish(progress: Progress) -> None:
            if feedback and handle.is_active:
                handle.publish_feedback(feedback(progress))

        def progressed(progress: Progress) -> None:
            self._lane.post(partial(publish, progress))  # the server is locked while it reads a large goal

        def begin(done: Done) -> None:
            self._jobs[key] = self._gateway.move(request, done, progressed if feedback else None)

        outcome = await self._gateway.outcome_of(begin)
        self._jobs.pop(key, None)
        if key in self._cancelled:  # the server has to hear of it too, before the goal can end as cancelled
            self._cancelled.remove(key)
            await result_of(self._lane.after_backlog)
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

    def _hear_cancel(self, request: CancelGoal.Request, response: CancelGoal.Response) -> CancelGoal.Response:
        wanted, every = bytes(request.goal_info.goal_id.uuid), request == CancelGoal.Request()
        for key, job in list(self._jobs.items()):
            if job and not job.answered.is_set() and (every or key == wanted):
                self._cancelled.add(key)
                self._gateway.cancel(job)
        return response

    def _cancel(self, handle: ServerGoalHandle) -> CancelResponse:
        if job := self._jobs.get(bytes(handle.goal_id.uuid)):
            self._gateway.cancel(job)
        return CancelResponse.ACCEPT
