import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tempopt_ros import Code, Planner, PlanningError, Robot


def test_a_short_stress_run_answers_everything_and_sends_nothing_invalid():
    pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")
    command = [sys.executable, "-m", "benchmarks.stress", "--requests", "150", "--seed", "1", "--log"]
    assert subprocess.run(command, cwd=Path(__file__).parents[1]).returncode == 0


@pytest.fixture
def benchmarks(monkeypatch):
    pytest.importorskip("ruckig")
    monkeypatch.syspath_prepend(Path(__file__).parents[1])


def test_the_stress_judge_finds_jumps_and_motion_through_a_ball(benchmarks):
    from benchmarks.demo_referee import DemoReferee
    from benchmarks.stress import judge

    robot, referee, history = Robot.demo(), DemoReferee(), judge.History()
    times = np.arange(2000) * 1e-3
    postures = robot.home - np.outer(0.1 * times, np.eye(7)[0])
    history.disturbances.append((0.99, 0.995))
    for size, at, expected in (0.0, 1.0, (0, 0)), (0.02, 1.0, (0, 1)), (0.2, 1.0, (1, 0)), (0.02, 1.5, (1, 0)):
        assert (
            tuple(map(len, judge.jumps(times, postures + size * (times >= at)[:, None], history, referee))) == expected
        )

    ball = SimpleNamespace(name="ball", radius=0.06, position=robot.pose(postures[1000])[:3, 3])
    assert judge.contacts(times, postures, [judge.Stay(ball, 0.0)], referee)
    assert not judge.contacts(times, postures, [judge.Stay(ball, 1.5)], referee)  # it came too late to brake for


def test_the_soak_passes_the_planner_and_fails_one_that_is_rash_or_refuses(benchmarks, shared, monkeypatch):
    from benchmarks.reference import Reference
    from benchmarks.soak import __main__ as soak

    monkeypatch.setattr(soak, "KINDS", {"Mixed": soak.KINDS["Mixed"]._replace(robots=["ur5e"])})
    monkeypatch.setitem(soak._ARMS, "ur5e", Reference(shared).arm("ur5e"))

    def passes():
        return soak.summarise(map(soak.attempt, range(10)), shown=[])[1]

    def refuse(*_, **__):
        raise PlanningError(Code.NO_SOLUTION, "no")

    def rash(*arguments, plan=Planner.plan, **keywords):
        motion = plan(*arguments, **keywords)
        return replace(motion, times=motion.times / 2)

    assert passes()
    for wrong in refuse, rash:
        monkeypatch.setattr(Planner, "plan", wrong)
        assert not passes()
