"""Compiles kernels into the cache on every core, ahead of the process that has begun to need them.

Numba compiles on one thread, and learns a kernel's types only from a call. So other processes work through
`signatures.json`, which has the types in the order of need. They only save time: what they leave is compiled on demand.
"""

import fcntl
import gc
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numba
import numpy as np

from tempopt_ros.cores import cores

SIGNATURES = Path(__file__).with_name("signatures.json")
MOST_WORKERS = 4  # each takes up to 0.5 GB, and a container may see far more cores than it has memory for
_STARTED = threading.Event()


def start(lock: Path) -> None:
    """Once in a process. The workers end with it, and leave the work to any others that hold the `lock`."""
    if _STARTED.is_set() or cores() == 1:
        return
    _STARTED.set()
    lifeline, _kept_open = os.pipe()  # until this process ends
    command = [sys.executable, "-c", f"import {__name__} as module; module.main()", lock]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    streams = {"stdin": lifeline, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    options = {"env": environment, "start_new_session": True, **streams}
    threading.Thread(target=subprocess.run, args=[command], kwargs=options, daemon=True).start()


def main() -> None:
    _STARTED.set()
    gc.disable()  # Numba's many objects make each collection slow, so there is one to a kernel
    with Path(sys.argv[1]).open("w") as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Unlike a `Pool`, this ends if a worker is killed for its memory.
        with ProcessPoolExecutor(min(cores(), MOST_WORKERS), multiprocessing.get_context("fork")) as pool:
            for each in signatures():
                pool.submit(_compile, *each)
            threading.Thread(target=_end_with_parent, daemon=True).start()


def signatures() -> list[tuple[str, tuple[Any, ...]]]:
    """Each kernel's name, with the Numba types of its arguments."""
    listed = json.loads(SIGNATURES.read_text(encoding="utf-8"))
    return [
        (name, tuple(numba.typeof(_example(each, listed["classes"])) for each in arguments))
        for name, *arguments in listed["kernels"]
    ]


def _example(described: Any, classes: dict[str, list[Any]]) -> Any:
    """A value of a type that is described as in `test/signatures.py`."""
    match described:
        case str() if described in classes:
            return resolve_name(described)._make(_example(classes[described], classes))
        case str():
            dtype, _, dimensions = described.partition("*")
            return np.empty([1] * int(dimensions), dtype) if dimensions else np.dtype(dtype).type()
        case dict():
            return np.empty(1, list(described.items()))
        case _:
            return tuple(_example(each, classes) for each in described)


def _compile(name: str, signature: tuple[Any, ...]) -> None:
    resolve_name(name).compile(signature)
    gc.collect(0)


def _end_with_parent() -> None:
    sys.stdin.read()
    os.killpg(os.getpid(), signal.SIGKILL)
