"""The slow way along a path, which stops at every corner and needs no optimiser."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.constraints.knots import POSITION
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg, schedule
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.planning.solve.timeline import trajectory_of
from tempopt_ros.problem import Problem
from tempopt_ros.verify.request import check_request
from tempopt_ros.verify.violation import Check, Violation

SHORTEST = 0.02  # s: the least for a line, and so the duration of a motion to where the arm already is
# A quintic from rest to rest has a peak velocity, acceleration and jerk of these times distance / duration^order.
QUINTIC_PEAKS = np.array([[1.876], [5.78], [60.2]])
PACED = 2  # times the least time that a rule allows, as a quintic's peak speed is nearly twice its mean
SLOWDOWNS = 4  # tries; what is still too much after them does not come from speed
SLOWDOWN_MARGIN = 1.2  # beyond the excess, as not all of a torque falls with the speed


def stop_and_go(problem: Problem, legs: Sequence[Leg]) -> Trajectory | Violation:
    """A slow motion that keeps exactly to the straight lines of the first guess. It starts from rest."""
    polyline = TimedPolyline(legs)
    peaks = QUINTIC_PEAKS * np.abs(polyline.spans)[:, None] / polyline.rates  # in the limits, if a line took 1 s
    needs = peaks ** (1 / np.arange(1, 4))[:, None]
    steps = np.maximum(needs.max(axis=(1, 2)), np.maximum(PACED * polyline.least_times, SHORTEST))
    states = np.zeros((len(polyline.waypoints), 3, len(legs[0].posture)))
    states[:, POSITION] = polyline.waypoints
    curable_by_slowing = (Check.TORQUE, Check.CONSTRAINT) if polyline.least_times.any() else (Check.TORQUE,)
    for _ in range(SLOWDOWNS):
        quickest = np.add.reduceat(steps, polyline.ends[:-1])
        on_time = steps * np.repeat(schedule(legs, quickest) / quickest, np.diff(polyline.ends))
        trajectory = trajectory_of(problem, legs, on_time, states, polyline.ends)
        violation = check_request(trajectory, problem)
        if violation is None or violation.check not in curable_by_slowing:
            break
        steps *= SLOWDOWN_MARGIN * violation.ratio
    return violation or trajectory
