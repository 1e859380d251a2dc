"""A controller that accepts, rejects and interpolates as joint_trajectory_controller does with its default settings."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tempopt_ros.errors import Array
from tempopt_ros.trajectory import State, Trajectory

PERIOD = 1_000_000  # ns
_FLOAT_EPSILON = float(np.finfo(np.float32).eps)


class Point(NamedTuple):
    time: int  # ns from the start
    positions: Sequence[float]
    velocities: Sequence[float] = ()
    accelerations: Sequence[float] = ()
    effort: Sequence[float] = ()


class Message(NamedTuple):
    stamp: int  # ns; 0 starts it in the next cycle
    joint_names: Sequence[str]
    points: Sequence[Point]


class SimulatedController:
    def __init__(self, joint_names: tuple[str, ...], posture: Array) -> None:
        self.joint_names = joint_names
        self.speed_scaling = 1.0
        self.time = 0  # ns along the trajectory
        self.hold(posture)
        self.reference = self._step.at(0.0)

    @property
    def finished(self) -> bool:
        return self._stamp is None and self.time >= self._points[-1].time

    def hold(self, posture: Array) -> None:
        """Drop the trajectory and stop dead, as on a cancel."""
        self._points = [Point(0, list(posture))]
        self._stamp: int | None = None  # of a message that has not been sampled yet
        self.time = self._next = 0
        self._choose_step()

    def receive(self, message: Message, now: int) -> str | None:
        """Take a message in place of the old one, or say why not."""
        if reason := self._objection(message, now):
            return reason
        order = [list(message.joint_names).index(name) for name in self.joint_names]
        self._points = [
            Point(time, *([row[i] for i in order] if len(row) else () for row in rows))
            for time, *rows in message.points
        ]
        self._stamp = message.stamp
        return None

    def update(self, now: int, position: Array, velocity: Array) -> State:
        """One control cycle, given the measured state."""
        if self._stamp is not None:
            self.time, self._stamp, self._next = now - (self._stamp or now), None, 0
            if self.time < self._points[0].time:  # lead in from the measured state
                self._points.insert(0, Point(self.time, list(position), list(velocity), [0.0] * len(position)))
            self._choose_step()
        else:
            self.time += round(PERIOD * self.speed_scaling)
            if self._next < len(self._points) and self.time >= self._points[self._next].time:
                self._choose_step()
        self.reference = self._step.at((self.time - self._step_start) * 1e-9)
        return self.reference

    def _choose_step(self) -> None:
        points = self._points
        while self._next < len(points) and points[self._next].time <= self.time:
            self._next += 1
        first = points[self._next - 1]
        if self._next == len(points):
            first = Point(first.time, first.positions)
            second = first._replace(time=first.time + PERIOD)
        else:
            second = points[self._next]
        self._step_start, self._step = first.time, _step(self.joint_names, first, second)

    def _objection(self, message: Message, now: int) -> str | None:
        stamp, names, points = message
        count = len(self.joint_names)
        if sorted(names) != sorted(self.joint_names):
            return f"its joints are not {', '.join(self.joint_names)}"
        if not points:
            return "it has no points"
        if any(abs(velocity) > _FLOAT_EPSILON for velocity in points[-1].velocities):
            return "its last velocity is not zero"
        if stamp and stamp + points[-1].time < now:
            return "it ends in the past"
        if any(second.time <= first.time for first, second in pairwise(points)):
            return "its times do not rise strictly"
        for _, positions, *rates, effort in points:
            if len(positions) != count or any(len(rate) not in (0, count) for rate in rates):
                return f"a point does not have {count} values"
            if len(effort):
                return "it has efforts"
            if not np.isfinite([*positions, *rates[0], *rates[1]]).all():
                return "it is not finite, which a real controller would pass on to the arm"
        return None


def _step(joint_names: tuple[str, ...], first: Point, second: Point) -> Trajectory:
    """The line, cubic or quintic through what both points give. Each is a quintic with the right end values."""
    h = (second.time - first.time) * 1e-9
    q = np.array([first.positions, second.positions], dtype=float)
    slope = (q[1] - q[0]) / h
    v, a = np.array([slope, slope]), np.zeros_like(q)
    if len(first.velocities) and len(second.velocities):
        v = np.array([first.velocities, second.velocities], dtype=float)
        a = np.array([6 * slope - 4 * v[0] - 2 * v[1], 2 * v[0] + 4 * v[1] - 6 * slope]) / h
        if len(first.accelerations) and len(second.accelerations):
            a = np.array([first.accelerations, second.accelerations], dtype=float)
    return Trajectory(joint_names, np.array([0.0, h]), q, v, a)
