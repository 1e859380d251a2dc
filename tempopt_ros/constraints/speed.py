"""A limit on the speed of the tool."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.vectors import along, cross
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.ball import face_outward
from tempopt_ros.constraints.curve import Samples, chain_rule, evaluate
from tempopt_ros.constraints.links import frame_of
from tempopt_ros.constraints.rule import PathConstraint, Rule, Span
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import Kinematics, place_bodies, tip_motion, tip_twist
from tempopt_ros.robot.robot import Robot

_ALONG = np.linspace(0, 1, 5)[:, None]  # where the tool is placed to measure the length of its way


@dataclass(frozen=True, eq=False)
class MaxToolSpeed(PathConstraint):
    """What the keyword `max_tool_speed` is short for."""

    speed: float
    link: str | None = None

    survives_braking: ClassVar[bool] = True

    def bind(self, robot: Robot, origin: Array) -> Rule:
        return _MaxToolSpeed(frame_of(robot, self.link), self.speed)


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
    frames = np.empty((len(kinematics.drives) + 2, 3, 4))
    partials = np.zeros((count, 3, 2, joints))
    for i in range(count):
        place_bodies(kinematics, states[0, i], frames)
        spin = outer = (0.0, 0.0, 0.0)
        body = kinematics.parents[-1]
        while body:
            spin = along(spin, tip_twist(kinematics, frames, body)[1], states[1, i, kinematics.drives[body - 1].joint])
            body = kinematics.parents[body - 1]
        # A joint turns the velocity that it and the outer joints give, and moves the tip about the inner ones' spin.
        body = kinematics.parents[-1]
        while body:
            j = kinematics.drives[body - 1].joint
            linear, angular = tip_twist(kinematics, frames, body)
            outer = along(outer, linear, states[1, i, j])
            spin = along(spin, angular, -states[1, i, j])
            turned, moved = cross(angular, outer), cross(spin, linear)
            for row in range(3):
                partials[i, row, 0, j] += scale * (turned[row] + moved[row])
                partials[i, row, 1, j] += scale * linear[row]
            body = kinematics.parents[body - 1]
        for row in range(3):
            values[i, row] = scale * outer[row]
    return partials
