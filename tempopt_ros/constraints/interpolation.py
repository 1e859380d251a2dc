"""The curve that a list of points stands for: smooth, but with its corners sharp and its straight edges straight."""

import math

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array

SHARP = np.radians(80)  # a point at which the way turns by more is a corner
KINK = np.radians(10)  # and so is one that turns by more than this, if the curve beside it does not explain that
UNEXPLAINED = 8  # times the turn that the curvature at the neighbouring points implies
LONG_SPAN = 3  # times its neighbour. A drawing gives a straight edge by its ends, and a curve by many points
CHAMFER = np.radians(30)  # a turn of more than this after a long span is a corner too
CLOSED = 1e-5  # m between the ends
TINY = 1e-12


def curve_through(points: Array, is_straight: NDArray[np.bool_], places: Array, at: Array) -> Array:
    """The curve's points `at` values of a parameter, which has the rising values `places` at the given points.

    The spans that are `is_straight` are left so.
    """
    chords = np.diff(points, axis=0)
    is_closed = len(points) > 3 and math.dist(points[0], points[-1]) < CLOSED
    leaving, arriving = np.where(is_straight[:, None], chords, _tangents(chords, is_closed))
    spans = np.minimum(places.searchsorted(at, "right"), len(chords)) - 1
    gone = ((at - places[spans]) / np.diff(places)[spans])[:, None]
    bends = (1 - gone) * (leaving - chords)[spans] - gone * (arriving - chords)[spans]
    return points[spans] + gone * chords[spans] + gone * (1 - gone) * bends


def _tangents(chords: Array, is_closed: bool) -> tuple[Array, Array]:
    """Of each span's cubic, at its beginning and at its end."""
    lengths = np.linalg.norm(chords, axis=1, keepdims=True) + TINY
    if len(chords) == 1:
        return chords, chords
    directions = chords / lengths
    # Point i lies between the spans i - 1 and i. Point 0 also stands for the last.
    before, length_before = np.roll(directions, 1, axis=0), np.roll(lengths, 1, axis=0)
    turns = 2 * np.arcsin(np.minimum(np.linalg.norm(directions - before, axis=1, keepdims=True) / 2, 1))
    shares, is_corner = _shares_of_turns(turns, length_before, lengths, is_closed)
    tangents = _unit(np.sin((1 - shares) * turns + TINY) * before + np.sin(shares * turns + TINY) * directions)
    leaving = np.where(is_corner, np.nan, tangents)
    arriving = np.roll(leaving, -1, axis=0)
    # Beside a corner or an end, a span is an arc that fits its other end. Between two, it is straight.
    ends = np.array([leaving, arriving])
    mirrored = 2 * (ends[::-1] * directions).sum(axis=2, keepdims=True) * directions - ends[::-1]
    ends = np.where(np.isnan(ends), mirrored, ends)
    ends = np.where(np.isnan(ends), directions, ends)
    stretch = 2 / (1 + (ends * directions).sum(axis=2, keepdims=True))  # with which a cubic is nearest to a circle
    leaving, arriving = ends * stretch * lengths
    return leaving, arriving


def _shares_of_turns(
    turns: Array, length_before: Array, length_after: Array, is_closed: bool
) -> tuple[Array, NDArray[np.bool_]]:
    """The share of each point's turn that the span before it makes, and whether the point is a corner instead."""
    is_long = np.maximum(length_before, length_after) > LONG_SPAN * np.minimum(length_before, length_after)
    is_corner = turns > np.where(is_long, CHAMFER, SHARP)
    is_corner[0] |= not is_closed
    is_corner |= np.minimum(length_before, length_after) < 2 * TINY  # the tool turns on the spot
    curvatures = 2 * turns / (length_before + length_after)
    # A span bends as the curve does at its far end, or at this point if the far end is a corner.
    far_before, far_after = (np.where(np.roll(is_corner, by), np.nan, np.roll(curvatures, by)) for by in (1, -1))
    bend_before = np.where(np.isnan(far_before), curvatures, far_before) * length_before / 2
    bend_after = np.where(np.isnan(far_after), curvatures, far_after) * length_after / 2
    # A long span takes only what the short one leaves, and bends no more sharply than that does.
    long_before, long_after = is_long & (length_before > length_after), is_long & (length_before < length_after)
    most_before = np.clip(turns - bend_after, 0, bend_after * length_before / length_after)
    most_after = np.clip(turns - bend_before, 0, bend_before * length_after / length_before)
    bend_before = np.where(long_before, np.minimum(bend_before, most_before), bend_before)
    bend_after = np.where(long_after, np.minimum(bend_after, most_after), bend_after)
    explained = bend_before + bend_after
    is_corner |= turns > np.maximum(KINK, UNEXPLAINED * explained)
    straight_share = length_before**-2 / (length_before**-2 + length_after**-2)
    return (bend_before + TINY * straight_share) / (explained + TINY), is_corner


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300)
