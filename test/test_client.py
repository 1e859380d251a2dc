"""The Client against the planner and the simulator as processes, judged by what they publish."""

import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from pathlib import Path

import nodes
import numpy as np
import pytest
from arms import PAN
from nodes import FIRST_COMPILE, FULL, PATIENCE, UNHURRIED

from tempopt_ros import (
    AnyOrder,
    Box,
    Code,
    Compound,
    Constraint,
    Cylinder,
    Event,
    Grip,
    JointGoal,
    Mesh,
    Payload,
    Plane,
    Planner,
    PlanningError,
    PointCloud,
    PoseGoal,
    Release,
    Robot,
    Shift,
    Sphere,
    Tracking,
    Trajectory,
    Upright,
)
from tempopt_ros.ros import Client
from tempopt_ros.ros.processes import Processes

ARM = Robot.demo()
HOME = JointGoal(ARM.home)
AWAY = JointGoal(ARM.home + PAN)


@pytest.fixture(scope="module")
def watcher():
    with Processes() as ros:
        ros.start("planner_node", namespace="cell", urdf="demo", tracking="keep", **FULL, **UNHURRIED)
        ros.start("simulator_node", namespace="cell", urdf="demo")
        watcher = nodes.Client(ros, "cell")
        watcher.wait_until_ready()
        yield watcher


@pytest.fixture(scope="module")
def connected(watcher):
    with Client("/cell/tempopt", timeout=PATIENCE) as client:
        yield client


@pytest.fixture
def client(connected):
    connected.scene.clear()
    connected.speed_override = 1
    connected.move(HOME)
    return connected


def refusal(call, *arguments, **keywords):
    with pytest.raises(PlanningError) as caught:
        call(*arguments, **keywords)
    return caught.value


def turned(watcher):
    return watcher.posture()[0] - ARM.home[0]


def assert_stopped_on_the_way(watcher):
    before = turned(watcher)
    watcher.ros.wait(lambda: False, 0.5)
    assert 0.01 < before < 0.9 and turned(watcher) == pytest.approx(before, abs=2e-3)


def test_a_plan_is_the_librarys_own(client):
    local = Planner(ARM, tracking=Tracking(0.05), floor=0.0, timeout=60)
    for scene in (local.scene, client.scene):
        scene.add("ball", Sphere(0.01, position=ARM.pose(ARM.home + 0.2 * PAN)[:3, 3], mass=0.1))
    goals = [JointGoal(ARM.home + 0.2 * PAN, touch="ball"), Grip("ball", dwell=0.1), AnyOrder([HOME, AWAY])]
    keywords = {"constraints": [Upright(0.3)], "payload": Payload(0.5), "velocity_scale": 0.7}
    keywords |= {"via": [Event("é")], "start_velocity": 0.1 * PAN}
    expected = local.plan(ARM.home - 0.3 * PAN, goals, **keywords)
    found = client.plan(goals, start=ARM.home - 0.3 * PAN, **keywords)
    assert expected.actions and expected.touches and expected.orders
    for name in {field.name for field in fields(Trajectory)} - {"warm_start"}:  # that stays with the solver
        np.testing.assert_equal(getattr(found, name), getattr(expected, name), name)


def test_a_task_moves_the_arm_and_the_object_and_a_listener_may_resume_it(client, watcher):
    start = ARM.pose(ARM.home)[:3, 3]
    client.scene.add("ball", Sphere(0.01, position=start))
    heard = []
    with Client("/cell/tempopt", timeout=PATIENCE) as other:
        other.on_event(lambda action: 1 / 0)
        other.on_event(lambda action: action.wait and (heard.append(list(other.scene.attached)), other.resume()))
        other.on_event(heard.append)
        steps = [Grip("ball"), Shift((0, 0.1, 0)), Event("photo", wait=True), Release("ball"), Shift((0, 0, 0.05))]
        trajectory = client.start_move(steps).wait(PATIENCE)
        watcher.wait(lambda: len(heard) == 4)
    assert heard.pop(1) == ["ball"] and heard == list(trajectory.actions)
    assert watcher.posture() == pytest.approx(trajectory.positions[-1], abs=2e-3)
    assert client.scene.objects["ball"].position == pytest.approx(np.add(start, (0, 0.1, 0)), abs=2e-3)


def test_a_stored_plan_is_refused_once_its_part_has_been_moved(client, watcher):
    place = ARM.pose(watcher.posture())[:3, 3]
    client.scene.add("bead", Sphere(0.01, position=place))
    stored = client.plan([Grip("bead"), Shift((0, 0.1, 0))])
    client.scene.add("bead", Sphere(0.01, position=np.add(place, (0.2, 0, 0))))
    with pytest.raises(PlanningError, match=r"'bead' has moved by 0\.200 m"):
        client.execute(stored)
    assert not client.scene.attached


def test_a_stored_plan_that_is_malformed_is_refused(client):
    stored = client.plan([Event("go"), AWAY])
    for damage in {"positions": np.zeros(2)}, {"actions": [(0, "event")]}, {"joint_names": ("\ud800",) * 7}:
        with pytest.raises(PlanningError, match="malformed"):
            client.execute(replace(stored, **damage))


def test_a_stored_plan_is_executed_and_another_queued(client, watcher):
    there = client.plan(AWAY)
    assert turned(watcher) == pytest.approx(0, abs=2e-3)
    first = client.start_execute(there)
    second = client.start_move(JointGoal(ARM.home + 0.5 * PAN), queue=True)
    assert second.wait().positions[0] == pytest.approx(there.positions[-1], abs=2e-3)
    assert first.done and first.wait() is there and 0 < first.tracking_error < 0.03 * ARM.limits.velocity[0]
    assert turned(watcher) == pytest.approx(0.5, abs=2e-3)
    assert refusal(client.execute, there).code == Code.INVALID_START


@pytest.mark.parametrize("way", ["cancel", "stop", "event", "close"])
def test_a_move_that_is_not_waited_for_can_be_ended(client, watcher, way):
    with Client("/cell/tempopt", timeout=PATIENCE) as own:
        move, cancel = own.start_move(AWAY, duration=8), threading.Event()
        with pytest.raises(TimeoutError):
            move.wait(0.01)
        watcher.wait(lambda: move.time > 1)
        {"cancel": move.cancel, "stop": client.stop, "event": cancel.set, "close": own.close}[way]()
        assert refusal(move.wait, cancel=cancel).code == Code.STOPPED
    assert_stopped_on_the_way(watcher)
    assert "closed" in str(refusal(own.stop))


def test_a_move_is_paused_slowed_and_resumed(client, watcher):
    move = client.start_move(AWAY, duration=6)
    watcher.wait(lambda: move.time > 0.3)
    client.pause()
    watcher.rest()
    assert_stopped_on_the_way(watcher)
    client.speed_override = 0.8
    assert client.speed_override == 0.8 and not move.done
    client.resume()
    move.wait(PATIENCE)
    assert turned(watcher) == pytest.approx(1, abs=2e-3)
    assert "speed_override" in str(refusal(setattr, client, "speed_override", 2))


INTERRUPTED = """
import signal
import rclpy
from tempopt_ros import JointGoal
from tempopt_ros.ros import Client
signal.signal(signal.SIGINT, signal.default_int_handler)  # as in a terminal; a background job inherits it ignored
{}
client.move(JointGoal({{"joint1": 1.0}}), duration=8)
"""
WITH_A_NODE = "rclpy.init(); client = Client(node=rclpy.create_node('user'), timeout=60)"


@pytest.mark.parametrize(
    ("setting", "sent", "raised"),
    [
        ("client = Client(timeout=60)", signal.SIGINT, "KeyboardInterrupt"),
        (WITH_A_NODE, signal.SIGINT, "KeyboardInterrupt"),
        (WITH_A_NODE, signal.SIGTERM, "PlanningError"),
    ],
    ids=["alone", "beside rclpy", "terminated"],
)
def test_ctrl_c_stops_the_arm(client, watcher, setting, sent, raised):
    command = [sys.executable, "-c", INTERRUPTED.format(setting), "--ros-args", "-r", "__ns:=/cell"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as program:
        watcher.wait(lambda: turned(watcher) > 0.03 or program.poll() is not None)
        program.send_signal(sent)
        assert raised in program.communicate(timeout=PATIENCE)[1].splitlines()[-1]
    assert_stopped_on_the_way(watcher)


def test_it_works_inside_a_callback_of_the_callers_executor(client, watcher):
    plans = []
    with Client(node=watcher.node, timeout=PATIENCE) as own:
        timer = watcher.node.create_timer(0.01, lambda: plans or plans.append(own.plan(AWAY)))
        watcher.wait(lambda: plans)
        watcher.node.destroy_timer(timer)
    assert plans[0].positions[-1] == pytest.approx(AWAY.positions)


def test_threads_get_their_own_answers(client):
    angles = np.linspace(0.1, 0.8, 8)
    with ThreadPoolExecutor(8) as pool:
        plans = pool.map(lambda angle: client.plan(JointGoal({"joint1": angle})), angles)
    assert [plan.positions[-1, 0] for plan in plans] == pytest.approx(angles)


def described(shape):
    own = [
        getattr(shape, field.name) for field in fields(shape) if field.name not in ("derived", "shapes", "orientation")
    ]
    return [
        type(shape).__name__,
        *(np.round(value, 9) + 0 for value in own),
        *map(described, getattr(shape, "shapes", ())),
    ]


def test_the_scene_changes_as_the_librarys_does(client):
    corners, place = np.eye(3), {"position": (1, 2, 3), "orientation": (0.1, 0.2, 0.3, 1)}
    parts = [Box((0.1, 0.2, 0.3), position=(0.5, 0, 0), mass=1), Sphere(0.1)]
    shapes = [Cylinder(0.1, 0.2, **place), Plane((1, 0, 0), position=(-2, 0, 0)), Mesh(corners, [[0, 1, 2]], **place)]
    shapes += [PointCloud(corners, 0.02, **place), Compound(parts, mass=2, **place), Compound(parts[:1], **place)]
    changes = [
        *(lambda scene, i=i: scene.add(f"é{i}", shapes[i]) for i in range(len(shapes))),
        lambda scene: scene.move("é4", position=(3, 2, 1)),
        lambda scene: scene.move("é5", orientation=(0, 0, 1, 1)),
        lambda scene: scene.attach("pair", shape=shapes[4], touch="é0"),
        lambda scene: scene.attach("ball", "hand", shape=Sphere(0.01)),
        lambda scene: scene.remove("é2"),
        lambda scene: scene.clear(attached=False),
        lambda scene: scene.clear(),
    ]
    local = Planner(ARM).scene
    for change in changes:
        states = []
        for scene in (client.scene, local):
            change(scene)
            held = {
                name: [described(shape), link, sorted(touch)] for name, (shape, link, touch) in scene.attached.items()
            }
            states.append([{name: described(shape) for name, shape in scene.objects.items()}, held, "ball" in scene])
        np.testing.assert_equal(*states)


def test_an_object_is_attached_and_left_where_the_arm_is(client):
    client.scene.add("ball", Sphere(0.01), frame="tool")
    client.scene.attach("ball")
    client.move(AWAY)
    client.scene.detach("ball")
    assert client.scene.objects["ball"].position == pytest.approx(ARM.pose(AWAY.positions)[:3, 3], abs=2e-3)


@pytest.mark.parametrize(
    ("call", "code", "cause"),
    [
        (lambda c: c.move(PoseGoal((9, 0, 0))), Code.UNREACHABLE, "goal"),
        (lambda c: c.plan(PoseGoal((0, 0, 1), frame="belt")), Code.UNKNOWN_FRAME, "belt"),
        (lambda c: c.plan(ARM.home, AWAY), Code.INVALID_GOAL, "must be a JointGoal"),
        (lambda c: c.plan(None), Code.INVALID_GOAL, "must be a JointGoal"),
        (lambda c: c.plan(AWAY, start=[]), Code.INVALID_START, "empty"),
        (lambda c: c.move(AWAY, start=ARM.home), Code.INVALID_REQUEST, "unknown option 'start'"),
        (lambda c: c.move(AWAY, cancel=True), Code.INVALID_REQUEST, "threading.Event"),
        (lambda c: c.move(AWAY, constraints=[Constraint(np.sin, upper=1)]), Code.INVALID_REQUEST, "cannot be written"),
        (lambda c: c.execute([AWAY]), Code.INVALID_REQUEST, "takes a Trajectory"),
        (lambda c: c.resume(), Code.INVALID_REQUEST, "neither paused nor waiting"),
        (lambda c: c.scene.remove("absent"), Code.INVALID_REQUEST, "unknown object"),
        (lambda c: c.scene.add(7, Sphere(1)), Code.INVALID_REQUEST, "plain text"),
        (lambda c: c.scene.add("a\0b", Sphere(1)), Code.INVALID_REQUEST, "plain text"),
        (lambda c: c.scene.add("a", "box"), Code.INVALID_REQUEST, "must be a shape"),
        (lambda c: Client("no name"), Code.INVALID_REQUEST, "not the name of a ROS node"),
    ],
)
def test_a_refusal_has_its_code_and_moves_nothing(client, watcher, call, code, cause):
    error = refusal(call, client)
    assert error.code is code and re.search(cause, str(error))
    assert turned(watcher) == pytest.approx(0, abs=2e-3)


def test_a_missing_node_is_refused_with_the_planners_that_run(watcher):
    errors = (refusal(Client, timeout=seconds) for seconds in (1, 4, 16, PATIENCE))  # until discovery has had its time
    error = next(each for each in errors if "planners that run: /cell/tempopt" in str(each))
    assert error.code is Code.NOT_READY and "no node /tempopt" in str(error)


def test_a_change_of_the_scene_is_taken_whole_or_not_at_all(client):
    scene, far = client.scene, Sphere(0.01, position=(2, 0, 1))
    scene.add("old", far)
    with scene.change():
        scene.add("dropped", far)
        scene.attach("held", shape=Sphere(0.01, position=(0, 0, 0.1)))
        scene.clear(attached=False)
        scene.add("new", far)
        scene.add("new", Sphere(0.02, position=(2, 0, 1)))
        with ThreadPoolExecutor() as other_thread:
            assert other_thread.submit(lambda: list(scene.objects)).result() == ["old"]
    assert list(scene.objects) == ["new"] and scene.objects["new"].radius == 0.02 and list(scene.attached) == ["held"]

    for last, cause in (
        (lambda: scene.add("lost", far, "no frame"), "no frame"),
        (lambda: scene.remove("new"), "only"),
    ):
        with pytest.raises(PlanningError, match=cause), scene.change():
            scene.clear(attached=False)
            scene.add("good", far)
            last()
        assert list(scene.objects) == ["new"]


def test_the_manuals_examples_run(client):
    page = (Path(__file__).parents[1] / "docs/client.md").read_text("utf-8")
    names = {}
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace("Client()", f"Client('/cell/tempopt', timeout={PATIENCE})"), names)
    assert [event.kind for event in names["trajectory"].events] == ["grip", "release"]
    assert names["first"].actions_done == 1


def test_a_node_that_dies_is_reported_and_its_successor_is_used(watcher):
    ros, settings = watcher.ros, {"namespace": "other", "urdf": "demo", **FULL, **UNHURRIED}
    planner, simulator = ros.start("planner_node", **settings), ros.start("simulator_node", "other", urdf="demo")
    with Client("/other/tempopt", timeout=FIRST_COMPILE) as client:
        nodes.Client(ros, "other").wait_until_ready()
        move = client.start_move(AWAY, duration=PATIENCE)
        planner.kill()
        successor = ros.start("planner_node", **settings)
        error = refusal(move.wait, PATIENCE)
        assert error.code == Code.NOT_READY and "/other/tempopt ended" in str(error)
        assert client.plan(AWAY, start=ARM.home).duration > 0
    for child in (planner, simulator, successor):
        ros.stop(child)
        ros.children.remove(child)


def test_neither_the_library_nor_the_nodes_import_the_client():
    script = "import sys, tempopt_ros.ros; assert 'rclpy' not in sys.modules; import tempopt_ros.ros.planner_node; "
    script += "assert not {'tempopt_ros.ros.client', 'matplotlib'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
