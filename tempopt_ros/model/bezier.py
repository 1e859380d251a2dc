"""Pieces of a Bézier curve, for compiled code."""

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner


@inner
def cut(curve: Array, first: float, last: float, piece: Array) -> None:
    """Fill `piece` with the control points of a curve between two shares of it, by de Casteljau's rule."""
    for j in range(curve.shape[1]):
        for i in range(6):
            piece[i, j] = curve[i, j]
        for level in range(5):
            for i in range(5, level, -1):
                piece[i, j] = piece[i - 1, j] + last * (piece[i, j] - piece[i - 1, j])
        for level in range(5):
            for i in range(5 - level):
                piece[i, j] += first / last * (piece[i + 1, j] - piece[i, j])


@inner
def halve(curves: Array, level: int, degree: int) -> None:
    """Leave the second half of a curve, (points, columns), where it is, and put the first in the next level."""
    for j in range(curves.shape[2]):
        for i in range(degree + 1):
            curves[level + 1, i, j] = curves[level, 0, j]
            for k in range(degree - i):
                curves[level, k, j] = (curves[level, k, j] + curves[level, k + 1, j]) / 2
