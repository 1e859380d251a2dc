"""The one interface through which costs and limits enter the chain."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array, Indices


class Rows(NamedTuple):
    """A factor's storage: (groups, rows) arrays, and a (groups, rows, padded columns) Jacobian that starts at zero."""

    value: Array
    weight: Array
    lower: Array
    upper: Array
    pull: Array  # each bound's multiplier: the cost saved by a unit more room, negative at a lower bound
    jacobian: Array


class Factor(ABC):
    """Groups of rows, each group a function of one step: of knot k, then knot k + 1, side by side.

    A row costs ½ · weight · value², times θ_k if the factor is `running`, and is kept from `lower` to `upper`.
    With equal bounds it is met exactly. A row whose value is infinite is left out for that iteration.
    """

    steps: Indices  # the step of each group
    count: int  # rows in a group
    columns: Indices | None = None  # (groups, columns): the rising few that the Jacobian covers; None for them all
    weight: ArrayLike = 0.0
    lower: ArrayLike = -np.inf
    upper: ArrayLike = np.inf
    running = False
    tolerance: ArrayLike = 0.0  # how far past a bound a row may end
    compliance = 0.0  # how far a bound gives way for each unit of its pull

    @abstractmethod
    def linearise(self, knots: Array, rows: Rows) -> None:
        """Fill in `rows.value` and `rows.jacobian` about the knots."""

    def lost_rows(self, rows: Rows) -> int:
        """How many are so far past their bounds that their slopes may mislead. A step that loses more is shortened."""
        return 0

    def prices(self, rows: Rows) -> Iterable[tuple[str, Indices, Array]]:
        """For each kind of limit that it keeps: its name, some steps, and what more room would save in each."""
        return ()
