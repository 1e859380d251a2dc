"""`tempopt demo`: one request has the simulated arm carry a part from a table to a shelf."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from tempopt_ros.collision.scene import Scene
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.scenes import load_scene
from tempopt_ros.model.goals import JointGoal, PoseGoal
from tempopt_ros.model.steps import Pick, Place, Step
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.plots.motions import figure, save
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.client.client import Client
from tempopt_ros.ros.processes import Processes

SCENE = Path(__file__).with_name("demo_scene.yaml")
_LAG = 0.03  # s
_SETTINGS: dict[str, Any] = {"velocity_scale": 1.0, "acceleration_scale": 1.0, "state_timeout": 5.0, "timeout": 30.0}
_START_UP = 600.0  # s to wait; generous, for slow machines
_REMINDER = 5  # s between signs of life while the planner compiles
_RETRY = 0.1  # s
_GRIPPER_TIME = 0.1  # s


def run(pictures: Sequence[Path]) -> int:
    """Run the demo and save its pictures. A failure raises PlanningError. No process is left either way."""
    scene = Scene(Robot.demo())
    load_scene(SCENE, scene)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _simulated_cell(scene.robot) as client:
            trajectory = _pick_and_place(client, scene.robot)
    finally:
        signal.signal(signal.SIGTERM, previous)
    predicted = Planner(scene.robot, tracking=Tracking(_LAG)).predict(trajectory)
    drawn = figure(scene, predicted, title="Pick and place in one request", floor=0.0)
    for picture in pictures:
        save(drawn, picture)
    _say(f"\nSaved {' and '.join(map(str, pictures))}")
    return 0


def _pick_and_place(client: Client, robot: Robot) -> Trajectory:
    half_turns = np.radians([0, 90, 180, 270]) / 2
    from_above = [PoseGoal((0.5, -0.25, 0.185), (np.cos(half), np.sin(half), 0, 0)) for half in half_turns]
    standing = PoseGoal((0.0, 0.64, 0.435), (0.5, -0.5, 0.5, 0.5))  # of the part, on end on the middle shelf
    steps: list[Step] = [
        Pick("part", from_above, dwell=_GRIPPER_TIME),
        Place("part", [standing], approach=0.05, dwell=_GRIPPER_TIME),
        JointGoal(robot.home),
    ]
    _say(f"\nOne request: pick the part by one of {len(from_above)} grasps, stand it on the shelf, and go home.")
    client.on_event(lambda action: _say(f"  {action.time:.3f} s: {action.kind} {action.name}"))
    move = client.start_move(steps)
    trajectory = move.wait()

    _say(f"Planned in {move.planning_time * 1e3:.0f} ms, with grasp {trajectory.choices[0]}, counted from 0.")
    _say(f"Moved in {trajectory.duration:.3f} s, with a tracking error of {move.tracking_error:.3f} rad.")
    _say(f"The simulated drives lag by {1e3 * _LAG:.0f} ms, and the plan keeps the real arm clear.")
    x, y, z = np.asarray(client.scene.objects["part"].position)
    _say(f"The node's scene has the part at ({x:z.3f}, {y:z.3f}, {z:z.3f}) m.")
    return trajectory


@contextmanager
def _simulated_cell(robot: Robot) -> Iterator[Client]:
    """The two nodes, and a client of them. A refusal gets the end of their log."""
    with TemporaryFile("w+") as log, Processes(log) as ros:
        _say(f"Starting the planner and the simulated arm, on loopback in ROS domain {ros.domain}.")
        ros.start("planner_node", urdf="demo", scene=SCENE, lag=_LAG, **_SETTINGS)
        ros.start("simulator_node", urdf="demo", lag=_LAG)
        try:
            with _ready_client(ros, robot) as client:
                yield client
        except PlanningError as error:
            log.seek(0)
            ending = "".join(log.readlines()[-20:])
            raise PlanningError(error.code, f"{error}. The end of the nodes' log:\n{ending}") from None


def _ready_client(ros: Processes, robot: Robot) -> Client:
    """Once the planner offers its services and has heard from the arm."""
    deadline, client = time.monotonic() + _START_UP, None
    with _reminders():
        while True:
            try:
                client = client or Client(timeout=_REMINDER)
                client.plan(JointGoal(robot.home))
                return client
            except PlanningError as error:
                if any(child.poll() is not None for child in ros.children):
                    raise PlanningError(Code.INTERNAL_ERROR, "a node has ended") from None
                if error.code not in (Code.NOT_READY, Code.STALE_STATE) or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY)


@contextmanager
def _reminders() -> Iterator[None]:
    def remind() -> None:
        for waited in count(_REMINDER, _REMINDER):
            if over.wait(_REMINDER):
                return
            _say(f"  {waited:3} s: getting ready. The first run compiles the planner, which takes a minute or two.")

    over = threading.Event()
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _say(text: str) -> None:
    print(text, flush=True)
