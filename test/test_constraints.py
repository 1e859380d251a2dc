"""Constraints and settings, on a whole motion and on the way to one goal, judged by the independent oracle."""

from dataclasses import replace

import constrained
import numpy as np
import oracle
import pinocchio as pin
import pytest

from tempopt_ros import (
    AnyOf,
    Box,
    Code,
    Constraint,
    Cost,
    Cylinder,
    Hold,
    Inside,
    JointGoal,
    LookAt,
    Plane,
    Planner,
    PlanningError,
    PoseGoal,
    Robot,
    Sphere,
    Upright,
)

ARM = Robot.demo()
HOME, SWING = ARM.home, np.eye(7)[0]
HERE = oracle.pose_goal(ARM, HOME)
FAR = HOME + np.array([1.2, 0.3, -0.4, -0.3, 0.5, 0.2, 1])


@pytest.fixture
def planner():
    return Planner(ARM, timeout=30)


def moved(*offset, **keywords):
    return replace(HERE, position=HERE.position + offset, **keywords)


def parts(trajectory):
    """Samples of the way to each goal."""
    assert not trajectory.notes
    oracle.assert_within_limits(ARM, trajectory)
    times = [0.0, *trajectory.via_times, trajectory.duration]
    return [oracle.sampled(trajectory, times[i], times[i + 1], 2e-3) for i in range(len(times) - 1)]


def link_poses(postures, link):
    data, frame, poses = ARM.model.createData(), ARM.model.getFrameId(link, pin.BODY), []
    for posture in postures:
        pin.framesForwardKinematics(ARM.model, data, posture)
        poses.append(data.oMf[frame].homogeneous)
    return np.array(poses)


@pytest.mark.parametrize("kind", constrained.KINDS)
def test_feasible_requests_among_obstacles_are_solved_and_right(planner, kind):
    for seed in range(8):
        request = constrained.random_request(ARM, kind, seed)
        constrained.set_scene(planner, request)
        trajectory = planner.plan(request.start, request.goal, constraints=[request.constraint])
        (motion,) = parts(trajectory)
        assert request.holds(motion.q)
        planner.verify(trajectory)


def test_a_slow_insertion_leaves_the_approach_quick(planner):
    above, inserted = moved(0, 0.2, 0), moved(0, 0.2, -0.05, line=True)
    quick = planner.plan(FAR, above)
    trajectory = planner.plan(FAR, replace(inserted, max_tool_speed=0.02), [above])
    approach, insertion = parts(trajectory)
    assert 0.019 < oracle.tool_speeds(ARM, insertion).max() <= 0.02
    assert oracle.tool_speeds(ARM, approach).max() > 0.3
    assert trajectory.duration < 1.05 * (quick.duration + 0.05 / 0.02)
    assert trajectory.explanation[0].limit == "tool_speed"


@pytest.mark.parametrize("slow", range(3))
@pytest.mark.parametrize("scales", [(0.1, 1), (1, 0.05), (0.2, 0.2)])
def test_a_goals_scales_hold_on_the_way_to_it_alone(planner, slow, scales):
    keywords = dict(zip(("velocity_scale", "acceleration_scale"), scales, strict=True))
    goals = [JointGoal(HOME + 0.8 * i * SWING, **(keywords if i == slow else {})) for i in range(3)]
    for i, motion in enumerate(parts(planner.plan(HOME - 0.8 * SWING, goals[-1], goals[:-1]))):
        used = np.abs([motion.v, motion.a, motion.j])[:, 1:-1, 0].max(axis=1) / ARM.limits.rates[:, 0]
        assert (used <= 1.001 * np.array(scales)[[0, 1, 1]]).all() == (i == slow)


def test_a_goal_cannot_loosen_the_request(planner):
    goal = JointGoal(HOME + SWING, velocity_scale=0.9, max_tool_speed=5)
    trajectory = planner.plan(HOME, goal, velocity_scale=0.2, max_tool_speed=0.1)
    assert oracle.tool_speeds(ARM, oracle.assert_within_limits(ARM, trajectory, velocity_scale=0.2)).max() <= 0.1


def test_upright_on_a_goal_is_measured_from_the_goal_before(planner):
    tilted = HOME + np.array([-0.8, 0, 0, 0, 0.6, -0.5, 0])
    goal = PoseGoal(moved(0, 0.3, 0).position, constraints=[Upright(0.02)])
    first, second = parts(planner.plan(HOME, goal, [oracle.pose_goal(ARM, tilted, position_tolerance=0.02)]))
    assert oracle.tilts(ARM, second).max() <= 0.02
    assert oracle.tilts(ARM, first).max() > 0.5


@pytest.mark.parametrize(("link", "axis"), [("tool", (1, 0, 0)), ("link5", (0, 3, 4))])
def test_upright_takes_any_axis_of_any_link(planner, link, axis):
    (motion,) = parts(planner.plan(HOME, PoseGoal((0.2, 0.35, 0.5)), constraints=[Upright(0.05, axis, link)]))
    directions = link_poses(motion.q, link)[:, :3, :3] @ axis / np.linalg.norm(axis)
    assert np.arccos((directions @ directions[0]).clip(-1, 1)).max() <= 0.05


def test_the_posture_before_a_segment_is_chosen_to_keep_its_constraints(planner):
    point = np.array([0.6, -0.3, 0.1])
    goal = PoseGoal((0.3, 0.2, 0.5), constraints=[LookAt(point, 0.05)])
    _, watching = parts(planner.plan(HOME, goal, [PoseGoal((0.3, -0.2, 0.5))]))
    positions, rotations = oracle.tool_poses(ARM, watching.q)
    sight = (point - positions) / np.linalg.norm(point - positions, axis=1, keepdims=True)
    assert np.arccos((sight * rotations[:, :, 2]).sum(axis=1)).max() <= 0.05


def test_a_tolerance_is_used_to_keep_a_constraint(planner):
    tipped = oracle.pose_goal(ARM, HOME + np.array([0.5, 0, 0, 0, 0, -0.3, 0]), orientation_tolerance=0.28)
    (motion,) = parts(planner.plan(HOME, tipped, constraints=[Upright(0.1)]))
    assert oracle.tilts(ARM, motion).max() <= 0.1
    assert oracle.pose_miss(ARM, motion.q[-1], tipped)[1] <= 0.28


def test_the_way_round_an_obstacle_keeps_the_constraint_where_the_quickest_way_would_not(planner):
    """The wall can be passed over or on its near side, and the constraint forbids going over."""
    planner.scene.add("wall", Box((0.5, 0.02, 0.42), position=(0.58, 0, 0.21)))
    start = planner.plan(HOME - 0.9 * SWING, PoseGoal((0.4, -0.4, 0.3), HERE.orientation)).positions[-1]
    goal, ceiling = PoseGoal((0.4, 0.4, 0.3), HERE.orientation), Plane(position=(0, 0, 0.35))
    heights = [
        oracle.tool_poses(ARM, parts(planner.plan(start, goal, constraints=each))[0].q)[0][:, 2].max()
        for each in ([], [Inside(ceiling), Upright(0.3)])
    ]
    assert heights[1] <= 0.35 < heights[0]


def test_a_motion_may_start_and_end_near_the_edge_of_a_constraint(planner):
    ceiling = Inside(Plane(position=HERE.position + np.array([0, 0, 2e-4])))
    (motion,) = parts(planner.plan(HOME, moved(-0.1, 0.3, 0), constraints=[ceiling]))
    assert oracle.tool_poses(ARM, motion.q)[0][:, 2].max() <= HERE.position[2] + 2e-4


def test_held_joints_keep_still_on_their_segment_only(planner):
    goal = moved(-0.1, -0.2, 0.05, orientation=None, constraints=[Hold(["joint1", "joint7"])])
    before, held, after = parts(planner.plan(FAR, JointGoal(FAR), [JointGoal(HOME), goal]))
    assert np.ptp(held.q[:, [0, 6]], axis=0).max() < 1e-9
    assert min(np.ptp(before.q[:, 0]), np.ptp(after.q[:, 0])) > 1
    nearly = JointGoal(HOME + 0.5 * SWING + 1e-4)
    assert planner.plan(HOME, nearly, constraints=[Hold("joint2")]).positions[-1, 1] == HOME[1]


@pytest.mark.parametrize("seed", range(5))
def test_a_pose_before_a_held_joint_is_met_where_the_goal_has_that_joint(planner, seed):
    random = np.random.default_rng(seed)
    via, goal = HOME + random.uniform(-0.6, 0.6, (2, 7))
    goal[2] = via[2]
    _, held = parts(planner.plan(HOME, JointGoal(goal, constraints=[Hold("joint3")]), [oracle.pose_goal(ARM, via)]))
    assert np.abs(held.q[:, 2] - goal[2]).max() < 1e-9


def test_a_line_is_followed_by_the_joints_that_are_not_held(planner):
    goal = moved(0.05, 0, -0.1, line=True, constraints=[Hold(["joint3"])])
    (motion,) = parts(planner.plan(HOME, goal))
    assert np.ptp(motion.q[:, 2]) < 1e-9
    assert oracle.distances_from_path(oracle.tool_poses(ARM, motion.q)[0], [HERE.position, goal.position]).max() < 1e-3


def test_an_alternative_brings_its_own_constraints(planner):
    near, far = moved(0, 0.1, 0), moved(0, -0.3, 0)
    assert planner.plan(HOME, AnyOf([near, far])).choice == 0
    assert planner.plan(HOME, AnyOf([replace(near, velocity_scale=0.01), far])).choice == 1
    assert planner.plan(HOME, AnyOf([replace(near, max_tool_speed=0.01), far])).choice == 1
    assert planner.plan(HOME, AnyOf([replace(near, constraints=[Inside(Sphere(0.01))]), far])).choice == 1


def test_a_long_list_of_via_points_keeps_each_ones_settings(planner):
    postures = HOME + 0.3 * np.sin(np.linspace(0, 6.2, 41))[:, None] * (SWING + np.eye(7)[3] / 2)
    goals = [JointGoal(q, max_tool_speed=0.05 if 20 <= i < 25 else None) for i, q in enumerate(postures[1:])]
    speeds = [
        oracle.tool_speeds(ARM, each).max() for each in parts(planner.plan(HOME, goals[-1], goals[:-1], max_tilt=0.5))
    ]
    assert max(speeds[20:25]) <= 0.05 < min(speeds[18], speeds[26])


def test_a_retimed_path_is_held_to_constraints(planner):
    path = HOME + np.outer([0, 0.5, 1], SWING) + np.outer([0, 0.1, 0], np.eye(7)[5])
    assert oracle.tilts(ARM, parts(planner.retime(path, 0.2, constraints=[Upright(0.05)]))[0]).max() <= 0.05
    with pytest.raises(PlanningError, match="tilts the tool"):
        planner.retime(path, 0.01, constraints=[Upright(0.05)])


def test_a_users_constraint_on_the_joints_may_have_several_values(planner):
    def gaps(postures):
        return np.column_stack([postures[:, 1] - 0.5 * np.sin(postures[:, 0]) ** 2, postures[:, 2]])

    start, goal = (np.r_[angle, 0.4, HOME[2:]] for angle in (-1.2, 1.2))
    band = Constraint(gaps, lower=[None, -0.05], upper=[0.0, 0.05])
    (motion,) = parts(planner.plan(start, JointGoal(goal), constraints=[band]))
    assert gaps(motion.q)[:, 0].max() <= 0
    assert np.abs(motion.q[:, 2]).max() <= 0.05


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_users_constraint_works_in_any_unit_and_at_its_functions_peak(planner, scale):
    level = Constraint(lambda _, rotations: -scale * rotations[:, 2, 2], lower=scale * np.cos(0.15), link="tool")
    start = planner.plan(HOME, PoseGoal((0.3, -0.4, 0.2), (0, 1, 0, 0))).positions[-1]
    (motion,) = parts(planner.plan(start, PoseGoal((0.4, 0.3, 0.4)), constraints=[level]))
    assert oracle.tilts(ARM, motion).max() <= 0.15 + 1e-4


def test_a_cost_trades_time_for_its_function(planner):
    def sag(positions, _):
        return positions[:, 2] - 0.6

    plans = [
        planner.plan(HOME - SWING, JointGoal(HOME + SWING), constraints=[Cost(sag, w, "tool")]) for w in (0, 1e3, 1e5)
    ]
    squares = [2e-3 * (sag(*oracle.tool_poses(ARM, parts(each)[0].q)) ** 2).sum() for each in plans]
    assert squares[2] <= 1.01 * squares[1] < 0.5 * squares[0]
    assert 100 * plans[1].duration + 1e3 * squares[1] < 100 * plans[0].duration + 1e3 * squares[0]


def raises(postures):
    raise KeyError("gone")


@pytest.mark.parametrize("make", [lambda f: Constraint(f, upper=100), lambda f: Cost(f, 1)])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (raises, "function raises raised KeyError: 'gone'"),
        (lambda q, r: q, "raised TypeError"),
        (lambda q: np.sqrt(0.5 - q[:, 0]), "returned NaN"),
        (lambda q: q[0], r"returned the shape \(7,\) for 2 rows"),
        (lambda q: q[:, :, None], "returned the shape"),
        (lambda q: q[:, : 1 + (len(q) > 2)], "the same m"),
        (lambda q: None, "must return numbers"),
        (lambda q: q[:, 0] > 0, "must return numbers, not bool"),
    ],
)
def test_a_function_that_misbehaves_is_named(planner, make, function, cause):
    with pytest.raises(PlanningError, match=cause) as refusal:
        planner.plan(HOME, JointGoal(HOME + SWING), constraints=[make(function)])
    assert refusal.value.code == Code.INVALID_REQUEST


@pytest.mark.parametrize(
    ("make", "code", "cause"),
    [
        (lambda: Upright(0.1), Code.INVALID_GOAL, r"the goal tilts the tool by .* past Upright's 0\.1"),
        (lambda: LookAt((0, 0, 5), 0.1), Code.INVALID_START, "the start aims the tool .* off its point"),
        (lambda: Inside(Sphere(0.1, position=HERE.position)), Code.INVALID_GOAL, "m outside Inside's Sphere"),
        (lambda: Hold(["joint3"]), Code.INVALID_GOAL, "the goal moves joint3, which Hold keeps still"),
        (lambda: Constraint(lambda q: q, upper=1.6), Code.INVALID_GOAL, "in column 5, past its bound of 1.6"),
        (lambda: Constraint(lambda q: q, upper=[1, 2]), Code.INVALID_REQUEST, "returns 7 values"),
        (lambda: Constraint(len), Code.INVALID_REQUEST, "needs a lower or an upper bound"),
        (lambda: Constraint(len, 1, 1), Code.INVALID_REQUEST, "narrow band"),
        (lambda: Cost("f", 1), Code.INVALID_REQUEST, "needs a function"),
        (lambda: Cost(len, -1), Code.INVALID_REQUEST, "weight must be from 0"),
        (lambda: Upright("0.1"), Code.INVALID_REQUEST, "angle must be a number"),
        (lambda: Upright(0.1, (0, 0, 0)), Code.INVALID_REQUEST, "no direction"),
        (lambda: Upright(0.1, link="hnd"), Code.UNKNOWN_FRAME, "did you mean 'hand'"),
        (lambda: Inside(Cylinder(1, 1)), Code.INVALID_REQUEST, "Box, Sphere or Plane"),
        (lambda: Hold(["joint9"]), Code.INVALID_REQUEST, "unknown joint 'joint9'"),
        (lambda: Hold([]), Code.INVALID_REQUEST, "names of joints"),
        (lambda: "upright", Code.INVALID_REQUEST, "must be a list of constraints"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused_with_its_cause(planner, make, code, cause):
    with pytest.raises(PlanningError, match=cause) as refusal:
        planner.plan(HOME, JointGoal(FAR), constraints=[make()])
    assert refusal.value.code == code


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("share", np.linspace(0.3, 0.7, 6))
@pytest.mark.parametrize("width", [0.005, 0.002])
def test_a_narrow_peak_of_a_users_function_is_not_stepped_over(planner, share, width):
    goal = JointGoal(HOME + 2 * SWING)
    free = planner.plan(HOME, goal)
    spot = ARM.pose(free.at(share * free.duration).position)[:3, 3]

    def nearness(positions, rotations):
        return 0.5 ** (((positions - spot) ** 2).sum(axis=1) / width**2)

    try:
        trajectory = planner.plan(HOME, goal, constraints=[Constraint(nearness, upper=0.5, link=ARM.tip)])
    except PlanningError as error:
        assert "nearness" in str(error)
    else:
        postures = oracle.sampled(trajectory, 0.0, trajectory.duration, 2e-4).q
        assert nearness(link_poses(postures, ARM.tip)[:, :3, 3], None).max() <= 0.5


def test_a_masked_value_is_no_value(planner):
    with pytest.raises(PlanningError, match="returned NaN"):
        planner.plan(HOME, JointGoal(FAR), constraints=[Constraint(lambda q: np.ma.sqrt(0.5 - q[:, 0]), lower=-1)])


def test_arguments_may_be_numpys_own(planner):
    constraints = [
        Hold(np.array(ARM.joint_names[1:3])),
        Constraint(lambda q: q[:, 0], np.float32(-np.inf), np.array(4.0)),
        Constraint(lambda q: q[:, :2], np.array([-np.inf, -9], np.float32)),
    ]
    plain = planner.plan(HOME, JointGoal(HOME + SWING, constraints=None))
    trajectory = planner.plan(HOME, JointGoal(HOME + SWING), constraints=constraints)
    assert not np.ptp(trajectory.positions[:, 1:3], axis=0).any()
    assert trajectory.duration == pytest.approx(plain.duration, rel=0.05)


def test_a_line_that_held_joints_rule_out_names_them(planner):
    with pytest.raises(PlanningError, match="leaves the workspace with joint2, joint4 kept still"):
        planner.plan(HOME, moved(0.2, 0, 0, line=True), constraints=[Hold(["joint2", "joint4"])])
