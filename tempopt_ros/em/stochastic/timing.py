"""The M-step's arithmetic on the durations alone: their price, and the function Q."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices

NUDGE = 1e-4  # share of a duration over which a price is differenced
PLAIN_REACH = 3.0  # largest change of a log θ, as Q has no maximum if the running cost is far enough below zero


class TimeCost(NamedTuple):
    """A price and its derivatives in each log θ. Its Hessian is about diag(`curvature`) + `coupling` θθᵀ."""

    total: float
    slope: Array
    curvature: Array
    rate: float  # the first derivative of the price on the whole duration
    coupling: float  # its second


class Price(NamedTuple):
    """Σ T(θ_k) plus a function of the whole duration. A number for T is the price of a second."""

    of_step: float | Callable[[float], float]
    of_total: Callable[[float], float] | None = None

    def at(self, durations: Array) -> TimeCost:
        if callable(self.of_step):
            distinct, which = np.unique(durations, return_inverse=True)
            prices, slope, bend = np.array([_differences(self.of_step, each) for each in distinct])[which].T
            total = prices.sum()
            curvature = slope + bend
        else:
            slope = curvature = self.of_step * durations
            total = slope.sum()
        rate = coupling = 0.0
        if self.of_total is not None:
            whole = durations.sum()
            price, whole_slope, bend = _differences(self.of_total, whole)
            rate = whole_slope / whole
            coupling = max(bend, 0.0) / whole**2
            total = total + price
            slope = slope + rate * durations
            curvature = curvature + rate * durations
        return TimeCost(float(total), slope, np.maximum(curvature, 0.0), rate, coupling)


def _differences(function: Callable[[float], float], time: float) -> tuple[float, float, float]:
    """f(t), t f'(t) and t² f''(t)."""
    before, at, after = (function(float(time * share)) for share in (1 - NUDGE, 1, 1 + NUDGE))
    return at, (after - before) / (2 * NUDGE), (after - 2 * at + before) / NUDGE**2


class Timing(NamedTuple):
    """What the M-step may choose, and at what price."""

    price: Price
    firsts: Indices  # steps from each of these to the next share a θ; with none, every θ is fixed
    shortest: float
    longest: float
    accelerate: bool = True


class Expectation(NamedTuple):
    """Q(θ) = Σ −(D/2) log θ − c₁/(2θ) − θc₂/2, less the price: eq. 19, corrected."""

    dimension: int
    c1: Array
    c2: Array

    def slope(self, durations: Array, time_cost: TimeCost) -> Array:
        """∂Q/∂ log θ (eq. 20). At the E-step's own durations it is also the slope of the log evidence."""
        return (self.c1 / durations - self.c2 * durations - self.dimension) / 2 - time_cost.slope

    def maximum(self, durations: Array, timing: Timing, lower: Array, upper: Array) -> Array:
        """The change of each shared log θ, from `lower` to `upper`, that maximises Q."""
        price = timing.price
        firsts = timing.firsts
        counts = np.diff(timing.firsts, append=len(durations))
        lower = np.maximum(lower, -PLAIN_REACH)
        upper = np.minimum(upper, PLAIN_REACH)
        if not callable(price.of_step) and price.of_total is None:
            # The positive root of (c₂ + 2α) θ² + D θ − c₁, for the sums over the steps that share θ.
            a = np.add.reduceat(self.c2 + 2 * price.of_step, firsts)
            c = np.add.reduceat(self.c1, firsts)
            b = self.dimension * counts
            best = 2 * c / (b + np.sqrt(np.maximum(b * b + 4 * a * c, 0.0)))
            return np.clip(np.log(best / durations[firsts]), lower, upper)

        from scipy.optimize import minimize  # slow to import

        def loss(change: Array) -> tuple[float, Array]:
            each = np.repeat(change, counts)
            terms = self.c1 / durations * np.expm1(-each) + self.c2 * durations * np.expm1(each) + self.dimension * each
            moved = durations * np.exp(each)
            time_cost = price.at(moved)
            return terms.sum() / 2 + time_cost.total, -np.add.reduceat(self.slope(moved, time_cost), firsts)

        options = {"ftol": 1e-15, "gtol": 1e-9}
        return minimize(loss, np.zeros(len(firsts)), jac=True, bounds=np.c_[lower, upper], options=options).x
