"""A motion planner for robot arms that optimises path and timing together. Importing it needs no ROS."""

from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box, Compound, Cylinder, Mesh, Plane, PointCloud, Sphere
from tempopt_ros.constraints.hold import Hold
from tempopt_ros.constraints.inside import Inside
from tempopt_ros.constraints.look_at import LookAt
from tempopt_ros.constraints.upright import Upright
from tempopt_ros.constraints.user import Constraint, Cost
from tempopt_ros.control.costs import Target
from tempopt_ros.control.optimise import optimise
from tempopt_ros.control.system import System
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import AnyOf, JointGoal, Payload, PoseGoal
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.robot import Robot

__all__ = [
    "AnyOf",
    "Box",
    "Code",
    "Compound",
    "Constraint",
    "Cost",
    "Cylinder",
    "Hold",
    "Inside",
    "JointGoal",
    "LookAt",
    "Mesh",
    "Payload",
    "Plane",
    "Planner",
    "PlanningError",
    "PointCloud",
    "PoseGoal",
    "Robot",
    "Scene",
    "Sphere",
    "System",
    "Target",
    "Trajectory",
    "Upright",
    "optimise",
]
