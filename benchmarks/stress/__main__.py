"""Mixed requests from several clients to the planner's node, with the simulator killed and restarted half-way.

It fails unless every request is answered, every trajectory keeps the limits, the command neither jumps nor
touches anything, and the node's memory stays level.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from rclpy.serialization import deserialize_message
from trajectory_msgs.msg import JointTrajectory

from benchmarks.demo_referee import DemoReferee
from benchmarks.measure import memory_growth, resident_megabytes
from benchmarks.sections.node import FULL_SPEED
from benchmarks.stress import judge
from benchmarks.stress.client import DEEP, Client
from tempopt_ros.ros.processes import Processes

CLIENTS = 4
BURST = 60  # requests at once, in one round of a hundred
PATIENCE = 120.0  # s
RETRY = 0.5  # s between tries while the simulator starts
WAITS = {0.0: 0.6, 0.1: 0.36, 1.0: 0.03, 5.0: 0.01}  # the longest wait for the moves after a round, in s, and how often
AT_ONCE = {Client.plan: 56, Client.stop: 3, Client.change_scene: 9, Client.override_speed: 0.5}  # and their shares
LASTING = {
    Client.move: 18,
    Client.publish_goal: 8,
    Client.pick_and_place: 3,
    Client.stream_goals: 0.7,
    Client.jog: 0.6,
    Client.pause: 0.6,
    Client.disturb_controller: 0.6,
}
KILLED, RESTARTED = 0.5, 0.52  # shares of the requests


class Run:
    """The two nodes, their clients, and what has passed between them."""

    def __init__(self, ros: Processes, seed: int, use_action: bool) -> None:
        self.ros, self.random, self.history = ros, np.random.default_rng(seed), judge.History()
        self.codes, self.waiting = Counter[str](), Counter[Any]()
        self.planner = ros.start("planner_node", urdf="demo", use_action=use_action, **FULL_SPEED)
        self.simulator = ros.start("simulator_node", urdf="demo")
        self.clients = [Client(ros.client(f"client_{n}"), self.random, self.history) for n in range(CLIENTS)]
        self.sent = self._record("joint_trajectory_controller/joint_trajectory")
        self.commands = self._record("simulator/command")
        self.wait_until_connected()
        self.answer_to(Client.leave_only_the_pillar)

    def _record(self, topic: str) -> list[bytes]:
        messages: list[bytes] = []
        recorder = self.ros.client(f"recorder_of_{topic.rpartition('/')[2]}")
        recorder.create_subscription(JointTrajectory, topic, lambda raw: messages.append(raw), DEEP, raw=True)
        return messages

    def wait_until_connected(self) -> None:
        """The first start compiles the planner."""
        if not self.ros.wait(lambda: self.planner.poll() is not None or all(map(Client.connected, self.clients)), 600):
            raise TimeoutError("the nodes did not become ready")

    def answer_to(self, request: Any) -> str:
        codes: list[str] = []
        request(self.clients[0], codes.append)
        self.ros.wait(lambda: codes, PATIENCE)
        return codes[0]

    def round(self, count: int) -> bool:
        """Make that many requests. False if one that needs no motion is not answered."""
        shares = {kind: share for kind, share in (AT_ONCE | LASTING).items() if self._is_possible(kind)}
        for kind in self.random.choice(list(shares), count, p=np.divide(list(shares.values()), sum(shares.values()))):
            self.waiting[kind] += 1
            kind(self.random.choice(self.clients), lambda code, kind=kind: self._count(kind, code))
        if not self.ros.wait(lambda: not any(self.waiting[kind] for kind in AT_ONCE), PATIENCE):
            return False
        self.ros.wait(lambda: not self.waiting.total(), self.random.choice(list(WAITS), p=list(WAITS.values())))
        return True

    def _is_possible(self, kind: Any) -> bool:
        return kind is not Client.disturb_controller or self.simulator.poll() is None

    def _count(self, kind: Any, code: str) -> None:
        self.codes[code] += 1
        self.waiting[kind] -= 1

    def kill_simulator(self) -> None:
        self.ros.wait(lambda: not self.waiting[Client.disturb_controller], PATIENCE)
        self.simulator.kill()
        self.simulator.wait()

    def restart_simulator(self) -> None:
        """Discovery remembers the services of the old one, so only answers show that the new one is there."""
        self.history.restarts.append(time.time())
        self.simulator = self.ros.start("simulator_node", urdf="demo")
        for client in self.clients:
            self.ros.wait(partial(self._reaches_simulator, client), PATIENCE)
        self.moves_again()

    def _reaches_simulator(self, client: Client) -> bool:
        codes: list[str] = []
        client.restore_controller(codes.append)
        return bool(self.ros.wait(lambda: codes, RETRY))

    def moves_again(self) -> bool:
        self.answer_to(Client.stop)
        self.answer_to(Client.leave_only_the_pillar)
        deadline = time.monotonic() + PATIENCE
        while self.answer_to(Client.publish_goal) != "ok":
            if time.monotonic() > deadline:
                return False
            self.ros.wait(lambda: False, RETRY)
        return True


def stress(requests: int, seed: int, use_action: bool, output: Any) -> tuple[dict[str, Any], bool]:
    """The figures of one run, and whether it passed."""
    with Processes(output) as ros:
        run, made, began, memory = Run(ros, seed, use_action), 0, time.monotonic(), []
        stages = [(KILLED, run.kill_simulator), (RESTARTED, run.restart_simulator)]
        while made < requests and run.planner.poll() is None:
            count = min(BURST if run.random.random() < 0.01 else int(run.random.integers(1, 4)), requests - made)
            if not run.round(count):
                break
            made += count
            memory.append(resident_megabytes(run.planner.pid))
            if stages and made >= stages[0][0] * requests:
                stages.pop(0)[1]()
        ros.wait(lambda: not run.waiting.total(), PATIENCE)
        unanswered = [kind.__name__ for kind in run.waiting.elements()]
        seconds, recovered = time.monotonic() - began, run.moves_again()
        exit_codes = ros.stop(run.planner), ros.stop(run.simulator)

    referee = DemoReferee()
    trajectories = (deserialize_message(raw, JointTrajectory) for raw in run.sent + run.history.planned)
    invalid = sum(not judge.keeps_limits(each, referee) for each in trajectories)
    times, postures = judge.cycles(deserialize_message(raw, JointTrajectory) for raw in run.commands)
    contacts = judge.contacts(times, postures, run.history.stays, referee)
    jumps, surprises = judge.jumps(times, postures, run.history, referee)
    sizes, is_level = memory_growth(memory)
    figures = {
        "Requests": made,
        "Seconds, and those in motion": [round(seconds), round(len(times) * judge.CYCLE)],
        "Unanswered": unanswered,
        "Answers": ", ".join(f"{code} {count}" for code, count in run.codes.most_common()),
        "Trajectories sent, and those only planned": [len(run.sent), len(run.history.planned)],
        "Beyond a limit": invalid,
        "Jumps of the command": jumps,
        "Halts, pauses and their ends": len(run.history.disturbances),
        "Steps just after those, rad": surprises,
        "Balls that came and went": len(run.history.stays),
        "Contacts": contacts,
        "Moves again at the end": recovered,
        "Exit codes": exit_codes,
        "Memory in the second tenth and in the last": sizes,
    }
    failures = unanswered, invalid, jumps, contacts, run.codes["internal_error"], *exit_codes, made < requests
    return figures, recovered and is_level and bool(run.sent or use_action) and not any(failures)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--action", action="store_true", help="use the controller's action; only its command is judged")
    parser.add_argument("--log", action="store_true", help="show the nodes' logs")
    options = parser.parse_args()
    output = None if options.log else subprocess.DEVNULL
    figures, passed = stress(options.requests, options.seed, options.action, output)
    print(*(f"{name}: {value}" for name, value in figures.items()), "passed" if passed else "FAILED", sep="\n")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
