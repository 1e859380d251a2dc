"""Random numbers for kernels, from a state that the caller keeps, so that a search repeats in any thread."""

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.compiled import inner

Draws = NDArray[np.uint64]

_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)  # Knuth's generator
_SCATTER = 0x9E3779B97F4A7C15  # odd, so that neighbouring seeds begin far apart


def draws_from(seed: int) -> Draws:
    return np.array([(seed + 1) * _SCATTER % 2**64], np.uint64)


@inner
def draw(draws: Draws) -> float:
    """Evenly from 0 up to 1."""
    draws[0] = draws[0] * _MULTIPLIER + _INCREMENT
    return np.int64(draws[0] >> np.uint64(11)) / 2.0**53
