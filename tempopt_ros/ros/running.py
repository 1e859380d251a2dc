"""What both nodes need to run: one executor thread, workers beside it, cheap subscriptions and a clean exit."""

import ctypes
import gc
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import rclpy
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rclpy.timer import Timer

from tempopt_ros.errors import PlanningError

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


class RunningNode(Node):
    """A node for `run`."""

    executor: Executor
    exit_code: int | None = None  # set to make it leave

    # The executor goes through every QoS event's handler on each wake, so only those that are asked for are made.
    def create_publisher(self, *arguments: Any, **keywords: Any) -> Any:
        keywords.setdefault("event_callbacks", PublisherEventCallbacks(use_default_callbacks=False))
        return super().create_publisher(*arguments, **keywords)

    def create_subscription(self, *arguments: Any, **keywords: Any) -> Any:
        keywords.setdefault("event_callbacks", SubscriptionEventCallbacks(use_default_callbacks=False))
        return super().create_subscription(*arguments, **keywords)

    def every(self, period: float, callback: Callable[[], None]) -> Timer:
        """A timer that goes on when simulated time stands still."""
        return self.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def new_worker(self) -> Callable[[Callable[[], Any], Callable[[Future], None]], None]:
        pool = ThreadPoolExecutor(1)

        def submit(work: Callable[[], Any], done: Callable[[Future], None]) -> None:
            pool.submit(work).add_done_callback(lambda result: self.executor.create_task(done, result))

        return submit

    def wind_down(self) -> None:
        """Called before the node leaves, while it can still publish and spin."""

    def spin_once(self) -> None:
        try:
            self.executor.spin_once()
        except Exception:  # an arm may be moving, so the node has to live on
            self.get_logger().error(f"unexpected error:\n{traceback.format_exc()}")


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
        subscription, earliest, now, system_now = self.subscription, self._emptied, time.monotonic(), time.time_ns()
        self._emptied = now
        with subscription.handle:
            for _ in range(subscription.qos_profile.depth):
                if (taken := subscription.handle.take_message(subscription.msg_type, False)) is None:
                    return
                arrived = now + (taken[1]["received_timestamp"] - system_now) * 1e-9
                yield taken[0], min(max(arrived, earliest), time.monotonic())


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
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not signals and node.exit_code is None:
        node.spin_once()
    node.wind_down()
    node.destroy_node()
    rclpy.shutdown()
    sys.stdout.flush()
    os._exit(node.exit_code or 0)  # a worker that is compiling cannot be interrupted, and is not worth waiting for
