"""From what is left of an earlier solution to the legs of a similar problem, with no search for postures or ways."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.knots import POSITION
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.solve.warm_start import OldLeg, WarmStart
from tempopt_ros.problem import Alternatives, Node, Problem, Segment, copy_with, segments_in

SAME_STATE = 1e-3  # rad by which the start may be off the old curve, which a fixed time has stretched a little
LEAST_LEFT = 0.04  # s of a leg; a goal that is nearer leaves no room to change anything
LEAST_STEPS = 4  # to the first goal, of which the first keeps its length
SLIVER = 0.1  # share of the next step; what is left of a step joins that one if it is shorter
PACE_SHARE, PACE_SLACK = 0.05, 0.1  # share and s by which a duration may change, with the old knots still fit for it
FURTHEST = 0.3  # rad from its old posture, beyond which a goal may have a better way than the old one


class Remainder(NamedTuple):
    """The old chain from some time on. Its times count from then."""

    times: Array  # at which each knot is reached
    durations: Array
    states: Array
    ends: Indices
    legs: Sequence[OldLeg]  # without the start
    choices: Sequence[int]
    warm_start: WarmStart  # whose multipliers know where each step comes from


def remainder_of(problem: Problem) -> Remainder | None:
    """Of the problem's earlier trajectory, if that remembers its solution and has a leg left to change."""
    trajectory, time = problem.earlier or (None, 0.0)
    if trajectory is None or not isinstance(old := trajectory.warm_start, WarmStart):
        return None
    waits = np.zeros(len(old.states))
    waits[old.ends] = [leg.dwell for leg in old.legs]
    arrivals = np.append(0.0, np.cumsum(old.durations + waits[:-1]))
    if not old.legs[-1].latest < np.inf:  # a trajectory that was joined from pieces remembers the last
        time -= round(trajectory.duration - arrivals[-1] - waits[-1], 6)
    index = int(arrivals[old.ends].searchsorted(time, "right"))  # of the leg that is under way
    if not 0 < index < len(old.legs) or old.states.shape[2] != len(problem.start.position):
        return None
    left = arrivals[old.ends[index]] - time
    if left < LEAST_LEFT or time < arrivals[old.ends[index - 1]] + old.legs[index - 1].dwell:
        return None
    return _cut(problem, old, arrivals - time, waits, index)


def _cut(problem: Problem, old: WarmStart, times: Array, waits: Array, index: int) -> Remainder | None:
    """The knots after time 0, which lies in the leg of that index."""
    first, end = int(times.searchsorted(0.0, "right")), int(old.ends[index])
    own = slice(first - 1, end + 1)
    own_times = np.append(times[first - 1] + waits[first - 1], times[first : end + 1])
    curve = Trajectory(problem.robot.joint_names, own_times, *np.ascontiguousarray(old.states[own].swapaxes(0, 1)))
    if np.abs(curve.at(0.0).position - problem.start.position).max() > SAME_STATE:
        return None
    is_sliver = first < end and times[first] < SLIVER * old.durations[first]
    kept = np.append(0.0, times[first + is_sliver : end + 1])
    while len(kept) <= LEAST_STEPS:
        longest = np.diff(kept).argmax()
        kept = np.insert(kept, longest + 1, kept[longest : longest + 2].mean())
    states = np.concatenate([np.stack(curve.at(kept), axis=1), old.states[end + 1 :]])
    states[0] = problem.start
    origins = np.append(times.searchsorted((kept[1:] + kept[:-1]) / 2) - 1, np.arange(end, len(old.durations)))
    origins = origins if old.multipliers.origins is None else old.multipliers.origins[origins]
    passed = sum(leg.goals for leg in old.legs[:index])
    return Remainder(
        np.append(kept, times[end + 1 :]),
        np.append(np.diff(kept), old.durations[end:]),
        states,
        np.append(0, old.ends[index:] - end + len(kept) - 1),
        [leg._replace(earliest=leg.earliest + times[0], latest=leg.latest + times[0]) for leg in old.legs[index:]],
        old.choices[passed:],
        old._replace(multipliers=old.multipliers._replace(origins=origins)),
    )


def with_hints(problem: Problem, left: Remainder) -> Problem | None:
    """The problem with the old alternatives, and with each goal's old posture and time to be tried first."""
    knots = np.repeat(left.ends[1:], [leg.goals for leg in left.legs])
    segments: list[Segment] = []
    for segment in _chosen(problem.steps, left.choices, segments):
        if len(segments) == len(knots):
            return None
        knot = knots[len(segments)]
        segments.append(copy_with(segment.at(problem.start_time + left.times[knot]), hint=left.states[knot, POSITION]))
    return problem.along(segments) if len(segments) == len(knots) else None


def _chosen(nodes: Sequence[Node], choices: Sequence[int], taken: Sequence[Segment]) -> Iterator[Segment]:
    """`taken` are those that have been yielded so far."""
    for node in nodes:
        if isinstance(node, Alternatives):
            wanted = choices[len(taken) : len(taken) + 1]
            alike = (each for each in node.options if next(segments_in(each)).source.choice in wanted)
            yield from _chosen(next(alike, node.options[0]), choices, taken)
        else:
            yield from segments_in([node])


def resumed(legs: Sequence[Leg], left: Remainder) -> list[Leg] | None:
    """The legs with their old knots, or None if they are not like the old ones."""
    found, waiting = [legs[0]], list(legs[:0:-1])
    for old, (first, last) in zip(left.legs, pairwise(left.ends.tolist()), strict=True):
        if not waiting:
            return None
        leg, postures = waiting[-1], left.states[first + 1 : last + 1, POSITION]
        if old.goals:
            waiting.pop()
            is_traced = leg.segment.brakes or (leg.moves and leg.has_fixed_path)  # at other times than the old knots'
            is_far = not is_traced and np.abs(leg.posture - postures[-1]).max() > FURTHEST
            if leg.goals != old.goals or leg.moves != old.moves or is_far:
                return None
        else:  # one in which the arm slows down, or waits
            leg = Leg(leg.segment, postures[-1], leg.rules, leg.limits, is_loose=True, goals=0)
            leg = leg._replace(earliest=max(old.earliest, 0.0), latest=old.latest)
        if left.warm_start.refinement.clearance and not leg.has_fixed_path and len(postures) > 1:
            leg = leg._replace(corners=postures[:-1])
        found.append(leg._replace(knots=(left.durations[first:last], left.states[first : last + 1])))
    return None if waiting else found


def keeps_pace(found: Trajectory, left: Remainder) -> bool:
    """Whether a motion from the old solution is as good as that was. If not, a fresh one may be far quicker.

    An optimiser that has stopped short under other limits or times proves nothing, whatever its duration.
    """
    before = left.times[-1] + left.legs[-1].dwell
    if abs(found.duration - before) > PACE_SHARE * before + PACE_SLACK:
        return False
    new = found.warm_start
    is_unsettled = isinstance(new, WarmStart) and not new.multipliers.factors
    return not is_unsettled or all(map(OldLeg.is_like, cast(WarmStart, new).legs[1:], left.legs))
