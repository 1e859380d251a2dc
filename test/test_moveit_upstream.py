"""The MoveIt interface of a running node, with pymoveit2 as its client."""

from importlib.resources import files

import numpy as np
import pytest
from arms import PAN
from nodes import PATIENCE, UNHURRIED, Client, joints

pytest.importorskip("pymoveit2", reason="needs pymoveit2 and moveit_msgs")

import pymoveit2
import rclpy
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import TransformStamped
from moveit_messages import ball
from moveit_msgs.action import MoveGroup
from moveit_msgs.msg import CollisionObject, Constraints, JointConstraint, MoveItErrorCodes, PlanningScene
from moveit_msgs.srv import GetPlannerParams, GetPlanningScene, QueryPlannerInterfaces
from rclpy.action import ActionClient, ActionServer
from rclpy.duration import Duration
from std_msgs.msg import Header, String
from tempopt_interfaces.srv import GetScene
from tf2_ros import StaticTransformBroadcaster

from tempopt_ros.errors import Code
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import xyz
from tempopt_ros.ros.moveit.codes import ERROR_CODES, FAILURE
from tempopt_ros.ros.moveit.scene import LOST
from tempopt_ros.ros.moveit.topics import SCENE_QUEUE
from tempopt_ros.ros.processes import Processes
from tempopt_ros.ros.running import LATCHED

DEMO = Robot.demo()
DOWN, LEVEL = [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 0.0, 1.0]


@pytest.fixture(scope="module")
def client():
    """In a namespace, where pymoveit2's services are relative names and its topics are not."""
    with Processes() as ros:
        ros.start("planner_node", "left", urdf="demo", velocity_scale=1.0, acceleration_scale=1.0, **UNHURRIED)
        ros.start("simulator_node", "left", urdf="demo")
        client = Client(ros, "left")
        client.wait_until_ready()
        rclpy.init()  # pymoveit2 spins on the global executor
        yield client
        rclpy.shutdown()


def spin(node, condition):
    for _ in range(3000):
        if condition():
            return
        rclpy.spin_once(node, timeout_sec=0.02)
    pytest.fail("it did not happen")


@pytest.fixture(params=[False, True], ids=["plan and execute", "move_action"])
def arm(client, request):
    node = rclpy.create_node("script", namespace="left")
    arm = pymoveit2.MoveIt2(node, list(DEMO.joint_names), "base_link", "tool", use_move_group_action=request.param)
    arm.node, arm.allowed_planning_time = node, 30.0
    servers = arm._execute_trajectory_action_client, arm._MoveIt2__move_action_client
    spin(node, lambda: arm.joint_state and all(server.server_is_ready() for server in servers))
    spin(node, lambda: all(publisher.get_subscription_count() for publisher in list(node.publishers)[1:]))
    spin(node, arm.clear_all_collision_objects().done)
    arm.move_to_configuration(DEMO.home.tolist())
    assert arm.wait_until_executed()
    yield arm
    node.destroy_node()


def test_the_error_codes_are_moveits():
    for code, name in [
        ("ok", "SUCCESS"),
        (Code.START_IN_COLLISION, "START_STATE_IN_COLLISION"),
        (Code.GOAL_IN_COLLISION, "GOAL_IN_COLLISION"),
        (Code.UNREACHABLE, "NO_IK_SOLUTION"),
        (Code.STALE_STATE, "ROBOT_STATE_STALE"),
        (Code.UNKNOWN_FRAME, "FRAME_TRANSFORM_FAILURE"),
    ]:
        assert ERROR_CODES[code] == getattr(MoveItErrorCodes, name)
    assert FAILURE == MoveItErrorCodes.FAILURE


def test_joint_pose_and_cartesian_goals_and_kinematics(client, arm):
    arm.move_to_configuration((DEMO.home + 0.3).tolist())
    assert arm.wait_until_executed()
    np.testing.assert_allclose(client.posture(), DEMO.home + 0.3, atol=1e-3)
    for position, cartesian in ([0.4, 0.2, 0.3], False), ([0.4, -0.1, 0.3], True):
        arm.move_to_pose(position=position, quat_xyzw=DOWN, cartesian=cartesian)
        assert arm.wait_until_executed()
        np.testing.assert_allclose(xyz(arm.compute_fk().pose.position), position, atol=1.5e-3)
    solution = arm.compute_ik([0.3, 0.3, 0.5], DOWN)
    np.testing.assert_allclose(DEMO.pose(solution.position)[:3, 3], [0.3, 0.3, 0.5], atol=1e-3)
    arm.set_path_joint_constraint([0.0], ["joint1"])
    assert arm.plan(joint_positions=DEMO.home.tolist()) is None


def test_objects_are_added_attached_and_removed_in_the_order_of_sending(client, arm):
    goal, tool = DEMO.home + PAN, DEMO.pose(DEMO.home)[:3, 3]
    arm.add_collision_box("crate", [0.1] * 3, position=DEMO.pose(goal)[:3, 3], quat_xyzw=LEVEL)
    arm.add_collision_cylinder("post", 0.5, 0.05, position=[-0.6, 0, 0.25], quat_xyzw=LEVEL)
    arm.add_collision_cone("cone", 0.3, 0.1, position=[0, -0.8, 0.15], quat_xyzw=LEVEL)
    arm.add_collision_sphere("ball", 0.02, position=tool)
    arm.attach_collision_object("ball", weight=0.2)
    assert arm.plan(joint_positions=goal.tolist()) is None
    arm.move_collision("crate", [2, 0, 0], LEVEL)
    arm.remove_collision_object("post")
    arm.move_to_configuration(goal.tolist())
    assert arm.wait_until_executed()
    arm.detach_collision_object("ball")
    assert arm.update_planning_scene()
    found = {each.id: xyz(each.pose.position) for each in arm.planning_scene.world.collision_objects}
    assert found.keys() == {"crate", "cone", "ball"}
    np.testing.assert_allclose(found["ball"], DEMO.pose(goal)[:3, 3], atol=1e-3)


def test_an_object_is_passed_through_only_while_collisions_with_it_are_allowed(client, arm):
    def allow(allowed):
        spin(arm.node, (future := arm.allow_collisions("curtain", allowed)).done)
        assert arm.process_allow_collision_future(future)

    goal = (DEMO.home + PAN).tolist()
    arm.add_collision_box("curtain", [0.2] * 3, position=DEMO.pose(goal)[:3, 3], quat_xyzw=LEVEL)
    assert arm.plan(joint_positions=goal) is None
    allow(True)
    arm.move_to_configuration(goal)
    assert arm.wait_until_executed()
    allow(False)
    assert arm.plan(joint_positions=DEMO.home.tolist()) is None
    spin(arm.node, arm.clear_all_collision_objects().done)


def test_a_trajectory_that_is_handed_in_is_verified(client, arm):
    def refusal(trajectory):
        arm.execute(trajectory)
        assert not arm.wait_until_executed()
        return arm.get_last_execution_error_code()

    goal = (DEMO.home + 2 * PAN).tolist()
    hasty = arm.plan(joint_positions=goal)
    hasty.points[len(hasty.points) // 2].velocities[0] = 9.0
    assert "joint1" in refusal(hasty).message
    elsewhere = arm.plan(joint_positions=goal, start_joint_state=(DEMO.home + PAN).tolist())
    assert refusal(elsewhere).val == MoveItErrorCodes.START_STATE_INVALID
    blocked = arm.plan(joint_positions=goal)
    arm.add_collision_sphere("ball", 0.1, position=DEMO.pose(DEMO.home + PAN)[:3, 3])
    assert "ball" in refusal(blocked).message
    np.testing.assert_allclose(client.posture(), DEMO.home, atol=1e-3)


def test_the_stop_event_brakes(client, arm):
    arm.max_velocity = 0.05
    arm.move_to_configuration((DEMO.home + 2.8 * PAN).tolist())
    spin(arm.node, lambda: arm.query_state() == pymoveit2.MoveIt2State.EXECUTING and arm.joint_state.position[0] > 0.03)
    arm.cancel_execution()
    spin(arm.node, arm.get_last_execution_error_code)
    assert arm.get_last_execution_error_code().val == MoveItErrorCodes.PREEMPTED and client.posture()[0] < 2


def test_move_action_can_only_plan_refuses_objects_in_a_scene_diff_and_brakes_on_a_cancel(client):
    mover, goal, before = ActionClient(client.node, MoveGroup, "move_action"), MoveGroup.Goal(), client.posture()
    client.wait(mover.server_is_ready)
    goal.request.goal_constraints = [
        Constraints(joint_constraints=[JointConstraint(joint_name="joint1", position=-2.8)])
    ]
    goal.request.max_velocity_scaling_factor = 0.05
    diff = goal.planning_options.planning_scene_diff
    goal.request.start_state.is_diff = diff.is_diff = diff.robot_state.is_diff = goal.planning_options.plan_only = True

    def ended(handle):
        return client.result(handle.get_result_async())

    result = ended(client.result(mover.send_goal_async(goal))).result
    assert result.planned_trajectory.joint_trajectory.points[-1].positions[0] == -2.8
    np.testing.assert_allclose(
        [result.trajectory_start.joint_state.position, client.posture()], [before] * 2, atol=1e-4
    )

    goal.planning_options.plan_only = False
    handle = client.result(mover.send_goal_async(goal))
    client.wait(lambda: client.posture()[0] < before[0] - 0.02)
    handle.cancel_goal_async()
    assert ended(handle).status == GoalStatus.STATUS_CANCELED and client.posture()[0] > -2

    goal.planning_options.plan_only = True
    diff.allowed_collision_matrix.default_entry_names = ["hand"]
    diff.allowed_collision_matrix.default_entry_values = [True]
    assert ended(client.result(mover.send_goal_async(goal))).result.error_code.val == MoveItErrorCodes.SUCCESS
    diff.world.collision_objects = [CollisionObject(id="crate")]
    assert "planning_scene_diff" in ended(client.result(mover.send_goal_async(goal))).result.error_code.message


def test_the_cpp_clients_queries_are_answered(client):
    (planner,) = client.result(client.send(QueryPlannerInterfaces, "query_planner_interface")).planner_interfaces
    assert "LIN" in planner.planner_ids
    assert not client.result(client.send(GetPlannerParams, "get_planner_params")).params.keys


def test_an_obstacle_that_is_refused_stops_all_goals_until_it_is_sent_again(client, arm):
    arm.add_collision_sphere("crate", 0.1, position=[2, 0, 0], frame_id="nowhere")
    assert arm.plan(joint_positions=(DEMO.home + PAN).tolist()) is None
    assert "'crate'" in client.move(goal=joints(DEMO.home + PAN)).message
    assert "'crate'" in client.result(client.send(GetScene, "tempopt/get_scene")).message
    arm.add_collision_sphere("crate", 0.1, position=[2, 0, 0])
    assert arm.plan(joint_positions=(DEMO.home + PAN).tolist())


def test_beside_a_later_server_it_brakes_withdraws_keeps_reading_the_scene_and_returns(client):
    def offered():
        return client.node.count_services("/left/execute_trajectory/_action/send_goal")

    def names():
        return {each.name for each in client.result(client.send(GetScene, "tempopt/get_scene")).objects}

    assert client.move(goal=joints(DEMO.home)).success
    mover, goal = ActionClient(client.node, MoveGroup, "move_action"), MoveGroup.Goal()
    goal.request.goal_constraints = [
        Constraints(joint_constraints=[JointConstraint(joint_name="joint1", position=2.8)])
    ]
    goal.request.max_velocity_scaling_factor = 0.03
    client.wait(mover.server_is_ready)
    ended = client.result(mover.send_goal_async(goal)).get_result_async()
    client.wait(lambda: client.posture()[0] > 0.02)
    rival = ActionServer(client.node, MoveGroup, "move_action", lambda _: None)
    assert "another server" in client.result(ended).result.error_code.message and client.posture()[0] < 2
    client.wait(lambda: not offered())

    objects = client.node.create_publisher(CollisionObject, "collision_object", 1)
    monitored, scene = client.node.create_publisher(PlanningScene, "monitored_planning_scene", 1), PlanningScene()
    client.wait(lambda: objects.get_subscription_count() and monitored.get_subscription_count())
    scene.is_diff, scene.world.collision_objects = True, [ball("applied", (0, 3, 0))]
    objects.publish(ball("published", (3, 0, 0)))
    monitored.publish(scene)
    client.wait(lambda: names() >= {"published", "applied"})
    rival.destroy()
    client.wait(offered)
    goal.request.goal_constraints[0].joint_constraints[0].position, goal.request.max_velocity_scaling_factor = 0.0, 1.0
    client.wait(mover.server_is_ready)
    client.ros.wait(lambda: False, 1.0)
    ended = client.result(mover.send_goal_async(goal)).get_result_async()
    assert client.result(ended).result.error_code.val == MoveItErrorCodes.SUCCESS


@pytest.mark.parametrize("moves", [0, 700, SCENE_QUEUE.depth + 100])
def test_what_is_published_before_the_node_is_ready_is_applied_or_known_to_be_lost(moves):
    with Processes() as ros:
        ros.start("planner_node", tip="tool")  # it waits for robot_description
        client = Client(ros)
        camera = TransformStamped(header=Header(frame_id="base_link"), child_frame_id="camera")
        StaticTransformBroadcaster(client.node).sendTransform(camera)
        objects = client.node.create_publisher(CollisionObject, "collision_object", moves + 2)
        client.wait(objects.get_subscription_count)
        client.wait_for_state("waiting")
        table = ball("table", (2, 0, 0))
        table.header.frame_id = "camera"
        for message in table, *(ball("tracked", (3, step / 1000, 0)) for step in range(moves)):
            objects.publish(message)
        assert objects.wait_for_all_acked(Duration(seconds=PATIENCE))
        urdf = (files("tempopt_ros") / "robot/demo/arm.urdf").read_text()
        client.node.create_publisher(String, "robot_description", LATCHED).publish(String(data=urdf))
        client.wait_for_state("ready")
        scene = client.result(client.send(GetPlanningScene, "get_planning_scene")).scene
        overflowed = moves > SCENE_QUEUE.depth
        assert ("table" in [each.id for each in scene.world.collision_objects]) != overflowed
        assert (LOST in client.result(client.send(GetScene, "tempopt/get_scene")).message) == overflowed


def test_the_interface_can_be_switched_off():
    with Processes() as ros:
        ros.start("planner_node", urdf="demo", moveit=False)
        client = Client(ros)
        client.wait_for_state("ready")
        client.wait(client.mover.server_is_ready)
        assert "/plan_kinematic_path" not in dict(client.node.get_service_names_and_types())
