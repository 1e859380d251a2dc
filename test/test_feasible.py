"""Mixed requests that are known to have a motion get one. The benchmarks run thousands more."""

import pytest
from arms import VENDORS, vendor_arm
from witnesses import faults, random_case

from tempopt_ros import Planner


def assert_planned(shared, seed, is_tight):
    robot = vendor_arm(shared, list(VENDORS)[seed % len(VENDORS)])
    case = random_case(robot, seed, is_tight)
    motion = case.plan(Planner(robot, timeout=600))
    assert not faults(robot, case, motion), seed
    assert not any(note.startswith("the optimiser failed") for note in motion.notes), seed


@pytest.mark.parametrize("is_tight", [False, True])
def test_mixed_requests_are_planned(shared, is_tight):
    for seed in range(35):
        assert_planned(shared, seed, is_tight)


@pytest.mark.parametrize(
    ("seed", "is_tight"),
    [
        pytest.param(442, False, id="a tolerance leads out of contact with the base"),
        pytest.param(5879, False, id="a tolerance leaves max_tilt little room"),
        pytest.param(3277, False, id="only another configuration is in time"),
        pytest.param(4305, False, id="a moving start rests within its first goal and has ample time"),
        pytest.param(1000360, False, id="a moving start is within a tolerance, and crosses the line after it"),
        pytest.param(1003997, False, id="a short step follows a fixed time"),
        pytest.param(2000368, True, id="a four-joint arm tilts its tool to pass an obstacle on a line"),
        pytest.param(3002501, False, id="a goal with a deadline is already met during the dwell before it"),
        pytest.param(1139, True, id="the postures near the start touch something"),
    ],
)
def test_rare_kinds_are_planned(shared, seed, is_tight):
    assert_planned(shared, seed, is_tight)
