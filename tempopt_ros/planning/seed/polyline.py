"""The straight lines through a motion's corners and goals, roughly timed."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.seed.timing import CORNER, PASS, REST, arrival_times, time_lines
from tempopt_ros.problem import runs_of


class TimedPolyline:
    """Leg i ends at `waypoints[ends[i]]` at `arrivals[i]`, if the joints use `derating` of their acceleration."""

    def __init__(self, legs: Sequence[Leg], derating: float = 1.0) -> None:
        points = [legs[0].posture]
        kinds = [REST]
        ends = [0]
        rates = []
        for leg in legs[1:]:
            corners = () if leg.corners is None else leg.corners
            points += [*corners, leg.posture]
            kinds += [CORNER] * len(corners) + [REST if leg.rest else PASS]
            rates += [leg.limits.rates] * (len(corners) + 1)
            ends.append(len(points) - 1)
        self._legs = legs
        self.waypoints = np.array(points)
        self.ends = np.array(ends)
        self.spans = self.waypoints[1:] - self.waypoints[:-1]
        self.rates = np.array(rates)  # the limits on each line
        self.leg_rates = self.rates.take(self.ends[:-1], axis=0)
        self.least_times = np.zeros(len(self.spans))  # that the rules allow for each line
        for rule, first, end in runs_of(leg.rules for leg in legs[1:]):
            own = self.least_times[ends[first] : ends[end]]
            np.maximum(own, rule.least_times(self.waypoints[ends[first] : ends[end] + 1]), out=own)
        derated = self.rates if derating == 1 else self.rates * [[1], [derating], [1]]
        self.kinds = np.array(kinds)
        self.profile = time_lines(self.waypoints, self.kinds, derated, self.least_times)
        self.arrivals = arrival_times(self.profile, self.kinds, self.ends)
        self.leg_durations = self.arrivals[1:] - self.arrivals[:-1]

    def gentle_times(self, time_cost: float) -> Array:
        """The duration of each leg, from rest to rest, at which its effort balances the price of time.

        For a cubic over a distance that takes torque τ at unit acceleration, that is (18 (τ / limit)² / time_cost)^¼.
        """
        states = _unit_pushes(self.waypoints, self.ends)
        torques = np.zeros(states.shape[1:])
        for arm, first, end in runs_of([leg.segment.arm] for leg in self._legs[1:]):
            if (dynamics := arm.dynamics(gravity=False)) is not None:
                torques[first:end] = dynamics.torques(states[0, first:end], states[1, first:end], states[2, first:end])
        return _gentle_times(states, torques, self._legs[1].limits.torque, self.leg_rates, time_cost)


@kernel
def _unit_pushes(waypoints: Array, ends: Indices) -> Array:
    """q, v and a, (3, legs, joints), of an arm that stands in the middle of each leg and accelerates by its span."""
    states = np.zeros((3, len(ends) - 1, waypoints.shape[1]))
    for i in range(len(ends) - 1):
        for j in range(waypoints.shape[1]):
            states[2, i, j] = waypoints[ends[i + 1], j] - waypoints[ends[i], j]
            states[0, i, j] = waypoints[ends[i], j] + states[2, i, j] / 2
    return states


@kernel
def _gentle_times(states: Array, torques: Array, limits: Array, rates: Array, time_cost: float) -> Array:
    """In a joint without a torque limit, acceleration stands in for the torque."""
    times = np.empty(len(torques))
    for i in range(len(torques)):
        effort = 0.0
        for j in range(len(limits)):
            effort += (states[2, i, j] / rates[i, 1, j] if limits[j] == np.inf else torques[i, j] / limits[j]) ** 2
        times[i] = np.sqrt(np.sqrt(18 / time_cost * effort))
    return times
