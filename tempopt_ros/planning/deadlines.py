"""The refusal of a request for lack of time: the first goal that cannot be on time, and a time that it can keep."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.problem import Problem, Segment, Source, copy_with

MARGINS = 1.001, 1.01, 1.05, 1.25  # times the shortest motion, tried in turn until that time can be asked for
DECIMALS = 3  # of a second

# The problem with the alternatives that are taken, and its motion; or None if none is found.
Attempt = Callable[[Problem], tuple[Problem, Trajectory] | None]


def late_refusal(problem: Problem, chosen: Problem, attempt: Attempt) -> PlanningError | None:
    """`chosen` has alternatives that work without deadlines. None if no deadline proves too early."""
    segments = chosen.segments

    def up_to(index: int) -> Problem:
        """Without the times of the later goals."""
        later = {segment.source.number for segment in segments[index + 1 :]} - {segments[index].source.number}
        untimed = problem.with_each(lambda each: with_time(each, None) if each.source.number in later else each)
        return replace(untimed, duration=None) if later else untimed

    def due_at(asked: Problem, time: float | None) -> Problem:
        if is_duration:
            return replace(asked, duration=time)
        window = time if earliest == latest or time is None else (earliest, time)
        return asked.with_each(lambda each: with_time(each, window) if _role(each) == _role(late) else each)

    due = [index for index, (_, latest) in enumerate(chosen.windows) if latest < math.inf]
    index = due[bisect_left(due[:-1], True, key=lambda index: not attempt(up_to(index)))]
    late, (earliest, latest) = segments[index], chosen.windows[index]
    if is_duration := late is segments[-1] and problem.duration is not None:
        latest = cast(float, problem.duration)
        cause = f"a duration of {latest:g} s is too short"
    else:
        cause = f"{late.name} cannot be reached by {latest:g} s"

    if found := attempt(due_at(up_to(index), None)):
        solved, quickest = found
        arrivals = [*quickest.via_times, quickest.duration - solved.segments[-1].goal.dwell]
        times = {_role(each): arrival for each, arrival in zip(solved.segments, arrivals, strict=True)}
        shortest = quickest.duration if is_duration else times.get(_role(late), latest)
        if shortest < latest:
            return None
        offers = (math.ceil(shortest * margin * 10**DECIMALS) / 10**DECIMALS for margin in MARGINS)
        if enough := next((time for time in offers if attempt(due_at(up_to(index), time))), None):
            cause += f": the shortest found is {enough:.10g} s"
            if late is not segments[-1] and not attempt(due_at(problem, enough)):
                cause += ", and a later goal then needs more time too"
    return PlanningError(Code.TOO_LITTLE_TIME, cause)


def _role(segment: Segment) -> tuple[Source, bool, float]:
    """Meeting a moving target, settling on it and dwelling there have one source, and only one of them has its time."""
    return segment.source, segment.settles, segment.follows


def has_deadline(problem: Problem) -> bool:
    return any(latest < math.inf for _, latest in problem.windows)


def with_time(segment: Segment, time: float | tuple[float, float] | None) -> Segment:
    return copy_with(segment, goal=copy_with(segment.goal, time=time))


def without_times(problem: Problem) -> Problem:
    return replace(problem.with_each(lambda segment: with_time(segment, None)), duration=None)
