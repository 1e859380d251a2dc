"""Work that the search must not do twice, or for nothing. It is counted, never timed."""

from unittest.mock import patch

import numpy as np
import pytest

from tempopt_ros import AnyOf, Box, Code, JointGoal, Planner, PlanningError, PoseGoal, Robot
from tempopt_ros.collision.world import World
from tempopt_ros.planning.search import routes

ARM = Robot.demo()
LEFT, RIGHT = ARM.home + np.outer([1, -1], np.eye(7)[0])
FAR = [PoseGoal((2.0 + step, 0, 0.3)) for step in range(5)]


def test_a_straight_way_is_swept_once_in_each_request():
    planner = Planner(ARM, timeout=600)
    free = planner.plan(LEFT, JointGoal(RIGHT))
    planner.scene.add("post", Box((0.1, 0.1, 0.7), position=(0.4, 0, 0.35)))
    with patch.object(World, "is_clear", autospec=True, side_effect=World.is_clear) as is_clear:
        planner.verify(planner.plan(LEFT, JointGoal(RIGHT)))
    assert sum(np.array_equal(call.args[1:3], [LEFT, RIGHT]) for call in is_clear.call_args_list) == 1
    with pytest.raises(PlanningError, match="post"):
        planner.verify(free)


def test_only_a_refusal_that_is_shown_is_worded():
    planner = Planner(ARM, timeout=600)
    with patch.object(routes, "out_of_reach", wraps=routes.out_of_reach) as out_of_reach:
        assert planner.plan(LEFT, AnyOf([*FAR, JointGoal(RIGHT)])).choices == (5,)
        assert out_of_reach.call_count == 0
        with pytest.raises(PlanningError, match=r"at \(2, 0, 0.3\) is out of reach.*no nearer.*4 more") as refusal:
            planner.plan(LEFT, AnyOf(FAR))
    assert (refusal.value.code, out_of_reach.call_count) == (Code.UNREACHABLE, 1)
