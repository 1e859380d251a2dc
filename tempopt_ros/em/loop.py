"""The EM loop: infer the states given the durations, then choose the durations given the states.

`EM` is the limit in which only the means count, as when noise vanishes and every cost is large. `StochasticEM` in
stochastic.py adds the covariances to the same two steps.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.compiled import kernel
from tempopt_ros.em.bounds import Bounds
from tempopt_ros.em.chain import PINNED, Chain, Roles
from tempopt_ros.em.factor import Factor
from tempopt_ros.em.sites import Sites
from tempopt_ros.errors import Array

DURATION_REACH = 0.3  # largest change of a log θ in one iteration


class Progress(NamedTuple):
    """Where the knots stand between two iterations."""

    cost: float
    gap: float  # about the most that the bounds still withhold of the cost
    excess: float  # of the worst broken bound; 0 if all hold
    length: float  # share of the last Newton step that was taken


class EM:
    """Minimises the factors' costs plus `price` for each second, over the chain's knots and durations.

    Scale the costs to a total of about 1. At first the bounds hold back `gap` times the cost.
    """

    cost: float  # at the knots, as of the last linearisation

    def __init__(self, chain: Chain, factors: Sequence[Factor], price: float, gap: float = 3.0) -> None:
        self.chain, self.sites = chain, Sites(chain, factors, price)
        self.bounds = Bounds(self.sites, gap)
        chain.reach[-1] = DURATION_REACH

    def __iter__(self) -> Iterator[Progress]:
        """Iterate for as long as the caller keeps asking."""
        length = 0.0
        self.linearise()
        while True:
            yield Progress(self.cost, self.bounds.gap, self.bounds.excess, length)
            length = self.m_step(self.e_step())

    def linearise(self) -> None:
        """Make Gaussian sites of every cost and bound, about the knots (eqs. 4 and 5)."""
        self.cost = self.sites.linearise()
        self.bounds.add_sites(self.cost)

    def e_step(self) -> Array:
        """Pass the messages, and return the posterior mean as a shift of the knots."""
        chain, sites, bounds = self.chain, self.sites, self.bounds
        sites.fill_potentials()
        chain.send_forward()
        if bounds.gap:  # the sites of the bounds are updated once more, under the same messages
            sites.predict(chain.mean(sites.information()))
            bounds.correct()
        return chain.mean(sites.information())

    def m_step(self, shift: Array) -> float:
        """Take Newton's step on the log evidence in log θ, and return the share of it that was taken.

        As log θ rides in the messages, they have left it the Schur complement of the states as its curvature. So its
        part of `shift` is that step, and the rest is how the states' mean follows.
        """
        self.sites.predict(shift)
        length = self.move(shift, self.bounds.longest_step())
        self.bounds.advance(length)
        self.linearise()
        return length

    def move(self, shift: Array, length: float) -> float:
        """Move the knots by that share of `shift`, or by as much as is in reach, and return the share."""
        chain = self.chain
        return _move(chain.knots, chain.roles, chain.orders, chain.reach, shift, length)


@kernel
def _move(knots: Array, roles: Roles, orders: Array, reach: Array, shift: Array, length: float) -> float:
    (count, size), logs = knots.shape, np.empty(len(knots))
    for k in range(count):
        logs[k] = knots[k, -1]
        for i in range(size):
            if length * abs(shift[k * size + i]) > reach[i]:
                length = reach[i] / abs(shift[k * size + i])
    for k in range(count):
        # Rates follow the change of the steps on either side, so that the path keeps its shape. The shorter one,
        # which is the more easily bent out of shape, counts for more.
        before, after = max(k - 1, 0), min(k, count - 2)
        share = 1 / (1 + np.exp(2 * (logs[before] - logs[after])))
        stretch = length * (share * shift[(before + 1) * size - 1] + (1 - share) * shift[(after + 1) * size - 1])
        for i in range(size):
            if roles[k, i] != PINNED:
                knots[k, i] += length * shift[k * size + i] + orders[i] * stretch * knots[k, i]
                if orders[i]:
                    knots[k, i] *= np.exp(-orders[i] * stretch)
    return length
