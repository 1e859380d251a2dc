"""What MoveIt's requests ask of a straight motion beyond the planner's options: Pilz's limits and jump thresholds."""

from typing import Any

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.solve.timeline import slowed_down
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.limits import CartesianLimits
from tempopt_ros.robot.robot import Robot

_SAMPLES = 32  # in each step of a trajectory
_MARGIN = 1.01  # for peaks between the samples
_TURN_PER_STEP = 3.5  # rad for each metre of max_step, as in MoveIt
_MAX_STEPS = 100_000


def slowed(
    robot: Robot, trajectory: Trajectory, limits: CartesianLimits, velocity_scale: float, acceleration_scale: float
) -> Trajectory:
    """The same path, evenly slowed until the tip keeps the scaled limits."""
    times = _sample_times(trajectory)
    linear, angular = _tip_velocities(robot, trajectory, times)
    acceleration = min(limits.max_trans_acc, limits.max_trans_dec) * acceleration_scale
    radius = limits.max_trans_vel / limits.max_rot_vel  # by which Pilz counts a turn as a distance
    factor = 1.0
    for velocity in linear, angular * radius:
        top_speed = np.linalg.norm(velocity, axis=1).max()
        top_acceleration = (np.linalg.norm(np.diff(velocity, axis=0), axis=1) / np.diff(times)).max()
        excess = max(top_speed / (limits.max_trans_vel * velocity_scale), np.sqrt(top_acceleration / acceleration))
        factor = max(factor, float(excess) * _MARGIN)
    return slowed_down(trajectory, factor * trajectory.duration)


def check_jumps(robot: Robot, trajectory: Trajectory, message: Any) -> None:
    """Refuse a path on which the joints exceed a GetCartesianPath request's thresholds over one `max_step`."""
    thresholds = np.where(robot.kinematics.sliding, message.prismatic_jump_threshold, message.revolute_jump_threshold)
    if not (message.jump_threshold > 0 or (thresholds > 0).any()):
        return
    if not message.max_step > 0:
        raise PlanningError(Code.INVALID_REQUEST, "a jump threshold needs a max_step above 0")
    steps = _joint_steps(robot, trajectory, message.max_step)
    for name, largest, threshold in zip(robot.joint_names, steps.max(axis=0), thresholds, strict=True):
        if 0 < threshold < largest:
            reason = f"{name} moves by {largest:.3g} in one max_step, and its jump threshold is {threshold:g}"
            raise PlanningError(Code.NO_SOLUTION, reason)
    distances = steps.sum(axis=1)
    if message.jump_threshold > 0 and distances.max() > message.jump_threshold * distances.mean():
        ratio = distances.max() / distances.mean()
        reason = f"in one max_step the joints move {ratio:.3g} times their mean, which is above jump_threshold"
        raise PlanningError(Code.NO_SOLUTION, reason)


def _joint_steps(robot: Robot, trajectory: Trajectory, max_step: float) -> Array:
    """How far each joint moves in each of the equal steps of the tool."""
    times = _sample_times(trajectory)
    speed, turning = (np.linalg.norm(each, axis=1) for each in _tip_velocities(robot, trajectory, times))
    rate = np.maximum(speed, turning / _TURN_PER_STEP)
    progress = np.append(0.0, np.cumsum((rate[1:] + rate[:-1]) / 2 * np.diff(times)))
    if progress[-1] > _MAX_STEPS * max_step:
        raise PlanningError(Code.INVALID_REQUEST, f"max_step must give at most {_MAX_STEPS:,} steps")
    marks = np.linspace(0, progress[-1], int(progress[-1] / max_step) + 2)
    return np.abs(np.diff(trajectory.at(np.interp(marks, progress, times)).position, axis=0))


def _sample_times(trajectory: Trajectory) -> Array:
    knots = np.arange(len(trajectory.times))
    return np.interp(np.linspace(0, knots[-1], knots[-1] * _SAMPLES + 1), knots, trajectory.times)


def _tip_velocities(robot: Robot, trajectory: Trajectory, times: Array) -> tuple[Array, Array]:
    """Linear and angular."""
    postures, velocities, _ = trajectory.at(times)
    twists = np.einsum("mij,mj->mi", tip_motion(robot.kinematics, postures)[1], velocities)
    return twists[:, :3], twists[:, 3:]
