"""Why a move takes as long as it does: the limits that hold it back, priced by their multipliers."""

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.compiled import inner, kernel
from tempopt_ros.constraints.knots import POSITION, VELOCITY
from tempopt_ros.em.chain import PINNED
from tempopt_ros.em.sites import Sites
from tempopt_ros.errors import Array
from tempopt_ros.planning.seed.initial_guess import InitialGuess
from tempopt_ros.problem import Problem
from tempopt_ros.robot.travel_time import peak_speed, rest_to_rest, trapezoid_time
from tempopt_ros.trajectory import BindingLimit

RATES = "velocity", "acceleration", "jerk"
MORE = 1.1  # the factor by which a limit is thought to be raised
NEGLIGIBLE = 1e-3  # share of the duration
IDLE = 0.03  # a joint whose limits are priced at less of a leg's duration does not hold that leg back
QUICKEST = 1.03  # a leg within this of the joints' own least time is held back by nothing else


def explain(problem: Problem, guess: InitialGuess, sites: Sites) -> tuple[BindingLimit, ...]:
    """A multiplier is the cost saved by a unit more room, and rows are measured in their limits."""
    names, ends, layout = problem.robot.joint_names, guess.ends, guess.layout
    by_step = {kind: np.zeros((ends[-1], len(names))) for kind in RATES}
    of_the_tool = set()
    for factor, rows in sites.rows.items():
        for kind, steps, prices in factor.prices(rows):
            own = by_step.setdefault(kind, np.zeros((ends[-1], len(names))))
            if prices.ndim == 1:
                of_the_tool.add(kind)
            np.add.at(own[:, 0] if prices.ndim == 1 else own, steps, prices)
    prices = np.add.reduceat(np.stack(list(by_step.values()), axis=1), ends[:-1]) / sites.price
    states = layout.states(guess.chain.knots)[ends]
    is_fixed = (layout.states(sites.chain.roles)[ends, POSITION] == PINNED).all(axis=1)
    durations = np.add.reduceat(guess.chain.durations, ends[:-1])
    savings = _savings(prices, states, is_fixed, durations, guess.polyline.rates[guess.polyline.ends[:-1]])
    kinds = list(by_step)
    found = [
        BindingLimit(kinds[kind], "" if kinds[kind] in of_the_tool else names[joint], float(savings[kind, joint]))
        for kind, joint in zip(*(savings > NEGLIGIBLE * durations.sum()).nonzero(), strict=True)
    ]
    return tuple(sorted(found, key=lambda limit: -limit.saving))


@kernel
def _savings(prices: Array, states: Array, is_fixed: NDArray[np.bool_], durations: Array, rates: Array) -> Array:
    """Sum the prices over the legs. A price only holds until another limit takes over, which caps each saving."""
    legs, kinds, joints = prices.shape
    savings, distances = np.zeros((kinds, joints)), np.empty(joints)
    for i in range(legs):
        is_plain = is_fixed[i] and is_fixed[i + 1]  # from rest to rest, between given postures
        needed = 0.0  # by the joints that do not hold the leg back yet
        for j in range(joints):
            travel = states[i + 1, POSITION, j] - states[i, POSITION, j]
            entry, exit_ = np.sign(travel) * states[i, VELOCITY, j], np.sign(travel) * states[i + 1, VELOCITY, j]
            distances[j] = abs(travel)
            is_plain &= entry == exit_ == 0
            if prices[i, 0, j] + prices[i, 1, j] + prices[i, 2, j] < IDLE * durations[i]:
                needed = max(
                    needed, _joint_time(distances[j], entry, exit_, rates[i, 0, j], rates[i, 1, j], rates[i, 2, j])
                )
        quickest, raised = rest_to_rest(distances, rates[i]), rates[i].copy()
        for kind in range(kinds):
            for j in range(joints):
                cap = max(durations[i] - needed, 0.0)
                if is_plain and kind < len(RATES) and durations[i] < QUICKEST * quickest:  # the next limit is known
                    raised[kind, j] *= MORE
                    cap = quickest - rest_to_rest(distances, raised)
                    raised[kind, j] = rates[i, kind, j]
                savings[kind, j] += min((1 - 1 / MORE) * prices[i, kind, j], cap)
    return savings


@inner
def _joint_time(distance: float, entry: float, exit_: float, speed: float, acceleration: float, jerk: float) -> float:
    time = trapezoid_time(distance, entry, exit_, peak_speed(distance, entry, exit_, speed, acceleration), acceleration)
    rests = (entry == 0) + (exit_ == 0)
    return time + rests * min(acceleration / jerk, time) / 2
