"""ROS parameters, made from the declarations of options. `python -m` this module prints their reference page."""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from tempopt_ros.collision.camera_obstacle import CloudOptions
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.jogger import JogOptions
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.tracking_options import TrackingOptions
from tempopt_ros.model.options import Checked, Option, PlannerOptions, choice, each_joint, option


class Setting(NamedTuple):
    """A parameter that is read once, at the start. Its default gives its type."""

    default: str | bool | float | list
    meaning: str


ROBOT = {
    "urdf": Setting("", "URDF or xacro file, or `demo` for the bundled arm. Empty waits for `robot_description`."),
    "robot_description": Setting("", "The text of a URDF, in place of the file or the topic."),
    "srdf": Setting(
        "", "SRDF or xacro file. With no `urdf`, empty takes `robot_description_semantic` if there is one."
    ),
    "robot_description_semantic": Setting("", "The text of an SRDF, in place of the file or the topic."),
    "tip": Setting([], "The link that pose goals are for, or one for each arm. It may be left out where it is clear."),
    "group": Setting("", "[The SRDF's group](groups.md) to plan for. Other joints stay where they are measured."),
    "hold": Setting([], "Joints that are not planned, and stay where they are measured."),
    "limits": Setting(
        [], "Joint limit files in MoveIt's schema. The tightest value wins, but an effort replaces the URDF's."
    ),
    "package_dirs": Setting([], "Packages, or folders of packages, that no sourced workspace provides."),
    "xacro_args": Setting([], "Arguments for xacro, each as `name:=value`."),
    "controller": Setting("joint_trajectory_controller", "Name of the trajectory controller."),
    "controllers": Setting([], "[Several controllers](execution.md#several-controllers), in place of `controller`."),
    "gripper": Setting("", "The gripper's action, or its controller. Empty only announces grips on `~/events`."),
    "grippers": Setting([], "A gripper for each tip, in their order, in place of `gripper`."),
}
PLANNER = {
    "use_action": Setting(True, "Prefer the FollowJointTrajectory action, where it exists, to the topic."),
    "joint_states_topic": Setting("joint_states", "Where the arm's state comes from."),
    "tool": Setting("", "[A tool](your-robot.md#a-tool) on `tip`, as a file, as YAML text or as nested parameters."),
    "scene": Setting("", "Scene file to load."),
    "neighbours": Setting(
        [], "The planner nodes that [share the cell](moving.md#two-planners-in-one-cell). Its own name is ignored."
    ),
    "cell_pose": Setting([], "Where the URDF's root stands in that cell, as x, y, z and perhaps a quaternion."),
    "moveit": Setting(True, "Serve MoveIt's clients, where moveit_msgs is installed."),
}
SIMULATOR = {
    "start": Setting([], "Posture to start in, root to tip. Empty is the robot's home."),
    "controller_joints": Setting(
        [], "For each of `controllers`, its joints, separated by spaces. Empty gives each arm a controller."
    ),
    "rate": Setting(100.0, "Joint states published in each second, from 1 to 1000."),
    "publish_clock": Setting(False, "Keep simulated time, and publish it on `/clock`."),
    "parallel_gripper": Setting(False, "Serve `gripper` as ParallelGripperCommand, and not as GripperCommand."),
}
FRICTION = 2e-4  # rad, in the simulator
FLOOR = "`base`, the default, is the height of the arm's base, and `none` removes it."


@dataclass(frozen=True, kw_only=True)
class SimulatorOptions(Checked):
    speed_scaling: float = option(1.0, "", 0.0, 1.0, "Speed at which trajectories are played. 0 pauses.")
    delay: float = option(0.0, "s", 0.0, 1.0, "Time that each trajectory on the topic spends in transit.")
    lag: float | tuple[float, ...] = each_joint(0.03, "s", 0.0, 1.0, "First-order lag of the joints.")
    friction: float | None = option(
        None,
        "rad",
        0.0,
        0.002,
        f"Error that friction leaves while a joint moves. By default {FRICTION:g}, or 0 without `control_msgs`.",
    )
    controller_tolerance: float = option(0.0, "rad", 0.0, 10.0, "Path error at which the controller aborts. 0 is none.")
    controller_state: str = choice(("active", "inactive"), "An inactive controller is silent, and comes back holding.")
    affected_controller: int = option(
        0, "", 0, 32, "The one of `controllers`, from 1, that has the scaling, delay, tolerance and state. 0 is all."
    )
    time: str = choice(("running", "paused"), "With `publish_clock`, whether simulated time passes.")
    gripper_time: float = option(0.2, "s", 0.0, 60.0, "Time that the gripper takes to open or close.")
    gripper_stall_at: float | None = option(None, "rad", -1e3, 1e3, "Position at which the fingers meet an object.")
    gripper_state: str = choice(("working", "faulty"), "A faulty gripper does not move, and aborts every goal.")


def declare_settings(node: Node, settings: Mapping[str, Setting]) -> dict[str, Any]:
    values = {}
    for name, (default, meaning) in settings.items():
        descriptor = ParameterDescriptor(description=meaning, read_only=True, dynamic_typing=True)
        value = node.declare_parameter(name, None if default == [] else default, descriptor).value
        if isinstance(default, list):
            value = [] if value is None else [value] if isinstance(value, str | int | float) else list(value)
        elif type(value) is not type(default) and not (isinstance(default, float) and type(value) is int):
            raise PlanningError(Code.INVALID_REQUEST, f"{name} must be a {type(default).__name__}, not {value!r:.80}")
        values[name] = value
    return values


def names_in(settings: Mapping[str, Any], singular: str) -> list[str]:
    """The controllers or grippers: those of the plural setting, or else that of the singular."""
    names = [name for name in settings[f"{singular}s"] if name != ""]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise PlanningError(Code.INVALID_REQUEST, f"{singular}s must be names that differ, not {names!r:.200}")
    return names or list(filter(None, [settings[singular]]))


def declare_nested(node: Node, name: str) -> dict[str, Any]:
    """The parameters `name.*` that were given, as the mapping that a parameter file has under `name`."""
    nested: dict[str, Any] = {}
    for given in [each for each in node._parameter_overrides if each.startswith(f"{name}.")]:
        value = node.declare_parameter(given, None, ParameterDescriptor(read_only=True, dynamic_typing=True)).value
        *outer_keys, key = given.split(".")[1:]
        mapping = nested
        for outer in outer_keys:
            mapping = mapping.setdefault(outer, {})
        mapping[key] = list(value) if isinstance(value, array) else value
    return nested


class Options:
    """Parameters that can change at run time. A change that is refused leaves all of them as they were."""

    def __init__(self, node: Node, *kinds: type[Checked], changed: Callable[[], None]) -> None:
        self._kinds, self._changed, self.values = kinds, changed, {}
        self._joint_names: Sequence[str] = ()
        for name, declared in declared_options(*kinds):
            descriptor = ParameterDescriptor(
                description=declared.meaning, additional_constraints=_span(declared), dynamic_typing=True
            )
            self.values[name] = node.declare_parameter(name, declared.default, descriptor).value
        self._check({})
        node.add_on_set_parameters_callback(self._on_set)
        node.add_post_set_parameters_callback(self._after_set)

    def get(self, kind: type[Checked], base: float = 0.0, **changes: Any) -> Any:
        """The present values of one kind. `base` is the height that the floor's word `base` stands for."""
        values = {name: changes.get(name, self.values[name]) for name in kind.declared()}
        if isinstance(floor := values.get("floor"), str):
            values["floor"] = {"base": base, "none": None}.get(floor.lower(), floor)
        for name, value in values.items():
            if isinstance(value, bool) and not kind.declared()[name].words:
                raise PlanningError(Code.INVALID_REQUEST, f"{name} must be a number, not {value}")
        return kind(**values)

    def use_joints(self, joint_names: Sequence[str]) -> None:
        """Refuse lists that are not for these joints, now and at each change."""
        for kind in self._kinds:
            self.get(kind).check_joints(joint_names)
        self._joint_names = joint_names

    def _check(self, changes: dict[str, Any]) -> None:
        for kind in self._kinds:
            try:
                options = self.get(kind, **changes)
                if self._joint_names:
                    options.check_joints(self._joint_names)
            except PlanningError as error:
                hint = f". {FLOOR}" if error.message.startswith("floor") else ""
                raise PlanningError(error.code, error.message + hint) from None

    def _on_set(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = self._ours(parameters)
        try:
            if None in changes.values():
                raise PlanningError(Code.INVALID_REQUEST, "a parameter of this node cannot be deleted")
            self._check(changes)
        except PlanningError as error:
            return SetParametersResult(successful=False, reason=error.message)
        return SetParametersResult(successful=True)

    def _after_set(self, parameters: list[Parameter]) -> None:
        if changes := self._ours(parameters):
            self.values.update(changes)
            self._changed()

    def _ours(self, parameters: list[Parameter]) -> dict[str, Any]:
        return {parameter.name: parameter.value for parameter in parameters if parameter.name in self.values}


def warn_of_misspellings(node: Node) -> None:
    """ROS drops a parameter that is not declared without a word, which for `velocity_scal` would be a hazard."""
    known = list(node.get_parameters_by_prefix(""))
    for name in node._parameter_overrides.keys() - set(known):
        for nearest in get_close_matches(name, known, n=1, cutoff=0.75):
            node.get_logger().warning(f"unknown parameter '{name}' is ignored; did you mean '{nearest}'?")


def reference() -> str:
    """The text of docs/parameters.md."""
    return "\n".join(
        [
            "# Parameters",
            "",
            "This page is made by `python -m tempopt_ros.ros.parameters > docs/parameters.md`.",
            "A file may be named by its path or as `package://name/path`.",
            *_settings_table("Both nodes, read at the start", ROBOT),
            *_settings_table("`planner_node`, read at the start", PLANNER),
            *_options_table("`planner_node`, changeable at run time", PlannerOptions, ExecutionOptions),
            "",
            "A change applies to the next request, and `speed_override` also to the present motion.",
            "For a sliding joint, read m for rad.",
            *_options_table("`planner_node`'s model of the arm's tracking, changeable at run time", TrackingOptions),
            "",
            "A list has a number for each joint, from root to tip. A change of the model discards what was learnt.",
            *_options_table("`planner_node`'s jogging, changeable at run time", JogOptions),
            *_options_table("`planner_node`'s depth camera, changeable at run time", CloudOptions),
            *_settings_table("`simulator_node`, read at the start", SIMULATOR),
            *_options_table("`simulator_node`, changeable at run time", SimulatorOptions),
        ]
    )


def declared_options(*kinds: type[Checked]) -> Iterator[tuple[str, Option]]:
    for kind in kinds:
        for name, declared in kind.declared().items():
            if name == "floor":  # the library assumes none, but a node moves a real arm
                declared = declared._replace(default="base", meaning=f"{declared.meaning} {FLOOR}")
            yield name, declared


def _span(declared: Option) -> str:
    if declared.words:
        return ", ".join(declared.words)
    return f"{declared.lowest:g} to {declared.highest:g} {declared.unit}".strip() + ", or a list" * declared.each_joint


def _shown(default: object) -> str:
    return "" if default in (None, "", []) else f"`{str(default).lower()}`"


def _settings_table(title: str, settings: Mapping[str, Setting]) -> Iterator[str]:
    yield from ("", f"## {title}", "", "| Name | Type | Default | Meaning |", "| --- | --- | --- | --- |")
    for name, (default, meaning) in settings.items():
        yield f"| `{name}` | {type(default).__name__} | {_shown(default)} | {meaning} |"


def _options_table(title: str, *kinds: type[Checked]) -> Iterator[str]:
    yield from ("", f"## {title}", "", "| Name | Default | Range | Meaning |", "| --- | --- | --- | --- |")
    for name, declared in declared_options(*kinds):
        yield f"| `{name}` | {_shown(declared.default)} | {_span(declared)} | {declared.meaning} |"


if __name__ == "__main__":
    print(reference())
