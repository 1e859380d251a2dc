"""Smooth distances for the optimiser, from the spheres round the arm.

A row's soft minimum d solves Σ max(0, d + SOFTNESS - dᵢ)² = SOFTNESS². It is smooth, equals the least distance
when no other is within SOFTNESS of that, and is never lower by more than SOFTNESS. As farther spheres do not count
at all, the search can leave them out.

If the joints are known only to within some widths, each dᵢ first loses the most that those can take from it. So a
body in a slot loses room on both sides, although the row's own gradient may vanish there.
"""

import math

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.convex import TRIANGLE, Node, box_distance, center, extent, nearest_on_triangle
from tempopt_ros.collision.passing import closing_speed, place_movers
from tempopt_ros.collision.space import OBSTACLES, Space
from tempopt_ros.collision.trees import DEPTH, overlapping
from tempopt_ros.collision.vectors import (
    Pose,
    Vector,
    compose,
    cross,
    dot,
    minus,
    norm,
    place,
    point_at,
    pose_at,
    relative,
    times,
    turn,
    turn_back,
)
from tempopt_ros.compiled import inner, kernel, nested
from tempopt_ros.robot.kinematics import Kinematics, place_bodies

SOFTNESS = 0.002  # m
_TERMS = 4096  # in one row, at most


@inner
def _distance(a: Node, pose: Pose, b: Node, points: Array) -> tuple[float, Vector]:
    """A lower bound on the signed distances between the leaves of two nodes, which is exact for two leaves."""
    point = place(pose, center(a))
    if b.kind == TRIANGLE:
        p, q, r = point_at(points, b.first), point_at(points, b.first + 1), point_at(points, b.first + 2)
        way = nearest_on_triangle(minus(point, p), minus(point, q), minus(point, r))
        distance = norm(way)
        way = times(way, 1 / (distance + 1e-300))
    else:
        distance, way = box_distance(b, point)
    return distance - extent(a, turn_back(pose, way)), way


@inner
def _settle(terms: Array, count: int, level: float) -> tuple[int, float]:
    """Lower `level` to where the terms below it fill SOFTNESS², and drop those above it."""
    while True:
        total, squares, top = 0.0, 0.0, 0
        for i in range(count):
            total, squares = total + (level - terms[i, 0]), squares + (level - terms[i, 0]) ** 2
            top = i if terms[i, 0] > terms[top, 0] else top
        if squares <= SOFTNESS**2:
            return count, level
        discriminant = total * total - count * (squares - SOFTNESS**2)
        lowered = level - (total - math.sqrt(max(discriminant, 0.0))) / count
        if lowered > terms[top, 0]:
            return count, lowered
        count, level = count - 1, terms[top, 0]
        for column in range(terms.shape[1]):
            terms[top, column] = terms[count, column]


@inner
def _slope(kinematics: Kinematics, frames: Array, body: int, way: Vector, moment: Vector) -> float:
    """How fast a point moves along a direction with the joint of one body that carries it."""
    drive, joint = kinematics.drives[body - 1], pose_at(frames, body)
    return drive.turn * dot(joint[2], minus(moment, cross(joint[3], way))) + drive.slide * dot(joint[2], way)


@nested
def _loss(
    kinematics: Kinematics, frames: Array, body: int, other: int, line: tuple[Vector, Vector], doubt: Array
) -> float:
    """What the joints between two bodies can take from a distance. `doubt` holds their widths, then their noise."""
    worst, squares = 0.0, 0.0
    while body != other:
        body, other = max(body, other), min(body, other)
        slope, joint = abs(_slope(kinematics, frames, body, line[0], line[1])), kinematics.drives[body - 1].joint
        worst += slope * doubt[0, joint]
        squares += (slope * doubt[1, joint]) ** 2
        body = kinematics.parents[body - 1]
    return worst + math.sqrt(squares)


@nested
def _most_losses(space: Space, frames: Array, doubt: Array, out: Array) -> None:
    """For each body, a bound on how far the joints' widths and noise can move any point of it."""
    for body in range(1, len(space.balls)):
        middle = place(pose_at(frames, body), point_at(space.balls, body))
        out[body], carrier = 0.0, body
        while carrier:
            drive = space.kinematics.drives[carrier - 1]
            lever = norm(minus(middle, pose_at(frames, carrier)[3])) + space.balls[body, 3]
            out[body] += (abs(drive.turn) * lever + abs(drive.slide)) * (doubt[0, drive.joint] + doubt[1, drive.joint])
            carrier = space.kinematics.parents[carrier - 1]


@inner
def _gather(
    space: Space,
    frames: Array,
    index: int,
    count: int,
    level: float,
    terms: Array,
    memory: tuple[Indices, Array, Indices],
    doubt: Array,
    most_loss: float,
) -> tuple[int, float]:
    """Add to `terms` a check's distances below `level`: each with its direction, moment, other body and other part."""
    arm, check, (stack, bounds, found) = space.arm, space.checks[index], memory
    part = arm.parts[check.part]
    body = pose_at(frames, part.body)
    middle, reach = place(body, center(part)), part.radius + max(level - check.offset, 0.0) + most_loss
    if check.other == OBSTACLES:
        others, near = space.obstacles, overlapping(space.boxes, middle, (reach, reach, reach), stack, found)
    else:
        target = arm.parts[check.other]
        offset = minus(middle, place(pose_at(frames, target.body), center(target)))
        reach += target.radius
        others, near, found[0] = arm, int(dot(offset, offset) < reach * reach), check.other
    for other in found[:near]:
        if check.other == OBSTACLES and space.ignored[check.part, other]:
            continue
        target, gain = others.parts[other], check.offset - (space.movers[other].doubt if len(space.movers) else 0.0)
        base = compose(pose_at(frames, target.body), pose_at(others.poses, other))
        pose, points = relative(base, compose(body, pose_at(arm.poses, check.part))), others.points[target.points :]
        i, j = part.cover, target.root if check.other == OBSTACLES else target.cover
        step_i, step_j, tried, top = 0, 0, 1, 0
        while True:
            # Try the roots, or the two children of a node, and stack what is left with the nearer on top.
            floor = top
            for _ in range(tried):
                a, b = arm.nodes[np.uintp(i)], others.nodes[np.uintp(j)]
                distance, way = _distance(a, pose, b, points)
                distance += gain
                if most_loss and distance < level + most_loss:  # a node's loss stands for those of its leaves
                    outward = turn(base, way)
                    line = outward, cross(place(base, place(pose, center(a))), outward)
                    distance -= _loss(space.kinematics, frames, part.body, target.body, line, doubt)
                if distance < level and (a.child or b.child):
                    at = floor if top > floor and distance > bounds[floor] else top
                    stack[2 * top], stack[2 * top + 1], bounds[top] = stack[2 * at], stack[2 * at + 1], bounds[at]
                    stack[2 * at], stack[2 * at + 1], bounds[at] = i, j, distance
                    top += 1
                elif distance < level and count < _TERMS:
                    way = turn(base, way)
                    term = terms[count]
                    term[0], term[7], term[8] = distance, target.body, other
                    term[1], term[2], term[3] = way
                    term[4], term[5], term[6] = cross(place(base, place(pose, center(a))), way)
                    count, level = _settle(terms, count + 1, level)
                i, j = i + step_i, j + step_j
            top -= 1
            while top >= 0 and bounds[top] >= level:
                top -= 1
            if top < 0:
                break
            i, j, tried = stack[2 * top], stack[2 * top + 1], 2
            a, b = arm.nodes[np.uintp(i)], others.nodes[np.uintp(j)]
            if a.child and not (b.child and b.radius - b.rounding > a.radius - a.rounding):
                i, step_i, step_j = i + a.child, 1, 0
            else:
                j, step_i, step_j = j + b.child, 0, 1
    return count, level


@inner
def _add_gradient(
    kinematics: Kinematics, frames: Array, body: int, term: Array, share: float, widths: bool, out: Array
) -> None:
    """Add a share of one distance's slopes in the joints, and perhaps those in their `widths` after them."""
    joints = len(kinematics.sliding)
    way, moment, other = (term[1], term[2], term[3]), (term[4], term[5], term[6]), int(term[7])
    while body != other:
        if body < other:  # a joint that carries the other body has the opposite effect
            body, other, share = other, body, -share
        slope, joint = share * _slope(kinematics, frames, body, way, moment), kinematics.drives[body - 1].joint
        out[joint] += slope
        if widths:
            out[np.uintp(joints) + joint] -= abs(slope)
        body = kinematics.parents[body - 1]


@kernel
def fill_clearances(
    space: Space, postures: Array, doubts: Array, reach: float, distances: Array, gradients: Array
) -> None:
    """Set the rows that are within `reach`, and add to their gradients. `doubts` is (postures, 2 or 0, joints).

    If the obstacles move, each gradient ends with the slope in time.
    """
    checks, most_losses = space.checks, np.zeros(len(space.balls) + 1)  # the last is for OBSTACLES
    frames, terms = np.empty((len(space.kinematics.drives) + 2, 3, 4)), np.empty((_TERMS, 9))
    memory = np.empty(2 * DEPTH, np.int64), np.empty(DEPTH), np.empty(len(space.obstacles.parts) + 1, np.int64)
    for at in range(len(postures)):
        place_bodies(space.kinematics, postures[at], frames)
        if len(space.movers):
            place_movers(space.movers, space.knots, space.obstacles, space.boxes, space.times[at], space.times[at])
        doubt = doubts[at]
        if len(doubt):
            _most_losses(space, frames, doubt, most_losses)
        count, level = int(np.int64(0)), reach + SOFTNESS  # not a literal, which would compile twice
        for index in range(len(checks)):
            row = checks[index].row
            if row < 0:
                continue
            most_loss = most_losses[checks[index].body] + most_losses[checks[index].base]
            count, level = _gather(space, frames, index, count, level, terms, memory, doubt, most_loss)
            if index + 1 < len(checks) and checks[index + 1].row == row:
                continue
            if level < reach + SOFTNESS:
                distances[at, row], total = level - SOFTNESS, 0.0
                for i in range(count):
                    total += level - terms[i, 0]
                for term in terms[:count]:
                    share = (level - term[0]) / total
                    _add_gradient(
                        space.kinematics, frames, checks[index].body, term, share, len(doubt) > 0, gradients[at, row]
                    )
                    if len(space.movers):
                        mover, way, moment = (
                            space.movers[int(term[8])],
                            (term[1], term[2], term[3]),
                            (term[4], term[5], term[6]),
                        )
                        gradients[at, row, -1] -= share * closing_speed(
                            mover, space.knots, space.times[at], way, moment
                        )
            count, level = 0, reach + SOFTNESS
