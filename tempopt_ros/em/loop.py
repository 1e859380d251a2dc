"""The EM loop: infer the states given the durations, then choose the durations given the states.

`Solver` in solver.py is the limit in which only the means count, as when noise vanishes and every cost is large.
`StochasticEM` in stochastic/solver.py adds the covariances to the same two steps.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import kernel
from tempopt_ros.em.chain import LOG_DURATION, PINNED, Chain, Roles
from tempopt_ros.em.factor import Factor
from tempopt_ros.em.sites import Sites


class EM(ABC):
    """Minimises the factors' costs plus `price` for each second, over the chain's knots and durations."""

    cost: float  # at the knots, as of the last linearisation

    def __init__(self, chain: Chain, factors: Sequence[Factor], price: float) -> None:
        self.chain = chain
        self.sites = Sites(chain, factors, price)

    def iterate(self) -> None:
        """One iteration, from knots at which the factors have been linearised."""
        self.e_step()
        self.m_step()

    @abstractmethod
    def linearise(self) -> None:
        """Make a site, which is a Gaussian stand-in, of every factor about the knots (eqs. 4 and 5)."""

    @abstractmethod
    def e_step(self) -> None:
        """Find the posterior of the states."""

    @abstractmethod
    def m_step(self) -> None:
        """Choose the durations, move the states with them, and linearise there."""

    def move(self, shift: Array, length: float) -> float:
        """Move the knots by that share of `shift`, or by as much as `chain.max_shift` allows, and return the share."""
        chain = self.chain
        return _move(chain.knots, chain.roles, chain.orders, chain.max_shift, shift, length)


@kernel
def _move(knots: Array, roles: Roles, orders: Array, max_shift: Array, shift: Array, length: float) -> float:
    count, size = knots.shape
    shifts = shift[: count * size].reshape(count, size)
    log_durations = knots[:, LOG_DURATION].copy()
    for k in range(count):
        for i in range(size):
            if length * abs(shifts[k, i]) > max_shift[i]:
                length = max_shift[i] / abs(shifts[k, i])
    for k in range(count):
        # Rates follow the change of the steps on either side, so that the path keeps its shape. The shorter one,
        # which is the more easily bent out of shape, counts for more.
        before, after = max(k - 1, 0), min(k, count - 2)
        share = 1 / (1 + np.exp(2 * (log_durations[before] - log_durations[after])))  # weights of 1 / θ²
        slowing = length * (share * shifts[before, LOG_DURATION] + (1 - share) * shifts[after, LOG_DURATION])
        # The shift holds that scaling to first order. It is taken out again, and applied exactly.
        for i in range(size):
            if roles[k, i] != PINNED:
                knots[k, i] += length * shifts[k, i] + orders[i] * slowing * knots[k, i]
                if orders[i]:
                    knots[k, i] *= np.exp(-orders[i] * slowing)
    return length
