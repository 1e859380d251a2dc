"""Things that move, with the node and the simulated demo arm as processes. The tool is placed by the joint states."""

import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import JointState
from tempopt_interfaces.msg import TaskEvent
from trajectory_msgs.msg import JointTrajectory

import tempopt_ros.ros
from benchmarks.measure import Row
from benchmarks.reference import Reference
from benchmarks.sections.node import FULL_SPEED, processor_seconds
from tempopt_ros import Box, JointGoal, Pick, PoseGoal, Robot
from tempopt_ros.arrays import Array
from tempopt_ros.ros.conversions import nanoseconds, time_message
from tempopt_ros.ros.gripper import control_actions
from tempopt_ros.ros.processes import Processes

ROBOT, DOWN = Robot.demo(), (0.0, 1.0, 0.0, 0.0)
BELT, PART, OVERHEAD = np.array([0.0, 0.2, 0.0]), np.array([0.45, -0.35, 0.1]), np.array([0.45, -0.3, 0.3])
GRIPPER_TIME, GRIPPER_MARGIN = 0.2, 0.05  # s
STREAMING, CATCHING_UP = 3.0, 1.0  # s
RADIUS = 0.12  # m, of the circle
PICKS, STREAMS = 5, 2

Path = Callable[[float], Array]  # of the seconds since it began


class Cell:
    def __init__(self, processes: Processes) -> None:
        gripper = {"gripper": "gripper_cmd"} if control_actions else {}
        self.node = processes.start(
            "planner_node", urdf="demo", gripper_closed=0.0, gripper_open=0.04, **FULL_SPEED, **gripper
        )
        processes.start("simulator_node", urdf="demo", gripper_time=GRIPPER_TIME, **gripper)
        self.processes, own = processes, processes.client()
        self.states: list[JointState] = []
        self.cycles: list[JointTrajectory] = []
        self.events: list[TaskEvent] = []
        own.create_subscription(JointState, "joint_states", self.states.append, 5000)
        own.create_subscription(JointTrajectory, "simulator/command", self.cycles.append, 5000)
        own.create_subscription(TaskEvent, "tempopt/events", self.events.append, 10)
        self.goals = own.create_publisher(PoseStamped, "tempopt/goal_pose", 10)

    def pause(self, seconds: float) -> None:
        self.processes.wait(lambda: False, seconds)

    def miss(self, target: Path, zero: float, begin: float, end: float) -> float:
        """In mm, the furthest that the tool is from a path that began at `zero`, between two times."""
        self.processes.wait(lambda: _seconds(self.states[-1]) > end, 10.0)
        states = [state for state in self.states if begin <= _seconds(state) <= end]
        tools = (ROBOT.pose(state.position[: len(ROBOT.joint_names)])[:3, 3] for state in states)
        return 1000 * max(
            np.linalg.norm(tool - target(_seconds(s) - zero)) for tool, s in zip(tools, states, strict=True)
        )

    def limit_share(self) -> float:
        """The highest share of a limit in the differences of the controller's commands, of which none come at rest."""
        first = _seconds(self.cycles[0])
        rows = {
            round(1000 * (_seconds(message) - first)) + index: point.positions
            for message in self.cycles
            for index, point in enumerate(message.points)
        }
        commands = np.array([rows.setdefault(cycle, rows.get(cycle - 1, [])) for cycle in range(max(rows) + 1)])
        limits = ROBOT.limits.velocity, ROBOT.limits.acceleration, ROBOT.limits.jerk
        return max((np.abs(np.diff(commands, n, axis=0)) * 1000**n / limit).max() for n, limit in enumerate(limits, 1))


def ros_moving(_: Reference) -> Iterator[Row]:
    with Processes(output=subprocess.DEVNULL) as processes:
        cell = Cell(processes)
        with tempopt_ros.ros.Client(timeout=120.0) as arm:
            cell.pause(1.5)
            arm.move(JointGoal(ROBOT.home + 0.3))  # which shows the lag
            yield _row("Belt pick: the tool from the part, mm", [_pick(cell, arm) for _ in range(PICKS)])
            for name, path, rate in ("line", _line, 30), ("circle", _circle, 30), ("line", _line, 100):
                misses, loads = zip(*(_stream(cell, arm, path, rate) for _ in range(STREAMS)), strict=True)
                yield _row(f"Goals at {rate} Hz on a {name}: the tool from the goal, mm", misses)
            yield _row("Goals at 100 Hz: the node's load, % of a core", loads)
        cell.pause(1.0)
        yield _row("Highest share of a limit in the command, %", [100 * cell.limit_share()])


def _pick(cell: Cell, arm: Any) -> float:
    arm.move(PoseGoal(OVERHEAD, DOWN))
    cell.events.clear()
    seen = time.time()
    arm.scene.add("part", Box((0.03,) * 3, position=PART), velocity=BELT, stamp=seen)
    arm.move(Pick("part", [PoseGoal(PART, DOWN, velocity=BELT)], dwell=GRIPPER_TIME + GRIPPER_MARGIN), stamp=seen)
    arm.scene.remove("part")
    cell.processes.wait(lambda: cell.events, 10.0)
    closing = nanoseconds(cell.events[0].stamp) * 1e-9
    return cell.miss(lambda age: PART + BELT * age, seen, closing, closing + GRIPPER_TIME)


def _stream(cell: Cell, arm: Any, path: Path, rate: float) -> tuple[float, float]:
    """The miss, and the node's load."""
    arm.move(PoseGoal(path(0.0), DOWN))
    began, used = time.time(), processor_seconds(cell.node.pid)
    for number in range(round(STREAMING * rate)):
        time.sleep(max(began + number / rate - time.time(), 0.0))
        goal, now = PoseStamped(), time.time_ns()
        goal.header.stamp, goal.pose.orientation.y, goal.pose.orientation.w = time_message(now), 1.0, 0.0
        goal.pose.position.x, goal.pose.position.y, goal.pose.position.z = path(now * 1e-9 - began).tolist()
        cell.goals.publish(goal)
    ended = time.time()
    load = 100 * (processor_seconds(cell.node.pid) - used) / (ended - began)
    cell.pause(1.0)
    return cell.miss(path, began, began + CATCHING_UP, ended), load


def _line(age: float) -> Array:
    return OVERHEAD + BELT * age


def _circle(age: float) -> Array:
    angle = age * np.linalg.norm(BELT) / RADIUS
    return np.array([0.44 - RADIUS * np.cos(angle), RADIUS * np.sin(angle), 0.25])


def _seconds(message: Any) -> float:
    return nanoseconds(message.header.stamp) * 1e-9


def _row(measure: str, values: Any) -> Row:
    return {"Measure": measure, "Median": np.median(values), "Worst": max(values), "Tries": len(values)}
