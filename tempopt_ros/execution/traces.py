"""What one controller commanded and its joints did during a motion, and the lags that this shows."""

from collections import deque
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.execution.channel import Channel
from tempopt_ros.execution.messages import Certainty, Message, Pace
from tempopt_ros.execution.readings import wrapped
from tempopt_ros.model.lag_fit import FEWEST_SAMPLES, LEAST_TRAVEL, USUAL_LAG, LagFit, Response, fit_lag, fit_lags

SPACING = 0.015  # s between samples, at least
MOST_SAMPLES = 1000  # the newest are kept, which bounds the work of a fit
SPAN = 0.035  # s over which errors and speeds are averaged, at least,
LONGEST_SPAN = 0.15  # and at most, as a longer one holds a gap
AGREEMENT = 0.15  # share within which two spans must show one lag; that of a joint which is held back keeps growing
STALLED = 0.25  # of the travel that its lag predicts, below which a joint is being held


class Sample(NamedTuple):
    time: float  # s on the controller's clock, from the first
    commanded: Array
    measured: Array
    pace: Pace
    message: Message | None  # that the command is inferred from, if the controller publishes no state
    known: bool  # whether the command can be relied on


class Trace:
    """It goes on across new goals, and ends with the arm's arrival or any stop."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self._rest_noise = channel, channel.readings.options.rest_noise
        self._samples: deque[Sample] = deque(maxlen=MOST_SAMPLES)
        self._first_stamp = channel.playback.stamp
        self._disturbed = False  # by a pause of the controller, or a jump of its clock

    def extend(self) -> bool:
        """Add the readings that have come, and tell whether there were any."""
        playback, before = self.channel.playback, self._samples[-1] if self._samples else None
        if before and self._time(playback.stamp) < before.time:
            self._samples.clear()
            self._disturbed = True
        if playback.has_state:
            self._add_controller_state()
        else:
            self._add_joint_states()
        return bool(self._samples) and self._samples[-1] is not before

    def _time(self, stamp: int) -> float:
        return (stamp - self._first_stamp) * 1e-9

    def _is_due(self, stamp: int) -> bool:
        return self._time(stamp) >= (self._samples[-1].time + SPACING if self._samples else 0.0)

    def _add_controller_state(self) -> None:
        playback, state = self.channel.playback, self.channel.readings.controller
        if state and self._is_due(state.stamp):
            paused = bool(state.velocity.any()) and playback.pace.paused and playback.certainty is Certainty.SEEN
            self._disturbed |= paused
            time = self._time(state.stamp)
            self._samples.append(Sample(time, state.reference, state.measured, playback.pace, None, not paused))

    def _add_joint_states(self) -> None:
        playback, readings = self.channel.playback, self.channel.readings
        known = playback.certainty in (Certainty.SEEN, Certainty.RECKONED) and not playback.pace.paused
        fresh = list(takewhile(lambda reading: self._is_due(reading.stamp), reversed(readings.history)))
        for stamp, _, positions, _ in reversed(fresh):
            if self._is_due(stamp):
                pace = playback.pace.after((stamp - playback.stamp) * 1e-9)
                commanded = playback.current.at(pace.time).position
                measured = commanded + wrapped(positions - commanded, readings.continuous)
                self._samples.append(Sample(self._time(stamp), commanded, measured, pace, playback.current, known))

    def lags_beyond(self, lags: Array, allowance: Array) -> Array:
        """The present lag of each joint that is clearly later than `lags` and an error of `allowance`, or else 0."""
        newer = self._span(0)
        older = self._span(len(newer) - 1) if newer else []
        if not older:
            return np.zeros_like(lags)
        errors, speeds = np.swapaxes([_means(older), _means(newer)], 0, 1)
        late = (errors * np.sign(speeds) - allowance > lags * np.abs(speeds)).all(axis=0)
        shown = np.divide(errors, speeds, out=np.zeros_like(errors), where=late)
        steady = np.ptp(shown, axis=0) <= AGREEMENT * shown.max(axis=0)
        return np.where(steady, shown.max(axis=0), 0.0)

    @property
    def is_evidence(self) -> bool:
        return not self._disturbed and len(self._samples) >= FEWEST_SAMPLES

    def fit(self) -> dict[int, LagFit]:
        """On a worker, once it has ended: the joints that moved, by their columns, unless one was held back."""
        message = self._samples[-1].message
        samples = [sample for sample in self._samples if sample.message is message]
        times, commanded, measured = (np.array(column) for column in islice(zip(*samples, strict=True), 3))
        moved = np.flatnonzero(np.ptp(commanded, axis=0) >= LEAST_TRAVEL)
        if len(samples) < FEWEST_SAMPLES or not len(moved):
            return {}
        if message is None:
            fits = [fit_lag(times, commanded[:, joint], measured[:, joint]) for joint in moved]
        elif Response(times).has_gap:
            return {}  # the lag could not be told from the timing
        else:
            fits = _fit_with_timing(message, times, measured[:, moved], moved, [sample.pace for sample in samples])
            if any(len(fit.times) and fit.residuals.std() > self._rest_noise / 2 for fit in fits):
                return {}  # the controller did not keep one pace
        positions = (np.interp(fit.times, times, measured[:, joint]) for fit, joint in zip(fits, moved, strict=True))
        if any(map(self._stalled, fits, positions)):
            return {}
        return {self.channel.columns[joint]: fit for joint, fit in zip(moved, fits, strict=True)}

    def _span(self, skipped: int) -> list[Sample]:
        """The fewest known samples that cover a span, newest first, before some that are skipped. It may be empty."""
        span: list[Sample] = []
        for sample in islice(reversed(self._samples), skipped, None):
            span.append(sample)
            seconds = span[0].time - sample.time
            if not sample.known or seconds > LONGEST_SPAN:
                break
            if seconds >= SPAN:
                return span
        return []

    def _stalled(self, fit: LagFit, positions: Array) -> bool:
        later = np.searchsorted(fit.times, fit.times + SPAN).clip(max=len(positions) - 1)
        modelled = positions - fit.errors
        travel, expected = np.abs(positions[later] - positions), np.abs(modelled[later] - modelled)
        return bool((travel + self._rest_noise < STALLED * expected).any())


def _means(span: list[Sample]) -> tuple[Array, Array]:
    """Each joint's error and speed. With a first-order lag, the one is the lag times the other."""
    times, errors = np.array([sample.time for sample in span]), np.array([q - p for _, q, p, *_ in span])
    seconds = times[-1] - times[0]
    return np.diff(times) @ (errors[1:] + errors[:-1]) / 2 / seconds, (span[-1].measured - span[0].measured) / seconds


def _fit_with_timing(
    message: Message, times: Array, measured: Array, joints: Indices, paces: list[Pace]
) -> list[LagFit]:
    """The controller's time in the middle and its rate are fitted too, since a late start looks much like a lag."""
    offsets = times - times.mean()
    reached, rates, lags = np.transpose(paces)
    rate = np.median(rates)
    middle = np.median(reached + rate * (USUAL_LAG - lags - offsets))

    def command(timing: Array) -> Array:
        return message.at(timing[0] + timing[1] * offsets).position[:, joints]

    return fit_lags(times, command, measured, [middle, rate])
