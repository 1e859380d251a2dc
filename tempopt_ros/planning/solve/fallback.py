"""The slow way along a path, which stops at every corner and needs no optimiser."""

from collections.abc import Container, Sequence

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.knots import POSITION, knots_of
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg, schedule
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.planning.solve.real_arm import RealArm
from tempopt_ros.planning.solve.refinement import OF_THE_REAL_ARM
from tempopt_ros.planning.solve.timeline import trajectory_of
from tempopt_ros.problem import Problem
from tempopt_ros.verify.request import check_request
from tempopt_ros.verify.violation import Check, Violation

SHORTEST = 0.02  # s: the least for a line, and so the duration of a motion to where the arm already is
# A quintic from rest to rest has a peak velocity, acceleration and jerk of these times distance / duration^order.
QUINTIC_PEAKS = np.array([[1.876], [5.78], [60.2]])
PACED = 2  # times the least time that a rule allows, as a quintic's peak speed is nearly twice its mean
SLOWDOWNS = 4  # tries; what is still too much after them does not come from speed
SLOWDOWNS_WITH_TRACKING = 16  # the real arm's error always does, but each try finds only its first fault
MAX_SLOWDOWN = 1000.0
SLOWDOWN_MARGIN = 1.2  # beyond the excess, as not all of a torque falls with the speed


def stop_and_go(problem: Problem, legs: Sequence[Leg]) -> Trajectory | Violation:
    """A slow motion that keeps exactly to the straight lines of the first guess. It starts from rest."""
    polyline = TimedPolyline(legs)
    peaks = QUINTIC_PEAKS * np.abs(polyline.spans)[:, None] / polyline.rates  # in the limits, if a line took 1 s
    needs = peaks ** (1 / np.arange(1, 4))[:, None]
    steps = np.maximum(needs.max(axis=(1, 2)), np.maximum(PACED * polyline.least_times, SHORTEST))
    states = np.zeros((len(polyline.waypoints), 3, len(legs[0].posture)))
    states[:, POSITION] = polyline.waypoints
    curable = (Check.TORQUE, Check.CONSTRAINT) if polyline.least_times.any() else (Check.TORQUE,)
    return slowed_until_valid(problem, legs, steps, states, polyline.ends, (*curable, *OF_THE_REAL_ARM))


def slowed_until_valid(
    problem: Problem, legs: Sequence[Leg], steps: Array, states: Array, ends: Indices, curable: Container[Check]
) -> Trajectory | Violation:
    """The motion through some knots, played more slowly for as long as that may cure what the verifier finds.

    It starts from rest. If goals have times, it must rest at every knot.
    """
    slowdown = 1.0
    for _ in range(SLOWDOWNS if problem.settings.tracking is None else SLOWDOWNS_WITH_TRACKING):
        slow_steps, slow_states, waiting = steps * slowdown, states / slowdown ** np.arange(3)[:, None], legs
        if problem.settings.tracking:
            knots = knots_of(slow_steps, *slow_states.swapaxes(0, 1))
            waiting = RealArm(problem, legs, knots, ends).settled(legs)
        quickest = np.add.reduceat(slow_steps, ends[:-1])
        on_time = slow_steps * np.repeat(schedule(waiting, quickest) / quickest, np.diff(ends))
        trajectory = trajectory_of(problem, waiting, on_time, slow_states, ends)
        violation = check_request(trajectory, problem)
        if violation is None or violation.check not in curable:
            break
        if (slowdown := slowdown * SLOWDOWN_MARGIN * violation.ratio) > MAX_SLOWDOWN:
            break
    return violation or trajectory
