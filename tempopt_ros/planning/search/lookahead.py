"""Postures chosen again with the whole motion in view: its start's velocity, its times, and the goals that follow.

The beam search judges a posture by the way to it, from rest to rest. Here each pose gets more postures, near the goals
before and after it, and the quickest flights through them become routes.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, islice

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.configuration import sides_of
from tempopt_ros.planning.legs import Leg, rests_along
from tempopt_ros.planning.search.idle_joints import with_idle_joints
from tempopt_ros.planning.search.inverse_kinematics import DISTINCT
from tempopt_ros.planning.search.postures import LATER_TRIES, is_allowed, pose_postures
from tempopt_ros.planning.search.routes import FLIP_COST, Extender, Route
from tempopt_ros.planning.seed.flying import DIRECT_SHARE, first_rates
from tempopt_ros.problem import Problem, copy_with
from tempopt_ros.robot.flights import Flight, Stage, quickest_flights, soonest_times
from tempopt_ros.robot.travel_time import rest_to_rest

ROUNDS = 2  # each looks near the best route so far
LATE_BATCHES = 4  # of inverse kinematics, for a goal with a deadline that the best route so far may miss
MOST_POSTURES = 12  # of each pose
ALIKE = 0.4  # rad or m in every joint, within which the optimiser mostly takes two postures to the same optimum
NEAR = 0.2  # the same, as a share of a short move
HOPELESS = 1.5  # times the time between the goals on either side by the best posture, from which one is left out
NEW_ROUTES = 3  # from each round


def with_lookahead(routes: list[Route], extender: Extender) -> list[Route]:
    """The best routes in the order of their flights, and then the others that were given."""
    problem, best = extender.problem, routes[0]
    if not _gains_by_lookahead(problem, routes):
        return routes
    alike = _with_same_ties(routes, best)
    ranked = _better_routes(extender, alike)
    if problem.is_task:  # whose alternatives have been ranked by an estimate that knows their lines
        return _distinct([route._replace(estimate=best.estimate) for _, route in ranked[:1]] + routes)
    spare = alike if ranked else []
    for route in routes:
        if not any(route is each for each in spare):
            ranked.append(_judged(problem, route, _flights(problem, route, _postures(route)[:, None])[0]))
    return _distinct([route for _, route in sorted(ranked, key=lambda pair: pair[0])] + spare)


def _gains_by_lookahead(problem: Problem, routes: Sequence[Route]) -> bool:
    """A single move from rest takes what the beam search says. Contours and meetings have times of their own."""
    moves = _moves(routes[0])
    if not moves or any(leg.path or leg.velocities is not None for route in routes for leg in route.legs):
        return False
    is_plain = len(moves) == 1 and not (problem.starts_moving or moves[0].paces)
    return not is_plain and (len(routes) > 1 or any(_are_free(moves)))


def _better_routes(extender: Extender, routes: Sequence[Route]) -> list[tuple[float, Route]]:
    """With their ranks, best first. The given ones differ only in their free postures."""
    best = routes[0]
    pools = list(np.array([_postures(route) for route in routes]).swapaxes(0, 1))
    ranked: list[tuple[float, Route]] = []
    for _ in range(ROUNDS * any(_are_free(_moves(best)))):
        pools = list(_pools(extender, best, pools))
        ranked += islice(_flown_routes(extender, best, pools), NEW_ROUTES)
        ranked.sort(key=lambda pair: pair[0])
        if not ranked or np.abs(_postures(ranked[0][1]) - _postures(best)).max() < ALIKE:
            break
        _, best = ranked[0]
    return ranked


def _flown_routes(extender: Extender, route: Route, pools: Sequence[Array]) -> Iterator[tuple[float, Route]]:
    """Those through the pools' postures that are unlike one another, with their ranks, quickest first.

    None flips more than the given route: it would be taken whenever an obstacle is in the others' way.
    """
    flights = _flights(extender.problem, route, pools)
    postures = np.array([flight.postures for flight in flights])
    is_repeat = np.tril(_distances(postures) < ALIKE, -1).any(axis=1)
    # A flight may take an endless joint to another turn than that on which a line was traced, or a joint is held.
    is_bound = [leg.has_fixed_path or leg.segment.depends_on_origin for leg in _moves(route)]
    is_turned = (np.abs(postures - _postures(route))[:, is_bound] > DISTINCT).any(axis=(1, 2))
    for flight in compress(flights, np.ravel(~(is_repeat | is_turned))):
        found = extender.through(route.legs, flight.postures)
        if found and found.flips <= route.flips:
            yield _judged(extender.problem, found, flight)


def _moves(route: Route) -> list[Leg]:
    return [leg for leg in route.legs if not leg.segment.is_marker]


def _postures(route: Route) -> Array:
    return np.array([leg.posture for leg in _moves(route)])


def _are_free(legs: Sequence[Leg]) -> list[bool]:
    """Whether each may end in any posture that meets its pose, with no change to the other legs."""
    is_tied = [
        leg.is_local or leg.has_fixed_path or leg.segment.depends_on_origin or leg.segment.action for leg in legs
    ]
    neighbours = zip(legs, is_tied, [*is_tied[1:], False], strict=True)
    return [leg.target is not None and not (own or following) for leg, own, following in neighbours]


def _with_same_ties(routes: Sequence[Route], model: Route) -> list[Route]:
    """Those that differ from the model only in their free postures."""
    is_tied = np.logical_not(_are_free(_moves(model)))
    choices, tied = model.choices, _postures(model)[is_tied]
    return [route for route in routes if route.choices == choices and np.array_equal(_postures(route)[is_tied], tied)]


def _distances(postures: Array) -> Array:
    """Between each two rows, in the joint and at the goal where they differ most."""
    rows = postures.reshape(len(postures), -1)
    return np.abs(rows[:, None] - rows).max(axis=2)


def _distinct(routes: Sequence[Route]) -> list[Route]:
    kept = []
    seen: dict[tuple[int, ...], list[Array]] = {}
    for route in routes:
        own, others = _postures(route), seen.setdefault(route.choices, [])
        if not others or np.abs(own - others).max(axis=(1, 2)).min() >= DISTINCT:
            others.append(own)
            kept.append(route)
    return kept


def _pools(extender: Extender, route: Route, earlier: Sequence[Array]) -> Iterator[Array]:
    """For each move, the free postures that are worth trying, with the route's own first."""
    start, legs = extender.problem.start, _moves(route)
    halt = start.position + start.velocity * np.abs(start.velocity) / (2 * legs[0].limits.acceleration)
    ends = [halt, *_postures(route)]
    ends.append(ends[-2] + (ends[-2] - ends[max(len(ends) - 3, 0)]) / 2)  # where the arm heads before its last move
    last_late = max((index for index, leg in enumerate(legs) if leg.time > leg.segment.goal.window[1]), default=-1)
    for index, (leg, is_free) in enumerate(zip(legs, _are_free(legs), strict=True)):
        if not is_free:
            yield leg.posture[None]
            continue
        before, beyond = neighbours = np.array(ends[index : index + 3 : 2])
        searches = [((before + beyond) / 2, 1), (beyond, 1)]
        if index <= last_late:
            searches.append((before, LATE_BATCHES))
        found = [leg.posture[None], earlier[index]]
        for near, batches in searches:
            sought = leg._replace(posture=near, segment=copy_with(leg.segment, hint=None))
            found += islice(pose_postures(sought, leg.rules, np.inf, 0, extender.budget, LATER_TRIES), batches)
        halfway = (before + beyond) / 2 if leg is not legs[-1] else before
        yield _promising(route, leg, with_idle_joints(leg, halfway, np.vstack(found)), neighbours)


def _promising(route: Route, leg: Leg, found: Array, neighbours: Array) -> Array:
    """The first, and then by turns the quickest between the two neighbours and the quickest from each."""
    if route.sides is not None and not route.flips:
        sides = sides_of(leg.segment.cell.robot, found)
        found = found[(sides * sides[0] >= 0).all(axis=1)]
    _, times = soonest_times(found - neighbours[:, None], np.zeros((2, 2, found.shape[1])), leg.limits.rates)
    nearness = np.minimum(ALIKE, NEAR * np.abs(found - neighbours[0]).max(axis=1))
    is_alike = _distances(found) <= nearness
    totals = times.sum(axis=0)
    is_left = (totals <= HOPELESS * totals[0]) | (leg.segment.goal.time is not None)
    kept = [found[0]]
    for index in np.argsort([totals, *times], kind="stable").T.ravel().tolist():
        if index and is_left[index] and len(kept) < MOST_POSTURES:
            is_left[index] = False
            if is_allowed(leg, found[index]):
                kept.append(found[index])
                is_left &= ~is_alike[index]
    return np.array(kept)


def _flights(problem: Problem, route: Route, pools: Sequence[Array] | Array) -> list[Flight]:
    start, moves = problem.start, _moves(route)
    goals = zip(route.legs, rests_along(route.legs), problem.along(route.segments).windows, strict=True)
    arrivals = (each for each in goals if not each[0].segment.is_marker)
    stages: list[Stage] = []
    before = start.position[None]
    for (leg, rests, window), own, is_free in zip(arrivals, pools, _are_free(moves), strict=True):
        rates = leg.limits.rates if stages or not problem.starts_moving else first_rates(leg)
        penalties = FLIP_COST * _flips(leg, before, own) if route.flips else 0.0
        turning = leg.segment.robot.kinematics.periodic & leg.free_joints if is_free else None
        least_times, dwell = _least_times(leg, before, own), leg.segment.goal.dwell
        stages.append(Stage(own, rates, least_times, penalties, rests or leg is moves[-1], window, dwell, turning))
        before = own
    return quickest_flights(start.position, start.velocity, stages, moves[0].segment.limits)


def _flips(leg: Leg, before: Array, own: Array) -> Array:
    robot = leg.segment.cell.robot
    return ((sides_of(robot, before)[:, None] * sides_of(robot, own) < 0) & leg.segment.keeps_sides).sum(axis=2)


def _least_times(leg: Leg, before: Array, own: Array) -> Array | float:
    """That a fixed path or a limit on the tool's speed allows, for each pair of postures."""
    if leg.corners is not None:
        way = np.vstack([before[0], leg.corners, leg.posture])
        by_joints = rest_to_rest(np.abs(np.diff(way, axis=0)).sum(axis=0), leg.limits.rates)
        return max(by_joints, *(float(np.sum(rule.least_times(way))) for rule in leg.rules))
    if not leg.paces:
        return 0.0
    pairs = np.stack(np.broadcast_arrays(before[:, None], own), axis=2).reshape(-1, own.shape[1])
    times = np.array([rule.least_times(pairs) for rule in leg.rules if rule.pace]).max(axis=0)[::2]
    return DIRECT_SHARE * times.reshape(len(before), len(own))


def _judged(problem: Problem, route: Route, flight: Flight) -> tuple[float, Route]:
    """Its rank, and the route with the flight's times. An estimate has no waits in it, so with those it stays."""
    rank, busy_time = flight.cost % FLIP_COST + route.cost - route.estimate, float(flight.durations.sum())
    waits = any(earliest for earliest, _ in problem.along(route.segments).windows)
    return rank, route._replace(estimate=route.estimate if waits else busy_time, time=busy_time + route.dwells)
