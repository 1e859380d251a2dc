"""Mixed requests from several clients to the planner's node, with the simulator killed and restarted half-way.

Run `python -m benchmarks.stress`. It fails unless every request is answered and every trajectory sent is valid.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion
from rclpy.action import ActionClient
from rclpy.qos import QoSProfile
from scipy.interpolate import BPoly
from std_srvs.srv import Trigger
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import Goal, SceneObject, Status
from tempopt_interfaces.srv import AddObjects, Plan, RemoveObjects
from trajectory_msgs.msg import JointTrajectory

from tempopt_ros import Box, Planner, PlanningError, Robot
from tempopt_ros.execution.sender import YEARS_AWAY
from tempopt_ros.ros.conversions import trajectory_from
from tempopt_ros.ros.processes import Processes

ROBOT = Robot.demo()
PILLAR = {"size": [0.08, 0.08, 0.5], "position": [0.35, 0.3, 0.25]}  # always there, so that contact can be judged
CLIENTS, BURST, PATIENCE = 4, 60, 120.0
DEEP = QoSProfile(depth=1000)


class Client:
    """Each public method makes one request, and later calls `answer` with the code of its one answer."""

    def __init__(self, node: Any, random: np.random.Generator) -> None:
        self.random, self._awaited = random, {}
        self._mover = ActionClient(
            node, Move, "tempopt/move", goal_service_qos_profile=DEEP, result_service_qos_profile=DEEP
        )
        names = {Plan: "plan", Trigger: "stop", AddObjects: "add_objects", RemoveObjects: "remove_objects"}
        self._services = {kind: node.create_client(kind, f"tempopt/{n}", qos_profile=DEEP) for kind, n in names.items()}
        self._goals = node.create_publisher(PoseStamped, "tempopt/goal_pose", DEEP)
        self._statuses = node.create_subscription(Status, "tempopt/status", self._on_status, DEEP)

    def connected(self) -> bool:
        topics = self._goals.get_subscription_count() and self._statuses.get_publisher_count()
        return topics and self._mover.server_is_ready() and all(s.service_is_ready() for s in self._services.values())

    def call(self, kind: type, answer: Callable[[str], None], **fields: Any) -> None:
        reply = self._services[kind].call_async(kind.Request(**fields))
        reply.add_done_callback(lambda _: answer(getattr(reply.result(), "code", "ok")))

    def plan(self, answer: Callable[[str], None]) -> None:
        self.call(Plan, answer, **self._request())

    def move(self, answer: Callable[[str], None]) -> None:
        cancel_at = self.random.choice([0, 3, np.inf], p=[0.15, 0.15, 0.7])  # counted in feedback messages
        seen: list[Any] = []

        def cancel_if_due(feedback: Any = None) -> None:
            seen.append(feedback)
            if len(seen) == cancel_at + 1 and sent.done():
                sent.result().cancel_goal_async()

        def accepted(_: Any) -> None:
            sent.result().get_result_async().add_done_callback(lambda ended: answer(ended.result().result.code))
            cancel_if_due()

        sent = self._mover.send_goal_async(Move.Goal(**self._request()), cancel_if_due)
        sent.add_done_callback(accepted)

    def publish_goal(self, answer: Callable[[str], None]) -> None:
        x, y, z = self._place() if self.random.random() < 0.8 else self.random.choice([np.nan, 5.0, 0.0], 3).tolist()
        goal = PoseStamped(pose=Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(y=1.0, w=0.0)))
        goal.header.stamp.sec = int(self.random.integers(1, 2**31))
        self._awaited[goal.header.stamp.sec] = answer
        self._goals.publish(goal)

    def stop(self, answer: Callable[[str], None]) -> None:
        self.call(Trigger, answer)

    def leave_only_the_pillar(self, answer: Callable[[str], None]) -> None:
        self.call(AddObjects, answer, objects=[SceneObject(name="pillar", type="box", **PILLAR)], replace_all=True)

    def change_scene(self, answer: Callable[[str], None]) -> None:
        name, radius = f"ball {self.random.integers(3)}", float(self.random.choice([0.02, 0.02, 0.03, -1.0]))
        if self.random.random() < 0.6:
            self.call(RemoveObjects, answer, names=[name])
        else:
            ball = SceneObject(name=name, type="sphere", radius=radius, position=self._place())
            self.call(AddObjects, answer, objects=[ball])

    def _on_status(self, status: Status) -> None:
        if status.code and status.goal_stamp.sec in self._awaited:
            self._awaited.pop(status.goal_stamp.sec)(status.code)

    def _place(self) -> list[float]:
        return self.random.uniform((0.25, -0.4, 0.2), (0.55, 0.4, 0.55)).tolist()

    def _goal(self) -> Goal:
        if self.random.random() < 0.5:
            return Goal(joints=ROBOT.home + self.random.uniform(-0.35, 0.35, 7))
        return Goal(position=self._place(), orientation=[0.0, 1.0, 0.0, 0.0] * int(self.random.integers(2)))

    def _request(self) -> dict[str, Any]:
        goal, kind = self._goal(), self.random.random()
        good = [{}, {}, {"via": [self._goal()]}, {"payload_mass": 1.0}, {"duration": 3.0}, {"max_tool_speed": 0.5}]
        impossible = [{"goal": Goal(position=[2.0, 0.0, 0.0])}, {"duration": 0.01}, {"payload_mass": 900.0}]
        impossible += [{"goal": Goal(position=PILLAR["position"])}, {"goal": Goal(joints=[9.0] * 7)}]
        malformed = [{"goal": Goal()}, {"goal": Goal(joints=[np.nan] * 7)}, {"goal": Goal(joints=[0.0])}]
        malformed += [{"goal": Goal(position=[0.4] * 3, frame="nowhere")}, {"velocity_scale": -1.0}, {"any_of": [goal]}]
        choices = good if kind < 0.7 else impossible if kind < 0.85 else malformed
        return {"goal": goal, "timeout": 1.0, **choices[self.random.integers(len(choices))]}


def is_valid(message: JointTrajectory, judge: Planner) -> bool:
    """Rates are judged on SciPy's rebuilding of the curve, and torque and contact by a verifier in this process."""
    if len(message.points) == 1:  # a halt, sent when joint states may have frozen: too far off to move the arm
        (point,) = message.points
        return not point.velocities and point.time_from_start.sec >= YEARS_AWAY
    trajectory, limits = trajectory_from(message), ROBOT.limits
    knots = np.stack([trajectory.positions, trajectory.velocities, trajectory.accelerations], axis=1)
    curves = [BPoly.from_derivatives(trajectory.times, knots[:, :, joint]) for joint in range(knots.shape[2])]
    times = np.arange(0, trajectory.duration, 0.001)
    for order, limit in enumerate((limits.velocity, limits.acceleration, limits.jerk), start=1):
        if any(np.abs(curve(times, order)).max() > 1.001 * most for curve, most in zip(curves, limit, strict=True)):
            return False
    try:
        judge.verify(trajectory)
    except PlanningError:
        return False
    return True


def resident_megabytes(process: subprocess.Popen) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1000


def stress(requests: int, seed: int, output: Any = subprocess.DEVNULL) -> tuple[dict[str, Any], bool]:
    """The figures of one run, and whether it passed."""
    random, codes, sent, waiting = np.random.default_rng(seed), Counter[str](), [], Counter[bool]()
    kinds = {
        Client.plan: 0.58,
        Client.move: 0.2,
        Client.publish_goal: 0.1,
        Client.stop: 0.03,
        Client.change_scene: 0.09,
    }
    with Processes(output) as ros:
        planner = ros.start("planner_node", urdf="demo", velocity_scale=1.0, acceleration_scale=1.0)
        simulator = ros.start("simulator_node", urdf="demo")
        clients = [Client(ros.client(f"client_{number}"), random) for number in range(CLIENTS)]
        topic = "joint_trajectory_controller/joint_trajectory"
        ros.client("witness").create_subscription(JointTrajectory, topic, lambda message: sent.append(message), DEEP)
        if not ros.wait(lambda: planner.poll() is not None or all(client.connected() for client in clients), 600):
            raise TimeoutError("the planner did not become ready")
        placed: list[str] = []
        clients[0].leave_only_the_pillar(placed.append)
        ros.wait(lambda: placed, PATIENCE)

        def ask() -> None:
            request = random.choice(list(kinds), p=list(kinds.values()))
            moves = request in (Client.move, Client.publish_goal)
            waiting[moves] += 1
            request(random.choice(clients), lambda code: (codes.update([code]), waiting.subtract([moves])))

        made, began, memory, stage = 0, time.monotonic(), [], 0
        while made < requests and planner.poll() is None:
            count = min(BURST if random.random() < 0.01 else int(random.integers(1, 4)), requests - made)
            for _ in range(count):
                ask()
            made += count
            if not ros.wait(lambda: not waiting[False], PATIENCE):
                break
            ros.wait(lambda: not waiting[True], random.choice([0.0, 0.1, 2.0], p=[0.6, 0.37, 0.03]))
            if made >= requests / 10:  # once caches and buffers have filled
                memory.append(resident_megabytes(planner))
            if stage == 0 and made >= 0.5 * requests:
                simulator.kill()
                stage = 1
            elif stage == 1 and made >= 0.52 * requests:
                simulator, stage = ros.start("simulator_node", urdf="demo"), 2
        ros.wait(lambda: not waiting.total(), PATIENCE)
        seconds, recovered = time.monotonic() - began, _recovers(ros, clients[0])
        exit_codes = ros.stop(planner), ros.stop(simulator)

    judge = Planner(ROBOT, floor=0.0)
    judge.scene.add("pillar", Box(**PILLAR))
    invalid = sum(not is_valid(message, judge) for message in sent)
    figures = {
        "Requests": made,
        "Seconds": round(seconds),
        "Unanswered": waiting.total(),
        "Answers": ", ".join(f"{code} {count}" for code, count in codes.most_common()),
        "Trajectories sent": len(sent),
        "Invalid trajectories": invalid,
        "Moves again after the restart": recovered,
        "Exit codes": exit_codes,
        "Memory after a tenth, and at the end, MB": [round(each) for each in memory[:1] + memory[-1:]],
    }
    failures = waiting.total() or invalid or codes["internal_error"] or any(exit_codes) or made < requests
    return figures, recovered and not failures


def _recovers(ros: Processes, client: Client) -> bool:
    codes: list[str] = []
    client.leave_only_the_pillar(codes.append)
    deadline = time.monotonic() + PATIENCE
    while codes[1:][-1:] != ["ok"] and time.monotonic() < deadline:
        ros.wait(lambda: False, 0.2)
        count = len(codes)
        client.publish_goal(codes.append)
        ros.wait(lambda count=count: len(codes) > count, PATIENCE)
    return codes[-1] == "ok"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", action="store_true", help="show the nodes' logs")
    options = parser.parse_args()
    figures, passed = stress(options.requests, options.seed, None if options.log else subprocess.DEVNULL)
    print(*(f"{name}: {value}" for name, value in figures.items()), "passed" if passed else "FAILED", sep="\n")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
