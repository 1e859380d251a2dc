"""The path that a heading leads along, and a motion that takes it up within the limits and then brakes.

The motion is a cubic B-spline. Its velocity, acceleration and jerk are bounded by the first, second and third
differences of its control points, so each step chooses one more velocity.
"""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import kernel, nested
from tempopt_ros.linear_systems import solve_in_place
from tempopt_ros.robot.kinematics import Kinematics, place_bodies, tip_jacobian

DAMPING = 1e-9  # only so that the joints' velocities are defined for a redundant arm, and at a singularity
ACCELERATION_SHARE = 0.7  # of the limits for changing the speed; the rest is for the bends of the path
JERK_SHARE = 0.7
EASING_SHARE = 0.55  # of the jerk limits that is counted on for ending such a change, so that it does not overshoot
MAX_STEPS = 1000


class Heading(NamedTuple):
    """A direction of the joints, which for a twist changes with the posture."""

    kinematics: Kinematics  # with the jogged link as its tip
    body: int  # in whose axes the twist is given
    twist: Array  # (6,): linear and then angular
    priorities: Array  # (6,): of its parts, where the arm cannot meet them all
    mobilities: Array  # (joints,): how freely each is used for it; all zero in a jog by joint
    joints: Array  # (joints,): the direction of a jog by joint


@kernel
def _linearise(heading: Heading, posture: Array, jacobian: Array, inverse: Array) -> None:
    """Fill in the tip's Jacobian in the heading's axes, (6, joints), and its weighted pseudo-inverse, (joints, 6)."""
    count, mobilities = len(posture), heading.mobilities
    frames, in_root = np.empty((len(heading.kinematics.drives) + 2, 3, 4)), np.empty((6, count))
    place_bodies(heading.kinematics, posture, frames)
    tip_jacobian(heading.kinematics, frames, in_root)
    for row in range(6):
        for j in range(count):
            jacobian[row, j] = 0.0
            for axis in range(3):
                jacobian[row, j] += frames[heading.body, axis, row % 3] * in_root[row - row % 3 + axis, j]
    system = np.zeros((count, count + 6))
    for i in range(count):
        system[i, i] = DAMPING
        for row in range(6):
            system[i, count + row] = mobilities[i] * jacobian[row, i] * heading.priorities[row] ** 2
            for j in range(i, count):
                system[i, j] += system[i, count + row] * jacobian[row, j] * mobilities[j]
    solve_in_place(system, count, count + 6)
    for i in range(count):
        for row in range(6):
            inverse[i, row] = mobilities[i] * system[i, count + row]


@nested
def _direct(heading: Heading, inverse: Array, direction: Array) -> None:
    for j in range(len(direction)):
        direction[j] = heading.joints[j]
        for row in range(6):
            direction[j] += inverse[j, row] * heading.twist[row]


@kernel
def trace(heading: Heading, start: Array, strides: Array) -> tuple[Array, Array, Array, Array]:
    """Follow the heading by the midpoint rule, with the fastest joint going so far in each step.

    For the start and each step's end, it returns the distance along the heading, the posture, the joints' velocities
    for a unit of speed, and the Jacobian.
    """
    count, joints = len(strides) + 1, len(start)
    distances, jacobians = np.zeros(count), np.empty((count, 6, joints))
    postures, directions = np.empty((count, joints)), np.empty((count, joints))
    posture, middle, direction = start.copy(), np.empty(joints), np.empty(joints)
    jacobian, inverse = np.empty((6, joints)), np.empty((joints, 6))
    for k in range(count):
        _linearise(heading, posture, jacobians[k], inverse)
        _direct(heading, inverse, direction)
        fastest = DAMPING
        for j in range(joints):
            postures[k, j], directions[k, j] = posture[j], direction[j]
            fastest = max(fastest, abs(direction[j]))
        if k + 1 < count:
            step = strides[k] / fastest
            distances[k + 1] = distances[k] + step
            for j in range(joints):
                middle[j] = posture[j] + step * direction[j] / 2
            _linearise(heading, middle, jacobian, inverse)
            _direct(heading, inverse, direction)
            for j in range(joints):
                posture[j] += step * direction[j]
    return distances, postures, directions, jacobians


@kernel
def _carry(rate: Array, before: Array, jacobian: Array, inverse: Array) -> None:
    """Change a rate of the joints so that it does to the tip what it did where the Jacobian was `before`."""
    lost = np.zeros(6)
    for row in range(6):
        for j in range(len(rate)):
            lost[row] += (before[row, j] - jacobian[row, j]) * rate[j]
    for j in range(len(rate)):
        for row in range(6):
            rate[j] += inverse[j, row] * lost[row]


@nested
def _approach(velocity: Array, gain: Array, target: Array, rates: Array, step: float) -> None:
    """Take a velocity one step towards a target. `gain` is what it gained in the step before.

    Every bound scales all joints alike, so that what is parallel stays so.
    """
    by_acceleration = by_jerk = 1e-300
    for j in range(len(velocity)):
        error = abs(target[j] - velocity[j])
        by_acceleration = max(by_acceleration, error / (ACCELERATION_SHARE * rates[1, j] * step))
        by_jerk = max(by_jerk, error / (EASING_SHARE * rates[2, j] * step**2))
    easing_steps = np.floor((np.sqrt(1 + 8 * by_jerk) - 1) / 2)  # in which the gain can then fall evenly to nothing
    share = min(1 / (easing_steps + 1) + easing_steps / (2 * by_jerk), 1 / by_acceleration)
    excess = 1.0
    for j in range(len(velocity)):
        excess = max(excess, abs(share * (target[j] - velocity[j]) - gain[j]) / (JERK_SHARE * rates[2, j] * step**2))
    for j in range(len(velocity)):
        wanted = share * (target[j] - velocity[j])
        velocity[j] += wanted - (1 - 1 / excess) * (wanted - gain[j])


@kernel
def steer(heading: Heading, start: Array, speed: float, rates: Array, step: float, driven: int) -> Array:
    """The knots, (3, knots, joints), of a motion that makes for a speed in `driven` steps, and then for rest.

    `start` is a position, a velocity and an acceleration, and `rates` are those of `Limits`.
    """
    joints = start.shape[1]
    knots, vectors = np.empty((3, MAX_STEPS, joints)), np.empty((6, joints))
    point, middle, earlier, velocity, gain, target = (
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        vectors[4],
        vectors[5],
    )
    before, jacobian, inverse = np.empty((6, joints)), np.empty((6, joints)), np.empty((joints, 6))
    for j in range(joints):
        knots[0, 0, j], knots[1, 0, j], knots[2, 0, j] = start[0, j], start[1, j], start[2, j]
        point[j] = start[0, j] - step**2 * start[2, j] / 6
        earlier[j], velocity[j] = start[1, j] - step * start[2, j] / 2, start[1, j] + step * start[2, j] / 2
        middle[j] = point[j] - step * earlier[j] / 2
    _linearise(heading, middle, before, inverse)
    for j in range(joints):
        middle[j] = point[j] + step * velocity[j] / 2
    _linearise(heading, middle, jacobian, inverse)
    _carry(earlier, before, jacobian, inverse)
    for k in range(1, MAX_STEPS):
        for j in range(joints):
            point[j] += step * velocity[j]
            middle[j] = point[j] + step * (velocity[j] + step * knots[2, k - 1, j]) / 2
            gain[j] = velocity[j] - earlier[j]
            knots[1, k, j] = velocity[j]
        before, jacobian = jacobian, before
        _linearise(heading, middle, jacobian, inverse)
        _carry(velocity, before, jacobian, inverse)
        _carry(gain, before, jacobian, inverse)
        _direct(heading, inverse, target)
        for j in range(joints):
            earlier[j] = velocity[j]
            target[j] *= speed if k <= driven else 0.0
        _approach(velocity, gain, target, rates, step)
        moving = False
        for j in range(joints):
            last = knots[1, k, j]
            knots[0, k, j] = point[j] + step * (velocity[j] - last) / 6
            knots[1, k, j], knots[2, k, j] = (velocity[j] + last) / 2, (velocity[j] - last) / step
            moving |= velocity[j] != 0 or last != 0
        if not moving:
            return knots[:, : k + 1].copy()
    return knots
