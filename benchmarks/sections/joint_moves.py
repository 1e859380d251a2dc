"""Joint goals on the Panda in an empty scene."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.measure import OURS, Results, Row, judge, race
from benchmarks.peers.fatrop import Fatrop
from benchmarks.peers.toppra import Toppra
from benchmarks.reference import Arm, Problem, Reference, points
from tempopt_ros import JointGoal, Trajectory


def free(reference: Reference) -> Iterator[Row]:
    results = _against_peers(reference, reference.arm(), reference.problems("free"), repeats=3)
    reference.plotted["Joint moves"] = results
    return _rows(results)


def via(reference: Reference) -> Iterator[Row]:
    results = _against_peers(reference, reference.arm(), reference.problems("via"), repeats=3)
    reference.plotted["Three via points"] = results
    return _rows(results)


def fresh(reference: Reference) -> Iterator[Row]:
    arm, random = reference.arm(), reference.random()
    for vias, count in ((0, 50), (3, 20)):
        problems = [arm.random_problem(random, vias) for _ in range(reference.count(count))]
        yield from ({"Via points": vias} | row for row in _rows(_against_peers(reference, arm, problems)))


def moving(reference: Reference) -> Iterator[Row]:
    arm, random, problems = reference.arm(), reference.random(), []
    limits = arm.referee
    while len(problems) < reference.count(100):
        problem = arm.random_problem(random)
        v, a = random.uniform(-1, 1, (2, 7)) * [0.7 * limits.velocity, 0.5 * limits.acceleration]
        coasting = problem["start"] + np.outer(np.linspace(0, 0.25, 10), v)  # for longer than braking takes
        if ((limits.lower < coasting) & (coasting < limits.upper)).all() and limits.first_contact(coasting) is None:
            problems.append(problem | {"v": v, "a": a})

    def plan(p: Problem) -> Trajectory:
        return arm.planner.plan(p["start"], JointGoal(p["goal"]), start_velocity=p["v"], start_acceleration=p["a"])

    results = race(problems, {OURS: plan, "Ruckig": lambda p: reference.ruckig.move(*points(p), p["v"], p["a"])})
    judge(reference, arm.referee, results[0])
    for result in results:
        yield {"Planner": result.name} | result.row() | {"Duration / Ruckig": result.duration_over(results[1])}


def many_vias(reference: Reference) -> Iterator[Row]:
    arm, random = reference.arm(), reference.random()
    walks = [_walk(arm, random, 200) for _ in range(2 if reference.quick else 5)]
    counts = (20, 200)
    planners = {f"{n} via points": lambda p, n=n: arm.plan(_part(p["walk"], n)) for n in counts}
    bounds = {f"Ruckig {n}": lambda p, n=n: reference.ruckig.stop_at_each(p["walk"][: n + 2]) for n in counts}
    few, many, *stopping = race([{"walk": walk} for walk in walks], planners | bounds)
    judge(reference, arm.referee, few, many)
    for result, bound in zip((few, many), stopping, strict=True):
        ratios = {"Time / 20": result.ms() / few.ms(), "Duration / stopping at each": result.duration_over(bound)}
        yield {"Request": result.name} | result.row() | ratios


def _walk(arm: Arm, random: np.random.Generator, vias: int) -> np.ndarray:
    """Steps of up to 0.4 rad in each joint, along lines that are free."""
    walk, limits = [arm.random_problem(random)["start"]], arm.referee
    while len(walk) < vias + 2:
        step = np.clip(walk[-1] + random.uniform(-0.4, 0.4, 7), limits.lower + 0.05, limits.upper - 0.05)
        if limits.first_contact(np.linspace(walk[-1], step, 10)) is None:
            walk.append(step)
    return np.array(walk)


def _part(walk: np.ndarray, vias: int) -> Problem:
    return {"start": walk[0], "vias": walk[1 : vias + 1], "goal": walk[vias + 1]}


def _against_peers(reference: Reference, arm: Arm, problems: Sequence[Problem], repeats: int = 1) -> list[Results]:
    stretches = len(points(problems[0])) - 1
    fatrop, toppra = Fatrop(arm.referee, stretches), Toppra(arm.referee)
    peers = {"Fatrop": fatrop.through, "toppra": toppra.through, "Ruckig": reference.ruckig.stop_at_each}
    problems = [problem | {"points": points(problem)} for problem in problems]
    planners = {OURS: arm.plan} | {name: lambda p, peer=peer: peer(p["points"]) for name, peer in peers.items()}
    results = race(problems, planners, repeats=repeats)
    judge(reference, arm.referee, *results[:3])
    return results


def _rows(results: Sequence[Results]) -> Iterator[Row]:
    ours, *_, ruckig = results
    for result in results:
        ratios = {"Time / ours": result.ms() / ours.ms(), "Duration / Ruckig": result.duration_over(ruckig)}
        yield (
            {"Planner": result.name}
            | result.row()
            | ratios
            | {"Travel / line": _travel(ours) if result is ours else None}
        )


def _travel(results: Results) -> float:
    """The median length of the path in joint space, over that of the straight lines between the points."""

    def length(postures: np.ndarray) -> float:
        return np.linalg.norm(np.diff(postures, axis=0), axis=1).sum()

    paths = [(problem, motion.at(np.linspace(0, motion.duration, 1000)).position) for problem, motion in results.solved]
    return float(np.median([length(path) / length(points(problem)) for problem, path in paths]))
