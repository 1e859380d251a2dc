"""Lines that cannot be followed exactly, or not by the least motion of the joints."""

import re
from dataclasses import replace

import numpy as np
import oracle
import pytest
from arms import vendor_arm
from line_witnesses import blocked, line_case, singular, turning
from short_arms import short_arm

from tempopt_ros import Box, Code, Planner, PlanningError, PoseGoal, Robot, Sphere

ARM, SIX = Robot.demo(), short_arm("six")
DOWN = (1, 0, 0, 0)


def assert_follows(robot, trajectory, goal, begin=0.0):
    """Returns the postures on the way."""
    oracle.assert_within_limits(robot, trajectory)
    postures = oracle.sampled(trajectory, begin, period=5e-3).q
    positions, _ = oracle.tool_poses(robot, postures)
    if goal.line:
        assert oracle.distances_from_path(positions, [positions[0], goal.position]).max() <= goal.line_tolerance
    distance, angle = oracle.pose_miss(robot, postures[-1], goal)
    assert distance <= 1e-3
    assert angle <= max(goal.orientation_tolerance, 1e-3)
    assert all("flips" in note for note in trajectory.notes)
    return postures


def past_the_wrist(aside, height=0.12, **keywords):
    """A start, and a vertical line from it that misses the straight wrist of SIX by `aside` metres."""
    middle = oracle.pose_goal(SIX, np.array([0, 0.2, 0.1, 0, 0, 0]))
    top, bottom = (replace(middle, position=middle.position + np.array([0, aside, z])) for z in (height, -height))
    return Planner(SIX).ik(top, near=[0, 0, 0, 0, 0.2, 0])[0], replace(bottom, line=True, **keywords)


@pytest.mark.parametrize("seed", range(3))
def test_the_elbow_passes_obstacles_that_the_plain_way_touches(seed):
    case, planner = line_case(ARM, blocked, seed), Planner(ARM, timeout=60)
    postures = assert_follows(ARM, case.plan(planner), case.goal)
    assert not any(map(planner.scene.world().contact, postures))


def test_a_wide_tolerance_takes_the_tool_past_an_obstacle():
    planner = Planner(ARM, timeout=60)
    (start, *_), goal = planner.ik(PoseGoal((0.45, -0.2, 0.3), DOWN)), PoseGoal((0.45, 0.2, 0.3), DOWN, line=True)
    middle = planner.plan(start, goal)
    middle = middle.at(middle.duration / 2).position
    for height in np.arange(0.2, 0.35, 0.002):  # until it just reaches the hand
        planner.scene.add("stud", Box((0.2, 0.12, 0.02), position=(0.45, 0, height)))
        if planner.scene.world().contact(middle):
            break
    with pytest.raises(PlanningError, match=r"on the line to the goal, .* touches stud .* of its 0.400 m"):
        planner.plan(start, goal)
    wide = replace(goal, line_tolerance=0.02)
    assert_follows(ARM, planner.plan(start, wide), wide)


@pytest.mark.parametrize("keywords", [{}, {"aside": 2e-3}, {"aside": 0.02, "damping": 1e-9}, {"leaves": True}])
@pytest.mark.parametrize("seed", [0, 1, 14])
def test_a_line_passes_or_leaves_a_singularity(seed, keywords):
    case = line_case(SIX, singular, seed, **keywords)
    assert_follows(SIX, case.plan(Planner(SIX, timeout=60, configuration="any")), case.goal)


@pytest.mark.parametrize(("aside", "angle"), [(0, 0), (3e-4, 0), (0.01, 0.1)])
def test_the_wrist_does_not_spin_round_where_the_tolerance_lets_it_go_through(aside, angle):
    start, goal = past_the_wrist(aside, orientation_tolerance=angle)
    postures = assert_follows(SIX, Planner(SIX, timeout=60, configuration="any").plan(start, goal), goal)
    assert np.ptp(postures[:, 3]) < 1


def test_a_near_posture_is_kept_although_only_a_far_one_follows_the_line_exactly():
    start, goal = past_the_wrist(3e-4)
    trajectory = Planner(SIX, timeout=60, configuration="any").plan(start + 0.1, goal, [oracle.pose_goal(SIX, start)])
    assert_follows(SIX, trajectory, goal, trajectory.via_times[0])
    assert trajectory.at(trajectory.via_times[0]).position == pytest.approx(start, abs=0.05)


def test_a_small_step_that_needs_a_large_motion_is_refused_as_that():
    case = line_case(SIX, singular, 10, leaves=True)
    with pytest.raises(PlanningError, match=r"the goal is a small step, but j\d would have to move by [\d.]+ rad"):
        case.plan(Planner(SIX, timeout=60))
    assert_follows(SIX, case.plan(Planner(SIX, timeout=60, configuration="any")), case.goal)


@pytest.mark.parametrize("name", ["five", "scara", "open_manipulator_x"])
def test_a_short_arm_turns_the_tool_as_evenly_as_it_can(request, name):
    robot = vendor_arm(request.getfixturevalue("shared"), name) if "_" in name else short_arm(name)
    for seed in range(6):
        case = line_case(robot, turning, seed)
        assert_follows(robot, case.plan(Planner(robot, timeout=60)), case.goal)


@pytest.mark.parametrize(
    ("way", "ball", "code", "cause"),
    [
        ((1.0, 0, 0), None, Code.UNREACHABLE, "the line to step 2 leaves the workspace"),
        ((0, 0.5, 0), (0.45, 0.15, 0.36), Code.COLLISION, r"on the line to step 2, \w+ touches ball"),
    ],
)
def test_a_refused_line_can_be_followed_as_far_as_the_refusal_says(way, ball, code, cause):
    planner, first = Planner(ARM, timeout=60), PoseGoal((0.45, -0.15, 0.3), DOWN)
    if ball:
        planner.scene.add("ball", Sphere(0.05, position=ball))
    with pytest.raises(PlanningError, match=cause) as refusal:
        planner.plan(ARM.home, [first, PoseGoal(first.position + way, DOWN, line=True)])
    assert refusal.value.code == code
    point = re.search(r"at \((.*?)\), after [\d.]+ of its [\d.]+ m", str(refusal.value))[1]
    shorter = PoseGoal([float(each) for each in point.split(",")], DOWN, line=True)
    trajectory = planner.plan(ARM.home, [first, shorter])
    assert_follows(ARM, trajectory, shorter, trajectory.via_times[0])
