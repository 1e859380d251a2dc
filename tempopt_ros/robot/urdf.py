"""A URDF as plain data.

Pinocchio's parser is not used: it drops soft limits, fails on some mimic joints, skips a collision element that it
cannot read, and gives its reasons on stderr only.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import coal
import numpy as np
import pinocchio as pin

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.errors import Code, PlanningError, unknown
from tempopt_ros.robot.mesh_files import read_mesh
from tempopt_ros.robot.sources import Sources

MAX_LINKS = 2000
MOVING = ("revolute", "continuous", "prismatic")
_KINDS = (*MOVING, "fixed", "floating", "planar")
_LARGEST = 1e6  # of any length, angle, mass or scale


class Solid(NamedTuple):
    """One collision element."""

    link: str
    geometry: Any  # a coal geometry, with any scale applied; or, on a tool, a simple Shape at the origin
    placement: Array  # 4 x 4, in the link's frame
    mesh_uri: str = ""  # as RViz can load it; empty for a primitive
    mesh_scale: tuple[float, ...] = (1.0, 1.0, 1.0)


class Mimic(NamedTuple):
    leader: str
    multiplier: float
    offset: float


class Joint(NamedTuple):
    name: str
    kind: str
    parent: str
    child: str
    origin: Array  # 4 x 4, in the parent's frame
    axis: Array
    limits: dict[str, float]  # those given of lower, upper, velocity, effort, soft_lower_limit, damping and so on
    mimic: Mimic | None

    @property
    def tie(self) -> Mimic:
        """How it follows an independent joint, which may be itself."""
        return self.mimic or Mimic(self.name, 1.0, 0.0)

    def placement(self, value: float) -> Array:
        """The child's pose in the parent's frame."""
        motion = np.eye(4)
        if self.kind == "prismatic":
            motion[:3, 3] = value * self.axis
        elif value:
            motion[:3, :3] = pin.exp3(value * self.axis)
        return self.origin @ motion


@dataclass(frozen=True)
class Description:
    name: str
    root: str
    joints: dict[str, Joint]  # by child link, each after its parent's
    inertias: dict[str, pin.Inertia]  # of the links that have mass
    solids: tuple[Solid, ...]
    sources: Sources  # for the visual meshes, which are read only to be shown
    visible: frozenset[str] = frozenset()  # the links that have a <visual>
    tools: tuple[str, ...] = ()  # the links that `with_tool` has added, which the URDF lacks
    planar: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the three joints that each planar one became
    mounted: str = ""  # the link that `placed` has fixed to a new root

    @property
    def links(self) -> list[str]:
        return [self.root, *self.joints]

    def path_to(self, link: str) -> list[Joint]:
        """Every joint from the root to a link."""
        path = []
        while link != self.root:
            path.append(self.joints[link])
            link = path[-1].parent
        return path[::-1]


def read_urdf(robot: Element, origin: str, sources: Sources) -> Description:
    links, joints = _named(robot, "link", origin), {}
    inertias, solids = {}, []
    for name, element in links.items():
        with blame(f"{origin}, link '{name}'"):
            solids += [solid for each in element.findall("collision") for solid in read_solids(name, each, sources)]
            if (inertial := element.find("inertial")) is not None and (inertia := _inertia(inertial)).mass > 0:
                inertias[name] = inertia
    for name, element in _named(robot, "joint", origin).items():
        with blame(f"{origin}, joint '{name}'"):
            joints[name] = _joint(name, element, links)
    with blame(origin):
        root, tree = _tree(list(links), [joint._replace(mimic=_leader(joint, joints)) for joint in joints.values()])
    visible = frozenset(name for name, element in links.items() if element.find("visual") is not None)
    return Description(robot.get("name", "robot"), root, tree, inertias, tuple(solids), sources, visible)


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Turn what goes wrong into a refusal that says where."""
    try:
        yield
    except (ValueError, PlanningError) as error:
        raise PlanningError(Code.INVALID_FILE, f"{place}: {error}") from None


def numbers(element: Element | None, key: str, count: int, default: str | None = None) -> list[float]:
    text = default if element is None else element.get(key, default)
    try:
        values = [float(word) for word in str(text).split()]
    except ValueError:
        values = []
    if len(values) != count or not all(abs(value) <= _LARGEST for value in values):
        wanted = "a number" if count == 1 else f"{count} numbers"
        raise ValueError(f"{key} must be {wanted} within ±{_LARGEST:g}, not {text!r:.80}")
    return values


def _named(robot: Element, tag: str, origin: str) -> dict[str, Element]:
    found = {}
    for element in robot.findall(tag):
        name = element.get("name")
        if not name or name in found:
            problem = f"two {tag}s are named '{name}'" if name else f"a {tag} has no name"
            raise PlanningError(Code.INVALID_FILE, f"{origin}: {problem}")
        found[name] = element
    if not 0 < len(found) <= MAX_LINKS:
        raise PlanningError(Code.INVALID_FILE, f"{origin} has {len(found)} {tag}s; a URDF needs 1 to {MAX_LINKS}")
    return found


def _child(element: Element, tag: str) -> Element:
    if (child := element.find(tag)) is None:
        raise ValueError(f"<{element.tag}> needs a <{tag}>")
    return child


def read_origin(element: Element) -> Array:
    origin, pose = element.find("origin"), np.eye(4)
    pose[:3, :3] = pin.rpy.rpyToMatrix(*numbers(origin, "rpy", 3, "0 0 0"))
    pose[:3, 3] = numbers(origin, "xyz", 3, "0 0 0")
    if origin is not None and "quat_xyzw" in origin.attrib:
        pose[:3, :3] = pin.Quaternion(_unit(origin, "quat_xyzw", 4)).matrix()
    return pose


def _unit(element: Element | None, key: str, count: int, default: str | None = None) -> Array:
    vector = numbers(element, key, count, default)
    if (length := math.hypot(*vector)) < 1e-9:
        raise ValueError(f"{key} of <{getattr(element, 'tag', '')}> must not be zero")
    return np.array(vector) / length


def _inertia(inertial: Element) -> pin.Inertia:
    (mass,), tensor = numbers(_child(inertial, "mass"), "value", 1), inertial.find("inertia")
    if mass < 0:
        raise ValueError(f"mass must not be negative, but is {mass:g}")
    xx, xy, xz, yy, yz, zz = (numbers(tensor, f"i{axes}", 1, "0")[0] for axes in ("xx", "xy", "xz", "yy", "yz", "zz"))
    pose = read_origin(inertial)
    turn = pose[:3, :3]
    turned = turn @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ turn.T
    if (moment := turned.diagonal().min()) < 0:
        raise ValueError(f"a moment of inertia must not be negative, but is {moment:g}")
    return pin.Inertia(mass, pose[:3, 3].copy(), (turned + turned.T) / 2)


def read_solids(link: str, element: Element, sources: Sources) -> list[Solid]:
    """Of a <collision> or a <visual>."""
    shapes = list(_child(element, "geometry"))
    if len(shapes) != 1:
        raise ValueError(f"<geometry> must hold one shape, not {len(shapes)}")
    (shape,) = shapes
    kind, pose = shape.tag.rpartition("}")[2], read_origin(element)  # Drake's capsule has a namespace
    if kind == "mesh":
        uri, scale = shape.get("filename", "").strip(), numbers(shape, "scale", 3, "1 1 1")
        path = sources.find(uri)
        if not all(scale):
            raise ValueError(f"the scale of the mesh {path} must not be 0")
        mesh = _coal_mesh(*read_mesh(path, np.array(scale)))
        return [Solid(link, mesh, pose, sources.shown_as(uri, path), tuple(scale))]
    primitives = {
        "box": (coal.Box, {"size": 3}),
        "sphere": (coal.Sphere, {"radius": 1}),
        "cylinder": (coal.Cylinder, {"radius": 1, "length": 1}),
        "capsule": (coal.Cylinder, {"radius": 1, "length": 1}),  # and a sphere on each end
    }
    if kind not in primitives:
        raise unknown("collision shape", kind, [*primitives, "mesh"])
    make, keys = primitives[kind]
    sizes = [size for key, count in keys.items() for size in numbers(shape, key, count)]
    if min(sizes) < 0:
        raise ValueError(f"a {kind} cannot have the negative size {min(sizes):g}")
    solids = [Solid(link, make(*sizes), pose)]
    if kind == "capsule":
        radius, length = sizes
        for height in (-length / 2, length / 2):
            end = pin.SE3(np.eye(3), np.array([0.0, 0.0, height]))
            solids.append(Solid(link, coal.Sphere(radius), pose @ end.homogeneous))
    for solid in solids:
        solid.geometry.computeLocalAABB()
    return solids


def _coal_mesh(vertices: Array, triangles: Indices) -> Any:
    if (farthest := np.abs(vertices).max()) > _LARGEST:
        raise ValueError(f"its mesh must lie within ±{_LARGEST:g} m, but reaches {farthest:g}")
    mesh = coal.BVHModelOBBRSS()
    mesh.beginModel(len(triangles), len(vertices))
    mesh.addVertices(vertices)
    mesh.addTriangles(triangles)
    mesh.endModel()
    mesh.computeLocalAABB()
    return mesh


def _joint(name: str, element: Element, links: dict[str, Element]) -> Joint:
    kind = element.get("type", "")
    if kind not in _KINDS:
        raise unknown("type", kind, _KINDS)
    parent, child = (_child(element, end).get("link", "") for end in ("parent", "child"))
    for link in (parent, child):
        if link not in links:
            raise unknown("link", link, links)
    if kind in ("fixed", "floating"):
        return Joint(name, kind, parent, child, read_origin(element), np.zeros(3), {}, None)

    limits = {}
    for tag, keys in {
        "limit": ("lower", "upper", "velocity", "acceleration", "deceleration", "jerk", "effort"),
        "safety_controller": ("soft_lower_limit", "soft_upper_limit"),
        "dynamics": ("damping", "friction"),
    }.items():
        given = {key: text for each in element.findall(tag) for key in keys if (text := each.get(key)) is not None}
        for key, text in given.items():
            with blame(f"{key} of <{tag}>"):
                limits[key] = float(text)  # may be huge or infinite, to mean none
                if math.isnan(limits[key]):
                    raise ValueError("not a number")
    if kind == "planar":
        return Joint(name, kind, parent, child, read_origin(element), _normal(element.find("axis")), limits, None)
    mimic = None
    if (tie := element.find("mimic")) is not None:
        mimic = Mimic(tie.get("joint", ""), *numbers(tie, "multiplier", 1, "1"), *numbers(tie, "offset", 1, "0"))
    axis = _unit(element.find("axis"), "xyz", 3, "1 0 0")
    return Joint(name, kind, parent, child, read_origin(element), axis, limits, mimic)


def _normal(axis: Element | None) -> Array:
    """Of a planar joint. Where the URDF gives none it is z, as in MoveIt."""
    return _unit(axis, "xyz", 3) if any(numbers(axis, "xyz", 3, "0 0 0")) else np.eye(3)[2]


def _leader(joint: Joint, joints: dict[str, Joint]) -> Mimic | None:
    """The joint's tie to the independent joint at the head of any series of mimics."""
    mimic = joint.mimic
    for _ in joints:
        if mimic and mimic.leader not in joints:
            raise ValueError(f"joint '{joint.name}' mimics an {unknown('joint', mimic.leader, joints)}")
        if not mimic or not (further := joints[mimic.leader].mimic):
            return mimic
        factor = mimic.multiplier
        mimic = Mimic(further.leader, factor * further.multiplier, factor * further.offset + mimic.offset)
    raise ValueError(f"joint '{joint.name}' mimics joints that mimic each other")


def _tree(links: list[str], joints: list[Joint]) -> tuple[str, dict[str, Joint]]:
    children: dict[str, list[Joint]] = {link: [] for link in links}
    holders: dict[str, Joint] = {}
    for joint in joints:
        if (other := holders.setdefault(joint.child, joint)) is not joint:
            raise ValueError(f"link '{joint.child}' is the child of both '{other.name}' and '{joint.name}'")
        children[joint.parent].append(joint)
    roots = [link for link in links if link not in holders]
    if len(roots) > 1:
        raise ValueError(f"no joint connects the links '{roots[0]}' and '{roots[1]}'")
    reached = roots.copy()
    for link in reached:
        reached += [joint.child for joint in children[link]]
    if len(reached) < len(links):
        raise ValueError(f"the joints above link '{min(set(links) - set(reached))}' form a loop")
    return roots[0], {link: holders[link] for link in reached[1:]}
