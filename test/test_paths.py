"""Seed paths round obstacles."""

import json
from itertools import pairwise
from threading import Event

import numpy as np
import pytest
from arms import random_postures, vendor_arm
from contacts import OWN, Judge, arm, clutter

from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box, Cylinder
from tempopt_ros.constraints.upright import Upright
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import polyline
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.search.constrained_paths import constrained_path
from tempopt_ros.planning.search.paths import PathSearch, PathSpace
from tempopt_ros.robot.robot import Robot

DEMO = OWN["demo"]
TURN = np.eye(7)[0]
AMPLE = Budget.from_now(1e6)


def free_path(world, start, goals, seed=0, budget=AMPLE):
    return PathSearch(world, world.robot.limits, np.array([start, *goals]), seed).run(6000, budget)


def along(path, step=0.005):
    return np.concatenate([np.linspace(a, b, int(np.abs(b - a).max() / step) + 2) for a, b in pairwise(path)])


def with_wall(size):
    scene = Scene(DEMO)
    scene.add("wall", Box(size, position=DEMO.pose(DEMO.home)[:3, 3]))
    return scene.world()


@pytest.mark.parametrize("name", ["demo", "ur5e", "gen3"])
def test_paths_through_clutter_are_free(request, name):
    scene, corners = Scene(arm(request, name)), 0
    limits = scene.robot.limits
    for seed in range(7):
        clutter(scene, seed, count=10)
        world, postures = (
            scene.world(),
            scene.robot.home + np.random.default_rng(seed).uniform(-1, 1, (40, len(limits.lower))),
        )
        postures[:, 0] = random_postures(scene.robot, 40, seed)[:, 0]
        start, goal, *_ = (q for q in np.clip(postures, limits.lower, limits.upper) if world.contact(q) is None)
        path = free_path(world, start, [goal], seed)
        assert np.array_equal(path[[0, -1]], [start, goal])
        assert ((limits.lower <= path) & (path <= limits.upper)).all()
        assert Judge(scene).first_touch(along(path)) is None
        assert all(world.is_clear(a, b) for a, b in pairwise(path))
        corners += len(path) - 2
    assert corners > 2


def test_links_that_are_built_close_are_kept_apart_too(shared):
    """The UR5's wrist can fold into its forearm, and the search at first leaves that pair to the proof."""
    folder = shared / "bench" / "ur5"
    robot = Robot.from_urdf(folder / "ur5.urdf", "tool0", srdf=folder / "ur5.srdf", package_dirs=[folder])
    scene, searched = Scene(robot), 0
    world = scene.world()
    free = [q for q in np.random.default_rng(0).uniform(-np.pi, np.pi, (150, 6)) if not world.contact(q)]
    for start, goal in pairwise(free):
        contact = world.first_contact(polyline(robot.joint_names, np.array([start, goal])))
        is_folded = contact and set(contact[:2]) == {"wrist_2_link", "forearm_link"}
        if is_folded and (path := free_path(world, start, [goal])) is not None:
            assert Judge(scene).first_touch(along(path, 0.02)) is None
            searched += 1
    assert searched


def test_a_search_goes_on_where_it_gave_up():
    world, ends = with_wall((0.3, 0.001, 0.6)), np.array([DEMO.home - TURN, DEMO.home + TURN])
    whole, resumed = (PathSearch(world, DEMO.limits, ends, 0) for _ in range(2))
    assert resumed.run(0, AMPLE) is None
    in_parts = next(path for _ in range(50) if (path := resumed.run(1, AMPLE)) is not None)
    assert np.array_equal(in_parts, whole.run(6000, AMPLE))


def test_each_attempt_has_its_own_fixed_path():
    world = with_wall((0.3, 0.001, 0.3))
    first, again, other = (free_path(world, DEMO.home - TURN, [DEMO.home + TURN], attempt) for attempt in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_goal_at_the_start_gives_a_path_with_both_ends():
    """The proof would read beyond a path with no piece."""
    start = DEMO.home - TURN
    path = free_path(with_wall((0.3, 0.001, 0.3)), start, [DEMO.home + TURN, start])
    assert np.array_equal(path, [start, start])


@pytest.mark.parametrize("is_upright", [False, True])
def test_a_wire_between_two_tested_postures_is_not_passed_through(is_upright):
    scene, tip = Scene(DEMO), DEMO.pose(DEMO.home)[:3, 3]
    scene.attach("rod", shape=Cylinder(0.001, 0.7, position=(-0.35, 0, 0.02), orientation=(0, 1, 0, 1)))
    start, goal = DEMO.home - 0.24 * TURN, DEMO.home + 0.24 * TURN
    rules = [Upright(0.1).bind(DEMO, start)]
    for aside in np.linspace(0.1, 0.176, 20):
        scene.clear(attached=False)
        scene.add("wire", Box((0.001, 0.001, 0.2), position=np.add(tip, (0.62, aside, 0))))
        world = scene.world()
        if is_upright:
            path = constrained_path(world, rules, DEMO.limits, start, goal[None], 0, 6000, AMPLE)
        else:
            path = free_path(world, start, [goal])
        assert not world.is_clear(start, goal)
        assert np.array_equal(path[[0, -1]], [start, goal])
        assert all(world.is_clear(a, b) for a, b in pairwise(path))


def test_a_walled_off_goal_is_given_up_or_passed_over():
    crane, scene = OWN["crane"], Scene(OWN["crane"])
    scene.add("stop", Box((0.01, 0.2, 0.1), position=(0.15, 0, 0.3)))
    start, beyond, nearby = np.array([[-0.5, 0, 0, 0], [0.5, 0, 0, 0], [-0.8, 7, 0.5, 0]])
    assert free_path(scene.world(), start, [beyond]) is None
    assert np.array_equal(free_path(scene.world(), start, [beyond, nearby]), [start, nearby])
    cancel = Event()
    cancel.set()
    for budget, code in (Budget(1.0, 0.0), Code.TIMEOUT), (AMPLE._replace(cancel=cancel), Code.PREEMPTED):
        with pytest.raises(PlanningError) as refusal:
            free_path(scene.world(), start, [nearby], budget=budget)
        assert refusal.value.code == code
    assert crane.limits.continuous[1]


def test_a_grasp_with_a_millimetre_at_each_finger_is_reached():
    scene, hand = Scene(DEMO), DEMO.pose(DEMO.home, "hand")
    left, right = (np.linalg.inv(hand) @ DEMO.pose(DEMO.home, f"{side}_finger") for side in ("left", "right"))
    gap = abs(left[1, 3] - right[1, 3]) - 0.01
    scene.add("bar", Box((0.1, gap - 0.002, 0.1), position=(0, 0, 0.11)).transformed(hand))
    world = scene.world()
    assert world.clearances(DEMO.home[None], 0.01)[0].min() < 0
    assert not world.is_clear(DEMO.home - TURN, DEMO.home)
    assert Judge(scene).first_touch(along(free_path(world, DEMO.home - TURN, [DEMO.home]), 0.001)) is None


def test_the_quick_test_stops_a_part_that_rests_on_a_table_from_sinking_into_it():
    scene, tip = Scene(DEMO), DEMO.pose(DEMO.home)
    scene.attach("part", shape=Box((0.03, 0.03, 0.2), position=(0, 0, 0.12)))
    scene.add("table", Box((0.3, 0.3, 0.1), position=(0, 0, 0.27)).transformed(tip))
    world, shoulder = scene.world(), 0.1 * np.eye(7)[1]
    ways = [np.array([DEMO.home, DEMO.home + sign * shoulder]) for sign in (1, -1)]
    for way in ways:
        space = PathSpace(world, DEMO.limits, way[:1])
        (count,) = space.free_pieces(way, np.ones(2, bool), np.array([0]), np.array([1]), 0)
        assert count == world.is_clear(*way)
    assert sum(world.is_clear(*way) for way in ways) == 1
    parts = space.space.arm.parts
    assert (parts["packets_end"] > parts["packets"]).all(), "a part without spheres would be read beyond its nodes"


def benchmark_problems(shared, family, count):
    """Each with its world."""
    scene = Scene(vendor_arm(shared, "panda"))
    for problem in json.loads((shared / "bench" / "problems" / f"mbm_{family}.json").read_text())[:count]:
        scene.clear()
        for index, each in enumerate(problem["obstacles"]):
            place = {"position": each["position"], "orientation": each["quaternion_xyzw"]}
            shape = Box(each["size"], **place) if "size" in each else Cylinder(each["radius"], each["height"], **place)
            scene.add(str(index), shape)
        yield problem, scene.world()


@pytest.mark.parametrize("family", ["cage", "bookshelf_thin", "table_under_pick"])
def test_narrow_benchmark_scenes_are_solved(shared, referee_module, family):
    referee = referee_module.benchmark_panda()
    for problem, world in benchmark_problems(shared, family, 5):
        path = free_path(world, problem["start"], [problem["goal"]])
        assert referee.first_contact(along(path), problem["obstacles"]) is None


def test_the_best_of_several_ways_is_shorter_than_the_first(shared):
    times = {1: 0.0, 8: 0.0}  # at full speed
    for problem, world in benchmark_problems(shared, "cage", 30):
        limits, ends = world.robot.limits, np.array([problem["start"], problem["goal"]])
        for ways in times:
            path = PathSearch(world, limits, ends, 0).run(6000, AMPLE, ways)
            times[ways] += (np.abs(np.diff(path, axis=0)) / limits.velocity).max(axis=1).sum()
    assert times[8] < 0.95 * times[1]
