"""MoveIt's requests, with or without moveit_msgs."""

from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

from arms import vendor_arm, vendor_files
from geometry_msgs.msg import PoseStamped, Vector3
from moveit_messages import BOX, DOWN, QUARTER, REMOVE, SPHERE, ball, body, msg, pose, solid
from oracle import sampled, tool_poses
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import JointState
from shape_msgs.msg import SolidPrimitive
from std_msgs.msg import Header
from trajectory_msgs.msg import MultiDOFJointTrajectory

from tempopt_ros.collision.shapes import Sphere
from tempopt_ros.errors import PlanningError
from tempopt_ros.model.goals import JointGoal
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.limits import CartesianLimits
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros import isolation
from tempopt_ros.ros.conversions import trajectory_message
from tempopt_ros.ros.moveit.groups import read_groups
from tempopt_ros.ros.moveit.lines import check_jumps
from tempopt_ros.ros.moveit.planning import Requests, execution

DEMO = Robot.demo()
SRDF = """<robot>
  <group name="arm"><chain base_link="base_link" tip_link="tool"/></group>
  <group name="flange"><group name="shoulder"/><chain base_link="link2" tip_link="hand"/><group name="flange"/></group>
  <group name="shoulder"><joint name="joint1"/><link name="link2"/></group>
</robot>"""


def place(position=(0.4, 0.2, 0.4), region=None, **fields):
    volume = msg.BoundingVolume(primitives=[region or solid(SPHERE, 1e-3)], primitive_poses=[pose(position)])
    return msg.PositionConstraint(constraint_region=volume, **fields)


def turn(orientation=DOWN, tolerances=(1e-3,) * 3, **fields):
    named = {f"absolute_{axis}_axis_tolerance": float(each) for axis, each in zip("xyz", tolerances, strict=True)}
    return msg.OrientationConstraint(orientation=pose(orientation=orientation).orientation, **named, **fields)


def joint(name="joint1", position=0.5):
    return msg.JointConstraint(joint_name=name, position=position, tolerance_above=1e-3, tolerance_below=1e-3)


def constraints(*given):
    marks = {"joint": "joint_name", "position": "constraint_region", "orientation": "orientation"}
    return msg.Constraints(**{f"{k}_constraints": [c for c in given if hasattr(c, mark)] for k, mark in marks.items()})


def request(*goal, **fields):
    return msg.MotionPlanRequest(goal_constraints=[constraints(*goal)], **fields)


def lines(*waypoints, frame="", **fields):
    message = SimpleNamespace(header=Header(frame_id=frame), link_name="", waypoints=waypoints)
    shared = "start_state path_constraints max_cartesian_speed cartesian_speed_limited_link group_name"
    for field in *shared.split(), "max_velocity_scaling_factor", "max_acceleration_scaling_factor":
        setattr(message, field, getattr(request(), field))
    vars(message).update(fields)
    return message


def inverse(position, link="", group=""):
    wanted = {"pose_stamped": PoseStamped(pose=pose(position, DOWN)), "ik_link_name": link, "pose_stamped_vector": []}
    return SimpleNamespace(constraints=msg.Constraints(), robot_state=msg.RobotState(), group_name=group, **wanted)


def move(message, plan_only=False, look_around=False):
    options = SimpleNamespace(plan_only=plan_only, look_around=look_around)
    return SimpleNamespace(request=message, planning_options=options)


def rig_for(robot, srdf=SRDF):
    def frame_pose(frame, _=None):
        return robot.pose(robot.home, frame or robot.root)

    planner, groups = Planner(robot), read_groups(ElementTree.fromstring(srdf), robot.description)
    return SimpleNamespace(planner=planner, requests=Requests(planner.scene, frame_pose, lambda: robot.home, groups))


@pytest.fixture
def rig():
    return rig_for(DEMO)


def planned(rig, asked):
    return rig.planner.plan(asked.start, asked.goal, asked.via, constraints=asked.constraints, **asked.options)


def served(rig, message):
    return planned(rig, rig.requests.motion(message))


def test_a_joint_goal_is_met_from_the_given_start_and_a_scale_of_zero_is_the_nodes(rig):
    state = JointState(name=["finger", *DEMO.joint_names[::-1]], position=[np.nan, *(DEMO.home[::-1] + 0.1)])
    message = request(joint(position=2.9605), start_state=msg.RobotState(joint_state=state))
    message.max_velocity_scaling_factor, message.max_cartesian_speed = 0.5, 0.3
    assert rig.requests.motion(message).options == {"velocity_scale": 0.5, "max_tool_speed": 0.3}
    np.testing.assert_allclose(served(rig, message).positions[[0, -1], :2], [[0.1, 0.3], [2.96, 0.3]], atol=1e-9)
    np.testing.assert_allclose(rig.requests.move(move(message), moving=False).start, DEMO.home, atol=1e-6)


def test_a_goal_for_a_point_of_a_link_in_another_frame(rig):
    where = {"header": Header(frame_id="link1"), "link_name": "hand"}
    wanted = Rotation.from_euler("yz", [2.5, 0.4])
    goal = place((0.4, 0.2, 0.3), target_point_offset=Vector3(x=0.05), **where), turn(wanted.as_quat(), **where)
    hand = DEMO.pose(served(rig, request(*goal)).positions[-1], "hand")
    np.testing.assert_allclose(hand[:3] @ [0.05, 0, 0, 1], [0.4, 0.2, 0.45], atol=1e-3)
    np.testing.assert_allclose(hand[:3, :3], wanted.as_matrix(), atol=1e-3)


@pytest.mark.parametrize("parameterization", [0, 1])
@pytest.mark.parametrize("tolerances", [(0.1, 0.3, 0.2), (0.2, 0.3, 3.1416), (3.1416, 0.05, 0.3)])
def test_the_motion_ends_within_the_region_and_the_tolerances(rig, parameterization, tolerances):
    wanted = Rotation.from_euler("yz", [2.2, 2.0])
    goal = (
        place(region=solid(BOX, 0.2, 0.02, 0.1)),
        turn(wanted.as_quat(), tolerances, parameterization=parameterization),
    )
    tool = DEMO.pose(served(rig, request(*goal)).positions[-1])
    error = wanted.inv() * Rotation.from_matrix(tool[:3, :3])
    assert (np.abs(error.as_rotvec() if parameterization else error.as_euler("XYZ")) <= np.add(tolerances, 1e-4)).all()
    assert (np.abs(tool[:3, 3] - (0.4, 0.2, 0.4)) <= np.add((0.1, 0.01, 0.05), 1e-4)).all()


def test_the_entries_of_goal_constraints_are_alternatives(rig):
    message = msg.MotionPlanRequest(goal_constraints=[constraints(place((-0.4, 0.1, 0.4))), constraints(joint())])
    assert served(rig, message).positions[-1, 0] == 0.5


def test_an_upright_path_constraint_holds_throughout(rig):
    axis = Rotation.from_euler("y", np.pi - 0.05)
    upright = constraints(turn(axis.as_quat(), (0.15, 0.2, np.pi)))
    trajectory = served(rig, request(place((0.1, 0.6, 0.2)), path_constraints=upright))
    axes = tool_poses(DEMO, sampled(trajectory).q)[1][:, :, 2]
    assert np.arccos(axes @ axis.apply([0, 0, 1])).max() <= 0.1501


def test_lines_and_kinematics(rig):
    start, end = DEMO.pose(DEMO.home)[:3, 3], np.array([0.4, 0.2, 0.3])
    for asked in (
        rig.requests.cartesian(lines(pose(end, DOWN))),
        rig.requests.motion(request(place(end), turn(), planner_id="LIN")),
    ):
        path, _ = tool_poses(DEMO, sampled(planned(rig, asked)).q)
        assert np.linalg.norm(np.cross(path - start, end - start), axis=1).max() < 2e-3 * np.linalg.norm(end - start)

    posture = planned(rig, rig.requests.inverse_kinematics(inverse(end, "hand"))).positions[-1].tolist()
    state = msg.RobotState(joint_state=JointState(name=DEMO.joint_names, position=posture))
    forward = SimpleNamespace(header=Header(), fk_link_names=["hand"], robot_state=state)
    np.testing.assert_allclose(rig.requests.forward_kinematics(forward)[0][:3, 3], end, atol=1e-3)


@pytest.mark.parametrize(
    ("message", "word"),
    [
        (msg.MotionPlanRequest(), "empty"),
        (request(), "no constraints"),
        (request(turn()), "orientation"),
        (request(joint(), place()), "joint_constraints"),
        (request(place(), place()), "2 position"),
        (request(joint(), joint()), "twice"),
        (request(joint("finger")), "finger"),
        (request(joint(position=3.0)), "joint1"),
        (request(place(link_name="link4"), turn()), "link4"),
        (request(place(link_name="hand")), "no orientation"),
        (request(place(region=solid(SolidPrimitive.CONE, 1, 1))), "region"),
        (request(place((np.nan, 0, 0))), "finite"),
        (request(place(), turn((0, 0, 0, 0))), "zero quaternion"),
        (request(place(), turn(tolerances=(np.nan, 1, 1))), "tolerances"),
        (request(place(header=Header(frame_id="nowhere"))), "nowhere"),
        (request(joint(), planner_id="LIN"), "LIN"),
        (request(joint("joint3"), group_name="shoulder"), "Hold"),
        (request(place(), group_name="leg"), "unknown group"),
        (request(place(), planner_id="CIRC"), "circular"),
        (request(joint(), path_constraints=constraints(joint())), "joint_constraints"),
        (request(joint(), path_constraints=constraints(place())), "position_constraints"),
        (request(joint(), path_constraints=constraints(turn())), "absolute_z_axis_tolerance"),
        (request(joint(), path_constraints=constraints(turn(QUARTER, (0.1, 0.1, 4)))), "starts"),
        (request(joint(), trajectory_constraints=msg.TrajectoryConstraints(constraints=[constraints()])), "trajectory"),
        (request(joint(), max_cartesian_speed=0.1, cartesian_speed_limited_link="hand"), "speed"),
        (request(joint(), max_velocity_scaling_factor=2.0), "velocity_scale"),
        (request(joint(), start_state=msg.RobotState(joint_state=JointState(name=["j"], position=[0.0]))), "'j'"),
        (
            request(joint(), start_state=msg.RobotState(attached_collision_objects=[msg.AttachedCollisionObject()])),
            "attach",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(rig, message, word):
    with pytest.raises(PlanningError, match=word):
        served(rig, message)


def test_waypoints_in_the_links_own_frame_are_steps_from_the_start_state(rig):
    start = DEMO.home + 0.1
    state = msg.RobotState(joint_state=JointState(name=DEMO.joint_names, position=start.tolist()))
    steps = pose((0.05, 0, 0), QUARTER), pose((0.05, 0, 0))
    end = planned(rig, rig.requests.cartesian(lines(*steps, frame="tool", start_state=state))).positions[-1]
    np.testing.assert_allclose(DEMO.pose(end)[:, 3], DEMO.pose(start) @ [0.05, 0.05, 0, 1], atol=1e-3)


def test_a_link_beside_the_tip_follows_a_line_unless_the_tool_turns(rig):
    asked = rig.requests.cartesian(lines(*[pose((0, 0, 0.05))] * 2, frame="hand", group_name="flange"))
    hand = DEMO.pose(planned(rig, asked).positions[-1], "hand")
    np.testing.assert_allclose(hand[:, 3], DEMO.pose(DEMO.home, "hand") @ [0, 0, 0.1, 1], atol=1e-3)
    with pytest.raises(PlanningError, match="turns"):
        rig.requests.cartesian(lines(pose((0, 0, 0.05), QUARTER), frame="hand", link_name="hand"))


@pytest.mark.parametrize(("group", "link"), [("flange", "hand"), ("arm", "tool"), ("", "tool")])
def test_no_link_name_means_the_last_link_of_the_group(rig, group, link):
    end = (0.4, 0.2, 0.3)
    goal = request(place(end), turn(), group_name=group)
    for asked in rig.requests.inverse_kinematics(inverse(end, group=group)), rig.requests.motion(goal):
        np.testing.assert_allclose(DEMO.pose(planned(rig, asked).positions[-1], link)[:3, 3], end, atol=1.1e-3)


def test_any_group_means_the_tip_where_the_srdf_has_none():
    rig, end = rig_for(DEMO, "<robot/>"), (0.4, 0.2, 0.3)
    asked = rig.requests.inverse_kinematics(inverse(end, group="manipulator"))
    np.testing.assert_allclose(asked.goal.position, end)


def test_the_fr3s_arm_group_ends_at_its_flange(shared):
    robot = vendor_arm(shared, "fr3")
    rig = rig_for(robot, vendor_files(shared, "fr3")["srdf"].read_text())
    asked = rig.requests.inverse_kinematics(inverse((0.4, 0.1, 0.5), group="fr3_arm"))
    flange = robot.pose(planned(rig, asked).positions[-1], "fr3_link8")
    np.testing.assert_allclose(flange[:3], [[-1, 0, 0, 0.4], [0, 1, 0, 0.1], [0, 0, -1, 0.5]], atol=2e-3)


@pytest.mark.parametrize(("end", "spin"), [((0.4, 0.25, 0.3), 0.0), (DEMO.pose(DEMO.home)[:3, 3] + 0.01, 1.5)])
def test_the_scales_of_a_lin_motion_multiply_the_cartesian_limits(end, spin):
    robot = replace(DEMO, limits=replace(DEMO.limits, cartesian=CartesianLimits(0.5, 1.0, 0.8, 0.6)))
    rig, wanted = rig_for(robot), Rotation.from_euler("z", spin) * Rotation.from_quat(DOWN)
    scales = {"max_velocity_scaling_factor": 0.5, "max_acceleration_scaling_factor": 0.4}
    message = request(place(end), turn(wanted.as_quat()), planner_id="LIN", **scales)
    trajectory = rig.requests.finished(message, served(rig, message))
    rig.planner.verify(trajectory)
    times, step = np.linspace(0, trajectory.duration, 2000, retstep=True)
    path, rotations = tool_poses(DEMO, trajectory.at(times).position)
    turns = (Rotation.from_matrix(rotations[1:]) * Rotation.from_matrix(rotations[:-1]).inv()).as_rotvec()
    rates = np.diff(path, axis=0) / step, np.diff(path, 2, axis=0) / step**2, turns / step
    shares = [np.linalg.norm(rate, axis=1).max() / most for rate, most in zip(rates, (0.25, 0.32, 0.3), strict=True)]
    assert 0.6 < max(shares) <= 1

    with pytest.raises(PlanningError, match="execute_trajectory"):
        rig.requests.move(move(message), moving=False)
    with pytest.raises(PlanningError, match="scaling factors"):
        rig.requests.motion(request(place(end), turn(), planner_id="LIN"))


def test_jump_thresholds_bound_the_joints_travel_in_one_step(rig):
    def check(relative=0.0, revolute=0.0, max_step=0.01):
        thresholds = {"jump_threshold": relative, "revolute_jump_threshold": revolute, "prismatic_jump_threshold": 1e-9}
        check_jumps(DEMO, trajectory, SimpleNamespace(max_step=max_step, **thresholds))

    start, end = DEMO.pose(DEMO.home)[:3, 3], np.array([0.2, 0.3, 0.3])
    trajectory = planned(rig, rig.requests.cartesian(lines(pose(end, DOWN))))
    postures = sampled(trajectory).q
    along = np.linalg.norm(tool_poses(DEMO, postures)[0] - start, axis=1)
    steps = np.abs(np.diff([np.interp(np.arange(0, along[-1], 0.01), along, joint) for joint in postures.T]))
    uneven = steps.sum(axis=0).max() / steps.sum(axis=0).mean()
    check(1.1 * uneven, 1.1 * steps.max())
    for refused in {"relative": 0.9 * uneven}, {"revolute": 0.9 * steps.max()}, {"relative": 9.0, "max_step": 0.0}:
        with pytest.raises(PlanningError, match="max_step"):
            check(**refused)


def test_a_start_state_may_only_repeat_what_the_arm_holds(rig):
    def start(message, link="hand"):
        held = msg.AttachedCollisionObject(link_name=link, object=message)
        return rig.requests.start(msg.RobotState(attached_collision_objects=[held]))

    rig.planner.scene.attach("thing", "hand", shape=Sphere(0.02, position=(0, 0, 0.2)))
    np.testing.assert_array_equal([start(body()), start(ball(position=(0, 0, 0.2)))], [DEMO.home] * 2)
    larger = body(pose=pose((0, 0, 0.2)), primitives=[solid(SPHERE, 0.1)])
    for changed in (larger,), (ball(position=(0, 0, 0.3)),), (body(), "link3"), (body(operation=REMOVE),):
        with pytest.raises(PlanningError, match="attach objects in the scene"):
            start(*changed)


def test_looking_around_is_refused(rig):
    with pytest.raises(PlanningError, match="look_around"):
        rig.requests.move(move(request(joint()), look_around=True), moving=False)


def test_a_trajectory_for_another_controller_or_for_later_is_refused(rig):
    def asked(controller="/left/arm_controller", names=(), stamp=0):
        joints = trajectory_message(trajectory, stamp)
        given = SimpleNamespace(joint_trajectory=joints, multi_dof_joint_trajectory=MultiDOFJointTrajectory())
        return execution(SimpleNamespace(trajectory=given, controller_names=names), DEMO, [controller], 50 * 10**9)

    trajectory = rig.planner.plan(DEMO.home, JointGoal(DEMO.home + 0.1))
    for request in asked(), asked(names=["arm_controller"], stamp=49 * 10**9), asked(isolation.CONTROLLER, ["any"]):
        np.testing.assert_array_equal(request.trajectory.positions, trajectory.positions)
    with pytest.raises(PlanningError, match="controller_names"):
        asked(names=["right_controller"])
    with pytest.raises(PlanningError, match="later"):
        asked(stamp=52 * 10**9)
