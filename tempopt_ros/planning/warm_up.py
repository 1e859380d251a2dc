"""Small plans on the demo arm that between them call every kernel, so that no real request waits for one."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tempopt_ros.collision.cavities import load_kernels
from tempopt_ros.collision.shapes import Box, PointCloud
from tempopt_ros.constraints.configuration import side_sines
from tempopt_ros.constraints.contour import track
from tempopt_ros.constraints.look_at import LookAt
from tempopt_ros.model.goals import JointGoal, PoseGoal
from tempopt_ros.model.steps import AnyOrder, Shift
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.planning.jog.commands import by_twist
from tempopt_ros.planning.jog.steering import steer, trace
from tempopt_ros.robot.kinematics import Kinematics
from tempopt_ros.robot.robot import Robot


@cache
def warm_up(make_planner: Callable[..., Any]) -> None:
    """`make_planner` is the class `Planner`, whose module imports this one."""
    load_kernels()
    planner = make_planner(Robot.demo(), timeout=3600, seeds=1)
    home = planner.robot.home
    swing = np.eye(len(home))[0]
    tip = planner.robot.pose(home)[:3, 3]
    planner.plan(home, PoseGoal(tip, line=True), [PoseGoal(tip + 0.05, position_tolerance=0.01)], max_tool_speed=0.5)
    PointCloud([tip]).without(planner.robot, home)
    planner.plan(home, [Shift((0.0, 0.0, 0.01))])
    planner.plan(home, AnyOrder([JointGoal(home + swing), JointGoal(home - swing)]))
    planner.plan(home, JointGoal(home), [JointGoal(home + swing)], start_velocity=swing)
    _jog(planner.robot)
    planner.retime([home, home + swing])
    planner.scene.add("post", Box((0.05, 0.05, 0.05), position=tip))
    planner.plan(home - swing, JointGoal(home + swing), constraints=[LookAt((0, 0, -10), 1.0)])
    trajectory = planner.plan(home - swing, JointGoal(home + swing))
    planner.with_tracking(Tracking(lag=0.03)).plan(home - swing, JointGoal(home + swing))
    planner.with_tracking(Tracking(stiffness=1e4, damping=100)).stop(trajectory, trajectory.duration / 4)
    planner.scene.add("post", Box((0.2, 0.2, 0.05), position=tip))
    planner.scene.world().leaving(home, ["post"]).is_clear(home, home + swing)
    planner.scene.clear()
    planner.scene.add("ball", Box((0.05, 0.05, 0.05), position=tip + 1), velocity=(0, 0, 1))
    planner.scene.at(planner.plan(home, JointGoal(home + swing)).duration)
    planner.scene.add_robot("twin", planner.robot, trajectory)
    track(np.eye(2), np.ones((2, 2)), np.eye(2))  # a whole Follow would import much of SciPy
    six_joints = Kinematics._make(field[:-1] for field in planner.robot.kinematics)  # the demo arm has seven
    side_sines(six_joints, np.zeros((1, 6)))


def _jog(robot: Robot) -> None:
    heading, still = by_twist(robot, (1, 0, 0), (0, 0, 0)).heading, np.zeros(len(robot.home))
    trace(heading, np.array(robot.home), np.ones(1))
    steer(heading, np.array([robot.home, still, still]), 0.1, robot.limits.rates, 0.02, 1)
