"""A lagging arm and a moving target: the command runs ahead, so that the real tool is on it."""

from dataclasses import replace

import numpy as np
import pytest
from belts import BELT, PART, ROBOT, on_belt
from real_arms import FRANKA_GAINS, commands, corners, lagging

from tempopt_ros import Box, JointGoal, Pick, Place, Planner, PlanningError, PoseGoal, Sphere, Tracking
from tempopt_ros.files.trajectories import read_trajectory, write_trajectory
from tempopt_ros.model.splicing import section

HOME, LAG = ROBOT.home, 0.05


def planner_for(lag=LAG, **keywords):
    return Planner(ROBOT, tracking=Tracking(lag, **keywords), timeout=60, seeds=1)


def cell(lag=LAG, **keywords):
    planner = planner_for(lag, **keywords)
    planner.scene.add("belt", Box((0.2, 3.0, 0.02), position=(PART[0], 0, PART[2] - 0.04)))
    planner.scene.add("part", Box((0.04, 0.04, 0.05), position=PART), velocity=BELT)
    return planner


def real_miss(goal, motion, begin, end, lags=LAG):
    """The furthest that a simulated tool is from the target between two times."""
    times, postures = commands(motion)
    rows = np.flatnonzero((begin <= times) & (times <= end + 1e-3))[::5]
    tool = np.array([ROBOT.pose(posture)[:3, 3] for posture in lagging(postures, lags)[rows]])
    return np.linalg.norm(tool - goal.position - np.outer(motion.start_time + times[rows], goal.velocity), axis=1).max()


def test_the_real_tool_follows_the_target():
    motion = planner_for().plan(HOME, goal := on_belt(dwell=0.6), start_time=0.4)
    met = motion.visits[0].time
    assert (motion.start_time, motion.lead) == (0.4, LAG)
    assert real_miss(goal, motion, met + 0.3, met + 0.6) < 1e-3


@pytest.mark.parametrize(("lag", "time"), [(0.01, None), (LAG, None), (LAG, 1.6)])
def test_the_real_tool_is_on_the_part_for_the_whole_grip(tmp_path, lag, time):
    planner, grasp = cell(lag), on_belt(time=time)
    motion = planner.plan(HOME, Pick("part", [grasp], dwell=0.2))
    gripped = motion.events[0].time
    assert gripped == motion.visits[1].time == pytest.approx(time or gripped, abs=1e-5)
    assert real_miss(grasp, motion, gripped, gripped + 0.2, lag) < 1e-3
    for name in "pick.csv", "pick.json":
        write_trajectory(motion, tmp_path / name)
        planner.verify(stored := read_trajectory(tmp_path / name))
        assert stored.lead == lag
    planner.scene.apply(stored)
    assert planner.scene.attached["part"].shape.position == pytest.approx(np.zeros(3), abs=1e-3)


def test_a_pick_is_refused_for_an_arm_with_another_lag():
    planner, pick = cell(), Pick("part", [on_belt()], dwell=0.1)
    perfect = planner.with_tracking(None)
    for planned, running in (planner, perfect), (perfect, planner):
        with pytest.raises(PlanningError, match="part"):
            running.verify(planned.plan(HOME, pick))


def test_a_part_is_left_on_its_moving_place():
    planner, slot = cell(), PoseGoal((0.0, 0.45, 0.25), velocity=(0.1, 0, 0))
    planner.scene.apply(planner.plan(HOME, [Pick("part", [on_belt()]), Place("part", [slot])]))
    assert planner.scene.moving["part"].at(10.0).position == pytest.approx((1.0, 0.45, 0.25), abs=1e-3)


def test_the_real_arm_is_checked_at_the_true_time():
    """A ball crosses where the real hand is, a lead before the command is judged there."""
    planner = planner_for(0.1, spread=0.05)
    motion = planner.plan(HOME, on_belt(dwell=1.0))
    time = motion.visits[0].time + 0.8
    hand = ROBOT.pose(motion.expected(time))[:3, 3] - (0, 0, -0.08)
    planner.scene.add("ball", Sphere(0.01, position=hand), velocity=(20, 0, 0), time=time)
    with pytest.raises(PlanningError, match="ball"):
        planner.verify(motion)
    assert section(motion, 0.1, 0.5).lead == planner.stop(motion, 0.3).lead == 0.1


@pytest.mark.parametrize("dwell", [0.0, 0.4])
def test_an_accuracy_holds_for_every_lag_within_the_spread(dwell):
    motion = planner_for(spread=0.05).plan(HOME, goal := on_belt(dwell=dwell, accuracy=0.002))
    met = motion.visits[0].time
    for factors in corners(np.random.default_rng(0), 6, len(HOME), 0.05):
        assert real_miss(goal, motion, met, met + dwell, LAG * factors) < goal.accuracy


def test_an_accuracy_with_gains_or_with_no_tracking():
    goal = on_belt(dwell=0.2, accuracy=0.005)
    for planner in planner_for(0.0, **FRANKA_GAINS), Planner(ROBOT):
        motion = planner.plan(HOME, goal)
        times = motion.visits[0].time + np.linspace(0, 0.2, 5)
        tool = [ROBOT.pose(posture)[:3, 3] for posture in motion.expected(times)]
        assert np.abs(tool - PART - np.outer(times, BELT)).max() < goal.accuracy


def test_refusals():
    with pytest.raises(PlanningError, match="smaller spread or a slower target"):
        planner_for().plan(HOME, on_belt(accuracy=0.001))
    (unequal := cell([0.15] + [0.02] * 6)).scene.remove("belt")
    with pytest.raises(PlanningError, match="lag unequally"):
        unequal.plan(HOME, Pick("part", [on_belt()]))


def test_the_latest_start_is_that_of_the_command():
    planner, goal = planner_for(0.2), on_belt()
    with pytest.raises(PlanningError, match="latest start_time") as refusal:
        planner.plan(HOME, goal, start_time=9.0)
    assert planner.plan(HOME, goal, start_time=float(str(refusal.value).split()[-2])).lead == 0.2


def test_the_lead_goes_by_the_joints_that_are_known():
    tracking = Tracking([0.02, 0.02, 0.02, 0.05, 0.05, 0.05, 0.05])
    assert tracking.lead == 0.05
    assert replace(tracking, spread=[0.25] * 3 + [0.6] * 4).lead == 0.02


def test_contact_at_the_true_start_is_refused_though_it_is_over_within_the_lead():
    planner = planner_for(0.1)
    planner.scene.add("ball", Sphere(0.03, position=ROBOT.pose(HOME)[:3, 3] + (0, 0, 0.05)), velocity=(5, 0, 0))
    with pytest.raises(PlanningError, match=r"at the start, .* ball at 0\.000 s"):
        planner.plan(HOME, on_belt())


@pytest.mark.parametrize(("lag", "dwell"), [(0.0, 0.2), (LAG, 0.0), (LAG, 0.2)])
def test_a_meeting_that_is_due_too_soon_is_refused_with_a_time_that_works(lag, dwell):
    planner, goal = planner_for(lag), on_belt(time=0.3, dwell=dwell, accuracy=0.01)
    home = JointGoal(HOME, time=2.5)
    with pytest.raises(PlanningError, match=r"step 1 cannot be reached by 0\.3 s: the shortest found") as refusal:
        planner.plan(HOME, [goal, home])
    time = float(str(refusal.value).split()[-2])
    assert planner.plan(HOME, [replace(goal, time=time), home]).visits[0].time == pytest.approx(time)
