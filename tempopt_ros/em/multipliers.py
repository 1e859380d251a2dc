"""The slacks and multipliers of a solved chain, carried over to a similar one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.em.factor import Factor


class Multipliers(NamedTuple):
    """Plain data, which keeps no factor alive."""

    factors: list[tuple[str, Indices, int]]  # each one's kind, the steps of its groups, and the rows in a group
    values: Array  # (2, 2, rows): the slack and the multiplier of each row's lower and upper bound
    price: float  # of a second, to which the multipliers are proportional
    origins: Indices | None = None  # for each step of the new chain, the step of the old one that it comes from

    @classmethod
    def of(cls, factors: Sequence[Factor], values: Array, price: float) -> "Multipliers":
        return cls([(type(each).__name__, each.steps, each.count) for each in factors], values, price)

    def carried_to(self, factors: Sequence[Factor], price: float) -> Array:
        """`values` for the rows of other factors. Those that the old chain had no likeness of get zeros."""
        old = dict(_numbered(self.factors))
        carried = []
        for key, (steps, count, _) in _numbered(Multipliers.of(factors, self.values, price).factors):
            values = np.zeros((2, 2, len(steps), count))
            if key in old and old[key][1] == count:
                old_steps, _, first = old[key]
                groups, has_one = _like_groups(steps if self.origins is None else self.origins[steps], steps, old_steps)
                own = self.values[:, :, first : first + len(old_steps) * count].reshape(2, 2, -1, count)
                values[:, :, has_one] = own[:, :, groups[has_one]]
            carried.append(values.reshape(2, 2, -1))
        return np.concatenate(carried, axis=2) * [[[1.0]], [[price / self.price]]]


def _numbered(
    factors: Sequence[tuple[str, Indices, int]],
) -> Iterator[tuple[tuple[str, int], tuple[Indices, int, int]]]:
    """Each by its kind and its place among those, counted from the last; with its steps, count and first row."""
    left, row = Counter(kind for kind, _, _ in factors), 0
    for kind, steps, count in factors:
        left[kind] -= 1
        yield (kind, left[kind]), (steps, count, row)
        row += len(steps) * count


def _like_groups(origins: Indices, steps: Indices, old_steps: Indices) -> tuple[Indices, np.ndarray]:
    """For each group, the old one that is as far from the end of its step, and whether that step has any."""
    from_the_end = steps.searchsorted(steps, "right") - np.arange(len(steps))
    first, end = old_steps.searchsorted(origins), old_steps.searchsorted(origins, "right")
    return np.maximum(end - from_the_end, first), end > first
