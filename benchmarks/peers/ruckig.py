"""Ruckig: the quickest jerk-limited joint move, which knows no torque, position limit or obstacle."""

from itertools import pairwise

import ruckig
from numpy.typing import ArrayLike

from benchmarks.peers import Arm


class Ruckig:
    def __init__(self, arm: Arm) -> None:
        joints = len(arm.velocity)
        self._solver, self._request = ruckig.Ruckig(joints), ruckig.InputParameter(joints)
        self._request.max_velocity = arm.velocity
        self._request.max_acceleration = arm.acceleration
        self._request.max_jerk = arm.jerk
        self._rest = [0.0] * joints

    def move(
        self,
        start: ArrayLike,
        goal: ArrayLike,
        velocity: ArrayLike | None = None,
        acceleration: ArrayLike | None = None,
    ) -> ruckig.Trajectory:
        request, trajectory = self._request, ruckig.Trajectory(len(self._rest))
        request.current_position, request.target_position = start, goal
        request.current_velocity = self._rest if velocity is None else velocity
        request.current_acceleration = self._rest if acceleration is None else acceleration
        self._solver.calculate(request, trajectory)
        return trajectory

    def stop_at_each(self, points: ArrayLike) -> float:
        """The duration through the points. Never use `intermediate_positions`: they are sent to a web service."""
        return sum(self.move(start, goal).duration for start, goal in pairwise(points))
