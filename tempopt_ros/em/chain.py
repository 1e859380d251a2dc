"""The Markov chain of knots, and Gaussian messages along it in canonical form.

Knot k holds a state and, as its last coordinate, log θ_k: the duration of the step that leaves it. Every
Gaussian here is over a shift of the knots from where they stand.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.em.products import TILE, add_outer_products, add_scaled, dot
from tempopt_ros.simd import LANES, aligned, load, padded, store, where

FREE, PINNED, TIED = 0, 1, 2  # the roles of a coordinate; a TIED log θ shifts together with the next knot's
LOG_DURATION = -1  # its column in a knot

Roles = NDArray[np.int8]


class Chain:
    """`potentials[k]` is the upper triangle of a precision over knots k and k + 1, in rows of `width`."""

    def __init__(self, knots: Array, roles: Roles) -> None:
        self.knots = knots
        self.roles = roles
        self.size = knots.shape[1]
        self.width = padded(2 * self.size)
        self.damping = np.zeros(self.size)  # precision that holds each coordinate where it stands
        self.max_shift = np.full(self.size, np.inf)  # furthest that each coordinate moves in one iteration
        self.orders = np.zeros(self.size)  # 1 for a coordinate that is a rate, 2 for the rate of a rate
        self.pivots = np.empty(knots.size)

    @cached_property
    def potentials(self) -> Array:
        return aligned(len(self.knots) * self.width**2).reshape(-1, self.width, self.width)

    @property
    def durations(self) -> Array:
        return np.exp(self.knots[:-1, LOG_DURATION])

    def no_shift(self) -> Array:
        return np.zeros(self.knots.size + self.width)

    def by_knot(self, shift: Array) -> Array:
        """A flat, padded shift as a view in the shape of the knots."""
        return shift[: self.knots.size].reshape(self.knots.shape)

    def send_forward(self) -> None:
        """Pass α along the chain (eq. 6), which turns each potential into knot k's conditional given knot k + 1."""
        _send_forward(self.potentials, self.pivots, self.roles)

    def mean(self, information: Array) -> Array:
        """The posterior mean for a linear term, after `send_forward`. Both are flat and padded, and share memory."""
        solve_for_mean(self.potentials, self.pivots, self.roles, information)
        return information


@kernel
def _send_forward(matrices: Array, pivots: Array, roles: Roles) -> None:
    count, size = roles.shape
    potentials, width = matrices.reshape(-1), matrices.shape[1]
    for k in range(count):
        at = k * width * width
        is_last = k == count - 1
        if roles[k, size - 1] == TIED:
            _hand_on_duration(potentials, at, size, width)
        # Marginalise knot k by an LDLᵀ factorisation, a tile of rows at a time. `pivots` holds -1/D.
        for top in range(0, size if is_last else 2 * size, TILE):
            add_outer_products(potentials, at, top, potentials, at, pivots, k * size, min(top, size), width)
            for i in range(top, min(top + TILE, size)):
                row = at + i * width
                pivot = potentials[row + i]
                scale = -1 / pivot if roles[k, i] == FREE and pivot > 0 else 0.0
                pivots[k * size + i] = scale
                for below in range(i + 1, top + TILE):
                    add_scaled(
                        potentials, at + below * width, scale * potentials[row + below], potentials, row, i, width
                    )
                first = row + i - i % LANES
                store(potentials, first, where(-2 << i % LANES, load(potentials, first), 0.0))  # up to the diagonal
        if not is_last:  # What is left on knot k + 1 is α.
            for i in range(size):
                left = at + (size + i) * width + size
                onto = at + (width + i) * width
                for column in range(i, size):
                    potentials[np.uintp(onto + column)] += potentials[np.uintp(left + column)]


@inner
def _hand_on_duration(potentials: Array, at: int, size: int, width: int) -> None:
    """Restate a potential on this knot's log θ as one on the next knot's."""
    own, next_ = size - 1, 2 * size - 1
    for i in range(next_):
        if i != own:
            entry = at + min(i, own) * width + max(i, own)
            potentials[at + i * width + next_] += potentials[entry]
            potentials[entry] = 0.0
    potentials[at + next_ * width + next_] += (
        potentials[at + own * width + own] + 2 * potentials[at + own * width + next_]
    )


@kernel
def solve_for_mean(potentials: Array, pivots: Array, roles: Roles, vector: Array) -> None:
    """Carry α's linear term forward, and then go back through the conditionals for each knot's mean."""
    count, size = roles.shape
    width = potentials.shape[1]
    for k in range(count):
        if roles[k, size - 1] == TIED:
            vector[(k + 2) * size - 1] += vector[(k + 1) * size - 1]
        for i in range(size):
            at = k * size + i
            add_scaled(vector, k * size, pivots[at] * vector[at], potentials, (k * width + i) * width, i, width)
    for k in range(count - 1, -1, -1):
        for i in range(size - 1, -1, -1):
            at = k * size + i
            explained = dot(vector, k * size, potentials, (k * width + i) * width, i, width)
            vector[at] = vector[at + size] if roles[k, i] == TIED else pivots[at] * (explained - vector[at])
