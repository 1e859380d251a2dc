"""The bundled arm on random problems, beside whichever peers are installed. It needs no reference folder."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.measure import OURS, Row, judge, race
from benchmarks.random_scenes import blocked, scatter
from benchmarks.reference import Arm, Problem, Reference, points
from tempopt_ros.robot.robot import DEMO

Planners = Mapping[str, Callable[[Problem], Any]]


def bundled(reference: Reference) -> Iterator[Row]:
    arm, random = reference.arm("demo"), reference.random()
    for name, vias, count in ("Joint goals", 0, 50), ("Three via points", 3, 20):
        problems = [_in_the_open(arm, random, vias) for _ in range(reference.count(count))]
        yield from _rows(reference, arm, name, problems, _timing_peers(arm, vias + 1))

    problems = [blocked(arm, random, scatter(random), 1)[0] for _ in range(reference.count(100))]
    peers, scenes = {}, [arm.set_obstacles]
    if find_spec("roboplan"):
        from benchmarks.peers.roboplan import Roboplan

        roboplan = Roboplan(arm.referee, DEMO / "arm.urdf", DEMO / "arm.srdf", DEMO)
        peers["roboplan"] = lambda problem: roboplan.plan(*points(problem))
        scenes.append(roboplan.set_obstacles)
    yield from _rows(reference, arm, "Among obstacles", problems, peers, scenes)


def _in_the_open(arm: Arm, random: np.random.Generator, vias: int) -> Problem:
    """The straight lines are free, since these peers do not look for contact."""
    while True:
        corners = points(problem := arm.random_problem(random, vias))
        if arm.referee.first_contact(np.concatenate(np.linspace(corners[:-1], corners[1:], 50))) is None:
            return problem


def _timing_peers(arm: Arm, stretches: int) -> Planners:
    peers = {}
    if find_spec("casadi"):
        from benchmarks.peers.fatrop import Fatrop

        peers["Fatrop"] = Fatrop(arm.referee, stretches).through
    if find_spec("toppra"):
        from benchmarks.peers.toppra import Toppra

        peers["toppra"] = Toppra(arm.referee).through
    if find_spec("ruckig"):
        from benchmarks.peers.ruckig import Ruckig

        peers["Ruckig"] = Ruckig(arm.referee).stop_at_each
    return {name: lambda problem, peer=peer: peer(points(problem)) for name, peer in peers.items()}


def _rows(
    reference: Reference,
    arm: Arm,
    name: str,
    problems: Sequence[Problem],
    peers: Planners,
    scenes: Sequence[Callable[[Sequence[dict]], None]] = (),
) -> Iterator[Row]:
    results = race(problems, {OURS: arm.plan, **peers}, lambda own: [put(own["obstacles"]) for put in scenes])
    judge(reference, arm.referee, *(result for result in results if result.name != "Ruckig"))
    for result in results:
        ratios = {"Time / ours": result.ms() / results[0].ms(), "Duration / ours": result.duration_over(results[0])}
        yield {"Problems": name, "Planner": result.name} | result.row() | ratios
