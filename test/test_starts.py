"""Starts that are past a limit, or have no room to spare, or far more time than they need."""

import numpy as np
import oracle
import pytest
from arms import PAN, one_joint, one_joint_urdf
from scipy.optimize import linprog

from tempopt_ros import Code, Hold, JointGoal, Planner, PlanningError, PoseGoal, Robot, Shift, Trajectory
from tempopt_ros.model.splicing import remainder
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.speed_changes import turning_points

ARM = Robot.demo()
HOME, LIMITS = ARM.home, ARM.limits


@pytest.fixture
def planner():
    return Planner(ARM, timeout=600)


def past(excess):
    """The home posture with the first joint that far past its upper limit."""
    return np.r_[LIMITS.upper[0] + excess, HOME[1:]]


def least_reach(velocity, acceleration, most, jerk, step=1e-3, count=400):
    """How far a joint must go on: a linear program in its jerk in each millisecond, and that distance."""
    t = np.maximum(np.arange(count + 1)[:, None] - np.arange(count + 1), 0) * step
    by_q, by_a, t = -np.diff(t**3 / 6), -np.diff(t), t[:, 0]
    rows = np.block([[by_q, -np.ones((count + 1, 1))], [-by_a, np.zeros((count + 1, 1))]])
    room = np.r_[-t * (velocity + t * acceleration / 2), np.full(count + 1, most + acceleration)]
    return linprog(np.eye(count + 1)[-1], rows, room, bounds=[(-jerk, jerk)] * count + [(0, None)]).fun


@pytest.mark.parametrize("state", [(1, 0), (0.02, 0), (1.5, 8), (0.5, -9), (-0.05, 9), (-0.5, 3), (0, 0)])
def test_the_turning_point_is_that_of_a_linear_program(state):
    turns = turning_points(State(*np.array([0, *state], float)[:, None]), one_joint(3, 10, 200).limits)
    assert turns[1, 0] == pytest.approx(least_reach(*state, 10, 200), abs=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_rates_past_their_limits_grow_no_more_than_they_must_and_end_promptly(planner, seed):
    random, scale = np.random.default_rng(seed), (1, 1, 0.3)[seed % 3]
    a = random.uniform(-1.1, 1.1, 7) * LIMITS.acceleration * (seed % 2)
    gained = a * np.abs(a) / (2 * LIMITS.jerk)
    v = np.append(1.06, random.uniform(-1.1, 1.1, 6)) * LIMITS.velocity
    v -= gained * (gained * v > 0)
    forced = np.maximum(np.abs(v), np.abs(v + gained))
    goal = oracle.pose_goal(ARM, HOME + 0.3) if seed % 4 else JointGoal(HOME + PAN)
    trajectory = planner.plan(HOME, goal, start_velocity=v, start_acceleration=a, velocity_scale=scale)
    motion = oracle.sampled(trajectory, period=2e-4)
    assert (np.abs(motion.v) <= 1.0002 * np.maximum(forced, LIMITS.velocity)).all()
    assert (np.abs(motion.a) <= 1.0002 * np.maximum(np.abs(a), LIMITS.acceleration)).all()
    assert (np.abs(motion.j) <= 1.001 * LIMITS.jerk).all()
    is_over = (np.abs(motion.v) > 1.001 * LIMITS.velocity) | (np.abs(motion.a) > 1.001 * LIMITS.acceleration)
    assert motion.t[is_over.any(axis=1)].max() < 0.09
    assert (np.abs(motion.v[motion.t > 0.4]) <= 1.001 * scale * LIMITS.velocity).all()
    assert "joint1 to 2.332 rad/s, past its velocity limit of 2.2 rad/s" in trajectory.notes[0]
    for time in 0, 0.01, 0.03:
        planner.verify(remainder(trajectory, time))


@pytest.mark.parametrize("room", [1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize("acceleration", [1, 5, 10])
def test_a_start_that_only_just_keeps_the_speed_limit_is_planned(room, acceleration):
    robot = one_joint(2, 10, 50)
    start = {"start_velocity": [2 - acceleration**2 / 100 - room], "start_acceleration": [acceleration]}
    for goal in -0.5, 3:
        trajectory = Planner(robot, timeout=600).plan([0], JointGoal([goal]), **start)
        oracle.assert_within_limits(robot, trajectory)
        assert not trajectory.notes


@pytest.mark.parametrize("room", [1e-2, 1e-4, 2e-6, -0.005])
@pytest.mark.parametrize("state", [(2, 0), (0.3, 6), (1, -9.9), (0.05, 0)])
def test_a_start_that_only_just_stops_at_its_limit_is_planned(planner, state, room):
    start = past(-least_reach(*state, 10, 300) - room)
    velocity = state[0] * PAN + 0.5 * (1 - PAN)
    trajectory = planner.plan(start, JointGoal(HOME), start_velocity=velocity, start_acceleration=state[1] * PAN)
    if room > 0:
        oracle.assert_within_limits(ARM, trajectory)
    assert oracle.sampled(trajectory).q[:, 0].max() <= LIMITS.upper[0] + max(-room, 0) + 1e-5
    assert bool(trajectory.notes) == (room < 0)
    planner.verify(trajectory)


@pytest.mark.parametrize("excess", [1e-5, 0.004, 0.03, 0.1])
@pytest.mark.parametrize(
    "make",
    [
        lambda start: {"goal": JointGoal(HOME)},
        lambda start: {"goal": JointGoal({"joint2": 0.3}), "duration": 10},
        lambda start: {"goal": oracle.pose_goal(ARM, start + 0.2 * (1 - PAN)), "acceleration_scale": 0.5},
        lambda start: {"goal": JointGoal(HOME), "start_velocity": 0.2 * (1 - 2 * PAN)},
    ],
)
def test_a_start_past_its_range_is_brought_back_at_once(planner, excess, make):
    request = make(start := past(excess))
    trajectory = planner.plan(start, **request)
    motion = oracle.assert_within_limits(ARM, trajectory, acceleration_scale=request.get("acceleration_scale", 1))
    outside = motion.q[:, 0] > LIMITS.upper[0] + 1e-7
    assert motion.t[outside].max() < 0.02 + 1.2 * excess**0.5
    assert (motion.v[outside, 0] <= 1e-9).all()
    assert trajectory.notes == (
        f"joint1 starts {excess:g} rad past its limit of 2.96 rad, and is brought back at once",
    )
    planner.verify(trajectory)


@pytest.mark.parametrize(
    "keywords",
    [
        {"goal": JointGoal({"joint2": 0.3}), "constraints": [Hold(["joint1"])]},
        {"goal": JointGoal(HOME), "via": [JointGoal(past(0.005) + 0.2 * (1 - PAN))]},
    ],
)
def test_a_joint_may_stay_a_hair_past_its_limit_but_no_further_out(planner, keywords):
    trajectory = planner.plan(past(0.005), **keywords)
    oracle.assert_within_limits(ARM, trajectory)
    assert "goes no further" in trajectory.notes[0]
    with pytest.raises(PlanningError, match=r"joint1 starts 0\.05 rad past .* must come back at once") as refusal:
        planner.plan(past(0.05), **keywords)
    assert refusal.value.code == Code.INVALID_START


def test_a_line_may_begin_a_hair_past_a_limit(planner):
    oracle.assert_within_limits(ARM, planner.plan(past(0.005), Shift((0, 0, 0.05))))


def test_a_start_past_a_limit_is_not_blamed_for_a_bad_goal(planner):
    with pytest.raises(PlanningError, match=r"^the goal at .* is out of reach"):
        planner.plan(past(0.05), PoseGoal((3, 0, 0)))


@pytest.mark.parametrize(
    ("start", "keywords", "cause"),
    [
        (past(0.11), {}, r"0\.11 past its limit of 2\.96 rad"),
        (HOME, {"start_velocity": 2.5 * PAN}, r"joint1 is 2\.5 rad/s, more than 10% past its limit of 2\.2 rad/s"),
        (HOME, {"start_acceleration": -12 * PAN}, r"joint1 is -12 rad/s², more than 10% past"),
        (HOME, {"start_velocity": 2.3 * PAN, "start_acceleration": 10 * PAN}, r"must reach 2\.4667 rad/s"),
        (past(-0.03), {"start_velocity": PAN}, r"braking at once from the start has joint1 at 2\.996"),
    ],
)
def test_a_start_that_is_further_out_is_refused(planner, start, keywords, cause):
    with pytest.raises(PlanningError, match=cause) as refusal:
        planner.plan(start, JointGoal(HOME), **keywords)
    assert refusal.value.code == Code.INVALID_START


def of_one_joint(*knots):
    """From rows of a time, a position and a velocity."""
    times, q, v = np.array(knots, float).T
    return Trajectory(("j",), times, q[:, None], v[:, None], np.zeros((len(times), 1)))


@pytest.mark.parametrize(
    ("knots", "fault"),
    [
        ([(0, 0, 1.05), (0.05, 0.05, 0.95), (1.05, 0.525, 0)], None),
        ([(0, 0, 1.05), (0.5, 0.525, 1.05), (1.5, 1.05, 0)], "velocity of j is 1.05 at 0.0"),  # it lasts
        ([(0, 0, 1.02), (0.03, 0.0309, 1.04), (1.03, 0.55, 0)], "past its limit of 1.02"),  # it grows
        ([(0, 0, 1.2), (0.15, 0.15, 0.8), (1.15, 0.55, 0)], "velocity of j is 1.2"),
        ([(0, 10.05, 0), (1, 9.9, 0)], None),
        ([(0, 10.05, 0), (1, 10.06, 0), (2, 9.9, 0)], "position of j"),
        ([(0, 10.05, 0), (1, 9.9, 0), (2, 10.04, 0)], "position of j"),
        ([(0, 9.99, 0.2), (0.2, 10.01, 0), (1, 9.9, 0)], "position of j"),  # it could have stopped inside
    ],
)
def test_the_verifier_allows_only_what_the_start_forces(knots, fault):
    planner = Planner(one_joint(1, 10, 400))
    if fault is None:
        planner.verify(of_one_joint(*knots))
    else:
        with pytest.raises(PlanningError, match=fault):
            planner.verify(of_one_joint(*knots))


@pytest.mark.parametrize("room", [0.02, 0.004, 0.001])
@pytest.mark.parametrize("goal", [-0.05, 1.5])
def test_a_start_that_only_just_keeps_the_speed_limit_loses_no_time(room, goal):
    ruckig = pytest.importorskip("ruckig")
    request, quickest, velocity = ruckig.InputParameter(1), ruckig.Trajectory(1), 1.5 - 9**2 / (2 * 120) - room
    request.current_velocity, request.current_acceleration, request.target_position = [velocity], [9], [goal]
    request.max_velocity, request.max_acceleration, request.max_jerk = [1.5], [12], [120]
    ruckig.Ruckig(1).calculate(request, quickest)
    planner = Planner(one_joint(1.5, 12, 120), timeout=600)
    found = planner.plan([0], JointGoal([goal]), start_velocity=[velocity], start_acceleration=[9])
    assert quickest.duration <= found.duration < 1.04 * quickest.duration


@pytest.mark.parametrize("way", [1, -1])
def test_the_note_names_the_limit_that_is_passed_and_not_the_nearer_one(way):
    limit = 'lower="-0.05" upper="0.05" velocity="2" acceleration="10" jerk="1000" effort="0"'
    planner = Planner(Robot.from_xml(one_joint_urdf(limit=limit)), timeout=600)
    trajectory = planner.plan([-0.03 * way], JointGoal([0]), start_velocity=[1.25 * way])
    assert (way * oracle.sampled(trajectory).q).max() > 0.05
    assert f"past its limit of {0.05 * way} rad" in trajectory.notes[0]
