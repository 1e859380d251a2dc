"""What a user asks the arm to reach, and to carry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.errors import Code, PlanningError, finite, unit_quaternion
from tempopt_ros.model.options import PathOptions, option

MAX_NAME = 1000  # characters
LATEST = 3600.0  # s
MAX_MASS = 1e5  # kg
MAX_OFFSET = 100.0  # m from the tip to a payload
MAX_SPEED = 100.0  # m/s of a target

_goal_numbers = partial(finite, code=Code.INVALID_GOAL)


def line_tolerance() -> Any:
    return option(1e-3, "m", 5e-5, 1.0, "Distance by which the tool may leave a line or an arc.")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise PlanningError(Code.INVALID_GOAL, f"{name} must be True or False, not {value!r:.80}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Arrival(PathOptions):
    """When a goal is reached, in seconds from the start or as (earliest, latest), and whether the arm rests there.

    `constraints` and the keywords of `PathOptions` hold on the way to the goal, besides those of the whole request.
    On that way, the tool and what it holds may `touch` some objects of the scene, which they may then leave.
    """

    time: float | tuple[float, float] | None = None
    stop: bool = False
    dwell: float = option(0.0, "s", 0.0, LATEST, "Time to rest at the goal. It implies `stop`.")
    constraints: Sequence[Any] = ()
    touch: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("stop", self.stop)
        if not (isinstance(self.touch, tuple) and not self.touch):
            vars(self).update(touch=_names("touch", self.touch))
        if isinstance(self.constraints, list):
            vars(self).update(constraints=tuple(self.constraints))
        earliest, latest = self.window
        if not 0 <= earliest <= min(latest, LATEST) or latest == 0:
            wanted = f"time must be above 0 and up to {LATEST:g} s, with the earliest first"
            raise PlanningError(Code.INVALID_GOAL, f"{wanted}, not {self.time}")

    @property
    def accuracies(self) -> tuple[float | None, ...]:
        """That of each pose that it asks for."""
        return ()

    @property
    def has_velocity(self) -> bool:
        return False

    @cached_property
    def window(self) -> tuple[float, float]:
        if self.time is None:
            return 0.0, np.inf
        is_pair = isinstance(self.time, list | tuple) or np.ndim(self.time) > 0
        pair: Any = self.time if is_pair else (self.time, self.time)
        open_ended = len(pair) == 2 and (pair[1] is None or (isinstance(pair[1], Real) and pair[1] == np.inf))
        given = [0.0 if end is None else end for end in pair]
        earliest, latest = _goal_numbers("time", [given[0], 0.0] if open_ended else given, 2)
        return float(earliest), np.inf if open_ended else float(latest)


@dataclass(frozen=True, eq=False)
class JointGoal(Arrival):
    """Joint positions, root to tip or by name, or the name of an SRDF's group state.

    Joints that are not named stay where they were. With `velocities`, listed or by name, the goal is passed at those.
    """

    positions: ArrayLike | Mapping[str, float] | str
    velocities: ArrayLike | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.positions, str):
            vars(self).update(positions=_joint_values("positions", self.positions))
        if self.velocities is not None:
            vars(self).update(velocities=_joint_values("velocities", self.velocities))

    @property
    def has_velocity(self) -> bool:
        return self.velocities is not None


@dataclass(frozen=True, eq=False)
class PoseGoal(Arrival):
    """A position of the tip and, unless None, its (x, y, z, w) orientation.

    `frame` names a fixed frame of the robot; the default is the root. `free_spin` leaves rotation about the tool
    axis free. With `line`, the tool comes from the previous goal in a straight line and turns evenly along it.
    With `arc`, it comes along the circle through that point. `link` names another link, or a held object, to be
    placed instead of the tip. `accuracy` is for the real tool, which follows as the planner's `tracking` says.

    With a `velocity`, the target moves on from `position` at the scene's time 0. The tool meets it at that velocity and
    follows it through a `dwell`, and a `line` or an `arc` is as seen from the target.
    """

    position: ArrayLike
    orientation: ArrayLike | None = None
    position_tolerance: float = option(0.0, "m", 0.0, 10.0, "Distance by which the position may be missed.")
    orientation_tolerance: float = option(0.0, "rad", 0.0, 3.2, "Angle by which the orientation may be missed.")
    free_spin: bool = False
    line: bool = False
    frame: str | None = None
    link: str | None = None
    arc: ArrayLike | None = None
    line_tolerance: float = line_tolerance()
    accuracy: float | None = option(None, "m", 1e-4, 10.0, "Distance within which the real tool passes the position.")
    velocity: ArrayLike | None = None

    @property
    def accuracies(self) -> tuple[float | None, ...]:
        return (self.accuracy,)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("free_spin", self.free_spin)
        check_flag("line", self.line)
        if not isinstance(self.link, str | None):
            raise PlanningError(Code.INVALID_GOAL, f"the goal's link must be a name, not {self.link!r:.80}")
        if self.arc is not None:
            vars(self).update(arc=_goal_numbers("the goal's arc", self.arc, 3))
            if self.line:
                raise PlanningError(Code.INVALID_GOAL, "a goal is reached along a line or an arc, not both")
        vars(self).update(position=_goal_numbers("the goal's position", self.position, 3))
        if self.orientation is not None:
            orientation = unit_quaternion("the goal's orientation", self.orientation, Code.INVALID_GOAL)
            vars(self).update(orientation=orientation)
        if self.velocity is not None:
            vars(self).update(velocity=(velocity := _goal_numbers("the goal's velocity", self.velocity, 3)))
            if np.abs(velocity).max() > MAX_SPEED:
                raise PlanningError(Code.INVALID_GOAL, f"the goal's velocity is over {MAX_SPEED:g} m/s: {velocity}")

    @property
    def has_velocity(self) -> bool:
        return self.velocity is not None


@dataclass(frozen=True, eq=False)
class Payload:
    """A point mass in kg, with its centre in the tip's frame."""

    mass: float
    center: ArrayLike = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        vars(self).update(mass=float(finite("the payload's mass", self.mass)))
        vars(self).update(center=finite("the payload's center", self.center, 3))
        if not 0 <= self.mass <= MAX_MASS or np.abs(self.center).max() > MAX_OFFSET:
            wanted = f"a payload has 0 to {MAX_MASS:g} kg within {MAX_OFFSET:g} m"
            raise PlanningError(Code.INVALID_REQUEST, f"{wanted}, not {self}")


def _joint_values(keyword: str, given: Any) -> Any:
    if isinstance(given, Mapping):
        return {name: float(_goal_numbers(f"joint {name}", value)) for name, value in given.items()}
    return _goal_numbers(f"the goal's {keyword}", given, -1)


def _names(keyword: str, given: Any) -> tuple[str, ...]:
    """One name, or any collection of them."""
    names = tuple(given) if np.iterable(given) and not isinstance(given, str) else () if given is None else (given,)
    if not all(isinstance(name, str) for name in names):
        raise PlanningError(Code.INVALID_GOAL, f"{keyword} takes the names of objects, not {given!r:.80}")
    return names
