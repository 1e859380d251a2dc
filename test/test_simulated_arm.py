import numpy as np
import pytest
from arms import one_joint
from scipy.interpolate import BPoly

from tempopt_ros.robot.robot import Robot
from tempopt_ros.simulation.arm import SimulatedArm
from tempopt_ros.simulation.controller import Message, Point, SimulatedController

SECOND, NOW = 10**9, 100 * 10**9
REST = [0.0, 0.0]


def play(controller, seconds, start=NOW):
    cycles = range(start, start + round(seconds * SECOND), SECOND // 1000)
    return np.array([controller.update(now, np.zeros(2), np.zeros(2)).position for now in cycles])


@pytest.fixture
def controller():
    return SimulatedController(("a", "b"), np.zeros(2))


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (Message(0, [], [Point(SECOND, REST)]), "joints"),
        (Message(0, ["a"], [Point(SECOND, [0.0])]), "joints"),
        (Message(0, ["a", "b", "finger"], [Point(SECOND, [0.0] * 3)]), "joints"),
        (Message(0, ["a", "b"], []), "no points"),
        (Message(0, ["a", "b"], [Point(SECOND, REST, [0.0, 4e-7])]), "last velocity"),
        (Message(NOW - 2 * SECOND, ["a", "b"], [Point(SECOND, REST)]), "past"),
        (Message(0, ["a", "b"], [Point(SECOND, REST), Point(SECOND, REST)]), "rise"),
        (Message(0, ["a", "b"], [Point(SECOND, [0.0])]), "values"),
        (Message(0, ["a", "b"], [Point(SECOND, REST, REST, [0.0])]), "values"),
        (Message(0, ["a", "b"], [Point(SECOND, REST, effort=REST)]), "efforts"),
        (Message(0, ["a", "b"], [Point(SECOND, [np.nan, 0.0])]), "finite"),
    ],
)
def test_a_rejected_message_leaves_the_old_motion_running(controller, message, reason):
    assert controller.receive(Message(0, ["a", "b"], [Point(SECOND, [1.0, 2.0])]), NOW) is None
    assert reason in controller.receive(message, NOW)
    assert play(controller, 1.1)[-1].tolist() == [1.0, 2.0]


@pytest.mark.parametrize("fields", [1, 2, 3])
def test_it_interpolates_with_the_fields_that_are_given_and_joints_in_any_order(controller, fields):
    values = np.random.default_rng(0).normal(size=(3, fields, 2))
    values[-1, 1:] = 0
    times = [0.0, 0.4, 1.0]
    points = [Point(round(time * SECOND), *rows) for time, rows in zip(times, values, strict=True)]
    controller.receive(Message(0, ["b", "a"], points), NOW)
    expected = BPoly.from_derivatives(times, values)(np.arange(1000) / 1000)[:, ::-1]
    np.testing.assert_allclose(play(controller, 1.0), expected, atol=1e-9)


def test_a_stamp_in_the_past_jumps_in_and_one_in_the_future_leads_in(controller):
    points = [Point(0, [1.0, 1.0]), Point(2 * SECOND, [3.0, 3.0])]
    controller.receive(Message(NOW - SECOND, ["a", "b"], points), NOW)
    assert play(controller, 0.001)[0, 0] == pytest.approx(2.0)
    controller.receive(Message(NOW + SECOND, ["a", "b"], points), NOW)
    assert play(controller, 2.001)[[0, 500, 1000, 2000], 0] == pytest.approx([0.0, 0.5, 1.0, 2.0])


def test_speed_scaling_slows_the_trajectorys_time(controller):
    controller.speed_scaling = 0.25
    controller.receive(Message(0, ["a", "b"], [Point(SECOND, [1.0, 1.0])]), NOW)
    assert play(controller, 1.001)[-1, 0] == pytest.approx(0.25)


def largest_error(robot, joint, distance, seconds):
    arm, goal, rest = SimulatedArm(robot, robot.home, NOW), robot.home.copy(), np.zeros(len(robot.home))
    goal[joint] += distance
    arm.controller.receive(Message(0, robot.joint_names, [Point(round(seconds * SECOND), goal, rest, rest)]), NOW)
    largest = 0.0
    for _ in range(3000):
        arm.step()
        largest = max(largest, np.abs(arm.position - arm.controller.reference.position).max())
        assert (np.abs(arm.torque) <= robot.limits.torque).all()
    assert arm.resting
    np.testing.assert_allclose(arm.position, goal, atol=1e-9)
    return largest


def test_the_arm_tracks_what_its_motors_allow_and_lags_behind_what_they_do_not():
    assert largest_error(Robot.demo(), 1, 0.5, 1.0) < 1e-9
    assert largest_error(Robot.demo(), 1, 0.1, 0.02) > 0.02


def test_an_arm_without_mass_follows_its_command():
    assert largest_error(one_joint(1, 1), 0, 0.5, 0.02) < 1e-9


def test_the_arm_comes_to_rest_on_a_command_that_has_jumped():
    assert largest_error(Robot.demo(), 2, 1.5, 0.001) > 1
