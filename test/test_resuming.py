"""Taking up a trajectory again from rest on its path."""

import numpy as np
import pytest
from rig import assert_within_limits
from scipy.spatial import KDTree

from tempopt_ros import JointGoal, Planner, Robot

DEMO = Robot.demo()


@pytest.mark.parametrize("scale", [0.25, 1.0])
@pytest.mark.parametrize("seed", range(4))
def test_it_starts_at_rest_and_keeps_the_path_the_dwell_and_the_scaled_limits(scale, seed):
    planner, random = Planner(DEMO), np.random.default_rng(seed)
    corner, end = DEMO.home + random.uniform(-0.4, 0.4, (2, 7))
    via = [JointGoal((corner + end) / 2 + 0.1), JointGoal(corner, dwell=0.3)]
    motion = planner.plan(DEMO.home, JointGoal(end), via, velocity_scale=scale, acceleration_scale=scale)
    path = KDTree(motion.at(np.arange(0, motion.duration, 2e-5)).position)
    for time in [0.0, *random.uniform(0, motion.duration, 8), motion.duration - 1e-4, motion.duration]:
        resumed = planner.brakes().change_speed(motion, time, 0.0, 1.0, scale).trajectory
        planner.verify(resumed)
        assert resumed.positions[0] == pytest.approx(motion.at(time).position, abs=1e-12)
        assert not resumed.velocities[0].any() and not resumed.accelerations[0].any()
        assert resumed.positions[-1] == pytest.approx(end, abs=1e-9)
        commands = resumed.at(np.arange(-0.01, resumed.duration + 0.01, 1e-3)).position
        assert_within_limits(commands, DEMO.limits, scale)
        assert path.query(commands)[0].max() < 1e-4
        if time < motion.via_times[1]:
            assert (np.abs(commands - corner).max(axis=1) < 1e-9).sum() >= 299
