"""Control over time and task on the Panda, each feature beside the plain move that it is added to."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pinocchio as pin

from benchmarks.measure import Row, judge, race
from benchmarks.reference import Arm, Problem, Reference, points
from tempopt_ros import AnyOf, JointGoal, Payload, Planner, PoseGoal, Trajectory

READY = (0.0, -0.785, 0.0, -2.356, 0.0, 1.571, 0.785)
SPEED, TILT, PAYLOAD, DWELL = 0.25, 0.05, 3.0, 0.3  # m/s, rad, kg, s


class Seen(NamedTuple):
    """A motion as the referee's curve and kinematics give it, beside the plain move's."""

    task: Problem
    motion: Trajectory
    plain: Trajectory
    times: np.ndarray
    tool: np.ndarray  # (samples, 4, 4)

    def off_line(self) -> float:
        offsets, way = self.tool[:, :3, 3] - self.tool[0, :3, 3], self.task["goal"][0] - self.tool[0, :3, 3]
        return np.linalg.norm(np.cross(offsets, way), axis=1).max() / np.linalg.norm(way)

    def speed(self) -> float:
        return (np.linalg.norm(np.diff(self.tool[:, :3, 3], axis=0), axis=1) / np.diff(self.times)).max()

    def tilt(self) -> float:
        return np.arccos((self.tool[:, :3, 2] @ self.tool[0, :3, 2]).clip(-1, 1)).max()


class Feature(NamedTuple):
    name: str
    keywords: Callable[[Problem], dict[str, Any]]  # of `plan`; `via` adds the task's via point to the plain move too
    check: str = "duration / plain"
    measure: Callable[[Seen], float] = lambda seen: seen.motion.duration / seen.plain.duration


def _via(**keywords: Any) -> Callable[[Problem], dict[str, Any]]:
    return lambda task: {"via": [PoseGoal(*task["via"], **keywords)]}


def _goal(**keywords: Any) -> Callable[[Problem], dict[str, Any]]:
    return lambda task: {"goal": PoseGoal(*task["goal"], **keywords)}


def _grasps(task: Problem) -> dict[str, Any]:
    return {"goal": AnyOf([PoseGoal(task["goal"][0], _down(task["yaw"] + turn * np.pi / 2)) for turn in range(4)])}


FEATURES = (
    Feature("Fixed duration", lambda _: {"duration": 2.0}, "error, ms", lambda s: 1000 * abs(s.motion.duration - 2)),
    Feature("Fixed via time", _via(time=1.5), "error, ms", lambda s: 1000 * abs(s.motion.via_times[0] - 1.5)),
    Feature("Via window, 1.5 to 2 s", _via(time=(1.5, 2.0)), "via time, s", lambda s: s.motion.via_times[0]),
    Feature("Stop and dwell", _via(dwell=DWELL)),
    Feature("Via tolerance, 2 cm", _via(position_tolerance=0.02)),
    Feature("Free spin", _goal(free_spin=True)),
    Feature("Any of four grasps", _grasps),
    Feature("Tool speed", lambda _: {"max_tool_speed": SPEED}, "peak / limit", lambda s: s.speed() / SPEED),
    Feature("Tilt", lambda _: {"max_tilt": TILT}, "peak / limit", lambda s: s.tilt() / TILT),
    Feature("Straight line", _goal(line=True), "off the line, mm", lambda s: 1000 * s.off_line()),
    Feature("Payload", lambda _: {"payload": Payload(PAYLOAD)}),
)


def features(reference: Reference) -> Iterator[Row]:
    arm, loaded = reference.arm(), reference.judge.benchmark_panda()
    tip = loaded.model.frames[loaded.model.getFrameId(arm.planner.robot.tip)]
    loaded.model.appendBodyToJoint(tip.parentJoint, pin.Inertia(PAYLOAD, np.zeros(3), np.zeros((3, 3))), tip.placement)
    tasks = _tasks(reference, arm)

    def plan(task: Problem, keywords: Callable[[Problem], dict[str, Any]]) -> Trajectory:
        return arm.planner.plan(task["start"], **{"goal": PoseGoal(*task["goal"])} | keywords(task))

    for name, keywords, check, measure in FEATURES:
        bare = _via() if "via" in keywords(tasks[0]) else _goal()
        result, plain = race(tasks, {name: lambda t, k=keywords: plan(t, k), "Plain": lambda t, k=bare: plan(t, k)})
        judge(reference, loaded if name == "Payload" else arm.referee, result, plain)
        cases = [case for case in zip(tasks, result.answers, plain.answers, strict=True) if all(case)]
        values = [measure(_seen(reference, arm, *case)) for case in cases] or [np.nan]
        checked = {"Checked": check, "Least": float(min(values)), "Most": float(max(values))}
        yield {"Feature": name} | result.row() | {"Time / plain": result.ms() / plain.ms()} | checked


def savings(reference: Reference) -> Iterator[Row]:
    """The largest saving that each plan predicts, against that found by planning again with 10% more of the limit."""
    arm = reference.arm()
    robot, random = arm.planner.robot, reference.random()

    @cache
    def stronger(limit: str, joint: str) -> Planner:
        more = getattr(robot.limits, limit) * np.where(np.array(robot.joint_names) == joint, 1.1, 1.0)
        return Planner(replace(robot, limits=replace(robot.limits, **{limit: more})))

    def pose_goal(posture: np.ndarray) -> PoseGoal:
        return PoseGoal(*arm.pose(posture))

    requests = {"Joint goal": (JointGoal, 0), "Three via points": (JointGoal, 3), "Pose goal": (pose_goal, 0)}
    for name, (goal_at, vias) in requests.items():
        errors, is_sure = [], []
        for _ in range(reference.count(200)):
            start, *postures = points(arm.random_problem(random, vias))
            goals = list(map(goal_at, postures))
            motion = arm.planner.plan(start, goals)
            if not motion.explanation:  # as in an exact tie
                continue
            limit, joint, predicted = motion.explanation[0]
            found = motion.duration - stronger(limit, joint).plan(start, goals).duration
            errors.append(abs(predicted - found) / max(abs(found), 1e-9))
            is_sure.append(motion.sure_saving)
        is_close = np.array(errors) <= 0.25
        yield {
            "Request": name,
            "Within 25%": f"{is_close.sum()} / {len(errors)}",
            "Called sure": sum(is_sure),
            "Called sure, and further off": int((~is_close & is_sure).sum()),
            "Median error, %": 100 * np.median(errors),
        }


def _down(yaw: float) -> np.ndarray:
    return np.array([np.cos(yaw / 2), np.sin(yaw / 2), 0, 0])


def _tasks(reference: Reference, arm: Arm) -> list[Problem]:
    """From one side of a table to the other with the tool pointing down. The via point makes a right angle."""
    random, tasks = reference.random(), []
    for _ in range(reference.count(20)):
        start, goal = random.uniform((0.35, 0.15, 0.1), (0.55, 0.35, 0.25), (2, 3)) * [[1, -1, 1], [1, 1, 1]]
        up = np.cross(np.cross(goal - start, (0, 0, 1)), goal - start)
        via = (start + goal) / 2 + up / np.linalg.norm(up) * np.linalg.norm(goal - start) / 2
        first, yaw = random.uniform(-0.7, 0.7, 2)
        posture = arm.planner.plan(READY, PoseGoal(start, _down(first))).positions[-1]
        tasks.append({"start": posture, "via": (via, _down((first + yaw) / 2)), "goal": (goal, _down(yaw)), "yaw": yaw})
    return tasks


def _seen(reference: Reference, arm: Arm, task: Problem, motion: Trajectory, plain: Trajectory) -> Seen:
    times = np.arange(0, motion.duration, 1e-3)
    poses = [
        arm.referee.pose(posture, arm.planner.robot.tip).homogeneous for posture in reference.judge.curve(motion)(times)
    ]
    return Seen(task, motion, plain, times, np.array(poses))
