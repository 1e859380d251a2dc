"""The orders of an AnyOrder whose items move. When each is in reach matters far more than the ways between them."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import PlanningError
from tempopt_ros.planning.moving_goals import velocity_of
from tempopt_ros.planning.result import Passage
from tempopt_ros.planning.search.meetings import time_in_reach
from tempopt_ros.problem import Node, copy_with, segments_in


class ByArrival:
    """In place of an `Ordering`: first to leave first, then first to come first, then with two neighbours exchanged."""

    def __init__(self, items: Sequence[Sequence[Node]]) -> None:
        by_entering, by_leaving = np.argsort([_in_reach(item) for item in items], axis=0, kind="stable").T.tolist()
        swaps = ([*by_leaving[:i], *by_leaving[i : i + 2][::-1], *by_leaving[i + 2 :]] for i in range(len(items) - 1))
        self.order, *self._others = dict.fromkeys(map(tuple, (by_leaving, by_entering, *swaps)))
        self.postures: dict[int, Array] = {}

    def mend(self, latest: PlanningError) -> None:
        """A refusal teaches nothing here."""

    def advance(self, passages: Sequence[Passage] | None) -> bool:
        if not self._others:
            return False
        self.order = self._others.pop(0)
        return True


def _in_reach(item: Sequence[Node]) -> tuple[float, float]:
    """The scene's times between which its first moving target is. One that has none always is."""
    for segment in segments_in(item):
        if (velocity := velocity_of(segment)) is not None:
            held = segment.link if segment.link in segment.cell.robot.links else None  # not yet in the hand
            return time_in_reach(copy_with(segment, velocity=velocity, link=held))
    return -np.inf, np.inf
