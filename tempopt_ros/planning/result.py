"""What a trajectory tells the user of their steps: when each ends, which alternatives were taken, and its actions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tempopt_ros.model.trajectory import Touch, Trajectory, Visit
from tempopt_ros.problem import Problem, Segment, copy_with
from tempopt_ros.verify.handled import with_pose

SAME_TIME = 2e-6  # s; the end of a dwell that is this near to a knot is that knot


class Passage(NamedTuple):
    """When a segment's goal is reached, and when it is left after its dwell."""

    segment: Segment
    arrival: float
    departure: float

    def later(self, delay: float) -> "Passage":
        arrival, departure = np.round([self.arrival + delay, self.departure + delay], 9).tolist()
        return Passage(self.segment, arrival, departure)


def passages_of(problem: Problem, trajectory: Trajectory) -> list[Passage]:
    """For a trajectory that still has a via time for each of the problem's segments."""
    arrivals = [*trajectory.via_times, trajectory.duration - problem.segments[-1].goal.dwell]
    if not problem.is_task:
        return [
            Passage(each, time, time + each.goal.dwell) for each, time in zip(problem.segments, arrivals, strict=True)
        ]
    passages, departure = [], 0.0
    segments = problem.through(trajectory.at([0.0, *arrivals]).position, arrivals)
    for segment, arrival in zip(segments, arrivals, strict=True):
        # Goals that are met at one instant dwell in turn, and an action begins as soon as the step before it is over.
        arrival = departure if segment.action else _nearest_knot(trajectory, max(arrival, departure))
        departure = _nearest_knot(trajectory, arrival + segment.goal.dwell)
        passages.append(Passage(segment, arrival, departure))
    return passages


def _nearest_knot(trajectory: Trajectory, time: float) -> float:
    """The time itself if no knot is near."""
    knot = trajectory.times[min(int(np.searchsorted(trajectory.times, time - SAME_TIME)), len(trajectory.times) - 1)]
    return float(knot if abs(knot - time) <= SAME_TIME else np.round(time, 9))


def finished(trajectory: Trajectory, passages: Sequence[Passage]) -> Trajectory:
    asked: list[Passage] = []
    for passage in passages:
        if passage.segment.settles:
            asked[-1] = asked[-1]._replace(arrival=passage.arrival)
        elif not (passage.segment.follows or passage.segment.brakes):
            asked.append(passage)
    steps = [list(own) for _, own in groupby(asked, lambda passage: passage.segment.source.step)]
    actions = tuple(
        with_pose(segment.action._replace(time=arrival), segment.cell.scene, trajectory.at(arrival).position)
        for segment, arrival, _ in passages
        if segment.action
    )
    trajectory = copy_with(
        trajectory,
        via_times=tuple(step[-1].arrival for step in steps[:-1]),
        choices=tuple(step[0].segment.source.choice for step in steps),
        actions=actions,
        touches=tuple(_touches(passages)),
        orders=_orders(passages),
        visits=_visits(asked),
    )
    if not actions:
        return trajectory
    times = np.union1d(trajectory.times, [action.time for action in actions])  # some lie within a rest
    q, v, a = trajectory.at(times)
    return replace(trajectory, times=times, positions=q, velocities=v, accelerations=a)


def _touches(passages: Sequence[Passage]) -> Iterator[Touch]:
    begin = 0.0
    for segment, _, end in passages:
        if segment.world is not segment.cell.world and (end > begin or end == passages[-1].departure):
            if segment.goal.touch:
                yield Touch(begin, end, tuple(segment.goal.touch))
            yield Touch(begin, end, segment.leaving, leaving=True)
        begin = end


def _visits(passages: Sequence[Passage]) -> tuple[Visit, ...]:
    visits: list[Visit] = []
    for segment, arrival, _ in passages:
        if not segment.action:
            goal = segment.goal
            tool_speed = visits[-1].max_tool_speed if segment.continues else goal.max_tool_speed
            visits.append(Visit(arrival, goal.velocity_scale, goal.acceleration_scale, tool_speed))
    return tuple(visits)


def _orders(passages: Sequence[Passage]) -> tuple[tuple[int, ...], ...]:
    orders: dict[int, dict[int, None]] = {}
    for passage in passages:
        for number, place in passage.segment.source.places:
            orders.setdefault(number, {})[place] = None
    return tuple(map(tuple, orders.values()))
