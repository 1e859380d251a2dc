"""Many variants of one list of legs, roughly timed, and which of them keep clear of the things that move."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.traffic import REST
from tempopt_ros.compiled import kernel
from tempopt_ros.planning.legs import Leg, is_timed, schedule
from tempopt_ros.planning.seed.initial_guess import TURNING_ROUND
from tempopt_ros.planning.seed.moving_start import FADING, MovingStart
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.planning.seed.timing import END, arrival_times, smooth_states, time_lines
from tempopt_ros.problem import Problem, runs_of

PACE = 1.08  # times the rough timing, which is about what the optimiser achieves; a slower guess would miss chances
STRIDE = 0.15  # rad that a joint moves between samples, on average
PASSING = 0.1  # m that an obstacle does
MAX_SAMPLES = 1000  # in a leg or a rest
ROUNDING = 0.06  # s over which corners are rounded


class Samples(NamedTuple):
    """The same places in each variant."""

    legs: Indices  # counted without the start
    shares: Array  # of that leg
    waited: Array  # s after its end

    def part(self, places: slice | NDArray) -> "Samples":
        return Samples(self.legs[places], self.shares[places], self.waited[places])


class Timelines:
    """Each variant has its own `waypoints` in place of the polyline's, and takes `least` seconds for each leg."""

    def __init__(self, problem: Problem, legs: Sequence[Leg], polyline: TimedPolyline, waypoints: Array, least: Array):
        self._problem, self._legs, self._ends, self.waypoints = problem, legs, polyline.ends, waypoints
        self._profiles, self._rough = _timed(
            waypoints, polyline.kinds, polyline.rates, polyline.least_times, self._ends
        )
        self.spans = np.maximum(PACE * np.diff(self._rough), least)
        self._start = MovingStart(problem, legs[1].limits) if problem.starts_moving else None
        if self._start:
            self.spans[:, 0] = np.maximum(self.spans[:, 0], TURNING_ROUND * self._start.braking_time)
        if is_timed(legs):
            self.spans = np.array([schedule(legs, each) for each in self.spans])
        self._rests = np.array([leg.dwell for leg in legs[1:]])
        self.arrivals = np.cumsum(self.spans + np.append(legs[0].dwell, self._rests[:-1]), axis=1)
        self._rests[-1] += REST
        self.is_punctual = (self.arrivals <= PACE * np.array([leg.latest for leg in legs[1:]])).all(axis=1)

    def samples(self, variants: Indices, first: int, last: int) -> Samples:
        """Enough for those variants, in the legs between two indices, and in the rest after each."""
        own = slice(first - 1, last)
        spans, rests = self.spans[variants, own].max(axis=0), self._rests[own]
        end = self._problem.start_time + self.arrivals[variants, last - 1].max() + rests[-1]
        fleets = {traffic.fleet for leg in self._legs[first : last + 1] if (traffic := leg.segment.world.traffic)}
        rate = max((fleet.top_speed(self._problem.start_time, end) for fleet in fleets), default=0.0) / PASSING
        lines = np.abs(np.diff(self.waypoints[variants], axis=1)).max(axis=2)
        travels = np.add.reduceat(lines, self._ends[:-1], axis=1)[:, own].max(axis=0)
        needs = np.column_stack([np.maximum(travels / STRIDE, rate * spans + 1), rate * rests + (rests > 0)]).ravel()
        counts = np.ceil(np.minimum(needs, MAX_SAMPLES)).astype(int)
        parts = np.arange(len(counts)).repeat(counts)
        shares = (np.arange(1, len(parts) + 1) - (counts.cumsum() - counts)[parts]) / counts[parts]
        legs, is_rest = parts // 2, parts % 2 == 1
        return Samples(legs + first - 1, np.where(is_rest, 1.0, shares), is_rest * shares * rests[legs])

    def times(self, variants: Indices, samples: Samples) -> Array:
        places = variants[:, None], samples.legs
        return self.arrivals[places] - (1 - samples.shares) * self.spans[places] + samples.waited

    def postures(self, variants: Indices, samples: Samples, times: Array) -> Array:
        rough = self._rough[variants]
        rough = (1 - samples.shares) * rough[:, samples.legs] + samples.shares * rough[:, samples.legs + 1]
        postures = _postures(self.waypoints[variants], self._profiles[variants], np.ascontiguousarray(rough))
        if self._start:
            fading = np.minimum(FADING * self._start.braking_time, self.spans[variants, :1])
            gone = np.minimum(times / fading, 1.0)
            postures += (fading * gone * (1 - gone) ** 4)[..., None] * self._problem.start.velocity
        return postures

    def blocked(self, variants: Indices, samples: Samples, margin: float) -> NDArray[np.bool_]:
        """Whether each variant is within `margin` of something at each sample."""
        times = self.times(variants, samples)
        postures, blocked = self.postures(variants, samples, times), np.zeros(times.shape, bool)
        for traffic, first, end in runs_of(filter(None, [leg.segment.world.traffic]) for leg in self._legs[1:]):
            own = slice(*samples.legs.searchsorted((first, end)))
            if own.start < own.stop:
                flat = np.ascontiguousarray(postures[:, own]).reshape(-1, postures.shape[2])
                distances, _ = traffic.clearances(flat, self._problem.start_time + times[:, own].ravel(), margin)
                blocked[:, own] = (distances.min(axis=1) < margin).reshape(len(variants), -1)
        return blocked


@kernel
def _timed(waypoints: Array, kinds: Indices, rates: Array, least_times: Array, ends: Indices) -> tuple[Array, Array]:
    profiles, arrivals = np.empty((len(waypoints), len(rates), END + 1)), np.empty((len(waypoints), len(ends)))
    for variant in range(len(waypoints)):
        profile = time_lines(waypoints[variant], kinds, rates, least_times)
        for index, arrival in enumerate(arrival_times(profile, kinds, ends)):
            arrivals[variant, index] = arrival
        for line, column in np.ndindex(profile.shape):
            profiles[variant, line, column] = profile[line, column]
    return profiles, arrivals


@kernel
def _postures(waypoints: Array, profiles: Array, times: Array) -> Array:
    postures, widths = np.empty((*times.shape, waypoints.shape[2])), np.full(times.shape[1], ROUNDING)
    for variant in range(len(times)):
        states = smooth_states(waypoints[variant], profiles[variant], times[variant], widths)
        for sample, joint in np.ndindex(postures.shape[1:]):
            postures[variant, sample, joint] = states[sample, 0, joint]
    return postures
