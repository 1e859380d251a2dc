"""Other processes compile ahead of a first plan."""

import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tempopt_ros import Planner, Robot, precompile
from tempopt_ros.cores import cores

PATIENCE = 120  # s
ONE_KERNEL = """
import sys
import numpy as np
from tempopt_ros.collision import topology

topology._first_alike(np.zeros((1, 2), np.int64))
sys.stdin.readline()
topology._components(1, np.zeros(1, np.int64), np.zeros(1, np.int64))
print(len(topology._components.stats.cache_hits))
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_free(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_the_listed_types_are_those_that_the_warm_up_uses(tmp_path):
    subprocess.run([sys.executable, Path(__file__).with_name("signatures.py"), tmp_path / "list"], check=True)
    assert (tmp_path / "list").read_text() == precompile.SIGNATURES.read_text(), "run python test/signatures.py"


def test_the_listed_types_are_read_back_as_numba_has_them():
    Planner(Robot.demo()).warm_up()
    used = [(signature, resolve_name(name).signatures) for name, signature in precompile.signatures()]
    assert sum(signature in known for signature, known in used) > 50
    assert all(signature in known for signature, known in used if known)  # with cached spheres, a few are not called


@pytest.mark.skipif(cores() == 1, reason="one core compiles alone")
def test_workers_compile_what_is_needed_next_and_end_with_their_parent(tmp_path):
    cache, environment = tmp_path / "tempopt_ros", os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", ONE_KERNEL], env=environment, **pipes) as parent:
        assert eventually(lambda: list(cache.rglob("*_components*.nbc")))
        assert not is_free(cache / "precompile.lock")
        assert parent.communicate("\n")[0].strip() == "1"
    assert eventually(lambda: is_free(cache / "precompile.lock"))
    assert len(list(cache.rglob("*.nbc"))) < len(precompile.signatures()) / 2
