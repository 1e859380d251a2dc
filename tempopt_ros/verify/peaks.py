"""The extremes of a trajectory over its whole curve, not only at samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.model.bezier import halve
from tempopt_ros.model.trajectory import State, Trajectory

RESOLUTION = 0.125  # rad or m that a joint may move from one sample to the next, unless the caller allows less
MAX_SPANS = 10_000  # that a step starts as, and that are sampled at once, so that memory stays bounded
SHORTEST_SPAN = 2e-4  # s: a span this short is not split again
NEAR_ENOUGH = 1.002  # once a limit is known to be broken, the peak is wanted only to within this factor
SHORTEST_PIECE = 1e-7  # share of a step; a piece this short that is not proved in bounds counts as out of them
_LEVELS = 32  # of halving, which is more than that takes
_SHARES = np.linspace(0, 1, 5)


class Peak(NamedTuple):
    ratio: float
    time: float
    column: int


def highest(
    trajectory: Trajectory,
    ratios: Callable[[State], Array],
    least_spans: int,
    begin: float = 0,
    end: float = np.inf,
    resolution: float = np.inf,
) -> Peak:
    """The largest magnitude of a smooth function of the state, (samples, columns). Below 1 it is only a sample's.

    Each step starts as `least_spans` spans of five samples, or as many as keep the samples within `resolution` of one
    another in every joint. They are split until eight times the overshoot that their curvature implies could
    no longer matter.
    """
    travel = min(resolution, RESOLUTION) * (len(_SHARES) - 1)
    spans = _spans(trajectory.times, trajectory.control_offsets, least_spans, travel, float(begin), float(end))
    peak = Peak(0.0, begin, 0)
    while len(spans):
        batch = spans[:MAX_SPANS]
        times = batch[:, :1] + batch[:, 1:] * _SHARES
        values = np.ascontiguousarray(ratios(trajectory.at(times.ravel()))).reshape(*times.shape, -1)
        halves, ratio, time, column = _split(batch, values, peak.ratio)
        spans = np.concatenate([halves, spans[MAX_SPANS:]])
        peak = Peak(ratio, time, column) if ratio > peak.ratio else peak
    return peak


@kernel
def _spans(times: Array, points: Array, least_spans: int, travel: float, begin: float, end: float) -> Array:
    """The start and length of spans that cover the steps between two times. No joint moves over `travel` in one."""
    counts = np.zeros(len(points), np.int64)
    for k in range(len(points)):
        if times[k + 1] <= begin or times[k] >= end:
            continue
        top_speed = 0.0  # of any joint, with the step's duration as the unit of time
        for j in range(points.shape[2]):
            for i in range(5):
                top_speed = max(top_speed, 5 * abs(points[k, i + 1, j] - points[k, i, j]))
        counts[k] = max(least_spans, 1 + int(min(top_speed / travel, MAX_SPANS)))
    spans = np.empty((counts.sum(), 2))
    at = 0
    for k, count in enumerate(counts):
        for i in range(count):
            spans[at, 1] = (times[k + 1] - times[k]) / count
            spans[at, 0] = times[k] + i * spans[at, 1]
            at += 1
    return spans


@kernel
def _split(spans: Array, values: Array, known: float) -> tuple[Array, float, float, int]:
    """The halves of the spans that may hide a value above both 1 and the highest so far, and the highest sample."""
    top = 0.0
    time = 0.0
    column = 0
    bounds = np.zeros(len(spans))
    for span in range(len(spans)):
        for c in range(values.shape[2]):
            size = bend = 0.0
            for i in range(5):
                value = np.inf if np.isnan(values[span, i, c]) else abs(values[span, i, c])
                size = max(size, value)
                if value > top:
                    top = value
                    time = spans[span, 0] + spans[span, 1] * i / 4
                    column = c
                if 0 < i < 4:
                    bend = max(bend, abs(values[span, i - 1, c] - 2 * values[span, i, c] + values[span, i + 1, c]))
            bounds[span] = max(bounds[span], size + bend)
    halves = np.empty((2 * len(spans), 2))
    count = 0
    worst = max(top, known)
    for span in range(len(spans)):
        if bounds[span] > (NEAR_ENOUGH * worst if worst > 1 else 1.0) and spans[span, 1] > SHORTEST_SPAN:
            halves[count, 1] = halves[count + 1, 1] = spans[span, 1] / 2
            halves[count, 0] = spans[span, 0]
            halves[count + 1, 0] = spans[span, 0] + spans[span, 1] / 2
            count += 2
    return halves[:count], top, time, column


def first_excess(trajectory: Trajectory, bounds: Array, begin: float, end: float) -> tuple[int, int, float, float]:
    """A broken limit in the steps between two times, as (order, joint, value, time); else the order is -1.

    `bounds` is (4, 2, joints): the least and greatest position, velocity, acceleration and jerk. A Bézier curve lies
    within its control points, so this is a proof: a step is halved until they are in bounds or the curve is out.
    """
    return _first_excess(
        trajectory.times, trajectory.positions, trajectory.control_offsets, bounds, float(begin), float(end)
    )


@kernel
def _first_excess(
    times: Array, positions: Array, points: Array, bounds: Array, begin: float, end: float
) -> tuple[int, int, float, float]:
    curve = np.empty(6)
    stack = np.empty((_LEVELS, 6, 1)), np.empty(_LEVELS)
    for k in range(len(points)):
        if not (times[k + 1] > begin and times[k] < end):
            continue
        duration = times[k + 1] - times[k]
        for j in range(points.shape[2]):
            for i in range(6):
                curve[i] = points[k, i, j]
            for order in range(4):
                base = 0.0 if order else positions[k, j]
                share, value = _escape(curve, 5 - order, bounds[order, 0, j] - base, bounds[order, 1, j] - base, stack)
                if share >= 0:
                    return order, j, base + value, times[k] + share * duration
                for i in range(5 - order):
                    curve[i] = (curve[i + 1] - curve[i]) * (5 - order) / duration
    return -1, 0, 0.0, 0.0


@inner
def _escape(curve: Array, degree: int, lower: float, upper: float, stack: tuple[Array, Array]) -> tuple[float, float]:
    """A share of the step at which the curve is out of bounds, or -1, and its value there."""
    pieces, ends = stack  # each piece waits its turn, and is half as long as the one before it
    for i in range(degree + 1):
        pieces[0, i, 0] = curve[i]
    ends[0] = 1.0
    level, done = 0, 0.0
    while level >= 0:
        length = ends[level] - done
        is_inside = True
        for i in range(degree + 1):
            if not lower <= pieces[level, i, 0] <= upper:
                is_inside = False
                if i in (0, degree) or length < SHORTEST_PIECE:
                    return done + length * i / degree, pieces[level, i, 0]
        if is_inside:
            done = ends[level]
            level -= 1
        else:
            halve(pieces, level, degree)
            level += 1
            ends[level] = done + length / 2
    return -1.0, 0.0
