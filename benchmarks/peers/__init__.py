"""Other planners, each made once for an arm and then called with a problem."""

from typing import NamedTuple, Protocol

import pinocchio as pin

from tempopt_ros.arrays import Array


class Arm(Protocol):
    """What a peer is told of the robot. The referee is one, so no peer depends on how this project reads files."""

    model: pin.Model
    lower: Array
    upper: Array
    velocity: Array
    acceleration: Array
    jerk: Array
    torque: Array


class Samples(NamedTuple):
    """A peer's motion as a controller would receive it."""

    times: Array
    positions: Array
    velocities: Array
    accelerations: Array

    @property
    def duration(self) -> float:
        return float(self.times[-1])
