"""Control over time and task: deadlines, tolerances, alternatives, tool limits, payloads and explanations."""

import re
from dataclasses import replace

import numpy as np
import oracle
import pytest
from arms import one_joint, vendor_arm
from tasks import assert_does_task, random_task

from tempopt_ros import AnyOf, Box, Code, JointGoal, Payload, Planner, PlanningError, PoseGoal, Robot, Sphere

ARM = Robot.demo()
HOME, SWING = ARM.home, np.eye(7)[0]
HERE = oracle.pose_goal(ARM, HOME)
JOINT = one_joint(1, 2)


@pytest.fixture
def planner():
    return Planner(ARM, timeout=600)


@pytest.fixture
def joint():
    return Planner(JOINT, timeout=600)


def moved(*offset, **keywords):
    return replace(HERE, position=HERE.position + offset, **keywords)


def plan_and_check(planner, start, goals, **options):
    trajectory = planner.plan(start, goals[-1], goals[:-1], **options)
    assert_does_task(planner.robot, trajectory, start, goals, options)
    assert not trajectory.notes
    return trajectory


def test_a_fixed_duration_is_met_or_refused_with_one_that_works(joint):
    assert plan_and_check(joint, [0], [JointGoal([1])], duration=4).duration == 4
    with pytest.raises(PlanningError, match="a duration of 1 s is too short") as refusal:
        joint.plan([0], JointGoal([1]), duration=1)
    shortest = float(re.search(r"shortest found is ([\d.]+) s", str(refusal.value))[1])
    assert refusal.value.code == Code.TOO_LITTLE_TIME
    assert 1.5 <= shortest <= 1.6
    assert plan_and_check(joint, [0], [JointGoal([1])], duration=shortest).duration == shortest


@pytest.mark.parametrize("duration", [4, 60, 3600])
def test_spare_time_goes_into_gentle_motion(joint, duration):
    motion = oracle.sampled(joint.plan([0], JointGoal([1]), duration=duration), period=duration / 1000)
    assert motion.v.min() >= -1e-9
    assert motion.v.max() <= 1.9 / duration  # the minimum-jerk motion peaks at 1.875
    assert np.abs(motion.a).max() <= 7 / duration**2  # and at 5.77


def test_fixed_and_free_times_mix_without_stopping(joint):
    trajectory = plan_and_check(joint, [0], [JointGoal([0.5], time=1), JointGoal([1.0]), JointGoal([1.5], time=4)])
    assert trajectory.via_times[0] == 1
    assert trajectory.at(trajectory.via_times).velocity.min() > 0.1


def test_a_window_is_entered_as_soon_as_it_opens(joint):
    assert plan_and_check(joint, [0], [JointGoal([1], time=(3, 9))]).duration == pytest.approx(3, abs=0.02)
    assert plan_and_check(joint, [0], [JointGoal([1], time=(1, 9))]).duration < 1.6


def test_a_window_may_be_open_at_one_end(joint):
    assert joint.plan([0], JointGoal([1], time=(3, None))).duration == pytest.approx(3, abs=0.02)
    assert joint.plan([0], JointGoal([1], time=(None, 3))).duration < 1.6


@pytest.mark.parametrize("duration", [3, 30])
def test_a_moving_start_with_time_to_spare_does_not_coast_past_the_goal(joint, duration):
    trajectory = joint.plan([0], JointGoal([0.6]), start_velocity=[0.8], duration=duration)
    assert trajectory.duration == duration
    assert oracle.assert_within_limits(JOINT, trajectory).q.max() < 0.61


def test_the_duration_of_the_quickest_motion_can_be_asked_for(planner):
    for goal in map(JointGoal, HOME + np.random.default_rng(0).uniform(-0.8, 0.5, (20, 7))):
        plan_and_check(planner, HOME, [goal], duration=planner.plan(HOME, goal).duration + 1e-6)


def test_spare_time_does_not_buy_a_worse_posture(planner):
    planner.scene.add("wall", Box((0.3, 0.01, 0.3), position=(0.45, 0, 0.25)))
    start, goal = HOME + 0.7 * SWING, oracle.pose_goal(ARM, HOME - 0.7 * SWING)
    quick, slow = (planner.plan(start, goal, duration=duration).positions for duration in (None, 10))
    assert np.abs(np.diff(slow, axis=0)).sum() < 1.1 * np.abs(np.diff(quick, axis=0)).sum()


def test_a_start_that_cannot_keep_a_limit_is_named_as_the_cause(planner):
    for start, keywords, cause in [
        (HOME + 2.9 * SWING, {}, "braking at once from the start has joint1 at 3.1"),
        (HOME, {"start_acceleration": 10 * SWING, "start_velocity": 2.3 * SWING}, "joint1 speeds up too hard"),
        (HOME, {"max_tool_speed": 0.1}, "the tool starts at 0.77"),
    ]:
        with pytest.raises(PlanningError, match=cause):
            planner.plan(start, JointGoal(HOME), **{"start_velocity": 2 * SWING, **keywords})


def test_a_line_works_with_continuous_joints():
    text = ARM.urdf.replace('name="joint7" type="revolute"', 'name="joint7" type="continuous"')
    robot = Robot.from_xml(text, "tool")
    assert robot.limits.continuous[6]
    plan_and_check(Planner(robot, timeout=600), HOME, [moved(0, 0.1, 0, line=True)])


def test_a_noisy_recording_is_retimed_as_quickly_as_a_clean_one(planner):
    clean = HOME + np.outer(np.linspace(0, 0.8, 500), SWING)
    noisy = clean + np.random.default_rng(0).normal(0, 1e-3, clean.shape)
    trajectory = planner.retime(noisy)
    assert oracle.distances_from_path(oracle.sampled(trajectory).q, noisy).max() <= 0.01
    assert trajectory.duration < 1.1 * planner.retime(clean).duration
    with pytest.raises(PlanningError, match="straight segments to stay within a deviation"):
        planner.retime(HOME + np.random.default_rng(0).normal(0, 0.02, (21_000, 7)))


def test_a_via_point_that_cannot_be_on_time_is_named(joint):
    with pytest.raises(PlanningError, match=r"via point 1 cannot be reached by 0.5 s: the shortest found is 1\.2"):
        joint.plan([0], JointGoal([2]), [JointGoal([1], time=0.5)])
    with pytest.raises(PlanningError, match="the goal is due by 2 s, but the goals before it take until 3 s"):
        joint.plan([0], JointGoal([2], time=2), [JointGoal([1], time=3)])


def test_via_points_are_passed_unless_asked_to_stop(joint):
    passing = plan_and_check(joint, [0], [JointGoal([1]), JointGoal([2])])
    stopping = plan_and_check(joint, [0], [JointGoal([1], stop=True), JointGoal([2])])
    dwelling = plan_and_check(joint, [0], [JointGoal([1], dwell=0.5), JointGoal([2], dwell=0.25)])
    assert passing.at(passing.via_times[0]).velocity > 0.99
    assert 2.5 <= passing.duration < 2.6 < 3 <= stopping.duration
    assert dwelling.duration == pytest.approx(stopping.duration + 0.75, abs=0.01)


def test_waiting_where_the_arm_already_is(joint):
    assert plan_and_check(joint, [0], [JointGoal([0], time=2)]).duration == 2
    assert plan_and_check(joint, [0], [JointGoal([0], dwell=1), JointGoal([1], time=3)]).via_times == (0,)
    plan_and_check(joint, [0], [JointGoal([1], time=2), JointGoal([1], time=3), JointGoal([0])])


def test_a_via_tolerance_cuts_a_corner_and_never_costs_time(planner):
    def durations(via, goal):
        return [
            plan_and_check(planner, HOME, [replace(via, position_tolerance=each), goal]).duration for each in (0, 0.02)
        ]

    exact, loose = durations(moved(0, 0.2, 0), moved(-0.2, 0.2, 0))
    assert loose < 0.98 * exact
    for via, goal in np.random.default_rng(0).uniform(-0.15, 0.15, (8, 2, 3)):
        exact, loose = durations(moved(*via), moved(*goal))
        assert loose <= 1.01 * exact


def test_a_free_spin_is_not_turned_for(planner):
    twisted = oracle.pose_goal(ARM, HOME + np.array([0.1, 0, 0, 0, 0, 0, 2.5]))
    held, free = (plan_and_check(planner, HOME, [replace(twisted, free_spin=spin)]) for spin in (False, True))
    assert free.duration < 0.5 * held.duration


def test_the_quickest_alternative_is_taken(planner):
    goals = [moved(0, 0.4, 0), PoseGoal((5, 0, 0)), moved(0, -0.1, 0), JointGoal(HOME + SWING)]
    trajectory = plan_and_check(planner, HOME, [AnyOf(goals)])
    assert trajectory.choice == 2
    planner.scene.add("ball", Sphere(0.03, position=goals[2].position - (0, 0, -0.08)))
    assert planner.plan(HOME - 0.9 * SWING, AnyOf(goals)).choice != 2


@pytest.mark.parametrize("speed", [0.05, 0.25, 0.6])
def test_a_tool_speed_is_reached_and_never_exceeded(planner, speed):
    trajectory = plan_and_check(planner, HOME, [JointGoal(HOME + SWING)], max_tool_speed=speed)
    assert 0.97 * speed < oracle.tool_speeds(ARM, oracle.sampled(trajectory)).max() <= speed
    assert trajectory.explanation[0].limit == "tool_speed"


def test_a_line_slows_down_for_the_joints(planner):
    trajectory = plan_and_check(planner, HOME, [moved(0, -0.3, 0, line=True)], max_tool_speed=2)
    motion = oracle.sampled(trajectory)
    assert oracle.tool_speeds(ARM, motion).max() < 1.9
    assert oracle.tilts(ARM, motion).max() < 0.02


def test_a_line_turns_the_tool_evenly(planner):
    goal = oracle.pose_goal(ARM, HOME + np.array([0.5, 0.2, 0, 0, 0.4, 0.3, 1]), line=True)
    postures = oracle.sampled(plan_and_check(planner, HOME, [goal]), period=0.02).q
    misses = np.array([oracle.pose_miss(ARM, posture, goal) for posture in postures])
    assert np.abs(np.diff(misses / misses[0])).max() < 0.02
    plan_and_check(planner, HOME, [oracle.pose_goal(ARM, HOME + np.eye(7)[6], line=True)])


def test_a_line_that_leaves_the_workspace_says_where(planner):
    with pytest.raises(
        PlanningError, match=r"leaves the workspace, as joint6 reaches its limit, at \(0\.[5-8]\d+, -?0\.000, 0\.442\)"
    ) as refusal:
        planner.plan(HOME, moved(1, 0, 0, line=True))
    assert refusal.value.code == Code.UNREACHABLE


def test_a_line_through_an_obstacle_is_refused(planner):
    planner.scene.add("fence", Box((0.2, 0.01, 0.2), position=moved(0, 0.15, -0.08).position))
    with pytest.raises(PlanningError, match="fence") as refusal:
        planner.plan(HOME, moved(0, 0.3, 0, line=True))
    assert refusal.value.code == Code.COLLISION


def test_the_tool_stays_upright_round_an_obstacle(planner):
    planner.scene.add("post", Box((0.1, 0.1, 0.5), position=(0.4, 0, 0.25)))
    plan_and_check(planner, HOME - 0.8 * SWING, [JointGoal(HOME + 0.8 * SWING)], max_tilt=0.1)
    with pytest.raises(PlanningError, match=r"tilts the tool by 0\.5 rad, past max_tilt 0\.1"):
        planner.plan(HOME - SWING, JointGoal(HOME - SWING + 0.5 * np.eye(7)[5]), max_tilt=0.1)


def test_the_ur5e_keeps_a_tool_speed_a_line_and_a_tilt(shared):
    planner, start = Planner(vendor_arm(shared, "ur5e"), timeout=600), np.array([0, -1.571, 1.571, -1.571, -1.571, 0])
    pan, here = np.eye(6)[0], oracle.pose_goal(planner.robot, start)
    assert plan_and_check(planner, start, [JointGoal(start + pan)], max_tool_speed=0.25).duration >= 1.95
    plan_and_check(planner, start, [replace(here, position=here.position - (0, 0.3, 0), line=True)], max_tool_speed=2)
    planner.scene.add("post", Box((0.1, 0.1, 0.6), position=(0.5, 0.13, 0.3)))
    plan_and_check(planner, start - 0.8 * pan, [JointGoal(start + 0.8 * pan)], max_tilt=0.1)


def test_a_payload_slows_the_arm_until_it_cannot_be_held(planner):
    goal, heavy = JointGoal(HOME + np.array([0, 0.7, 0, -0.9, 0, 0.2, 0])), Payload(9.5, (0, 0, 0.05))
    light, loaded = (plan_and_check(planner, HOME, [goal], payload=payload) for payload in (None, heavy))
    assert loaded.duration > 1.02 * light.duration
    assert (np.abs(oracle.torques(ARM, oracle.sampled(loaded), heavy)) / ARM.limits.torque).max() > 0.97
    assert "torque" in [limit.limit for limit in loaded.explanation]
    with pytest.raises(PlanningError, match=r"joint\d cannot hold the arm and its payload at the start"):
        planner.plan(HOME, goal, payload=Payload(50))
    planner.scene.attach("weight", shape=Sphere(0.01, position=(0, 0, 0.05), mass=9.5))
    assert planner.plan(HOME, goal).duration == pytest.approx(loaded.duration, rel=0.01)


@pytest.mark.parametrize("vias", [0, 1, 2])
def test_the_predicted_saving_is_what_planning_again_saves(planner, vias):
    errors = []
    for postures in HOME + np.random.default_rng(0).uniform(-0.8, 0.5, (20, 1 + vias, 7)):
        *via, goal = map(JointGoal, postures)
        trajectory = planner.plan(HOME, goal, via)
        kind, joint, saving = trajectory.explanation[0]
        more = getattr(ARM.limits, kind) * np.where(np.array(ARM.joint_names) == joint, 1.1, 1)
        stronger = Planner(replace(ARM, limits=replace(ARM.limits, **{kind: more})), timeout=600)
        if trajectory.sure_saving:
            errors.append(abs(saving / (trajectory.duration - stronger.plan(HOME, goal, via).duration) - 1))
    assert len(errors) >= 10 and np.mean(np.array(errors) <= 0.25) >= 0.8, errors


def test_a_saving_is_not_sure_where_two_joints_tie(planner):
    """Two joints that speed up alike go almost equally far, too short a way to cruise."""
    assert (ARM.limits.rates[1:, 0] == ARM.limits.rates[1:, 2]).all()
    for share, is_sure in ((0.98, False), (0.3, True)):
        step = np.array([0.2, 0, -0.2 * share, 0, 0, 0, 0])
        motion = planner.plan(HOME, [JointGoal(HOME + step), JointGoal(HOME + 2 * step)])
        assert motion.explanation and motion.sure_saving is is_sure


@pytest.mark.parametrize("deviation", [0.002, 0.05])
@pytest.mark.parametrize("shape", ["sparse", "dense", "doubling back", "repeated"])
def test_a_retimed_path_keeps_its_deviation_and_limits(planner, shape, deviation):
    angles = np.linspace(0, 2 * np.pi, 1000)[:, None]
    path = (
        HOME
        + {
            "sparse": np.random.default_rng(0).uniform(-0.6, 0.5, (5, 7)),
            "dense": 0.5 * np.sin(angles + np.arange(7)),
            "doubling back": np.outer([0, 0.8, 0.2, 1], SWING),
            "repeated": np.outer([0, 0, 0.5, 0.5, 0.5 + 1e-9, 1, 1], SWING + 0.3),
        }[shape]
    )
    trajectory = planner.retime(path, deviation)
    motion = oracle.assert_within_limits(ARM, trajectory)
    assert not trajectory.notes
    assert (trajectory.positions[[0, -1]] == path[[0, -1]]).all()
    assert oracle.distances_from_path(motion.q[::5], path).max() <= deviation
    assert oracle.distances_from_path(path[:: 1 + len(path) // 50], motion.q).max() <= 1.5 * deviation
    if shape == "doubling back":
        assert np.abs(np.diff(motion.q[:, 0])).sum() >= 2.2 - 4 * deviation


def test_retiming_takes_the_options_of_a_plan_and_refuses_bad_paths(planner):
    path = HOME + np.outer([0, 0.5, 1], SWING) + np.outer([0, 0.3, 0], np.eye(7)[1])
    assert planner.retime(path, duration=5).duration == 5
    assert planner.retime([HOME]).duration < 0.1
    assert oracle.tool_speeds(ARM, oracle.sampled(planner.retime(path, max_tool_speed=0.3))).max() <= 0.3
    for keywords, cause in [
        ({"path": path, "duration": 0.1}, "the shortest found is"),
        ({"path": path, "deviation": 0}, "deviation must be from"),
        ({"path": path[:, :3]}, "n x 7 numbers"),
        ({"path": [HOME, HOME + 9, HOME]}, "point 2 of the path has joint"),
    ]:
        with pytest.raises(PlanningError, match=cause):
            planner.retime(**keywords)
    planner.scene.add("ball", Sphere(0.05, position=ARM.pose(path[1])[:3, 3]))
    with pytest.raises(PlanningError, match="ball"):
        planner.retime(path)


@pytest.mark.parametrize("arm", ["demo", "panda"])
def test_random_mixes_of_features_are_solved_and_right(request, arm):
    robot = ARM if arm == "demo" else vendor_arm(request.getfixturevalue("shared"), arm)
    referee = arm == "panda" and request.getfixturevalue("referee_module").benchmark_panda()
    planner, count, refused = Planner(robot, timeout=600), 50, 0
    for seed in range(count):
        start, goals, options = random_task(planner, seed)
        try:
            trajectory = planner.plan(start, goals[-1], goals[:-1], **options)
        except PlanningError:
            refused += 1
            continue
        assert_does_task(robot, trajectory, start, goals, options)
        balls = [
            {"type": "sphere", "radius": ball.radius, "position": ball.position, "quaternion_xyzw": ball.orientation}
            for ball in planner.scene.objects.values()
        ]
        assert not referee or referee.faults(trajectory, balls) == []
    assert refused <= 0.02 * count
