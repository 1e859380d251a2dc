"""How a message runs along a task's trajectory, which a stop, a restart or the speed override do at their own rates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import Touch, Trajectory


@dataclass(frozen=True, eq=False)
class Course:
    """The leg's time at some of the message's own times. Between those it is taken to run evenly."""

    leg: Trajectory  # the way to the next halt of the task, at full speed
    start: float  # the task's time at which the leg begins
    times: Array
    leg_times: Array
    rate: float = 1.0  # at which the message runs along the leg,
    steady: float = 0.0  # from this time of its own on
    parting: float = np.inf  # the task's time from which the leg stops short, as an action on the move may fail

    @classmethod
    def even(cls, leg: Trajectory, start: float, rate: float = 1.0) -> Self:
        span = np.array([0.0, leg.duration])
        return cls(leg, start, span / rate, span, rate)

    def at(self, time: float) -> float:
        """The leg's time."""
        return float(np.interp(time, self.times, self.leg_times))

    def task_time(self, time: float) -> float:
        return min(self.start + self.at(time), self.parting)

    def delayed(self, seconds: float) -> Self:
        return replace(self, times=self.times + seconds, steady=self.steady + seconds)

    def forked(self, origin: float, fork: float, times: Array, leg_times: Array) -> Self:
        """That of a message which repeats this one from `origin` to `fork`, and counts `times` from there."""
        repeated = np.append(origin, self.times[(origin < self.times) & (self.times < fork)])
        return replace(
            self,
            times=np.append(repeated, fork + times) - origin,
            leg_times=np.append(np.interp(repeated, self.times, self.leg_times), leg_times),
        )

    def with_touches(self, trajectory: Trajectory) -> Trajectory:
        """The message's trajectory, with what may be touched on the part of the leg that it covers."""
        first, last = self.leg_times[[0, -1]]
        touches = [touch for touch in self.leg.touches if touch.begin <= last and touch.end >= first]
        return replace(trajectory, touches=tuple(self._retimed(touch, trajectory.duration) for touch in touches))

    def _retimed(self, touch: Touch, duration: float) -> Touch:
        begin, end = np.interp([touch.begin, touch.end], self.leg_times, self.times).round(9).tolist()
        first, last = self.leg_times[[0, -1]]
        return touch._replace(begin=0.0 if touch.begin <= first else begin, end=duration if touch.end >= last else end)
