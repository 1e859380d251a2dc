"""The noise-free limit of EM, with hard bounds: Newton's steps on the states and the durations together.

This is what the arm planner runs. `Solver.e_step` and `Solver.m_step` are the paper's two steps, without covariances.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.em.bounds import Bounds
from tempopt_ros.em.chain import LOG_DURATION, Chain
from tempopt_ros.em.factor import Factor
from tempopt_ros.em.loop import EM
from tempopt_ros.em.multipliers import Multipliers

MAX_LOG_DURATION_SHIFT = 0.3  # in one iteration; rates go as powers of θ, and their linear models fail further off
SETTLED_COST = 0.02  # share by which the cost may still change in the last iteration
STALLED_STEP = 0.02  # an iteration that takes less of its Newton step than this makes no headway
RESUMED_GAP = 1.0  # times the stopping rule's, from which an earlier solution is taken up
RESUMED_EXCESS = 0.5  # of a bound that it breaks, beyond which its small slacks would only stall the steps
MAX_HALVINGS = 3  # of one step
MAX_STALLS = 5  # in a row, after which the bounds are taken to be impossible


class StoppingRule(NamedTuple):
    gap: float  # the share of the cost that the bounds may still withhold; the duration loses about a twentieth of it
    iterations: int


class DampingSchedule(NamedTuple):
    """A precision that holds coordinates where they stand, and grows with the iterations. It is shared by the knots.

    A site knows nothing of its factor's curvature, so what has not settled must be held ever more firmly until it does.
    """

    initial: float
    delay: int  # iterations before it begins to grow
    growth: float
    most: float

    def at(self, iteration: int) -> float:
        return min(self.initial * self.growth ** max(iteration - self.delay, 0), self.most)


STATE_DAMPING = DampingSchedule(initial=0.03, delay=6, growth=1.5, most=30.0)
DURATION_DAMPING = DampingSchedule(initial=0.1, delay=15, growth=1.5, most=100.0)
SWINGING_STEP = 0.3  # durations that still take this much of their step after the delay are swinging, not converging


class Solver(EM):
    """It owns its multipliers, damping and counts, so it can be left after any iteration and taken up again.

    Scale the costs to a total of about 1. `curved` are the coordinates in which the factors are far from linear.
    With the `multipliers` of a similar chain, it goes on from where that one ended.
    """

    def __init__(
        self,
        chain: Chain,
        factors: Sequence[Factor],
        price: float,
        rule: StoppingRule,
        curved: slice | None = None,
        multipliers: Multipliers | None = None,
        damping: DampingSchedule = STATE_DAMPING,
    ) -> None:
        super().__init__(chain, factors, price)
        self.rule = rule
        self.bounds = Bounds(self.sites)
        if multipliers and multipliers.factors:
            self.bounds.resume(multipliers.carried_to(factors, price), RESUMED_GAP * rule.gap)
        self.iteration = 0
        self._curved = curved
        self._state_damping = damping
        self._step_length = 0.0  # the share of the last Newton step that was taken
        self._stalls = 0
        self._previous_cost = np.inf
        self._last_feasible: Array | None = None
        chain.max_shift[LOG_DURATION] = MAX_LOG_DURATION_SHIFT
        self.linearise()
        if multipliers and self.bounds.excess > RESUMED_EXCESS:
            self.bounds = Bounds(self.sites)
            self.linearise()

    @property
    def multipliers(self) -> Multipliers:
        """They are for no factor at all, unless they have converged."""
        return Multipliers.of(list(self.sites.rows) * self.converged, self.bounds.values, self.sites.price)

    @property
    def converged(self) -> bool:
        is_settled = abs(self._previous_cost - self.cost) < SETTLED_COST * self.cost
        return self.bounds.excess <= 0 and self.bounds.gap < self.rule.gap * self.cost and is_settled

    def __iter__(self) -> Iterator[int]:
        """Iterate until every bound holds and little is left to gain, or else end on the last knots that kept them."""
        while not self.converged:
            if self.bounds.excess <= 0:
                self._last_feasible = self.chain.knots.copy()
            if self._has_failed():
                if self._last_feasible is not None:
                    self.chain.knots[:] = self._last_feasible
                    self.linearise()
                return
            self._stalls = self._stalls + 1 if self._step_length < STALLED_STEP else 0
            self._previous_cost = self.cost
            self._raise_damping()
            self.iterate()
            yield self.iteration

    def linearise(self) -> None:
        self.cost = self.sites.linearise()
        self._lost = self._lost_rows()
        self.bounds.add_sites(self.cost)

    def e_step(self) -> None:
        """Pass α along the chain (eq. 6). That leaves each state as a Gaussian, given its θ and the next knot.

        The bounds' sites are then fitted once more to the mean that these messages give.
        """
        self.sites.fill_potentials()
        self.chain.send_forward()
        if self.bounds.gap:  # else there are no bounds
            self.sites.mean_shift()
            self.bounds.correct()

    def m_step(self) -> None:
        """Take Newton's step on the log evidence in each log θ (eq. 20, without its covariances).

        The messages have summed the states out, so what they leave on a log θ is the evidence's slope and curvature.
        Going back along the chain solves for that step, and for the mean of the states given the new durations.
        """
        shift, length = self.bounds.longest_step(self.sites.mean_shift(), self.sites.mean_shift)
        self._step_length = self._move_safely(shift, length)
        self.bounds.advance(self._step_length)
        self.bounds.add_sites(self.cost)
        self.iteration += 1

    def _move_safely(self, shift: Array, length: float) -> float:
        """As `move`, but less far if that loses rows. The factors are linearised where it ends."""
        knots, lost_before = self.chain.knots.copy(), self._lost
        for halvings_left in range(MAX_HALVINGS, -1, -1):
            length = self.move(shift, length)
            self.cost = self.sites.linearise()
            self._lost = self._lost_rows()
            if not halvings_left or self._lost <= lost_before:
                break
            self.chain.knots[:] = knots
            length /= 2
        return length

    def _lost_rows(self) -> int:
        return sum(factor.lost_rows(rows) for factor, rows in self.sites.rows.items())

    def _has_failed(self) -> bool:
        is_stuck = self._stalls >= MAX_STALLS and self._step_length < STALLED_STEP
        return is_stuck or self.iteration >= self.rule.iterations or not math.isfinite(self.cost)

    def _raise_damping(self) -> None:
        damping = self.chain.damping
        knots = len(self.chain.knots)
        if self._curved is not None:
            damping[self._curved] = self._state_damping.at(self.iteration) / knots
        initial, delay, growth, most = DURATION_DAMPING  # it grows only in the iterations that swing
        if self.iteration > delay and self._step_length > SWINGING_STEP:
            damping[LOG_DURATION] = min(growth * damping[LOG_DURATION] + initial / knots, most)
