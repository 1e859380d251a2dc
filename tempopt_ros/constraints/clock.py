"""Time itself: when knots are reached, and how short a step may get."""

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.em.chain import LOG_DURATION
from tempopt_ros.em.factor import Factor, Rows

DRIFT = 1e-5  # share of the time spent moving by which the clock may be out at the end; the timeline removes it


class KnotTimes(Factor):
    """Each knot holds its time: t_k+1 = t_k + wait_k + θ_k, and t_k+1 lies in `windows[k]`.

    `end` is about when the motion ends, if the windows do not say.
    """

    count = 2

    def __init__(self, layout: KnotLayout, waits: Array, windows: Array, end: float | None = None) -> None:
        self._layout = layout
        self.steps = np.arange(len(waits))
        self.columns = np.tile([layout.clock, layout.log_duration, layout.size + layout.clock], (len(waits), 1))
        self.lower = np.column_stack([waits, windows[:, 0]])
        self.upper = np.column_stack([waits, windows[:, 1]])
        moving_time = max((end or windows[np.isfinite(windows)].max()) - waits.sum(), 1e-3)
        self.tolerance = DRIFT * moving_time / len(waits)

    def linearise(self, knots: Array, rows: Rows) -> None:
        times = knots[:, self._layout.clock]
        durations = np.exp(knots[:-1, LOG_DURATION])
        rows.value[:, 0] = times[1:] - times[:-1] - durations
        rows.value[:, 1] = times[1:]
        rows.jacobian[:, 0, 0] = -1.0
        rows.jacobian[:, 0, 1] = -durations
        rows.jacobian[:, :, 2] = 1.0


class Discount(Factor):
    """Makes each second of some steps cheaper by `price`."""

    count = 1
    running = True

    def __init__(self, layout: KnotLayout, steps: Indices, price: float) -> None:
        self.steps = steps
        self.columns = np.full((len(steps), 1), layout.log_duration)
        self.weight = -2 * price

    def linearise(self, knots: Array, rows: Rows) -> None:
        rows.value[:] = 1.0


class ShortestSteps(Factor):
    """Keeps a leg from vanishing when its two goals can be met at once."""

    count = 1
    tolerance = 0.1

    def __init__(self, layout: KnotLayout, steps: Indices, shortest: Array) -> None:
        self.steps = steps
        self.columns = np.full((len(steps), 1), layout.log_duration)
        self.lower = np.log(shortest)[:, None]

    def linearise(self, knots: Array, rows: Rows) -> None:
        rows.value[:, 0] = knots[self.steps, LOG_DURATION]
        rows.jacobian[:, 0, 0] = 1.0
