"""Work on a user's executor, which may be a cluster's. It cannot be told which worker is to run what.

So the work goes with only the first few chunks of items, and workers keep it. One that lacks it hands its chunks back,
and the next round sends it once more for each such worker.
"""

import pickle
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from os import getpid
from socket import gethostname
from typing import Any, NamedTuple

from tempopt_ros.cores import cores
from tempopt_ros.planning.many.forked import on_every_core
from tempopt_ros.planning.many.outcomes import Work, lost, outcome

CHUNKS = 64  # at least, if there are that many items, so that workers finish together
LARGEST_CHUNK = 32  # items, which take far longer than a scheduler needs for a task
KEPT = 4  # pieces of work that a worker remembers, for callers that share it

_known: dict[str, Work] = {}  # in each worker, by key


class _Lacking(NamedTuple):
    """The answer of a worker that has not been sent the work."""

    host: str
    process: int


def on_executor(work: Work, items: Sequence[Any], executor: Executor) -> Iterator[tuple[int, Any]]:
    """Each item's index and outcome, as they come."""
    key, parcel = uuid.uuid4().hex, pickle.dumps(work)
    size = min(max(len(items) // CHUNKS, 1), LARGEST_CHUNK)
    chunks = [range(len(items))[first : first + size] for first in range(0, len(items), size)]
    parcels = cores()
    stranded: list[int] = []  # by a local pool, which one dead worker breaks for good
    futures: dict[Future, range] = {}
    try:
        while chunks:
            futures = {
                _submit(executor, key, parcel if number < parcels else None, [items[index] for index in chunk]): chunk
                for number, chunk in enumerate(chunks)
            }
            chunks, lacking = [], set()
            for future in as_completed(futures):
                chunk = futures.pop(future)
                answer = future.exception() or future.result()
                if isinstance(answer, _Lacking):
                    chunks.append(chunk)
                    lacking.add(answer)
                elif isinstance(answer, BrokenExecutor):
                    stranded += chunk
                elif not isinstance(answer, BaseException):
                    yield from zip(chunk, answer, strict=True)
                elif len(chunk) > 1:  # to find the item that is to blame
                    chunks += [range(index, index + 1) for index in chunk]
                else:
                    yield chunk[0], lost(f"failed: {answer!r:.300}")
            parcels = len(lacking)
    finally:
        _known.pop(key, None)  # where the workers are this process's threads
        for future in futures:
            future.cancel()
    if stranded:
        yield from zip(stranded, on_every_core(work, [items[index] for index in stranded]), strict=True)


def _submit(executor: Executor, *arguments: Any) -> Future:
    try:
        return executor.submit(_run, *arguments)
    except Exception as error:  # as when an item cannot be pickled
        failed: Future = Future()
        failed.set_exception(error)
        return failed


def _run(key: str, parcel: bytes | None, items: Sequence[Any]) -> list[Any] | _Lacking:
    work = _known.get(key)
    if work is None:
        if parcel is None:
            return _Lacking(gethostname(), getpid())
        work = _known.setdefault(key, pickle.loads(parcel))
        for old in list(_known)[:-KEPT]:
            _known.pop(old, None)
    return [outcome(work, item) for item in items]
