"""The order in which the items of each AnyOrder are taken."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tempopt_ros.planning.budget import Budget
from tempopt_ros.problem import Alternatives, Node, Problem, Segment


def ordered(problem: Problem, budget: Budget) -> Problem:
    """The problem with nothing left unordered."""
    if all(isinstance(node, Segment) for node in problem.steps):
        return problem
    return replace(problem, steps=tuple(_as_written(problem.steps)))


def _as_written(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if isinstance(node, Segment):
            yield node
        elif isinstance(node, Alternatives):
            yield node._replace(options=tuple(tuple(_as_written(option)) for option in node.options))
        else:
            for item in node.items:
                yield from _as_written(item)
