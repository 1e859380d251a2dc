"""A gripper's group. Its goals and trajectories become one stroke of the gripper, to where they end."""

from collections.abc import Collection, Mapping

import numpy as np

from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.execution.gripping import stroke
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.robot.robot import Robot

_RANGE_TOLERANCE = 1e-3  # rad or m by which a goal may lie beyond a finger's range, as rounded figures do
_SHORTEST = 0.1  # s that a planned stroke is said to take


def hand_of(robot: Robot, names: Collection[str]) -> str | None:
    """The tip on whose hand some joints all are, if they are fingers."""
    children = {joint.name: link for link, joint in robot.description.joints.items()}
    if not (set(names) <= children.keys() - set(robot.joint_names) and robot.other_joints.keys() & names):
        return None
    bodies = {robot.links[children[name]].body for name in names if name in robot.other_joints}
    return next((tip for tip in robot.tips if {robot.links[tip].body} == bodies), None)


def stroke_to(robot: Robot, name: str, positions: Mapping[str, float]) -> Action:
    """Joints that mimic another are left to follow it."""
    if not (tip := hand_of(robot, positions)):
        raise PlanningError(Code.INVALID_GOAL, f"a goal for '{name}' needs joint constraints on its fingers alone")
    joints = {}
    for joint in robot.description.joints.values():
        if joint.name in positions and joint.name in robot.other_joints:
            position = float(finite(joint.name, positions[joint.name], code=Code.INVALID_GOAL))
            lower, upper = joint.limits.get("lower", -np.inf), joint.limits.get("upper", np.inf)
            joints[joint.name] = position if joint.kind == "continuous" else min(max(position, lower), upper)
            if abs(joints[joint.name] - position) > _RANGE_TOLERANCE:
                raise PlanningError(
                    Code.INVALID_GOAL, f"{joint.name} ranges from {lower:g} to {upper:g}, not {position:g}"
                )
    return stroke(name, joints, "" if tip == robot.tip else tip)


def trajectory_of(robot: Robot, action: Action) -> Trajectory:
    """From where the fingers are to their goal. Its time is nominal, as the gripper moves at its own speed."""
    names = tuple(action.joints)
    positions = np.array([[robot.other_joints[name] for name in names], list(action.joints.values())])
    speeds = {joint.name: joint.limits.get("velocity") or np.inf for joint in robot.description.joints.values()}
    duration = max(_SHORTEST, *(np.ptp(positions, axis=0) / [speeds[name] for name in names]))
    return Trajectory(names, np.array([0.0, duration]), positions, np.zeros_like(positions), np.zeros_like(positions))
