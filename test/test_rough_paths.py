"""Recorded paths, whose noise is near the deviation or past it."""

import threading

import numpy as np
import oracle
import pytest
import yaml
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter
from scipy.spatial import KDTree
from short_arms import short_arm

from tempopt_ros import Code, Planner, PlanningError, Robot
from tempopt_ros.planning import strategy
from tempopt_ros.planning.search import given_paths
from tempopt_ros.planning.solve import rounding
from tempopt_ros.robot.robot import DEMO
from tempopt_ros.verify.violation import Check, Violation

ARMS = {"demo": Robot.demo, "five": lambda: short_arm("five")}
DEVIATION = 0.01


def recording(robot, count, noise, memory=0.0):
    """A smooth path, and the same with noise of which the share `memory` lasts from one point to the next."""
    random, joints = np.random.default_rng(count), len(robot.home)
    spline = CubicSpline(np.linspace(0, 1, 4), random.uniform(-0.3, 0.3, (4, joints)))
    clean = robot.home + spline(np.linspace(0, 1, count))
    return clean, clean + lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(0, noise, clean.shape), axis=0)


def assert_follows(robot, trajectory, path):
    motion = oracle.assert_within_limits(robot, trajectory)
    assert trajectory.positions[[0, -1]] == pytest.approx(path[[0, -1]], abs=1e-12)
    assert oracle.distances_from_path(motion.q[:: len(motion.q) // 300], path).max() <= DEVIATION
    assert KDTree(motion.q).query(path)[0].max() <= 1.02 * DEVIATION  # the motion is only sampled


@pytest.mark.parametrize(("noise", "memory"), [(0.0015, 0.0), (0.0025, 0.9)])
@pytest.mark.parametrize("name", ARMS)
def test_noise_within_the_deviation_costs_little_time(name, noise, memory):
    robot = ARMS[name]()
    planner, (clean, noisy) = Planner(robot, timeout=600), recording(robot, 1000, noise, memory)
    trajectory = planner.retime(noisy, DEVIATION)
    assert_follows(robot, trajectory, noisy)
    assert trajectory.duration < 1.2 * planner.retime(clean, DEVIATION).duration
    assert not trajectory.notes


@pytest.mark.parametrize(("count", "noise"), [(2500, 0.004), (500, 0.008)])
@pytest.mark.parametrize("name", ARMS)
def test_a_rougher_path_has_its_corners_rounded(name, count, noise):
    robot = ARMS[name]()
    _, noisy = recording(robot, count, noise)
    trajectory = Planner(robot, timeout=600).retime(noisy, DEVIATION)
    assert_follows(robot, trajectory, noisy)
    assert "only rounded" in trajectory.notes[0]


def test_a_rough_path_takes_the_options_of_a_plan():
    robot = Robot.demo()
    planner, (_, noisy) = Planner(robot, timeout=600), recording(robot, 400, 0.006)
    slow = planner.retime(noisy, velocity_scale=0.2, acceleration_scale=0.5, max_tool_speed=0.05)
    motion = oracle.assert_within_limits(robot, slow, velocity_scale=0.2, acceleration_scale=0.5)
    assert np.linalg.norm(np.diff(oracle.tool_poses(robot, motion.q[::20])[0], axis=0), axis=1).max() <= 0.05 * 0.02
    assert planner.retime(noisy, duration=100).duration == pytest.approx(100)
    with pytest.raises(PlanningError, match="the shortest found is") as refusal:
        planner.retime(noisy, duration=1)
    assert refusal.value.code == Code.TOO_LITTLE_TIME


def test_rounding_can_be_cancelled(monkeypatch):
    robot, cancel, strays = Robot.demo(), threading.Event(), rounding._Spline.strays
    monkeypatch.setattr(rounding._Spline, "strays", lambda *arguments: cancel.set() or strays(*arguments))
    with pytest.raises(PlanningError) as refusal:
        Planner(robot, timeout=600).retime(recording(robot, 400, 0.006)[1], cancel=cancel)
    assert refusal.value.code == Code.PREEMPTED


def test_a_path_that_is_too_rough_to_follow_more_closely_after_contact_is_not_called_invalid(monkeypatch):
    robot = Robot.demo()
    _, noisy = recording(robot, 2000, 0.003)
    monkeypatch.setattr(given_paths, "MAX_LINES", 1000)
    monkeypatch.setattr(strategy, "rounded", lambda *_: Violation(Check.CONTACT, "the tool touches a wall"))
    trajectory = Planner(robot, timeout=600).retime(noisy, DEVIATION)
    assert_follows(robot, trajectory, noisy)
    assert "the tool touches a wall" in trajectory.notes[0]


@pytest.mark.parametrize("ramp", [2e-3, 1e-5])
def test_a_higher_jerk_limit_makes_a_rounded_motion_no_slower_and_no_larger(tmp_path, ramp):
    limits = yaml.safe_load((DEMO / "joint_limits.yaml").read_text())
    for joint in limits["joint_limits"].values():
        joint.update(has_jerk_limits=True, max_jerk=joint["max_acceleration"] / ramp)
    (tmp_path / "limits.yaml").write_text(yaml.safe_dump(limits))
    robot = Robot.from_urdf(DEMO / "arm.urdf", "tool", DEMO / "arm.srdf", tmp_path / "limits.yaml")
    _, noisy = recording(robot, 300, 0.008)
    sharp, usual = (Planner(each, timeout=600).retime(noisy, DEVIATION) for each in (robot, Robot.demo()))
    assert_follows(robot, sharp, noisy)
    assert "only rounded" in sharp.notes[0]
    assert sharp.duration < 1.05 * usual.duration
    assert len(sharp.times) < 2 * len(usual.times)
