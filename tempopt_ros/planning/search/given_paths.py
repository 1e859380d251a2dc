"""A path from another planner, as a few straight legs that the motion must keep near."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel, nested
from tempopt_ros.constraints.tube import NearPolyline
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.planning.legs import Leg

MAX_LINES, OPTIMISED_LINES = 20_000, 2000
JITTER = 4.0  # deviations: a shorter line is there for noise
OPTIMISED_JITTERS = 250  # of those; with more, the optimiser is slow and often fails
DROPPING_SHARE = 0.5  # of the deviation, that dropping points may use
SMOOTHING_SHARE = 0.85  # and that smoothing them may
PULLED_SHARE = 0.75  # and by which one point may be moved in that
CHORD_SHARE = 0.2  # and by which the lines may cut the smoothed path, so that their corners are gentle
SMOOTHED_POINTS = 2, 8, 32  # points on either side; each is tried
TAUT = 2  # further passes over each point's two neighbours, which pull the path taut between its outliers
FEW_LINES = 10  # a path that needs no more is not smoothed
WORTH_SMOOTHING = 1.2  # times fewer lines


class Lines(NamedTuple):
    """A motion within `radii[i]` of the line from `vertices[i]` to the next is within the deviation of the path."""

    vertices: Array
    radii: Array
    suit_optimiser: bool

    def legs(self, start: Leg, whole: Leg) -> list[Leg]:
        """The start and the one leg of a motion, with that leg cut into straight ones."""
        rules = (*whole.rules, NearPolyline(self.vertices, self.radii))
        inner = [Leg(whole.segment, each, rules, whole.limits, is_loose=True, goals=0) for each in self.vertices[1:-1]]
        return [start, *inner, whole._replace(rules=rules)]


def lines_along(path: Array, deviation: float) -> Lines:
    vertices, errors = _fewest_lines(path, deviation)
    if len(errors) > MAX_LINES:
        needs = f"the path needs {len(errors)} straight segments to stay within a deviation of {deviation:g}"
        raise PlanningError(Code.INVALID_REQUEST, f"{needs}, and the most is {MAX_LINES}; allow more, or smooth it")
    jitters = int((np.linalg.norm(np.diff(vertices, axis=0), axis=1) < JITTER * deviation).sum())
    return Lines(vertices, deviation - errors, len(errors) <= OPTIMISED_LINES and jitters <= OPTIMISED_JITTERS)


def _fewest_lines(path: Array, deviation: float) -> tuple[Array, Array]:
    """Vertices of a simpler path, and each line's error. A noisy path is better served by a smoothed one."""
    kept, errors = _simplify(path, path, DROPPING_SHARE * deviation, np.inf)
    best, most_lines = (path[kept], errors), len(errors) / WORTH_SMOOTHING
    for half in SMOOTHED_POINTS if len(errors) > FEW_LINES else ():
        smooth = _smoothed(path, half, PULLED_SHARE * deviation)
        kept, errors = _simplify(path, smooth, SMOOTHING_SHARE * deviation, CHORD_SHARE * deviation)
        if len(errors) < most_lines:
            best, most_lines = (smooth[kept], errors), len(errors)
    return best


def _smoothed(path: Array, half: int, reach: float) -> Array:
    """Means of the points within `half` on either side, each drawn back to within `reach` of its own point."""
    index = np.arange(len(path))
    smooth = path
    for width in half, half, *[1] * TAUT:
        sums = np.cumsum(np.vstack([np.zeros_like(path[0]), smooth - path[0]]), axis=0)
        halves = np.minimum(np.minimum(index, index[::-1]), width)
        offsets = path[0] + (sums[index + halves + 1] - sums[index - halves]) / (2 * halves[:, None] + 1) - path
        smooth = path + offsets * (reach / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), reach))
    return smooth


@kernel
def _simplify(path: Array, vertices: Array, tolerance: float, chord: float) -> tuple[Indices, Array]:
    """The vertices to keep, and how far the path strays from each line between them.

    Each is as long as can be, with the path within `tolerance` of it and the dropped vertices within `chord`.
    """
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
            fits = error <= tolerance and _stray(vertices, vertices, first, last + reach) <= chord
            if fits:
                last, errors[count] = last + reach, error
            growing &= fits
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
