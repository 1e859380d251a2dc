"""Straight lines between a trajectory's points, against its curve, at points all over the arm's geometry."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import oracle
import pinocchio as pin
import pytest
from arms import random_postures, vendor_arm
from branched import TREE
from contacts import wiggle

from tempopt_ros import Box, JointGoal, Planner, Robot, Trajectory
from tempopt_ros.files.trajectories import read_trajectory, write_trajectory
from tempopt_ros.planning import finishing
from tempopt_ros.planning.waypoints import with_waypoints
from tempopt_ros.robot.assimp_files import mesh_arrays

ARM = Robot.demo()
CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
ROD = Box((1.2, 0.02, 0.02), position=(0.5, 0, 0.1))


def surface(robot):
    """Points of each link: the tip, a mesh's vertices, and the ends of a primitive's axes."""
    points = [(robot.tip, np.zeros((1, 3)))]
    for solid in robot.solids:
        if hasattr(solid.geometry, "num_tris"):
            vertices = mesh_arrays(solid.geometry)[0]
            own = vertices[:: len(vertices) // 30 + 1]
        else:
            solid.geometry.computeLocalAABB()
            own = np.vstack([np.diag(solid.geometry.aabb_local.max_), np.diag(solid.geometry.aabb_local.min_)])
        points.append((solid.link, own @ solid.placement[:3, :3].T + solid.placement[:3, 3]))
    return points


def paths(robot, points, postures):
    """(points, postures, 3)"""
    data, placed = robot.model.createData(), []
    for posture in postures:
        pin.framesForwardKinematics(robot.model, data, robot.kinematics.coupling() @ posture)
        poses = [data.oMf[robot.model.getFrameId(link, pin.BODY)] for link, _ in points]
        placed.append(
            np.vstack([own @ at.rotation.T + at.translation for at, (_, own) in zip(poses, points, strict=True)])
        )
    return np.swapaxes(placed, 0, 1)


def deviations(robot, points, trajectory, every=1):
    """For the line from each point to a later one, the furthest that the arm gets from its path on the curve."""
    spline, found = oracle.curve(trajectory), []
    for begin, end in pairwise(trajectory.times[::every]):
        count = 20 + int(np.abs(spline(end) - spline(begin)).max() / 0.005)
        curves = paths(robot, points, spline(np.linspace(begin, end, count)))
        lines = paths(robot, points, np.linspace(spline(begin), spline(end), 9))
        found.append(max(oracle.distances_from_path(*pair).max() for pair in zip(lines, curves, strict=True)))
    return np.array(found)


def bent_motion(planner, seed):
    world = planner.scene.world()
    start, via, goal = [
        q for q in planner.robot.home + 0.3 * random_postures(planner.robot, 40, seed) if not world.contact(q)
    ][:3]
    return planner.plan(start, JointGoal(goal), [JointGoal(via)])


@pytest.mark.parametrize("name", ["demo", "panda", "ur5e"])
def test_lines_keep_within_half_a_millimetre_and_half_the_points_would_not(name, request):
    robot = ARM if name == "demo" else vendor_arm(request.getfixturevalue("shared"), name)
    trajectory = bent_motion(Planner(robot, timeout=600), 1)
    assert 3e-4 < deviations(robot, surface(robot), trajectory).max() <= 5e-4
    assert np.median(deviations(robot, surface(robot), trajectory, every=2)) > 5e-4


@pytest.mark.parametrize("seed", range(3))
def test_lines_keep_as_near_on_every_branch_of_a_tree(seed):
    curve = wiggle(np.random.default_rng(seed), 0.1 * random_postures(TREE, 2, seed), 0.5)
    trajectory = with_waypoints(replace(curve, joint_names=TREE.joint_names), TREE)
    assert 3e-4 < deviations(TREE, surface(TREE), trajectory).max() <= 5e-4
    assert np.median(deviations(TREE, surface(TREE), trajectory, every=2)) > 5e-4


def test_a_joint_that_has_turned_very_far_gets_the_same_points():
    """The arm is placed with a short series for the sine, which holds only within a turn."""
    curve = wiggle(np.random.default_rng(0), random_postures(ARM, 3, 0), 0.5)
    turned = replace(curve, positions=curve.positions + 2 * np.pi * 100_000)
    assert with_waypoints(turned, ARM).times == pytest.approx(with_waypoints(curve, ARM).times, abs=1e-6)


def test_what_the_arm_holds_counts():
    planner = Planner(ARM, timeout=600)
    bare = planner.retime(ARM.home + np.outer([0, 1, 1], np.eye(7)[0]) + np.outer([0, 0, 1], np.eye(7)[6]), 0.2)
    planner.scene.attach("rod", shape=ROD)
    rod = [(ARM.tip, CORNERS * ROD.size + ROD.position)]
    assert deviations(ARM, rod, planner.with_waypoints(bare)).max() <= 5e-4 < deviations(ARM, rod, bare).max()
    assert deviations(ARM, rod, bent_motion(planner, 2)).max() <= 5e-4


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_the_curve_and_its_knots_stay_as_verified(monkeypatch, tmp_path, suffix):
    planner = Planner(ARM, timeout=600)
    dense = bent_motion(planner, 3)
    monkeypatch.setattr(finishing, "with_waypoints", lambda trajectory, *_: trajectory)
    knots = bent_motion(planner, 3)
    assert len(dense.times) > 2 * len(knots.times)
    assert np.array_equal(dense.positions[np.isin(dense.times, knots.times)], knots.positions)
    assert np.array_equal(dense.times, dense.times.round(9))
    write_trajectory(dense, tmp_path / f"move{suffix}")
    planner.verify(read := read_trajectory(tmp_path / f"move{suffix}"))
    before, after = oracle.sampled(knots), oracle.assert_within_limits(ARM, read)
    assert after.q == pytest.approx(before.q, abs=1e-9)
    assert after.a == pytest.approx(before.a, abs=1e-6)


def test_a_straight_motion_needs_no_point_but_one_that_turns_back_does():
    planner, ends = Planner(ARM), np.array([ARM.home, ARM.home + 0.5])
    straight = Trajectory(ARM.joint_names, np.array([0.0, 2.0]), ends, 0 * ends, 0 * ends, notes=("mine",))
    assert len(planner.with_waypoints(straight).times) == 2
    overshooting = replace(straight, velocities=np.outer([2.0, 0.0], np.ones(7)))
    dense = planner.with_waypoints(overshooting)
    assert dense.positions.max(axis=0) == pytest.approx(oracle.sampled(overshooting).q.max(axis=0), abs=1e-3)
    assert dense.notes == ("mine",)
