"""The refusal of a moving target that the arm sets out too late for, with the latest start that would do."""

import math
from collections.abc import Callable
from dataclasses import replace

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.search.beam import find_routes
from tempopt_ros.planning.search.meetings import time_in_reach
from tempopt_ros.problem import Problem, copy_with, segments_in

HEAD_STARTS = 2.0, 20.0, 200.0  # s before the first target comes within reach, tried until one is enough
RESOLUTION = 0.02  # s to which the latest start is found
TRIES = 7  # at planning, each from twice as far before the latest start that the search allows
_NOT_FOR_LATENESS = Code.INVALID_REQUEST, Code.INVALID_START, Code.UNKNOWN_FRAME, Code.TIMEOUT, Code.PREEMPTED


def with_latest_start(
    refusal: PlanningError, problem: Problem, budget: Budget, solve: Callable[[Problem, Budget], object]
) -> PlanningError:
    """The refusal as it is, unless an earlier start succeeds. The one that it names has been planned and verified."""
    if refusal.code in _NOT_FOR_LATENESS:
        return refusal
    moving = [each for each in segments_in(problem.steps) if each.velocity is not None and each.goal.has_velocity]
    try:
        if _succeeds(find_routes, problem, problem.start_time, budget):
            if refusal.code == Code.TOO_LITTLE_TIME:  # a deadline, which it already says how to meet
                return refusal
            latest, cause = problem.start_time, str(refusal)
        else:
            enters = min(problem.start_time, *(time_in_reach(each)[0] for each in moving))
            latest, cause = _latest(problem, enters, budget), "the target leaves the workspace before it can be met"
        for attempt in range(TRIES if latest > -math.inf else 0):
            start = math.floor((latest - problem.lead - RESOLUTION * 2**attempt) * 100) / 100
            if _succeeds(solve, problem, start + problem.lead, budget):
                advice = f"the latest start_time that would do is {start:.2f} s"
                return PlanningError(Code.TOO_LITTLE_TIME, f"{cause}; {advice}", refusal.involved)
    except PlanningError as error:
        return error if error.code == Code.PREEMPTED else refusal
    return refusal


def _latest(problem: Problem, enters: float, budget: Budget) -> float:
    """The latest start for which the search finds a route, by bisection."""
    starts = (enters - head_start for head_start in HEAD_STARTS)
    early = next((start for start in starts if _succeeds(find_routes, problem, start, budget)), -math.inf)
    late = problem.start_time
    while math.inf > late - early > RESOLUTION:
        middle = (early + late) / 2
        early, late = (middle, late) if _succeeds(find_routes, problem, middle, budget) else (early, middle)
    return early


def _succeeds(solve: Callable[[Problem, Budget], object], problem: Problem, start: float, budget: Budget) -> bool:
    cell = problem.cell.since(start - problem.lead)
    sooner = replace(problem, cell=cell, start_time=start, earlier=None)
    try:
        solve(sooner.with_each(lambda segment: copy_with(segment, cell=cell)), budget)
    except PlanningError as refusal:
        if refusal.code in (Code.TIMEOUT, Code.PREEMPTED):
            raise
        return False
    return True
