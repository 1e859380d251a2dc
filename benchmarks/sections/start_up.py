"""What a user waits for before the first plan."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from benchmarks.measure import Row, timed
from benchmarks.reference import ROOT, Reference
from benchmarks.sections.pose_goals import VENDORS
from tempopt_ros import Planner, Robot, compiled

FIRST_RELEASE = "042a707"
PLANNER = "from tempopt_ros import *; planner = Planner(Robot.demo())"
FIRST_CALLS = {
    "A first plan, to a pose": "planner.plan(planner.robot.home, PoseGoal((0.45, 0.3, 0.3), (0, 1, 0, 0)))",
    "`warm_up()`": "planner.warm_up()",
}


def models(reference: Reference) -> Iterator[Row]:
    for name in ("panda", "gen3") if reference.quick else ("panda", *VENDORS):
        row: Row = {"Arm": name}
        with TemporaryDirectory() as folder, patch.object(compiled, "CACHE", Path(folder)):
            for column in ("First build, s", "From the cache, s"):
                robot, row["Loading the files, s"] = timed(partial(Robot.from_urdf, **reference.files(name)))
                row[column] = timed(Planner(robot).scene.world)[1]
        yield row


def command(reference: Reference) -> Iterator[Row]:
    plan = [Path(sys.executable).with_name("tempopt"), "plan", ROOT / "examples" / "problem.yaml"]
    commands = {
        "`tempopt plan`": plan,
        "`tempopt plan --no-plot`": [*plan, "--no-plot"],
        "Importing NumPy and numba": [sys.executable, "-c", "import numpy, numba"],
    }
    with TemporaryDirectory() as folder:
        for name, arguments in commands.items():
            seconds = [_wall_time(arguments, folder) for _ in range(1 + reference.count(5))][1:]
            yield {"Command": name, "Cache": "warm", "Time, s": np.median(seconds)}
    if reference.quick:
        return
    with TemporaryDirectory() as release:
        trees = {"Time, s": str(ROOT)}
        if subprocess.run(f"git archive {FIRST_RELEASE} | tar x -C {release}", shell=True, cwd=ROOT).returncode == 0:
            trees["Release 0.1.0, s"] = release  # a shallow clone lacks it
        for name, call in FIRST_CALLS.items():
            times = {column: _cold_time(f"{PLANNER}; {call}", tree) for column, tree in trees.items()}
            yield {"Command": name, "Cache": "empty", **times}


def _cold_time(program: str, tree: str) -> float:
    with TemporaryDirectory() as cache:
        return _wall_time([sys.executable, "-c", program], tree, XDG_CACHE_HOME=cache)


def _wall_time(arguments: list, folder: str, **variables: str) -> float:
    started = time.monotonic()
    subprocess.run(arguments, cwd=folder, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started
