"""A motion planner for robot arms that optimises path and timing together. Importing it needs no ROS."""

from tempopt_ros.collision.movers import Track, Uncertainty
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box, Compound, Cylinder, Mesh, Plane, PointCloud, Sphere
from tempopt_ros.collision.tool import Tool
from tempopt_ros.constraints.hold import Hold
from tempopt_ros.constraints.inside import Inside
from tempopt_ros.constraints.look_at import LookAt
from tempopt_ros.constraints.relative_pose import RelativePose
from tempopt_ros.constraints.upright import Upright
from tempopt_ros.constraints.user import Constraint, Cost
from tempopt_ros.control.costs import Target
from tempopt_ros.control.optimise import optimise
from tempopt_ros.control.system import System
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import JointGoal, Payload, PoseGoal
from tempopt_ros.model.steps import AllOf, AnyOf, AnyOrder, Event, Follow, Grip, Pick, Place, Release, Shift
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.robot import Robot

__all__ = [
    "AllOf",
    "AnyOf",
    "AnyOrder",
    "Box",
    "Code",
    "Compound",
    "Constraint",
    "Cost",
    "Cylinder",
    "Event",
    "Follow",
    "Grip",
    "Hold",
    "Inside",
    "JointGoal",
    "LookAt",
    "Mesh",
    "Payload",
    "Pick",
    "Place",
    "Plane",
    "Planner",
    "PlanningError",
    "PointCloud",
    "PoseGoal",
    "RelativePose",
    "Release",
    "Robot",
    "Scene",
    "Shift",
    "Sphere",
    "System",
    "Target",
    "Tool",
    "Track",
    "Tracking",
    "Trajectory",
    "Uncertainty",
    "Upright",
    "optimise",
]
