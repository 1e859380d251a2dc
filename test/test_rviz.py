"""The node as RViz sees it through the bundled configuration."""

from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import yaml
from arms import PAN
from nodes import UNHURRIED, Client, joints

# isort: split
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rviz_client import Display, Interaction, assert_drawable, matrix
from scipy.spatial.transform import Rotation
from tempopt_interfaces.msg import SceneObject
from tempopt_interfaces.srv import AddObjects, RemoveObjects
from trajectory_msgs.msg import JointTrajectory
from visualization_msgs.msg import InteractiveMarkerControl as Control
from visualization_msgs.msg import InteractiveMarkerFeedback as Feedback
from visualization_msgs.msg import MarkerArray

from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import xyz, xyzw
from tempopt_ros.ros.demo import SCENE
from tempopt_ros.ros.lanes import Lane
from tempopt_ros.ros.processes import Processes
from tempopt_ros.ros.rviz.goal_marker import GoalMarker

DEMO = Robot.demo()
CONFIG = yaml.safe_load((Path(__file__).parents[1] / "config/tempopt.rviz").read_text())["Visualization Manager"]
DISPLAYS = {display["Name"]: display for display in CONFIG["Displays"]}


@pytest.fixture(scope="module")
def client():
    with Processes() as ros:
        ros.start(
            "planner_node",
            urdf="demo",
            use_action=False,
            scene=SCENE,
            velocity_scale=1.0,
            acceleration_scale=1.0,
            **UNHURRIED,
        )
        ros.start("simulator_node", urdf="demo")
        client = Client(ros)
        client.wait_until_ready()
        client.sent = client.listen(JointTrajectory, "joint_trajectory_controller/joint_trajectory")
        yield client


@pytest.fixture
def display(client):
    """Opens one of the configuration's displays."""
    subscriptions = []

    def opened(name):
        topic, shown = DISPLAYS[name]["Topic"], Display(DEMO.links)
        durability, reliability = (topic[f"{kind} Policy"].upper() for kind in ("Durability", "Reliability"))
        policies = {"durability": DurabilityPolicy[durability.replace(" ", "_")], "depth": topic["Depth"]}
        qos = QoSProfile(reliability=ReliabilityPolicy[reliability], **policies)
        subscriptions.append(client.node.create_subscription(MarkerArray, topic["Value"], shown.take, qos))
        client.be_found()
        return shown

    yield opened
    for subscription in subscriptions:
        client.node.destroy_subscription(subscription)


@pytest.fixture
def handle(client):
    assert client.move(goal=joints(DEMO.home)).success
    handle = Interaction(client, DISPLAYS["Goal"]["Interactive Markers Namespace"])
    handle.choose("Clear via points")
    handle.choose("Return to the tool")
    client.sent.clear()
    return handle


def test_the_configuration_has_what_rviz_needs():
    assert CONFIG["Global Options"]["Fixed Frame"] == "tempopt" and not DISPLAYS["Goal"]["Show Descriptions"]
    assert all(each["Class"].startswith("rviz_default_plugins/") and each["Enabled"] for each in DISPLAYS.values())
    assert CONFIG["Tools"][0]["Class"] == "rviz_default_plugins/Interact"
    assert not any("SetGoal" in tool["Class"] for tool in CONFIG["Tools"])
    view, robot = CONFIG["Views"]["Current"], DISPLAYS["Robot"]
    assert view["Class"] == "rviz_default_plugins/Orbit" and view.keys() >= {"Distance", "Focal Point", "Pitch", "Yaw"}
    assert robot["Description Source"] == "Topic" and robot["Description Topic"]["Value"] == "robot_description"
    assert 0.3 < robot["Alpha"] < 0.8
    assert robot["Description Topic"]["Durability Policy"] == "Transient Local"


def test_a_late_display_gets_the_scene_and_the_last_plan_and_nothing_is_left_behind(client, display):
    plan = client.plan(via=[joints(DEMO.home - 0.3 * PAN), joints(DEMO.home - 0.6 * PAN)], goal=joints(DEMO.home - PAN))
    first = display("Plan and scene")
    client.wait(lambda: len(first["labels"]) == 3 and len(first["obstacles"]) == 12 and first["floor"])
    assert first["labels"][1].text == f"via 2: {plan.via_times[1]:.2f} s"

    plan = client.plan(goal=joints(DEMO.home - PAN))
    held = SceneObject(name="part", type="sphere", radius=0.01, link="tool")
    assert client.result(client.send(AddObjects, "tempopt/add_objects", objects=[held])).success
    client.wait(lambda: len(first["labels"]) == 1 and len(first["attached"]) == 1 and len(first["obstacles"]) == 11)
    second = display("Plan and scene")
    client.wait(lambda: second.markers == first.markers)
    assert client.result(client.send(RemoveObjects, "tempopt/remove_objects", names=["part"])).success
    client.wait(lambda: not first["attached"])
    count = first.arrays
    assert not client.ros.wait(lambda: first.arrays > count, 0.5)


def test_the_preview_plays_the_plan_and_then_falls_silent(client, display):
    shown, angles = display("Preview"), set()
    assert client.plan(goal=joints(DEMO.home - 0.2 * PAN)).success
    client.wait(lambda: shown.markers)

    def ended():
        if not shown.markers:
            return True
        fingers = np.mean([xyz(marker.pose.position) for marker in shown["preview"][-2:]], axis=0)
        angles.add(round(np.arctan2(fingers[1], fingers[0]), 3))
        return False

    client.wait(ended)
    assert len(angles) > 2 and min(angles) == -0.2 and max(angles) <= 0
    count = shown.arrays
    assert not client.ros.wait(lambda: shown.arrays > count, 0.3)


def test_a_task_is_drawn_with_its_events_and_previewed_with_its_object(client, display):
    cube = SceneObject(name="cube", type="box", size=[0.03, 0.03, 0.03], position=[0.4, -0.2, 0.3])
    assert client.result(client.send(AddObjects, "tempopt/add_objects", objects=[cube])).success
    task = """goal:
      - {pick: cube, grasps: {position: [0.4, -0.2, 0.3], orientation: [0, 1, 0, 0]}, dwell: 0.3}
      - {place: cube, poses: {position: [0.4, -0.4, 0.3], orientation: [0, 0, 0, 1]}}"""
    shown, preview, places = display("Plan and scene"), display("Preview"), []
    assert client.plan(task=task).success
    client.wait(lambda: preview.markers)

    def ended():
        places.extend(xyz(marker.pose.position) for marker in preview["preview"][-1:])
        return not preview.markers

    client.wait(ended)
    _, y, z = np.transpose(places)
    assert (y.max(), y.min(), z.min()) == pytest.approx((-0.2, -0.4, 0.3), abs=0.01) and z.max() > 0.35
    client.wait(lambda: {"grip cube", "release cube"} <= {label.text.partition(":")[0] for label in shown["labels"]})
    assert xyz(shown["ghosts"][-1].pose.position) == pytest.approx((0.4, -0.4, 0.3), abs=1e-3)
    assert client.result(client.send(RemoveObjects, "tempopt/remove_objects", names=["cube"])).success


def test_the_goal_starts_at_the_tool_and_moves_in_six_directions(handle):
    (goal,) = handle.markers.values()
    np.testing.assert_allclose(matrix(goal.pose), DEMO.pose(DEMO.home), atol=1e-3)
    assert (goal.header.frame_id, goal.header.stamp.sec, goal.header.stamp.nanosec) == (DEMO.root, 0, 0)
    assert len({control.name for control in goal.controls}) == len(goal.controls)
    for mode in (Control.MOVE_AXIS, Control.ROTATE_AXIS):
        turns = [xyzw(control.orientation) for control in goal.controls if control.interaction_mode == mode]
        np.testing.assert_allclose(Rotation.from_quat(turns).apply([1, 0, 0]), np.eye(3), atol=1e-9)
    for control in goal.controls:
        for marker in control.markers:
            assert_drawable(marker)


def test_dragging_only_plans_and_execute_runs_that_plan_through_the_via_point(client, handle):
    handle.drag([0.35, -0.3, 0.5])
    handle.choose("Add via point")
    assert set(handle.markers) == {"goal", "via 1"}
    handle.drag([0.4, -0.1, 0.35])
    planned = handle.label(" s")
    assert not client.sent

    handle.choose("Execute")
    assert handle.label("arrived") == f"arrived after {planned}" and set(handle.markers) == {"goal"}
    np.testing.assert_allclose(DEMO.pose(client.posture())[:3, 3], [0.4, -0.1, 0.35], atol=1e-3)
    path = np.array([DEMO.pose(point.positions)[:3, 3] for point in client.sent[0].points])
    assert np.linalg.norm(path - [0.35, -0.3, 0.5], axis=1).min() < 1e-3


def test_a_refusal_is_shown_and_the_feedbacks_frame_is_read(client, handle):
    handle.drag([3.0, 0.0, 0.5])
    handle.choose("Execute")
    client.wait(lambda: client.statuses[-1].code == "unreachable")
    handle.label(client.statuses[-1].message[:20])
    assert handle.markers["goal"].controls[0].markers[0].color.g < 0.5
    handle.drag([0.4, 0.0, 0.4], frame="nowhere")
    handle.label("nowhere")
    handle.drag([0.4, -0.1, 0.3], frame="link1")
    assert handle.markers["goal"].pose.position.z == pytest.approx(0.45) and not client.sent


def test_a_refusal_is_large_and_red_and_takes_the_old_path_away(client, handle, display):
    shown = display("Plan and scene")
    handle.drag([0.4, -0.1, 0.35])
    client.wait(lambda: shown["path"] and shown["ghosts"])
    handle.drag([3.0, 0.0, 0.5])
    client.wait(lambda: not (shown["path"] or shown["ghosts"] or shown["labels"]))
    goal = handle.markers["goal"]
    (caption,) = (marker for control in goal.controls for marker in control.markers if marker.text)
    assert caption.text.split()[:4] == goal.description.split()[:4] and shown["obstacles"]
    assert caption.scale.z >= 0.05 and caption.color.r > 2 * caption.color.g


def test_stop_brakes_whatever_the_pose(client, handle):
    motion = client.begin(until=0.2, goal=joints(DEMO.home - 2 * PAN), velocity_scale=0.05)
    handle.markers["goal"].pose.position.x = np.nan
    handle.choose("Stop")
    assert client.result(motion.ended).result.code == "stopped"


def test_stop_is_served_while_the_main_lane_is_held_up():
    with Processes() as ros:
        node, gateway = ros.client(), MagicMock()
        ros.executor.remove_node(node)  # so nothing serves what is on no lane
        gateway.urgent = Lane(node)
        GoalMarker(node, DEMO, gateway, MagicMock(), MagicMock(), MagicMock())
        rviz = node.create_publisher(Feedback, "~/goal_marker/feedback", 10)
        execute, stop = 2, 6
        for event, entry in (Feedback.MENU_SELECT, execute), (Feedback.MOUSE_UP, stop), (Feedback.MENU_SELECT, stop):
            rviz.publish(Feedback(marker_name="goal", event_type=event, menu_entry_id=entry))
        assert rviz.wait_for_all_acked()
        gateway.urgent.after_backlog(served := MagicMock())
        while not served.called:
            gateway.urgent.serve_next()
        assert gateway.stop.call_count == 1 and not gateway.move.called
