"""Whether an object is still where its grip or release was planned."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Shape, rotation_matrix
from tempopt_ros.errors import Code
from tempopt_ros.model.trajectory import Action
from tempopt_ros.robot.pose_error import POSE, angles_from
from tempopt_ros.verify.violation import Check, Violation

GRASP_DISTANCE, GRASP_ANGLE = 0.005, 0.1  # m and rad by which a camera's noise may move an object that is to be gripped


def with_pose(action: Action, scene: Scene, posture: Array) -> Action:
    """The action with the pose of its object. `scene` is that after it, and `posture` the one at which it is done."""
    if action.kind == "event":
        return action
    shape = _in_root_frame(action.name, scene, posture)
    return action._replace(pose=tuple(np.append(shape.position, shape.orientation).tolist()))


def check_pose(action: Action, scene: Scene, posture: Array) -> Violation | None:
    """The arguments are those of `with_pose`. An action that has no pose takes its object wherever that is."""
    if not np.size(action.pose):
        return None
    planned = np.column_stack([rotation_matrix(action.pose[3:]), action.pose[:3]])
    return check_unmoved(action, planned, _in_root_frame(action.name, scene, posture).pose)


def check_unmoved(action: Action, planned: Array, present: Array) -> Violation | None:
    distance = np.linalg.norm(present[:3, 3] - planned[:3, 3])
    angle = angles_from(planned[:3, :3], present[:3, :3], POSE)
    if distance <= GRASP_DISTANCE and angle <= GRASP_ANGLE:
        return None
    moved = f"'{action.name}' has moved by {distance:.3f} m and {angle:.2f} rad since its {action.kind} was planned"
    return Violation(Check.REQUEST, moved, Code.INVALID_REQUEST)


def _in_root_frame(name: str, scene: Scene, posture: Array) -> Shape:
    if (loose := scene.peek(name)) is not None:
        return loose
    shape, link, _ = scene.attached[name]
    return shape.transformed(scene.robot.pose(posture, link))
