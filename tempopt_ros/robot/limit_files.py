"""Limit files in the schema of MoveIt, Pilz and ros2_control, bare or wrapped as ROS parameters."""

import math
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tempopt_ros import yaml_files
from tempopt_ros.errors import Code, PlanningError, unknown
from tempopt_ros.robot.limits import LARGEST, SCALES, Bound, CartesianLimits
from tempopt_ros.robot.urdf import Description, blame

# Each key, with the kind of limit that it sets and the flag that goes with it.
_RATES = {
    "max_velocity": ("velocity", "has_velocity_limits"),
    "max_acceleration": ("acceleration", "has_acceleration_limits"),
    "max_deceleration": ("acceleration", "has_deceleration_limits"),
    "max_jerk": ("jerk", "has_jerk_limits"),
    "max_effort": ("torque", "has_effort_limits"),
}
_RANGES = {
    "has_position_limits": ("min_position", "max_position"),
    "has_soft_limits": ("soft_lower_limit", "soft_upper_limit"),
}
_DRIVE = ("damping", "friction", "rotor_inertia", "gear_ratio")
_KEYS = {
    *_RATES,
    *(flag for _, flag in _RATES.values()),
    *_RANGES,
    *(key for keys in _RANGES.values() for key in keys),
    *_DRIVE,
    *("min_velocity", "angle_wraparound", "k_position", "k_velocity"),
}
_FACTORS = {f"default_{scale.removesuffix('_scale')}_scaling_factor": scale for scale in SCALES}
_UNUSED_BY_PILZ = ("max_rot_acc", "max_rot_dec")  # it derives them from the other four
# MoveIt's settings that enlarge collision geometry, each with the value at which it does nothing.
_ENLARGING = {
    **{f"default_{what}_padding": 0.0 for what in ("robot", "robot_link", "object", "attached")},
    **{f"default_{what}_scale": 1.0 for what in ("robot", "robot_link")},
}
_SETTINGS = ("cartesian_limits", *_FACTORS, *_ENLARGING)  # beside joint_limits
_SCHEMA = "joint_limits: {<joint>: {max_velocity: ..., max_acceleration: ...}}"


def read_limits(path: Path, chain: Collection[str], description: Description) -> tuple[list[Bound], list[str]]:
    """The bounds that a file sets on the chain, and what the user should be told about it."""
    content = yaml_files.load(path)
    bounds, notes, named = list[Bound](), list[str](), list[str]()
    with blame(str(path)):
        for key, value in _settings(content, chain):
            if key in _FACTORS:
                if not 0 <= (factor := _number(key, value)) <= 1:
                    raise ValueError(f"{key} must be from 0 to 1, not {factor:g}")
                if factor:  # 0 is MoveIt's "not set"
                    bounds.append(Bound("", _FACTORS[key], factor, str(path)))
            elif key in _ENLARGING:
                _refuse_enlarging(key, value)
            elif key == "cartesian_limits":
                bounds += [Bound("", kind, limit, str(path)) for kind, limit in _cartesian_limits(value)]
            elif not isinstance(value, dict):
                raise ValueError(f"joint_limits must look like {_SCHEMA}, not {value!r:.80}")
            else:
                named += list(value)
                for joint in (name for name in value if name in chain):
                    entry = {} if value[joint] is None else value[joint]
                    with blame(f"joint '{joint}'"):
                        bounds += [Bound(joint, kind, limit, str(path)) for kind, limit in _joint_limits(entry)]
                        notes += [f"{path}: {joint} {remark}" for remark in _remarks(entry)]
    if not named and not bounds:
        raise PlanningError(Code.INVALID_FILE, f"{path} {_other_schema(content)}; a limit file looks like {_SCHEMA}")
    if named and not any(name in chain for name in named):
        found = f"it names {', '.join(named):.200}, but the chain has {', '.join(chain)}"
        raise PlanningError(Code.INVALID_FILE, f"{path} matches no joint: {found}")
    for name in description.planar.keys() & named:
        notes.append(f"{path}: the entry of {name} is ignored; name {', '.join(description.planar[name])} instead")
    every_joint = {*description.planar, *(joint.name for joint in description.joints.values())}
    if strangers := [name for name in named if name not in every_joint]:
        notes.append(f"{path} names joints that the URDF does not have: {', '.join(strangers):.200}")
    return bounds, notes


def _settings(content: Any, chain: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Each joint_limits section and other setting, under whatever node and parameter names."""
    for key, value in content.items() if isinstance(content, dict) else ():
        section, _, name = key.rpartition(".")
        section = section.rpartition(".")[2]
        if name == "joint_limits" or name in _SETTINGS:
            if value is not None:
                yield name, value
        elif section == "cartesian_limits" or section in _ENLARGING:
            yield section, {name: value}
        elif get_close_matches(name[:80].lower(), _SETTINGS, cutoff=0.9):
            raise unknown("key", name, _SETTINGS)
        elif name in CartesianLimits._fields:
            raise ValueError(f"'{name}' is outside the cartesian_limits section")
        elif _is_stray(key, value, chain):
            raise ValueError(f"'{key:.80}' is outside the joint_limits section; a limit file looks like {_SCHEMA}")
        else:
            yield from _settings(value, chain)


def _is_stray(key: str, value: Any, chain: Collection[str]) -> bool:
    """Whether this is a joint's limit that wrong indentation or a dotted name has put where it would not be read."""
    names = {*key.split("."), *(value if isinstance(value, dict) else ())}
    return bool(names & _KEYS) and any(part in chain for part in (key, *key.split(".")))


def _refuse_enlarging(key: str, value: Any) -> None:
    """`value` is a number, or one for each link."""
    for each in value.values() if isinstance(value, dict) else [value]:
        if not (number := _number(key, each)) <= _ENLARGING[key]:
            remedy = "set the planner's `padding` instead, and remove the key"
            raise ValueError(f"{key} is {number:g}, but a limits file cannot enlarge the geometry: {remedy}")


def _cartesian_limits(section: Any) -> Iterator[tuple[str, float]]:
    if not isinstance(section, dict):
        raise ValueError(f"cartesian_limits needs keys such as max_trans_vel, not {section!r:.80}")
    for key in (each for each in section if each not in _UNUSED_BY_PILZ and section[each] is not None):
        if key not in CartesianLimits._fields:
            raise unknown("key", key, CartesianLimits._fields)
        value = _number(key, section[key])
        value = abs(value) if key == "max_trans_dec" else value
        if not 0 < value < LARGEST:
            raise ValueError(f"{key} must be above 0 and below {LARGEST:g}, not {value:g}")
        yield key, value


def _joint_limits(entry: Any) -> Iterator[tuple[str, float]]:
    if not isinstance(entry, dict):
        raise ValueError(f"expected keys such as max_velocity, not {entry!r:.80}")
    for key, (kind, flag) in _RATES.items():
        wanted = _flag(entry, flag)
        if wanted is False and kind == "torque":
            yield kind, math.inf
        if wanted is False or entry.get(key) is None:
            continue
        value = _number(key, entry[key])
        value = abs(value) if key == "max_deceleration" else value  # Pilz writes it negative
        if value > 0:
            yield kind, value
        elif value < 0 or (wanted and not value > 0):  # without the flag, 0 and NaN mean "unknown"
            raise ValueError(f"{key} must be above 0, not {value:g}")
    yield from _drive(entry)
    backwards = _number("min_velocity", entry.get("min_velocity") or 0)
    if backwards < 0 and _flag(entry, "has_velocity_limits") is not False:
        yield "velocity", -backwards

    for flag, keys in _RANGES.items():
        wanted = _flag(entry, flag)
        ends = {key: _number(key, entry[key]) for key in keys if entry.get(key) is not None}
        if wanted is False and (flag == "has_soft_limits" or not any(ends.values())):
            continue  # as in MoveIt, positions apply whatever their flag, unless they are only placeholders
        for key, value in ends.items():
            if not math.isnan(value):
                yield "lower" if key == keys[0] else "upper", value
            elif wanted:
                raise ValueError(f"{key} must be a number, not nan")


def _drive(entry: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """Damping, friction, and the rotor's inertia as the joint feels it."""
    given = {key: _number(key, entry[key]) for key in _DRIVE if entry.get(key) is not None}
    ratio = given.pop("gear_ratio", 1.0)
    if not 0 < abs(ratio) < LARGEST:
        raise ValueError(f"gear_ratio must be a number such as 100, not {ratio:g}")
    for key, value in given.items():
        if not 0 <= value < LARGEST:
            raise ValueError(f"{key} must be from 0 to {LARGEST:g}, not {value:g}")
        yield key, value * ratio**2 if key == "rotor_inertia" else value


def _remarks(entry: dict[str, Any]) -> Iterator[str]:
    for key in sorted(entry.keys() - _KEYS):
        if get_close_matches(key[:80].lower(), _KEYS, cutoff=0.75):  # a misspelt limit must not pass for no limit
            raise unknown("key", key, sorted(_KEYS))
        yield f"has the unknown key {key!r:.80}, which is ignored"
    for key, (_, flag) in _RATES.items():
        if _flag(entry, flag) and entry.get(key) is None:
            yield f"has {flag} but no {key}"
    if entry.get("gear_ratio") is not None and entry.get("rotor_inertia") is None:
        yield "has gear_ratio but no rotor_inertia"


def _flag(entry: dict[str, Any], key: str) -> bool | None:
    value = entry.get(key)
    if isinstance(value, str):
        value = {"true": True, "false": False}.get(value.lower(), value)
    if value not in (None, True, False):
        raise ValueError(f"{key} must be true or false, not {value!r:.80}")
    return None if value is None else bool(value)


def _number(key: str, value: Any) -> float:
    if type(number := yaml_files.unquoted(value)) not in (int, float):
        raise ValueError(f"{key} must be a number such as 1.5, not {value!r:.80}")
    return float(number)


def _other_schema(content: Any) -> str:
    if not content:
        return "is empty"
    if isinstance(content, dict):
        if "joint_names" in content:
            return "has parallel lists, as in kortex_description, and no joint_limits section"
        if any(isinstance(entry, dict) and entry.keys() & {"limit", "lower"} for entry in content.values()):
            return "is input for a vendor's xacro, whose values the URDF already has, with no joint_limits section"
    return "has no joint_limits section"
