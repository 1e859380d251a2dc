"""What a recording of commanded and measured positions says of each joint's tracking, or why it says too little."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.lag_fit import FEWEST_SAMPLES, LEAST_TRAVEL, LagFit, fit_lag
from tempopt_ros.model.tracking_ranges import LONGEST_LAG, MOST_NOISE, MOST_SPREAD, SIGMAS

MOST_SAMPLES = 1_000_000
LONGEST_INTERVAL = 0.11  # s between most samples; 10 Hz hardly shows how a joint speeds up
FURTHEST = 1e6  # rad; beyond it, rounding would pass for noise
LEAST_SPREAD = 0.1  # as a recording shows only some loads and postures
GLITCH = 10  # times the usual change between two samples
PART = 1.0  # s of the recording in each of which the lag is found again, for the spread
TELLING = 0.25  # of the most telling part's evidence that another needs to count
LEADING = 0.005  # s by which the measured positions may be ahead of the command


def identify(times: ArrayLike, commanded: ArrayLike, measured: ArrayLike, joint_names: Sequence[str]) -> Array:
    """A row of lag, spread and noise for each joint."""
    seconds = _checked_times(times)
    commands = finite("commanded", commanded, len(seconds), -1)
    positions = finite("measured", measured, *commands.shape)
    names = list(joint_names) or [f"joint {column}" for column in range(commands.shape[1])]
    if not 0 < len(names) == commands.shape[1]:
        raise _refusal(f"the recording has {commands.shape[1]} joints, and there are {len(names)} names")
    for name, values in (("commanded", commands), ("measured", positions)):
        if np.abs(values).max() > FURTHEST:
            raise _refusal(f"{name} must be in rad or m, but it reaches {np.abs(values).max():.3g}")
    commands = np.unwrap(commands, axis=0)
    errors = (positions - commands + np.pi) % (2 * np.pi) - np.pi  # some drivers wrap their angles
    positions = commands + _without_glitches(errors)
    fits = [fit_lag(seconds, *joint) for joint in zip(commands.T, positions.T, strict=True)]

    faults: dict[str, list[str]] = {}
    for name, fit, command, position in zip(names, fits, commands.T, positions.T, strict=True):
        if fault := _fault(fit, command, position):
            faults.setdefault(fault, []).append(name)
    if faults:
        raise _refusal("; ".join(fault.format(", ".join(joints)) for fault, joints in faults.items()))
    return np.array([(fit.lag, _spread(fit), _noise(fit)) for fit in fits])


def _checked_times(times: ArrayLike) -> Array:
    seconds = finite("times", times, -1)
    if not FEWEST_SAMPLES <= len(seconds) <= MOST_SAMPLES:
        raise _refusal(f"a recording has {FEWEST_SAMPLES} to {MOST_SAMPLES} samples, not {len(seconds)}")
    steps = np.diff(seconds)
    if steps.min() < 0:
        raise _refusal(f"times must not fall, as they do after {seconds[steps.argmin()]:.15g} s")
    if not 0 < (usual := np.median(steps)) <= LONGEST_INTERVAL:
        raise _refusal(f"times must be in seconds and rise, at 10 Hz or more, but most steps are {usual:.3g}")
    return seconds - seconds[0]


def _without_glitches(errors: Array) -> Array:
    """A single reading that is far from both its neighbours is not where the joint was."""
    padded = np.pad(errors, [(1, 1), (0, 0)], mode="edge")
    smooth = np.median([padded[:-2], errors, padded[2:]], axis=0)
    usual = np.quantile(np.abs(np.diff(errors, axis=0)), 0.9, axis=0)
    return np.where(np.abs(errors - smooth) > GLITCH * usual, smooth, errors)


def _fault(fit: LagFit, command: Array, position: Array) -> str | None:
    """With a place for the joints' names."""
    if np.ptp(command) < LEAST_TRAVEL or not len(fit.times):
        return f"too little motion of {{}}: record each joint as it moves by over {LEAST_TRAVEL:g} rad, and stops"
    if np.ptp(position) < np.ptp(command) / 4 or fit.lag > 0.99 * LONGEST_LAG or _noise(fit) > MOST_NOISE:
        return "the measured positions of {} do not follow the command: are they the same joint's, in rad?"
    if _lag_changes(fit, np.zeros(len(fit.times), int))[0] + fit.lag < -LEADING - fit.doubt:
        return "the measured positions of {} are ahead of the command: are the columns swapped?"
    if not fit.is_sure(MOST_SPREAD):
        return "too little motion of {} to tell the lag from noise: record faster moves, with their starts and stops"
    return None


def _spread(fit: LagFit) -> float:
    varying = np.abs(_lag_changes(fit, (fit.times // PART))).max()
    return float(np.clip((varying + SIGMAS * fit.doubt) / fit.lag, LEAST_SPREAD, MOST_SPREAD))


def _lag_changes(fit: LagFit, labels: Array) -> Array:
    """The change of lag that each telling part of the samples asks for."""
    _, parts = np.unique(labels, return_inverse=True)
    evidence, pull = np.bincount(parts, fit.slopes**2), np.bincount(parts, -fit.slopes * fit.residuals)
    telling = evidence >= TELLING * evidence.max()
    return pull[telling] / evidence[telling]


def _noise(fit: LagFit) -> float:
    """The errors' standard deviation, or more if the band would not hold them, as with an offset."""
    return max(float(fit.errors.std()), fit.noise_beyond(_spread(fit)))


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)
