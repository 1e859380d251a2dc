"""How inner loops are compiled, and where compiled code and other derived data are kept."""

import fcntl
import hashlib
import io
import os
import re
import shutil
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeVar

import numba
from numba.core import config, event
from numba.core.caching import IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted

from tempopt_ros import precompile

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tempopt_ros"
_SETTINGS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp"}, "no_cfunc_wrapper": True}
_CHECKSUM_BYTES = 4
_UNUSED_FOR = 30 * 86400  # s after which a cached file is cleared; another install keeps its own by using them


def inner(function: Function) -> Function:
    """Compile a small step that only kernels call, into its callers. It may not allocate or return arrays."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_SETTINGS)(function)


def nested(function: Function) -> Function:
    """As `inner`, for a step too large to copy into each caller. Having no entry for Python saves compiling time."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_SETTINGS)(function)


def folded(function: Function) -> Function:
    """For a step with one caller, that itself calls a large one. Compiled alone, it would compile that again."""
    return numba.njit(inline="always")(function)


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk. Kernels release the GIL.

    Tests for NaN and comparisons with infinity survive the reordering of sums, but `np.isfinite` does not.
    """
    compiler = numba.njit(cache=_can_keep_kernels(), nogil=True, **_SETTINGS)
    # Numba notices edits only to a kernel's own file, so the folder is named after every source that it can use.
    digest = _digest(function.__module__)
    folder = str(CACHE / "kernels" / digest)
    users_folder, config.CACHE_DIR = config.CACHE_DIR, folder
    try:
        dispatcher: Any = compiler(function)
    finally:
        config.CACHE_DIR = users_folder
    if is_jitted(dispatcher) and _can_keep_kernels():
        # Numba's own files go by the source's place and date, so a moved or reinstalled package would compile again.
        dispatcher._cache._cache_file = _CheckedFiles(folder, dispatcher._cache._impl.filename_base, digest)
        dispatcher.compile = partial(_in_turn, dispatcher.compile, Path(folder, f"{function.__name__}.lock"))
        mark_used(Path(folder))
    return dispatcher


def mark_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def _in_turn(load_or_compile: Callable[[Any], Any], lock: Path, signature: Any) -> Any:
    """Wait for any other process that is compiling the kernel, and so load its result.

    Numba's lock comes first, as it does for a kernel that another calls. It also stops the planner's clock.
    """
    lock.parent.mkdir(parents=True, exist_ok=True)
    with global_compiler_lock, lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            return load_or_compile(signature)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do, if the process has forked meanwhile


class _CacheMiss(event.Listener):
    """Where one kernel is missing, as after an upgrade, others will be too."""

    def on_start(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith("tempopt_ros.") and _can_keep_kernels():
            _clear_unused(CACHE)
            precompile.start(CACHE / "precompile.lock")

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _CacheMiss())


@cache
def _clear_unused(folder: Path) -> None:
    for entry in folder.glob("*/*"):
        with suppress(OSError):  # another process may be clearing too
            if entry.stat().st_mtime < time.time() - _UNUSED_FOR:
                remove = shutil.rmtree if entry.is_dir() else os.remove
                remove(entry)


class _CheckedFiles(IndexDataCacheFile):
    """A kernel's files, each ending in a checksum. A damaged one counts as absent, where Numba would fail or run it."""

    def _load_index(self) -> dict[Any, str]:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(filepath) as file:
            file.write(content.getvalue() + _checksum(content.getvalue()))  # unpickling ignores what follows


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(_CHECKSUM_BYTES)  # from 1, so that a file of zeros does not pass


def _is_intact(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return content[-_CHECKSUM_BYTES:] == _checksum(content[:-_CHECKSUM_BYTES])


@cache
def _can_keep_kernels() -> bool:
    try:
        (CACHE / "kernels").mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=CACHE / "kernels").close()
    except OSError as error:
        advice = "Set XDG_CACHE_HOME to a folder that you can write"
        warnings.warn(f"every run must compile the planner ({CACHE}: {error.strerror}). {advice}.", stacklevel=1)
        return False
    return True


@cache
def _digest(name: str) -> str:
    """A hash of a module's source and, in turn, of this package's modules that it imports from."""
    source = Path(str(sys.modules[name].__file__)).read_text(encoding="utf-8")
    imported = re.findall(r"^from (tempopt_ros\.[\w.]+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_digest, imported)]).encode()).hexdigest()[:16]
