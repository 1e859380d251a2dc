"""Contours for the tests and the benchmark, and a judge of how a motion follows them."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import oracle
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tempopt_ros import PoseGoal

UR_WRIST_SINGULARITY = (0.0, -1.1, 1.5, -0.4, 0.0, 0.0)


def gasket(count=301, length=0.9):
    """A closed oval with nearly straight sides, as (x, y) about the origin. Its points are evenly spaced."""
    angles = np.linspace(0, 2 * np.pi, 20_001)
    radii = ((np.cos(angles) / 1.4) ** 4 + np.sin(angles) ** 4) ** -0.25
    dense = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    distances = np.r_[0, np.linalg.norm(np.diff(dense, axis=0), axis=1).cumsum()]
    wanted = np.linspace(0, distances[-1], count)
    return np.column_stack([np.interp(wanted, distances, each) for each in dense.T]) * length / distances[-1]


def gasket_by_the_wrist_singularity(ur, degrees, **keywords):
    """Poses round the gasket, which pass twice that far from the singularity; and a posture to start from."""
    singular = ur.pose(UR_WRIST_SINGULARITY)
    positions = singular[:3, 3] + gasket() @ [[-0.6, 0.8, 0], [0, 0, 1]]
    orientation = Rotation.from_euler("x", degrees, degrees=True) * Rotation.from_matrix(singular[:3, :3])
    start = np.add(UR_WRIST_SINGULARITY, (0, 0, 0, 0, 0.4, 0))
    return [PoseGoal(position, orientation.as_quat(), **keywords) for position in positions], start


def polygon(corners, points_per_side=1):
    sides = [np.linspace(a, b, points_per_side, endpoint=False) for a, b in pairwise(corners)]
    return np.vstack([*sides, corners[-1]])


def followed(robot, trajectory, poses, end=None, period=2e-3):
    """The tool's motion from where it rests at the first pose, and how far it passes from each pose."""
    points = np.array([pose.position for pose in poses])
    at_knots, _ = oracle.tool_poses(robot, trajectory.positions)
    is_there = (np.linalg.norm(at_knots - points[0], axis=1) < 1e-4) & ~trajectory.velocities.any(axis=1)
    motion = oracle.sampled(trajectory, trajectory.times[is_there][0], end, period)
    positions, rotations = oracle.tool_poses(robot, motion.q)
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    distances = steps.cumsum()
    nearest = cKDTree(positions).query(points)[1]
    misses = [
        oracle.distances_from_path(point[None], positions[max(i - 1, 0) : i + 2])[0]
        for point, i in zip(points, nearest, strict=True)
    ]
    speeds = (steps / np.diff(motion.t))[:-1]
    from_an_end = np.minimum(distances, distances[-1] - distances)[:-1]
    return SimpleNamespace(
        q=motion.q,
        positions=positions,
        rotations=rotations,
        length=distances[-1],
        speeds=speeds,
        speeds_beyond=lambda run_up: speeds[from_an_end > run_up],
        misses=np.array(misses),
        turns=np.array([oracle.pose_miss(robot, motion.q[i], pose)[1] for i, pose in zip(nearest, poses, strict=True)]),
    )
