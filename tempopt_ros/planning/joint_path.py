"""A contour in joint space, and how fast the arm can go along it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.follow import ContourRule
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.limits import Limits

SUBDIVISIONS = 3  # of the way from one posture to the next, at which the limits are looked at
CREEP = 1e-3  # m for each unit of place, added to the distance so that it rises where the tool only turns
TO_SPARE = 1.5  # times the speed that is asked for; with that in hand, no better path is looked for
FAR_TOO_FAST = 2.0  # times the estimate of the highest speed: the optimiser's use of the tolerances gains less
TINY = 1e-12


class Bottleneck(NamedTuple):
    speed: float  # about the highest that can be held
    place: float
    cause: str


class JointPath:
    """A spline through `postures`, at those `places` on the rule's contour.

    Its parameter is the tool's distance if there is a speed to hold, and else the place. `pace` is the most that the
    tool may go in a second.
    """

    def __init__(
        self, rule: ContourRule, places: Array, postures: Array, limits: Limits, dynamics: Dynamics | None, pace: float
    ) -> None:
        from scipy.interpolate import CubicSpline  # slow to import

        contour = rule.contour
        self.rule = rule
        self.postures = postures
        self.is_clear = True  # until a contact is found on it
        distances = contour.at(contour.distances, places)
        parameters = np.maximum(np.diff(distances), CREEP * np.diff(places)) if rule.speed else np.diff(places)
        parameters = np.r_[0, parameters.cumsum()]
        self.curve = CubicSpline(parameters, postures)
        indices = np.arange(SUBDIVISIONS * (len(places) - 1) + 1) / SUBDIVISIONS
        self.grid, self.places = (np.interp(indices, np.arange(len(places)), each) for each in (parameters, places))
        q, slope, bend, twist = (self.curve(self.grid, order) for order in range(4))

        # Shares of each limit that are used at unit speed along the path, and for a unit change of that speed.
        velocity, acceleration, jerk = limits.rates
        self._by_speed = {
            "velocity": np.abs(slope) / velocity,
            "acceleration": np.sqrt(np.abs(bend) / acceleration),
            "jerk": np.cbrt(np.abs(twist) / jerk),
        }
        by_change = np.abs(slope) / acceleration
        if dynamics is not None:
            still = np.zeros_like(q)
            weight = dynamics.torques(q, still, still)
            spare = np.maximum(limits.usable_torque - np.abs(weight), TINY)
            moving = np.abs(dynamics.torques(q, slope, bend) - weight) / spare  # grows with the speed's square
            viscous = limits.damping * np.abs(slope) / spare  # and this with the speed
            self._by_speed["torque"] = viscous / 2 + np.sqrt(viscous**2 / 4 + moving)
            by_change = np.maximum(by_change, np.abs(dynamics.torques(q, still, slope) - weight) / spare)
        self.top_speeds = 1 / (np.hstack(list(self._by_speed.values())).max(axis=1) + TINY)
        self.top_accelerations = 1 / (by_change.max(axis=1) + TINY)
        self.jerk_time = float((acceleration / jerk).max())
        tool_rates = np.gradient(contour.at(contour.distances, self.places), self.grid)
        self.top_speeds = np.minimum(self.top_speeds, pace / (tool_rates + TINY))

    @property
    def least_time(self) -> float:
        """Roughly, and without the run-up. Where the speed cannot be held, the whole path is taken to be slow."""
        if self.rule.speed:
            return float(self.grid[-1] / min(self.rule.speed, self.bottleneck.speed))
        return float((np.diff(self.grid) / np.maximum(self.top_speeds[1:], self.top_speeds[:-1])).sum())

    @property
    def has_speed_to_spare(self) -> bool:
        return bool(self.rule.speed and self.bottleneck.speed > TO_SPARE * self.rule.speed)

    @property
    def is_far_too_fast(self) -> bool:
        return bool(self.rule.speed and self.rule.speed > FAR_TOO_FAST * self.bottleneck.speed)

    @cached_property
    def bottleneck(self) -> Bottleneck:
        """Of a path with a speed to hold."""
        worst = np.where(self.rule.is_held(self.places), self.top_speeds, np.inf).argmin()
        speed = float(self.top_speeds[worst])
        kind = max(self._by_speed, key=lambda each: self._by_speed[each][worst].max())
        shares = speed * self._by_speed[kind][worst]
        joint = self.rule.joint_names[shares.argmax()]
        cause = f"the {kind} limit of {joint}" if np.isclose(shares.max(), 1) else "max_tool_speed"
        found = [Bottleneck(speed, self.places[worst], cause)]
        for end, name in (0, "run-up"), (-1, "run-down"):
            reached = self.rule.speed_after_run_up(self.top_accelerations[end])
            found.append(Bottleneck(reached, self.places[end], f"its short {name}"))
        return min(found)
