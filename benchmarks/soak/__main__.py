"""Random library requests over all features and ten robots. It fails on a fault, an exception or growing memory."""

import argparse
import multiprocessing
import os
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.measure import memory_growth, resident_megabytes
from benchmarks.reference import Arm, Reference
from benchmarks.soak.kinds import KINDS, ROBOTS
from tempopt_ros import Code, PlanningError

VALID, REFUSED, FAULTY, RAISED = HEADINGS = "Valid", "Refused", "With a fault", "Other exception"
CHANCE = 3  # refusals of a kind that a short run may have beyond its share
CHUNK = 10  # requests that a worker takes at once
_ARMS: dict[str, Arm] = {}  # what the forked workers inherit


class Outcome(NamedTuple):
    seed: int
    kind: str
    robot: str
    heading: str
    cause: str
    worker: int
    megabytes: float


def attempt(seed: int) -> Outcome:
    """The seed decides all, so `--first SEED --requests 1` repeats a request."""
    random, shares = np.random.default_rng([seed, 0]), np.array([kind.share for kind in KINDS.values()])
    name = str(random.choice(list(KINDS), p=shares / shares.sum()))
    robot = str(random.choice(KINDS[name].robots))
    try:
        cause = ", ".join(KINDS[name].faults(_ARMS[robot], random))
        heading = FAULTY if cause else VALID
    except PlanningError as refusal:
        heading, cause = RAISED if refusal.code is Code.INTERNAL_ERROR else REFUSED, str(refusal)
    except Exception:
        heading, cause = RAISED, traceback.format_exc()
    return Outcome(seed, name, robot, heading, cause, os.getpid(), resident_megabytes(os.getpid()))


def summarise(outcomes: Iterable[Outcome], shown: Iterable[str]) -> tuple[str, bool]:
    """The report, and whether the run passed. Outcomes under the `shown` headings are printed as they come."""
    counts, memory = defaultdict[str, Counter](Counter), defaultdict[int, list](list)
    for each in outcomes:
        counts[each.kind][each.heading] += 1
        memory[each.worker].append(each.megabytes)
        if each.heading in shown:
            print(f"{each.heading}, seed {each.seed}, {each.kind} on {each.robot}: {each.cause}", flush=True)
    total = sum(counts.values(), Counter())
    ordered = {name: counts[name] for name in KINDS if name in counts} | {"All": total}
    rows = [{"Kind": name} | {heading: own[heading] for heading in HEADINGS} for name, own in ordered.items()]
    sizes, are_level = zip(*map(memory_growth, memory.values()), strict=True)
    text = f"{report.table(rows)}\n\nEach worker's memory in the second tenth and in the last: {'; '.join(sizes)}."
    are_solved = [own[VALID] + CHANCE >= KINDS[name].least_valid * own.total() for name, own in counts.items()]
    return text, all(are_level) and all(are_solved) and not (total[FAULTY] or total[RAISED])


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("folder", type=Path, help="with referee.py, bench/ and robots/")
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first request")
    parser.add_argument("--refusals", action="store_true", help="show these too")
    options = parser.parse_args()
    reference = Reference(options.folder.resolve())
    for name in ROBOTS:
        _ARMS[name] = reference.arm(name)
        _ARMS[name].planner.warm_up()
    seeds = range(options.first, options.first + options.requests)
    shown = [FAULTY, RAISED, *[REFUSED] * options.refusals]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        text, passed = summarise(pool.map(attempt, seeds, chunksize=CHUNK), shown)
    print(text, "passed" if passed else "FAILED", sep="\n")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
