"""toppra: the quickest timing of a given path under velocity, acceleration and torque limits, with no jerk limit."""

from functools import partial

import numpy as np
import pinocchio as pin
import toppra
from numpy.typing import ArrayLike
from scipy.interpolate import CubicHermiteSpline
from toppra import constraint

from benchmarks.peers import Arm, Samples
from tempopt_ros.arrays import Array

PERIOD = 0.01  # s between the samples that are handed back
GRID = 50  # intervals on each line and each blend


class Toppra:
    def __init__(self, arm: Arm) -> None:
        inverse_dynamics = partial(pin.rnea, arm.model, arm.model.createData())
        self._limits = [
            constraint.JointVelocityConstraint(np.c_[-arm.velocity, arm.velocity]),
            constraint.JointAccelerationConstraint(np.c_[-arm.acceleration, arm.acceleration]),
            constraint.JointTorqueConstraint(inverse_dynamics, np.c_[-arm.torque, arm.torque], 0 * arm.torque),
        ]

    def through(self, points: ArrayLike) -> Samples | None:
        """Time the straight line between two points, or the clamped cubic spline through more."""
        points = np.asarray(points, dtype=float)
        ends = "clamped" if len(points) > 2 else "not-a-knot"
        return self._time(toppra.SplineInterpolator(_progress(points), points, bc_type=ends))

    def along(self, points: ArrayLike, deviation: float) -> Samples | None:
        """Time the polyline, its corners rounded by parabolas that stay within a distance of it."""
        points = np.asarray(points, dtype=float)
        corners = _progress(points)
        slopes = np.diff(points, axis=0) / np.diff(corners)[:, None]
        room = 0.49 * np.minimum(np.diff(corners)[:-1], np.diff(corners)[1:])
        change, mean = np.diff(slopes, axis=0), (slopes[1:] + slopes[:-1]) / 2
        change, mean, speed = (np.linalg.norm(each, axis=1) for each in (change, mean, slopes[1:]))
        reach = np.minimum(4 * deviation / change * speed / mean, room)  # mean / speed is the cosine of half the turn
        knots = np.r_[0, np.c_[corners[1:-1] - reach, corners[1:-1] + reach].ravel(), 1]
        postures = np.transpose([np.interp(knots, corners, joint) for joint in points.T])
        path = toppra.SplineInterpolator(knots, postures)
        path.cspl = CubicHermiteSpline(knots, postures, np.repeat(slopes, 2, axis=0))
        path.cspld, path.cspldd = path.cspl.derivative(), path.cspl.derivative(2)
        # The grid that toppra proposes steps over short blends, and so breaks the limits in them.
        return self._time(path, np.unique(np.linspace(knots[:-1], knots[1:], GRID + 1)))

    def _time(self, path: toppra.SplineInterpolator, grid: Array | None = None) -> Samples | None:
        timing = toppra.algorithm.TOPPRA(self._limits, path, grid, parametrizer="ParametrizeConstAccel")
        motion = timing.compute_trajectory()
        if motion is None:
            return None
        times = np.linspace(0, motion.duration, round(motion.duration / PERIOD) + 2)
        q, v, a = (motion(times, order) for order in range(3))
        v[-1] = 0.0  # rounding leaves a little
        return Samples(times, q, v, a)


def _progress(points: Array) -> Array:
    """The share of the polyline's length at each of its points."""
    lengths = np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]
    return lengths / lengths[-1]
