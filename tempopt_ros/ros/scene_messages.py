"""Shapes to and from messages, for the scene services and for MoveIt's clients."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, Self

import numpy as np
from geometry_msgs.msg import Point, Pose, Quaternion
from tempopt_interfaces.msg import SceneObject

from tempopt_ros.arrays import Array
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Compound, Mesh, Shape
from tempopt_ros.errors import Code, PlanningError, unknown
from tempopt_ros.files.shapes import SHAPES
from tempopt_ros.ros.conversions import pose_matrix, position_and_quaternion, xyz, xyzw

FramePose = Callable[..., Array]  # a frame's name, and optionally a stamp, to its pose in the root frame

TIP = "<tip>"  # as a `link`, for a client that does not know the tip's name
KINDS = {shape: kind for kind, shape in SHAPES.items()}
_FIELDS = {  # of each type: those that it needs, and those that it may have
    "box": (["size"], []),
    "sphere": (["radius"], []),
    "cylinder": (["radius", "height"], []),
    "cone": (["radius", "height"], []),
    "plane": ([], ["normal"]),
    "mesh": (["vertices", "triangles"], []),
    "point_cloud": (["points"], ["radius"]),
    "compound": ([], []),  # the pose and the own mass of the object whose parts follow
}
_MESH_FILE = (["file"], ["scale"])
_GEOMETRY = ("size", "radius", "height", "normal", "points", "vertices", "triangles", "file", "scale")
_CONE_SIDES = 32


class Part(Enum):
    """The part of the scene that a message is about."""

    WORLD = auto()
    ATTACHED = auto()
    SETTINGS = auto()


class Omission(str):
    """A reason for `Scene.mark_unreadable` that also tells which later messages mend the scene."""

    part: Part
    shapes_lost: bool  # if not, the scene has the object's shapes, but in the wrong place

    def __new__(cls, reason: str, part: Part = Part.WORLD, shapes_lost: bool = True) -> Self:
        omission = super().__new__(cls, reason)
        omission.part, omission.shapes_lost = part, shapes_lost
        return omission


def omissions(scene: Scene) -> dict[str, Omission]:
    return {name: why if isinstance(why, Omission) else Omission(why) for name, why in scene.unreadable.items()}


def omission_of(scene: Scene, name: str) -> Omission | None:
    return omissions(scene)[name] if name in scene.unreadable else None


def check_current(scene: Scene, name: str) -> None:
    """Refuse to build on the scene's copy of an object if a later message about it was refused."""
    if reason := scene.unreadable.get(name):
        message = f"an earlier message about {name!r:.80} was refused ({reason}); add it again or remove it"
        raise PlanningError(Code.INVALID_REQUEST, message)


@contextmanager
def about(name: str) -> Iterator[None]:
    """Name the object in a refusal."""
    try:
        yield
    except PlanningError as error:
        raise PlanningError(error.code, f"object {name!r:.80}: {error}") from None


def make_shape(kind: str, **fields: Any) -> Shape:
    """A shape from the name of its type and its fields, which are those of a SceneObject."""
    if kind not in _FIELDS:
        raise unknown("type", kind, _FIELDS)
    needed, optional = _MESH_FILE if kind == "mesh" and "file" in fields else _FIELDS[kind]
    for name in _GEOMETRY:
        if name in fields and name not in needed + optional:
            takes = " and ".join(f"`{each}`" for each in needed + optional)
            raise PlanningError(Code.INVALID_REQUEST, f"a {kind} takes {takes}, not `{name}`")
    if missing := [name for name in needed if name not in fields]:
        raise PlanningError(Code.INVALID_REQUEST, f"a {kind} needs `{missing[0]}`")
    for name in fields.keys() & {"points", "vertices", "triangles"}:
        if (count := np.size(fields[name])) % 3:
            raise PlanningError(Code.INVALID_REQUEST, f"`{name}` must come in threes, but has {count} numbers")
        fields[name] = np.reshape(fields[name], (-1, 3))
    if "file" in fields:
        scale = fields.pop("scale", [1.0])
        return Mesh.from_file(fields.pop("file"), scale[0] if len(scale) == 1 else scale, **fields)
    if kind == "compound":
        return Shape(**fields)
    return _cone(**fields) if kind == "cone" else SHAPES[kind](**fields)


def shape_from(entry: SceneObject) -> Shape:
    """The entry's shape, placed in the entry's frame."""
    names = (*_GEOMETRY, "position", "orientation", "mass")
    return make_shape(entry.type.lower(), **{name: value for name in names if (value := getattr(entry, name))})


def entries_of(name: str, shape: Shape, frame: str, **holding: Any) -> list[SceneObject]:
    """An object as one entry for each of its parts, after one for the whole if the parts do not tell all."""
    pieces = list(shape.pieces())
    if isinstance(shape, Compound) and (shape.mass or not _same_pose(shape.pose, pieces[0].pose)):
        pieces.insert(0, shape)
    entries = []
    for piece in pieces:
        kind = KINDS[type(piece)]
        needed, optional = _FIELDS[kind]
        fields = (*needed, *optional, "position", "orientation", "mass")
        values = {field: _flat(getattr(piece, field)) for field in fields}
        entries.append(SceneObject(name=name, type=kind, frame=frame, **values, **holding))
    return entries


def assembled(shapes: Sequence[Shape]) -> Shape:
    """The shapes of one name's entries as a single object, which has the pose of the first."""
    first, *parts = shapes
    if type(first) is not Shape:
        parts.insert(0, first)
    if not parts or any(type(part) is Shape for part in parts):
        raise PlanningError(Code.INVALID_REQUEST, "an entry of the type `compound` comes first, and its parts follow")
    return joined(parts, first.pose, 0.0 if first is parts[0] else first.mass)


def joined(pieces: Sequence[Shape], pose: Array, mass: float = 0.0) -> Shape:
    """Pieces that are placed in one frame as a single object, whose own pose in that frame is `pose`."""
    if len(pieces) == 1 and not mass and _same_pose(pieces[0].pose, pose):
        return pieces[0]
    inverse = np.linalg.inv(pose).astype(float)
    return Compound([piece.transformed(inverse) for piece in pieces], mass=mass).transformed(pose)


def relative(frame_pose: FramePose, frame: str, link: str, *stamp: object) -> Array:
    """The pose of `frame` in that of `link`. An empty frame is the link, and an empty link is the root."""
    if frame in ("", link):
        return np.eye(4)
    return np.linalg.inv(frame_pose(link)) @ frame_pose(frame, *stamp)


def pose_from(what: str, pose: Pose, code: Code = Code.INVALID_REQUEST) -> Array:
    return pose_matrix(what, xyz(pose.position), xyzw(pose.orientation), code)


def pose_message(pose: Array) -> Pose:
    (x, y, z), (qx, qy, qz, qw) = (part.tolist() for part in position_and_quaternion(pose))
    return Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))


def point_messages(points: Array) -> list[Point]:
    return [Point(x=x, y=y, z=z) for x, y, z in points.tolist()]


def number_count(shape: Shape) -> int:
    """How many numbers its meshes and clouds have."""
    parts = getattr(shape, "shapes", [shape])
    return sum(np.size(getattr(part, field, ())) for part in parts for field in ("points", "vertices", "triangles"))


def _same_pose(first: Array, second: Array) -> bool:
    return np.allclose(first, second, rtol=0, atol=1e-12)


def _flat(value: Any) -> Any:
    """A message takes an array of its own type whole, where it would check a list number by number."""
    if not isinstance(value, np.ndarray):
        return value
    code = "I" if np.issubdtype(value.dtype, np.integer) else "d"
    return array(code, value.astype(code).tobytes())


def _cone(radius: float, height: float, **placement: Any) -> Mesh:
    """The pyramid that just encloses a cone with its tip up."""
    if not (radius > 0 and height > 0):
        raise PlanningError(Code.INVALID_REQUEST, f"a cone's radius and height must be above 0, not {radius}, {height}")
    sides = np.arange(_CONE_SIDES)
    angles, reach = 2 * np.pi * sides / _CONE_SIDES, radius / np.cos(np.pi / _CONE_SIDES)
    rim = [(reach * np.cos(angle), reach * np.sin(angle), -height / 2) for angle in angles]
    tip, base = _CONE_SIDES, _CONE_SIDES + 1
    triangles = [face for a, b in zip(sides, np.roll(sides, -1), strict=True) for face in ((a, b, tip), (b, a, base))]
    return Mesh([*rim, (0, 0, height / 2), (0, 0, -height / 2)], np.array(triangles), **placement)
