"""What `optimise` returns."""

from dataclasses import dataclass, field

import numpy as np

from tempopt_ros.arrays import Array, Indices


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution:
    """The posterior over K steps of D states and m controls.

    Through step k the optimal controller applies `controls[k] + gains[k] @ (x - states[k])`.
    """

    converged: bool
    message: str  # why it stopped, and what to change if it did not converge
    cost: float  # of the mean path: controls, noise, targets, the running cost and time
    times: Array = field(repr=False)  # (K + 1,)
    states: Array = field(repr=False)  # (K + 1, D): the means
    covariances: Array = field(repr=False)  # (K + 1, D, D)
    neighbour_covariances: Array = field(repr=False)  # (K, D, D): Cov(x_k, x_k+1)
    controls: Array = field(repr=False)  # (K, m)
    gains: Array = field(repr=False)  # (K, m, D)
    gradient: Array = field(repr=False)  # (K,): of the log evidence in each θ
    target_steps: Indices = field(repr=False)  # the step of each target
    log_evidence: Array = field(repr=False)  # at each iteration
    duration_history: Array = field(repr=False)  # at each iteration

    @property
    def duration(self) -> float:
        return float(self.times[-1])

    @property
    def step_durations(self) -> Array:
        """θ."""
        return np.diff(self.times)

    @property
    def target_times(self) -> Array:
        return self.times[self.target_steps]

    @property
    def deviations(self) -> Array:
        """The standard deviation of each coordinate of each state."""
        return np.sqrt(np.maximum(np.diagonal(self.covariances, axis1=1, axis2=2), 0.0))

    @property
    def iterations(self) -> int:
        return len(self.log_evidence)
