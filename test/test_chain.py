"""The chain's messages against one dense Gaussian."""

import numpy as np
import pytest

from tempopt_ros.em.chain import FREE, PINNED, TIED, Chain
from tempopt_ros.em.factor import Factor
from tempopt_ros.em.sites import CHANGE, Sites
from tempopt_ros.em.solver import Solver, StoppingRule
from tempopt_ros.em.stochastic.posterior import covariances, log_determinant, send_backward
from tempopt_ros.linear_systems import whiteners

KNOTS = 7
PRICE = 0.7
DURATION_ROLES = {
    "fixed": [PINNED] * 6,
    "free": [FREE] * 6,
    "tied": [TIED, TIED, FREE, TIED, TIED, FREE],
    "mixed": [TIED, PINNED, FREE, TIED, FREE, PINNED],
}
sizes = pytest.mark.parametrize("size", [2, 3, 4, 5, 8, 9, 15, 22])  # on either side of the kernels' tiles and lanes


class Linear(Factor):
    """Random rows that are linear in the knots."""

    def __init__(self, random, size, steps, count, columns=None, running=False):
        self.steps, self.count, self.running, self.size = np.array(steps), count, running, size
        self.columns = None if columns is None else np.tile(columns, (len(steps), 1))
        self.listed = np.arange(2 * size) if columns is None else np.array(columns)
        self.weight = random.uniform(0.5, 2, (len(steps), count))
        self.matrices = random.normal(size=(len(steps), count, len(self.listed)))
        self.offsets = random.normal(size=(len(steps), count))

    def linearise(self, knots, rows):
        rows.value[:] = (self.dense() @ knots.ravel()).reshape(self.offsets.shape) + self.offsets
        rows.jacobian[..., : len(self.listed)] = self.matrices

    def dense(self):
        out = np.zeros((*self.offsets.shape, KNOTS * self.size))
        for group, step in enumerate(self.steps):
            out[group][:, step * self.size + self.listed] = self.matrices[group]
        return out.reshape(-1, out.shape[-1])


class Case:
    def __init__(self, size, timing):
        random = np.random.default_rng(size)
        roles = np.where(random.random((KNOTS, size)) < 0.2, PINNED, FREE).astype(np.int8)
        roles[:, -1] = [*DURATION_ROLES[timing], PINNED]
        self.chain = chain = Chain(random.normal(scale=0.3, size=(KNOTS, size)), roles)
        chain.damping[:] = random.uniform(0, 0.1, size)
        self.factors = [
            Linear(random, size, range(KNOTS - 1), 2 * size, running=True),
            Linear(random, size, [1, 1, 4], 3, columns=[0, size - 1, size, 2 * size - 1]),
            Linear(random, size, [KNOTS - 1], 2, columns=range(size - 1)),
        ]
        self.sites = Sites(chain, self.factors, PRICE)

        durations = np.append(chain.durations, 0.0)
        self.jacobian = np.vstack([factor.dense() for factor in self.factors])
        values = self.jacobian @ chain.knots.ravel() + np.concatenate([each.offsets.ravel() for each in self.factors])
        scales = [each.weight * (durations[each.steps, None] if each.running else 1) for each in self.factors]
        weights = np.concatenate([scale.ravel() for scale in scales])
        self.cost = weights @ values**2 / 2 + PRICE * durations.sum()
        in_time = np.zeros((KNOTS, size))  # what is proportional to θ is its own slope and curvature in log θ
        in_time[:-1, -1] = (weights * values**2 / 2)[: scales[0].size].reshape(KNOTS - 1, -1).sum(axis=1)
        in_time[:, -1] += PRICE * durations
        self.precision = self.jacobian.T * weights @ self.jacobian + np.diag((in_time + chain.damping).ravel())
        self.information = -self.jacobian.T @ (weights * values) - in_time.ravel()

        moves = np.diag(roles.ravel() == FREE).astype(float)  # from the free coordinates to all of them
        for k in reversed(range(KNOTS - 1)):
            if roles[k, -1] == TIED:
                moves[(k + 1) * size - 1] = moves[(k + 2) * size - 1]
        moves = moves[:, roles.ravel() == FREE]
        self.reduced = moves.T @ self.precision @ moves
        self.covariance = moves @ np.linalg.solve(self.reduced, moves.T)


@sizes
@pytest.mark.parametrize("timing", DURATION_ROLES)
def test_the_posterior_is_the_dense_one(size, timing):
    case = Case(size, timing)
    chain, sites = case.chain, case.sites
    assert sites.linearise() == pytest.approx(case.cost)
    sites.fill_potentials()
    chain.send_forward()
    sites.predict(shift := chain.mean(sites.information()))

    mean, blocks = case.covariance @ case.information, case.covariance.reshape(KNOTS, size, KNOTS, size)
    np.testing.assert_allclose(chain.by_knot(shift).ravel(), mean, atol=1e-10)
    np.testing.assert_allclose(sites.table[CHANGE], case.jacobian @ mean, atol=1e-9)
    own, neighbouring = covariances(chain)
    np.testing.assert_allclose(own, [blocks[k, :, k] for k in range(KNOTS)], atol=1e-10)
    np.testing.assert_allclose(neighbouring, [blocks[k, :, k + 1] for k in range(KNOTS - 1)], atol=1e-10)
    assert log_determinant(chain) == pytest.approx(np.linalg.slogdet(case.reduced)[1])


@sizes
def test_the_backward_message_gives_each_knot_from_the_one_before(size):
    case = Case(size, "fixed")
    case.sites.linearise()
    case.sites.fill_potentials()
    for k, response in enumerate(send_backward(case.chain)):
        later = (case.chain.roles == FREE).ravel() & (np.arange(KNOTS * size) >= (k + 1) * size)
        expected = np.zeros((KNOTS, size, size))
        coupling = case.precision[later, k * size : (k + 1) * size]
        expected.reshape(-1, size)[later] = -np.linalg.solve(case.precision[np.ix_(later, later)], coupling)
        np.testing.assert_allclose(response, expected[k + 1], atol=1e-10)


@pytest.mark.parametrize("timing", DURATION_ROLES)
def test_the_loop_keeps_roles_and_ends_where_the_cost_is_flat(timing):
    case = Case(4, timing)
    chain, before = case.chain, case.chain.knots.copy()
    solver = Solver(chain, case.factors, PRICE, StoppingRule(gap=0.0, iterations=100))
    for _ in range(100):
        solver.iterate()
    moved, (tied,) = chain.knots - before, np.nonzero(chain.roles[:, -1] == TIED)
    assert not moved[chain.roles == PINNED].any()
    np.testing.assert_allclose(moved[tied, -1], moved[tied + 1, -1], atol=1e-12)

    best, allowed = chain.knots.copy(), np.random.default_rng(0).normal(size=(5, chain.knots.size)) @ case.covariance
    for direction in 1e-5 * allowed.reshape(5, KNOTS, -1):
        costs = []
        for sign in 1, -1:
            chain.knots[:] = best + sign * direction
            costs.append(case.sites.linearise())
        assert costs[0] - costs[1] == pytest.approx(0, abs=1e-10)


def test_the_solver_can_be_left_and_taken_up_again():
    def solver():
        case = Case(4, "tied")
        case.factors[0].upper = 2.0
        return Solver(case.chain, case.factors, PRICE, StoppingRule(gap=0.01, iterations=60))

    whole, interrupted = solver(), solver()
    iterations = list(whole)
    assert whole.converged
    assert len(iterations) > 2
    assert [next(iter(interrupted)) for _ in iterations] == iterations
    assert list(interrupted) == []
    assert np.array_equal(interrupted.chain.knots, whole.chain.knots)


def test_whiteners_invert_the_cholesky_factor_and_mark_what_is_singular():
    roots = np.random.default_rng(0).normal(size=(2, 6, 6))
    roots[1, 4] = roots[1, 0] + roots[1, 2]
    matrices = roots @ roots.swapaxes(1, 2)
    regular, singular = whiteners(matrices)
    np.testing.assert_allclose(regular, np.linalg.inv(np.linalg.cholesky(matrices[0])), atol=1e-9)
    assert np.isnan(singular[-1, -1])
