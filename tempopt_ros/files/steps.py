"""Steps and constraints as plain data, in both directions. Their keys are the keywords of their classes."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import numpy as np

from tempopt_ros import yaml_files
from tempopt_ros.arrays import Array
from tempopt_ros.collision.shapes import Box, Plane, Sphere
from tempopt_ros.constraints.hold import Hold
from tempopt_ros.constraints.inside import Inside
from tempopt_ros.constraints.look_at import LookAt
from tempopt_ros.constraints.relative_pose import RelativePose
from tempopt_ros.constraints.rule import PathConstraint
from tempopt_ros.constraints.shorthand import MAX_CONSTRAINTS
from tempopt_ros.constraints.upright import Upright
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.entries import Entry, keywords
from tempopt_ros.model import steps
from tempopt_ros.model.goals import JointGoal, Payload, PoseGoal
from tempopt_ros.model.steps import MAX_NESTING, MAX_STEPS, Step
from tempopt_ros.robot.robot import Robot

# A step is known by one of these keys, which holds the first argument of its class.
STEPS: dict[str, Any] = {
    "positions": JointGoal,
    "position": PoseGoal,
    "shift": steps.Shift,
    "follow": steps.Follow,
    "grip": steps.Grip,
    "release": steps.Release,
    "event": steps.Event,
    "pick": steps.Pick,
    "place": steps.Place,
    "all_of": steps.AllOf,
    "any_of": steps.AnyOf,
    "any_order": steps.AnyOrder,
}
# These are known by their `type`.
CONSTRAINTS: dict[str, Callable[..., PathConstraint]] = {
    "upright": Upright,
    "look_at": LookAt,
    "inside": Inside,
    "hold": Hold,
    "relative_pose": RelativePose,
}
REGIONS: dict[str, Callable[..., Any]] = {"box": Box, "sphere": Sphere, "plane": Plane}

_STEP_KEYS = {kind: key for key, kind in STEPS.items()}
_TYPES = {kind: name for name, kind in (CONSTRAINTS | REGIONS).items()}

Placer = Callable[[Any], Any]  # takes a PoseGoal or a Shift that has a `frame`, and returns the step to use for it


class StepReader:
    """Reads the steps under one key, and counts them, as aliases can repeat a few lines very many times."""

    def __init__(self, robot: Robot, place: Placer | None = None) -> None:
        self._robot = robot
        self._place = place
        self._count = 0

    def step(self, entry: Entry, depth: int = 0) -> Step:
        if entry.value == []:
            raise entry.refusal("the list is empty")
        if isinstance(entry.value, list) and not _holds_a_number(entry.value):
            return self.steps(entry, depth)
        self._count += 1
        if self._count > MAX_STEPS:
            raise entry.refusal(f"a task has at most {MAX_STEPS:,} steps and poses")
        if not isinstance(entry.value, dict):
            return JointGoal(self._positions(entry))
        key = _step_key(entry)
        members = partial(self.steps, depth=depth)
        step = entry.build(
            STEPS[key],
            first_key=key,
            positions=self._positions,
            velocities=self._velocities,
            constraints=read_constraints,
            touch=_names,
            joints=_by_joint,
            grasps=self._poses,
            poses=self._poses,
            goals=members,
            steps=members,
        )
        return self._place(step) if self._place and entry.value.get("frame") else step

    def steps(self, entry: Entry, depth: int = 0) -> list[Step]:
        if depth == MAX_NESTING:
            raise entry.refusal(f"steps may be nested {MAX_NESTING} deep at most")
        return [self.step(each, depth + 1) for each in entry.items(MAX_STEPS)]

    def _poses(self, entry: Entry) -> list[Step]:
        listed = [entry] if isinstance(entry.value, dict) else entry.items(MAX_STEPS)
        for each in listed:
            each.mapping(keywords(PoseGoal), required=["position"])
        return [self.step(each) for each in listed]

    def _positions(self, entry: Entry) -> Array | dict[str, float] | str:
        if isinstance(entry.value, str) and entry.value != "home" and entry.value in self._robot.states:
            return entry.value
        if isinstance(entry.value, dict):
            _refuse_unplanned(entry, self._robot)
            return _by_joint(entry, self._robot.joint_names)
        return read_posture(entry, self._robot)

    def _velocities(self, entry: Entry) -> Array | dict[str, float] | None:
        if entry.value is None or isinstance(entry.value, dict):
            return entry.value and _by_joint(entry, self._robot.joint_names)
        return read_per_joint(entry, self._robot)


def read_constraints(entry: Entry) -> list[PathConstraint]:
    def region(each: Entry) -> Any:
        return each.build(each.kind(REGIONS), ["type"])

    listed = [entry] if isinstance(entry.value, dict) else entry.items(MAX_CONSTRAINTS)
    return [each.build(each.kind(CONSTRAINTS), ["type"], shape=region, joints=_names) for each in listed]


def read_per_joint(entry: Entry, robot: Robot) -> Array:
    """A number for each joint, root to tip or by name."""
    if not isinstance(entry.value, dict):
        return entry.numbers(len(robot.joint_names))
    _refuse_unplanned(entry, robot)
    named = entry.mapping(robot.joint_names, required=robot.joint_names)
    return np.array([named[joint].numbers() for joint in robot.joint_names])


def _refuse_unplanned(entry: Entry, robot: Robot) -> None:
    """Keys that the URDF does not have are left to be refused as any unknown key is."""
    for name in entry.mapping():
        if name not in robot.joint_names and robot.has_joint(name):
            raise entry.refusal(robot.not_planned(name).message)


def read_posture(entry: Entry, robot: Robot) -> Array:
    if not isinstance(entry.value, str):
        return read_per_joint(entry, robot)
    whole = {name: state for name, state in robot.states.items() if len(state) == len(robot.joint_names)}
    if entry.value in whole:
        return np.array([whole[entry.value][joint] for joint in robot.joint_names])
    if entry.value.strip().lower() != "home":
        names = ", ".join(map(repr, dict.fromkeys(["home", *(name for name in whole if "/" not in name)])))
        raise entry.refusal(f"expected a list of numbers, a mapping by joint name or {names}, not {entry.value!r:.80}")
    return robot.home


def plain(value: Any) -> Any:
    """Steps, constraints or a payload as the dicts, lists and scalars that are read back as them."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if not (is_dataclass(value) or isinstance(value, PathConstraint)):
        return value
    kind: Any = type(value)
    if kind in _STEP_KEYS:
        arguments = _arguments(value)
        return {_STEP_KEYS[kind]: arguments.pop(next(iter(keywords(kind)))), **arguments}
    if kind in _TYPES:
        return {"type": _TYPES[kind], **_arguments(value)}
    if kind is Payload:
        return _arguments(value)
    known = ", ".join(each.__name__ for each in CONSTRAINTS.values())
    message = f"a {kind.__name__} cannot be written as text or sent to the node; the constraints that can are {known}"
    raise PlanningError(Code.INVALID_REQUEST, message)


def _arguments(value: Any) -> dict[str, Any]:
    """Those that made it, but for the ones at their defaults."""
    kind: type = type(value)
    parameters = keywords(kind)
    given = {name: plain(own) for name, each in parameters.items() if (own := getattr(value, name)) is not each.default}
    return {name: argument for name, argument in given.items() if argument != plain(parameters[name].default)}


def _step_key(entry: Entry) -> str:
    found = [key for key in STEPS if key in entry.value]
    if len(found) > 1:
        raise entry.refusal(f"'{found[0]}' and '{found[1]}' are two steps; make each an item of a list")
    if not found:
        entry.mapping([*STEPS, *(name for kind in STEPS.values() for name in list(keywords(kind))[1:])])
        raise entry.refusal(f"a step needs one of the keys {', '.join(STEPS)}")
    return found[0]


def _holds_a_number(items: list[Any]) -> bool:
    """A list that does is a posture, and any other is a list of steps."""
    return any(isinstance(yaml_files.unquoted(item), int | float) for item in items)


def _names(entry: Entry) -> list[str]:
    return [name.text() for name in entry.one_or_more()]


def _by_joint(entry: Entry, known: tuple[str, ...] | None = None) -> dict[str, float]:
    return {joint: each.number() for joint, each in entry.mapping(known).items()}
