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

WARM_UP = "from tempopt_ros import Planner, Robot; Planner(Robot.demo()).warm_up()"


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
    with TemporaryDirectory() as folder:
        for name, arguments in {"`tempopt plan`": plan, "`tempopt plan --no-plot`": [*plan, "--no-plot"]}.items():
            seconds = [_wall_time(arguments, folder) for _ in range(1 + reference.count(5))][1:]
            yield {"Command": name, "Cache": "warm", "Median, s": np.median(seconds), "Slowest, s": max(seconds)}
        if not reference.quick:
            seconds = _wall_time([sys.executable, "-c", WARM_UP], folder, XDG_CACHE_HOME=folder)
            yield {"Command": "Compiling every kernel", "Cache": "empty", "Median, s": seconds}


def _wall_time(arguments: list, folder: str, **variables: str) -> float:
    started = time.monotonic()
    subprocess.run(arguments, cwd=folder, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started
