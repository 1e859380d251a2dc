"""Taking the arm and known shapes out of a point cloud."""

import pickle

import coal
import numpy as np
import pytest
from contacts import _coal_shapes, _coal_solids, arm, box_mesh, random_shape
from scipy.spatial import Delaunay

from tempopt_ros import Box, Compound, JointGoal, Plane, Planner, PlanningError, PointCloud, Robot, Scene, Sphere, Tool

DEMO = Robot.demo()


def distances(points, solids):
    """From the nearest of coal's geometries, each with its 4 x 4 pose. To coal, a mesh is hollow."""
    dot, request = coal.Sphere(1e-9), coal.DistanceRequest()
    placed = [(geometry, coal.Transform3s(pose[:3, :3].copy(), pose[:3, 3].copy())) for geometry, pose in solids]
    dots = (coal.Transform3s(np.eye(3), point.copy()) for point in points)
    return np.array([min(coal.distance(*s, dot, at, request, coal.DistanceResult()) for s in placed) for at in dots])


def kept(cloud, rest):
    return np.isin(cloud.points[:, 0], rest.points[:, 0])


@pytest.mark.parametrize("kind", range(7))
def test_the_points_that_go_are_those_within_the_radius_and_margin_of_a_shape(kind):
    random = np.random.default_rng(kind)
    shape, pose = random_shape(random, kind, (1, 2, 3)), {"position": (1, 2, 3), "orientation": (4, 3, 2, 1)}
    cloud = PointCloud(random.uniform(-0.15, 0.15, (1500, 3)), 0.01, mass=2, **pose)
    rest = cloud.without(shape, margin=0.02)
    points = cloud.points @ cloud.pose[:3, :3].T + cloud.position
    gaps = distances(points, [(geometry, at.homogeneous) for geometry, at in _coal_shapes(shape)]) - 0.03
    assert 10 < len(rest.points) < 1490
    assert (kept(cloud, rest) == (gaps > 0))[np.abs(gaps) > 1e-5].all()
    assert (rest.radius, rest.mass, rest.pose.tolist()) == (0.01, 2, cloud.pose.tolist())


def test_a_closed_mesh_and_a_plane_are_solid_and_a_bin_keeps_its_contents():
    cloud = PointCloud([(0, 0, 0), (0, 0, 2), (0, 0, -2)])
    assert cloud.without(box_mesh(1.0)).points[:, 2].tolist() == [2, -2]
    assert cloud.without(box_mesh(1.0, lid=False)).points[:, 2].tolist() == [0, 2, -2]
    assert cloud.without(Compound([Plane((0, 0, -1), position=(0, 0, 1)), Sphere(0.1)])).points[:, 2].tolist() == [-2]


@pytest.mark.parametrize("name", ["demo", "tree", "ur5e", "fr3"])
def test_the_arm_and_its_tool_go_with_all_inside_them_and_nothing_else(request, name):
    robot = arm(request, name).with_tool(Tool((0, 0, 0.2), shape=Box((0.05, 0.05, 0.1), position=(0, 0, 0.15))))
    random = np.random.default_rng(0)
    postures = robot.home + random.normal(0, 0.5, (100, len(robot.home)))
    posture = next(each for each in postures if not Scene(robot).world().contact(each))
    solids = [
        (geometry, robot.pose(posture, solid.link) @ at.homogeneous)
        for solid in robot.solids
        for geometry, at in _coal_solids(solid)
    ]
    cloud = PointCloud(np.concatenate([random.normal(pose[:3, 3], 0.05, (60, 3)) for _, pose in solids]))
    rest = cloud.without(robot, posture)
    gaps, stays = distances(cloud.points, solids), kept(cloud, rest)
    in_a_hull = np.zeros(len(gaps), bool)
    for mesh, pose in (each for each in solids if hasattr(each[0], "vertices")):
        in_a_hull |= Delaunay(mesh.vertices()).find_simplex((cloud.points - pose[:3, 3]) @ pose[:3, :3]) >= 0
    assert not stays[gaps < 0.00999].any()
    assert stays[(gaps > 0.01001) & ~in_a_hull].all()
    scene = Scene(robot)
    scene.add("cloud", cloud)
    assert scene.world().contact(posture)
    scene.add("cloud", rest)
    assert scene.world().contact(posture) is None


def test_a_cloud_with_nothing_left_is_no_obstacle():
    cloud = PointCloud([DEMO.pose(DEMO.home, "link4")[:3, 3]])
    cloud.tree()
    nothing = pickle.loads(pickle.dumps(cloud.without(DEMO, DEMO.home).without(Sphere(1))))
    assert nothing.points.shape == (0, 3)
    planner = Planner(DEMO, timeout=300)
    planner.scene.add("cloud", nothing)
    planner.scene.attach("dust", shape=Compound([nothing], mass=1))
    assert planner.plan(DEMO.home, JointGoal(DEMO.home + 0.1)).duration > 0


@pytest.mark.parametrize(
    ("arguments", "margin", "words"),
    [
        ([DEMO], 0, "a robot and its posture"),
        ([Sphere(1), DEMO.home], 0, "a shape alone"),
        (["table"], 0, "not 'table'"),
        ([DEMO, [0, 0]], 0, "posture must be 7 numbers"),
        ([Sphere(1)], -0.01, "must not be negative"),
        ([Sphere(1)], np.nan, "margin must be finite"),
    ],
)
def test_bad_arguments_are_refused(arguments, margin, words):
    with pytest.raises(PlanningError, match=words):
        PointCloud([(0, 0, 0)]).without(*arguments, margin=margin)
