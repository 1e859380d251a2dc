"""Requests to the planner's node, each of which ends: with the answer, or with the news that the node is gone.

It has a thread of its own, so it works inside the caller's callbacks. On Ctrl-C, rclpy's signal handler shuts down
every context of the process. That thread then makes new endpoints, so that the arm can still be seen to stop.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from rcl_interfaces.srv import ListParameters
from tempopt_interfaces.msg import Status

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.ros.client.endpoints import GREETING, Endpoints, Identity, Interfaces

POLL = 0.02  # s between looks at what cannot wake a waiting caller, such as its `cancel`
_WATCH = 0.2  # s between looks at whether the planner's node is still there
_GREETING_TIME = 1.0  # s after which a first request is taken as lost, and sent again


class ShutDownError(PlanningError):
    """The answer was lost with rclpy's context. The request may be made again."""


class Connection:
    def __init__(
        self, name: str, interfaces: Interfaces, domain: int | None, timeout: float, on_shutdown: Callable[[], None]
    ) -> None:
        """`on_shutdown` may still `post` through the old endpoints."""
        self._interfaces = interfaces
        self._domain = domain
        self._timeout = timeout
        self._on_shutdown = on_shutdown
        self._lock = threading.RLock()  # held to use the endpoints, and to replace them
        self._endpoints = Endpoints(name, interfaces, domain)
        self._unanswered: dict[Future, Identity] = {}
        self.closed = False
        self._thread = threading.Thread(target=self._serve, name="tempopt_client", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._endpoints.executor.wake()
        self._thread.join()

    def call(self, service: str, request: Any, cancel: threading.Event | None = None) -> Any:
        """The response of a service. One that is a refusal is raised."""
        answer = self.send(service, request, cancel)
        while cancel is not None and not wait([answer], POLL).done:
            _check(cancel)
        response = answer.result()
        if getattr(response, "success", True):
            return response
        is_ready = self._endpoints.status.state in (Status.READY, Status.MOVING)
        code = getattr(response, "code", Code.INVALID_REQUEST if is_ready else Code.NOT_READY)  # a Trigger has none
        raise PlanningError(Code(code), response.message)

    def send(self, service: str, request: Any, cancel: threading.Event | None = None) -> Future:
        """Send a request as soon as the node offers the service, and return its answer to come."""
        while True:
            endpoints, identity = self.await_service(service, cancel)
            with self._lock:
                if endpoints is self._endpoints and not self.closed:
                    return self._send(service, request, identity)

    def post(self, service: str, request: Any) -> None:
        """Send a request at once if that can be done, and never mind its answer."""
        with self._lock, suppress(RuntimeError):
            if not self.closed:
                self._endpoints.clients[service].call_async(request)

    def await_service(self, service: str, cancel: threading.Event | None = None) -> tuple[Endpoints, Identity]:
        """The time that the node spends compiling does not count."""
        deadline = time.monotonic() + self._timeout
        while True:
            _check(cancel)
            endpoints, identity, is_offered = self._look(service)
            if is_offered and identity and (identity <= endpoints.greeted or self._greet(endpoints, identity)):
                return endpoints, identity
            if identity and endpoints.status.state == Status.COMPILING:
                deadline = time.monotonic() + self._timeout
            if time.monotonic() > deadline:
                raise PlanningError(Code.NOT_READY, self._absence(service, bool(identity)))
            time.sleep(POLL)

    def _look(self, service: str) -> tuple[Endpoints, Identity, bool]:
        with self._lock:
            if self.closed:
                raise PlanningError(Code.NOT_READY, "the client is closed")
            endpoints = self._endpoints
            with suppress(RuntimeError):  # from a context that has just been shut down
                return endpoints, endpoints.identity(), endpoints.clients[service].service_is_ready()
            return endpoints, frozenset(), False

    def _greet(self, endpoints: Endpoints, identity: Identity) -> bool:
        """A node's answers are lost until it has discovered the client. One to the client made last proves it has."""
        with self._lock:
            if endpoints is not self._endpoints or self.closed:
                return False
            answer = self._send(GREETING, ListParameters.Request(), identity)
        is_answered = bool(wait([answer], _GREETING_TIME).done) and not answer.exception()
        self._unanswered.pop(answer, None)
        if is_answered:
            endpoints.greeted = identity
        return is_answered

    def _absence(self, service: str, is_running: bool) -> str:
        with self._lock:
            endpoints, within = self._endpoints, f"within {self._timeout:g} s"
            if is_running:
                words = endpoints.status.message or "nothing"
                return f"{endpoints.name}/{service} was not offered {within}; the node says: {words}"
            others = ", ".join(endpoints.planners())
            hint = f"planners that run: {others}" if others else "start planner_node, or check ROS_DOMAIN_ID"
            return (
                f"no node {endpoints.name} was found in ROS domain {endpoints.context.get_domain_id()} {within}; {hint}"
            )

    def _send(self, service: str, request: Any, identity: Identity) -> Future:
        answer: Future = Future()

        def settle(sent: Any) -> None:
            if self._unanswered.pop(answer, None) is not None:
                answer.set_result(sent.result())

        self._unanswered[answer] = identity
        self._endpoints.clients[service].call_async(request).add_done_callback(settle)
        return answer

    def _serve(self) -> None:
        next_watch = 0.0
        while not self.closed:
            try:
                if not self._endpoints.context.ok():
                    self._renew()
                self._endpoints.executor.spin_once(_WATCH)
                if self._unanswered and time.monotonic() > next_watch:
                    next_watch = time.monotonic() + _WATCH
                    self._watch()
            except Exception:  # callers would wait for ever if this thread ended
                if self._endpoints.context.ok():
                    logging.getLogger(__name__).exception("the client could not read a message")
        with self._lock:
            self._endpoints.destroy()
            self._fail(self._unanswered, PlanningError(Code.NOT_READY, "the client was closed before an answer came"))

    def _watch(self) -> None:
        asked = self._unanswered.copy()
        present = self._endpoints.identity()
        message = f"the node {self._endpoints.name} ended, or its connection broke, before it answered"
        self._fail([answer for answer in asked if not asked[answer] & present], PlanningError(Code.NOT_READY, message))

    def _renew(self) -> None:
        self._on_shutdown()
        with self._lock:
            old = self._endpoints
            self._endpoints = Endpoints(old.name, self._interfaces, self._domain)
            old.destroy()
            self._fail(self._unanswered, ShutDownError(Code.STOPPED, "rclpy was shut down before an answer came"))

    def _fail(self, answers: Iterable[Future], error: PlanningError) -> None:
        for answer in list(answers):
            if self._unanswered.pop(answer, None) is not None:
                answer.set_exception(error)


def _check(cancel: threading.Event | None) -> None:
    if cancel is not None and cancel.is_set():
        raise PlanningError(Code.PREEMPTED, "the request was cancelled")
