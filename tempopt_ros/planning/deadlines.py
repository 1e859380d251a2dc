"""What to answer when no motion was found: if time was the trouble, how much would do."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.routes import Route, Stop, goal_name
from tempopt_ros.planning.stretches import Stretch, can_slow_down, windows
from tempopt_ros.planning.timeline import rounded
from tempopt_ros.planning.verify import Fault, verified
from tempopt_ros.trajectory import Trajectory


def solve_or_refuse(request: Request, routes: list[Route], solve: Callable[[Request], Trajectory]) -> Trajectory:
    """If `solve` fails and some goal has a deadline, try again with patience before refusing."""
    try:
        return solve(request)
    except Fault as fault:
        if any(latest < np.inf for _, latest in windows(request, routes[0].stops)):
            with suppress(Fault):
                quickest = solve(replace(request, patient=True))
                for route in routes:
                    if route.choices == quickest.choices:
                        return _meet_deadlines(request, route.stops, quickest)
        none = f"no valid motion was found{' from this moving start' * request.moving}"
        raise PlanningError(fault.code, f"{none}; in the nearest, {fault}") from None


def _meet_deadlines(request: Request, stops: tuple[Stop, ...], quickest: Trajectory) -> Trajectory:
    """Make a motion that was planned with patience meet its times, or say how late it is."""
    if (earliest := windows(request, stops)[-1][0]) > quickest.duration and can_slow_down(request, stops):
        return _slowed_down(request, stops, quickest, earliest)
    arrivals = [*quickest.via_times, quickest.duration - stops[-1].goal.dwell]
    for index, (arrival, (_, latest)) in enumerate(zip(arrivals, windows(request, stops), strict=True)):
        if arrival > latest + 1e-6:
            if index == len(stops) - 1 and request.options.duration:
                late, shortest = f"a duration of {request.options.duration:g} s is too short", quickest.duration
            else:
                late, shortest = f"{goal_name(index, len(stops))} cannot be reached by {latest:g} s", arrival
            enough = math.ceil(shortest * 1001) / 1000  # rounded up, so that asking for it succeeds
            raise PlanningError(Code.TOO_LITTLE_TIME, f"{late}: the shortest found is {enough:g} s")
    return quickest


def _slowed_down(request: Request, stops: tuple[Stop, ...], trajectory: Trajectory, duration: float) -> Trajectory:
    """The same motion played more slowly, so that it takes `duration`."""
    pace = trajectory.duration / duration
    states = np.array([trajectory.positions, pace * trajectory.velocities, pace**2 * trajectory.accelerations])
    stretches = [Stretch(request.start.position)]
    stretches += [Stretch(stop.posture, [index], line=stop.line) for index, stop in enumerate(stops)]
    ends = np.array([0.0, *trajectory.via_times, trajectory.duration]) / pace
    return verified(request, stops, stretches, *rounded(trajectory.times / pace, states), ends.round(9))
