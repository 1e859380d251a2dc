"""Where the arm has been in the last seconds, for measurements that arrive late."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError

_SPACING = 5_000_000  # ns between entries, at least
_ENTRIES = 2000  # which makes 10 s or more
_AHEAD = 100_000_000  # ns by which a stamp may be newer than the newest entry


class Entry(NamedTuple):
    stamp: int  # ns
    posture: tuple[float, ...]
    other_joints: Mapping[str, float]


class PostureLog:
    def __init__(self) -> None:
        self._entries: deque[Entry] = deque(maxlen=_ENTRIES)

    @property
    def newest(self) -> int:
        """The last stamp, or 0."""
        return self._entries[-1].stamp if self._entries else 0

    def add(self, stamp: int, posture: Sequence[float], other_joints: Mapping[str, float]) -> None:
        if stamp < self.newest:  # the clock has been reset
            self._entries.clear()
        if not self._entries or stamp - self.newest >= _SPACING:
            self._entries.append(Entry(stamp, tuple(posture), other_joints))

    def around(self, stamp: int, offsets: Array) -> tuple[Array, Mapping[str, float]]:
        """The posture at each offset, in seconds, from a stamp, and the joints outside the chain at the stamp."""
        entries = self._entries
        if not entries:
            raise PlanningError(Code.STALE_STATE, "no joint states have come")
        if not entries[0].stamp <= stamp <= self.newest + _AHEAD:
            known = f"joint states are known only from {entries[0].stamp * 1e-9:.2f} to {self.newest * 1e-9:.2f} s"
            raise PlanningError(Code.STALE_STATE, f"it is stamped {stamp * 1e-9:.2f} s, but {known}; check the clocks")
        times = np.array([entry.stamp - stamp for entry in entries]) * 1e-9
        places = np.interp(offsets, times, np.arange(len(times)))
        before, after = (
            np.array([entries[int(place)].posture for place in side(places)]) for side in (np.floor, np.ceil)
        )
        return before + (places % 1)[:, None] * (after - before), entries[int(np.abs(times).argmin())].other_joints
