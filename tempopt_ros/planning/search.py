"""The search over routes and ways round obstacles for the quickest motion that verifies.

Its budget is a count, and the clock can only cut it short, so the same request gives the same trajectory.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, pairwise

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.goals import Goal
from tempopt_ros.planning.motion import optimise_motion, stop_and_go
from tempopt_ros.planning.paths import free_path
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.routes import Route, Stop, find_routes, goal_name
from tempopt_ros.planning.guide import Guide
from tempopt_ros.planning.stretches import COINCIDE, Stretch, stretches_of, windows
from tempopt_ros.planning.verify import Fault
from tempopt_ros.trajectory import Trajectory

GOOD_ENOUGH = 1.06  # times the duration without obstacles
RIVAL = 1.15  # an alternative goal is optimised too if its estimate is within this factor of the best motion


def plan(request: Request, goals: Sequence[Goal]) -> Trajectory:
    routes = find_routes(request, goals)
    try:
        return _search(request, goals, routes)
    except Fault as fault:
        if any(latest < np.inf for _, latest in windows(request, routes[0].stops)):
            with suppress(Fault):
                return meet_deadlines(request, routes, _search(replace(request, patient=True), goals, routes))
        raise refusal(fault) from None


def refusal(fault: Fault) -> PlanningError:
    return PlanningError(fault.code, f"no valid motion was found: in the last one tried, {fault}")


def meet_deadlines(request: Request, routes: list[Route], quickest: Trajectory) -> Trajectory:
    """Accept a motion that was planned without its latest times if it meets them, or say how late it is."""
    stops = next(route.stops for route in routes if tuple(stop.choice for stop in route.stops) == quickest.choices)
    arrivals = [*quickest.via_times, quickest.duration - stops[-1].goal.dwell]
    for index, (arrival, (_, latest)) in enumerate(zip(arrivals, windows(request, stops), strict=True)):
        if arrival > latest + 1e-6:
            if index == len(stops) - 1 and request.options.duration:
                late, shortest = f"a duration of {request.options.duration:g} s is too short", quickest.duration
            else:
                late, shortest = f"{goal_name(index, len(stops))} cannot be reached by {latest:g} s", arrival
            raise PlanningError(
                Code.TOO_LITTLE_TIME, f"{late}: the shortest found is {math.ceil(shortest * 1001) / 1000:g} s"
            )
    return quickest


def slow_fallback(request: Request, stops: tuple[Stop, ...], stretches: list[Stretch], fault: Fault) -> Trajectory:
    """Stop at every corner of a path on which the optimiser failed with `fault`."""
    if not request.moving:
        with suppress(Fault):
            note = f"the optimiser failed ({fault}), so this slower motion stops at each corner"
            return replace(stop_and_go(request, stops, stretches), notes=(note,))
    raise fault


def _search(request: Request, goals: Sequence[Goal], routes: list[Route]) -> Trajectory:
    best: Trajectory | None = None
    failures: list[tuple[tuple[Stop, ...], list[Stretch], Fault]] = []
    queue, tried, promise = list(routes), 0, np.inf
    try:
        for attempt in count():
            if not queue or tried >= request.settings.seeds:
                break
            request.check_time("searching for a way round the obstacles; the goal may be walled off")
            route = queue.pop(0)
            stretches = stretches_of(request, route.stops)
            if not request.moving and all(
                np.abs(each.posture - request.start.position).max() <= COINCIDE for each in stretches
            ):
                return stop_and_go(request, route.stops, stretches)
            detours = _find_detours(request, stretches, attempt)
            if detours is not False:
                queue.append(route)  # another attempt may find another way
            if detours is None:
                if best is not None or failures:
                    tried += 1
                elif attempt % 8 == 7:
                    with suppress(PlanningError):
                        queue = find_routes(request, goals, attempt // 2)[:2] + queue[:6]
                continue
            tried += 1
            estimate = Guide(request, stretches).arrivals[-1] if detours else 0.0
            if estimate < promise:
                try:
                    found = optimise_motion(request, route.stops, stretches)
                except Fault as fault:
                    failures.append((route.stops, stretches, fault))
                    continue
                if best is None or found.duration < best.duration:
                    best, promise = found, PROMISE * estimate if detours else np.inf
            if best is not None:
                queue = [each for each in queue if _may_beat(each, best, stretches[-1].earliest, detours)]
    except PlanningError as error:
        if error.code != Code.TIMEOUT or not (best or failures):
            raise
        if best:
            return replace(best, notes=(*best.notes, "the timeout cut the search for a quicker motion short"))
    return best or slow_fallback(request, *failures[0])


PROMISE = 1.0


def _may_beat(route: Route, best: Trajectory, earliest: float, detoured: bool) -> bool:
    bound = max(route.estimate, earliest) + sum(stop.goal.dwell for stop in route.stops)
    if tuple(stop.choice for stop in route.stops) != best.choices and not detoured:
        return bound < RIVAL * best.duration and earliest < best.duration / 1.001
    return detoured and bound * GOOD_ENOUGH < best.duration


def _find_detours(request: Request, stretches: list[Stretch], attempt: int) -> bool | None:
    """Give corners to the stretches whose straight way is blocked. Says whether any was, or None if one stays so."""
    blocked = False
    for before, stretch in pairwise(stretches):
        if stretch.line is None and not request.world.is_clear(before.posture, stretch.posture):
            path = free_path(request.world, before.posture, stretch.posture[None], attempt, request.deadline)
            if path is None:
                return None
            stretch.corners, blocked = path[1:-1], True
    return blocked
