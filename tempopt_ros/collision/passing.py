"""Where moving obstacles are, for the compiled queries, and how far from steady their motion is over a stretch.

Each follows a row of knots. From one knot to the next, its frame has a constant velocity and spins at a constant rate.
A function with derivative f' on [0, 1] strays from its chord by at most an eighth of the largest |f''|, plus a quarter
of the jumps in f'. Every bound here is that one.
"""

import math
from typing import Any

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.convex import center, extent
from tempopt_ros.collision.trees import Forest, Records
from tempopt_ros.collision.vectors import Pose, Vector, along, compose, cross, dot, minus, norm, place, times, turn_back
from tempopt_ros.compiled import inner, kernel, nested

KNOT = np.dtype(
    [
        ("time", float),
        ("pose", float, (3, 4)),
        ("velocity", float, (3,)),  # from here on; those of the first knot hold before it too
        ("spin", float, (3,)),
        ("kinks", float),  # the sum of the jumps in velocity so far
        ("twirls", float),  # and of those in spin
    ]
)
MOVER = np.dtype(
    [
        *((name, np.int64) for name in ("first", "stop")),  # its knots
        ("mount", float, (3, 4)),  # its pose in the frame that they move
        *((name, float) for name in ("radius", "growth", "since", "limit")),  # of its uncertainty
        # The rest is for the present stretch, and in units of its duration.
        ("knot", np.int64),  # that holds at its start
        ("origin", float, (3,)),  # of the frame then
        ("later", float, (3, 4)),  # the obstacle's pose at its end
        *((name, float) for name in ("shift", "turn", "kinks", "twirls")),  # the largest rates, and their jumps
        *((name, float) for name in ("doubt", "swell")),  # the uncertainty at its end, and how much of that is new
    ]
)
Mover = Any  # one record of MOVER


@inner
def _vector(values: Array) -> Vector:
    return values[0], values[1], values[2]


@inner
def _pose(m: Array) -> Pose:
    x, y = (m[0, 0], m[1, 0], m[2, 0]), (m[0, 1], m[1, 1], m[2, 1])
    return x, y, (m[0, 2], m[1, 2], m[2, 2]), (m[0, 3], m[1, 3], m[2, 3])


@inner
def _store(pose: Pose, matrix: Array) -> None:
    for column in range(4):
        matrix[0, column], matrix[1, column], matrix[2, column] = pose[column]


@inner
def _knot_at(knots: Records, first: int, stop: int, time: float) -> int:
    while stop - first > 1:
        middle = (first + stop) // 2
        first, stop = (middle, stop) if knots[middle].time <= time else (first, middle)
    return first


@inner
def _turned(a: Vector, axis: Vector, cos: float, sin: float) -> Vector:
    return along(along(times(a, cos), cross(axis, a), sin), axis, dot(axis, a) * (1 - cos))


@nested
def _frame(knots: Records, index: int, time: float) -> Pose:
    knot = knots[index]
    pose, spin, elapsed = _pose(knot.pose), _vector(knot.spin), time - knot.time
    origin, rate = along(pose[3], _vector(knot.velocity), elapsed), norm(spin)
    if not rate > 0:
        return pose[0], pose[1], pose[2], origin
    axis, cos, sin = times(spin, 1 / rate), math.cos(rate * elapsed), math.sin(rate * elapsed)
    return _turned(pose[0], axis, cos, sin), _turned(pose[1], axis, cos, sin), _turned(pose[2], axis, cos, sin), origin


@kernel
def frame_at(knots: Records, time: float) -> tuple[Array, int]:
    """The 4 x 4 pose of the frame that follows some knots, and the knot that holds then."""
    pose, index = np.eye(4), _knot_at(knots, int(np.int64(0)), len(knots), time)
    _store(_frame(knots, index, time), pose)
    return pose, index


@inner
def _doubt(mover: Mover, time: float) -> float:
    return min(mover.radius + mover.growth * max(time - mover.since, 0.0), mover.limit)


@inner
def _straying(mover: Mover, lever: float, travel: float) -> float:
    """For a point that is at most `lever` from the frame's origin, and has at most that `travel` relative to it."""
    return mover.turn * (2 * travel + mover.turn * lever) / 8 + (mover.kinks + mover.twirls * lever) / 4


@inner
def _span(a: float, a_half: float, b: float, b_half: float) -> tuple[float, float]:
    """The middle and the half length of the interval round two."""
    low, high = min(a - a_half, b - b_half), max(a + a_half, b + b_half)
    return (low + high) / 2, (high - low) / 2


@inner
def _enclose(box: Any, a: Vector, a_half: Vector, b: Vector, b_half: Vector) -> None:
    box.x, box.half_x = _span(a[0], a_half[0], b[0], b_half[0])
    box.y, box.half_y = _span(a[1], a_half[1], b[1], b_half[1])
    box.z, box.half_z = _span(a[2], a_half[2], b[2], b_half[2])


@inner
def _halves(node: Any, pose: Pose, more: float) -> Vector:
    x, y, z = turn_back(pose, (1.0, 0.0, 0.0)), turn_back(pose, (0.0, 1.0, 0.0)), turn_back(pose, (0.0, 0.0, 1.0))
    return extent(node, x) + more, extent(node, y) + more, extent(node, z) + more


@nested
def place_movers(movers: Records, knots: Records, forest: Forest, boxes: Records, begin: float, end: float) -> None:
    """Put each obstacle where it is at `begin`, and make its box hold all that it may reach until `end`."""
    for at in range(len(boxes) - 1, -1, -1):
        box = boxes[at]
        if box.child:
            a, b = boxes[at + box.child], boxes[at + box.child + 1]
            _enclose(box, center(a), (a.half_x, a.half_y, a.half_z), center(b), (b.half_x, b.half_y, b.half_z))
            continue
        mover, part = movers[box.first], forest.parts[box.first]
        mover.knot = first = _knot_at(knots, mover.first, mover.stop, begin)
        last = _knot_at(knots, first, mover.stop, end) if end > begin else first
        frame, mount, root = _frame(knots, first, begin), _pose(mover.mount), forest.nodes[part.root]
        early = compose(frame, mount)
        late = compose(_frame(knots, last, end), mount) if end > begin else early
        _store(early, forest.poses[box.first])
        _store(late, mover.later)
        mover.origin[0], mover.origin[1], mover.origin[2] = frame[3]
        mover.kinks = (knots[last].kinks - knots[first].kinks) * (end - begin)
        mover.twirls = (knots[last].twirls - knots[first].twirls) * (end - begin)
        mover.shift = norm(_vector(knots[first].velocity)) * (end - begin) + mover.kinks
        mover.turn = norm(_vector(knots[first].spin)) * (end - begin) + mover.twirls
        mover.doubt = _doubt(mover, end)
        mover.swell = mover.doubt - _doubt(mover, begin)
        part.x, part.y, part.z = place(early, center(root))
        more = mover.doubt + _straying(mover, norm(place(mount, center(root))) + root.radius, 0.0)
        _enclose(box, center(part), _halves(root, early, more), place(late, center(root)), _halves(root, late, more))


@inner
def seen_from(mover: Mover, middle: Vector, radius: float, travel: float) -> tuple[Pose, float, float]:
    """For a ball that starts at `middle` and has at most that `travel`, as seen from an obstacle that has been placed.

    Returns the obstacle's last pose, and what its motion adds to the ball's straying and to its travel.
    """
    travel += mover.shift
    lever = norm(minus(middle, _vector(mover.origin))) + radius + travel
    return _pose(mover.later), _straying(mover, lever, travel), mover.shift + mover.turn * lever + mover.swell


@inner
def closing_speed(mover: Mover, knots: Records, time: float, way: Vector, moment: Vector) -> float:
    """How fast an obstacle that has been placed comes along a line, which is a direction and its moment."""
    velocity, spin = _vector(knots[mover.knot].velocity), _vector(knots[mover.knot].spin)
    growth = mover.growth if time >= mover.since and mover.doubt < mover.limit else 0.0
    return dot(way, minus(velocity, cross(spin, _vector(mover.origin)))) + dot(spin, moment) + growth
