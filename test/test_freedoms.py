"""More freedom gives no longer motion, and neither does planning again from the planner's own."""

from dataclasses import replace

import freedoms
import numpy as np
import oracle
import pytest
from arms import vendor_arm

from tempopt_ros import Planner, PoseGoal, Robot
from tempopt_ros.constraints.configuration import flips_along
from tempopt_ros.constraints.ridges import SteadyGradients
from tempopt_ros.planning import strategy

SEEDS = range(9000, 9012)
ROBOT = Robot.demo()


def assert_no_longer(ratios):
    """One may be, as the planner promises no optimum."""
    ratios = np.array(ratios)
    assert np.isfinite(ratios).sum() >= len(SEEDS) - 2
    assert not np.isinf(ratios).any()
    assert (ratios > freedoms.MUCH_LONGER).sum() <= 1


@pytest.mark.parametrize("pair", freedoms.FREEDOMS)
def test_a_freer_request_is_no_longer(pair):
    assert_no_longer([freedoms.lengthening(*pair(ROBOT, seed)) for seed in SEEDS])


@pytest.mark.parametrize("by_replan", [False, True])
def test_planning_again_loses_no_time(by_replan):
    assert_no_longer([freedoms.lengthening_again(ROBOT, seed, by_replan) for seed in SEEDS])


@pytest.mark.parametrize("before", [0.03, 0.15])
@pytest.mark.parametrize("as_poses", [False, True])
def test_a_via_point_that_is_too_near_to_brake_for_is_passed_on_time(before, as_poses):
    way = (
        (0.3, 0.4, -0.5, 0.9, 0.2, 0.6, -1.0),
        (1.6, 0.9, 0.4, 1.5, -0.7, 1.1, 0.3),
        (2.4, 0.1, 1.5, 0.5, -1.5, 0.4, 1),
    )
    request = freedoms.Request(ROBOT, way, as_poses=as_poses)
    time = freedoms.planned(request).via_times[0] - before
    assert freedoms.planned_again(request, time, by_replan=False).via_times[0] == pytest.approx(before, rel=0.15)


def test_a_spin_that_is_free_is_not_used_for_nothing():
    request = freedoms.Request(ROBOT, ((0.3, 0.4, -0.5, 0.9, 0.2, 0.6, -1.0), (2.4, 0.1, 1.5, 0.5, -1.5, 0.4, 2.0)))
    for freer in replace(request, free_spin=True), replace(request, has_orientation=False):
        assert np.ptp(freedoms.planned(replace(freer, as_poses=True)).positions[:, -1]) < 0.05


@pytest.mark.parametrize("share", [0.55, 0.6, 0.7, 0.8])
def test_a_start_that_must_brake_at_once_does_not_overshoot(share):
    limits = replace(ROBOT.limits, acceleration=np.full(7, 5.0), jerk=np.full(7, 100.0))
    request = freedoms.Request(replace(ROBOT, limits=limits), ((0.0,) * 7, (0.5, 0.3, 0.2, 0.4, 0.0, 0.1, 0.2)))
    first = freedoms.planned(request)
    again = freedoms.planned_again(request, share * first.duration, by_replan=False)
    assert again.duration <= 1.05 * (1 - share) * first.duration


def test_a_gradient_that_flips_between_two_walls_comes_to_point_between_them():
    steady, distances = SteadyGradients(), np.array([[0.0, np.inf]])
    used = [steady.of(distances, np.array([[wall, (0.0, 0.0)]]))[0] for wall in [(1.0, 0.0), (0.0, 1.0)] * 15]
    assert used[1][0] == pytest.approx([0.0, 1.0])
    assert used[-1] == pytest.approx(np.array([[0.5, 0.5], [0.0, 0.0]]), abs=0.07)


@pytest.mark.parametrize("left", [0.06, 0.12])
def test_a_limit_on_the_tools_speed_does_not_draw_out_the_end_of_a_motion(left):
    way = (0.3, 0.4, -0.5, 0.9, 0.2, 0.6, -1.0), (1.0, 0.9, 0.2, 1.5, -0.5, 1.1, -0.3)
    request = freedoms.Request(ROBOT, way, max_tool_speed=0.6)
    assert freedoms.planned_again(request, freedoms.planned(request).duration - left, False).duration < 1.1 * left


@pytest.mark.parametrize(
    "way",
    [
        [(0.0, -2.9, -0.6, -0.1, 2.2, 1.1), (0.9, -1.9, -0.8, -3.1, 2.6, 2.1), (2.9, -1.8, -0.4, -2.1, -1.1, -1.1)],
        [(1.8, -1.1, -1.4, 0.1, -1.8, 0.0), (-0.2, -0.9, 0.4, -2.4, 0.0, -2.5), (-0.2, -1.2, -2.6, -2.0, 0.6, -2.7)],
    ],
)
def test_an_arm_that_must_flip_once_does_not_flip_twice_to_be_quicker(shared, way):
    robot = vendor_arm(shared, "ur5e")
    via, goal = (oracle.pose_goal(robot, np.array(each)) for each in way[1:])
    motion = Planner(robot, timeout=600).plan(way[0], goal, [via])
    assert flips_along(robot, motion.at([0.0, *motion.via_times, motion.duration]).position).sum() == 1


def test_a_line_of_an_arm_with_endless_joints_stays_on_the_turn_on_which_it_was_traced(shared, monkeypatch):
    robot, find_routes, steps = vendor_arm(shared, "gen3"), strategy.find_routes, []

    def checked(*arguments):
        found = find_routes(*arguments)
        steps.extend(np.abs(route.legs[-1].corners[-1] - route.end).max() for route in found)
        return found

    monkeypatch.setattr(strategy, "find_routes", checked)
    postures = np.array([(2.0, -0.8, -1.5, 1.9, 1.1, -1.9, -2.8), (-2.1, 1.5, -1.0, 0.2, 1.5, -0.1, 1.9)])
    via = [oracle.pose_goal(robot, posture) for posture in postures]
    goal = PoseGoal(0.9 * via[1].position, via[1].orientation, line=True)
    Planner(robot, timeout=600).plan((-3.0, -0.5, -1.3, 1.8, 2.9, -0.7, 1.1), goal, via)
    assert max(steps) < 1.0
