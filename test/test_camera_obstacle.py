"""From measured points to the scene's cloud, and the arm's posture when they were measured."""

import numpy as np
import pytest
from arms import PAN
from contacts import OWN
from scipy.spatial import KDTree

from tempopt_ros import Box, Cylinder, Pick, Planner, PlanningError, PoseGoal, Robot, Scene, Sphere, Tool
from tempopt_ros.collision.camera_obstacle import NAME, CameraObstacle, CloudOptions
from tempopt_ros.execution.posture_log import PostureLog
from tempopt_ros.plots.surfaces import of_links, placed

DEMO = Robot.demo()
WALL = np.mgrid[0.7:0.701, -0.3:0.3:0.004, 0.1:0.6:0.004].reshape(3, -1).T


def skin(robot, posture):
    return np.concatenate([placed(each.reshape(-1, 3), robot.pose(posture, link)) for link, each in of_links(robot)])


class Camera:
    def __init__(self, robot=DEMO):
        self.scene = Scene(robot)
        self.obstacle = CameraObstacle(self.scene)

    def see(self, *points, postures=None, floor=None, **options):
        robot = self.scene.robot
        self.obstacle.update(np.concatenate(points), robot, postures or [robot.home], floor, CloudOptions(**options))

    def covers(self, points):
        cloud = self.scene.objects.get(NAME)
        return KDTree(cloud.points).query(points)[0] <= cloud.radius if cloud else np.zeros(len(points), bool)


def test_every_measured_point_stays_covered_as_a_noisy_wall_drifts_and_the_old_place_is_freed():
    camera, random = Camera(), np.random.default_rng(0)
    for step in range(20):
        points = WALL + random.normal(0.004 * step, 0.003, WALL.shape)
        camera.see(points)
        assert camera.covers(points).all()
    assert not camera.covers(WALL).any()
    assert camera.obstacle.size < len(WALL) / 2


def test_noise_across_the_faces_of_voxels_does_not_change_the_scene():
    camera = Camera()
    camera.see(WALL + np.array([0.001, 0, 0]))
    version = camera.scene.version
    for seed in range(5):
        camera.see(WALL + np.random.default_rng(seed).normal(0, 0.002, (len(WALL), 1)) * (1, 0, 0))
    assert camera.scene.version == version


def test_the_arm_its_load_named_objects_the_floor_and_far_points_go():
    camera, postures = Camera(), [DEMO.home + share * PAN for share in (0.9, 1.0, 1.1)]
    camera.scene.attach("ball", shape=Sphere(0.05, position=(0, 0, 0.1)))
    camera.scene.add("crate", Box((0.2, 0.2, 0.2), position=(0, -0.5, 0.3)))
    others = [DEMO.pose(postures[1])[:3] @ (0, 0, 0.155, 1), (0, -0.5, 0.405), (-0.5, 0, 0.004), (0, 3, 0.5)]
    camera.see(WALL, skin(DEMO, postures[0]), skin(DEMO, postures[2]), others, postures=postures, floor=0.0)
    assert camera.covers(WALL).all()
    assert np.abs(camera.scene.objects[NAME].points[:, 0] - 0.7).max() < 0.01


@pytest.mark.parametrize("name", OWN)
def test_nothing_that_the_arm_can_touch_is_cropped(name):
    camera = Camera(robot := OWN[name])
    camera.scene.attach("pole", shape=Box((0.01, 0.01, 2), position=(0, 0, 1)))
    postures = np.random.default_rng(0).uniform(
        *np.clip([robot.limits.lower, robot.limits.upper], -3, 3), (300, len(robot.home))
    )
    ends = np.array([robot.pose(posture)[:3] @ (0, 0, 2, 1) for posture in postures])
    camera.see(ends)
    assert camera.covers(ends).mean() > 0.99  # one may lie on the arm


def test_an_obstacle_stays_when_the_arm_comes_within_the_margin():
    camera, near = Camera(), DEMO.home + PAN
    camera.scene.attach("ball", shape=Sphere(0.05, position=(0, 0, 0.1)))
    post = [DEMO.pose(near)[:3] @ (0, 0, 0.19, 1)]
    camera.see(post, cloud_margin=0.05)
    camera.see(post, postures=[near], cloud_margin=0.05)
    assert camera.covers(post).all()


def test_points_go_at_once_when_they_get_a_name_and_do_not_come_back_when_it_leaves():
    camera = Camera()
    camera.see(WALL)
    camera.scene.add("sign", Box((0.01, 0.1, 0.1), position=(0.7, 0, 0.3)))
    camera.scene.attach(
        "brush", shape=Sphere(0.02, position=(0.7, 0.2, 0.5)).transformed(np.linalg.inv(DEMO.pose(DEMO.home)))
    )
    for _ in range(2):
        camera.obstacle.follow_scene(DEMO, DEMO.home, None)
        assert camera.covers([(0.7, 0, 0.3), (0.7, 0.2, 0.5), (0.7, -0.2, 0.3)]).tolist() == [False, False, True]
        camera.scene.move("sign", (0, 1, 0))


def test_a_cloud_that_was_removed_or_left_empty_returns_with_the_next():
    camera = Camera()
    camera.scene.add("sign", Box((0.01, 0.1, 0.1), position=(0.7, 0, 0.3)))
    for clear in (lambda: camera.scene.remove(NAME), lambda: camera.see(np.empty((0, 3)))):
        camera.see(WALL)
        assert camera.covers([(0.7, 0, 0.3), (0.7, -0.2, 0.3)]).tolist() == [False, True]
        clear()
        camera.obstacle.follow_scene(DEMO, DEMO.home, None)
        assert NAME not in camera.scene


def test_a_named_part_that_the_camera_sees_is_picked_with_a_tool():
    robot = DEMO.with_tool(Tool((0, 0, 0.1), shape=Cylinder(0.01, 0.09, position=(0, 0, 0.045)), mass=0.1))
    planner, grid = Planner(robot, timeout=300), np.mgrid[-0.1:0.1:0.003, -0.1:0.1:0.003].reshape(2, -1).T
    heights = np.where(np.abs(grid).max(axis=1) < 0.03, 0.16, 0.1)  # of a part, and of the pile round it
    points = np.random.default_rng(0).normal(np.c_[grid + np.array([0.45, 0]), heights], 0.002)
    planner.scene.add("part", Box((0.06, 0.06, 0.06), position=(0.45, 0, 0.13), mass=0.2))
    CameraObstacle(planner.scene).update(
        np.r_[points, skin(robot, robot.home)], robot, [robot.home], 0.0, CloudOptions()
    )
    trajectory = planner.plan(robot.home, Pick("part", [PoseGoal((0.45, 0, 0.16), (1, 0, 0, 0))]))
    assert robot.pose(trajectory.positions[-1])[:3, 3] == pytest.approx((0.45, 0, 0.26), abs=1e-3)
    with pytest.raises(PlanningError, match=NAME):
        planner.plan(robot.home, PoseGoal((0.45, 0.08, 0.09), (1, 0, 0, 0)))


def test_speckles_can_be_ignored():
    camera = Camera()
    camera.see(WALL, [(0, 0.5, 0.5)], cloud_min_points=2)
    assert camera.covers([(0, 0.5, 0.5), WALL[5000]]).tolist() == [False, True]


def test_the_log_gives_the_posture_seconds_ago_and_refuses_another_clock():
    log = PostureLog()
    for millisecond in range(20_000):
        log.add(millisecond * 10**6, [millisecond / 1000], {"finger": millisecond})
    postures, others = log.around(12_000_000_000, np.array([-0.012, 0.0, 0.012]))
    assert postures[:, 0] == pytest.approx([11.988, 12, 12.012]) and others == {"finger": 12_000}
    for stamp in (9 * 10**9, 21 * 10**9):
        with pytest.raises(PlanningError, match="check the clocks"):
            log.around(stamp, np.zeros(1))
    log.add(5, [7.0], {})
    assert log.around(5, np.zeros(1))[0] == [[7.0]]
