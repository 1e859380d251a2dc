"""The predicted error against simulations, and its slopes against differences."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import real_arms
from real_arms import FRANKA_GAINS

from tempopt_ros import JointGoal, Payload, Planner, PlanningError, Robot, Tracking
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.model.splicing import section
from tempopt_ros.robot.dynamics import LoadedArm
from tempopt_ros.simd import padded
from tempopt_ros.tracking.closed_loop import Grid, Slopes
from tempopt_ros.tracking.prediction import closed_loop

ARM = Robot.demo()
LAGS = np.linspace(0.02, 0.08, 7)
GOALS = [JointGoal(ARM.home + 0.4 * np.sin(np.arange(7) + turn), dwell=0.1 * turn) for turn in (1, 0)]


def planned(**tracking):
    return Planner(ARM, tracking=Tracking(**tracking), timeout=600).plan(ARM.home, GOALS)


def relative(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def test_a_lags_mean_and_covariance_are_those_of_rollouts():
    trajectory, random = planned(lag=LAGS, noise=1e-3), np.random.default_rng(0)
    times, positions = real_arms.commands(trajectory, 0.3)
    lags = LAGS * (1 + 0.25 / 3 * random.normal(size=(2000, 7)))
    real = np.array([real_arms.lagging(positions, each)[::20] for each in lags])
    real += 1e-3 * random.normal(size=real.shape)
    times, offsets = times[::20], real - real.mean(axis=0)
    assert relative(trajectory.expected(times) - positions[::20], real.mean(axis=0) - positions[::20]) < 0.01
    assert trajectory.deviation(times) == pytest.approx(real.std(axis=0), rel=0.1)
    assert relative(trajectory.band.covariance(times), np.einsum("rti,rtj->tij", offsets, offsets) / len(real)) < 0.1


def test_the_margin_is_reached_at_the_ends_of_the_spread():
    trajectory = planned(lag=LAGS)
    times, positions = real_arms.commands(trajectory, 0.5)
    ends = [real_arms.lagging(positions, LAGS * factor) - trajectory.expected(times) for factor in (0.75, 1.25)]
    assert (np.abs(ends) < trajectory.margin(times) + 3e-4).all()
    assert relative(np.abs(ends).max(axis=0), trajectory.margin(times)) < 0.01


@pytest.mark.parametrize("lag", [0.0, 0.02])
def test_a_torque_controlled_arm_moves_as_in_mujoco(lag):
    pytest.importorskip("mujoco")
    trajectory, random = planned(lag=lag, **FRANKA_GAINS), np.random.default_rng(0)
    times, positions = real_arms.commands(trajectory, 0.5)
    arm, expected = real_arms.TorqueArm(ARM.urdf, ARM.joint_names), trajectory.expected(times)
    lagged = real_arms.lagging(positions, lag) if lag else positions
    gains = np.array([*FRANKA_GAINS.values()])
    assert relative(expected - positions, arm.follow(lagged, *gains) - positions) < 0.1
    for mass in 0.8, 1.2:
        real = arm.follow(lagged, *gains * real_arms.corners(random, 2, 7, 0.2), mass, sags=False)
        assert (np.abs(real - expected) < trajectory.margin(times) + 1e-4).mean() > 0.99


@pytest.mark.parametrize(
    ("tracking", "error"),
    [(Tracking(lag=LAGS), 1e-3), (Tracking(**FRANKA_GAINS), 0.1), (Tracking(lag=0.02, **FRANKA_GAINS), 0.1)],
)
def test_the_slopes_carry_a_shift_along_the_chain(tracking, error):
    trajectory, random = Planner(ARM, timeout=600).plan(ARM.home, GOALS[1]), np.random.default_rng(0)
    steps = len(trajectory.times) - 1
    loop = closed_loop(tracking.per_joint(ARM.joint_names), [LoadedArm(ARM)] * steps, trajectory.positions)
    layout = KnotLayout(7, errors=loop.size)
    knots = np.zeros((steps + 1, layout.size))
    knots[:, layout.state] = np.hstack([trajectory.positions, trajectory.velocities, trajectory.accelerations])
    knots[:-1, -1] = np.log(np.diff(trajectory.times))
    grid = Grid.even(np.full(steps, 2)).with_rests(np.array([steps - 1]), np.array([[0.02, 0.1]]))
    width, state = padded(2 * layout.size), loop.start(np.zeros(7))
    slopes = Slopes(np.zeros((len(grid.steps), 14, width)), np.zeros((steps, loop.size, width)), layout.errors.start)
    before = loop.follow(knots, grid, state, slopes)

    shift = np.zeros_like(knots)
    shift[1:-1, 14:21] = 1e-6 * random.normal(size=(steps - 1, 7))
    shift[:-1, -1] = 1e-7
    shift[:, 7:21] -= 1e-7 * knots[:, 7:21] * np.repeat([1, 2], 7)
    after = loop.follow(knots + shift, grid, state)
    for step in range(steps):
        shift[step + 1, layout.errors] = slopes.carried[step, :, : 2 * layout.size] @ shift[step : step + 2].ravel()
    changes = slopes.points[..., : 2 * layout.size] @ np.hstack([shift[:-1], shift[1:]])[grid.steps, :, None]
    assert relative(changes[:, :7, 0], after.postures - before.postures) < error
    assert relative(changes[:, 7:, 0], after.widths - before.widths) < 7 * error


def test_any_trajectory_gets_its_band_and_a_changed_one_loses_it():
    trajectory = planned(lag=0.03)
    planner, times = Planner(ARM).with_tracking(Tracking(lag=0.03)), np.linspace(0.4, 1.5, 30)
    rest = section(trajectory, 0.15, trajectory.duration)
    assert rest.band is replace(trajectory, times=2 * trajectory.times).band is None
    assert not rest.deviation(times).any()
    assert planner.predict(rest).expected(times - 0.15) == pytest.approx(trajectory.expected(times), abs=2e-4)
    assert pickle.loads(pickle.dumps(trajectory)).deviation(0.2) == pytest.approx(trajectory.deviation(0.2))
    assert trajectory.deviation(0.2).shape == (7,)
    assert trajectory.expected(1e3) == pytest.approx(trajectory.positions[-1], abs=1e-5)


def test_a_load_widens_the_band_of_a_torque_controlled_arm():
    trajectory, times = planned(**FRANKA_GAINS), np.linspace(0, 1, 50)
    loaded = Planner(ARM, tracking=Tracking(**FRANKA_GAINS)).predict(trajectory, Payload(3.0))
    assert loaded.margin(times).sum() > 1.2 * trajectory.margin(times).sum()


@pytest.mark.parametrize(("tracking", "cause"), [(0.03, "must be a Tracking"), (Tracking(lag=[0.1] * 6), "7 joints")])
def test_a_wrong_tracking_is_refused(tracking, cause):
    with pytest.raises(PlanningError, match=cause):
        Planner(ARM, tracking=tracking)
    with pytest.raises(PlanningError, match=cause):
        Planner(ARM).with_tracking(tracking)
