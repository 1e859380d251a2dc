"""Rests between the quick and the very slow parts of a motion that has times to keep.

The smoothest motion would carry the quick part's speed far past its goal, or swing far back for a run-up.
"""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.planning.legs import Leg, schedule
from tempopt_ros.planning.seed.moving_start import SLOWING, MovingStart
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.planning.seed.timing import LENGTH, PEAK
from tempopt_ros.problem import Problem
from tempopt_ros.robot.speed_changes import coasting_velocity
from tempopt_ros.robot.travel_time import ample_braking_time

FAR_SLOWER = 3.0  # times the pace of its neighbour, from which a leg rests near it
ROOM_FOR_RESTS = 2.0  # times its quickest motion and its ramps, that such a leg must last
RAMP_TRAVEL = 0.3  # share of the way that a ramp would cover at its highest speed
MOST_OF_A_PATH = 0.9  # that a ramp takes up in the first guess


def arrivals_of(legs: Sequence[Leg], durations: Array) -> Array:
    """When each leg ends, the start included, if they take about those durations and keep their times."""
    times = np.append(0.0, np.cumsum(durations + [leg.dwell for leg in legs[:-1]]))
    return np.clip(times, [leg.earliest for leg in legs], [leg.latest for leg in legs])


def least_durations(problem: Problem, polyline: TimedPolyline, first: Leg) -> Array:
    """Of each leg. However near a rest is, a moving start must slow down for it."""
    durations = polyline.leg_durations.copy()
    if first.rest:
        durations[0] = max(durations[0], _start_ramp(problem, first)[1])
    return durations


def with_rests(problem: Problem, legs: Sequence[Leg]) -> list[Leg]:
    """Each leg that is far slower than a neighbour, or than a moving start, gets a ramp to or from a rest beside it."""
    polyline = TimedPolyline(legs)
    quickest = least_durations(problem, polyline, legs[1])
    durations = schedule(legs, quickest)
    arrivals, paces = arrivals_of(legs, durations), durations / quickest
    velocities = polyline.spans * (polyline.profile[:, PEAK] / polyline.profile[:, LENGTH])[:, None]
    start_way, start_time = _start_ramp(problem, legs[1])

    def ramp(index: int, neighbour: int, line: int) -> tuple[Array, float]:
        """The way and the time in which the speed of a neighbour's nearest line is lost."""
        if legs[min(index, neighbour)].rest or paces[index - 1] < FAR_SLOWER * paces[neighbour - 1]:
            return velocities[line], 0.0
        time = SLOWING * ample_braking_time(velocities[line], 0 * velocities[line], legs[index].limits)
        return RAMP_TRAVEL * time * velocities[line], time * paces[neighbour - 1]

    found = [legs[0]]
    for index, leg in enumerate(legs[1:], 1):
        first, end = polyline.ends[index - 1 : index + 1]
        way_in, time_in = ramp(index, index - 1, first - 1) if index > 1 else (start_way, start_time)
        way_out, time_out = ramp(index, index + 1, end) if leg is not legs[-1] else (start_way, 0.0)
        time_in += bool(time_in) * max(start_time - arrivals[index - 1], 0.0) * (index > 1)  # it may still be that fast
        if leg.path or durations[index - 1] < ROOM_FOR_RESTS * (quickest[index - 1] + time_in + time_out):
            found.append(leg)
            continue
        way = polyline.waypoints[first : end + 1]
        if time_in:
            ramp_way, way = _cut(leg, way, way_in)
            is_free = index == 1 and not leg.rules and leg.corners is None and leg.segment.world.is_clear(*ramp_way)
            departure = arrivals[index - 1] + legs[index - 1].dwell
            found.append(_resting(leg, ramp_way, departure + time_in)._replace(is_loose=not is_free))
        if time_out:
            ramp_way, way = (part[::-1] for part in _cut(leg, way[::-1], -way_out))
            found.append(_resting(leg, way, arrivals[index] - time_out))
            way = ramp_way
        found.append(leg._replace(corners=_corners(leg, way)) if time_in or time_out else leg)
    return found


def _start_ramp(problem: Problem, first: Leg) -> tuple[Array, float]:
    limits = first.segment.limits
    if not (problem.starts_moving or problem.overspeed(limits)):
        return problem.start.velocity, 0.0
    start = MovingStart(problem, limits)
    time = SLOWING * start.braking_time
    posture = start.settled.position + RAMP_TRAVEL * time * coasting_velocity(start.settled, limits)
    return posture - problem.start.position, time + (start.overspeed.durations.sum() if start.overspeed else 0.0)


def _cut(leg: Leg, way: Array, ramp: Array) -> tuple[Array, Array]:
    """The postures of a ramp from the beginning of a way, and those that are left. On a fixed path it keeps to that."""
    if not leg.has_fixed_path:
        rest = np.clip(way[0] + ramp, leg.limits.lower, leg.limits.upper)
        return np.array([way[0], rest]), np.vstack([rest, way[1:]])
    places = np.append(0.0, np.linalg.norm(np.diff(way, axis=0), axis=1).cumsum())
    place = min(np.linalg.norm(ramp), MOST_OF_A_PATH * places[-1])
    rest, after = [np.interp(place, places, joint) for joint in way.T], max(int(places.searchsorted(place)), 1)
    return np.vstack([way[:after], rest]), np.vstack([rest, way[after:]])


def _resting(leg: Leg, way: Array, time: float) -> Leg:
    """A part of a leg that ends at rest at that time, wherever suits."""
    corners, time = _corners(leg, way), round(time, 9)
    part = Leg(leg.segment, way[-1], leg.rules, leg.limits, corners=corners, is_loose=True, goals=0, rest=True)
    return part._replace(earliest=time, latest=time)


def _corners(leg: Leg, way: Array) -> Array | None:
    return None if leg.corners is None else way[1:-1]
