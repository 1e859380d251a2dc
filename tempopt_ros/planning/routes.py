"""From goals to routes: a posture for each goal, chosen so that the whole motion is quick."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.compiled import kernel
from tempopt_ros.errors import Array, Code, Indices, PlanningError
from tempopt_ros.goals import AnyOf, Goal, JointGoal, PoseGoal
from tempopt_ros.planning.candidates import (
    check_goal_posture,
    for_search,
    joint_posture,
    out_of_reach,
    posture_batches,
    target_of,
    unnamed_joints,
)
from tempopt_ros.planning.configuration import named, sides_after, sides_of
from tempopt_ros.planning.inverse_kinematics import DISTINCT
from tempopt_ros.planning.lines import ToolLine, trace_line
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.small_steps import allowed_travel, joint_in_the_way, large_motion
from tempopt_ros.robot.pose_error import Target

MAX_VIA = 2000
BEAM = 4  # routes kept after each goal, and as many again for the alternatives of an AnyOf
WIDE_BEAM = 12  # before a line or a small step, which can fail from any one posture
FLIP_COST = 1e6  # s: no saving of time makes up for a change of configuration
SAME_SIDE_BATCHES = 6  # of inverse kinematics, before a pose counts as out of the present configuration's reach
_ENDS_THE_SEARCH = Code.TIMEOUT, Code.PREEMPTED, Code.INVALID_REQUEST, Code.UNKNOWN_FRAME


class Stop(NamedTuple):
    """A goal and the posture chosen for it."""

    goal: JointGoal | PoseGoal
    choice: int
    posture: Array
    target: Target | None = None  # a pose goal in the root frame
    line: ToolLine | None = None
    travel: float = np.inf  # how far a joint may move to get here; finite for a small step


class Route(NamedTuple):
    estimate: float  # seconds, resting at each stop and ignoring obstacles
    stops: tuple[Stop, ...]
    sides: Array = np.zeros(3)  # the configuration at its end
    flips: int = 0  # changes of side that pose goals forced

    @property
    def choices(self) -> tuple[int, ...]:
        return tuple(stop.choice for stop in self.stops)

    @property
    def cost(self) -> float:
        return self.estimate + FLIP_COST * self.flips


class _DeadEnd(PlanningError):
    """A small step that fails from the postures that were kept before it."""


def goal_name(index: int, count: int) -> str:
    return "the goal" if index == count - 1 else f"via point {index + 1}"


def find_routes(request: Request, goals: Sequence[Goal], effort: int = 0) -> list[Route]:
    """The quickest few routes through the goals. More `effort` tries other postures.

    Only those that change the arm's configuration least are returned.
    """
    if len(goals) > MAX_VIA + 1:
        raise PlanningError(Code.INVALID_REQUEST, f"{len(goals) - 1} via points are too many; the most is {MAX_VIA}")
    try:
        routes = _beam_search(request, goals, BEAM, effort)
    except _DeadEnd as dead_end:
        try:
            routes = _beam_search(request, goals, WIDE_BEAM, effort + 1)
        except PlanningError as refusal:
            cause = refusal if refusal.code in _ENDS_THE_SEARCH else dead_end
            raise PlanningError(cause.code, cause.message) from None
    return [route for route in routes if route.flips == routes[0].flips]


def _beam_search(request: Request, goals: Sequence[Goal], beam: int, effort: int) -> list[Route]:
    routes = [Route(0.0, (), _sides(request, request.start.position[None])[0])]
    for index, goal in enumerate(goals):
        name = goal_name(index, len(goals))
        if not isinstance(goal, Goal):
            raise PlanningError(Code.INVALID_GOAL, f"{name} must be a JointGoal, PoseGoal or AnyOf, not {goal!r:.80}")
        alternatives = goal.goals if isinstance(goal, AnyOf) else [goal]
        width = WIDE_BEAM if any(getattr(each, "line", False) for each in goals[index + 1 : index + 3]) else beam
        found, refusals = [], []
        for choice, alternative in enumerate(alternatives):
            request.check_time("searching for postures")
            try:
                found.append(_extend(request, routes, alternative, choice, name, width, effort))
            except PlanningError as refusal:
                if refusal.code in _ENDS_THE_SEARCH:
                    raise
                refusals.append(refusal)
        if not found:
            none = f"none of {len(refusals)} alternatives is possible; for the first, " * (len(refusals) > 1)
            raise type(refusals[0])(refusals[0].code, f"{none}{refusals[0]}")
        bests, others = _quickest([each[0] for each in found], BEAM), [route for each in found for route in each[1:]]
        routes = bests + _quickest(others, width - 1)
    return routes


def _quickest(routes: list[Route], count: int) -> list[Route]:
    return sorted(routes, key=lambda route: route.cost)[:count]


def _last(request: Request, route: Route) -> Array:
    return route.stops[-1].posture if route.stops else request.start.position


def _sides(request: Request, postures: Array) -> Array:
    if request.settings.configuration == "any" or (request.may_flip and request.settings.configuration == "prefer"):
        return np.zeros((len(postures), 3))
    return sides_of(request.robot.kinematics, postures)


def _extend(
    request: Request, routes: list[Route], goal: JointGoal | PoseGoal, choice: int, name: str, width: int, effort: int
) -> list[Route]:
    """The quickest routes that go on to this goal, each to another posture. There is one at least, or a refusal.

    Routes share the postures of a goal, unless those depend on where each comes from.
    """
    target = None if isinstance(goal, JointGoal) else target_of(request, goal)
    is_line, is_partial = getattr(goal, "line", False), unnamed_joints(request.robot, goal).any()
    groups: list[tuple[list[Route], float]] = []
    sharing = []
    for route in routes:
        travel = np.inf
        if target is not None and request.settings.configuration != "any":
            travel = allowed_travel(request.robot, _last(request, route), target)
        if is_line or is_partial or travel < np.inf:
            groups.append(([route], travel))
        else:
            sharing.append(route)
    extended, refusals = [], []
    for group, travel in [*groups, *[(sharing, np.inf)] * bool(sharing)]:
        stop = Stop(goal, choice, _last(request, group[0]), target, travel=travel)
        try:
            if is_line:
                extended.append(_extend_by_line(request, group[0], stop, name))
            else:
                extended += _extend_freely(request, group, stop, name, width if group is sharing else 1, effort)
        except PlanningError as refusal:
            if refusal.code in _ENDS_THE_SEARCH:
                raise
            had_choice = travel < np.inf and bool(group[0].stops)
            refusals.append(_DeadEnd(refusal.code, refusal.message) if had_choice else refusal)
        if is_line and len(extended) == (BEAM if effort == 0 or travel == np.inf else WIDE_BEAM):
            break
    if not extended:
        raise refusals[0]
    return _quickest(extended, width)


def _extend_freely(
    request: Request, routes: list[Route], stop: Stop, name: str, width: int, effort: int
) -> list[Route]:
    """`stop.posture` is where the first of the routes ends."""
    near, target = stop.posture, stop.target
    lasts = np.array([_last(request, route) for route in routes])
    costs, sides_before = np.array([route.cost for route in routes]), np.array([route.sides for route in routes])
    if target is None:
        batches: Iterable[Array] = [joint_posture(request, cast(JointGoal, stop.goal), near, name)[None]]
    else:
        batches = posture_batches(request, target, near, stop.travel, effort)
    extended: list[Route] = []
    refusal = None
    for number, candidates in enumerate(batches, 1):
        sides = _sides(request, candidates)
        flipped = (sides_before[:, None] * sides < 0) & (target is not None)
        handicaps = costs[:, None] + FLIP_COST * flipped.sum(axis=2)
        origins, totals, placed = _link(lasts, handicaps, candidates, request.rates, request.limits.continuous)
        wanted = len(extended) + width
        for i in totals.argsort(kind="stable"):
            if number > 1 and any(np.abs(each.stops[-1].posture - placed[i]).max() < DISTINCT for each in extended):
                continue
            route, time = routes[origins[i]], totals[i] - handicaps[origins[i], i]
            try:
                extended.append(_arrive(request, route, stop._replace(posture=placed[i]), sides[i], time, name))
            except PlanningError as error:
                refusal = refusal or error
            if len(extended) == wanted:
                break
        extended = _quickest(extended, width)
        if extended and (extended[0].flips == routes[0].flips or number >= SAME_SIDE_BATCHES):
            break
    if extended:
        return extended
    if refusal is None and target is not None and stop.travel < np.inf:
        refusal = joint_in_the_way(request.robot, request.limits, near, for_search(request, target), stop.travel, name)
    raise refusal or out_of_reach(request, cast(Target, target), near, name)


def _extend_by_line(request: Request, route: Route, stop: Stop, name: str) -> Route:
    line = trace_line(request, stop.posture, for_search(request, cast(Target, stop.target)), name)
    travels = np.abs(line.postures - stop.posture).max(axis=0)
    if travels.max() > stop.travel:
        raise large_motion(request.robot, travels, name)
    time = rest_to_rest(np.abs(np.diff(line.postures, axis=0)).sum(axis=0), request.rates)
    (sides,) = _sides(request, line.postures[-1:])
    return _arrive(request, route, stop._replace(posture=line.postures[-1], line=line), sides, time, name)


def _arrive(request: Request, route: Route, stop: Stop, sides: Array, time: float, name: str) -> Route:
    """The route with one more stop, refused if the arm may not be there."""
    flipped = (route.sides * sides < 0) & (stop.target is not None)
    if flipped.any() and request.settings.configuration == "keep":
        cause = f"the arm would have to flip its {named(flipped)}, and configuration is 'keep'"
        raise PlanningError(Code.UNREACHABLE, f"{name} is out of reach: {cause}")
    check_goal_posture(request, stop.posture, name)
    flips = route.flips + int(flipped.sum())
    return Route(route.estimate + time, (*route.stops, stop), sides_after(route.sides, sides), flips)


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
    lasts: Array, handicaps: Array, candidates: Array, rates: Array, continuous: NDArray[np.bool_]
) -> tuple[Indices, Array, Array]:
    """For each candidate: the best route to come from, its handicap plus the time, and the nearest turn."""
    count, joints = candidates.shape
    origins, totals, placed = np.zeros(count, np.int64), np.full(count, np.inf), np.empty((count, joints))
    turned, distances = np.empty(joints), np.empty(joints)
    for i in range(count):
        for origin in range(len(lasts)):
            for j in range(joints):
                turns = np.rint((lasts[origin, j] - candidates[i, j]) / (2 * np.pi)) if continuous[j] else 0.0
                turned[j] = candidates[i, j] + 2 * np.pi * turns
                distances[j] = abs(turned[j] - lasts[origin, j])
            total = handicaps[origin, i] + rest_to_rest(distances, rates)
            if total < totals[i]:
                origins[i], totals[i] = origin, total
                for j in range(joints):
                    placed[i, j] = turned[j]
    return origins, totals, placed
