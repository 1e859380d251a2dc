"""The orders of one AnyOrder that are worth planning, best first, as plans and refusals correct the rough timing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.errors import PlanningError
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.result import Passage
from tempopt_ros.planning.search.precedences import Precedences, failures
from tempopt_ros.planning.search.tours import (
    DRAWS,
    Ranking,
    anneal,
    approach_times,
    items_of,
    nearest_first,
    soonest_due_first,
)
from tempopt_ros.planning.search.visits import has_spare_joints, neighbouring, routes_of, standing, way_along
from tempopt_ros.problem import Node, Problem, segments_in

MOST_ROUTES = 12  # through one item from the start
ALL_WAYS = 1000  # of all items, from which on they have fewer
MOST_SEEDS, ALL_SEEDS = 24, 400  # from which more postures are sought for one item, and for all
FEW_ITEMS = 12  # up to which the search is thorough, as one misplaced item of so few costs much
MOST_MOVES, MOVES_AT_ONCE = 60_000, 5000  # of one annealing, and between its looks at the clock
RESTARTS = 4  # of a thorough search
RANKED = 16  # orders that a search keeps
# Of the best order's estimate, up to which another is planned too: usually, and if the optimiser can vary the postures.
RIVAL_SHARE, LOOSE_RIVAL_SHARE = 1.02, 1.08
DETOUR_SHARE = 1.25  # of a move's time from rest to rest, beyond which something has been in its way
IMPOSSIBLE = 1e4  # s of delay for a move that has failed
MOST_IMPOSSIBLE = 3  # moves to one item that fail, before the item is blamed


class _Schedule(NamedTuple):
    """Of an annealing. The temperatures and the tolerance are those of `anneal`."""

    moves: int  # for each pair of items
    hot: float
    cold: float
    tolerance: float


THOROUGH, QUICK = _Schedule(40, 0.3, 0.01, 1.5), _Schedule(12, 0.09, 0.01, 0.1)


class Ordering:
    """Items count from 0 here, and from 1 in a tour, where 0 is the start."""

    def __init__(
        self, problem: Problem, items: Sequence[Sequence[Node]], ahead: Sequence[Node], elapsed: float, budget: Budget
    ) -> None:
        """The problem starts where the items do, after about `elapsed` seconds. `ahead` are the steps after them."""
        self._problem, self._steps, self._budget = problem, items, budget
        self._precedences = Precedences((problem.before.cell if problem.before else problem.cell).world, items)
        self._is_thorough = len(items) <= FEW_ITEMS
        start = [standing(problem, problem.start.position, elapsed)]
        self._legs = self._visits([*items, ahead] if ahead else items)
        if not self._legs[-1]:  # no posture is known for what follows
            del self._legs[len(items) :]
        self._items = items_of([start, *(list(map(way_along, own)) or start for own in self._legs)], len(items))
        self._planned: dict[tuple[int, ...], float] = {}  # the estimate of each order that has been
        self._cost = np.inf  # the estimate of the present order
        self._search()
        if len({item for movers in self._precedences.movers.values() for item in movers}) > 1:
            self.mend()

    @property
    def order(self) -> tuple[int, ...]:
        return self._order_of(self._tour)

    @property
    def postures(self) -> dict[int, Array]:
        """By its number, the posture that the present order counts on for each single pose that has a choice."""
        items, chosen = self._items, {}
        for way, item in zip(self._tour[1:], items.owners[self._tour[1:]], strict=True):
            if own := self._legs[item - 1]:
                leg, *others = own[way - items.first_ways[item]]
                if not others and has_spare_joints(leg):
                    chosen[leg.segment.source.number] = leg.posture
        return chosen

    def mend(self, latest: PlanningError | None = None) -> PlanningError | None:
        """Go on to an order in which each item has postures, or else return why there seems to be none.

        `latest` is the refusal of a whole motion in the present order.
        """
        if latest and self._precedences.learn_from_motion(self.order, latest):
            self._search()
        while found := list(failures(self._problem, self._steps, self.order, self._budget)):
            learnt = [self._precedences.learn(failure) for failure in found]
            if not any(learnt):
                item, done, refusal = found[0]
                delays = self._items.delays[:, item + 1]
                origin = done[-1] + 1 if done else 0
                if delays[origin] >= IMPOSSIBLE or (delays >= IMPOSSIBLE).sum() >= MOST_IMPOSSIBLE:
                    return refusal
                delays[origin] = IMPOSSIBLE
            self._search()
        return None

    def advance(self, passages: Sequence[Passage] | None) -> bool:
        """Learn from the motion in the present order, if it has one, and go on to the next that may be quicker."""
        self._planned[self.order] = self._cost if passages else np.inf
        if passages and self._learn_delays(passages):
            self._planned[self.order] = np.inf
            self._search()
        limit = min(self._planned.values()) * (LOOSE_RIVAL_SHARE if self.postures else RIVAL_SHARE)
        for cost, tour in sorted(zip(self._ranking.costs, self._ranking.tours, strict=True), key=lambda each: each[0]):
            if cost < limit and self._order_of(tour) not in self._planned:
                self._cost, self._tour = cost, tour
                return True
        return False

    def _order_of(self, tour: Indices) -> tuple[int, ...]:
        return tuple((self._items.owners[tour[1 : len(self._steps) + 1]] - 1).tolist())

    def _visits(self, items: Sequence[Sequence[Node]]) -> list[list[Sequence[Leg]]]:
        """The legs of each way to visit each item. A single pose also gets postures near those of the others."""
        room = max(ALL_WAYS // len(items), 1)
        visits: list[list[Sequence[Leg]]] = [
            [route.legs for route in routes_of(self._problem, item, self._budget)[: min(room, MOST_ROUTES)]]
            for item in items
        ]
        known = np.array([legs[0].posture for own in visits for legs in own])
        seeds = np.random.default_rng(0).permutation(known)[: min(room, MOST_SEEDS, ALL_SEEDS // len(items))]
        for own in visits:
            self._budget.check("searching for postures")
            if own and len(own[0]) == 1:
                own += [[leg] for leg in neighbouring(own[0][0], [legs[0].posture for legs in own], seeds)]
        return visits

    def _search(self) -> None:
        self._items = self._items._replace(precedences=np.array(self._precedences.pairs, int).reshape(-1, 2) + 1)
        items, count = self._items, len(self._steps)
        origins = range(len(items.owners) if self._is_thorough else 1)
        starts = sorted((nearest_first(items, origin) for origin in origins), key=lambda start: start[0])
        tours = list({tour.tobytes(): tour for _, tour in starts}.values())[:RESTARTS]
        ranking = Ranking(np.zeros((RANKED, len(tours[0])), int), np.full(RANKED, np.inf))
        schedule = THOROUGH if self._is_thorough else QUICK
        moves = min(schedule.moves * count**2, MOST_MOVES)
        temperatures = np.geomspace(schedule.hot, schedule.cold, moves)
        has_deadline = np.isfinite(items.waypoints.windows[:, 1]).any()  # which may be worth any detour
        tolerance = np.inf if has_deadline else schedule.tolerance
        if has_deadline:
            tours.append(soonest_due_first(items, tours[0]))
        random = np.random.default_rng(0)
        for tour in tours:
            for part in np.array_split(temperatures, moves // MOVES_AT_ONCE + 1):
                self._budget.check("searching for an order")
                anneal(items, tour, part, random.random((len(part), DRAWS)), tolerance, ranking)
        self._ranking = ranking
        self._cost, self._tour = ranking.costs.min(), ranking.tours[ranking.costs.argmin()]

    def _learn_delays(self, passages: Sequence[Passage]) -> bool:
        """Note the moves between items that took much longer than was thought. True if there were any."""
        owners = {
            segment.source.number: item for item, steps in enumerate(self._steps, 1) for segment in segments_in(steps)
        }
        tour, delays, learnt = self._tour, self._items.delays, False
        expected = dict(zip(self._items.owners[tour].tolist(), approach_times(self._items, tour), strict=True))
        origin, departure = 0, 0.0
        for passage in passages:
            item = owners.get(passage.segment.source.number, 0)
            time, waits = passage.arrival - departure, passage.segment.goal.window[0] > 0
            if item not in (0, origin) and not waits and time > DETOUR_SHARE * expected[item] + delays[origin, item]:
                delays[origin, item] = time - expected[item]
                delays[item, origin] = max(delays[item, origin], delays[origin, item])
                learnt = True
            origin, departure = item, passage.departure
        return learnt
