"""Compiled forward kinematics of a tree of joints, for the loops that cannot afford a call into Pinocchio.

A frame is a 3 x 4 matrix [R | p] in the root frame. Body 0 is everything fixed to the root, body i is what joint
i moves, and each joint turns about or slides along the z axis of its body's frame.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel


class Kinematics(NamedTuple):
    offsets: Array  # (joints + 1, 3, 4): each body at zero in the frame of its parent, and then the tip
    sliding: NDArray[np.bool_]  # which joints are prismatic
    parents: Indices  # (joints + 1,): the earlier body that carries each body, and then the tip

    def joints_to(self, body: int) -> list[int]:
        """The joints that move a body, from the body to the root."""
        parents, joints = self.parents.tolist(), []
        while body:
            joints.append(body - 1)
            body = parents[body - 1]
        return joints


@kernel
def place_bodies(kinematics: Kinematics, posture: Array, frames: Array) -> None:
    """Fill `frames`, (joints + 2, 3, 4), with the root, each moving body and the tip."""
    offsets, sliding, parents = kinematics
    for row in range(3):
        for column in range(4):
            frames[0, row, column] = row == column
    for i in range(len(offsets)):
        parent = np.uintp(parents[i])
        cos, sin, slide = 1.0, 0.0, 0.0
        if i < len(sliding):
            if sliding[i]:
                slide = posture[i]
            else:
                cos, sin = np.cos(posture[i]), np.sin(posture[i])
        for row in range(3):
            r0, r1, r2 = frames[parent, row, 0], frames[parent, row, 1], frames[parent, row, 2]
            x = r0 * offsets[i, 0, 0] + r1 * offsets[i, 1, 0] + r2 * offsets[i, 2, 0]
            y = r0 * offsets[i, 0, 1] + r1 * offsets[i, 1, 1] + r2 * offsets[i, 2, 1]
            z = r0 * offsets[i, 0, 2] + r1 * offsets[i, 1, 2] + r2 * offsets[i, 2, 2]
            p = r0 * offsets[i, 0, 3] + r1 * offsets[i, 1, 3] + r2 * offsets[i, 2, 3]
            frames[i + 1, row, 0] = cos * x + sin * y
            frames[i + 1, row, 1] = cos * y - sin * x
            frames[i + 1, row, 2] = z
            frames[i + 1, row, 3] = frames[parent, row, 3] + p + slide * z


@kernel
def tip_jacobian(kinematics: Kinematics, frames: Array, jacobian: Array) -> None:
    """Fill `jacobian`, (6, joints), with the tip's linear and then angular velocity per unit speed of each joint."""
    tip = len(frames) - 1
    carrier = kinematics.parents[-1]  # the next body on the way from the tip to the root
    for j in range(len(kinematics.sliding) - 1, -1, -1):
        if j + 1 != carrier:
            for row in range(6):
                jacobian[row, j] = 0.0
            continue
        carrier = kinematics.parents[j]
        sliding = kinematics.sliding[j]
        for row in range(3):
            a, b = (row + 1) % 3, (row + 2) % 3
            swing = frames[j + 1, a, 2] * (frames[tip, b, 3] - frames[j + 1, b, 3])
            swing -= frames[j + 1, b, 2] * (frames[tip, a, 3] - frames[j + 1, a, 3])
            jacobian[row, j] = frames[j + 1, row, 2] if sliding else swing
            jacobian[3 + row, j] = 0.0 if sliding else frames[j + 1, row, 2]


@kernel
def tip_motion(kinematics: Kinematics, postures: Array) -> tuple[Array, Array]:
    """The tip's frame, (m, 3, 4), and Jacobian, (m, 6, joints), at each of m postures."""
    count, joints = postures.shape
    frames, tips, jacobians = np.empty((joints + 2, 3, 4)), np.empty((count, 3, 4)), np.empty((count, 6, joints))
    for i in range(count):
        place_bodies(kinematics, postures[i], frames)
        tip_jacobian(kinematics, frames, jacobians[i])
        for row in range(3):
            for column in range(4):
                tips[i, row, column] = frames[-1, row, column]
    return tips, jacobians
