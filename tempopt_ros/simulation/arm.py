"""An arm integrated with its forward dynamics, whose drives track the position command of a simulated controller."""

import numpy as np

from tempopt_ros.errors import Array
from tempopt_ros.execution.readings import wrapped
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.robot import Robot
from tempopt_ros.simulation.controller import PERIOD, SimulatedController

_STEP = PERIOD * 1e-9
_BANDWIDTH = 60.0  # rad/s, of the critically damped position loop


class SimulatedArm:
    """The drives know the arm's model, so it strays from its command only where they run out of torque."""

    def __init__(self, robot: Robot, posture: Array, time: int) -> None:
        self.controller = SimulatedController(robot.joint_names, posture)
        self.time = time  # ns
        self.position, self.velocity, self.torque = posture.copy(), np.zeros_like(posture), np.zeros_like(posture)
        self._limits = robot.limits
        self._dynamics = Dynamics(robot) if robot.has_inertia else None
        self._command, self._command_velocity = self.position, self.velocity
        self._settled = False

    @property
    def resting(self) -> bool:
        """Whether further steps would change nothing but the time."""
        return self._settled and self.controller.finished

    def step(self) -> None:
        """Advance by one control period."""
        self.time += PERIOD
        if self.resting:
            return
        command = self.controller.update(self.time, self.position, self.velocity).position
        velocity = wrapped(command - self._command, self._limits.continuous) / _STEP
        acceleration = (velocity - self._command_velocity) / _STEP
        lag = wrapped(self._command - self.position, self._limits.continuous)
        feedback = _BANDWIDTH**2 * lag + 2 * _BANDWIDTH * (self._command_velocity - self.velocity)
        self._command, self._command_velocity = command, velocity
        self.velocity = self.velocity + _STEP * self._respond(acceleration + feedback)
        self.position = self.position + _STEP * self.velocity
        self._settled = not velocity.any() and np.abs(self.velocity).max() + np.abs(lag).max() < 1e-10

    def _respond(self, wanted: Array) -> Array:
        """The acceleration that results when the drives try for the wanted one."""
        if self._dynamics is None:
            return wanted
        needed = self._dynamics.torques(self.position[None], self.velocity[None], wanted[None])[0]
        self.torque = np.minimum(np.maximum(needed, -self._limits.torque), self._limits.torque)
        return self._dynamics.acceleration(self.position, self.velocity, self.torque)
