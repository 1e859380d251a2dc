"""The demo arm jogged by twists at 100 Hz from this process, with the node and the simulator in their own."""

import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import TwistStamped
from rclpy.qos import QoSProfile
from sensor_msgs.msg import JointState
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import Goal, SceneObject
from tempopt_interfaces.srv import AddObjects, Plan
from trajectory_msgs.msg import JointTrajectory

from benchmarks.measure import Row
from benchmarks.reference import Reference
from benchmarks.sections.node import FULL_SPEED, PATIENCE, Client, processor_seconds, spread
from tempopt_ros import Box, Planner, Robot
from tempopt_ros.arrays import Array
from tempopt_ros.ros.conversions import NANO, nanoseconds
from tempopt_ros.ros.jog_messages import status_from
from tempopt_ros.ros.processes import Processes
from tempopt_ros.ros.running import Inbox, best_effort

ROBOT = Robot.demo()
INTERVAL, CYCLE = 0.01, 0.001  # s between two twists, and between two commands of the simulated controller
SPEED, FULL = 0.1, 10.0  # m/s; the second is more than the arm can do
STROKE, RUN_UP = 1.0, 0.4  # s
SLOWER = 0.995  # share of its speed below which the tool is braking
WALL, ELBOW = 0.35, 3  # the y of the wall's face, and the joint that is singular at zero
WALL_SIZE = 2.0, 0.1, 2.0


class Joystick:
    """It reads the controller's commands only between streams, so that those are even."""

    def __init__(self, processes: Processes) -> None:
        self.client, node = Client(processes), processes.client("joystick")
        self.adder = node.create_client(AddObjects, "tempopt/add_objects")
        self._twists = node.create_publisher(TwistStamped, "tempopt/twist", 10)
        self._joints = node.create_publisher(JointState, "tempopt/joint_velocities", 10)
        self._statuses = Inbox(node, DiagnosticStatus, "tempopt/jog_status", best_effort(100))
        self._cycles = Inbox(node, JointTrajectory, "simulator/command", QoSProfile(depth=20_000))
        self.worst_share = 0.0

    def stream(self, command: Any, is_over: Callable[[float], bool]) -> tuple[float, float]:
        """The system times of its first command and of its last."""
        publisher = self._twists if isinstance(command, TwistStamped) else self._joints
        publisher.publish(type(command)())  # a zero, in case a fault has ended the stream before
        began = time.time()
        while True:
            sent = time.time()
            publisher.publish(command)
            if is_over(sent - began):
                return began, sent
            time.sleep(INTERVAL - (time.time() - began) % INTERVAL)

    def until_blocked(self, command: Any, cause: str) -> Array:
        """The commands on the way from home."""
        self.client.wait((sent := self.client.mover.send_goal_async(Move.Goal(goal=Goal(joints=ROBOT.home)))).done)
        self.client.wait(sent.result().get_result_async().done)
        self.commands(judged=False)

        def is_blocked(elapsed: float) -> bool:
            statuses = [status_from(message)[:2] for message, _ in self._statuses.take()]
            if elapsed > PATIENCE:
                raise RuntimeError(f"the jog was not blocked by a {cause}")
            return ("blocked", cause) in statuses

        self.stream(command, is_blocked)
        return self.commands()[1]

    def commands(self, judged: bool = True) -> tuple[Array, Array]:
        """The times and positions since the last call, once the arm rests. None is published while it does."""
        self.client.pause(0.8)
        rows = {
            nanoseconds(message.header.stamp) + nanoseconds(point.time_from_start): point.positions
            for message, _ in self._cycles.take()
            for point in message.points
        }
        if not rows:
            return np.empty(0), np.empty((0, len(ROBOT.home)))
        cycles = np.rint((np.array(list(rows)) - min(rows)) / NANO / CYCLE)
        every = np.arange(cycles[-1] + 1)
        positions = np.array(list(rows.values()))[np.searchsorted(cycles, every, "right") - 1]
        for order, limit in enumerate(ROBOT.limits.rates if judged else (), 1):
            rates = np.abs(np.diff(positions, order, axis=0)) / CYCLE**order
            self.worst_share = max(self.worst_share, float((rates / limit).max(initial=0.0)))
        return min(rows) / NANO + every * CYCLE, positions


def jogging(reference: Reference) -> Iterator[Row]:
    with Processes(output=subprocess.DEVNULL) as processes:
        joystick = Joystick(processes)
        client = joystick.client
        node = processes.start("planner_node", urdf="demo", **FULL_SPEED)
        processes.start("simulator_node", urdf="demo", rate=500.0)
        client.wait(lambda: client.plan.service_is_ready() and client.mover.server_is_ready())
        client.wait(lambda: client.call(Plan.Request(goal=Goal(joints=ROBOT.home))).success or client.pause(0.2))
        joystick.commands()
        yield from _strokes(joystick, node.pid, reference)
        yield from _barriers(joystick)
        yield {"Measure": "Highest velocity, acceleration or jerk, % of its limit", "Worst": 100 * joystick.worst_share}
        if joystick.worst_share > 1.01:
            reference.faults.append(f"jogging: the command reached {joystick.worst_share:.2f} times a limit")


def _strokes(joystick: Joystick, process: int, reference: Reference) -> Iterator[Row]:
    """Out in a random direction, and back."""
    directions = reference.random().normal(size=(reference.count(3), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    loads, delays, brakings, errors, offsets = [], [], [], [], []
    for direction in [sign * each for each in directions for sign in (1, -1)]:
        before = processor_seconds(process)
        first, last = joystick.stream(_twist(*SPEED * direction), lambda elapsed: elapsed > STROKE)
        loads.append((processor_seconds(process) - before) / (last - first))
        times, postures = joystick.commands()
        places = np.array([ROBOT.pose(posture)[:3, 3] for posture in postures])
        velocities, times = np.diff(places, axis=0) / CYCLE, times[1:]
        delays.append(times[velocities.any(axis=1)][0] - first)
        speeds = velocities @ direction * (times > last)
        brakings.append(times[speeds > SLOWER * speeds.max()].max(initial=last) - last)
        steady = velocities[(first + RUN_UP < times) & (times < last)]
        errors.append(np.linalg.norm(steady / SPEED - direction, axis=1))
        offsets.append(np.linalg.norm(np.cross(places - places[0], direction), axis=1).max())
    yield spread("The node's load during a stream, % of a core", (load / 10 for load in loads))
    yield spread("First twist until the command moves, ms", iter(delays))
    yield spread("Last twist until the tool has lost 0.5% of its speed, ms", iter(brakings))
    yield spread("Error of the tool's velocity in each cycle, %", iter(np.concatenate(errors) / 10))
    yield spread("The tool's distance from a straight line, mm", iter(offsets))


def _barriers(joystick: Joystick) -> Iterator[Row]:
    turning = JointState(name=ROBOT.joint_names[:1], velocity=[FULL])
    spare = ROBOT.limits.upper[0] - joystick.until_blocked(turning, "joint_limit")[:, 0].max()
    yield {"Measure": "Full speed at a joint limit: left to it, mrad", "Worst": 1000 * spare}
    elbow = joystick.until_blocked(_twist(FULL, 0, 0), "singularity")[:, ELBOW].min()
    yield {"Measure": "Full speed at a straight elbow: left to it, mrad", "Worst": 1000 * elbow}
    wall = SceneObject(name="wall", type="box", size=WALL_SIZE, position=[0.0, WALL + WALL_SIZE[1] / 2, 0.0])
    joystick.client.wait(joystick.adder.call_async(AddObjects.Request(objects=[wall])).done)
    postures = joystick.until_blocked(_twist(0, FULL, 0), "collision")
    yield {"Measure": "Full speed at a wall: left to it, mm", "Worst": 1000 * _gap(postures[::-10])}


def _gap(postures: Array) -> float:
    """By how much the wall could be nearer, to 0.1 mm, before it touched the arm in one of some postures."""
    scene = Planner(ROBOT).scene
    for gap in np.arange(0.0, WALL, 1e-4).tolist():
        scene.add("wall", Box(WALL_SIZE, position=(0, WALL + WALL_SIZE[1] / 2 - gap, 0)))
        if any(map(scene.world().contact, postures)):
            break
    return gap


def _twist(x: float, y: float, z: float) -> TwistStamped:
    twist = TwistStamped()
    twist.twist.linear.x, twist.twist.linear.y, twist.twist.linear.z = float(x), float(y), float(z)
    return twist
