"""The tube round the tool's path, in plots."""

import numpy as np
import pytest
from matplotlib.text import Text
from sequences import REACH, small_arm, tip_at

from tempopt_ros import JointGoal, Planner, Robot, Tool, Tracking
from tempopt_ros.plots.motions import figure
from tempopt_ros.plots.tube import Tube


def sweep(tracking, goal=(1.0, 0.0)):
    planner = Planner(small_arm().with_tool(Tool((REACH, 0, 0))), tracking=tracking)
    return planner, planner.plan([0.0, 0.0], JointGoal(goal))


def test_the_tube_is_three_deviations_wide_across_the_path():
    planner, trajectory = sweep(Tracking(0.05, noise=[0.01, 0.002]))
    tube = Tube.of(planner.robot, trajectory, 40)
    assert tube.centres[[0, -1]] == pytest.approx(tip_at([[0, 0], [1, 0]]), abs=1e-3)
    assert np.abs(tube.spokes[..., 2]).max(axis=1) == pytest.approx(3 * 0.002 * REACH, rel=0.02)
    assert np.abs(tube.spokes[..., :2]).max() < 5e-4  # the pan's error is along the path


def test_its_triangles_face_outwards():
    """RViz does not draw their backs."""
    robot = Robot.demo()
    trajectory = Planner(robot, tracking=Tracking(noise=0.002)).plan(robot.home, JointGoal(robot.home + 0.5))
    tube = Tube.of(robot, trajectory, 40)
    first, second, third = np.moveaxis(tube.triangles(), 1, 0)
    outwards = np.tile(tube.spokes[:-1].reshape(-1, 3), (2, 1))
    assert (np.sum(np.cross(second - first, third - first) * outwards, axis=1) > 0).all()


@pytest.mark.parametrize(("tracking", "goal"), [(None, (1, 0)), (Tracking(), (1, 0)), (Tracking(noise=0.01), (0, 0))])
def test_there_is_no_tube_without_uncertainty_or_motion(tracking, goal):
    planner, trajectory = sweep(tracking, goal)
    assert Tube.of(planner.robot, trajectory, 40) is None


def test_a_figure_says_how_wide_the_tube_is():
    planner, trajectory = sweep(Tracking(noise=0.001))
    words = [text.get_text() for text in figure(planner.scene, trajectory).findobj(Text)]
    assert any("up to 1.5 mm, drawn 10 times as wide" in each for each in words)
