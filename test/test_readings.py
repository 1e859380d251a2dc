import numpy as np
import pytest
from arms import one_joint_urdf

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.readings import ControllerState, Readings
from tempopt_ros.robot.robot import Robot

ROBOT = Robot.demo()
NAMES, POSTURE = list(ROBOT.joint_names), np.arange(7) / 10


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def stale(readings):
    with pytest.raises(PlanningError) as refusal:
        readings.posture()
    assert refusal.value.code == Code.STALE_STATE
    return refusal.value.message


def test_joints_are_matched_by_name_across_publishers():
    readings = Readings(ROBOT, Clock())
    readings.add_state(["wheel", *NAMES[:2:-1]], [9.0, *POSTURE[:2:-1]], [], 0, 0.0)
    assert "joint1" in stale(readings)
    readings.add_state(NAMES[:3], POSTURE[:3], [np.nan] * 3, 0, 0.0)
    assert readings.posture().tolist() == POSTURE.tolist()
    assert readings.moving_joint() is None


def test_each_joint_ages_by_its_arrival_whatever_its_stamp():
    clock = Clock()
    readings = Readings(ROBOT, clock)
    readings.add_state(NAMES, POSTURE, [], 250 * 10**9, 0.0)
    clock.now = 0.4
    readings.add_state(NAMES[:6], POSTURE[:6], [], 251 * 10**9, 0.4)
    readings.posture()
    clock.now = 0.6
    assert "joint7" in stale(readings)


@pytest.mark.parametrize("lost", [np.nan, np.inf])
def test_a_position_is_lost_only_when_its_own_source_loses_it(lost):
    readings = Readings(ROBOT, Clock())
    readings.add_state(NAMES, POSTURE, [], 0, 0.0)
    readings.add_state(["joint3", "wheel"], [lost, 0.0], [], 1, 0.0)
    readings.add_state(NAMES, [], np.zeros(7), 2, 0.0)
    assert readings.posture()[2] == POSTURE[2]
    readings.add_state(NAMES, np.where(np.arange(7) == 2, lost, POSTURE), [], 3, 0.0)
    assert "joint3" in stale(readings)


@pytest.mark.parametrize("velocities", [[], [0.0] * 7, [np.nan] * 7])
@pytest.mark.parametrize(("speed", "moving"), [(0.0, None), (0.05, "joint2")])
def test_motion_shows_in_noisy_positions_where_velocities_do_not_show_it(velocities, speed, moving):
    readings, random = Readings(ROBOT, Clock()), np.random.default_rng(0)
    for time in np.arange(100) / 100:
        drift = np.eye(7)[1] * speed * time
        readings.add_state(NAMES, POSTURE + drift + random.uniform(-5e-4, 5e-4, 7), velocities, round(time * 1e9), time)
        assert time < 0.1 or readings.moving_joint() == moving


@pytest.mark.parametrize(("velocity", "moving"), [(0.02, None), (-0.2, "joint1")])
def test_reported_velocities_have_a_tolerance(velocity, moving):
    readings = Readings(ROBOT, Clock())
    readings.add_state(NAMES, POSTURE, [velocity] * 7, 0, 0.0)
    assert readings.moving_joint() == moving


@pytest.mark.parametrize(("kind", "moving"), [("continuous", None), ("revolute", None), ("prismatic", "j")])
def test_readings_that_flip_by_a_turn_are_no_motion_of_a_joint_that_turns(kind, moving):
    readings = Readings(Robot.from_xml(one_joint_urdf(kind)), Clock())
    for cycle in range(10):
        readings.add_state(["j"], [(3.142069, -3.141419)[cycle % 2]], [], cycle, cycle / 1000)
    assert readings.moving_joint() == moving


@pytest.mark.parametrize(
    ("reported", "gap", "position"),
    [
        ([3.0, 3.1, -3.1, -3.0], 0.01, 2 * np.pi - 3.0),
        ([-3.1, 3.1, -3.1], 0.01, -3.1),
        ([3.1, 3.2, 3.3], 0.01, 3.3),
        ([3.1, -3.1], 3.0, -3.1),  # there was time to turn the long way
        ([3.1, -3.1, -3.3], 0.01, -3.3),  # this driver does not wrap
    ],
)
def test_a_driver_that_wraps_is_followed_past_half_a_turn(reported, gap, position):
    clock = Clock()
    readings = Readings(Robot.from_xml(one_joint_urdf()), clock)
    for cycle, angle in enumerate(reported):
        clock.now = cycle * gap
        readings.add_state(["j"], [angle], [], cycle, clock.now)
    assert readings.posture()[0] == pytest.approx(position)


@pytest.mark.parametrize(
    ("stamps", "speeds", "fresh"),
    [
        ([7] * 8, [0.0] * 8, False),
        ([7, 8] * 4, [0.0] * 8, False),
        (range(8), [1.0] * 8, False),  # a speed that goes nowhere
        (range(8), [0.0] * 8, True),
        ([90, 91, 92, 1, 2, 3, 4, 5], [0.0] * 8, True),  # a simulator was reset
    ],
)
def test_a_state_that_is_only_repeated_grows_stale(stamps, speeds, fresh):
    clock = Clock()
    readings = Readings(ROBOT, clock)
    for cycle, (stamp, speed) in enumerate(zip(stamps, speeds, strict=True)):
        clock.now = cycle / 10
        readings.add_state(NAMES, POSTURE, [speed] * 7, stamp, clock.now)
    assert (readings.staleness() is None) == fresh


def test_the_controllers_state_is_preferred_while_it_is_fresh_and_whole():
    def add(names, reference, stamp, progress=0.0):
        measured = POSTURE[[NAMES.index(name) for name in names]] + 0.01
        readings.add_controller_state(names, ControllerState(stamp, 0.0, measured, reference, [], [], progress))

    clock = Clock()
    readings = Readings(ROBOT, clock)
    readings.add_state(NAMES, POSTURE, [], 0, 0.0)
    add(NAMES[:6], POSTURE[:6], 1)
    add(NAMES, [np.nan] * 7, 2)
    assert readings.fresh_controller_state() is None
    add(NAMES[::-1], POSTURE[::-1] + 1, 10**6)
    add(NAMES[::-1], POSTURE[::-1] + 1, 3 * 10**6, progress=0.001)
    state = readings.fresh_controller_state()
    assert state.reference.tolist() == state.output.tolist() == (POSTURE + 1).tolist()
    assert state.scaling == pytest.approx(0.5) and readings.posture() == pytest.approx(POSTURE + 0.01)
    clock.now = 1.0
    readings.add_state(NAMES, POSTURE, [], 1, 1.0)
    assert readings.fresh_controller_state() is None and readings.posture().tolist() == POSTURE.tolist()


@pytest.mark.parametrize(
    ("positions", "last_velocity", "since"),
    [
        ([0.0, 0.01, 0.02, 0.02, 0.02], np.nan, 0.03),
        ([0.0, 0.01, 0.02, 0.02], 0.0, None),  # the velocity bears out a halt
        ([0.0, 0.0, 0.02, 0.02], np.nan, None),  # one step is no speed
        ([0.0, 0.01, 0.02, 0.02, 0.03], np.nan, None),
    ],
)
def test_positions_that_stop_dead_are_noted_until_they_change(positions, last_velocity, since):
    readings = Readings(Robot.from_xml(one_joint_urdf()), Clock())
    for index, position in enumerate(positions):
        velocity = last_velocity + (index < 3)
        readings.add_state(readings.names, [position], [velocity], index * 10**7, index / 100)
    assert readings.stopped_dead == since


@pytest.mark.parametrize(("step", "kept"), [(0.01, 5), (1.0, 1)])
def test_nothing_is_fitted_across_a_jump_that_no_arm_could_make(step, kept):
    readings = Readings(Robot.from_xml(one_joint_urdf()), Clock())
    for index, position in enumerate([0.0, 0.0, 0.0, 0.0, step]):
        readings.add_state(readings.names, [position], [], (index + 1) * 10**7, index * 0.01)
    assert len(readings.history) == kept
