"""The verifier on trajectories that did not come from the planner."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from arms import one_joint

from tempopt_ros import Box, Code, JointGoal, Payload, Planner, PlanningError, Robot, Trajectory
from tempopt_ros.constraints.speed import MaxToolSpeed
from tempopt_ros.planning.solve import optimiser
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.verify.peaks import highest
from tempopt_ros.verify.request import CONSTRAINT_SPANS

ARM = Robot.demo()
SWING = np.eye(7)[0]


def quintic(robot, start, goal, duration):
    positions = np.array([start, goal], dtype=float)
    return Trajectory(robot.joint_names, np.array([0, duration]), positions, 0 * positions, 0 * positions)


@pytest.mark.parametrize(
    ("kind", "limits", "shortest"),
    [("velocity", (1, 99, 999), 1.875), ("acceleration", (99, 2, 999), 1.699), ("jerk", (99, 99, 10), 6 ** (1 / 3))],
)
def test_a_limit_broken_only_between_knots_is_found(kind, limits, shortest):
    planner = Planner(one_joint(*limits))
    planner.verify(quintic(planner.robot, [0], [1], shortest * 1.001))
    with pytest.raises(PlanningError, match=f"the {kind} of j is") as refusal:
        planner.verify(quintic(planner.robot, [0], [1], shortest * 0.999))
    assert refusal.value.code == Code.LIMIT_EXCEEDED


def test_an_overshoot_of_the_range_is_found():
    planner = Planner(one_joint(9, 99, 999))
    overshooting = replace(quintic(planner.robot, [9.9], [9.9], 1), velocities=np.array([[0.6], [0]]))
    assert 10.01 < oracle.sampled(overshooting).q.max() < 10.03
    with pytest.raises(PlanningError, match="the position of j is 10"):
        planner.verify(overshooting)


@pytest.mark.parametrize("seed", range(10))
def test_torque_is_judged_as_by_dense_sampling(seed):
    start, goal = ARM.home + np.random.default_rng(seed).uniform(-0.5, 0.5, (2, 7))
    trajectory, payload = quintic(ARM, start, goal, 1.0), Payload(2, (0, 0.05, 0.1))
    peaks = np.abs(oracle.torques(ARM, oracle.sampled(trajectory), payload)).max(axis=0)

    def verify(torque):
        Planner(replace(ARM, limits=replace(ARM.limits, torque=torque))).verify(trajectory, payload)

    verify(peaks * 1.001)
    with pytest.raises(PlanningError, match=f"the torque of joint{seed % 7 + 1}"):
        verify(peaks * np.where(np.arange(7) == seed % 7, 0.999, 1.001))


@pytest.mark.parametrize("size", [0.003, 0.1, 1])
def test_no_peak_hides_between_the_samples_of_a_wiggly_curve(size):
    random, dynamics = np.random.default_rng(0), Dynamics(ARM)
    for _ in range(100):
        duration, (q, v, a) = random.uniform(0.05, 1), size * random.normal(size=(3, 2, 7))
        curve = Trajectory(
            ARM.joint_names, np.array([0, duration]), ARM.home + q, 3 * v / duration, 20 * a / duration**2
        )
        dense = curve.at(np.linspace(0, duration, 1000))
        weights = np.eye(7)[random.integers(7)]
        for measure, spans in [
            (lambda state, weights=weights: dynamics.torques(*state) @ weights, 1),
            (MaxToolSpeed(1.0).bind(ARM, ARM.home).usage, CONSTRAINT_SPANS),
        ]:
            limit = 0.9995 * np.abs(measure(dense)).max()
            assert highest(curve, lambda state, measure=measure, limit=limit: measure(state) / limit, spans).ratio > 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"times": np.array([0.0, 1e-10])}, "rise strictly"),
        ({"times": np.array([0.5, 3.0])}, "from 0"),
        ({"velocities": np.array([np.zeros(7), np.full(7, 1e-9)])}, "end at rest"),
        ({"accelerations": np.full((2, 7), np.nan)}, "finite"),
        ({"positions": np.zeros((2, 6))}, "2 x 7 numbers"),
        ({"positions": np.full((2, 7), 3.5)}, "past its limit"),
        ({"joint_names": tuple("abcdefg")}, "joint1, joint2"),
    ],
)
def test_a_malformed_trajectory_is_refused(change, cause):
    with pytest.raises(PlanningError, match=cause):
        Planner(ARM).verify(replace(quintic(ARM, ARM.home, ARM.home + SWING, 3), **change))


def test_nothing_leaves_a_broken_optimiser_unverified(monkeypatch):
    def hasty(*arguments, converge=optimiser._converge):
        solver, arm = converge(*arguments)
        solver.chain.knots[:, -1] -= 0.1
        return solver, arm

    monkeypatch.setattr(optimiser, "_converge", hasty)
    planner = Planner(ARM, timeout=600)
    trajectory = planner.plan(ARM.home, JointGoal(ARM.home + SWING))
    oracle.assert_within_limits(ARM, trajectory)
    assert "this slower motion stops at each corner" in trajectory.notes[0]
    with pytest.raises(PlanningError, match="no valid motion"):
        planner.plan(ARM.home, JointGoal(ARM.home + SWING), start_velocity=SWING)


def test_a_stop_is_returned_even_into_contact_or_overload():
    planner = Planner(ARM, timeout=600)
    trajectory = planner.plan(ARM.home - SWING, JointGoal(ARM.home + SWING))
    halfway = trajectory.duration / 2
    stop = planner.stop(trajectory, halfway)
    oracle.assert_within_limits(ARM, stop)
    assert stop.notes == ()
    assert "a limit cannot be kept: the torque" in planner.stop(trajectory, halfway, Payload(40)).notes[0]
    planner.scene.add("pane", Box((0.3, 0.001, 0.3), position=(0.4, 0.1, 0.5)))
    blocked = planner.stop(trajectory, halfway)
    assert blocked.duration == stop.duration
    assert "contact cannot be avoided" in blocked.notes[0]


@pytest.mark.parametrize("nanoseconds", [100, 1_000, 18_141, 1_000_000])
@pytest.mark.parametrize("posture", [0.0, 3.0])
def test_jerk_is_judged_exactly_however_short_the_step(nanoseconds, posture):
    """A bump of acceleration after a long rest. From rest, a step that ends in acceleration a has a jerk of 9 a / h."""
    planner, step = Planner(one_joint(1, 10, 100)), nanoseconds * 1e-9

    def bump(jerk):
        times, still = np.array([0, 3, 3 + step, 3 + 2 * step]), np.zeros((4, 1))
        accelerations = np.array([[0], [0], [jerk * step / 9], [0]])
        return Trajectory(planner.robot.joint_names, times, still + posture, still, accelerations)

    planner.verify(bump(99.9))
    with pytest.raises(PlanningError, match=r"the jerk of j is -?100\.1 "):
        planner.verify(bump(100.1))
