"""A checked request: a start, and the segments that follow it. The planner solves it, and the verifier judges by it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.rule import PathConstraint, Rule
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import JointGoal, PoseGoal
from tempopt_ros.model.options import PlannerOptions
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.dynamics import LoadedArm
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import PoseTarget
from tempopt_ros.robot.robot import Robot

Item = TypeVar("Item")
Window = tuple[float, float]  # the earliest and the latest time

COINCIDE = 8e-4  # goals whose joints differ by no more than this in all are met at one instant


class Corridor(NamedTuple):
    """A path of straight lines in joint space, and the Euclidean distance from it that a motion may go."""

    path: Array
    deviation: float


@dataclass(frozen=True, eq=False)
class Segment:
    """The way to one goal, with all that holds along it."""

    name: str  # of its goal, in a refusal
    goal: JointGoal | PoseGoal
    choice: int  # its place among the alternatives of its step
    world: World
    arm: LoadedArm
    limits: Limits  # scaled, and with each range widened to hold the start
    rules: tuple[Rule, ...] = ()  # those that began before it, such as the whole request's
    constraints: tuple[PathConstraint, ...] = ()  # those that begin with it
    target: PoseTarget | None = None  # a pose goal in the root frame
    unnamed: NDArray[np.bool_] | None = None  # the joints that a joint goal leaves where they were
    corridor: Corridor | None = None

    @property
    def depends_on_origin(self) -> bool:
        """Whether what it asks for changes with the posture at which it begins."""
        return self.unnamed is not None or any(constraint.relative for constraint in self.constraints)

    @property
    def has_fixed_path(self) -> bool:
        return any(constraint.fixes_path for constraint in self.constraints)

    def own_rules(self, origin: Array) -> tuple[Rule, ...]:
        return tuple(constraint.bind(self.world.robot, origin) for constraint in self.constraints)


@dataclass(frozen=True, eq=False)
class Problem:
    """Each step is one segment, or several alternatives of which the search takes one. The motion ends at rest."""

    start: State
    steps: tuple[tuple[Segment, ...], ...]
    settings: PlannerOptions
    duration: float | None = None
    brakes_to_rest: bool = False  # whether a joint that starts beyond its scaled limits may brake hard all the way
    ignores_deadlines: bool = False  # to find out how soon the goals can be reached

    @property
    def robot(self) -> Robot:
        return self.steps[0][0].world.robot

    @cached_property
    def starts_moving(self) -> bool:
        return bool(self.start.velocity.any() or self.start.acceleration.any())

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        """Of a problem that has no alternatives left."""
        return tuple(segment for (segment,) in self.steps)

    def along(self, segments: Iterable[Segment]) -> "Problem":
        """The same with these segments for its steps."""
        return replace(self, steps=tuple((segment,) for segment in segments))

    @cached_property
    def windows(self) -> list[Window]:
        """When each segment may end, refused if the times contradict one another."""
        segments = self.segments
        windows = [segment.goal.window for segment in segments]
        if self.duration is not None:
            arrival = self.duration - segments[-1].goal.dwell
            if not windows[-1][0] <= arrival <= windows[-1][1] or arrival <= 0:
                message = f"a duration of {self.duration:g} s contradicts the goal's time or dwell"
                raise PlanningError(Code.INVALID_REQUEST, message)
            windows[-1] = arrival, arrival
        soonest = 0.0
        for segment, (earliest, latest) in zip(segments, windows, strict=True):
            if latest < soonest:
                due = f"{segment.name} is due by {latest:g} s"
                raise PlanningError(Code.TOO_LITTLE_TIME, f"{due}, but the goals before it take until {soonest:g} s")
            soonest = max(soonest, earliest) + segment.goal.dwell
        if not self.ignores_deadlines:
            return windows
        waits = not self.can_slow_down
        return [(earliest if waits else 0.0, np.inf) for earliest, _ in windows]

    @property
    def can_slow_down(self) -> bool:
        """Whether a motion that ends too early can simply be played more slowly."""
        goals = [segment.goal for segment in self.segments]
        has_timed_via = any(goal.time is not None for goal in goals[:-1])
        return not (self.starts_moving or has_timed_via or any(goal.dwell for goal in goals))


def runs_of(groups: Iterable[Iterable[Item]]) -> list[tuple[Item, int, int]]:
    """Each object with the first of the neighbouring groups that hold it, and the one after the last.

    Segments that share a scene, a load, limits or a rule are thus handled at once.
    """
    runs: list[tuple[Item, int, int]] = []
    latest: dict[int, int] = {}  # for each object, where its last run stands in `runs`
    for index, group in enumerate(groups):
        for item in group:
            at = latest.get(id(item))
            if at is not None and runs[at][2] == index:
                runs[at] = item, runs[at][1], index + 1
            else:
                latest[id(item)] = len(runs)
                runs.append((item, index, index + 1))
    return runs
