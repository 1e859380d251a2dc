"""The EM loop: infer the states given the durations, then choose the durations given the states."""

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
    gain: float  # cost that the last Newton step promised to save


class EM:
    def __init__(self, chain: Chain, factors: Sequence[Factor], price: float, gap: float = 0.3, least_gap: float = 1e-3) -> None:
        self.chain, self.sites, self.least_gap = chain, Sites(chain, factors, price), least_gap
        self.bounds = Bounds(self.sites, gap)
        chain.reach[-1] = DURATION_REACH

    def __iter__(self) -> Iterator[Progress]:
        """Iterate for as long as the caller keeps asking."""
        length, cost = 0.0, np.inf
        while True:
            before, cost = cost, self.sites.linearise()
            self.bounds.add_sites()
            yield Progress(cost, self.bounds.gap, self.bounds.excess, length, before - cost)
            length = self.m_step(self.e_step())

    def e_step(self) -> Array:
        chain, sites, bounds = self.chain, self.sites, self.bounds
        sites.fill_potentials()
        chain.send_forward()
        if bounds.gap:
            sites.predict(chain.mean(sites.information()))
            bounds.correct(self.least_gap)
        return chain.mean(sites.information())

    def m_step(self, shift: Array) -> float:
        chain = self.chain
        self.sites.predict(shift)
        length = _move(chain.knots, chain.roles, chain.orders, chain.reach, shift, self.bounds.longest_step())
        self.bounds.advance(length)
        return length


@kernel
def _move(knots: Array, roles: Roles, orders: Array, reach: Array, shift: Array, length: float) -> float:
    count, size = knots.shape
    for k in range(count):
        for i in range(size):
            if length * abs(shift[k * size + i]) > reach[i]:
                length = reach[i] / abs(shift[k * size + i])
    for k in range(count):
        # Rates follow the mean change of the steps on either side, so that the path keeps its shape.
        before, after = shift[max(k, 1) * size - 1], shift[min(k + 1, count - 1) * size - 1]
        stretch = length * (before + after) / 2
        for i in range(size):
            if roles[k, i] != PINNED:
                knots[k, i] += length * shift[k * size + i] + orders[i] * stretch * knots[k, i]
                if orders[i]:
                    knots[k, i] *= np.exp(-orders[i] * stretch)
    return length
