"""A controller that accepts, rejects, interpolates and aborts as joint_trajectory_controller does by default."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import State, Trajectory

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
    """`reference` is the point of the trajectory that it has reached. The drives get `output`, one period ahead."""

    def __init__(self, joint_names: tuple[str, ...], posture: Array, period: int = PERIOD) -> None:
        self.joint_names, self.period = joint_names, period
        self.speed_scaling = 1.0
        self.default_tolerance = 0.0  # the path error beyond which it aborts; 0 checks nothing
        self.goal_tolerances = np.zeros(len(joint_names))  # of the last goal: 0 keeps the default, -1 erases it
        self.active = True
        self.time = 0  # ns along the trajectory
        self.aborted = False  # whether it gave up the last trajectory for its path tolerance
        self.reference = self.output = State(posture, np.zeros_like(posture), np.zeros_like(posture))
        self._curve = _curve(joint_names, [Point(0, list(posture))])
        self._end = 0
        self._waiting: tuple[int, list[Point]] | None = None  # a stamp and points that have not been sampled yet

    @property
    def finished(self) -> bool:
        """Whether the output will not change without a new message."""
        return not self.active or (self._waiting is None and self.time + self.period >= self._end)

    def hold(self, posture: Array) -> None:
        """Drop the trajectory and stop dead, as on a cancel."""
        self._waiting = 0, [Point(0, list(posture))]

    def set_active(self, active: bool) -> None:
        """An inactive controller takes no messages and leaves its output as it is. It comes back holding that."""
        if self.active and not active:
            self.hold(self.output.position)
        self.active = active

    def receive(self, message: Message, now: int) -> str | None:
        """Take a message in place of the old one, or say why not."""
        if reason := self._objection(message, now):
            return reason
        order = [list(message.joint_names).index(name) for name in self.joint_names]
        points = [
            Point(time, *([row[i] for i in order] if len(row) else () for row in rows))
            for time, *rows in message.points
        ]
        self._waiting, self.aborted = (message.stamp, points), False
        return None

    def update(self, now: int, position: Array, velocity: Array) -> State:
        """One control cycle, given the measured state. It returns the reference."""
        if not self.active:
            return self.reference
        if self._waiting:
            (stamp, points), self._waiting = self._waiting, None
            self.time = now - (stamp or now)  # whatever the speed scaling
            if self.time < points[0].time:  # lead in from the measured state
                points = [Point(self.time, list(position), list(velocity), [0.0] * len(position)), *points]
            self._curve, self._end = _curve(self.joint_names, points), points[-1].time
        else:
            self.time += round(self.period * self.speed_scaling)
        q, v, a = self._curve.at([self.time * 1e-9, (self.time + self.period) * 1e-9])
        self.reference = State(q[0], v[0], a[0])
        if not self.finished and self._strays(position):
            self.hold(position)
            self.aborted = True
        else:
            self.output = State(q[1], v[1], a[1])
        return self.reference

    def _strays(self, position: Array) -> bool:
        if not (self.default_tolerance or self.goal_tolerances.any()):
            return False
        tolerances = np.where(self.goal_tolerances, self.goal_tolerances, self.default_tolerance)
        return bool(((tolerances > 0) & (np.abs(self.reference.position - position) > tolerances)).any())

    def _objection(self, message: Message, now: int) -> str | None:
        stamp, names, points = message
        count = len(self.joint_names)
        if not self.active:
            return "the controller is not active"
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
        if not np.isfinite([value for point in points for row in point[1:4] for value in row]).all():
            return "it is not finite, which a real controller would pass on to the arm"
        return None


def _curve(joint_names: tuple[str, ...], points: list[Point]) -> Trajectory:
    """In each step, the line, cubic or quintic through what both its points give, and then a hold.

    All three are quintics with the right end values, so each step gets its own pair of knots.
    """
    still = np.zeros(len(joint_names))
    times = np.array([point.time for point in points]) * 1e-9
    q = np.array([point.positions for point in points], dtype=float)
    v, has_v = _filled([point.velocities for point in points], still)
    a, has_a = _filled([point.accelerations for point in points], still)
    cubic = has_v[:-1] & has_v[1:]
    quintic = cubic & has_a[:-1] & has_a[1:]
    h = np.diff(times)[:, None]
    slope = np.diff(q, axis=0) / h
    v0, v1 = np.where(cubic, v[:-1], slope), np.where(cubic, v[1:], slope)
    a0 = np.where(quintic, a[:-1], (6 * slope - 4 * v0 - 2 * v1) / h)
    a1 = np.where(quintic, a[1:], (2 * v0 + 4 * v1 - 6 * slope) / h)
    return Trajectory(
        joint_names,
        _paired(times[:-1], times[1:], times[-1]),
        _paired(q[:-1], q[1:], q[-1]),
        _paired(v0, v1, still),
        _paired(a0, a1, still),
    )


def _filled(rows: list[Sequence[float]], blank: Array) -> tuple[Array, NDArray[np.bool_]]:
    """The rows with blanks for those that are empty, and a column that says which are given."""
    given = np.array([len(row) > 0 for row in rows])
    return np.array([row if len(row) else blank for row in rows], dtype=float), given[:, None]


def _paired(begins: Array, ends: Array, last: Array) -> Array:
    return np.concatenate([np.stack([begins, ends], axis=1).reshape(-1, *last.shape), last[None]])
