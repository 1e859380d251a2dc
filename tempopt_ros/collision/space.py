"""Everything that the compiled queries need to know of the arm and its surroundings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.convex import NODE
from tempopt_ros.collision.passing import KNOT, MOVER
from tempopt_ros.collision.trees import Forest, Records, placed, plant
from tempopt_ros.robot.kinematics import Kinematics
from tempopt_ros.robot.robot import Robot

OBSTACLES = -1

CHECK = np.dtype(
    [
        ("part", np.int64),  # of the arm
        ("other", np.int64),  # a part on an earlier body, or OBSTACLES
        ("row", np.int64),  # of the clearances; -1 leaves it out of them
        ("offset", float),  # added to its clearance, for parts that are always close, or less the padding
        ("roomy", float),  # 1 if a path can be asked to keep them apart by a margin, else 0
        ("body", np.int64),  # that carries `part`
        ("base", np.int64),  # that carries `other`, or OBSTACLES
    ]
)

# Within a ball round its place at a start or goal, a part needs less distance from some others, and no room for noise.
RELIEF = np.dtype(
    [
        ("part", np.int64),
        ("own", np.int64),  # 1 if the others are parts of the arm, 0 if they are obstacles
        *((name, np.int64) for name in ("first", "stop")),  # the range of those
        *((name, float) for name in ("x", "y", "z", "radius")),  # in the frame of the body that carries them
        ("distance", float),
    ]
)
NO_RELIEFS = np.empty(0, RELIEF)


class Space(NamedTuple):
    kinematics: Kinematics
    arm: Forest
    balls: Array  # (bodies, 4): centre and radius round the parts of each body
    checks: Records  # those of a row lie together, and best those of the same two bodies too
    obstacles: Forest
    boxes: Records  # the tree over the obstacles' boxes in the root frame
    ignored: NDArray[np.bool_]  # (parts of the arm, obstacles)
    padding: Array  # (parts of the arm,): the distance that a sweep proves from the obstacles
    reliefs: Records = NO_RELIEFS
    # Either none of the obstacles moves or all do. A query then moves them, so it needs a space of its own.
    movers: Records = np.empty(0, MOVER)  # one for each obstacle
    knots: Records = np.empty(0, KNOT)
    times: Array = np.empty(0)  # of the query: for each posture, or before and after each curve


def alone(robot: Robot, forest: Forest, mounts: Sequence[tuple[str, Array]], checks: Records) -> Space:
    """An arm with nothing round it. Each part of `forest` is mounted on a link, at a pose in that link's frame."""
    bodies = [robot.links[link].body for link, _ in mounts]
    arm, _ = placed(forest, [robot.links[link].offset @ pose for link, pose in mounts], bodies)
    centers, radii = np.stack([arm.parts[axis] for axis in "xyz"], axis=1), arm.parts["radius"]
    balls = np.zeros((len(robot.kinematics.drives) + 1, 4))
    for body in set(bodies):
        own = arm.parts["body"] == body
        middle = ((centers[own] - radii[own, None]).min(axis=0) + (centers[own] + radii[own, None]).max(axis=0)) / 2
        balls[body] = *middle, (np.linalg.norm(centers[own] - middle, axis=1) + radii[own]).max()
    checks, carriers = checks.copy(), np.array([*bodies, OBSTACLES])
    checks["body"], checks["base"] = carriers[checks["part"]], carriers[checks["other"]]
    ignored, padding = np.empty((len(bodies), 0), bool), np.zeros(len(bodies))
    return Space(robot.kinematics, arm, balls, checks, plant([]), np.empty(0, NODE), ignored, padding)
