"""Points added on a trajectory's curve, so that a reader who joins its points with straight lines is safe too.

Every knot is kept and every new point lies on the curve, so the quintic through the points is unchanged.
"""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.frames import POSE_ROWS, frame_of, place_in_lanes, row_of, set_row, set_vector, vector_at
from tempopt_ros.collision.shapes import Box, Cylinder, Mesh, PointCloud, Shape, Sphere
from tempopt_ros.collision.vectors import along, cross, dot, minus, place, point_at, times, turn_back
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.model.bezier import cut
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.problem import copy_with
from tempopt_ros.robot.kinematics import Kinematics
from tempopt_ros.robot.robot import Robot, Solid
from tempopt_ros.simd import LANES, Lanes, absolute, greater, root, spread

TOLERANCE = 5e-4  # m by which any point of the arm, on a straight line in joint space, may leave its path on the curve
ACCEPTED = 0.98 * TOLERANCE  # the rest is for what the estimate of a deviation misses
AIMED = 0.93 * TOLERANCE  # a little less, so that most pieces are accepted at the first try
WASTEFUL = 0.7 * TOLERANCE  # a piece that deviates less is tried again, longer
RETRIES = 2  # of a piece that is wastefully short
SHORTEST_STEP = 2e-4  # s; in a shorter step, the rounding of positions shows up as jerk

_TWIST_ROWS = 6
_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
_SHARES = np.linspace(0.1, 0.9, 17)[:, None]
_BERNSTEIN = np.array([5, 10, 10, 5]) * _SHARES ** np.arange(1, 5) * (1 - _SHARES) ** np.arange(4, 0, -1)


class _Boxes(NamedTuple):
    """One round each body, in its own frame."""

    centers: Array  # (bodies, 3)
    halves: Array
    levers: Array  # about how much of the arm lies beyond each joint


_BOXES: WeakKeyDictionary[Robot, tuple[tuple[Attachment, ...], _Boxes]] = WeakKeyDictionary()  # with what it last held


def with_waypoints(trajectory: Trajectory, robot: Robot, held: Iterable[Attachment] = ()) -> Trajectory:
    """The same curve with enough points that straight lines between them stay within TOLERANCE of it at every link."""
    held, known = tuple(held), _BOXES.get(robot)
    if known is None or known[0] != held:
        known = _BOXES[robot] = held, _boxes(robot, held)
    point_times = _point_times(robot.kinematics, known[1], trajectory.times, trajectory.control_points).round(9)
    if len(point_times) == len(trajectory.times):
        return trajectory
    q, v, a = trajectory.at(point_times)
    return copy_with(trajectory, times=point_times, positions=q, velocities=v, accelerations=a)


def _boxes(robot: Robot, held: Iterable[Attachment]) -> _Boxes:
    """Round each body's geometry, the origins of its links, and what it holds."""
    bounds = np.zeros((2, len(robot.kinematics.drives) + 1, 3))  # the least and the greatest corner
    for link in robot.links:
        _enclose(bounds, robot, link, np.eye(4), np.zeros((1, 3)))
    for solid in robot.solids:
        _enclose(bounds, robot, solid.link, solid.placement, _solid_corners(solid))
    for attachment in held:
        for piece in attachment.shape.pieces():
            _enclose(bounds, robot, attachment.link, piece.pose, _corners(piece))
    lowest, highest = bounds
    beyond = np.zeros(len(robot.joint_names))
    for body, length in enumerate(np.linalg.norm(highest - lowest, axis=1)):
        beyond[robot.kinematics.joints_to(body)] += length
    levers = np.where(robot.kinematics.sliding, 1.0, beyond / 2)
    return _Boxes((lowest + highest) / 2, (highest - lowest) / 2, levers)


def _enclose(bounds: Array, robot: Robot, link: str, placement: Array, points: Array) -> None:
    """Widen the bounds of a link's body to hold points, whose frame has this placement on the link."""
    body, offset = robot.links[link]
    pose = offset @ placement
    placed = points @ pose[:3, :3].T + pose[:3, 3]
    bounds[0, body] = np.minimum(bounds[0, body], placed.min(axis=0))
    bounds[1, body] = np.maximum(bounds[1, body], placed.max(axis=0))


def _solid_corners(solid: Solid) -> Array:
    if isinstance(solid.geometry, Shape):
        return _corners(solid.geometry)
    solid.geometry.computeLocalAABB()
    box = solid.geometry.aabb_local
    return np.where(_CORNERS < 0, box.min_, box.max_)


def _corners(shape: Shape) -> Array:
    """Of the box round a simple shape, in its own frame."""
    if "corners" not in shape.derived:
        match shape:
            case Box():
                points = _CORNERS * shape.size / 2
            case Cylinder():
                points = _CORNERS * (shape.radius, shape.radius, shape.height / 2)
            case Mesh():
                points = np.asarray(shape.vertices)
            case PointCloud():
                points = np.asarray(shape.points)
            case _:
                points = np.zeros((1, 3))
        rounding = shape.radius if isinstance(shape, Sphere | PointCloud) else 0.0
        shape.derived["corners"] = np.where(_CORNERS < 0, points.min(axis=0), points.max(axis=0)) + rounding * _CORNERS
    return shape.derived["corners"]


@kernel
def _point_times(kinematics: Kinematics, boxes: _Boxes, knot_times: Array, curves: Array) -> Array:
    """Cut each step into pieces that are about as long as the tolerance allows."""
    joints, bodies = curves.shape[2], len(kinematics.drives)
    piece = np.empty((6, joints))
    postures, offsets = np.zeros((joints, LANES)), np.zeros((joints, LANES))
    frames, twists = np.empty((POSE_ROWS * (bodies + 1), LANES)), np.zeros((_TWIST_ROWS * (bodies + 1), LANES))
    scratch = postures, offsets, frames, twists, np.empty((1, LANES))
    found = [knot_times[0]]
    for k, curve in enumerate(curves):
        begin, end = knot_times[k], knot_times[k + 1]
        now, length, retries = begin, end - begin, RETRIES
        while now < end:
            # What is left is shared evenly, so that no sliver remains at the end.
            count = min(np.ceil((end - now) / length), np.floor((end - now) / SHORTEST_STEP))
            later = now + (end - now) / count if count > 1 else end
            cut(curve, (now - begin) / (end - begin), (later - begin) / (end - begin), piece)
            deviation = _deviation(kinematics, boxes, piece, scratch)
            length = (later - now) * np.sqrt(AIMED / (deviation + 1e-12))  # it grows with the square of the length
            if deviation > ACCEPTED and later - now >= 2 * SHORTEST_STEP:
                continue
            if deviation < WASTEFUL and later < end and retries:
                retries -= 1
                continue
            found.append(later)
            now, retries = later, RETRIES
    return np.array(found)


@inner
def _deviation(kinematics: Kinematics, boxes: _Boxes, piece: Array, scratch: tuple[Array, ...]) -> float:
    """How far the arm gets from the straight line between a piece's ends.

    Each inner control point is measured from its nearest posture on that line. The curve is a blend of the control
    points, so it is no further from the line than the same blend of their distances.
    """
    postures, offsets, frames, twists, distances = scratch  # with a lane for each inner control point
    for i in range(4):
        progress, length = 0.0, 1e-30
        for j in range(len(postures)):
            progress += (piece[i + 1, j] - piece[0, j]) * (piece[5, j] - piece[0, j]) * boxes.levers[j] ** 2
            length += ((piece[5, j] - piece[0, j]) * boxes.levers[j]) ** 2
        share = min(max(progress / length, 0.0), 1.0)
        for j in range(len(postures)):
            postures[j, i] = piece[0, j] + share * (piece[5, j] - piece[0, j])
            offsets[j, i] = piece[i + 1, j] - postures[j, i]
    place_in_lanes(kinematics, postures, frames)
    set_row(distances, 0, _displacements(kinematics, boxes, offsets, frames, twists))
    worst = 0.0
    for row in range(len(_BERNSTEIN)):
        blend = 0.0
        for i in range(4):
            blend += _BERNSTEIN[row, i] * distances[0, i]
        worst = max(worst, blend)
    return worst


@inner
def _displacements(kinematics: Kinematics, boxes: _Boxes, offsets: Array, frames: Array, twists: Array) -> Lanes:
    """The furthest that a corner of any body's box moves from its frame under a small offset of the joints.

    `twists` is room for how far each body's point at the root's origin moves, and its rotation. The root's are zero.
    """
    worst = spread(0.0)
    for body in range(1, len(kinematics.drives) + 1):
        drive, parent, frame = kinematics.drives[body - 1], kinematics.parents[body - 1], frame_of(frames, body)
        offset = row_of(offsets, int(np.int64(drive.joint)))
        linear = along(times(frame[2], drive.slide), cross(frame[3], frame[2]), drive.turn)
        shift = along(vector_at(twists, _TWIST_ROWS * parent), linear, offset)
        turning = along(vector_at(twists, _TWIST_ROWS * parent + 3), frame[2], offset * drive.turn)
        set_vector(twists, _TWIST_ROWS * body, shift)
        set_vector(twists, _TWIST_ROWS * body + 3, turning)
        center = place(frame, point_at(boxes.centers, body))
        at_center = turn_back(frame, minus(shift, cross(center, turning)))
        spin = turn_back(frame, turning)
        x, y, z = point_at(boxes.halves, body)
        for corner in ((x, y, z), (-x, y, z), (x, -y, z), (x, y, -z)):  # each stands for its opposite too
            swing = cross(spin, corner)
            squared = dot(at_center, at_center) + dot(swing, swing) + 2.0 * absolute(dot(at_center, swing))
            worst = greater(worst, squared)
    return root(worst)
