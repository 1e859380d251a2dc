"""The error of the tool from a target, and poses that must be met at knots."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.ball import face_outward
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.pose_error import POSITION, PoseTarget, pose_error

TRANSLATION, ROTATION = np.eye(6)[:3], np.eye(6)[3:]  # the mixes that pick one part of a pose error
LEAST_TOLERANCE = 9.99e-4  # m or rad; a part with no more is met exactly, as a ball that small would only be stiff
EXACT = 2e-5  # m or rad within which the optimiser meets an exact part
USABLE, OVERSHOOT = 0.995, 4e-3  # shares of a tolerance that the optimiser aims within, and may end past that


class PoseErrors:
    """Linear mixes, (rows, 6), of the tip's error from a target. One target and mix may serve every posture."""

    def __init__(self, kinematics: Kinematics, targets: Sequence[PoseTarget], mixes: Array) -> None:
        self._kinematics = kinematics
        self._positions = np.array([target.position for target in targets])
        self._rotations = np.array([target.rotation for target in targets])
        self._modes = np.array([target.mode for target in targets])
        self._mixes = np.ascontiguousarray(mixes).reshape(-1, *mixes.shape[-2:])

    @classmethod
    def from_frames(cls, kinematics: Kinematics, frames: Array, mode: int, mixes: Array) -> Self:
        """For many targets, given as (n, 3, 4)."""
        errors = cls(kinematics, [], mixes)
        errors._positions, errors._rotations = frames[:, :, 3].copy(), frames[:, :, :3].copy()
        errors._modes = np.full(len(frames), mode)
        return errors

    def at(self, postures: Array) -> tuple[Array, Array]:
        """The values, (n, rows), and their derivatives, (n, rows, joints)."""
        return _errors(self._kinematics, postures, self._positions, self._rotations, self._modes, self._mixes)


def error_from(target: PoseTarget, kinematics: Kinematics, posture: Array) -> Array:
    """The tip's offset from the target, and then its rotation vector in the target's frame."""
    (tip,), (jacobian,) = tip_motion(kinematics, posture[None].copy())
    error = np.empty(6)
    pose_error(target, tip, error, jacobian)
    return error


def shifted(target: PoseTarget, errors: Array) -> list[PoseTarget]:
    """The poses that have each of these errors from the target."""
    rotations = turned(target.rotation, errors[:, 3:].copy())
    poses = zip(target.position + errors[:, :3], rotations, strict=True)
    return [PoseTarget(position, rotation, *target[2:]) for position, rotation in poses]


class Aim(NamedTuple):
    """The position or the orientation of a target, at one knot."""

    knot: int
    target: PoseTarget
    mix: Array


def pose_factors(
    kinematics: Kinematics, layout: KnotLayout, poses: Sequence[tuple[int, PoseTarget, Array]]
) -> list[Factor]:
    """For targets at knots, each with a posture that meets it: a factor of the exact parts, and one of the others."""
    exact, within = [], []
    for knot, target, posture in poses:
        # An exact part aims at what inverse kinematics achieved, which may be a rounding error from the goal.
        (achieved,) = shifted(target, error_from(target, kinematics, posture)[None])
        parts = [(TRANSLATION, target.position_tolerance)]
        if target.mode != POSITION:
            parts.append((ROTATION, target.orientation_tolerance))
        for mix, tolerance in parts:
            if tolerance > LEAST_TOLERANCE:
                within.append(Aim(knot, target, mix / tolerance))
            else:
                exact.append(Aim(knot, achieved, mix))
    return [Poses(kinematics, layout, aims, is_exact=aims is exact) for aims in (exact, within) if aims]


class Poses(Factor):
    """Aims that are all exact, or all within a ball of radius 1."""

    count = 3

    def __init__(self, kinematics: Kinematics, layout: KnotLayout, aims: Sequence[Aim], is_exact: bool) -> None:
        knots, targets, mixes = zip(*aims, strict=True)
        self._knots = np.array(knots)
        self._position = layout.position
        self._errors = PoseErrors(kinematics, targets, np.array(mixes))
        self._is_exact = is_exact
        self.steps = self._knots - 1
        self.columns = np.tile(layout.size + np.arange(layout.joints), (len(aims), 1))
        self.lower, self.upper = (0.0, 0.0) if is_exact else (-USABLE, USABLE)
        self.tolerance = EXACT if is_exact else OVERSHOOT

    def linearise(self, knots: Array, rows: Rows) -> None:
        rows.value[:], rows.jacobian[:, :, self._position] = self._errors.at(knots[self._knots, self._position])
        if not self._is_exact:
            face_outward(rows)


@kernel
def _errors(
    kinematics: Kinematics, postures: Array, positions: Array, rotations: Array, modes: Indices, mixes: Array
) -> tuple[Array, Array]:
    (count, joints) = postures.shape
    rows = mixes.shape[1]
    tips, jacobians = tip_motion(kinematics, postures)
    error = np.empty(6)
    values = np.zeros((count, rows))
    partials = np.zeros((count, rows, joints))
    for i in range(count):
        own, mix = i % len(modes), mixes[i % len(mixes)]
        pose_error(PoseTarget(positions[own], rotations[own], modes[own], 0.0, 0.0), tips[i], error, jacobians[i])
        for row in range(rows):
            for axis in range(6):
                values[i, row] += mix[row, axis] * error[axis]
                for j in range(joints):
                    partials[i, row, j] += mix[row, axis] * jacobians[i, axis, j]
    return values, partials


@kernel
def turned(rotation: Array, vectors: Array) -> Array:
    """The rotation followed by each rotation vector, by Rodrigues' formula."""
    turned = np.zeros((len(vectors), 3, 3))
    for n in range(len(vectors)):
        angle = np.sqrt(vectors[n, 0] ** 2 + vectors[n, 1] ** 2 + vectors[n, 2] ** 2) + 1e-150
        x, y, z = vectors[n, 0] / angle, vectors[n, 1] / angle, vectors[n, 2] / angle
        cos, sin = np.cos(angle), np.sin(angle)
        for row in range(3):
            a, b, c = rotation[row, 0], rotation[row, 1], rotation[row, 2]
            axial = (1 - cos) * (a * x + b * y + c * z)
            turned[n, row, 0] = cos * a + sin * (b * z - c * y) + axial * x
            turned[n, row, 1] = cos * b + sin * (c * x - a * z) + axial * y
            turned[n, row, 2] = cos * c + sin * (a * y - b * x) + axial * z
    return turned
