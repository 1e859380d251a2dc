"""The M-step's arithmetic on the durations alone: their price, the function Q, and Newton's step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tempopt_ros.errors import Array, Indices

NUDGE = 1e-4  # share of a duration over which a price is differenced
SECANTS = 20  # most that are remembered
REACH = 0.7  # largest change of a log θ in Newton's step
SECANT_REACH = 0.25  # over longer steps the curvature changes too much for a secant to help
PLAIN_REACH = 3.0  # Q has no maximum if the running cost is far enough below zero

Solve = Callable[[Array], Array]  # applies the inverse of a curvature
Invert = Callable[[Array], Solve]  # gives that of the chain, over the θ that are free


class Bill(NamedTuple):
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

    def bill(self, durations: Array) -> Bill:
        if callable(self.of_step):
            distinct, which = np.unique(durations, return_inverse=True)
            prices, slope, bend = np.array([_differences(self.of_step, each) for each in distinct])[which].T
            total, curvature = prices.sum(), slope + bend
        else:
            slope = curvature = self.of_step * durations
            total = slope.sum()
        rate = coupling = 0.0
        if self.of_total is not None:
            whole = durations.sum()
            price, whole_slope, bend = _differences(self.of_total, whole)
            rate, coupling = whole_slope / whole, max(bend, 0.0) / whole**2
            total, slope, curvature = total + price, slope + rate * durations, curvature + rate * durations
        return Bill(float(total), slope, np.maximum(curvature, 0.0), rate, coupling)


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

    def slope(self, durations: Array, bill: Bill) -> Array:
        """∂Q/∂ log θ (eq. 20). At the E-step's own durations it is also the slope of the log evidence."""
        return (self.c1 / durations - self.c2 * durations - self.dimension) / 2 - bill.slope

    def maximum(self, durations: Array, timing: Timing, lower: Array, upper: Array) -> Array:
        """The change of each shared log θ, from `lower` to `upper`, that maximises Q."""
        price, firsts, counts = timing.price, timing.firsts, np.diff(timing.firsts, append=len(durations))
        lower, upper = np.maximum(lower, -PLAIN_REACH), np.minimum(upper, PLAIN_REACH)
        if not callable(price.of_step) and price.of_total is None:
            # The positive root of (c₂ + 2α) θ² + D θ − c₁, for the sums over the steps that share θ.
            a, c = np.add.reduceat(self.c2 + 2 * price.of_step, firsts), np.add.reduceat(self.c1, firsts)
            b = self.dimension * counts
            best = 2 * c / (b + np.sqrt(np.maximum(b * b + 4 * a * c, 0.0)))
            return np.clip(np.log(best / durations[firsts]), lower, upper)

        from scipy.optimize import minimize  # slow to import

        def loss(change: Array) -> tuple[float, Array]:
            each = np.repeat(change, counts)
            terms = self.c1 / durations * np.expm1(-each) + self.c2 * durations * np.expm1(each) + self.dimension * each
            bill = price.bill(moved := durations * np.exp(each))
            return terms.sum() / 2 + bill.total, -np.add.reduceat(self.slope(moved, bill), firsts)

        options = {"ftol": 1e-15, "gtol": 1e-9}
        return minimize(loss, np.zeros(len(firsts)), jac=True, bounds=np.c_[lower, upper], options=options).x


def _has_room(direction: Array, lower: Array, upper: Array) -> Array:
    return np.where(direction < 0, lower < -1e-9, upper > 1e-9)


class Newton:
    """Newton's steps in the shared log θ, within a reach that adapts. Secants correct the curvature (L-BFGS).

    A price on the total couples all steps by a matrix of rank one. It may be stiff, so it stays out of the secants.
    """

    def __init__(self) -> None:
        self._secants: list[tuple[Array, Array]] = []  # each a step, and the slope that was lost over it
        self._step: Array | None = None
        self._reach = REACH
        self.trust = 1.0  # in the slopes; it falls with each step that they misled

    def direction(self, slope: Array, spans: Array, bill: Bill, lower: Array, upper: Array, invert: Invert) -> Array:
        """The whole step from a new point, where `spans` is the time under each θ. It presses none against a limit."""
        if self._step is not None:
            self._learn(self._step, slope + (bill.rate - self._bill.rate) * spans, slope)
        self._slope: Array = slope
        self._spans: Array = spans
        self._bill: Bill = bill
        self._lower, self._upper, self._free = lower, upper, _has_room(slope, lower, upper)
        while True:
            direction = self._corrected(solve := invert(self._free), slope)
            if bill.coupling:
                pull = self._corrected(solve, spans)
                direction -= pull * (pull @ slope) / (1 / bill.coupling + pull @ spans)
            if not (pressed := self._free & ~_has_room(direction, lower, upper)).any():
                return direction if self._secants or bill.coupling else self._balanced(direction)
            self._free &= ~pressed

    def step(self, direction: Array) -> Array:
        """As much of the direction as is in reach and within the limits."""
        lower, upper = self._lower, self._upper
        length, shares = self._reach / max(np.abs(direction).max(), self._reach), self._spans / self._spans.sum()
        step = length * direction
        self._expected = length * self._slope - self._bill.coupling * (self._spans @ step) * self._spans
        self._step = kept = step.clip(lower, upper)
        if self._bill.coupling:  # neither exp nor the limits may change the total from what was aimed at
            total = np.exp(shares @ step)
            for _ in range(8):
                self._step = kept = (kept + np.log(total / (shares @ np.exp(kept))) * self._free).clip(lower, upper)
        return kept

    def _balanced(self, direction: Array) -> Array:
        """Take what haste costs as a power of the duration, and go to where that balances the price of time.

        Near the optimum this is Newton's step. From too short a duration, Newton's step alone would creep.
        """
        price, surplus = self._bill.slope.sum(), self._slope.sum()
        stretch = self._spans @ direction / self._spans.sum()
        if not (self._free.all() and price > 0 and price + surplus > 0 and surplus * stretch > price * stretch**2):
            return direction
        power = (surplus / stretch - price) / (price + surplus)
        return direction - stretch + np.log1p(surplus / price) / (1 + power)

    def _corrected(self, solve: Solve, slope: Array) -> Array:
        shares, parts = [], [(step * self._free, fall * self._free) for step, fall in self._secants]
        secants = [
            (step, fall)
            for (step, fall), whole in zip(parts, self._secants, strict=True)
            if step @ fall > whole[0] @ whole[1] / 2
        ]
        slope = slope * self._free
        for step, fall in reversed(secants):
            shares.append(step @ slope / (step @ fall))
            slope = slope - shares[-1] * fall
        result = solve(slope)
        for (step, fall), share in zip(secants, reversed(shares), strict=True):
            result = result + (share - fall @ result / (step @ fall)) * step
        return result

    def _learn(self, step: Array, uncoupled: Array, slope: Array) -> None:
        size, fall = np.abs(step).max(), self._slope - uncoupled
        overshot = step @ slope < -0.7 * step @ self._slope
        self._reach = size / 2 if overshot and size else min(max(2 * size, self._reach), REACH)
        self.trust = max(self.trust / 10, 1e-3) if overshot and size < SECANT_REACH else min(1.5 * self.trust, 1.0)
        if size > SECANT_REACH:
            self._secants.clear()
        elif (foreseen := step @ self._expected) > 0:
            if (seen := step @ fall) < 0.2 * foreseen:  # Powell's damping, where the evidence is hardly concave
                fall = self._expected + 0.8 * foreseen / (foreseen - seen) * (fall - self._expected)
            self._secants = [*self._secants[1 - SECANTS :], (step, fall)]
