"""Shapes, changes to a scene, and picking and placing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from contacts import OWN, box_mesh

from tempopt_ros import JointGoal, Planner
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box, Compound, Cylinder, Mesh, Plane, PointCloud, Sphere
from tempopt_ros.errors import PlanningError

DEMO = OWN["demo"]
CORNERS = np.eye(3)
LOWER = np.array([0, 0.3, 0, 0, 0, 0, 0])  # added to the home posture, it lowers the hand


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Box((1, 1)), "size must be 3 numbers"),
        (lambda: Box((1, 0, 1)), "size must be above 0"),
        (lambda: Box((1, 1, 1e9)), "within ±1000"),
        (lambda: Sphere(np.nan), "radius must be finite"),
        (lambda: Sphere("big"), "radius must be a number"),
        (lambda: Sphere(1, position=(0, np.inf, 0)), "position must be finite"),
        (lambda: Sphere(1, orientation=(0, 0, 0, 0)), "zero quaternion"),
        (lambda: Sphere(1, mass=-1), "mass must be from 0"),
        (lambda: Cylinder(1, -1), "height must be above 0"),
        (lambda: Plane((0, 0, 0)), "no direction"),
        (lambda: Mesh(CORNERS, [[0, 1, 3]]), "from 0 to 2, not 3"),
        (lambda: Mesh(CORNERS, [[0, 1, 1.5]]), "not 1.5"),
        (lambda: Mesh(CORNERS, []), "triangles must number 1 to"),
        (lambda: Mesh(None, None), "must be a list"),
        (lambda: Mesh.from_file("missing.stl"), "missing.stl"),
        (lambda: Mesh.from_file(__file__), "cannot read the mesh"),
        (lambda: PointCloud([[0, 0, np.nan]]), "points must be finite"),
        (lambda: PointCloud(np.broadcast_to(0.0, (10**9, 3))), "1 to 2,000,000"),
        (lambda: Compound([1]), "made of shapes"),
    ],
)
def test_a_malformed_shape_is_refused(make, cause):
    with pytest.raises(PlanningError, match=cause):
        make()


def test_a_shape_keeps_its_own_copy_of_its_numbers():
    points = np.ones((2, 3))
    cloud = PointCloud(points)
    points[0] = 5
    assert (cloud.points == 1).all()
    with pytest.raises(ValueError, match="read-only"):
        cloud.position[0] = 1


def test_a_mesh_is_read_from_a_file_and_scaled(tmp_path):
    path = tmp_path / "pièce.obj"
    path.write_bytes(b"# in mm\r\nv 0 0 0\r\nv 1e3 0 0\r\nv 0 500 0\r\nf 1 2 3\r\n")
    mesh = Mesh.from_file(path, scale=0.001, position=(1, 2, 3))
    assert np.ptp(mesh.vertices, axis=0) == pytest.approx([1, 0.5, 0])
    assert mesh.pose[:3, 3] == pytest.approx([1, 2, 3])


@pytest.mark.parametrize(
    "shape",
    [
        Mesh(np.zeros((3, 3)), [[0, 1, 2]]),
        Mesh([[0, 0, 0], [0.01, 0, 0], [0.02, 0, 0]], [[0, 1, 2]] * 50),
        PointCloud(np.zeros((500, 3))),
    ],
)
def test_shapes_without_volume_still_count(shape):
    scene = Scene(DEMO)
    scene.add("speck", shape.transformed(DEMO.pose(DEMO.home, "link5")))
    assert scene.world().contact(DEMO.home).other == "speck"
    scene.attach("speck", shape=shape)
    scene.add("ball", Sphere(0.002).transformed(DEMO.pose(DEMO.home)))
    assert scene.world().contact(DEMO.home)[:2] == ("speck", "ball")
    assert scene.world().clearances(DEMO.home[None], 0.05)[0].min() < 0


def test_changes_show_in_new_worlds_only():
    scene, hand = Scene(DEMO), DEMO.pose(DEMO.home, "hand")[:3, 3]
    empty = scene.world()
    assert scene.world() is empty
    scene.add("ball", Sphere(0.05, position=hand))
    assert scene.world().contact(DEMO.home).other == "ball"
    assert empty.contact(DEMO.home) is None
    scene.move("ball", (3, 0, 0))
    assert scene.world().contact(DEMO.home) is None
    scene.move("ball", hand)
    scene.remove("ball")
    assert scene.world().contact(DEMO.home) is None
    assert scene.version == 4


def _two_changes(scene):
    with scene.change():
        scene.clear()
        scene.world()
        scene.remove("ball")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda scene: scene.add("", Sphere(1)), "name"),
        (lambda scene: scene.add("ball", "sphere"), "must be a Box"),
        (lambda scene: scene.add("cup", Sphere(1)), "attached to 'tool'"),
        (lambda scene: scene.move("ball", (0, np.nan, 0)), "finite"),
        (lambda scene: scene.remove("bal"), "did you mean 'ball'"),
        (lambda scene: scene.attach("ball"), "posture or a shape"),
        (lambda scene: scene.attach("ball", "claw", posture=DEMO.home), "unknown link"),
        (lambda scene: scene.attach("ball", posture=[0]), "7 numbers"),
        (lambda scene: scene.attach("ball", posture=DEMO.home, touch=["hnd"]), "did you mean 'hand'"),
        (lambda scene: scene.attach("ball", shape=Plane()), "plane"),
        (lambda scene: scene.detach("ball", DEMO.home), "unknown attached object"),
        (lambda scene: scene.detach("cup", [0]), "7 numbers"),
        (lambda scene: setattr(scene, "robot", OWN["crane"]), "keeps its robot"),
        (_two_changes, "unknown object"),
    ],
)
def test_a_refused_change_leaves_the_scene_as_it_was(change, cause):
    scene = Scene(DEMO)
    scene.add("ball", Sphere(2))
    scene.attach("cup", shape=Sphere(0.01))
    before = scene.objects, scene.attached, scene.version
    with pytest.raises(PlanningError, match=cause):
        change(scene)
    assert (scene.objects, scene.attached, scene.version) == before
    assert scene.world().contact(DEMO.home).other == "ball"


def test_threads_may_change_and_query_one_scene():
    scene = Scene(DEMO)

    def add(index):
        scene.add(str(index), Sphere(0.01, position=(3, index, 0)))
        return scene.world().contact(DEMO.home)

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(add, range(200)))
    assert len(scene.objects) == scene.version == 200


def test_an_attached_object_moves_with_its_link_and_loads_it():
    scene, elsewhere = Scene(DEMO), DEMO.home + 0.4
    cup = Cylinder(0.02, 0.05, position=(0.5, 0.1, 0.2), orientation=(1, 2, 3, 4), mass=0.3)
    scene.add("cup", cup)
    scene.attach("cup", "hand", posture=DEMO.home)
    (load,) = scene.world().loads
    assert (load.link, load.mass) == ("hand", 0.3)
    assert DEMO.pose(DEMO.home, "hand")[:3] @ np.r_[load.center, 1] == pytest.approx(cup.position)
    scene.detach("cup", elsewhere)
    moved = DEMO.pose(elsewhere, "hand") @ np.linalg.inv(DEMO.pose(DEMO.home, "hand")) @ cup.pose
    assert scene.objects["cup"].pose == pytest.approx(moved)
    assert not scene.attached
    assert not scene.world().loads


def test_an_attached_object_may_touch_only_what_is_named():
    scene, ball = Scene(DEMO), Sphere(0.01, position=(0, 0, 0.09)).transformed(DEMO.pose(DEMO.home, "link4"))
    scene.add("ball", ball)
    scene.attach("ball", posture=DEMO.home)
    assert scene.world().contact(DEMO.home)[:2] == ("ball", "link4")
    scene.attach("ball", posture=DEMO.home, touch=["link4"])
    assert scene.world().contact(DEMO.home) is None


@pytest.mark.parametrize("shape", [Box((0.04, 0.04, 0.04)), Cylinder(0.02, 0.04), Sphere(0.02), box_mesh(0.04)])
def test_an_object_is_picked_from_a_table_and_placed_on_it(shape):
    planner, pick = Planner(DEMO, timeout=120), DEMO.home + LOWER
    scene, place, lowest = planner.scene, pick + np.eye(7)[0], DEMO.pose(pick)[:3, 3]
    top = lowest[2] - 0.07
    scene.add("table", Box((0.6, 2, 0.02), position=(0.47, 0, top - 0.01)))
    scene.add("part", shape.moved((*lowest[:2], top + 0.02)))
    scene.attach("part", posture=pick)
    for start, goal in (pick, DEMO.home), (DEMO.home, place), (pick, place):
        trajectory = planner.plan(start, JointGoal(goal))
        assert not trajectory.notes
        poses = [
            DEMO.pose(q) @ scene.attached["part"].shape.pose for q in trajectory.at(np.linspace(0, 2, 300)).position
        ]
        assert min(pose[2, 3] for pose in poses) > top + 0.02 - 3e-4

    scene.move("table", (0.47, 0, top - 0.009))
    assert scene.world().contact(pick)[:2] == ("part", "table")
    scene.attach("part", posture=pick, touch=["table"])
    assert scene.world().is_clear(pick, place)


def test_a_held_object_may_not_graze_what_it_does_not_rest_on():
    scene, turn = Scene(DEMO), np.eye(7)[0]
    scene.attach("ball", shape=Sphere(0.02, position=(0, 0, 0.1)))
    lowest = DEMO.pose(DEMO.home)[:3] @ (0, 0, 0.1, 1) - (0, 0, 0.02)
    scene.add("post", Box((0.02, 0.02, 0.02), position=lowest - (0, 0, 0.0099)))
    assert scene.world().is_clear(DEMO.home, DEMO.home + turn)
    assert not scene.world().is_clear(DEMO.home - turn, DEMO.home + turn)
