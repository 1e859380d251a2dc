import re
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

from tempopt_ros import Code, PlanningError, Trajectory


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    pytest.importorskip("ruckig")
    monkeypatch.syspath_prepend(Path(__file__).parents[1])


def test_each_section_has_a_block_and_only_blocks_are_rewritten(tmp_path):
    from benchmarks import report
    from benchmarks.sections import SECTIONS

    blocks = re.findall(r"<!-- (?!end)(\w+) -->", "".join(page.read_text("utf-8") for page in report.PAGES))
    assert sorted(blocks) == sorted([*SECTIONS, "machine", "summary", "headlines"])
    for name, module in SECTIONS.items():
        with suppress(ModuleNotFoundError):  # a peer, or a ROS package
            assert callable(resolve_name(f"benchmarks.sections.{module}:{name}"))
    (page := tmp_path / "page.md").write_text("a\n<!-- x -->\nold\n<!-- end -->\nb\n<!-- y -->\nkept\n<!-- end -->\n")
    report.rewrite({"x": report.table([{"n": 1.0}, {"m": "t"}])}, [page])
    table = "| n     | m   |\n| ----- | --- |\n| 1.000 |     |\n|       | t   |"
    assert page.read_text() == f"a\n<!-- x -->\n\n{table}\n\n<!-- end -->\nb\n<!-- y -->\nkept\n<!-- end -->\n"
    assert report.written("x", [page]) == [{"n": "1.000", "m": ""}, {"n": "", "m": "t"}]


def test_the_headlines_agree_with_the_tables():
    from benchmarks import report, summary

    manual = "".join(page.read_text("utf-8") for page in report.PAGES)
    for name, table in summary.blocks().items():
        assert f"<!-- {name} -->\n\n{table}\n\n<!-- end -->" in manual


def test_planners_take_turns_and_are_compared_on_what_both_solved():
    from benchmarks.measure import race

    calls = []

    def choosy(problem):
        calls.append("choosy")
        if problem["id"] == 2:
            raise PlanningError(Code.NO_SOLUTION, "no")
        return 3.0

    first, second = race([{"id": 1}, {"id": 2}], {"a": choosy, "b": lambda p: calls.append("b") or 2.0 * p["id"]})
    assert calls == ["choosy", "b"] * 3
    assert first.row()["Solved"] == "1 / 2"
    assert first.duration_over(second) == 1.5


def test_a_faulty_trajectory_is_counted(shared):
    from benchmarks.measure import Results, judge
    from benchmarks.reference import Reference, points

    reference = Reference(shared)
    arm, problem = reference.arm(), reference.problems("free")[0]
    rushed = Trajectory(arm.planner.robot.joint_names, np.array([0, 0.1]), points(problem), *np.zeros((2, 2, 7)))
    judge(reference, arm.referee, results := Results("ours", [problem] * 2, [arm.plan(problem), rushed]))
    assert results.faults == len(reference.faults) == 1


def test_the_bundled_arms_referee_finds_each_kind_of_fault():
    from benchmarks.reference import Reference, box

    arm = Reference(Path()).arm("demo")
    home, names = arm.planner.robot.home, arm.planner.robot.joint_names
    swing = np.eye(7)[0]
    motion = arm.plan({"start": home - swing, "goal": home + swing})
    post = box([0.2] * 3, arm.pose(home)[0])
    assert arm.referee.faults(motion) == []
    assert [fault.split()[0] for fault in arm.referee.faults(motion, [post])] == ["contact"]
    rushed = Trajectory(names, np.array([0, 0.1]), np.array([home, home + 4 * swing]), *np.zeros((2, 2, 7)))
    assert [fault.split()[0] for fault in arm.referee.faults(rushed)] == [
        "velocity",
        "acceleration",
        "jerk",
        "torque",
        "a",
    ]


def test_fatrops_dynamics_are_pinocchios(referee_module):
    casadi = pytest.importorskip("casadi")
    import pinocchio as pin

    from benchmarks.peers.fatrop import _inverse_dynamics

    model, state = referee_module.benchmark_panda().model, np.random.default_rng(0).normal(size=(3, 7))
    torques = casadi.evalf(_inverse_dynamics(model, *map(casadi.SX, state))).full().ravel()
    assert torques == pytest.approx(pin.rnea(model, model.createData(), *state), abs=1e-6)
