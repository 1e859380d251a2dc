"""The order in which the items of each AnyOrder are taken: the few that look quickest are planned in full."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.steps import Shift
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.latest_start import with_latest_start
from tempopt_ros.planning.moving_goals import velocity_of, with_motion
from tempopt_ros.planning.result import Passage
from tempopt_ros.planning.search.arrivals import ByArrival
from tempopt_ros.planning.search.ordering import Ordering
from tempopt_ros.planning.search.visits import INTERRUPTIONS, after, routes_of
from tempopt_ros.problem import Alternatives, Node, Problem, Segment, Unordered, has_unordered, segments_in

MOST_TRIALS = 12  # orders of one AnyOrder that are planned
TRIAL_SEGMENTS = 96  # in those together, at most. In a long motion, the errors of the estimates cancel out
RETRIES = 3  # other orders that are planned after the first has been refused

Solution = tuple[Trajectory, list[Passage]]
Solver = Callable[[Problem, Budget], Solution]


def solve_in_any_order(problem: Problem, budget: Budget, solve: Solver) -> Solution:
    """The quickest motion found by `solve`, which takes a problem with nothing left unordered."""
    return _Orders(problem, budget, solve).best() if has_unordered(problem.steps) else solve(problem, budget)


class _Choice(NamedTuple):
    order: Sequence[int]
    postures: dict[int, Array]  # to try first, by the number of the segment


class _Orders:
    """An AnyOrder within an item of another is settled by its estimates alone. The others are varied in turn."""

    def __init__(self, problem: Problem, budget: Budget, solve: Solver) -> None:
        self._problem, self._budget, self._solve = problem, budget, solve
        self._orderings: dict[int, Ordering | ByArrival] = {}  # by the id of their node
        self._choices: dict[int, _Choice] = {}
        self._items: dict[int, list[tuple[Node, ...]]] = {}  # with nothing in them left unordered
        self._best: Solution | None = None
        self._refusals: list[PlanningError] = []
        self._refused: dict[tuple, PlanningError] = {}  # by the orders, where no postures came with them
        self._prepare(problem, problem.steps, (), 0.0)
        self._first_choices = dict(self._choices)

    def best(self) -> Solution:
        try:
            if self._find_any():
                self._improve()
            else:
                self._try({key: _Choice(range(len(items)), {}) for key, items in self._items.items()})  # as written
        except PlanningError as refusal:
            if refusal.code != Code.TIMEOUT or self._best is None:
                raise
            trajectory, passages = self._best
            note = "the timeout cut the search for a quicker order short"
            return replace(trajectory, notes=(*trajectory.notes, note)), passages
        if self._best is None:
            cause = self._refusals[0]
            if (first := self._in_order(self._first_choices)).has_moving_target:
                cause = with_latest_start(cause, first, self._budget, self._solve)
            raise PlanningError(cause.code, f"no order was found that works: {cause}", cause.involved)
        return self._best

    def _find_any(self) -> bool:
        for _ in range(RETRIES + 1):
            tried = {key: _choice(ordering) for key, ordering in self._orderings.items()}
            if self._try(tried):
                return True
            for key, ordering in self._orderings.items():
                if cause := ordering.mend(self._refusals[-1]):
                    self._refusals.insert(0, cause)
                    return False
                if ordering.order == tried[key].order:
                    ordering.advance(None)
        return False

    def _improve(self) -> None:
        """Plan the next best orders, and at last the best one with the postures that it would get if it were given."""
        assert self._best
        trials = min(TRIAL_SEGMENTS // len(self._best[1]), MOST_TRIALS)
        for key, ordering in self._orderings.items():
            passages: list[Passage] | None = self._best[1]
            for _ in range(trials - 1):
                if not ordering.advance(passages):
                    break
                passages = self._try({key: _choice(ordering)})
            if trials > 1 and self._choices[key].postures:
                self._try({key: self._choices[key]._replace(postures={})})

    def _try(self, changes: dict[int, _Choice]) -> list[Passage] | None:
        """Plan with some other choices, and keep them if the motion is the best so far."""
        choices = self._choices | changes
        orders = tuple(tuple(choice.order) for choice in choices.values())
        has_postures = any(choice.postures for choice in choices.values())
        if not has_postures and orders in self._refused:
            self._refusals.append(self._refused[orders])
            return None
        try:
            trajectory, passages = self._solve(self._in_order(choices), self._budget)
        except PlanningError as refusal:
            if refusal.code in INTERRUPTIONS:
                raise
            self._refusals.append(refusal)
            if not has_postures:
                self._refused[orders] = refusal
            return None
        if self._best is None or trajectory.duration < self._best[0].duration:
            self._best, self._choices = (trajectory, passages), choices
        return passages

    def _in_order(self, choices: dict[int, _Choice]) -> Problem:
        steps = tuple(self._ordered(self._problem.steps, choices))
        return replace(self._problem, steps=with_motion(steps, self._problem.settings.tracking))

    def _ordered(self, nodes: Iterable[Node], choices: dict[int, _Choice]) -> Iterator[Node]:
        postures = {number: posture for choice in choices.values() for number, posture in choice.postures.items()}

        def settled(nodes: Iterable[Node]) -> Iterator[Node]:
            for node in nodes:
                if isinstance(node, Segment):
                    hint = postures.get(node.source.number)
                    yield node if hint is None else replace(node, hint=hint)
                elif isinstance(node, Alternatives):
                    yield node._replace(options=tuple(tuple(settled(option)) for option in node.options))
                else:
                    for item in choices[id(node)].order:
                        yield from settled(self._items[id(node)][item])

        return settled(nodes)

    def _prepare(self, problem: Problem, nodes: Sequence[Node], ahead: Sequence[Node], elapsed: float) -> None:
        """Give each AnyOrder its first order, from about where the steps before it end."""
        done = 0
        for index, node in enumerate(nodes):
            if not has_unordered([node]):
                continue
            if index > done and (
                routes := routes_of(problem, tuple(self._ordered(nodes[done:index], self._choices)), self._budget)
            ):
                problem, elapsed = after(problem, routes[0]), elapsed + routes[0].estimate + routes[0].dwells
            done, following = index, (*nodes[index + 1 :], *ahead)
            if isinstance(node, Alternatives):
                for option in node.options:
                    self._prepare(problem, option, following, elapsed)
            elif isinstance(node, Unordered):
                self._prepare_items(problem, node, following, elapsed)

    def _prepare_items(self, problem: Problem, node: Unordered, following: Sequence[Node], elapsed: float) -> None:
        outer = dict(self._orderings)
        for item in node.items:
            self._prepare(problem, item, (), elapsed)
        items = self._items[id(node)] = [tuple(self._ordered(item, self._choices)) for item in node.items]
        moves = any(velocity_of(segment) is not None for segment in segments_in([node]))
        ordering = ByArrival(items) if moves else Ordering(problem, items, _next_goal(following), elapsed, self._budget)
        self._orderings = outer | {id(node): ordering}
        self._choices[id(node)] = _Choice(ordering.order, {})


def _next_goal(nodes: Sequence[Node]) -> Sequence[Node]:
    """The first of some steps that leads to a place of its own, if that is settled."""
    for node in nodes:
        if has_unordered([node]):
            break
        if not (isinstance(node, Segment) and (node.action or isinstance(node.goal, Shift))):
            return [node]
    return ()


def _choice(ordering: Ordering | ByArrival) -> _Choice:
    return _Choice(ordering.order, ordering.postures)
