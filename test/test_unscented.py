"""The unscented backward message against the integral that it stands for."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from systems import RandomLinear, pendulum, point_move

from tempopt_ros import Code, PlanningError, Target, optimise
from tempopt_ros.control.unscented import message

MEAN, SPREAD, NOISE = np.array([0.8, 0.3]), np.array([[0.2, 0.03], [0.03, 0.1]]), np.diag([0.004, 0.01])


def carry_back(flow):
    means, covariances, _ = message(flow, MEAN[None], np.linalg.cholesky(SPREAD)[None], NOISE[None], MEAN[None])
    return means[0], covariances[0]


def test_on_linear_dynamics_it_is_the_exact_integral():
    A, a = np.array([[1.1, 0.3], [-0.4, 0.9]]), np.array([0.2, -0.5])
    mean, covariance = carry_back(lambda x: (a + x @ A.T, np.broadcast_to(A, (*x.shape, 2))))
    np.testing.assert_allclose(mean, np.linalg.solve(A, MEAN - a), atol=1e-12)
    np.testing.assert_allclose(A @ covariance @ A.T, SPREAD + NOISE, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_on_linear_systems_it_gives_the_exact_solution(seed):
    case = RandomLinear(seed)
    exact, unscented = (case.optimise(backward=form, tolerance=1e-6) for form in ("exact", "unscented"))
    assert unscented.converged
    for name in "times", "states", "covariances", "controls", "gains":
        np.testing.assert_allclose(getattr(unscented, name), getattr(exact, name), atol=1e-5, rtol=1e-5)
    assert unscented.log_evidence[-1] == pytest.approx(exact.log_evidence[-1], abs=1e-7)


def test_it_copes_with_hardly_any_noise():
    assert point_move(1e-6, 100, backward="unscented").duration == pytest.approx(2.4448, abs=1e-3)


def test_on_a_pendulum_it_is_nearer_to_numerical_integration_than_a_linearisation():
    def flow(x):  # one long step, which keeps volume as the message assumes
        speed = x[..., 1] - 2 * np.sin(x[..., 0])
        bend, ones = -2 * np.cos(x[..., 0]), np.ones(x.shape[:-1])
        jacobians = np.stack([1 + 0.2 * bend, 0.2 * ones, bend, ones], axis=-1).reshape(*x.shape, 2)
        return np.stack([x[..., 0] + 0.2 * speed, speed], axis=-1), jacobians

    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 300)] * 2), axis=-1).reshape(-1, 2)
    beta = multivariate_normal.pdf(flow(grid)[0], MEAN, SPREAD + NOISE)  # ∫ N(x' | φ(x), noise) N(x' | b, B) dx'
    true_mean, true_covariance = np.average(grid, axis=0, weights=beta), np.cov(grid.T, aweights=beta, bias=True)

    angle = MEAN[0] - 0.2 * MEAN[1]
    linear_mean = np.array([angle, MEAN[1] + 2 * np.sin(angle)])
    inverse = np.linalg.inv(flow(linear_mean)[1])
    mean, covariance = carry_back(flow)
    assert np.abs(mean - true_mean).max() < min(0.01, np.abs(linear_mean - true_mean).max() / 10)
    linear_error = np.abs(inverse @ (SPREAD + NOISE) @ inverse.T - true_covariance).max()
    assert np.abs(covariance - true_covariance).max() < min(0.02, linear_error / 2)


def test_a_swing_up_differs_a_little():
    target = Target([np.pi, 0], precision=[1e4, 0])
    exact, unscented = (optimise(pendulum(), [0, 0], target, 30, backward=form) for form in ("exact", "unscented"))
    assert unscented.converged
    assert 1e-4 < np.abs(unscented.states - exact.states).max() < 0.1


def test_dynamics_that_fold_are_refused():
    with pytest.raises(PlanningError, match="cannot be inverted") as refusal:
        carry_back(lambda x: (x**2, 2 * x[..., None] * np.eye(2)))
    assert refusal.value.code == Code.NO_SOLUTION
