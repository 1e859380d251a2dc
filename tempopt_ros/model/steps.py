"""The steps of a task, besides its goals. A list of steps is a step too."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.goals import LATEST, MAX_NAME, Arrival, JointGoal, PoseGoal, check_flag, line_tolerance
from tempopt_ros.model.options import Checked, option

MAX_ALTERNATIVES = 1000
MAX_UNORDERED = 1000
MAX_POSES = 100_000  # of one Follow
MAX_STEPS = 100_000  # in a request, with those of all its alternatives
MAX_AT_ONCE = 32  # goals of one AllOf
MAX_NESTING = 16
LONGEST_SHIFT = 100.0  # m


@dataclass(frozen=True, eq=False)
class Shift(Arrival):
    """A straight move of the tool from the previous goal. The offset is along the axes of `frame`.

    That is "root", "tool", or a fixed frame of the robot. Of several arms, it moves that of `link`, or else that of
    the goal before.
    """

    offset: ArrayLike
    frame: str = "root"
    line_tolerance: float = line_tolerance()
    link: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_link(self)
        vars(self).update(offset=finite("Shift's offset", self.offset, 3, code=Code.INVALID_GOAL))
        if not isinstance(self.frame, str):
            raise _refusal(f"Shift's frame must be 'root', 'tool' or a link's name, not {self.frame!r:.80}")


@dataclass(frozen=True, eq=False)
class Follow(Arrival):
    """A smooth path through poses, within their tolerances. A `speed` is held between a short run-up and run-down."""

    poses: Sequence[PoseGoal]
    speed: float | None = option(None, "m/s", 1e-4, 100.0, "Speed of the tool along the path.")
    speed_tolerance: float = option(0.05, "", 1e-3, 0.9, "Share by which the speed may be missed.")

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(poses=_poses("Follow takes", self.poses, 2, MAX_POSES))
        if len({pose.velocity is None or (pose.frame, *np.asarray(pose.velocity)) for pose in self.poses}) > 1:
            raise _refusal("if one of Follow's poses has a velocity, all need the same, in the same frame")


@dataclass(frozen=True, eq=False)
class AllOf(Arrival):
    """Goals for several links or joints, met at one instant. Its own keywords say when, and on which way."""

    goals: Sequence[JointGoal | PoseGoal]

    @property
    def accuracies(self) -> tuple[float | None, ...]:
        return tuple(accuracy for goal in self.goals for accuracy in goal.accuracies)

    def __post_init__(self) -> None:
        super().__post_init__()
        goals = tuple(islice(self.goals, MAX_AT_ONCE + 1)) if np.iterable(self.goals) else ()
        if not 0 < len(goals) <= MAX_AT_ONCE or not all(isinstance(goal, JointGoal | PoseGoal) for goal in goals):
            raise _refusal(f"AllOf takes 1 to {MAX_AT_ONCE} JointGoals or PoseGoals")
        for number, goal in enumerate(goals, 1):
            for keyword in fields(Arrival):
                if getattr(goal, keyword.name) != keyword.default:
                    raise _refusal(f"goal {number} of an AllOf has its own {keyword.name}; give that to the AllOf")
            if isinstance(goal, PoseGoal) and (goal.line or goal.arc is not None):
                raise _refusal(f"goal {number} of an AllOf has a line or an arc, which only a goal by itself can have")
            if goal.has_velocity:
                raise _refusal(f"goal {number} of an AllOf has a velocity, which only a goal by itself can have")
        vars(self).update(goals=goals)


@dataclass(frozen=True, eq=False)
class _Named(Checked):
    name: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.name, str) or not 0 < len(self.name) <= MAX_NAME:
            wanted = f"{type(self).__name__}'s name must be text of 1 to {MAX_NAME} characters"
            raise _refusal(f"{wanted}, not {self.name!r:.80}")
        if (joints := getattr(self, "joints", None)) is None:
            return
        if not isinstance(joints, Mapping):
            raise _refusal(f"{type(self).__name__}'s joints must be positions by joint name, not {joints!r:.80}")
        positions = {name: finite(f"joint {name}", value, code=Code.INVALID_GOAL) for name, value in joints.items()}
        vars(self).update(joints={name: float(position) for name, position in positions.items()})


def _gripper_dwell() -> Any:
    return option(0.0, "s", 0.0, LATEST, "Time to rest while the gripper works.")


@dataclass(frozen=True, eq=False)
class Grip(_Named):
    """At rest, the scene's object is attached where it is, and the gripper's `joints` take their values.

    It is held by `link`, or else by the link that the goal before was for.
    """

    joints: Mapping[str, float] | None = None
    dwell: float = _gripper_dwell()
    link: str | None = field(default=None, kw_only=True)

    kind: ClassVar[str] = "grip"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_link(self)


@dataclass(frozen=True, eq=False)
class Release(_Named):
    """At rest, a held object is left where it is, and the gripper's `joints` take their values."""

    joints: Mapping[str, float] | None = None
    dwell: float = _gripper_dwell()

    kind: ClassVar[str] = "release"


@dataclass(frozen=True, eq=False)
class Event(_Named):
    """A marker in time. With `wait`, the arm rests there until it is told to go on."""

    wait: bool = False

    kind: ClassVar[str] = "event"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("wait", self.wait)


@dataclass(frozen=True, eq=False)
class Pick(_Named):
    """Approach one of the `grasps` along the tool's z, grip the object, and lift it along the root's z."""

    grasps: Sequence[PoseGoal]
    approach: float = option(0.1, "m", 0.0, LONGEST_SHIFT, "Length of the straight way to the grasp.")
    lift: float = option(0.1, "m", 0.0, LONGEST_SHIFT, "Height by which the object is lifted.")
    joints: Mapping[str, float] | None = None
    dwell: float = _gripper_dwell()

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(grasps=_poses("Pick's grasps must be", self.grasps, 1, MAX_ALTERNATIVES))
        if self.approach and any(grasp.orientation is None for grasp in self.grasps):
            raise _refusal("Pick approaches along the tool's z, so each grasp needs an orientation")


@dataclass(frozen=True, eq=False)
class Place(_Named):
    """Lower a held object to one of its `poses` along the root's z, release it, and back away along the tool's z."""

    poses: Sequence[PoseGoal]
    approach: float = option(0.1, "m", 0.0, LONGEST_SHIFT, "Height from which the object is lowered.")
    retreat: float = option(0.1, "m", 0.0, LONGEST_SHIFT, "Length of the straight way back.")
    joints: Mapping[str, float] | None = None
    dwell: float = _gripper_dwell()

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(poses=_poses("Place's poses must be", self.poses, 1, MAX_ALTERNATIVES))


@dataclass(frozen=True, eq=False)
class AnyOf:
    """Alternatives, of which the quickest is taken. Each is a step, or a list that is taken or left as a whole."""

    goals: Sequence["Step"]

    def __post_init__(self) -> None:
        vars(self).update(goals=_members("AnyOf", self.goals, MAX_ALTERNATIVES))


@dataclass(frozen=True, eq=False)
class AnyOrder:
    """All of these steps, or lists of steps, in the quickest order."""

    steps: Sequence["Step"]

    def __post_init__(self) -> None:
        vars(self).update(steps=_members("AnyOrder", self.steps, MAX_UNORDERED))


Goal = JointGoal | PoseGoal | AllOf | AnyOf
Leaf = JointGoal | PoseGoal | AllOf | Shift | Follow | Grip | Release | Event | Pick | Place
Step: TypeAlias = Leaf | AnyOf | AnyOrder | Sequence["Step"]


def leaves(step: Step, name: str = "a step", depth: int = 0) -> Iterator[Leaf]:
    """The steps within a step that hold no others, as they are written. What is no step is refused."""
    if isinstance(step, Leaf):
        yield step
        return
    members = step.goals if isinstance(step, AnyOf) else step.steps if isinstance(step, AnyOrder) else step
    if not isinstance(members, list | tuple) or not members:
        raise _refusal(f"{name} must be a JointGoal, a PoseGoal, another step or a list of steps, not {step!r:.80}")
    if depth == MAX_NESTING:
        raise _refusal(f"steps may be nested {MAX_NESTING} deep at most")
    for member in members:
        yield from leaves(member, name, depth + 1)


def check_step(step: Step, name: str) -> None:
    if next(islice(leaves(step, name), MAX_STEPS, None), None):
        raise _refusal(f"{name} holds over {MAX_STEPS:,} steps, which is the most")


def _members(owner: str, given: Any, most: int) -> tuple[Step, ...]:
    members = tuple(islice(given, most + 1)) if np.iterable(given) else ()
    if not 0 < len(members) <= most:
        raise _refusal(f"{owner} takes 1 to {most} joint or pose goals, other steps or lists of steps")
    check_step(members, f"each of {owner}'s members")
    return tuple(tuple(member) if isinstance(member, list) else member for member in members)


def _poses(subject: str, given: Any, fewest: int, most: int) -> tuple[PoseGoal, ...]:
    given = given.goals if isinstance(given, AnyOf) else given
    poses = tuple(islice(given, most + 1)) if np.iterable(given) else (given,)
    if not fewest <= len(poses) <= most or not all(isinstance(pose, PoseGoal) for pose in poses):
        raise _refusal(f"{subject} {fewest} to {most:,} PoseGoals")
    return poses


def _check_link(step: Shift | Grip) -> None:
    if not isinstance(step.link, str | None):
        raise _refusal(f"{type(step).__name__}'s link must be a name, not {step.link!r:.80}")


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_GOAL, message)
