"""The M-step's arithmetic on the durations alone: their price, the function Q, and secants."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tempopt_ros.errors import Array, Indices

NUDGE = 1e-4  # share of a duration over which a price is differenced
SECANTS = 20  # most that are remembered

Solve = Callable[[Array], Array]


class Bill(NamedTuple):
    """A price and its derivatives in each log θ. Its Hessian is about diag(`curvature`) + `coupling` θθᵀ."""

    total: float
    slope: Array
    curvature: Array
    coupling: float


class Price(NamedTuple):
    """Σ T(θ_k) plus a function of the whole duration. A number for T is the price of a second."""

    of_step: float | Callable[[float], float]
    of_total: Callable[[float], float] | None = None

    def bill(self, durations: Array) -> Bill:
        if callable(self.of_step):
            distinct, which = np.unique(durations, return_inverse=True)
            prices, slope, bend = np.array([_differences(self.of_step, each) for each in distinct])[which].T
            total, curvature = prices.sum(), slope + bend
        else:
            slope = curvature = self.of_step * durations
            total = slope.sum()
        coupling = 0.0
        if self.of_total is not None:
            whole = durations.sum()
            price, whole_slope, bend = _differences(self.of_total, whole)
            shares = whole_slope * durations / whole
            total, slope, curvature, coupling = total + price, slope + shares, curvature + shares, bend / whole**2
        return Bill(float(total), slope, np.maximum(curvature, 0.0), max(coupling, 0.0))


def _differences(function: Callable[[float], float], time: float) -> tuple[float, float, float]:
    """f(t), t f'(t) and t² f''(t)."""
    before, at, after = (function(float(time * share)) for share in (1 - NUDGE, 1, 1 + NUDGE))
    return at, (after - before) / (2 * NUDGE), (after - 2 * at + before) / NUDGE**2


class Expectation(NamedTuple):
    """Q(θ) = Σ −(D/2) log θ − c₁/(2θ) − θc₂/2, less the price: eq. 19, corrected."""

    dimension: int
    c1: Array
    c2: Array
    price: Price

    def slope(self, durations: Array) -> Array:
        """∂Q/∂ log θ (eq. 20). At the E-step's own durations it is also the slope of the log evidence."""
        return (self.c1 / durations - self.c2 * durations - self.dimension) / 2 - self.price.bill(durations).slope

    def maximum(self, durations: Array, firsts: Indices, lower: Array, upper: Array) -> Array:
        """The change of log θ, within limits, that maximises Q. Steps from each of `firsts` to the next share a θ."""
        counts = np.diff(firsts, append=len(durations))
        if not callable(self.price.of_step) and self.price.of_total is None:
            # The positive root of (c₂ + 2α) θ² + D θ − c₁, for the sums over the steps that share θ.
            a, c = np.add.reduceat(self.c2 + 2 * self.price.of_step, firsts), np.add.reduceat(self.c1, firsts)
            b = self.dimension * counts
            best = 2 * c / (b + np.sqrt(np.maximum(b * b + 4 * a * c, 0.0)))
            return np.clip(np.log(best / durations[firsts]), lower, upper)

        from scipy.optimize import minimize  # slow to import

        def loss(change: Array) -> tuple[float, Array]:
            each = np.repeat(change, counts)
            terms = self.c1 / durations * np.expm1(-each) + self.c2 * durations * np.expm1(each) + self.dimension * each
            moved = durations * np.exp(each)
            return terms.sum() / 2 + self.price.bill(moved).total, -np.add.reduceat(self.slope(moved), firsts)

        options = {"ftol": 1e-15, "gtol": 1e-9}
        return minimize(loss, np.zeros(len(firsts)), jac=True, bounds=np.c_[lower, upper], options=options).x


class Secants:
    """Corrects a curvature by how the slope changed over the last steps: limited-memory BFGS."""

    def __init__(self) -> None:
        self.pairs: list[tuple[Array, Array]] = []

    def add(self, step: Array, fall: Array, expected: Array) -> None:
        """`fall` is the slope that `step` lost. Where the evidence is not concave, Powell's damping applies."""
        seen, foreseen = step @ fall, step @ expected
        if seen < 0.2 * foreseen:
            fall = expected + 0.8 * foreseen / (foreseen - seen) * (fall - expected)
        if step @ fall > 0:
            self.pairs = [*self.pairs[1 - SECANTS :], (step, fall)]

    def step(self, slope: Array, solve: Solve) -> Array:
        """Newton's step, given the inverse of the uncorrected curvature."""
        shares = []
        for step, fall in reversed(self.pairs):
            shares.append(step @ slope / (step @ fall))
            slope = slope - shares[-1] * fall
        result = solve(slope)
        for (step, fall), share in zip(self.pairs, reversed(shares), strict=True):
            result = result + (share - fall @ result / (step @ fall)) * step
        return result
