"""Contact at a posture and along a curve, against coal and against geometry that is known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from arms import VENDORS, one_joint_urdf, random_postures, vendor_files
from contacts import OWN, Judge, arm, box_mesh, clutter, farthest_point, wiggle
from oracle import sampled
from scipy.optimize import minimize_scalar

from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box, Compound, Mesh, Plane, PointCloud, Sphere
from tempopt_ros.errors import PlanningError
from tempopt_ros.robot.robot import Robot

ARMS = ["demo", "crane", "tree", "panda", "ur5e", "gen3"]
DEMO = OWN["demo"]


def world_of(robot, floor=None, **shapes):
    scene = Scene(robot)
    for name, shape in shapes.items():
        scene.add(name, shape)
    return scene.world(floor)


def free_curves(robot, random, count):
    world = world_of(robot)
    while count:
        curve = wiggle(random, random_postures(robot, 1, random) + random.normal(0, 0.3, (3, len(robot.home))))
        if world.first_contact(curve) is None:
            count -= 1
            yield curve


@pytest.mark.parametrize("name", ["demo", "ur5e", "fr3", "gen3"])
def test_contact_agrees_with_coal(request, name):
    scene, touches = Scene(arm(request, name)), 0
    for seed in range(7):
        clutter(scene, seed)
        world, judge = scene.world(), Judge(scene)
        for posture in random_postures(scene.robot, 60, seed):
            contact = world.contact(posture)
            if contact is None:
                assert judge.first_touch([posture]) is None
            else:
                touches += 1
                assert {*contact[:2]} in judge.touching(posture, 1e-4) or judge.nested(*contact[:2])
    assert 40 < touches < 380


@pytest.mark.parametrize("name", ["demo", "crane", "ur5e", "gen3"])
def test_the_first_contact_is_where_dense_sampling_finds_it(request, name):
    scene, random, outcomes = Scene(arm(request, name)), np.random.default_rng(1), set()
    for seed in range(7):
        clutter(scene, seed, held=name != "crane")
        world, judge = scene.world(), Judge(scene)
        free = [posture for posture in random_postures(scene.robot, 30, seed) if world.contact(posture) is None]
        for start in free[:4]:
            curve = wiggle(random, start + np.cumsum([0 * start, *random.normal(0, 0.4, (2, len(start)))], axis=0))
            contact, motion = world.first_contact(curve), sampled(curve)
            outcomes.add(contact is None)
            assert judge.first_touch(motion.q[motion.t < (contact.time if contact else np.inf)]) is None
            if contact and (name != "crane" or contact.other in scene):
                assert {contact.link, contact.other} in judge.touching(curve.at(contact.time).position, 5e-4)
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", ARMS)
def test_a_wall_is_met_exactly_when_the_curve_reaches_it(request, name):
    robot, random = arm(request, name), np.random.default_rng(2)
    for curve in free_curves(robot, random, 4):
        way = random.normal(size=3) + np.array([0, 0, 2])
        way /= np.linalg.norm(way)

        def depth(time, curve=curve, way=way):
            return -farthest_point(robot, curve.at(time).position, way) @ way

        times = np.linspace(0, curve.duration, 80)
        peak = min(times, key=depth)
        reach = -min(depth(peak), minimize_scalar(depth, bounds=(peak - times[1], peak + times[1])).fun)
        assert world_of(robot, wall=Plane(-way, position=way * (reach + 3e-4))).first_contact(curve) is None
        assert world_of(robot, wall=Plane(-way, position=way * (reach - 1e-6))).first_contact(curve).other == "wall"


@pytest.mark.parametrize("name", ARMS)
def test_a_speck_that_is_grazed_for_an_instant_is_found(request, name):
    robot, random = arm(request, name), np.random.default_rng(3)
    for curve in free_curves(robot, random, 15):
        time, way = random.uniform(0, curve.duration), random.normal(size=3) + np.array([0, 0, 3])
        point = farthest_point(robot, curve.at(time).position, way / np.linalg.norm(way))
        specks = (
            Box((1e-6,) * 3, position=point),
            PointCloud([point], 1e-6),
            Mesh(point + 1e-7 * np.eye(3), [[0, 1, 2]]),
        )
        for speck in specks:
            assert world_of(robot, speck=speck).first_contact(curve).time <= time


def test_sliding_along_a_wall_is_proved_free():
    crane, way = OWN["crane"], np.array([0.0, 1.0, 0.0])
    start, end = np.array([[-0.9, 1.0, 0.0, 0.3], [0.9, 1.0, 0.0, 0.3]])
    point = farthest_point(crane, start, way)
    world = world_of(crane, wall=Box((9, 1, 9), position=point + 0.5001 * way))
    assert world.is_clear(start, end)
    assert not world.is_clear(start, end, margin=0.001)


def test_a_curve_that_is_not_finite_is_refused():
    with pytest.raises(PlanningError, match="finite"):
        world_of(DEMO).first_contact(wiggle(np.random.default_rng(0), [DEMO.home, DEMO.home * np.nan]))


@pytest.mark.parametrize("name", ["demo", "ur5e"])
def test_a_closed_mesh_is_solid_and_an_open_or_hollowed_one_is_not(request, name):
    robot = arm(request, name)
    still, cube, inner = wiggle(np.random.default_rng(0), [robot.home] * 2, 0), box_mesh(5.0), box_mesh(4.0)
    inverted = Mesh(cube.vertices, cube.triangles[:, ::-1])
    overlapping = Mesh(np.r_[cube.vertices, inner.vertices], np.r_[cube.triangles, inner.triangles + 8])
    for solid in cube, inverted, overlapping:
        assert world_of(robot, block=solid).contact(robot.home).other == "block"
        assert world_of(robot, block=solid).first_contact(still).time == 0
    room = Mesh(overlapping.vertices, np.r_[cube.triangles, inner.triangles[:, ::-1] + 8])
    for hollow in room, box_mesh(5.0, lid=False):
        assert world_of(robot, room=hollow).first_contact(still) is None


@pytest.mark.parametrize(
    ("name", "link"), [("demo", "link4"), ("ur5e", "forearm_link"), ("gen3", "bracelet_link"), ("fr3", "fr3_link7")]
)
def test_an_object_wholly_inside_a_link_touches_it(request, name, link):
    robot = arm(request, name)
    solid = next(solid for solid in robot.solids if solid.link == link)
    middle = (robot.pose(robot.home, link) @ solid.placement)[:3] @ np.r_[solid.geometry.aabb_center, 1]
    crumb, far = box_mesh(0.002, position=middle), np.array([3.0, 0, 0])
    pair = Mesh(
        np.r_[crumb.vertices + far, crumb.vertices], np.r_[crumb.triangles, crumb.triangles + 8], position=middle
    )
    for shape in Sphere(0.001, position=middle), crumb, pair, PointCloud([far, middle, -far], 0.001):
        assert world_of(robot, crumb=shape).contact(robot.home)[:2] == (link, "crumb")


@pytest.mark.parametrize("name", ["demo", *VENDORS, "fr3_with_sc"])
@pytest.mark.parametrize("srdf", [True, False])
def test_arms_can_stand_on_the_floor_or_a_table(request, name, srdf):
    if name == "fr3_with_sc":
        files = vendor_files(request.getfixturevalue("shared"), "fr3")
        robot = Robot.from_urdf(**{**files, "urdf": files["urdf"].with_name("fr3_with_sc.urdf")})
    else:
        robot = arm(request, name)
    robot = robot if srdf else replace(robot, disabled_pairs=None)
    world = world_of(robot, floor=0.0, table=Box((2, 2, 0.1), position=(0.3, 0, -0.05)))
    assert world.contact(robot.home) is None
    assert np.mean([world.contact(posture) is None for posture in random_postures(robot, 100)]) > 0.15
    assert world_of(robot, floor=0.6).contact(robot.home).other == "floor"


def test_a_first_link_that_swings_into_the_pedestal_is_still_checked():
    ball = '<origin xyz="0.3 0 -0.1"/><geometry><sphere radius="0.05"/></geometry>'
    arm_below = f'<link name="arm"><collision>{ball}</collision></link>'
    robot = Robot.from_xml(one_joint_urdf().replace('<link name="arm"/>', arm_below))
    world = world_of(robot, pedestal=Box((0.45, 0.45, 1), position=(0, 0, -0.5)))
    assert world.contact([0]) is None
    assert world.contact([np.pi / 4]).other == "pedestal"
    assert world_of(robot, floor=0.0).contact([0]) is None


def test_without_an_srdf_links_that_can_touch_are_still_checked():
    judge, world = Judge(Scene(DEMO)), world_of(replace(DEMO, disabled_pairs=None))
    postures = random_postures(DEMO, 1500)
    verdicts = [judge.first_touch([posture]) is None for posture in postures]
    assert [world.contact(posture) is None for posture in postures] == verdicts
    assert not all(verdicts)


def test_the_srdfs_disabled_pairs_are_honoured():
    world = world_of(DEMO)
    posture = next(posture for posture in random_postures(DEMO, 1500) if world.contact(posture))
    touching = {frozenset(pair) for pair in Judge(Scene(DEMO)).touching(posture)}
    assert world_of(replace(DEMO, disabled_pairs=DEMO.disabled_pairs | touching)).contact(posture) is None


def test_a_joint_outside_the_chain_moves_its_link():
    crane = OWN["crane"]
    scene, opened = Scene(crane), crane.with_joints({"jaw_joint": 0.5})
    scene.add("ball", Compound([Sphere(0.01, position=(0.15, 0, 0))]).transformed(opened.pose(crane.home, "jaw")))
    before = scene.world()
    scene.robot = opened
    assert scene.world().contact(crane.home)[:2] == ("jaw", "ball")
    assert before.contact(crane.home) is None


@pytest.mark.parametrize(
    ("rules", "touches"),
    [
        ("", False),
        ('<enable_collisions link1="arm" link2="base"/>', True),
        ('<disable_default_collisions link="arm"/>', False),
        ('<disable_default_collisions link="arm"/><enable_collisions link1="arm" link2="base"/>', True),
        ('<enable_collisions link1="arm" link2="base"/><disable_collisions link1="base" link2="arm"/>', False),
    ],
)
def test_a_pair_that_the_srdf_enables_is_checked_even_if_it_is_parent_and_child(rules, touches):
    text = one_joint_urdf()
    for name in "base", "arm":
        ball = '<collision><geometry><sphere radius="2"/></geometry></collision>'
        text = text.replace(f'<link name="{name}"/>', f'<link name="{name}">{ball}</link>')
    robot = Robot.from_xml(text, srdf=f"<robot>{rules}</robot>")
    assert (world_of(robot).contact([0]) is not None) == touches
