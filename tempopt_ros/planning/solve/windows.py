"""Long lists of via points, optimised a window at a time.

A via point barely affects the motion a few braking times before it. Windows keep the iterations few and each
repair local, so the planning time grows in step with the number of via points.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.splicing import join, section
from tempopt_ros.model.trajectory import BindingLimit, State, Trajectory
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg, is_timed, start_leg
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.planning.solve.optimiser import optimise
from tempopt_ros.problem import Problem
from tempopt_ros.verify.request import check_request
from tempopt_ros.verify.violation import Violation

SETTLED_LEGS = 12  # that each window settles, at least
LOOKAHEAD = 3.0  # braking times that it looks beyond them
SETTLED_LOOKAHEADS = 3  # it settles this many lookaheads at least, so that little is optimised twice
LOOKAHEAD_LEGS = 2  # at least, so that the rest at its end does not slow what it settles
FEWEST_LEGS = 1.5 * SETTLED_LEGS  # up to this, a second window would be mostly lookahead


def suits_windows(legs: Sequence[Leg]) -> bool:
    """Whether there are many goals, and no times that tie the whole together."""
    return (
        len(legs) > FEWEST_LEGS and all(leg.goals and leg.velocities is None for leg in legs[1:]) and not is_timed(legs)
    )


def optimise_in_windows(problem: Problem, legs: Sequence[Leg], budget: Budget) -> Trajectory | Violation:
    velocity, acceleration, jerk = legs[1].limits.rates
    lookahead = LOOKAHEAD * (velocity / acceleration + acceleration / jerk).max()
    rough_times = TimedPolyline(legs).arrivals
    whole: Trajectory | None = None
    arrivals: list[float] = []
    savings: Counter[tuple[str, str]] = Counter()
    first = 0
    start = legs[0]
    rest_of_problem = problem
    while first < len(legs) - 1:
        settled, seen = _window(rough_times, first, lookahead)
        window = [start, *legs[first + 1 : seen], legs[seen]._replace(rest=True)]
        segments = problem.segments[len(arrivals) : len(arrivals) + sum(leg.goals for leg in window)]
        piece = optimise(rest_of_problem.along(segments), window, budget)
        if isinstance(piece, Violation):
            return piece

        goals = sum(leg.goals for leg in window[: settled - first + 1])
        own_arrivals = [*piece.via_times, piece.duration - window[-1].dwell][:goals]
        departure = own_arrivals[-legs[settled].goals] + legs[settled].dwell
        cut = piece.times[np.abs(piece.times - departure).argmin()]
        elapsed = whole.duration if whole else 0.0
        arrivals += [round(elapsed + arrival, 9) for arrival in own_arrivals]
        for limit, joint, saving in piece.explanation:
            savings[limit, joint] += saving * cut / piece.duration
        kept = section(piece, 0.0, cut)
        whole = join(whole, kept) if whole else kept
        state = State(kept.positions[-1], kept.velocities[-1], kept.accelerations[-1])
        start_time = problem.start_time + whole.duration
        rest_of_problem = replace(problem, start=state, before=segments[goals - 1], start_time=start_time)
        first = settled
        start = start_leg(rest_of_problem, legs[settled])
    assert whole is not None
    explanation = tuple(BindingLimit(*limit, saving) for limit, saving in savings.most_common())
    whole = replace(whole, via_times=tuple(arrivals[:-1]), explanation=explanation)
    return check_request(whole, problem) or whole


def _window(times: Array, first: int, lookahead: float) -> tuple[int, int]:
    """The last leg that the window from the end of leg `first` settles, and the last that it sees."""
    last = len(times) - 1
    settled = max(first + SETTLED_LEGS, int(np.searchsorted(times, times[first] + SETTLED_LOOKAHEADS * lookahead)))
    settled = min(settled, last)
    seen = max(settled + LOOKAHEAD_LEGS, int(np.searchsorted(times, times[settled] + lookahead)))
    return (last, last) if seen + LOOKAHEAD_LEGS >= last else (settled, seen)
