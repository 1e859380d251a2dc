"""MoveIt's messages: the real ones where moveit_msgs is installed, and else plain objects with the fields we read."""

from types import SimpleNamespace

from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from sensor_msgs.msg import JointState, MultiDOFJointState
from shape_msgs.msg import SolidPrimitive
from std_msgs.msg import Header

ADD, REMOVE, APPEND, MOVE = b"\0", b"\1", b"\2", b"\3"
DOWN, QUARTER = (0.0, 1.0, 0.0, 0.0), (0.0, 0.0, 0.5**0.5, 0.5**0.5)
BOX, SPHERE, CYLINDER = SolidPrimitive.BOX, SolidPrimitive.SPHERE, SolidPrimitive.CYLINDER


def _kind(lists="", **defaults):
    """A class with those fields. A default that can be called is made anew for each message."""
    defaults |= dict.fromkeys(lists.split(), list)

    def make(**fields):
        assert fields.keys() <= defaults.keys()
        return SimpleNamespace(**{name: made() if callable(made) else made for name, made in defaults.items()} | fields)

    return make


try:
    from moveit_msgs import msg
except ImportError:
    msg = SimpleNamespace()
    msg.JointConstraint = _kind(joint_name="", position=0.0, tolerance_above=0.0, tolerance_below=0.0)
    msg.BoundingVolume = _kind("primitives primitive_poses")
    msg.PositionConstraint = _kind(
        header=Header, link_name="", target_point_offset=Vector3, constraint_region=msg.BoundingVolume
    )
    _tolerances = {f"absolute_{axis}_axis_tolerance": 0.0 for axis in "xyz"}
    msg.OrientationConstraint = _kind(
        header=Header, link_name="", orientation=Quaternion, parameterization=0, **_tolerances
    )
    msg.Constraints = _kind("joint_constraints position_constraints orientation_constraints visibility_constraints")
    msg.TrajectoryConstraints = _kind("constraints")
    msg.RobotState = _kind(
        "attached_collision_objects", joint_state=JointState, multi_dof_joint_state=MultiDOFJointState, is_diff=False
    )
    msg.MotionPlanRequest = _kind(
        "goal_constraints",
        start_state=msg.RobotState,
        path_constraints=msg.Constraints,
        trajectory_constraints=msg.TrajectoryConstraints,
        planner_id="",
        group_name="",
        allowed_planning_time=0.0,
        max_velocity_scaling_factor=0.0,
        max_acceleration_scaling_factor=0.0,
        cartesian_speed_limited_link="",
        max_cartesian_speed=0.0,
    )
    _shapes = "primitives primitive_poses meshes mesh_poses planes plane_poses"
    msg.CollisionObject = _kind(_shapes, header=Header, pose=Pose, id="", operation=b"\0")
    msg.AttachedCollisionObject = _kind("touch_links", link_name="", object=msg.CollisionObject, weight=0.0)
    msg.PlanningSceneWorld = _kind("collision_objects", octomap=_kind(octomap=_kind("data", id="")))
    msg.AllowedCollisionEntry = _kind("enabled")
    msg.AllowedCollisionMatrix = _kind("entry_names entry_values default_entry_names default_entry_values")
    msg.LinkPadding = _kind(link_name="", padding=0.0)
    msg.LinkScale = _kind(link_name="", scale=0.0)
    msg.PlanningScene = _kind(
        "link_padding link_scale",
        robot_state=msg.RobotState,
        world=msg.PlanningSceneWorld,
        allowed_collision_matrix=msg.AllowedCollisionMatrix,
        name="",
        robot_model_name="",
        is_diff=False,
    )


def pose(position=(0, 0, 0), orientation=(0, 0, 0, 1)):
    point, turn = (dict(zip("xyzw", map(float, each), strict=False)) for each in (position, orientation))
    return Pose(position=Point(**point), orientation=Quaternion(**turn))


def solid(kind, *dimensions):
    return SolidPrimitive(type=kind, dimensions=list(map(float, dimensions)))


def body(name="thing", operation=ADD, **fields):
    return msg.CollisionObject(id=name, operation=operation, **fields)


def ball(name="thing", position=(1, 0, 0), operation=ADD):
    return body(name, operation, pose=pose(position), primitives=[solid(SPHERE, 0.02)])
