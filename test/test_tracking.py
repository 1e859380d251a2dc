"""Plans for an arm that follows imperfectly, judged on simulations of it."""

import numpy as np
import oracle
import pytest
import real_arms
from arms import PAN
from contacts import Judge
from real_arms import FRANKA_GAINS
from twins import HANDS, READY, twins

from tempopt_ros import (
    AllOf,
    Box,
    Code,
    Follow,
    JointGoal,
    Pick,
    Place,
    Planner,
    PlanningError,
    PoseGoal,
    Robot,
    Shift,
    Tracking,
)
from tempopt_ros.planning.solve import optimiser
from tempopt_ros.verify.violation import Check, Violation

ARM = Robot.demo()
TIP = ARM.pose(ARM.home)[:3, 3]
DOWN = (0, 1, 0, 0)
ACCURACIES = 0.02, 0.008, 0.003, 0.001, 0.0005


def planner_with(robot=ARM, **tracking):
    return Planner(robot, tracking=Tracking(**tracking) if tracking else None, timeout=600)


def rollouts(trajectory, lag, count=8):
    """The times, and the postures of arms at the ends of the spread."""
    times, positions = real_arms.commands(trajectory, 6 * lag)
    factors = real_arms.corners(np.random.default_rng(0), count, positions.shape[1], 0.25)
    return times, [real_arms.lagging(positions, lag * each) for each in [0.75, 1.25, *factors]]


def touches(planner, trajectory, lag):
    judge = Judge(planner.scene)
    return any(judge.first_touch(real[::4]) is not None for real in rollouts(trajectory, lag)[1])


def misses(postures, position, robot=ARM):
    return np.linalg.norm(oracle.tool_poses(robot, postures)[0] - position, axis=1)


def round_a_post(planner, **options):
    planner.scene.add("post", Box((0.05, 0.05, 0.3), position=TIP - (0, 0, 0.1)))
    return planner.plan(ARM.home - 0.6 * PAN, JointGoal(ARM.home + 0.6 * PAN), **options)


def test_in_free_space_tracking_costs_no_time():
    goal = JointGoal(ARM.home + PAN)
    assert planner_with(lag=0.1).plan(ARM.home, goal).duration == planner_with().plan(ARM.home, goal).duration


@pytest.mark.parametrize("velocity", [None, 0.8 * PAN])
def test_the_real_arm_clears_what_it_would_have_touched(velocity):
    unaware, aware = planner_with(), planner_with(lag=0.15)
    hasty, careful = (round_a_post(planner, start_velocity=velocity) for planner in (unaware, aware))
    assert velocity is not None or touches(unaware, hasty, 0.15)
    assert not touches(aware, careful, 0.15)
    assert careful.duration < 1.3 * hasty.duration
    oracle.assert_within_limits(ARM, careful)


def test_a_torque_controlled_arm_does_not_overshoot_into_a_wall():
    pytest.importorskip("mujoco")
    gains = {name: np.divide(each, 3) for name, each in FRANKA_GAINS.items()}
    arm, touched = real_arms.TorqueArm(ARM.urdf, ARM.joint_names), []
    for planner in planner_with(), planner_with(**gains):
        planner.scene.add("wall", Box((0.2, 0.02, 0.3), position=np.add(TIP, (0, 0.2, 0))))
        judge = Judge(planner.scene)
        turns = np.linspace(0, 0.5, 501)[:, None] * PAN
        goal = ARM.home + turns[judge.first_touch(ARM.home + turns)] - 0.012 * PAN
        _, positions = real_arms.commands(planner.plan(ARM.home - PAN, JointGoal(goal)), 1.0)
        touched.append(judge.first_touch(arm.follow(positions, *gains.values(), 1.1, sags=False)[::4]) is not None)
    assert touched == [True, False]


@pytest.mark.parametrize("passes", [False, True])
def test_each_accuracy_is_met_and_a_finer_one_takes_longer(passes):
    planner, durations, causes = planner_with(lag=0.05), [], set()
    target = np.add(TIP, (0.1, 0.2, -0.1))
    for accuracy in ACCURACIES:
        steps = [PoseGoal(target, accuracy=accuracy), *[JointGoal(ARM.home + 1.2 * PAN)] * passes]
        trajectory = planner.plan(ARM.home, steps)
        times, arms = rollouts(trajectory, 0.05)
        when = np.abs(times - trajectory.via_times[0]) < 0.2 if passes else times >= trajectory.duration
        judged = min if passes else max
        assert max(judged(misses(real[when], target)) for real in arms) < accuracy
        durations.append(trajectory.duration)
        causes |= {limit.limit for limit in trajectory.explanation}
    assert (np.diff(durations) > 0).all()
    assert ("accuracy" if passes else "settling") in causes


def test_a_goal_with_a_time_has_settled_by_then():
    target = np.add(TIP, (0.1, 0.2, -0.1))
    steps = [PoseGoal(target, accuracy=0.001, stop=True, time=1.2), JointGoal(ARM.home, time=2.2)]
    trajectory = planner_with(lag=0.08).plan(ARM.home, steps)
    assert (*trajectory.via_times, trajectory.duration) == pytest.approx((1.2, 2.2), abs=1e-6)
    assert max(misses(real[1200], target)[0] for real in rollouts(trajectory, 0.08)[1]) < 0.001


def test_an_accuracy_that_cannot_be_had_is_refused():
    with pytest.raises(PlanningError, match=r"accuracy of 1 mm, but the tracking's noise") as refusal:
        planner_with(noise=0.002).plan(ARM.home, PoseGoal(TIP + 0.1, accuracy=0.001))
    assert refusal.value.code == Code.INVALID_GOAL
    with pytest.raises(PlanningError, match="pose 2 has an accuracy"):
        planner_with(lag=0.03).plan(ARM.home, Follow([PoseGoal(TIP), PoseGoal(TIP + 0.1, accuracy=0.001)]))
    with pytest.raises(PlanningError, match="accuracy must be"):
        PoseGoal(TIP, accuracy=0)


@pytest.mark.parametrize("tracking", [{"lag": 0.05}, FRANKA_GAINS])
def test_the_arm_has_settled_for_each_grip_and_release(tracking):
    planner = planner_with(**tracking)
    planner.scene.add("part", Box((0.03, 0.03, 0.04), position=(0.45, -0.2, 0.2), mass=2.0))
    steps = [
        Pick("part", [PoseGoal((0.45, -0.2, 0.21), DOWN)]),
        Place("part", [PoseGoal((0.4, 0.3, 0.2), (0, 0, 0, 1))]),
    ]
    trajectory = planner.plan(ARM.home, [*steps, JointGoal(ARM.home)])
    planner.verify(trajectory)
    times = np.array([event.time for event in trajectory.events])
    assert (np.abs(trajectory.expected(times) - trajectory.at(times).position) + trajectory.margin(times)).max() < 1e-3
    for real in rollouts(trajectory, tracking["lag"])[1] if "lag" in tracking else ():
        assert real[np.rint(1000 * times).astype(int)] == pytest.approx(trajectory.at(times).position, abs=1e-3)
    assert not trajectory.notes


def test_a_peg_goes_in_untouched():
    durations = []
    for planner in planner_with(), planner_with(lag=0.03):
        goal = real_arms.peg_and_hole(planner.scene, (0.5, 0.15, 0.2), room=0.0005)
        trajectory = planner.plan(
            ARM.home, [PoseGoal(np.add(goal, (0, 0, 0.05)), DOWN), PoseGoal(goal, DOWN, line=True)]
        )
        assert touches(planner, trajectory, 0.03) == (planner.options.tracking is None)
        durations.append(trajectory.duration)
    assert durations[1] < durations[0] + 1.0
    assert not trajectory.notes


def test_a_retimed_path_slows_where_it_is_tight():
    planner = planner_with(lag=0.1)
    path = round_a_post(planner_with()).positions[::3]
    planner.scene.add("post", Box((0.05, 0.05, 0.3), position=TIP - (0, 0, 0.1)))
    assert not touches(planner, planner.retime(path, 0.003), 0.1)


def test_a_path_is_followed_at_its_speed():
    poses = [PoseGoal(TIP + 0.08 * np.array([np.cos(turn), np.sin(turn), 0]), DOWN) for turn in np.linspace(0, 3, 12)]
    steps = [Follow(poses, speed=0.2), PoseGoal(poses[-1].position, DOWN, accuracy=0.0005), Shift((0, 0, 0.05))]
    trajectory = planner_with(lag=0.05).plan(ARM.home, steps)
    arrival = round(1000 * trajectory.via_times[1])
    assert max(misses(real[arrival], poses[-1].position)[0] for real in rollouts(trajectory, 0.05)[1]) < 0.0005


def test_a_refusal_names_what_the_real_arm_has_no_room_for():
    planner = planner_with(lag=0.05)
    planner.scene.add("table", Box((0.5, 0.8, 0.1), position=(0.55, 0, 0.05)))
    first, last = ((0.5, y, 0.1115) for y in (-0.2, 0.2))  # the fingers are about 1 mm above the table
    (start, *_) = planner.ik(PoseGoal((0.5, -0.2, 0.25), DOWN))
    with pytest.raises(PlanningError, match="step 2 cannot be reached by 2 s"):
        planner.plan(start, [PoseGoal(first, DOWN, time=1.0), PoseGoal(last, DOWN, line=True, time=2.0)])
    with pytest.raises(PlanningError, match=r"with its tracking error, .* touches table .* the best possible"):
        planner.plan(start, Follow([PoseGoal(first, DOWN), PoseGoal(last, DOWN)], speed=0.6))


def test_the_dwell_of_a_release_is_planned_as_it_is_verified():
    planner = Planner(ARM, tracking=Tracking(lag=0.03), padding=0.03, timeout=600)
    planner.scene.add("bench", Box((0.3, 0.3, 0.05), position=(0.3, -0.42, 0.025)))
    planner.scene.add("part", Box((0.04, 0.04, 0.08), position=(0.55, 0.2, 0.19), mass=0.8))
    pick = Pick("part", [PoseGoal((0.55, 0.2, 0.215), DOWN)], dwell=0.2)
    place = Place("part", [PoseGoal((0.25, -0.48, 0.09), (0, 0, 0, 1))], dwell=0.2)
    planner.verify(planner.plan(ARM.home, [pick, place]))


def test_two_arms_each_meet_their_accuracy():
    robot = twins(group="arms")
    start = np.tile(READY, 2)
    targets = [robot.pose(start + 0.2, hand)[:3, 3] for hand in HANDS]
    goals = [PoseGoal(target, link=hand, accuracy=0.001) for target, hand in zip(targets, HANDS, strict=True)]
    trajectory = planner_with(robot, lag=0.05).plan(start, AllOf(goals))
    times, arms = rollouts(trajectory, 0.05)
    for target, hand in zip(targets, HANDS, strict=True):
        reached = [robot.pose(real[times.searchsorted(trajectory.duration)], hand)[:3, 3] for real in arms]
        assert np.linalg.norm(reached - target, axis=1).max() < 0.001


def test_the_fallback_is_slowed_until_the_real_arm_is_clear(monkeypatch):
    monkeypatch.setattr(optimiser, "check_request", lambda *_: Violation(Check.JOINT_LIMITS, "it failed"))
    planner = planner_with(lag=0.3)
    trajectory = round_a_post(planner)
    assert "stops at each corner" in trajectory.notes[0]
    assert not touches(planner, trajectory, 0.3)


def test_a_torque_controlled_arm_passes_accurately_without_the_fallback():
    pytest.importorskip("mujoco")
    target = ARM.pose(ARM.home + 0.1)[:3, 3]
    trajectory = planner_with(**FRANKA_GAINS).plan(ARM.home, [PoseGoal(target, accuracy=0.002), JointGoal(ARM.home)])
    _, positions = real_arms.commands(trajectory)
    real = real_arms.TorqueArm(ARM.urdf, ARM.joint_names).follow(positions, *FRANKA_GAINS.values(), 1.2, sags=False)
    assert misses(real, target).min() < 0.002
    assert trajectory.duration < 1.5 and not trajectory.notes


def test_gains_that_never_settle_are_refused():
    with pytest.raises(PlanningError, match="takes over 10 s"):
        planner_with(stiffness=1e-3, damping=1e9).plan(ARM.home, JointGoal(ARM.home + PAN))


def test_the_explanation_prices_the_margins():
    planner = Planner(ARM, tracking=Tracking(lag=0.2), padding=0.02, timeout=600)
    planner.scene.add("post", Box((0.05, 0.05, 1.0), position=TIP))
    trajectory = planner.plan(ARM.home - 0.45 * PAN, JointGoal(ARM.home + 0.45 * PAN))
    assert {"tracking", "padding"} <= {limit.limit for limit in trajectory.explanation}
