"""What a proved distance from the obstacles costs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks.measure import Row, judge, race
from benchmarks.reference import Arm, Problem, Reference

PADDINGS = 0.0, 0.01, 0.02  # m
GIVE, PRECISION = 1e-4, 1e-5  # m: by which a motion may be closer than an end, and to which that end is measured
STRIDE = 2  # between the problems that are used, as the referee is slow


def padding(reference: Reference) -> Iterator[Row]:
    arm = reference.arm()
    problems = reference.among_obstacles("panda")[::STRIDE]
    planners = {f"{1000 * each:g}": _padded(arm, each).plan for each in PADDINGS}
    results = race(problems, planners, lambda problem: arm.set_obstacles(problem["obstacles"]))
    for distance, result in zip(PADDINGS, results, strict=True):
        row: Row = {"Padding, mm": result.name, "With a closer end": None}
        if distance:
            result.problems = [each | {"padding": _promised(arm.referee, each, distance)} for each in problems]
            row["With a closer end"] = sum(problem["padding"] < distance for problem in result.problems)
            judge(reference, arm.referee, result)
        stops = sum(bool(answer.notes) for _, answer in result.solved)
        yield row | result.row() | {"Duration / without": result.duration_over(results[0]), "Slow fallbacks": stops}


def _padded(arm: Arm, distance: float) -> Arm:
    """It shares the scene."""
    planner = arm.planner.with_tracking(None)
    planner.options = replace(planner.options, padding=distance)
    return Arm(planner, arm.referee)


def _promised(referee: Any, problem: Problem, distance: float) -> float:
    """The padding, or what is kept instead if the referee finds the start or the goal closer."""

    def is_within(margin: float) -> bool:
        ends = [problem["start"], problem["goal"]]
        return referee.first_contact(ends, problem["obstacles"], padding=margin) is not None

    if not is_within(distance):
        return distance
    free, blocked = 0.0, distance
    while blocked - free > PRECISION:
        middle = (free + blocked) / 2
        free, blocked = (free, middle) if is_within(middle) else (middle, blocked)
    return max(free - GIVE, 0.0)
