"""How the planner's node finds its robot and its state, and what it says meanwhile."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from nodes import FIRST_COMPILE, UNHURRIED, Client, joints

# isort: split
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from trajectory_msgs.msg import JointTrajectory

from tempopt_ros.robot.robot import DEMO, Robot
from tempopt_ros.ros import parameters
from tempopt_ros.ros.processes import Processes
from tempopt_ros.ros.running import LATCHED

ROOT = Path(__file__).parents[1]


def test_a_node_without_files_takes_the_description_topics_and_states_in_simulated_time(tmp_path):
    robot, log = Robot.demo(), tmp_path / "log"
    with log.open("w") as output, Processes(output) as ros:
        planner = ros.start("planner_node", joint_states_topic="arm/states", state_timeout=2, velocity_scal=0.1)
        client = Client(ros)
        assert "robot_description" in client.wait_for_state("waiting").message
        client.wait(client.goal_pose.get_subscription_count)
        assert client.answer(client.goal_pose, PoseStamped()).code == "not_ready"

        urdf = client.node.create_publisher(String, "robot_description", LATCHED)
        srdf = client.node.create_publisher(String, "robot_description_semantic", LATCHED)
        urdf.publish(String(data="<robot"))
        client.wait(lambda: "XML" in client.statuses[-1].message)
        srdf.publish(String(data=(DEMO / "arm.srdf").read_text()))
        urdf.publish(String(data=robot.urdf))
        client.wait_for_state("ready")
        assert "compiling" in [status.state for status in client.statuses]
        goal = joints(robot.home + 0.1)
        assert client.plan(goal=goal).code == "stale_state"

        state = JointState(name=robot.joint_names[::-1], position=robot.home[::-1].tolist())
        state.header.stamp.sec = 250
        states = client.node.create_publisher(JointState, "arm/states", 10)
        timer = client.node.create_timer(0.01, lambda: states.publish(state))
        client.wait(lambda: client.plan(goal=goal).success)
        client.wait(lambda: client.mover.server_is_ready() and client.move(goal=goal).code == "no_controller")

        timer.cancel()
        client.wait(lambda: client.plan(goal=goal).code == "stale_state")
        sent = client.record(JointTrajectory, "joint_trajectory_controller/joint_trajectory")
        assert client.move(goal=goal).code == "stale_state" and not sent

        urdf.publish(String(data=robot.urdf + " "))
        client.wait(lambda: "restart" in client.plan(goal=goal).message)
        assert ros.stop(planner) == 0
    assert "use_sim_time" in log.read_text() and "did you mean 'velocity_scale'" in log.read_text()


@pytest.mark.parametrize(
    ("given", "word"),
    [({"urdf": "no such.urdf"}, "no such.urdf"), ({"urdf": "demo", "velocity_scale": 2}, "velocity_scale")],
)
def test_a_node_that_cannot_start_says_why(tmp_path, given, word):
    log = tmp_path / "log"
    with log.open("w") as output, Processes(output) as ros:
        assert ros.start("planner_node", **given).wait(FIRST_COMPILE) == 1
    assert word in log.read_text() and "Traceback" not in log.read_text()


def test_an_interrupt_during_the_first_compile_exits_cleanly(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with Processes(subprocess.DEVNULL) as ros:
        planner = ros.start("planner_node", urdf="demo")
        Client(ros).wait_for_state("compiling")
        assert ros.stop(planner) == 0


@pytest.mark.parametrize(
    ("config", "folder", "urdf", "start", "scale"),
    [
        ("ur", "ur5e", "ur_description/urdf/ur5e.urdf", [0, -1.571, 1.571, -1.571, -1.571, 0.0], 0.25),
        ("fr3", "fr3", "franka_description/robots/fr3/fr3.urdf", [0, -0.785, 0, -2.356, 0, 1.571, 0.785], 0.25),
        ("gen3", "kinova_gen3", "kortex_description/robots/gen3_7dof_2f85.urdf", [7, 0.26, 3.14, -2.27, 0, 1, 1], 0.1),
    ],
)
def test_the_ready_settings_move_the_vendors_arms(shared, tmp_path, config, folder, urdf, start, scale):
    folder, start = shared / "robots" / folder, np.array(start)
    (tmp_path / "tempopt_ros").symlink_to(ROOT)
    settings = {"config": ROOT / "config" / f"{config}.yaml", "urdf": folder / urdf, "package_dirs": [folder, tmp_path]}
    with Processes() as ros:
        ros.start("planner_node", **settings, **UNHURRIED)
        ros.start("simulator_node", **settings, start=start)
        client = Client(ros)
        client.wait_until_ready()
        assert f"velocity_scale {scale}" in client.statuses[-1].message
        result = client.move(goal=joints(start + 0.03))
        assert result.success, result.message
        np.testing.assert_allclose(client.posture()[: len(start)], start + 0.03, atol=1e-3)


def test_the_reference_page_is_current():
    assert (ROOT / "docs" / "parameters.md").read_text() == parameters.reference() + "\n"
