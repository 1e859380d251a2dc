"""The searches' quick test of a straight line: sixteen postures at once, in single precision, against nested spheres.

Where one of the smallest spheres comes too near, the true geometry of that pair can decide, so that a way is open
however narrow it is. This is no proof: what passes between two postures may be missed.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.bands import TWIST
from tempopt_ros.collision.convex import CYLINDER, TRIANGLE, Node, center
from tempopt_ros.collision.frames import POSE_ROWS, Rows, Vectors, frame_of, place_in_lanes, row_of, set_row
from tempopt_ros.collision.space import OBSTACLES, Space
from tempopt_ros.collision.sweeps import GRAZE, may_touch, relieved_distance
from tempopt_ros.collision.trees import DEPTH
from tempopt_ros.collision.vectors import (
    compose,
    cross,
    dot,
    minus,
    norm,
    place,
    place_back,
    point_at,
    pose_at,
    relative,
    times,
    turn_back,
)
from tempopt_ros.compiled import folded, inner, nested
from tempopt_ros.robot.kinematics import place_bodies
from tempopt_ros.simd import SINGLE_LANES, Lanes, absolute, first_lane, greater, lesser, numbered, root, spread_singles

PIECES = SINGLE_LANES - 1  # of a line, between the postures of one batch
TAPER = 0.3  # rad from the nearest end at which the whole margin is kept
_WHOLE = 0.99  # a share of the margin that only rounding keeps from being all of it

Line = tuple[Array, Array, float, float]  # its ends, the share of it at a batch's first posture, and that of a piece
# The margin to keep, the most that the arm may move between two postures, and whether the true geometry is asked
# everywhere. Otherwise it is asked only near the ends, and elsewhere the spheres must keep the margin.
Care = tuple[float, float, bool]


class Checker(NamedTuple):
    """A space for motions between some ends, near which the margin tapers to nothing, with room to work in."""

    space: Space
    ends: Array
    levers: Array  # about how far each joint moves the arm for a unit, at most
    most_padding: float
    postures: Rows  # a row for each joint, and then the margins
    frames: Rows  # the pose of each body
    posture: Array
    exact_frames: Array  # (2, bodies + 2, 3, 4): at both ends of a piece
    no_twists: Array
    stacks: Indices  # for the spheres, and for the true geometry
    found: Indices  # the obstacles near a body
    culprits: Indices  # the last check that failed, and the part or obstacle that it met


def checker_for(space: Space, ends: Array) -> Checker:
    bodies, joints = len(space.balls), ends.shape[1]
    return Checker(
        space,
        ends,
        _levers(space),
        max(space.padding.tolist(), default=0.0),
        np.empty((joints + 1, SINGLE_LANES), np.float32),
        np.empty((POSE_ROWS * bodies, SINGLE_LANES), np.float32),
        np.empty(joints),
        np.empty((2, bodies + 1, 3, 4)),
        np.empty((0, 2, TWIST)),
        np.empty((2, 2 * DEPTH), np.int64),
        np.empty(len(space.obstacles.parts) + 1, np.int64),
        np.zeros(2, np.int64),
    )


def _levers(space: Space) -> Array:
    kinematics, levers = space.kinematics, [0.0] * len(space.kinematics.sliding)
    reaches = [math.hypot(x, y, z) + radius for x, y, z, radius in space.balls.tolist()]
    shifts = kinematics.offsets[..., 3].tolist()
    bodies = zip(kinematics.drives.tolist(), kinematics.parents.tolist(), shifts, strict=False)
    for body, ((joint, turn, slide), parent, shift) in reversed(list(enumerate(bodies, 1))):
        levers[joint] += abs(turn) * reaches[body] + abs(slide)
        reaches[parent] = max(reaches[parent], reaches[body] + math.hypot(*shift))
    return np.array(levers)


@inner
def blend(a: Array, b: Array, share: float, out: Array) -> None:
    for j in range(len(a)):
        out[j] = b[j] if share == 1 else a[j] + share * (b[j] - a[j])


@inner
def length(a: Array, b: Array, weights: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += ((a[j] - b[j]) * weights[j]) ** 2
    return math.sqrt(total)


@inner
def _spread_postures(checker: Checker, line: Line, margin: float) -> Lanes:
    """Fill the batch with postures, and return the margin at each."""
    a, b, first, step = line
    shares, joints = first + numbered() * step, len(a)
    for j in range(joints):
        set_row(checker.postures, j, a[j] + shares * (b[j] - a[j]))
    nearest = spread_singles(TAPER**2)
    for end in range(len(checker.ends)):
        squares = spread_singles(0.0)
        for j in range(joints):
            away = row_of(checker.postures, j) - checker.ends[end, j]
            squares = squares + away * away
        nearest = lesser(nearest, squares)
    margins = root(nearest) * (margin / TAPER)
    set_row(checker.postures, joints, margins)
    return margins


@inner
def _beyond(value: Lanes, half: float) -> Lanes:
    return value - lesser(greater(value, -half), half)


@inner
def _way_out(node: Node, point: Vectors) -> Vectors:
    """To a point from the nearest one in a node's cylinder or else its box, without the rounding."""
    x, y, z = minus(point, center(node))
    if node.kind == CYLINDER:
        outside = greater(1.0 - node.half_x / root(x * x + y * y + 1e-12), 0.0)
        return x * outside, y * outside, _beyond(z, node.half_z)
    return _beyond(x, node.half_x), _beyond(y, node.half_y), _beyond(z, node.half_z)


@inner
def _ball_meets(node: Node, point: Vectors, radius: Lanes) -> int:
    way, reach = _way_out(node, point), radius + node.rounding
    return dot(way, way) < reach * reach


@inner
def _ball_meets_triangle(points: Array, first: int, point: Vectors, radius: Lanes) -> int:
    """Near a corner it may say so of a ball that is a little way off."""
    a, b, c = point_at(points, first), point_at(points, first + 1), point_at(points, first + 2)
    normal = cross(minus(b, a), minus(c, a))
    normal = times(normal, 1 / (norm(normal) + 1e-300))
    height, aside = dot(minus(point, a), normal), spread_singles(0.0)
    for _ in range(3):
        outward = cross(minus(b, a), normal)
        aside = greater(aside, dot(minus(point, a), times(outward, 1 / (norm(outward) + 1e-300))))
        a, b, c = b, c, a
    return height * height + aside * aside < radius * radius


@inner
def _nodes_meet(a: Node, pose: Vectors, b: Node, points: Array, gap: Lanes) -> int:
    """The lanes in which a node of spheres, at a pose in the frame of another node, may be within a gap of that."""
    point = place(pose, center(a))
    way = _way_out(b, point)
    squared, reach = dot(way, way), gap + (a.radius + b.rounding)
    lanes = squared < reach * reach
    if a.child:  # its box, seen along the way between them, is mostly much smaller than its ball
        x, y, z = turn_back(pose, way)
        left = squared - absolute(x) * a.half_x - absolute(y) * a.half_y - absolute(z) * a.half_z
        reach = gap + (a.rounding + b.rounding)
        lanes &= ~(reach * reach * squared < left * absolute(left))
    if lanes and b.kind == TRIANGLE:
        lanes &= _ball_meets_triangle(points, b.first, point, gap + a.radius)
    return lanes


@inner
def _near_obstacles(checker: Checker, point: Vectors, radius: Lanes, lanes: int) -> int:
    """List the obstacles that a ball meets in some of the lanes, and return their number."""
    boxes, obstacles, stack = checker.space.boxes, checker.space.obstacles, checker.stacks[0]
    stack[0], top, count = 0, min(len(boxes), 1), 0
    while top:
        top -= 1
        index = stack[np.uintp(top)]
        box = boxes[np.uintp(index)]
        if not _ball_meets(box, point, radius) & lanes:
            continue
        if box.child:
            stack[np.uintp(top)], stack[np.uintp(top + 1)] = index + box.child, index + box.child + 1
            top += 2
        else:
            local, node = place_back(pose_at(obstacles.poses, box.first), point), obstacles.parts[box.first].root
            checker.found[count] = box.first
            count += (_ball_meets(obstacles.nodes[node], local, radius) & lanes) != 0
    return count


@inner
def _near_base(space: Space, frames: Rows, base: int, point: Vectors, radius: Lanes) -> int:
    """The lanes in which a ball meets the one round a body."""
    way, reach = (
        minus(point, place(frame_of(frames, base), point_at(space.balls, base))),
        radius + space.balls[base, 3],
    )
    return dot(way, way) < reach * reach


@inner
def _first_doubt(checker: Checker, check: Any, other: int, pose: Vectors, gap: Lanes, lanes: int, needed: int) -> int:
    """The first of some lanes with a pair's smallest spheres within a gap, or any up to `needed`; or their number."""
    arm, own, stack = checker.space.arm, check.other != OBSTACLES, checker.stacks[0]
    others = arm if own else checker.space.obstacles
    target = others.parts[other]
    points, first = others.points[target.points :], SINGLE_LANES
    stack[0], stack[1], top = arm.parts[check.part].cover, target.cover if own else target.root, 2
    while top and first > needed:
        top -= 2
        i, j = stack[np.uintp(top)], stack[np.uintp(top + 1)]
        a, b = arm.nodes[np.uintp(i)], others.nodes[np.uintp(j)]
        near = _nodes_meet(a, pose, b, points, gap) & lanes
        if not near:
            continue
        if a.child and not (b.child and b.radius - b.rounding > a.radius - a.rounding):
            stack[top], stack[top + 2], stack[top + 3] = i + a.child, i + a.child + 1, j
            top += 4
        elif b.child:
            stack[top + 1], stack[top + 2], stack[top + 3] = j + b.child, i, j + b.child + 1
            top += 4
        else:
            first = first_lane(near)
            lanes &= (1 << first) - 1
    return first


@inner
def _touches(checker: Checker, check: Any, other: int, line: Line, piece: int, margin: float) -> bool:
    """Whether the true geometry of a pair comes too near in one piece of a batch."""
    space, frames, (a, b, first, step) = checker.space, checker.exact_frames, line
    for side in range(2):
        blend(a, b, first + (piece + side) * step, checker.posture)
        place_bodies(space.kinematics, checker.posture, frames[side])
    base, own, middle = max(check.base, 0), check.other != OBSTACLES, center(space.arm.parts[check.part])
    start = relative(pose_at(frames[0], base), pose_at(frames[0], check.body))
    end = relative(pose_at(frames[1], base), pose_at(frames[1], check.body))
    others, room = space.arm if own else space.obstacles, max(margin * check.roomy, GRAZE)
    relieved = relieved_distance(space, check.part, own, other, place(start, middle), place(end, middle))
    gap = min(room + (0.0 if own else space.padding[check.part]), max(relieved, room))
    pose, mount = pose_at(others.poses, other), pose_at(space.arm.poses, check.part)
    early, late = relative(pose, compose(start, mount)), relative(pose, compose(end, mount))
    pair, exact = (space.arm, check.part, early, late, others, other), room > 0  # a literal would compile twice
    return may_touch(pair, gap, room, exact, checker.stacks[1], checker.no_twists[:0])


@folded
def _free_of_pair(
    checker: Checker, check: Any, other: int, body: Vectors, gap: Lanes, line: Line, care: Care, free: int, needed: int
) -> int:
    """How many of the `free` pieces are left by a pair. `body` carries the part, seen from what carries the other."""
    space, own, margins = checker.space, check.other != OBSTACLES, checker.postures[-1]
    part, others, (margin, _, is_exact) = space.arm.parts[check.part], space.arm if own else space.obstacles, care
    target, mount = others.parts[other], pose_at(others.poses, other)
    middle = place_back(mount, place(body, center(part)))
    lanes = _ball_meets(others.nodes[target.cover if own else target.root], middle, gap + part.radius) & (2 << free) - 1
    if not lanes:
        return free
    pose, cleared = relative(mount, compose(body, pose_at(space.arm.poses, check.part))), 0
    is_exact |= check.roomy == 0 or len(space.reliefs) > 0  # then spheres may be too near wherever they are
    while lanes:
        lane = _first_doubt(checker, check, other, pose, gap, lanes, needed)
        if lane == SINGLE_LANES:
            break
        lanes ^= 1 << lane
        for piece in range(max(lane - 1, 0), min(lane + 1, free)):
            if cleared >> piece & 1:
                continue
            kept = np.float64(min(margins[piece], margins[piece + 1]))
            is_settled = lane > 0 and kept > _WHOLE * margin and not is_exact
            if is_settled or _touches(checker, check, other, line, piece, kept):
                if piece < needed:
                    return piece
                free, lanes = piece, lanes & (2 << piece) - 1
                break
            cleared |= 1 << piece
    return free


@folded
def _free_pieces(checker: Checker, line: Line, care: Care, needed: int) -> int:
    """How many of a batch's pieces in a row are free; or any number below `needed`, if it is."""
    space, frames, checks, begin = checker.space, checker.frames, checker.space.checks, checker.culprits[0]
    margins = _spread_postures(checker, line, care[0])
    place_in_lanes(space.kinematics, checker.postures, frames)
    free, near, group, body = PIECES, 0, (0, 0), frame_of(frames, checks[begin].body)
    for turn in range(begin, begin + len(checks)):  # what failed last is the likeliest to fail again
        index = turn - len(checks) * (turn >= len(checks))
        check = checks[np.uintp(index)]
        own = check.other != OBSTACLES
        if (check.body, check.base) != group:
            group, body, lanes = (check.body, check.base), frame_of(frames, check.body), (2 << free) - 1
            ball, radius = place(body, point_at(space.balls, check.body)), margins + space.balls[check.body, 3]
            if own:
                near = int(_near_base(space, frames, check.base, ball, radius) & lanes != 0)
                body = relative(frame_of(frames, check.base), body) if near else body
            else:
                near = _near_obstacles(checker, ball, radius + checker.most_padding, lanes)
        for at in range(near):
            other = check.other if own else checker.found[at]
            if not own and space.ignored[check.part, other]:
                continue
            gap = margins * check.roomy + (0.0 if own else space.padding[check.part])
            left = _free_of_pair(checker, check, other, body, gap, line, care, free, needed)
            if left < free:
                checker.culprits[0], checker.culprits[1], free = index, other, left
                if free < needed:
                    return free
    return free


@nested
def free_share(checker: Checker, a: Array, b: Array, care: Care, least: float) -> float:
    """The share of the line from `a` to `b` that is free; or any share below `least`, if it is."""
    if not len(checker.space.checks):
        return 1.0
    batches = int(length(a, b, checker.levers) / (PIECES * care[1])) + 1
    # If all of a long line must be free, one batch spread over the whole of it mostly shows that it is not.
    for batch in range(-1 if least == 1 and batches > 1 else 0, batches):
        pieces, done = PIECES * (1 if batch < 0 else batches), PIECES * max(batch, 0)
        needed = min(math.ceil(least * pieces) - done, PIECES)
        free = _free_pieces(checker, (a, b, done / pieces, 1 / pieces), care, needed)
        if free < PIECES:
            return (done + free) / pieces
    return 1.0
