"""The clock that timeouts run on. It stands still for work that is done once, so that a first plan has its time."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from numba.core import event


class _Clock(event.Listener):
    """Stands still from `on_start` to `on_end`. Such spans may overlap, in any threads."""

    def __init__(self) -> None:
        self.renew_lock()
        self._pauses = 0
        self._stopped_at = 0.0
        self._behind = 0.0  # the monotonic clock

    def renew_lock(self) -> None:
        self._lock = threading.RLock()
        self._resumed = threading.Condition(self._lock)

    def now(self) -> float:
        with self._lock:
            return self._stopped_at if self._pauses else time.monotonic() - self._behind

    def on_start(self, _: event.Event | None = None) -> None:
        with self._lock:
            self._stopped_at = self.now()
            self._pauses += 1

    def on_end(self, _: event.Event | None = None) -> None:
        with self._lock:
            self._behind = time.monotonic() - self._stopped_at
            self._pauses -= 1
            self._resumed.notify_all()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._lock:
            self._resumed.wait_for(lambda: not self._pauses)
            yield


_CLOCK = _Clock()
event.register("numba:compiler_lock", _CLOCK)
os.register_at_fork(after_in_child=_CLOCK.renew_lock)


def now() -> float:
    """Monotonic seconds, less those spent compiling or loading kernels, or `paused`."""
    return _CLOCK.now()


def running() -> AbstractContextManager[None]:
    """Wait until no other thread compiles or is `paused`, and let none begin."""
    return _CLOCK.running()


@contextmanager
def paused() -> Iterator[None]:
    _CLOCK.on_start()
    try:
        yield
    finally:
        _CLOCK.on_end()
