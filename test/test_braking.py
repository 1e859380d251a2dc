from dataclasses import replace

import numpy as np
import pytest
from arms import one_joint, random_postures, vendor_arm
from scipy.interpolate import BPoly
from scipy.spatial import KDTree

from tempopt_ros.braking.brake import brake
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.robot import Robot


def quickest(robot, *states, dwell=0.0):
    """Ruckig's optimum through (position, velocity) states: some limit binds at every instant."""
    count, limits, times, knots = (
        len(robot.joint_names),
        robot.limits,
        [0.0],
        [(*states[0], np.zeros_like(states[0][0]))],
    )
    for position, velocity in states[1:]:
        ruckig = pytest.importorskip("ruckig", reason="needs Ruckig, from the dev dependencies")
        problem, motion = ruckig.InputParameter(count), ruckig.Trajectory(count)
        problem.current_position, problem.current_velocity, _ = knots[-1]
        problem.target_position, problem.target_velocity = position, velocity
        rates = 0.9999 * np.array([limits.velocity, limits.acceleration, limits.jerk])
        problem.max_velocity, problem.max_acceleration, problem.max_jerk = rates
        ruckig.Ruckig(count).calculate(problem, motion)
        switches = np.unique(np.round([np.cumsum(profile.t) for profile in motion.profiles[0]], 9))
        switches = switches[np.diff(switches, prepend=0) > 1e-8]
        times += list(times[-1] + switches)
        knots += [*map(motion.at_time, switches[:-1]), (position, velocity, np.zeros(count))]
        if dwell and not np.any(velocity):
            times, knots = [*times, times[-1] + dwell], [*knots, knots[-1]]
    return Trajectory(robot.joint_names, np.round(times, 9), *np.array(knots, float).transpose(1, 0, 2).copy())


def stop_at(robot, trajectory, time, is_valid=lambda _: True):
    return brake(trajectory, time, robot.limits, Dynamics(robot), is_valid).trajectory


def assert_sound(robot, trajectory, time, stop):
    """It starts in the trajectory's state, keeps its path and the limits, and ends at rest."""
    knots = np.array([stop.positions, stop.velocities, stop.accelerations])
    assert knots[:, 0] == pytest.approx(np.array(trajectory.at(time)), abs=1e-12)
    assert not knots[1:, -1].any()
    assert stop.times[0] == 0
    assert np.diff(np.rint(stop.times * 1e9)).min() > 0

    limits, samples = 1.001 * np.array([robot.limits.velocity, robot.limits.acceleration, robot.limits.jerk]), []
    for k, h in enumerate(np.diff(np.round(stop.times, 9))):
        ends, times = knots[:, k : k + 2].transpose(1, 0, 2).copy(), np.linspace(0, h, 20)
        ends[:, 0] -= stop.positions[k]  # which spares a short step the rounding of large positions
        curve = BPoly.from_derivatives([0, h], ends)
        assert (np.abs([curve(times, order) for order in (1, 2, 3)]).max(axis=1) <= limits).all()
        samples += list(stop.positions[k] + curve(times))
    path = trajectory.at(np.linspace(time, time + stop.duration, 1 + int(stop.duration * 1e5))).position
    assert KDTree(path).query(samples)[0].max() < 5e-5


@pytest.mark.parametrize("jerk", [10, 100, 5000])
def test_a_cruising_joint_stops_in_close_to_the_least_time(jerk):
    robot = one_joint(velocity=2, acceleration=5, jerk=jerk)
    trajectory = quickest(robot, ([0], [0]), ([9], [0]))
    stop = stop_at(robot, trajectory, 1.5)
    assert_sound(robot, trajectory, 1.5, stop)
    least = 2 / 5 + 5 / jerk if jerk > 12.5 else 2 * np.sqrt(2 / jerk)
    assert 0.999 * least < stop.duration < 1.06 * least
    assert stop.positions[-1] - stop.positions[0] == pytest.approx([least], rel=0.06)


def test_a_slow_motion_brakes_at_the_full_limits():
    trajectory = quickest(one_joint(velocity=0.5, acceleration=0.1), ([0], [0]), ([9], [0]))
    assert stop_at(one_joint(velocity=2, acceleration=5), trajectory, 9.0).duration == pytest.approx(0.15, rel=0.05)


def test_any_instant_of_a_motion_with_a_via_point_and_a_dwell():
    robot = Robot.demo()
    a, b, c, d = 0.5 * random_postures(robot, 4)
    trajectory = quickest(robot, (a, 0 * a), (b, 0.2 * (c - a)), (c, 0 * c), (d, 0 * d), dwell=0.3)
    knots = trajectory.times[::9]
    ends = trajectory.duration - np.array([0.31, 0.3001, 0.3, 1e-7, 0, -1])
    for time in np.r_[np.linspace(0, trajectory.duration, 30), 1e-6, 1e-3, knots, knots[1:] - 1e-7, knots + 1e-7, ends]:
        stop = stop_at(robot, trajectory, time)
        assert_sound(robot, trajectory, time, stop)
        assert stop.duration < 0.6


def test_at_rest_it_holds():
    robot = one_joint(velocity=2, acceleration=5)
    trajectory = quickest(robot, ([0], [0]), ([1], [0]), ([2], [0]), dwell=1.0)
    for time, position in [(-1, 0), (0, 0), (1.5, 1), (99, 2)]:
        assert stop_at(robot, trajectory, time).positions.ravel().tolist() == [position, position]


def test_the_rest_of_the_trajectory_is_the_last_resort():
    robot = one_joint(velocity=2, acceleration=5)
    trajectory = quickest(robot, ([0], [0]), ([4], [0]))
    stop = stop_at(robot, trajectory, 1 / 3, is_valid=lambda stop: stop.duration > 2)
    assert_sound(robot, trajectory, 1 / 3, stop)
    assert (stop.duration, *stop.positions[-1]) == pytest.approx((trajectory.duration - 1 / 3, 4))
    assert stop_at(robot, trajectory, 1 / 3, is_valid=lambda _: False).duration < 0.5


@pytest.mark.parametrize("gap", [1e-9, 1e-7, 5e-6, 1e-5, 3e-5, 1e-4, 1e-3])
def test_a_stop_that_starts_just_before_a_knot(gap):
    robot = one_joint(velocity=2, acceleration=5)
    trajectory = quickest(robot, ([1], [0]), ([3], [0]))
    for time in trajectory.times[1:] - gap:
        assert_sound(robot, trajectory, time, stop_at(robot, trajectory, time))


@pytest.mark.parametrize("weak", [False, True])
def test_the_referee_finds_no_fault(shared, referee_module, weak):
    robot, referee = vendor_arm(shared, "panda"), referee_module.benchmark_panda()
    pace = replace(robot.limits, acceleration=robot.limits.acceleration / 4) if weak else robot.limits
    durations, random = [], np.random.default_rng(0)
    if weak:  # so that torque, not acceleration, holds the stop back
        referee.torque = np.array([20.0, 60, 35, 30, 4, 4, 2])
    limits = replace(robot.limits, torque=referee.torque)
    for start, goal in zip(random_postures(robot, 12, seed=1), random_postures(robot, 12, seed=2), strict=True):
        trajectory = quickest(replace(robot, limits=pace), (start, 0 * start), (goal, 0 * goal))
        if not referee.faults(trajectory):
            for time in random.uniform(0, trajectory.duration, 4):
                stop = brake(trajectory, time, limits, Dynamics(robot), lambda _: True).trajectory
                assert referee.faults(stop) == []
                durations.append(stop.duration)
    assert len(durations) >= 16
    assert np.mean(durations) < 0.25
