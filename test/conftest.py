import importlib.util
from itertools import count
from pathlib import Path

import pytest

from tempopt_ros import clock

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture
def counted_time(monkeypatch):
    """A planner's timeout counts a millisecond for each look at the clock, so it ends alike on every machine."""
    looks = count()
    monkeypatch.setattr(clock, "now", lambda: next(looks) * 1e-3)


@pytest.fixture(scope="session")
def shared():
    """The folder of vendors' robots, benchmark problems and the referee, which is no part of this repository."""
    if not (SHARED / "referee.py").exists():
        pytest.skip("needs the reference robots and the referee in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def referee_module(shared):
    spec = importlib.util.spec_from_file_location("referee", shared / "referee.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
