"""The scene services of a running node."""

from array import array
from unittest.mock import MagicMock

import numpy as np
import pytest
from arms import PAN
from nodes import FULL, UNHURRIED, Client, joints

# isort: split
from tempopt_interfaces import srv
from tempopt_interfaces.msg import SceneObject
from trajectory_msgs.msg import JointTrajectory

from tempopt_ros.collision.shapes import Sphere
from tempopt_ros.errors import PlanningError
from tempopt_ros.execution.scene_clock import SceneClock
from tempopt_ros.execution.tracked_objects import TrackedObjects
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.processes import Processes
from tempopt_ros.ros.scene_messages import Omission, Part
from tempopt_ros.ros.scene_services import SceneServices

DEMO = Robot.demo()
TRIANGLE = {"vertices": [0.0, 0, 0, 1, 0, 0, 0, 1, 0], "triangles": [0, 1, 2]}
NAMES = {
    srv.AddObjects: "add_objects",
    srv.MoveObject: "move_object",
    srv.RemoveObjects: "remove_objects",
    srv.AttachObject: "attach_object",
    srv.DetachObject: "detach_object",
    srv.GetScene: "get_scene",
}


def thing(name="thing", kind="sphere", **fields):
    floats = {"size", "normal", "points", "vertices", "scale", "position", "orientation"}
    fields = {key: np.array(value, float).tolist() if key in floats else value for key, value in fields.items()}
    return SceneObject(name=name, type=kind, **fields)


class Services(Client):
    def __init__(self, ros):
        super().__init__(ros)
        self.clients = {kind: self.node.create_client(kind, f"tempopt/{name}") for kind, name in NAMES.items()}

    def call(self, kind, **fields):
        self.wait(self.clients[kind].service_is_ready)
        return self.result(self.clients[kind].call_async(kind.Request(**fields)))

    def add(self, *objects, **fields):
        return self.call(srv.AddObjects, objects=objects, **fields)

    def objects(self):
        return self.call(srv.GetScene).objects


@pytest.fixture(scope="module")
def running():
    with Processes() as ros:
        ros.start("planner_node", urdf="demo", use_action=False, **UNHURRIED)
        ros.start("simulator_node", urdf="demo")
        client = Services(ros)
        client.wait_until_ready()
        yield client


@pytest.fixture
def client(running):
    assert running.call(srv.RemoveObjects, all=True).code == "ok"
    assert running.move(goal=joints(DEMO.home), **FULL).success
    return running


def test_an_obstacle_blocks_a_goal_until_it_is_moved_or_removed(client):
    goal, place = joints(DEMO.home + PAN), DEMO.pose(DEMO.home + PAN)[:3, 3].tolist()
    assert client.add(thing("crate", "box", size=[0.1] * 3, position=place)).success
    refusal = client.plan(goal=goal)
    assert refusal.code == "goal_in_collision" and "crate" in refusal.message
    assert (
        client.call(srv.MoveObject, name="crate", position=[2.0, 0.0, 0.0]).success and client.plan(goal=goal).success
    )
    assert client.call(srv.MoveObject, name="crate", position=place).success and not client.plan(goal=goal).success
    assert not client.call(srv.RemoveObjects, names=["crate", "typo"]).success and len(client.objects()) == 1
    assert client.call(srv.RemoveObjects, names=["crate"]).success and client.plan(goal=goal).success


def test_what_is_read_can_be_written_back(client, tmp_path):
    (tmp_path / "pièce.obj").write_text("v 0 0 0\nv 1000 0 0\nv 0 1000 0\nf 1 2 3\n")
    assert client.add(
        thing("cup", "cylinder", radius=0.02, height=0.05, link="tool", touch=["desk"], mass=0.2),
        thing("desk", "box", size=[1, 2, 3], position=[3, 0, 0], orientation=[0, 0, 1, 0]),
        thing("desk", radius=0.1, position=[3, 1, 0]),
        thing("wall", "plane", normal=[2, 0, 0], position=[-2, 0, 0]),
        thing("sheet", "mesh", **TRIANGLE, position=[0, 0, 2]),
        thing("loaded", "mesh", file=str(tmp_path / "pièce.obj"), scale=[0.001], position=[0, 0, 3]),
        thing("scan", "point_cloud", points=[2, 2, 2, 2, 2, 3], frame="link1"),
        thing("marker", "cone", radius=0.1, height=0.4, position=[0, 3, 0]),
    ).success
    read = client.objects()
    named = {entry.name: entry for entry in read}
    assert len(read) == 8 and (named["cup"].link, named["cup"].touch, named["cup"].mass) == ("tool", ["desk"], 0.2)
    np.testing.assert_allclose([named["desk"].position, named["scan"].position], [[3, 1, 0], [0, 0, 0.15]], atol=1e-9)
    assert max(named["loaded"].vertices) == pytest.approx(1)
    rim = np.reshape(named["marker"].vertices, (-1, 3))[:-2]
    assert np.linalg.norm((rim + np.roll(rim, 1, 0))[:, :2] / 2, axis=1) == pytest.approx(0.1)  # it encloses the cone

    assert client.add(thing("extra", radius=0.1, position=[5, 0, 0])).success
    assert client.add(*read, replace_all=True).success
    for before, after in zip(read, client.objects(), strict=True):
        assert (before.name, before.type, before.vertices) == (after.name, after.type, after.vertices)
        np.testing.assert_allclose(before.position, after.position, atol=1e-9)


@pytest.mark.parametrize(
    ("bad", "word"),
    [
        (thing(kind="bocks"), "box"),
        (thing(kind="box"), "size"),
        (thing(kind="compound"), "its parts follow"),
        (thing(kind="box", size=[1, 1]), "3 numbers"),
        (thing(kind="box", size=[1, 0, 1]), "above 0"),
        (thing(kind="box", size=[1, 1, 1], radius=1.0), "radius"),
        (thing(kind="cone", radius=-1.0, height=1.0), "above 0"),
        (thing(radius=np.nan), "finite"),
        (thing(radius=0.1, orientation=[0, 0, 0, 0]), "zero quaternion"),
        (thing(radius=0.1, frame="nowhere"), "nowhere"),
        (thing(radius=0.1, link="tol"), "tool"),
        (thing(radius=0.1, touch=["hand"]), "link"),
        (thing("", radius=0.1), "name"),
        (thing("good", radius=0.1, link="tool"), "same"),
        (thing(kind="point_cloud", points=[1, 2, 3, 4]), "threes"),
        (thing(kind="mesh", **TRIANGLE | {"triangles": [0, 1, 3]}), "vertex numbers"),
        (thing(kind="mesh", file="no such.stl"), "no such.stl"),
    ],
)
def test_a_malformed_shape_is_refused_and_changes_nothing(running, bad, word):
    assert running.add(thing("old", radius=0.1, position=[2, 0, 0]), replace_all=True).success
    before = running.objects()
    answer = running.add(thing("good", radius=0.1, position=[3, 0, 0]), bad, replace_all=True)
    assert not answer.success and answer.code != "internal_error" and word in answer.message
    assert running.objects() == before


def test_an_attached_object_travels_with_the_arm(client):
    assert client.add(thing(radius=0.02, position=DEMO.pose(DEMO.home)[:3, 3])).success
    assert not client.call(srv.DetachObject, name="thing").success
    assert client.call(srv.AttachObject, name="thing").success and client.objects()[0].link == "tool"
    assert client.move(goal=joints(DEMO.home + 0.5 * PAN), **FULL).success
    assert client.call(srv.DetachObject, name="thing").success
    np.testing.assert_allclose(client.objects()[0].position, DEMO.pose(DEMO.home + 0.5 * PAN)[:3, 3], atol=1e-3)


def test_an_obstacle_across_the_path_brakes_the_arm(client):
    motion = client.begin(until=0.2, goal=joints(DEMO.home + 2.8 * PAN), velocity_scale=0.05)
    assert client.add(thing(radius=0.05, position=DEMO.pose(DEMO.home + 2.4 * PAN)[:3, 3])).success
    assert client.result(motion.ended).result.code == "collision" and client.posture()[0] < 2


def services_of(scene):
    """With no node and no arm."""
    commander = MagicMock(clock=SceneClock(lambda: 0))
    return SceneServices(
        MagicMock(), scene, TrackedObjects(scene, commander.clock, None), MagicMock(), commander, None, None
    )


@pytest.mark.parametrize(("megabytes", "pauses"), [(0, 0), (2, 1)])
def test_the_arm_pauses_before_a_large_file_is_read(monkeypatch, tmp_path, megabytes, pauses):
    monkeypatch.setattr("tempopt_ros.ros.scene_services.pause_arm", pause := MagicMock())
    (file := tmp_path / "damaged.stl").write_bytes(bytes(100 + (megabytes << 20)))
    services = services_of(Planner(DEMO).scene)
    objects = [thing(kind="mesh", file=name) for name in (str(file), "~nobody here/a.stl", "missing.stl")]
    with pytest.raises(PlanningError, match="cannot read the mesh"):
        services._add_objects(srv.AddObjects.Request(objects=objects), None)
    assert pause.call_count == pauses


def test_a_move_pauses_for_a_large_request_and_then_arrives(client):
    """The request is refused as soon as it is read, so nothing but its size is a reason to brake."""
    sent = client.listen(JointTrajectory, "joint_trajectory_controller/joint_trajectory")
    large = thing(kind="no such type")
    large.points = array("d", bytes(64 << 20))
    motion = client.begin(until=0.2, goal=joints(DEMO.home + 2.8 * PAN), velocity_scale=0.2)
    assert "no such type" in client.add(large).message
    assert client.result(motion.ended).result.success
    client.wait(lambda: len(sent) > 2)
    *_, braked, resumed = (message.points[-1].positions[0] for message in sent)
    assert braked < 2.7 and resumed == pytest.approx(DEMO.home[0] + 2.8)


def test_an_object_that_was_refused_on_a_topic_is_named_until_it_is_added_or_removed():
    scene = Planner(DEMO).scene
    services = services_of(scene)
    scene.add("old", Sphere(0.1))
    for name, part in ("old", Part.WORLD), ("held", Part.ATTACHED), ("<octomap>", Part.SETTINGS):
        scene.mark_unreadable(name, Omission("why", part))

    with pytest.raises(PlanningError, match="add it again"):
        services._move(srv.MoveObject.Request(name="old", position=[1.0, 0.0, 0.0]), None)
    with pytest.raises(PlanningError, match="add it again"):
        services._attach(srv.AttachObject.Request(name="old"), None)
    services._read(None, read := srv.GetScene.Response())
    assert len(read.objects) == 1 and "'old', 'held', '<octomap>'" in services._summary()
    services._add(srv.AddObjects.Request(replace_all=True), {})
    assert list(scene.unreadable) == ["held", "<octomap>"]
    services._add(srv.AddObjects.Request(), {"held": [(thing("held", link="hand"), Sphere(0.01))]})
    services._remove(srv.RemoveObjects.Request(names=["<octomap>"]), None)
    assert scene.world() and "refused" not in services._summary()
