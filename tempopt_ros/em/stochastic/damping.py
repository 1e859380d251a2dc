"""Damping of the E-step: how far a linearisation can be followed, and the curvature that it misses."""

from collections.abc import Collection

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.em.chain import Chain
from tempopt_ros.em.factor import Factor
from tempopt_ros.em.sites import CHANGE, PRECISION, VALUE, Sites

SECANTS = 8  # most that are remembered
SOFT, SOFTEST = 0.3, 0.01  # share of the linearised curvature that secants must leave: at first, and ever
UNBOUNDED = 1e100  # a predicted size that no row gets past
KNEE = 2  # times the largest predicted size of its kind, past which a row's cost is linear
KNEE_MEMORY = 1 / 4  # share of that size's square that is kept for the next step, so that the merit changes slowly
RANK_TOLERANCE = 1e-10  # secants that add less than this share of the largest only repeat the others
WILDEST_BEND = -2  # times the linearised curvature; a correction below this is taken for noise
NEAR_SECANTS = 5  # times the last step's length; longer ones come from too far away
TIME_SCALE = 1 / 4  # share of the duration over which a rate is measured by how far it goes
TIGHTENING, EASING = 2, 3  # the least that damping grows after a shortened step, and the most that it falls otherwise


class Merit:
    """The cost, except that a row of a `smooth` factor grows only linearly once well past its predicted size.

    With little noise, the slight bend that a linearisation misses would swamp the cost and allow only tiny steps.
    This is an exact penalty instead. It has the same minimum, and Gauss-Newton's step still descends it.
    """

    def __init__(self, sites: Sites, smooth: Collection[Factor]) -> None:
        self._table = sites.table
        kinds = []
        first = 0
        for factor in sites.rows:
            kinds.append(np.tile(first + np.arange(factor.count), len(factor.steps)))
            first += factor.count
        self._kinds = np.concatenate(kinds)  # the same row of every step is of one kind
        self._least = np.concatenate([np.full(each.count, 0.0 if each in smooth else UNBOUNDED) for each in sites.rows])
        self._largest = self._least.copy()
        self._smooth = self._least[self._kinds] == 0

    def aim(self) -> None:
        """Set the penalty for the rows' predicted CHANGE."""
        self._values, self._changes, self._precisions = self._table[[VALUE, CHANGE, PRECISION]]
        largest = self._least.copy()
        np.maximum.at(largest, self._kinds, np.abs(self._precisions) * (self._values + self._changes) ** 2)
        self._largest = np.maximum(largest, KNEE_MEMORY * self._largest)
        self._knees = KNEE * np.sqrt(self._largest)[self._kinds]
        self.forces = -self._precisions * (self._values + self._changes) * self._smooth  # at the predicted mean

    def predicted(self, length: float) -> float:
        """The merit after that share of the change, by the linearisation."""
        return self._of(self._values + length * self._changes, self._precisions)

    def actual(self) -> float:
        """The merit at the knots."""
        return self._of(self._table[VALUE], self._table[PRECISION])

    def bend(self) -> float:
        """What the rows' own curvature added to the cost over the whole change: each force times what was missed."""
        return float(self.forces @ (self._values + self._changes - self._table[VALUE]))

    def _of(self, values: Array, precisions: Array) -> float:
        sizes = np.sqrt(np.abs(precisions)) * np.abs(values)
        within = np.minimum(sizes, self._knees)
        return float(np.copysign(within, precisions) @ (sizes - within / 2))


class Damping:
    """Stands in for the rows' second derivatives, which a linearisation leaves out.

    It is a precision on every state, as large as the last step showed them to be (Levenberg-Marquardt). Along the last
    few steps it is replaced by what was measured there (a symmetric secant update). It changes no fixed point.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._strength = 0.0
        self._foreseen = 0.0
        self._least = SOFT
        self._secants: list[tuple[float, Array, Array]] = []  # a length, and the step and its fall for each unit of it

    def mean(self, information: Array) -> Array:
        """The chain's mean under the corrected precision, by Woodbury's identity."""
        shift = self._chain.mean(information)
        self._foreseen = 0.0
        if len(self._secants) < 2:
            return shift
        _, steps, falls = map(np.array, zip(*self._secants, strict=True))
        missed = falls - np.resize(self._chain.damping, len(shift)) * steps
        responses = np.array([self._chain.mean(each.copy()) for each in missed])
        # Find the directions that are orthonormal under the chain's precision and principal for the correction.
        sizes, basis = np.linalg.eigh(missed @ responses.T)
        is_kept = sizes > RANK_TOLERANCE * sizes[-1]
        basis = basis[:, is_kept] / np.sqrt(sizes[is_kept])
        overlaps = np.tril(steps @ missed.T)
        inverses, turn = np.linalg.eigh(basis.T @ (overlaps + np.tril(overlaps, -1).T) @ basis)
        basis = basis @ turn
        bends = inverses / (inverses**2 + 1e-12)  # 1 / inverses, kept finite
        bends = np.where(bends < WILDEST_BEND, 0.0, np.maximum(bends, self._least - 1))
        parts = missed @ shift @ basis / (1 + bends)
        self._foreseen = bends @ parts**2 / 2
        return shift - basis @ (bends * parts) @ responses

    def learn(self, step: Array, fall: Array, bend: float, cut_short: bool) -> None:
        """Over `step` the rows' turning Jacobians lost `fall` of their pull, and the cost rose by `bend` more."""
        chain = self._chain
        metric = np.append((TIME_SCALE * chain.durations.sum()) ** (2 * chain.orders[:-1]), 0.0)
        size = (chain.by_knot(step) ** 2).sum(axis=0) @ metric / 2 + 1e-300
        if cut_short:
            self._strength = max(bend / size, TIGHTENING * self._strength)
            self._least = SOFT
        else:
            self._strength = max((bend - self._foreseen) / size, self._strength / EASING)
        is_softer_than_foreseen = bend < 1.1 * self._foreseen < 0
        self._least = max(self._least / 2, SOFTEST) if is_softer_than_foreseen else min(1.5 * self._least, SOFT)
        chain.damping[:] = self._strength * metric
        length = np.sqrt(size)
        alike = [secant for secant in self._secants if secant[0] <= NEAR_SECANTS * length]
        self._secants = [*alike[1 - SECANTS :], (length, step / length, fall / length)]
