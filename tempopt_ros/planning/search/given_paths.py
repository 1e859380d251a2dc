"""A path from another planner, as a few straight legs that the motion must keep near."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel, nested
from tempopt_ros.constraints.tube import NearPolyline
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.planning.legs import Leg

MAX_LINES = 2000
DROPPING_SHARE = 0.5  # of the deviation, that dropping points may use
SMOOTHING_SHARE = 0.85  # and that smoothing them may
MOST_ERROR = 0.95  # share of the deviation past which smoothing leaves the motion too little room
SMOOTHED_POINTS = 5  # points on either side
POINTS_PER_LINE = 50  # a path that needs a line for fewer points than this may be noisy, unless it needs only FEW_LINES
FEW_LINES = 10
WORTH_SMOOTHING = 3  # times fewer lines


def legs_along(legs: Sequence[Leg], path: Array, deviation: float) -> list[Leg]:
    """The start and the one leg of a motion, with that leg cut into straight ones."""
    start, whole = legs
    vertices, errors = _fewest_lines(path, deviation)
    if len(errors) > MAX_LINES:
        needs = f"the path needs {len(errors)} straight segments to stay within a deviation of {deviation:g}"
        raise PlanningError(Code.INVALID_REQUEST, f"{needs}, and the most is {MAX_LINES}; allow more, or smooth it")
    # The motion is within a line's radius of it, and the line within its error of the path.
    rules = (*whole.rules, NearPolyline(vertices, deviation - errors))
    inner = [Leg(whole.segment, vertex, rules, whole.limits, is_loose=True, goals=0) for vertex in vertices[1:-1]]
    return [start, *inner, whole._replace(rules=rules)]


def _fewest_lines(path: Array, deviation: float) -> tuple[Array, Array]:
    """Vertices of a simpler path, and each line's error. A noisy path is better served by its local means."""
    kept, errors = _simplify(path, path, DROPPING_SHARE * deviation)
    best = path[kept], errors
    if len(kept) > max(len(path) / POINTS_PER_LINE, FEW_LINES):
        index = np.arange(len(path))
        sums = np.cumsum(np.vstack([np.zeros_like(path[0]), path - path[0]]), axis=0)
        half = np.minimum(np.minimum(index, index[::-1]), SMOOTHED_POINTS)
        means = path[0] + (sums[index + half + 1] - sums[index - half]) / (2 * half[:, None] + 1)
        kept, errors = _simplify(path, means, SMOOTHING_SHARE * deviation)
        if len(kept) < len(best[0]) / WORTH_SMOOTHING and errors.max() < MOST_ERROR * deviation:
            best = means[kept], errors
    return best


@kernel
def _simplify(path: Array, vertices: Array, tolerance: float) -> tuple[Indices, Array]:
    """The vertices to keep, and how far the path strays from each line between them. Each is as long as can be."""
    kept = np.zeros(len(path) + 1, np.int64)
    errors = np.zeros(len(path))
    count = 0
    while count == 0 or kept[count] < len(path) - 1:
        # Double the line while it fits, and then bisect.
        first, reach, growing = kept[count], 1, True
        last = min(first + 1, len(path) - 1)
        errors[count] = _stray(path, vertices, first, last)
        while reach:
            error = _stray(path, vertices, first, last + reach) if last + reach < len(path) else np.inf
            if error <= tolerance:
                last, errors[count] = last + reach, error
            growing &= error <= tolerance
            reach = 2 * reach if growing else reach // 2
        count += 1
        kept[count] = last
    return kept[: count + 1], errors[:count]


@nested
def _stray(path: Array, vertices: Array, first: int, last: int) -> float:
    """The furthest that the path gets from a point which only ever moves forward along the line."""
    worst, share, length = 0.0, 0.0, 1e-30
    for j in range(path.shape[1]):
        length += (vertices[last, j] - vertices[first, j]) ** 2
    for i in range(first, last + 1):
        along, distance = 0.0, 0.0
        for j in range(path.shape[1]):
            along += (path[i, j] - vertices[first, j]) * (vertices[last, j] - vertices[first, j])
        share = 0.0 if i == first else 1.0 if i == last else min(max(along / length, share), 1.0)
        for j in range(path.shape[1]):
            distance += (path[i, j] - vertices[first, j] - share * (vertices[last, j] - vertices[first, j])) ** 2
        worst = max(worst, distance)
    return np.sqrt(worst)
