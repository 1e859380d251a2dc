import numpy as np
import pytest
from arms import one_joint_urdf

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.readings import Readings
from tempopt_ros.robot.robot import Robot

ROBOT = Robot.demo()
NAMES, POSTURE = list(ROBOT.joint_names), np.arange(7) / 10


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def stale(readings):
    with pytest.raises(PlanningError) as refusal:
        readings.latest()
    assert refusal.value.code == Code.STALE_STATE
    return refusal.value.message


def test_joints_are_matched_by_name_across_publishers():
    readings = Readings(ROBOT, Clock())
    readings.add_state(["wheel", *NAMES[:2:-1]], [9.0, *POSTURE[:2:-1]], [], 0, 0.0)
    assert "joint1" in stale(readings)
    readings.add_state(NAMES[:3], POSTURE[:3], [np.nan] * 3, 0, 0.0)
    assert readings.latest().positions.tolist() == POSTURE.tolist()
    assert readings.moving_joint() is None


def test_each_joint_ages_by_its_arrival_whatever_its_stamp():
    clock = Clock()
    readings = Readings(ROBOT, clock)
    readings.add_state(NAMES, POSTURE, [], 250 * 10**9, 0.0)
    clock.now = 0.4
    readings.add_state(NAMES[:6], POSTURE[:6], [], 1, 0.4)
    readings.latest()
    clock.now = 0.6
    assert "joint7" in stale(readings)


@pytest.mark.parametrize("lost", [np.nan, np.inf])
def test_a_position_is_lost_only_when_its_own_source_loses_it(lost):
    readings = Readings(ROBOT, Clock())
    readings.add_state(NAMES, POSTURE, [], 0, 0.0)
    readings.add_state(["joint3", "wheel"], [lost, 0.0], [], 0, 0.0)
    readings.add_state(NAMES, [], np.zeros(7), 0, 0.0)
    assert readings.latest().positions[2] == POSTURE[2]
    readings.add_state(NAMES, np.where(np.arange(7) == 2, lost, POSTURE), [], 0, 0.0)
    assert "joint3" in stale(readings)


@pytest.mark.parametrize("velocities", [[], [0.0] * 7, [np.nan] * 7])
@pytest.mark.parametrize(("speed", "moving"), [(0.0, None), (0.05, "joint2")])
def test_motion_shows_in_noisy_positions_where_velocities_do_not_show_it(velocities, speed, moving):
    readings, random = Readings(ROBOT, Clock()), np.random.default_rng(0)
    for time in np.arange(100) / 100:
        drift = np.eye(7)[1] * speed * time
        readings.add_state(NAMES, POSTURE + drift + random.uniform(-5e-4, 5e-4, 7), velocities, 0, time)
        assert time < 0.1 or readings.moving_joint() == moving


@pytest.mark.parametrize(("velocity", "moving"), [(0.02, None), (-0.2, "joint1")])
def test_reported_velocities_have_a_tolerance(velocity, moving):
    readings = Readings(ROBOT, Clock())
    readings.add_state(NAMES, POSTURE, [velocity] * 7, 0, 0.0)
    assert readings.moving_joint() == moving


@pytest.mark.parametrize(("kind", "moving"), [("continuous", None), ("revolute", "j")])
def test_readings_that_flip_by_a_turn_are_no_motion_of_a_continuous_joint(kind, moving):
    readings = Readings(Robot.from_xml(one_joint_urdf(kind)), Clock())
    for cycle in range(10):
        readings.add_state(["j"], [(3.142069, -3.141419)[cycle % 2]], [], 0, cycle / 1000)
    assert readings.moving_joint() == moving


def test_the_controllers_state_is_preferred_while_it_is_fresh_and_whole():
    clock = Clock()
    readings = Readings(ROBOT, clock)
    readings.add_state(NAMES, POSTURE, [], 0, 1.0)
    readings.add_controller_state(NAMES[:6], POSTURE[:6], POSTURE[:6], 0.0, 0, 0.0)
    readings.add_controller_state(NAMES, POSTURE, [np.nan] * 7, 0.0, 0, 0.0)
    assert readings.latest().command is None
    readings.add_controller_state(NAMES[::-1], POSTURE[::-1], POSTURE[::-1] + 1, 0.0, 0, 0.0)
    assert readings.latest().command.tolist() == (POSTURE + 1).tolist()
    clock.now = 1.0
    assert readings.latest().command is None
