"""Fits the controller's pace along our messages to recent joint states.

The model is an arm with a first-order lag behind a controller at a steady pace:

    position + lag × velocity = message(time + rate × t)

The pace that was believed so far stands unless another fits much better, so a bad reading does not move it. The
lag could explain any offset at a steady speed. So it is fitted only while the arm sets off, when it is known how long
the controller has run, or to a long window in which the speed changes.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.execution.messages import Message, Pace
from tempopt_ros.execution.readings import Readings, wrapped

WINDOW = 0.06  # s of readings that are fitted, if that many hold SAMPLES
LONGEST_WINDOW = 0.25  # s
SAMPLES = 6  # enough that three unknowns cannot fit the noise of one joint
FEWEST_SAMPLES = 3  # that show whether a pace is steady
MUCH_BETTER = 3.0  # the factor by which a fit must lower the error to be preferred
EXACT = 1e-10  # rad of error that are only rounding
NOISELESS = 1e-7  # rad; an error that only a simulated arm comes within
NOISE_SHARE = 0.25  # of rest_noise: an error below it is no reason to change the pace of a real arm
TRAVEL_SHARE = 0.1  # of a window's travel by which a real arm may stray from the model
LAG_SPREAD = 0.015  # s by which one joint's lag may differ from the fitted one
SHORTEST_LAG = 0.01  # s; an arm that is later than this is taken to lag, and else its message to have been late
SLOWER = 0.7  # of its planned speed, below which an arm may be halting
USUAL_LAG = 0.03  # s, to start a fit from: at 0, a lag and a delay cannot be told apart
LONG_LAG = 0.09  # s, to start another from, as a fit does not find its way from one to the other
ITERATIONS = 12
BOLD_ITERATIONS = 3  # in which the error need not fall
LONGEST_STEP = 0.05  # s that one iteration may move the time or the lag
TIME, RATE, LAG = np.eye(3)  # directions in which a fit may change a Pace


class Window(NamedTuple):
    times: Array  # s before the newest reading, so 0 or less
    positions: Array
    velocities: Array

    @property
    def travel(self) -> Array:
        return np.ptp(self.positions, axis=0)

    @property
    def span(self) -> float:
        return float(-self.times[0])

    @property
    def telling(self) -> bool:
        """Whether it is long enough to show a steady pace."""
        return len(self.times) >= FEWEST_SAMPLES and self.span >= WINDOW / 2


class Schedule(NamedTuple):
    """When a motion from rest is expected to have begun."""

    origin: float  # its first time on the timeline
    running: float  # s since then

    def pace(self, rate: float, lag: float) -> Pace:
        """That of a controller which began on time and has kept one rate."""
        return Pace(self.origin, rate, lag).after(self.running)

    @property
    def faster(self) -> Array:
        """The direction in which that pace changes with the rate."""
        return RATE + self.running * TIME


class Bounds(NamedTuple):
    """What is known of the pace before the fit."""

    latest: float  # the time now if the controller had never run slow
    earliest: float = -np.inf  # the time that had been reached,
    reached: float = 0.0  # this many seconds (0 or less) from the newest reading
    schedule: Schedule | None = None  # while the lag is to be fitted too


class Fit(NamedTuple):
    pace: Pace
    error: float

    @property
    def noiseless(self) -> bool:
        return self.error < NOISELESS


def recent(readings: Readings, span: float = WINDOW) -> Window:
    """A few readings, spread over `span` seconds, or over the shortest time that has enough of them."""
    history = list(readings.history)
    times = (np.array([reading.stamp for reading in history]) - history[-1].stamp) * 1e-9
    gaps = np.flatnonzero(np.diff(times) > readings.longest_interval())  # nothing is fitted across one
    first = min(int(np.searchsorted(times, -span + 1e-4)), max(len(history) - SAMPLES, 0))
    first = max(first, min(int(np.searchsorted(times, -LONGEST_WINDOW)), len(history) - FEWEST_SAMPLES))
    first = max([first, 0, *(gaps + 1).tolist()])
    chosen = np.unique(np.linspace(first, len(history) - 1, SAMPLES + 1).round().astype(int))
    positions = np.array([history[index].positions for index in chosen])
    velocities = np.array([history[index].velocities for index in chosen])
    left_at_zero = ~velocities.any(axis=0) & (np.ptp(positions, axis=0) > readings.options.rest_noise)
    if (unknown := np.isnan(velocities) | left_at_zero).any():
        differences = np.gradient(positions, times[chosen], axis=0) if len(chosen) > 1 else np.zeros_like(positions)
        velocities = np.where(unknown, differences, velocities)
    return Window(times[chosen], positions, velocities)


class PaceFit:
    """The fits to one window."""

    def __init__(self, readings: Readings, window: Window, bounds: Bounds) -> None:
        self._options, self._continuous = readings.options, readings.continuous
        self._window, self._bounds = window, bounds

    def best(self, messages: list[Message], believed: Pace) -> tuple[Fit, list[Message]]:
        """The fit of the newest message that no other rules out, and that message after any older that fit alike."""
        playing, fit = messages[-1], self._explain(messages[-1], believed)
        for message in reversed(messages[:-1]):
            if fit.error < EXACT:
                break
            if self._rules_out(other := self._explain(message, believed), fit):
                playing, fit = message, other
        older = messages[: messages.index(playing)]
        alike = [message for message in older if not self._rules_out(fit, self._fit_older(message, fit.pace))]
        return fit, [*alike, playing]

    def with_best_lag(self, message: Message, fit: Fit) -> Fit:
        """A shorter window's fit, unless its lag cannot explain this window and another can."""
        if not self.is_close(fit) or self.is_close(self._fit(message, fit.pace)):
            return fit
        same_lag = self._refine(message, fit.pace, [TIME, RATE])
        others = [self._refine(message, _with_lag(fit.pace, lag), [TIME, RATE]) for lag in (USUAL_LAG, LONG_LAG)]
        nearest = _closest([same_lag, *others]).pace
        any_rate = self._refine(message, nearest, [TIME, RATE, LAG])
        full_rate = self._refine(message, _with_lag(nearest._replace(rate=1.0), LONG_LAG), [TIME, LAG])
        best = any_rate if self._beats(any_rate.error, full_rate.error) else full_rate
        return best if self.is_close(best) and self._beats(best.error, same_lag.error) else fit

    def is_close(self, fit: Fit) -> bool:
        """Whether noise could account for its error. The lag brings in that of the velocities."""
        options = self._options
        return fit.error <= NOISE_SHARE * math.hypot(options.rest_noise, fit.pace.lag * options.rest_speed)

    def is_steady(self, message: Message, pace: Pace) -> bool:
        return self._window.telling and bool(self._agreeing(message, pace).all())

    def keeps_pace(self, message: Message, pace: Pace) -> bool:
        """Whether the arm still follows a message, though some joints are stuck or one is misread."""
        moving, agreeing = self._moving(), self._agreeing(message, pace)
        astray = int((moving & ~agreeing).sum())
        return self._window.telling and astray <= 1 and int((moving & agreeing).sum()) > astray

    def heads_along(self, message: Message, pace: Pace) -> bool:
        """Whether the arm moves, and every joint that does goes the message's way, however badly it keeps up."""
        times, positions, _ = self._window
        first, last = message.at(pace.time + pace.rate * (times[[0, -1]] - pace.lag)).position
        same_way = (positions[-1] - positions[0]) * (last - first) > 0
        return self._window.telling and bool(self._moving().any() and same_way[self._moving()].all())

    def is_slower(self, message: Message, pace: Pace) -> bool | None:
        """Whether the arm is much slower than it should be; None where it should be at rest."""
        planned = pace.rate * message.at(pace.time - pace.rate * pace.lag).velocity
        if np.abs(planned).max() < self._options.rest_speed:
            return None
        return bool(self._window.velocities[-1] @ planned < SLOWER * (planned @ planned))

    def _fit_older(self, message: Message, pace: Pace) -> Fit:
        """At a newer message's pace, or paused where the arm rests: the newer one may have been lost in a pause."""
        same_pace = self._fit(message, pace)
        if self._moving().any() and not pace.paused:
            return same_pace
        paused = self._projected(message, pace)._replace(rate=0.0)
        return _closest([same_pace, self._refine(message, paused, [TIME])])

    def _rules_out(self, fit: Fit, other: Fit) -> bool:
        """Whether one message's fit shows that another is not playing. The noise of a resting arm shows nothing."""
        return self._beats(fit.error, other.error) and (fit.noiseless or bool(self._moving().any()))

    def _moving(self) -> NDArray[np.bool_]:
        return self._window.travel > self._options.rest_noise

    def _agreeing(self, message: Message, pace: Pace) -> NDArray[np.bool_]:
        """For each joint, whether it moves as the model does. A constant offset does not count."""
        drift, speeding_up = np.ptp(self._residuals(message, pace), axis=1)
        return drift <= self._options.rest_noise + TRAVEL_SHARE * self._window.travel + LAG_SPREAD * speeding_up

    def _beats(self, error: float, other: float) -> bool:
        noise = EXACT if error < NOISELESS else NOISE_SHARE * self._options.rest_noise
        return other > max(MUCH_BETTER * error, noise)

    def _explain(self, message: Message, believed: Pace) -> Fit:
        """The simplest change of pace that fits about as well as any."""
        unchanged = self._fit(message, believed)
        if unchanged.error < EXACT:
            return unchanged
        projected = self._projected(message, believed)
        lagging = _with_lag(projected._replace(rate=1.0), max(believed.lag, USUAL_LAG))
        starts = [(believed, [TIME, RATE]), (projected, [TIME, RATE])]
        if schedule := self._bounds.schedule:
            starts = [
                (believed, [TIME, RATE, LAG]),
                (projected, [TIME, RATE, LAG]),
                (lagging, [TIME, LAG]),
                (schedule.pace(1.0, believed.lag), [schedule.faster, LAG]),
            ]
        best = _closest(self._refine(message, *start) for start in starts)
        if best.error > self._options.path_tolerance or not self._beats(best.error, unchanged.error):
            return unchanged
        simpler = (self._refine(message, *change) for change in self._changes(believed, best.pace, lagging))
        return next((fit for fit in simpler if not self._beats(best.error, fit.error)), best)

    def _changes(self, believed: Pace, best: Pace, lagging: Pace) -> Iterator[tuple[Pace, list[Array]]]:
        """Paces to start from and the directions to fit them in, the most usual first."""
        if schedule := self._bounds.schedule:
            on_time = schedule.pace(1.0, 0.0)
            if on_time.time - best.time + best.lag < SHORTEST_LAG:
                yield on_time, [TIME]  # the message was a little late
            yield schedule.pace(1.0, believed.lag), [LAG]  # the arm lags
            yield Pace(best.time, 0.0, believed.lag), [TIME]  # the controller has paused
            yield lagging, [TIME, LAG]  # it began late, and the arm lags
            yield schedule.pace(1.0, believed.lag), [schedule.faster, LAG]  # it is slow
        for rate in dict.fromkeys((0.0, believed.rate, 1.0)):
            yield Pace(best.time, rate, believed.lag), [TIME]
        yield best._replace(lag=believed.lag), [TIME, RATE]

    def _projected(self, message: Message, believed: Pace) -> Pace:
        """A guess from the newest reading alone."""
        position, velocity = self._window.positions[-1], self._window.velocities[-1]
        span = self._bounds.earliest, self._bounds.latest
        time = message.nearest(position + believed.lag * velocity, self._continuous, believed.time, span)
        planned = message.at(time).velocity
        return Pace(time, float(velocity @ planned / (planned @ planned + 1e-18)), believed.lag)

    def _refine(self, message: Message, start: Pace, directions: list[Array]) -> Fit:
        """Gauss-Newton on the pace, along some directions."""
        pace, best = self._bounded(start), Fit(start, np.inf)
        for iteration in range(ITERATIONS):
            residuals, planned = self._residuals(message, pace)
            error = _size(residuals)
            stalled = error > 0.9 * best.error and (iteration > BOLD_ITERATIONS or error < 1.1 * best.error)
            converged = stalled or error < EXACT / MUCH_BETTER**2
            if error < best.error:
                best = Fit(pace, error)
            if converged:
                break
            slopes = np.array([planned, planned * self._window.times[:, None], -self._window.velocities])
            jacobian = (directions @ slopes.reshape(3, -1)).T
            step = np.linalg.lstsq(jacobian, -residuals.ravel(), rcond=1e-6)[0] @ directions
            step /= max(1.0, abs(step @ TIME) / LONGEST_STEP, abs(step @ LAG) / LONGEST_STEP)
            pace = self._bounded(Pace(*(pace + step).tolist()))
        return best

    def _bounded(self, pace: Pace) -> Pace:
        bounds, rate = self._bounds, min(max(pace.rate, 0.0), 1.0)
        earliest = bounds.earliest - rate * max(bounds.reached, self._window.times[0])
        time = min(max(pace.time, earliest), bounds.latest)
        return Pace(time, rate, min(max(pace.lag, 0.0), self._options.max_lag))

    def _fit(self, message: Message, pace: Pace) -> Fit:
        return Fit(pace, _size(self._residuals(message, pace)[0]))

    def _residuals(self, message: Message, pace: Pace) -> tuple[Array, Array]:
        """The model's error at each reading, and the message's velocity there."""
        times, positions, velocities = self._window
        planned = message.at(pace.time + pace.rate * times)
        return wrapped(planned.position - positions - pace.lag * velocities, self._continuous), planned.velocity


def _closest(fits: Iterable[Fit]) -> Fit:
    return min(fits, key=lambda fit: fit.error)


def _with_lag(pace: Pace, lag: float) -> Pace:
    """The pace that puts an arm with another lag in the same place."""
    return pace.after(lag - pace.lag)._replace(lag=lag)


def _size(residuals: Array) -> float:
    """The root mean square, over the readings, of the distance between postures."""
    return float(np.sqrt(np.vdot(residuals, residuals) / len(residuals)))
