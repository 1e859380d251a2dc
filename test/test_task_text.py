"""Steps and constraints as text: the same keys in a problem file and in a ROS request's `task`."""

import json
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tempopt_ros import (
    Box,
    Code,
    Constraint,
    Cost,
    Hold,
    Inside,
    JointGoal,
    LookAt,
    Payload,
    Plane,
    Planner,
    PlanningError,
    PoseGoal,
    Robot,
    Sphere,
    Upright,
)
from tempopt_ros.files.problems import read_problems
from tempopt_ros.files.tasks import read_task, write_task
from tempopt_ros.model.steps import AnyOf, AnyOrder, Event, Follow, Grip, Pick, Place, Release, Shift

ARM = Robot.demo()
TASK = """
constraints:
  - {type: Inside, link: link4, shape: {type: box, size: [1, 1, 2], position: [0, 0, 0.5]}}
  - {type: look_at, point: [0.4, 0, -3], angle: 0.5}
via: [{position: [0.3, 0.2, 0.35], velocity_scale: 0.5, constraints: {type: hold, joints: joint3}}]
goal:
  position: [0.3, 0.2, 0.3]
  max_tool_speed: !millimeters 20
  constraints: [{type: upright, angle: 0.02, axis: [1, 0, 0]}]
"""


def test_a_file_and_a_task_plan_what_the_library_does(tmp_path):
    via = PoseGoal((0.3, 0.2, 0.35), velocity_scale=0.5, constraints=[Hold(["joint3"])])
    goal = PoseGoal((0.3, 0.2, 0.3), max_tool_speed=0.02, constraints=[Upright(0.02, (1, 0, 0))])
    constraints = [Inside(Box((1, 1, 2), position=(0, 0, 0.5)), "link4"), LookAt((0.4, 0, -3), 0.5)]
    planner = Planner(ARM, timeout=30)
    expected = planner.plan(ARM.home, goal, [via], constraints=constraints)
    assert np.array_equal(planner.plan(ARM.home, **read_task(TASK, ARM)).positions, expected.positions)
    (tmp_path / "p.yaml").write_text(f"start: home\nplanner: {{timeout: 30}}{TASK}")
    (problem,) = read_problems(tmp_path / "p.yaml").problems
    assert np.array_equal(problem.solve(planner).positions, expected.positions)


@pytest.mark.parametrize("text", [json.dumps({"goal": "home", "duration": 2}), "{goal: home, duration: 2}"])
def test_a_task_may_be_json_or_one_line_of_yaml(text):
    task = read_task(text, ARM)
    assert task["duration"] == 2
    assert np.array_equal(task["goal"].positions, ARM.home)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("goal: [", "task, line 2"),
        ("home", "expected a mapping"),
        ("scene: cell.yaml", "unknown key 'scene'"),
        ("constraints: [{angle: 1}]", r"constraints\[0\]: 'type' is missing; it is one of upright"),
        ("constraints: [{type: uprigth, angle: 1}]", "did you mean 'upright'"),
        ("constraints: [{type: upright}]", "'angle' is missing"),
        ("constraints: [{type: upright, angle: yes}]", "expected a number"),
        ("constraints: [{type: inside, shape: {type: mesh, file: a.stl}}]", "unknown type 'mesh'"),
        ("goal: {position: [0, 0, 1], max_tilt: 9}", "goal: max_tilt must be a number from"),
        ("goal: []", "goal: the list is empty"),
        ("goal: [home, {pik: a}]", r"goal\[1\]: unknown key 'pik'; did you mean 'pick'"),
        ("goal: {grip: a, event: b}", "'grip' and 'event' are two steps"),
        ("goal: {dwell: 1}", "a step needs one of the keys"),
        ("goal: {grip: a, name: b}", "unknown key 'name'"),
        ("goal: {pick: a}", "'grasps' is missing"),
        ("goal: {pick: a, grasps: [{position: [0, 0, 1]}]}", "goal: Pick approaches along"),
        ("goal: {follow: [{position: [0, 0, 1]}, home]}", r"goal\.follow\[1\]: expected a mapping"),
        ("goal: {any_order: [[{event: a, wait: 2}]]}", r"any_order\[0\]\[0\]\.wait: expected true or false"),
        ("goal: {event: on}", r"goal\.event: expected text"),
        ("goal: " + "[" * 17 + "home" + "]" * 17, "nested 16 deep at most"),
        (f"goal: [&a [{'home, ' * 1000}], {'*a, ' * 100}]", "at most 100,000 steps"),
        ("#" * 1_000_001, "at most 1,000,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_task_is_refused_with_its_place(text, cause):
    with pytest.raises(PlanningError, match=cause) as refusal:
        read_task(text, ARM)
    assert refusal.value.code == Code.INVALID_REQUEST


STEPS = """
goal:
  - pick: 12
    grasps: [{position: [0.4, 0, 0.2], orientation: [0, 1, 0, 0]}]
    lift: !millimeters 50
    joints: {finger: '0.01'}
  - {shift: [0, 0, 0.1], frame: tool, touch: table}
  - any_order:
      - [home, {event: photo, wait: yes}]
      - any_of: [[0, 0, 0, 1, 0, 1, 0], [{grip: lid}, {release: lid, dwell: 0.2}]]
  - {follow: [{position: [0, 0, 1]}, {position: [0, 1, 1]}], speed: 0.05}
  - {position: [0, 0, 1], link: '12', arc: [1, 0, 1], line_tolerance: 0.002}
  - {place: 12, poses: {position: [0, 0.4, 0.2]}}
"""


def assert_same(found, expected):
    """By the classes' own fields, which neither the reader nor the writer goes by."""
    if is_dataclass(expected):
        assert type(found) is type(expected)
        for field in fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        assert_same([found[key] for key in expected], list(expected.values()))
    elif isinstance(expected, list | tuple | np.ndarray):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == (pytest.approx(expected, rel=0, abs=1e-14) if isinstance(expected, float) else expected)


def test_every_step_has_a_plain_form():
    expected = [
        Pick("12", [PoseGoal((0.4, 0, 0.2), (0, 1, 0, 0))], lift=0.05, joints={"finger": 0.01}),
        Shift((0, 0, 0.1), "tool", touch=["table"]),
        AnyOrder(
            [
                [JointGoal(ARM.home), Event("photo", wait=True)],
                AnyOf([JointGoal([0, 0, 0, 1, 0, 1, 0]), [Grip("lid"), Release("lid", dwell=0.2)]]),
            ]
        ),
        Follow([PoseGoal((0, 0, 1)), PoseGoal((0, 1, 1))], 0.05),
        PoseGoal((0, 0, 1), link="12", arc=(1, 0, 1), line_tolerance=0.002),
        Place("12", [PoseGoal((0, 0.4, 0.2))]),
    ]
    assert_same(read_task(STEPS, ARM)["goal"], expected)


def test_each_step_with_a_frame_is_placed_and_the_placers_code_is_kept():
    text = "goal: [{any_of: [{place: a, poses: [{position: [0, 0, 1], frame: belt}, {position: [0, 0, 2]}]}]}]"
    (choice,) = read_task(text, ARM, lambda goal: PoseGoal((7, 7, 7)))["goal"]
    assert [pose.position[2] for pose in choice.goals[0].poses] == [7, 2]
    with pytest.raises(PlanningError) as refusal:
        read_task(text, ARM, lambda goal: ARM.fixed_frame(goal.frame))
    assert refusal.value.code == Code.UNKNOWN_FRAME


def some(make, *arguments, **optional):
    return st.builds(lambda a, k: make(*a, **k), st.tuples(*arguments), st.fixed_dictionaries({}, optional=optional))


NAMES = st.sampled_from(["12", "no", "1e3", "home", "=A1", "é: #'\"\n"]) | st.text(min_size=1, max_size=5)
SHARES = st.floats(0.01, 0.9)
POINTS = st.tuples(*[st.floats(-2, 2)] * 3)
AXES = st.tuples(SHARES, SHARES, SHARES).map(np.array)
TURNS = st.tuples(*[SHARES] * 4)
REGIONS = some(Box, AXES, position=POINTS, orientation=TURNS) | some(Sphere, SHARES) | some(Plane, normal=AXES)
CONSTRAINTS = st.lists(
    some(Upright, SHARES, axis=AXES, link=NAMES)
    | some(LookAt, POINTS, SHARES, axis=AXES)
    | some(Inside, REGIONS, link=NAMES)
    | some(Hold, st.lists(NAMES, min_size=1, max_size=2)),
    min_size=1,
    max_size=2,
)
LIMITS = dict.fromkeys(["velocity_scale", "acceleration_scale", "max_tool_speed", "max_tilt"], SHARES)
ARRIVAL = LIMITS | {
    "time": SHARES | st.tuples(SHARES, st.sampled_from([None, 5, np.inf])),
    "stop": st.booleans().map(np.bool_),
    "dwell": SHARES,
    "constraints": CONSTRAINTS,
    "touch": st.lists(NAMES, max_size=2),
}
POSE = {"position_tolerance": SHARES, "free_spin": st.booleans(), "frame": NAMES, "link": NAMES}
POSES = st.lists(some(PoseGoal, POINTS, TURNS, orientation_tolerance=SHARES, **POSE), min_size=2, max_size=3)
GRIPPER = {"joints": st.dictionaries(NAMES, SHARES, max_size=2), "dwell": SHARES}
POSTURES = st.tuples(*[SHARES] * 7) | st.dictionaries(st.sampled_from(ARM.joint_names), SHARES)
LEAVES = st.one_of(
    some(JointGoal, POSTURES, **ARRIVAL),
    some(PoseGoal, POINTS, line=st.booleans(), **POSE, **ARRIVAL),
    some(PoseGoal, POINTS, orientation=TURNS, arc=POINTS, line_tolerance=SHARES),
    some(Shift, POINTS, frame=NAMES, line_tolerance=SHARES, **ARRIVAL),
    some(Follow, POSES, speed=SHARES, speed_tolerance=SHARES, **ARRIVAL),
    some(Grip, NAMES, **GRIPPER),
    some(Release, NAMES, **GRIPPER),
    some(Event, NAMES, wait=st.booleans()),
    some(Pick, NAMES, POSES, approach=SHARES, lift=SHARES, **GRIPPER),
    some(Place, NAMES, POSES, approach=SHARES, retreat=SHARES, **GRIPPER),
)


def groups(steps):
    lists = st.lists(steps, min_size=1, max_size=3)
    return lists | lists.map(AnyOf) | lists.map(AnyOrder)


ANY_STEP = st.recursive(LEAVES, groups, max_leaves=6)
REQUEST = {"via": st.lists(ANY_STEP, min_size=1, max_size=2), "payload": some(Payload, SHARES, center=POINTS)}


@settings(max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.fixed_dictionaries({"goal": ANY_STEP}, optional={"constraints": CONSTRAINTS, **REQUEST, **LIMITS}))
def test_a_written_task_reads_back_as_the_same_objects(task):
    assert_same(read_task(write_task(task), ARM), task)


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"goal": [0.0] * 7}, "must be a JointGoal"),
        ({"via": PoseGoal((0, 0, 1))}, "via must be a list"),
        ({"velocity_scael": 1}, "did you mean 'velocity_scale'"),
        ({"payload": 2}, "must be a Payload"),
        ({"constraints": [Constraint(np.sin, upper=1)]}, "a Constraint cannot be written as text"),
        ({"goal": PoseGoal((0, 0, 1), constraints=[Cost(np.sin, 1)])}, "a Cost cannot be written as text"),
        ({"goal": PoseGoal((0, 0, 1), constraints=[object()])}, "cannot be part of a task"),
        ({"goal": [Event("x" * 1000)] * 1000}, "at most 1,000,000 characters"),
    ],
)
def test_what_has_no_text_is_refused(task, cause):
    with pytest.raises(PlanningError, match=cause):
        write_task(task)
