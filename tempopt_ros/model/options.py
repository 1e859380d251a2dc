"""Every option, declared once with its unit and range. ROS parameters, file keys and docs derive from here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from numbers import Real
from typing import Any, NamedTuple, Self

from tempopt_ros.errors import Code, PlanningError, unknown
from tempopt_ros.model.tracking import Tracking, for_joints


class Option(NamedTuple):
    default: Any
    unit: str
    lowest: float
    highest: float
    meaning: str
    words: tuple[str, ...] = ()  # if it is one of these, and not a number
    each_joint: bool = False  # whether it may be a list too


def option(default: Any, unit: str, lowest: float, highest: float, meaning: str) -> Any:
    """Declare a number. It is whole if its default is, and may be None if its default is."""
    return field(default=default, metadata={"option": Option(default, unit, lowest, highest, meaning)})


def each_joint(default: float | None, unit: str, lowest: float, highest: float, meaning: str) -> Any:
    """Declare a number for all joints, or a list with one for each."""
    return field(default=default, metadata={"option": Option(default, unit, lowest, highest, meaning, each_joint=True)})


def choice(words: tuple[str, ...], meaning: str) -> Any:
    """Declare one of a few words. The first is the default."""
    return field(default=words[0], metadata={"option": Option(words[0], "", 0.0, 0.0, meaning, words)})


def _number(name: str, value: Any, declared: Option) -> float:
    default, unit, lowest, highest, *_ = declared
    whole, is_number = isinstance(default, int), isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and lowest <= value <= highest) or (whole and value % 1):
        span = f"{'whole number' if whole else 'number'} from {lowest:g} to {highest:g} {unit}".strip()
        raise PlanningError(Code.INVALID_REQUEST, f"{name} must be a {span}, not {value!r:.80}")
    return int(float(value)) if whole else float(value)


@dataclass(frozen=True, kw_only=True, eq=False)
class Checked:
    """A dataclass whose options are checked when it is made."""

    @classmethod
    @cache
    def declared(cls) -> Mapping[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls) if "option" in each.metadata}

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Make one from a user's keywords, refusing those that are unknown. None means the default."""
        for name in values.keys() - cls.__dataclass_fields__.keys():
            raise unknown("option", name, cls.__dataclass_fields__)
        return cls(**{name: value for name, value in values.items() if value is not None})

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            value = getattr(self, name)
            if value is declared.default:
                continue
            if declared.words:
                if not isinstance(value, str) or value not in declared.words:
                    raise unknown(name, value, declared.words)
            elif declared.each_joint and isinstance(value, Sequence) and not isinstance(value, str) and value:
                object.__setattr__(self, name, tuple(_number(name, each, declared) for each in value))
            else:
                object.__setattr__(self, name, _number(name, value, declared))

    def check_joints(self, joint_names: Sequence[str]) -> None:
        """Refuse a list that is not for these joints."""
        for name, declared in self.declared().items():
            if declared.each_joint and (value := getattr(self, name)) is not None:
                for_joints(name, value, joint_names)


@dataclass(frozen=True, kw_only=True)
class PlannerOptions(Checked):
    """The keywords of `Planner`."""

    time_cost: float = option(100.0, "", 1e-6, 1e6, "Price of a second against effort. Lower is slower and gentler.")
    clearance: float = option(0.005, "m", 0.0, 0.5, "Distance that the optimiser aims to keep beyond the padding.")
    padding: float = option(0.0, "m", 0.0, 0.5, "Least distance from obstacles, which the verifier proves.")
    floor: float | None = option(None, "m", -100.0, 100.0, "Height in the root frame that the arm stays above.")
    seeds: int = option(3, "", 1, 1000, "Ways round obstacles to try. More give quicker motions and slower plans.")
    timeout: float = option(5.0, "s", 1e-3, 3600.0, "Planning time after which a request is refused.")
    configuration: str = choice(
        ("prefer", "keep", "any"),
        "Whether a six-joint arm keeps its shoulder, elbow and wrist on their sides for a pose goal: where it can, "
        "always, or not at all. `any` also lets a small step of the tool be a large motion of the arm.",
    )
    tracking: Tracking | None = None  # how the real joints follow their command; exactly, if None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tracking, Tracking | None):
            raise PlanningError(Code.INVALID_REQUEST, f"tracking must be a Tracking, not {self.tracking!r:.80}")


@dataclass(frozen=True, kw_only=True, eq=False)
class PathOptions(Checked):
    """The limits that a whole motion may be given, or the way to one goal."""

    velocity_scale: float = option(1.0, "", 1e-3, 1.0, "Share of the velocity limits to use.")
    acceleration_scale: float = option(1.0, "", 1e-3, 1.0, "Share of the acceleration and jerk limits to use.")
    max_tool_speed: float | None = option(None, "m/s", 1e-3, 100.0, "Highest speed of the tip.")
    max_tilt: float | None = option(None, "rad", 1e-3, 3.0, "Largest angle of the tool axis from its start.")


@dataclass(frozen=True, kw_only=True)
class MoveOptions(PathOptions):
    """The numeric keywords of `Planner.plan`."""

    duration: float | None = option(None, "s", 1e-3, 3600.0, "Fixed duration of the whole motion.")
    timeout: float | None = option(None, "s", 1e-3, 3600.0, "Replaces the planner's timeout for this request.")
    start_time: float = option(0.0, "s", -1e10, 1e10, "The scene's time at which the motion begins.")
