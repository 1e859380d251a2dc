"""The forms of a problem that are tried in turn."""

from collections.abc import Iterator
from dataclasses import replace

from tempopt_ros.planning.deadlines import has_deadline
from tempopt_ros.planning.search.routes import Route
from tempopt_ros.problem import Braking, Problem


def relaxations(problem: Problem, route: Route) -> Iterator[Problem]:
    """As it was asked; with a moving start that brakes harder; and each of those without its deadlines."""
    yield problem
    relaxed = [problem]
    if problem.starts_moving and problem.braking is Braking.TO_SCALE:
        for braking in Braking.TO_REST, Braking.AT_ONCE:
            if (harder := replace(problem, braking=braking)).overspeed(route.legs[0].segment.limits):
                relaxed.append(harder)
                yield harder
    if has_deadline(problem.along(route.segments)):
        yield from (replace(each, ignores_deadlines=True) for each in relaxed)
