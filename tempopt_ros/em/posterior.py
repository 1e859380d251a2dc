"""What else the messages tell: covariances, the normaliser, and the backward message β."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.compiled import kernel
from tempopt_ros.em.chain import PINNED, TIED, Chain, Roles
from tempopt_ros.em.products import dot, sum_rows
from tempopt_ros.errors import Array


class Covariances(NamedTuple):
    own: Array  # (knots, size, size): Var(knot k)
    neighbouring: Array  # (knots - 1, size, size): Cov(knot k, knot k + 1), as in eq. 11


class Backward(NamedTuple):
    """Both are over the states alone, and have an entry for each step k."""

    precisions: Array  # of ρ β at knot k + 1: all that is known of it from there on
    responses: Array  # ∂ ⟨state k + 1⟩ / ∂ state k


def covariances(chain: Chain) -> Covariances:
    """After `send_forward`."""
    size, pairs = chain.size, np.zeros_like(chain.potentials)
    _pair_covariances(chain.potentials.reshape(-1), chain.pivots, chain.roles, chain.width, pairs.reshape(-1))
    return Covariances(pairs[:, :size, :size], pairs[:-1, :size, size : 2 * size])


def log_determinant(chain: Chain) -> float:
    """Of the precision of the coordinates that were marginalised, after `send_forward`."""
    return -float(np.log(-chain.pivots[chain.pivots != 0]).sum())


def send_backward(chain: Chain) -> Backward:
    """Pass β (eq. 7) with every θ given, on filled potentials, which it leaves as they are.

    β is the integral of the forward transition against the next β. That is α of the chain read from its end, so no
    dynamics are inverted. A site on knot k alone must be part of potential k.
    """
    size, both = chain.size, 2 * chain.size
    roles = chain.roles[::-1].copy()
    roles[:, -1] = PINNED
    reverse = Chain(chain.knots[::-1], roles)
    upper = np.triu(chain.potentials[:, :both, :both])
    whole = upper + np.triu(upper, 1).swapaxes(1, 2)
    whole[-2, size:, size:] += whole[-1, :size, :size]
    reverse.potentials[:] = 0.0
    reverse.potentials[:-1, :both, :both] = np.roll(whole[-2::-1], size, axis=(1, 2))
    reverse.send_forward()

    states, later = slice(size - 1), slice(size, both - 1)
    passed = np.triu(np.concatenate([whole[-1:, states, states], reverse.potentials[:-2, later, later]]))[::-1]
    conditionals = reverse.potentials[-2::-1, states]
    pivots = reverse.pivots.reshape(-1, size)[-2::-1, states, None]
    responses = np.linalg.solve(np.eye(size - 1) - pivots * conditionals[..., states], pivots * conditionals[..., later])
    return Backward(passed + np.triu(passed, 1).swapaxes(1, 2), responses)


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
