"""Where the real joints are predicted to be, relative to their command."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array


class Band(NamedTuple):
    """The tracking error at some times. It is linear between them, and holds its first and last value outside."""

    times: Array
    means: Array
    covariances: Array
    margins: Array  # round the means: the ends of `spread`, and three standard deviations of `noise`

    @property
    def end(self) -> float:
        """The time by which the arm has settled."""
        return float(self.times[-1])

    def mean(self, time: ArrayLike) -> Array:
        return self._at(self.means, time)

    def covariance(self, time: ArrayLike) -> Array:
        return self._at(self.covariances, time)

    def margin(self, time: ArrayLike) -> Array:
        return self._at(self.margins, time)

    def _at(self, values: Array, time: ArrayLike) -> Array:
        places = np.interp(np.asarray(time, float), self.times, np.arange(len(self.times)))
        before = np.minimum(np.nan_to_num(places).astype(np.int64), len(self.times) - 2)
        shares = np.reshape(places - before, np.shape(places) + (1,) * (values.ndim - 1))
        return (1 - shares) * values[before] + shares * values[before + 1]
