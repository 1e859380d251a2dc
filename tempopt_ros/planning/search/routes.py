"""Routes, which have a posture for each goal so far, and how they go on along one more segment."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.course import Cell
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.configuration import has_sides, named, sides_after, sides_of
from tempopt_ros.constraints.rule import Rule, narrowed
from tempopt_ros.constraints.small_steps import LEAST_TRAVEL, POSE_SLACK, allowed_travel
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.steps import AllOf, Follow
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import ON_A_CONTOUR, Leg, leg_from
from tempopt_ros.planning.search.alternatives import DeadEnd, Unworded
from tempopt_ros.planning.search.contours import trace_contour
from tempopt_ros.planning.search.freeing import out_of_contact
from tempopt_ros.planning.search.held_joints import ends_of_line, ready_to_hold
from tempopt_ros.planning.search.idle_joints import with_idle_joints
from tempopt_ros.planning.search.inverse_kinematics import DISTINCT
from tempopt_ros.planning.search.lines import LineTrace
from tempopt_ros.planning.search.postures import (
    ToolBlocked,
    check_start,
    constraint_refusal,
    joint_posture,
    obstruction,
    out_of_reach,
    pose_postures,
)
from tempopt_ros.planning.seed.passing import braking_time
from tempopt_ros.problem import Alternatives, Node, Problem, Segment
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.pose_error import POSE
from tempopt_ros.robot.travel_time import rest_to_rest

FLIP_COST = 1e6  # s: no saving of time makes up for a change of configuration
FAILURE_COST = 1e3  # s: nor for taking an alternative again for which no way round the obstacles was found
SAME_SIDE_BATCHES = 6  # of inverse kinematics, before a pose counts as out of the present configuration's reach
LINE_TRAVEL = 1.5  # rad that a rough search lets a joint move on a line
FEW_BRANCHES, MANY_BRANCHES = 16, 1000  # of the search along a blocked line: while other postures may do, and last
CHOICE_BRANCHES = 100  # of that for other postures at a line's end, when there are some already
ALL_BRANCHES = 2000  # for all the lines of one search for routes; each may use half of what is left, or a few
CONTOUR_BRANCHES = 100  # of that along a contour, until one is refused
MOST_WAYS = 12  # along one line, after which its search is given up
WORTH_A_SEARCH = 0.1  # s that a route must save, for its line to be searched although another's can be followed
BLOCKED = 2.0  # times its time, for a contour from which the optimiser must still push the arm out of contact
_NO_ESTIMATE = PlanningError(Code.UNREACHABLE, "out of reach")  # the full search says why
_ENDS_THE_SEARCH = Code.TIMEOUT, Code.PREEMPTED, Code.INVALID_REQUEST, Code.UNKNOWN_FRAME


class Route(NamedTuple):
    legs: tuple[Leg, ...]  # one for each step so far
    end: Array  # the posture at which it ends
    estimate: float = 0.0  # seconds, resting at each goal and ignoring obstacles
    sides: Array | None = None  # the configuration at its end, if that matters
    flips: int = 0  # changes of side that pose goals forced
    failures: int = 0  # earlier searches for a way that failed on its alternatives
    time: float = 0.0  # at which its last goal is left: the estimate, with dwells and waits

    @property
    def segments(self) -> list[Segment]:
        return [leg.segment for leg in self.legs]

    @property
    def choices(self) -> tuple[int, ...]:
        """Something that two routes share only if they take the same alternatives."""
        return tuple(leg.segment.source.number for leg in self.legs)

    @property
    def cost(self) -> float:
        return self.estimate + FLIP_COST * self.flips + FAILURE_COST * self.failures

    @property
    def dwells(self) -> float:
        return sum(leg.segment.goal.dwell for leg in self.legs)


class Retry(NamedTuple):
    """How a later search for routes differs from the first."""

    effort: int = 0  # more tries other postures
    may_flip: bool = False  # whether a configuration that is only preferred is given up
    failures: Mapping[int, int] = {}  # by a segment's number: how often no way was found for a route through it


class _Line(NamedTuple):
    route: Route  # from whose end it is traced
    trace: LineTrace
    arrive: Callable[[Array], list[Route]]  # takes the route on by a way along it
    exact: list[Route]  # what that gives for the exact ways


def quickest(routes: list[Route], count: int) -> list[Route]:
    return sorted(routes, key=lambda route: route.cost)[:count]


class Extender:
    """Takes routes on by one segment. A `rough` one only estimates: it neither follows lines nor looks for contact."""

    def __init__(self, problem: Problem, budget: Budget, beam: int, retry: Retry, rough: bool = False) -> None:
        self.problem = problem
        self.beam = beam
        self.rough = rough
        self.budget = budget
        self._retry = retry
        self._robot = problem.robot
        self._configuration = problem.settings.configuration
        self._keeps_sides = self._configuration == "keep" or (self._configuration == "prefer" and not retry.may_flip)
        self._refusals: list[PlanningError | Unworded] = []  # of the present segment
        self._is_hopeless = False  # whether the tool itself is in the way there, which no other posture cures
        self._lines: list[_Line] = []  # traced there
        self._branches_left = ALL_BRANCHES
        self.met_dead_end = False  # whether a leg failed that other postures before it might have allowed

    def estimator(self) -> "Extender":
        """A rough one for the same problem, which keeps a single route."""
        return Extender(self.problem, self.budget, 1, self._retry, rough=True)

    def at_start(self) -> Route:
        start = self.problem.start.position
        keeps_sides = self._keeps_sides and has_sides(self._robot)
        return Route((), start, sides=sides_of(self._robot, start[None])[0] if keeps_sides else None)

    def along(self, routes: list[Route], segment: Segment, following: Node | None, width: int) -> list[Route] | DeadEnd:
        """Up to `width` routes to the segment's end, from which the `following` step may begin."""
        self.budget.check("searching for postures")
        self._refusals = []
        self._lines = []
        self._is_hopeless = False
        if segment.action:
            extended = [after for route in routes for after in self._act(route, segment)]
        elif segment.brakes:
            extended = [after for route in routes for after in self._brake(route, segment)]
        else:
            extended = self._extend(routes, segment, following, width)
        return extended or DeadEnd(segment.source.step, self._refusals[0])

    def through(self, legs: Sequence[Leg], postures: Array) -> Route | None:
        """The route of those legs with other postures, one for each that is no marker, if the arm may be at them."""
        route, waiting = self.at_start(), list(postures[::-1])
        for index, leg in enumerate(legs):
            following = next((each.segment for each in legs[index + 1 :] if not each.segment.is_marker), None)
            posture = route.end if leg.segment.is_marker else waiting.pop()
            moved = leg._replace(segment=self._begun(leg.segment, route), posture=posture)
            rules = () if leg.segment.action else (*leg.rules, *self._rules_on_arrival(leg, following))
            time = rest_to_rest(np.abs(posture - route.end), leg.limits.rates)
            if not (arrived := self._arrive(route, moved, rules, time)):
                return None
            (route,) = arrived
        return route

    def _act(self, route: Route, segment: Segment) -> list[Route]:
        if segment.goal.stop and self.problem.starts_moving and all(each.action for each in route.segments):
            raise PlanningError(Code.INVALID_START, f"{segment.name} is done at rest, but the start is moving")
        begun = self._begun(segment, route)
        if not (self.rough or segment.is_marker) and (contact := begun.cell.gripper_contact(route.end)):
            message = f"at {segment.name}, the gripper moves {contact.link} into {contact.other}"
            self._refusals.append(PlanningError(Code.GOAL_IN_COLLISION, message, contact[:2]))
            return []
        return self._arrive(route, leg_from(route.end, begun), (), 0.0)

    def _brake(self, route: Route, segment: Segment) -> list[Route]:
        last = next(leg for leg in reversed(route.legs) if leg.velocities is not None)
        leg, time = leg_from(route.end, self._begun(segment, route)), braking_time(last)
        posture = np.clip(route.end + time / 2 * cast(Array, last.velocities), leg.limits.lower, leg.limits.upper)
        return self._arrive(route, leg._replace(posture=posture), leg.rules, time)

    def _begun(self, segment: Segment, route: Route) -> Segment:
        return self.problem.begun(segment, route.legs[-1].segment if route.legs else None, route.end)

    def _rules_on_arrival(self, leg: Leg, segment: Node | None) -> tuple[Rule, ...]:
        """Those of the next segment that the posture before it must keep too, whichever that is.

        One that counts from there holds backwards as well, from the segment's goal if that is one given posture.
        """
        if leg.target is None or not isinstance(segment, Segment):
            return ()
        robot, near = leg.segment.cell.robot, leg.posture
        rules = [each.bind(robot, near) for each in segment.constraints if not each.relative]
        if segment.depends_on_origin and segment.target is None and segment.unnamed is None:
            goal = joint_posture(Leg(segment, near, (), segment.limits))
            rules += [each.bind(robot, goal) for each in segment.constraints if each.relative]
        return tuple(rules)

    def _extend(self, routes: list[Route], segment: Segment, following: Node | None, width: int) -> list[Route]:
        """The quickest routes that go on along a segment, each to another posture."""
        extended: list[Route] = []
        is_traced = segment.has_fixed_path and not self.rough
        groups = list(self._groups(routes, segment))
        for group, begun, travel in groups:
            leg = leg_from(group[0].end, begun)
            next_rules = self._rules_on_arrival(leg, following)
            if travel < np.inf:
                leg = leg._replace(is_local=True)
            try:
                if not (group := self._able_to_begin(group, leg)):
                    continue
                if is_traced and isinstance(segment.goal, Follow):
                    extended += self._along_contour(group[0], leg, next_rules)
                elif is_traced:
                    extended += self._along_line(group[0], leg, following, next_rules, travel)
                else:
                    extended += self._to_postures(
                        group, leg, following, next_rules, travel, math.ceil(width / len(groups))
                    )
            except PlanningError as refusal:
                if refusal.code in _ENDS_THE_SEARCH:
                    raise
                self._refusals.append(refusal)
                # From one pose of the tool, the line is the same whatever the posture.
                self._is_hopeless = (
                    isinstance(refusal, ToolBlocked) and bool(group[0].legs) and _is_exact(group[0].legs[-1])
                )
            if (is_traced and self._has_traced_enough(extended, routes[0].flips)) or self._is_hopeless:
                break
        had_choice = any(leg.target is not None for leg in routes[0].legs[:1] + routes[0].legs[-1:])
        if self._lines:
            # Another alternative may need no search at all, so a thorough one waits until they have all failed.
            had_choice = had_choice or any(isinstance(step, Alternatives) for step in self.problem.steps)
            is_retry = bool(self._retry.effort)
            needs_choice = is_retry and isinstance(following, Segment) and following.depends_on_origin
            if extended:
                extended += self._better_lines(needs_choice)
            else:
                extended = self._round_what_blocks_lines(is_retry or not had_choice, needs_choice)
        origin_matters = groups[0][2] < np.inf or segment.depends_on_origin or is_traced
        if not (extended or self._is_hopeless) and had_choice and origin_matters:
            self.met_dead_end = True
        return quickest(extended, width)

    def _has_traced_enough(self, extended: list[Route], fewest_flips: int) -> bool:
        """At a speed that is easily held, every clear way along a contour takes as long, so at first one will do."""
        clear = [(route, path) for route in extended if not (path := route.legs[-1].path) or path.is_clear]
        is_easy = any(path and path.has_speed_to_spare and route.flips == fewest_flips for route, path in clear)
        return len(clear) >= self.beam or (is_easy and not self._retry.effort)

    def _groups(self, routes: list[Route], segment: Segment) -> Iterator[tuple[list[Route], Segment, float]]:
        """Routes that can share the postures of a goal, the segment after the first, and how far a joint may travel."""
        sharing: dict[Cell, tuple[list[Route], Segment, float]] = {}
        for route in routes:
            begun = self._begun(segment, route)
            travel = self._allowed_travel(begun, route.end)
            if travel < np.inf or begun.depends_on_origin or segment.has_fixed_path:
                yield [route], begun, travel
            else:
                sharing.setdefault(begun.cell, ([], begun, np.inf))[0].append(route)
        yield from sharing.values()

    def _allowed_travel(self, segment: Segment, origin: Array) -> float:
        if self.rough and segment.has_fixed_path:
            return LINE_TRAVEL
        if segment.target is None or self._configuration == "any" or segment.is_roundabout:
            return np.inf
        if isinstance(segment.goal, AllOf):
            return segment.allowed_travels(origin, POSE_SLACK).min()
        (tip,), _ = tip_motion(segment.robot.kinematics, origin[None])
        return allowed_travel(tip, segment.target, POSE_SLACK)

    def _able_to_begin(self, routes: list[Route], leg: Leg) -> list[Route]:
        """Those that end where the segment's own constraints hold."""
        own_rules = leg.rules[len(leg.segment.rules) :]
        if not own_rules:
            return routes
        if not routes[0].legs:
            check_start(own_rules, self.problem.start)
            return routes
        refusals = [constraint_refusal(own_rules, route.end, route.legs[-1].segment.name) for route in routes]
        self._refusals += filter(None, refusals)
        return [route for route, refusal in zip(routes, refusals, strict=True) if refusal is None]

    def _to_postures(
        self,
        routes: list[Route],
        leg: Leg,
        following: Node | None,
        next_rules: Sequence[Rule],
        travel: float,
        width: int,
    ) -> list[Route]:
        """Up to `width` of the goal's postures, each reached from the route that is quickest for it."""
        rules = (*leg.rules, *next_rules)
        sought = leg._replace(limits=narrowed(leg.limits, next_rules)) if next_rules else leg
        batches: Iterable[Array]
        if leg.target is None:
            batches = [joint_posture(leg)[None]]
        else:
            batches = pose_postures(sought, rules, travel, self._retry.effort, self.budget)
            batches = batches if self.rough else out_of_contact(batches, sought, rules, travel, self._retry.effort)
            batches = ready_to_hold(batches, sought, following)
            if following is None and leg.segment.hint is None and not self.rough:
                batches = (with_idle_joints(leg, leg.posture, batch) for batch in batches)
        extended: list[Route] = []
        cramped: list[Route] = []  # to postures that lack the padding, which are taken only if all do
        refused_before = len(self._refusals)
        for number, candidates in enumerate(batches, 1):
            earlier = [route.end for route in extended + cramped]
            wanted = len(extended) + width
            for route, posture, time in self._quickest_links(routes, leg, candidates):
                if not any(np.abs(end - posture).max() < DISTINCT for end in earlier):
                    segment = leg.segment if route is routes[0] else self._begun(leg.segment, route)
                    arrived = self._arrive(route, leg._replace(segment=segment, posture=posture), rules, time)
                    is_cramped = arrived and leg.target and not self.rough and not segment.world.keeps_padding(posture)
                    (cramped if is_cramped else extended).extend(arrived)
                if len(extended) == wanted or self._is_hopeless:
                    break
            extended, cramped = quickest(extended, width), quickest(cramped, width)
            has_enough = (extended or cramped) and number >= SAME_SIDE_BATCHES
            if self._is_hopeless or has_enough or (extended and extended[0].flips == routes[0].flips):
                break
        if cramped and (not extended or cramped[0].flips < extended[0].flips):
            return cramped
        if not extended and len(self._refusals) == refused_before:
            unreachable = Unworded(Code.UNREACHABLE, partial(out_of_reach, sought, travel))
            self._refusals.append(_NO_ESTIMATE if self.rough else unreachable)
        return extended

    def _quickest_links(self, routes: list[Route], leg: Leg, candidates: Array) -> Iterator[tuple[Route, Array, float]]:
        """For each candidate, best first: the route to come from, the posture on its nearest turn, and the time."""
        costs_so_far = np.array([[route.cost] * len(candidates) for route in routes])
        if leg.target is not None and routes[0].sides is not None:
            flipped = np.array([route.sides for route in routes])[:, None] * sides_of(self._robot, candidates) < 0
            costs_so_far += FLIP_COST * flipped.sum(axis=2)
        ends = np.array([route.end for route in routes])
        origins, totals, placed = _link(ends, costs_so_far, candidates, leg.limits.rates, leg.segment.limits.continuous)
        for i in totals.argsort(kind="stable").tolist():
            yield routes[origins[i]], placed[i], totals[i] - costs_so_far[origins[i], i]

    def _along_line(
        self, route: Route, leg: Leg, following: Node | None, next_rules: Sequence[Rule], travel: float
    ) -> list[Route]:
        def arrive(postures: Array) -> list[Route]:
            time = rest_to_rest(np.abs(np.diff(postures, axis=0)).sum(axis=0), leg.limits.rates)
            traced = leg._replace(posture=postures[-1], corners=postures[:-1])
            return self._arrive(route, traced, (*leg.rules, *next_rules), time)

        line = _Line(route, LineTrace(leg, travel), arrive, [])
        self._lines.append(line)
        ends = ends_of_line(leg, next_rules, following, travel, self.budget)
        ways = [way for way in (line.trace.exact_way(), *map(line.trace.way_to, ends)) if way is not None]
        if not ways:
            raise line.trace.refusal()
        line.exact.extend(chain.from_iterable(map(arrive, ways)))
        return line.exact

    def _round_what_blocks_lines(self, is_thorough: bool, needs_choice: bool) -> list[Route]:
        """If no line can be followed exactly, the first for which a search finds another way."""
        for number, line in enumerate(self._lines):
            branches = (MANY_BRANCHES if is_thorough else FEW_BRANCHES) // (1 + number) ** 2
            if arrived := self._off_the_line(line, branches, needs_choice):
                self._is_hopeless = False
                return arrived
            if not number and line.trace.has_got_further:
                self._refusals.insert(0, line.trace.refusal())
        return []

    def _better_lines(self, needs_choice: bool) -> list[Route]:
        """Some line can be followed exactly, but another way from the best route may be quicker, or lead on."""
        best, is_retry = self._lines[0], bool(self._retry.effort)
        if not best.exact:
            saving = next(line.route.cost for line in self._lines if line.exact) - best.route.cost
            branches = CHOICE_BRANCHES if is_retry else FEW_BRANCHES
            return self._off_the_line(best, branches, needs_choice) if is_retry or saving > WORTH_A_SEARCH else []
        if needs_choice or best.trace.has_swung:
            return self._off_the_line(best, CHOICE_BRANCHES * needs_choice, needs_choice=True)
        return []

    def _off_the_line(self, line: _Line, branches: int, needs_choice: bool) -> list[Route]:
        """By the first way that uses the arm's freedom and the tolerances, or by several."""
        branches = min(branches, max(self._branches_left // 2, FEW_BRANCHES))
        ways = islice(line.trace.other_ways(branches, self.budget), MOST_WAYS)
        arrived = list(islice(chain.from_iterable(map(line.arrive, ways)), None if needs_choice else 1))
        self._branches_left -= line.trace.branches
        return arrived

    def _along_contour(self, route: Route, leg: Leg, next_rules: Sequence[Rule]) -> list[Route]:
        """The contour may be easier from another posture at its first pose, to which the leg before then leads."""
        *earlier, approach = route.legs
        leeway = 0.0 if approach.has_fixed_path else np.inf
        if leeway and approach.is_local:  # its small step must stay a small motion
            before = earlier[-1].posture if earlier else self.problem.start.position
            leeway = max(LEAST_TRAVEL - np.abs(route.end - before).max(), 0.0)
        path = trace_contour(leg, leeway, 0 if self._refusals else CONTOUR_BRANCHES, self.budget)
        first, *corners, last = path.postures
        if leeway and np.abs(first - route.end).sum() > ON_A_CONTOUR:
            moved = approach._replace(posture=first)
            if not (arrived := self._arrive(route._replace(legs=tuple(earlier)), moved, moved.rules, 0.0)):
                return []
            (route,) = arrived
        leg = leg._replace(posture=last, corners=np.array(corners), path=path, is_local=True)
        return self._arrive(route, leg, (*leg.rules, *next_rules), path.least_time * (1 if path.is_clear else BLOCKED))

    def _arrive(self, route: Route, leg: Leg, rules: Sequence[Rule], time: float) -> list[Route]:
        """The route with one more leg, or nothing if the arm may not be at its end."""
        segment = leg.segment
        sides, flips = None, 0
        refusal = constraint_refusal(rules, leg.posture, segment.name)
        if route.sides is not None:
            sides = sides_after(route.sides, sides_of(self._robot, leg.posture[None])[0])
            flipped = (route.sides * sides < 0) & segment.keeps_sides
            flips = int(flipped.sum())
            if flips and self._configuration == "keep":
                cause = f"the arm would have to flip its {named(flipped)}, and configuration is 'keep'"
                refusal = PlanningError(Code.UNREACHABLE, f"{segment.name} is out of reach: {cause}")
        refusal = refusal or self._obstruction(leg)
        if refusal:
            self._refusals.append(refusal)
            return []
        failures = route.failures + self._retry.failures.get(segment.source.number, 0)
        arrival = max(route.time + time, segment.goal.window[0] if segment.velocity is None else 0.0)
        legs, departure = (*route.legs, leg._replace(time=arrival)), arrival + segment.goal.dwell
        return [Route(legs, leg.posture, route.estimate + time, sides, route.flips + flips, failures, departure)]

    def _obstruction(self, leg: Leg) -> PlanningError | None:
        """A rough search heeds only a blocked tool, and prepares no scene to find one."""
        segment = leg.segment
        if self.rough and segment.cell is not self.problem.first_cell:
            return None
        refusal = obstruction(
            segment.world, segment.arm, segment.robot, leg.posture, segment.name, Code.GOAL_IN_COLLISION
        )
        self._is_hopeless = isinstance(refusal, ToolBlocked) and _is_exact(leg)
        traffic = None if refusal or segment.velocity is None else segment.world.traffic  # the time is known
        if traffic and (contact := traffic.contact(leg.posture, segment.time)):
            message = f"at {segment.name}, {contact.words} at {segment.time:.3f} s by the scene's clock"
            refusal = PlanningError(Code.GOAL_IN_COLLISION, message, contact[:2])
        return None if self.rough and not self._is_hopeless else refusal


def _is_exact(leg: Leg) -> bool:
    """Whether its goal allows the tool only one pose."""
    target = leg.target
    return (
        target is not None and target.mode == POSE and not (target.position_tolerance or target.orientation_tolerance)
    )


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
