"""A forked worker for each core. They inherit the work and its items, with the compiled kernels and the scene.

The standard library's pools do not serve: one dead worker breaks or hangs them.
"""

import gc
import multiprocessing
import signal
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from tempopt_ros import clock
from tempopt_ros.cores import cores
from tempopt_ros.planning.many.outcomes import Work, lost, outcome

AHEAD = 4  # items in a worker's hands, so that it need not wait for the caller's turn on a core


def on_every_core(work: Work, items: Sequence[Any]) -> Iterator[Any]:
    """The outcome of each item, in order. A worker that dies loses only the item that it was at."""
    if multiprocessing.current_process().daemon:  # such as another pool's worker, which may start none of its own
        yield from (outcome(work, item) for item in items)
        return
    pool = _Pool(work, items)
    try:
        for index in range(len(items)):
            while index not in pool.outcomes:
                pool.hand_out()
                pool.collect()
            yield pool.outcomes.pop(index)
    finally:
        for worker in pool.workers.values():
            worker.end()


class _Worker:
    def __init__(self, work: Work, items: Sequence[Any], others: Sequence[Connection]) -> None:
        context = multiprocessing.get_context("fork")
        self.pipe, far_end = context.Pipe()
        self.in_hand: deque[int] = deque()
        self._process = context.Process(target=_serve, args=(work, items, far_end, [self.pipe, *others]), daemon=True)
        # Unless the clock runs, the worker would inherit a stopped one, and locks that nobody releases.
        with clock.running(), _garbage_kept():
            self._process.start()
        far_end.close()

    def give(self, index: int) -> None:
        self.in_hand.append(index)
        with suppress(ConnectionError):  # its death shows when it is next read from
            self.pipe.send(index)

    def end(self) -> int | None:
        """Returns its exit code."""
        self._process.kill()
        self._process.join()
        self.pipe.close()
        return self._process.exitcode


class _Pool:
    def __init__(self, work: Work, items: Sequence[Any]) -> None:
        self._work, self._items = work, items
        self._size = cores()
        self._waiting = deque(range(len(items)))
        self.workers: dict[Any, _Worker] = {}  # by its pipe
        self.outcomes: dict[int, Any] = {}

    def hand_out(self) -> None:
        while len(self.workers) < min(self._size, len(self._waiting)):
            worker = _Worker(self._work, self._items, list(self.workers))
            self.workers[worker.pipe] = worker
        # The last items go out one at a time, so that none waits behind a slow one.
        ahead = AHEAD if len(self._waiting) > 2 * AHEAD * self._size else 1
        for worker in self.workers.values():
            while self._waiting and len(worker.in_hand) < ahead:
                worker.give(self._waiting.popleft())

    def collect(self) -> None:
        for pipe in wait(list(self.workers)):
            worker = self.workers[pipe]
            try:
                result = worker.pipe.recv()
            except (EOFError, OSError):
                self._bury(self.workers.pop(pipe))
            else:
                self.outcomes[worker.in_hand.popleft()] = result

    def _bury(self, worker: _Worker) -> None:
        code = worker.end()
        if worker.in_hand:
            self.outcomes[worker.in_hand.popleft()] = lost(f"died, with exit code {code}")
        self._waiting.extendleft(reversed(worker.in_hand))


@contextmanager
def _garbage_kept() -> Iterator[None]:
    """A worker must never free the caller's garbage: a ROS node's destructor needs threads that a fork lacks."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def _serve(work: Work, items: Sequence[Any], pipe: Connection, callers_ends: Sequence[Connection]) -> None:
    gc.freeze()  # see `_garbage_kept`
    gc.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller gets Ctrl-C too, and ends its workers
    for end in callers_ends:  # so that the caller's death closes the pipe
        end.close()
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(outcome(work, items[pipe.recv()]))
