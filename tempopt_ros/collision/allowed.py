"""Which links and objects are not checked against each other, beyond the SRDF's pairs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class AllowedCollisions:
    """As MoveIt's matrix. A pair with no entry may touch if a default of one allows it, and none denies it."""

    pairs: Mapping[tuple[str, str], bool] = field(default_factory=dict)
    defaults: Mapping[str, bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.pairs or self.defaults)

    def table(self, rows: Sequence[str], columns: Sequence[str]) -> NDArray[np.bool_]:
        """Whether each of some names may touch each of others."""

        def either_says(value: bool) -> NDArray[np.bool_]:
            says = [np.array([self.defaults.get(name) == value for name in names], bool) for names in (rows, columns)]
            return np.logical_or.outer(*says)

        allowed = either_says(True) & ~either_says(False)
        row_of, column_of = _indices(rows), _indices(columns)
        for pair, value in self.pairs.items():
            for first, second in pair, pair[::-1]:
                for row in row_of[first]:
                    allowed[row, column_of[second]] = value
        return allowed

    def without(self, names: Collection[str]) -> Self:
        """Without the pairs of objects that are gone, so that new ones of the same names are checked."""
        kept = {pair: value for pair, value in self.pairs.items() if not any(name in names for name in pair)}
        return replace(self, pairs=kept)


def _indices(names: Sequence[str]) -> defaultdict[str, list[int]]:
    indices = defaultdict(list)
    for index, name in enumerate(names):
        indices[name].append(index)
    return indices
