"""MoveIt's scene messages, applied to the planner's scene and made from it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
from geometry_msgs.msg import Pose
from shape_msgs import msg as shape_msgs
from shape_msgs.msg import SolidPrimitive

from tempopt_ros.collision.shapes import Mesh, Plane, PointCloud, Shape
from tempopt_ros.errors import Array, Code, PlanningError, finite
from tempopt_ros.execution.commander import Commander
from tempopt_ros.ros.conversions import position_and_quaternion, xyz
from tempopt_ros.ros.scene_messages import (
    KINDS,
    FramePose,
    about,
    joined,
    make_shape,
    measured_posture,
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


class SceneEditor:
    """Reads the fields of the messages, and so needs no moveit_msgs. Call it within `scene.change()`."""

    def __init__(self, commander: Commander, frame_pose: FramePose) -> None:
        self._commander, self._scene, self._frame_pose = commander, commander.planner.scene, frame_pose

    def collision_object(self, message: Any) -> None:
        scene, name, operation = self._scene, message.id, message.operation
        with about(name):
            if operation == REMOVE and not name:
                self._clear(scene.objects)
            elif operation == REMOVE and name in scene.attached:
                raise _refusal("it is attached; detach it first")
            elif operation == REMOVE:
                scene.remove(name)
            elif operation == MOVE:
                scene.move(name, *position_and_quaternion(self._pose(message, "")))
            elif operation in (ADD, APPEND):
                scene.add(name, self._shape(message, "", scene.objects.get(name) if operation == APPEND else None))
            else:
                raise _refusal(f"unknown operation {operation!r}")

    def attached_object(self, message: Any) -> None:
        scene, body, link = self._scene, message.object, message.link_name
        name, held = body.id, scene.attached.get(body.id)
        with about(name):
            if body.operation == REMOVE:
                if held and link not in ("", held.link):
                    raise _refusal(f"it is attached to '{held.link}', not to '{link}'")
                every = [other for other, each in scene.attached.items() if link in ("", each.link)]
                for other in [name] if name else every:
                    scene.detach(other, measured_posture(self._commander))
                return
            if body.operation not in (ADD, APPEND):
                raise _refusal("an attached object can only be added, appended to or removed")
            link, touch = link or scene.robot.tip, set(message.touch_links)
            if body.operation == APPEND and held:
                if link != held.link:
                    raise _refusal(f"it is attached to '{held.link}', not to '{link}'")
                shape, touch = self._shape(body, link, held.shape), touch | held.touch
            elif body.primitives or body.meshes or body.planes:
                shape = self._shape(body, link)
            else:
                scene.attach(name, link, posture=measured_posture(self._commander))
                shape = scene.attached[name].shape
            shape = replace(shape, mass=message.weight) if message.weight else shape
            scene.attach(name, link, shape=shape, touch=touch)

    def world(self, message: Any, whole: bool = True) -> None:
        """A PlanningSceneWorld. On its own topic it replaces the obstacles."""
        if len(message.octomap.octomap.data):
            raise _refusal("octomaps are not supported; add a point cloud through ~/add_objects")
        if whole:
            self._clear(self._scene.objects)
        for each in message.collision_objects:
            self.collision_object(each)

    def planning_scene(self, message: Any) -> None:
        self._check_settings(message)
        bodies = message.robot_state.attached_collision_objects
        if not message.is_diff or (bodies and not message.robot_state.is_diff):
            self._clear({name: held.shape for name, held in self._scene.attached.items()})
        # A diff that picks an object up may also remove it from the world, which attaching does anyway.
        taken = {body.object.id for body in bodies if body.object.operation != REMOVE}
        released = [body for body in bodies if body.object.operation == REMOVE]
        for body in released:
            self.attached_object(body)
        world = message.world
        world.collision_objects = [o for o in world.collision_objects if o.operation != REMOVE or o.id not in taken]
        self.world(world, whole=not message.is_diff)
        for body in bodies:
            if body.object.operation != REMOVE:
                self.attached_object(body)

    def describe(self, scene: Any, types: Any) -> None:
        """Fill a PlanningScene. `types` has the classes CollisionObject and AttachedCollisionObject."""
        robot = self._scene.robot
        scene.robot_model_name = robot.name
        scene.world.collision_objects = [
            _described(types, name, shape, robot.root)
            for name, shape in self._scene.objects.items()
            if not _has_cloud(shape)
        ]
        scene.robot_state.attached_collision_objects = [
            types.AttachedCollisionObject(
                link_name=link,
                object=_described(types, name, shape, link),
                touch_links=sorted(touch),
                weight=sum(part.mass for part in (shape, *getattr(shape, "shapes", ()))),
            )
            for name, (shape, link, touch) in self._scene.attached.items()
            if not _has_cloud(shape)
        ]

    def _clear(self, shapes: dict[str, Shape]) -> None:
        """Point clouds stay: MoveIt's clients cannot see them, so writing back a scene would lose them."""
        for name, shape in shapes.items():
            if not _has_cloud(shape):
                self._scene.remove(name)

    def _check_settings(self, scene: Any) -> None:
        if any(link.padding for link in scene.link_padding) or any(link.scale != 1 for link in scene.link_scale):
            raise _refusal("link padding and scaling are not supported; see the parameter `clearance`")
        matrix, disabled = scene.allowed_collision_matrix, self._scene.robot.disabled_pairs or ()
        names = matrix.entry_names
        allowed = [
            {name} for name, on in zip(matrix.default_entry_names, matrix.default_entry_values, strict=False) if on
        ]
        for name, row in zip(names, matrix.entry_values, strict=False):
            allowed += [{name, other} for other, on in zip(names, row.enabled, strict=False) if on]
        for pair in allowed:
            if pair not in disabled:
                subject = " with ".join(f"'{name}'" for name in sorted(pair))
                raise _refusal(f"collisions of {subject} cannot be allowed; use touch_links or the SRDF")

    def _pose(self, message: Any, link: str) -> Array:
        frame = relative(self._frame_pose, message.header.frame_id, link, message.header.stamp)
        return frame @ pose_from("the object", message.pose)

    def _shape(self, message: Any, link: str, before: Shape | None = None) -> Shape:
        """The message's shapes in the frame of `link`, or of the root, joined to those of `before`."""
        pose, parts = self._pose(message, link), list(_parts(message))
        if not parts:
            raise _refusal("it has no shapes")
        pieces = [self._facing_the_arm(shape.transformed(pose @ offset)) for shape, offset in parts]
        if before:
            return joined([*before.pieces(), *pieces], before.pose)
        if len(parts) == 1 and message.pose == Pose():  # then MoveIt takes the shape's pose for the object's
            pose = pose @ parts[0][1]
        return joined(pieces, pose)

    def _facing_the_arm(self, shape: Shape) -> Shape:
        """MoveIt's planes have no solid side. Ours is the one that the arm's first joint is not on."""
        if isinstance(shape, Plane):
            shoulder = np.linalg.solve(shape.pose, [*self._scene.robot.kinematics.offsets[0, :, 3], 1])
            if np.dot(shoulder[:3], shape.normal) < -1e-6:
                return replace(shape, normal=np.negative(shape.normal))
        return shape


def _parts(message: Any) -> Iterator[tuple[Shape, Array]]:
    """Each shape of a CollisionObject with its pose in the object. A missing pose is the identity."""
    for make, shapes, poses in (
        (_primitive, message.primitives, message.primitive_poses),
        (_mesh, message.meshes, message.mesh_poses),
        (_plane, message.planes, message.plane_poses),
    ):
        if len(poses) > len(shapes):
            raise _refusal(f"it has {len(poses)} poses for {len(shapes)} shapes")
        for shape, pose in zip_longest(shapes, poses, fillvalue=Pose()):
            yield make(shape), pose_from("the shape", pose)


def _primitive(message: Any) -> Shape:
    if message.type not in _PRIMITIVES:
        raise _refusal(f"primitives of type {message.type} are not supported")
    kind, names = _PRIMITIVES[message.type]
    if len(message.dimensions) < len(names):
        raise _refusal(f"a {kind} needs {len(names)} dimensions, not {len(message.dimensions)}")
    fields = {"size": message.dimensions} if kind == "box" else dict(zip(names, message.dimensions, strict=False))
    return make_shape(kind, **fields)


def _mesh(message: Any) -> Shape:
    return Mesh(list(map(xyz, message.vertices)), [triangle.vertex_indices for triangle in message.triangles])


def _plane(message: Any) -> Shape:
    coefficients = finite("the plane's coefficients", message.coef, 4)
    plane = Plane(coefficients[:3])
    return plane.moved(np.multiply(plane.normal, -coefficients[3] / np.hypot.reduce(coefficients[:3])))


def _described(types: Any, name: str, shape: Shape, frame: str) -> Any:
    message = types.CollisionObject(id=name, pose=pose_message(shape.pose), operation=ADD)
    message.header.frame_id, inverse = frame, np.linalg.inv(shape.pose)
    for piece in shape.pieces():
        pose = pose_message(inverse @ piece.pose)
        if isinstance(piece, Plane):
            message.planes.append(shape_msgs.Plane(coef=np.append(piece.normal, 0.0)))
            message.plane_poses.append(pose)
        elif isinstance(piece, Mesh):
            triangles = [shape_msgs.MeshTriangle(vertex_indices=row) for row in np.asarray(piece.triangles, np.uint32)]
            vertices = point_messages(np.asarray(piece.vertices))
            message.meshes.append(shape_msgs.Mesh(vertices=vertices, triangles=triangles))
            message.mesh_poses.append(pose)
        else:
            kind, names = next((key, names) for key, (kind, names) in _PRIMITIVES.items() if kind == KINDS[type(piece)])
            dimensions = np.hstack([getattr(piece, field) for field in dict.fromkeys(names)]).tolist()
            message.primitives.append(SolidPrimitive(type=kind, dimensions=dimensions))
            message.primitive_poses.append(pose)
    return message


def _has_cloud(shape: Shape) -> bool:
    return any(isinstance(part, PointCloud) for part in getattr(shape, "shapes", [shape]))


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)
