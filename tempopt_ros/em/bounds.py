"""Hard limits as Gaussian sites of precision multiplier / slack: a primal-dual interior-point method."""

import math
from collections.abc import Callable

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.em.sites import CHANGE, COMPLIANCE, FORCE, LOWER, PRECISION, PULL, TOLERANCE, UPPER, VALUE, Sites
from tempopt_ros.simd import (
    LANES,
    Lanes,
    absolute,
    aligned,
    greater,
    lane_max,
    lane_sum,
    lesser,
    load,
    spread,
    store,
    where,
)

EXACT = 1e8  # precision of a row whose bounds are equal, against a total cost of about 1
LEAST_SLACK = 0.1  # given to a bound that is new, however close or broken it is
FIRST_GAP = 3.0  # times the cost: the first steps keep well inside the bounds, where the linear models hold
LEAST_GAP = 1e-3  # below any stopping rule's; aiming lower only makes the sites stiff
RESUMED_SLACK = 0.005  # the most that is given to a bound for the sake of a new start
SHORT_STEP = 0.95  # a share of the Newton step below which one more solve for a longer one pays
FURTHER, LEAST_FURTHER = 1.5, 0.2  # that one is aimed at this many times the share, and this much more
CENTRED = 10.0  # times the barrier, either way, within which a product of slack and multiplier is left alone
TO_BOUNDARY = 0.99  # share of the way to zero that a slack or multiplier may go in one step

# The lines of `Bounds.sides`, each for a row's lower and then upper bound. An absent bound has no multiplier.
# MISMATCH is the room that the row really has less its slack, GIVE is 1 / (slack + compliance · multiplier), and
# TARGET is the product of slack and multiplier that the step aims for.
SLACK, MULTIPLIER, MISMATCH, GIVE, SLACK_STEP, MULTIPLIER_STEP, TARGET = range(7)
_ALL = 2**LANES - 1  # the mask of every lane


class Bounds:
    """`gap` is Σ slack · multiplier, which bounds the cost still to be saved. `excess` is the worst violation."""

    def __init__(self, sites: Sites) -> None:
        self._table = sites.padded_table
        self._rows = sites.table.shape[1]
        self._sides = aligned((TARGET + 1) * 2 * self._table.shape[1]).reshape(TARGET + 1, 2, -1)
        self._sides[: MULTIPLIER + 1] = 0.0  # the other lines are read only where there is a multiplier
        self._barrier = 0.0  # the mean of slack · multiplier
        self._aim = 0.0  # what the step should make of that
        self._dual_length = 0.0  # the share of the multipliers' step that keeps them positive
        self.gap = FIRST_GAP
        self.excess = np.inf

    @property
    def values(self) -> Array:
        """The slacks and the multipliers."""
        return self._sides[: MULTIPLIER + 1, :, : self._rows].copy()

    def resume(self, values: Array, gap: float) -> None:
        """Begin with the `values` of a similar problem. Each bound gets its share of that gap at least."""
        slacks, multipliers = self._sides[: MULTIPLIER + 1, :, : self._rows]
        slacks[:], multipliers[:] = values
        is_known = multipliers > 0
        self._barrier = gap / max(int(is_known.sum()), 1)
        # The slack gives way where the bound pulls, so that the pull is kept; elsewhere, the multiplier does.
        np.maximum(slacks, np.minimum(self._barrier / (multipliers + 1e-300), RESUMED_SLACK), out=slacks)
        np.maximum(multipliers, is_known * self._barrier / slacks, out=multipliers)

    def add_sites(self, cost: float) -> None:
        """Add the bounds to the sites of freshly linearised rows, as a predictor that aims for no gap at all."""
        barrier = self._barrier or FIRST_GAP * max(cost, 1.0) / self._rows
        self.excess, self.gap, count = _add_sites(self._table, self._sides, barrier)
        self._barrier = self.gap / count if count else 0.0

    def correct(self) -> None:
        """Knowing the rows' CHANGE under the predictor, aim for the gap that is in reach (Mehrotra's rule)."""
        self._aim = _correct(self._table, self._sides, self.gap, self._barrier, LEAST_GAP)

    def longest_step(self, shift: Array, solve: Callable[[], Array]) -> tuple[Array, float]:
        """The shift that gave the rows their CHANGE, or a better one, and the share of it that keeps slacks positive.

        If a few bounds cut the step short, they are aimed anew, and `solve` finds another shift (Gondzio's rule).
        """
        shares = _find_steps(self._table, self._sides)
        if min(shares) < SHORT_STEP:
            steps = self._sides[SLACK_STEP : MULTIPLIER_STEP + 1]
            first_steps = steps.copy()
            _recentre(
                self._table, self._sides, self._aim, *(min(FURTHER * each + LEAST_FURTHER, 1.0) for each in shares)
            )
            other_shift, other_shares = solve(), _find_steps(self._table, self._sides)
            if math.prod(other_shares) > math.prod(shares):
                shift, shares = other_shift, other_shares
            else:
                steps[:] = first_steps
        primal, self._dual_length = shares
        return shift, primal

    def advance(self, length: float) -> None:
        _advance(self._sides, length, self._dual_length)


@inner
def _sign(side: int) -> float:
    return 1.0 - 2 * side


@inner
def _get(lines: Array, line: int, i: int) -> Lanes:
    """Some rows' entries in a line of the table, or in line 2 · name + side of the sides."""
    return load(lines, line * lines.shape[-1] + i)


@inner
def _set(lines: Array, line: int, i: int, lanes: Lanes) -> None:
    store(lines, line * lines.shape[-1] + i, lanes)


@kernel
def _add_sites(table: Array, sides: Array, barrier: float) -> tuple[float, float, float]:
    excess = gap = count = spread(0.0)
    for i in range(0, table.shape[1], LANES):
        value, compliance, lower = _get(table, VALUE, i), _get(table, COMPLIANCE, i), _get(table, LOWER, i)
        is_absent = value == np.inf
        is_exact = (lower == _get(table, UPPER, i)) & ~is_absent
        precision = _get(table, PRECISION, i) + where(is_exact, EXACT, 0.0)
        force = _get(table, FORCE, i) + where(is_exact, EXACT * (lower - value), 0.0)
        pull = spread(0.0)
        for side in range(2):
            slack, multiplier = _get(sides, 2 * SLACK + side, i), _get(sides, 2 * MULTIPLIER + side, i)
            room = _sign(side) * (value - _get(table, LOWER + side, i)) + compliance * multiplier
            room = where(is_absent, np.inf, room)
            beyond = where(room == room, 0.0 - room - _get(table, TOLERANCE, i), np.inf)  # NaN breaks any bound
            excess = greater(beyond, excess)
            is_bound = (where(is_exact, np.inf, room) == np.inf) ^ _ALL
            if not is_bound:
                _set(sides, 2 * MULTIPLIER + side, i, spread(0.0))
                continue
            is_new = multiplier == 0.0
            room = where(is_bound, room, 1.0)
            slack = where(is_bound, where(is_new, greater(absolute(room), LEAST_SLACK), greater(slack, room)), 1.0)
            multiplier = where(is_bound, where(is_new, barrier / slack, multiplier), 0.0)
            give = 1.0 / (slack + compliance * multiplier)
            _set(sides, 2 * SLACK + side, i, slack)
            _set(sides, 2 * MULTIPLIER + side, i, multiplier)
            _set(sides, 2 * GIVE + side, i, give)
            _set(sides, 2 * MISMATCH + side, i, room - slack)
            _set(sides, 2 * TARGET + side, i, spread(0.0))
            precision = precision + multiplier * give
            force = force + _sign(side) * multiplier * (1.0 - room * give)
            pull = pull - _sign(side) * multiplier
            gap = gap + slack * multiplier
            count = count + where(multiplier > 0.0, 1.0, 0.0)
        _set(table, PRECISION, i, precision)
        _set(table, FORCE, i, force)
        _set(table, PULL, i, pull)
    return lane_max(excess), lane_sum(gap), lane_sum(count)


@kernel
def _find_steps(table: Array, sides: Array) -> tuple[float, float]:
    """Newton's step of each slack and multiplier, and the longest share of each kind that keeps them positive."""
    primal = dual = spread(TO_BOUNDARY)  # the largest share of itself that a slack, or a multiplier, would lose
    for side in range(2):
        for i in range(0, table.shape[1], LANES):
            multiplier = _get(sides, 2 * MULTIPLIER + side, i)
            is_bound = multiplier > 0.0
            if is_bound:
                slack, target = _get(sides, 2 * SLACK + side, i), _get(sides, 2 * TARGET + side, i)
                change = where(
                    is_bound, _sign(side) * _get(table, CHANGE, i) + _get(sides, 2 * MISMATCH + side, i), 0.0
                )
                step = (target - multiplier * (slack + change)) * _get(sides, 2 * GIVE + side, i)
                slack_step = change + _get(table, COMPLIANCE, i) * step
                _set(sides, 2 * SLACK_STEP + side, i, slack_step)
                _set(sides, 2 * MULTIPLIER_STEP + side, i, step)
                primal = greater(0.0 - slack_step / slack, primal)
                dual = greater(0.0 - step / multiplier, dual)
    return TO_BOUNDARY / lane_max(primal), TO_BOUNDARY / lane_max(dual)


@inner
def _moved(sides: Array, side: int, i: int, primal: float, dual: float) -> tuple[Lanes, Lanes]:
    """Slacks and multipliers after those shares of their steps."""
    slack = _get(sides, 2 * SLACK + side, i) + primal * _get(sides, 2 * SLACK_STEP + side, i)
    return slack, _get(sides, 2 * MULTIPLIER + side, i) + dual * _get(sides, 2 * MULTIPLIER_STEP + side, i)


@inner
def _gap_after(sides: Array, primal: float, dual: float) -> float:
    gap = spread(0.0)
    for side in range(2):
        for i in range(0, sides.shape[2], LANES):
            if _get(sides, 2 * MULTIPLIER + side, i) > 0.0:
                slack, multiplier = _moved(sides, side, i, primal, dual)
                gap = gap + slack * multiplier
    return lane_sum(gap)


@kernel
def _correct(table: Array, sides: Array, gap: float, barrier: float, least_gap: float) -> float:
    """Returns the barrier that is aimed for."""
    primal, dual = _find_steps(table, sides)
    shrink = max((_gap_after(sides, primal, dual) / gap) ** 2, least_gap / gap)
    aim = barrier * min(shrink, 1.0)
    _retarget(table, sides, aim, primal * dual)
    return aim


@inner
def _retarget(table: Array, sides: Array, barrier: float, trust: float) -> None:
    for side in range(2):
        for i in range(0, table.shape[1], LANES):
            is_bound = _get(sides, 2 * MULTIPLIER + side, i) > 0.0
            if is_bound:
                second_order = _get(sides, 2 * SLACK_STEP + side, i) * _get(sides, 2 * MULTIPLIER_STEP + side, i)
                target = where(is_bound, barrier - trust * second_order, 0.0)
                _set(sides, 2 * TARGET + side, i, target)
                _set(table, FORCE, i, _get(table, FORCE, i) + _sign(side) * target * _get(sides, 2 * GIVE + side, i))


@kernel
def _recentre(table: Array, sides: Array, barrier: float, primal: float, dual: float) -> None:
    for side in range(2):
        for i in range(0, table.shape[1], LANES):
            is_bound = _get(sides, 2 * MULTIPLIER + side, i) > 0.0
            if is_bound:
                slack, multiplier = _moved(sides, side, i, primal, dual)
                product = slack * multiplier
                more = lesser(greater(product, barrier / CENTRED), barrier * CENTRED) - product
                more = where(is_bound, greater(more, -barrier * CENTRED), 0.0)
                _set(sides, 2 * TARGET + side, i, _get(sides, 2 * TARGET + side, i) + more)
                _set(table, FORCE, i, _get(table, FORCE, i) + _sign(side) * more * _get(sides, 2 * GIVE + side, i))


@kernel
def _advance(sides: Array, primal: float, dual: float) -> None:
    for side in range(2):
        for i in range(0, sides.shape[2], LANES):
            if _get(sides, 2 * MULTIPLIER + side, i) > 0.0:
                slack, multiplier = _moved(sides, side, i, primal, dual)
                _set(sides, 2 * SLACK + side, i, slack)
                _set(sides, 2 * MULTIPLIER + side, i, multiplier)
