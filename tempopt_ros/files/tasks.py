"""What is asked of the arm, as a problem file or the `task` field of a ROS request gives it: goals and constraints."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tempopt_ros import yaml_files
from tempopt_ros.arrays import Array
from tempopt_ros.collision.shapes import Box, Plane, Sphere
from tempopt_ros.constraints.hold import Hold
from tempopt_ros.constraints.inside import Inside
from tempopt_ros.constraints.look_at import LookAt
from tempopt_ros.constraints.rule import PathConstraint
from tempopt_ros.constraints.shorthand import MAX_CONSTRAINTS
from tempopt_ros.constraints.upright import Upright
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.entries import Entry, keywords
from tempopt_ros.model.goals import JointGoal, Payload, PoseGoal
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.steps import MAX_ALTERNATIVES, AnyOf, Goal
from tempopt_ros.robot.robot import Robot

CONSTRAINTS: dict[str, Callable[..., PathConstraint]] = {
    "upright": Upright,
    "look_at": LookAt,
    "inside": Inside,
    "hold": Hold,
}
REGIONS: dict[str, Callable[..., Any]] = {"box": Box, "sphere": Sphere, "plane": Plane}
MAX_TASK_LENGTH = 1_000_000  # characters


def task_readers(robot: Robot) -> dict[str, Callable[[Entry], Any]]:
    """How each key is read. They are keywords of `Planner.plan`, and none of them names a file."""
    return {
        "goal": lambda entry: _goal(entry, robot),
        "via": lambda entry: [_goal(each, robot) for each in entry.items()],
        "constraints": _constraints,
        "payload": lambda entry: entry.build(Payload),
        **{name: partial(_move_option, name) for name in MoveOptions.declared()},
    }


def read_task(text: str, robot: Robot) -> dict[str, Any]:
    """The keywords of `Planner.plan` that a YAML or JSON text gives."""
    if len(text) > MAX_TASK_LENGTH:
        raise PlanningError(
            Code.INVALID_REQUEST, f"a task has at most {MAX_TASK_LENGTH:,} characters, not {len(text):,}"
        )
    readers = task_readers(robot)
    try:
        entries = Entry(yaml_files.parse("task", text), Path("task"), set()).mapping(readers)
        return {key: readers[key](entry) for key, entry in entries.items() if entry.value is not None}
    except PlanningError as error:
        raise PlanningError(Code.INVALID_REQUEST, error.message) from None


def _constraints(entry: Entry) -> list[PathConstraint]:
    def region(each: Entry) -> Any:
        return each.build(each.kind(REGIONS), ["type"])

    def names(each: Entry) -> list[str]:
        return [name.text() for name in each.one_or_more()]

    listed = [entry] if isinstance(entry.value, dict) else entry.items(MAX_CONSTRAINTS)
    return [each.build(each.kind(CONSTRAINTS), ["type"], shape=region, joints=names) for each in listed]


def _move_option(name: str, entry: Entry) -> Any:
    value = entry.numeric()
    with entry.blamed():
        return getattr(MoveOptions(**{name: value}), name)


def read_per_joint(entry: Entry, robot: Robot) -> Array:
    """A number for each joint, root to tip or by name."""
    if not isinstance(entry.value, dict):
        return entry.numbers(len(robot.joint_names))
    named = entry.mapping(robot.joint_names, required=robot.joint_names)
    return np.array([named[joint].numbers() for joint in robot.joint_names])


def read_posture(entry: Entry, robot: Robot) -> Array:
    if not isinstance(entry.value, str):
        return read_per_joint(entry, robot)
    if entry.value.lower() != "home":
        raise entry.refusal(f"expected a list of numbers, a mapping by joint name or 'home', not {entry.value!r:.80}")
    return robot.home


def _goal(entry: Entry, robot: Robot, nested: bool = False) -> Goal:
    if not isinstance(entry.value, dict):
        return JointGoal(read_posture(entry, robot))

    def positions(each: Entry) -> Array | dict[str, Array]:
        if isinstance(each.value, dict):
            return {joint: one.numbers() for joint, one in each.mapping(robot.joint_names).items()}
        return read_posture(each, robot)

    if "any_of" in entry.value and not nested:
        alternatives = entry.mapping(["any_of"])["any_of"]
        goals: list[Any] = [_goal(each, robot, nested=True) for each in alternatives.items(MAX_ALTERNATIVES)]
        with alternatives.blamed():
            return AnyOf(goals)
    if "positions" in entry.value:
        return entry.build(JointGoal, positions=positions, constraints=_constraints)
    if "position" not in entry.value:
        entry.mapping([*keywords(JointGoal), *keywords(PoseGoal), *["any_of"] * (not nested)])
        raise entry.refusal("a goal needs the joints' 'positions', the tool's 'position', or 'any_of'")
    return entry.build(PoseGoal, constraints=_constraints)
