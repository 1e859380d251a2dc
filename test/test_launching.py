"""What the launch files start, and that a simulation stays apart from a real arm."""

import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

import rclpy
from sensor_msgs.msg import JointState

from tempopt_ros.execution.tracking_options import TrackingOptions
from tempopt_ros.ros import isolation
from tempopt_ros.ros.launching import SWITCHES, TEXTS, processes
from tempopt_ros.ros.processes import Processes

ROOT = Path(__file__).parents[1]
# Its last section would win over parameters that are given later for the node of the first.
CONFIG = """
/cell/tempopt:
  ros__parameters: {controller: /cell/arm, tip: "007"}
/**:
  ros__parameters: {controller: /cell/arm}
cell:
  tempopt:
    ros__parameters:
      timeout: 1e1
tempopt:
  ros__parameters: {clearance: 0.01}
/*/tempopt:
  ros__parameters: {controller: /cell/arm, joint_states_topic: /real/joint_states, velocity_scale: 1.0}
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def ros():
    with Processes() as ros:
        ros.client("driver")
        yield ros


def started(**given):
    found = processes(dict.fromkeys(TEXTS, "") | dict.fromkeys(SWITCHES, "false") | given, ROOT)
    return {process.executable: process for process in found}


def node_for(ros, process, folder):
    """A node in /cell with the arguments that launch_ros gives the process."""
    values = folder / "values.yaml"
    values.write_text(yaml.dump({f"/cell/{process.name}": {"ros__parameters": dict(process.parameters)}}))
    arguments = ["--ros-args"]
    for file in filter(None, (process.config, values)):
        arguments += ["--params-file", str(file)]
    for name, new in process.remappings.items():
        arguments += ["-r", f"{name}:={new}"]
    options = {"cli_args": arguments, "automatically_declare_parameters_from_overrides": True}
    return rclpy.create_node(process.name or "rviz", namespace="cell", context=ros.executor.context, **options)


@pytest.mark.parametrize("given", [{"config": "ur"}, {"config": CONFIG}, {"controller": "/cell/arm"}])
def test_a_simulation_is_wired_to_names_that_no_driver_has(ros, tmp_path, given):
    if given.get("config") == CONFIG:
        (tmp_path / "mine.yaml").write_text(CONFIG)
        given = {"config": str(tmp_path / "mine.yaml")}
    found = started(simulate="true", rviz="true", urdf="demo", namespace="cell", joint_states_topic="/real", **given)
    assert found.keys() == {"planner_node", "simulator_node", "robot_state_publisher", "rviz2"}
    for name, process in found.items():
        node = node_for(ros, process, tmp_path)
        for topic in "/tf", "/tf_static", "robot_description", "robot_description_semantic":
            assert node.resolve_topic_name(topic).startswith("/cell/simulator/")
        if process.package == "tempopt_ros":
            wiring = [node.get_parameter(each).value for each in ("controller", "joint_states_topic")]
            assert list(map(node.resolve_topic_name, wiring)) == ["/cell/simulator/controller", "/cell/joint_states"]
            assert process.essential, name
        node.destroy_node()
    assert "demo_arm" in found["robot_state_publisher"].parameters["robot_description"]


def test_a_simulation_reaches_no_real_gripper():
    for given, wired in (("", ""), ("/robotiq/gripper_cmd", "simulator/gripper_cmd")):
        found = started(simulate="true", urdf="demo", gripper=given)
        assert [process.parameters["gripper"] for process in found.values()] == [wired] * 2


def test_a_simulation_has_a_stand_in_for_each_controller_and_gripper(ros, tmp_path):
    (tmp_path / "mine.yaml").write_text("/**:\n  ros__parameters: {controllers: [/left, /right], grippers: [/a, /b]}")
    stand_ins = ["simulator/controller_1", "simulator/controller_2"]
    for given in {"config": str(tmp_path / "mine.yaml")}, {"controllers": "/left,/right"}:
        for process in started(simulate="true", urdf="demo", **given).values():
            node = node_for(ros, process, tmp_path)
            assert node.get_parameter("controllers").value == stand_ins and not node.has_parameter("grippers")
            node.destroy_node()
    assert isolation.is_simulated(stand_ins)
    grippers = started(simulate="true", urdf="demo", grippers="/a,/b")["planner_node"].parameters["grippers"]
    assert grippers == ["simulator/gripper_cmd_1", "simulator/gripper_cmd_2"]


def test_arguments_override_every_section_of_a_config_and_leave_the_rest_as_it_is(ros, tmp_path):
    (tmp_path / "mine.yaml").write_text(CONFIG)
    (process,) = started(config=str(tmp_path / "mine.yaml"), velocity_scale="0.1", limits="a.yaml, 1").values()
    node = node_for(ros, process, tmp_path)
    expected = {"velocity_scale": 0.1, "controller": "/cell/arm", "tip": "007", "timeout": 10.0}
    assert {name: node.get_parameter(name).value for name in expected} == expected
    assert process.parameters["limits"] == ["a.yaml", "1"] and not process.remappings
    node.destroy_node()


def test_a_vendors_xacro_is_expanded_for_the_state_publisher(tmp_path):
    xacro = '<robot xmlns:xacro="http://www.ros.org/wiki/xacro" name="r"><link name="$(arg side)_base"/></robot>'
    (tmp_path / "arm.xacro").write_text(xacro)
    found = started(simulate="true", state_publisher="true", urdf=str(tmp_path / "arm.xacro"), xacro_args="side:=left")
    assert '"left_base"' in found["robot_state_publisher"].parameters["robot_description"]


@pytest.mark.parametrize(("config", "joints"), [("ur", 6), ("fr3", 7), ("gen3", 7), ("gazebo", 3)])
def test_each_ready_config_says_how_its_arm_tracks(config, joints):
    values = yaml.safe_load(started(config=config)["planner_node"].config.read_text())["/**"]["ros__parameters"]
    options = TrackingOptions(**{name: values[name] for name in values.keys() & TrackingOptions.declared()})
    options.check_joints(["joint"] * joints)
    assert options != TrackingOptions()


def test_a_lag_is_one_number_or_a_list():
    assert started(lag="0.03")["planner_node"].parameters["lag"] == 0.03
    assert started(lag="[0.03, 0]")["planner_node"].parameters["lag"] == [0.03, 0.0]


def test_a_config_that_does_not_exist_is_refused():
    with pytest.raises(FileNotFoundError, match="ur5"):
        started(config="ur5")


@pytest.mark.parametrize(
    ("given", "frame"), [({}, "tempopt"), ({"namespace": "/left"}, "left/tempopt"), ({"fixed_frame": "map"}, "map")]
)
def test_rviz_is_fixed_to_the_planners_own_frame_whatever_the_robot(given, frame):
    found = started(config="fr3", rviz="true", **given)
    assert found["rviz2"].arguments[-2:] == ("-f", frame) and found.keys() == {"planner_node", "rviz2"}


@pytest.mark.parametrize(("topic", "others"), [("/cell/joint_states", 1), ("/cell/tempopt/status", 2)])
def test_a_launched_simulator_listens_first_and_leaves_when_another_arm_has_its_names(ros, topic, others):
    node, driver = ros.client("simulator", "cell"), ros.client("real")
    node.exit_code, watch = None, isolation.DriverWatch(node, [isolation.CONTROLLER])
    node.create_publisher(JointState, "joint_states", 1)
    driver.create_publisher(JointState, "/elsewhere/joint_states", 1)
    for _ in range(others - 1):
        driver.create_publisher(JointState, topic, 1)
    assert not watch.alone()
    assert ros.wait(watch.alone, 30) and node.exit_code is None
    driver.create_publisher(JointState, topic, 1)
    assert ros.wait(lambda: not watch.alone(), 30) and node.exit_code == 1


def test_a_simulator_that_is_launched_beside_a_driver_exits_without_a_joint_state():
    with Processes(subprocess.DEVNULL) as ros:
        driver, states = ros.client("driver"), []
        driver.create_publisher(JointState, "joint_states", 1)
        driver.create_subscription(JointState, "joint_states", lambda state: states.append(state), 10)
        simulator = ros.start("simulator_node", urdf="demo", **isolation.WIRING)
        assert ros.wait(simulator.poll, 120) == 1 and not states
