"""What the launch files start, as plain data, so that it needs no `launch`."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import yaml

from tempopt_ros.collision.camera_obstacle import CloudOptions
from tempopt_ros.execution.jogger import JogOptions
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.tracking_options import TrackingOptions
from tempopt_ros.model.options import Option, PlannerOptions
from tempopt_ros.ros import isolation
from tempopt_ros.ros.description import urdf_text
from tempopt_ros.ros.parameters import PLANNER, ROBOT, SIMULATOR, Setting, declared_options

PARAMETERS: dict[str, Setting | Option] = {
    **ROBOT,
    **PLANNER,
    **dict(declared_options(CloudOptions, PlannerOptions, ExecutionOptions, TrackingOptions, JogOptions)),
    "start": SIMULATOR["start"],
    "controller_joints": SIMULATOR["controller_joints"],
}
TEXTS = {
    "config": "Ready settings (ur, fr3, gen3, gazebo) or a parameter file of your own. Other arguments override it.",
    "namespace": "Namespace of the robot.",
    "fixed_frame": "RViz's fixed frame. Empty is the robot's root link.",
    "state_publisher": "Whether to start robot_state_publisher for the simulated arm. Empty follows `rviz`.",
    **{name: declared.meaning for name, declared in PARAMETERS.items()},
}
SWITCHES = {
    "simulate": "Plan for a simulated arm, which is started too.",
    "rviz": "Start RViz.",
    "use_sim_time": "Take the time from /clock.",
}
_PLANNER_NAME = "tempopt"


class Process(NamedTuple):
    package: str
    executable: str
    name: str | None
    parameters: Mapping[str, Any]
    remappings: Mapping[str, str]
    config: Path | None = None
    arguments: tuple[str, ...] = ()
    essential: bool = False  # the launch ends when it does


def processes(given: Mapping[str, str], share: Path) -> list[Process]:
    """What to start for the launch arguments `given`. `share` is the folder that holds config/."""
    simulate, rviz = given["simulate"] == "true", given["rviz"] == "true"
    clock = {"use_sim_time": True} if given["use_sim_time"] == "true" else {}
    parameters: dict[str, Any] = {name: _typed(name, given[name]) for name in PARAMETERS if given[name]} | clock
    file = _config_file(given["config"], share) if given["config"] else None
    overridden = set(parameters)
    if simulate:
        controllers = parameters.pop("controllers", None) or (_listed("controllers", file) if file else [])
        grippers = parameters.pop("grippers", [])
        parameters |= isolation.WIRING | {"gripper": isolation.GRIPPER if given["gripper"] else ""}
        if controllers:
            parameters["controllers"] = isolation.stand_ins(isolation.CONTROLLER, len(controllers))
        if grippers:
            parameters["grippers"] = isolation.stand_ins(isolation.GRIPPER, len(grippers))
        overridden = {*parameters, "controllers", "grippers"}
    remappings = isolation.REMAPPINGS if simulate else {}
    config = _without(overridden, file) if file else None

    planner = Process("tempopt_ros", "planner_node", _PLANNER_NAME, parameters, remappings, config, essential=True)
    started = [planner]
    if simulate:
        started.append(planner._replace(executable="simulator_node", name="simulator"))
        wanted = (given["state_publisher"] or given["rviz"]).lower() in ("true", "1")
        if wanted and (urdf := urdf_text(parameters)):
            settings = {"robot_description": urdf, **clock}
            started.append(
                Process("robot_state_publisher", "robot_state_publisher", "simulator_tf", settings, remappings)
            )
    if rviz:
        planner_frame = f"{given['namespace']}/{_PLANNER_NAME}".lstrip("/")
        arguments = "-d", str(share / "config" / "tempopt.rviz"), "-f", given["fixed_frame"] or planner_frame
        started.append(Process("rviz2", "rviz2", None, clock, remappings, arguments=arguments))
    return started


def _typed(name: str, text: str) -> object:
    """An argument as a parameter. Names and paths stay text, whatever they look like."""
    default = PARAMETERS[name].default
    per_joint = name == "start" or (getattr(PARAMETERS[name], "each_joint", False) and "," in text)
    if isinstance(default, list) or per_joint:
        items = [item.strip(" '\"") for item in text.strip("[]").split(",")]
        return list(map(float, items)) if per_joint else items
    if default == "":
        return text
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text)


def _config_file(config: str, share: Path) -> Path:
    file = share / "config" / f"{config}.yaml" if config.isidentifier() else Path(config).expanduser()
    if not file.is_file():  # launch_ros would go on without it
        raise FileNotFoundError(f"config must be ur, fr3, gen3, gazebo or a parameter file, but there is no {file}")
    return file


def _listed(name: str, config: Path) -> list[yaml.Node]:
    """The items of a list parameter in any section of a parameter file."""
    sections = _sections(yaml.compose(config.read_text("utf-8-sig"), yaml.SafeLoader))
    values = [value for section in sections for key, value in section.value if key.value == name]
    return next((value.value for value in reversed(values) if isinstance(value, yaml.SequenceNode)), [])


def _without(names: Collection[str], config: Path) -> Path:
    """A copy of a parameter file without some parameters.

    Giving them after the file does not always override them: ROS merges sections in the order in which their node
    names first appear, whichever file they are in.
    """
    document = yaml.compose(config.read_text("utf-8-sig"), yaml.SafeLoader)  # unlike loading, this keeps each type
    if document is None:
        return config
    for section in _sections(document):
        section.value = [(name, value) for name, value in section.value if name.value not in names]
    with NamedTemporaryFile("w", encoding="utf-8", prefix=f"{config.stem}_", suffix=".yaml", delete=False) as copy:
        yaml.serialize(document, copy, allow_unicode=True)
    return Path(copy.name)


def _sections(node: yaml.Node | None) -> Iterator[yaml.MappingNode]:
    """Each mapping of parameters in a parameter file."""
    for key, section in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value == "ros__parameters" and isinstance(section, yaml.MappingNode):
            yield section
        else:
            yield from _sections(section)
