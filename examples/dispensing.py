"""The demo arm lays a closed bead of glue round a lid at 50 mm/s, with events that open and close the valve."""

import numpy as np

from tempopt_ros import Box, Cylinder, Event, Follow, JointGoal, Planner, PoseGoal, Robot, Shift, Tool
from tempopt_ros.plots.motions import figure
from tempopt_ros.plots.style import save

DOWN = (0, 1, 0, 0)
SPEED = 0.05

nozzle = Tool((0, 0, 0.1), shape=Cylinder(0.004, 0.1, position=(0, 0, 0.05)), mass=0.3)
robot = Robot.demo().with_tool(nozzle)
planner = Planner(robot, timeout=30)
planner.scene.add("lid", Box((0.22, 0.32, 0.1), position=(0.48, 0, 0.05)))

# A rounded rectangle 2 mm above the lid. The nozzle may spin, and lean by 5 degrees.
angles = np.linspace(0, 2 * np.pi, 120)
radii = (np.cos(angles) ** 4 + np.sin(angles) ** 4) ** -0.25
points = np.c_[0.48 + 0.09 * radii * np.cos(angles), 0.14 * radii * np.sin(angles), np.full(120, 0.102)]
bead = [PoseGoal(point, DOWN, free_spin=True, orientation_tolerance=np.radians(5)) for point in points]

steps = [
    PoseGoal(points[0] + (0, 0, 0.05), DOWN),
    Shift((0, 0, -0.05), stop=True),
    Event("valve open"),
    Follow(bead, speed=SPEED),
    Event("valve closed"),
    Shift((0, 0, 0.05)),
    JointGoal(robot.home),
]
trajectory = planner.plan(robot.home, steps)
opened, closed = (time for time, _, _ in trajectory.events)
print(f"the bead takes {closed - opened:.2f} s of {trajectory.duration:.2f} s")
save(figure(planner.scene, trajectory, title="Dispensing"), "dispensing.png")
