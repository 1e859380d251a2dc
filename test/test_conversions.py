import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nodes import joints
from rig import Rig
from scipy.spatial.transform import Rotation

# isort: split
from builtin_interfaces.msg import Duration
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import JointState
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import Goal
from tempopt_interfaces.srv import Plan
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from tempopt_ros.errors import PlanningError
from tempopt_ros.execution.requests import Request
from tempopt_ros.model.goals import JointGoal
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.trajectory import polyline
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros import conversions
from tempopt_ros.simulation.controller import SimulatedController

DEMO = Robot.demo()
NAMES, HOME = DEMO.joint_names, joints(DEMO.home)
FRAME = np.eye(4)
FRAME[:3] = np.c_[Rotation.from_rotvec((0.3, -0.2, 2.0)).as_matrix(), (0.1, 0.2, 0.3)]


def request(**fields):
    return conversions.request_from(Plan.Request(**fields), DEMO, lambda name: FRAME if name else np.eye(4))


def test_the_service_and_the_action_take_the_same_request_with_every_option():
    plan, move = Plan.Request.get_fields_and_field_types(), Move.Goal.get_fields_and_field_types()
    del move["queue"]
    assert plan.items() > move.items() and plan.keys() - move.keys() == {"start", "start_acceleration"}
    assert MoveOptions.declared().keys() - move.keys() == {"start_time"}  # a client has no say in the scene's clock
    assert Plan.Response.get_fields_and_field_types().items() < Move.Result.get_fields_and_field_types().items()


def test_a_trajectory_survives_the_wire_exactly():
    trajectory = Planner(DEMO).plan(DEMO.home, JointGoal(DEMO.home + 0.3))
    wire = serialize_message(conversions.trajectory_message(trajectory))
    received = conversions.trajectory_from(deserialize_message(wire, JointTrajectory))
    for name in ("times", "positions", "velocities", "accelerations"):
        np.testing.assert_allclose(getattr(received, name), getattr(trajectory, name), rtol=0, atol=1e-14)


def test_zero_means_not_set():
    plain = request(goal=HOME)
    assert (plain.options, plain.payload, plain.start, plain.goal.time) == ({}, None, None, None)
    assert request(goal=Goal(position=[0.0] * 3)).goal.orientation is None
    assert request(goal=joints(DEMO.home, latest=2.0)).goal.window == (0, 2)


def test_a_pose_is_taken_into_the_root_frame_with_its_options():
    fields = {"position_tolerance": 0.1, "orientation_tolerance": 0.2, "free_spin": True, "line": True, "dwell": 1.0}
    goal = request(goal=Goal(position=[1.0, 2, 3], orientation=[2.0, 0, 0, 0], frame="table", **fields)).goal
    np.testing.assert_allclose(goal.position, (FRAME @ (1, 2, 3, 1))[:3])
    np.testing.assert_allclose(
        Rotation.from_quat(goal.orientation).as_matrix(), FRAME[:3, :3] * (1, -1, -1), atol=1e-12
    )
    assert {name: getattr(goal, name) for name in fields} == fields


def test_arcs_shifts_and_nested_poses_of_a_task_are_taken_into_the_root_frame():
    pose = "{position: [1, 2, 3], arc: [3, 2, 1], frame: table}"
    shifts = "{shift: [1, 0, 0], frame: table}, {shift: [1, 0, 0], frame: tool}"
    order, along_table, along_tool = request(task=f"goal: [any_order: [{{place: a, poses: {pose}}}], {shifts}]").goal
    (placed,) = order.steps[0].poses
    np.testing.assert_allclose([placed.position, placed.arc], [[1, 2, 3, 1], [3, 2, 1, 1]] @ FRAME[:3].T)
    np.testing.assert_allclose([along_table.offset, along_tool.offset], [FRAME[:3, 0], [1, 0, 0]])
    assert (placed.frame, along_table.frame, along_tool.frame) == (None, "root", "tool")


def test_a_task_gives_goals_in_any_frame_and_adds_to_the_fields():
    task = "{via: [{position: [1, 2, 3], frame: table, max_tool_speed: 0.1}], constraints: {type: upright, angle: 0.1}}"
    mixed = request(goal=HOME, duration=2.0, task=task)
    (via,), (upright,) = mixed.via, mixed.constraints
    np.testing.assert_allclose(via.position, (FRAME @ (1, 2, 3, 1))[:3])
    assert (via.frame, via.orientation, via.max_tool_speed, upright.angle) == (None, None, 0.1, 0.1)
    assert mixed.options == {"duration": 2.0}
    assert request(task="{goal: home, velocity_scale: 0.1}").options == {"velocity_scale": 0.1}
    for fields, cause in [
        ({"goal": HOME, "task": "goal: home"}, "`goal` is given both"),
        ({"goal": HOME, "max_tilt": 0.1, "task": "max_tilt: 1"}, "`max_tilt` is given both"),
        ({"task": "max_tilt: 1"}, "exactly one of"),
    ]:
        with pytest.raises(PlanningError, match=cause):
            request(**fields)


def test_a_trajectory_may_have_more_points_than_a_path():
    message = conversions.trajectory_message(polyline(NAMES, np.tile(DEMO.home, (20_001, 1))))
    assert len(conversions.trajectory_from(message).positions) == 20_001
    with pytest.raises(PlanningError, match="may have 20000 points"):
        request(path=message)


def test_names_give_the_order_of_a_start_and_a_path():
    values = np.arange(8.0)
    start = JointState(name=["finger", *NAMES[::-1]], position=values, velocity=values / 10)
    converted = request(goal=HOME, start=start)
    assert converted.start["joint1"] == 7 and converted.start_velocity[0] == 0.7
    path = JointTrajectory(joint_names=NAMES[::-1], points=[JointTrajectoryPoint(positions=values[:7])])
    assert request(path=path).path.tolist() == [values[6::-1].tolist()]


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({}, "exactly one"),
        ({"goal": HOME, "any_of": [HOME]}, "exactly one"),
        ({"goal": Goal(stop=True)}, "needs"),
        ({"goal": joints(DEMO.home, position=[0.0] * 3)}, "position"),
        ({"goal": joints(DEMO.home, line=True)}, "line"),
        ({"goal": joints(DEMO.home, time=1.0, latest=2.0)}, "either"),
        ({"goal": joints([0, 1], joint_names=["joint1", "joint1"])}, "names"),
        ({"goal": Goal(position=[0.0, 1.0])}, "3 numbers"),
        ({"goal": HOME, "via": [HOME] * (conversions.MAX_GOALS + 1)}, "goals"),
        ({"goal": HOME, "payload_mass": -1.0}, "mass"),
        ({"path": JointTrajectory(points=[JointTrajectoryPoint(positions=[0.0])])}, "point 0"),
        ({"path": JointTrajectory(points=[JointTrajectoryPoint()]), "via": [HOME]}, "via"),
    ],
)
def test_what_cannot_be_honoured_is_refused_and_not_dropped(fields, word):
    with pytest.raises(PlanningError, match=word):
        request(**fields)


numbers = st.sampled_from([0.0, 0.1, 0.3, 1.0]) | st.floats()
rows = st.just(DEMO.home.tolist()) | st.sampled_from([0, 3, 4, 7]).flatmap(
    lambda size: st.lists(numbers, min_size=size, max_size=size)
)
names = st.permutations(NAMES) | st.lists(st.sampled_from([*NAMES, "", "é"]), max_size=8)


def messages(kind, base, **special):
    """A good message with up to three of its fields replaced by anything that their types allow."""
    by_type = {"double": numbers, "boolean": st.booleans(), "sequence<double>": rows, "sequence<string>": names}
    fields = kind.get_fields_and_field_types()
    choices = {name: by_type[each] for name, each in fields.items() if each in by_type} | special
    change = st.one_of(st.tuples(st.just(name), values) for name, values in choices.items())
    return st.builds(lambda good, changes: kind(**good | dict(changes)), base, st.lists(change, max_size=3))


goals = messages(Goal, st.sampled_from([{"joints": DEMO.home + 0.1}, {"position": [0.4, 0.1, 0.4]}]))
times = st.builds(Duration, sec=st.integers(-(2**31), 2**31 - 1), nanosec=st.integers(0, 2**32 - 1))
resting = {"positions": DEMO.home, "velocities": np.zeros(7), "accelerations": np.zeros(7)}
points = messages(JointTrajectoryPoint, st.fixed_dictionaries({"time_from_start": times}).map(resting.__or__))
paths = messages(
    JointTrajectory, st.fixed_dictionaries({"joint_names": st.just(NAMES), "points": st.lists(points, max_size=3)})
)
requests = messages(
    Plan.Request,
    st.fixed_dictionaries({"goal": goals}) | st.fixed_dictionaries({"path": paths}),
    via=st.lists(goals, max_size=2),
    any_of=st.lists(goals, max_size=2),
    start=messages(JointState, st.just({"position": DEMO.home})),
    timeout=st.floats(max_value=0.2),
)
fuzz = settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def rig():
    rig = Rig(DEMO)
    rig.planner.options = type(rig.planner.options)(timeout=0.2)
    return rig


@fuzz
@given(requests)
def test_any_request_gets_a_plan_or_a_refusal(rig, message):
    try:
        converted = conversions.request_from(message, DEMO, lambda _: np.eye(4))
    except PlanningError:
        return
    outcomes = []
    rig.commander.plan(converted, outcomes.append)
    reply = conversions.fill_result(Plan.Response(), rig.outcome(outcomes))
    assert reply.code != "internal_error" and serialize_message(reply)


@fuzz
@given(paths)
def test_any_trajectory_is_executed_or_refused(rig, message):
    controller = SimulatedController(NAMES, DEMO.home)
    controller.receive(conversions.simulator_message(message), 0)
    controller.update(0, DEMO.home, np.zeros(7))
    try:
        trajectory = conversions.trajectory_from(message)
    except PlanningError:
        return
    outcomes = []
    job = rig.commander.move(Request(trajectory=trajectory), outcomes.append)
    rig.run(0.02)
    rig.commander.cancel(job)
    assert rig.outcome(outcomes).code != "internal_error"
