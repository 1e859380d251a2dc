"""The tube within which the real tool is predicted to pass, at three standard deviations. RViz draws it too."""

from typing import NamedTuple, Self

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.tracking_ranges import SIGMAS
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.robot import Robot

SIDES = 10
SAMPLES = 8  # times that are looked at for each ring, so that the rings are spread evenly along the path
THINNEST = 1e-6  # m; a tube or a path below it is only rounding


class Tube(NamedTuple):
    """Rings across the tool's expected path. An error along the path only makes the tool early or late."""

    centres: Array
    spokes: Array  # (rings, SIDES, 3), from the centres

    @classmethod
    def of(cls, robot: Robot, trajectory: Trajectory, rings: int) -> Self | None:
        """None without tracking, or if there is nothing to draw."""
        if not (band := trajectory.band):
            return None
        times = np.linspace(0, trajectory.duration, SAMPLES * rings)
        times = np.append(times, np.linspace(trajectory.duration, band.end, SAMPLES))
        tips, jacobians = tip_motion(robot.kinematics, trajectory.expected(times))
        travelled = np.linalg.norm(np.diff(tips[:, :, 3], axis=0, prepend=tips[:1, :, 3]), axis=1).cumsum()
        if travelled[-1] < THINNEST:
            return None
        rows = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], rings)))
        centres, across = tips[rows, :, 3], _frames(tips[rows, :, 3])
        sideways = across @ jacobians[rows, :3]
        variances, axes = np.linalg.eigh(sideways @ band.covariance(times[rows]) @ sideways.swapaxes(1, 2))
        ellipses = SIGMAS * (axes * np.sqrt(variances.clip(0))[:, None]) @ axes.swapaxes(1, 2)
        angles = np.linspace(0, 2 * np.pi, SIDES, endpoint=False)
        tube = cls(centres, np.c_[np.cos(angles), np.sin(angles)] @ ellipses @ across)
        return tube if tube.radius > THINNEST else None

    @property
    def radius(self) -> float:
        """The largest."""
        return float(np.linalg.norm(self.spokes, axis=2).max())

    def triangles(self, magnification: float = 1.0) -> Array:
        """They face outwards."""
        corners = self.centres[:, None] + magnification * self.spokes
        beside = np.roll(corners, -1, axis=1)
        halves = [corners[:-1], beside[:-1], beside[1:]], [corners[:-1], beside[1:], corners[1:]]
        return np.moveaxis(np.array(halves), 1, -2).reshape(-1, 3, 3)


def _frames(path: Array) -> Array:
    """Two directions across the path at each point, each pair turned as little as can be from the last."""
    frames, first = [], np.array([0.0, 0.0, 1.0])
    for step in np.array(np.gradient(path, axis=0)):
        tangent, one, other = np.linalg.svd(step[None])[2]  # unit vectors, even where the path turns back
        angle = np.arctan2(other @ first, one @ first)
        first = np.cos(angle) * one + np.sin(angle) * other
        frames.append([first, np.cross(np.copysign(1, tangent @ step) * tangent, first)])
    return np.array(frames)
