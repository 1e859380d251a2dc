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


@pytest.mark.parametrize("is_tight", [False])
def test_mixed_requests_are_planned(shared, is_tight):
    for seed in range(35):
        assert_planned(shared, seed, is_tight)
