"""Contact at the start of a motion, which may be left but never deepened.

Each part that overlaps an obstacle is checked against a copy of it, shifted by the shortest move that parts them.
While the part is proved clear of that copy, it is no deeper in the obstacle than the shift is long, and cannot pass
through it. Once it has left the obstacle, it is checked against the obstacle itself again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.depth import cut_curves, first_parting, shortest_shift
from tempopt_ros.collision.queries import Touch, clearances, first_touch, standing, touch_at
from tempopt_ros.collision.space import OBSTACLES, Space
from tempopt_ros.collision.trees import Records, grow

LIGHT = 0.005  # m: the deepest contact that may be left
GIVE = 1e-4  # m by which it may deepen, as no motion along a wall is exactly parallel to it
PARTED = 0.002  # m from the obstacle at which a part has left it; more than a depth camera's surface is rough
_ROUNDING = 1e-4  # m by which a measured depth may pass LIGHT: in a corner, GIVE is kept from each wall
_DEEPEST = 10.0  # m: no depth beyond this is measured
_QUICK, _THOROUGH = 1.01, 1.001  # growth from one shift tried to the next; a narrow slot needs many tries
_EASING = 0.3  # rad from the start within which the optimiser steers by the copies
_UNBOUNDED = 1e9  # m


class Overlap(NamedTuple):
    part: int
    obstacle: int
    shift: Array  # of the obstacle, in the root frame, that leaves GIVE between them
    depth: float  # inf if no shift was found

    @property
    def is_light(self) -> bool:
        return self.depth <= LIGHT + _ROUNDING


def measure(space: Space, part: int, obstacle: int, posture: Array) -> Overlap:
    """How deep a part is in an obstacle: the length of the shortest move that would part them."""

    def search(longest: float, growth: float) -> Overlap:
        way, length = shortest_shift(_pair(space, part, obstacle), standing(posture), GIVE, longest, growth)
        return Overlap(part, obstacle, np.multiply(way, min(length, longest)), max(length - GIVE, 0.0))

    found = search(_DEEPEST, _QUICK)
    return found if found.is_light else min(found, search(2 * LIGHT, _THOROUGH), key=lambda each: each.depth)


def with_copies(space: Space, boxes: Records, overlaps: Sequence[Overlap]) -> Space:
    """A space with the shifted copy for each overlap after its obstacles, whose `boxes` are given. All ignore them."""
    forest, originals = space.obstacles, [overlap.obstacle for overlap in overlaps]
    parts, poses, copied_boxes = forest.parts[originals], forest.poses[originals], boxes[originals]
    shifts = np.array([overlap.shift for overlap in overlaps])
    poses[:, :, 3] += shifts
    for axis, shift in zip("xyz", shifts.T, strict=True):
        parts[axis] += shift
        copied_boxes[axis] += shift
    copied_boxes["first"] = len(boxes) + np.arange(len(overlaps))
    return space._replace(
        obstacles=forest._replace(parts=np.append(forest.parts, parts), poses=np.concatenate([forest.poses, poses])),
        boxes=grow(np.append(boxes, copied_boxes)),
        ignored=np.hstack([space.ignored, np.ones((len(space.ignored), len(overlaps)), bool)]),
    )


def excused(space: Space, overlaps: dict[int, Overlap], cores: dict[int, int]) -> Space:
    """A space in which the part of each overlap meets the copy at that index, in place of the obstacle."""
    ignored = space.ignored.copy()
    for copy, (part, obstacle, *_) in overlaps.items():
        ignored[[part, cores.get(part, part)], obstacle] = True
        ignored[part, copy] = False
    return space._replace(ignored=ignored)


def is_near(space: Space, part: int, obstacle: int, posture: Array, gap: float) -> bool:
    return touch_at(_pair(space, part, obstacle), posture, gap) is not None


def first_touch_leaving(
    space: Space, overlaps: dict[int, Overlap], cores: dict[int, int], curves: Array, margin: float
) -> Touch | None:
    """As `first_touch`, where each overlap, listed by the index of its copy, is excused until the part has left."""
    partings = {
        copy: first_parting(_pair(space, overlap.part, overlap.obstacle), curves, PARTED)
        for copy, overlap in overlaps.items()
    }
    begin = 0.0
    for end in sorted({*partings.values(), float(len(curves))}):
        lasting = {copy: overlap for copy, overlap in overlaps.items() if partings[copy] >= end}
        if touch := first_touch(excused(space, lasting, cores), cut_curves(curves, begin, end), margin):
            joins = [begin, *range(int(begin) + 1, int(np.ceil(end))), end]
            return touch._replace(progress=float(np.interp(touch.progress, np.arange(len(joins)), joins)))
        begin = end
    return None


def ease_clearances(
    shifted: Space,
    start: Array,
    postures: Array,
    doubts: Array | None,
    reach: float,
    distances: Array,
    gradients: Array,
) -> None:
    """Near the start, blend the true clearances into those from the copies, as a mesh gives none from within."""
    offsets = (postures - start) / _EASING
    nearness = 1 - (offsets**2).sum(axis=1)
    near = nearness > 0
    weights, slopes = nearness[near, None] ** 2, -4 * nearness[near, None] * offsets[near] / _EASING
    eased, eased_gradients = clearances(
        shifted, postures[near], reach, distances.shape[1], None if doubts is None else doubts[near]
    )
    true = np.minimum(distances[near], reach)
    gains = np.minimum(eased, reach) - true
    gradients[near] += weights[..., None] * (eased_gradients - gradients[near])
    gradients[near, :, : len(start)] += gains[..., None] * slopes[:, None]
    distances[near] = np.where(np.minimum(eased, true) < reach, true + weights * gains, np.inf)


def _pair(space: Space, part: int, obstacle: int) -> Space:
    """One part and one obstacle alone, without padding. The obstacle has no bounds, so that it can be moved."""
    forest = space.obstacles._replace(parts=space.obstacles.parts[[obstacle]], poses=space.obstacles.poses[[obstacle]])
    forest.parts["radius"] = _UNBOUNDED
    box = np.zeros(1, space.boxes.dtype)
    box["half_x"] = box["half_y"] = box["half_z"] = _UNBOUNDED
    checks = space.checks[(space.checks["part"] == part) & (space.checks["other"] == OBSTACLES)]
    ignored, padding = np.zeros((len(space.ignored), 1), bool), np.zeros_like(space.padding)
    return Space(space.kinematics, space.arm, space.balls, checks, forest, box, ignored, padding)
