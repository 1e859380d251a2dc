"""The planner for your own robot. Each of the node's parameters is an argument, and a list is separated by commas.

ros2 launch tempopt_ros planner.launch.py config:=ur
ros2 launch tempopt_ros planner.launch.py urdf:=arm.urdf tip:=tool0 limits:=a.yaml,b.yaml simulate:=true
"""

from ament_index_python.packages import get_package_share_path
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription
from tempopt_ros.ros.launching import SWITCHES, TEXTS, Process, processes


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, text in TEXTS.items()),
            *(
                DeclareLaunchArgument(name, default_value="false", choices=["true", "false"], description=text)
                for name, text in SWITCHES.items()
            ),
            OpaqueFunction(function=nodes),
        ]
    )


def nodes(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    return [node(process, given["namespace"]) for process in processes(given, get_package_share_path("tempopt_ros"))]


def node(process: Process, namespace: str) -> Node:
    values = {name: literal(value) for name, value in process.parameters.items()}
    return Node(
        package=process.package,
        executable=process.executable,
        name=process.name,
        namespace=namespace,
        parameters=[process.config, values] if process.config else [values],
        remappings=list(process.remappings.items()),
        arguments=list(process.arguments),
        on_exit=Shutdown() if process.essential else None,
        output="screen",
    )


def literal(value: object) -> object:
    """Otherwise launch_ros reads text as YAML."""
    if isinstance(value, list) and isinstance(value[0], str):
        return ParameterValue(value, value_type=list[str])
    return ParameterValue(value, value_type=str) if isinstance(value, str) else value
