"""The markers of plans and scenes, judged by RViz's rules and by the geometry that they stand for."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

from arms import vendor_arm
from oracle import tool_poses
from rviz_client import assert_drawable, matrix
from scipy.spatial.distance import pdist
from visualization_msgs.msg import Marker

from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box, Compound, Cylinder, Mesh, Plane, PointCloud, Sphere
from tempopt_ros.collision.tool import Tool
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.plots.story import scene_at, scenes_along
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import xyz
from tempopt_ros.ros.rviz import drawing

DEMO = Robot.demo()
BARE = [(0, Scene(DEMO))]
QUARTER = (0, 0, 0.5**0.5, 0.5**0.5)


def swing(robot, angle=1.0, via_times=()):
    """The first joint turns for 2 s, quickest halfway."""
    rest = np.zeros((2, len(robot.home)))
    postures = np.array([robot.home, robot.home + angle * np.eye(len(robot.home))[0]])
    return Trajectory(robot.joint_names, np.array([0.0, 2.0]), postures, rest, rest, via_times)


def by_namespace(markers):
    found = {}
    for marker in markers:
        assert_drawable(marker)
        found.setdefault(marker.ns, []).append(marker)
    return found


def test_a_plan_with_tracking_has_a_tube_of_its_true_size():
    trajectory = Planner(DEMO, tracking=Tracking(noise=0.002)).predict(swing(DEMO))
    (tube,) = by_namespace(drawing.plan_markers(BARE, trajectory))["tube"]
    assert tube.type == Marker.TRIANGLE_LIST and len(tube.points) % 3 == 0 and 0 < tube.color.a < 0.5
    postures = trajectory.at(np.linspace(0, trajectory.duration, 1000)).position
    path = np.array([DEMO.pose(posture)[:3, 3] for posture in postures])
    radii = np.array([np.linalg.norm(path - xyz(point), axis=1).min() for point in tube.points])
    assert radii.min() > 0.001 and radii.max() < 3 * 0.002 * 1.5  # the joints' levers add up to less than that


def test_a_plan_shows_its_path_by_speed_its_times_and_ghosts():
    scene = Scene(DEMO)
    scene.attach("ball", shape=Sphere(0.0123))
    trajectory = swing(DEMO, via_times=(1.0,))
    shown = by_namespace(drawing.plan_markers([(0, scene)], trajectory))
    assert set(shown) == set(drawing.PLAN_NAMESPACES) - {"tube"}
    (start, middle, end), _ = tool_poses(DEMO, trajectory.at([0, 1, 2]).position)

    (path,) = shown["path"]
    points = np.array(list(map(xyz, path.points)))
    np.testing.assert_allclose(points[[0, -1]], [start, end], atol=1e-9)
    steps, warmth = np.linalg.norm(np.gradient(points, axis=0), axis=1), [c.r - c.g - 2 * c.b for c in path.colors]
    assert np.corrcoef(steps, warmth)[0, 1] > 0.95

    assert [label.text for label in shown["labels"]] == ["via 1: 1.00 s", "goal: 2.00 s"]
    np.testing.assert_allclose([xyz(goal.pose.position) for goal in shown["goals"]], [middle, end], atol=1e-9)
    balls = [ghost for ghost in shown["ghosts"] if 0.022 < ghost.scale.x < 0.0246]
    assert len(balls) == drawing.GHOSTS and all(ghost.color.a < 0.5 for ghost in shown["ghosts"])
    assert [ball.scale.x / 0.0246 for ball in balls] == pytest.approx([0.925, 0.94, 0.955, 0.97])
    np.testing.assert_allclose(xyz(balls[-1].pose.position), end, atol=1e-9)


def test_no_ghost_has_a_surface_where_the_arm_or_another_ghost_has_one():
    parts, still = drawing.arm_parts(DEMO), swing(DEMO, angle=0.0)
    real = [part.fields["scale"].x for carried in parts.values() for part in carried]
    preview = [each.scale.x for each in drawing.arm_markers("preview", DEMO, parts, DEMO.home, drawing.PREVIEW)]
    ghosts = [each.scale.x for each in by_namespace(drawing.plan_markers(BARE, still))["ghosts"]]
    sizes = np.vstack([np.reshape(ghosts, (drawing.GHOSTS, -1)), preview, real]) / real
    assert np.diff(np.sort(sizes, axis=0), axis=0).min() > 0.01 and 0.9 < sizes.min() < sizes.max() == 1


def test_refused_objects_are_named_in_red():
    (notice,) = by_namespace(drawing.refused_markers(DEMO.root, ["crate", "<octomap>"]))["refused"]
    assert "'crate'" in notice.text and "'<octomap>'" in notice.text and notice.color.r > 2 * notice.color.g
    assert not list(drawing.refused_markers(DEMO.root, []))


def test_a_hold_and_a_plan_with_many_via_points_can_be_drawn():
    by_namespace(drawing.plan_markers(BARE, swing(DEMO, angle=0.0)))
    labels = by_namespace(drawing.plan_markers(BARE, swing(DEMO, via_times=np.linspace(0.1, 1.9, 999))))["labels"]
    assert len(labels) <= drawing.MAX_LABELS and labels[-1].text == "goal: 2.00 s"


def test_of_300_goals_each_is_marked_and_the_labels_keep_apart():
    shown = by_namespace(drawing.plan_markers(BARE, swing(DEMO, 5.0, tuple(np.linspace(0.3, 1.7, 299)))))
    places = np.array([xyz(label.pose.position)[:2] for label in shown["labels"]])
    assert len(places) >= 5 and np.sort(pdist(places))[3] > drawing.LABEL_WIDTH  # the first three are always shown
    *balls, dots = shown["goals"]
    marked = np.array([*(xyz(ball.pose.position) for ball in balls), *map(xyz, dots.points)])
    goals, _ = tool_poses(DEMO, swing(DEMO, 5.0).at(np.linspace(0.3, 1.7, 299)).position)
    assert np.linalg.norm(goals[:, None] - marked, axis=2).min(axis=1).max() <= 0.03


def test_an_object_travels_with_the_arm_and_stays_where_it_is_released():
    actions = Action(0.6, "grip", "ball"), Action(1.2, "release", "ball"), Action(1.2, "event", "door", wait=True)
    trajectory, scene = replace(swing(DEMO, 2.0), actions=actions), Scene(DEMO)
    (taken, carried, left), _ = tool_poses(DEMO, trajectory.at([0.6, 1.0, 1.2]).position)
    scene.add("ball", Sphere(0.0123, position=taken))
    scenes = scenes_along(scene, trajectory)

    def balls(markers):
        return [xyz(each.pose.position) for each in markers if 0.022 < each.scale.x < 0.0246]

    shown = by_namespace(drawing.plan_markers(scenes, trajectory))
    np.testing.assert_allclose(balls(shown["ghosts"]), [carried, left], atol=1e-9)
    texts = [label.text for label in shown["labels"]]
    assert texts == ["grip ball: 0.60 s", "release ball: 1.20 s\nwait: door: 1.20 s", "goal: 2.00 s"]
    frames = [
        list(drawing.preview_markers(drawing.arm_parts(DEMO), scene_at(scenes, t), ["ball"], trajectory.at(t).position))
        for t in (0.3, 1.0, 1.9)
    ]
    np.testing.assert_allclose([balls(frame[-1:])[0] for frame in frames], [taken, carried, left], atol=1e-9)
    assert len(set(map(len, frames))) == 1 and list(scene.objects["ball"].position) == list(taken)


def test_the_ghosts_of_a_vendors_arm_name_its_meshes(shared):
    robot = vendor_arm(shared, "ur5e")
    ghosts = by_namespace(drawing.plan_markers([(0, Scene(robot))], swing(robot)))["ghosts"]
    assert len(ghosts) == 6 * drawing.GHOSTS and {ghost.type for ghost in ghosts} == {Marker.MESH_RESOURCE}


def test_each_shape_is_drawn_where_it_is_and_at_its_size():
    corners = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    shapes = [
        Compound([Box((1, 2, 3), position=(1, 0, 0)), Cylinder(0.1, 0.5)], position=(0, 0, 1), orientation=QUARTER),
        Plane((-1, 0, 0), position=(2, 0, 0)),
        Plane((0, 0, -1), position=(0, 0, 3)),
        Mesh(corners, [[0, 1, 3]], position=(5, 0, 0)),
        PointCloud(corners, radius=0.02),
    ]
    scene = Scene(DEMO)
    scene.attach("ball", "hand", shape=Sphere(0.05, position=(0, 0, 0.1)))
    shown = by_namespace(drawing.scene_markers(DEMO.root, shapes, scene.attached.values(), -0.1))
    assert set(shown) == set(drawing.SCENE_NAMESPACES) - {"refused"}
    box, cylinder, wall, ceiling, mesh, cloud = shown["obstacles"]
    assert (box.type, xyz(box.scale), xyz(cylinder.scale)) == (Marker.CUBE, (1, 2, 3), (0.2, 0.2, 0.5))
    np.testing.assert_allclose(matrix(box.pose)[:3], [[0, -1, 0, 0], [1, 0, 0, 1], [0, 0, 1, 1]], atol=1e-9)
    np.testing.assert_allclose(matrix(wall.pose)[:3, 2:], [[-1, 2], [0, 0], [0, 0]], atol=2e-3)
    np.testing.assert_allclose(matrix(ceiling.pose)[:3, 2:], [[0, 0], [0, 0], [-1, 3]], atol=2e-3)
    assert list(map(xyz, mesh.points)) == [(0, 0, 0), (1, 0, 0), (0, 0, 1)] and mesh.pose.position.x == 5
    assert len(cloud.points) == 4 and cloud.scale.x == 0.04
    (ball,), (floor,) = shown["attached"], shown["floor"]
    assert (ball.header.frame_id, ball.frame_locked, ball.pose.position.z) == ("hand", True, 0.1)
    assert floor.pose.position.z + floor.scale.z / 2 == pytest.approx(-0.1)


def test_a_tool_and_what_it_holds_are_drawn_on_the_flange_which_tf_knows():
    robot = DEMO.with_tool(Tool((0, 0, 0.2), (1, 0, 0, 1), Box((0.1, 0.1, 0.2), position=(0, 0, 0.1))))
    scene = Scene(robot)
    scene.attach("ball", shape=Sphere(0.05, position=(0, 0.05, 0)))
    tool, ball = drawing.scene_markers(robot.root, [], drawing.carried(robot, scene.attached.values()), None)
    assert tool.header.frame_id == ball.header.frame_id == "tool" and tool.frame_locked
    np.testing.assert_allclose(matrix(tool.pose)[:3], np.c_[np.eye(3), (0, 0, 0.1)], atol=1e-9)
    assert xyz(ball.pose.position) == pytest.approx((0, 0, 0.25))
    (ghost,) = drawing.arm_parts(robot)["tcp"]
    np.testing.assert_allclose(robot.pose(DEMO.home) @ ghost.pose, DEMO.pose(DEMO.home) @ matrix(tool.pose), atol=1e-9)


def test_large_clouds_and_meshes_are_thinned(monkeypatch):
    monkeypatch.setattr(drawing, "MAX_SCENE_POINTS", 1000)
    points = np.random.default_rng(0).random((30_000, 3))
    shapes = [PointCloud(points), Mesh(points, np.arange(30_000).reshape(-1, 3))]
    shown = by_namespace(drawing.scene_markers("root", shapes, [], None))["obstacles"]
    assert [len(marker.points) for marker in shown] == [500, 500]
