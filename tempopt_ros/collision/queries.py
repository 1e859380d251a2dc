"""The compiled queries as Python calls them."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.clearance import fill_clearances
from tempopt_ros.collision.containment import contained
from tempopt_ros.collision.passing import place_movers
from tempopt_ros.collision.space import OBSTACLES, Space
from tempopt_ros.collision.sweeps import scratch_with, sweep
from tempopt_ros.compiled import kernel


class Touch(NamedTuple):
    part: int
    other: int  # a part of the arm if `own`, else an obstacle
    own: bool
    progress: float  # the number of curves before it, with the share of its own


def first_touch(space: Space, curves: Array, margin: float = 0.0) -> Touch | None:
    """Where a row of Bézier curves, each of which begins where the last ends, first comes within `margin`."""
    check, other, progress = find_touch(space, curves, margin)
    if check < 0:
        return None
    part, target = space.checks[check].item()[:2]
    return Touch(part, other, target != OBSTACLES, progress)


@kernel
def find_touch(space: Space, curves: Array, margin: float) -> tuple[int, int, float]:
    """One kernel for all of it, as handing a `Space` to compiled code takes longer than most queries."""
    scratch = scratch_with(space, curves.shape[2])
    if len(space.movers):
        place_movers(space.movers, space.knots, space.obstacles, space.boxes, space.times[0], space.times[0])
    # Nothing gets inside a mesh without crossing its surface, so the start settles that for the whole way.
    check, other = contained(space, curves[0, 0], scratch.frames[0], scratch.stack, scratch.found)
    if check >= 0:
        return check, other, 0.0
    progress = sweep(space, scratch, curves, (margin, margin, margin, 0.0))
    return (-1, -1, progress) if progress == len(curves) else (scratch.culprits[0], scratch.culprits[1], progress)


def touch_at(space: Space, posture: Array, margin: float = 0.0) -> Touch | None:
    return first_touch(space, standing(posture), margin)


def standing(posture: Array) -> Array:
    """One Bézier curve that stays at a posture."""
    return posture[None, None].repeat(6, axis=1)


def clearances(
    space: Space, postures: Array, reach: float, rows: int, doubts: Array | None = None, own_reach: float | None = None
) -> tuple[Array, Array]:
    count, joints = postures.shape
    distances = np.full((count, rows), np.inf)
    gradients = np.zeros((count, rows, (joints if doubts is None else 2 * joints) + bool(len(space.movers))))
    reaches = reach, reach if own_reach is None else own_reach
    fill_clearances(
        space, postures, np.empty((count, 0, 0)) if doubts is None else doubts, reaches, distances, gradients
    )
    return distances, gradients
