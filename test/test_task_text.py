"""Goals and constraints as text: the same keys in a problem file and in a ROS request's `task`."""

import json

import numpy as np
import pytest

from tempopt_ros import Box, Code, Hold, Inside, LookAt, Planner, PlanningError, PoseGoal, Robot, Upright
from tempopt_ros.files.problems import read_problems
from tempopt_ros.files.tasks import read_task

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
        ("#" * 1_000_001, "at most 1,000,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_task_is_refused_with_its_place(text, cause):
    with pytest.raises(PlanningError, match=cause) as refusal:
        read_task(text, ARM)
    assert refusal.value.code == Code.INVALID_REQUEST
