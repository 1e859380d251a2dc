"""The proof that a stretch of motion touches nothing.

Between two postures, every point of a link stays near the chord between its two places: within an eighth of the
largest second derivative of its curve. So a convex piece stays in the hull of its two poses grown by that slack, and
one separating plane clears the whole stretch. What is not cleared is halved, which quarters the slack.
The bounds hold however the bodies' joints move, so a mimic joint counts as one more, at its own rates.

A curve may stand for a band of postures, as `bands.py` describes. The bounds then hold for each curve that is offset
from its middle by a constant within the stretch's widest band, and those curves cover the band.

An obstacle that moves is judged in its own frame, where its motion adds to the slack as `passing.py` bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.bands import BLOCKS, NOISE, TWIST, WIDTH, ball_shift, set_twist, widest_turn
from tempopt_ros.collision.convex import BOX, HULL, Node, apart, box_distance, center, extent, nearest_on_segment
from tempopt_ros.collision.passing import place_movers, seen_from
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
_BAND_RESOLUTION = 0.02  # share of a band's width: a stretch with less travel is not worth halving

# The most margin to keep, that at a curve's start and at its end, and how much it grows from either over the curve.
Margins = tuple[float, float, float, float]
# On how far any point of a body strays from its chord in a stretch, on its travel, and on how far the band moves it.
Bounds = tuple[float, float, float]
# A part, the two poses that it moves between in the frame of another, and that other.
Pair = tuple[Forest, int, Pose, Pose, Forest, int]


class Scratch(NamedTuple):
    """The memory of a sweep. Each level is a stretch that waits its turn, half as long as the level before."""

    curves: Array  # (levels, 6, columns): Bézier control points, of the joints or of a band
    frames: Array  # (levels + 1, bodies, 3, 4): at the end of each stretch, and last at the start of the present one
    ends: Array  # (levels,): shares of the way
    pending: Indices  # (levels, 1 + checks): the number of checks that are not yet cleared, and which
    rates: Array  # (2, moving bodies): bounds on the first and second derivatives of their joints over a stretch
    widths: Array  # (BLOCKS, moving bodies): the band's largest over a stretch; 0 without one
    slack: Array  # (3, bodies, bodies): the Bounds of each body, as seen from each earlier one
    levers: Array  # (bodies, moving bodies): how far each joint moves a point of each body for a unit, at most
    twists: Array  # (moving bodies, 2, TWIST): of the joints between a pair, at a stretch's start and end
    stack: Indices
    found: Indices
    culprits: Indices  # the check that failed, and the part or obstacle that it met


@kernel
def scratch_for(space: Space) -> Scratch:
    """For curves without a band."""
    return scratch_with(space, len(space.kinematics.sliding))


@kernel
def scratch_with(space: Space, columns: int) -> Scratch:
    moving = len(space.kinematics.drives)
    return Scratch(
        np.empty((_LEVELS, 6, columns)),
        np.empty((_LEVELS + 1, moving + 2, 3, 4)),
        np.empty(_LEVELS),
        np.empty((_LEVELS, 1 + len(space.checks)), np.int64),
        np.empty((2, moving)),
        np.zeros((BLOCKS, moving)),
        np.empty((3, moving + 1, moving + 1)),
        np.empty((moving + 1, moving)),
        np.empty((moving, 2, TWIST)),
        np.empty(2 * DEPTH, np.int64),
        np.empty(len(space.obstacles.parts) + 1, np.int64),
        np.empty(2, np.int64),
    )


@inner
def _bound_motion(space: Space, scratch: Scratch, level: int) -> None:
    """Fill `scratch.slack`, joint by joint from each body to the root, and then out along the other branches."""
    curve, rates, slack, parents = scratch.curves[level], scratch.rates, scratch.slack, space.kinematics.parents
    drives, aside, joints = space.kinematics.drives, scratch.stack, len(space.kinematics.sliding)
    for index in range(len(drives)):
        j, multiplier = drives[index].joint, abs(drives[index].turn + drives[index].slide)
        first = second = 0.0
        for i in range(5):
            first = max(first, abs(curve[i + 1, j] - curve[i, j]))
        for i in range(4):
            second = max(second, abs(curve[i + 2, j] - 2 * curve[i + 1, j] + curve[i, j]))
        rates[0, index], rates[1, index] = 5 * multiplier * first, 20 * multiplier * second
        for block in range(WIDTH, BLOCKS if curve.shape[1] > joints else WIDTH):
            width = 0.0
            for i in range(6):
                width = max(width, curve[i, block * joints + np.int64(j)])
            scratch.widths[block, index] = multiplier * width
    for body in range(1, len(drives) + 1):
        ball = point_at(space.balls, body)
        ends = place(pose_at(scratch.frames[_LEVELS], body), ball), place(pose_at(scratch.frames[level], body), ball)
        bounds, carrier, count = (0.0, 0.0, 0.0), body, 0
        for j in range(body - 1, -1, -1):
            if j + 1 == carrier:
                carrier, bounds = parents[j], _across_joint(space, scratch, level, body, ends, j, bounds)
                at = np.uintp(carrier)
                slack[0, body, at], slack[1, body, at], slack[2, body, at] = bounds
            else:
                aside[count], count = j, count + 1
        for index in range(count - 1, -1, -1):
            j = aside[index]
            bounds = slack[0, body, parents[j]], slack[1, body, parents[j]], slack[2, body, parents[j]]
            bounds = _across_joint(space, scratch, level, body, ends, j, bounds)
            slack[0, body, j + 1], slack[1, body, j + 1], slack[2, body, j + 1] = bounds


@inner
def _across_joint(
    space: Space, scratch: Scratch, level: int, body: int, ends: tuple[Vector, Vector], j: int, bounds: Bounds
) -> Bounds:
    """From a body's bounds as seen from one side of body j + 1's joint, those from the other. `ends` are its ball's."""
    (straying, travel, offset), rate, lever, bend = bounds, scratch.rates[0, j], 1.0, 0.0
    if space.kinematics.drives[j].turn:
        # The distance from this axis changes only through the joints between it and the body.
        a, b = pose_at(scratch.frames[_LEVELS], j + 1), pose_at(scratch.frames[level], j + 1)
        u, v = cross(a[2], minus(ends[0], a[3])), cross(b[2], minus(ends[1], b[3]))
        lever = math.sqrt((dot(u, u) + dot(v, v)) / 2) + travel / 2 + offset + space.balls[body, 3]
        bend = rate * (lever * rate + 2 * travel)
    bend += lever * scratch.rates[1, j]
    scratch.levers[body, j] = lever
    width = scratch.widths[WIDTH, j] + scratch.widths[NOISE, j]
    return straying + bend / 8, travel + lever * rate, offset + lever * width


@nested
def _fill_twists(
    space: Space, scratch: Scratch, level: int, body: int, base: int, poses: tuple[Pose, Pose], noisy: bool
) -> tuple[int, float]:
    """List the joints between two bodies, in the frame that has `poses` on `base`, with their noise if `noisy`.

    Returns their number, and a bound on what the twists miss: each joint bends its own arc, and turns the shifts that
    the joints nearer to `body` have made.
    """
    kinematics, widths = space.kinematics, scratch.widths
    inner_end, outer_end, count = body, base, 0
    inner_shift, outer_turn, missed = 0.0, 0.0, 0.0
    while inner_end != outer_end:
        j = max(inner_end, outer_end) - 1
        turns = kinematics.drives[j].turn != 0
        width, noise = widths[WIDTH, j], noisy * widths[NOISE, j]
        for side in range(2):
            frames = scratch.frames[level if side else _LEVELS]
            joint = relative(compose(pose_at(frames, base), poses[side]), pose_at(frames, j + 1))
            set_twist(scratch.twists[count, side], joint, turns, width, noise)
        count += 1
        angle, shift = turns * (width + noise), scratch.levers[body, j] * (width + noise)
        if inner_end > outer_end:
            missed += angle * (shift / 2 + inner_shift)
            inner_end, inner_shift = kinematics.parents[j], inner_shift + shift
        else:
            missed += shift * (angle / 2 + outer_turn)
            outer_end, outer_turn = kinematics.parents[j], outer_turn + angle
    return count, missed + outer_turn * inner_shift


@inner
def relieved_distance(space: Space, part: int, own: bool, other: int, early: Vector, late: Vector) -> float:
    """The least distance that a relief asks of a pair, if the part is within any at both places; else inf."""
    distance = np.inf
    for index in range(len(space.reliefs)):
        relief = space.reliefs[index]
        if relief.part == part and relief.own == own and relief.first <= other < relief.stop:
            away = max(norm(minus(early, center(relief))), norm(minus(late, center(relief))))
            distance = min(distance, relief.distance) if away <= relief.radius else distance
    return distance


@inner
def may_touch(pair: Pair, gap: float, detail: float, exact: bool, stack: Indices, twists: Array) -> bool:
    """Whether a part may come within `gap` of another.

    Pieces smaller than `detail` are not looked into, as that would seldom clear them.
    """
    arm, part, start, end, others, other = pair
    mine, theirs, turn = arm.parts[part], others.parts[other], widest_turn(twists)
    stack[0], stack[1], top = mine.root, theirs.root, 2
    while top:
        top -= 2
        i, j = stack[top], stack[top + 1]
        a, b = arm.nodes[i], others.nodes[j]
        early, late = place(start, center(a)), place(end, center(a))
        half = times(minus(late, early), 0.5)
        distance, way = box_distance(b, along(early, half, 1.0))
        shift = dot(way, half)
        at_start, at_end = extent(a, turn_back(start, way)) + shift, extent(a, turn_back(end, way)) - shift
        if len(twists):
            at_start += ball_shift(twists, int(np.int64(0)), early, a.radius, way)  # a literal would compile twice
            at_end += ball_shift(twists, int(np.int64(1)), late, a.radius, way)
        if distance - max(at_start, at_end) > gap:
            continue
        if not exact:
            return True
        if not (a.child and b.child and a.kind == BOX and b.kind == BOX):
            moving = a, arm.points[mine.points :], arm.cells[mine.cells :]
            still = b, others.points[theirs.points :], others.cells[theirs.cells :]
            if apart(moving, start, end, still, way, gap, twists):
                continue
        open_a = a.child != 0 and (mine.dent + turn * a.radius if a.kind == HULL else a.radius) > detail
        open_b = b.child != 0 and (theirs.dent if b.kind == HULL else b.radius) > detail
        if open_a and not (open_b and b.radius > a.radius):
            stack[top], stack[top + 2], stack[top + 3] = i + a.child, i + a.child + 1, j
        elif open_b:
            stack[top + 1], stack[top + 2], stack[top + 3] = j + b.child, i, j + b.child + 1
        else:
            return True
        top += 4
    return False


@nested
def _band_may_touch(pair: Pair, gap: float, detail: float, exact: bool, stack: Indices, twists: Array) -> bool:
    """Compiled apart, so that it does not slow the sweeps that have no band."""
    return may_touch(pair, gap, detail, exact, stack, twists)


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
        count += len(space.movers) > 0 or not _ball_clears(root, place_back(pose, early), place_back(pose, late), reach)
    return count


@inner
def _clear_stretch(space: Space, scratch: Scratch, level: int, margin: float, final: bool) -> int:
    """Drop the pending checks that a stretch passes, and return how many are left; or -1 if one fails for good."""
    arm, pending, before, after = space.arm, scratch.pending, scratch.frames[_LEVELS], scratch.frames[level]
    left, group, near, start, end = 0, (0, 0), 0, pose_at(before, 0), pose_at(before, 0)
    most_padding = 0.0
    for padding in space.padding:
        most_padding = max(most_padding, padding)
    for index in pending[level, 1 : 1 + pending[level, 0]]:
        check = space.checks[index]
        body, base, own = check.body, max(check.base, 0), check.other != OBSTACLES
        slack, offset = scratch.slack[0, body, base], scratch.slack[2, body, base]
        if (body, check.base) != group:
            group, start, end = (body, check.base), pose_at(before, body), pose_at(after, body)
            if base:
                start, end = relative(pose_at(before, base), start), relative(pose_at(after, base), end)
            reach = slack + offset + max(margin, GRAZE) + (0.0 if own else most_padding)
            near = _near_body(space, scratch, body, check.base, start, end, reach)
        if near == 0:
            continue
        part, room = arm.parts[check.part], max(margin * check.roomy, GRAZE)
        padding = 0.0 if own else space.padding[check.part]
        padded = max(padding + margin * check.roomy, GRAZE)
        early, late = place(start, center(part)), place(end, center(part))
        others = arm if own else space.obstacles
        for at in range(near):
            other = check.other if own else scratch.found[at]
            pose, root = pose_at(others.poses, other), others.nodes[others.parts[other].root]
            if not own and space.ignored[check.part, other]:
                continue
            later, straying, travel, doubt = pose, slack, scratch.slack[1, body, base], 0.0
            if len(space.movers):
                later, drift, passing = seen_from(space.movers[other], early, part.radius + offset, travel)
                straying, travel, doubt = slack + drift, travel + passing, space.movers[other].doubt
            reach = part.radius + straying + doubt + offset + padded
            if _ball_clears(root, place_back(pose, early), place_back(later, late), reach):
                continue
            relieved = relieved_distance(space, check.part, own, other, early, late)
            gap, detail = straying + doubt + min(padded, max(relieved, room)), straying + room
            # With a margin there is no call to halve on once the slack, about travel², is well below it.
            finest = (RESOLUTION + _BAND_RESOLUTION * offset) ** 2 + margin * check.roomy / 2
            last = final or not travel**2 > finest
            mount = pose_at(arm.poses, check.part)
            first, second = relative(pose, compose(start, mount)), relative(later, compose(end, mount))
            exact = last or (straying < _COARSE and left == 0)
            pair, stack = (arm, check.part, first, second, others, other), scratch.stack
            if offset:
                count, missed = _fill_twists(space, scratch, level, body, base, (pose, later), relieved == np.inf)
                touches = _band_may_touch(pair, gap + missed, detail, exact, stack, scratch.twists[:count])
            else:  # the compiler sees that there are no twists, and leaves all of the band out
                touches = may_touch(pair, gap, detail, exact, stack, scratch.twists[:0])
            if touches:
                scratch.culprits[0], scratch.culprits[1] = index, other
                if last:
                    return -1
                left += 1
                pending[level, left] = pending[level + 1, left] = index
                break
    return left


@inner
def _sweep_curve(space: Space, scratch: Scratch, margins: Margins, number: int) -> float:
    """The share of the curve in level 0, which has that number, that is proved free; 1 only if all of it is."""
    most, at_start, at_end, growth = margins
    curves, frames, ends, pending = scratch.curves, scratch.frames, scratch.ends, scratch.pending
    place_bodies(space.kinematics, curves[0, 0], frames[_LEVELS])
    place_bodies(space.kinematics, curves[0, 5], frames[0])
    ends[0], pending[0, 0], level, done = 1.0, len(space.checks), int(np.int64(0)), 0.0
    for index in range(len(space.checks)):
        pending[0, index + 1] = index
    for stretch in range(_MAX_STRETCHES + _LEVELS):
        _bound_motion(space, scratch, level)
        if len(space.movers):
            begin, span = space.times[number], space.times[number + 1] - space.times[number]
            since, until = begin + done * span, begin + ends[level] * span
            place_movers(space.movers, space.knots, space.obstacles, space.boxes, since, until)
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
    """How many of a row of quintic Bézier curves, (count, 6, columns), are proved free, with the share of the next.

    Nothing is said of a solid that is wholly inside a mesh from the start.
    """
    for index in range(len(curves)):
        for i in range(6):
            for j in range(curves.shape[2]):
                scratch.curves[0, i, j] = curves[index, i, j]
        share = _sweep_curve(space, scratch, margins, index)
        if share < 1:
            return index + min(share, 1 - 1e-9)
    return float(len(curves))
