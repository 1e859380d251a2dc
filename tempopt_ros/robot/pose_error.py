"""How far the tip is from a target, and how that changes with each joint."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import kernel

POSITION, AXIS, POSE = range(3)  # what must match: the position alone, the tool axis too, or the whole orientation


class PoseTarget(NamedTuple):
    """A pose for the tip, in the root frame."""

    position: Array
    rotation: Array  # 3 x 3
    mode: int = POSE
    position_tolerance: float = 0.0
    orientation_tolerance: float = 0.0


def angles_from(reference: Array, rotations: Array, mode: int) -> Array:
    """The angle from one rotation to each of others, counting only what the mode constrains."""
    if mode == AXIS:
        chords = np.linalg.norm(rotations[..., 2] - reference[:, 2], axis=-1)
    else:
        chords = np.linalg.norm(rotations - reference, axis=(-2, -1)) / np.sqrt(2) * (mode != POSITION)
    return 2 * np.arcsin(np.minimum(chords / 2, 1.0))


@kernel
def pose_error(target: PoseTarget, tip: Array, error: Array, jacobian: Array) -> None:
    """Fill `error`, (6,), for the frame `tip`, and turn the tip's `jacobian`, (6, joints), into the error's.

    The first three rows are the offset in the root frame. The others are the rotation vector from the target to the
    tip, in the target's frame: log(R_targetᵀ R) for POSE, the least turn between the z axes for AXIS, whose last row is
    zero, and zero for POSITION.
    """
    r = target.rotation
    for row in range(3):
        error[row] = tip[row, 3] - target.position[row]

    def relative(row: int, column: int) -> float:
        return r[0, row] * tip[0, column] + r[1, row] * tip[1, column] + r[2, row] * tip[2, column]

    # The error's rate is `rate` times the angular velocity in the target's frame.
    x = y = z = 0.0
    rate = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0))
    if target.mode == AXIS:
        u, v, cos = relative(0, 2), relative(1, 2), relative(2, 2)
        sin = np.sqrt(u * u + v * v)
        angle = np.arctan2(sin, cos)
        u, v = (u / sin, v / sin) if sin > 1e-12 else (1.0, 0.0)
        x, y, k = -angle * v, angle * u, angle * cos / sin if sin > 1e-12 else 1.0
        rate = ((v * v + k * u * u, (k - 1) * u * v, -y), ((k - 1) * u * v, u * u + k * v * v, x), (0.0, 0.0, 0.0))
    elif target.mode == POSE:
        # A quaternion, not normalised, from its largest component: accurate up to a half turn.
        xx, yy, zz = relative(0, 0), relative(1, 1), relative(2, 2)
        xy, yx, xz = relative(0, 1), relative(1, 0), relative(0, 2)
        zx, yz, zy = relative(2, 0), relative(1, 2), relative(2, 1)
        if xx + yy + zz > 0:
            w, x, y, z = 1 + xx + yy + zz, zy - yz, xz - zx, yx - xy
        elif xx >= yy and xx >= zz:
            w, x, y, z = zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx
        elif yy >= zz:
            w, x, y, z = xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy
        else:
            w, x, y, z = yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz
        length = np.sqrt(x * x + y * y + z * z) + 1e-150
        angle = 2 * np.arctan2(length, abs(w))
        scale = (angle if w >= 0 else -angle) / length
        x, y, z = scale * x, scale * y, scale * z
        # The inverse of SO(3)'s left Jacobian: k I − [e]× / 2 + c e eᵀ.
        k = angle / 2 * abs(w) / length
        c = (1 - k) / (angle * angle) if angle > 1e-4 else 1 / 12
        rate = (
            (k + c * x * x, c * x * y + z / 2, c * x * z - y / 2),
            (c * x * y - z / 2, k + c * y * y, c * y * z + x / 2),
            (c * x * z + y / 2, c * y * z - x / 2, k + c * z * z),
        )
    error[3], error[4], error[5] = x, y, z
    for j in range(jacobian.shape[1]):
        x = r[0, 0] * jacobian[3, j] + r[1, 0] * jacobian[4, j] + r[2, 0] * jacobian[5, j]
        y = r[0, 1] * jacobian[3, j] + r[1, 1] * jacobian[4, j] + r[2, 1] * jacobian[5, j]
        z = r[0, 2] * jacobian[3, j] + r[1, 2] * jacobian[4, j] + r[2, 2] * jacobian[5, j]
        for row in range(3):
            jacobian[3 + row, j] = rate[row][0] * x + rate[row][1] * y + rate[row][2] * z
