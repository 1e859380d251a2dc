"""The demo arm takes three parts off a moving belt, and puts each on a second belt that runs across it."""

import numpy as np

from tempopt_ros import Box, Pick, Place, Planner, PoseGoal, Robot
from tempopt_ros.plots.motions import figure
from tempopt_ros.plots.style import save

robot = Robot.demo()
planner = Planner(robot, timeout=30)
DOWN = (1, 0, 0, 0)
INFEED, OUTFEED = np.array([0, 0.2, 0]), np.array([-0.1, 0, 0])  # m/s

# A belt's own box stands still. Only what lies on it moves.
planner.scene.add("infeed", Box((0.2, 1.0, 0.02), position=(0.5, -0.25, 0.09)))
planner.scene.add("outfeed", Box((1.0, 0.2, 0.02), position=(-0.1, 0.48, 0.09)))

steps = []
for number in range(3):
    name = f"part {number}"
    seen = (0.5, -0.45 - 0.9 * number, 0.126)  # by a camera, at time 0
    slot = (0.35 + 0.45 * number, 0.48, 0.126)  # likewise
    planner.scene.add(name, Box((0.04, 0.04, 0.05), position=seen, mass=0.2), velocity=INFEED)
    steps.append(Pick(name, [PoseGoal(seen, DOWN, velocity=INFEED)], dwell=0.15))
    steps.append(Place(name, [PoseGoal(slot, (0, 0, 0, 1), velocity=OUTFEED)], dwell=0.15))

trajectory = planner.plan(robot.home, steps)
for time, kind, name in trajectory.events:
    print(f"{time:5.2f} s: {kind} {name}")
save(figure(planner.scene, trajectory, title="Conveyor"), "conveyor.png")
