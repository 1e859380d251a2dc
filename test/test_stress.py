import subprocess
import sys
from pathlib import Path

import pytest


def test_a_short_stress_run_answers_everything_and_sends_nothing_invalid():
    pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")
    command = [sys.executable, "-m", "benchmarks.stress", "--requests", "150", "--seed", "1", "--log"]
    assert subprocess.run(command, cwd=Path(__file__).parents[1]).returncode == 0
