"""Recordings of joints that lag, integrated in small steps."""

import numpy as np
from scipy.signal import lfilter

STEP = 1e-4


def commands(times, distances=(1.0, -0.6, 0.3), seconds=1.0):
    """Out and back on a minimum-jerk profile, with rests."""

    def move(begin):
        s = np.clip((times - begin) / seconds, 0, 1)
        return 10 * s**3 - 15 * s**4 + 6 * s**5

    return 0.2 + np.outer(move(0.2) - move(0.7 + seconds), distances)


def record(lags, duration=3.2, period=0.004, dead_time=0.0, friction=0.0, noise=0.0, offset=0.0, seed=0, **shape):
    """`friction` is the error up to which a joint sticks."""
    times = np.arange(0, duration, STEP)
    late = commands(times - dead_time, **shape)
    shares = -np.expm1(-STEP / np.maximum(lags, 1e-9))
    if friction:
        positions = np.empty_like(late)
        for joint, share in enumerate(shares):
            position = 0.2
            for row, command in enumerate(late[:, joint].tolist()):
                error = command - position
                position += share * (error - min(max(error, -friction), friction))
                positions[row, joint] = position
    else:
        positions = 0.2 + np.transpose([lfilter([a], [1, a - 1], x - 0.2) for a, x in zip(shares, late.T, strict=True)])
    rows = slice(None, None, round(period / STEP))
    errors = np.random.default_rng(seed).normal(offset, noise, positions[rows].shape)
    return times[rows], commands(times[rows], **shape), positions[rows] + errors
