"""Two planners with an arm each in one cell, and things that move, across processes."""

import signal
import time

import numpy as np
import pytest
import twins
from nodes import FULL, PATIENCE, UNHURRIED, Client, joints, seconds
from sensor_msgs.msg import JointState
from visualization_msgs.msg import MarkerArray

from tempopt_ros import JointGoal, Planner, PlanningError, PoseGoal, Robot, Sphere, Track
from tempopt_ros.model.splicing import hold
from tempopt_ros.ros.client.client import Client as NodeClient
from tempopt_ros.ros.processes import Processes

ROBOT, DOWN = Robot.demo(), (0, 1, 0, 0)
START = Planner(ROBOT).ik(PoseGoal((0.3, -0.35, 0.25), DOWN))[0]
THROUGH_THE_MIDDLE = [PoseGoal((0.6, 0, 0.25), DOWN, stop=True), JointGoal(START)]
POSES = {"a": [0.0, 0.0, 0.0], "b": [1.2, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0]}
PATIENT = UNHURRIED | {"time_tolerance": 0.05, "object_timeout": PATIENCE}


@pytest.fixture
def cell():
    with Processes() as ros:
        ros.planners, ros.watchers, ros.arms = {}, {}, {}
        for name, pose in POSES.items():
            shared = {"neighbours": ["/a/tempopt", "/b/tempopt"], "cell_pose": pose, "on_blocked": "replan"}
            speed = {"velocity_scale": 0.6, "acceleration_scale": 0.6}
            ros.planners[name] = ros.start("planner_node", name, urdf="demo", **shared, **speed, **PATIENT)
            ros.start("simulator_node", name, urdf="demo", start=START)
        for name in POSES:
            watcher = ros.watchers[name] = Client(ros, name)
            watcher.states = watcher.record(JointState, "joint_states", 5000)
            watcher.wait_until_ready()
        with NodeClient("/a/tempopt", timeout=PATIENCE) as a, NodeClient("/b/tempopt", timeout=PATIENCE) as b:
            ros.arms = {"a": a, "b": b}
            for name, arm in ros.arms.items():
                ros.watchers[name].wait(lambda arm=arm: refusal(arm) is None)
            yield ros


def refusal(arm):
    try:
        arm.plan(JointGoal(START))
    except PlanningError as error:
        return error
    return None


def test_two_arms_that_are_sent_to_one_place_at_once_take_turns(cell):
    drawn = cell.watchers["a"].listen(MarkerArray, "tempopt/markers", 50)
    moves = [arm.start_move(THROUGH_THE_MIDDLE) for arm in cell.arms.values()]
    cell.watchers["a"].wait(lambda: all(move.done for move in moves), 120)
    for move in moves:
        move.wait()
    first, second = ([(seconds(s.header.stamp), *s.position[:7]) for s in w.states] for w in cell.watchers.values())
    first, second, scene = np.array(first), np.array(second), Planner(ROBOT).scene
    other = ROBOT.placed(POSES["b"][:3], POSES["b"][3:])
    for stamp, *posture in first[::4]:
        at_once = [np.interp(stamp, second[:, 0], column) for column in second[:, 1:].T]
        scene.add_robot("b", other, hold(ROBOT.joint_names, np.array(at_once)))
        assert not scene.at(1.0).world(None).contact(np.array(posture))
    assert all(max(ROBOT.pose(row[1:])[0, 3] for row in rows) > 0.59 for rows in (first, second))
    cell.watchers["a"].wait(lambda: any(marker.ns == "moving" for each in drawn for marker in each.markers))


def test_two_planners_share_one_urdf(tmp_path):
    (urdf := tmp_path / "twins.urdf").write_text(twins.URDF)
    (srdf := tmp_path / "twins.srdf").write_text(twins.SRDF)
    sides, ready = {"left": -1, "right": 1}, np.array(twins.READY)
    with Processes() as ros:
        shared = {"neighbours": [f"/{side}/tempopt" for side in sides], "cell_pose": POSES["a"], "on_blocked": "replan"}
        for side in sides:
            robot = {"urdf": urdf, "srdf": srdf, "group": side}
            ros.start("planner_node", side, **robot, **shared, **PATIENT, **FULL, floor=-1.0)
            ros.start("simulator_node", side, **robot, start=ready)
        watchers = [Client(ros, side) for side in sides]
        for watcher in watchers:
            watcher.wait_until_ready()
            watcher.wait(lambda watcher=watcher: watcher.plan(goal=joints(ready)).success)
        moves = [
            watcher.begin(via=[joints([0.8 * sign, *ready[1:]])], goal=joints(ready))
            for watcher, sign in zip(watchers, sides.values(), strict=True)
        ]
        results = [watchers[0].result(move.ended).result for move in moves]
        assert [result.message for result in results if not result.success] == []


def test_objects_and_goals_count_from_their_stamps(cell):
    arm, seen = cell.arms["a"], time.time() - 0.5
    arm.scene.clear()
    arm.scene.add("cart", Sphere(0.1, position=(-2, 0, 0.5)), velocity=(0, 0.2, 0), stamp=seen)
    arm.scene.add("door", Sphere(0.1), track=Track([0, 100], [(-3, 0, 0.5), (-3, 10, 0.5)]), stamp=seen)
    earliest, objects, latest = time.time() - seen, arm.scene.objects, time.time() - seen
    assert objects.keys() == {"cart", "door"}
    assert 0.2 * earliest <= objects["cart"].position[1] <= 0.2 * latest
    assert 0.1 * earliest <= objects["door"].position[1] <= 0.1 * latest

    target = PoseGoal((0.3, -0.35, 0.3), DOWN, velocity=(0, 0.1, 0), dwell=0.3)
    for ahead in 2.0, 8.0, 32.0:  # until it leaves this machine time to send the plan back
        plan = arm.plan(target, start_at=(start_at := time.time() + ahead))
        assert (plan.start_time, plan.tied_to_time) == (pytest.approx(start_at, abs=1e-5), True)
        try:
            arm.execute(plan)
            break
        except PlanningError as error:
            assert error.code == "too_little_time" and ahead < 32
    with pytest.raises(PlanningError, match="cannot begin at start_at"):
        arm.execute(plan)
    arm.move(JointGoal(START))


def test_a_planner_that_falls_silent_is_never_gone(cell):
    cell.planners["b"].send_signal(signal.SIGSTOP)
    try:
        for name, value in ("object_drift", 2.0), ("object_timeout", 1.5):
            assert cell.watchers["a"].set("tempopt", name, value).successful
        assert "/b/tempopt" in cell.watchers["a"].wait(lambda: refusal(cell.arms["a"])).message
    finally:
        cell.planners["b"].send_signal(signal.SIGCONT)
    cell.watchers["a"].wait(lambda: refusal(cell.arms["a"]) is None)
