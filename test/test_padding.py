"""The least distance from obstacles, judged by coal."""

from dataclasses import replace

import numpy as np
import pytest
from arms import PAN
from contacts import Judge, arm, box_mesh, clutter, farthest_point, wiggle
from rig import Rig

from tempopt_ros import Box, JointGoal, Pick, Place, Planner, PlanningError, PointCloud, PoseGoal, Robot, Sphere
from tempopt_ros.collision.pairs import random_postures
from tempopt_ros.collision.scene import Scene
from tempopt_ros.model.splicing import remainder
from tempopt_ros.model.trajectory import polyline

ROBOT = Robot.demo()
DOWN = (0.0, 1.0, 0.0, 0.0)
PADDING = 0.03
GIVE = 1.2e-4  # m: the documented allowance near an end, and the oracle's own error
LEFT, AHEAD, RIGHT = (
    Planner(ROBOT).plan(ROBOT.home, PoseGoal((0.45, y, 0.25), DOWN, position_tolerance=1e-6)).positions[-1]
    for y in (0.25, 0.0, -0.25)
)


def is_within(judge, posture, distance, obstacles):
    return any(pair & set(obstacles) for pair in judge.touching(posture, distance))


def distance_at(judge, posture, obstacles):
    free, blocked = 0.0, 0.2
    for _ in range(16):
        middle = (free + blocked) / 2
        free, blocked = (free, middle) if is_within(judge, posture, middle, obstacles) else (middle, blocked)
    return free


def keeps(scene, trajectory, distance, begin=0.0, end=1.0):
    """Between two shares of its duration."""
    judge, postures = Judge(scene), trajectory.at(np.linspace(begin, end, 150) * trajectory.duration).position
    return not any(is_within(judge, posture, distance, scene.objects) for posture in postures)


def table(kind, top):
    grid = np.mgrid[0.35:0.56:0.03, -0.33:0.34:0.03, 0:1].reshape(3, -1).T
    return {
        "box": lambda: Box((0.3, 0.8, 0.1), position=(0.5, 0, top - 0.05)),
        "mesh": lambda: box_mesh((0.3, 0.8, 0.1), position=(0.5, 0, top - 0.05)),
        "cloud": lambda: PointCloud(grid, 0.02, position=(0, 0, top - 0.02)),
    }[kind]()


def over_a_table(kind="box", gap=0.008, padding=PADDING):
    """At each of the three postures, the hand is about `gap` above it."""
    planner = Planner(ROBOT, padding=padding)
    planner.scene.add("table", table("box", 0.1))
    top = 0.1 + distance_at(Judge(planner.scene), AHEAD, ["table"]) - gap
    planner.scene.add("table", table(kind, top))
    return planner, top


@pytest.mark.parametrize(("name", "padding"), [("demo", 0.06), ("crane", 0.25), ("panda", 0.06)])
def test_the_proof_agrees_with_coal_on_random_curves(request, name, padding):
    robot, random = arm(request, name), np.random.default_rng(0)
    scene, verdicts = Scene(robot), []
    for seed, start in enumerate(random_postures(robot)[:60]):
        clutter(scene, seed % 7, held=seed % 2)
        curve = wiggle(random, [start, start + random.normal(0, 0.5, len(start))], 0.5)
        judge = Judge(scene)
        ends_are_near = any(is_within(judge, end, padding + GIVE, scene.objects) for end in curve.positions)
        if ends_are_near or scene.world().first_contact(curve):
            continue
        contact = scene.world().padded(padding).first_contact(curve)
        verdicts.append(contact is None)
        if contact:
            assert "padding" in contact.words
            assert is_within(judge, curve.at(contact.time).position, padding + 0.001, scene.objects)
        else:
            assert keeps(scene, curve, padding)
    assert any(verdicts) and not all(verdicts)


def test_a_plan_keeps_it_and_the_verifier_refuses_one_that_does_not():
    plain, padded = Planner(ROBOT), Planner(ROBOT, padding=PADDING)
    for planner in plain, padded:
        planner.scene.add("post", Box((0.3, 0.04, 0.3), position=(0.5, 0, 0.15)))
    close, far = (planner.plan(LEFT, JointGoal(RIGHT)) for planner in (plain, padded))
    assert keeps(padded.scene, far, PADDING) and not keeps(padded.scene, close, PADDING) and not far.notes
    padded.verify(far)
    with pytest.raises(PlanningError, match="closer to post than the padding") as refusal:
        padded.verify(close)
    assert refusal.value.code == "collision"
    with pytest.raises(PlanningError, match=r"padding allows after point \d+"):
        padded.retime(close.positions)
    assert keeps(padded.scene, padded.retime(far.positions, deviation=0.1), PADDING)

    plain.scene.padding = PADDING
    with pytest.raises(PlanningError, match="padding"):
        plain.verify(close)


@pytest.mark.parametrize("kind", ["box", "mesh", "cloud"])
def test_near_an_end_it_comes_no_closer_than_that_and_elsewhere_it_keeps_it_all(kind):
    planner, _ = over_a_table(kind)
    judge = Judge(planner.scene)
    at_ends = min(distance_at(judge, end, ["table"]) for end in (LEFT, RIGHT))
    motion = planner.plan(LEFT, JointGoal(RIGHT))
    assert at_ends < PADDING / 2 and keeps(planner.scene, motion, at_ends - GIVE) and not motion.notes
    assert keeps(planner.scene, motion, PADDING, 0.48, 0.52)


def test_sliding_along_at_the_distance_of_the_ends_is_refused_far_from_them():
    planner, _ = over_a_table()
    sliding = PoseGoal((0.45, -0.25, 0.25), DOWN, line=True)
    with pytest.raises(PlanningError, match=r"closer to table than the padding allows at .* after 0\.1[78]"):
        planner.plan(LEFT, sliding)
    planner.verify(planner.plan(LEFT, replace(sliding, touch=["table"])))


def test_going_closer_than_an_end_is_refused():
    planner, _ = over_a_table()
    lower = planner.plan(AHEAD, PoseGoal((0.45, 0, 0.2495), DOWN, position_tolerance=1e-6)).positions[-1]
    world = planner.scene.world().padded(PADDING)
    assert not world.first_contact(polyline(ROBOT.joint_names, np.array([AHEAD, lower])))
    assert "padding" in world.first_contact(polyline(ROBOT.joint_names, np.array([AHEAD, lower, AHEAD]))).words


def test_an_end_that_is_near_one_object_gives_no_leave_to_near_another():
    planner, _ = over_a_table()
    up = planner.plan(AHEAD, PoseGoal((0.45, 0, 0.3), DOWN)).positions[-1]
    there_and_back = polyline(ROBOT.joint_names, np.array([AHEAD, up, AHEAD]))
    highest = max(ROBOT.pose(up, link)[2, 3] for link in ROBOT.links)
    planner.scene.add("lamp", Box((2, 2, 0.01), position=(0, 0, highest + 0.15)))
    room = distance_at(Judge(planner.scene), up, ["lamp"])
    planner.scene.move("lamp", (0, 0, highest + 0.15 - room + PADDING - 0.005))
    assert distance_at(Judge(planner.scene), AHEAD, ["lamp"]) > PADDING - 0.004
    assert planner.scene.world().padded(PADDING).first_contact(there_and_back).other == "lamp"


def test_a_close_via_point_counts_also_when_the_rest_of_the_motion_is_verified():
    planner, _ = over_a_table()
    motion = planner.plan(ROBOT.home, JointGoal(ROBOT.home), [JointGoal(AHEAD)])
    assert keeps(planner.scene, motion, 0.008 - GIVE)
    planner.verify(motion)
    rest = remainder(motion, 0.05)
    planner.verify(rest, part_of=motion)
    with pytest.raises(PlanningError, match="padding"):
        planner.verify(rest)


@pytest.mark.parametrize("depth", [0.0, 0.002])
def test_a_held_object_is_lifted_off_its_table_and_carried_at_the_padding(depth):
    planner, top = over_a_table(gap=0.05)
    height = 0.25 - top + depth
    planner.scene.attach("peg", shape=Box((0.02, 0.02, height / 2), position=(0, 0, 0.75 * height)))
    lowered = planner.plan(LEFT, PoseGoal((0.45, -0.25, 0.25 + depth), DOWN, position_tolerance=1e-6))
    assert keeps(planner.scene, lowered, PADDING, 0.48, 0.52)
    planner.verify(lowered)


def test_pick_and_place():
    planner, top = over_a_table(gap=0.02)
    middle = (top + 0.25) / 2
    planner.scene.add("part", Box((0.02, 0.02, 0.25 - top), position=(0.45, 0.25, middle)))
    planner.scene.add("post", Box((0.2, 0.04, 0.2), position=(0.5, 0, top + 0.1)))
    steps = [
        Pick("part", [PoseGoal((0.45, 0.25, 0.25), DOWN)]),
        Place("part", [PoseGoal((0.45, -0.25, middle), (0, 0, 0, 1))]),
    ]
    motion = planner.plan(ROBOT.home, steps)
    planner.verify(motion)
    grip, release = (event.time / motion.duration for event in motion.events)
    planner.scene.attach("part", posture=motion.at(motion.events[0].time).position)
    planner.scene.remove("table")
    assert keeps(planner.scene, motion, PADDING, grip, release)


def test_a_pose_is_met_at_a_posture_that_keeps_it():
    goal, planner = PoseGoal((0.45, 0.0, 0.25), DOWN), Planner(ROBOT, padding=PADDING)
    beside = ROBOT.pose(planner.ik(goal)[0], "link4")[:3, 3] + (0, 0.2, 0)
    planner.scene.add("ball", Sphere(0.05, position=beside))
    room = distance_at(Judge(planner.scene), Planner(ROBOT).ik(goal)[0], ["ball"])
    planner.scene.add("ball", Sphere(0.05 + room - 0.005, position=beside))
    judge, postures = Judge(planner.scene), planner.ik(goal)
    assert postures and not any(is_within(judge, posture, PADDING, ["ball"]) for posture in postures)
    assert not is_within(judge, planner.plan(RIGHT, goal).positions[-1], PADDING, ["ball"])


@pytest.mark.parametrize("padding", [-0.01, 0.6, np.nan, "wide", [0.01]])
def test_a_bad_padding_is_refused(padding):
    with pytest.raises(PlanningError, match="padding"):
        Planner(ROBOT, padding=padding)
    with pytest.raises(PlanningError, match="padding"):
        Scene(ROBOT).padding = padding


@pytest.mark.parametrize(("padding", "code"), [(0.0, "ok"), (PADDING, "collision")])
def test_a_moving_arm_brakes_for_a_new_obstacle_within_the_padding(padding, code):
    rig = Rig(ROBOT, ROBOT.home - PAN, velocity_scale=0.5, acceleration_scale=0.5)
    rig.planner.options = replace(rig.planner.options, padding=padding)
    outcomes = rig.move(ROBOT.home + 2.5 * PAN)
    rig.run(0.3)
    way = np.array([np.cos(1.5), np.sin(1.5), 0.0])
    beside = farthest_point(ROBOT, ROBOT.home + 1.5 * PAN, way) + 0.025 * way
    rig.change_scene(lambda scene: scene.add("ball", Sphere(0.01, position=beside)))
    assert rig.outcome(outcomes).code == code


def test_a_harmless_change_does_not_stop_an_arm_on_its_way_to_a_close_via_point():
    rig = Rig(ROBOT, ROBOT.home, velocity_scale=0.25, acceleration_scale=0.25)
    rig.planner.options = replace(rig.planner.options, padding=PADDING)
    rig.change_scene(lambda scene: scene.add("table", over_a_table()[0].scene.objects["table"]))
    rig.run(0.2)
    outcomes = rig.move(ROBOT.home, via=[JointGoal(AHEAD)])
    rig.run(0.3)
    rig.change_scene(lambda scene: scene.add("far", Sphere(0.01, position=(3, 0, 0))))
    assert rig.outcome(outcomes).success
