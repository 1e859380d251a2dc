import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import fields
from pathlib import Path

import numba
import numpy as np
import pytest
from matplotlib.figure import Figure

from tempopt_ros import Planner, Robot, Trajectory
from tempopt_ros.cli import main
from tempopt_ros.files.entries import keywords
from tempopt_ros.files.output import spare_picture
from tempopt_ros.files.problems import FileProblem, _readers, read_problems
from tempopt_ros.files.shapes import SHAPES
from tempopt_ros.files.steps import CONSTRAINTS, STEPS
from tempopt_ros.files.trajectories import is_own_trajectory, read_trajectory
from tempopt_ros.model.options import PlannerOptions
from tempopt_ros.planning import strategy
from tempopt_ros.plots.style import save
from tempopt_ros.robot.robot import DEMO
from tempopt_ros.yaml_files import MAX_BYTES

ROOT = Path(__file__).parents[1]
MANUAL = (ROOT / "docs" / "command-line.md").read_text("utf-8")
MOVE = "start: home\ngoal: {positions: {joint1: 0.5}}\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(text, *options):
    Path("p.yaml").write_text(text, "utf-8")
    return main(["plan", "p.yaml", *options])


def written():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file() and path.name != "p.yaml")


def test_the_manuals_examples_run():
    shutil.copytree(DEMO, ".", dirs_exist_ok=True)
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", MANUAL, re.DOTALL):
        Path(name).write_text(text)
    for line in "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)).splitlines():
        assert main(shlex.split(line)[1:]) == 0, line
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], {})

    assert {"move_trajectory.png", "move.svg", *re.findall(r"`(out/\S+)`", MANUAL)} <= set(written())
    assert np.diff(read_trajectory("out/move.csv").times) == pytest.approx(0.01)
    assert read_trajectory("own_arm_trajectory.json").positions[-1, 0] == pytest.approx(np.pi / 2)
    assert read_trajectory("out/batch-2-on-time.json").duration == pytest.approx(3, abs=1e-3)


def test_files_can_say_all_that_the_library_can_and_the_manual_names_it():
    keys = set(_readers(Robot.demo(), None))
    assert {*keywords(Planner.plan), *keywords(Planner.retime)} - {"self", "cancel"} <= keys
    for make in (Robot.from_urdf, PlannerOptions, *STEPS.values(), *SHAPES.values(), *CONSTRAINTS.values()):
        keys |= keywords(make).keys()
    keys -= {"offset", "goals", "steps"}  # each stands under its step's own key
    keys |= {*STEPS, *SHAPES, *CONSTRAINTS, *(each.name for each in fields(Trajectory))}
    keys -= {"warm_start"}  # the solver's own state, which no file keeps
    assert [key for key in keys if f"`{key}`" not in MANUAL] == []


def test_the_installed_command_plans_the_example():
    command = [sys.executable, "-c", "import sys, tempopt_ros.cli; sys.exit(tempopt_ros.cli.main())"]
    done = subprocess.run([*command, "plan", ROOT / "examples" / "problem.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert written() == ["problem_trajectory.json", "problem_trajectory.png"]
    end = json.loads(Path("problem_trajectory.json").read_bytes())["positions"][-1]
    assert Robot.demo().pose(end)[:3, 3] == pytest.approx([0.45, 0.35, 0.16], abs=1e-3)


def test_one_refusal_loses_no_other_problem_and_names_cannot_steer(capsys):
    text = r"""problems:
      - {name: '../../a/b', scene: {objects: {all: {type: box, size: [9, 9, 9]}}}}
      - {name: "/../x\e[2J"}
      - {name: far, goal: {position: [9, 0, 0]}}"""
    assert plan(MOVE + text, "--no-plot") == 1
    assert written() == ["p_trajectory-2-x-2J.json"]
    out, err = capsys.readouterr()
    assert all(part in out for part in ("[2/3]", "1 of 3 planned"))
    assert all(part in err for part in ("(start_in_collision)", "[3/3] far: refused (unreachable)"))
    assert "\x1b" not in out


def test_a_worker_that_dies_loses_only_its_problem_and_the_rest_keep_their_order(capsys, monkeypatch):
    solve = FileProblem.solve

    def fatal(problem, *arguments):
        return os._exit(9) if problem.name == "fatal" else solve(problem, *arguments)

    monkeypatch.setattr(FileProblem, "solve", fatal)
    turns = [{"name": "fatal" if n == 3 else "", "goal": {"positions": {"joint1": n / 10}}} for n in range(1, 10)]
    assert plan(json.dumps({"start": "home", "problems": turns}), "--no-plot") == 1
    out, err = capsys.readouterr()
    assert re.findall(r"^\[(\d)/9", out, re.MULTILINE) == list("12456789") and "[3/9] fatal: refused" in err
    ends = [read_trajectory(name).positions[-1, 0] for name in written()]
    assert ends == pytest.approx([0.1, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])


CHAIN = """
planner: {timeout: 60}
start: previous
scene: {objects: {cube: {type: box, size: [0.04, 0.04, 0.04], position: [0.5, -0.2, 0.2], mass: 0.3}}}
problems:
  - start: home
    goal: {pick: cube, grasps: {position: [0.5, -0.2, 0.2], orientation: [0, 1, 0, 0]}, dwell: 0.25}
  - scene: {objects: {post: {type: sphere, radius: 0.02, position: [0, -0.6, 0.1]}}}
    goal: [{event: door, wait: true}, {place: cube, poses: {position: [0.5, 0.2, 0.2], orientation: [0, 0, 0, 1]}}]
  - goal: {pick: cube, grasps: {position: [0.5, 0.2, 0.2], orientation: [0, 1, 0, 0]}}
  - {start: home, goal: home}
"""
CHAINED = [f"t-{number}.csv" for number in range(1, 5)]


def test_a_chained_problem_starts_from_what_the_one_before_left():
    Path("p.yaml").write_text(CHAIN)
    robot, problems, _ = read_problems("p.yaml")
    planner, trajectories, found = Planner(robot), [None], []
    for problem in problems:
        trajectories.append(problem.solve(planner, trajectories[-1]))
        found.append(
            ({name: shape.position[1] for name, shape in planner.scene.objects.items()}, [*planner.scene.attached])
        )
    placed = pytest.approx({"cube": 0.2, "post": -0.6}, abs=1e-3)
    assert found == [({"cube": -0.2}, []), ({"post": -0.6}, ["cube"]), (placed, []), ({"cube": -0.2}, [])]
    assert all(np.array_equal(trajectories[i].positions[-1], trajectories[i + 1].positions[0]) for i in (1, 2))


def test_plan_and_verify_list_the_events_and_verify_follows_them(capsys):
    assert plan(CHAIN, "--no-plot", "-o", "t.csv") == 0
    planned = re.findall(r"at \S+ s: .*", capsys.readouterr().out)
    assert [line.partition(": ")[2] for line in planned] == [
        *("grip 'cube', and rest for 0.25 s", "event 'door', and wait", "release 'cube'", "grip 'cube'")
    ]
    assert main(["verify", "p.yaml", *CHAINED]) == 0
    assert re.findall(r"at \S+ s: .*", capsys.readouterr().out) == planned

    Path("p.yaml").write_text(CHAIN.replace("mass: 0.3", "mass: 300"))
    assert main(["verify", "p.yaml", *CHAINED]) == 1
    out, err = capsys.readouterr()
    assert "[4/4] t-4.csv: 0.0" in out
    assert "t-1.csv: refused (limit_exceeded): the torque" in err and err.count("which was refused") == 2
    assert main(["verify", "p.yaml", "t-1.csv"]) == 2


def test_verify_refuses_a_gap_between_chained_trajectories(capsys):
    assert plan(MOVE + "problems: [{}, {start: previous, goal: home}]", "--no-plot", "-o", "t.json") == 0
    assert main(["verify", "p.yaml", "t-1.json", "t-1.json"]) == 1
    assert "does not start where" in capsys.readouterr().err


def test_a_chain_ends_at_a_refusal(capsys):
    assert plan(CHAIN.replace("[0.5, 0.2, 0.2], orientation: [0, 0", "[5, 0, 0], orientation: [0, 0"), "--no-plot") == 1
    assert written() == ["p_trajectory-1.json", "p_trajectory-4.json"]
    assert "[3/4] p: refused (invalid_start)" in capsys.readouterr().err


@pytest.mark.parametrize("output", ["limits.json", "link.json", "twin.json", "absent/../limits.json"])
def test_an_input_is_never_overwritten(output, capsys):
    Path("limits.json").write_text(limits := '{"joint_limits": {"joint1": {"max_position": 1}}}')
    Path("link.json").symlink_to("limits.json")
    os.link("limits.json", "twin.json")
    assert plan(f"robot: {{urdf: '{DEMO}/arm.urdf', tip: tool, limits: limits.json}}\n{MOVE}", "-o", output) == 2
    assert "is an input" in capsys.readouterr().err
    assert Path("limits.json").read_text() == limits


def test_a_picture_that_was_not_named_replaces_only_our_own():
    Path("p_trajectory.png").write_bytes(b"a photograph")
    Path("p_trajectory.1.png").symlink_to("absent")
    assert plan(MOVE) == plan(MOVE) == 0
    assert written() == ["p_trajectory.2.png", "p_trajectory.json", "p_trajectory.png"]
    assert Path("p_trajectory.png").read_bytes() == b"a photograph"
    assert plan(MOVE, "--plot", "p_trajectory.png") == 0
    assert Path("p_trajectory.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.pdf"])
def test_each_kind_of_picture_is_known_as_our_own(name):
    save(Figure(), name)
    assert spare_picture(Path(name)) == Path(name)
    Figure().savefig(name)
    assert spare_picture(Path(name)) == Path(name.replace(".", ".1."))


@pytest.mark.parametrize(
    ("text", "options", "name"),
    [(MOVE, [], "p_trajectory.json"), (MOVE + "problems: [{}, {}]", ["-o", "t.csv"], "t-2.csv")],
)
def test_a_trajectory_that_was_not_named_replaces_only_our_own(text, options, name, capsys):
    assert plan(text, "--no-plot", *options) == plan(text, "--no-plot", *options) == 0
    for content in b"notes", Path(name).read_bytes().replace(b",", b", "):
        Path(name).write_bytes(content)
        assert plan(text, "--no-plot", *options) == 2
        assert f"{name} was not written by tempopt" in capsys.readouterr().err
        assert Path(name).read_bytes() == content
    assert plan(MOVE, "--no-plot", "-o", name) == 0


@pytest.mark.parametrize("name", ["t.json", "t.csv"])
def test_a_trajectory_too_large_to_read_back_is_known_as_our_own(name):
    assert plan(MOVE, "--no-plot", "-o", name) == 0
    os.truncate(name, MAX_BYTES + 1)
    assert is_own_trajectory(Path(name))
    Path(name).write_text("time,position x\n0,1\n")
    os.truncate(name, MAX_BYTES + 1)
    assert not is_own_trajectory(Path(name))


def test_the_first_releases_trajectories_are_known_as_our_own(shared):
    assert all(is_own_trajectory(shared / "stored" / "v1" / name) for name in ("move.json", "move.csv"))


def test_the_demo_spares_a_picture_that_was_not_named(monkeypatch):
    pictures = []
    monkeypatch.setattr(pytest.importorskip("tempopt_ros.ros.demo"), "run", pictures.extend)
    Path("tempopt_demo.png").write_bytes(b"a photograph")
    Path("tempopt_demo.html").write_bytes(b"a diary")
    assert main(["demo"]) == main(["demo", "--plot", "tempopt_demo.png"]) == 0
    names = [str(each) for each in pictures if each.suffix == ".png"]
    assert names == ["tempopt_demo.1.png", "tempopt_demo.png"]
    assert {str(each) for each in pictures if each.suffix != ".png"} <= {"tempopt_demo.1.html"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (MOVE + "vias: []", [], "did you mean 'via'"),
        ("goal: [", [], "line 2"),
        (MOVE, ["-o", "t.txt"], "must end in .json or .csv"),
        (MOVE, ["--plot", "t.gif"], "must end in .png"),
        (MOVE, ["--period", "0"], "period"),
        (MOVE, ["-o", "p.yaml/t.json"], "cannot write"),
        (MOVE + "scene: {attached: {a: {type: sphere, radius: 1, link: nail}}}", [], "attached.a: unknown link"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(text, options, message, capsys):
    assert plan(text, *options) == 2
    assert message in capsys.readouterr().err
    assert written() == []


def test_time_spent_compiling_is_announced_and_not_held_against_the_request(monkeypatch, capsys):
    real = strategy.solve

    def cold(*arguments):
        with numba.core.compiler_lock.global_compiler_lock:
            numba.njit(lambda: 0)()
            time.sleep(1.1)
        return real(*arguments)

    monkeypatch.setattr(strategy, "solve", cold)
    assert plan(MOVE + "timeout: 1\n", "--no-plot") == 0
    assert "Compiling" in capsys.readouterr().err


def test_check_reports_a_robot_or_why_it_cannot(capsys):
    assert main(["check", str(DEMO / "arm.urdf"), "--tip", "tool"]) == 0
    assert "no acceleration limit" in capsys.readouterr().out
    assert main(["check", "absent.urdf"]) == main(["check", "--tip", "tool"]) == 2


@pytest.mark.parametrize("missing", ["rclpy", "tempopt_interfaces"])
def test_without_ros_the_demo_says_what_is_missing(missing):
    script = f"import sys; sys.modules['{missing}'] = None; from tempopt_ros.cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", script, "demo"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 3
    assert "needs ROS 2" in done.stderr
    assert "Traceback" not in done.stderr
