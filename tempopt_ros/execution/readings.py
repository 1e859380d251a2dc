"""The arm's state, put together from messages as drivers send them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.robot.robot import Robot

QUIET = 0.1  # s for which a joint must stay within the noise to count as resting


class Reading(NamedTuple):
    stamp: int  # ns on the controller's clock, which may be simulated or skewed
    arrived: float  # s on our own steady clock
    positions: Array  # measured
    command: Array | None = None  # the controller's reference, if it publishes one
    progress: float = 0.0  # the controller's time along its trajectory, or 0 if it does not say


@dataclass(slots=True)
class _Joint:
    position: float = math.nan
    velocity: float = math.nan
    stamp: int = 0
    arrived: float = -math.inf
    names: Sequence[str] = ()  # of the message that gave it, which tells publishers apart
    anchor: float = math.nan  # where it last moved to,
    moved: float = -math.inf  # and when


def wrapped(difference: Array, continuous: NDArray[np.bool_]) -> Array:
    """Differences of joint positions, taken the short way round on continuous joints."""
    return difference - continuous * math.tau * np.round(difference / math.tau)


class Readings:
    """The newest value of each joint. `poll` is called before each look, to feed in whatever has arrived."""

    def __init__(self, robot: Robot, clock: Callable[[], float], poll: Callable[[], None] = lambda: None) -> None:
        self.options = ExecutionOptions()
        self.clock, self._poll = clock, poll
        self._names, self.continuous = robot.joint_names, robot.limits.continuous
        self._joints = {name: _Joint() for name in (*robot.joint_names, *robot.other_joints)}
        self._chain = [self._joints[name] for name in robot.joint_names]
        self._turning = {name for name, turns in zip(self._names, self.continuous, strict=True) if turns}
        self._controller: Reading | None = None

    def add_state(
        self, names: Sequence[str], positions: Sequence[float], velocities: Sequence[float], stamp: int, arrived: float
    ) -> None:
        """Take a joint state: any joints in any order, with NaN or no velocities where they are unknown."""
        if len(positions) != len(names):
            return
        speeds = velocities if len(velocities) == len(names) else repeat(math.nan)
        noise = self.options.rest_noise
        for name, position, velocity in zip(names, positions, speeds, strict=False):
            joint = self._joints.get(name)
            if joint is None:
                continue
            if not math.isfinite(position):
                if names == joint.names:  # its own source has lost it, rather than another listing it
                    joint.position = math.nan
                continue
            change = position - joint.anchor
            if math.isnan(change):
                joint.anchor = position
            elif abs(change) > noise and (name not in self._turning or abs(math.remainder(change, math.tau)) > noise):
                joint.anchor, joint.moved = position, arrived
            joint.position, joint.velocity, joint.names = position, velocity, names
            joint.stamp, joint.arrived = stamp, arrived

    def add_controller_state(
        self,
        names: Sequence[str],
        positions: Sequence[float],
        command: Sequence[float],
        progress: float,
        stamp: int,
        arrived: float,
    ) -> None:
        """Take a controller's measured and commanded positions, if they cover the chain."""
        if len(names) == len(positions) == len(command) and set(names).issuperset(self._names):
            rows = np.array([positions, command])[:, [names.index(name) for name in self._names]]
            if np.isfinite(rows).all():
                self._controller = Reading(stamp, arrived, rows[0], rows[1], progress)

    def latest(self) -> Reading:
        """The controller's state if it is fresh, or else the joint states. Those must be fresh in either case."""
        self._poll()
        now, timeout = self.clock(), self.options.state_timeout
        for name, joint in zip(self._names, self._chain, strict=True):
            if math.isnan(joint.position):
                raise PlanningError(Code.STALE_STATE, f"no finite position of {name} has come on joint_states")
            if now - joint.arrived > timeout:
                age = f"{now - joint.arrived:.2f} s old, and state_timeout is {timeout:g} s"
                raise PlanningError(Code.STALE_STATE, f"the last joint state of {name} is {age}")
        if self._controller and now - self._controller.arrived <= timeout:
            return self._controller
        oldest = min(self._chain, key=lambda joint: joint.arrived)
        return Reading(oldest.stamp, oldest.arrived, np.array([joint.position for joint in self._chain]))

    def moving_joint(self) -> str | None:
        """A joint that moves, going by its reported speed and, as some drivers report none, by its positions."""
        for name, joint in zip(self._names, self._chain, strict=True):
            if abs(joint.velocity) > self.options.rest_speed or joint.arrived - joint.moved < QUIET:
                return name
        return None

    def other_joints(self) -> dict[str, float]:
        """The last known positions of joints outside the chain."""
        self._poll()
        known = {name: joint.position for name, joint in self._joints.items() if not math.isnan(joint.position)}
        return {name: position for name, position in known.items() if name not in self._names}

    def gap(self, first: Array, second: Array) -> tuple[float, str]:
        """The largest distance between two postures, and the joint that has it."""
        distances = np.abs(wrapped(first - second, self.continuous))
        return float(distances.max()), self._names[distances.argmax()]
