"""The demo arm takes its tool through one point to another, on Pinocchio's forward dynamics."""

import numpy as np

from tempopt_ros import Robot, System, Target, optimise
from tempopt_ros.plots.solutions import solution_figure
from tempopt_ros.plots.style import save

robot = Robot.demo()
system = System.from_robot(robot, control_cost=1e4 / robot.limits.torque**2, compensate_gravity=True)
rest = np.zeros(7)
velocities = np.r_[rest, np.ones(7)]  # picks them out of the state

solution = optimise(
    system,
    start=np.r_[robot.home, rest],
    targets=[
        Target.tool(robot, [0.4, 0.3, 0.6], precision=1e7, step=20),
        Target.tool(robot, [0.2, 0.5, 0.3], precision=1e7, step=40),
        Target(np.zeros(14), precision=1e6 * velocities, step=40),
    ],
    running_cost=Target(np.zeros(14), precision=1e3 * velocities),
    time_cost=1e3,
    steps=40,
)
print(f"targets at {solution.target_times[:2].round(3)} s, {solution.message}")

names = [f"{joint} ({unit})" for unit in ("rad", "rad/s") for joint in robot.joint_names]
save(solution_figure(solution, names), "seven_joints.png")
