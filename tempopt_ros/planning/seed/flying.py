"""A first guess that keeps a moving start's speed through the via points.

An arm that cannot brake before a via point passes it within a short span of time, or else has to come back to it.
The optimiser finds no way from the one to the other, and a guess that is made from rest mostly comes back.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.em.chain import LOG_DURATION, PINNED
from tempopt_ros.model.trajectory import State
from tempopt_ros.planning.legs import Leg, has_traffic
from tempopt_ros.planning.seed.initial_guess import InitialGuess
from tempopt_ros.planning.seed.moving_start import MovingStart
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.problem import Problem
from tempopt_ros.robot.flights import OPTIMISM, Flight, Stage, passing_velocities, quickest_flights

# Times the limits of velocity, acceleration and jerk on the first line: if its goal is a posture, and if it is a pose
# for which the optimiser may find a better one.
LENIENCE, POSE_LENIENCE = np.array([[1.002], [1.02], [1.0]]), np.array([[1.02], [1.3], [1.0]])
DIRECT_SHARE = 0.9  # of the tool's way along a straight line of the joints, to which the optimiser may shorten it
SHORTEST_LINE = 1e-4  # s, for one of no length
SLOWER_STOP = 1.15  # times the least time, for a line that ends at rest


def may_fly(problem: Problem, legs: Sequence[Leg]) -> bool:
    """Whether a moving start passes its first goal, and no goal has a first guess of its own.

    A window that follows another needs no flight, as its start was optimised with these goals in view.
    """
    if not problem.starts_moving or problem.before or legs[1].rest or has_traffic(legs):
        return False
    if MovingStart(problem, legs[1].segment.limits).overspeed:
        return False
    return not any(leg.is_loose or leg.path or leg.velocities is not None for leg in legs)


def expected_duration(start: State, legs: Sequence[Leg]) -> float:
    """A motion that takes longer than this has not found the flight."""
    flight = flight_along(start, legs, TimedPolyline(legs))
    return OPTIMISM * float(flight.durations.sum()) + sum(leg.dwell for leg in legs)


def first_rates(leg: Leg) -> Array:
    return leg.limits.rates * (LENIENCE if leg.target is None else POSE_LENIENCE)


def flight_along(start: State, legs: Sequence[Leg], polyline: TimedPolyline) -> Flight:
    """With a stage for each line."""
    lines = zip(polyline.waypoints[1:], polyline.rates, DIRECT_SHARE * polyline.least_times, strict=True)
    stages = [Stage(posture[None], rates, least_time) for posture, rates, least_time in lines]
    for leg, last in zip(legs[1:], polyline.ends[1:] - 1, strict=True):
        stages[last] = stages[last]._replace(rests=leg.rest, window=(leg.earliest, leg.latest), dwell=leg.dwell)
    stages[0] = stages[0]._replace(rates=first_rates(legs[1]))
    return quickest_flights(start.position, start.velocity, stages, legs[1].limits)[0]


def set_flying(guess: InitialGuess, start: State) -> None:
    """Give a guess the times and the states of the quickest flight. Steps of a fixed length stay as they are."""
    polyline, chain, states = guess.polyline, guess.chain, guess.states
    flight = flight_along(start, guess.legs, polyline)
    postures, durations = polyline.waypoints.copy(), np.maximum(flight.durations, SHORTEST_LINE)
    rates = np.concatenate([[first_rates(guess.legs[1])], polyline.rates[1:]])
    velocities = _velocities(flight, postures, rates)
    for leg, last in zip(guess.legs[1:], polyline.ends[1:] - 1, strict=True):
        durations[last] *= SLOWER_STOP if leg.rest and leg.latest == np.inf else 1.0

    knots = guess.ends.copy()
    fixed = int((chain.roles[: knots[1], LOG_DURATION] == PINNED).argmin())
    steps = chain.durations
    steps[:fixed] *= min(durations[0] * fixed / knots[1] / steps[:fixed].sum(), 1.0)
    lead = steps[:fixed].sum()
    for knot in range(fixed):
        states[knot + 1] = cast(MovingStart, guess.moving_start).eased(State(*states[knot]), steps[knot])
    knots[0], durations[0] = fixed, durations[0] - lead
    postures[0], velocities[0] = states[fixed, :2]
    for first, end, total in zip(knots, knots[1:], np.add.reduceat(durations, polyline.ends[:-1]), strict=False):
        steps[first:end] *= total / steps[first:end].sum()

    times, widths = steps[fixed:-1].cumsum(), np.minimum(steps[fixed:-1], steps[fixed + 1 :])
    flown = _states_at(times, widths, postures, velocities, durations, rates)
    is_free = guess.layout.states(chain.roles)[fixed + 1 : -1] != PINNED
    np.copyto(states[fixed + 1 : -1], flown, where=is_free)
    chain.knots[:-1, LOG_DURATION] = np.log(steps)
    if guess.layout.timed:
        chain.knots[1:, guess.layout.clock] = np.cumsum(steps + guess.waits)


def _velocities(flight: Flight, postures: Array, rates: Array) -> Array:
    """At each waypoint but the first: the middle of those that can be had there, and that lead on to the next one's."""
    velocities = np.zeros_like(postures)
    for line in range(len(postures) - 2, 0, -1):
        back, leaving = postures[line] - postures[line + 1], np.tile(-velocities[line + 1], (1, 2, 1))
        ((most, least),) = -passing_velocities(back[None], leaving, rates[line], flight.durations[[line]])
        lower, upper = flight.velocities[line - 1]
        velocities[line] = (np.clip(least, lower, upper) + np.clip(most, lower, upper)) / 2
    return velocities


def _states_at(
    times: Array, widths: Array, postures: Array, velocities: Array, durations: Array, rates: Array
) -> Array:
    """Each joint mixes its fastest and its slowest course along a line. Accelerations are means over the widths."""
    ends = durations.cumsum()
    moments = times + np.array([[-0.5], [0.0], [0.5]]) * widths
    lines = np.minimum(ends.searchsorted(moments), len(ends) - 1)
    whole, gone = durations[lines, None], (moments - (ends - durations)[lines])[..., None]
    entry, exit_, top, acceleration = velocities[lines], velocities[lines + 1], rates[lines, 0], rates[lines, 1]
    acceleration = np.maximum(acceleration, 1.1 * np.abs(exit_ - entry) / whole)
    top = np.maximum(top, np.maximum(np.abs(entry), np.abs(exit_))) * 1.001

    def course(sign: float, time: Array) -> Array:
        summit = (sign * (exit_ - entry) / acceleration + whole) / 2
        level = np.minimum((top - sign * entry) / acceleration, summit)
        ramps = np.maximum([time, time - level, time - (2 * summit - level)], 0.0) * np.ones_like(level)
        signs = sign * acceleration * np.array([1, -1, -1])[:, None, None, None]
        return np.array([entry * time + (signs * ramps**2).sum(axis=0) / 2, entry + (signs * ramps).sum(axis=0)])

    gone, whole = np.broadcast_to(gone, entry.shape), np.broadcast_to(whole, entry.shape)
    least, most = course(-1.0, whole)[0], course(1.0, whole)[0]
    share = (postures[lines + 1] - postures[lines] - least) / (most - least)
    way, speed = share * course(1.0, gone) + (1 - share) * course(-1.0, gone)
    return np.stack([postures[lines[1]] + way[1], speed[1], (speed[2] - speed[0]) / widths[:, None]], axis=1)
