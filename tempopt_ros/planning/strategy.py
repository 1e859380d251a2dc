"""What is tried, and in which order, until a motion verifies.

0. For `replan`, the earlier solution, taken up where it stands, and else a direct move onto a target that is near.
   If the earlier solution had to change its pace, all that follows is tried too.
1. The problem as it was asked. If that fails and its start is beyond the scaled limits or near a limit, the same with
   a start that brakes harder. If that fails and it has deadlines, the same without them. `blame` words the refusal.
2. For each of those, the `ATTEMPTS`: along a given path, straight between the goals, round the obstacles, by a task's
   other alternatives, meeting a moving target in other postures, and, with no motion yet, meeting it later, other
   postures for the poses, braking before turning back, or stopping at each corner.
3. Each way that they offer is optimised in windows if it is long, or in slow motion if parts of it have ample time;
   and else, or if that fails, as it is. Among things that move, it is first varied to pass before them, round them
   or after a wait.

Each answers with a trajectory or with the verifier's violation. Only bad input, a goal that no posture meets, and
the timeout are raised. The budget is a count that the clock can only cut short, so a problem always has one result.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, pairwise
from typing import NamedTuple, cast

import numpy as np

from tempopt_ros.constraints.configuration import flips_along, has_sides, named
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.among_traffic import among_traffic
from tempopt_ros.planning.best_speed import speed_refusal
from tempopt_ros.planning.blame import Failure, refusal_of
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.deadlines import has_deadline
from tempopt_ros.planning.legs import Leg, has_traffic, leg_from, motion_of
from tempopt_ros.planning.relaxations import relaxations
from tempopt_ros.planning.resuming import keeps_pace, remainder_of, resumed, with_hints
from tempopt_ros.planning.search.beam import find_routes
from tempopt_ros.planning.search.detours import Unfinished, can_go_straight, compares_ways, with_detours
from tempopt_ros.planning.search.given_paths import Lines, lines_along
from tempopt_ros.planning.search.holes import through_mouths
from tempopt_ros.planning.search.routes import Retry, Route
from tempopt_ros.planning.seed.moving_start import braking_first
from tempopt_ros.planning.seed.passing import met_later
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.planning.solve.bending import bent
from tempopt_ros.planning.solve.catching_up import catch_up
from tempopt_ros.planning.solve.fallback import stop_and_go
from tempopt_ros.planning.solve.meetings import last_meeting, weighted_duration
from tempopt_ros.planning.solve.optimiser import optimise
from tempopt_ros.planning.solve.rounding import rounded
from tempopt_ros.planning.solve.slow_motion import in_slow_motion
from tempopt_ros.planning.solve.timeline import slowed_down
from tempopt_ros.planning.solve.windows import optimise_in_windows, suits_windows
from tempopt_ros.problem import Alternatives, Problem, Segment, segments_in
from tempopt_ros.verify.request import check_request
from tempopt_ros.verify.violation import Check, Violation

ACCEPTED_DETOUR = 0.8  # over the number of seeds: the share by which obstacles may lengthen a motion without a retry
ESTIMATE_SHARE = 0.9  # another alternative is optimised too if this share of its estimate would beat the best motion
DISAPPOINTING = 1.15  # times the estimate for other postures, from which a motion makes those worth optimising
LEAST_GAIN = 0.3  # over the number of seeds: by how much another way round, or other postures, must look quicker
RIVAL_SHARE = 1.03  # in a task, whose estimates are closer: the same, as a share of the best motion's estimate
LEEWAY = 0.3  # rad by which a straight way may break a constraint, and still be left for the optimiser to bend
FIRST_SAMPLES = 2000  # of the first search for a way round; they double with every second failure
MAX_SAMPLES = 64_000
COMPARED_WAYS = 3  # by the first search. They count as seeds, unless the best one's motion disappoints
RETRY_SAMPLES = 666  # of a search for a better way
LATER_MEETINGS = 1.2, 1.8  # times the first estimate, before which a moving target may then not be met
BRAKING_SHARES = 0.0, 0.7, 1.0  # of its braking time, for which a start slows down first; more is surer but slower
SPARE_SEEDS = 4  # tried before the slow fallback, if the optimiser has failed on all the others
FRESH_POSTURES = 4  # after this many searches that find no way, the goals get other postures, in any configuration
OTHER_ROUTES = 2  # from each further search for postures, if the optimiser has failed on the first ones
KEPT_ROUTES = 8  # of the earlier ones, when that happens
DEVIATION_DIVISOR = 4  # the factor by which the deviation from a given path shrinks if the motion touches something
LEAST_DEVIATION = 1e-3  # below which it shrinks no further
QUICKLY_OPTIMISED = 100  # straight lines of a given path
ROUNDED_NOTE = "the path is too rough to optimise, so its corners are only rounded; allow a larger deviation"
CUT_SHORT_NOTE = "the timeout cut the search for a quicker motion short"
DURATION_DECIMALS = 2  # decimals of a second to which motions count as ending together


def solve(problem: Problem, budget: Budget) -> tuple[Problem, Trajectory]:
    """The problem with the alternatives that are taken, and its motion, which has a via time for each segment."""
    if problem.earlier and (found := _from_earlier(problem, budget) or _catching_up(problem, budget)):
        return _with_flips(*found)
    attempt = partial(_solution, budget=budget)
    if not isinstance(outcome := attempt(problem), Failure):
        return _with_flips(*outcome)
    violation, legs, late = outcome
    too_fast = not late and speed_refusal(problem, legs, violation, partial(_succeeds, budget=budget))
    raise too_fast or refusal_of(problem, outcome, attempt)


def _solution(problem: Problem, budget: Budget) -> tuple[Problem, Trajectory] | Failure:
    routes = _first_routes(problem, budget)
    violations = []
    for relaxed in relaxations(problem, routes[0]):
        search = _Search(relaxed, routes, budget)
        if isinstance(outcome := search.run(), Violation):
            violations.append(outcome)
        elif relaxed.ignores_deadlines:
            return _on_time(replace(search.solved, ignores_deadlines=False), outcome, routes[0])
        else:
            return search.solved, outcome
    # A missed time is not the cause if the motion also fails without its deadlines.
    cause = next((violation for violation in violations if violation.check is not Check.REQUEST), violations[0])
    return Failure(cause, routes[0].legs)


def _on_time(problem: Problem, quickest: Trajectory, route: Route) -> tuple[Problem, Trajectory] | Failure:
    """A motion that was planned without its deadlines may meet them all the same."""
    if (earliest := problem.windows[-1][0]) > quickest.duration and problem.can_slow_down:
        quickest = slowed_down(quickest, earliest)
    violation = check_request(quickest, problem)
    return Failure(violation, route.legs, late=problem) if violation else (problem, quickest)


def _from_earlier(problem: Problem, budget: Budget) -> tuple[Problem, Trajectory] | None:
    """None if the earlier solution is of no use. The full search then says why, if the problem is at fault."""
    if not ((left := remainder_of(problem)) and (hinted := with_hints(problem, left))):
        return None
    with suppress(PlanningError):  # a timeout or a cancellation is met again at once
        route = find_routes(hinted, budget)[0]
        chosen = problem.along(route.segments)
        legs = resumed(motion_of(chosen, route.legs), left)
        if not legs or problem.overspeed(legs[1].limits):
            return None
        found = bent(chosen, legs, left) or optimise(chosen, legs, budget, left.warm_start)
        if not isinstance(found, Trajectory):
            return None
        return (chosen, found) if keeps_pace(found, left) else _quicker_afresh((chosen, found), problem, budget)
    return None


def _quicker_afresh(found: tuple[Problem, Trajectory], problem: Problem, budget: Budget) -> tuple[Problem, Trajectory]:
    """What the full search finds, if that is quicker."""
    try:
        afresh = _solution(problem, budget)
    except PlanningError as refusal:
        if refusal.code == Code.PREEMPTED:
            raise
        chosen, motion = found
        return (chosen, replace(motion, notes=(CUT_SHORT_NOTE,))) if refusal.code == Code.TIMEOUT else found
    return found if isinstance(afresh, Failure) or afresh[1].duration >= found[1].duration else afresh


def _catching_up(problem: Problem, budget: Budget) -> tuple[Problem, Trajectory] | None:
    budget.check("replanning")
    trajectory = catch_up(problem)
    return None if trajectory is None else (problem, trajectory)


def _with_flips(problem: Problem, trajectory: Trajectory) -> tuple[Problem, Trajectory]:
    flips = tuple(_flips(problem, trajectory))
    return problem, replace(trajectory, notes=trajectory.notes + flips) if flips else trajectory


def _succeeds(problem: Problem, budget: Budget) -> bool:
    """Whether the most promising route has a motion, however late."""
    search = _Search(replace(problem, ignores_deadlines=True), _first_routes(problem, budget)[:1], budget)
    return isinstance(search.run(), Trajectory)


def _first_routes(problem: Problem, budget: Budget) -> list[Route]:
    segment = problem.steps[0]
    if not isinstance(segment, Segment) or segment.corridor is None:
        return find_routes(problem, budget)
    end = segment.corridor.path[-1]
    return [Route((leg_from(problem.start.position, segment)._replace(posture=end),), end)]


class _Failure(NamedTuple):
    problem: Problem
    legs: Sequence[Leg]
    violation: Violation


class _Search:
    """The attempts on one problem, and the best that they have found."""

    def __init__(self, problem: Problem, routes: list[Route], budget: Budget) -> None:
        self.problem = problem
        self.routes = routes  # that no attempt has dealt with yet
        self.candidates = routes  # all of the first ones
        self.tried: list[Route] = []  # that have been optimised
        self.best_estimate = np.inf  # that of the best motion's route, or more if obstacles lengthened it
        self.budget = budget
        self.best: Trajectory | None = None
        self.solved = problem  # with the alternatives that the best motion takes
        self.to_beat = np.inf  # the best motion's duration, or what that would be without waiting for goals' times
        self.failures: list[_Failure] = []

    def run(self) -> Trajectory | Violation:
        for attempt in ATTEMPTS:
            try:
                attempt(self)
            except PlanningError as error:
                if error.code != Code.TIMEOUT or not (self.best or self.failures):
                    raise
                if self.best:
                    return replace(self.best, notes=(CUT_SHORT_NOTE,))
                self.routes = []
        return self.best or self.failures[0].violation

    def may_gain(self, route: Route) -> bool:
        if self.problem.is_task:
            return route.estimate < RIVAL_SHARE * self.best_estimate
        return (route.estimate + route.dwells) * ESTIMATE_SHARE < self.to_beat

    def far_quicker(self, routes: Sequence[Route], factor: float) -> list[Route]:
        """Those that would beat the best motion even if obstacles made them so many times as long."""
        return [route for route in routes if (route.estimate + route.dwells) * factor < self.to_beat]

    def deserves_try(self, route: Route, motions: int) -> bool:
        """With so many motions for its alternatives already, it does only if they are far longer than its estimate."""
        if not motions or self.problem.is_task or self.problem.has_moving_target:
            return not motions
        return (
            motions < self.problem.settings.seeds and DISAPPOINTING * route.time < cast(Trajectory, self.best).duration
        )

    def legs_of(self, route: Route) -> list[Leg]:
        return motion_of(self.problem.along(route.segments), route.legs)

    def easy_way(self, route: Route) -> list[Leg] | None:
        """Straight, or else round the obstacles if a short search finds how."""
        legs = self.legs_of(route)
        if all(can_go_straight(*pair, LEEWAY) for pair in pairwise(legs)):
            return legs
        return with_detours(through_mouths(legs), [], 0, RETRY_SAMPLES, self.budget)

    def offer(self, route: Route, legs: Sequence[Leg]) -> bool:
        """Optimise one way, keep it if it is the best, and say whether it verified."""
        self.tried.append(route)
        problem = self.problem.along(route.segments)
        solve = partial(_optimised, problem, self.budget)
        found = among_traffic(problem, legs, self.budget, solve, self.to_beat) if has_traffic(legs) else solve(legs)
        if isinstance(found, Violation):
            self.failures.append(_Failure(problem, legs, found))
            return False
        waits = any(leg.earliest for leg in legs)
        busy_time = TimedPolyline(legs).arrivals[-1] + route.dwells if waits else found.duration
        # Of motions that end together, the one with the least to do is the gentlest.
        rank = round(found.duration, DURATION_DECIMALS), busy_time
        if self.best is None or rank < (round(self.best.duration, DURATION_DECIMALS), self.to_beat):
            self.best, self.solved, self.to_beat = found, problem, busy_time
            self.best_estimate = max(route.estimate, busy_time - route.dwells)
        return True


def _optimised(problem: Problem, budget: Budget, legs: Sequence[Leg]) -> Trajectory | Violation:
    as_a_whole = partial(optimise, budget=budget)
    if suits_windows(legs):
        found: Trajectory | Violation | None = optimise_in_windows(problem, legs, budget)
    else:
        found = in_slow_motion(problem, legs, as_a_whole)
    return found if isinstance(found, Trajectory) else as_a_whole(problem, legs)


def _along_given_path(search: _Search) -> None:
    """The path itself is free, so a motion that touches something keeps closer to it."""
    route = search.routes[0]
    if (corridor := route.legs[0].segment.corridor) is None:
        return
    search.routes = []
    deviation = corridor.deviation
    lines = lines_along(corridor.path, deviation)
    while not _along_lines(search, route, lines):
        if search.failures[0].violation.check is not Check.CONTACT or deviation <= LEAST_DEVIATION:
            return
        deviation /= DEVIATION_DIVISOR
        try:
            lines = lines_along(corridor.path, deviation)
        except PlanningError:  # too many lines, at a deviation that the user did not ask for: the contact is the cause
            return
        search.failures.clear()


def _along_lines(search: _Search, route: Route, lines: Lines) -> bool:
    """Rounding their corners is far quicker than optimising, so with many lines it comes first, against the timeout."""
    problem, whole = search.problem, search.legs_of(route)
    legs, is_long = lines.legs(*whole), len(lines.radii) > QUICKLY_OPTIMISED or not lines.suit_optimiser
    if not is_long and (search.offer(route, legs) or search.failures[0].violation.check is Check.CONTACT):
        return bool(search.best)
    if isinstance(found := rounded(problem, whole, lines.vertices, lines.radii, search.budget), Trajectory):
        search.best, search.to_beat = replace(found, notes=(ROUNDED_NOTE,)), found.duration
    if is_long and lines.suit_optimiser:
        search.offer(route, legs)
    if isinstance(found, Violation):
        search.failures.append(_Failure(problem, legs, found))
    return bool(search.best)


def _straight(search: _Search) -> None:
    """Optimise the routes that can go straight, and leave those that need a way round."""
    left: list[Route] = []
    solved: Counter[tuple[int, ...]] = Counter()
    for route in search.routes:
        if not search.may_gain(route) or not search.deserves_try(route, solved[route.choices]):
            continue
        legs = search.legs_of(route)
        if not all(can_go_straight(*pair, LEEWAY) for pair in pairwise(legs)):
            left.append(route)
        elif search.offer(route, legs):
            solved[route.choices] += 1
        elif not all(can_go_straight(*pair, 0.0) for pair in pairwise(legs)):
            left.append(route)
    search.routes = left


def _round_obstacles(search: _Search) -> None:
    """Search for ways round for as long as one may beat the best motion so far."""
    problem, routes = search.problem, search.routes
    seeds = max(problem.settings.seeds // len(problem.robot.arms), 1)  # each takes a search for every arm
    detour_factor, first_factor = 1 + ACCEPTED_DETOUR / seeds, 1 + LEAST_GAIN / seeds
    tried = 0
    unsearched = [] if problem.is_task else routes
    estimate_to_beat = np.inf
    walled_off: list[tuple[int, ...]] = []  # the choices of a task's routes for which no way was found
    unfinished: Unfinished = {}
    for attempt in count():
        routes, unsearched = search.far_quicker(routes, detour_factor), search.far_quicker(unsearched, first_factor)
        if search.best and unsearched:  # whatever the seeds
            route = unsearched[0]
        elif routes and tried < seeds + (0 if search.best else SPARE_SEEDS):
            route = routes[attempt % len(routes)]
        else:
            return
        unsearched = [each for each in unsearched if each is not route]
        # Until there is some way, any posture that meets a goal will do, and each attempt searches for longer.
        has_a_way = bool(search.best or search.failures)
        if not has_a_way and route.choices in walled_off:
            route = next((each for each in routes if each.choices not in walled_off), route)
        samples = RETRY_SAMPLES if search.best else min(FIRST_SAMPLES * 2 ** (attempt // 2), MAX_SAMPLES)
        blocked = search.legs_of(route) if search.failures else through_mouths(search.legs_of(route))
        ways = 1 if has_a_way or not compares_ways(blocked) else min(seeds, COMPARED_WAYS)
        legs = with_detours(blocked, [] if has_a_way else routes, attempt, samples, search.budget, ways, unfinished)
        tried += bool(legs) or has_a_way
        if not legs and problem.is_task:
            walled_off.append(route.choices)
        if legs and (estimate := TimedPolyline(legs).arrivals[-1]) < estimate_to_beat:
            if search.offer(route, legs):  # a motion that came out longer than its polyline is easier to beat
                estimate_to_beat = max((1 - LEAST_GAIN / seeds) * estimate, search.to_beat - route.dwells)
                tried += ways - 1 if estimate_to_beat < estimate else 0
        elif not has_a_way and (attempt + 1) % FRESH_POSTURES == 0:
            retry = Retry(attempt, may_flip=True, failures=_failed_alternatives(problem, walled_off))
            with suppress(PlanningError):
                routes = [*find_routes(problem, search.budget, retry), *routes[:KEPT_ROUTES]]


def _failed_alternatives(problem: Problem, failed: Sequence[tuple[int, ...]]) -> Counter[int]:
    """For each alternative, by the number of its first segment: how many of the failed choices have it."""
    options = (option for node in problem.steps if isinstance(node, Alternatives) for option in node.options)
    firsts = {next(segments_in(option)).source.number for option in options}
    return Counter(number for choices in failed for number in choices if number in firsts)


def _rivals(search: _Search) -> None:
    """The other grasps and places of a task get one try each, if they may be quicker."""
    if not (search.problem.is_task and search.best):
        return
    for route in search.candidates:
        if any(route.choices == each.choices for each in search.tried) or not search.may_gain(route):
            continue
        if legs := search.easy_way(route):
            search.offer(route, legs)


def _meeting_sooner(search: _Search) -> None:
    """Each posture in which a target can be met has an optimum of its own, and no estimate tells which is best."""
    if not search.best or last_meeting(search.solved.segments) is None:
        return
    taken = tuple(segment.source.number for segment in search.solved.segments)
    for route in search.candidates:
        if route.choices != taken or any(route is each for each in search.tried):
            continue
        problem, legs = search.problem.along(route.segments), search.easy_way(route)
        to_beat = weighted_duration(search.solved, search.best)
        found = legs and optimise(problem, legs, search.budget, to_beat=to_beat)
        if isinstance(found, Trajectory) and weighted_duration(problem, found) < to_beat:
            search.best, search.solved = found, problem


def _meeting_later(search: _Search) -> None:
    """An arm that just fails to slow down for a target must overshoot it, and no small change of time leads there."""
    for problem, legs, _ in search.failures[:1]:
        for factor in LATER_MEETINGS:
            if search.best or (later := met_later(problem, legs, factor)) is None:
                return
            if isinstance(found := optimise(problem, later, search.budget), Trajectory):
                search.best, search.solved = found, problem


def _other_postures(search: _Search) -> None:
    """With no motion yet, the poses get other postures. Only for a deadline may those be in another configuration."""
    problem, legs = search.problem, search.candidates[0].legs
    if search.best or problem.is_tied_to_time or any(leg.path for leg in legs) or not any(leg.target for leg in legs):
        return
    is_due = has_deadline(problem.along(search.candidates[0].segments))
    retries = [Retry(0, may_flip=True)] if is_due and has_sides(problem.robot) else []
    for retry in [*retries, Retry(1, may_flip=is_due)]:
        routes = []
        with suppress(PlanningError):
            routes = find_routes(problem, search.budget, retry)
        for route in routes[:OTHER_ROUTES]:
            if (way := search.easy_way(route)) and search.offer(route, way):
                return


def _turning_back(search: _Search) -> None:
    """A start that just fails to brake for its goal must overshoot it, which no guess from rest leads to."""
    if search.best or not search.problem.starts_moving or not search.failures:
        return
    problem, legs, violation = search.failures[0]
    if violation.check is not Check.JOINT_LIMITS or legs[1].has_fixed_path or has_traffic(legs):
        return
    for share in BRAKING_SHARES:
        found = optimise(problem, braking_first(problem, legs, share), search.budget)
        if isinstance(found, Trajectory) and (not search.best or found.duration < search.best.duration):
            search.best, search.solved = found, problem


def _stopping_at_corners(search: _Search) -> None:
    """This keeps the joints' limits by its nature, so if it fails too, its own violation is the truer cause."""
    if search.best or search.problem.starts_moving:
        return
    for index, failure in enumerate(search.failures):
        if any(leg.velocities is not None or (leg.path and leg.path.rule.speed) for leg in failure.legs):
            continue
        found = stop_and_go(failure.problem, failure.legs)
        if isinstance(found, Trajectory):
            note = f"the optimiser failed ({failure.violation}), so this slower motion stops at each corner"
            search.best, search.solved = replace(found, notes=(note,)), failure.problem
            return
        search.failures[index] = failure._replace(violation=found)


ATTEMPTS: tuple[Callable[[_Search], None], ...] = (
    _along_given_path,
    _straight,
    _round_obstacles,
    _rivals,
    _meeting_sooner,
    _meeting_later,
    _other_postures,
    _turning_back,
    _stopping_at_corners,
)


def _flips(problem: Problem, trajectory: Trajectory) -> Iterator[str]:
    """A note for each pose that is met in another configuration."""
    robot = problem.robot
    if problem.settings.configuration == "prefer" and has_sides(robot):
        cause = "out of reach, or takes too long," if has_deadline(problem) else "out of reach"
        postures = trajectory.at([0.0, *trajectory.via_times, trajectory.duration]).position
        for segment, flipped in zip(problem.segments, flips_along(robot, postures), strict=True):
            if (flipped := flipped & segment.keeps_sides).any():
                yield f"the arm flips its {named(flipped)}, as {segment.name} is {cause} in the same configuration"
