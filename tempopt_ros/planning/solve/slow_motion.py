"""A motion with both quick and very slow parts. Those are optimised at a brisker pace, and then played slowly.

Steps of milliseconds and of minutes make one chain ill-conditioned. From rest to rest, a slower pace breaks no limit.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.deadlines import without_times
from tempopt_ros.planning.legs import Leg, has_traffic, is_timed, schedule
from tempopt_ros.planning.seed.paces import arrivals_of, least_durations, with_rests
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.planning.solve.timeline import replayed
from tempopt_ros.problem import Problem
from tempopt_ros.verify.request import check_request
from tempopt_ros.verify.violation import Violation

BRISK = 4.0  # times its quickest, that a slow part takes while it is optimised: enough for no limit to shape it
LEAST_TIME = 1.0  # s that it takes then, however short its way
WORTHWHILE = 2.0  # times slower than that, from which it is played slowly

Optimiser = Callable[[Problem, Sequence[Leg]], Trajectory | Violation]


def in_slow_motion(problem: Problem, legs: Sequence[Leg], optimise: Optimiser) -> Trajectory | None:
    """None if the legs have about one pace, if anything else in the cell moves, or if this fails."""
    if not is_timed(legs) or has_traffic(legs) or any(leg.velocities is not None for leg in legs):
        return None
    resting = with_rests(problem, legs)
    slow_parts = _slow_parts(problem, resting)
    if not slow_parts or [part[:2] for part in slow_parts] == [(0, len(legs) - 1)]:
        found = optimise(problem, resting) if len(resting) > len(legs) else None
        return found if isinstance(found, Trajectory) else None

    real, brisk = [0.0], [0.0]  # the times at which the pace changes, by each clock
    for first, last, begin, end, speed_up in slow_parts:
        departure = begin + resting[first].dwell
        real += [departure, end]
        brisk += [brisk[-1] + departure - real[-3] + time for time in (0.0, (end - departure) / speed_up)]
        for index, time in (first, begin), (last, end):
            resting[index] = resting[index]._replace(earliest=time, latest=time)
    clocks = np.round([real, brisk], 9)
    hurried = [
        leg._replace(earliest=_on_clock(leg.earliest, *clocks), latest=_on_clock(leg.latest, *clocks))
        for leg in resting
    ]
    found = optimise(without_times(problem), hurried)
    if isinstance(found, Violation):
        return None
    slow = replayed(found, *clocks[::-1])
    return None if check_request(slow, problem) else slow


def _slow_parts(problem: Problem, legs: Sequence[Leg]) -> list[tuple[int, int, float, float, float]]:
    """For each, the legs that end in its two rests, their times, and how much quicker it is optimised."""
    quickest = least_durations(problem, TimedPolyline(legs), legs[1])
    durations = schedule(legs, quickest)
    arrivals = arrivals_of(legs, durations).round(9).tolist()
    rests = [index for index, leg in enumerate(legs) if leg.rest]
    if problem.overspeed(legs[1].segment.limits):  # which must not be slowed
        rests = [index for index in rests if index]
    parts = []
    for first, last in pairwise(rests):
        own = slice(first, last)
        speed_up = min((durations[own] / quickest[own]).min() / BRISK, durations[own].sum() / LEAST_TIME)
        if speed_up > WORTHWHILE and not any(leg.path for leg in legs[first + 1 : last + 1]):
            parts.append((first, last, arrivals[first], arrivals[last], speed_up))
    return parts


def _on_clock(time: float, times: Array, others: Array) -> float:
    """By another clock, which shows `others` at those `times` and runs as fast after them."""
    return round(float(np.interp(time, times, others) + max(time - times[-1], 0.0)), 9)
