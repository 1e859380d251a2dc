"""The planner and the simulator across processes, on the bundled arm."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from arms import PAN
from nodes import FULL, PATIENCE, UNHURRIED, Client, joints, seconds
from rig import assert_within_limits

# isort: split
from action_msgs.msg import GoalStatus
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Point, Pose, PoseArray, PoseStamped, Quaternion
from sensor_msgs.msg import JointState
from std_msgs.msg import Header
from tempopt_interfaces.msg import Goal
from tempopt_interfaces.srv import Plan
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.processes import Processes

DEMO = Robot.demo()
DOWN = Quaternion(y=1.0, w=0.0)
FROM_HOME = {"start": JointState(position=DEMO.home.tolist())}


@pytest.fixture(scope="module")
def running():
    with Processes() as ros:
        planner = ros.start("planner_node", "cell", urdf="demo", use_action=False, **UNHURRIED)
        simulator = ros.start("simulator_node", "cell", urdf="demo", delay=0.02)
        client = Client(ros, "cell")
        client.sent = client.record(JointTrajectory, "joint_trajectory_controller/joint_trajectory")
        client.wait_until_ready()
        client.planner = planner
        yield client
        assert (ros.stop(planner), ros.stop(simulator)) == (0, 0)


@pytest.fixture
def client(running):
    running.ros.wait(lambda: False, 0.05)
    running.sent.clear()
    running.cycles.clear()
    return running


def pose(x, y, z, orientation=DOWN):
    return Pose(position=Point(x=x, y=y, z=z), orientation=orientation)


def test_goals_on_the_topic_are_reached_at_a_quarter_of_the_limits(client):
    answer = client.answer(client.goal_poses, PoseArray(poses=[pose(0.4, 0.1, 0.4), pose(0.35, 0.15, 0.45)]))
    assert answer.success and answer.state == "ready", answer.message
    assert answer.planning_time > 0 and 0 < answer.via_times[0] < answer.duration
    assert client.statuses[-2].state == "moving"
    np.testing.assert_allclose(DEMO.pose(client.posture())[:3, 3], (0.35, 0.15, 0.45), atol=1e-3)
    (message,) = client.sent
    assert seconds(message.header.stamp) == 0 and not any(message.points[-1].velocities)
    assert not any(point.effort for point in message.points)
    assert_within_limits(client.commands(), DEMO.limits, scale=0.25)


def test_a_task_is_run_with_its_constraints_and_its_slow_segment(client):
    assert client.move(task="goal: home").success
    client.cycles.clear()
    task = """
        constraints: [{type: hold, joints: [joint1]}]
        via: [{position: [0.35, 0.1, 0.4], stop: true}]
        goal: {position: [0.35, 0.1, 0.38], line: true, max_tool_speed: 0.02}
    """
    result = client.move(task=task)
    assert result.success, result.message
    assert 1.0 < result.duration - result.via_times[0] < 1.4
    assert max(abs(point.positions[0] - DEMO.home[0]) for point in result.trajectory.points) < 1e-3
    np.testing.assert_allclose(DEMO.pose(client.posture())[:3, 3], (0.35, 0.1, 0.38), atol=1e-3)
    refused = client.plan(task="goal: home\nconstraints: [{type: upright}]")
    assert refused.code == "invalid_request" and "'angle' is missing" in refused.message


def test_a_goal_may_be_in_a_moving_frame(client):
    before = DEMO.pose(client.posture())
    goal = PoseStamped(header=Header(frame_id="tool"), pose=pose(0.0, 0.0, 0.02, Quaternion()))
    assert client.answer(client.goal_pose, goal).success
    np.testing.assert_allclose(DEMO.pose(client.posture())[:3, 3], (before @ (0, 0, 0.02, 1))[:3], atol=1e-3)


@pytest.mark.parametrize(
    ("goal", "code", "word"),
    [
        (PoseStamped(pose=pose(np.nan, 0.0, 0.4)), "invalid_goal", "nan"),
        (PoseStamped(pose=pose(0.4, 0.0, 0.4, Quaternion(w=0.0))), "invalid_goal", "quaternion"),
        (PoseStamped(pose=pose(3.0, 0.0, 0.4)), "unreachable", ""),
        (PoseStamped(pose=pose(0.4, 0.0, -0.05)), "goal_in_collision", "floor"),
        (PoseStamped(header=Header(frame_id="base_lnk"), pose=pose(0.4, 0.0, 0.4)), "unknown_frame", "base_link"),
        (PoseArray(), "invalid_goal", "empty"),
    ],
)
def test_a_bad_goal_is_answered_and_nothing_is_sent(client, goal, code, word):
    answer = client.answer(client.goal_pose if isinstance(goal, PoseStamped) else client.goal_poses, goal)
    assert (answer.success, answer.code) == (False, code) and word in answer.message
    assert not client.sent


def test_the_service_plans_with_every_feature_and_never_moves_the_arm(client):
    far, near = joints(DEMO.home + 2 * PAN), joints(DEMO.home + 0.5 * PAN)
    via = [joints(DEMO.home - 2 * PAN), Goal(joint_names=["joint1"], joints=[0.2], or_previous=True)]
    reply = client.plan(any_of=[far, near], via=via, payload_mass=0.5, **FULL, **FROM_HOME)
    assert (reply.code, list(reply.choices), len(reply.via_times)) == ("ok", [1, 1], 1), reply.message
    assert reply.explanation[0].joint == "joint1" and reply.explanation[0].saving > 0
    assert seconds(reply.trajectory.points[-1].time_from_start) == pytest.approx(reply.duration)

    reply = client.plan(goal=near, via=[joints(DEMO.home + 0.2 * PAN, time=1.5)], duration=4.0, **FROM_HOME)
    assert [*reply.via_times, reply.duration] == pytest.approx([1.5, 4.0], abs=1e-3)
    line = Goal(position=[0.387, 0.2, 0.442], line=True)
    assert client.plan(goal=line, max_tool_speed=0.05, **FROM_HOME).duration > 0.2 / 0.05
    assert client.plan(goal=near, payload_mass=500.0).code == "limit_exceeded"

    path = [JointTrajectoryPoint(positions=(DEMO.home + pan * PAN).tolist()) for pan in (0, 0.5, 0.2)]
    assert client.plan(path=JointTrajectory(points=path)).trajectory.points[-1].positions[0] == pytest.approx(0.2)
    assert not client.sent


def test_a_burst_of_requests_is_answered(client):
    futures = [client.send(Plan, "tempopt/plan", goal=joints(DEMO.home + PAN)) for _ in range(10)]
    assert all(client.result(future).success for future in futures)


def test_a_splice_keeps_the_limits_in_the_1_khz_command(client):
    first = client.begin(until=0.5, goal=joints(DEMO.home + 2.8 * PAN), velocity_scale=0.1)
    result = client.move(goal=joints(DEMO.home), **FULL)
    assert result.success and result.tracking_error < 0.03 * DEMO.limits.velocity[0], result.message  # its lag
    assert client.feedback[-1].duration == result.duration
    assert client.result(first.ended).result.code == "preempted"
    assert len(client.sent) == 2 and seconds(client.sent[1].header.stamp) > 0
    np.testing.assert_allclose(client.posture(), DEMO.home, atol=1e-3)
    assert_within_limits(client.commands(), DEMO.limits)


@pytest.mark.parametrize("cancel", [False, True])
def test_a_stop_or_a_cancel_keeps_the_limits_in_the_1_khz_command(client, cancel):
    goal = DEMO.home + (-2.8 if cancel else 2.8) * PAN
    handle = client.begin(until=0.5, goal=joints(goal), velocity_scale=0.15)
    assert client.result(handle.cancel_goal_async()).goals_canceling if cancel else client.stop().success
    ended = client.result(handle.ended)
    assert ended.result.code == "stopped"
    assert ended.status == (GoalStatus.STATUS_CANCELED if cancel else GoalStatus.STATUS_ABORTED)
    assert abs(client.posture()[0] - goal[0]) > 0.1
    assert_within_limits(client.commands(), DEMO.limits)


def test_a_move_waits_for_a_paused_controller(client):
    client.set("tempopt", "pause_timeout", PATIENCE)
    client.set("simulator", "speed_scaling", 0)
    handle = client.begin(goal=joints(client.posture() + 0.05 * PAN), **FULL)
    assert not client.ros.wait(handle.ended.done, 1.0)
    client.set("simulator", "speed_scaling", 1)
    assert client.result(handle.ended).result.success


def test_parameters_are_checked_and_take_effect(client):
    for name, value in (("velocity_scale", 1.5), ("velocity_scale", np.nan), ("seeds", 2.5), ("floor", "low")):
        result = client.set("tempopt", name, value)
        assert not result.successful and name in result.reason
    assert not client.set("tempopt", "tip", "link3").successful

    far, low = {"goal": joints(DEMO.home + 2 * PAN), **FROM_HOME}, {"goal": Goal(position=[0.5, 0.0, -0.05])}
    slow = client.plan(**far).duration
    assert client.set("tempopt", "velocity_scale", 1).successful and client.plan(**far).duration < 0.6 * slow
    assert client.set("tempopt", "floor", "none").successful and client.plan(**low).success
    assert client.set("tempopt", "floor", 0).successful and not client.plan(**low).success
    client.set("tempopt", "velocity_scale", 0.25)


def test_it_publishes_diagnostics_and_does_not_listen_to_the_2d_goal(client):
    (status,) = client.next(DiagnosticArray, "/diagnostics", 1, lambda each: each.status[0].message == "ready").status
    assert (status.name, status.level, status.message) == ("/cell/tempopt", status.OK, "ready")
    assert client.node.count_subscribers("/goal_pose") == client.node.count_subscribers("/cell/goal_pose") == 0


def test_the_manuals_client_moves_the_arm(client):
    (code,) = re.findall("```python(.*?)```", (Path(__file__).parents[1] / "docs/ros.md").read_text(), re.DOTALL)
    command = [sys.executable, "-c", code, "--ros-args", "-r", "__ns:=/cell"]
    assert subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout.startswith("ok arrived")


def test_an_interrupt_brakes_the_arm_first(client):
    """The last test, as it ends the planner."""
    handle = client.begin(until=0.5, goal=joints(DEMO.home + 2.8 * PAN), velocity_scale=0.15)
    client.planner.send_signal(signal.SIGINT)
    assert client.result(handle.ended).result.code == "stopped"
    assert client.planner.wait(30) == 0
    assert client.posture()[0] < 2.7
    assert_within_limits(client.commands(), DEMO.limits)
