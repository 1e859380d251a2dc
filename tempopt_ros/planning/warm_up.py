"""Small plans on the demo arm that between them call every kernel, so that no real request waits for one."""

from functools import cache

import numpy as np

from tempopt_ros.collision.shapes import Box
from tempopt_ros.goals import JointGoal, PoseGoal
from tempopt_ros.planning.configuration import sides_of
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.kinematics import Kinematics
from tempopt_ros.robot.robot import Robot


@cache
def warm_up() -> None:
    planner = Planner(Robot.demo(), timeout=3600, seeds=1)
    home = planner.robot.home
    swing, tip = np.eye(len(home))[0], planner.robot.pose(home)[:3, 3]
    planner.plan(home, PoseGoal(tip, line=True), [PoseGoal(tip + 0.05, position_tolerance=0.01)], max_tool_speed=0.5)
    sides_of(Kinematics(np.zeros((7, 3, 4)), np.zeros(6, bool)), np.zeros((1, 6)))  # the demo arm has seven joints
    planner.retime([home, home + swing])
    planner.scene.add("post", Box((0.05, 0.05, 0.05), position=tip))
    trajectory = planner.plan(home - swing, JointGoal(home + swing))
    planner.stop(trajectory, trajectory.duration / 4)
