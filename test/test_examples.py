"""Each example draws its figure, and shows what it says that it does."""

import re
import runpy
from pathlib import Path

import numpy as np
import oracle
import pytest
from matplotlib.image import imread
from scipy.spatial.transform import Rotation
from systems import point_move
from traffic import robots_hit

from tempopt_ros import JointGoal, Planner, PlanningError, PoseGoal
from tempopt_ros.plots.solutions import convergence_figure, solution_figure
from tempopt_ros.plots.style import save

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(name):
        names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        (picture,) = tmp_path.iterdir()
        assert picture.name == f"{name}.png"
        assert imread(picture).std() > 0.02
        return names

    return run


def test_reaching(run):
    names = run("reaching")
    best, evidence = names["best"], [each.log_evidence[-1] for each in names["fixed"]]
    assert all(each.converged for each in [best, *names["fixed"]])
    assert best.log_evidence[-1] > max(evidence) - 1e-3
    assert best.duration == pytest.approx(names["durations"][np.argmax(evidence)], abs=0.1)


def test_duration_and_accuracy(run):
    names = run("duration_and_accuracy")
    for curves in names["ending"], names["passing"]:
        durations = np.array([*curves.values()])
        assert (np.diff(durations, axis=0) > -2e-3).all()
        assert (np.diff(durations, axis=1) > -2e-3).all()
        assert (np.diff(durations[-1]) > 0).all()


def test_distance_and_accuracy(run):
    names = run("distance_and_accuracy")
    assert (np.diff(list(names["by_distance"].values())) > 0).all()
    assert (np.diff(list(names["by_width"].values())) < 1e-3).all()
    assert all(1 < times[-1] < times[0] for times in names["by_width"].values())


def test_via_point(run):
    names = run("via_point")
    optimised, even = names["optimised"], names["even"]
    assert optimised.converged and even.converged
    np.testing.assert_allclose(even.target_times[:2], [optimised.duration / 2, optimised.duration])
    assert optimised.cost < 0.9 * even.cost
    assert optimised.log_evidence[-1] > even.log_evidence[-1]


def test_seven_joints(run):
    names = run("seven_joints")
    assert names["solution"].converged
    tool = names["robot"].pose(names["solution"].states[-1, :7])[:3, 3]
    np.testing.assert_allclose(tool, [0.2, 0.5, 0.3], atol=1e-3)


def test_the_code_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "method.md").read_text("utf-8"), re.DOTALL):
        exec(code, names)
        assert names["solution"].converged


def test_a_solution_is_drawn_with_its_band():
    solution = point_move()
    positions = solution_figure(solution, ["position", "speed"]).axes[0]
    np.testing.assert_array_equal(positions.lines[0].get_xydata(), np.c_[solution.times, solution.states[:, 0]])
    highest = (solution.states[:, 0] + 2 * np.sqrt(solution.covariances[:, 0, 0])).max()
    assert positions.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(highest)
    with pytest.raises(PlanningError, match="names must have 2"):
        solution_figure(solution, ["position"])


def test_convergence_is_drawn_for_each_run(tmp_path):
    runs = {"accelerated": point_move(), r"plain $\x$": point_move(accelerate=False, max_iterations=60)}
    save(figure := convergence_figure(runs), tmp_path / "convergence.png")
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_ydata(), runs["accelerated"].log_evidence)
    assert [text.get_text() for text in figure.axes[0].get_legend().texts][1] == r"plain $\x$ (not converged)"


def test_palletising(run):
    names = run("palletising")
    boxes = [shape for name, shape in names["planner"].scene.objects.items() if name.startswith("box")]
    slots = [place.poses[0].position for place in names["steps"][1::2]]
    assert len(boxes) == 8
    np.testing.assert_allclose([box.position for box in boxes], slots, atol=2e-4)
    assert (
        oracle.tilts(names["robot"], oracle.sampled(names["trajectory"], *names["trajectory"].via_times[:2])).max()
        <= 0.1
    )


def test_bin_picking(run):
    names = run("bin_picking")
    np.testing.assert_allclose(names["planner"].scene.objects["part"].position, (0.4, 0.35, 0.075), atol=2e-4)
    assert 0 < len(names["planner"].scene.objects["bin"].points) < len(names["seen"].points)
    fingers = Rotation.from_quat(names["grasps"][names["trajectory"].choices[0]].orientation).apply((0, 1, 0))
    assert abs(fingers[1]) < 0.9  # they open along the wall, and not into it


def test_machine_tending(run):
    names = run("machine_tending")
    trajectory, objects = names["trajectory"], names["scene"].objects
    np.testing.assert_allclose(objects["blank"].position, (0.55, 0.2, 0.19), atol=2e-4)
    np.testing.assert_allclose(objects["finished"].position, (0.25, -0.48, 0.09), atol=2e-4)
    inserting = oracle.sampled(trajectory, *trajectory.via_times[6:8])
    assert oracle.tool_speeds(names["robot"], inserting).max() <= 0.02
    assert [action.name for action in trajectory.actions if action.wait] == ["door open", "chuck closed"]


def test_dispensing(run):
    names = run("dispensing")
    laying = oracle.sampled(names["trajectory"], names["opened"] + 0.6, names["closed"] - 0.6, period=0.01)
    places, _ = oracle.tool_poses(names["robot"], laying.q)
    assert oracle.distances_from_path(places, names["points"]).max() < 1.2e-3
    np.testing.assert_allclose(oracle.tool_speeds(names["robot"], laying), names["SPEED"], rtol=0.05)


def test_shared_cell(run):
    names = run("shared_cell")
    first, second, robots = names["first"], names["second"], (names["left"].robot, names["right"].robot)
    times = np.arange(0, second.duration + 1, 0.005)
    assert robots_hit(*robots, times, first.at(times).position, names["alone"].at(times).position) is not None
    assert robots_hit(*robots, times, first.at(times).position, second.at(times).position, names["PADDING"]) is None
    assert second.tied_to_time and second.duration < 0.8 * (first.duration + names["alone"].duration)


def test_two_arms(run):
    names = run("two_arms")
    robot, trajectory = names["robot"], names["trajectory"]
    np.testing.assert_allclose(names["planner"].scene.objects["bar"].position, (0.35, 0.05, 0.07), atol=2e-4)
    carrying = trajectory.at(np.linspace(*trajectory.via_times[1:3], 100)).position
    left, right = (np.array([robot.pose(posture, tip)[:3, 3] for posture in carrying]) for tip in robot.tips)
    np.testing.assert_allclose(np.linalg.norm(left - right, axis=1), 0.36, atol=0.002)
    assert min(left[:, 2].max(), right[:, 2].max()) > 0.15


def test_conveyor(run):
    names = run("conveyor")
    robot, trajectory = names["robot"], names["trajectory"]
    assert [event.kind for event in trajectory.events] == ["grip", "release"] * 3
    for step, action in zip(names["steps"], trajectory.actions, strict=True):
        (goal,) = getattr(step, "grasps", None) or step.poses
        for time in action.time + np.linspace(0, step.dwell, 5):
            tool = robot.pose(trajectory.at(time).position)[:3, 3]
            np.testing.assert_allclose(tool, goal.position + time * goal.velocity, atol=1e-3)


def test_base_placement(run):
    names = run("base_placement")
    best, durations = names["best"], names["durations"]
    assert np.nanmax(durations) > 1.1 * np.nanmin(durations)
    mounted = names["robot"].placed(best)
    stops = [PoseGoal(each, names["DOWN"], free_spin=True, stop=True) for each in names["STATIONS"].values()]
    there = Planner(mounted, floor=0.0).plan(mounted.home, [*stops, JointGoal(mounted.home)])
    assert there.duration == pytest.approx(np.nanmin(durations), rel=0.02)
