"""The bundled arm, simulated, at a table and a shelf. It also takes the arguments of planner.launch.py."""

from importlib.resources import files
from pathlib import Path

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription

from launch import LaunchDescription

SCENE = files("tempopt_ros") / "ros/demo_scene.yaml"


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument("rviz", default_value="true", description="Start RViz."),
            DeclareLaunchArgument("state_publisher", default_value="true", description="Start robot_state_publisher."),
            DeclareLaunchArgument("fixed_frame", default_value="base_link", description="RViz's fixed frame."),
            DeclareLaunchArgument("scene", default_value=str(SCENE), description="Scene file."),
            IncludeLaunchDescription(
                str(Path(__file__).with_name("planner.launch.py")),
                launch_arguments={"urdf": "demo", "simulate": "true"}.items(),
            ),
        ]
    )
