"""The demo arm, with a suction cup, stacks eight boxes from a table on a pallet. It is one request."""

from itertools import product

from tempopt_ros import Box, Cylinder, JointGoal, Pick, Place, Planner, PoseGoal, Robot, Tool, Upright
from tempopt_ros.plots.motions import figure
from tempopt_ros.plots.style import save

DOWN, DOWN_TURNED, LEVEL = (0, 1, 0, 0), (1, 0, 0, 0), (0, 0, 0, 1)
SIZE, GAP = (0.12, 0.1, 0.06), 0.001

cup = Tool((0, 0, 0.08), shape=Cylinder(0.015, 0.08, position=(0, 0, 0.04)), mass=0.2)
robot = Robot.demo().with_tool(cup)
planner = Planner(robot, timeout=30)
planner.scene.add("table", Box((0.35, 0.3, 0.05), position=(0.45, -0.3, 0.025)))
planner.scene.add("pallet", Box((0.3, 0.26, 0.05), position=(0.4, 0.35, 0.025)))

steps = []
for number, (layer, row, column) in enumerate(product(range(2), repeat=3)):
    name, x, y, top = f"box {number}", 0.38 + 0.14 * column, -0.36 + 0.12 * row, 0.17 - 0.06 * layer
    planner.scene.add(name, Box(SIZE, position=(x, y, top - 0.03), mass=1.0))
    slot = 0.34 + (SIZE[0] + GAP) * column, 0.3 + (SIZE[1] + GAP) * row, 0.08 + 0.06 * layer
    steps.append(Pick(name, [PoseGoal((x, y, top), DOWN), PoseGoal((x, y, top), DOWN_TURNED)], dwell=0.1))
    steps.append(Place(name, [PoseGoal(slot, LEVEL, constraints=[Upright(0.1)])], dwell=0.1))

trajectory = planner.plan(robot.home, [*steps, JointGoal(robot.home)])
print(f"{len(steps) // 2} boxes in {trajectory.duration:.2f} s")
save(figure(planner.scene, trajectory, title="Palletising"), "palletising.png")
planner.scene.apply(trajectory)  # the boxes are now on the pallet
