"""The scene's clock, by which targets and obstacles move, and where a command stands on it."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

SKEW_MEMORY = 0.5  # s of readings, of which the one that came quickest shows the skew


class Timing(NamedTuple):
    """The command is at `time` on its timeline at the scene's time `when`, and goes on at `rate`."""

    time: float
    when: float
    rate: float = 1.0

    def when_at(self, time: float) -> float:
        return self.when + (time - self.time) / self.rate


class SceneClock:
    """Seconds since it was made, as those since 1970 would leave a position too few digits.

    `read` gives the nanoseconds with which goals and objects are stamped.
    """

    def __init__(self, read: Callable[[], int]) -> None:
        self._read, self._epoch = read, read()
        self._delays: deque[tuple[float, float]] = deque()  # of readings: when each was heard, and its seeming age then
        self._skew = 0.0  # s by which the controller's clock is behind

    def __call__(self) -> float:
        return self.time_of(self._read())

    def time_of(self, stamp: int) -> float:
        return (stamp - self._epoch) * 1e-9

    def stamp_of(self, time: float) -> int:
        return self._epoch + round(time * 1e9)

    def hear_controller(self, stamp: int, age: float, latency: float) -> None:
        """Take note of a reading that arrived `age` seconds ago. Clocks that agree within `latency` count as one."""
        now, delays = self(), self._delays
        delay = now - age - self.time_of(stamp)
        while delays and not (delays[-1][1] < delay and delays[-1][0] <= now):
            delays.pop()
        delays.append((now, delay))
        while delays[0][0] < now - SKEW_MEMORY:
            delays.popleft()
        self._skew = delays[0][1] if abs(delays[0][1]) > latency else 0.0

    def time_of_controller(self, stamp: int) -> float:
        return self.time_of(stamp) + self._skew

    def stamp_for_controller(self, time: float) -> int:
        return self.stamp_of(time - self._skew)
