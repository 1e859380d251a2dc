"""A limit on the speed of the tool."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.ball import face_outward
from tempopt_ros.constraints.curve import Samples, chain_rule, evaluate
from tempopt_ros.constraints.rule import PathConstraint, Rule, Span
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.robot import Robot

_ALONG = np.linspace(0, 1, 5)[:, None]  # where the tool is placed to measure the length of its way


@dataclass(frozen=True, eq=False)
class MaxToolSpeed(PathConstraint):
    """What the keyword `max_tool_speed` is short for."""

    speed: float

    survives_braking: ClassVar[bool] = True

    def bind(self, robot: Robot, origin: Array) -> Rule:
        return _MaxToolSpeed(robot.kinematics, self.speed)


class _MaxToolSpeed(Rule):
    def __init__(self, kinematics: Kinematics, speed: float) -> None:
        self._kinematics = kinematics
        self._speed = self.pace = speed

    def usage(self, states: State) -> Array:
        _, jacobians = tip_motion(self._kinematics, states.position)
        return np.linalg.norm(jacobians[:, :3] @ states.velocity[:, :, None], axis=1) / self._speed

    def describe(self, subject: str, state: State) -> str:
        return f"{subject} moves the tool at {self._excess(state)}"

    def describe_start(self, state: State) -> str:
        return f"the tool starts at {self._excess(state)}"

    def _excess(self, state: State) -> str:
        return f"{self.usage(state).item() * self._speed:.4g} m/s, past max_tool_speed {self._speed:g}"

    def factor(self, span: Span) -> Factor:
        return ToolSpeed(self._kinematics, span.samples, self._speed, span.usable)

    def least_times(self, waypoints: Array) -> Array:
        return tool_distances(self._kinematics, waypoints) / self._speed


def tool_distances(kinematics: Kinematics, waypoints: Array) -> Array:
    """How far the tool goes on each straight line between postures."""
    postures = waypoints[:-1, None] + (waypoints[1:] - waypoints[:-1])[:, None] * _ALONG
    tips, _ = tip_motion(kinematics, postures.reshape(-1, waypoints.shape[1]))
    chords = np.diff(tips[:, :, 3].reshape(-1, len(_ALONG), 3), axis=1)
    return np.linalg.norm(chords, axis=2).sum(axis=1)


class ToolSpeed(Factor):
    count = 3
    tolerance = 2e-3
    compliance = 1e-4

    def __init__(self, kinematics: Kinematics, samples: Samples, speed: float, usable: float) -> None:
        self.steps = samples.steps
        self.lower, self.upper = -usable, usable
        self._kinematics = kinematics
        self._samples = samples
        self._speed = speed

    def linearise(self, knots: Array, rows: Rows) -> None:
        states, slopes = evaluate(knots, self._samples, 2, len(self._kinematics.sliding))
        partials = _velocities(self._kinematics, states, 1 / self._speed, rows.value)
        chain_rule(knots, self._samples, slopes, rows.value, partials, rows.jacobian)
        face_outward(rows)

    def prices(self, rows: Rows) -> Iterator[tuple[str, Indices, Array]]:
        yield "tool_speed", self.steps, np.abs(rows.pull[:, 0])


@kernel
def _velocities(kinematics: Kinematics, states: Array, scale: float, values: Array) -> Array:
    """Fill `values` with the tip's scaled velocity, and return its partials in q and v."""
    _, count, joints = states.shape
    _, jacobians = tip_motion(kinematics, states[0])
    partials = np.empty((count, 3, 2, joints))
    spin = np.empty(3)
    outer = np.empty(3)
    for i in range(count):
        linear = jacobians[i, :3]
        angular = jacobians[i, 3:]
        for row in range(3):
            spin[row] = outer[row] = 0.0
            for j in range(joints):
                outer[row] += linear[row, j] * states[1, i, j]
            values[i, row] = scale * outer[row]
        # A joint turns the velocity that it and the outer joints give, and moves the tip about the inner ones' spin.
        for j in range(joints):
            for row in range(3):
                a, b = (row + 1) % 3, (row + 2) % 3
                turned = angular[a, j] * outer[b] - angular[b, j] * outer[a]
                partials[i, row, 0, j] = scale * (turned + spin[a] * linear[b, j] - spin[b] * linear[a, j])
                partials[i, row, 1, j] = scale * linear[row, j]
            for row in range(3):
                spin[row] += angular[row, j] * states[1, i, j]
                outer[row] -= linear[row, j] * states[1, i, j]
    return partials
