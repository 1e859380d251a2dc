"""Picks from a moving belt, and places onto one."""

from dataclasses import replace

import numpy as np
import pytest
from belts import BELT, DOWN, PART, ROBOT, assert_follows, on_belt, seen_from

from tempopt_ros import Box, Cylinder, JointGoal, Pick, Place, Planner, PlanningError, PoseGoal, Tool
from tempopt_ros.files.trajectories import read_trajectory, write_trajectory

HOME = ROBOT.home
SIZE = (0.04, 0.04, 0.05)
UPRIGHT = (0, 0, 0, 1)


def cell(**options):
    planner = Planner(ROBOT, **options)
    planner.scene.add("belt", Box((0.2, 3.0, 0.02), position=(PART[0], 0, PART[2] - 0.036)))
    planner.scene.add("part", Box(SIZE, position=PART, mass=0.2), velocity=BELT)
    return planner


@pytest.mark.parametrize(("dwell", "start_time"), [(0.0, 0.0), (0.3, 0.4), (0.3, -8.0)])
def test_a_part_is_gripped_where_it_is_and_lifted_straight(tmp_path, dwell, start_time):
    planner, grasp = cell(), on_belt()
    motion = planner.plan(HOME, Pick("part", [grasp], dwell=dwell), start_time=start_time)
    above, gripped, lifted = (visit.time for visit in motion.visits)
    assert motion.events == ((gripped, "grip", "part"),)
    assert_follows(grasp, motion, gripped, dwell=dwell)
    offsets = seen_from(grasp, motion, above, lifted)
    assert np.linalg.norm(offsets[:, :2], axis=1).max() < 1e-3
    assert offsets[[0, -1], 2] == pytest.approx(0.1, abs=1e-3)

    write_trajectory(motion, tmp_path / "pick.json")
    planner.verify(stored := read_trajectory(tmp_path / "pick.json"))
    with pytest.raises(PlanningError, match="part"):
        planner.verify(replace(stored, start_time=start_time + 0.1))
    planner.scene.apply(motion)
    assert planner.scene.attached["part"].shape.position == pytest.approx(np.zeros(3), abs=1e-3)


def test_the_grasp_is_chosen_and_the_part_is_placed_at_rest():
    planner, slot = cell(), (0.2, 0.5, 0.3)
    upwards = on_belt(orientation=UPRIGHT)
    grasps = [upwards, *(on_belt(orientation=(np.cos(half), np.sin(half), 0, 0)) for half in np.arange(4) * np.pi / 4)]
    motion = planner.plan(HOME, [Pick("part", grasps, dwell=0.1), Place("part", [PoseGoal(slot, UPRIGHT)])])
    assert motion.choices[0] > 0
    assert_follows(grasps[motion.choices[0]], motion, motion.events[0].time, dwell=0.1)
    planner.scene.apply(motion)
    assert planner.scene.objects["part"].position == pytest.approx(slot, abs=1e-3)


def test_a_part_that_is_placed_on_a_belt_goes_on_with_it():
    planner, shelf = cell(), (0.2, -0.5, 0.3)
    planner.scene.add("part", Box(SIZE, position=shelf))
    slots = [on_belt(offset, UPRIGHT) for offset in ((0, 3, 0), (0, -0.5, 0))]
    steps = [Pick("part", [PoseGoal(shelf, DOWN)]), Place("part", slots, dwell=0.2), JointGoal(HOME)]
    motion = planner.plan(HOME, steps)
    assert motion.choices[1] == 1
    assert_follows(slots[1], motion, motion.events[1].time, dwell=0.2)
    planner.verify(motion)
    planner.scene.apply(motion)
    assert planner.scene.at(20.0).objects["part"].position == pytest.approx(slots[1].position + 20 * BELT, abs=1e-3)


def test_a_suction_cup_presses_on_the_part_as_it_grips_and_releases():
    robot = ROBOT.with_tool(Tool((0, 0, 0.1), shape=Cylinder(0.015, 0.1, position=(0, 0, 0.05))))
    planner = Planner(robot)
    planner.scene.add("part", Box(SIZE, position=PART), velocity=BELT)
    grasp, slot = on_belt((0, 0, SIZE[2] / 2 - 0.002)), on_belt((-0.1, -0.2, 0), UPRIGHT)
    motion = planner.plan(HOME, [Pick("part", [grasp], dwell=0.2), Place("part", [slot], dwell=0.2)])
    assert_follows(grasp, motion, motion.events[0].time, robot, dwell=0.2)
    assert_follows(
        replace(grasp, position=grasp.position + slot.position - PART), motion, motion.events[1].time, robot, 0.2
    )
    planner.verify(motion)


def test_a_grip_keeps_its_time():
    motion = cell().plan(HOME, Pick("part", [grasp := on_belt(time=2.2)]))
    assert motion.events[0].time == pytest.approx(2.2)
    assert_follows(grasp, motion, 2.2)


def test_a_pick_is_replanned_for_a_better_sighting():
    planner = cell()
    old = planner.plan(HOME, Pick("part", [on_belt()], dwell=0.1))
    grasp = on_belt((0.002, 0.001, 0))
    planner.scene.add("part", Box(SIZE, position=grasp.position), velocity=BELT)
    new = planner.replan(old, 0.2, Pick("part", [grasp], dwell=0.1))
    assert_follows(grasp, new, new.events[0].time, dwell=0.1)
    assert 0.2 + new.events[0].time == pytest.approx(old.events[0].time, rel=0.03)


def test_refusals():
    with pytest.raises(PlanningError, match="latest start_time"):
        cell().plan(HOME, Pick("part", [on_belt()]), start_time=4.0)
    for velocity in None, 1.2 * BELT:
        with pytest.raises(PlanningError, match="part"):
            cell().plan(HOME, Pick("part", [on_belt(velocity=velocity)]))


def test_a_slow_target_in_reach_is_met_without_a_needless_wait():
    planner, start = Planner(ROBOT), (1.9, -1.1, 1.8, 1.1, 2.7, 1.0, -2.2)
    goal = PoseGoal((0.45, -0.1, 0.2), DOWN, velocity=(0, 0.08, 0))
    at_a_fixed_time = planner.plan(start, replace(goal, time=1.25))
    assert planner.plan(start, goal).visits[0].time < at_a_fixed_time.visits[0].time
