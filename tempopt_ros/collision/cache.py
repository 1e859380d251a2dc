"""Arrays that are slow to derive, kept on disk under a hash of all that they were derived from."""

import hashlib
import os
import sys
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from tempopt_ros import compiled

Arrays = tuple[NDArray[Any], ...]


def cached(make: Callable[[], Arrays], sources: Iterable[NDArray[Any]]) -> Arrays:
    """What `make` returns. A file that is damaged or cannot be written only costs the time to make it again."""
    digest = hashlib.sha256(_code())
    for source in sources:
        digest.update(repr(source.shape).encode())
        digest.update(source.ravel().view(np.uint8).data)
    key = digest.hexdigest()
    path = compiled.CACHE / "collision" / f"{key}.npz"
    compiled.mark_used(path)
    with suppress(Exception):  # damage can raise nearly anything
        return _read(path, key)
    arrays = make()
    with suppress(OSError):
        _write(path, key, arrays)
    return arrays


def _read(path: Path, key: str) -> Arrays:
    with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as stored:
        label, count = stored["label"]
        if archive.testzip() or label != key:
            raise ValueError("damaged")
        return tuple(stored[f"arr_{index}"] for index in range(int(count)))


def _write(path: Path, key: str, arrays: Arrays) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, delete=False) as file:
        try:
            np.savez(file, *arrays, label=[key, str(len(arrays))])
            file.flush()
            os.replace(file.name, path)  # noqa: PTH105
        finally:
            Path(file.name).unlink(missing_ok=True)


@cache
def _code() -> bytes:
    """Changes whenever the kernels behind `make` must be compiled anew, so that the warm-up reaches them."""
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(compiled.__file__)]
    install = repr((__file__, sys.version, numba.__version__)).encode()
    return hashlib.sha256(install + b"".join(path.read_bytes() for path in sources)).digest()
