"""Lines and arcs, judged by the oracle's kinematics."""

import numpy as np
import oracle
import pytest
from scipy.spatial.transform import Rotation

from tempopt_ros import Box, Planner, PoseGoal, Robot

ARM = Robot.demo()
DOWN = (1, 0, 0, 0)


def posture_at(position, orientation=DOWN):
    return Planner(ARM).plan(ARM.home, PoseGoal(position, orientation)).positions[-1]


@pytest.mark.parametrize("tolerance", [5e-5, 2e-4, 5e-3])
def test_a_line_keeps_its_tolerance(tolerance):
    ends = np.array([(0.45, -0.3, 0.2), (0.35, 0.3, 0.5)])
    turned = Rotation.from_euler("xz", (2.8, 0.7)).as_quat()
    trajectory = Planner(ARM).plan(posture_at(ends[0]), PoseGoal(ends[1], turned, line=True, line_tolerance=tolerance))
    positions, _ = oracle.tool_poses(ARM, oracle.assert_within_limits(ARM, trajectory).q)
    assert not trajectory.notes
    assert tolerance / 10 < oracle.distances_from_path(positions, ends).max() <= tolerance


@pytest.mark.parametrize("gap", [0, 3e-4, 2e-3])
def test_a_held_box_is_lowered_between_close_neighbours(gap):
    size, drop = np.array([0.2, 0.25, 0.15]), np.array([0, 0, 0.17])
    bottom = np.array([0.5, 0.1, 0.2])
    placed = posture_at(bottom)
    center = bottom - (0, 0, 0.1)
    planner = Planner(ARM)
    planner.scene.add("box", Box(size, position=center))
    planner.scene.attach("box", posture=placed)
    for number, side in enumerate(np.array([(1, 0, 0), (0, 1, 0), (0, -1, 0)])):
        planner.scene.add(f"neighbour {number}", Box(size, position=center + side * (size + gap)))
    start = posture_at(bottom + drop + (0, -0.25, 0.1))
    trajectory = planner.plan(start, PoseGoal(bottom, DOWN, line=True), [PoseGoal(bottom + drop, DOWN)])

    motion = oracle.sampled(trajectory, trajectory.via_times[0])
    positions, rotations = oracle.tool_poses(ARM, motion.q)
    corners = np.array([(x, y, z) for x in (-0.1, 0.1) for y in (-0.125, 0.125) for z in (0.025, 0.175)])
    places = positions[:, None] + corners @ rotations.swapaxes(1, 2)
    is_between = places[:, :, 2] < center[2] + size[2] / 2
    sideways = np.abs(places - places[-1])[is_between][:, :2]
    assert sideways.max() <= max(gap, 2.5e-4)
    assert oracle.tool_speeds(ARM, motion)[0] > 0.2
    assert not trajectory.notes
