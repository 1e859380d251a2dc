"""One route among things that move: the ways through them are searched for, and optimised while that may gain."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.crossings import Crossings
from tempopt_ros.planning.search.detours import with_detours
from tempopt_ros.planning.seed.moving_start import slowing_down_first
from tempopt_ros.problem import Problem, copy_with
from tempopt_ros.verify.traffic import traffic_violation
from tempopt_ros.verify.violation import Violation

ACCEPTED_DELAY = 0.3  # over the number of seeds: the share by which traffic may lengthen a motion without a retry
PROMISE = 1.1  # times the best motion that the rough timing of another way may take, as the optimiser shortens it
SPARE_SEEDS = 4  # more ways, if the optimiser has failed on all the others
LONG_DELAY = 1.6  # times the free motion, beyond which it may be quicker to go round things as if they stood still
DETOUR_SAMPLES = 1000

Outcome = Trajectory | Violation


def among_traffic(
    problem: Problem, legs: Sequence[Leg], budget: Budget, optimise: Callable[[Sequence[Leg]], Outcome], to_beat: float
) -> Outcome:
    """The quickest motion that is found, or else what is wrong with the legs as they are."""
    if any(leg.velocities is not None for leg in legs):  # whose times are not the arm's to choose
        return optimise(legs)
    crossings = Crossings(problem, slowing_down_first(problem, legs), budget)
    outcomes: list[Outcome] = []

    def best() -> float:
        return min([to_beat, *(each.duration for each in outcomes if isinstance(each, Trajectory))])

    try:
        for way in _ways(problem, crossings, budget, best):
            outcomes.append(optimise(way))
    except PlanningError as error:
        if error.code != Code.TIMEOUT or best() == to_beat:
            raise
    motions = [each for each in outcomes if isinstance(each, Trajectory)]
    if motions:
        return min(motions, key=lambda motion: motion.duration)
    if contact := crossings.blocked and crossings.first_contact():  # the truer cause than any of the optimiser's
        return traffic_violation(contact, problem.start_time, crossings.unchanged.duration)
    return outcomes[-1] if outcomes else optimise(crossings.unchanged.legs)


def _ways(problem: Problem, crossings: Crossings, budget: Budget, best: Callable[[], float]) -> Iterator[list[Leg]]:
    """The last resort is the route as it is, which the optimiser may yet push clear."""
    seeds, free, to_beat = problem.settings.seeds, crossings.unchanged.duration, best()
    if not crossings.blocked:
        yield crossings.unchanged.legs
        return
    may_go_round = may_wait = True
    for attempt in range(seeds + SPARE_SEEDS):
        is_solved = best() < to_beat
        if is_solved and (attempt >= seeds - 1 or best() < free * (1 + ACCEPTED_DELAY / seeds)):
            break
        if way := crossings.way(may_go_round, may_wait, PROMISE * best()):
            yield way.legs
        elif may_go_round and may_wait:
            break
        # After a way of one kind comes one of the other.
        may_go_round, may_wait = (way.wait > 0, not way.wait) if way and may_go_round and may_wait else (True, True)
    if best() > LONG_DELAY * free:
        for legs in _round_snapshots(problem, crossings, budget):
            if way := Crossings(problem, legs, budget).way(True, True, PROMISE * best()):
                yield way.legs
    if best() == np.inf:
        yield crossings.unchanged.legs


def _round_snapshots(problem: Problem, crossings: Crossings, budget: Budget) -> Iterator[list[Leg]]:
    """Ways round things as they stand when they first block the route, and when the last track has ended."""
    assert crossings.blocked
    legs = [
        leg._replace(span=0.0, corners=leg.corners if leg.has_fixed_path else None) for leg in crossings.unchanged.legs
    ]
    blocked = problem.start_time + crossings.blocked[1]
    ends = [each.end for each in problem.cell.scene.moving.values() if blocked < each.end < np.inf]
    for time in [blocked, *sorted(ends)[-1:]]:
        cells = {cell: cell.at(time) for cell in {leg.segment.cell for leg in legs}}
        still = [leg._replace(segment=copy_with(leg.segment, cell=cells[leg.segment.cell])) for leg in legs]
        if any(leg.segment.world.contact(leg.posture) for leg in still):
            continue
        if found := with_detours(still, [], 0, DETOUR_SAMPLES, budget):
            yield [new._replace(segment=old.segment) for old, new in zip(legs, found, strict=True)]
