"""Timing a given path on the Panda, beside toppra."""

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import CubicSpline

from benchmarks.measure import OURS, Results, Row, judge, race
from benchmarks.peers.toppra import Toppra
from benchmarks.reference import Reference, points


def retime(reference: Reference) -> Iterator[Row]:
    arm = reference.arm()
    toppra, corners = Toppra(arm.referee), [points(problem) for problem in reference.problems("via")]
    curves = [CubicSpline(np.linspace(0, 1, len(path)), path, bc_type="clamped") for path in corners]
    ten, dense = ([curve(np.linspace(0, 1, count)) for curve in curves] for count in (10, 1000))
    cases = [("5", corners, 0.01), ("5", corners, 0.1), ("10", ten, 0.01), ("1,000", dense, 0.01)]
    for count, paths, deviation in cases:
        planners = {
            OURS: lambda p: arm.planner.retime(p["path"], p["deviation"]),
            "toppra": lambda p: (
                toppra.along(p["path"], p["deviation"]) if len(p["path"]) <= 10 else toppra.through(p["path"])
            ),
        }
        problems = [{"path": path, "deviation": deviation} for path in paths if _is_free(arm.referee, path)]
        ours, peer = race(problems, planners)
        judge(reference, arm.referee, ours, peer)
        for result in (ours, peer):
            extra = {"Duration / toppra": result.duration_over(peer), "Worst deviation": _deviation(result)}
            yield {"Points": count, "Deviation": deviation, "Planner": result.name} | result.row() | extra


def _is_free(referee: object, path: np.ndarray) -> bool:
    """A path that leaves the joints' ranges or collides has no valid timing."""
    postures = np.linspace(path[:-1], path[1:], 1000 // len(path) + 1).reshape(-1, path.shape[1])
    return ((referee.lower <= path) & (path <= referee.upper)).all() and referee.first_contact(postures) is None


def _deviation(results: Results) -> float:
    """The furthest that any motion's points get from its polyline."""
    worst = 0.0
    for problem, motion in results.solved:
        times = np.linspace(0, motion.duration, 300)
        postures = motion.at(times).position if hasattr(motion, "at") else np.asarray(motion.positions)
        offsets, ways = postures[:, None] - problem["path"][:-1], np.diff(problem["path"], axis=0)
        shares = ((offsets * ways).sum(axis=2) / (ways * ways).sum(axis=1)).clip(0, 1)
        worst = max(worst, np.linalg.norm(offsets - shares[..., None] * ways, axis=2).min(axis=1).max())
    return worst
