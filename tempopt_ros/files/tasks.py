"""What is asked of the arm, as a problem file or the `task` field of a ROS request gives it."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tempopt_ros import yaml_files
from tempopt_ros.constraints.shorthand import constraints_of
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.entries import Entry
from tempopt_ros.files.steps import Placer, StepReader, plain, read_constraints
from tempopt_ros.model.goals import Payload
from tempopt_ros.model.options import MoveOptions, PathOptions
from tempopt_ros.model.steps import check_step
from tempopt_ros.robot.robot import Robot

MAX_TASK_LENGTH = 1_000_000  # characters


def task_readers(robot: Robot, place: Placer | None = None) -> dict[str, Callable[[Entry], Any]]:
    """How each key is read. They are keywords of `Planner.plan`, and none of them names a file."""
    return {
        "goal": lambda entry: StepReader(robot, place).step(entry),
        "via": lambda entry: StepReader(robot, place).steps(entry),
        "constraints": read_constraints,
        "payload": lambda entry: entry.build(Payload),
        **{name: partial(_move_option, name) for name in MoveOptions.declared()},
    }


def read_task(text: str, robot: Robot, place: Placer | None = None) -> dict[str, Any]:
    """The keywords of `Planner.plan` that a YAML or JSON text gives. `place` replaces each step that has a `frame`."""
    _check_length(text)
    readers = task_readers(robot, place)
    try:
        entries = Entry(yaml_files.parse("task", text), Path("task"), set()).mapping(readers)
        return {key: readers[key](entry) for key, entry in entries.items() if entry.value is not None}
    except PlanningError as error:
        code = Code.INVALID_REQUEST if error.code == Code.INVALID_FILE else error.code
        raise PlanningError(code, error.message) from None


def write_task(task: Mapping[str, Any]) -> str:
    """The JSON text from which `read_task` gives these keywords. One that is None is left out."""
    given = {key: value for key, value in task.items() if value is not None}
    options = {key: value for key, value in given.items() if key not in ("goal", "via", "constraints", "payload")}
    checked = MoveOptions.of(**options)
    given |= {key: getattr(checked, key) for key in options}
    if "goal" in task:
        check_step(task["goal"], "the goal")
    if via := _via(given.pop("via", ())):
        given["via"] = via
    if constraints := constraints_of(given.pop("constraints", ()), PathOptions()):
        given["constraints"] = constraints
    if not isinstance(payload := given.get("payload"), Payload | None):
        raise PlanningError(Code.INVALID_REQUEST, f"payload must be a Payload, not {payload!r:.80}")
    text = json.dumps(plain(given), separators=(",", ":"), default=_refuse_value)
    _check_length(text)
    return text


def _via(given: Any) -> list[Any]:
    try:
        via = list(given)
    except TypeError:
        raise PlanningError(Code.INVALID_GOAL, f"via must be a list of goals, not {given!r:.80}") from None
    if via:
        check_step(via, "each via point")
    return via


def _refuse_value(value: object) -> None:
    raise PlanningError(Code.INVALID_REQUEST, f"{value!r:.80} cannot be part of a task")


def _check_length(text: str) -> None:
    if len(text) > MAX_TASK_LENGTH:
        message = f"a task has at most {MAX_TASK_LENGTH:,} characters, not {len(text):,}"
        raise PlanningError(Code.INVALID_REQUEST, message)


def _move_option(name: str, entry: Entry) -> Any:
    value = entry.numeric()
    with entry.blamed():
        return getattr(MoveOptions(**{name: value}), name)
