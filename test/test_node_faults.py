"""The planner's process beside a simulator that lags, halts and keeps simulated time."""

from array import array

import numpy as np
import pytest
from arms import PAN
from nodes import FULL, UNHURRIED, Client, joints
from rig import assert_within_limits

# isort: split
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import Point, Pose, PoseArray, PoseStamped, Quaternion
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import SceneObject
from tempopt_interfaces.srv import AddObjects, Plan, RemoveObjects
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from tempopt_ros import Robot
from tempopt_ros.ros.processes import Processes

DEMO = Robot.demo()


@pytest.fixture(scope="module")
def running():
    with Processes() as ros:
        ros.start("planner_node", urdf="demo", use_sim_time=True, **{**UNHURRIED, "state_timeout": 1.0})
        ros.start("simulator_node", urdf="demo", publish_clock=True, lag=0.03)
        client = Client(ros)
        client.holder = client.node.create_publisher(JointTrajectory, "joint_trajectory_controller/joint_trajectory", 1)
        client.wait_until_ready()
        client.stop()  # so that no later one waits for discovery
        yield client


@pytest.fixture
def client(running):
    running.wait(lambda: running.move(goal=joints(DEMO.home - PAN), **FULL).success)
    running.ros.wait(lambda: False, 0.1)
    running.cycles.clear()
    return running


def sweep(client):
    return client.begin(until=0.5, goal=joints(DEMO.home + 2.8 * PAN), velocity_scale=0.15)


def test_a_stop_while_the_clock_is_paused_brakes_a_lagging_arm_without_a_step(client):
    motion = sweep(client)
    client.set("simulator", "time", "paused")
    assert not client.ros.wait(motion.ended.done, 1.5)
    paused = client.commands()[-1, 0]
    assert client.stop().success
    client.set("simulator", "time", "running")
    assert client.result(motion.ended).result.code == "stopped"
    assert client.posture()[0] - paused < 0.2
    assert_within_limits(client.commands(), DEMO.limits)


def test_a_stop_after_someone_elses_hold_point_moves_nothing(client):
    motion = sweep(client)
    held = client.posture()
    client.holder.publish(JointTrajectory(joint_names=DEMO.joint_names, points=[JointTrajectoryPoint(positions=held)]))

    def since_hold():
        commands = client.commands()
        return commands[np.append(commands[:, 0] == held[0], True).argmax() :]

    client.wait(lambda: len(since_hold()) > 50)  # cycles, of which the planner has had the joint states
    client.stop()
    assert client.result(motion.ended).result.code in ("stopped", "controller_failed")
    assert np.abs(since_hold() - held).max() < 0.002


@pytest.mark.parametrize("way", ["goal_pose", "goal_poses", "move"])
def test_no_goal_that_was_sent_before_a_stop_runs_after_it(client, way):
    """A large request keeps the node from reading the goals until the stop has come."""
    path = [JointTrajectoryPoint(positions=[np.nan] * 7)] * 5000
    before, count = client.posture(), len(client.statuses)
    client.mover.send_goal_async(Move.Goal(path=JointTrajectory(points=path)))
    pose = Pose(position=Point(x=0.3, y=0.3, z=0.4), orientation=Quaternion(y=1.0, w=0.0))
    for _ in range(5):
        if way == "move":
            client.mover.send_goal_async(Move.Goal(goal=joints(DEMO.home + PAN)))
        else:
            getattr(client, way).publish(PoseStamped(pose=pose) if way == "goal_pose" else PoseArray(poses=[pose]))
    assert client.stop().success
    client.wait(lambda: sum(bool(status.code) for status in client.statuses[count:]) == 6)
    client.wait_for_state("ready")
    assert not any(status.success for status in client.statuses[count:])
    assert np.abs(client.posture() - before).max() < 0.3
    client.stop()
    assert client.move(goal=joints(DEMO.home - 0.9 * PAN), **FULL).success


def test_a_stop_is_served_while_a_large_plan_request_is_being_read(client):
    motion = sweep(client)
    path = [JointTrajectoryPoint(positions=[np.nan] * 7)] * 20_000
    planning = client.send(Plan, "tempopt/plan", path=JointTrajectory(points=path))
    assert client.stop().success and not planning.done()
    assert client.result(motion.ended).result.code == "stopped"
    assert client.result(planning).code == "invalid_request"


def test_a_large_cloud_beside_the_path_only_delays_the_motion(client):
    points = array("d", np.random.default_rng(0).uniform(2, 3, 3_000_000).tobytes())
    motion = client.begin(until=0.3, goal=joints(DEMO.home + 1.5 * PAN), velocity_scale=0.3)
    cloud = SceneObject(name="cloud", type="point_cloud", points=points)
    assert client.result(client.send(AddObjects, "tempopt/add_objects", objects=[cloud])).success
    assert client.result(motion.ended).result.success
    assert_within_limits(client.commands(), DEMO.limits)
    assert client.result(client.send(RemoveObjects, "tempopt/remove_objects", all=True)).success


def test_a_cancel_does_not_wait_for_a_large_goal(client):
    motion = sweep(client)
    path = [JointTrajectoryPoint(positions=[np.nan] * 7)] * 20_000
    large = client.mover.send_goal_async(Move.Goal(path=JointTrajectory(points=path)))
    cancelling = motion.cancel_goal_async()
    ended = client.result(motion.ended)
    assert (ended.result.code, ended.status) == ("stopped", GoalStatus.STATUS_CANCELED)
    assert client.result(cancelling).goals_canceling and client.result(large).accepted
