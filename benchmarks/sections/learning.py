"""How well one ordinary move shows each joint's lag: to the node, and to `Tracking.fit`."""

import json
import subprocess
from collections.abc import Iterator

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from scipy.signal import lfilter
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import Goal
from tempopt_interfaces.srv import Plan

from benchmarks.measure import Row
from benchmarks.reference import Reference
from benchmarks.sections.node import Client
from tempopt_ros import JointGoal, Planner, Robot, Tracking
from tempopt_ros.arrays import Array
from tempopt_ros.ros.processes import Processes

LAGS = 0.02, 0.1  # s, between which each joint's is drawn
STRIDE = 0.1, 0.4  # rad from home, on alternate sides, between which each joint's goal is drawn
SCALES = {"velocity_scale": 0.5, "acceleration_scale": 0.5}
FRICTION = 2e-4  # rad, in the simulator
STEP, PERIOD, NOISE = 1e-4, 0.01, 1e-4  # s of the integration, s between samples, and rad in them
FITTING = 0.5  # s that the node is given for its fit


def learning(reference: Reference) -> Iterator[Row]:
    robot = Robot.demo()
    yield _row("`Tracking.fit`", list(_fitted(robot, reference)))
    with Processes(output=subprocess.DEVNULL) as processes:
        cell = Cell(processes, robot)
        errors = [cell.learnt(goal, lags) / lags - 1 for goal, lags in _trials(robot, reference, 14)]
        yield _row(f"The node, from {cell.report()['progress from']}", errors)


def _trials(robot: Robot, reference: Reference, count: int) -> Iterator[tuple[Array, Array]]:
    random, joints = reference.random(), len(robot.home)
    for number in range(reference.count(count)):
        yield robot.home + (-1) ** number * random.uniform(*STRIDE, joints), random.uniform(*LAGS, joints)


def _fitted(robot: Robot, reference: Reference) -> Iterator[Array]:
    planner, start, random = Planner(robot), robot.home, reference.random()
    for goal, lags in _trials(robot, reference, 100):
        trajectory = planner.plan(start, JointGoal(goal), **SCALES)
        times = np.arange(-0.1, trajectory.duration + 0.3, STEP)
        commands = trajectory.at(times).position
        shares = -np.expm1(-STEP / lags)
        moved = [lfilter([a], [1, a - 1], joint) for a, joint in zip(shares, (commands - start).T, strict=True)]
        measured = start + np.transpose(moved) + random.normal(0, NOISE, commands.shape)
        rows, start = slice(None, None, round(PERIOD / STEP)), goal
        yield Tracking.fit(times[rows], commands[rows], measured[rows]).lag / lags - 1


def _row(name: str, errors: list[Array]) -> Row:
    percent = 100 * np.abs(errors).ravel()
    within = f"{(percent <= 10).sum()} / {len(percent)}"
    return {"Learnt by": name, "Within 10%": within, "Median error, %": np.median(percent), "Worst": percent.max()}


class Cell(Client):
    def __init__(self, processes: Processes, robot: Robot) -> None:
        super().__init__(processes)
        processes.start("planner_node", urdf="demo", state_timeout=5.0, **SCALES)
        processes.start("simulator_node", urdf="demo", friction=FRICTION)
        node, self._reports = processes.client("learning"), []
        node.create_subscription(DiagnosticArray, "/diagnostics", lambda message: self._reports.append(message), 1)
        self._setters = {
            name: node.create_client(SetParameters, f"{name}/set_parameters") for name in ("tempopt", "simulator")
        }
        self.wait(lambda: self.plan.service_is_ready() and self.mover.server_is_ready())
        self.wait(lambda: self.call(Plan.Request(goal=Goal(joints=robot.home))).success or self.pause(0.2))

    def learnt(self, goal: Array, lags: Array) -> Array:
        """By a node that has forgotten all that it knew. A move that fails counts too."""
        self._set("simulator", "lag", lags.tolist())
        self._set("tempopt", "tracking", "none")
        self._set("tempopt", "tracking", "learn")
        self.wait((sent := self.mover.send_goal_async(Move.Goal(goal=Goal(joints=goal)))).done)
        self.wait((answer := sent.result().get_result_async()).done)
        if not (result := answer.result().result).success:
            print(f"A move ended with {result.code}: {result.message}")
        return np.array(json.loads(self.report()["lag"]))

    def report(self) -> dict[str, str]:
        self.pause(FITTING)
        self._reports.clear()
        self.wait(lambda: self._reports)
        return {pair.key: pair.value for pair in self._reports[-1].status[0].values}

    def _set(self, node: str, name: str, value: object) -> None:
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        self.wait(self._setters[node].service_is_ready)
        self.wait(self._setters[node].call_async(request).done)
