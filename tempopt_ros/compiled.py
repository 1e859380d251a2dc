"""How inner loops are compiled, and where compiled code and other derived data are kept."""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import config
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tempopt_ros"
_SETTINGS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp"}, "no_cfunc_wrapper": True}


def inner(function: Function) -> Function:
    """Compile a small step that only kernels call, into its callers. It may not allocate or return arrays."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_SETTINGS)(function)


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk. Kernels release the GIL and keep NaN checks intact."""
    compiler = numba.njit(cache=True, nogil=True, **_SETTINGS)
    # Numba notices edits only to a kernel's own file, so the folder is named after every source it can call.
    users_folder, config.CACHE_DIR = config.CACHE_DIR, str(CACHE / "kernels" / _digest(function.__module__))
    try:
        return compiler(function)
    finally:
        config.CACHE_DIR = users_folder


@cache
def _digest(name: str) -> str:
    """A hash of a module's source and of the modules whose kernels it imports by name."""
    module = sys.modules[name]
    called = sorted({value.__module__ for value in vars(module).values() if is_jitted(value)} - {name})
    source = Path(str(module.__file__)).read_bytes()
    return hashlib.sha256(source + "".join(map(_digest, called)).encode()).hexdigest()[:16]
