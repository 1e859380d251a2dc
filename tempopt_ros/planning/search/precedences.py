"""Which items of an AnyOrder must come before which, learnt from the refusals of orders that do not work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tempopt_ros.collision.overlaps import LIGHT
from tempopt_ros.collision.world import World
from tempopt_ros.errors import PlanningError
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.search.beam import find_routes
from tempopt_ros.planning.search.visits import INTERRUPTIONS, after
from tempopt_ros.problem import Node, Problem, segments_in


class Failure(NamedTuple):
    item: int
    done: tuple[int, ...]  # the items before it
    refusal: PlanningError


def failures(
    problem: Problem, items: Sequence[Sequence[Node]], order: Sequence[int], budget: Budget
) -> Iterator[Failure]:
    """Search for the postures of each item in turn, and leave out those that have none."""
    done: list[int] = []
    for item in order:
        try:
            problem = after(problem, find_routes(replace(problem, steps=tuple(items[item])), budget)[0])
            done.append(item)
        except PlanningError as refusal:
            if refusal.code in INTERRUPTIONS:
                raise
            yield Failure(item, tuple(done), refusal)


class Precedences:
    """From the outset, an object is picked before the one that it rests on."""

    def __init__(self, world: World, items: Sequence[Sequence[Node]]) -> None:
        self.pairs: list[tuple[int, int]] = []  # of an item and one that must come after it
        self.movers: dict[str, list[int]] = {}  # the items that grip or release each object
        self._successors: list[list[int]] = [[] for _ in items]
        pickers: dict[str, int] = {}
        for index, item in enumerate(items):
            for segment in segments_in(item):
                if segment.action and not segment.is_marker:
                    self.movers.setdefault(segment.action.name, []).append(index)
                    if segment.does("grip") and segment.action.name in world.objects:
                        pickers.setdefault(segment.action.name, index)
        for upper, lower in _stacked(world, list(pickers)):
            self._add(pickers[upper], pickers[lower])

    def learn(self, failure: Failure) -> bool:
        """Swap an item with one that moves the object in its way, unless that contradicts what is known."""
        item, done, refusal = failure
        blamed = [other for name in refusal.involved for other in self.movers.get(name, ())]
        return any(self._add(item, other) if other in done else self._add(other, item) for other in blamed)

    def learn_from_motion(self, order: Sequence[int], refusal: PlanningError) -> bool:
        """The same for a whole motion, if it was refused because a held object touched something."""
        carriers = self.movers.get(refusal.involved[0], []) if len(refusal.involved) > 1 else []
        return any(self.learn(Failure(item, tuple(order[: order.index(item)]), refusal)) for item in carriers[:1])

    def _add(self, earlier: int, later: int) -> bool:
        if (earlier, later) in self.pairs or self._leads_to(later, earlier):
            return False
        self.pairs.append((earlier, later))
        self._successors[earlier].append(later)
        return True

    def _leads_to(self, first: int, last: int) -> bool:
        """Whether an item is another, or must come before it."""
        reached, newest = {first}, {first}
        while newest := {later for item in newest for later in self._successors[item]} - reached:
            reached |= newest
        return last in reached


def _stacked(world: World, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each of some objects with one that it rests on: they meet at one height, and one has its middle in line."""
    if len(names) < 2:
        return
    lows, highs = np.array([world.bounds(name) for name in names]).swapaxes(0, 1)
    middles = (lows + highs) / 2
    is_over = ((lows < middles[:, None]) & (middles[:, None] < highs))[:, :, :2].all(axis=2)
    meets = (np.abs(lows[:, None, 2] - highs[:, 2]) <= LIGHT) & (middles[:, None, 2] > middles[:, 2])
    for upper, lower in np.argwhere(meets & (is_over | is_over.T)):
        yield names[upper], names[lower]
