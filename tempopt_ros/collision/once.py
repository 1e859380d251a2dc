"""Work that is done once, however many threads ask for its result."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar, cast

from tempopt_ros import clock
from tempopt_ros.errors import Code, PlanningError

Result = TypeVar("Result")

_POLL = 0.005  # s between looks at the deadline and at `cancel`


class Once(Generic[Result]):
    """Work that raises an error is tried again by the next caller."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work: Callable[[], Result] | None = work
        self._result: Result | None = None
        self._lock = threading.Lock()

    @property
    def done(self) -> bool:
        return self._work is None

    def result(self) -> Result:
        """Do the work in this thread, or wait for the thread that is at it."""
        with self._lock:
            if self._work is not None:
                self._result = self._work()
                self._work = None
        return cast(Result, self._result)

    def result_by(self, deadline: float | None, cancel: threading.Event | None, doing: str) -> Result:
        """As `result`, but give up at a deadline of `clock.now` or when cancelled. The work then goes on."""
        if self.done or (deadline is None and cancel is None):
            return self.result()
        future: Future[Result] = Future()
        threading.Thread(target=self._deliver, args=[future], name=doing, daemon=True).start()
        while not wait([future], _POLL).done:
            if cancel is not None and cancel.is_set():
                raise PlanningError(Code.PREEMPTED, "planning was cancelled")
            if deadline is not None and clock.now() > deadline:
                raise PlanningError(Code.TIMEOUT, f"the timeout ran out while {doing}; that goes on, so try again")
        return future.result()

    def _deliver(self, future: Future[Result]) -> None:
        try:
            future.set_result(self.result())
        except Exception as error:
            future.set_exception(error)
