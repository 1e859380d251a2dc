"""The ways in which an item of an AnyOrder can be visited, as rough waypoints: its postures and its alternatives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import State
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.beam import rough_routes
from tempopt_ros.planning.search.inverse_kinematics import postures
from tempopt_ros.planning.search.postures import aiming, search_target
from tempopt_ros.planning.search.routes import Route
from tempopt_ros.planning.search.tours import Waypoints
from tempopt_ros.problem import Alternatives, Node, Problem
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.pose_error import POSE
from tempopt_ros.robot.travel_time import rest_to_rest

MOST_WAYPOINTS = 3  # of a way; a longer one is only its two ends, and the time between them
FREE_TURNS = 3 * np.pi  # rad of range, with which a joint can nearly always take the nearest turn to a pose
ALIKE = 0.15  # rad in every joint, within which a second posture adds no choice
INTERRUPTIONS = Code.TIMEOUT, Code.PREEMPTED


def after(problem: Problem, route: Route) -> Problem:
    """The problem as it goes on from rest at the end of a route."""
    still = np.zeros_like(route.end)
    return replace(problem, start=State(route.end, still, still), before=route.legs[-1].segment)


def routes_of(problem: Problem, steps: Sequence[Node], budget: Budget) -> list[Route]:
    """Rough routes from a problem's start through some steps, best first, by each alternative that they begin with."""
    first, routes = steps[0], []
    for option in first.options if isinstance(first, Alternatives) else [(first,)]:
        try:
            routes += rough_routes(replace(problem, steps=(*option, *steps[1:])), budget)
        except PlanningError as refusal:  # it may be possible later; if not, the full search says why
            if refusal.code in INTERRUPTIONS:
                raise
    routes.sort(key=lambda route: route.cost)
    routes = [route for route in routes if route.flips == routes[0].flips]
    return [route for route in routes if not _begins_in_contact(route)] or routes


def neighbouring(leg: Leg, known: Sequence[Array], seeds: Array) -> Iterator[Leg]:
    """A leg with other postures for its pose, each near one of `seeds`, if the arm has joints to spare for it."""
    if leg.target is None or not has_spare_joints(leg):
        return
    target, found = search_target(leg.target, aiming(leg, leg.rules)), list(known)
    for seed in seeds:
        for posture in postures(leg.segment.robot, target, seed, leg.limits, tries=1):
            if np.abs(posture - found).max(axis=1).min() > ALIKE and not leg.segment.world.contact(posture):
                found.append(posture)
                yield leg._replace(posture=posture)


def has_spare_joints(leg: Leg) -> bool:
    """Only for one pose that every joint serves."""
    if leg.target is None or leg.has_fixed_path or leg.segment.further or leg.segment.fixed is not None:
        return False
    return len(leg.posture) > 6 or leg.target.mode != POSE


def _begins_in_contact(route: Route) -> bool:
    return route.legs[0].segment.world.contact(route.legs[0].posture) is not None


def standing(problem: Problem, posture: Array, elapsed: float = 0.0) -> Waypoints:
    """A way that only rests at a posture, from a time on."""
    limits = problem.robot.limits
    tips, _ = tip_motion(problem.robot.kinematics, posture[None])
    return Waypoints(
        postures=posture[None],
        wraps=limits.continuous[None],
        rates=limits.rates[None],
        tips=tips[:, :, 3],
        paces=np.array([np.inf]),
        least_times=np.zeros(1),
        rests=np.ones(1, bool),
        dwells=np.zeros(1),
        windows=np.array([(elapsed, np.inf)]),
    )


def way_along(legs: Sequence[Leg]) -> Waypoints:
    ends, goals = np.array([leg.posture for leg in legs]), [leg.segment.goal for leg in legs]
    tips, _ = tip_motion(legs[0].segment.cell.robot.kinematics, ends)
    way = Waypoints(
        postures=ends,
        wraps=np.array([_wraps(leg) for leg in legs]),
        rates=np.array([leg.limits.rates for leg in legs]),
        tips=tips[:, :, 3],
        paces=np.array([min(leg.paces, default=np.inf) for leg in legs], float),
        least_times=np.zeros(len(legs)),
        rests=np.array([goal.stop or goal.dwell > 0 for goal in goals]),
        dwells=np.array([goal.dwell for goal in goals], float),
        windows=np.array([goal.window for goal in goals], float),
    )
    if len(legs) <= MOST_WAYPOINTS:
        return way
    within = sum(map(rest_to_rest, np.abs(np.diff(ends, axis=0)), way.rates[1:])) + way.dwells[1:-1].sum()
    shortened = Waypoints._make(column[[0, -1]] for column in way)
    return shortened._replace(least_times=np.array([0.0, within]), rests=np.ones(2, bool))


def _wraps(leg: Leg) -> np.ndarray:
    limits = leg.limits
    turns_freely = (limits.upper - limits.lower > FREE_TURNS) & leg.segment.cell.robot.kinematics.periodic
    return limits.continuous | (turns_freely & (leg.target is not None))
