"""From steps to routes: a beam search chooses the alternatives and postures, so that the whole motion is quick."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from tempopt_ros.errors import PlanningError
from tempopt_ros.model.steps import MAX_ALTERNATIVES
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.search.alternatives import DeadEnd, end_of_decision, summed_up
from tempopt_ros.planning.search.blending import blended_time
from tempopt_ros.planning.search.continuation import continuation
from tempopt_ros.planning.search.lookahead import with_lookahead
from tempopt_ros.planning.search.meetings import Meeting, run_from
from tempopt_ros.planning.search.routes import Extender, Retry, Route, quickest
from tempopt_ros.problem import Alternatives, Node, Problem, Segment, copy_with, segments_in

BEAM = 4  # routes kept after each goal, and as many again for the alternatives of an AnyOf
TASK_BEAM = 3  # in a task, where each of them has several lines to trace for each grasp
WIDE_BEAM = 12  # before a line or a small step, which can fail from any one posture
FEW_ALTERNATIVES = 3  # lists of steps that are all searched; of more, only those whose rough estimates are good
BOUND_SHARE = 1.05  # of the least cost so far, up to which a rough estimate is good
MOST_TRIED = 6  # possible alternatives that are searched, of those
ROUGH_PAIRS = 1000  # of grasps and places that get a rough estimate; of more, each grasp gets a sample of the places
LEAST_SAMPLE = 8  # places in it


def find_routes(problem: Problem, budget: Budget, retry: Retry | None = None) -> list[Route]:
    """The quickest few routes of those that change the configuration least."""
    retry = retry or Retry()
    search = _BeamSearch(Extender(problem, budget, TASK_BEAM if problem.is_task else BEAM, retry))
    continued = _continued(problem, budget, retry)
    found = continued if continued and not continued[0].flips else search.run()
    if isinstance(found, PlanningError) and search.extender.met_dead_end:
        wider = _BeamSearch(Extender(problem, budget, WIDE_BEAM, retry._replace(effort=retry.effort + 1))).run()
        found = found if isinstance(wider, PlanningError) else wider
    if isinstance(found, PlanningError):
        raise found
    found = [route for route in found if route.flips == found[0].flips]
    is_resumed = any(segment.hint is not None for segment in segments_in(problem.steps))
    return found if is_resumed else with_lookahead(found, search.extender)


def _continued(problem: Problem, budget: Budget, retry: Retry) -> list[Route]:
    """The routes on which a moving start passes its first pose without turning round, if it cannot stop first."""
    first, *others = problem.steps
    if retry.effort or not (problem.starts_moving and others and isinstance(first, Segment)):
        return []
    if (hint := continuation(problem.start, problem.begun(first, None, problem.start.position))) is None:
        return []
    hinted = copy_with(problem, steps=(copy_with(first, hint=hint), *others))
    found = _BeamSearch(Extender(hinted, budget, TASK_BEAM if problem.is_task else BEAM, retry)).run()
    return [] if isinstance(found, PlanningError) else found


def rough_routes(problem: Problem, budget: Budget) -> list[Route]:
    """A few routes that are good for estimates alone, or none."""
    found = _BeamSearch(Extender(problem, budget, BEAM, Retry(), rough=True)).run()
    return [] if isinstance(found, PlanningError) else found


class _Sample(NamedTuple):
    """At most `size` alternatives, evenly spread. Each `offset` gives others."""

    size: int = MAX_ALTERNATIVES
    offset: int = 0

    def of(self, options: Sequence[Sequence[Node]]) -> Sequence[Sequence[Node]]:
        stride = math.ceil(len(options) / self.size)
        return options[self.offset % stride :: stride]


class _BeamSearch(NamedTuple):
    """With a rough extender it only estimates, and keeps one alternative."""

    extender: Extender
    sample: _Sample = _Sample()  # of the alternatives that are searched

    def run(self) -> list[Route] | PlanningError:
        found = self._through([self.extender.at_start()], self.extender.problem.steps, ())
        return found.refusal if isinstance(found, DeadEnd) else found

    def _blended(self, routes: list[Route]) -> list[Route]:
        """Estimated anew, since a sum of moves from rest to rest misjudges a task by up to a third."""
        if self.extender.problem.has_moving_target:  # whose times are not the arm's to choose
            return quickest(routes, len(routes))
        start = self.extender.problem.start.position
        return quickest([route._replace(estimate=blended_time(start, route.legs)) for route in routes], len(routes))

    def _through(self, routes: list[Route], steps: Sequence[Node], after: Sequence[Node]) -> list[Route] | DeadEnd:
        """The routes that go on through some steps. `after` are the first few that follow them."""
        index = 0
        while index < len(steps):
            step = steps[index]
            end = end_of_decision(steps, index) if self.extender.problem.is_task else index + 1
            run = run_from(steps, index)
            end = index + len(run) if run else end
            ahead = [node for node in (*steps[end : end + 3], *after) if not getattr(node, "is_marker", False)][:2]
            if run:
                found = Meeting(self.extender, run, ahead[0] if ahead else None, self._width(run[1:])).earliest(routes)
            elif isinstance(step, Segment):
                found = self.extender.along(routes, step, ahead[0] if ahead else None, self._width(ahead))
            else:
                sampled = self.sample.of(cast(Alternatives, step).options)
                options = [(*option, *steps[index + 1 : end]) for option in sampled]
                found = self._choose(routes, step.name, options, ahead)
            if isinstance(found, DeadEnd):
                return found
            routes, index = found, end
        return self._blended(routes) if self.extender.problem.is_task else routes

    def _choose(
        self, routes: list[Route], name: str, options: Sequence[Sequence[Node]], ahead: Sequence[Node]
    ) -> list[Route] | DeadEnd:
        """The best route of each of the best few alternatives, and then the best of the other routes."""
        bounds = self._bounds(routes, options)
        found: list[list[Route]] = []
        dead_ends: dict[int, DeadEnd] = {}
        least = np.inf
        for choice in np.argsort(bounds, kind="stable").tolist():
            if bounds[choice] > BOUND_SHARE * least or (bounds[choice] and len(found) == MOST_TRIED):
                break
            extended = self._through(routes, options[choice], ahead)
            if isinstance(extended, DeadEnd):
                dead_ends[choice] = extended
            else:
                found.append(extended)
                least = min(least, extended[0].cost)
        if not found:
            return summed_up(name, dead_ends)
        bests = quickest([extended[0] for extended in found], 1 if self.extender.rough else BEAM)
        return bests + quickest([route for extended in found for route in extended[1:]], self._width(ahead) - 1)

    def _bounds(self, routes: list[Route], options: Sequence[Sequence[Node]]) -> list[float]:
        """About the least that each alternative costs, or zeros if it is as quick to search them all."""
        if self.extender.rough or len(options) <= FEW_ALTERNATIVES or all(len(option) == 1 for option in options):
            return [0.0] * len(options)
        rough = self.extender.estimator()
        bounds = []
        for number, option in enumerate(options):
            sample = _Sample(max(ROUGH_PAIRS // len(options), LEAST_SAMPLE), number)
            found = _BeamSearch(rough, sample)._through(routes[:1], option, ())
            bounds.append(np.inf if isinstance(found, DeadEnd) else found[0].cost)
        return bounds

    def _width(self, ahead: Sequence[Node]) -> int:
        is_narrow = self.extender.rough or not any(segment.has_fixed_path for segment in segments_in(ahead))
        return self.extender.beam if is_narrow else WIDE_BEAM
