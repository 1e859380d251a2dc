"""The proof that a stretch of motion touches nothing.

Between two postures, every point of a link stays near the chord between its two places: within an eighth of the
largest second derivative of its curve. So a convex piece stays in the hull of its two poses grown by that slack, and
one separating plane clears the whole stretch. What is not cleared is halved, which quarters the slack.
The bounds hold however the bodies' joints move, so a mimic joint counts as one more, at its own rates.
"""

import math
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.convex import BOX, HULL, Node, apart, box_distance, center, extent, nearest_on_segment
from tempopt_ros.collision.space import OBSTACLES, Space
from tempopt_ros.collision.trees import DEPTH, Forest, overlapping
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
    turn_back,
)
from tempopt_ros.compiled import inner, kernel, nested
from tempopt_ros.model.bezier import halve
from tempopt_ros.robot.kinematics import place_bodies

GRAZE = 1e-5  # m: closer than this is touching
RESOLUTION = 1e-4  # m: a part that moves less than this in a stretch, and is not cleared, touches
_LEVELS = 48
_MAX_STRETCHES = 1_000_000  # in one sweep, after which it is given up as not proved
_COARSE = 0.06  # m of slack above which halving is cheaper than an exact test

# The most margin to keep, that at a curve's start and at its end, and how much it grows from either over the curve.
Margins = tuple[float, float, float, float]
Bounds = tuple[float, float]  # on how far any point of a body strays from its chord in a stretch, and on its travel


class Scratch(NamedTuple):
    """The memory of a sweep. Each level is a stretch that waits its turn, half as long as the level before."""

    curves: Array  # (levels, 6, joints): Bézier control points
    frames: Array  # (levels + 1, bodies, 3, 4): at the end of each stretch, and last at the start of the present one
    ends: Array  # (levels,): shares of the way
    pending: Indices  # (levels, 1 + checks): the number of checks that are not yet cleared, and which
    rates: Array  # (2, moving bodies): bounds on the first and second derivatives of their joints over a stretch
    slack: Array  # (2, bodies, bodies): the Bounds of each body, as seen from each earlier one
    stack: Indices
    found: Indices
    culprits: Indices  # the check that failed, and the part or obstacle that it met


@kernel
def scratch_for(space: Space) -> Scratch:
    joints, moving = len(space.kinematics.sliding), len(space.kinematics.drives)
    return Scratch(
        np.empty((_LEVELS, 6, joints)),
        np.empty((_LEVELS + 1, moving + 2, 3, 4)),
        np.empty(_LEVELS),
        np.empty((_LEVELS, 1 + len(space.checks)), np.int64),
        np.empty((2, moving)),
        np.empty((2, moving + 1, moving + 1)),
        np.empty(2 * DEPTH, np.int64),
        np.empty(len(space.obstacles.parts) + 1, np.int64),
        np.empty(2, np.int64),
    )


@inner
def _bound_motion(space: Space, scratch: Scratch, level: int) -> None:
    """Fill `scratch.slack`, joint by joint from each body to the root, and then out along the other branches."""
    curve, rates, slack, parents = scratch.curves[level], scratch.rates, scratch.slack, space.kinematics.parents
    drives, aside = space.kinematics.drives, scratch.stack
    for index in range(len(drives)):
        j, multiplier = drives[index].joint, abs(drives[index].turn + drives[index].slide)
        first = second = 0.0
        for i in range(5):
            first = max(first, abs(curve[i + 1, j] - curve[i, j]))
        for i in range(4):
            second = max(second, abs(curve[i + 2, j] - 2 * curve[i + 1, j] + curve[i, j]))
        rates[0, index], rates[1, index] = 5 * multiplier * first, 20 * multiplier * second
    for body in range(1, len(drives) + 1):
        ball = point_at(space.balls, body)
        ends = place(pose_at(scratch.frames[_LEVELS], body), ball), place(pose_at(scratch.frames[level], body), ball)
        bounds, carrier, count = (0.0, 0.0), body, 0
        for j in range(body - 1, -1, -1):
            if j + 1 == carrier:
                carrier, bounds = parents[j], _across_joint(space, scratch, level, body, ends, j, bounds)
                slack[0, body, np.uintp(carrier)], slack[1, body, np.uintp(carrier)] = bounds
            else:
                aside[count], count = j, count + 1
        for index in range(count - 1, -1, -1):
            j = aside[index]
            bounds = slack[0, body, parents[j]], slack[1, body, parents[j]]
            slack[0, body, j + 1], slack[1, body, j + 1] = _across_joint(space, scratch, level, body, ends, j, bounds)


@inner
def _across_joint(
    space: Space, scratch: Scratch, level: int, body: int, ends: tuple[Vector, Vector], j: int, bounds: Bounds
) -> Bounds:
    """From a body's bounds as seen from one side of body j + 1's joint, those from the other. `ends` are its ball's."""
    (straying, travel), rate, lever, bend = bounds, scratch.rates[0, j], 1.0, 0.0
    if space.kinematics.drives[j].turn:
        # The distance from this axis changes only through the joints between it and the body.
        a, b = pose_at(scratch.frames[_LEVELS], j + 1), pose_at(scratch.frames[level], j + 1)
        u, v = cross(a[2], minus(ends[0], a[3])), cross(b[2], minus(ends[1], b[3]))
        lever = math.sqrt((dot(u, u) + dot(v, v)) / 2) + travel / 2 + space.balls[body, 3]
        bend = rate * (lever * rate + 2 * travel)
    bend += lever * scratch.rates[1, j]
    return straying + bend / 8, travel + lever * rate


@inner
def may_touch(
    arm: Forest, part: int, start: Pose, end: Pose, others: Forest, other: int, gap: float, exact: bool, stack: Indices
) -> bool:
    """Whether a part, between two poses in another's frame, may come within `gap` of it."""
    mine, theirs = arm.parts[part], others.parts[other]
    stack[0], stack[1], top = mine.root, theirs.root, 2
    while top:
        top -= 2
        i, j = stack[top], stack[top + 1]
        a, b = arm.nodes[i], others.nodes[j]
        early, late = place(start, center(a)), place(end, center(a))
        half = times(minus(late, early), 0.5)
        distance, way = box_distance(b, along(early, half, 1.0))
        shift = dot(way, half)
        if distance - max(extent(a, turn_back(start, way)) + shift, extent(a, turn_back(end, way)) - shift) > gap:
            continue
        if not exact:
            return True
        if not (a.child and b.child and a.kind == BOX and b.kind == BOX):
            moving = a, arm.points[mine.points :], arm.cells[mine.cells :]
            if apart(moving, start, end, (b, others.points[theirs.points :], others.cells[theirs.cells :]), way, gap):
                continue
        # Detail that is finer than the gap would seldom clear it.
        open_a = a.child != 0 and (mine.dent if a.kind == HULL else a.radius) > gap
        open_b = b.child != 0 and (theirs.dent if b.kind == HULL else b.radius) > gap
        if open_a and not (open_b and b.radius > a.radius):
            stack[top], stack[top + 2], stack[top + 3] = i + a.child, i + a.child + 1, j
        elif open_b:
            stack[top + 1], stack[top + 2], stack[top + 3] = j + b.child, i, j + b.child + 1
        else:
            return True
        top += 4
    return False


@inner
def _ball_clears(node: Node, early: Vector, late: Vector, radius: float) -> bool:
    half = times(minus(late, early), 0.5)
    distance, way = box_distance(node, along(early, half, 1.0))
    return distance - abs(dot(way, half)) > radius


@inner
def _chord_clears(early: Vector, late: Vector, point: Vector, radius: float) -> bool:
    return norm(nearest_on_segment(minus(early, point), minus(late, point))) > radius


@inner
def _near_body(space: Space, scratch: Scratch, body: int, base: int, start: Pose, end: Pose, gap: float) -> int:
    """How many obstacles the ball round a body comes near, which are put in `found`; or 1 if it comes near `base`."""
    ball, reach, found = point_at(space.balls, body), space.balls[body, 3] + gap, scratch.found
    early, late = place(start, ball), place(end, ball)
    if base != OBSTACLES:
        return 0 if _chord_clears(early, late, point_at(space.balls, base), reach + space.balls[base, 3]) else 1
    half, count, obstacles = times(minus(late, early), 0.5), 0, space.obstacles
    size = abs(half[0]) + reach, abs(half[1]) + reach, abs(half[2]) + reach
    for each in found[: overlapping(space.boxes, along(early, half, 1.0), size, scratch.stack, found)]:
        pose, root = pose_at(obstacles.poses, each), obstacles.nodes[obstacles.parts[each].root]
        found[count] = each
        count += not _ball_clears(root, place_back(pose, early), place_back(pose, late), reach)
    return count


@inner
def _clear_stretch(space: Space, scratch: Scratch, level: int, margin: float, final: bool) -> int:
    """Drop the pending checks that a stretch passes, and return how many are left; or -1 if one fails for good."""
    arm, pending, before, after = space.arm, scratch.pending, scratch.frames[_LEVELS], scratch.frames[level]
    left, group, near, start, end = 0, (0, 0), 0, pose_at(before, 0), pose_at(before, 0)
    for index in pending[level, 1 : 1 + pending[level, 0]]:
        check = space.checks[index]
        body, base, own = check.body, max(check.base, 0), check.other != OBSTACLES
        slack = scratch.slack[0, body, base]
        if (body, check.base) != group:
            group, start, end = (body, check.base), pose_at(before, body), pose_at(after, body)
            if base:
                start, end = relative(pose_at(before, base), start), relative(pose_at(after, base), end)
            near = _near_body(space, scratch, body, check.base, start, end, slack + max(margin, GRAZE))
        if near == 0:
            continue
        part, gap = arm.parts[check.part], slack + max(margin * check.roomy, GRAZE)
        early, late = place(start, center(part)), place(end, center(part))
        others = arm if own else space.obstacles
        for at in range(near):
            other = check.other if own else scratch.found[at]
            pose, root = pose_at(others.poses, other), others.nodes[others.parts[other].root]
            if not own and space.ignored[check.part, other]:
                continue
            if _ball_clears(root, place_back(pose, early), place_back(pose, late), part.radius + gap):
                continue
            # With a margin there is no call to halve on once the slack, about travel², is well below it.
            last = final or not scratch.slack[1, body, base] ** 2 > RESOLUTION**2 + margin * check.roomy / 2
            mount = pose_at(arm.poses, check.part)
            first, second = relative(pose, compose(start, mount)), relative(pose, compose(end, mount))
            exact = last or (slack < _COARSE and left == 0)
            if may_touch(arm, check.part, first, second, others, other, gap, exact, scratch.stack):
                scratch.culprits[0], scratch.culprits[1] = index, other
                if last:
                    return -1
                left += 1
                pending[level, left] = pending[level + 1, left] = index
                break
    return left


@inner
def _sweep_curve(space: Space, scratch: Scratch, margins: Margins) -> float:
    """The share of the curve in level 0 that is proved free; 1 only if all of it is."""
    most, at_start, at_end, growth = margins
    curves, frames, ends, pending = scratch.curves, scratch.frames, scratch.ends, scratch.pending
    place_bodies(space.kinematics, curves[0, 0], frames[_LEVELS])
    place_bodies(space.kinematics, curves[0, 5], frames[0])
    ends[0], pending[0, 0], level, done = 1.0, len(space.checks), int(np.int64(0)), 0.0
    for index in range(len(space.checks)):
        pending[0, index + 1] = index
    for stretch in range(_MAX_STRETCHES + _LEVELS):
        _bound_motion(space, scratch, level)
        wanted = min(most, at_start + growth * done, at_end + growth * (1 - ends[level]))
        final = level == _LEVELS - 1 or stretch > _MAX_STRETCHES - _LEVELS
        count = _clear_stretch(space, scratch, level, wanted, final)
        if count < 0:
            return done
        if count:
            pending[level, 0] = pending[level + 1, 0] = count
            halve(curves, level, 5)
            level += 1
            ends[level] = (done + ends[level - 1]) / 2
            place_bodies(space.kinematics, curves[level, 5], frames[level])
        elif level == 0:
            return 1.0
        else:
            for body in range(frames.shape[1]):
                for row in range(3):
                    for column in range(4):
                        frames[_LEVELS, body, row, column] = frames[level, body, row, column]
            done, level = ends[level], level - 1
    return done


@nested
def sweep(space: Space, scratch: Scratch, curves: Array, margins: Margins) -> float:
    """How many of a row of quintic Bézier curves, (count, 6, joints), are proved free, with the share of the next.

    Nothing is said of a solid that is wholly inside a mesh from the start.
    """
    for index in range(len(curves)):
        for i in range(6):
            for j in range(curves.shape[2]):
                scratch.curves[0, i, j] = curves[index, i, j]
        share = _sweep_curve(space, scratch, margins)
        if share < 1:
            return index + min(share, 1 - 1e-9)
    return float(len(curves))
