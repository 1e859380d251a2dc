"""Problem files: a robot, and one or many requests for its planner."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.entries import Entry, keywords
from tempopt_ros.files.robots import read_robot
from tempopt_ros.files.scenes import Contents, read_contents
from tempopt_ros.files.steps import read_per_joint, read_posture
from tempopt_ros.files.tasks import task_readers
from tempopt_ros.files.trajectories import read_path
from tempopt_ros.model.options import PlannerOptions
from tempopt_ros.model.splicing import hold
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.robot import Robot
from tempopt_ros.verify.traffic import check_traffic
from tempopt_ros.yaml_files import FilePath

MAX_PROBLEMS = 10_000
SAME_TIME = 1e-6  # s
PREVIOUS = "previous"  # as a `start`, it chains a problem to the one before
_PLAN_ONLY = ("start", "goal", "via", "start_velocity", "start_acceleration")
_RETIME_ONLY = ("path", "deviation")
_CARRIED_OVER = ("scene", "other_joints", "start_velocity", "start_acceleration", "start_time")


@dataclass(frozen=True)
class FileProblem:
    request: dict[str, Any]  # the keywords of `Planner.retime` if it has a path, else of `Planner.plan`
    name: str = ""
    planner: PlannerOptions = field(default_factory=PlannerOptions)
    scene: Contents = field(default_factory=Contents)
    other_joints: dict[str, float] = field(default_factory=dict)

    @property
    def is_chained(self) -> bool:
        return self.request.get("start") is PREVIOUS

    def prepare(self, planner: Planner, previous: Trajectory | None = None) -> None:
        """Give the planner this problem's options, scene and gripper, whatever it had before.

        A chained problem needs the planner as the one before had it, and that problem's trajectory.
        """
        if not self.is_chained:
            planner.measure(dict.fromkeys(planner.robot.other_joints, 0.0))
            planner.scene.clear()
        elif previous is None:
            raise PlanningError(Code.INVALID_START, "it starts where the problem before it ends, which was refused")
        else:
            planner.scene.apply(previous)
        planner.options = self.planner
        planner.measure(self.other_joints)
        self.scene.add_to(planner.scene)
        if previous and self.is_chained and "start_time" in self.request:
            _check_wait(planner, previous, self.request["start_time"])

    def start_time(self, previous: Trajectory | None) -> float | None:
        """By the scene's clock, if the problem says it or follows another."""
        return self.request.get("start_time", _end_of(previous) if previous and self.is_chained else None)

    def solve(self, planner: Planner, previous: Trajectory | None = None) -> Trajectory:
        """Prepare the planner, and plan."""
        self.prepare(planner, previous)
        if "path" in self.request:
            return planner.retime(**self.request)
        if not (previous and self.is_chained):
            return planner.plan(**self.request)
        start: dict[str, Any] = {"start": previous.positions[-1], "start_time": self.start_time(previous)}
        return planner.plan(**self.request | start)


def _end_of(trajectory: Trajectory) -> float:
    return trajectory.start_time + trajectory.duration


def _check_wait(planner: Planner, previous: Trajectory, start_time: float) -> None:
    """From the end of one motion to the start of the next, in which nothing may run into the arm."""
    end = _end_of(previous)
    if start_time < end - SAME_TIME:
        cause = f"its start_time is {start_time:g} s, but the motion before it lasts until {end:.3f} s"
        raise PlanningError(Code.TOO_LITTLE_TIME, cause)
    resting = replace(hold(previous.joint_names, previous.positions[-1]), start_time=end)
    world = planner.scene.world(planner.options.floor)
    if violation := check_traffic(resting, world, 0.0, resting.duration, rest=start_time - end):
        raise violation._replace(message=f"while the arm waits for its start_time, {violation}").refusal()


class ProblemFile(NamedTuple):
    robot: Robot
    problems: list[FileProblem]
    inputs: set[Path]  # the file, and those that it names


def read_problems(path: FilePath) -> ProblemFile:
    """Read a whole file. What stands at its top holds for each of its `problems` that does not say otherwise."""
    top = Entry.load(path)
    given = top.mapping()
    robot = read_robot(given["robot"]) if "robot" in given else Robot.demo()
    readers = _readers(robot, top)

    def values(entry: Entry, *extra: str) -> dict[str, Any]:
        keys = entry.mapping([*readers, *extra])
        return {
            key: each.value if each.value is None else readers[key](each)
            for key, each in keys.items()
            if key in readers
        }

    shared = values(top, "version", "robot", "problems")
    entries = given["problems"].items(MAX_PROBLEMS) if "problems" in given else [top]
    if not entries:
        raise given["problems"].refusal("the list is empty")
    problems = [_problem(entry, shared, shared if entry is top else values(entry)) for entry in entries]
    if problems[0].is_chained:
        raise entries[0].refusal(f"the first problem needs a 'start' other than '{PREVIOUS}'")
    return ProblemFile(robot, problems, top.inputs)


def _problem(entry: Entry, shared: dict[str, Any], own: dict[str, Any]) -> FileProblem:
    """A key with no value takes back what the top of the file gave."""
    values = {key: value for key, value in (shared | own).items() if value is not None}
    retimes = own.get("path") is not None or ("path" in values and "goal" not in values)
    for key in _PLAN_ONLY if retimes else _RETIME_ONLY:
        if values.pop(key, None) is not None and key in own:
            raise entry.refusal(f"'{key}' does not go with '{'path' if retimes else 'goal'}'")
    for key in () if retimes else ("goal", "start"):
        if key not in values:
            raise entry.refusal(f"'{key}' is missing; a problem has 'start' and 'goal', or a 'path' to retime")
    if values.get("start") is PREVIOUS:  # what the top of the file gave is there already, or has been moved since
        values = {key: value for key, value in values.items() if key in own or key not in _CARRIED_OVER}
        for key in values.keys() & {"start_velocity", "start_acceleration"}:
            raise entry.refusal(f"'{key}' does not go with 'start: {PREVIOUS}', which is at rest")
    settings = {key: values.pop(key) for key in keywords(FileProblem) if key in values}
    return FileProblem(values, **settings)


def _readers(robot: Robot, top: Entry) -> dict[str, Callable[[Entry], Any]]:
    """How each key of a problem is read."""
    scene_file = cache(lambda path: read_contents(Entry.load(path, top.inputs)))
    return {
        "name": Entry.text,
        "planner": lambda entry: entry.build(PlannerOptions, tracking=lambda own: own.build(Tracking)),
        "scene": lambda entry: scene_file(entry.path()) if isinstance(entry.value, str) else read_contents(entry),
        "other_joints": lambda entry: _other_joints(entry, robot),
        "start": lambda entry: _start(entry, robot),
        "start_velocity": lambda entry: read_per_joint(entry, robot),
        "start_acceleration": lambda entry: read_per_joint(entry, robot),
        "path": lambda entry: _path(entry, robot),
        "deviation": Entry.number,
        **task_readers(robot),
    }


def _other_joints(entry: Entry, robot: Robot) -> dict[str, float]:
    for name in entry.mapping():
        if name not in robot.other_joints and robot.has_joint(name):
            raise entry.refusal(robot.not_measured(name).message)
    return {name: each.number() for name, each in entry.mapping(robot.other_joints).items()}


def _start(entry: Entry, robot: Robot) -> Array | str:
    is_previous = isinstance(entry.value, str) and entry.value.strip().lower() == PREVIOUS
    return PREVIOUS if is_previous else read_posture(entry, robot)


def _path(entry: Entry, robot: Robot) -> Array:
    if not isinstance(entry.value, str):
        return np.array([read_posture(each, robot) for each in entry.items()]).reshape(-1, len(robot.joint_names))
    path = entry.path()
    with entry.blamed():
        return read_path(path, robot.joint_names)
