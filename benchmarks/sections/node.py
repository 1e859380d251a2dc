"""The node and the simulated demo arm as ROS processes on loopback, with joint states at 500 Hz."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion
from rclpy.action import ActionClient
from std_srvs.srv import Trigger
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import Goal, Status
from tempopt_interfaces.srv import Plan, RemoveObjects
from trajectory_msgs.msg import JointTrajectory

import tempopt_ros.ros
from benchmarks import large_obstacles
from benchmarks.measure import Row
from benchmarks.reference import Reference
from tempopt_ros import JointGoal, Planner, PoseGoal, Robot, Tracking
from tempopt_ros.execution.tracking_options import CAUTIOUS_LAG
from tempopt_ros.ros.processes import Processes

FULL_SPEED = {"velocity_scale": 1.0, "acceleration_scale": 1.0}
IDLE, PATIENCE = 4.0, 60.0  # s
LONGEST_WINDOW = 1.0  # s after an obstacle in which stops are tried, if it is too small to brake the arm


class Client:
    def __init__(self, processes: Processes) -> None:
        self.processes, node = processes, processes.client()
        self.plan, self.stop = node.create_client(Plan, "tempopt/plan"), node.create_client(Trigger, "tempopt/stop")
        self.mover = ActionClient(node, Move, "tempopt/move")
        self.remove = node.create_client(RemoveObjects, "tempopt/remove_objects")
        self._goals = node.create_publisher(PoseStamped, "tempopt/goal_pose", 10)
        self._sent: list[JointTrajectory] = []
        self.sent_at: list[float] = []  # s of system time at which the node published each
        self._statuses: list[Status] = []
        node.create_subscription(JointTrajectory, "joint_trajectory_controller/joint_trajectory", self._note, 10)
        node.create_subscription(Status, "tempopt/status", self._statuses.append, 10)

    def _note(self, trajectory: JointTrajectory, info: dict) -> None:
        self._sent.append(trajectory)
        self.sent_at.append(info["source_timestamp"] * 1e-9)

    def wait(self, condition: Callable[[], Any]) -> None:
        if not self.processes.wait(condition, PATIENCE):
            raise TimeoutError(f"the node did not answer; its last words: {self._statuses[-1:]}")

    def pause(self, seconds: float) -> None:
        self.processes.wait(lambda: False, seconds)

    def call(self, request: Plan.Request) -> Plan.Response:
        self.wait((reply := self.plan.call_async(request)).done)
        return reply.result()

    def trajectory_after(self, cause: Callable[[], Any]) -> JointTrajectory:
        self._sent.clear()
        self._statuses.clear()
        cause()
        self.wait(lambda: self._sent)
        return self._sent[0]

    def go_to(self, x: float, y: float, z: float) -> JointTrajectory:
        goal = PoseStamped(pose=Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(y=1.0, w=0.0)))
        return self.trajectory_after(lambda: self._goals.publish(goal))

    def await_rest(self) -> None:
        self.wait(lambda: any(status.code for status in self._statuses))
        self.pause(0.15)


def ros(reference: Reference) -> Iterator[Row]:
    yield spread("Start until a client sees it ready, warm cache, ms", _starts(reference))
    with Processes(output=subprocess.DEVNULL) as processes:
        client = Client(processes)
        node = processes.start("planner_node", urdf="demo", use_action=False, tracking="keep", **FULL_SPEED)
        client.wait(client.plan.service_is_ready)
        processes.start("simulator_node", urdf="demo", rate=500.0)
        planner = Planner(Robot.demo(), floor=0.0, tracking=Tracking(CAUTIOUS_LAG))
        client.wait(
            lambda: client.call(Plan.Request(goal=Goal(joints=planner.robot.home + 0.1))).success or client.pause(0.2)
        )
        client.pause(1.0)
        before = processor_seconds(node.pid)
        client.pause(IDLE)
        yield {"Measure": "Idle, % of a core", "Median": 100 * (processor_seconds(node.pid) - before) / IDLE}
        yield spread("Service round trip less the library call, ms", _service(client, planner, reference))
        yield spread("`Client.plan` less the bare service call, ms", _wrapped(client, planner, reference))
        yield spread("Goal topic to trajectory less the library call, ms", _topic(client, planner, reference))
        yield spread("Stop to braking trajectory, during a long plan, ms", _stops(client, planner, reference))
        pages = int(Path(f"/proc/{node.pid}/statm").read_text().split()[1])
        yield {"Measure": "Resident memory after all this, MB", "Median": pages * os.sysconf("SC_PAGE_SIZE") / 1e6}
        for name, route in large_obstacles.routes(reference):
            with large_obstacles.sender(route) as sender:
                yield spread(f"Stop to brake sent, behind {name}, ms", _stops_behind(client, sender, reference))


def _starts(reference: Reference) -> Iterator[float]:
    for _ in range(reference.count(7)):
        with Processes(output=subprocess.DEVNULL) as processes:
            client, started = Client(processes), time.monotonic()
            processes.start("planner_node", urdf="demo")
            client.wait(client.plan.service_is_ready)
            yield time.monotonic() - started


def _service(client: Client, planner: Planner, reference: Reference) -> Iterator[float]:
    home = planner.robot.home
    for goal in home + reference.random().uniform(-0.4, 0.4, (reference.count(200), len(home))):
        reply, seconds = _clocked(client.call, Plan.Request(goal=Goal(joints=goal)))
        yield seconds - _clocked(planner.plan, reply.trajectory.points[0].positions, JointGoal(goal))[1]


def _wrapped(client: Client, planner: Planner, reference: Reference) -> Iterator[float]:
    home = planner.robot.home
    with tempopt_ros.ros.Client() as wrapper:
        for goal in home + reference.random().uniform(-0.4, 0.4, (reference.count(200), len(home))):
            bare = _clocked(client.call, Plan.Request(goal=Goal(joints=goal)))[1]
            yield _clocked(wrapper.plan, JointGoal(goal))[1] - bare


def _topic(client: Client, planner: Planner, reference: Reference) -> Iterator[float]:
    for place in reference.random().uniform((0.35, -0.1, 0.35), (0.45, 0.1, 0.45), (reference.count(20), 3)):
        sent, seconds = _clocked(client.go_to, *place.tolist())
        client.await_rest()
        yield seconds - _clocked(planner.plan, sent.points[0].positions, PoseGoal(place, (0, 1, 0, 0)))[1]


def _stops(client: Client, planner: Planner, reference: Reference) -> Iterator[float]:
    """The arm swings from side to side while another client has asked for a plan through 500 via points."""
    home = planner.robot.home
    *via, goal = (Goal(joints=each) for each in home + reference.random().uniform(-0.3, 0.3, (501, len(home))))
    for number in range(reference.count(10)):
        client.go_to(0.1, 0.5 * (-1) ** number, 0.4)
        planning = client.plan.call_async(Plan.Request(goal=goal, via=via))
        client.pause(0.15)
        _, seconds = _clocked(client.trajectory_after, lambda: client.stop.call_async(Trigger.Request()))
        if not planning.done():
            yield seconds
        client.await_rest()
        client.wait(planning.done)


def _stops_behind(client: Client, sender: Connection, reference: Reference) -> Iterator[float]:
    """Stops are spread over the time from the sending of a large obstacle until the arm brakes for it unasked.

    Each is timed from its sending to that of the brake. One that comes after the brake does not count.
    """
    shares, window = list(np.linspace(0, 1, reference.count(10), endpoint=False)), LONGEST_WINDOW
    for direction in cycle((1, -1)):
        if not shares:
            return
        swing = Move.Goal(goal=Goal(joint_names=["joint1"], joints=[2.8 * direction]), velocity_scale=0.05)
        client.trajectory_after(partial(client.mover.send_goal_async, swing))
        client.pause(0.15)
        client.sent_at.clear()
        sender.send("add")
        began = time.time()
        time.sleep(window * shares[-1])
        asked = time.time()
        client.stop.call_async(Trigger.Request())
        client.await_rest()
        if (braked := client.sent_at[0]) < asked:
            window = braked - began
        else:
            shares.pop()
            yield braked - asked
        sender.recv()
        client.call(Plan.Request(goal=Goal(joint_names=["joint1"], joints=[0.0]), timeout=PATIENCE))
        client.wait(client.remove.call_async(RemoveObjects.Request(all=True)).done)


def _clocked(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def spread(measure: str, seconds: Iterator[float]) -> Row:
    values = 1000 * np.fromiter(seconds, float)
    spread = {"Median": np.median(values), "p95": np.percentile(values, 95), "Worst": values.max()}
    return {"Measure": measure, **spread, "Tries": len(values)}


def processor_seconds(process: int) -> float:
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
