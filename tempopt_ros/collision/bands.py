"""What a sweep adds for an arm that may be anywhere in a band round its curve.

Such a curve has three blocks of columns: the band's middle, its half widths, and the half axes of an ellipsoid of
noise. To first order, an offset of a joint moves each point by that joint's twist. So it
counts only as far as it moves the point across the plane that separates a pair. The second order is bounded apart.
"""

import math

from tempopt_ros.arrays import Array
from tempopt_ros.collision.vectors import Pose, Vector, along, cross, dot, norm, times, turn_back
from tempopt_ros.compiled import inner, nested

BLOCKS = 3
MIDDLE, WIDTH, NOISE = range(BLOCKS)
TWIST = 8  # columns: a joint's axis, the velocity that it gives the origin, its half width, and its noise
_TINY = 1e-300


@inner
def set_twist(twist: Array, joint: Pose, turns: bool, width: float, noise: float) -> None:
    """For a joint that turns about the z axis of a pose, or slides along it."""
    twist[0], twist[1], twist[2] = times(joint[2], 1.0 * turns)
    twist[3], twist[4], twist[5] = cross(joint[3], joint[2]) if turns else joint[2]
    twist[6], twist[7] = width, noise


@inner
def _parts(twist: Array) -> tuple[Vector, Vector, float, float]:
    return (twist[0], twist[1], twist[2]), (twist[3], twist[4], twist[5]), twist[6], twist[7]


@inner
def widest_turn(twists: Array) -> float:
    """The angle by which the band can turn a part, at most."""
    angle = 0.0
    for index in range(len(twists)):
        axis, _, width, noise = _parts(twists[index, 0])
        angle += norm(axis) * (width + noise)
    return angle


@nested
def ball_shift(twists: Array, side: int, middle: Vector, radius: float, way: Vector) -> float:
    """How far the band can move a point of a ball along a unit direction, or against it."""
    shift, variance = 0.0, 0.0
    for index in range(len(twists)):
        axis, drift, width, noise = _parts(twists[index, side])
        slope = cross(way, axis)
        rate = abs(dot(slope, middle) + dot(way, drift)) + radius * norm(slope)
        shift, variance = shift + width * rate, variance + (noise * rate) ** 2
    return shift + math.sqrt(variance)


@nested
def worst_offset(
    twists: Array, side: int, pose: Pose, middle: Vector, half: Vector, way: Vector
) -> tuple[Vector, Vector]:
    """A spin and a shift that move each point p of a box along a unit direction at least as far as the band can.

    The point goes to p + spin x p + shift. The box has the axes of `pose`. A joint that moves all of it the same way
    is at that end of its range. For any other, the absolute value of its rate is bounded by the secant.
    """
    spin = shift = (0.0, 0.0, 0.0)
    extra, variance = 0.0, 0.0
    for index in range(len(twists)):
        axis, drift, width, noise = _parts(twists[index, side])
        slope = cross(way, axis)
        x, y, z = turn_back(pose, slope)
        rate, span = dot(slope, middle) + dot(way, drift), dot((abs(x), abs(y), abs(z)), half) + _TINY
        offset = width * max(min(rate, span), -span) / span
        spin, shift = along(spin, axis, offset), along(shift, drift, offset)
        extra += width * max(span * span - rate * rate, 0.0) / span
        variance += (noise * (abs(rate) + span)) ** 2
    return spin, along(shift, way, extra + math.sqrt(variance))
