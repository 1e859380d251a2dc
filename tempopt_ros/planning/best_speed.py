"""The refusal of a speed that cannot be held, with the highest that can."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tempopt_ros.constraints.follow import AlongContour
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.planning.legs import Leg
from tempopt_ros.problem import Problem, Segment
from tempopt_ros.verify.violation import Check, Violation

STEP = 1.3  # the factor by which the speed is changed, until one succeeds and one fails
CLOSE_ENOUGH = 1.1  # and between those two, at which the search ends
MOST_TRIES = 8
FIGURES = 2  # of the speeds that are tried, so that the one in the message is exactly the one that succeeded


def speed_refusal(
    problem: Problem, legs: Sequence[Leg], violation: Violation, succeeds: Callable[[Problem], bool]
) -> PlanningError | None:
    """For a problem that failed along these legs. None if it has no speed, or if a lower one does not cure it."""
    paths = {leg.segment: leg.path for leg in legs if leg.path and leg.path.rule.speed}
    if not paths:
        return None
    asked = {segment: path.rule.speed or 0.0 for segment, path in paths.items()}
    limits = {segment: path.bottleneck for segment, path in paths.items()}
    worst = max(paths, key=lambda segment: asked[segment] / limits[segment].speed)
    limit = limits[worst]
    where = paths[worst].rule.contour.where(limit.place)
    refused = f"the path of {worst.name} cannot be followed at {asked[worst]:g} m/s"
    cause = f": {violation}" if violation.check is Check.TRACKING else f" {where}, because of {limit.cause}"

    def speeds_with(speed: float) -> dict[int, float]:
        """The other paths get as near to their own limits."""
        share = speed / limit.speed
        lowered = {each.source.number: min(_rounded(share * limits[each].speed), asked[each]) for each in paths}
        return lowered | {worst.source.number: speed}

    def is_possible(speed: float) -> bool:
        return succeeds(problem.with_each(partial(_with_speed, speeds_with(speed))))

    if not (best := _highest(is_possible, limit.speed, asked[worst])):
        return None
    message = f"{refused}{cause}; the best possible is {best:g} m/s"
    for each in paths:
        if each is not worst and (speed := speeds_with(best)[each.source.number]) < asked[each]:
            message += f", with {speed:g} m/s for {each.name}"
    return PlanningError(Code.LIMIT_EXCEEDED, message)


def _highest(is_possible: Callable[[float], bool], estimate: float, impossible: float) -> float:
    """About the highest speed that is possible, or zero if none is found in the time."""
    possible = 0.0
    speed = min(estimate, impossible / CLOSE_ENOUGH)
    for _ in range(MOST_TRIES):
        speed = _rounded(speed)
        if not possible < speed < impossible or impossible < CLOSE_ENOUGH * possible:
            break
        try:
            possible, impossible = (speed, impossible) if is_possible(speed) else (possible, speed)
        except PlanningError as error:
            if error.code != Code.TIMEOUT:
                raise
            break
        speed = min(STEP * possible, math.sqrt(possible * impossible)) if possible else impossible / STEP
    return possible


def _rounded(speed: float) -> float:
    return float(f"{speed:.{FIGURES}g}")


def _with_speed(speeds: Mapping[int, float], segment: Segment) -> Segment:
    """`speeds` are by the numbers of the segments that get another."""
    if (speed := speeds.get(segment.source.number)) is None:
        return segment
    own = (replace(each, speed=speed) if isinstance(each, AlongContour) else each for each in segment.constraints)
    return replace(segment, constraints=tuple(own))
