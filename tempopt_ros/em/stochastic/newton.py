"""The accelerated M-step: Newton's method on the log evidence, in each shared log θ."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.em.stochastic.timing import TimeCost

SECANTS = 20  # most that are remembered
REACH = 0.7  # largest change of a log θ in one step
SECANT_REACH = 0.25  # over longer steps the curvature changes too much for a secant to help
OVERSHOT = 0.7  # a step overshot if the slope along it has turned round to this share of what it was
LEAST_CURVATURE = 0.2  # share of the foreseen curvature that a secant keeps, as in Powell's damping
REACH_GROWTH = 3  # times the last step that the next may be, unless it overshot
TRUST_KEPT, TRUST_GROWTH = 0.1, 1.5  # a short step that overshoots shows that the E-step stopped too early
LEAST_TRUST = 1e-3  # so that the E-step is never asked for more than rounding allows
AT_A_LIMIT = 1e-9  # in log θ
CORRECTIONS = 8  # of a step, until the total duration is what was aimed at

Mask = NDArray[np.bool_]
Solve = Callable[[Array], Array]  # applies the inverse of a curvature


class TimingPoint(NamedTuple):
    """Where the M-step stands. Each array has an entry for each shared θ."""

    slope: Array
    spans: Array  # the time that its steps take
    lower: Array  # the limits on its change
    upper: Array
    time_cost: TimeCost

    def has_room(self, direction: Array) -> Mask:
        return np.where(direction < 0, self.lower < -AT_A_LIMIT, self.upper > AT_A_LIMIT)

    def stretch(self, step: Array) -> float:
        """The change in the log of the whole duration, to first order."""
        return float(self.spans @ step / self.spans.sum())


class Newton:
    """Steps within a reach that adapts. Secants correct the chain's curvature, by limited-memory BFGS.

    A price on the total couples all steps by a matrix of rank one. It may be stiff, so it stays out of the secants.
    """

    def __init__(self) -> None:
        self._secants: list[tuple[Array, Array]] = []  # each a step, and the slope that was lost over it
        # A point, the step from it, and the slope that this should lose.
        self._last: tuple[TimingPoint, Array, Array] | None = None
        self._reach = REACH
        self.trust = 1.0  # in the slopes; it falls with each step that they misled

    def direction(self, at: TimingPoint, invert: Callable[[Mask], Solve]) -> Array:
        """The whole step, which presses no θ against a limit. `invert` factorises the curvature of those left free."""
        if self._last is not None:
            self._learn(*self._last, at)
        self._free = at.has_room(at.slope)
        while True:
            solve = invert(self._free)
            direction = self._corrected(solve, at.slope)
            if at.time_cost.coupling:
                pull = self._corrected(solve, at.spans)
                direction -= pull * (pull @ at.slope) / (1 / at.time_cost.coupling + pull @ at.spans)
            pressed = self._free & ~at.has_room(direction)
            if not pressed.any():
                plain = self._free.all() and not self._secants and not at.time_cost.coupling
                return direction + _extra_from_too_short(at, direction) if plain else direction
            self._free &= ~pressed

    def step(self, at: TimingPoint, direction: Array) -> Array:
        """As much of the direction as is in reach and within the limits."""
        length = self._reach / max(np.abs(direction).max(), self._reach)
        step = np.clip(length * direction, at.lower, at.upper)
        aim = length * at.stretch(direction)
        if at.time_cost.coupling:  # neither exp nor the limits may change a priced total from what was aimed at
            for _ in range(CORRECTIONS):
                step = np.clip(step + (aim - np.log(at.stretch(np.exp(step)))) * self._free, at.lower, at.upper)
        self._last = at, step, length * at.slope - at.time_cost.coupling * aim * at.spans.sum() * at.spans
        return step

    def _corrected(self, solve: Solve, slope: Array) -> Array:
        """The two-loop recursion of L-BFGS, with the secants that lie mostly in the free θ."""
        free = self._free
        shares = []
        slope = slope * self._free
        secants = [(step * free, fall * free) for step, fall in self._secants if step * free @ fall > step @ fall / 2]
        for step, fall in reversed(secants):
            shares.append(step @ slope / (step @ fall))
            slope = slope - shares[-1] * fall
        result = solve(slope)
        for (step, fall), share in zip(secants, reversed(shares), strict=True):
            result = result + (share - fall @ result / (step @ fall)) * step
        return result

    def _learn(self, before: TimingPoint, step: Array, expected: Array, at: TimingPoint) -> None:
        size = np.abs(step).max()
        fall = before.slope - at.slope - (at.time_cost.rate - before.time_cost.rate) * at.spans
        overshot = step @ at.slope < -OVERSHOT * step @ before.slope
        self._reach = size / 2 if overshot else min(max(REACH_GROWTH * size, self._reach / 2), REACH)
        if overshot and size < SECANT_REACH:
            self.trust = max(TRUST_KEPT * self.trust, LEAST_TRUST)
        else:
            self.trust = min(TRUST_GROWTH * self.trust, 1.0)
        if size > SECANT_REACH:
            self._secants.clear()
        elif (foreseen := step @ expected) > 0:
            if (seen := step @ fall) < LEAST_CURVATURE * foreseen:  # the evidence is hardly concave
                fall = expected + (1 - LEAST_CURVATURE) * foreseen / (foreseen - seen) * (fall - expected)
            self._secants = [*self._secants[1 - SECANTS :], (step, fall)]


def _extra_from_too_short(at: TimingPoint, direction: Array) -> float:
    """What to add to Newton's step, which creeps from too short a duration.

    It takes the cost of going faster to be a power of the duration, and goes to where that balances the price of time.
    """
    price = at.time_cost.slope.sum()
    surplus = at.slope.sum()
    stretch = at.stretch(direction)
    if not (price > 0 and stretch > 0 and surplus > price * stretch):
        return 0.0
    power = (surplus / stretch - price) / (price + surplus)
    return np.log1p(surplus / price) / (1 + power) - stretch
