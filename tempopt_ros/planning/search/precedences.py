"""Which items of an AnyOrder must come before which, learnt from the refusals of orders that do not work."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from tempopt_ros.errors import PlanningError
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.search.routes import find_routes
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
    def __init__(self, items: Sequence[Sequence[Node]]) -> None:
        self.pairs: list[tuple[int, int]] = []  # of an item and one that must come after it
        self.movers: dict[str, list[int]] = {}  # the items that grip or release each object
        for index, item in enumerate(items):
            for segment in segments_in(item):
                if segment.action and not segment.is_marker:
                    self.movers.setdefault(segment.action.name, []).append(index)

    def learn(self, failure: Failure) -> bool:
        """Swap an item with one that moves the object in its way, unless that contradicts what is known."""
        for other in self._blamed(failure.refusal):
            pair = (failure.item, other) if other in failure.done else (other, failure.item)
            if other != failure.item and pair not in self.pairs and self._allows(pair):
                self.pairs.append(pair)
                return True
        return False

    def _blamed(self, refusal: PlanningError) -> list[int]:
        """Those that move an object which a refusal names, as being touched or as not being where a step needs it."""
        names = "|".join(map(re.escape, sorted(self.movers, key=len, reverse=True)))
        named = re.findall(rf"(?:touches |')({names})(?!\w)", refusal.message)
        return [item for name in named for item in self.movers.get(name, ())]

    def _allows(self, pair: tuple[int, int]) -> bool:
        sorter: TopologicalSorter[int] = TopologicalSorter()
        for earlier, later in *self.pairs, pair:
            sorter.add(later, earlier)
        try:
            sorter.prepare()
        except CycleError:
            return False
        return True
