"""Joint goals, pose goals and via points on the demo arm, and on single joints whose optimum is known."""

import threading

import numpy as np
import oracle
import pytest
from arms import one_joint, one_joint_urdf, random_postures

from tempopt_ros import AnyOf, Box, Code, JointGoal, Payload, Planner, PlanningError, PoseGoal, Robot

ARM = Robot.demo()
HOME = ARM.home
SWING = np.eye(7)[0]


@pytest.fixture
def planner():
    return Planner(ARM, timeout=600)  # however busy the machine is


def plan_one(robot, start, goal, via=(), **keywords):
    return Planner(robot, timeout=600).plan([start], JointGoal([goal]), [JointGoal([q]) for q in via], **keywords)


def ruckig_duration(limits, start, goal, velocity=None, acceleration=None):
    ruckig = pytest.importorskip("ruckig", reason="needs Ruckig, from the dev dependencies")
    problem, motion = ruckig.InputParameter(len(start)), ruckig.Trajectory(len(start))
    problem.current_position, problem.target_position = start, goal
    if velocity is not None:
        problem.current_velocity, problem.current_acceleration = velocity, acceleration
    problem.max_velocity, problem.max_acceleration, problem.max_jerk = limits.velocity, limits.acceleration, limits.jerk
    ruckig.Ruckig(len(start)).calculate(problem, motion)
    return motion.duration


def free_pairs(planner, count, seed):
    postures, world = random_postures(planner.robot, 8 * count, seed), planner.scene.world()
    pairs = zip(postures[::2], postures[1::2], strict=True)
    return [(a, b) for a, b in pairs if world.is_clear(a, b)][:count]


def test_joint_moves_are_close_to_the_quickest_and_make_no_detours(planner):
    ratios, travels = [], []
    for start, goal in free_pairs(planner, 10, seed=0):
        trajectory = planner.plan(start, JointGoal(goal))
        motion = oracle.assert_within_limits(ARM, trajectory)
        assert (trajectory.positions[[0, -1]] == [start, goal]).all()
        ratios.append(trajectory.duration / ruckig_duration(ARM.limits, start, goal))
        travels.append(np.abs(np.diff(motion.q, axis=0)).sum() / np.abs(goal - start).sum())
    assert 0.999 <= min(ratios) <= np.mean(ratios) <= 1.03
    assert np.median(travels) <= 1.05


@pytest.mark.parametrize("size", [1e-4, 1e-3, 1e-2, 0.1])
def test_short_moves_are_close_to_the_quickest(planner, size):
    goal = HOME + size * np.array([1, -1, 0.5, 0.2, 0, -0.7, 1])
    trajectory = planner.plan(HOME, JointGoal(goal))
    oracle.assert_within_limits(ARM, trajectory)
    assert trajectory.duration <= 1.08 * ruckig_duration(ARM.limits, HOME, goal)


def test_joints_with_nowhere_to_go_stay_exactly_still(planner):
    trajectory = planner.plan(HOME, JointGoal({"joint2": HOME[1] + 0.5}))
    assert np.ptp(np.delete(trajectory.positions, 1, axis=1), axis=0).max() < 1e-15


@pytest.mark.parametrize("time_cost", [1e-3, 1e-2, 1e-1])
def test_the_duration_is_the_closed_form_optimum(time_cost):
    """Minimising c T + ½ ∫ (I a / τ)² dt over a distance d gives T = (18 (I / τ)² d² / c)^¼."""
    limit = 'lower="-10" upper="10" velocity="50" acceleration="500" jerk="1e6" effort="40"'
    inertia = '<inertial><mass value="1"/><inertia ixx="2" iyy="2" izz="2" ixy="0" ixz="0" iyz="0"/></inertial>'
    robot = Robot.from_xml(
        one_joint_urdf(limit=limit).replace('<link name="arm"/>', f'<link name="arm">{inertia}</link>')
    )
    trajectory = Planner(robot, time_cost=time_cost, timeout=600).plan([0], JointGoal([1.5]))
    assert trajectory.duration == pytest.approx((18 * (2 / 40 * 1.5) ** 2 / time_cost) ** 0.25, rel=0.01)


def test_a_lower_time_cost_is_slower_and_gentler():
    plans = [Planner(ARM, time_cost=cost, timeout=600).plan(HOME, JointGoal(HOME + 0.5)) for cost in (100, 0.01, 1e-4)]
    peaks = [np.abs(oracle.sampled(trajectory).a[:, 1]).max() for trajectory in plans]
    assert plans[0].duration < plans[1].duration < plans[2].duration
    assert peaks[0] > peaks[1] > peaks[2]


@pytest.mark.parametrize("oriented", [True, False])
def test_pose_goals_take_a_quick_posture(planner, oriented):
    ratios = []
    for start, source in free_pairs(planner, 12, seed=1):
        goal = oracle.pose_goal(ARM, source, oriented)
        trajectory = planner.plan(start, goal)
        oracle.assert_within_limits(ARM, trajectory)
        assert max(oracle.pose_miss(ARM, trajectory.positions[-1], goal)) < 1e-4
        ratios.append(trajectory.duration / ruckig_duration(ARM.limits, start, source))
    assert np.mean(ratios) <= 0.82


def test_via_points_are_met_on_the_move_and_beat_stopping(planner):
    postures = HOME + np.outer([0, 0.4, 0.8, 1.2], [1, 0.3, 0, 0.4, 0, 0, 1])
    via = [JointGoal(postures[1]), oracle.pose_goal(ARM, postures[2])]
    trajectory = planner.plan(postures[0], JointGoal(postures[3]), via)
    oracle.assert_within_limits(ARM, trajectory)
    at_via = oracle.curve(trajectory)(trajectory.via_times)
    assert np.abs(at_via[0] - postures[1]).max() < 1e-8
    assert max(oracle.pose_miss(ARM, at_via[1], via[1])) < 1e-4
    assert trajectory.duration < 1.05 * ruckig_duration(ARM.limits, postures[0], postures[3])


def test_many_via_points(planner):
    angles = np.linspace(0, 4 * np.pi, 201)[:, None]
    postures = HOME + 0.4 * np.sin(angles + np.arange(7)) - 0.4 * np.sin(np.arange(7)) * np.exp(-angles)
    trajectory = planner.plan(postures[0], JointGoal(postures[-1]), map(JointGoal, postures[1:-1]))
    oracle.assert_within_limits(ARM, trajectory)
    assert np.abs(oracle.curve(trajectory)(trajectory.via_times) - postures[1:-1]).max() < 1e-8
    assert trajectory.duration < 0.3 * 200 * ruckig_duration(ARM.limits, postures[100], postures[101])


def test_the_same_request_gives_the_same_trajectory_in_any_thread(planner):
    planner.scene.add("post", Box((0.1, 0.1, 0.6), position=(0.4, 0, 0.3)))
    plans = []

    def plan():
        plans.append(planner.plan(HOME - SWING, oracle.pose_goal(ARM, HOME + SWING)))

    plan()
    threads = [threading.Thread(target=plan) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(plans) == 4
    assert all(np.array_equal(plans[0].positions, other.positions) for other in plans)
    assert all(np.array_equal(plans[0].times, other.times) for other in plans)


@pytest.mark.parametrize("scales", [(1, 0.3), (0.3, 1), (0.05, 0.05)])
def test_scaled_limits_hold_on_the_controllers_curve(planner, scales):
    keywords = dict(zip(("velocity_scale", "acceleration_scale"), scales, strict=True))
    motion = oracle.assert_within_limits(ARM, planner.plan(HOME, JointGoal(HOME + 0.6 * SWING), **keywords), **keywords)
    assert np.abs(motion.a).max() > 0.9 * scales[1] * ARM.limits.acceleration[0]


def test_a_path_that_doubles_back_keeps_its_limits():
    robot = one_joint(1, 0.2)
    trajectory = plan_one(robot, 0, 0, via=[1])
    assert oracle.assert_within_limits(robot, trajectory).q.max() >= 1 - 1e-6
    assert 7.6 <= trajectory.duration <= 9.2  # two moves from rest to rest take 8.94 s


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-8, 1e-4])
@pytest.mark.parametrize("as_goal", [JointGoal, lambda q: oracle.pose_goal(ARM, q)])
def test_via_points_that_coincide_cost_no_time(planner, gap, as_goal):
    corner, goal = HOME + 0.3 * SWING, JointGoal(HOME + np.array([0.3, 0.3, 0, 0, 0, 0, 0]))
    once = planner.plan(HOME, goal, [as_goal(corner)])
    twice = planner.plan(HOME, goal, [JointGoal(HOME + gap), as_goal(corner), as_goal(corner - gap), goal])
    oracle.assert_within_limits(ARM, twice)
    assert twice.duration == pytest.approx(once.duration, rel=0.01)
    assert twice.via_times[0] == 0
    assert twice.via_times[1] == twice.via_times[2]
    assert twice.via_times[3] == twice.duration


@pytest.mark.parametrize("gap", [2e-4, 1e-3, 1e-2])
def test_via_points_that_are_close_break_no_limit(planner, gap):
    corner = HOME + 0.3 * SWING
    trajectory = planner.plan(HOME, JointGoal(corner + 0.3), [JointGoal(corner), JointGoal(corner - gap)])
    oracle.assert_within_limits(ARM, trajectory)
    assert not trajectory.notes


@pytest.mark.parametrize("gap", [0, 1e-8, 4e-5])
def test_a_goal_at_the_start_is_a_valid_hold(planner, gap):
    for goal in JointGoal(HOME + gap), oracle.pose_goal(ARM, HOME + gap):
        trajectory = planner.plan(HOME, goal)
        oracle.assert_within_limits(ARM, trajectory)
        assert 0.01 <= trajectory.duration <= 0.1


def test_jerk_is_limited_throughout():
    robot = one_joint(1, 2, 10)
    trajectory = plan_one(robot, 0, 1)
    oracle.assert_within_limits(robot, trajectory)
    assert not trajectory.accelerations[0].any()
    assert 1.7 <= trajectory.duration <= 1.7 * 1.03


def test_a_start_velocity_is_kept_unless_it_is_noise():
    robot = one_joint(1, 1)
    trajectory = plan_one(robot, 0, -0.2, start_velocity=[0.5])
    assert trajectory.velocities[0] == 0.5
    assert oracle.assert_within_limits(robot, trajectory).q.max() >= 0.125
    assert plan_one(robot, 0, -0.2, start_velocity=[1e-4]).duration == plan_one(robot, 0, -0.2).duration
    assert oracle.assert_within_limits(robot, plan_one(robot, 0, 0, start_velocity=[1.0])).q.max() >= 0.5


@pytest.mark.parametrize("scale", [1, 0.3])
def test_replanning_from_any_instant_of_a_motion(planner, scale):
    (start, first), (_, second) = free_pairs(planner, 2, seed=2)
    old, ratios = planner.plan(start, JointGoal(first)), []
    for time in np.linspace(0.02, 0.98, 15) * old.duration:
        q, v, a = old.at(time)
        new = planner.plan(q, JointGoal(second), start_velocity=v, start_acceleration=a, velocity_scale=scale)
        motion = oracle.assert_within_limits(ARM, new)
        assert np.array_equal(new.at(0), (q, v, a))
        assert (np.abs(motion.v[motion.t > new.duration / 2]) / ARM.limits.velocity).max() <= 1.001 * scale
        ratios.append(new.duration / ruckig_duration(ARM.limits, q, second, v, a))
    assert scale < 1 or np.mean(ratios) <= 1.04


def test_a_continuous_joint_takes_the_short_way():
    robot = Robot.from_xml(one_joint_urdf("continuous", 'velocity="1" effort="0"'))
    for start, goal in (7.0, 0.8), (3.1, -3.1):
        assert plan_one(robot, start, goal).positions[[0, -1], 0] == pytest.approx([start, start + 0.083], abs=1e-3)


def test_a_start_a_hair_past_a_limit_only_moves_inward(planner):
    start = np.r_[ARM.limits.upper[0] + 1e-4, HOME[1:]]
    trajectory = planner.plan(start, JointGoal(HOME))
    assert oracle.assert_within_limits(ARM, trajectory).q[:, 0].max() <= start[0] + 1e-9
    with pytest.raises(PlanningError, match=r"joint1 at .* 0\.2001 past its limit") as refusal:
        planner.plan(start + 0.2 * SWING, JointGoal(HOME))
    assert refusal.value.code == Code.INVALID_START


def test_the_floor_is_kept_only_if_there_is_one():
    low = PoseGoal((0.45, 0, -0.1))
    assert Planner(ARM, timeout=600).plan(HOME, low).duration > 0
    with pytest.raises(PlanningError, match="floor"):
        Planner(ARM, floor=0, timeout=600).plan(HOME, low)


@pytest.mark.parametrize(
    ("make", "code", "cause"),
    [
        (lambda: {"start": [np.nan] * 7}, Code.INVALID_START, "must be finite"),
        (lambda: {"start": [0, 0]}, Code.INVALID_START, "must be 7 numbers, not 2"),
        (lambda: {"start_velocity": [99] * 7}, Code.INVALID_START, r"velocity of joint\d is 99"),
        (lambda: {"goal": JointGoal([0] * 6)}, Code.INVALID_GOAL, "must be 7 numbers, not 6"),
        (lambda: {"goal": JointGoal({"joint9": 0})}, Code.INVALID_GOAL, "unknown joint 'joint9'"),
        (lambda: {"goal": JointGoal({"joint2": 9})}, Code.INVALID_GOAL, "joint2 at 9, which is .* past its limit"),
        (lambda: {"goal": PoseGoal((0.4, 0, 0.4), (0, 0, 0, 0))}, Code.INVALID_GOAL, "zero quaternion"),
        (lambda: {"goal": PoseGoal((0.4, np.inf, 0.4))}, Code.INVALID_GOAL, "must be finite"),
        (lambda: {"goal": PoseGoal((0.4, 0, 0.4), frame="map")}, Code.UNKNOWN_FRAME, "'map'"),
        (lambda: {"goal": PoseGoal((3, 0, 0.4))}, Code.UNREACHABLE, r"no nearer than 2\.1"),
        (lambda: {"goal": PoseGoal((1e300, 0, 0))}, Code.UNREACHABLE, "out of reach"),
        (lambda: {"goal": AnyOf([PoseGoal((3, 0, 0)), PoseGoal((4, 0, 0))])}, Code.UNREACHABLE, "none of 2"),
        (lambda: {"goal": [0] * 7}, Code.INVALID_GOAL, "must be a JointGoal"),
        (lambda: {"via": JointGoal(HOME)}, Code.INVALID_GOAL, "must be a list"),
        (lambda: {"via": [PoseGoal((0, 0, 3))]}, Code.UNREACHABLE, "via point 1"),
        (lambda: {"via": [JointGoal(HOME)] * 2001}, Code.INVALID_REQUEST, "the most is 2000"),
        (lambda: {"velocity_scale": 0}, Code.INVALID_REQUEST, "velocity_scale must be a number from 0.001 to 1"),
        (lambda: {"velocty_scale": 1}, Code.INVALID_REQUEST, "did you mean 'velocity_scale'"),
        (lambda: {"duration": 10**400}, Code.INVALID_REQUEST, "duration must be a number"),
        (lambda: {"goal": JointGoal(HOME, stop="no")}, Code.INVALID_GOAL, "stop must be True or False"),
        (lambda: {"cancel": True}, Code.INVALID_REQUEST, "must be a threading.Event"),
        (lambda: {"payload": 3}, Code.INVALID_REQUEST, "must be a Payload"),
        (lambda: {"payload": Payload(-1)}, Code.INVALID_REQUEST, "0 to 100000 kg"),
    ],
)
def test_bad_input_is_refused_with_its_cause(planner, make, code, cause):
    with pytest.raises(PlanningError, match=cause) as refusal:
        planner.plan(**{"start": HOME, "goal": JointGoal(HOME + SWING), **make()})
    assert refusal.value.code == code
    assert planner.plan(HOME, JointGoal(HOME + SWING)).duration > 0


def test_text_is_not_taken_for_a_time(planner):
    with pytest.raises(PlanningError, match="must be a number"):
        planner.plan(HOME, JointGoal(HOME)).at("1")


def test_a_cancelled_request_is_preempted(planner):
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(PlanningError) as refusal:
        planner.plan(HOME, JointGoal(HOME + SWING), cancel=cancel)
    assert refusal.value.code == Code.PREEMPTED
