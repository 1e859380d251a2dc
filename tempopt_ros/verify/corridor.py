"""The proof that a motion follows a given path: near it all the way, and past each of its points in turn."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.errors import Code
from tempopt_ros.model.bezier import cut
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.problem import Corridor
from tempopt_ros.verify.violation import Check, Violation

SMALLEST_PIECE = 1e-3  # share of the deviation: a piece this small that is not proved near counts as too far
# Shares of the deviation to which pieces are cut while they may pass the path's next point. The quick
# proof is tried first; on a noisy path it can overlook a point that the motion only grazes.
RESOLUTIONS = np.inf, 0.5, 0.02


def check_corridor(trajectory: Trajectory, corridor: Corridor) -> Violation | None:
    path = corridor.path if len(corridor.path) > 1 else corridor.path.repeat(2, axis=0)
    if any(_follows(trajectory.control_points, path, corridor.deviation, each) for each in RESOLUTIONS):
        return None
    return Violation(Check.REQUEST, "the motion leaves the path by more than the deviation", Code.NO_SOLUTION)


@kernel
def _follows(curves: Array, path: Array, deviation: float, resolution: float) -> bool:
    """Distance from a line is convex, so a piece of the curve is near one if its control points are.

    The motion may be on any line from `first` to `last`. It gains the next line by coming near that line's beginning.
    """
    piece = np.empty(curves.shape[1:])
    first = last = 0
    for curve in curves:
        done, length = 0.0, 1.0
        while done < 1:
            end = min(done + length, 1.0)
            cut(curve, done, end, piece)
            last = _last_line(piece[0], path, last, deviation)
            size = 0.0
            for i in range(1, 6):
                size = max(size, _distance(piece[i], piece[0], piece[0]))
            line = first
            while line <= last and not _is_near(piece, path[line], path[line + 1], deviation):
                line += 1
            to_next = _distance(piece[0], path[last + 1], path[last + 1])
            may_skip = last + 2 < len(path) and to_next < deviation + size and size > resolution * deviation
            if line <= last and not may_skip:
                first, done, length = line, end, 2 * length
            elif size > SMALLEST_PIECE * deviation:
                length = (end - done) / 2
            else:
                return False
    return _last_line(curves[-1, 5], path, last, deviation) == len(path) - 2


@inner
def _last_line(point: Array, path: Array, last: int, deviation: float) -> int:
    while last + 2 < len(path) and _distance(point, path[last + 1], path[last + 1]) <= deviation:
        last += 1
    return last


@inner
def _is_near(points: Array, start: Array, end: Array, deviation: float) -> bool:
    near = 0
    while near < len(points) and _distance(points[near], start, end) <= deviation:
        near += 1
    return near == len(points)


@inner
def _distance(point: Array, start: Array, end: Array) -> float:
    """From the straight line between two postures."""
    progress, length = 0.0, 1e-300
    for j in range(len(point)):
        progress += (point[j] - start[j]) * (end[j] - start[j])
        length += (end[j] - start[j]) ** 2
    share = min(max(progress / length, 0.0), 1.0)
    total = 0.0
    for j in range(len(point)):
        total += (point[j] - start[j] - share * (end[j] - start[j])) ** 2
    return np.sqrt(total)
