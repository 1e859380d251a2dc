"""The configuration of a six-joint arm: the side of its singularity on which the shoulder, elbow and wrist each are.

The sides come from the joints' axes alone, so they need no knowledge of the make. A side is 1 or -1, and 0 where the
arm is at that singularity or has no such side.
"""

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.vectors import Pose, Vector, along, cross, dot, minus, norm, pose_at
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.robot.kinematics import Kinematics, place_bodies
from tempopt_ros.robot.robot import Robot

PARTS = "shoulder", "elbow", "wrist"
SINGULAR = 0.01  # a sine below which the arm is taken to be on neither side
PARALLEL = 0.1  # a sine below which two axes count as parallel


def has_sides(robot: Robot) -> bool:
    return any(len(joints) == 6 for joints, _ in robot.arms)


def sides_of(robot: Robot, postures: Array) -> Array:
    """The sides of each posture, (postures, 3 for each arm). Only an arm of six joints has any."""
    sines = np.zeros((len(postures), len(robot.arms), len(PARTS)))
    for arm, (joints, kinematics) in enumerate(robot.arms):
        if len(joints) == 6:
            sines[:, arm] = side_sines(kinematics, postures.take(joints, axis=1))
    sides = np.sign(sines) * (np.abs(sines) > SINGULAR)
    return sides.reshape(len(postures), len(robot.arms) * len(PARTS))


def sides_after(before: Array, sides: Array) -> Array:
    """An arm at a singularity still belongs to the side that it came from."""
    return np.where(sides == 0, before, sides)


def flips_along(robot: Robot, postures: Array) -> NDArray[np.bool_]:
    """Which parts change sides from each posture to the next, as `sides_of` lists them."""
    sides = sides_of(robot, postures)
    for i in range(1, len(sides) if sides.any() else 0):
        sides[i] = sides_after(sides[i - 1], sides[i])
    return sides[:-1] * sides[1:] < 0


def named(flipped: NDArray[np.bool_]) -> str:
    return " and ".join(part for index, part in enumerate(PARTS) if flipped[index :: len(PARTS)].any())


@kernel
def side_sines(kinematics: Kinematics, postures: Array) -> Array:
    """For each part, the sine of an angle that passes zero at its singularity."""
    sliding = kinematics.sliding
    frames = np.empty((len(kinematics.drives) + 2, 3, 4))
    bodies = np.empty(6, np.int64)  # the first that each joint moves
    for body in range(len(kinematics.drives), 0, -1):
        bodies[kinematics.drives[body - 1].joint] = body
    sines = np.zeros((len(postures), 3))
    for i in range(len(postures)):
        place_bodies(kinematics, postures[i], frames)
        first, second, third = pose_at(frames, bodies[0]), pose_at(frames, bodies[1]), pose_at(frames, bodies[2])
        fourth, fifth, sixth = pose_at(frames, bodies[3]), pose_at(frames, bodies[4]), pose_at(frames, bodies[5])
        forearm_end = _nearest_on_axis(fourth, fifth)
        by_second = _motion(second, sliding[1], forearm_end)
        by_third = _motion(third, sliding[2], forearm_end)
        forward = cross(first[2], second[2])
        turning = not (sliding[0] or sliding[1] or sliding[2])
        if turning and norm(forward) > PARALLEL and norm(cross(second[2], third[2])) < PARALLEL:
            to_wrist = minus(_nearest_on_axis(fifth, sixth), second[3])
            offset = dot(forward, minus(second[3], first[3]))
            sines[i, 0] = (dot(forward, to_wrist) + offset) / (norm(to_wrist) + 1e-9)
            sines[i, 1] = _volume(second[2], by_second, by_third)
        else:  # not the usual articulated arm, so its first three joints have one side between them
            sines[i, 1] = _volume(_motion(first, sliding[0], forearm_end), by_second, by_third)
        if not (sliding[3] or sliding[4] or sliding[5]):
            sines[i, 2] = _volume(fourth[2], fifth[2], sixth[2])
    return sines


@inner
def _nearest_on_axis(joint: Pose, other: Pose) -> Vector:
    """The point of one joint's axis that is nearest to another's."""
    normal = cross(joint[2], other[2])
    distance = dot(cross(minus(other[3], joint[3]), other[2]), normal) / (dot(normal, normal) + 1e-9)
    return along(joint[3], joint[2], distance)


@inner
def _motion(joint: Pose, sliding: bool, point: Vector) -> Vector:
    return joint[2] if sliding else cross(joint[2], minus(point, joint[3]))


@inner
def _volume(a: Vector, b: Vector, c: Vector) -> float:
    """The signed volume that three directions span."""
    return dot(a, cross(b, c)) / (norm(a) * norm(b) * norm(c) + 1e-12)
