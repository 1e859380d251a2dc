"""Why a move takes as long as it does: the limits that hold it back, priced by their multipliers."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.constraints.knots import POSITION, column, state_of
from tempopt_ros.em.chain import PINNED, Roles
from tempopt_ros.em.sites import Sites
from tempopt_ros.model.trajectory import BindingLimit
from tempopt_ros.planning.seed.initial_guess import InitialGuess
from tempopt_ros.planning.solve.meetings import AFTERWARDS, last_meeting
from tempopt_ros.problem import Problem
from tempopt_ros.robot.travel_time import peak_speed, rest_to_rest, trapezoid_time

RATES = 3  # the first kinds of limit are velocity, acceleration and jerk, since `JointLimits` is the first factor
MORE = 1.1  # the factor by which a limit is thought to be raised
NEGLIGIBLE = 1e-3  # a saving of less than this share of the duration is not listed
IDLE = 0.03  # a joint whose limits are priced at less of a leg's duration does not hold that leg back
QUICKEST = 1.03  # a leg within this of the joints' own least time is held back by nothing else
TIE = 0.1  # a joint nearly ties with the others if their limits are priced at this share of the leg's duration
SURE = 0.25  # the share of the largest saving that may come from near ties, for it to count as sure


class Explanation(NamedTuple):
    limits: tuple[BindingLimit, ...]  # largest saving first
    is_sure: bool


def explain(problem: Problem, guess: InitialGuess, sites: Sites) -> Explanation:
    """A multiplier is the cost saved by a unit more room, and rows are measured in their limits."""
    names = problem.robot.joint_names
    ends = guess.ends
    priced = [each for factor, rows in sites.rows.items() for each in factor.prices(rows)]
    kinds = list(dict.fromkeys(kind for kind, _, _ in priced))
    of_the_tool = {kind for kind, _, prices in priced if prices.ndim == 1}
    seconds = np.zeros((len(kinds), len(ends) - 1, len(names)))
    for kind, steps, prices in priced:
        _add_by_leg(seconds[kinds.index(kind)], ends, steps, prices.reshape(len(steps), -1), 1 / sites.price)
    if (meeting := last_meeting([leg.segment for leg in guess.legs[1:]])) is not None:
        seconds[:, meeting + 1 :] /= AFTERWARDS
    chain, durations = sites.chain, guess.leg_durations
    savings, is_sure = _savings(seconds, chain.knots, chain.roles, ends, durations, guess.polyline.leg_rates)
    least = NEGLIGIBLE * sum(durations.tolist())
    found = [
        BindingLimit(kind, "" if kind in of_the_tool else name, saving)
        for kind, own in zip(kinds, savings.tolist(), strict=True)
        for name, saving in zip(names, own, strict=True)
        if saving > least
    ]
    if settling := sum(leg.settling for leg in guess.legs):
        found.append(BindingLimit("settling", "", settling))
    return Explanation(tuple(sorted(found, key=lambda limit: -limit.saving)), is_sure)


@kernel
def _add_by_leg(totals: Array, ends: Indices, steps: Indices, prices: Array, scale: float) -> None:
    leg = 0
    for i, step in enumerate(steps):
        while step >= ends[leg + 1]:
            leg += 1
        for j in range(prices.shape[1]):
            totals[leg, j] += scale * prices[i, j]


@kernel
def _savings(
    prices: Array, knots: Array, roles: Roles, ends: Indices, durations: Array, rates: Array
) -> tuple[Array, bool]:
    """Sum the prices over the legs. A price only holds until another limit takes over, which caps each saving.

    Returns the savings, and whether the largest is sure.
    """
    kinds, legs, joints = prices.shape
    savings, doubts = np.zeros((kinds, joints)), np.zeros((kinds, joints))
    distances = np.empty(joints)
    for i in range(legs):
        is_plain = True  # from rest to rest, between given postures
        needed = 0.0  # by the joints that do not hold the leg back yet
        for j in range(joints):
            q0, v0, _ = state_of(knots, ends[i], j, joints)
            q1, v1, _ = state_of(knots, ends[i + 1], j, joints)
            travel, position = q1 - q0, column(POSITION, j, joints)
            entry, exit_ = np.sign(travel) * v0, np.sign(travel) * v1
            distances[j] = abs(travel)
            is_plain &= entry == exit_ == 0 and roles[ends[i], position] == roles[ends[i + 1], position] == PINNED
            if prices[0, i, j] + prices[1, i, j] + prices[2, i, j] < IDLE * durations[i]:
                own_time = _joint_time(distances[j], entry, exit_, rates[i, 0, j], rates[i, 1, j], rates[i, 2, j])
                needed = max(needed, own_time)
        quickest = rest_to_rest(distances, rates[i])
        is_plain &= durations[i] < QUICKEST * quickest
        raised = rates[i].copy()
        for j in range(joints):
            others = 0.0
            for kind in range(kinds):
                for other in range(joints):
                    others += prices[kind, i, other] * (other != j)
            for kind in range(kinds):
                estimate = (1 - 1 / MORE) * prices[kind, i, j]
                cap = max(durations[i] - needed, 0.0)
                if is_plain and kind < RATES:  # the next limit is known
                    raised[kind, j] *= MORE
                    cap = quickest - rest_to_rest(distances, raised)
                    raised[kind, j] = rates[i, kind, j]
                elif estimate > cap or others > TIE * durations[i]:
                    doubts[kind, j] += min(estimate, cap)
                savings[kind, j] += min(estimate, cap)
    largest = savings.argmax()
    return savings, bool(doubts.flat[largest] <= SURE * savings.flat[largest])


@inner
def _joint_time(distance: float, entry: float, exit_: float, speed: float, acceleration: float, jerk: float) -> float:
    time = trapezoid_time(distance, entry, exit_, peak_speed(distance, entry, exit_, speed, acceleration), acceleration)
    rests = (entry == 0) + (exit_ == 0)
    return time + rests * min(acceleration / jerk, time) / 2
