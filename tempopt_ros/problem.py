"""A checked request: a start, and the segments that follow it. The planner solves it, and the verifier judges by it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.course import Cell
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.configuration import PARTS
from tempopt_ros.constraints.moving_path import moved
from tempopt_ros.constraints.overspeed import Overspeed, overspeed_of
from tempopt_ros.constraints.recovery import recovery_of
from tempopt_ros.constraints.rule import PathConstraint, Rule
from tempopt_ros.constraints.shorthand import constraints_of, on_every_arm
from tempopt_ros.constraints.small_steps import allowed_travel
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import Arrival, JointGoal
from tempopt_ros.model.options import PlannerOptions
from tempopt_ros.model.steps import Shift
from tempopt_ros.model.trajectory import Action, State, Trajectory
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


class LinkPose(NamedTuple):
    robot: Robot  # with the link as its tip
    target: PoseTarget

    @property
    def joints(self) -> list[int]:
        return self.robot.joints_to(self.robot.tip)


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
    corridor: Corridor | None = None
    action: Action | None = None  # whose time is not known yet
    continues: bool = False  # whether it ends the way that the segment before began, under that one's constraints
    origin: Array | None = None  # where it begins, if it follows from the segment before
    leaving: tuple[str, ...] = ()  # objects that the tool may be in deep contact with there
    hint: Array | None = None  # a posture that meets the target, to be tried before any is searched for
    further: tuple[tuple[str | None, PoseTarget], ...] = ()  # of an AllOf: its other links, with their targets
    given: Mapping[str, float] = field(default_factory=dict)  # and the positions that it gives to joints
    hand: str | None = None  # the link that it is done with, if it or a goal before has said so
    velocity: Array | None = None  # in the root frame, of the moving target in whose frame it ends
    time: float = 0.0  # the scene's time at which that target is where `target` says
    follows: float = 0.0  # s for which it does nothing but follow that target
    settles: bool = False  # whether that is for the real arm to catch up, so that the goal is met only after it
    joint_velocities: Array | None = None  # at which a joint goal is passed
    brakes: bool = False  # whether it only comes to rest, wherever that is

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def is_passed(self) -> bool:
        """Whether the arm has a given velocity at its goal. To `stop` there is then to have just that velocity."""
        return self.velocity is not None or self.joint_velocities is not None

    def at(self, time: float) -> "Segment":
        """The same with a moving target where it is at that time of the scene."""
        if self.velocity is None or self.target is None:
            return self if self.velocity is None else copy_with(self, time=time)
        offset = (time - self.time) * self.velocity
        target = self.target._replace(position=self.target.position + offset)
        return copy_with(self, time=time, target=target, constraints=tuple(moved(c, offset) for c in self.constraints))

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
        return self._with_tip(self.link)

    @cached_property
    def poses(self) -> tuple[LinkPose, ...]:
        """All that it is to meet."""
        if self.target is None:
            return ()
        return LinkPose(self.robot, self.target), *(LinkPose(self._with_tip(link), to) for link, to in self.further)

    def _with_tip(self, link: str | None) -> Robot:
        return self.cell.robot if link is None else self.cell.robot.with_tip(link)

    @cached_property
    def unnamed(self) -> NDArray[np.bool_] | None:
        """The joints that its goal neither names nor needs, if there are any. They are left where they were."""
        robot, goal = self.cell.robot, self.goal
        if self.brakes:
            return None
        if isinstance(goal, JointGoal) and isinstance(goal.positions, Mapping):
            unnamed = np.array([joint not in goal.positions for joint in robot.joint_names])
        elif self.fixed is not None:
            unnamed = self.fixed & [joint not in self.given for joint in robot.joint_names]
        else:
            return None
        return unnamed if unnamed.any() else None

    @cached_property
    def fixed(self) -> NDArray[np.bool_] | None:
        """The joints that are not for its poses to choose, if there are any: those given, and those of no use."""
        robot = self.cell.robot
        if self.target is None or not (self.link or self.further or self.given or len(robot.tips) > 1):
            return None
        links = [link or robot.tip for link in (self.link, *(link for link, _ in self.further))]
        if not all(link in robot.links for link in links):  # an object that is gripped on the way here
            return None
        useful = {joint for link in links for joint in robot.joints_to(link)}
        fixed = np.array([joint not in useful or name in self.given for joint, name in enumerate(robot.joint_names)])
        return fixed if fixed.any() else None

    @property
    def keeps_sides(self) -> NDArray[np.bool_] | bool:
        """For each side that `sides_of` lists, whether it is of an arm whose posture the planner chooses."""
        if self.fixed is None:
            return self.target is not None
        return np.repeat([not self.fixed[joints].all() for joints, _ in self.cell.robot.arms], len(PARTS))

    def allowed_travels(self, origin: Array, slack: float) -> Array:
        """How far each joint may move, by `allowed_travel`. One that moves several links is as free as the freest."""
        travels = np.full(len(origin), np.inf)
        is_given = np.array([name in self.given for name in self.cell.robot.joint_names])
        own = [
            (set(pose.joints), allowed_travel(pose.robot.pose(origin)[:3], pose.target, slack)) for pose in self.poses
        ]
        for joints, _ in own:
            if not is_given[list(joints)].any():
                travels[list(joints)] = max(travel for others, travel in own if joints & others)
        return travels

    @property
    def depends_on_origin(self) -> bool:
        """Whether what it asks for changes with the posture at which it begins."""
        return self.unnamed is not None or any(constraint.relative for constraint in self.constraints)

    @property
    def has_fixed_path(self) -> bool:
        return any(constraint.fixes_path for constraint in self.constraints)

    @property
    def fixed_path(self) -> PathConstraint | None:
        return next((constraint for constraint in self.constraints if constraint.fixes_path), None)

    @property
    def is_roundabout(self) -> bool:
        return any(constraint.is_roundabout for constraint in self.constraints)

    @property
    def is_marker(self) -> bool:
        """Whether it only marks a time, and changes nothing."""
        return self.action is not None and self.action.kind == "event"

    @property
    def acts_at_rest(self) -> bool:
        return self.action is not None and self.goal.stop and self.velocity is None

    def does(self, kind: str) -> bool:
        return self.action is not None and self.action.kind == kind

    def own_rules(self, origin: Array) -> tuple[Rule, ...]:
        return tuple(each.bind(self.robot if each.fixes_path else self.cell.robot, origin) for each in self.constraints)

    def following(self, before: "Segment | None", cell: Cell, origin: Array) -> "Segment":
        """This segment as it is when it begins at a posture, in the cell that the one before has left."""
        changes: dict = {"cell": cell, "origin": origin}
        leaving = (*before.leaving, *before.goal.touch) if before else ()
        hand = changes["hand"] = self._hand_after(before, cell)
        if action := self.action:
            if self.does("grip") or (self.does("release") and hand):
                action = changes["action"] = action._replace(link=self._gripping_link(hand, cell.robot))
            changes["cell"] = self._after(action, cell, origin)
            leaving += (action.name,) * self.does("release")
        for link in self.link, *(link for link, _ in self.further):
            if link is not None and link in cell.scene and link not in cell.robot.links:
                raise PlanningError(
                    Code.INVALID_REQUEST, f"{self.name} places '{link}', which is not held then", [link]
                )
        if self.link in cell.scene.robot.links and self.link in cell.scene.attached:
            both = f"'{self.link}', which is both a link and a held object"
            raise PlanningError(Code.INVALID_REQUEST, f"{self.name} places {both}; give the object another name")
        if isinstance(self.goal, Shift):
            link = self.goal.link or (cell.robot.tip_of(hand) if hand and len(cell.robot.tips) > 1 else None)
            target = _shifted(cell.robot, origin, self.goal, link)
            if before and self.velocity is not None:
                target = target._replace(position=target.position + (self.time - before.time) * self.velocity)
            constraints = on_every_arm(constraints_of(self.goal.constraints, self.goal, target), cell.robot)
            changes.update(link=link, target=target, constraints=constraints)
        if self.continues and before:
            own = before.own_rules(cast(Array, before.origin))
            changes["rules"] = (*before.rules, *(rule for rule in own if not rule.fixes_path))
        return copy_with(self, leaving=tuple(dict.fromkeys(leaving)), **changes)

    def _hand_after(self, before: "Segment | None", cell: Cell) -> str | None:
        """A Shift or an action that names none goes on with the hand of the segment before."""
        if self.action and self.does("release") and (held := cell.scene.attached.get(self.action.name)):
            return held.link
        last = before.hand if before else None
        if self.action:
            return self.hand or last
        if isinstance(self.goal, Shift):
            return self.goal.link or last
        if self.target is None or self.further:
            return None
        held = cell.scene.attached.get(self.link or "")
        return held.link if held else self.link or cell.robot.tip

    def _gripping_link(self, hand: str | None, robot: Robot) -> str:
        """Empty for the tip, which stands for all that is rigid with it."""
        if hand is None and len(robot.tips) > 1:
            cause = "follows no pose goal for one link, so give it the link that grips"
            raise PlanningError(Code.INVALID_GOAL, f"{self.name} {cause}")
        return "" if hand is None or robot.joints_to(hand) == robot.joints_to(robot.tip) else hand

    def _after(self, action: Action, cell: Cell, origin: Array) -> Cell:
        try:
            return cell.after(action, origin, None if self.velocity is None else self.time)
        except PlanningError as error:
            raise PlanningError(error.code, f"{self.name}: {error}", [action.name]) from None


def copy_with(item: Item, **changes: object) -> Item:
    """As `dataclasses.replace`, but ten times as quick, since nothing is checked again."""
    fields, copy = vars(item), object.__new__(type(item))
    vars(copy).update({name: fields[name] for name in cast(Any, item).__dataclass_fields__}, **changes)
    return copy


def _shifted(robot: Robot, posture: Array, shift: Shift, link: str | None) -> PoseTarget:
    tool = robot.pose(posture, link)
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


def has_unordered(nodes: Iterable[Node]) -> bool:
    return any(
        isinstance(node, Unordered) or (isinstance(node, Alternatives) and any(map(has_unordered, node.options)))
        for node in nodes
    )


def segments_in(nodes: Iterable[Node]) -> Iterator[Segment]:
    """Those of every alternative, as they are written."""
    for node in nodes:
        if isinstance(node, Segment):
            yield node
        else:
            for member in node[1]:
                yield from segments_in(member)


def _with_each(nodes: Iterable[Node], change: Callable[[Segment], Segment]) -> tuple[Node, ...]:
    return tuple(
        change(node)
        if isinstance(node, Segment)
        else type(node)(node.name, tuple(_with_each(each, change) for each in node[1]))
        for node in nodes
    )


class Braking(Enum):
    """What the first steps do for a joint that starts beyond its limits."""

    TO_SCALE = auto()  # it has its full limits until it is within the scaled ones
    TO_REST = auto()  # or until it rests
    AT_ONCE = auto()  # it follows a given motion, as does one that is nearly beyond them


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
    braking: Braking = Braking.TO_SCALE
    ignores_deadlines: bool = False  # to find out how soon the goals can be reached
    start_time: float = 0.0  # the scene's time for which the command's start is meant
    lead: float = 0.0  # s by which it is sent before that, so that a lagging tool is on its moving targets
    earlier: tuple[Trajectory, float] | None = None  # a motion to a similar goal, and its time at this start

    @property
    def robot(self) -> Robot:
        return self.cell.scene.robot

    @property
    def sending_time(self) -> float:
        """The `start_time` of the request and of its trajectory."""
        return round(self.start_time - self.lead, 9) if self.lead else self.start_time

    @property
    def first_cell(self) -> Cell:
        return self.before.cell if self.before else self.cell

    @cached_property
    def starts_moving(self) -> bool:
        return any(self.start.velocity.tolist()) or any(self.start.acceleration.tolist())

    @property
    def segments(self) -> tuple[Segment, ...]:
        """Of a problem that has no choices left."""
        return cast(tuple[Segment, ...], self.steps)

    def along(self, segments: Iterable[Segment]) -> "Problem":
        """The same with these segments for its steps."""
        steps = tuple(segments)
        return self if steps == self.steps else copy_with(self, steps=steps)

    def with_each(self, change: Callable[[Segment], Segment]) -> "Problem":
        """The same with a change to each segment, in every alternative."""
        return copy_with(self, steps=_with_each(self.steps, change))

    def overspeed(self, limits: Limits) -> Overspeed | None:
        """The steps in which the start comes within the limits of the first segment, if it needs any."""
        if self.braking is Braking.AT_ONCE:
            return recovery_of(self.start, self.robot.limits, limits)
        return overspeed_of(self.start, self.robot.limits, limits, self.braking is Braking.TO_REST)

    def begun(self, segment: Segment, before: Segment | None, origin: Array) -> Segment:
        """A segment as it is when it begins at a posture. The first has none `before` it."""
        if not self.is_task:
            return segment
        before = before or self.before
        return segment.following(before, before.cell if before else self.cell, origin)

    def through(self, origins: Sequence[Array] | Array, arrivals: Sequence[float] = ()) -> list[Segment]:
        """The segments as they are when each begins at its posture, and ends at its time if those are given."""
        begun: list[Segment] = []
        timed = [each.at(self.start_time + time) for each, time in zip(self.segments, arrivals, strict=False)]
        for segment, origin in zip(timed or self.segments, origins, strict=False):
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
        has_own_pace = any(segment.goal.dwell or segment.is_passed for segment in self.segments)
        return not (self.starts_moving or has_timed_via or has_own_pace)

    @property
    def is_tied_to_time(self) -> bool:
        return self.cell.has_movers or self.has_moving_target

    @cached_property
    def has_moving_target(self) -> bool:
        return any(segment.velocity is not None for segment in segments_in(self.steps))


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
