"""Damping of the E-step: how far a linearisation can be followed."""

from collections.abc import Collection

import numpy as np

from tempopt_ros.em.factor import Factor
from tempopt_ros.em.sites import CHANGE, PRECISION, VALUE, Sites
from tempopt_ros.errors import Array


class Merit:
    """The cost, except that a row of a `smooth` factor grows only linearly once well past its predicted size.

    With little noise, the slight bend that a linearisation misses would swamp the cost and allow only tiny steps.
    This is an exact penalty instead. It has the same minimum, and Gauss-Newton's step still descends it.
    """

    def __init__(self, sites: Sites, smooth: Collection[Factor]) -> None:
        self._table, kinds, first = sites.table, [], 0
        for factor in sites.rows:
            kinds.append(np.tile(first + np.arange(factor.count), len(factor.steps)))
            first += factor.count
        self._kinds = np.concatenate(kinds)  # the same row of every step is of one kind
        self._least = np.concatenate([np.full(each.count, 0.0 if each in smooth else 1e100) for each in sites.rows])
        self._largest, self._smooth = self._least.copy(), self._least[self._kinds] == 0

    def aim(self) -> None:
        """Set the penalty for the rows' predicted CHANGE."""
        self._values, self._changes, self._precisions = self._table[[VALUE, CHANGE, PRECISION]]
        largest = self._least.copy()
        np.maximum.at(largest, self._kinds, np.abs(self._precisions) * (self._values + self._changes) ** 2)
        self._largest = np.maximum(largest, self._largest / 4)
        self._knees = 2 * np.sqrt(self._largest)[self._kinds]

    def predicted(self, length: float) -> float:
        """The merit after that share of the change, by the linearisation."""
        return self._of(self._values + length * self._changes, self._precisions)

    def actual(self) -> float:
        """The merit at the knots."""
        return self._of(self._table[VALUE], self._table[PRECISION])

    def bend(self) -> float:
        """What the rows' own curvature added to the cost over the whole change: each force times what was missed."""
        predicted = self._values + self._changes
        return float((self._precisions * predicted * self._smooth) @ (self._table[VALUE] - predicted))

    def _of(self, values: Array, precisions: Array) -> float:
        sizes = np.sqrt(np.abs(precisions)) * np.abs(values)
        within = np.minimum(sizes, self._knees)
        return float(np.copysign(within, precisions) @ (sizes - within / 2))
