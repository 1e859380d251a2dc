"""An arm integrated with its forward dynamics, whose drives track the position command of a simulated controller."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.robot import Robot
from tempopt_ros.simulation.controller import PERIOD, SimulatedController

BANDWIDTH = 60.0  # rad/s, of the critically damped position loop
TOP_SPEED = 3.0  # times the velocity limits; it keeps a large step in the command from upsetting the integration
SLIDING = 0.02  # rad/s from which friction has most of its size; a sharper onset would upset the integration
SETTLED = 1e-10  # rad and rad/s from the command, within which stepping further would change nothing


class SimulatedArm:
    """The drives know the arm's model, so it strays from its command only by `lag` and `friction`,
    and where torque runs out. An arm without masses has no friction.

    `shares` are the joints of each controller, if there are several.
    """

    def __init__(
        self, robot: Robot, posture: Array, time: int, period: int = PERIOD, shares: Sequence[Sequence[str]] = ()
    ) -> None:
        self.joint_names, self._period = robot.joint_names, period
        self.controllers: dict[SimulatedController, list[int]] = {}  # each with the columns of its joints
        for names in shares if len(shares) > 1 else [robot.joint_names]:
            columns = [robot.joint_names.index(name) for name in names]
            self.controllers[SimulatedController(tuple(names), posture[columns], period)] = columns
        self.controller = next(iter(self.controllers))
        self._order = np.argsort(np.concatenate(list(self.controllers.values())))
        self.time = time  # ns
        self.lag: float | Array = 0.0  # s, of first order
        self.friction = 0.0  # rad by which a moving joint must trail for its drive to overcome it
        self.position, self.velocity, self.torque = posture.copy(), np.zeros_like(posture), np.zeros_like(posture)
        self._limits, self._step = robot.limits, period * 1e-9
        self._top_speed = TOP_SPEED * robot.limits.velocity
        self._dynamics = Dynamics(robot) if robot.has_inertia else None
        self._target, self._target_velocity = self.position, self.velocity  # the command after the lag
        self._settled_at = np.empty(0)  # the command, once the arm rests on it

    @property
    def output(self) -> State:
        """Of all the controllers."""
        if len(self.controllers) == 1:
            return self.controller.output
        return State(*np.hstack([controller.output for controller in self.controllers])[:, self._order])

    @property
    def resting(self) -> bool:
        """Whether further steps would change nothing but the time."""
        finished = all(controller.finished for controller in self.controllers)
        return finished and np.array_equal(self._settled_at, self.output.position)

    def step(self) -> None:
        """One control period: the arm follows the last output, and then the controller reads it and writes the next."""
        self.time += self._period
        command = self.output.position
        if not np.array_equal(self._settled_at, command):
            self._follow(command)
        for controller, columns in self.controllers.items():
            controller.update(self.time, self.position.take(columns), self.velocity.take(columns))

    def _follow(self, command: Array) -> None:
        step, ahead = self._step, command - self._target
        if self._limits.continuous.any():
            ahead -= self._limits.continuous * 2 * np.pi * np.round(ahead / (2 * np.pi))
        velocity = ahead / (self.lag + step)
        if self._dynamics is None:
            self.velocity = velocity
        else:
            feedforward = (velocity - self._target_velocity) / step
            feedback = BANDWIDTH**2 * (self._target - self.position)
            feedback += 2 * BANDWIDTH * (self._target_velocity - self.velocity)
            drag = BANDWIDTH**2 * self.friction * np.tanh(self.velocity / SLIDING)
            self.velocity = self.velocity + step * (self._respond(self._dynamics, feedforward + feedback) - drag)
            self.velocity = np.minimum(np.maximum(self.velocity, -self._top_speed), self._top_speed)
        self.position = self.position + step * self.velocity
        self._target, self._target_velocity = self._target + step * velocity, velocity
        unrest = np.abs([ahead, self.velocity, self._target - self.position]).max()
        self._settled_at = command if unrest < SETTLED else np.empty(0)

    def _respond(self, dynamics: Dynamics, wanted: Array) -> Array:
        """The acceleration that results when the drives try for the wanted one."""
        needed = dynamics.torques(self.position[None], self.velocity[None], wanted[None])[0]
        self.torque = np.minimum(np.maximum(needed, -self._limits.torque), self._limits.torque)
        return dynamics.acceleration(self.position, self.velocity, self.torque)
