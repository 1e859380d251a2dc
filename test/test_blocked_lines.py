"""Lines that cannot be followed exactly, or not by the least motion of the joints."""

import re
from dataclasses import replace

import numpy as np
import oracle
import pytest
from arms import vendor_arm
from line_witnesses import blocked, line_case, singular, turning
from scipy.spatial.transform import Rotation
from short_arms import short_arm

from tempopt_ros import AnyOf, Box, Code, Hold, Planner, PlanningError, PoseGoal, Robot, Sphere
from tempopt_ros.planning.search.tracing_tree import TracingTree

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


@pytest.mark.parametrize(
    ("robot", "kind", "seed", "angle"), [(ARM, blocked, 7, 0.3), (ARM, blocked, 31, 0.1), (SIX, singular, 36, 0.1)]
)
def test_a_detour_tilts_the_tool_no_further_from_its_even_turn_than_the_tolerance(robot, kind, seed, angle):
    case = line_case(robot, kind, seed)
    goal = replace(case.goal, orientation_tolerance=angle)
    trajectory = case._replace(goal=goal).plan(Planner(robot, timeout=60, configuration="any"))
    rotations = Rotation.from_matrix(oracle.tool_poses(robot, assert_follows(robot, trajectory, goal))[1])
    turns, whole = (
        (each * rotations[0].inv()).as_rotvec() for each in (rotations, Rotation.from_quat(goal.orientation))
    )
    assert angle / 2 < oracle.distances_from_path(turns, [np.zeros(3), whole]).max() <= angle + 0.01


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


def test_a_refused_turn_on_the_spot_says_how_far_the_tool_can_turn():
    planner, start = Planner(SIX, timeout=60), np.array([0, 0.2, 0.1, 0, 0.8, 5.5])
    pose = SIX.pose(start)

    def turn(angle):
        rotation = Rotation.from_matrix(pose[:3, :3]) * Rotation.from_euler("x", angle)
        return PoseGoal(pose[:3, 3], rotation.as_quat(), line=True)

    with pytest.raises(PlanningError, match=r"j5 reaches its limit.* of its 2.000 rad") as refusal:
        planner.plan(start, turn(2.0))
    angle = float(re.search(r"([\d.]+) of its 2.000 rad", str(refusal.value))[1])
    assert angle == pytest.approx(SIX.limits.upper[5] - start[5], abs=0.05)
    assert_follows(SIX, planner.plan(start, turn(angle)), turn(angle))


@pytest.mark.filterwarnings("error")
def test_a_line_with_every_joint_held_is_refused():
    goal = PoseGoal(ARM.pose(ARM.home)[:3, 3] + 0.05, line=True, constraints=[Hold(ARM.joint_names)])
    with pytest.raises(PlanningError, match="joint7 kept still"):
        Planner(ARM, timeout=60).plan(ARM.home, goal)


def test_impossible_lines_are_hardly_searched_if_another_alternative_is_free(monkeypatch):
    branches, grow = [], TracingTree._random_branch
    monkeypatch.setattr(TracingTree, "_random_branch", lambda tree: branches.append(tree) or grow(tree))
    planner = Planner(ARM, timeout=60)
    (start, *_) = planner.ik(PoseGoal((0.45, -0.2, 0.3), DOWN))
    through_the_base, free = (PoseGoal((x, 0.2, 0.3), DOWN, line=True) for x in (-0.45, 0.45))
    assert planner.plan(start, AnyOf([through_the_base, free])).choice == 1
    assert len(branches) < 50


def test_impossible_alternatives_leave_some_search_for_one_that_is_only_blocked():
    case, planner = line_case(ARM, blocked, 0), Planner(ARM, timeout=60)
    case.plan(planner)  # sets the scene
    behind = [PoseGoal(case.goal.position * [-1, -1, 1] + [0, 0, z], DOWN, line=True) for z in (0, 0.02)]
    trajectory = planner.plan(case.postures[0], AnyOf([*behind, case.goal]))
    assert trajectory.choice == 2
    assert_follows(ARM, trajectory, case.goal)
