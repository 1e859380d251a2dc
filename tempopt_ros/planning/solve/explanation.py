"""Why a move takes as long as it does: the limits that hold it back, priced by their multipliers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.constraints.knots import POSITION, VELOCITY
from tempopt_ros.em.chain import PINNED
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
    by_leg: dict[str, Array] = {}
    of_the_tool = set()
    for factor, rows in sites.rows.items():
        for kind, steps, prices in factor.prices(rows):
            if prices.ndim == 1:
                of_the_tool.add(kind)
            totals = by_leg.setdefault(kind, np.zeros((len(ends) - 1, len(names))))
            _add_by_leg(totals, ends, steps, prices.reshape(len(steps), -1))
    seconds = np.array([*by_leg.values()]) / sites.price
    if (meeting := last_meeting([leg.segment for leg in guess.legs[1:]])) is not None:
        seconds[:, meeting + 1 :] /= AFTERWARDS
    is_fixed = (sites.chain.roles[ends, guess.layout.position] == PINNED).all(axis=1)
    durations = guess.leg_durations
    savings, doubts = _savings(seconds, guess.states[ends], is_fixed, durations, guess.polyline.leg_rates)
    kinds = list(by_leg)
    found = [
        BindingLimit(kinds[kind], "" if kinds[kind] in of_the_tool else names[joint], float(savings[kind, joint]))
        for kind, joint in zip(*(savings > NEGLIGIBLE * durations.sum()).nonzero(), strict=True)
    ]
    if settling := sum(leg.settling for leg in guess.legs):
        found.append(BindingLimit("settling", "", settling))
    largest = savings.argmax()
    is_sure = bool(doubts.flat[largest] <= SURE * savings.flat[largest])
    return Explanation(tuple(sorted(found, key=lambda limit: -limit.saving)), is_sure)


@kernel
def _add_by_leg(totals: Array, ends: Indices, steps: Indices, prices: Array) -> None:
    leg = 0
    for i, step in enumerate(steps):
        while step >= ends[leg + 1]:
            leg += 1
        for column in range(prices.shape[1]):
            totals[leg, column] += prices[i, column]


@kernel
def _savings(
    prices: Array, states: Array, is_fixed: NDArray[np.bool_], durations: Array, rates: Array
) -> tuple[Array, Array]:
    """Sum the prices over the legs. A price only holds until another limit takes over, which caps each saving.

    Returns the savings, and the part of each that is in doubt.
    """
    kinds, legs, joints = prices.shape
    savings, doubts = np.zeros((kinds, joints)), np.zeros((kinds, joints))
    distances = np.empty(joints)
    for i in range(legs):
        is_plain = is_fixed[i] and is_fixed[i + 1]  # from rest to rest, between given postures
        needed = 0.0  # by the joints that do not hold the leg back yet
        for j in range(joints):
            travel = states[i + 1, POSITION, j] - states[i, POSITION, j]
            entry = np.sign(travel) * states[i, VELOCITY, j]
            exit_ = np.sign(travel) * states[i + 1, VELOCITY, j]
            distances[j] = abs(travel)
            is_plain &= entry == exit_ == 0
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
    return savings, doubts


@inner
def _joint_time(distance: float, entry: float, exit_: float, speed: float, acceleration: float, jerk: float) -> float:
    time = trapezoid_time(distance, entry, exit_, peak_speed(distance, entry, exit_, speed, acceleration), acceleration)
    rests = (entry == 0) + (exit_ == 0)
    return time + rests * min(acceleration / jerk, time) / 2
