"""Time itself: when knots are reached, and how short a step may get."""

import numpy as np

from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.errors import Array, Indices


class Clock(Factor):
    """The clock rides on the knots: t_k+1 = t_k + wait_k + θ_k, and t_k+1 lies in `windows[k]`."""

    count = 2

    def __init__(self, size: int, waits: Array, windows: Array) -> None:
        self.steps, self.columns = np.arange(len(waits)), np.tile([size - 2, size - 1, 2 * size - 2], (len(waits), 1))
        self.lower, self.upper = np.c_[waits, windows[:, 0]], np.c_[waits, windows[:, 1]]
        self.tolerance = 1e-5 * (windows[np.isfinite(windows)].max() - waits.sum()).clip(1e-3) / len(waits)

    def linearise(self, knots: Array, rows: Rows) -> None:
        times, durations = knots[:, -2], np.exp(knots[:-1, -1])
        rows.value[:, 0], rows.value[:, 1] = times[1:] - times[:-1] - durations, times[1:]
        rows.jacobian[:, 0, 0], rows.jacobian[:, 0, 1], rows.jacobian[:, :, 2] = -1.0, -durations, 1.0


class ShortestSteps(Factor):
    """Keeps a stretch from vanishing when its two goals can be met at once."""

    count = 1
    tolerance = 0.1

    def __init__(self, size: int, steps: Indices, shortest: Array) -> None:
        self.steps, self.columns, self.lower = steps, np.full((len(steps), 1), size - 1), np.log(shortest)[:, None]

    def linearise(self, knots: Array, rows: Rows) -> None:
        rows.value[:, 0], rows.jacobian[:, 0, 0] = knots[self.steps, -1], 1.0
