"""Judges trajectories at 1 kHz with SciPy and Pinocchio, sharing no code with the planner or its verifier."""

from types import SimpleNamespace

import numpy as np
import pinocchio as pin
from scipy.interpolate import BPoly
from scipy.spatial.transform import Rotation

from tempopt_ros import PoseGoal


def curve(trajectory):
    knots = np.stack([trajectory.positions, trajectory.velocities, trajectory.accelerations], axis=1)
    return BPoly.from_derivatives(trajectory.times, knots)


def sampled(trajectory, begin=0.0, end=None, period=1e-3):
    spline, end = curve(trajectory), trajectory.duration if end is None else end
    t = np.r_[np.arange(begin, end, period), end]
    return SimpleNamespace(t=t, q=spline(t), v=spline(t, 1), a=spline(t, 2), j=spline(t, 3))


def tool_poses(robot, postures):
    """Positions and rotation matrices of the tip."""
    data, tip, poses = robot.model.createData(), robot.model.getFrameId(robot.tip), []
    for q in np.atleast_2d(postures):
        pin.framesForwardKinematics(robot.model, data, np.array(q))
        poses.append(data.oMf[tip].homogeneous)
    return np.array(poses)[:, :3, 3], np.array(poses)[:, :3, :3]


def pose_goal(robot, posture, oriented=True, **keywords):
    (position,), (rotation,) = tool_poses(robot, posture)
    return PoseGoal(position, Rotation.from_matrix(rotation).as_quat() if oriented else None, **keywords)


def pose_miss(robot, posture, goal):
    """The distance and angle by which a posture misses a goal."""
    (position,), (rotation,) = tool_poses(robot, posture)
    wanted = Rotation.from_matrix(rotation) if goal.orientation is None else Rotation.from_quat(goal.orientation)
    if goal.free_spin:
        angle = np.arccos(min(wanted.as_matrix()[:, 2] @ rotation[:, 2], 1))
    else:
        angle = (wanted.inv() * Rotation.from_matrix(rotation)).magnitude()
    return np.linalg.norm(position - goal.position), angle


def tool_speeds(robot, motion):
    return np.linalg.norm(np.diff(tool_poses(robot, motion.q)[0], axis=0), axis=1)[:-1] / np.diff(motion.t)[:-1]


def tilts(robot, motion):
    axes = tool_poses(robot, motion.q)[1][:, :, 2]
    return np.arccos(np.minimum(axes @ axes[0], 1))


def distances_from_path(points, path):
    starts, spans = np.asarray(path)[:-1], np.diff(path, axis=0)
    offsets = points[:, None] - starts
    shares = np.clip((offsets * spans).sum(axis=2) / ((spans**2).sum(axis=1) + 1e-30), 0, 1)
    return np.linalg.norm(offsets - shares[..., None] * spans, axis=2).min(axis=1)


def torques(robot, motion, payload=None):
    model = pin.Model(robot.model)
    if payload:
        tip = model.frames[model.getFrameId(robot.tip)]
        mass = pin.Inertia(payload.mass, np.array(payload.center), np.zeros((3, 3)))
        model.inertias[tip.parentJoint] = model.inertias[tip.parentJoint] + tip.placement.act(mass)
    data = model.createData()
    return np.array([pin.rnea(model, data, *state) for state in zip(motion.q, motion.v, motion.a, strict=True)])


def assert_within_limits(robot, trajectory, payload=None, velocity_scale=1, acceleration_scale=1):
    """Returns the samples."""
    motion, limits = sampled(trajectory), robot.limits
    assert trajectory.times[0] == 0
    assert (np.diff(np.rint(trajectory.times * 1e9)) > 0).all()
    assert not trajectory.velocities[-1].any()
    assert not trajectory.accelerations[-1].any()
    assert (motion.q >= np.minimum(limits.lower, motion.q[0]) - 1e-6).all()
    assert (motion.q <= np.maximum(limits.upper, motion.q[0]) + 1e-6).all()
    assert (np.abs(motion.v) / limits.velocity).max() <= 1.001 * velocity_scale
    assert (np.abs(motion.a) / limits.acceleration).max() <= 1.001 * acceleration_scale
    assert (np.abs(motion.j) / limits.jerk).max() <= 1.001 * acceleration_scale
    assert (np.abs(torques(robot, motion, payload)) / limits.torque).max() <= 1.001
    return motion
