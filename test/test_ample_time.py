"""A motion with quick and very slow parts neither fails nor wanders."""

import numpy as np
import oracle
import pytest
from arms import PAN

from tempopt_ros import JointGoal, Planner, Robot, Shift

ARM = Robot.demo()
HOME = ARM.home


@pytest.fixture
def planner():
    return Planner(ARM, timeout=600)


def travel_of(trajectory):
    """Of each joint, in a motion that keeps the limits and is no fallback."""
    assert not trajectory.notes
    Planner(ARM).verify(trajectory)
    times = np.linspace(trajectory.times[:-1], trajectory.times[1:], 20).T.ravel()
    return np.abs(np.diff(oracle.curve(trajectory)(times), axis=0)).sum(axis=0)


@pytest.mark.parametrize("duration", [8, 120, 3000])
@pytest.mark.parametrize("goals", [1, 3])
def test_a_moving_start_goes_little_further_than_it_must(planner, duration, goals):
    random = np.random.default_rng([duration, goals])
    for _ in range(6):
        velocity, postures = random.uniform(-1, 1, 7), HOME + random.uniform(-0.4, 0.4, (goals, 7))
        steps = [JointGoal(posture) for posture in postures]
        quick, slow = (planner.plan(HOME, steps, start_velocity=velocity, duration=each) for each in (None, duration))
        assert slow.duration == duration
        assert travel_of(slow).sum() < 1.5 * travel_of(quick).sum()


@pytest.mark.parametrize("times", [(0.6, 100, 200), (100, 100.6, 200), (100, 200, 200.6)])
def test_a_quick_leg_does_not_fling_the_arm_through_its_slow_neighbours(planner, times):
    goals = [JointGoal({"joint1": 0.5 * number}, time=time) for number, time in enumerate(times, 1)]
    motion = planner.plan(HOME, goals)
    assert (*motion.via_times, motion.duration) == pytest.approx(times, abs=1e-6)
    assert travel_of(motion)[0] < 1.6


def test_a_start_along_a_slow_line_keeps_to_it(planner):
    quick = planner.plan(HOME, Shift((0, 0.2, 0)))
    q, v, a = quick.at(quick.duration / 3)
    goal = oracle.pose_goal(ARM, quick.positions[-1], line=True)
    slow = planner.plan(q, goal, start_velocity=v, start_acceleration=a, duration=90)
    assert slow.duration == 90
    assert travel_of(slow).sum() < 1.2 * travel_of(quick).sum()


@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(1.3, 1.6, 1.6), (60, 60.3, 60.3), (1.3, None, 1.6), (1.3, (0.2, None), 1.6), (None, 3, 3), (None, (3, 9), 3)],
)
def test_a_goal_at_which_the_arm_dwells_is_met_at_the_end_of_the_dwell(planner, first, second, expected, goes_on):
    there = HOME + 0.3 * PAN
    goals = [JointGoal(there, time=first, dwell=0.3), JointGoal(there, time=second), JointGoal(HOME)]
    goals = goals if goes_on else goals[:-1]
    trajectory = planner.plan(HOME, goals[-1], goals[:-1])
    begin, end = [*trajectory.via_times, trajectory.duration][:2]
    assert (begin, end) == pytest.approx((expected - 0.3, expected), abs=1e-3)
    assert np.abs(oracle.sampled(trajectory, begin, end).q - there).max() < 1e-9
    assert np.diff(trajectory.times).min() > 1e-3
    assert not trajectory.notes


def test_a_long_sequence_keeps_the_dwells_of_its_repeated_goals(planner):
    postures = HOME + np.random.default_rng(0).uniform(-0.3, 0.3, (30, 7))
    goals = [JointGoal(posture, dwell=dwell) for posture in postures for dwell in (0.3, 0.2)]
    trajectory = planner.plan(HOME, goals[-1], goals[:-1])
    curve = oracle.curve(trajectory)
    for posture, begin, second in zip(postures, trajectory.via_times[::2], trajectory.via_times[1::2], strict=False):
        assert second == pytest.approx(begin + 0.3)
        assert np.abs(curve(np.linspace(begin, begin + 0.5, 9)) - posture).max() < 1e-9
