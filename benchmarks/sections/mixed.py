"""Requests of every kind that are known to be feasible, on seven arms."""

import multiprocessing
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.contact import spaced, touches
from benchmarks.measure import Row, timed
from benchmarks.reference import ROOT, Reference
from tempopt_ros import PlanningError

sys.path.append(str(ROOT / "test"))  # the requests and their independent checks are the tests'

SETS = {"Mixed": 5000, "Obstacles at 2 mm": 1000}
_ARMS: list[Any] = []  # what the forked workers inherit


def mixed(reference: Reference) -> Iterator[Row]:
    from arms import VENDORS

    _ARMS[:] = map(reference.arm, VENDORS)
    for arm in _ARMS:
        arm.planner.scene.world()
    for is_tight, (name, full) in enumerate(SETS.items()):
        seeds = [(1_000_000 * (reference.seed + 1) + number, is_tight) for number in range(reference.count(full))]
        with multiprocessing.get_context("fork").Pool() as pool:
            outcomes, seconds, causes = zip(*pool.starmap(_outcome, seeds, chunksize=10), strict=True)
        for (seed, _), outcome, cause in zip(seeds, outcomes, causes, strict=True):
            if cause:
                print(f"  {outcome}, {name.lower()}, seed {seed}: {cause}")
                reference.faults += [f"{name}, seed {seed}: {cause}"] * (outcome == "With a fault")
        counts = Counter(outcomes)
        failures = {heading: counts[heading] for heading in ("Refused", "Fell back", "With a fault")}
        times = dict(zip(("Median, ms", "p95, ms"), 1000 * np.percentile(seconds, [50, 95]), strict=True))
        yield {"Set": name, "Requests": len(seeds)} | failures | times


def _outcome(seed: int, is_tight: bool) -> tuple[str, float, str]:
    """The heading under which a request counts, its planning time, and what went wrong."""
    import witnesses

    arm = _ARMS[seed % len(_ARMS)]
    case = witnesses.random_case(arm.planner.robot, seed, is_tight)
    motion, seconds = timed(case.plan, arm.planner)
    if isinstance(motion, PlanningError):
        return "Refused", seconds, str(motion)
    faults = witnesses.faults(arm.planner.robot, case, motion)
    if touches(arm.referee, spaced(motion), list(case.obstacles.values())):
        faults.append("contact")
    if faults:
        return "With a fault", seconds, ", ".join(faults)
    fallback = next((note for note in motion.notes if note.startswith("the optimiser failed")), "")
    return "Fell back" if fallback else "Planned", seconds, fallback
