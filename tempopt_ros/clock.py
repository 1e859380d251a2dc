"""The clock that timeouts run on."""

import time

from numba.core import event

_loading = event.TimingListener()
event.register("numba:compiler_lock", _loading)


def now() -> float:
    """Monotonic seconds that stand still while a kernel is compiled or loaded, so that a first plan has its time."""
    return time.monotonic() - (_loading.duration if _loading.done else 0.0)
