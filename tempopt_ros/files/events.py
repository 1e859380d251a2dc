"""The actions, touches and orders of a trajectory as plain data, and as the text columns of a CSV file."""

import json
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tempopt_ros import yaml_files
from tempopt_ros.errors import Code, PlanningError, unknown
from tempopt_ros.files.entries import Entry
from tempopt_ros.files.tables import Table
from tempopt_ros.model.trajectory import Action, Touch, Trajectory

MAX_CELL = 32_767  # characters; a spreadsheet cuts a longer cell short
KINDS = ("grip", "release", "event")


def plain_events(trajectory: Trajectory) -> dict[str, list[Any]]:
    return {
        "actions": [action._asdict() | {"joints": dict(action.joints)} for action in trajectory.actions],
        "touches": [touch._asdict() for touch in trajectory.touches],
        "orders": list(trajectory.orders),
    }


def event_columns(trajectory: Trajectory) -> dict[str, list[str]]:
    """Each item stands in the last row that is not after it, and the orders in the first."""
    times = {
        "actions": [action.time for action in trajectory.actions],
        "touches": [touch.begin for touch in trajectory.touches],
        "orders": [0.0] * len(trajectory.orders),
    }
    columns = {}
    for key, items in plain_events(trajectory).items():
        rows = np.searchsorted(trajectory.times[1:], times[key], side="right")
        by_row = defaultdict(list)
        for row, item in zip(np.maximum.accumulate(rows).tolist(), items, strict=True):  # keeps their order
            by_row[row].append(item)
        columns[key] = [_cell(key, by_row[row]) if row in by_row else "" for row in range(len(trajectory.times))]
    return columns


def read_event_columns(table: Table) -> dict[str, tuple[Any, ...]]:
    def items(key: str, line: int, text: str) -> tuple[Any, ...]:
        where = f"line {line}, {key}"
        document = f'{{"cell": {text}}}'  # only a mapping is parsed as JSON
        value = yaml_files.parse(f"{table.path}, the cell at {where}", document)["cell"]
        return READERS[key](Entry(value, Path(table.path), set(), where))

    return {key: tuple(item for cell in table.texts(key) for item in items(key, *cell)) for key in READERS}


def misplaced(trajectory: Trajectory) -> str:
    """What is wrong with the times of its actions and touches, if anything."""
    if any(
        first > second for first, second in pairwise([0, *(a.time for a in trajectory.actions), trajectory.duration])
    ):
        return f"the times of its actions must run in order from 0 to {trajectory.duration:g} s"
    if not all(0 <= touch.begin <= touch.end <= trajectory.duration for touch in trajectory.touches):
        return f"each of its touches must begin and then end within 0 to {trajectory.duration:g} s"
    return ""


def _cell(key: str, items: list[Any]) -> str:
    """JSON in ASCII, which survives any encoding. It starts with a bracket, so it is no formula.

    With no semicolon in it, a spreadsheet that splits at those cannot find one inside a name either.
    """
    text = json.dumps(items, default=lambda number: number.tolist()).replace(";", r"\u003b")
    if len(text) > MAX_CELL:
        message = f"the {key} of one point take {len(text):,} characters, and a CSV cell holds {MAX_CELL:,}; write JSON"
        raise PlanningError(Code.INVALID_FILE, message)
    return text


def _action(entry: Entry) -> Action:
    def kind(each: Entry) -> str:
        if each.value not in KINDS:
            raise each.refusal(unknown("kind", each.value, KINDS).message)
        return each.value

    def joints(each: Entry) -> dict[str, float]:
        return {joint: position.number() for joint, position in each.mapping().items()}

    def some(count: int) -> Callable[[Entry], tuple[float, ...]]:
        return lambda each: () if each.value == [] else tuple(each.numbers(count).tolist())

    number = Entry.number
    action = entry.build(
        Action, time=number, kind=kind, name=Entry.text, joints=joints, dwell=number, pose=some(7), velocity=some(3)
    )
    if action.dwell < 0:
        raise entry.refusal(f"its dwell must be 0 or more, not {action.dwell:g}")
    return action


def _touch(entry: Entry) -> Touch:
    return entry.build(Touch, begin=Entry.number, end=Entry.number, names=_each(Entry.text))


def _order(entry: Entry) -> tuple[int, ...]:
    order = _each(Entry.whole)(entry)
    if sorted(order) != list(range(len(order))):
        raise entry.refusal(f"an order has each number from 0 to {len(order) - 1} once")
    return order


def _each(read: Callable[[Entry], Any]) -> Callable[[Entry], tuple[Any, ...]]:
    return lambda entry: tuple(map(read, entry.items()))


READERS: dict[str, Any] = {"actions": _each(_action), "touches": _each(_touch), "orders": _each(_order)}
