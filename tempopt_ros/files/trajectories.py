"""Trajectory files, in JSON with everything that a plan holds, or in CSV with its points alone."""

import csv
import io
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.files.entries import VERSION, Entry
from tempopt_ros.files.output import TRAJECTORIES, suffix_of, write_bytes
from tempopt_ros.trajectory import BindingLimit, State, Trajectory
from tempopt_ros.yaml_files import FilePath, read_bytes

MAX_SAMPLES = 1_000_000


def write_trajectory(trajectory: Trajectory, path: FilePath) -> None:
    """The suffix chooses the format. Numbers are written in full, so they read back exactly."""
    write_bytes(path, (_csv if _is_csv(path) else _json)(trajectory).encode())


def read_trajectory(path: FilePath) -> Trajectory:
    """Only the form is checked. `Planner.verify` says whether it may be executed."""
    trajectory = _Table(path).trajectory() if _is_csv(path) else _from_json(Entry.load(path))
    times, shape = trajectory.times, (len(trajectory.times), len(trajectory.joint_names))
    if not 0 < len(set(trajectory.joint_names)) == shape[1]:
        raise _refusal(path, "it needs at least one joint, and each name only once")
    if len(times) < 2 or times[0] != 0 or (times[1:] <= times[:-1]).any():
        raise _refusal(path, "times must rise strictly from 0 over two or more points")
    if any(rows.shape != shape for rows in (trajectory.positions, trajectory.velocities, trajectory.accelerations)):
        raise _refusal(path, f"positions, velocities and accelerations must each be {shape[0]} rows of {shape[1]}")
    return trajectory


def read_path(path: FilePath, joint_names: Sequence[str]) -> Array:
    """The postures in a trajectory file, or in any CSV file that has a column named after each joint."""
    if _is_csv(path):
        table = _Table(path)
        return table.columns([name if name in table.header else f"position {name}" for name in joint_names])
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
    """One line for each key, or for each row of a table."""
    values: dict[str, Any] = {"version": VERSION} | {
        each.name: getattr(trajectory, each.name) for each in fields(trajectory)
    }
    values["explanation"] = [binding._asdict() for binding in trajectory.explanation]
    dump = json.JSONEncoder(ensure_ascii=False, default=lambda array: array.tolist()).encode
    lines = [
        f'  "{key}": '
        + ("[\n    " + ",\n    ".join(map(dump, value)) + "\n  ]" if np.ndim(value) == 2 else dump(value))
        for key, value in values.items()
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _from_json(top: Entry) -> Trajectory:
    def choice(entry: Entry) -> int:
        if type(entry.value) is not int or entry.value < 0:
            raise entry.refusal(f"expected a whole number from 0, not {entry.value!r:.80}")
        return entry.value

    def binding(entry: Entry) -> BindingLimit:
        return entry.build(BindingLimit, limit=Entry.text, joint=Entry.text, saving=lambda x: float(x.numbers()))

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
        choices=lambda entry: tuple(map(choice, entry.items())),
        explanation=lambda entry: tuple(map(binding, entry.items())),
        notes=lambda entry: tuple(map(Entry.text, entry.items())),
    )


def _state_columns(joint_names: Sequence[str]) -> list[str]:
    """The quantity comes first, so that no joint's name can start a cell and be run as a spreadsheet's formula."""
    return [f"{quantity} {name}" for quantity in State._fields for name in joint_names]


def _csv(trajectory: Trajectory) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["time", *_state_columns(trajectory.joint_names), "version"])
    rows = np.column_stack([trajectory.times, trajectory.positions, trajectory.velocities, trajectory.accelerations])
    writer.writerows([*row, VERSION] for row in rows.tolist())
    return text.getvalue()


class _Table:
    """A CSV file whose first row names the columns. Empty rows, and columns that nobody asks for, are ignored."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        try:
            text = read_bytes(path).decode("utf-8-sig")
            separator = next((mark for mark in ",;\t" if mark in text.lstrip().partition("\n")[0]), ",")
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
            self.rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
        except (UnicodeError, csv.Error) as error:
            raise _refusal(path, f"it is not CSV in UTF-8: {error}") from None
        if len(self.rows) < 2:
            raise _refusal(path, "it needs a header and rows of numbers")
        self.header = [name.strip() for name in self.rows.pop(0)[1]]
        if "version" in self.header and (self.columns(["version"]) != VERSION).any():
            raise _refusal(path, f"its format version is not known; this release reads version {VERSION}")

    def trajectory(self) -> Trajectory:
        names = tuple(name.removeprefix("position ") for name in self.header if name.startswith("position "))
        times, states = self.columns(["time"]).ravel(), self.columns(_state_columns(names))
        q, v, a = map(np.ascontiguousarray, np.hsplit(states, 3))
        return Trajectory(names, times, q, v, a)

    def columns(self, names: Sequence[str]) -> Array:
        for name in names:
            if name not in self.header:
                raise _refusal(self.path, f"the first row has no column '{name}'; it has {', '.join(self.header):.300}")
            if self.header.count(name) > 1:
                raise _refusal(self.path, f"the column '{name}' is there twice")
        places = [self.header.index(name) for name in names]
        return np.array([[self._number(line, row, place) for place in places] for line, row in self.rows])

    def _number(self, line: int, row: list[str], place: int) -> float:
        if len(row) <= place or "".join(row[len(self.header) :]).strip():
            raise _refusal(self.path, f"line {line} has {len(row)} cells, and the header {len(self.header)}")
        with suppress(ValueError):
            if math.isfinite(number := float(row[place])):
                return number
        raise _refusal(
            self.path, f"line {line}: '{self.header[place]}' must be a number like -1.5, not {row[place]!r:.80}"
        )


def _refusal(path: FilePath, message: str) -> PlanningError:
    return PlanningError(Code.INVALID_FILE, f"{path}: {message}")
