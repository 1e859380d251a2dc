"""Smooth distances for the optimiser, from the spheres round the arm, which are measured a packet at a time.

A row's soft minimum d solves Σ max(0, d + SOFTNESS - dᵢ)² = SOFTNESS². It is smooth, equals the least distance
when no other is within SOFTNESS of that, and is never lower by more than SOFTNESS. As farther spheres do not count
at all, the search can leave them out. d + SOFTNESS is the row's level.

If the joints are known only to within some widths, each dᵢ first loses the most that those can take from it. So a
body in a slot loses room on both sides, although the row's own gradient may vanish there.
"""

from typing import Any, NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.convex import CYLINDER, TRIANGLE, Node, box_distance, center, extent
from tempopt_ros.collision.passing import closing_speed, place_movers
from tempopt_ros.collision.space import OBSTACLES, Space
from tempopt_ros.collision.trees import DEPTH, overlapping
from tempopt_ros.collision.vectors import (
    Pose,
    Vector,
    along,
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
    turn,
    turn_back,
)
from tempopt_ros.compiled import inner, kernel, nested
from tempopt_ros.robot.kinematics import Kinematics, place_bodies
from tempopt_ros.simd import (
    LANES,
    Lanes,
    absolute,
    copysign,
    greater,
    lane_min,
    lane_sum,
    lesser,
    load,
    root,
    spread,
    store,
    where,
)

SOFTNESS = 0.002  # m
CLOSE_SCALE = 4.0  # of the distance between parts that are always close, so that at their usual one they have no row
_TERMS = 2048  # packets in one row, at most
_SETTLING = 16  # packets after which the level is lowered, so that a fine mesh does not fill a row
_NEWTON_STEPS = 20  # for a level, at most
_WAY, _MOMENT, _TERM = LANES, 4 * LANES, 7 * LANES  # where these begin after a packet's distances, and where it ends

Reaches = tuple[float, float]  # of the rows against obstacles, and of those against the arm
Vectors = tuple[Any, Any, Any]  # a vector in each lane


class _Memory(NamedTuple):
    frames: Array
    terms: Array  # flat: the distances of a row's packets, with the ways in which they grow and those lines' moments
    others: Indices  # (terms, 2): the body and the part that each is from
    stack: Indices  # of packets and nodes that are yet to be opened
    bounds: Array  # on the distances of those
    found: Indices


@inner
def _vectors_at(array: Array, at: int) -> Vectors:
    return load(array, at), load(array, at + LANES), load(array, at + 2 * LANES)


@inner
def _gaps(node: Node, offset: Vectors) -> Vectors:
    """From a node's faces. For a cylinder the radial direction takes the place of x."""
    x, y, z = offset
    if node.kind == CYLINDER:
        return root(x * x + y * y) - node.half_x, spread(-np.inf), absolute(z) - node.half_z
    return absolute(x) - node.half_x, absolute(y) - node.half_y, absolute(z) - node.half_z


@inner
def _box_distances(node: Node, gaps: Vectors) -> Lanes:
    """As `box_distance`, without the ways."""
    outside = greater(gaps[0], 0.0), greater(gaps[1], 0.0), greater(gaps[2], 0.0)
    return root(dot(outside, outside)) + lesser(greater(greater(gaps[0], gaps[1]), gaps[2]), 0.0) - node.rounding


@inner
def _box_ways(node: Node, offset: Vectors, gaps: Vectors) -> Vectors:
    """Those in which `_box_distances` grow, at any length."""
    widest = greater(greater(gaps[0], gaps[1]), gaps[2])
    lift = where(widest > 1e-12, 0.0, 1e-12 - widest)  # inside, the nearest face counts as just passed
    x, y, z = greater(gaps[0] + lift, 0.0), greater(gaps[1] + lift, 0.0), greater(gaps[2] + lift, 0.0)
    if node.kind == CYLINDER:
        share = x / (gaps[0] + node.half_x + 1e-30)
        return share * offset[0], share * offset[1], copysign(z, offset[2])
    return copysign(x, offset[0]), copysign(y, offset[1]), copysign(z, offset[2])


@inner
def _from_triangle(points: Array, first: int, places: Vectors) -> Vectors:
    """The offsets of some places from their nearest points on a triangle. Corners may coincide."""
    a, b, c = point_at(points, first), point_at(points, first + 1), point_at(points, first + 2)
    normal = cross(minus(b, a), minus(c, a))
    area = dot(normal, normal)
    nearest, least, over_face = places, spread(np.inf), spread(area) > 1e-30
    for _ in range(3):
        edge, offset = minus(b, a), minus(places, a)
        over_face &= dot(offset, cross(normal, edge)) > 0.0
        way = minus(offset, times(edge, lesser(greater(dot(offset, edge) / (dot(edge, edge) + 1e-300), 0.0), 1.0)))
        nearest, least = _choose(dot(way, way) < least, way, nearest), lesser(dot(way, way), least)
        a, b, c = b, c, a
    return _choose(over_face, times(normal, dot(minus(places, a), normal) / area), nearest)


@inner
def _choose(mask: int, a: Vectors, b: Vectors) -> Vectors:
    return where(mask, a[0], b[0]), where(mask, a[1], b[1]), where(mask, a[2], b[2])


@nested
def _settle(terms: Array, others: Indices, count: int, level: float) -> tuple[int, float]:
    """Lower `level` to where the terms below it fill SOFTNESS², and drop the packets that lie wholly above it."""
    for _ in range(_NEWTON_STEPS):
        total = squares = spread(0.0)
        for i in range(count):
            depth = greater(level - load(terms, i * _TERM), 0.0)
            total, squares = total + depth, squares + depth * depth
        length = np.sqrt(lane_sum(squares))
        if length < SOFTNESS * (1 + 1e-11):
            break
        level -= (length - SOFTNESS) * length / lane_sum(total)
    for i in range(count - 1, -1, -1):
        if not load(terms, i * _TERM) < level:
            count -= 1
            others[i, 0], others[i, 1] = others[count, 0], others[count, 1]
            for at in range(0, _TERM, LANES):
                store(terms, i * _TERM + at, load(terms, count * _TERM + at))
    return count, level


@inner
def _slopes(kinematics: Kinematics, frames: Array, body: int, way: Vectors, moment: Vectors) -> Lanes:
    """How fast points move along their ways with the joint of one body that carries them."""
    drive, joint = kinematics.drives[body - 1], pose_at(frames, body)
    spin = times(joint[2], drive.turn)
    return dot(way, along(cross(joint[3], spin), joint[2], drive.slide)) + dot(moment, spin)


@inner
def _losses(
    kinematics: Kinematics, frames: Array, body: int, other: int, way: Vectors, moment: Vectors, doubt: Array
) -> Lanes:
    """What the joints between two bodies can take from distances. `doubt` holds their widths, then their noise."""
    worst = squares = spread(0.0)
    while body != other:
        body, other = max(body, other), min(body, other)
        slope, joint = absolute(_slopes(kinematics, frames, body, way, moment)), kinematics.drives[body - 1].joint
        worst = worst + slope * doubt[0, joint]
        squares = squares + slope * slope * doubt[1, joint] ** 2
        body = kinematics.parents[body - 1]
    return worst + root(squares)


@inner
def _most_loss(space: Space, frames: Array, doubt: Array, body: int, other: int) -> float:
    """A bound on how far the widths and noise of the joints between two bodies can move any point of the first."""
    middle, radius, most = place(pose_at(frames, body), point_at(space.balls, body)), space.balls[body, 3], 0.0
    while len(doubt) and body != other:
        body, other = max(body, other), min(body, other)
        drive, joint = space.kinematics.drives[body - 1], pose_at(frames, body)
        lever = norm(cross(minus(middle, joint[3]), joint[2])) + radius
        most += (abs(drive.turn) * lever + abs(drive.slide)) * (doubt[0, drive.joint] + doubt[1, drive.joint])
        body = space.kinematics.parents[body - 1]
    return most


@inner
def _obstacle_distance(space: Space, obstacle: int, point: Vector) -> float:
    """From the box or cylinder round it, less the doubt in its place."""
    forest = space.obstacles
    distance, _ = box_distance(
        forest.nodes[forest.parts[obstacle].root], place_back(pose_at(forest.poses, obstacle), point)
    )
    return distance - (space.movers[obstacle].doubt if len(space.movers) else 0.0)


@inner
def _near_body(space: Space, memory: _Memory, body: int, base: int, reach: float) -> int:
    """How many obstacles are within reach of a body's ball, which are put in `found`; or 1 if the ball of `base` is."""
    middle, found = place(pose_at(memory.frames, body), point_at(space.balls, body)), memory.found
    reach, count = reach + space.balls[body, 3], 0
    if base != OBSTACLES:
        offset = minus(middle, place(pose_at(memory.frames, base), point_at(space.balls, base)))
        return int(norm(offset) < reach + space.balls[base, 3])
    for at in range(overlapping(space.boxes, middle, (reach, reach, reach), memory.stack, found)):
        found[count] = found[at]
        count += _obstacle_distance(space, found[at], middle) < reach
    return count


@inner
def _gather(
    space: Space, memory: _Memory, check: Any, other: int, count: int, level: float, doubt: Array, most_loss: float
) -> tuple[int, float]:
    """Add to the terms those of a check's packets that are below `level`, against one other part or obstacle."""
    arm, (frames, terms, owners, stack, bounds, _) = space.arm, memory
    others = space.obstacles if check.other == OBSTACLES else arm
    part, target, scale = arm.parts[check.part], others.parts[other], 1.0 if check.roomy else CLOSE_SCALE
    gain = check.offset - (space.movers[other].doubt if len(space.movers) else 0.0)
    base: Pose = compose(pose_at(frames, target.body), pose_at(others.poses, other))
    pose = relative(base, compose(pose_at(frames, part.body), pose_at(arm.poses, check.part)))
    packet, index = part.packets, target.root if check.other == OBSTACLES else target.cover
    box = arm.nodes[part.cover]
    apart, direction = box_distance(others.nodes[index], place(pose, center(box)))
    if scale * (apart - extent(box, turn_back(pose, direction)) + gain - most_loss) >= level:
        return count, level
    packet_step, node_step, tried, top = 1, 0, part.packets_end - part.packets, 0
    while True:
        # Try each packet on the root, or one on the two children of a node. Stack what is left, the nearest on top.
        floor = top
        for _ in range(tried):
            node, radii = others.nodes[np.uintp(index)], load(arm.packets, (4 * packet + 3) * LANES) - gain
            places = place(pose, _vectors_at(arm.packets, 4 * packet * LANES))
            offset = minus(places, center(node))
            gaps = _gaps(node, offset)
            distance, way, moment = _box_distances(node, gaps) - radii, offset, offset
            is_near = scale * (distance - most_loss) < level
            if is_near and (most_loss or not node.child):
                if node.kind == TRIANGLE:
                    way = _from_triangle(others.points, target.points + node.first, places)
                    distance = root(dot(way, way)) - radii
                else:
                    way = _box_ways(node, offset, gaps)
                way = turn(base, times(way, 1.0 / root(dot(way, way) + 1e-100)))
                moment = cross(place(base, places), way)
                if most_loss:  # a node's loss stands for those of its leaves
                    distance = distance - _losses(space.kinematics, frames, part.body, target.body, way, moment, doubt)
            least = scale * lane_min(distance) if is_near else np.inf
            if least < level and node.child:
                at = top - 1 if top > floor and least > bounds[top - 1] else top
                stack[2 * top], stack[2 * top + 1], bounds[top] = stack[2 * at], stack[2 * at + 1], bounds[at]
                stack[2 * at], stack[2 * at + 1], bounds[at] = packet, index + node.child, least
                top += 1
            elif least < level and count < _TERMS:
                store(terms, count * _TERM, scale * distance)
                for axis in range(3):
                    store(terms, count * _TERM + _WAY + axis * LANES, scale * way[axis])
                    store(terms, count * _TERM + _MOMENT + axis * LANES, scale * moment[axis])
                owners[count, 0], owners[count, 1] = target.body, other
                count, level = count + 1, min(level, least + SOFTNESS)
                if count % _SETTLING == 0:
                    count, level = _settle(terms, owners, count, level)
            packet, index = packet + packet_step, index + node_step
        top -= 1
        while top >= 0 and bounds[top] >= level:
            top -= 1
        if top < 0:
            return count, level
        packet, index, packet_step, node_step, tried = stack[2 * top], stack[2 * top + 1], 0, 1, 2


@inner
def _add_gradient(
    space: Space, memory: _Memory, row_body: int, count: int, level: float, widths: bool, at: int, out: Array
) -> None:
    """Add a row's slopes in the joints, perhaps those in their `widths` after them, and perhaps that in time."""
    kinematics, terms, total = space.kinematics, memory.terms, spread(0.0)
    for i in range(count):
        total = total + greater(level - load(terms, i * _TERM), 0.0)
    for i in range(count):
        shares = greater(level - load(terms, i * _TERM), 0.0) * (1 / lane_sum(total))
        way, moment = _vectors_at(terms, i * _TERM + _WAY), _vectors_at(terms, i * _TERM + _MOMENT)
        body, other, sign = row_body, memory.others[i, 0], 1.0
        while body != other:
            if body < other:  # a joint that carries the other body has the opposite effect
                body, other, sign = other, body, -sign
            slopes, joint = (
                shares * _slopes(kinematics, memory.frames, body, way, moment),
                kinematics.drives[body - 1].joint,
            )
            out[joint] += sign * lane_sum(slopes)
            if widths:
                out[np.uintp(len(kinematics.sliding)) + joint] -= lane_sum(absolute(slopes))
            body = kinematics.parents[body - 1]
        if len(space.movers):
            mover = space.movers[memory.others[i, 1]]
            out[-1] -= lane_sum(shares * closing_speed(mover, space.knots, space.times[at], way, moment))


@nested
def _fill_rows(
    space: Space, memory: _Memory, at: int, doubt: Array, reaches: Reaches, distances: Array, gradients: Array
) -> None:
    """Those of one posture, whose bodies have been placed."""
    checks, parts, frames = space.checks, space.arm.parts, memory.frames
    count, level = int(np.int64(0)), np.inf  # not a literal, which would compile twice
    group, near, most_loss = (0, 0, 0.0), 0, 0.0
    for index in range(len(checks)):
        check = checks[index]
        if check.row < 0:
            continue
        highest = (reaches[0] if check.other == OBSTACLES else reaches[1]) + SOFTNESS
        level = level if count else highest
        if (check.body, check.base, min(check.offset, 0.0)) != group:
            group = check.body, check.base, min(check.offset, 0.0)
            most_loss = _most_loss(space, frames, doubt, check.body, max(check.base, 0))
            near = _near_body(space, memory, check.body, check.base, max(highest, 0.0) - group[2] + most_loss)
        for each in range(near):
            part, other = parts[check.part], memory.found[each] if check.other == OBSTACLES else check.other
            middle = place(pose_at(frames, part.body), center(part))
            if check.other == OBSTACLES:
                apart = np.inf if space.ignored[check.part, other] else _obstacle_distance(space, other, middle)
            else:
                target = parts[other]
                apart = norm(minus(middle, place(pose_at(frames, target.body), center(target)))) - target.radius
            if apart - part.radius + check.offset - most_loss < max(level, 0.0):
                count, level = _gather(space, memory, check, other, count, level, doubt, most_loss)
        if count and (index + 1 == len(checks) or checks[index + 1].row != check.row):
            count, level = _settle(memory.terms, memory.others, count, level)
            if level < highest:
                distances[at, check.row] = level - SOFTNESS
                _add_gradient(space, memory, check.body, count, level, len(doubt) > 0, at, gradients[at, check.row])
            count = 0


@kernel
def fill_clearances(
    space: Space, postures: Array, doubts: Array, reaches: Reaches, distances: Array, gradients: Array
) -> None:
    """Set the rows that are within reach, and add to their gradients. `doubts` is (postures, 2 or 0, joints).

    If the obstacles move, each gradient ends with the slope in time.
    """
    waiting = DEPTH + len(space.arm.packets)
    memory = _Memory(
        np.empty((len(space.kinematics.drives) + 2, 3, 4)),
        np.empty(_TERMS * _TERM),
        np.empty((_TERMS, 2), np.int64),
        np.empty(2 * waiting, np.int64),
        np.empty(waiting),
        np.empty(len(space.obstacles.parts) + 1, np.int64),
    )
    for at in range(len(postures)):
        place_bodies(space.kinematics, postures[at], memory.frames)
        if len(space.movers):
            place_movers(space.movers, space.knots, space.obstacles, space.boxes, space.times[at], space.times[at])
        _fill_rows(space, memory, at, doubts[at], reaches, distances, gradients)
