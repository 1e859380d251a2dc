"""The clock that timeouts run on. It stands still for work that is done once, so that a first plan has its time."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event


class _Clock(event.Listener):
    """Stands still from `on_start` to `on_end`. Such spans may overlap, in any threads."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pauses = 0
        self._stopped_at = 0.0
        self._behind = 0.0  # the monotonic clock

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


_CLOCK = _Clock()
event.register("numba:compiler_lock", _CLOCK)


def now() -> float:
    """Monotonic seconds, less those spent compiling or loading kernels, or `paused`."""
    return _CLOCK.now()


@contextmanager
def paused() -> Iterator[None]:
    _CLOCK.on_start()
    try:
        yield
    finally:
        _CLOCK.on_end()
