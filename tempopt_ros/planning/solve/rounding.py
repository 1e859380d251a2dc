"""A motion along straight lines that rounds their corners. It needs no optimiser, so it serves for thousands of them.

The lines are timed roughly and sampled at even times, and the samples are the control points of a cubic B-spline.
Wherever that strays or passes a limit, the lines are taken more slowly.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg, schedule
from tempopt_ros.planning.solve.fallback import slowed_until_valid
from tempopt_ros.planning.solve.refinement import OF_THE_REAL_ARM
from tempopt_ros.problem import Problem
from tempopt_ros.verify.violation import Check, Violation

PARTS = 4  # of each line, each with a steady acceleration
CORNER_CUT = 0.15  # times jerk × period³: about how far the spline passes from a corner that is taken at full jerk
LEAST_PERIOD = 1.5  # times √(radius / acceleration); a shorter one, which a high jerk allows, only slows the corners
SPEEDING_UP = 0.7  # share of the acceleration for going faster and slower; corners have the rest
TURNING_BACK = 4.0  # times radius / period²: the acceleration at which a reversal is cut by two thirds of the radius
ROOM_SHARE = 0.9  # of a line's radius at the samples, as the spline may be a little further between them
ROUNDS = 30  # of slowing down, at most
GENTLE_EXCESS = 1.1  # times a limit, which is left to a slowing of the whole
LEAST_SLOWING, MOST_SLOWING = 1.05, 1.5  # of a place in one round
MOST_STEPS = 200_000
TINY = 1e-9


def rounded(
    problem: Problem, legs: Sequence[Leg], vertices: Array, radii: Array, budget: Budget
) -> Trajectory | Violation:
    """For a start at rest and one leg, which keeps within `radii[i]` of the line from `vertices[i]` to the next."""
    velocity, acceleration, jerk = rates = legs[1].limits.rates
    period = _period(radii.min(), acceleration, jerk)
    acceleration = np.minimum(acceleration, jerk * period / 2)
    spans = np.diff(vertices, axis=0)
    lengths = np.linalg.norm(spans, axis=1) + TINY
    directions = spans / lengths[:, None]
    least_times = np.abs(spans / velocity).max(axis=1) + TINY
    for rule in legs[1].rules:
        least_times = np.maximum(least_times, rule.least_times(vertices))
    speeds = np.r_[(lengths / least_times).repeat(PARTS), 0.0]
    speeds[0] = 0.0
    turning_times = np.abs(np.diff(directions, axis=0) / acceleration).max(axis=1) + TINY  # at unit speed
    speeds[PARTS:-1:PARTS] = np.minimum(speeds[PARTS:-1:PARTS], period / turning_times)
    gains = SPEEDING_UP / (np.abs(directions / acceleration).max(axis=1) + TINY)
    way = _Way(vertices, lengths, np.minimum(gains, TURNING_BACK * radii / period**2))
    rooms = ROOM_SHARE * sliding_window_view(np.pad(radii.repeat(PARTS), 1, "edge"), 2).min(axis=1)

    for _ in range(ROUNDS):
        budget.check("timing the path")
        speeds, times = way.timed(speeds)
        if times[-1] > MOST_STEPS * period:
            return Violation(Check.REQUEST, f"the path takes over {MOST_STEPS * period:.0f} s at this deviation")
        spline = _Spline(way, speeds, times, period)
        usage = spline.usage(rates)
        excess = np.maximum(spline.near(usage / GENTLE_EXCESS, times), spline.strays(way, times) / rooms)
        if excess.max() <= 1:
            break
        speeds /= np.where(excess > 1, np.clip(excess, LEAST_SLOWING, MOST_SLOWING), 1.0)

    steps = np.full(len(usage), period)
    slowdown = schedule(legs, usage.max() * steps.sum(keepdims=True))[0] / steps.sum()
    states = spline.states / slowdown ** np.arange(3)[:, None]
    curable = Check.TORQUE, Check.CONSTRAINT, *OF_THE_REAL_ARM
    return slowed_until_valid(problem, legs, slowdown * steps, states, np.array([0, len(steps)]), curable)


def _period(radius: float, acceleration: Array, jerk: Array) -> float:
    """The time between the samples, in which the motion turns a corner."""
    at_full_jerk = min(np.cbrt(radius / (CORNER_CUT * jerk.min())), 2 * (acceleration / jerk).max())
    return float(max(at_full_jerk, LEAST_PERIOD * np.sqrt(radius / acceleration.min())))


class _Way:
    """The lines, each cut into `PARTS`. `gains` are the accelerations along them."""

    def __init__(self, vertices: Array, lengths: Array, gains: Array) -> None:
        self._spans = (np.diff(vertices, axis=0) / PARTS).repeat(PARTS, axis=0)
        self._lengths = (lengths / PARTS).repeat(PARTS)
        self._squares = np.r_[0, (2 * self._lengths * gains.repeat(PARTS)).cumsum()]  # of the speed, from rest
        self.points = np.vstack([vertices[:-1].repeat(PARTS, axis=0), vertices[-1]])
        self.points[:-1] += self._spans * np.tile(np.arange(PARTS), len(lengths))[:, None]

    def timed(self, top_speeds: Array) -> tuple[Array, Array]:
        """The speed and the time at each point."""
        forwards = self._squares + np.minimum.accumulate(top_speeds**2 - self._squares)
        backwards = np.minimum.accumulate((top_speeds**2 + self._squares)[::-1])[::-1] - self._squares
        speeds = np.sqrt(np.maximum(np.minimum(forwards, backwards), 0.0))
        return speeds, np.r_[0, (2 * self._lengths / (speeds[1:] + speeds[:-1] + TINY)).cumsum()]

    def at(self, now: Array, speeds: Array, times: Array) -> Array:
        parts = np.clip(times.searchsorted(now) - 1, 0, len(self._spans) - 1)
        shares = np.clip((now - times[parts]) / np.diff(times)[parts], 0, 1)
        gains = (np.diff(speeds) / (speeds[1:] + speeds[:-1] + TINY))[parts]
        return self.points[parts] + (shares + gains * shares * (shares - 1))[:, None] * self._spans[parts]


class _Spline:
    """Its first knot is a period before the way begins, and its last at least one after that ends."""

    def __init__(self, way: _Way, speeds: Array, times: Array, period: float) -> None:
        self._period = period
        self._controls = controls = way.at(period * np.arange(-2, times[-1] // period + 4), speeds, times)
        controls[-3:] = way.points[-1]
        bends = np.diff(controls, 2, axis=0)
        slopes = (controls[2:] - controls[:-2]) / 2
        self.states = np.stack([controls[1:-1] + bends / 6, slopes / period, bends / period**2], axis=1)

    def usage(self, rates: Array) -> Array:
        """For each step, by how much it must be slowed to keep the limits."""
        usage = np.zeros(len(self.states) - 1)
        for order, limits in enumerate(rates, 1):
            shares = np.abs(np.diff(self._controls, order, axis=0) / limits).max(axis=1) ** (1 / order) / self._period
            usage = np.maximum(usage, sliding_window_view(shares, 4 - order).max(axis=1))
        return usage

    def near(self, usage: Array, times: Array) -> Array:
        """The most that is used by the steps which each time bears on."""
        return sliding_window_view(np.pad(usage, 1), 3).max(axis=1)[(times // self._period).astype(int) + 1]

    def strays(self, way: _Way, times: Array) -> Array:
        """How far it is from each point, at that point's time."""
        steps, shares = np.divmod(times / self._period, 1)
        knots, gone = steps.astype(int) + 1, (shares * self._period)[:, None]
        q, v, a = self.states[knots].swapaxes(0, 1)
        jerks = (self.states[knots + 1, 2] - a) / self._period
        return np.linalg.norm(q + gone * (v + gone * (a / 2 + gone * jerks / 6)) - way.points, axis=1)
