"""The steps of a problem: where its targets fall among them, the first guess, and changes of their number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.control.costs import Target
from tempopt_ros.control.functions import dimensions, refusal
from tempopt_ros.errors import Array, Indices, finite

MOST_STEPS = 20_000


class Grid(NamedTuple):
    states: Array
    durations: Array
    target_steps: Indices

    @property
    def ends(self) -> Indices:
        """The knots that bound the stretches: the start, the targets and the end."""
        return np.unique(np.r_[0, self.target_steps, len(self.durations)])

    def counts_within(self, shortest: float, longest: float) -> Indices:
        """How many steps each stretch needs. One whose mean θ is out of range is brought to the range's middle."""
        counts, spans = np.diff(ends := self.ends), np.add.reduceat(self.durations, ends[:-1])
        inside = (spans >= counts * shortest) & (spans <= counts * longest)
        middle = np.sqrt(max(shortest, longest / 4) * longest)
        wanted = np.where(spans < counts * shortest, min(middle, 2 * shortest), middle)
        counts = np.where(inside, counts, np.maximum(np.rint(spans / wanted), np.minimum(counts, self.states.shape[1])))
        if counts.sum() > MOST_STEPS:
            raise refusal(f"step_range needs {counts.sum():.0f} steps, and the most is {MOST_STEPS}; allow longer steps")
        return counts.astype(np.int64)

    def resampled(self, counts: Indices) -> "Grid":
        """The same path and times, with that many equal steps in each stretch."""
        times, ends = np.r_[0, np.cumsum(self.durations)], self.ends
        durations = np.repeat(np.diff(times[ends]) / counts, counts)
        target_steps = np.r_[0, np.cumsum(counts)][np.searchsorted(ends, self.target_steps)]
        return Grid(_interpolate(np.r_[0, np.cumsum(durations)], times, self.states), durations, target_steps)


def first_guess(start: Array, targets: Sequence[Target], steps: int, duration: ArrayLike, guess: ArrayLike | None) -> Grid:
    """The states of `guess`, or else straight lines between the targets that are on the state."""
    target_steps = _place(targets, steps)
    if guess is None:
        corners = {0: start}
        for index in np.argsort(target_steps, kind="stable"):
            target, before = targets[index], corners[max(corners)]
            if target.function is None and len(target.value) == len(start):
                corners[int(target_steps[index])] = np.where(np.diagonal(target.precision) > 0, target.value, before)
        states = _interpolate(np.arange(steps + 1.0), np.array([*corners], float), np.array([*corners.values()]))
    else:
        given = finite("guess", guess, -1, len(start))
        if len(given) < 2:
            raise refusal(f"guess must hold at least 2 states, not {len(given)}")
        states = _interpolate(np.linspace(0, 1, steps + 1), np.linspace(0, 1, len(given)), given)
    states[0] = start
    grid = Grid(states, np.ones(steps), target_steps)
    return grid._replace(durations=_durations(duration, np.diff(grid.ends)))


def _place(targets: Sequence[Target], steps: int) -> Indices:
    placed = {-1: 0, len(targets) - 1: steps} if targets else {-1: 0}
    for index, target in enumerate(targets):
        if target.step is not None:
            if not 0 < abs(target.step) <= steps:
                raise refusal(f"target {index} is at step {target.step}; use 1 to {steps}, or -1 for the last")
            placed[index] = target.step % (steps + 1)
    known = sorted(placed)
    spread = np.interp(np.arange(len(targets)), known, [placed[index] for index in known])
    if len(targets) - len(placed) + 1 >= steps:
        raise refusal(f"{steps} steps are too few for {len(targets)} targets; raise steps")
    return np.maximum(np.rint(spread), 1).astype(np.int64)


def _durations(duration: ArrayLike, counts: Indices) -> Array:
    given, steps = np.atleast_1d(finite("duration", duration, *[-1][: dimensions(duration)])), counts.sum()
    if len(given) not in (1, len(counts), steps):
        raise refusal(
            f"duration must be one number, or one for each of the {len(counts)} stretches or of the {steps} steps, "
            f"not {len(given)} numbers"
        )
    if not ((given >= 1e-12) & (given <= 1e12)).all():
        raise refusal(f"duration must be from 1e-12 to 1e12 s, not {given.min() if given.min() < 1e-12 else given.max():g}")
    shares = {1: np.array([steps]), len(counts): counts, steps: np.ones(steps, np.int64)}[len(given)]
    return np.repeat(given / shares, shares)


def _interpolate(at: Array, times: Array, states: Array) -> Array:
    return np.column_stack([np.interp(at, times, column) for column in states.T])
