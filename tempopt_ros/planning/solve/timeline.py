"""From steps between knots to the trajectory that a controller is sent."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg, is_timed
from tempopt_ros.problem import Problem

SHORTEST_DWELL = 1e-6  # s; a shorter one is only a stop
TIME_DRIFT = 1e-4  # share of the duration up to which a miss of a goal's time is the optimiser's rounding


def trajectory_of(problem: Problem, legs: Sequence[Leg], steps: Array, states: Array, ends: Indices) -> Trajectory:
    """`states` are (knots, 3, joints), and leg i ends at knot `ends[i]`. Each dwell repeats a knot."""
    times = np.zeros(len(steps) + 1)
    steps.cumsum(out=times[1:])
    dwells = [leg.dwell if leg.dwell >= SHORTEST_DWELL else 0.0 for leg in legs]
    waited = np.array([0.0, *accumulate(dwells[:-1])])
    if is_timed(legs):
        times, states = _on_time(legs, times, states, ends, waited)
    arrivals = times.take(ends) + waited
    if legs[-1].segment.brakes and (left := problem.windows[-1][0] - arrivals[-1]) > SHORTEST_DWELL / 2:
        dwells[-1] = left
    if any(dwells):
        is_resting = np.array(dwells) > 0
        times += waited[np.searchsorted(ends, np.arange(len(times)))]
        times = np.insert(times, ends[is_resting] + 1, (arrivals + dwells)[is_resting])
        states = np.insert(states, ends[is_resting] + 1, states[ends[is_resting]], axis=0)
    goal_times = [time + delay for time, leg in zip(arrivals.tolist(), legs, strict=True) for delay in leg.goal_delays]
    knots, via_times = _rounded(times, states), tuple(round(time, 9) for time in goal_times[:-1])
    start_time, is_tied = problem.start_time, problem.is_tied_to_time
    return Trajectory(problem.robot.joint_names, *knots, via_times, start_time=start_time, tied_to_time=is_tied)


def slowed_down(trajectory: Trajectory, duration: float) -> Trajectory:
    """The same motion played more slowly, so that it takes `duration`."""
    return replayed(trajectory, np.array([0.0, trajectory.duration]), np.array([0.0, duration]))


def replayed(trajectory: Trajectory, old: Array, new: Array) -> Trajectory:
    """The same motion with what it did at the `old` times, at which it rests, done at the `new` ones."""
    old, new = (np.append(times, times[-1] + trajectory.duration) for times in (old, new))  # later, it keeps its pace
    stretched = np.interp(trajectory.times, old, new)
    paces = np.append(1.0, np.diff(trajectory.times) / np.diff(stretched))
    states = np.stack([trajectory.positions, trajectory.velocities, trajectory.accelerations], axis=1)
    times, q, v, a = _rounded(stretched, _at_pace(states, paces))
    via_times = tuple(np.interp(trajectory.via_times, old, new).round(9).tolist())
    return replace(
        trajectory,
        times=times,
        positions=q,
        velocities=v,
        accelerations=a,
        via_times=via_times,
        explanation=(),
        sure_saving=False,
        warm_start=None,
    )


def _on_time(legs: Sequence[Leg], times: Array, states: Array, ends: Indices, waited: Array) -> tuple[Array, Array]:
    """Remove the last trace of error from fixed times."""
    earliest, latest = np.array([(leg.earliest, leg.latest) for leg in legs]).T
    errors = np.clip(times[ends] + waited, earliest, latest) - times[ends] - waited
    if not np.abs(errors).max() < TIME_DRIFT * times[-1]:
        return times, states
    has_time = (earliest > 0) | (latest < np.inf)
    fixed, errors = times[ends][has_time], errors[has_time]
    # The clock's shift eases from one error to the next, as a step in the pace would read as jerk.
    part = np.maximum(fixed.searchsorted(times), 1) - 1
    span, change = np.diff(fixed, append=np.inf)[part], np.diff(errors, append=errors[-1])[part]
    gone = (times - fixed[part]) / span
    shift = errors[part] + change * gone**3 * (10 - 15 * gone + 6 * gone**2)
    slope = 30 * change / span * (gone * (1 - gone)) ** 2
    bend = 60 * change / span**2 * gone * (1 - gone) * (1 - 2 * gone)
    paced = _at_pace(states, 1 / (1 + slope))
    paced[:, 2] -= paced[:, 1] * bend[:, None]
    return times + shift, paced


def _at_pace(states: Array, paces: Array) -> Array:
    return states * paces[:, None, None] ** np.arange(3)[:, None]


def _rounded(times: Array, states: Array) -> tuple[Array, Array, Array, Array]:
    """Slide each knot along the curve to a whole nanosecond: on a short step, that much error reads as jerk."""
    whole = times.round(9)
    by_order = np.array(states.swapaxes(0, 1), order="C")
    by_order[:2] += by_order[1:] * (whole - times)[:, None]
    return whole, by_order[0], by_order[1], by_order[2]
