"""From segments to routes: a posture for each goal, chosen by a beam search so that the whole motion is quick."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.configuration import has_sides, named, sides_after, sides_of
from tempopt_ros.constraints.rule import Rule, narrowed
from tempopt_ros.constraints.small_steps import allowed_travel
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg, leg_from
from tempopt_ros.planning.search.inverse_kinematics import DISTINCT
from tempopt_ros.planning.search.lines import trace_line
from tempopt_ros.planning.search.postures import (
    check_start,
    constraint_refusal,
    joint_posture,
    large_motion_refusal,
    obstruction,
    out_of_reach,
    pose_postures,
)
from tempopt_ros.problem import Problem, Segment
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.travel_time import rest_to_rest

BEAM = 4  # routes kept after each goal, and as many again for the alternatives of an AnyOf
WIDE_BEAM = 12  # before a line or a small step, which can fail from any one posture
FLIP_COST = 1e6  # s: no saving of time makes up for a change of configuration
SAME_SIDE_BATCHES = 6  # of inverse kinematics, before a pose counts as out of the present configuration's reach
POSE_SLACK = 2e-3  # m and rad: a step is taken for small even if the pose before it is then met a little differently
_ENDS_THE_SEARCH = Code.TIMEOUT, Code.PREEMPTED, Code.INVALID_REQUEST, Code.UNKNOWN_FRAME


class Route(NamedTuple):
    legs: tuple[Leg, ...]  # one for each step so far
    end: Array  # the posture at which it ends
    estimate: float = 0.0  # seconds, resting at each goal and ignoring obstacles
    sides: Array | None = None  # the configuration at its end, if that matters
    flips: int = 0  # changes of side that pose goals forced

    @property
    def segments(self) -> list[Segment]:
        return [leg.segment for leg in self.legs]

    @property
    def choices(self) -> tuple[int, ...]:
        return tuple(leg.segment.choice for leg in self.legs)

    @property
    def cost(self) -> float:
        return self.estimate + FLIP_COST * self.flips

    @property
    def dwells(self) -> float:
        return sum(leg.segment.goal.dwell for leg in self.legs)


def find_routes(problem: Problem, budget: Budget, effort: int = 0, may_flip: bool = False) -> list[Route]:
    """The quickest few routes of those that change the configuration least. More `effort` tries other postures.

    With `may_flip`, a configuration that is only preferred is given up.
    """
    search = _BeamSearch(problem, budget, BEAM, effort, may_flip)
    found = search.run()
    if isinstance(found, PlanningError) and search.met_dead_end:
        wider = _BeamSearch(problem, budget, WIDE_BEAM, effort + 1, may_flip).run()
        found = found if isinstance(wider, PlanningError) else wider
    if isinstance(found, PlanningError):
        raise found
    return [route for route in found if route.flips == found[0].flips]


def _quickest(routes: list[Route], count: int) -> list[Route]:
    return sorted(routes, key=lambda route: route.cost)[:count]


def _refusal_of_step(refusals: Sequence[PlanningError]) -> PlanningError:
    """From that of each of its alternatives."""
    first = refusals[0]
    if len(refusals) == 1:
        return first
    return PlanningError(first.code, f"none of {len(refusals)} alternatives is possible; for the first, {first}")


class _BeamSearch:
    def __init__(self, problem: Problem, budget: Budget, beam: int, effort: int, may_flip: bool) -> None:
        self._problem = problem
        self._budget = budget
        self._beam = beam
        self._effort = effort
        self._kinematics = problem.robot.kinematics
        self._configuration = problem.settings.configuration
        self._keeps_sides = self._configuration == "keep" or (self._configuration == "prefer" and not may_flip)
        self._refusals: list[PlanningError] = []  # of the present segment
        self.met_dead_end = False  # whether a leg failed that other postures before it might have allowed

    def run(self) -> list[Route] | PlanningError:
        steps, start = self._problem.steps, self._problem.start.position
        keeps_sides = self._keeps_sides and has_sides(self._kinematics)
        routes = [Route((), start, sides=sides_of(self._kinematics, start[None])[0] if keeps_sides else None)]
        for index, alternatives in enumerate(steps):
            ahead = steps[index + 1 : index + 3]
            width = WIDE_BEAM if any(segment.has_fixed_path for step in ahead for segment in step) else self._beam
            arrives_freely = ahead and all(segment.target is not None for segment in alternatives)
            next_rules = self._rules_on_arrival(ahead[0], routes[0].end) if arrives_freely else ()
            found, refusals = [], []
            for segment in alternatives:
                self._budget.check("searching for postures")
                self._refusals = []
                if extended := self._extend(routes, segment, next_rules, width):
                    found.append(extended)
                else:
                    refusals.append(self._refusals[0])
            if not found:
                return _refusal_of_step(refusals)
            bests = _quickest([extended[0] for extended in found], BEAM)
            routes = bests + _quickest([route for extended in found for route in extended[1:]], width - 1)
        return routes

    def _rules_on_arrival(self, next_step: Sequence[Segment], near: Array) -> tuple[Rule, ...]:
        """Those of the next segment that the posture before it must keep too, whichever that is.

        One that counts from there holds backwards as well, from the segment's goal if that is one given posture.
        """
        if len(next_step) > 1:
            return ()
        (segment,) = next_step
        robot = self._problem.robot
        rules = [each.bind(robot, near) for each in segment.constraints if not each.relative]
        if segment.depends_on_origin and segment.target is None and segment.unnamed is None:
            goal = joint_posture(Leg(segment, near, (), segment.limits))
            rules += [each.bind(robot, goal) for each in segment.constraints if each.relative]
        return tuple(rules)

    def _extend(self, routes: list[Route], segment: Segment, next_rules: Sequence[Rule], width: int) -> list[Route]:
        """The quickest routes that go on along a segment, each to another posture."""
        extended: list[Route] = []
        groups = list(self._groups(routes, segment))
        for group, travel in groups:
            leg = leg_from(group[0].end, segment)
            if travel < np.inf:
                leg = leg._replace(is_local=True)
            try:
                if not (group := self._able_to_begin(group, leg)):
                    continue
                if segment.has_fixed_path:
                    extended += self._along_line(group[0], leg, next_rules, travel)
                else:
                    extended += self._to_postures(group, leg, next_rules, travel, math.ceil(width / len(groups)))
            except PlanningError as refusal:
                if refusal.code in _ENDS_THE_SEARCH:
                    raise
                self._refusals.append(refusal)
            if segment.has_fixed_path and len(extended) == self._beam:
                break
        had_choice = any(leg.target is not None for leg in routes[0].legs[:1] + routes[0].legs[-1:])
        if not extended and had_choice and (groups[0][1] < np.inf or segment.depends_on_origin):
            self.met_dead_end = True
        return _quickest(extended, width)

    def _groups(self, routes: list[Route], segment: Segment) -> Iterator[tuple[list[Route], float]]:
        """Routes that can share the postures of a goal, and how far a joint may travel to them."""
        travels = [np.inf] * len(routes)
        if segment.target is not None and self._configuration != "any":
            tips, _ = tip_motion(self._kinematics, np.array([route.end for route in routes]))
            travels = [allowed_travel(tip, segment.target, POSE_SLACK) for tip in tips]
        sharing = []
        for route, travel in zip(routes, travels, strict=True):
            if travel < np.inf or segment.depends_on_origin:
                yield [route], travel
            else:
                sharing.append(route)
        if sharing:
            yield sharing, np.inf

    def _able_to_begin(self, routes: list[Route], leg: Leg) -> list[Route]:
        """Those that end where the segment's own constraints hold."""
        own_rules = leg.rules[len(leg.segment.rules) :]
        if not own_rules:
            return routes
        if not routes[0].legs:
            check_start(own_rules, self._problem.start)
            return routes
        refusals = [constraint_refusal(own_rules, route.end, route.legs[-1].segment.name) for route in routes]
        self._refusals += filter(None, refusals)
        return [route for route, refusal in zip(routes, refusals, strict=True) if refusal is None]

    def _to_postures(
        self, routes: list[Route], leg: Leg, next_rules: Sequence[Rule], travel: float, width: int
    ) -> list[Route]:
        """Up to `width` of the goal's postures, each reached from the route that is quickest for it."""
        rules = (*leg.rules, *next_rules)
        sought = leg._replace(limits=narrowed(leg.limits, next_rules)) if next_rules else leg
        batches: Iterable[Array]
        if leg.target is None:
            batches = [joint_posture(leg)[None]]
        else:
            batches = pose_postures(sought, rules, travel, self._effort, self._budget)
        extended: list[Route] = []
        refused_before = len(self._refusals)
        for number, candidates in enumerate(batches, 1):
            earlier = [route.end for route in extended]
            wanted = len(extended) + width
            for route, posture, time in self._quickest_links(routes, leg, candidates):
                if not any(np.abs(end - posture).max() < DISTINCT for end in earlier):
                    extended += self._arrive(route, leg._replace(posture=posture), rules, time)
                if len(extended) == wanted:
                    break
            extended = _quickest(extended, width)
            if extended and (extended[0].flips == routes[0].flips or number >= SAME_SIDE_BATCHES):
                break
        if not extended and len(self._refusals) == refused_before:
            self._refusals.append(out_of_reach(sought, travel))
        return extended

    def _quickest_links(self, routes: list[Route], leg: Leg, candidates: Array) -> Iterator[tuple[Route, Array, float]]:
        """For each candidate, best first: the route to come from, the posture on its nearest turn, and the time."""
        costs_so_far = np.array([[route.cost] * len(candidates) for route in routes])
        if leg.target is not None and routes[0].sides is not None:
            flipped = np.array([route.sides for route in routes])[:, None] * sides_of(self._kinematics, candidates) < 0
            costs_so_far += FLIP_COST * flipped.sum(axis=2)
        ends = np.array([route.end for route in routes])
        origins, totals, placed = _link(ends, costs_so_far, candidates, leg.limits.rates, leg.segment.limits.continuous)
        for i in totals.argsort(kind="stable").tolist():
            yield routes[origins[i]], placed[i], totals[i] - costs_so_far[origins[i], i]

    def _along_line(self, route: Route, leg: Leg, next_rules: Sequence[Rule], travel: float) -> list[Route]:
        postures = trace_line(leg)
        travels = np.abs(postures - route.end).max(axis=0)
        if travels.max() > travel:
            raise large_motion_refusal(self._problem.robot, travels, leg.segment.name)
        time = rest_to_rest(np.abs(np.diff(postures, axis=0)).sum(axis=0), leg.limits.rates)
        leg = leg._replace(posture=postures[-1], corners=postures[:-1])
        return self._arrive(route, leg, (*leg.rules, *next_rules), time)

    def _arrive(self, route: Route, leg: Leg, rules: Sequence[Rule], time: float) -> list[Route]:
        """The route with one more leg, or nothing if the arm may not be at its end."""
        segment = leg.segment
        sides, flips = None, 0
        refusal = constraint_refusal(rules, leg.posture, segment.name)
        if route.sides is not None:
            sides = sides_after(route.sides, sides_of(self._kinematics, leg.posture[None])[0])
            flipped = (route.sides * sides < 0) & (leg.target is not None)
            flips = int(flipped.sum())
            if flips and self._configuration == "keep":
                cause = f"the arm would have to flip its {named(flipped)}, and configuration is 'keep'"
                refusal = PlanningError(Code.UNREACHABLE, f"{segment.name} is out of reach: {cause}")
        refusal = refusal or obstruction(segment.world, segment.arm, leg.posture, segment.name, Code.GOAL_IN_COLLISION)
        if refusal:
            self._refusals.append(refusal)
            return []
        return [Route((*route.legs, leg), leg.posture, route.estimate + time, sides, route.flips + flips)]


@kernel
def _link(
    ends: Array, costs_so_far: Array, candidates: Array, rates: Array, continuous: NDArray[np.bool_]
) -> tuple[Indices, Array, Array]:
    """For each candidate: the best route to come from, its cost so far plus the time, and the nearest turn."""
    count, joints = candidates.shape
    origins = np.zeros(count, np.int64)
    totals = np.full(count, np.inf)
    placed = np.empty((count, joints))
    turned, distances = np.empty(joints), np.empty(joints)
    for i in range(count):
        for origin in range(len(ends)):
            for j in range(joints):
                turns = np.rint((ends[origin, j] - candidates[i, j]) / (2 * np.pi)) if continuous[j] else 0.0
                turned[j] = candidates[i, j] + 2 * np.pi * turns
                distances[j] = abs(turned[j] - ends[origin, j])
            total = costs_so_far[origin, i] + rest_to_rest(distances, rates)
            if total < totals[i]:
                origins[i], totals[i] = origin, total
                for j in range(joints):
                    placed[i, j] = turned[j]
    return origins, totals, placed
