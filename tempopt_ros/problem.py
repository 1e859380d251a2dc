"""A checked request: a start, and the segments that follow it. The planner solves it, and the verifier judges by it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.course import Cell
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.rule import PathConstraint, Rule
from tempopt_ros.constraints.shorthand import constraints_of
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import Arrival
from tempopt_ros.model.options import PlannerOptions
from tempopt_ros.model.steps import Shift
from tempopt_ros.model.trajectory import Action, State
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


class Source(NamedTuple):
    """Where in the user's request a segment comes from."""

    name: str  # of its goal, in a refusal
    number: int  # that no other segment of the request has
    step: int  # the place of its step in the request's list
    choice: int = 0  # its place among the alternatives of that step
    places: tuple[tuple[int, int], ...] = ()  # for each AnyOrder round it: that one's number, and its place in it


@dataclass(frozen=True, eq=False)
class Segment:
    """The way to one goal, with all that holds along it. One with an `action` does that, and stays where it is."""

    source: Source
    goal: Arrival
    cell: Cell
    limits: Limits  # scaled, and with each range widened to hold the start
    rules: tuple[Rule, ...] = ()  # those that began before it, such as the whole request's
    constraints: tuple[PathConstraint, ...] = ()  # those that begin with it
    target: PoseTarget | None = None  # a pose goal in the root frame
    link: str | None = None  # that is to meet the target, if not the tip
    unnamed: NDArray[np.bool_] | None = None  # the joints that a joint goal leaves where they were
    corridor: Corridor | None = None
    action: Action | None = None  # whose time is not known yet
    continues: bool = False  # whether it ends the way that the segment before began, under that one's constraints
    origin: Array | None = None  # where it begins, if it follows from the segment before
    leaving: tuple[str, ...] = ()  # objects that the tool may be in deep contact with there
    hint: Array | None = None  # a posture that meets the target, to be tried before any is searched for

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def world(self) -> World:
        return (
            self.cell.world if self.origin is None else self.cell.world_from(self.origin, self.goal.touch, self.leaving)
        )

    @property
    def arm(self) -> LoadedArm:
        return self.cell.arm

    @cached_property
    def robot(self) -> Robot:
        """With the link or the held object that is to meet the target as its tip."""
        return self.cell.robot if self.link is None else self.cell.robot.with_tip(self.link)

    @property
    def depends_on_origin(self) -> bool:
        """Whether what it asks for changes with the posture at which it begins."""
        return self.unnamed is not None or any(constraint.relative for constraint in self.constraints)

    @property
    def has_fixed_path(self) -> bool:
        return any(constraint.fixes_path for constraint in self.constraints)

    @property
    def is_roundabout(self) -> bool:
        return any(constraint.is_roundabout for constraint in self.constraints)

    @property
    def is_marker(self) -> bool:
        """Whether it only marks a time, and changes nothing."""
        return self.action is not None and self.action.kind == "event"

    @property
    def acts_at_rest(self) -> bool:
        return self.action is not None and self.goal.stop

    def does(self, kind: str) -> bool:
        return self.action is not None and self.action.kind == kind

    def own_rules(self, origin: Array) -> tuple[Rule, ...]:
        return tuple(each.bind(self.robot if each.fixes_path else self.cell.robot, origin) for each in self.constraints)

    def following(self, before: "Segment | None", cell: Cell, origin: Array) -> "Segment":
        """This segment as it is when it begins at a posture, in the cell that the one before has left."""
        changes: dict = {"cell": cell, "origin": origin}
        leaving = (*before.leaving, *before.goal.touch) if before else ()
        if self.action:
            changes["cell"] = self._after_action(cell, origin)
            leaving += (self.action.name,) * self.does("release")
        if self.link is not None and self.link in cell.scene and self.link not in cell.robot.links:
            raise PlanningError(Code.INVALID_REQUEST, f"{self.name} places '{self.link}', which is not held then")
        if self.link in cell.scene.robot.links and self.link in cell.scene.attached:
            both = f"'{self.link}', which is both a link and a held object"
            raise PlanningError(Code.INVALID_REQUEST, f"{self.name} places {both}; give the object another name")
        if isinstance(self.goal, Shift):
            target = _shifted(cell.robot, origin, self.goal)
            changes.update(target=target, constraints=constraints_of(self.goal.constraints, self.goal, target))
        if self.continues and before:
            own = before.own_rules(cast(Array, before.origin))
            changes["rules"] = (*before.rules, *(rule for rule in own if not rule.fixes_path))
        return copy_with(self, leaving=tuple(dict.fromkeys(leaving)), **changes)

    def _after_action(self, cell: Cell, origin: Array) -> Cell:
        try:
            return cell.after(cast(Action, self.action), origin)
        except PlanningError as error:
            raise PlanningError(error.code, f"{self.name}: {error}") from None


def copy_with(item: Item, **changes: object) -> Item:
    """As `dataclasses.replace`, but ten times as quick, since nothing is checked again."""
    fields, copy = vars(item), object.__new__(type(item))
    vars(copy).update({name: fields[name] for name in cast(Any, item).__dataclass_fields__}, **changes)
    return copy


def _shifted(robot: Robot, posture: Array, shift: Shift) -> PoseTarget:
    tool = robot.pose(posture)
    axes = tool if shift.frame == "tool" else robot.fixed_frame(robot.root if shift.frame == "root" else shift.frame)
    return PoseTarget(tool[:3, 3] + axes[:3, :3] @ np.asarray(shift.offset), tool[:3, :3].copy())


class Alternatives(NamedTuple):
    """Ways on, of which the search takes one."""

    name: str
    options: tuple[tuple["Node", ...], ...]


class Unordered(NamedTuple):
    """Ways on that are all taken, in an order that has yet to be chosen."""

    name: str
    items: tuple[tuple["Node", ...], ...]


Node = Segment | Alternatives | Unordered


def segments_in(nodes: Iterable[Node]) -> Iterator[Segment]:
    """Those of every alternative, as they are written."""
    for node in nodes:
        if isinstance(node, Segment):
            yield node
        else:
            for member in node[1]:
                yield from segments_in(member)


@dataclass(frozen=True, eq=False)
class Problem:
    """The motion goes through the steps in turn, and ends at rest."""

    start: State
    steps: tuple[Node, ...]
    settings: PlannerOptions
    cell: Cell  # at the start
    duration: float | None = None
    is_task: bool = False  # whether segments follow from those before, as they do after a grip, a touch or a Shift
    before: Segment | None = None  # that led to the start, if this is a later part of a request
    brakes_to_rest: bool = False  # whether a joint that starts beyond its scaled limits may brake hard all the way
    ignores_deadlines: bool = False  # to find out how soon the goals can be reached

    @property
    def robot(self) -> Robot:
        return self.cell.scene.robot

    @property
    def first_cell(self) -> Cell:
        return self.before.cell if self.before else self.cell

    @cached_property
    def starts_moving(self) -> bool:
        return bool(self.start.velocity.any() or self.start.acceleration.any())

    @property
    def segments(self) -> tuple[Segment, ...]:
        """Of a problem that has no choices left."""
        return cast(tuple[Segment, ...], self.steps)

    def along(self, segments: Iterable[Segment]) -> "Problem":
        """The same with these segments for its steps."""
        return replace(self, steps=tuple(segments))

    def begun(self, segment: Segment, before: Segment | None, origin: Array) -> Segment:
        """A segment as it is when it begins at a posture. The first has none `before` it."""
        if not self.is_task:
            return segment
        before = before or self.before
        return segment.following(before, before.cell if before else self.cell, origin)

    def through(self, origins: Sequence[Array] | Array) -> list[Segment]:
        """The segments as they are when each begins at its posture."""
        begun: list[Segment] = []
        for segment, origin in zip(self.segments, origins, strict=False):
            before = begun[-1] if begun else None
            if before and before.leaving and before.world is before.cell.world:  # all contact has been left
                before = copy_with(before, leaving=())
            begun.append(self.begun(segment, before, origin))
        return begun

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
