"""MoveIt's CollisionObject to and from the planner's shapes."""

from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import zip_longest
from typing import Any

import numpy as np
from geometry_msgs.msg import Pose
from shape_msgs import msg as shape_msgs
from shape_msgs.msg import SolidPrimitive

from tempopt_ros.arrays import Array
from tempopt_ros.collision.shapes import Mesh, Plane, PointCloud, Shape
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import xyz
from tempopt_ros.ros.scene_messages import (
    KINDS,
    FramePose,
    joined,
    make_shape,
    point_messages,
    pose_from,
    pose_message,
    relative,
)

ADD, REMOVE, APPEND, MOVE = (bytes([operation]) for operation in range(4))
_PRIMITIVES = {  # the type of shape, and the fields that the dimensions give
    SolidPrimitive.BOX: ("box", ["size"] * 3),
    SolidPrimitive.SPHERE: ("sphere", ["radius"]),
    SolidPrimitive.CYLINDER: ("cylinder", ["height", "radius"]),
    SolidPrimitive.CONE: ("cone", ["height", "radius"]),
}
# Keys of `Shape.derived` for what a later MOVE needs to know of a shape's message.
_CONE = "moveit cone"  # the dimensions of the cone that a mesh stands for
_SHIFT = "moveit plane"  # where a plane's coefficients put it in its own frame
_SAME = 1e-4  # m or rad, within which a copy that went through other programs is the same object
_ON_PLANE = 1e-6  # m within which the first joint is on a plane, whose normal then points to the free side


def has_shapes(message: Any) -> bool:
    return bool(message.primitives or message.meshes or message.planes)


def has_cloud(shape: Shape) -> bool:
    return any(isinstance(part, PointCloud) for part in getattr(shape, "shapes", [shape]))


def element_count(shape: Shape) -> int:
    """Its parts, and the vertices and triangles of those that are meshes."""
    parts = getattr(shape, "shapes", [shape])
    meshes = [part for part in parts if isinstance(part, Mesh)]
    return len(parts) + sum(np.shape(mesh.vertices)[0] + np.shape(mesh.triangles)[0] for mesh in meshes)


def object_pose(message: Any, link: str, frame_pose: FramePose) -> Array:
    """The message's pose in the frame of `link`, or of the root."""
    frame = relative(frame_pose, message.header.frame_id, link, message.header.stamp)
    return frame @ pose_from("the object", message.pose)


def object_from(message: Any, pose: Array, robot: Robot, before: Shape | None = None) -> Shape:
    """The message's shapes as one object at `pose`, or joined to those of `before`."""
    parts = list(_parts(message))
    if not parts:
        raise refusal("it has no shapes")
    pieces = [_facing(robot, shape.transformed(pose @ offset)) for shape, offset in parts]
    if before:
        return _rebuilt(before, [*before.pieces(), *pieces], before.pose)
    if len(parts) == 1 and message.pose == Pose():  # then MoveIt takes the shape's pose for the object's
        pose = pose @ parts[0][1]
    return joined(pieces, pose)


def moved(shape: Shape, message: Any, pose: Array, robot: Robot) -> Shape:
    """An object at `pose`, with its shapes at the poses in a MOVE message if that has any."""
    shape = shape.transformed(pose @ np.linalg.inv(shape.pose))
    pieces = sorted(shape.pieces(), key=_rank)
    if poses := [*message.primitive_poses, *message.mesh_poses, *message.plane_poses]:
        if len(poses) != len(pieces):
            raise refusal(f"it has {len(pieces)} shapes, but the message has {len(poses)} poses for them")
        pieces = [
            piece.transformed(pose @ pose_from("the shape", own) @ np.linalg.inv(_frame_of(piece)))
            for piece, own in zip(pieces, poses, strict=True)
        ]
    elif not any(_SHIFT in piece.derived for piece in pieces):
        return shape  # which keeps what was prepared for it
    return _rebuilt(shape, [_facing(robot, piece) for piece in pieces], pose)


def same(shape: Shape, other: Shape) -> bool:
    """Whether two objects have the same pieces in the same places."""
    pieces, others = (sorted(each.pieces(), key=_rank) for each in (shape, other))
    return len(pieces) == len(others) and all(map(_same_piece, pieces, others))


def object_message(types: Any, name: str, shape: Shape, frame: str) -> Any:
    message = types.CollisionObject(id=name, pose=pose_message(shape.pose), operation=ADD)
    message.header.frame_id, inverse = frame, np.linalg.inv(shape.pose)
    for piece in shape.pieces():
        pose = pose_message(inverse @ _frame_of(piece))
        if isinstance(piece, Plane):
            offset = -np.dot(piece.normal, piece.derived.get(_SHIFT, np.eye(4))[:3, 3])
            message.planes.append(shape_msgs.Plane(coef=np.append(piece.normal, offset)))
            message.plane_poses.append(pose)
        elif isinstance(piece, Mesh) and _CONE not in piece.derived:
            triangles = [shape_msgs.MeshTriangle(vertex_indices=row) for row in np.asarray(piece.triangles, np.uint32)]
            vertices = point_messages(np.asarray(piece.vertices))
            message.meshes.append(shape_msgs.Mesh(vertices=vertices, triangles=triangles))
            message.mesh_poses.append(pose)
        else:
            message.primitives.append(_primitive_message(piece))
            message.primitive_poses.append(pose)
    return message


def refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)


def _parts(message: Any) -> Iterator[tuple[Shape, Array]]:
    """Each shape of a CollisionObject with its pose in the object. A missing pose is the identity."""
    for make, shapes, poses in (
        (_primitive, message.primitives, message.primitive_poses),
        (_mesh, message.meshes, message.mesh_poses),
        (_plane, message.planes, message.plane_poses),
    ):
        if len(poses) > len(shapes):
            raise refusal(f"it has {len(poses)} poses for {len(shapes)} shapes")
        for shape, pose in zip_longest(shapes, poses, fillvalue=Pose()):
            yield make(shape), pose_from("the shape", pose)


def _primitive(message: Any) -> Shape:
    if message.type not in _PRIMITIVES:
        raise refusal(f"primitives of type {message.type} are not supported")
    kind, names = _PRIMITIVES[message.type]
    if len(message.dimensions) < len(names):
        raise refusal(f"a {kind} needs {len(names)} dimensions, not {len(message.dimensions)}")
    sizes = {"size": message.dimensions} if kind == "box" else dict(zip(names, message.dimensions, strict=False))
    shape = make_shape(kind, **sizes)
    if kind == "cone":
        shape.derived[_CONE] = list(message.dimensions)
    return shape


def _primitive_message(piece: Shape) -> SolidPrimitive:
    if _CONE in piece.derived:
        return SolidPrimitive(type=SolidPrimitive.CONE, dimensions=piece.derived[_CONE])
    kind, names = next((key, names) for key, (kind, names) in _PRIMITIVES.items() if kind == KINDS[type(piece)])
    return SolidPrimitive(type=kind, dimensions=np.hstack([getattr(piece, n) for n in dict.fromkeys(names)]).tolist())


def _mesh(message: Any) -> Shape:
    return Mesh(list(map(xyz, message.vertices)), [triangle.vertex_indices for triangle in message.triangles])


def _plane(message: Any) -> Shape:
    coefficients = finite("the plane's coefficients", message.coef, 4)
    plane = Plane(coefficients[:3])
    plane = plane.moved(np.multiply(plane.normal, -coefficients[3] / np.hypot.reduce(coefficients[:3])))
    plane.derived[_SHIFT] = plane.pose
    return plane


def _facing(robot: Robot, piece: Shape) -> Shape:
    """MoveIt's planes have no solid side. Ours is the one that the arm's first joint is not on."""
    if isinstance(piece, Plane) and _SHIFT in piece.derived:
        shoulder = np.linalg.solve(piece.pose, [*robot.kinematics.offsets[0, :, 3], 1])
        if np.dot(shoulder[:3], piece.normal) < -_ON_PLANE:
            flipped = replace(piece, normal=np.negative(piece.normal))
            flipped.derived[_SHIFT] = piece.derived[_SHIFT]
            return flipped
    return piece


def _frame_of(piece: Shape) -> Array:
    """The pose of a piece as MoveIt counts it."""
    return piece.pose @ np.linalg.inv(piece.derived[_SHIFT]) if _SHIFT in piece.derived else piece.pose


def _rank(piece: Shape) -> tuple[bool, bool]:
    """A message lists primitives, then meshes, then planes."""
    return isinstance(piece, Plane), isinstance(piece, Mesh) and _CONE not in piece.derived


def _rebuilt(whole: Shape, pieces: list[Shape], pose: Array) -> Shape:
    """New pieces for an object, which keeps the mass that is not theirs."""
    shape = joined(pieces, pose)
    return replace(shape, mass=shape.mass + whole.mass) if hasattr(whole, "shapes") and whole.mass else shape


def _same_piece(piece: Shape, other: Shape) -> bool:
    if type(piece) is not type(other):
        return False
    names = {"pose", *(each.name for each in fields(piece) if not each.kw_only)}
    pairs = [(getattr(piece, name), getattr(other, name)) for name in names]
    return all(np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=0, atol=_SAME) for a, b in pairs)
