"""Things that move, in files, in the commands and in pictures."""

import json
from dataclasses import replace

import numpy as np
import pytest
from arms import PAN
from belts import DOWN, ROBOT

from tempopt_ros import Box, JointGoal, Pick, Planner, PlanningError, PoseGoal
from tempopt_ros.cli.commands import main
from tempopt_ros.files.scenes import load_scene
from tempopt_ros.files.trajectories import read_trajectory, write_trajectory
from tempopt_ros.plots.motions import figure

START, END = (ROBOT.home - PAN).tolist(), (ROBOT.home + PAN).tolist()
CART = {"type": "box", "size": [0.2, 0.2, 0.6], "position": [0.5, 0.6, 0.3], "velocity": [0, -0.4, 0], "time": 3}
CROSSING = {"scene": {"objects": {"cart": CART}}, "start": START, "goal": END}


@pytest.fixture(scope="module")
def free():
    return Planner(ROBOT).plan(START, JointGoal(END))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The exit code of a command on a problem, and its complaints."""
    monkeypatch.chdir(tmp_path)

    def run(command, problem, *arguments):
        (tmp_path / "problem.json").write_text(json.dumps(problem))
        return main([command, "problem.json", *arguments]), capsys.readouterr().err

    return run


@pytest.mark.parametrize("suffix", [".csv", ".json"])
@pytest.mark.parametrize("clock", [(0.0, False), (0.0, True), (4.25, False), (1.7e9 + 0.1, True)])
def test_a_file_keeps_the_start_time(free, tmp_path, suffix, clock):
    write_trajectory(replace(free, start_time=clock[0], tied_to_time=clock[1]), path := tmp_path / f"motion{suffix}")
    read = read_trajectory(path)
    assert (read.start_time, read.tied_to_time) == clock


def test_start_times_that_are_refused(free, tmp_path):
    write_trajectory(replace(free, start_time=4.25, tied_to_time=True), path := tmp_path / "motion.csv")
    path.write_text(path.read_text().replace(",4.25\n", ",5.25\n", 1))
    with pytest.raises(PlanningError, match="the same in every row"):
        read_trajectory(path)
    write_trajectory(replace(free, start_time=1e300), path)
    with pytest.raises(PlanningError, match="start_time must be within"):
        read_trajectory(path)


def test_verify_takes_the_problem_s_start_time(free, run):
    write_trajectory(free, "free.csv")
    assert run("verify", CROSSING, "free.csv") == (0, "")
    assert "touches cart" in run("verify", CROSSING | {"start_time": 4}, "free.csv")[1]
    write_trajectory(replace(free, tied_to_time=True), "tied.csv")
    assert "tied to a start at 0.000 s" in run("verify", CROSSING | {"start_time": 4}, "tied.csv")[1]


@pytest.mark.parametrize(("start_time", "words"), [(0.1, "lasts until"), (1.5, ""), (20, "while the arm waits")])
def test_a_chained_problem_with_a_start_time(run, start_time, words):
    problems = [{"goal": "home"}, {"start": "previous", "start_time": start_time, "goal": START}]
    code, complaints = run("plan", CROSSING | {"problems": problems}, "--no-plot")
    assert words in complaints
    assert bool(code) == bool(words)


def test_a_time_does_not_shift_a_track(tmp_path):
    door = {"type": "box", "size": [1, 1, 1], "time": 2, "track": {"times": [0], "positions": [[2, 0, 0]]}}
    (path := tmp_path / "scene.json").write_text(json.dumps({"objects": {"door": door}}))
    with pytest.raises(PlanningError, match="only with a 'velocity'"):
        load_scene(path, Planner(ROBOT).scene)


def test_a_part_from_far_up_the_belt_has_a_trail_and_does_not_widen_the_view():
    planner, place, belt = Planner(ROBOT, seeds=1, timeout=60), (0.45, -4.0, 0.1), (0, 0.4, 0)
    planner.scene.add("part", Box((0.04, 0.04, 0.05), position=place), belt)
    motion = planner.plan(ROBOT.home, Pick("part", [PoseGoal(place, DOWN, velocity=belt)]), start_time=5.0)
    page = figure(planner.scene, motion)
    assert np.ptp(page.axes[0].get_ylim()) < 2.0
    assert any(text.get_text().startswith("part, ") for text in page.axes[0].texts)
    assert any("starts at 5.000 s" in text.get_text() for text in page.texts)
