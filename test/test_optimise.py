"""`optimise` against exact answers, other solvers and simulation."""

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize, minimize_scalar
from systems import RandomLinear, double_integrator, pendulum, point_move, swing

from tempopt_ros import System, Target, optimise

REFERENCES = [(1e-2, 1, 2.0218), (1e-4, 1, 2.0685), (1e-4, 100, 2.4042), (1e-6, 100, 2.4448)]  # noise, scale, duration
PRICES = {
    "linear": ({"time_cost": 2.0}, lambda steps: 2 * steps.sum()),
    "per step": ({"time_cost": lambda step: 5 * step**2 + 0.01 / step}, lambda steps: sum(5 * steps**2 + 0.01 / steps)),
    "total": ({"time_cost": 0, "duration_cost": lambda time: time**3}, lambda steps: steps.sum() ** 3),
}
prices = pytest.mark.parametrize(("options", "price"), PRICES.values(), ids=PRICES)


@pytest.mark.parametrize(("noise", "scale", "duration"), REFERENCES)
@pytest.mark.parametrize("first", [1, 3])
def test_reference_durations(noise, scale, duration, first):
    solution = point_move(noise, scale, duration=first)
    assert solution.converged
    assert solution.duration == pytest.approx(duration, abs=2e-4)
    assert solution.iterations <= 12


@pytest.mark.parametrize(("noise", "scale", "duration"), REFERENCES)
def test_plain_em_heads_for_the_same_durations(noise, scale, duration):
    solution = point_move(noise, scale, accelerate=False, max_iterations=2200)
    assert (np.diff(solution.duration_history) < 0).all()
    assert solution.duration == pytest.approx(duration, rel=1e-2)
    assert solution.converged == (solution.duration == pytest.approx(duration, abs=5e-4))


def test_the_limit_of_little_noise_and_large_costs_is_the_continuous_optimum():
    assert point_move(1e-12, 1e5, steps=300).duration == pytest.approx(36**0.25, rel=1e-3)


@pytest.mark.parametrize("first", [1e-3, 1e3])
def test_a_far_first_guess_is_recovered_from(first):
    assert point_move(duration=first).duration == pytest.approx(2.0685, abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_fixed_timing_gives_the_exact_posterior(seed):
    case = RandomLinear(seed)
    solution, (evidence, mean, covariance) = case.optimise(timing="fixed"), case.exact(case.durations)
    blocks = covariance.reshape(case.STEPS + 1, case.size, -1, case.size)
    assert solution.converged
    np.testing.assert_allclose(solution.step_durations, case.durations)
    np.testing.assert_allclose(solution.states.ravel(), mean, atol=1e-8)
    np.testing.assert_allclose(solution.covariances, [blocks[k, :, k] for k in range(case.STEPS + 1)], atol=1e-8)
    np.testing.assert_allclose(solution.neighbour_covariances, [blocks[k, :, k + 1] for k in range(8)], atol=1e-8)
    assert solution.log_evidence[-1] == pytest.approx(evidence - 2 * case.durations.sum(), abs=1e-7)


@prices
@pytest.mark.parametrize("seed", range(6))
def test_the_gradient_is_that_of_the_exact_evidence(seed, options, price):
    case, nudges = RandomLinear(seed), 2e-4 * np.eye(RandomLinear.STEPS)

    def evidence(change):
        return case.exact(case.durations + change)[0] - price(case.durations + change)

    slopes = [8 * (evidence(h) - evidence(-h)) - (evidence(2 * h) - evidence(-2 * h)) for h in nudges]
    np.testing.assert_allclose(case.optimise(timing="fixed", **options).gradient, np.array(slopes) / 24e-4, atol=1e-6)


@prices
@pytest.mark.parametrize("timing", ["tied", "free"])
@pytest.mark.parametrize("seed", range(4))
def test_plain_em_never_lowers_the_evidence(seed, timing, options, price):
    case = RandomLinear(seed)
    solution = case.optimise(accelerate=False, timing=timing, max_iterations=20, **options)
    assert np.diff(solution.log_evidence).min() > -1e-9
    assert solution.log_evidence[-1] > solution.log_evidence[0]
    assert solution.log_evidence[-1] == pytest.approx(case.exact(steps := solution.step_durations)[0] - price(steps))


@prices
@pytest.mark.parametrize("timing", ["tied", "free"])
@pytest.mark.parametrize("seed", range(3))
def test_no_nearby_timing_has_more_evidence(seed, timing, options, price):
    case = RandomLinear(seed)
    solution, counts = case.optimise(timing=timing, **options), [3, 5] if timing == "tied" else [1] * 8

    def loss(change):
        steps = solution.step_durations * np.exp(np.repeat(change, counts))
        return price(steps) - case.exact(steps)[0]

    assert solution.converged
    best = minimize(loss, np.zeros(len(counts)), bounds=[(-0.3, 0.3)] * len(counts), options={"maxiter": 5})
    assert -best.fun == pytest.approx(solution.log_evidence[-1], abs=1e-4)
    assert len(np.unique(solution.step_durations.round(10))) <= len(counts)


def test_the_closed_form_and_the_gradient_take_the_same_m_steps():
    case = RandomLinear(0)
    runs = [case.optimise(time_cost=price, accelerate=False, max_iterations=6) for price in (2, lambda step: 2 * step)]
    np.testing.assert_allclose(runs[0].duration_history, runs[1].duration_history, rtol=1e-6)


def test_a_steep_price_holds_the_total_while_time_moves_between_stretches():
    targets = [Target([0.2, 0]), Target([2.0, 0])]
    solution = optimise(double_integrator(1e-9, 1e3), [0, 0], targets, 0, duration_cost=lambda t: 1e8 * (t - 4) ** 2)
    assert solution.converged
    np.testing.assert_allclose(solution.target_times, [1, 4], atol=0.02)  # in proportion to the roots of the distances


def test_any_function_serves_as_a_running_cost():
    case = RandomLinear(1)
    squares = case.optimise(time_cost=2)
    shifted = case.optimise(time_cost=9, running_cost=lambda x: (x - case.home) @ case.J @ (x - case.home) / 2 - 7)
    np.testing.assert_allclose(shifted.times, squares.times, atol=1e-3)
    assert shifted.log_evidence[-1] == pytest.approx(squares.log_evidence[-1], abs=1e-5)


@pytest.mark.parametrize("timing", ["tied", "free", "fixed"])
@pytest.mark.parametrize("step_range", [(0.01, 0.02), (0.1, 0.15), (0.001, 0.05)])
def test_the_number_of_steps_adapts_to_a_range(step_range, timing):
    targets = [Target([1, 0], step=15), Target([1.2, 0])]
    solution = optimise(double_integrator(1e-6, 100), [0, 0], targets, 100, timing=timing, step_range=step_range)
    assert solution.converged
    assert (
        step_range[0] - 1e-9 <= solution.step_durations.min() <= solution.step_durations.max() <= step_range[1] + 1e-9
    )
    np.testing.assert_allclose(solution.states[solution.target_steps], [[1, 0], [1.2, 0]], atol=0.1)
    expected = [0.5, 1] if timing == "fixed" else 2.445 * np.array([1, 1 + 0.2**0.5])
    np.testing.assert_allclose(solution.target_times, expected, rtol=0.03)


def test_targets_without_a_step_are_spread_evenly():
    targets = [Target([1, 0]), Target([2, 0], step=10), Target([3, 0]), Target([4, 0], step=-3), Target([5, 0])]
    solution = optimise(double_integrator(), [0, 0], targets, steps=30)
    assert solution.target_steps.tolist() == [5, 10, 19, 28, 30]


def test_a_swing_up_is_the_optimum_that_shooting_finds():
    scale, steps = 1e5, 25
    system = pendulum(1e-13, control_cost=scale)
    solution = optimise(system, [0, 0], Target([np.pi, 0], 1e3 * scale), 30 * scale, steps)

    def errors(controls, step):
        state = np.zeros(2)
        for control in controls:
            state = state + step * (swing(state) + np.array([0, control]))
        return np.r_[np.sqrt(step) * controls, np.sqrt(1e3) * (state - [np.pi, 0])]

    def cost(duration):
        return least_squares(errors, solution.controls[:, 0], args=[duration / steps]).cost + 30 * duration

    best = minimize_scalar(cost, bounds=solution.duration * np.array([0.9, 1.1]), options={"xatol": 1e-4})
    assert solution.converged
    assert solution.duration == pytest.approx(best.x, rel=1e-3)
    assert solution.cost / scale == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.parametrize("noise", [1e-2, 1e-8])
@pytest.mark.parametrize("first", [0.1, 1, 4])
def test_a_swing_up_converges_where_time_is_cheap_and_the_evidence_flat(noise, first):
    solution = optimise(pendulum(noise), [0, 0], Target([np.pi, 0]), 0.3, 40, duration=first)
    assert solution.converged
    assert solution.gradient @ solution.step_durations == pytest.approx(0, abs=0.01)


def test_a_given_jacobian_and_a_numerical_one_agree():
    systems = pendulum(), pendulum(jacobian=lambda x: [[0, 1], [-9.81 * np.cos(x[0]), -0.1]])
    numerical, given = (optimise(system, [0, 0], Target([np.pi, 0]), 30) for system in systems)
    np.testing.assert_allclose(numerical.states, given.states, atol=1e-6)


def test_a_cart_swings_its_pole_up():
    def drift(x):
        sin, cos = np.sin(x[1]), np.cos(x[1])
        push = 0.3 * sin * (0.5 * x[3] ** 2 + 9.81 * cos) / (1 + 0.3 * sin**2)
        return [x[2], x[3], push, -2 * (push * cos + 9.81 * sin)]

    def B(x):
        return np.array([[0], [0], [1], [-2 * np.cos(x[1])]]) / (1 + 0.3 * np.sin(x[1]) ** 2)

    system, upright = System(drift, B, noise=[1e-9] * 4, control_cost=[1]), [0, np.pi, 0, 0]
    solution, state = optimise(system, np.zeros(4), Target(upright), 30, 50, duration=1.5), np.zeros(4)
    for step, control in zip(solution.step_durations, solution.controls, strict=True):
        state = state + step * (drift(state) + B(state) @ control)
    assert solution.converged
    np.testing.assert_allclose(state, upright, atol=0.01)


def test_without_noise_the_gains_are_riccatis():
    case = RandomLinear(3)  # it has as many controls as states
    case.system = System.linear(case.A, case.B, 0, case.H, a=case.a)
    solution, value = case.optimise(timing="fixed"), case.V
    for k, step in reversed(list(enumerate(case.durations))):
        A, B = np.eye(case.size) + step * case.A, step * case.B
        gain = -np.linalg.solve(step * case.H + B.T @ value @ B, B.T @ value @ A)
        value = step * case.J + A.T @ value @ (A + B @ gain) + (k == case.VIA) * 30 * case.seen.T @ case.seen
        np.testing.assert_allclose(solution.gains[k], gain, atol=1e-7)


@pytest.mark.parametrize("system", [double_integrator(1e-3), pendulum(noise=1e-3)], ids=["linear", "pendulum"])
def test_feedback_beats_open_loop_under_noise(system):
    solution = optimise(system, [0, 0], Target([2, 0], precision=1e3), time_cost=5)

    def mean_cost(gains):
        random, states, costs = np.random.default_rng(0), np.zeros((200, 2)), 0
        for k, step in enumerate(solution.step_durations):
            controls = solution.controls[k] + (states - solution.states[k]) @ gains[k].T
            noise = random.multivariate_normal([0, 0], step * system.noise, len(states))
            states = states + step * system.rates(states, controls) + noise
            costs += step * system.control_cost[0, 0] * controls[:, 0] ** 2 / 2
        return np.mean(costs + 1e3 * ((states - [2, 0]) ** 2).sum(axis=1) / 2)

    assert mean_cost(solution.gains) < mean_cost(0 * solution.gains) - 0.3
