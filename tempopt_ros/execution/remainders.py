"""What is left of a request that is under way, so that it can be planned again from where the arm is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from math import inf
from typing import Any

import coal

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.rule import PathConstraint
from tempopt_ros.constraints.shorthand import constraints_of
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.requests import Request
from tempopt_ros.execution.schedules import as_sent, on_targets, steps_of
from tempopt_ros.execution.tasks import SAME_TIME, Task
from tempopt_ros.model.goals import Arrival, JointGoal, PoseGoal
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.steps import AnyOf, Event, Follow, Grip, Pick, Place, Release, Shift, Step, leaves
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.robot import Robot

SCALES = "velocity_scale", "acceleration_scale"


class NoRemainder(PlanningError):
    def __init__(self, cause: str) -> None:
        super().__init__(Code.TOO_LITTLE_TIME, f"it is late, and cannot be planned again from here, as {cause}")


def target_until(request: Request, trajectory: Trajectory) -> float:
    """The time up to which the motion misses a moving target if it is late. Of a stored plan, that is not known."""
    if request.trajectory:
        return inf if request.trajectory.tied_to_time else -inf
    if not trajectory.tied_to_time:
        return -inf
    steps = steps_of(request)
    ends = zip(_ends(steps, trajectory), on_targets(steps), strict=False)
    return max((end for end, is_on_target in ends if is_on_target), default=-inf)


def remainder(request: Request, task: Task, time: float, robot: Robot) -> Request:
    """The steps that are not over at that time of the task. One that has been begun is done anew, but for its grip."""
    if request.stream:
        return as_sent(request)
    if task.makes_way:
        return request
    if not (steps := steps_of(request)):
        raise NoRemainder("it has a given path")
    ends, pending = _ends(steps, task.trajectory), task.next_action.time if task.next_action else inf
    index = sum(end <= time + SAME_TIME and end < pending - SAME_TIME for end in ends[:-1])
    present, acted = steps[index], task.done - _actions_in(steps[:index])
    _check_constraints(request, present)
    if isinstance(present, Pick | Place) and acted == 1:
        touch = [present.name] * isinstance(present, Place)
        present = _line_to(task.trajectory, ends[index], robot, touch=touch)
    elif isinstance(present, Grip | Release | Event) and acted == 1:
        present = JointGoal({})
    elif acted:
        raise NoRemainder(f"step {index + 1} is half done")
    elif isinstance(present, Shift) and not _is_on_part(steps[: index + 1]):
        keywords = {each.name: getattr(present, each.name) for each in fields(Arrival)}
        present = _line_to(task.trajectory, ends[index], robot, line_tolerance=present.line_tolerance, **keywords)
    elif any(isinstance(leaf, Follow) for leaf in leaves(present)) or _needs_its_start(next(leaves(present))):
        raise NoRemainder(f"step {index + 1} has a fixed path")
    left = [present, *steps[index + 1 :]]
    return replace(request, goal=left, via=(), start_at=None)


def way_back(left: Request, origin: Array) -> Request | None:
    """A move to that posture within the limits of the next step, unless that step depends on where it begins."""
    present = steps_of(left)[0]
    if not all(map(_may_begin_anywhere, leaves(present))):
        return None
    goals = list(_goals_in(present))
    scales: dict[str, Any] = {name: min(getattr(goal, name) for goal in goals) for name in SCALES}
    goal = JointGoal(origin, constraints=_constraints_in(present), **scales)
    options = {name: value for name, value in left.options.items() if name != "duration"}
    return replace(left, goal=goal, via=(), options=options)


def _may_begin_anywhere(leaf: Step) -> bool:
    if isinstance(leaf, JointGoal):
        return not isinstance(leaf.positions, Mapping) or bool(leaf.positions)
    return isinstance(leaf, Pick | Place) or (isinstance(leaf, PoseGoal) and not leaf.line and leaf.arc is None)


def _ends(steps: Sequence[Step], trajectory: Trajectory) -> list[float]:
    """When each step is over, without the braking after the last."""
    last = trajectory.visits[-1].time if trajectory.visits else trajectory.duration
    arrivals = *trajectory.via_times, max([last, *(action.time for action in trajectory.actions)])
    dwells = (step.dwell if isinstance(step, Arrival) else 0.0 for step in steps)
    return [arrival + dwell for arrival, dwell in zip(arrivals, dwells, strict=False)]


def _actions_in(step: Step) -> int:
    """Alternatives are taken to have as many as the first."""
    if isinstance(step, AnyOf):
        return _actions_in(step.goals[0])
    if isinstance(members := getattr(step, "steps", step), list | tuple):
        return sum(map(_actions_in, members))
    return int(isinstance(step, Pick | Place | Grip | Release | Event))


def _is_on_part(steps: Sequence[Step]) -> bool:
    """Whether the last is done on a moving target that has not been gripped or released."""
    for step, is_on_target in reversed(list(zip(steps, on_targets(steps), strict=True))):
        if not isinstance(step, Shift | Event):
            return is_on_target and not isinstance(step, Pick | Place | Grip | Release)
    return False


def _needs_its_start(leaf: Step) -> bool:
    return isinstance(leaf, Shift) or (isinstance(leaf, PoseGoal) and leaf.arc is not None)


def _goals_in(step: Step) -> Iterator[Arrival]:
    for leaf in leaves(step):
        goals = getattr(leaf, "grasps", None) or getattr(leaf, "poses", None) or [leaf]
        yield from (goal for goal in goals if isinstance(goal, Arrival))


def _constraints_in(step: Step) -> list[PathConstraint]:
    return [constraint for goal in _goals_in(step) for constraint in constraints_of(goal.constraints, goal)]


def _check_constraints(request: Request, present: Step) -> None:
    constraints = [*constraints_of(request.constraints, MoveOptions.of(**request.options)), *_constraints_in(present)]
    if any(constraint.relative for constraint in constraints):
        raise NoRemainder("a constraint counts from where it began")


def _line_to(trajectory: Trajectory, time: float, robot: Robot, **keywords: Any) -> PoseGoal:
    """Straight on to where the tool was to be at that time."""
    if len(robot.tips) > 1:
        raise NoRemainder("one of several arms is on a straight line")
    pose = robot.pose(trajectory.at(time).position)
    return PoseGoal(pose[:3, 3], coal.Quaternion(pose[:3, :3].copy()).coeffs().copy(), line=True, **keywords)
