"""From goals to routes: a posture for each goal, chosen so that the whole motion is quick."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.compiled import kernel
from tempopt_ros.errors import Array, Code, Indices, PlanningError
from tempopt_ros.goals import AnyOf, Goal, JointGoal, PoseGoal
from tempopt_ros.planning.candidates import check_goal_posture, for_search, out_of_reach, posture_batches, target_of
from tempopt_ros.planning.lines import ToolLine, trace_line
from tempopt_ros.planning.request import Request
from tempopt_ros.robot.pose_error import Target

MAX_VIA = 2000
BEAM = 4  # routes kept after each goal, and as many again for the alternatives of an AnyOf


class Stop(NamedTuple):
    """A goal and the posture chosen for it."""

    goal: JointGoal | PoseGoal
    choice: int
    posture: Array
    target: Target | None = None  # a pose goal in the root frame
    line: ToolLine | None = None


class Route(NamedTuple):
    estimate: float  # seconds, resting at each stop and ignoring obstacles
    stops: tuple[Stop, ...]

    @property
    def choices(self) -> tuple[int, ...]:
        return tuple(stop.choice for stop in self.stops)


def goal_name(index: int, count: int) -> str:
    return "the goal" if index == count - 1 else f"via point {index + 1}"


def find_routes(request: Request, goals: Sequence[Goal], effort: int = 0) -> list[Route]:
    """The quickest few routes through the goals, by a beam search. More `effort` tries other postures."""
    if len(goals) > MAX_VIA + 1:
        raise PlanningError(Code.INVALID_REQUEST, f"{len(goals) - 1} via points are too many; the most is {MAX_VIA}")
    routes = [Route(0.0, ())]
    for index, goal in enumerate(goals):
        name = goal_name(index, len(goals))
        if not isinstance(goal, Goal):
            raise PlanningError(Code.INVALID_GOAL, f"{name} must be a JointGoal, PoseGoal or AnyOf, not {goal!r:.80}")
        alternatives = goal.goals if isinstance(goal, AnyOf) else [goal]
        # A line can fail from any one posture, so more are kept before it.
        width = BEAM * (3 if any(getattr(each, "line", False) for each in goals[index + 1 : index + 3]) else 1)
        found, refusals = [], []
        for choice, alternative in enumerate(alternatives):
            request.check_time("searching for postures")
            try:
                found.append(_extend(request, routes, alternative, choice, name, width, effort))
            except PlanningError as refusal:
                if refusal.code in (Code.TIMEOUT, Code.PREEMPTED, Code.INVALID_REQUEST, Code.UNKNOWN_FRAME):
                    raise
                refusals.append(refusal)
        if not found:
            none = f"none of {len(refusals)} alternatives is possible; for the first, " * (len(refusals) > 1)
            raise PlanningError(refusals[0].code, f"{none}{refusals[0]}")
        bests, others = _quickest([each[0] for each in found], BEAM), [route for each in found for route in each[1:]]
        routes = bests + _quickest(others, width - 1)
    return routes


def _quickest(routes: list[Route], count: int) -> list[Route]:
    return sorted(routes, key=lambda route: route.estimate)[:count]


def _extend(
    request: Request, routes: list[Route], goal: JointGoal | PoseGoal, choice: int, name: str, width: int, effort: int
) -> list[Route]:
    """The quickest routes that go on to this goal, each to another posture. There is one at least, or a refusal."""
    refusal = None
    lasts = np.array([route.stops[-1].posture if route.stops else request.start.position for route in routes])
    estimates = np.array([route.estimate for route in routes])
    target = None if isinstance(goal, JointGoal) else target_of(request, goal)
    if target is not None and getattr(goal, "line", False):
        return _extend_by_line(request, routes, lasts, Stop(goal, choice, lasts[0], target), name)
    for candidates in posture_batches(request, goal, target, lasts[0], name, effort):
        origins, totals, placed = _link(lasts, estimates, candidates, request.rates, request.limits.continuous)
        extended: list[Route] = []
        for i in totals.argsort(kind="stable"):
            try:
                check_goal_posture(request, placed[i], name)
            except PlanningError as error:
                refusal = refusal or error
                continue
            extended.append(Route(totals[i], (*routes[origins[i]].stops, Stop(goal, choice, placed[i], target))))
            if len(extended) == width:
                break
        if extended:
            return extended
    raise refusal or out_of_reach(request, target, lasts[0], name)


def _extend_by_line(request: Request, routes: list[Route], lasts: Array, stop: Stop, name: str) -> list[Route]:
    extended, refusals = [], []
    assert stop.target is not None
    for route, last in zip(routes, lasts, strict=True):
        try:
            line = trace_line(request, last, for_search(request, stop.target), name)
            check_goal_posture(request, line.postures[-1], name)
        except PlanningError as refusal:
            refusals.append(refusal)
            continue
        estimate = route.estimate + rest_to_rest(np.abs(np.diff(line.postures, axis=0)).sum(axis=0), request.rates)
        extended.append(Route(estimate, (*route.stops, stop._replace(posture=line.postures[-1], line=line))))
        if len(extended) == BEAM:
            break
    if not extended:
        raise refusals[0]
    return _quickest(extended, BEAM)


@kernel
def rest_to_rest(distances: Array, rates: Array) -> float:
    """The time in which every joint covers its distance, from rest to rest, within its `rates`."""
    slowest = 0.0
    for j, distance in enumerate(distances):
        velocity, jerk = rates[0, j], rates[2, j]
        blur = min(rates[1, j] / jerk, np.sqrt(velocity / jerk), (distance / (2 * jerk)) ** (1 / 3))
        if blur > 0:
            push = jerk * blur
            peak = min(velocity, push * (np.sqrt(blur * blur / 4 + distance / push) - blur / 2))
            slowest = max(slowest, distance / peak + peak / push + blur)
    return slowest


@kernel
def _link(
    lasts: Array, estimates: Array, candidates: Array, rates: Array, continuous: NDArray[np.bool_]
) -> tuple[Indices, Array, Array]:
    """For each candidate: the best route to come from, the total time, and the posture on its nearest turn."""
    count, joints = candidates.shape
    origins, totals, placed = np.zeros(count, np.int64), np.full(count, np.inf), np.empty((count, joints))
    turned, distances = np.empty(joints), np.empty(joints)
    for i in range(count):
        for origin in range(len(lasts)):
            for j in range(joints):
                turns = np.rint((lasts[origin, j] - candidates[i, j]) / (2 * np.pi)) if continuous[j] else 0.0
                turned[j] = candidates[i, j] + 2 * np.pi * turns
                distances[j] = abs(turned[j] - lasts[origin, j])
            total = estimates[origin] + rest_to_rest(distances, rates)
            if total < totals[i]:
                origins[i], totals[i] = origin, total
                for j in range(joints):
                    placed[i, j] = turned[j]
    return origins, totals, placed
