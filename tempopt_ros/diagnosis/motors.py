"""Motors whose effort limit cannot hold the bare arm against gravity."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.robot.dynamics import LoadedArm
from tempopt_ros.robot.friction import friction_remark
from tempopt_ros.robot.limits import unit
from tempopt_ros.robot.robot import Robot


class WeakMotor(NamedTuple):
    joint: str
    evidence: str


def weak_motors(robot: Robot, postures: Array) -> list[WeakMotor]:
    if (dynamics := LoadedArm(robot).dynamics()) is None:
        return []
    postures = np.vstack([robot.home, postures])
    still = np.zeros_like(postures)
    needs = np.abs(dynamics.torques(postures, still, still))
    motors = []
    for index, name in enumerate(robot.joint_names):
        limit, needed = robot.limits.usable_torque[index], needs[:, index]
        if (fails := needed > limit).any():
            units, source = unit("torque", robot.kinematics.sliding[index]), robot.limit_sources[name, "torque"]
            where = where_found(fails[0], fails[1:].mean())
            figures = f"it needs up to {needed.max():.4g} {units}, and has {robot.limits.torque[index]:.4g} ({source})"
            figures += friction_remark(robot.limits, index)
            motors.append(WeakMotor(name, f"cannot hold the bare arm {where}: {figures}"))
    return motors


def where_found(at_home: bool, share: float) -> str:
    return f"{'at home and ' * bool(at_home)}in {round(100 * share, 1):g}% of random postures"
