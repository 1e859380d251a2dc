"""Gradients that do not flip from one iteration to the next.

A link in a concave corner has one row for both walls, whose gradient is that of the nearer. Newton's steps then go
from wall to wall, and never out of the corner. The mean of the recent gradients points out of it.
"""

import numpy as np

from tempopt_ros.arrays import Array

PLAIN_ITERATIONS = 7  # in which the links still move far, so that old gradients would mislead
MEMORY = 0.8  # share of a gradient that is carried over


class SteadyGradients:
    """For one factor's rows, over one run of the solver."""

    def __init__(self) -> None:
        self._calls = 0
        self._last: tuple[Array, Array] | None = None

    def of(self, distances: Array, gradients: Array) -> Array:
        """Those to use in place of the latest. A row that was out of reach has no past."""
        self._calls += 1
        if self._last and self._calls > PLAIN_ITERATIONS:
            old_distances, old_gradients = self._last
            shares = MEMORY * np.isfinite(distances + old_distances)
            gradients = gradients + shares[:, :, None] * (old_gradients - gradients)
        self._last = distances, gradients
        return gradients
