"""Callback groups that each have an executor and a thread, so that a large message holds up only its own kind.

rclpy builds a Python object for every element of a message as it takes it, which can last seconds.
"""

import threading
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.service import Service
from rclpy.subscription import Subscription
from rclpy.task import Future, Task

from tempopt_ros.ros.intake import Intake

QUEUE = QoSProfile(depth=500)  # a request that falls out of the middleware's queue is never answered
_CLOSING_TIME = 0.5  # s for which a thread that is still at work is waited for
_serving = threading.local()


class Lane(ReentrantCallbackGroup):
    """The main lane also serves every entity that is in no lane. `around` is entered before a message is taken.

    With an `intake`, that takes the messages in rclpy's place, and a subscription's callback also gets their stamps.
    """

    def __init__(
        self,
        node: Node,
        around: Callable[[], AbstractContextManager] = nullcontext,
        main: bool = False,
        intake: Intake | None = None,
    ) -> None:
        super().__init__()
        self.intake = intake
        self.executor = (_IntakeExecutor if intake else _LaneExecutor)(node, self, main)
        self._node, self._around = node, around
        self._posted: deque[Callable[[], None]] = deque()
        self._after_backlog: deque[Callable[[], None]] = deque()
        self._thread, self._closed = threading.Thread(target=self._run, daemon=True), False

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        if self._thread.is_alive():
            self.post(lambda: None)
            self._thread.join(_CLOSING_TIME)

    def post(self, callback: Callable[[], None]) -> None:
        """Have the lane call a function. Any thread may, and the order is kept, which it is not among rclpy's tasks."""
        self._posted.append(callback)
        self.executor.create_task(lambda: self._posted.popleft()())

    def after_backlog(self, callback: Callable[[], None]) -> None:
        """Have the lane call a function once it has served every message that has arrived so far."""
        self.post(lambda: self._after_backlog.append(callback))

    def serve_next(self) -> None:
        _serving.lane = self
        self._serve(self.executor.wait_for_ready_callbacks()[0])
        while count := len(self._after_backlog):
            self._serve_backlog()
            for _ in range(count):
                self._serve(Task(self._after_backlog.popleft()))

    def _run(self) -> None:
        while not self._closed:
            self.serve_next()

    def _serve_backlog(self) -> None:
        """A round takes one message from each queue. It also resumes waiting coroutines, which are no new work."""
        seen: set[Task] = set()
        for _ in range(QUEUE.depth):
            before = len(seen)
            with suppress(TimeoutException):
                while True:
                    task = self.executor.wait_for_ready_callbacks(timeout_sec=0)[0]
                    seen.add(task)
                    self._serve(task)
            if len(seen) == before:
                return

    def _serve(self, task: Task) -> None:
        try:
            with self._around():
                task()
            task.result()
        except Exception:  # an arm may be moving, so the node has to live on
            self._node.get_logger().error(f"unexpected error:\n{traceback.format_exc()}")


async def result_of(begin: Callable[[Callable[..., None]], object]) -> Any:
    """Call `begin(done)` and wait until any thread calls `done`, while the lane serves others."""
    future, executor = Future(), _serving.lane.executor

    def done(result: object = None) -> None:
        future.set_result(result)
        executor.wake()

    begin(done)
    return await future


class _LaneExecutor(SingleThreadedExecutor):
    def __init__(self, node: Node, lane: Lane, main: bool) -> None:
        super().__init__(context=node.context)
        self._served, self._lane, self._main = [node], lane, main
        if main:  # a node has one executor of its own, in which its action servers run their goals
            self.add_node(node)

    def get_nodes(self) -> list[Node]:
        return self._served

    def can_execute(self, entity: Any) -> bool:
        group = entity.callback_group
        ours = group is self._lane or (self._main and not isinstance(group, Lane))
        return ours and super().can_execute(entity)


class _IntakeExecutor(_LaneExecutor):
    """rclpy calls these two for an entity that is ready, and awaits the result. The entity may be gone by then."""

    def _take_subscription(self, subscription: Subscription) -> Callable[[], Awaitable[None]]:
        async def receive() -> None:
            assert self._lane.intake
            with suppress(InvalidHandle), subscription.handle:
                if taken := self._lane.intake.take_message(subscription):
                    subscription.callback(*taken)

        return receive

    def _take_service(self, service: Service) -> Callable[[], Awaitable[None]]:
        async def serve() -> None:
            assert self._lane.intake
            with suppress(InvalidHandle), service.handle:
                self._lane.intake.serve_request(service)

        return serve
