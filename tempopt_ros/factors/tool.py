"""What the tool must do: meet poses at knots, and between them keep its speed, its tilt and a straight line."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.compiled import kernel
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.errors import Array, Indices
from tempopt_ros.factors.ball import face_outward
from tempopt_ros.factors.curve import Samples, chain_rule, evaluate
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.pose_error import AXIS, Target, pose_error

LINE_WIDTH, LINE_TWIST = 4e-4, 5e-3  # m and rad to either side of a line, along each axis


class Poses(Factor):
    """The position (`part` 0) or orientation (`part` 1) of the tip at knots: all exact, or all within tolerances."""

    count = 3

    def __init__(self, kinematics: Kinematics, size: int, aims: Sequence[tuple[int, Target, int]], exact: bool) -> None:
        """`aims` are (knot, target, part)."""
        knots, targets, parts = zip(*aims, strict=True)
        self._knots, self._kinematics, self._exact = np.array(knots), kinematics, exact
        self._targets, self._joints = _stack(targets), len(kinematics.sliding)
        self._mixes = np.array([np.eye(6)[3 * part : 3 * part + 3] for part in parts])
        self.steps, self.columns = self._knots - 1, np.tile(size + np.arange(self._joints), (len(aims), 1))
        if exact:
            self.lower, self.upper, self.tolerance = 0.0, 0.0, 2e-5
        else:
            self._mixes /= np.array([target[3 + part] for _, target, part in aims])[:, None, None]
            self.lower, self.upper, self.tolerance = -0.995, 0.995, 4e-3

    def linearise(self, knots: Array, rows: Rows) -> None:
        postures = knots[self._knots, : self._joints]
        partials = _errors(self._kinematics, postures, *self._targets, self._mixes, rows.value)
        rows.jacobian[:, :, : self._joints] = partials[:, :, 0]
        if not self._exact:
            face_outward(rows)


class _AlongTheWay(Factor):
    """Linear mixes of the tip's error from one target, at samples."""

    def __init__(self, kinematics: Kinematics, samples: Samples, target: Target, mix: Array) -> None:
        self.steps, self.count = samples.steps, len(mix)
        self._kinematics, self._samples = kinematics, samples
        self._targets, self._mix = _stack([target]), mix[None].copy()

    def linearise(self, knots: Array, rows: Rows) -> None:
        states, slopes = evaluate(knots, self._samples, 1, len(self._kinematics.sliding))
        partials = _errors(self._kinematics, states[0], *self._targets, self._mix, rows.value)
        chain_rule(knots, self._samples, slopes, rows.value, partials, rows.jacobian)


class Tilt(_AlongTheWay):
    tolerance, compliance = 5e-3, 1e-4

    def __init__(self, kinematics: Kinematics, samples: Samples, upright: Array, most: float, usable: float) -> None:
        super().__init__(kinematics, samples, Target(np.zeros(3), upright, AXIS), np.eye(6)[3:] / most)
        self.lower, self.upper = -usable, usable

    def linearise(self, knots: Array, rows: Rows) -> None:
        super().linearise(knots, rows)
        face_outward(rows)


class Line(_AlongTheWay):
    """A thin tube about the errors from `-half` to `half`, (6,), which are measured from the line's `middle`."""

    tolerance = 0.2

    def __init__(self, kinematics: Kinematics, samples: Samples, middle: Target, half: Array) -> None:
        units = np.repeat([LINE_WIDTH, LINE_TWIST], 3)
        # The first axis runs along the line and the rest across it.
        axes = np.linalg.qr(np.c_[half / units, np.eye(6)])[0].T
        axes[0] /= np.linalg.norm(half / units) + 1
        super().__init__(kinematics, samples, middle, axes / units)
        self.lower, self.upper = -1.0, 1.0


class ToolSpeed(Factor):
    count = 3
    tolerance, compliance = 2e-3, 1e-4

    def __init__(self, kinematics: Kinematics, samples: Samples, most: float, usable: float) -> None:
        self.steps, self.lower, self.upper = samples.steps, -usable, usable
        self._kinematics, self._samples, self._most = kinematics, samples, most

    def linearise(self, knots: Array, rows: Rows) -> None:
        states, slopes = evaluate(knots, self._samples, 2, len(self._kinematics.sliding))
        partials = _velocities(self._kinematics, states, 1 / self._most, rows.value)
        chain_rule(knots, self._samples, slopes, rows.value, partials, rows.jacobian)
        face_outward(rows)


def _stack(targets: Sequence[Target]) -> tuple[Array, Array, Indices]:
    positions, rotations, modes, *_ = (np.array(field) for field in zip(*targets, strict=True))
    return positions, rotations, modes


@kernel
def _errors(
    kinematics: Kinematics, q: Array, positions: Array, rotations: Array, modes: Indices, mixes: Array, values: Array
) -> Array:
    """Fill `values` with mix · error at each posture and return the partials. One target and mix may serve all."""
    tips, jacobians = tip_motion(kinematics, q)
    error, partials = np.empty(6), np.zeros((len(q), mixes.shape[1], 1, q.shape[1]))
    for i in range(len(q)):
        own = i % len(modes)
        pose_error(Target(positions[own], rotations[own], modes[own], 0.0, 0.0), tips[i], error, jacobians[i])
        for row in range(mixes.shape[1]):
            values[i, row] = 0.0
            for axis in range(6):
                values[i, row] += mixes[own, row, axis] * error[axis]
                for j in range(q.shape[1]):
                    partials[i, row, 0, j] += mixes[own, row, axis] * jacobians[i, axis, j]
    return partials


@kernel
def _velocities(kinematics: Kinematics, states: Array, scale: float, values: Array) -> Array:
    """Fill `values` with the tip's scaled velocity, and return its partials in q and v."""
    _, count, joints = states.shape
    _, jacobians = tip_motion(kinematics, states[0])
    partials, spin, outer = np.empty((count, 3, 2, joints)), np.empty(3), np.empty(3)
    for i in range(count):
        linear, angular = jacobians[i, :3], jacobians[i, 3:]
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
