"""Two robots visit one fixture at the same time. The left one plans first, and the right one keeps clear of it."""

from tempopt_ros import Box, JointGoal, Planner, PoseGoal, Robot
from tempopt_ros.plots.motions import figure
from tempopt_ros.plots.style import save

DOWN, PADDING = (1, 0, 0, 0), 0.02

left = Planner(Robot.demo().placed((0, 0.5, 0)), padding=PADDING)
right = Planner(Robot.demo().placed((0, -0.5, 0)), padding=PADDING)
for planner in left, right:
    planner.scene.add("fixture", Box((0.2, 0.2, 0.15), position=(0.35, 0, 0.075)))

home = left.robot.home
steps = [PoseGoal((0.35, 0, 0.22), DOWN, dwell=0.4), JointGoal(home)]
first = left.plan(home, steps)
alone = right.plan(home, steps)

right.scene.add_robot("left", left.robot, first)
second = right.plan(home, steps)
print(f"both done after {second.duration:.2f} s; taking turns needs {first.duration + alone.duration:.2f} s")
save(figure(right.scene, second, title="A shared cell"), "shared_cell.png")
