"""Compiled forward kinematics of a tree of joints, for the loops that cannot afford a call into Pinocchio.

A frame is a 3 x 4 matrix [R | p] in the root frame. Body 0 is everything fixed to the root. Each further body is what
one joint or mimic joint moves, and turns about or slides along the z axis of its frame. Bodies are numbered depth
first. A posture has a value for each independent joint only, so there may be more bodies than joints.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel

Vector = tuple[float, float, float]

# The joint that moves a body on its parent, and the angle and the distance that it does so for each of its own units.
DRIVE = np.dtype([("joint", np.uint64), ("turn", float), ("slide", float)])


class Kinematics(NamedTuple):
    offsets: Array  # (bodies + 1, 3, 4): each moving body at zero in the frame of its parent, and then the tip
    parents: Indices  # (bodies + 1,): the earlier body that carries each of them, and then the tip
    drives: NDArray[np.void]  # (bodies,) of DRIVE
    sliding: NDArray[np.bool_]  # (joints,): which are prismatic
    periodic: NDArray[np.bool_]  # (joints,): which leave every body where it was after a whole turn

    def bodies_to(self, body: int) -> list[int]:
        """A moving body and those that carry it, from the body to the root."""
        parents, bodies = self.parents.tolist(), []
        while body:
            bodies.append(body)
            body = parents[body - 1]
        return bodies

    def joints_to(self, body: int) -> list[int]:
        """The joints that move a body, each once, from the body to the root."""
        joints = self.drives["joint"].tolist()
        return list(dict.fromkeys(joints[each - 1] for each in self.bodies_to(body)))

    def coupling(self) -> Array:
        """The matrix, (bodies, joints), that takes a posture to how far each body has turned or slid from zero."""
        multipliers = self.drives["turn"] + self.drives["slide"]
        return multipliers[:, None] * np.eye(len(self.sliding))[self.drives["joint"]]


@kernel
def place_bodies(kinematics: Kinematics, posture: Array, frames: Array) -> None:
    """Fill `frames`, (bodies + 2, 3, 4), with the root, each moving body and the tip."""
    offsets, parents, drives = kinematics.offsets, kinematics.parents, kinematics.drives
    for row in range(3):
        for column in range(4):
            frames[0, row, column] = row == column
    for i in range(len(offsets)):
        parent = np.uintp(parents[i])
        cos, sin, slide = 1.0, 0.0, 0.0
        if i < len(drives):
            value = posture[drives[i].joint]
            angle, slide = drives[i].turn * value, drives[i].slide * value
            cos, sin = np.cos(angle), np.sin(angle)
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


@inner
def tip_twist(kinematics: Kinematics, frames: Array, body: int) -> tuple[Vector, Vector]:
    """The linear and angular velocity that a body which carries the tip gives it, per unit speed of its joint."""
    tip, turn, slide = len(frames) - 1, kinematics.drives[body - 1].turn, kinematics.drives[body - 1].slide
    x, y, z = frames[body, 0, 2], frames[body, 1, 2], frames[body, 2, 2]
    dx = frames[tip, 0, 3] - frames[body, 0, 3]
    dy = frames[tip, 1, 3] - frames[body, 1, 3]
    dz = frames[tip, 2, 3] - frames[body, 2, 3]
    wx, wy, wz = turn * x, turn * y, turn * z
    return (slide * x + wy * dz - wz * dy, slide * y + wz * dx - wx * dz, slide * z + wx * dy - wy * dx), (wx, wy, wz)


@kernel
def tip_jacobian(kinematics: Kinematics, frames: Array, jacobian: Array) -> None:
    """Fill `jacobian`, (6, joints), with the tip's linear and then angular velocity per unit speed of each joint."""
    for row in range(6):
        for j in range(jacobian.shape[1]):
            jacobian[row, j] = 0.0
    body = kinematics.parents[-1]
    while body:
        j = kinematics.drives[body - 1].joint
        linear, angular = tip_twist(kinematics, frames, body)
        for row in range(3):
            jacobian[row, j] += linear[row]
            jacobian[3 + row, j] += angular[row]
        body = kinematics.parents[body - 1]


@kernel
def tip_motion(kinematics: Kinematics, postures: Array) -> tuple[Array, Array]:
    """The tip's frame, (m, 3, 4), and Jacobian, (m, 6, joints), at each of m postures."""
    count, joints = postures.shape
    frames = np.empty((len(kinematics.drives) + 2, 3, 4))
    tips, jacobians = np.empty((count, 3, 4)), np.empty((count, 6, joints))
    for i in range(count):
        place_bodies(kinematics, postures[i], frames)
        tip_jacobian(kinematics, frames, jacobians[i])
        for row in range(3):
            for column in range(4):
                tips[i, row, column] = frames[-1, row, column]
    return tips, jacobians
