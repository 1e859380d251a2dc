"""What else the messages tell: covariances, the normaliser, and the backward message β."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import kernel
from tempopt_ros.em.chain import FREE, LOG_DURATION, PINNED, TIED, Chain, Roles
from tempopt_ros.em.products import dot, sum_rows


class Covariances(NamedTuple):
    own: Array  # (knots, size, size): Var(knot k)
    neighbouring: Array  # (knots - 1, size, size): Cov(knot k, knot k + 1), as in eq. 11


def covariances(chain: Chain) -> Covariances:
    """After `send_forward`."""
    size = chain.size
    pairs = np.zeros_like(chain.potentials)
    _pair_covariances(chain.potentials.reshape(-1), chain.pivots, chain.roles, chain.width, pairs.reshape(-1))
    return Covariances(pairs[:, :size, :size], pairs[:-1, :size, size : 2 * size])


def log_determinant(chain: Chain) -> float:
    """Of the free coordinates' precision, after `send_forward`. NaN if rounding has made that singular."""
    pivots = chain.pivots[chain.roles.reshape(-1) == FREE]
    return -float(np.log(-pivots).sum()) if pivots.all() else np.nan


def send_backward(chain: Chain) -> Array:
    """Pass β (eq. 7) along filled potentials with every θ held, and return each step's ∂⟨knot k + 1⟩ / ∂ knot k.

    β is the integral of the forward transition against the next β. That is α of the chain read from its end, so no
    dynamics are inverted. It turns each potential into knot k + 1's conditional given knot k.
    """
    reverse = Chain(chain.knots[::-1], chain.roles[::-1].copy())
    reverse.roles[:, LOG_DURATION] = PINNED
    _reverse(chain.potentials, chain.size, reverse.potentials)
    reverse.send_forward()
    responses = np.zeros((len(chain.knots), chain.width, chain.width))
    _responses(reverse.potentials.reshape(-1), reverse.pivots, chain.size, chain.width, responses.reshape(-1))
    return responses[-2::-1, : chain.size, chain.size : 2 * chain.size]


@kernel
def _reverse(potentials: Array, size: int, out: Array) -> None:
    last = len(potentials) - 1
    out.fill(0.0)
    for k in range(last):
        source, target = potentials[k], out[last - 1 - k]
        for i in range(size):
            for j in range(i, size):
                target[i, j], target[size + i, size + j] = source[size + i, size + j], source[i, j]
            for j in range(size):
                target[j, size + i] = source[i, size + j]
    for i in range(size):
        for j in range(i, size):
            out[0, i, j] += potentials[last, i, j]


@kernel
def _responses(potentials: Array, pivots: Array, size: int, width: int, out: Array) -> None:
    """Solve each knot's conditional for its coordinates in terms of the next knot's."""
    line = np.empty(width)
    for k in range(len(pivots) // size):
        for i in range(size - 1, -1, -1):
            row = (k * width + i) * width
            sum_rows(line, out, row + width, potentials, row + i + 1, size - i - 1, width)
            for j in range(size, 2 * size):
                out[np.uintp(row + j)] = pivots[k * size + i] * (line[j] + potentials[np.uintp(row + j)])


@kernel
def _pair_covariances(potentials: Array, pivots: Array, roles: Roles, width: int, out: Array) -> None:
    """The covariance of each pair of knots, laid out like the potentials, from the last conditional to the first."""
    count, size = roles.shape
    line = np.empty(width)
    for k in range(count - 1, -1, -1):
        at = k * width * width
        for i in range(size if k < count - 1 else 0):
            for j in range(size):
                out[np.uintp(at + (size + i) * width + size + j)] = out[np.uintp(at + (width + i) * width + j)]
        for i in range(size - 1, -1, -1):
            row, pivot = at + i * width, pivots[k * size + i]
            sum_rows(line, out, row + width, potentials, row + i + 1, 2 * size - i - 1, width)
            for j in range(i + 1, 2 * size):
                entry = out[np.uintp(row + size * width + j)] if roles[k, i] == TIED else pivot * line[j]
                out[np.uintp(row + j)] = out[np.uintp(at + j * width + i)] = entry
            explained = dot(out, row, potentials, row, i, width)
            out[row + i] = out[row + i + size] if roles[k, i] == TIED else pivot * (explained - 1)
