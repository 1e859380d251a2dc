"""The straight lines through a motion's corners and goals, roughly timed."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array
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
        self.leg_rates = self.rates[self.ends[:-1]]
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
        postures = self.waypoints[self.ends]
        spans = postures[1:] - postures[:-1]
        torque_limits = self._legs[1].limits.torque
        efforts = spans * np.isinf(torque_limits) / self.leg_rates[:, 1]  # acceleration stands in for torque
        for arm, first, end in runs_of([leg.segment.arm] for leg in self._legs[1:]):
            if (dynamics := arm.dynamics(gravity=False)) is not None:
                own = spans[first:end]
                efforts[first:end] += dynamics.torques(postures[first:end] + own / 2, 0 * own, own) / torque_limits
        return (18 / time_cost * (efforts * efforts).sum(axis=1)) ** 0.25
