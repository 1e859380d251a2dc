"""The bundled arm, simulated, at a table and a shelf. It also takes the arguments of planner.launch.py."""

from importlib.resources import files
from pathlib import Path

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

PACKAGE = files("tempopt_ros")


def generate_launch_description() -> LaunchDescription:
    urdf = ParameterValue((PACKAGE / "robot/demo/arm.urdf").read_text(encoding="utf-8"), value_type=str)
    return LaunchDescription(
        [
            DeclareLaunchArgument("rviz", default_value="true", description="Start RViz."),
            DeclareLaunchArgument("state_publisher", default_value="true", description="Start robot_state_publisher."),
            DeclareLaunchArgument("namespace", default_value="", description="Namespace of the robot."),
            DeclareLaunchArgument(
                "scene", default_value=str(PACKAGE / "ros/demo_scene.yaml"), description="Scene file."
            ),
            IncludeLaunchDescription(
                str(Path(__file__).with_name("planner.launch.py")),
                launch_arguments={"urdf": "demo", "simulate": "true"}.items(),
            ),
            Node(
                package="robot_state_publisher",
                executable="robot_state_publisher",
                namespace=LaunchConfiguration("namespace"),
                parameters=[{"robot_description": urdf}],
                condition=IfCondition(LaunchConfiguration("state_publisher")),
            ),
        ]
    )
