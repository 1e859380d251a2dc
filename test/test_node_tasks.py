"""Tasks across processes. The gripper's action needs control_msgs; without one, the simulator obeys ~/events."""

import json
from contextlib import contextmanager
from importlib.resources import files

import numpy as np
import pytest
from nodes import FULL, UNHURRIED, Client, joints
from rclpy.action import ActionClient
from rig import assert_within_limits
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger
from tempopt_interfaces.action import Execute
from tempopt_interfaces.msg import SceneObject, TaskEvent
from tempopt_interfaces.srv import AddObjects, GetScene

from tempopt_ros import Robot
from tempopt_ros.ros import conversions, gripper
from tempopt_ros.ros.processes import Processes

DEMO = Robot.demo()
SOURCE, SLOT = [0.5, -0.25, 0.1], [0.45, 0.3, 0.1]
PICK = {"pick": "cube", "grasps": [{"position": SOURCE, "orientation": [0, 1, 0, 0]}], "joints": {"jaw": 0.0}}
PLACE = {"place": "cube", "poses": [{"position": SLOT, "orientation": [0, 0, 0, 1]}], "joints": {"jaw": 0.03}}
CYCLE = [PICK, PLACE, {"positions": DEMO.home.tolist()}]
JAW = """<link name="jaw"/><joint name="jaw" type="prismatic"><parent link="hand"/><child link="jaw"/>
  <limit lower="0" upper="0.04" velocity="1" effort="50"/></joint></robot>"""


class Cell(Client):
    def __init__(self, ros):
        super().__init__(ros)
        self.events, self.states = self.record(TaskEvent, "tempopt/events"), self.record(JointState, "joint_states")
        self.wait_until_ready()
        cube = SceneObject(name="cube", type="box", size=[0.03] * 3, position=SOURCE)
        assert self.result(self.send(AddObjects, "tempopt/add_objects", objects=[cube])).success

    def task(self, steps, **fields):
        return self.begin(task=json.dumps({"goal": steps}), **fields)

    def end(self, handle):
        return self.result(handle.ended).result

    def press(self, button):
        return self.result(self.send(Trigger, f"tempopt/{button}"))

    def cube_is(self, where):
        (cube,) = self.result(self.send(GetScene, "tempopt/get_scene")).objects
        return bool(cube.link) if where == "held" else not cube.link and np.allclose(cube.position, where, atol=1e-3)

    def jaw(self):
        state = self.next(JointState, "joint_states")
        return dict(zip(state.name, state.position, strict=True)).get("jaw")


@contextmanager
def cell_with(folder, kind=None):
    urdf = folder / "arm.urdf"
    urdf.write_text((files("tempopt_ros") / "robot/demo/arm.urdf").read_text().replace("</robot>", JAW))
    robot = {"urdf": urdf, "tip": "tool", "srdf": files("tempopt_ros") / "robot/demo/arm.srdf"}
    robot["limits"] = [files("tempopt_ros") / "robot/demo/joint_limits.yaml"]
    served = {"gripper": "hand/gripper_cmd", "parallel_gripper": kind == gripper.PARALLEL} if kind else {}
    with Processes() as ros:
        ros.start("planner_node", **robot, **FULL, **UNHURRIED, **({"gripper": "hand"} if kind else {}))
        ros.start("simulator_node", **robot, **served, start=DEMO.home)
        yield Cell(ros)


def interrupt_a_cycle(cell):
    """A pause and an override, then a stop with the cube in hand, and the rest as a queue."""
    handle = cell.task(CYCLE, velocity_scale=0.2)
    cell.wait(lambda: cell.feedback and cell.feedback[-1].time > 0.2)
    assert cell.press("pause").success
    paused = cell.rest()
    cell.ros.wait(lambda: False, 0.3)
    assert np.abs(cell.posture() - paused).max() < 1e-6 and cell.cube_is(SOURCE) and not handle.ended.done()
    assert cell.set("tempopt", "speed_override", 0.5).successful and cell.press("resume").success
    cell.wait(lambda: cell.cube_is("held"))
    assert cell.set("tempopt", "speed_override", 1.0).successful and cell.stop().success
    result = cell.end(handle)
    assert (result.code, result.actions_done) == ("stopped", 1) and cell.cube_is("held")

    first, second = cell.task([PLACE, {"event": "door", "wait": True}]), cell.task(CYCLE[2:], queue=True)
    cell.wait(lambda: cell.events and cell.events[-1].action.name == "door")
    cell.wait(lambda: cell.jaw() == pytest.approx(0.03))
    assert cell.cube_is(SLOT) and not first.ended.done()
    assert cell.press("resume").success and cell.end(first).success and cell.end(second).success
    assert not cell.press("resume").success
    assert_within_limits(cell.commands(), DEMO.limits)


def test_without_a_gripper_the_steps_are_announced(tmp_path):
    with cell_with(tmp_path) as cell:
        interrupt_a_cycle(cell)
        assert [event.action.kind for event in cell.events] == ["grip", "release", "event"]

        back = [PICK | {"grasps": [PICK["grasps"][0] | {"position": SLOT}]}, PLACE | {"poses": [{"position": SOURCE}]}]
        stored = conversions.planned_from(cell.plan(task=json.dumps({"goal": back})))
        runner = ActionClient(cell.node, Execute, "tempopt/execute")
        cell.wait(runner.server_is_ready)
        cell.be_found()

        def execute():
            handle = cell.result(runner.send_goal_async(conversions.execute_goal(stored)))
            return cell.result(handle.get_result_async()).result

        assert execute().actions_done == 2 and cell.cube_is(SOURCE)
        assert not execute().success and cell.cube_is(SOURCE)

        driver = cell.node.create_publisher(JointState, "joint_states", 10)
        cell.node.create_timer(0.05, lambda: driver.publish(JointState(name=["jaw"], position=[0.02])))
        cell.wait(lambda: len(cell.states[-1].name) == len(DEMO.home))
        assert cell.move(goal=joints(DEMO.home)).success


@pytest.mark.parametrize("kind", [gripper.SIMPLE, gripper.PARALLEL])
def test_with_a_gripper_the_arm_goes_on_only_when_it_succeeds(tmp_path, kind):
    if not hasattr(gripper.control_actions, kind):
        pytest.skip(f"needs control_msgs with {kind}, from a ROS install")
    with cell_with(tmp_path, kind) as cell:
        cell.set("tempopt", "grip_check", "stall")
        result = cell.end(cell.task(CYCLE))
        assert "without meeting" in result.message and cell.cube_is(SOURCE)

        cell.set("tempopt", "grip_check", "result")
        cell.set("simulator", "gripper_state", "faulty")
        result = cell.end(cell.task(CYCLE))
        assert (result.code, result.actions_done) == ("controller_failed", 0) and cell.cube_is(SOURCE)

        cell.set("simulator", "gripper_state", "working")
        cell.set("simulator", "gripper_time", 30.0)
        cell.set("tempopt", "gripper_timeout", 0.3)
        assert "gripper_timeout" in cell.end(cell.task(CYCLE)).message and cell.cube_is(SOURCE)

        cell.set("simulator", "gripper_time", 0.2)
        cell.set("tempopt", "gripper_timeout", 10.0)
        assert cell.move(goal=joints(DEMO.home)).success
        interrupt_a_cycle(cell)
