"""Lines and arcs, judged by the oracle's kinematics."""

import numpy as np
import oracle
import pytest
from scipy.spatial.transform import Rotation

from tempopt_ros import Box, Code, Planner, PlanningError, PoseGoal, Robot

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


CENTER, RADIUS = np.array([0.4, 0.0, 0.3]), 0.12
PLANE = Rotation.from_euler("xy", (0.4, -0.3))


def on_circle(degrees):
    return CENTER + RADIUS * PLANE.apply([np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0])


@pytest.mark.parametrize(("sweep", "tolerance"), [(20, 1e-3), (180, 1e-3), (-270, 5e-5), (355, 1e-3)])
def test_an_arc_keeps_to_its_circle_and_turns_evenly(sweep, tolerance):
    turn = 0.6 * (sweep != 355)
    last = Rotation.from_euler("xz", (np.pi, turn)).as_quat()
    goal = PoseGoal(on_circle(sweep), last, arc=on_circle(0.3 * sweep), line_tolerance=tolerance)
    trajectory = Planner(ARM).plan(posture_at(on_circle(0)), goal)
    positions, rotations = oracle.tool_poses(ARM, oracle.assert_within_limits(ARM, trajectory).q)
    x, y, z = PLANE.inv().apply(positions - CENTER).T
    shares = np.unwrap(np.arctan2(y, x)) / np.radians(sweep)
    assert np.hypot(np.hypot(x, y) - RADIUS, z).max() <= tolerance
    assert shares[-1] == pytest.approx(1, abs=1e-3)
    assert np.arctan2(rotations[:, 1, 0], rotations[:, 0, 0]) == pytest.approx(turn * shares, abs=0.02)
    assert not trajectory.notes


@pytest.mark.parametrize(("sweep", "tolerance"), [(270, 0.05), (350, 0.5)])
def test_a_tolerance_as_wide_as_the_gap_between_an_arcs_ends_still_takes_the_tool_round(sweep, tolerance):
    goal = PoseGoal(on_circle(sweep), DOWN, arc=on_circle(180), line_tolerance=tolerance)
    trajectory = Planner(ARM).plan(posture_at(on_circle(0)), goal)
    positions, _ = oracle.tool_poses(ARM, oracle.assert_within_limits(ARM, trajectory).q)
    x, y, z = PLANE.inv().apply(positions - CENTER).T
    assert np.hypot(np.hypot(x, y) - RADIUS, z).max() <= tolerance
    assert np.unwrap(np.arctan2(y, x))[-1] == pytest.approx(np.radians(sweep), abs=0.01)


def test_two_arcs_make_a_circle_without_a_stop():
    halves = [PoseGoal(on_circle(end), DOWN, arc=on_circle(end - 90)) for end in (180, 360)]
    trajectory = Planner(ARM).plan(posture_at(on_circle(0)), halves)
    assert oracle.tool_speeds(ARM, oracle.sampled(trajectory, trajectory.via_times[0]))[0] > 0.2


def test_an_arc_through_a_point_between_its_ends_is_a_line():
    ends = np.array([on_circle(0), on_circle(180)])
    trajectory = Planner(ARM).plan(posture_at(ends[0]), PoseGoal(ends[1], DOWN, arc=CENTER))
    assert oracle.distances_from_path(oracle.tool_poses(ARM, oracle.sampled(trajectory).q)[0], ends).max() < 1e-3


@pytest.mark.parametrize(
    ("point", "end", "words"),
    [
        (on_circle(0), on_circle(90), "three different points"),
        (on_circle(90), on_circle(90), "three different points"),
        (on_circle(180), on_circle(0), "use two arcs"),
        (on_circle(180), CENTER, "in line"),
    ],
)
def test_an_arc_without_a_circle_is_refused(point, end, words):
    with pytest.raises(PlanningError, match=words) as refusal:
        Planner(ARM).plan(posture_at(on_circle(0)), PoseGoal(end, DOWN, arc=point))
    assert refusal.value.code == Code.INVALID_GOAL


def test_an_obstacle_on_an_arc_is_named():
    planner = Planner(ARM)
    planner.scene.add("clamp", Box((0.02, 0.02, 0.1), position=on_circle(90)))
    with pytest.raises(PlanningError, match=r"on the arc to the goal, .* touches clamp"):
        planner.plan(posture_at(on_circle(0)), PoseGoal(on_circle(180), DOWN, arc=on_circle(90)))
