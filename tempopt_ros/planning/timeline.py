"""From steps between knots to the times that a controller is sent."""

import numpy as np

from tempopt_ros.errors import Array, Indices
from tempopt_ros.planning.stretches import Stretch, is_timed

SHORTEST_DWELL = 1e-6  # s


def timed_knots(stretches: list[Stretch], steps: Array, states: Array, ends: Indices) -> tuple[Array, Array, Array]:
    """Times in whole nanoseconds, the states, (3, knots, joints), at them, and when each stretch ends.

    Stretch i ends at knot `ends[i]`. Each dwell repeats a knot, and fixed times lose their last trace of error.
    """
    times, dwells = np.zeros(len(steps) + 1), np.array([stretch.dwell for stretch in stretches])
    steps.cumsum(out=times[1:])
    waited = dwells.cumsum() - dwells
    if is_timed(stretches):
        earliest, latest = np.array([(stretch.earliest, stretch.latest) for stretch in stretches]).T
        error = np.clip(times[ends] + waited, earliest, latest) - times[ends] - waited
        if np.abs(error).max() < 1e-4 * times[-1]:
            timed = (earliest > 0) | (latest < np.inf)
            shifted = times + np.interp(times, times[ends][timed], error[timed])
            pace = np.r_[1.0, np.diff(times) / np.diff(shifted)]
            times, states = shifted, states * pace[:, None] ** np.arange(3)[:, None, None]
    arrivals = times[ends] + waited
    if (resting := dwells >= SHORTEST_DWELL).any():
        times += waited[np.searchsorted(ends, np.arange(len(times)))]
        times = np.insert(times, ends[resting] + 1, (arrivals + dwells)[resting])
        states = np.insert(states, ends[resting] + 1, states[:, ends[resting]], axis=1)
    return *rounded(times, states), arrivals.round(9)


def rounded(times: Array, states: Array) -> tuple[Array, Array]:
    """Slide each knot along the curve to a whole nanosecond: on a short step, that much error reads as jerk."""
    whole, states = times.round(9), np.array(states, order="C")
    states[:2] += states[1:] * (whole - times)[:, None]
    return whole, states
