"""PointCloud2 messages, and a running node with a tool and a depth camera."""

import threading
import time
from array import array
from contextlib import contextmanager

import numpy as np
import pytest
from arms import PAN
from nodes import FULL, UNHURRIED, joints

# isort: split
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import TransformStamped
from rclpy.duration import Duration
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import JointState, PointCloud2, PointField
from tempopt_interfaces import srv
from tempopt_interfaces.msg import Goal
from test_camera_obstacle import skin
from test_scene_services import Services, thing

from tempopt_ros import Cylinder, PlanningError, Robot, Tool
from tempopt_ros.ros.cloud_messages import measured_points
from tempopt_ros.ros.processes import Processes

TOOL = "{position: [0, 0, 0.1], mass: 0.2, shape: {type: cylinder, radius: 0.02, height: 0.1, position: [0, 0, 0.05]}}"
ROBOT = Robot.demo().with_tool(Tool((0, 0, 0.1), shape=Cylinder(0.02, 0.1, position=(0, 0, 0.05))))
HOME, ASIDE = ROBOT.home, ROBOT.home + PAN
BLOB = ROBOT.pose(ASIDE)[:3, 3] + np.random.default_rng(0).uniform(-0.02, 0.02, (500, 3))
WALL = np.mgrid[-0.6:-0.599, -0.3:0.3:0.01, 0.1:0.6:0.01].reshape(3, -1).T
POINTS = np.arange(1.0, 19).reshape(6, 3)


def cloud(points, frame=ROBOT.root, stamp=None, kind="<f4", offsets=(0, 4, 8), step=16, height=1, padding=0):
    rows = np.zeros(len(points), {"names": list("xyz"), "formats": [kind] * 3, "offsets": offsets, "itemsize": step})
    rows["x"], rows["y"], rows["z"] = np.transpose(points)
    data = np.pad(rows.view(np.uint8).reshape(height, -1), ((0, 0), (0, padding)))
    datatype = PointField.FLOAT32 if kind.endswith("4") else PointField.FLOAT64
    message = PointCloud2(height=height, width=len(points) // height, point_step=step, row_step=data.shape[1])
    message.fields = [
        PointField(name=n, offset=o, datatype=datatype, count=1) for n, o in zip("xyz", offsets, strict=True)
    ]
    message.is_bigendian, message.data = kind.startswith(">"), array("B", data.tobytes())
    message.header.frame_id, message.header.stamp = frame, stamp or Time(nanoseconds=time.time_ns()).to_msg()
    return message


def changed(message, **fields):
    for name, value in fields.items():
        setattr(message, name, value)
    return message


@pytest.mark.parametrize(
    "message",
    [
        cloud(POINTS),
        cloud(POINTS, kind=">f4", step=12),
        cloud(POINTS, kind="<f8", offsets=(21, 13, 5), step=31),
        cloud(POINTS, height=2, padding=7),
        changed(cloud(POINTS, height=3), row_step=0),
        cloud(np.insert(POINTS, [1, 2, 6], [(np.nan, 1, 1), (0, 0, 0), (1, 1, np.inf)], axis=0), height=3),
    ],
)
def test_the_usual_layouts_give_the_same_points(message):
    assert measured_points(message).tolist() == POINTS.tolist()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"fields": cloud(POINTS).fields[:2]}, "no field 'z', only: x, y"),
        ({"fields": [PointField(name="x", datatype=PointField.INT16)]}, "'x' must be FLOAT32"),
        ({"fields": [PointField(name="x", datatype=PointField.FLOAT32, offset=14)]}, "does not fit point_step"),
        ({"data": cloud(POINTS).data[:-1]}, "95 bytes"),
        ({"width": 0}, "width 0"),
        ({"width": 2**31, "height": 2**31}, "the limit is"),
        ({"data": cloud(POINTS * np.nan).data}, "none of its 6 points"),
    ],
)
def test_a_bad_cloud_is_refused_by_name(fields, words):
    with pytest.raises(PlanningError, match=words):
        measured_points(changed(cloud(POINTS), **fields))


class Camera(Services):
    def __init__(self, ros):
        super().__init__(ros)
        self.clouds = self.node.create_publisher(PointCloud2, "tempopt/cloud", qos_profile_sensor_data)
        self.diagnostics = self.record(DiagnosticArray, "/diagnostics")

    def points(self):
        return np.reshape([each.points for each in self.objects() if each.name == "~/cloud"], (-1, 3))

    def show(self, make, until):
        """A best-effort message may be lost."""

        def shown():
            self.clouds.publish(make())
            self.ros.wait(lambda: False, 0.15)
            return until()

        self.wait(shown)

    def diagnosis(self):
        return self.diagnostics[-1].status[0] if self.diagnostics else DiagnosticStatus()

    @contextmanager
    def streaming(self, make):
        def publish():
            while not ended.wait(1 / 30):
                self.clouds.publish(make())

        ended, thread = threading.Event(), threading.Thread(target=publish)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self.ros.wait(lambda: False, 0.5)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    log = tmp_path_factory.mktemp("node") / "log"
    with log.open("w") as output, Processes(output) as ros:
        ros.start("planner_node", urdf="demo", tool=TOOL, use_action=False, **UNHURRIED)
        ros.start("simulator_node", urdf="demo")
        client = Camera(ros)
        client.wait_until_ready()
        client.log = log
        yield client


@pytest.fixture
def client(running):
    assert running.call(srv.RemoveObjects, all=True).code == "ok"
    assert running.move(goal=joints(HOME), **FULL).success
    running.ros.wait(lambda: False, 0.1)
    return running


def test_goals_are_for_the_tool_of_the_parameter(client):
    position = ROBOT.pose(ASIDE)[:3, 3]
    assert client.move(goal=Goal(position=position.tolist()), **FULL).success
    assert ROBOT.pose(client.posture())[:3, 3] == pytest.approx(position, abs=2e-3)


def test_a_cloud_from_the_wrist_blocks_a_goal_but_not_the_arm_and_then_not_a_named_object(client):
    seen = np.concatenate([skin(ROBOT, HOME), BLOB, WALL])
    in_hand = (seen - ROBOT.pose(HOME, "hand")[:3, 3]) @ ROBOT.pose(HOME, "hand")[:3, :3]
    client.show(lambda: cloud(in_hand, "hand"), lambda: len(client.points()))
    refusal = client.plan(goal=joints(ASIDE))
    assert refusal.code == "goal_in_collision" and "~/cloud" in refusal.message
    assert client.plan(goal=joints(HOME - PAN)).success
    assert client.add(thing("part", "box", size=[0.04] * 3, position=BLOB.mean(axis=0))).success
    assert client.call(srv.RemoveObjects, names=["part"]).success
    assert client.plan(goal=joints(ASIDE)).success
    assert np.abs(client.points()[:, 0] + 0.6).max() < 0.01


def test_one_large_cloud_from_a_reliable_camera_is_not_lost(client):
    camera = client.node.create_publisher(PointCloud2, "tempopt/cloud", 1)
    client.wait(lambda: camera.get_subscription_count() == 2)
    camera.publish(cloud(np.tile(BLOB, (1800, 1)), height=720))
    client.wait(lambda: len(client.points()))
    assert client.plan(goal=joints(ASIDE)).code == "goal_in_collision"
    client.node.destroy_publisher(camera)


def test_a_late_cloud_loses_the_arm_where_it_was_at_the_stamp(client):
    states = client.record(JointState, "joint_states")
    client.wait(lambda: states)
    assert client.move(goal=joints(HOME + 1.5 * PAN), **FULL).success
    midway = next(state for state in states if state.position[0] > 0.7)
    seen = np.concatenate([skin(ROBOT, midway.position[:7]), WALL])
    client.show(lambda: cloud(seen, stamp=midway.header.stamp), lambda: len(client.points()))
    assert np.abs(client.points()[:, 0] + 0.6).max() < 0.01


def test_a_silence_and_bad_clouds_are_reported_and_the_points_stay(client):
    client.show(lambda: cloud(BLOB), lambda: client.diagnosis().message == "ready" and len(client.points()))
    before = client.points()
    client.wait(lambda: "no cloud has come on /tempopt/cloud" in client.diagnosis().message)
    assert client.diagnosis().level == DiagnosticStatus.WARN
    for words, make in {
        "unknown frame 'nowhere'": lambda: cloud(WALL, "nowhere"),
        "check the clocks": lambda: cloud(WALL, stamp=Time(seconds=5).to_msg()),
        "no field 'x'": lambda: changed(cloud(WALL), fields=[]),
    }.items():
        client.show(make, lambda words=words: words in client.diagnosis().message)
    assert np.array_equal(client.points(), before)
    assert client.plan(goal=joints(ASIDE)).code == "goal_in_collision"
    assert "no cloud has come" in client.log.read_text() and "was refused" in client.log.read_text()
    client.show(lambda: cloud(np.empty((0, 3))), lambda: client.diagnosis().level == DiagnosticStatus.OK)
    assert client.plan(goal=joints(ASIDE)).success


def test_a_stream_lets_the_arm_move_on_until_something_steps_into_its_way(client):
    random, intruders = np.random.default_rng(0), []
    sent = client.listen(
        type(client.plan(goal=joints(HOME)).trajectory), "joint_trajectory_controller/joint_trajectory"
    )

    def noisy():
        return cloud(np.concatenate([random.normal(WALL, 0.005), *intruders]))

    with client.streaming(noisy):
        client.wait(lambda: len(client.points()))
        assert client.move(goal=joints(HOME - 1.5 * PAN)).success
        assert len(sent) == 1
        handle = client.begin(until=0.2, goal=joints(HOME + 1.5 * PAN))
        intruders.append(BLOB)
        result = client.result(handle.ended).result
    assert result.code == "collision" and "~/cloud" in result.message
    assert client.posture()[0] < 0.8


def test_a_moving_camera_is_placed_by_tf_at_the_stamp(client):
    broadcaster = pytest.importorskip("tf2_ros", reason="needs tf2_ros").TransformBroadcaster(client.node)

    def from_a_camera_that_moves_on():
        message = cloud(WALL, "camera")
        for later, y in (-0.02, 0.0), (0.0, 0.1), (0.02, 0.5):
            transform = TransformStamped(child_frame_id="camera")
            transform.header.frame_id = ROBOT.root
            transform.header.stamp = (Time.from_msg(message.header.stamp) + Duration(seconds=later)).to_msg()
            transform.transform.translation.y = y
            broadcaster.sendTransform(transform)
        return message

    client.show(from_a_camera_that_moves_on, lambda: len(client.points()))
    assert client.points()[:, 1].mean() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("nested", [False, True])
def test_a_tool_comes_from_a_file_or_from_nested_parameters_and_a_bad_one_ends_the_node(tmp_path, nested):
    tool = "{position: [0.0, 0.0, 0.1], shape: {type: box, size: [0.1, 0.1, -0.1]}}"
    (file := tmp_path / "tool.yaml").write_text(tool)
    (config := tmp_path / "config.yaml").write_text(f"/**: {{ros__parameters: {{tool: {tool if nested else file}}}}}")
    with (tmp_path / "log").open("w") as log, Processes(log) as ros:
        assert ros.start("planner_node", config=config, urdf="demo").wait(120) == 1
    assert "shape: the Box's size must be above 0" in (tmp_path / "log").read_text()
