"""What is believed of each joint's lag and noise, and the `Tracking` that follows from it."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.execution.tracking_options import TrackingOptions
from tempopt_ros.model.lag_fit import LagFit
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.tracking_ranges import MOST_NOISE, MOST_SPREAD

SURE = 0.25  # share within which a move must show a lag, at three standard errors
SAME_LAG = 0.03  # share of a lag, and
LAG_STEP = 1e-4  # s, within which it is left alone, so that plans repeat and stored ones stay valid
NOISE_STEP = 5e-5  # rad, for the same reason
NOISE_MOVES = 10  # of which the noisiest counts, as a slow one shows little


class LagEstimates:
    def __init__(self, options: TrackingOptions, joint_names: Sequence[str]) -> None:
        self._given, self._joints = options.given(), options.given().per_joint(joint_names)
        self.learning = options.tracking == "learn" and options.stiffness is None
        self.lags = self._joints.lag.copy()
        self.sources = np.full(len(joint_names), "given", object)
        self._guessed = np.full(len(joint_names), self.learning and np.ndim(options.lag) == 0)
        self._noises = [deque([0.0], maxlen=NOISE_MOVES) for _ in joint_names]

    @property
    def spreads(self) -> Array:
        """A joint that has not yet moved may be as quick as the quickest that has."""
        quickest = self.lags[~self._guessed].min(initial=np.inf)
        needed = (1 - quickest / np.maximum(self.lags, LAG_STEP)).clip(0, MOST_SPREAD)
        return np.maximum(self._joints.spread, self._guessed * needed)

    @property
    def noises(self) -> Array:
        learnt = NOISE_STEP * np.round([max(each) / NOISE_STEP for each in self._noises])
        return np.maximum(self._joints.noise, learnt.clip(max=MOST_NOISE))

    @property
    def longest(self) -> Array:
        """The lag up to which each joint is planned for."""
        return self.lags * (1 + self.spreads)

    def tracking(self) -> Tracking:
        return replace(self._given, lag=self.lags, spread=self.spreads, noise=self.noises)

    def raise_to(self, lags: Array) -> None:
        """A joint that has not yet moved may be as slow as the slowest that has."""
        lags = np.where(self._guessed, lags.max(), lags)
        self.sources[lags > self.lags] = "raised"
        self.lags = np.maximum(self.lags, _rounded(lags))

    def learn(self, fits: Mapping[int, LagFit]) -> None:
        for joint, fit in fits.items():
            if abs(fit.lag - self.lags[joint]) > SAME_LAG * fit.lag + LAG_STEP:
                self.lags[joint] = _rounded(fit.lag)
            self._noises[joint].append(fit.noise_beyond(self._joints.spread[joint]))
            self.sources[joint], self._guessed[joint] = "learnt", False


def _rounded(lags: Array | float) -> Array:
    return np.round(np.asarray(lags, float) / LAG_STEP) * LAG_STEP
