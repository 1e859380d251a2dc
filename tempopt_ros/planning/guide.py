"""The straight segments through a motion's corners and goals, roughly timed."""

import numpy as np

from tempopt_ros.errors import Array
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.seed import CORNER, PASS, REST, arrival_times, time_path
from tempopt_ros.planning.stretches import Stretch
from tempopt_ros.robot.kinematics import tip_motion

_ALONG = np.linspace(0, 1, 5)[:, None]


class Guide:
    """Stretch i ends at `waypoints[stops[i]]` at `arrivals[i]`, if the joints use `derating` of their acceleration."""

    def __init__(self, request: Request, stretches: list[Stretch], derating: float = 1.0) -> None:
        points, kinds, stops = [stretches[0].posture], [REST], [0]
        for stretch in stretches[1:]:
            corners = () if stretch.corners is None else stretch.corners
            points += [*corners, stretch.posture]
            kinds += [CORNER] * len(corners) + [REST if stretch.rest else PASS]
            stops.append(len(points) - 1)
        self.waypoints, self.stops, halts = np.array(points), np.array(stops), np.array(kinds)
        self.spans = self.waypoints[1:] - self.waypoints[:-1]
        self.tool_times = self._tool_times(request)
        rates = request.rates if derating == 1 else request.rates * [[1], [derating], [1]]
        self.profile = time_path(self.waypoints, halts, rates, self.tool_times)
        self.arrivals = arrival_times(self.profile, halts, self.stops)

    def _tool_times(self, request: Request) -> Array:
        """The least time for each segment at the tool's speed limit."""
        if request.options.max_tool_speed is None:
            return np.zeros(len(self.spans))
        postures = self.waypoints[:-1, None] + self.spans[:, None] * _ALONG
        tips, _ = tip_motion(request.robot.kinematics, postures.reshape(-1, postures.shape[2]))
        chords = np.diff(tips[:, :, 3].reshape(-1, len(_ALONG), 3), axis=1)
        return np.linalg.norm(chords, axis=2).sum(axis=1) / request.options.max_tool_speed

    def leisurely_times(self, request: Request) -> Array:
        """The duration of each stretch, from rest to rest, at which its effort balances the price of time."""
        ends, limits = self.waypoints[self.stops], request.limits
        spans = ends[1:] - ends[:-1]
        pushes = spans * np.isinf(limits.torque) / limits.acceleration
        if request.weightless is not None:
            pushes += request.weightless.torques(ends[:-1] + spans / 2, np.zeros_like(spans), spans) / limits.torque
        return (18 / request.settings.time_cost * (pushes * pushes).sum(axis=1)) ** 0.25
