"""Grips, releases, touches and orders in trajectory files."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from tempopt_ros.errors import PlanningError
from tempopt_ros.files.trajectories import is_own_trajectory, read_path, read_trajectory, sampled, write_trajectory
from tempopt_ros.model.trajectory import Action, Touch, Trajectory

NAME = '=cmd|";=1+1,\t@é😀\r\n'
TASK = Trajectory(
    ("a", "b"),
    np.array([0, 0.1, 0.25, 1 / 3]),
    *np.random.default_rng(0).normal(size=(3, 4, 2)),
    actions=(
        Action(0.0, "event", "12"),
        Action(0.1, "grip", NAME, {"-finger": -1e-5}, 0.15),
        Action(0.1, "event", "true", wait=True),
        Action(0.2, "event", "between knots"),
        Action(1 / 3, "release", NAME),
    ),
    touches=(Touch(0.1, 0.25, (NAME, "table"), leaving=True), Touch(0.0, 0.1, ())),
    orders=((1, 0, 2), (0, 1)),
)


def events(trajectory):
    return trajectory.actions, trajectory.touches, trajectory.orders


def cells(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["t.json", "t.csv"])
@pytest.mark.parametrize("trajectory", [TASK, sampled(TASK, 0.07)], ids=["knots", "samples"])
def test_events_read_back_exactly(tmp_path, name, trajectory):
    write_trajectory(trajectory, path := tmp_path / name)
    assert events(read_trajectory(path)) == events(TASK)
    assert np.array_equal(read_path(path, ["a", "b"]), trajectory.positions)
    assert is_own_trajectory(path)


def test_a_name_is_never_a_formula_and_stands_in_the_row_of_its_time(tmp_path):
    write_trajectory(TASK, path := tmp_path / "t.csv")
    header, *rows = cells(path)
    assert header[-4:] == ["version", "actions", "touches", "orders"] and {row[-4] for row in rows} == {"3"}
    assert all(cell[:1] in "[" for row in rows for cell in row[-3:])
    assert path.read_text().isascii() and not {";", "\t"} & set(path.read_text())
    assert [len(json.loads(row[-3] or "[]")) for row in rows] == [1, 3, 0, 1]


def test_a_table_without_events_is_all_numbers(tmp_path):
    write_trajectory(replace(TASK, actions=(), touches=(), orders=()), path := tmp_path / "t.csv")
    assert np.loadtxt(path, delimiter=",", skiprows=1)[:, -1].tolist() == [1] * 4


def test_events_survive_a_spreadsheet(tmp_path):
    write_trajectory(TASK, path := tmp_path / "t.csv")
    header, *rows = cells(path)
    with path.open("w", newline="", encoding="cp1252") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([["Zelle é"], [title.title() for title in header]])
        writer.writerows([*(cell.replace(".", ",") for cell in row[:-3]), *row[-3:]] for row in rows)
    assert events(read_trajectory(path)) == events(TASK)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("t.csv", ",actions,", ",remarks,", "no column 'actions'"),
        ("t.csv", '""grip""', '""grap""', r"line 3, actions\[0\]\.kind: unknown kind 'grap'; did you mean 'grip'"),
        ("t.csv", "[0, 1]]", "[0, 1]", "the cell at line 2, orders"),
        ("t.json", '"time": 0.2,', '"time": 0.05,', "actions must run in order"),
        ("t.json", '"end": 0.25', '"end": 9', "touches must begin and then end within"),
        ("t.json", '"dwell": 0.15', '"dwell": -1', r"actions\[1\]: its dwell"),
        ("t.json", '"wait": true', '"wait": 1', r"actions\[2\]\.wait: expected true or false"),
        ("t.json", '"name": "12"', '"name": null', r"actions\[0\]\.name: expected text"),
        ("t.json", "[1, 0, 2]", "[1, 0.5, 2]", "expected a whole number"),
        ("t.json", "[1, 0, 2]", "[1, 1, 2]", r"orders\[0\]: an order has each number"),
    ],
)
def test_damaged_events_are_refused_with_their_place(tmp_path, name, old, new, cause):
    write_trajectory(TASK, path := tmp_path / name)
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(PlanningError, match=cause):
        read_trajectory(path)


def test_an_order_may_be_saved_as_other_programs_write_numbers(tmp_path):
    write_trajectory(TASK, path := tmp_path / "t.json")
    path.write_bytes(path.read_bytes().replace(b"[1, 0, 2]", b'[1.0, "0", 2]'))
    assert repr(read_trajectory(path).orders) == repr(TASK.orders)


def test_a_cell_that_a_spreadsheet_would_cut_is_not_written(tmp_path):
    with pytest.raises(PlanningError, match="write JSON"):
        write_trajectory(replace(TASK, actions=(Action(0.0, "event", "x" * 1000),) * 40), tmp_path / "t.csv")
    assert not list(tmp_path.iterdir())


def test_the_first_releases_files_open_whole(shared):
    stored = json.loads((shared / "stored/v1/move.json").read_bytes())
    whole, points = (read_trajectory(shared / "stored/v1" / name) for name in ("move.json", "move.csv"))
    assert whole.positions.tolist() == points.positions.tolist() == stored["positions"]
    assert [list(whole.via_times), list(whole.choices)] == [stored["via_times"], stored["choices"]]
    assert [binding._asdict() for binding in whole.explanation] == stored["explanation"]
    assert events(whole) == events(points) == ((), (), ())
