"""Requests that are only made freer, or planned again from their own motion, should not come out longer."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.measure import Row
from benchmarks.reference import ROOT, Reference
from tempopt_ros import Robot

sys.path.append(str(ROOT / "test"))  # the requests are the tests'
import freedoms

ARMS = "panda", "ur5e", "iiwa14", "ur3e", "gen3"
REQUESTS = 2000
TIMEOUT = 2.0  # s, which each random goal that is walled off takes


def _freer(pair: Callable, robot: Robot, seed: int) -> float:
    return freedoms.lengthening(*pair(robot, seed))


WAYS = {
    **{pair.__name__.replace("_", " ").capitalize(): partial(_freer, pair) for pair in freedoms.FREEDOMS},
    "`plan` from its own motion": partial(freedoms.lengthening_again, by_replan=False),
    "`replan` from its own motion": partial(freedoms.lengthening_again, by_replan=True),
}
_ROBOTS: list[Robot] = []  # what the forked workers inherit


def consistency(reference: Reference) -> Iterator[Row]:
    """Nothing is timed, so it uses every core."""
    _ROBOTS[:] = [Robot.from_urdf(**reference.files(name)) for name in ARMS]
    freedoms.TIMEOUT = TIMEOUT
    seeds = REQUESTS * reference.seed + np.arange(reference.count(REQUESTS))
    with multiprocessing.get_context("fork").Pool() as pool:
        table = np.array(pool.map(_ratios, seeds.tolist(), chunksize=10))
    for way, column in zip(WAYS, table.T, strict=True):
        ratios = column[~np.isnan(column)]
        solved = ratios[np.isfinite(ratios)]
        yield {
            "Freedom": way,
            "Requests": len(ratios),
            "Over 10% longer or refused, %": 100 * np.mean(ratios > freedoms.MUCH_LONGER),
            "Refused": len(ratios) - len(solved),
            "Median ratio": np.median(solved),
            "Worst ratio": solved.max(),
        }


def _ratios(seed: int) -> list[float]:
    return [way(_ROBOTS[seed % len(_ROBOTS)], seed) for way in WAYS.values()]
