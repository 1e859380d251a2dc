"""The demo arm takes a part out of a bin that a depth camera sees, by the grasp that makes the whole cycle quickest."""

import numpy as np
from scipy.spatial.transform import Rotation

from tempopt_ros import Box, JointGoal, Pick, Place, Planner, PointCloud, PoseGoal, Robot
from tempopt_ros.plots.motions import figure
from tempopt_ros.plots.style import save

robot = Robot.demo()
planner = Planner(robot, timeout=30)

# What a camera would give: points on the bin's floor and walls, and on the part.
part = Box((0.04, 0.04, 0.05), position=(0.5, -0.31, 0.045), mass=0.3)
grid = np.mgrid[0.36:0.641:0.007, -0.36:-0.139:0.007, 0.02:0.121:0.007].reshape(3, -1).T
on_the_bin = (grid[:, :2] == grid[:, :2].max(axis=0)).any(axis=1) | (grid == grid.min(axis=0)).any(axis=1)
on_the_part = (np.abs(grid - part.position) < 0.022).all(axis=1)
seen = PointCloud(grid[on_the_bin | on_the_part])

planner.scene.add("part", part)
planner.scene.add("bin", seen.without(part).without(robot, robot.home))
planner.scene.add("tray", Box((0.25, 0.25, 0.02), position=(0.4, 0.35, 0.04)))

# The hand points down at any of 24 spins. Some of them would put it into the wall beside the part.
spins = [Rotation.from_euler("yz", (180, spin), degrees=True) for spin in range(0, 360, 15)]
grasps = [PoseGoal((0.5, -0.31, 0.055), spin.as_quat()) for spin in spins]
on_the_tray = PoseGoal((0.4, 0.35, 0.075), (0, 0, 0, 1))
steps = [Pick("part", grasps, lift=0.13), Place("part", [on_the_tray]), JointGoal(robot.home)]

trajectory = planner.plan(robot.home, steps)
print(f"grasp {trajectory.choices[0]}, and a cycle of {trajectory.duration:.2f} s")
save(figure(planner.scene, trajectory, title="Bin picking"), "bin_picking.png")
planner.scene.apply(trajectory)
