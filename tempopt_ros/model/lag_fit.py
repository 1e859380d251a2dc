"""Fits a first-order lag to sampled joints: position + lag × velocity = command.

The lag's response to the command is compared with the measured positions, so their noise is never differentiated.
A constant offset and the error that friction leaves are fitted beside the lag, so that they do not bias it. Dead time
counts as more lag.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.model.tracking_ranges import LONGEST_LAG, SIGMAS

SHORTEST_LAG = 1e-5  # s; at 0 the response has no speed
NEGLIGIBLE_LAG = 0.002  # s; about one control cycle
LEAST_TRAVEL = 0.02  # rad or m; a shorter move is mostly friction and backlash
USUAL_LAG = 0.05  # s, to start a fit from
GAP = 5  # usual intervals without a sample that make a gap,
SHORTEST_GAP = 0.06  # if they are at least this many seconds
SETTLING = 4  # lags after a gap in which the response still depends on how it was begun
CREEP = 0.01  # of a joint's top speed, below which it counts as resting
COVERED = 0.997  # share of the samples that lie within `SIGMAS`
ROUGHLY, TOLERANCE = 1e-2, 1e-5  # relative progress at which the first search ends, and the second
DISTINCT = 1e-3  # share by which side effects must differ to be fitted apart
ROUNDING = 1e-6  # rad that no reading is better than
MOST_STEPS = 30
MEMORY = 0.1  # s apart beyond which residuals count as independent
FEWEST_SAMPLES = 12  # enough that a lag, an offset and friction cannot fit the noise


class LagFit(NamedTuple):
    """Of one joint. Samples just after a gap are left out."""

    lag: float
    doubt: float  # the lag's standard error
    times: Array
    errors: Array  # measured less modelled positions
    residuals: Array  # the same, less the offset and friction
    slopes: Array  # by how much the modelled positions fall behind with more lag, in rad/s

    def is_sure(self, share: float) -> bool:
        """Whether the lag is known to within that share of itself, or as well as matters."""
        return SIGMAS * self.doubt <= max(share * self.lag, NEGLIGIBLE_LAG)

    def noise_beyond(self, spread: float) -> float:
        """The least noise with which a band of that spread holds the errors."""
        beyond = np.abs(self.errors) - spread * self.lag * np.abs(self.slopes)
        return float(np.quantile(beyond.clip(0), COVERED)) / SIGMAS


class Response:
    """A first-order lag at some times, by the trapezoidal rule. After a gap it begins anew, as at a steady speed."""

    def __init__(self, times: Array) -> None:
        self._steps = np.diff(times, prepend=times[0])[:, None]
        self.interval = max(float(np.median(self._steps)), SHORTEST_LAG)
        self._begins = self._steps[:, 0] > max(GAP * self.interval, SHORTEST_GAP)
        self._begins[0] = True
        self._times, self._began = times, np.maximum.accumulate(np.arange(len(times)) * self._begins)

    @property
    def has_gap(self) -> bool:
        return bool(self._began.any())

    def speeds(self, commands: Array, lag: Array) -> Array:
        from scipy.linalg import solve_banded  # slow to import

        steps, begins = self._steps, self._begins
        changes = np.diff(commands, axis=0, prepend=commands[:1])
        present, previous = lag + steps / 2, steps / 2 - lag  # the factors of a speed and of the one before
        following = np.minimum(np.flatnonzero(begins) + 1, len(steps) - 1)
        changes[begins], previous[begins] = changes[following], 0.0
        present[begins] = np.maximum(steps[following], SHORTEST_LAG)
        bands = present.T.ravel(), np.roll(previous.T.ravel(), -1)  # one joint after another
        return solve_banded((1, 0), bands, changes.T.ravel(), check_finite=False).reshape(commands.shape[::-1]).T

    def positions(self, commands: Array, lag: Array) -> Array:
        return commands - lag * self.speeds(commands, lag)

    def is_settled(self, commands: Array, lag: Array) -> NDArray[np.bool_]:
        """For each time, whether the response is past its beginning. One from rest is right at once."""
        speeds = np.abs(self.speeds(commands, lag))
        from_rest = (speeds[0] <= CREEP * speeds.max(axis=0)).all() & (self._began == 0)
        return from_rest | (self._times - self._times[self._began] > SETTLING * lag.max())


def fit_lag(times: Array, commanded: Array, measured: Array) -> LagFit:
    """One joint, whose command is known."""
    return fit_lags(times, lambda _: commanded[:, None], measured[:, None])[0]


def fit_lags(
    times: Array, command: Callable[[Array], Array], measured: Array, timing: Sequence[float] = ()
) -> list[LagFit]:
    """Joints whose `command` depends on some unknown numbers, which are fitted too. `timing` is a guess of those."""
    from scipy.optimize import least_squares  # slow to import

    response, count = Response(times), measured.shape[1]

    def errors(unknowns: Array) -> Array:
        return measured - response.positions(command(unknowns[count:]), unknowns[:count])

    guess = np.r_[[USUAL_LAG] * count, timing]
    bounds = np.transpose([(SHORTEST_LAG, LONGEST_LAG)] * count + [(-np.inf, np.inf)] * len(timing))
    search = {"bounds": bounds, "x_scale": USUAL_LAG, "xtol": TOLERANCE, "gtol": ROUNDING**2, "max_nfev": MOST_STEPS}
    rough = least_squares(lambda unknowns: _centred(errors(unknowns)).ravel(), guess, ftol=ROUGHLY, **search).x

    commands, lags = command(rough[count:]), rough[:count]
    kept = response.is_settled(commands, lags)
    if kept.sum() < FEWEST_SAMPLES:
        return [LagFit(lag, np.inf, *np.empty((4, 0))) for lag in lags]
    effects = _side_effects(response, commands, lags)[:, kept]
    weights = np.linalg.pinv(effects, rcond=DISTINCT)

    def residuals(unknowns: Array) -> Array:
        each = errors(unknowns)[kept].T[:, :, None]
        return (each - effects @ (weights @ each)).ravel()

    best = least_squares(residuals, rough, ftol=TOLERANCE, **search)
    lags, left = best.x[:count], best.fun.reshape(count, -1)
    doubts = _standard_errors(best.jac, left, MEMORY / response.interval)[:count]
    slopes = response.speeds(response.positions(command(best.x[count:]), lags), lags)
    joints = zip(lags.tolist(), doubts.tolist(), errors(best.x)[kept].T, left, slopes[kept].T, strict=True)
    return [LagFit(lag, doubt, times[kept], *columns) for lag, doubt, *columns in joints]


def _centred(columns: Array) -> Array:
    return columns - columns.mean(axis=0)


def _side_effects(response: Response, commands: Array, lags: Array) -> Array:
    """The shapes of an offset, of sliding friction and of sticking, as (joints, samples, 3)."""
    speeds = response.speeds(commands, lags)
    sliding = np.sign(speeds) * (np.abs(speeds) > CREEP * np.abs(speeds).max(axis=0))
    last_moved = np.maximum.accumulate(np.arange(len(speeds))[:, None] * (sliding != 0))
    sticking = np.take_along_axis(sliding, last_moved, axis=0)
    shapes = [np.ones_like(speeds), response.positions(sliding, lags), response.positions(sticking, lags)]
    return np.transpose(shapes)


def _standard_errors(jacobian: Array, residuals: Array, most_alike: float) -> Array:
    """Residuals that follow one another count as fewer, since they are the model's fault and do not average out."""
    variances = np.mean(residuals**2, axis=1) + ROUNDING**2
    correlations = (np.mean(residuals[:, 1:] * residuals[:, :-1], axis=1) / variances).clip(0, 1)
    samples = residuals.shape[1]
    alike = np.minimum((1 + correlations) / (1 - correlations + 1 / samples), max(most_alike, 1))
    information = jacobian.T @ jacobian
    covariance = np.linalg.inv(information + ROUNDING**2 * np.eye(len(information)))
    scatter = (jacobian.T * np.repeat(variances * alike, samples)) @ jacobian
    unseen = np.diag(covariance) * variances.min()  # where the Jacobian is 0, so is the scatter
    return np.sqrt(np.maximum(np.diag(covariance @ scatter @ covariance), unseen))
