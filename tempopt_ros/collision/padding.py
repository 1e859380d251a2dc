"""The least distance from obstacles, and how it gives way near a start or goal that has less.

While a link is near its place at such an end, it keeps the distance that it has from that object there. If the end
has no room for a band's noise, the noise is left out for the same link and object.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.arm import SKIN, Arm
from tempopt_ros.collision.overlaps import GIVE
from tempopt_ros.collision.queries import Touch, touch_at
from tempopt_ros.collision.space import OBSTACLES, RELIEF, Space
from tempopt_ros.collision.sweeps import GRAZE
from tempopt_ros.collision.trees import Records
from tempopt_ros.robot.kinematics import place_bodies

NEAR = 0.15  # m, plus the padding, that a link may be from its place at an end; more than a usual approach is long
_SPARE = 3e-4  # m that the noise must leave at an end, or a motion could only creep there
_CORE_DEPTH = 2 * SKIN  # m by which a held piece may be nearer than its core; most at a corner


def paddings(arm: Arm, padding: float) -> Array:
    """For each part."""
    each = np.full(len(arm.names), padding)
    each[arm.cores] += _CORE_DEPTH if padding else 0.0
    return each


def reliefs_at(space: Space, arm: Arm, objects: Sequence[str], end: Array) -> Records:
    """For the pairs of a padded space that lack room at an end, which is a posture or a point of a band.

    `objects` has the name of each obstacle. The pieces of an object count as one, as do the links of a body.
    """
    joints, kinds = len(space.kinematics.sliding), _kinds(space, arm)
    ignored = space.ignored.copy()
    ignored[arm.cores] = ignored[arm.held]
    space, wanted = space._replace(ignored=ignored), space.padding + _SPARE * end[joints:].any()
    rows: list[tuple] = []
    while touch := touch_at(space._replace(padding=wanted), end):
        checks = space.checks
        if touch.own:
            is_pair = (checks["part"] == touch.part) & (checks["other"] == touch.other)
            rows += _rows(space, checks[is_pair], range(touch.other, touch.other + 1), end[:joints], 0.0)
            space = space._replace(checks=checks[~is_pair])
            continue
        parts, pieces = kinds == kinds[touch.part], _pieces(objects, touch)
        own = checks[parts[checks["part"]] & (checks["other"] == OBSTACLES)]
        others_ignored = np.ones_like(ignored)
        others_ignored[:, pieces] = ignored[:, pieces]
        distance = _kept_distance(space._replace(checks=own, ignored=others_ignored), end[:joints], touch.part)
        rows += _rows(space, own, pieces, end[:joints], distance)
        ignored[parts, pieces.start : pieces.stop] = True
    return np.array(rows, RELIEF)


def unpadded(parts: Sequence[int], obstacles: Sequence[int]) -> Records:
    """Reliefs by which each part needs no room at all from its obstacle, wherever it is."""
    rows = [(part, False, each, each + 1, 0, 0, 0, np.inf, 0.0) for part, each in zip(parts, obstacles, strict=True)]
    return np.array(rows, RELIEF)


def _kinds(space: Space, arm: Arm) -> NDArray[np.int64]:
    """A number for each part, which it shares with those that are as near as it is."""
    kinds = space.arm.parts["body"].copy()
    for part in (*arm.held, *arm.cores):
        first = arm.cores.start if part in arm.cores else arm.held.start
        kinds[part] = -1 - arm.names.index(arm.names[part], first)
    return kinds


def _pieces(objects: Sequence[str], touch: Touch) -> range:
    first = objects.index(objects[touch.other])
    return range(first, first + objects.count(objects[touch.other]))


def _kept_distance(group: Space, posture: Array, part: int) -> float:
    """The distance between the parts and the obstacles of a space, less GIVE; or the padding, if they keep that."""
    free, blocked = 0.0, float(group.padding[part])
    if not touch_at(group, posture):
        return blocked
    while blocked - free > GRAZE:
        middle = (free + blocked) / 2
        if touch_at(group._replace(padding=np.full_like(group.padding, middle)), posture):
            blocked = middle
        else:
            free = middle
    return max(blocked - GIVE, 0.0)


def _rows(space: Space, checks: Records, others: range, posture: Array, distance: float) -> Iterator[tuple]:
    frames = np.empty((len(space.kinematics.drives) + 2, 3, 4))
    place_bodies(space.kinematics, posture, frames)
    for check in checks:
        part, base = space.arm.parts[check["part"]], frames[max(check["base"], 0)]
        middle = frames[check["body"]] @ [part["x"], part["y"], part["z"], 1.0]
        place, radius = (middle - base[:, 3]) @ base[:, :3], NEAR + space.padding[check["part"]]
        yield check["part"], check["other"] != OBSTACLES, others.start, others.stop, *place, radius, distance
