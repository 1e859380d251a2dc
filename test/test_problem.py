"""The problem as plain data: segments with their own scenes and loads, copies, and what the verifier judges by."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import oracle
import pytest
from arms import vendor_arm

from tempopt_ros import (
    Box,
    Code,
    Inside,
    JointGoal,
    Mesh,
    Payload,
    Planner,
    PlanningError,
    PoseGoal,
    Robot,
    Scene,
    Sphere,
    Trajectory,
    Upright,
)
from tempopt_ros.collision.course import Cell
from tempopt_ros.constraints.rule import PostureRule
from tempopt_ros.model.options import MoveOptions, PlannerOptions
from tempopt_ros.model.trajectory import polyline
from tempopt_ros.planning.cycles import solve
from tempopt_ros.planning.request import Conditions, problem_along_path, problem_to_goals
from tempopt_ros.planning.starts import start_state
from tempopt_ros.verify.request import check_request

ARM = Robot.demo()
HOME, SWING = ARM.home, np.eye(7)[0]
POST = Box((0.1, 0.1, 0.7), position=(0.4, 0, 0.35))


def conditions(constraints=()):
    return Conditions(Cell(Scene(ARM)), PlannerOptions(timeout=30), MoveOptions(), constraints)


def problem_of(start, goals, constraints=()):
    return problem_to_goals(conditions(constraints), start_state(ARM, start, None, None), goals[-1], goals[:-1])


def with_second_segment(problem, **changes):
    first, second = problem.steps
    return problem.along([first, replace(second, **changes)])


def through(*postures, **fields):
    """A slow motion that rests at each posture."""
    lines = polyline(ARM.joint_names, np.array(postures))
    return replace(lines, times=5 * lines.times, **{"choices": (0,), **fields})


def test_each_segment_has_its_own_scene():
    (scene := Scene(ARM)).add("post", POST)
    there_and_back = problem_of(HOME - SWING, [JointGoal(HOME + SWING), JointGoal(HOME - SWING)])
    problem = with_second_segment(there_and_back, cell=Cell(scene))
    trajectory = solve(problem)
    (turn,) = trajectory.via_times
    there, back = oracle.sampled(trajectory, 0, turn, 0.01), oracle.sampled(trajectory, turn, None, 0.01)
    assert any(map(scene.world().contact, there.q))
    assert not any(map(scene.world().contact, back.q))
    assert "touches post" in check_request(solve(there_and_back), problem).message


def test_each_segment_has_its_own_load():
    low, heavy = HOME + np.array([0, 0.7, 0, -0.9, 0, 0.2, 0]), Payload(9.5, (0, 0, 0.05))
    light = problem_of(HOME, [JointGoal(low, stop=True), JointGoal(HOME)])
    problem = with_second_segment(light, cell=Cell(Scene(ARM), payload=heavy))
    trajectory = solve(problem)
    (turn,) = trajectory.via_times
    down, up = oracle.sampled(trajectory, 0, turn), oracle.sampled(trajectory, turn)
    assert (np.abs(oracle.torques(ARM, up, heavy)) <= ARM.limits.torque).all()
    assert (np.abs(oracle.torques(ARM, down, heavy)) > ARM.limits.torque).any()
    assert "the torque" in check_request(solve(light), problem).message


def test_a_problem_pickles_and_has_one_result():
    problem = problem_of(HOME, [PoseGoal((0.3, 0.3, 0.3), max_tool_speed=0.5)], [Upright(0.1)])
    assert np.array_equal(solve(pickle.loads(pickle.dumps(problem))).positions, solve(problem).positions)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("name", ["demo", "fr3"])
def test_a_copy_plans_the_same_and_changes_apart(request, duplicate, name):
    robot = ARM if name == "demo" else vendor_arm(request.getfixturevalue("shared"), name)
    planner = Planner(robot, timeout=30, floor=-0.1)
    planner.measure(dict.fromkeys(robot.other_joints, 0.02))
    planner.scene.add("post", Box((0.1, 0.1, 0.55), position=(0.35, 0, 0.275)))
    planner.scene.add("sheet", Mesh([[3, 0, 0], [3, 1, 0], [3, 0, 1]], [[0, 1, 2]]))
    planner.scene.attach("ball", shape=Sphere(0.005, position=(0, 0, 0.05), mass=0.2))
    move = robot.home - SWING, JointGoal(robot.home + SWING)
    before = planner.plan(*move)
    other = duplicate(planner)
    assert np.array_equal(other.plan(*move).positions, before.positions)
    other.scene.clear()
    other.measure(dict.fromkeys(robot.other_joints, 0.01))
    assert not np.array_equal(other.plan(*move).positions, before.positions)
    assert np.array_equal(planner.plan(*move).positions, before.positions)
    assert duplicate(planner.scene).objects.keys() == {"post", "sheet"}
    assert np.array_equal(Planner(duplicate(robot)).plan(*move).positions, Planner(robot).plan(*move).positions)


def test_a_copy_still_lacks_what_could_not_be_read():
    (scene := Scene(ARM)).mark_unreadable("crate", "no mesh")
    with pytest.raises(PlanningError, match="crate") as refusal:
        copy.deepcopy(scene).world()
    assert refusal.value.code == Code.NOT_READY


def test_joint_goals_are_judged_as_the_user_gave_them():
    goal = HOME + SWING
    assert check_request(through(HOME, goal), problem_of(HOME, [JointGoal(goal)])) is None
    assert "misses the goal" in check_request(through(HOME, goal + 0.01), problem_of(HOME, [JointGoal(goal)])).message
    partial = problem_of(HOME, [PoseGoal(ARM.pose(HOME + 0.2)[:3, 3]), JointGoal({"joint1": 1})])
    fields = {"via_times": (5.0,), "choices": (0, 0)}
    assert check_request(through(HOME, HOME + 0.2, np.r_[1, HOME[1:] + 0.2], **fields), partial) is None
    assert "misses the goal" in check_request(through(HOME, HOME + 0.2, goal, **fields), partial).message


@pytest.mark.parametrize("spoiled", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("knot", range(3))
@pytest.mark.parametrize("field", ["times", "positions", "velocities", "accelerations"])
def test_a_number_that_is_not_finite_is_refused_anywhere(field, knot, spoiled):
    motion, problem = through(HOME, HOME + 0.2, HOME + SWING), problem_of(HOME, [JointGoal(HOME + SWING)])
    assert check_request(motion, problem) is None
    values = getattr(motion, field).copy()
    values.reshape(3, -1)[knot, -1] = spoiled
    with np.errstate(all="ignore"):
        assert check_request(replace(motion, **{field: values}), problem)


@pytest.mark.parametrize("field", ["positions", "velocities", "accelerations"])
def test_a_motion_begins_exactly_at_the_start(field):
    motion = through(HOME, HOME + SWING)
    nudged = replace(motion, **{field: getattr(motion, field) + np.outer([1e-12, 0], SWING)})
    assert "begin at the start" in check_request(nudged, problem_of(HOME, [JointGoal(HOME + SWING)])).message


@pytest.mark.parametrize(
    ("is_continuous", "turns", "meets"), [(True, 1, True), (True, -3, True), (True, 0.5, False), (False, 1, False)]
)
def test_only_a_continuous_joint_meets_its_goal_whole_turns_away(is_continuous, turns, meets):
    is_first, reach = SWING > 0, np.inf if is_continuous else 10.0
    lower, upper = np.where(is_first, -reach, ARM.limits.lower), np.where(is_first, reach, ARM.limits.upper)
    robot = replace(ARM, limits=replace(ARM.limits, lower=lower, upper=upper, continuous=is_first & is_continuous))
    start, goal = start_state(robot, HOME, None, None), JointGoal(HOME + (1 + 2 * np.pi * turns) * SWING)
    problem = problem_to_goals(conditions()._replace(cell=Cell(Scene(robot))), start, goal)
    violation = check_request(through(HOME, HOME + SWING), problem)
    assert violation is None if meets else "misses the goal" in violation.message


def test_the_final_acceleration_is_checked():
    still_braking = replace(through(HOME, HOME + SWING), accelerations=np.outer([0, -0.01], SWING))
    assert "end at rest" in check_request(still_braking, problem_of(HOME, [JointGoal(HOME + SWING)])).message


@pytest.mark.parametrize(
    ("corners", "follows"),
    [
        ([(0, 0), (1, 0), (0.2, 0), (0.2, 0.5)], True),
        ([(0, 0), (0.992, 0), (0.2, 0.009), (0.2, 0.5)], True),
        ([(0, 0), (0.2, 0), (0.2, 0.5)], False),  # never off the path, but it leaves out the way there and back
        ([(0, 0), (0.5, 0.011), (1, 0), (0.2, 0), (0.2, 0.5)], False),
    ],
)
@pytest.mark.parametrize("points", [2, 300])
def test_a_retimed_path_is_judged_against_the_users_own(corners, follows, points):
    path = HOME + np.array([(0, 0), (1, 0), (0.2, 0), (0.2, 0.5)]) @ np.eye(2, 7)
    path = np.linspace(path[:-1], path[1:], points, axis=1).reshape(-1, 7)
    motion = through(*(HOME + np.array(corners) @ np.eye(2, 7)))
    assert (check_request(motion, problem_along_path(conditions(), path, 0.01)) is None) == follows


@pytest.mark.parametrize("seed", [80, 83, 86])
def test_a_noisy_path_that_the_motion_only_grazes_is_proved(seed):
    random = np.random.default_rng(seed)
    path = HOME + 0.4 * np.sin(np.linspace(0, 6, 400)[:, None] * random.uniform(0, 1, 7) + random.uniform(0, 6, 7))
    path += random.normal(0, 0.01, path.shape)
    trajectory = Planner(ARM, timeout=30).retime(path, 0.05)
    assert not trajectory.notes
    assert oracle.distances_from_path(oracle.sampled(trajectory, period=0.01).q, path).max() <= 0.05


def test_the_verifier_uses_none_of_the_optimisers_rows(monkeypatch):
    box = Inside(Box((2, 0.5, 2), position=(0, 0, 0.5)))
    problem = problem_of(HOME, [JointGoal(HOME + 0.3 * SWING)], [Upright(0.1), box])
    for kind in PostureRule.__subclasses__():
        monkeypatch.setattr(kind, "rows", None)
    assert isinstance(motion := through(HOME, HOME + 0.3 * SWING), Trajectory)
    assert check_request(motion, problem) is None
    assert "outside" in check_request(through(HOME, HOME + SWING, HOME + 0.3 * SWING), problem).message
