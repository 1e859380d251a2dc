"""The steps of a problem: where its targets fall among them, the first guess, and changes of their number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.control.costs import Target
from tempopt_ros.control.functions import refusal, shape_of
from tempopt_ros.errors import finite

DURATIONS = 1e-12, 1e12  # s: the range of a first guess, within which its powers stay finite


def most_steps(size: int) -> int:
    """Enough for about a gigabyte of messages."""
    return int(5e6 / (size + 5) ** 2)


class Grid(NamedTuple):
    states: Array
    durations: Array
    target_steps: Indices

    @property
    def ends(self) -> Indices:
        """The knots that bound the stretches: the start, the targets and the end."""
        return np.array(sorted({0, *self.target_steps.tolist(), len(self.durations)}))

    @property
    def evened_durations(self) -> Array:
        """With each stretch's time shared evenly among its steps."""
        ends = self.ends
        counts = np.diff(ends)
        return np.repeat(np.add.reduceat(self.durations, ends[:-1]) / counts, counts)

    def within(self, shortest: float, longest: float) -> "Grid":
        """The same path and times, with new steps wherever a stretch's mean θ is out of range. Itself if none is."""
        times = np.append(0, self.durations.cumsum())
        ends = self.ends
        size = self.states.shape[1]
        before = np.diff(ends)
        spans = np.diff(times[ends])
        margin = min(2.0, np.sqrt(longest / shortest))  # so that the next M-step does not leave the range at once
        wanted = np.rint(spans / np.clip(spans / before, shortest * margin, longest / margin))
        inside = (spans >= before * shortest) & (spans <= before * longest)
        fewest = np.minimum(before, size)  # with fewer, the controls may not reach a target
        counts = np.where(inside, before, np.maximum(wanted, fewest))
        if counts.sum() > most_steps(size):
            raise refusal(
                f"step_range needs {counts.sum():.0f} steps, of at most {most_steps(size)}; allow longer ones"
            )
        counts = counts.astype(np.int64)
        if np.array_equal(counts, before):
            return self
        durations = np.repeat(spans / counts, counts)
        target_steps = np.r_[0, np.cumsum(counts)][np.searchsorted(ends, self.target_steps)]
        return Grid(_interpolate(np.r_[0, np.cumsum(durations)], times, self.states), durations, target_steps)


def first_guess(
    start: Array, targets: Sequence[Target], steps: int, duration: ArrayLike, guess: ArrayLike | None
) -> Grid:
    """The states of `guess`, or else straight lines between the targets that are on the state."""
    target_steps = _place(targets, steps)
    if guess is None:
        corners = {0: start}
        for index in np.argsort(target_steps, kind="stable"):
            target = targets[index]
            before = corners[max(corners)]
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
    """The step of each target. Those without one are spread between their neighbours; the start counts as target -1."""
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
    shape = (-1,) if shape_of(duration) else ()
    given = np.atleast_1d(finite("duration", duration, *shape))
    steps = counts.sum()
    if len(given) not in (1, len(counts), steps):
        raise refusal(
            f"duration must be one number, or one for each of the {len(counts)} stretches or of the {steps} steps, "
            f"not {len(given)} numbers"
        )
    for extreme in given.min(), given.max():
        if not DURATIONS[0] <= extreme <= DURATIONS[1]:
            raise refusal(f"duration must be from 1e-12 to 1e12 s, not {extreme:g}")
    shares = {1: np.array([steps]), len(counts): counts, steps: np.ones(steps, np.int64)}[len(given)]
    return np.repeat(given / shares, shares)


def _interpolate(at: Array, times: Array, states: Array) -> Array:
    places = np.interp(at, times, np.arange(len(times)))
    before = states[places.astype(int)]
    return before + (places % 1)[:, None] * (states[np.ceil(places).astype(int)] - before)
