"""The shapes that a scene is made of. They are checked when they are made, and never change."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import coal
import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.collision.convex import BOX, CYLINDER
from tempopt_ros.collision.nearby_points import Solids
from tempopt_ros.collision.once import Once
from tempopt_ros.collision.simple_trees import coal_tree, primitive_tree, solid_mesh_tree
from tempopt_ros.collision.trees import Tree, grow, leaves
from tempopt_ros.errors import Code, PlanningError, finite, unit_quaternion
from tempopt_ros.model.goals import MAX_MASS
from tempopt_ros.robot.mesh_files import MAX_TRIANGLES, read_mesh
from tempopt_ros.robot.robot import Robot, Solid
from tempopt_ros.yaml_files import FilePath

MAX_LENGTH = 1000.0  # m, of any size or coordinate
MAX_POINTS = 2_000_000
MAX_MEMBERS = 10_000
_PLANE = 10 * MAX_LENGTH  # half the side of the box that stands for a half-space

Derived = TypeVar("Derived")


@dataclass(frozen=True, kw_only=True, eq=False)
class Shape:
    """A solid at a position and (x, y, z, w) orientation. Its mass, in kg, loads the arm while it is attached."""

    position: ArrayLike = (0.0, 0.0, 0.0)
    orientation: ArrayLike = (0.0, 0.0, 0.0, 1.0)
    mass: float = 0.0
    pose: Array = field(init=False, repr=False)  # 4 x 4
    derived: dict[Any, Any] = field(init=False, repr=False, default_factory=dict)  # shared with moved copies

    def __post_init__(self) -> None:
        self._place(self.position, self.orientation)
        mass = float(finite(self._label("mass"), self.mass))
        if not 0 <= mass <= MAX_MASS:
            raise _refusal(f"{self._label('mass')} must be from 0 to {MAX_MASS:g} kg, not {mass:g}")
        self._keep("mass", mass)

    def moved(self, position: ArrayLike | None = None, orientation: ArrayLike | None = None) -> Self:
        """The same shape at another position or orientation."""
        shape = copy.copy(self)
        shape._place(
            self.position if position is None else position, self.orientation if orientation is None else orientation
        )
        return shape

    def transformed(self, transform: Array) -> Self:
        """The same shape in another frame, in which its present frame has the 4 x 4 pose `transform`."""
        pose = transform @ self.pose
        return self.moved(pose[:3, 3], coal.Quaternion(pose[:3, :3].copy()).coeffs())

    def pieces(self) -> Iterator["Shape"]:
        """The simple shapes that this one is made of, placed in the same frame as it."""
        yield self

    def derive(self, key: Any, make: Callable[[], Derived]) -> Derived:
        """What `make` returns, made once for a shape and its moved copies, by whichever thread asks first."""
        entry = self.derived[key] if key in self.derived else self.derived.setdefault(key, Once(make))
        if isinstance(entry, Once):
            entry = self.derived[key] = entry.result()  # a shape that kept the lock could not be pickled
        return entry

    def tree(self) -> Tree:
        """The search tree of a simple shape."""
        return self.derive("tree", self._grow)

    def tree_pose(self) -> Array:
        return self.pose

    def _grow(self) -> Tree:
        raise _refusal(f"a {type(self).__name__} is not a simple shape")

    def _place(self, position: ArrayLike, orientation: ArrayLike) -> None:
        pose, quaternion = np.eye(4), unit_quaternion(self._label("orientation"), orientation)
        pose[:3, :3], pose[:3, 3] = rotation_matrix(quaternion), self._lengths("position", position, 3)
        self._keep("pose", pose)
        self._keep("position", pose[:3, 3])
        self._keep("orientation", quaternion)

    def _lengths(self, name: str, value: ArrayLike, *shape: int) -> Array:
        lengths = finite(self._label(name), value, *shape)
        if (largest := np.abs(lengths).max(initial=0)) > MAX_LENGTH:
            raise _refusal(f"{self._label(name)} must be within ±{MAX_LENGTH:g} m, not {largest:g}")
        return lengths

    def _keep_size(self, name: str, *shape: int) -> None:
        size = self._lengths(name, getattr(self, name), *shape)
        if size.min() <= 0:
            raise _refusal(f"{self._label(name)} must be above 0, not {size.min():g}")
        self._keep(name, size if shape else float(size))

    def _keep(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        object.__setattr__(self, name, value)

    def _label(self, name: str) -> str:
        return f"the {type(self).__name__}'s {name}"

    def _count(self, name: str, lowest: int, highest: int) -> None:
        """Refuse too many items before they are copied."""
        items = getattr(self, name)
        try:
            count = len(items)
        except TypeError:
            raise _refusal(f"{self._label(name)} must be a list or an array, not {items!r:.80}") from None
        if not lowest <= count <= highest:
            raise _refusal(f"{self._label(name)} must number {lowest} to {highest:,}, not {count:,}")


@dataclass(frozen=True, eq=False)
class Box(Shape):
    """Full extents along x, y and z, centred on its position."""

    size: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep_size("size", 3)

    def _grow(self) -> Tree:
        return primitive_tree(BOX, *(np.asarray(self.size) / 2).tolist())


@dataclass(frozen=True, eq=False)
class Cylinder(Shape):
    """Along its own z axis, centred on its position."""

    radius: float
    height: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep_size("radius")
        self._keep_size("height")

    def _grow(self) -> Tree:
        return primitive_tree(CYLINDER, self.radius, self.radius, self.height / 2)


@dataclass(frozen=True, eq=False)
class Sphere(Shape):
    radius: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep_size("radius")

    def _grow(self) -> Tree:
        return primitive_tree(BOX, 0.0, 0.0, 0.0, self.radius)


@dataclass(frozen=True, eq=False)
class Plane(Shape):
    """The solid half-space behind a plane through its position. `normal`, in its own frame, points to the free side."""

    normal: ArrayLike = (0.0, 0.0, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        normal = finite(self._label("normal"), self.normal, 3)
        if not 1e-9 < (length := np.hypot.reduce(normal)) < np.inf:
            raise _refusal(f"{self._label('normal')} has no direction: {normal}")
        self._keep("normal", normal / length)

    def tree_pose(self) -> Array:
        upright = np.eye(4)
        upright[:3, :3] = coal.Quaternion.FromTwoVectors(np.array([0.0, 0.0, 1.0]), np.array(self.normal)).matrix()
        return self.pose @ upright

    def _grow(self) -> Tree:
        tree = primitive_tree(BOX, _PLANE, _PLANE, _PLANE)
        tree.nodes["z"] = -_PLANE
        return tree


@dataclass(frozen=True, eq=False)
class Mesh(Shape):
    """Vertices, and three vertex numbers for each triangle. A closed mesh is solid; an open one is a surface."""

    vertices: ArrayLike
    triangles: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        self._count("vertices", 3, 3 * MAX_TRIANGLES)
        self._count("triangles", 1, MAX_TRIANGLES)
        vertices = self._lengths("vertices", self.vertices, -1, 3)
        triangles = finite(self._label("triangles"), self.triangles, -1, 3)
        if (wrong := (triangles < 0) | (triangles >= len(vertices)) | (triangles != np.floor(triangles))).any():
            wanted = f"{self._label('triangles')} must hold vertex numbers from 0 to {len(vertices) - 1}"
            raise _refusal(f"{wanted}, not {triangles[wrong][0]:g}")
        self._keep("vertices", vertices)
        self._keep("triangles", triangles.astype(np.int64))

    @classmethod
    def from_file(cls, path: FilePath, scale: Any = 1.0, **keywords: Any) -> Self:
        """Read a mesh file, such as STL, OBJ or COLLADA. `scale` is one factor or three. Keywords are any shape's."""
        factors = finite("the Mesh's scale", np.full(3, scale) if np.isscalar(scale) else scale, 3)
        if not factors.all():
            raise _refusal("the Mesh's scale must not be 0")
        return cls(*read_mesh(path, factors), **keywords)

    def _grow(self) -> Tree:
        return solid_mesh_tree(np.asarray(self.vertices), np.asarray(self.triangles))


@dataclass(frozen=True, eq=False)
class PointCloud(Shape):
    """A ball of `radius` round each point. The radius should close the gaps between neighbouring points."""

    points: ArrayLike
    radius: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        self._count("points", 1, MAX_POINTS)
        self._keep("points", self._lengths("points", self.points, -1, 3))
        self._keep_size("radius")

    def without(self, solid: Robot | Shape, posture: ArrayLike | None = None, *, margin: float = 0.005) -> Self:
        """The cloud less each ball that lies in, or within `margin` of, a shape or a robot at a posture.

        The result may have no points, and is then no obstacle.
        """
        margin = float(self._lengths("margin", margin))
        if margin < 0:
            raise _refusal(f"{self._label('margin')} must not be negative, but is {margin:g}")
        if isinstance(solid, Robot) and posture is not None:
            parts = arm_trees(solid, posture)
        elif isinstance(solid, Shape) and posture is None:
            parts = shape_trees(solid)
        else:
            raise _refusal(f"`without` takes a robot and its posture, or a shape alone, not {solid!r:.80}")
        to_cloud, points = np.linalg.inv(self.pose), np.asarray(self.points)
        near = Solids((tree, to_cloud @ pose) for tree, pose in parts).near(points, self.radius + margin)
        rest = copy.copy(self)
        rest._keep("points", points.compress(~near, axis=0))
        rest._keep("derived", {})
        return rest

    def pieces(self) -> Iterator[Shape]:
        if np.size(self.points):
            yield self

    def _grow(self) -> Tree:
        return Tree(grow(leaves(np.asarray(self.points), np.zeros(3), self.radius)))


@dataclass(frozen=True, eq=False)
class Compound(Shape):
    """Several shapes that move as one. Their poses are in its frame, and their masses add to its own."""

    shapes: Sequence[Shape]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._count("shapes", 1, MAX_MEMBERS)
        if not all(isinstance(shape, Shape) and not isinstance(shape, Compound) for shape in self.shapes):
            raise _refusal("a Compound is made of shapes other than compounds")
        self._keep("shapes", tuple(self.shapes))

    def pieces(self) -> Iterator[Shape]:
        return (piece.transformed(self.pose) for shape in self.shapes for piece in shape.pieces())


def shape_trees(shape: Shape) -> Iterator[tuple[Tree, Array]]:
    """The tree of each piece, with its pose."""
    return ((piece.tree(), piece.tree_pose()) for piece in shape.pieces())


def arm_trees(robot: Robot, posture: ArrayLike) -> Iterator[tuple[Tree, Array]]:
    """The tree of each of a robot's solids, with its pose at a posture."""
    return ((solid_tree(solid), robot.pose(posture, solid.link) @ solid.placement) for solid in robot.solids)


def solid_tree(solid: Solid) -> Tree:
    return solid.geometry.tree() if isinstance(solid.geometry, Shape) else coal_tree(solid.geometry)


def rotation_matrix(quaternion: ArrayLike) -> Array:
    """The rotation by a unit (x, y, z, w) quaternion."""
    return coal.Quaternion(np.array(quaternion, dtype=float)).matrix()


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)
