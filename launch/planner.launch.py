"""The planner for your own robot. Each of the node's parameters is an argument, and a list is separated by commas.

ros2 launch tempopt_ros planner.launch.py config:=ur
ros2 launch tempopt_ros planner.launch.py urdf:=arm.urdf tip:=tool0 limits:=a.yaml,b.yaml simulate:=true
"""

from pathlib import Path

from ament_index_python.packages import get_package_share_path
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.options import PlannerOptions
from tempopt_ros.ros.parameters import PLANNER, ROBOT, SIMULATOR, declared_options

PARAMETERS = {
    **ROBOT,
    **PLANNER,
    **dict(declared_options(PlannerOptions, ExecutionOptions)),
    "start": SIMULATOR["start"],
}
SWITCHES = {
    "simulate": "Start the simulated arm too.",
    "rviz": "Start RViz.",
    "use_sim_time": "Take the time from /clock.",
}


def generate_launch_description() -> LaunchDescription:
    texts = {
        "config": "Ready settings (ur, fr3, gen3) or a parameter file of your own. Other arguments override it.",
        "namespace": "Namespace of the robot.",
        "fixed_frame": "RViz's fixed frame, if the robot has no base_link.",
        **{name: declared.meaning for name, declared in PARAMETERS.items()},
    }
    return LaunchDescription(
        [
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, text in texts.items()),
            *(
                DeclareLaunchArgument(name, default_value="false", choices=["true", "false"], description=text)
                for name, text in SWITCHES.items()
            ),
            OpaqueFunction(function=nodes),
        ]
    )


def nodes(context: LaunchContext) -> list[Node]:
    given, share = context.launch_configurations, get_package_share_path("tempopt_ros")
    clock = {"use_sim_time": True} if given["use_sim_time"] == "true" else {}
    parameters: list = [{name: typed(name, given[name]) for name in PARAMETERS if given[name]} | clock]
    if config := given["config"]:
        file = share / "config" / f"{config}.yaml" if config.isidentifier() else Path(config).expanduser()
        if not file.is_file():  # launch_ros would go on without it
            raise FileNotFoundError(f"config must be ur, fr3, gen3 or a parameter file, but there is no {file}")
        parameters.insert(0, file)

    common = {"namespace": given["namespace"], "output": "screen"}
    ours = {"package": "tempopt_ros", "parameters": parameters, **common}
    started = [Node(executable="planner_node", name="tempopt", on_exit=Shutdown(), **ours)]
    if given["simulate"] == "true":
        started.append(Node(executable="simulator_node", name="simulator", **ours))
    if given["rviz"] == "true":
        arguments = ["-d", str(share / "config" / "tempopt.rviz")]
        arguments += ["-f", given["fixed_frame"]] if given["fixed_frame"] else []
        started.append(Node(package="rviz2", executable="rviz2", arguments=arguments, parameters=[clock], **common))
    return started


def typed(name: str, text: str) -> object:
    """An argument as a parameter. Names and paths stay text, whatever they look like."""
    default = PARAMETERS[name].default
    if isinstance(default, list):
        items = [item.strip(" '\"") for item in text.strip("[]").split(",")]
        return list(map(float, items)) if name == "start" else ParameterValue(items, value_type=list[str])
    if default == "":
        return ParameterValue(text, value_type=str)
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text)
