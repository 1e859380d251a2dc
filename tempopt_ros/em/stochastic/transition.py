"""The transition density N(x' | x + θF(x), θW) as a factor, and the expectations that the M-step needs of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.em.chain import LOG_DURATION
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.em.stochastic.posterior import Covariances


class LinearModel(NamedTuple):
    """A system about the state at the start of each step."""

    drift: Array  # (steps, D): F
    jacobian: Array  # (steps, D, D): A
    whitener: Array  # (steps, D, D): the triangular U with UᵀU = W⁻¹
    inputs: Array  # (steps, D, controls): B, for controls in units that cost ½ uᵀu


Model = Callable[[Array, Array], LinearModel]  # from the states, and the rates (x' − x) / θ that leave them


class Transition(Factor):
    """Its rows are U ((x' − x) / θ − F(x))."""

    running = True
    weight = 1.0
    local: LinearModel  # as of the last linearisation

    def __init__(self, model: Model, steps: int, dimension: int) -> None:
        self.model = model
        self.steps = np.arange(steps)
        self.count = dimension

    def linearise(self, knots: Array, rows: Rows) -> None:
        size = self.count
        states = knots[:, :-1]
        durations = np.exp(knots[:-1, LOG_DURATION, None])
        rates = (states[1:] - states[:-1]) / durations
        self.local = self.model(states[:-1], rates)
        drift, jacobian, whitener, _ = self.local
        self._moves = apply(whitener, rates) * durations
        self._drifts = apply(whitener, drift)
        self._bends = whitener @ jacobian
        ahead = whitener / durations[:, None]
        rows.value[:] = apply(whitener, rates - drift)
        rows.jacobian[..., :size] = -ahead - self._bends
        rows.jacobian[..., size + 1 : 2 * size + 1] = ahead
        rows.jacobian[..., size] = -self._moves / durations

    def expectations(self, shifts: Array, spread: Covariances) -> tuple[Array, Array]:
        """⟨ΔᵀW⁻¹Δ⟩ and ⟨FᵀW⁻¹F⟩ of each step (eq. 16), if the states' means are `shifts` from the knots."""
        shifts = shifts[:, :-1]
        own = spread.own[:, :-1, :-1]
        across = spread.neighbouring[:, :-1, :-1]
        of_moves = own[1:] + own[:-1] - 2 * across  # only its symmetric part counts
        c1 = mean_squares(self._moves, self.local.whitener, shifts[1:] - shifts[:-1], of_moves)
        return c1.sum(axis=1), mean_squares(self._drifts, self._bends, shifts[:-1], own[:-1]).sum(axis=1)

    def carry(self, forces: Array, before: LinearModel) -> None:
        """Restate the rows' forces under an earlier model as the same controls under this one. Rows turn with B."""
        then, now = before.whitener @ before.inputs, self.local.whitener @ self.local.inputs
        forces += apply(now - then, apply(then.swapaxes(1, 2), forces))

    def log_normaliser(self, durations: Array) -> float:
        """Σ log det (θW)^-½."""
        diagonals = np.diagonal(self.local.whitener, axis1=1, axis2=2)
        return float(np.log(diagonals).sum() - self.count / 2 * np.log(durations).sum())


def apply(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def mean_squares(values: Array, jacobians: Array, means: Array, covariances: Array) -> Array:
    """⟨r²⟩ of each row r = value + jacobian · δ, for a Gaussian δ. The Jacobians may be padded."""
    jacobians = jacobians[..., : means.shape[1]]
    return (values + apply(jacobians, means)) ** 2 + np.einsum("kij,kij->ki", jacobians @ covariances, jacobians)
