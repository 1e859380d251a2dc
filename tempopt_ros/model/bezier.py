"""Pieces of a Bézier curve, for compiled code."""

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner


@inner
def _de_casteljau_round(points: Array, count: int, share: float) -> None:
    """Move the first `count` control points towards their successors. All rounds leave the curve after `share`."""
    for i in range(count):
        for j in range(points.shape[1]):
            points[i, j] += share * (points[i + 1, j] - points[i, j])


@inner
def cut(curve: Array, first: float, last: float, piece: Array) -> None:
    """Fill `piece` with the control points of a quintic between two shares of it."""
    for i in range(6):
        for j in range(curve.shape[1]):
            piece[i, j] = curve[i, j]
    for count in range(5, 0, -1):
        _de_casteljau_round(piece[::-1], count, 1 - last)
    for count in range(5, 0, -1):
        _de_casteljau_round(piece, count, first / last)


@inner
def halve(curves: Array, level: int, degree: int) -> None:
    """Leave the second half of a curve, (points, columns), where it is, and put the first in the next level."""
    for i in range(degree + 1):
        for j in range(curves.shape[2]):
            curves[level + 1, i, j] = curves[level, 0, j]
        _de_casteljau_round(curves[level], degree - i, 0.5)
