"""What both nodes need to run: lanes, workers beside them, cheap subscriptions and a clean exit."""

import ctypes
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import rclpy
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.service import Service
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import Subscription
from rclpy.timer import Timer

from tempopt_ros.errors import PlanningError
from tempopt_ros.execution.requests import Worker, notify
from tempopt_ros.ros.lanes import Lane

DISCOVERY = 4.0  # s within which nodes find each other: DDS repeats a lost announcement only after 3 s
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_SWITCH_INTERVAL = 2e-4  # s; with Python's 5 ms, each call into ROS would wait that long for a busy worker


def best_effort(depth: int) -> QoSProfile:
    """Matches reliable and best-effort publishers alike."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


def release_memory() -> None:
    """Hand back what past plans used. Otherwise each worker keeps as much as its hardest plan needed."""
    gc.collect()
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):  # glibc has it
        trim(0)


def new_worker() -> Worker:
    """A thread that does work in order. It also calls the function that takes each result."""
    pool = ThreadPoolExecutor(1)

    def submit(work: Callable[[], Any], done: Callable[[Future], None]) -> None:
        def run_and_report() -> None:
            result: Future = Future()
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)
            notify(done, result)

        pool.submit(run_and_report)

    return submit


class RunningNode(Node):
    """A node for `run`, which serves its main lane."""

    exit_code: int | None = None  # set to make it leave

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.main_lane = Lane(self, main=True)

    # The executor goes through every QoS event's handler on each wake, so only those that are asked for are made.
    def create_publisher(self, *arguments: Any, **keywords: Any) -> Any:
        keywords.setdefault("event_callbacks", PublisherEventCallbacks(use_default_callbacks=False))
        return super().create_publisher(*arguments, **keywords)

    def create_subscription(self, *arguments: Any, **keywords: Any) -> Any:
        keywords.setdefault("event_callbacks", SubscriptionEventCallbacks(use_default_callbacks=False))
        return super().create_subscription(*arguments, **keywords)

    # A lane has to be woken to see a change of its entities, and rclpy wakes only the main one.
    def create_service(self, *arguments: Any, **keywords: Any) -> Service:
        service = super().create_service(*arguments, **keywords)
        _wake(service.callback_group)
        return service

    def destroy_service(self, service: Service) -> bool:
        destroyed = super().destroy_service(service)
        _wake(service.callback_group)
        return destroyed

    def every(self, period: float, callback: Callable[[], None], lane: Lane | None = None) -> Timer:
        """A timer that goes on when simulated time stands still."""
        return self.create_timer(period, callback, lane, Clock(clock_type=ClockType.STEADY_TIME))

    def wind_down(self) -> None:
        """Called before the node leaves, while it can still publish and serve."""


def _wake(group: object) -> None:
    if isinstance(group, Lane):
        group.executor.wake()


class _NeverExecuted(ReentrantCallbackGroup):
    def can_execute(self, entity: object) -> bool:
        return False


class Inbox:
    """A subscription that is emptied on demand. Waking the executor costs ten times as much as taking a message."""

    def __init__(self, node: Node, kind: type, topic: str, qos: QoSProfile) -> None:
        self._group = _NeverExecuted()
        self.subscription = node.create_subscription(kind, topic, lambda _: None, qos, callback_group=self._group)
        self._emptied = time.monotonic()

    def take(self) -> Iterator[tuple[Any, float]]:
        """Each waiting message, and its time of arrival on the monotonic clock."""
        earliest, now, system_now = self._emptied, time.monotonic(), time.time_ns()
        self._emptied = now
        for message, info in waiting_messages(self.subscription):
            arrived = now + (info["received_timestamp"] - system_now) * 1e-9
            yield message, min(max(arrived, earliest), time.monotonic())


def waiting_messages(subscription: Subscription) -> Iterator[tuple[Any, dict]]:
    """Take what is in a subscription's queue, each message with the middleware's information on it."""
    handle, group = subscription.handle, subscription.callback_group
    intake = group.intake if isinstance(group, Lane) else None
    with handle:
        for _ in range(subscription.qos_profile.depth):
            taken = intake.take_message(subscription) if intake else handle.take_message(subscription.msg_type, False)
            if taken is None:
                return
            yield taken


def run(make_node: Callable[[], RunningNode], args: list[str] | None = None) -> None:
    """Run a node until SIGINT or SIGTERM, which end the process with code 0."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    sys.setswitchinterval(_SWITCH_INTERVAL)
    rclpy.init(args=args, signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = make_node()
    except PlanningError as error:
        get_logger("tempopt").fatal(str(error))
        sys.exit(1)
    while not signals and node.exit_code is None:
        node.main_lane.serve_next()
    node.wind_down()
    node.destroy_node()
    rclpy.shutdown()
    sys.stdout.flush()
    os._exit(node.exit_code or 0)  # a worker that is compiling cannot be interrupted, and is not worth waiting for
