"""Pegs that leave and enter narrow holes, with no line asked for."""

import numpy as np
import oracle
import pytest
from contacts import OWN, Judge, arm, box_mesh

from tempopt_ros import Box, Cylinder, Grip, JointGoal, Planner, Release

DEMO = OWN["demo"]
RADIUS, WALL, GRIPPED = 0.01, 0.05, 0.07  # m: of the peg, of the hole's walls, and from the tip to the mouth


def peg(depth, is_round=True):
    """In the tip's frame."""
    length = depth + GRIPPED - 0.02
    place = {"position": (0, 0, 0.02 + length / 2)}
    return Cylinder(RADIUS, length, **place) if is_round else Box((2 * RADIUS, 2 * RADIUS, length), **place)


def add_hole(planner, posture, room, depth, wall=Box):
    tip, aside, span = planner.robot.pose(posture), RADIUS + room + WALL / 2, 2 * (RADIUS + room + WALL)
    for x, y in (1, 0), (-1, 0), (0, 1), (0, -1):
        shape = wall((WALL if x else span, WALL if y else span, depth), position=(x * aside, y * aside, 0))
        shape = shape.transformed(tip @ np.c_[np.eye(4, 3), (0, 0, GRIPPED + depth / 2, 1)])
        planner.scene.add(f"wall {len(planner.scene.objects)}", shape)


def postures(robot):
    """Two with the tool askew, and one between them."""
    joints = len(robot.home)
    middle = robot.home if joints == 7 else np.array([0, -1.4, 1.6, -1.7, -1.57, 0])
    askew = np.random.default_rng(1).uniform(-0.15, 0.15, (2, joints))
    return middle + askew[0] - np.eye(joints)[0], middle, middle + askew[1] + np.eye(joints)[0]


def assert_flows(planner, motion, start, end):
    """It is free, and not much slower than with nothing in the way; stopping at each corner takes over twice that."""
    samples = oracle.assert_within_limits(planner.robot, motion)
    assert Judge(planner.scene).first_touch(samples.q) is None
    assert not motion.notes
    assert motion.duration < 1.6 * Planner(planner.robot).plan(start, JointGoal(end)).duration + 0.3


@pytest.mark.parametrize("name", ["demo", "ur5e"])
@pytest.mark.parametrize(("room", "depth", "is_round"), [(3e-4, 0.04, True), (1e-3, 0.08, False), (4e-3, 0.06, True)])
def test_a_peg_leaves_and_enters_a_hole(request, name, room, depth, is_round):
    planner = Planner(robot := arm(request, name), timeout=600)
    inside, outside, _ = postures(robot)
    planner.scene.attach("peg", shape=peg(depth, is_round))
    add_hole(planner, inside, room, depth)
    assert_flows(planner, planner.plan(inside, JointGoal(outside)), inside, outside)
    assert_flows(planner, planner.plan(outside, JointGoal(inside)), outside, inside)
    motion = planner.plan(outside, goal := oracle.pose_goal(robot, inside))
    assert_flows(planner, motion, outside, inside)
    assert max(oracle.pose_miss(robot, motion.positions[-1], goal)) < 1e-3


@pytest.mark.parametrize("wall", [Box, box_mesh])
def test_a_peg_goes_from_hole_to_hole_and_out_again(wall):
    planner, (first, outside, second) = Planner(DEMO, timeout=600), postures(DEMO)
    planner.scene.attach("peg", shape=peg(0.05))
    for posture in first, second:
        add_hole(planner, posture, 1e-3, 0.05, wall)
    assert_flows(planner, planner.plan(first, JointGoal(second)), first, second)
    motion = planner.plan(first, JointGoal(outside), [JointGoal(second)])
    assert not motion.notes
    assert Judge(planner.scene).first_touch(oracle.sampled(motion).q) is None
    (via_time,) = motion.via_times
    assert motion.at(via_time).position == pytest.approx(second, abs=1e-4)


def test_a_task_takes_a_peg_from_one_hole_to_another():
    planner, (first, outside, second) = Planner(DEMO, timeout=600), postures(DEMO)
    for posture in first, second:
        add_hole(planner, posture, 1e-3, 0.05)
    planner.scene.add("peg", peg(0.05).transformed(DEMO.pose(first)))
    motion = planner.plan(outside, [JointGoal(first), Grip("peg"), JointGoal(second), Release("peg")])
    (gripped, *_), (released, *_) = motion.events
    assert not motion.notes
    planner.scene.attach("peg", posture=first)
    assert Judge(planner.scene).first_touch(oracle.sampled(motion, gripped, released).q) is None


def test_a_duration_is_kept_through_a_hole():
    planner, (inside, outside, _) = Planner(DEMO, timeout=600), postures(DEMO)
    planner.scene.attach("peg", shape=peg(0.05))
    add_hole(planner, inside, 1e-3, 0.05)
    motion = planner.plan(outside, JointGoal(inside), duration=3)
    assert motion.duration == pytest.approx(3, abs=1e-3)
    assert not motion.notes
    assert Judge(planner.scene).first_touch(oracle.sampled(motion).q) is None
