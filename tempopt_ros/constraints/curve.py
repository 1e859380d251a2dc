"""The arm's knots and the quintic curve between them, as the factors see it."""

from collections.abc import Callable
from math import comb
from typing import NamedTuple, Self

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.constraints.knots import column, state_of
from tempopt_ros.em.chain import LOG_DURATION
from tempopt_ros.em.factor import Rows

# Bézier control points of a step from (q₀, θv₀, θ²a₀, q₁, θv₁, θ²a₁).
CONTROL_POINTS = np.array(
    [
        [1, 0, 0, 0, 0, 0],
        [1, 1 / 5, 0, 0, 0, 0],
        [1, 2 / 5, 1 / 20, 0, 0, 0],
        [0, 0, 0, 1, -2 / 5, 1 / 20],
        [0, 0, 0, 1, -1 / 5, 0],
        [0, 0, 0, 1, 0, 0],
    ]
)


def derivative_points(order: int) -> Array:
    """The control points of θ^order times the curve's derivative of that order."""
    return np.diff(CONTROL_POINTS, order, axis=0) * np.prod(np.arange(5, 5 - order, -1))


# Row p holds the weights of a step's ends in the curve's coefficient of share^p.
POWERS = np.array([comb(5, power) * np.diff(CONTROL_POINTS, power, axis=0)[0] for power in range(6)])


class Samples(NamedTuple):
    """Places on the curve, each at a fixed share of a step."""

    steps: Indices
    weights: Array  # (samples, 3, 6): of the step's ends in q, θv and θ²a

    def within(self, first_knot: int, last_knot: int, with_first: bool = False) -> Self:
        """Those after one knot and up to another. The sample at the first knot itself belongs to the step before."""
        begin, end = self.steps.searchsorted((first_knot, last_knot))
        begin = max(begin - with_first, 0)
        return self._replace(steps=self.steps[begin:end], weights=self.weights[begin:end])


@kernel
def spread_samples(counts: Indices) -> tuple[Indices, Array]:
    """The fields of `Samples` for `counts[k]` even samples of each step k, the last of them at its end."""
    steps = np.empty(counts.sum(), np.int64)
    weights = np.empty((counts.sum(), 3, 6))
    at = 0
    for k, count in enumerate(counts):
        for i in range(count):
            steps[at] = k
            share = (i + 1) / count
            for end in range(6):
                value = slope = bend = 0.0  # by Horner's rule
                for power in range(5, -1, -1):
                    bend = bend * share + 2 * slope
                    slope = slope * share + value
                    value = value * share + POWERS[power, end]
                weights[at, 0, end], weights[at, 1, end], weights[at, 2, end] = value, slope, bend
            at += 1
    return steps, weights


@inner
def _weigh_ends(knots: Array, steps: Indices, weights: Array, i: int, out: Array) -> None:
    """Fill `out`, (orders, 6), with the weights of a step's ends in q, v and a at sample i."""
    duration = np.exp(knots[steps[i], LOG_DURATION])
    powers = (1 / duration**2, 1 / duration, 1.0, duration, duration**2)
    for order in range(len(out)):
        for end in range(6):
            out[order, end] = weights[i, order, end] * powers[end % 3 - order + 2]


def evaluate(knots: Array, samples: Samples, orders: int, joints: int) -> tuple[Array, Array]:
    """The first `orders` of q, v and a at the samples, (orders, samples, joints), and their slopes in log θ."""
    shape = orders, len(samples.steps), joints
    states, slopes = np.empty(shape), np.empty(shape)
    _evaluate(knots, *samples, states, slopes)  # a kernel is slow to take a named tuple, and to return an array
    return states, slopes


def chain_rule(
    knots: Array, samples: Samples, slopes: Array, values: Array, partials: Array, jacobian: Array, unit: float = 1.0
) -> None:
    """Turn rows' partials in q, v and a, (samples, rows, orders, joints), into their Jacobians on the steps."""
    _chain_rule(knots, *samples, slopes, values, partials, jacobian, 1 / unit)


def linearise_on_postures(
    function: Callable[[Array], tuple[Array, Array]], knots: Array, samples: Samples, joints: int, rows: Rows
) -> None:
    """Fill the rows of a function of the posture, which gives values, (n, m), and derivatives, (n, m, joints)."""
    (postures,), slopes = evaluate(knots, samples, 1, joints)
    rows.value[:], partials = function(postures)
    chain_rule(knots, samples, slopes, rows.value, np.ascontiguousarray(partials)[:, :, None], rows.jacobian)


@kernel
def _evaluate(knots: Array, steps: Indices, weights: Array, states: Array, slopes: Array) -> None:
    orders, _, joints = states.shape
    w = np.empty((orders, 6))
    for i, k in enumerate(steps):
        _weigh_ends(knots, steps, weights, i, w)
        for order in range(orders):
            for j in range(joints):
                q0, v0, a0 = state_of(knots, k, j, joints)
                q1, v1, a1 = state_of(knots, k + 1, j, joints)
                by_q = w[order, 0] * q0 + w[order, 3] * q1
                by_v = w[order, 1] * v0 + w[order, 4] * v1
                by_a = w[order, 2] * a0 + w[order, 5] * a1
                states[order, i, j] = by_q + by_v + by_a
                slopes[order, i, j] = by_v + 2 * by_a - order * states[order, i, j]


@kernel
def _chain_rule(
    knots: Array,
    steps: Indices,
    weights: Array,
    slopes: Array,
    values: Array,
    partials: Array,
    jacobian: Array,
    scale: float,
) -> None:
    count, rows, orders, joints = partials.shape
    size = knots.shape[1]
    w = np.zeros((3, 6))
    for i in range(count):
        is_weighed = False
        for row in range(rows):
            if values[i, row] == np.inf:
                continue
            if not is_weighed:  # most samples of a clearance have no row
                _weigh_ends(knots, steps, weights, i, w)
                is_weighed = True
            slope = 0.0
            for j in range(joints):
                by_q = partials[i, row, 0, j]
                by_v = partials[i, row, 1, j] if orders > 1 else 0.0
                by_a = partials[i, row, 2, j] if orders > 2 else 0.0
                for end in range(6):
                    at = np.uintp(end // 3 * size + column(end % 3, j, joints))
                    jacobian[i, row, at] = scale * (w[0, end] * by_q + w[1, end] * by_v + w[2, end] * by_a)
                for order in range(orders):
                    slope += partials[i, row, order, j] * slopes[order, i, j]
            jacobian[i, row, size - 1] = scale * slope
