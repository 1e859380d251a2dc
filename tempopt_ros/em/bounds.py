"""Hard limits as Gaussian sites of precision multiplier / slack: a primal-dual interior-point method."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.em.sites import CHANGE, COMPLIANCE, FORCE, LOWER, PRECISION, PULL, TOLERANCE, UPPER, VALUE, Sites

EXACT = 1e8  # precision of a row whose bounds are equal, against a total cost of about 1
LEAST_SLACK = 0.1  # given to a bound that is new, however close or broken it is
FIRST_GAP = 3.0  # times the cost: the first steps keep well inside the bounds, where the linear models hold
LEAST_GAP = 1e-3  # below any stopping rule's; aiming lower only makes the sites stiff
RESUMED_SLACK = 0.005  # the most that is given to a bound for the sake of a new start
TO_BOUNDARY = 0.99  # share of the way to zero that a slack or multiplier may go in one step

# The lines of `Bounds.sides`, each for a row's lower and then upper bound. An absent bound has no multiplier.
# MISMATCH is the room that the row really has less its slack, GIVE is 1 / (slack + compliance · multiplier), and
# TARGET is the product of slack and multiplier that the step aims for.
SLACK, MULTIPLIER, MISMATCH, GIVE, SLACK_STEP, MULTIPLIER_STEP, TARGET = range(7)


class Bounds:
    """`gap` is Σ slack · multiplier, which bounds the cost still to be saved. `excess` is the worst violation."""

    def __init__(self, sites: Sites) -> None:
        self._table = sites.table
        self._sides = np.zeros((TARGET + 1, 2, sites.table.shape[1]))
        self._barrier = 0.0  # the mean of slack · multiplier
        self._dual_length = 0.0  # the share of the multipliers' step that keeps them positive
        self.gap = FIRST_GAP
        self.excess = np.inf

    @property
    def values(self) -> Array:
        """The slacks and the multipliers."""
        return self._sides[: MULTIPLIER + 1].copy()

    def resume(self, values: Array, gap: float) -> None:
        """Begin with the `values` of a similar problem. Each bound gets its share of that gap at least."""
        self._sides[: MULTIPLIER + 1] = values
        slacks, multipliers = self._sides[SLACK], self._sides[MULTIPLIER]
        is_known = multipliers > 0
        self._barrier = gap / max(int(is_known.sum()), 1)
        # The slack gives way where the bound pulls, so that the pull is kept; elsewhere, the multiplier does.
        np.maximum(slacks, np.minimum(self._barrier / (multipliers + 1e-300), RESUMED_SLACK), out=slacks)
        np.maximum(multipliers, is_known * self._barrier / slacks, out=multipliers)

    def add_sites(self, cost: float) -> None:
        """Add the bounds to the sites of freshly linearised rows, as a predictor that aims for no gap at all."""
        barrier = self._barrier or FIRST_GAP * max(cost, 1.0) / self._table.shape[1]
        self.excess, self.gap, count = _add_sites(self._table, self._sides, barrier)
        self._barrier = self.gap / count if count else 0.0

    def correct(self) -> None:
        """Knowing the rows' CHANGE under the predictor, aim for the gap that is in reach (Mehrotra's rule)."""
        primal, dual = _find_steps(self._table, self._sides)
        shrink = max((_gap_after(self._sides, primal, dual) / self.gap) ** 2, LEAST_GAP / self.gap)
        _retarget(self._table, self._sides, self._barrier * min(shrink, 1.0), primal * dual)

    def longest_step(self) -> float:
        """The share of the rows' CHANGE that keeps every slack positive."""
        primal, self._dual_length = _find_steps(self._table, self._sides)
        return primal

    def advance(self, length: float) -> None:
        _advance(self._sides, length, self._dual_length)


@inner
def _sign(side: int) -> float:
    return 1.0 - 2 * side


@kernel
def _add_sites(table: Array, sides: Array, barrier: float) -> tuple[float, float, int]:
    excess, gap, count = 0.0, 0.0, 0
    for i in range(table.shape[1]):
        value = table[VALUE, i]
        compliance = table[COMPLIANCE, i]
        pull = 0.0
        exact = table[LOWER, i] == table[UPPER, i]
        for side in range(2):
            slack, multiplier = sides[SLACK, side, i], sides[MULTIPLIER, side, i]
            room = _sign(side) * (value - table[LOWER + side, i]) + compliance * multiplier
            room = np.inf if value == np.inf else room
            excess = max(excess, -room - table[TOLERANCE, i]) if room == room else np.inf  # NaN breaks any bound
            if room == np.inf or exact:  # an absent bound
                slack, multiplier, room = 1.0, 0.0, 1.0
            elif multiplier == 0:  # a new one
                slack = max(abs(room), LEAST_SLACK)
                multiplier = barrier / slack
            else:
                slack = max(slack, room)
            give = 1 / (slack + compliance * multiplier)
            sides[SLACK, side, i] = slack
            sides[MULTIPLIER, side, i] = multiplier
            sides[GIVE, side, i] = give
            sides[MISMATCH, side, i] = room - slack
            sides[TARGET, side, i] = 0.0
            table[PRECISION, i] += multiplier * give
            table[FORCE, i] += _sign(side) * multiplier * (1 - room * give)
            pull -= _sign(side) * multiplier
            gap += slack * multiplier
            count += multiplier > 0
        if exact and value != np.inf:
            table[PRECISION, i] += EXACT
            table[FORCE, i] += EXACT * (table[LOWER, i] - value)
        table[PULL, i] = pull
    return excess, gap, count


@kernel
def _find_steps(table: Array, sides: Array) -> tuple[float, float]:
    """Newton's step of each slack and multiplier, and the longest share of each kind that keeps them positive."""
    primal = dual = TO_BOUNDARY  # the largest share of itself that a slack, or a multiplier, would lose
    for side in range(2):
        for i in range(table.shape[1]):
            slack, multiplier = sides[SLACK, side, i], sides[MULTIPLIER, side, i]
            change = _sign(side) * table[CHANGE, i] + sides[MISMATCH, side, i] if multiplier > 0 else 0.0
            step = (sides[TARGET, side, i] - multiplier * (slack + change)) * sides[GIVE, side, i]
            sides[SLACK_STEP, side, i] = change + table[COMPLIANCE, i] * step
            sides[MULTIPLIER_STEP, side, i] = step
        for i in range(table.shape[1]):
            if -sides[SLACK_STEP, side, i] > primal * sides[SLACK, side, i]:
                primal = -sides[SLACK_STEP, side, i] / sides[SLACK, side, i]
            if -sides[MULTIPLIER_STEP, side, i] > dual * sides[MULTIPLIER, side, i]:
                dual = -sides[MULTIPLIER_STEP, side, i] / sides[MULTIPLIER, side, i]
    return TO_BOUNDARY / primal, TO_BOUNDARY / dual


@kernel
def _gap_after(sides: Array, primal: float, dual: float) -> float:
    gap = 0.0
    for side in range(2):
        for i in range(sides.shape[2]):
            slack = sides[SLACK, side, i] + primal * sides[SLACK_STEP, side, i]
            gap += slack * (sides[MULTIPLIER, side, i] + dual * sides[MULTIPLIER_STEP, side, i])
    return gap


@kernel
def _retarget(table: Array, sides: Array, barrier: float, trust: float) -> None:
    for side in range(2):
        for i in range(table.shape[1]):
            second_order = trust * sides[SLACK_STEP, side, i] * sides[MULTIPLIER_STEP, side, i]
            target = barrier - second_order if sides[MULTIPLIER, side, i] > 0 else 0.0
            sides[TARGET, side, i] = target
            table[FORCE, i] += _sign(side) * target * sides[GIVE, side, i]


@kernel
def _advance(sides: Array, primal: float, dual: float) -> None:
    for side in range(2):
        for i in range(sides.shape[2]):
            sides[SLACK, side, i] += primal * sides[SLACK_STEP, side, i]
            sides[MULTIPLIER, side, i] += dual * sides[MULTIPLIER_STEP, side, i]
