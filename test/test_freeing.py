"""A pose that is in contact where it is given is met elsewhere in its tolerance, and close by."""

from dataclasses import replace

import numpy as np
import oracle
import pytest

from tempopt_ros import Box, Code, Planner, PlanningError, Robot

ARM = Robot.demo()
LOWERED = ARM.home + np.array([0.3, 0.2, 0, 0, 0, -0.2, 0])


def over_a_table(depth):
    """A planner, and a goal that is so far inside the table."""
    planner, goal = Planner(ARM, timeout=600), oracle.pose_goal(ARM, LOWERED)
    for drop in np.arange(-0.02, 0.1, 0.001):
        planner.scene.add("table", Box((0.3, 0.3, 0.1), position=goal.position - [0, 0, 0.05 + drop]))
        if not planner.scene.world().contact(LOWERED):
            break
    return planner, replace(goal, position=goal.position - [0, 0, depth])


@pytest.mark.parametrize("depth", [0.005, 0.02, 0.04])
def test_a_tolerance_takes_the_tool_out_of_a_table(depth):
    planner, goal = over_a_table(depth)
    goal = replace(goal, position_tolerance=depth + 0.004)
    end = planner.plan(ARM.home, goal).positions[-1]
    distance, angle = oracle.pose_miss(ARM, end, goal)
    assert depth - 0.002 < distance <= goal.position_tolerance
    assert angle < 1e-3
    assert np.abs(end - LOWERED).max() < 0.4
    assert planner.ik(goal)


def test_a_tolerance_that_is_too_small_is_refused():
    planner, goal = over_a_table(0.03)
    with pytest.raises(PlanningError, match=r"at the goal, .* touches table") as refusal:
        planner.plan(ARM.home, replace(goal, position_tolerance=0.02))
    assert refusal.value.code == Code.GOAL_IN_COLLISION
