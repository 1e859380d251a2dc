"""`System.from_robot` against Pinocchio and the arm planner."""

import numpy as np
import pinocchio as pin
import pytest
from arms import one_joint

from tempopt_ros import JointGoal, Planner, PlanningError, Robot, System, Target, optimise

ROBOT = Robot.demo()
REST = np.zeros(7)
START = np.r_[ROBOT.home, REST]
MOVE = np.array([0.5, 0.3, 0.0, -0.3, 0.0, 0.2, 0.0])
STEADY = Target(np.zeros(14), np.r_[REST, REST + 100])  # without it the light wrist flails to save torque


def forward_dynamics(state, torques):
    return np.r_[state[7:], pin.aba(ROBOT.model, ROBOT.model.createData(), state[:7], state[7:], torques)]


@pytest.mark.parametrize("options", [{}, {"noise": 1e-3}, {"passive": ["joint2", "joint7"]}], ids=str)
def test_the_linear_model_is_that_of_the_forward_dynamics(options):
    system, (states, rates) = System.from_robot(ROBOT, **options), np.random.default_rng(0).normal(size=(2, 1, 14))
    local, torques = system.linearise(states, rates), np.zeros(7)
    driven = [name not in options.get("passive", ()) for name in ROBOT.joint_names]
    torques[driven] = controls = system.controls(local, rates)[0]
    state, nudges = states[0], 1e-6 * np.eye(14)
    slopes = [forward_dynamics(state + each, torques) - forward_dynamics(state - each, torques) for each in nudges]
    np.testing.assert_allclose(local.drift[0], forward_dynamics(state, REST), rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(system.rates(states, [controls])[0], forward_dynamics(state, torques), atol=1e-3)
    np.testing.assert_allclose(local.jacobian[0], np.transpose(slopes) / 2e-6, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("passive", [[], ["joint6"]], ids=str)
def test_the_controller_takes_the_real_dynamics_to_a_tool_position(passive):
    system = System.from_robot(ROBOT, control_cost=1.0, passive=passive)
    position, driven = [0.3, 0.3, 0.5], [name not in passive for name in ROBOT.joint_names]
    targets = [Target.tool(ROBOT, position, 1e7, step=-1), Target(np.zeros(14), np.r_[REST, REST + 1e4])]
    solution, state, torques = optimise(system, START, targets, 1000, 40, running_cost=STEADY), START, np.zeros(7)
    for k, step in enumerate(solution.step_durations):
        torques[driven] = solution.controls[k] + solution.gains[k] @ (state - solution.states[k])
        state = state + step * forward_dynamics(state, torques)
    assert solution.converged
    assert solution.controls.shape == (40, 7 - len(passive))
    np.testing.assert_allclose(ROBOT.pose(state[:7])[:3, 3], position, atol=2e-3)
    np.testing.assert_allclose(state[7:], 0, atol=0.05)


def test_a_hard_problem_converges():
    """Nothing holds the redundant joints, so the linearisation alone would send them round many times."""
    targets = [Target.tool(ROBOT, [0.3, 0.4, 0.6]), Target.tool(ROBOT, [0.5, -0.3, 0.3], step=-1)]
    targets.append(Target(np.zeros(14), np.r_[REST, REST + 1e4]))
    solution = optimise(System.from_robot(ROBOT, control_cost=1, compensate_gravity=True), START, targets, 100)
    assert solution.converged
    np.testing.assert_allclose(ROBOT.pose(solution.states[15, :7])[:3, 3], [0.3, 0.4, 0.6], atol=1e-3)


@pytest.mark.parametrize("time_cost", [1e-4, 1e-3])
def test_far_from_its_limits_the_planner_finds_the_same_duration(time_cost):
    scale = 1e5 / time_cost
    planned = Planner(ROBOT, time_cost=time_cost).plan(ROBOT.home, JointGoal(ROBOT.home + MOVE))
    system = System.from_robot(ROBOT, control_cost=scale / ROBOT.limits.torque**2, compensate_gravity=True)
    goal = Target(np.r_[ROBOT.home + MOVE, REST], 1e11)
    solution = optimise(system, START, goal, scale * time_cost, 60)
    assert solution.converged
    assert solution.duration == pytest.approx(planned.duration, rel=0.05)


@pytest.mark.parametrize(
    ("robot", "options", "words"),
    [
        (ROBOT, {"passive": ["joint9"]}, "unknown joint 'joint9'"),
        (ROBOT, {"passive": ROBOT.joint_names}, "every joint is passive"),
        (ROBOT, {"passive": "joint7", "compensate_gravity": True}, "cannot hold its weight"),
        (ROBOT, {"noise": 0}, "singular, as nothing moves state 0"),
        (ROBOT, {"noise": np.r_[REST + 1e-6, REST], "passive": "joint7"}, "singular"),
        (ROBOT, {"control_cost": [1, 2]}, "control_cost must be 7 numbers"),
        (ROBOT, {"control_cost": 0}, "control_cost is singular"),
        (one_joint(1, 1), {}, "has no masses"),
    ],
)
def test_refusals(robot, options, words):
    with pytest.raises(PlanningError, match=words):
        System.from_robot(robot, **options)
