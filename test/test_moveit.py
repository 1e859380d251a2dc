"""MoveIt's requests and scene messages, with or without moveit_msgs."""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Vector3
from moveit_messages import msg
from oracle import sampled, tool_poses
from rig import Rig
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import JointState
from shape_msgs import msg as shape_msgs
from shape_msgs.msg import SolidPrimitive
from std_msgs.msg import Header

from tempopt_ros.collision.shapes import PointCloud
from tempopt_ros.errors import PlanningError
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.moveit.planning import Requests
from tempopt_ros.ros.moveit.scene import SceneEditor

DEMO = Robot.demo()
ADD, REMOVE, APPEND, MOVE = b"\0", b"\1", b"\2", b"\3"
DOWN, QUARTER = (0.0, 1.0, 0.0, 0.0), (0.0, 0.0, 0.5**0.5, 0.5**0.5)
BOX, SPHERE, CYLINDER = SolidPrimitive.BOX, SolidPrimitive.SPHERE, SolidPrimitive.CYLINDER


def pose(position=(0, 0, 0), orientation=(0, 0, 0, 1)):
    point, turn = (dict(zip("xyzw", map(float, each), strict=False)) for each in (position, orientation))
    return Pose(position=Point(**point), orientation=Quaternion(**turn))


def solid(kind, *dimensions):
    return SolidPrimitive(type=kind, dimensions=list(map(float, dimensions)))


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


def frame_pose(frame, _=None):
    return DEMO.pose(DEMO.home, frame or DEMO.root)


@pytest.fixture
def rig():
    rig = Rig(DEMO)
    rig.run(0.1)
    rig.scene, rig.editor = rig.planner.scene, SceneEditor(rig.commander, frame_pose)
    rig.requests = Requests(rig.commander, frame_pose)
    return rig


def planned(rig, asked):
    return rig.planner.plan(asked.start, asked.goal, asked.via, **asked.options)


def served(rig, message):
    return planned(rig, rig.requests.motion(message))


def test_a_joint_goal_is_met_from_the_given_start_and_a_scale_of_zero_is_the_nodes(rig):
    state = JointState(name=["finger", *DEMO.joint_names[::-1]], position=[np.nan, *(DEMO.home[::-1] + 0.1)])
    message = request(joint(position=2.9605), start_state=msg.RobotState(joint_state=state))
    message.max_velocity_scaling_factor, message.max_cartesian_speed = 0.5, 0.3
    assert rig.requests.motion(message).options == {"velocity_scale": 0.5, "max_tool_speed": 0.3}
    np.testing.assert_allclose(served(rig, message).positions[[0, -1], :2], [[0.1, 0.3], [2.96, 0.3]], atol=1e-9)
    np.testing.assert_allclose(rig.requests.motion(message, from_here=True).start, DEMO.home, atol=1e-6)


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
    lines = SimpleNamespace(header=Header(), link_name="", waypoints=[pose(end, DOWN)])
    for field in ("start_state", "path_constraints", "max_cartesian_speed", "cartesian_speed_limited_link"):
        setattr(lines, field, getattr(request(), field))
    lines.max_velocity_scaling_factor = lines.max_acceleration_scaling_factor = 0.0
    for asked in rig.requests.cartesian(lines), rig.requests.motion(request(place(end), turn(), planner_id="LIN")):
        path, _ = tool_poses(DEMO, sampled(planned(rig, asked)).q)
        assert np.linalg.norm(np.cross(path - start, end - start), axis=1).max() < 2e-3 * np.linalg.norm(end - start)

    wanted = {"pose_stamped": PoseStamped(pose=pose(end, DOWN)), "ik_link_name": "hand", "pose_stamped_vector": []}
    inverse = SimpleNamespace(constraints=msg.Constraints(), robot_state=msg.RobotState(), **wanted)
    posture = planned(rig, rig.requests.inverse_kinematics(inverse)).positions[-1].tolist()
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


def body(name="thing", operation=ADD, **fields):
    return msg.CollisionObject(id=name, operation=operation, **fields)


def ball(name="thing", position=(1, 0, 0), operation=ADD):
    return body(name, operation, pose=pose(position), primitives=[solid(SPHERE, 0.02)])


def centres(shape):
    return np.round([piece.position for piece in shape.pieces()], 6).tolist()


def test_shapes_are_placed_by_frame_pose_and_shape_pose_and_move_as_one(rig):
    shapes = {"primitives": [solid(CYLINDER, 0.5, 0.1), solid(BOX, 1, 2, 3)], "primitive_poses": [pose((1, 0, 0))]}
    rig.editor.collision_object(body(header=Header(frame_id="link1"), pose=pose((2, 0, 0), QUARTER), **shapes))
    cylinder, _ = rig.scene.objects["thing"].pieces()
    assert (cylinder.height, cylinder.radius) == (0.5, 0.1)
    assert centres(rig.scene.objects["thing"]) == [[2, 1, 0.15], [2, 0, 0.15]]
    rig.editor.collision_object(ball(position=(2, 0, 1.15), operation=APPEND))
    rig.editor.collision_object(body(operation=MOVE, pose=pose((5, 0, 0))))
    assert centres(rig.scene.objects["thing"]) == [[6, 0, 0], [5, 0, 0], [5, 0, 1]]

    rig.editor.collision_object(body(primitives=[solid(SPHERE, 1)], primitive_poses=[pose((3, 0, 0))]))
    rig.editor.collision_object(body(operation=MOVE, pose=pose((5, 0, 0))))
    assert centres(rig.scene.objects["thing"]) == [[5, 0, 0]]
    rig.editor.collision_object(body("", REMOVE))
    assert not rig.scene.objects


@pytest.mark.parametrize("sign", [2.0, -2.0])
def test_a_plane_leaves_the_arms_side_free(rig, sign):
    rig.editor.collision_object(body(planes=[shape_msgs.Plane(coef=[0.0, sign, 0.0, -0.3 * sign])]))
    world, pan = rig.scene.world(), np.eye(7)[0]
    assert not world.contact(DEMO.home) and world.contact(DEMO.home + 1.5 * pan).other == "thing"


def test_attaching_takes_the_world_object_and_detaching_puts_it_back(rig):
    rig.editor.collision_object(ball())
    held = msg.AttachedCollisionObject(link_name="hand", object=body(), touch_links=["link5"], weight=0.4)
    rig.editor.attached_object(held)
    rig.editor.attached_object(msg.AttachedCollisionObject(link_name="link3", object=ball("other", (0, 0, 0.1))))
    shape, link, touch = rig.scene.attached["thing"]
    assert (shape.mass, link, touch, rig.scene.objects) == (0.4, "hand", {"link5"}, {})
    rig.editor.attached_object(msg.AttachedCollisionObject(link_name="hand", object=body("", REMOVE)))
    assert centres(rig.scene.objects["thing"]) == [[1, 0, 0]] and centres(rig.scene.attached["other"].shape) == [
        [0, 0, 0.1]
    ]


def test_a_scene_that_is_read_and_written_back_keeps_its_shapes_and_its_clouds(rig):
    corners = [Point(x=3.0), Point(y=3.0), Point(z=3.0)]
    mesh = shape_msgs.Mesh(vertices=corners, triangles=[shape_msgs.MeshTriangle(vertex_indices=[0, 1, 2])])
    shapes = {"primitives": [solid(CYLINDER, 0.5, 0.1), solid(BOX, 1, 2, 3)], "meshes": [mesh]}
    rig.editor.collision_object(body(pose=pose((4, 0, 0), QUARTER), primitive_poses=[pose((1, 0, 0))], **shapes))
    rig.editor.collision_object(body("wall", planes=[shape_msgs.Plane(coef=[1.0, 0.0, 0.0, 2.0])]))
    rig.editor.attached_object(msg.AttachedCollisionObject(object=ball("held", (0, 0, 0.1)), weight=0.3))
    rig.scene.add("scan", PointCloud([[2, 2, 2]]))
    before, scene = rig.scene.objects, msg.PlanningScene()
    rig.editor.describe(scene, msg)
    rig.editor.planning_scene(
        msg.PlanningScene(is_diff=True, world=msg.PlanningSceneWorld(collision_objects=[ball("x")]))
    )
    assert len(rig.scene.objects) == 4

    rig.editor.planning_scene(scene)
    assert {name: centres(shape) for name, shape in rig.scene.objects.items()} == {
        name: centres(shape) for name, shape in before.items()
    }
    cylinder, box, _ = rig.scene.objects["thing"].pieces()
    assert (cylinder.height, list(box.size), rig.scene.attached["held"].shape.mass) == (0.5, [1, 2, 3], 0.3)
    rig.editor.planning_scene(msg.PlanningScene())
    assert list(rig.scene.objects) == ["scan"] and not rig.scene.attached


def diff(*objects, **fields):
    return msg.PlanningScene(is_diff=True, world=msg.PlanningSceneWorld(collision_objects=objects), **fields)


def with_octomap():
    scene = diff()
    scene.world.octomap.octomap.data = [1]
    return scene


ALLOWED = msg.AllowedCollisionMatrix(entry_names=["thing"], entry_values=[msg.AllowedCollisionEntry(enabled=[True])])


@pytest.mark.parametrize(
    ("scene", "word"),
    [
        (diff(body()), "no shapes"),
        (diff(body(primitives=[solid(BOX, 1, 1)])), "3 dimensions"),
        (diff(body(primitives=[solid(SolidPrimitive.PRISM, 1)])), "not supported"),
        (diff(body(primitives=[solid(SPHERE, 1)], primitive_poses=[pose(), pose()])), "2 poses"),
        (diff(body(planes=[shape_msgs.Plane()])), "direction"),
        (diff(body(meshes=[shape_msgs.Mesh()])), "vertices"),
        (diff(body(header=Header(frame_id="nowhere"), primitives=[solid(SPHERE, 1)])), "nowhere"),
        (diff(body(operation=MOVE)), "unknown object"),
        (diff(body(operation=REMOVE)), "unknown object"),
        (diff(ball(operation=b"\7")), "operation"),
        (diff(link_padding=[msg.LinkPadding(link_name="hand", padding=0.1)]), "padding"),
        (diff(allowed_collision_matrix=ALLOWED), "cannot be allowed"),
        (with_octomap(), "octomap"),
    ],
)
def test_a_scene_that_cannot_be_modelled_is_refused(rig, scene, word):
    with pytest.raises(PlanningError, match=word):
        rig.editor.planning_scene(scene)
