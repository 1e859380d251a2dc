"""The search over routes and ways round obstacles for the quickest motion that verifies.

Its budget is a count, and the clock can only cut it short, so the same request gives the same trajectory.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, pairwise

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.goals import AnyOf, Goal, PoseGoal
from tempopt_ros.planning.configuration import flips_along, named
from tempopt_ros.planning.deadlines import solve_or_refuse
from tempopt_ros.planning.detours import find_detours, is_clear
from tempopt_ros.planning.fallback import slow_fallback
from tempopt_ros.planning.guide import Guide
from tempopt_ros.planning.receding import optimise_in_windows
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.routes import Route, Stop, find_routes, goal_name
from tempopt_ros.planning.stretches import Stretch, stretches_of
from tempopt_ros.planning.verify import Fault, check_start_speed
from tempopt_ros.trajectory import Trajectory

GOOD_ENOUGH = 0.8  # over the number of seeds: the share by which obstacles may lengthen a motion without a retry
RIVAL = 0.9  # another alternative is optimised too if this share of its estimate would beat the best motion
PROMISE = 0.3  # over the number of seeds: by how much another way round must look quicker to be optimised
SAMPLES = 2000  # for the first search of a way round; a search for a better one gets a third
SPARE_SEEDS = 4  # tried before the slow fallback, if the optimiser has failed on all the others


def plan(request: Request, goals: Sequence[Goal]) -> Trajectory:
    check_start_speed(request)
    routes = find_routes(request, goals)

    def search(request: Request) -> Trajectory:
        try:
            return _Search(request, goals, routes).run()
        except Fault:
            if not request.overspeed:
                raise
        return _Search(replace(request, brakes_to_rest=True), goals, routes).run()

    trajectory = solve_or_refuse(request, routes, search)
    return replace(trajectory, notes=(*trajectory.notes, *_flips(request, goals, trajectory)))


def _flips(request: Request, goals: Sequence[Goal], trajectory: Trajectory) -> Iterator[str]:
    """A note for each pose that is met in another configuration."""
    if request.settings.configuration == "prefer" and len(request.start.position) == 6:
        postures = trajectory.at([0.0, *trajectory.via_times, trajectory.duration]).position
        flips = flips_along(request.robot.kinematics, postures)
        for i, (goal, choice) in enumerate(zip(goals, trajectory.choices, strict=True)):
            if flips[i].any() and isinstance(goal.goals[choice] if isinstance(goal, AnyOf) else goal, PoseGoal):
                name = goal_name(i, len(goals))
                yield f"the arm flips its {named(flips[i])}, as {name} is out of reach in the same configuration"


class _Search:
    """Straight ways first, and then ways round obstacles for as long as one may beat the best motion so far."""

    def __init__(self, request: Request, goals: Sequence[Goal], routes: list[Route]) -> None:
        self.request, self.goals, self.routes = request, goals, routes
        self.best: Trajectory | None = None
        self.to_beat = np.inf  # the best motion's duration, or what that would be without waiting for goals' times
        self.failures: list[tuple[tuple[Stop, ...], list[Stretch], Fault]] = []

    def run(self) -> Trajectory:
        try:
            self._go_round(self._go_straight())
        except PlanningError as error:
            if error.code != Code.TIMEOUT or not (self.best or self.failures):
                raise
            if self.best:
                return replace(self.best, notes=("the timeout cut the search for a quicker motion short",))
        return self.best or slow_fallback(self.request, *self.failures[0])

    def _go_straight(self) -> list[Route]:
        """Optimise the routes whose straight way is clear, and return those that need a way round."""
        blocked, solved = [], set()
        for route in self.routes:
            if route.choices in solved or _bound(route) * RIVAL >= self.to_beat:
                continue
            stretches = stretches_of(self.request, route.stops)
            if not all(is_clear(self.request, *pair) for pair in pairwise(stretches)):
                blocked.append(route)
            elif self._optimise(route, stretches):
                solved.add(route.choices)
        return blocked

    def _go_round(self, routes: list[Route]) -> None:
        request, seeds, tried, promise = self.request, self.request.settings.seeds, 0, np.inf
        for attempt in count():
            routes = [route for route in routes if _bound(route) * (1 + GOOD_ENOUGH / seeds) < self.to_beat]
            if not routes or tried >= seeds + (0 if self.best else SPARE_SEEDS):
                return
            request.check_time("searching for a way round the obstacles; the goal may be walled off")
            route, settled = routes[attempt % len(routes)], bool(self.best or self.failures)
            # Until there is some motion, any posture that meets a goal will do, and each attempt searches for longer.
            samples = SAMPLES // 3 if self.best else SAMPLES * 2 ** min(attempt // 2, 5)
            stretches = stretches_of(request, route.stops)
            found = find_detours(request, stretches, route, [] if settled else routes, attempt, samples)
            tried += found or settled
            if found and (estimate := Guide(request, stretches).arrivals[-1]) < promise:
                promise = (1 - PROMISE / seeds) * estimate if self._optimise(route, stretches) else promise
            elif not settled and attempt % 4 == 3:
                with suppress(PlanningError):
                    routes = [*find_routes(replace(request, may_flip=True), self.goals, attempt), *routes[:8]]

    def _optimise(self, route: Route, stretches: list[Stretch]) -> bool:
        try:
            found = optimise_in_windows(self.request, route.stops, stretches)
        except Fault as fault:
            self.failures.append((route.stops, stretches, fault))
            return False
        waits = any(stretch.earliest for stretch in stretches)
        unhurried = Guide(self.request, stretches).arrivals[-1] + _dwells(route) if waits else found.duration
        # Of motions that end together, the one with the least to do is the gentlest.
        if self.best is None or (round(found.duration, 2), unhurried) < (round(self.best.duration, 2), self.to_beat):
            self.best, self.to_beat = found, unhurried
        return True


def _dwells(route: Route) -> float:
    return sum(stop.goal.dwell for stop in route.stops)


def _bound(route: Route) -> float:
    """About the least that a route can take."""
    return route.estimate + _dwells(route)
