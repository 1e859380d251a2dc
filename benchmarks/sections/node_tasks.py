"""What running a pick and place over ROS adds to its motion and to the gripper's own time."""

import json
import subprocess
import time
from collections.abc import Iterator
from itertools import cycle, islice, pairwise
from typing import Any

from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import Goal, SceneObject
from tempopt_interfaces.srv import AddObjects, Plan

from benchmarks.measure import Row
from benchmarks.reference import Reference
from benchmarks.sections.node import FULL_SPEED, Client, spread
from tempopt_ros import Robot
from tempopt_ros.ros.gripper import control_actions
from tempopt_ros.ros.processes import Processes

GRIPPER_TIME = 0.2  # s, for each grip and each release
PLACES = [0.5, -0.25, 0.03], [0.45, 0.3, 0.03]
CYCLES = 4  # of each kind; an even number, so that the cube ends where it began


def ros_cycle(_: Reference) -> Iterator[Row]:
    """With control_msgs the gripper's action is called. Without it, each step has the gripper's time as its dwell."""
    gripper = {"gripper": "gripper_cmd"} if control_actions else {}
    gripping = 2 * GRIPPER_TIME if gripper else 0.0
    with Processes(output=subprocess.DEVNULL) as processes:
        client = _cell(processes, gripper)
        goals = [_cycle(*ends, 0.0 if gripper else GRIPPER_TIME) for ends in islice(pairwise(cycle(PLACES)), CYCLES)]
        link = "gripper action" if gripper else "dwell, joint states alone"

        def one_by_one() -> Iterator[float]:
            for goal in goals:
                began = time.perf_counter()
                result = _outcome(client, _begin(client, goal))
                yield time.perf_counter() - began - result.duration - gripping - result.planning_time

        def queued() -> Iterator[float]:
            answers = [_begin(client, goal) for goal in goals * 2]
            ends = [(_outcome(client, answer).duration, time.perf_counter()) for answer in answers]
            for (_, before), (duration, after) in pairwise(ends):
                yield after - before - duration - gripping

        yield spread(f"From goal to result, less planning ({link}), ms", one_by_one())
        yield spread(f"From one queued result to the next ({link}), ms", queued())


def _cell(processes: Processes, gripper: dict[str, str]) -> Client:
    client = Client(processes)
    processes.start("planner_node", urdf="demo", gripper_closed=0.0, gripper_open=0.04, **FULL_SPEED, **gripper)
    processes.start("simulator_node", urdf="demo", rate=500.0, gripper_time=GRIPPER_TIME, **gripper)
    adder = processes.client("scene").create_client(AddObjects, "tempopt/add_objects")
    client.wait(lambda: client.plan.service_is_ready() and client.mover.server_is_ready() and adder.service_is_ready())
    client.wait(lambda: client.call(Plan.Request(goal=Goal(joints=Robot.demo().home))).success or client.pause(0.2))
    cube = SceneObject(name="cube", type="box", size=[0.05] * 3, position=PLACES[0], mass=0.5)
    client.wait(adder.call_async(AddObjects.Request(objects=[cube])).done)
    client.pause(1.0)
    return client


def _cycle(source: list[float], slot: list[float], dwell: float) -> Move.Goal:
    pick = {"pick": "cube", "grasps": [{"position": source, "orientation": [0, 1, 0, 0]}], "dwell": dwell}
    place = {"place": "cube", "poses": [{"position": slot, "orientation": [0, 0, 0, 1]}], "dwell": dwell}
    return Move.Goal(task=json.dumps({"goal": [pick, place, {"positions": Robot.demo().home.tolist()}]}), queue=True)


def _begin(client: Client, goal: Move.Goal) -> Any:
    client.wait((sent := client.mover.send_goal_async(goal)).done)
    return sent.result().get_result_async()


def _outcome(client: Client, answer: Any) -> Move.Result:
    client.wait(answer.done)
    if not (result := answer.result().result).success:
        raise RuntimeError(f"a cycle failed: {result.message}")
    return result
