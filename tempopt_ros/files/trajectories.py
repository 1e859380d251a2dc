"""Trajectory files, in JSON with everything that a plan holds, or in CSV with its points and events."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.movers import MAX_TIME
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.entries import VERSION, VERSIONS, Entry
from tempopt_ros.files.events import READERS, event_columns, misplaced, plain_events, read_event_columns
from tempopt_ros.files.output import TRAJECTORIES, suffix_of, write_bytes
from tempopt_ros.files.tables import TOP, Table
from tempopt_ros.model.tracking_ranges import LONGEST_LAG
from tempopt_ros.model.trajectory import BindingLimit, State, Trajectory, Visit
from tempopt_ros.yaml_files import MAX_BYTES, FilePath, read_bytes

MAX_SAMPLES = 1_000_000

_POINTS_ONLY = 1  # the version of a CSV file with no events, whose cells below the header are all numbers
_START_TIME, _TIED = "start_time", "tied_to_time"  # a CSV file with only the first of these columns is tied to time
_LEAD = "lead"
_ONE_LINE_EACH = ("positions", "velocities", "accelerations", "actions", "touches", "visits")
_OWN_BEGINNING = re.compile(rb'{\n  "version": \d,\n  "joint_names": \[|time,position .*,version[a-z_,]*\r\n0\.0,')


def write_trajectory(trajectory: Trajectory, path: FilePath) -> None:
    """The suffix chooses the format. Numbers are written in full, so they read back exactly."""
    write_bytes(path, (_csv if _is_csv(path) else _json)(trajectory).encode())


def read_trajectory(path: FilePath) -> Trajectory:
    """Only the form is checked. `Planner.verify` says whether it may be executed."""
    trajectory = _from_csv(_table(path)) if _is_csv(path) else _from_json(Entry.load(path))
    times, shape = trajectory.times, (len(trajectory.times), len(trajectory.joint_names))
    if not 0 < len(set(trajectory.joint_names)) == shape[1]:
        raise _refusal(path, "it needs at least one joint, and each name only once")
    if len(times) < 2 or times[0] != 0 or (times[1:] <= times[:-1]).any():
        raise _refusal(path, "times must rise strictly from 0 over two or more points")
    if any(rows.shape != shape for rows in (trajectory.positions, trajectory.velocities, trajectory.accelerations)):
        raise _refusal(path, f"positions, velocities and accelerations must each be {shape[0]} rows of {shape[1]}")
    if abs(trajectory.start_time) > MAX_TIME:
        raise _refusal(path, f"its start_time must be within ±{MAX_TIME:g} s")
    if not 0 <= trajectory.lead <= LONGEST_LAG:
        raise _refusal(path, f"its lead must be from 0 to {LONGEST_LAG:g} s")
    if fault := misplaced(trajectory):
        raise _refusal(path, fault)
    return trajectory


def is_own_trajectory(path: Path) -> bool:
    """Whether a file is laid out exactly as `write_trajectory` does it, and so was not saved by another program."""
    try:
        if path.stat().st_size > MAX_BYTES:  # too large to read back, so its beginning must do
            with path.open("rb") as file:
                return _OWN_BEGINNING.match(file.read(TOP)) is not None
        trajectory, content = read_trajectory(path), read_bytes(path)
    except (OSError, PlanningError):
        return False
    return content == (_csv(trajectory) if _is_csv(path) else _json_text(json.loads(content))).encode()


def read_path(path: FilePath, joint_names: Sequence[str]) -> Array:
    """The postures in a trajectory file, or in any CSV file that has a column named after each joint."""
    if _is_csv(path):
        table = _table(path, joint_names)
        prefix = "position " if _position_titles(table) else ""
        return table.columns([name if table.places(name) else prefix + name for name in joint_names])
    trajectory = read_trajectory(path)
    for name in joint_names:
        if name not in trajectory.joint_names:
            raise _refusal(path, f"it has no joint '{name}'")
    return trajectory.positions[:, [trajectory.joint_names.index(name) for name in joint_names]]


def sampled(trajectory: Trajectory, period: float) -> Trajectory:
    """The same curve at every multiple of `period`, up to the first at which it has ended."""
    if not trajectory.duration / MAX_SAMPLES <= period <= 3600:
        wanted = f"the period must be up to 3600 s and give at most {MAX_SAMPLES:,} samples"
        raise PlanningError(Code.INVALID_REQUEST, f"{wanted}, not {period:g} s")
    times = np.round(np.arange(trajectory.duration // period + 3, dtype=np.float64) * period, 12)
    times = times[: np.searchsorted(times, trajectory.duration) + 1]
    q, v, a = trajectory.at(times)
    return replace(trajectory, times=times, positions=q, velocities=v, accelerations=a)


def _is_csv(path: FilePath) -> bool:
    return suffix_of(path, TRAJECTORIES) == ".csv"


def _json(trajectory: Trajectory) -> str:
    values = {each.name: getattr(trajectory, each.name) for each in fields(trajectory) if each.repr}
    values |= {key: [record._asdict() for record in values[key]] for key in ("explanation", "visits")}
    return _json_text({"version": VERSION} | values | plain_events(trajectory))


def _json_text(values: dict[str, Any]) -> str:
    """One line for each key, or for each row of a table."""
    dump = json.JSONEncoder(ensure_ascii=False, default=lambda array: array.tolist()).encode

    def text(key: str, value: Any) -> str:
        is_table = key in _ONE_LINE_EACH and len(value)
        return "[\n    " + ",\n    ".join(map(dump, value)) + "\n  ]" if is_table else dump(value)

    lines = [f'  "{key}": {text(key, value)}' for key, value in values.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _from_json(top: Entry) -> Trajectory:
    def binding(entry: Entry) -> BindingLimit:
        return entry.build(BindingLimit, limit=Entry.text, joint=Entry.text, saving=Entry.number)

    def visit(entry: Entry) -> Visit:
        def bound(each: Entry) -> float | None:
            return None if each.value is None else each.number()

        number = Entry.number
        return entry.build(Visit, time=number, velocity_scale=number, acceleration_scale=number, max_tool_speed=bound)

    def table(entry: Entry) -> Array:
        return entry.numbers(-1, -1)

    return top.build(
        Trajectory,
        joint_names=lambda entry: tuple(map(Entry.text, entry.items())),
        times=lambda entry: entry.numbers(-1),
        positions=table,
        velocities=table,
        accelerations=table,
        via_times=lambda entry: tuple(entry.numbers(-1).tolist()),
        choices=lambda entry: tuple(map(Entry.whole, entry.items())),
        explanation=lambda entry: tuple(map(binding, entry.items())),
        notes=lambda entry: tuple(map(Entry.text, entry.items())),
        visits=lambda entry: tuple(map(visit, entry.items())),
        start_time=Entry.number,
        lead=Entry.number,
        sure_saving=Entry.flag,
        **READERS,
    )


def _state_columns(joint_names: Sequence[str]) -> list[str]:
    """The quantity comes first, so that no joint's name can start a cell and be run as a spreadsheet's formula."""
    return [f"{quantity} {name}" for quantity in State._fields for name in joint_names]


def _csv(trajectory: Trajectory) -> str:
    has_events = trajectory.actions or trajectory.touches or trajectory.orders or trajectory.tied_to_time
    version, events = (VERSION, event_columns(trajectory)) if has_events else (_POINTS_ONLY, {})
    events |= {title: [repr(value)] * len(trajectory.times) for title, value in _clock_columns(trajectory).items()}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["time", *_state_columns(trajectory.joint_names), "version", *events])
    rows = np.column_stack([trajectory.times, trajectory.positions, trajectory.velocities, trajectory.accelerations])
    writer.writerows([*row, version, *cells] for row, *cells in zip(rows.tolist(), *events.values(), strict=True))
    return text.getvalue()


def _clock_columns(trajectory: Trajectory) -> dict[str, float]:
    """Another arm's scene needs the start of a motion even if that is not tied to time itself."""
    if trajectory.tied_to_time:
        return {_START_TIME: float(trajectory.start_time)} | (
            {_LEAD: float(trajectory.lead)} if trajectory.lead else {}
        )
    return {_START_TIME: float(trajectory.start_time), _TIED: 0} if trajectory.start_time else {}


def _read_clock_columns(table: Table) -> dict[str, Any]:
    def value(title: str, default: float) -> float:
        values = set(table.columns([title]).ravel().tolist()) if table.places(title) else set()
        if len(values) > 1:
            raise table.refusal(f"its {title} must be the same in every row")
        return values.pop() if values else default

    is_tied = bool(value(_TIED, bool(table.places(_START_TIME))))
    return {_START_TIME: value(_START_TIME, 0.0), _TIED: is_tied, _LEAD: value(_LEAD, 0.0)}


def _table(path: FilePath, joint_names: Sequence[str] = ()) -> Table:
    known = {"time", "version", *(name.lower() for name in joint_names)}
    table = Table(path, lambda title: title in known or title.partition(" ")[0] in State._fields)
    if not set(VERSIONS) >= _versions(table):
        raise table.refusal(f"its format version is not known; this release reads 1 to {VERSION}")
    return table


def _versions(table: Table) -> set[float]:
    return set(table.columns(["version"]).ravel().tolist()) if table.places("version") else set()


def _position_titles(table: Table) -> list[re.Match[str]]:
    """The columns of positions, each with its joint's name as group 1."""
    return [match for title in table.header if (match := re.fullmatch(r"(?is)position\s+(.+)", title))]


def _from_csv(table: Table) -> Trajectory:
    matches = _position_titles(table)
    if any("\N{REPLACEMENT CHARACTER}" in match[1] for match in matches):
        raise table.refusal("its joints' names are not in UTF-8; save it as CSV UTF-8")
    # A header that was put in capitals has lost the case of its names, and ROS names are in lower case.
    recased = all(match[0].isupper() or match[0].istitle() for match in matches)
    names = tuple(match[1].lower() if recased else match[1] for match in matches)
    values = table.columns(["time", *_state_columns(names)])
    q, v, a = map(np.ascontiguousarray, np.hsplit(values[:, 1:], 3))
    has_events = _versions(table) - {_POINTS_ONLY} or all(map(table.places, READERS))
    more: dict[str, Any] = read_event_columns(table) if has_events else {}
    return Trajectory(names, values[:, 0].copy(), q, v, a, **more, **_read_clock_columns(table))


def _refusal(path: FilePath, message: str) -> PlanningError:
    return PlanningError(Code.INVALID_FILE, f"{path}: {message}")
