"""How far along a trajectory the controller is. The clock cannot say, as controllers start late, run slow and pause."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.errors import Array
from tempopt_ros.execution.readings import Reading, wrapped
from tempopt_ros.trajectory import Trajectory

SLACK = 0.1  # s by which an estimate may step back, or run ahead of the clock
_STANDING = 0.2  # s without progress, beyond the latency, after which the controller counts as paused
_FIRST_PROGRESS = 0.005  # s
_RATE_WINDOW = 0.03  # s
_CANDIDATES = 64


@dataclass(eq=False)
class Follower:
    trajectory: Trajectory
    continuous: NDArray[np.bool_]
    latency: float
    reading: Reading  # the last one observed
    advanced: float  # when the progress last rose
    time: float = 0.0  # the progress at that reading
    rate: float = 1.0  # seconds of progress in each second
    elapsed: float = 0.0  # the progress of a controller that had never run slow
    _furthest: float = 0.0
    _window: tuple[float, float] = (0.0, 0.0)  # the seconds and the progress since the rate was last measured

    @property
    def idle(self) -> float:
        """The time for which readings have shown no progress."""
        return self.reading.arrived - self.advanced

    @property
    def standing(self) -> bool:
        return self.idle > _STANDING + self.latency

    @property
    def starting(self) -> bool:
        """Whether it is too early to tell when the controller began, and so to stamp a replacement."""
        return self.time < _FIRST_PROGRESS and not self.standing

    @property
    def posture(self) -> Array:
        return self.trajectory.at(self.time).position

    def time_at(self, now: float) -> float:
        return self.time + self.rate * (now - self.reading.arrived)

    def stamp(self, now: float) -> int:
        """The stamp with which the trajectory, if it were sent again now, would carry on from where it is."""
        lost = (1 - self.rate) * (now - self.reading.arrived)
        return self.reading.stamp + round((lost - self.time) * 1e9)

    def continued(self, trajectory: Trajectory, dropped: float) -> Self:
        """A follower of a trajectory that begins as this one goes on after `dropped` seconds."""
        time = self.time - dropped
        return replace(self, trajectory=trajectory, time=time, elapsed=time, _furthest=time)

    def observe(self, reading: Reading, noise: float) -> None:
        waited = reading.arrived - self.reading.arrived
        if waited <= 0:
            return
        stamped = (reading.stamp - self.reading.stamp) * 1e-9
        step = stamped if 0 < stamped < 100 * waited + SLACK else waited  # clocks jump, stand still and run backwards
        self.elapsed += max(step, waited)
        latest = min(self.elapsed + SLACK, self.trajectory.duration)
        earliest = min(max(self.time - SLACK, 0.0), latest)
        told = reading.progress and earliest <= reading.progress <= self.elapsed + SLACK
        guess = min(reading.progress if told else self.time + step * max(self.rate, 0.05), latest)
        if reading.command is None:
            time = self._project(reading.positions, noise, guess, earliest, latest)
        else:
            time = self._project(reading.command, 1e-6, guess, earliest, latest)

        if self.time >= _FIRST_PROGRESS and time < self.trajectory.duration:  # the wait for the start is no slowness
            seconds, progress = self._window = self._window[0] + step, self._window[1] + time - self.time
            if seconds >= _RATE_WINDOW:
                self.rate = 1.0 if progress > 0.95 * seconds else max(progress / seconds, 0.0)
                self._window = (0.0, 0.0)
        if time > self._furthest + 1e-4:
            self._furthest, self.advanced = time, reading.arrived
        self.time, self.reading = time, reading

    def _project(self, posture: Array, noise: float, guess: float, earliest: float, latest: float) -> float:
        """The time at which the trajectory is nearest to a posture. Where paths cross or rest, the guess decides."""
        times = np.append(np.linspace(earliest, latest, _CANDIDATES), guess)
        positions, velocities, _ = self.trajectory.at(times)
        distances = np.linalg.norm(wrapped(positions - posture, self.continuous), axis=1)
        spacing = (latest - earliest) / (_CANDIDATES - 1)
        plausible = times[distances <= distances.min() + noise + spacing * np.linalg.norm(velocities, axis=1)]
        time = float(plausible[np.abs(plausible - guess).argmin()])
        for _ in range(20):  # Gauss-Newton, which is slow only where the arm is
            position, velocity, _ = self.trajectory.at(time)
            change = float(wrapped(posture - position, self.continuous) @ velocity / (velocity @ velocity + 1e-12))
            time = min(max(time + min(max(change, -0.02), 0.02), earliest), latest)
            if abs(change) < 1e-10:
                break
        return time
