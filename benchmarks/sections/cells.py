"""Whole tasks: a pallet, a bin seen by a depth camera, and random picks and places among obstacles."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.measure import Results, Row, judge, race, timed
from benchmarks.reference import ROOT, Problem, Reference, box
from tempopt_ros import Grip, Pick, Place, Planner, Release, Shift, Trajectory
from tempopt_ros.constraints.configuration import sides_of
from tempopt_ros.model.splicing import section

sys.path.append(str(ROOT / "test"))  # the cells, and the account of where each box is, are the tests'

BOXES = 24
PATIENCE = 60.0  # s of timeout


def pallet(reference: Reference) -> Iterator[Row]:
    import workcells

    arm = reference.arm("ur5e")
    cell = workcells.pallet(arm.planner.robot, reference.count(BOXES), reference.seed)
    planner = _warm(cell)
    (whole,) = race([{}], {"whole pallet": lambda _: planner.plan(cell.start, cell.steps)})
    _judge(reference, arm.referee, whole, [cell])
    (motion,) = whole.answers
    sides = sides_of(planner.robot, motion.positions)
    flips = int(((sides.min(axis=0) < 0) & (sides.max(axis=0) > 0)).sum())

    # Each cycle from the same start and scene: as one request, and as its moves one by one.
    cycles, moves, start = Results("each cycle", []), Results("each move", []), cell.start
    for pick, place in zip(cell.steps[::2], cell.steps[1::2], strict=True):
        cycle, seconds = timed(planner.plan, start, [pick, place])
        apart, seconds_apart = timed(_one_by_one, planner, start, pick, place, cycle.choices)
        for results, duration, spent in (cycles, cycle.duration, seconds), (moves, apart, seconds_apart):
            results.answers.append(duration)
            results.seconds.append(spent)
        planner.scene.apply(cycle)
        start = cycle.positions[-1]
    for results in moves, cycles, whole:
        duration = results.durations.sum()
        yield {
            "One request for": results.name,
            "Planning, ms": 1000 * sum(results.seconds),
            "Duration, s": duration,
            "Duration / each move": duration / moves.durations.sum(),
            "Worst cycle / each move": (cycles.durations / moves.durations).max() if results is cycles else None,
            "With a fault": results.faults,
            "Changes of configuration": flips if results is whole else None,
        }


def _one_by_one(planner: Planner, start: Any, pick: Pick, place: Place, choices: tuple[int, ...]) -> float:
    """The duration of a cycle's six moves, each from rest to rest."""
    grasp, slot = pick.grasps[choices[0]], replace(place.poses[choices[1]], link=place.name)
    moves = [
        replace(grasp, position=np.add(grasp.position, (0, 0, pick.approach))),
        [replace(grasp, line=True, touch=[pick.name]), Grip(pick.name)],
        Shift((0, 0, pick.lift)),
        replace(slot, position=np.add(slot.position, (0, 0, place.approach))),
        [replace(slot, line=True), Release(place.name)],
        Shift((0, 0, place.retreat)),
    ]
    apart, duration = Planner(planner.robot, timeout=PATIENCE), 0.0
    apart.scene = planner.scene.fork()
    for move in moves:
        motion = apart.plan(start, move)
        apart.scene.apply(motion)
        start, duration = motion.positions[-1], duration + motion.duration
    return duration


def grasps(reference: Reference) -> Iterator[Row]:
    import workcells

    arm = reference.arm("fr3")
    cells = [workcells.bin_of_parts(arm.planner.robot, 1000 * reference.seed + n) for n in range(reference.count(10))]
    problems: list[Problem] = [{"cell": cell} for cell in cells]

    def prepare(problem: Problem) -> None:
        arm.planner = _warm(problem["cell"])

    def at_once(problem: Problem) -> Trajectory:
        return arm.planner.plan(problem["cell"].start, problem["cell"].steps)

    def each_in_turn(problem: Problem) -> Trajectory:
        pick, *rest = problem["cell"].steps
        tries = [
            timed(arm.planner.plan, problem["cell"].start, [replace(pick, grasps=[each]), *rest])
            for each in pick.grasps
        ]
        problem["possible"] = [motion for motion, _ in tries if isinstance(motion, Trajectory)]
        return min(problem["possible"], key=lambda motion: motion.duration)

    ours, loop = race(problems, {"All 50 grasps at once": at_once, "Each grasp in turn": each_in_turn}, prepare)
    _judge(reference, arm.referee, ours, cells)
    possible = {"Possible grasps": float(np.median([len(problem["possible"]) for problem in problems]))}
    for results in ours, loop:
        ratios = {
            "Time / at once": sum(results.seconds) / sum(ours.seconds),
            "Duration / best": results.duration_over(loop),
            "Worst duration / best": float(np.nanmax(results.durations / loop.durations)),
        }
        yield {"Request": results.name} | results.row() | possible | ratios


def random_tasks(reference: Reference) -> Iterator[Row]:
    import workcells

    for name in "ur5e", "panda":
        arm = reference.arm(name)
        robot = arm.planner.robot
        cells = [workcells.random_task(robot, 10_000 * reference.seed + n) for n in range(reference.count(250))]
        problems = [{"cell": cell, "planner": cell.planner()} for cell in cells]
        plan = {name: lambda problem: problem["planner"].plan(problem["cell"].start, problem["cell"].steps)}
        (results,) = race(problems, plan, lambda problem: problem["planner"].warm_up())
        _judge(reference, arm.referee, results, cells)
        yield {"Arm": name} | results.row()


def _warm(cell: Any) -> Planner:
    planner = cell.planner(timeout=PATIENCE)
    planner.warm_up()
    return planner


def _judge(reference: Reference, referee: Any, results: Results, cells: list[Any]) -> None:
    """A cycle at a time, as the referee's work grows with the product of the duration and the boxes' places."""
    parts = Results(results.name, [])
    for number, (cell, motion) in enumerate(zip(cells, results.answers, strict=True)):
        if motion is None:
            continue
        history = list(cell.history(motion))
        releases = [time for time, kind, _ in motion.events if kind == "release"]
        for begin, end in pairwise(sorted({0.0, *releases[:-1], motion.duration})):
            parts.problems.append(
                {"id": f"{number} from {begin:.2f} s", "obstacles": _obstacles(cell, history, begin, end)}
            )
            parts.answers.append(section(motion, begin, end))
    judge(reference, referee, parts)
    results.faults = parts.faults


def _obstacles(cell: Any, history: list[tuple], begin: float, end: float) -> list[dict]:
    """As the referee takes them, for a part of a motion. The cup is held throughout."""
    held = {"link": cell.arm.tip}
    obstacles = [
        box(shape.size, shape.position, shape.orientation)
        | {"from": since - begin, "until": until - begin, "mass": shape.mass}
        | (held if is_held else {})
        for _, shape, is_held, since, until in history
        if since < end and until > begin
    ]
    if cell.cup:
        cup = cell.tool.shape
        obstacles.append(
            {
                "type": "cylinder",
                "radius": cup.radius,
                "height": cup.height,
                "position": cup.position,
                "mass": cell.tool.mass,
            }
            | held
        )
    return obstacles
