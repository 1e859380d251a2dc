"""Two arms reach for a bar at once, carry it over a wall with both hands, and go back."""

from pathlib import Path

from tempopt_ros import AllOf, Box, Grip, JointGoal, Planner, PoseGoal, RelativePose, Release, Robot
from tempopt_ros.plots.motions import figure
from tempopt_ros.plots.style import save

DOWN, LEVEL = (0, 1, 0, 0), (0, 0, 0, 1)
READY = [0, 0.1, 1.4, 0, 1.2, 0] * 2

robot = Robot.from_urdf(Path(__file__).with_name("two_arms.urdf.xacro"), tip=["left_tool", "right_tool"])
planner = Planner(robot, timeout=30)
planner.scene.add("table", Box((0.5, 0.9, 0.05), position=(0.5, 0, 0.025)))
planner.scene.add("wall", Box((0.02, 0.6, 0.1), position=(0.47, 0, 0.1)))
planner.scene.add("bar", Box((0.04, 0.44, 0.04), position=(0.6, 0, 0.07), mass=1.0))

left = PoseGoal((0.6, 0.18, 0.09), DOWN, link="left_tool")
right = PoseGoal((0.6, -0.18, 0.09), DOWN, link="right_tool")
carry = PoseGoal((0.35, 0.05, 0.07), LEVEL, link="bar", constraints=[RelativePose("right_tool", "left_tool")])
steps = [AllOf([left, right]), Grip("bar", link="left_tool"), carry, Release("bar"), JointGoal(READY)]

trajectory = planner.plan(READY, steps)
print(f"carried in {trajectory.duration:.2f} s")
save(figure(planner.scene, trajectory, title="Two arms"), "two_arms.png")
planner.scene.apply(trajectory)
