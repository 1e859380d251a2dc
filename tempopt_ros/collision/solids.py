"""From shapes to trees."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import coal
import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.cache import Arrays, cached
from tempopt_ros.collision.cavities import hollowed
from tempopt_ros.collision.convex import BOX, CYLINDER, NODE
from tempopt_ros.collision.cover import cover
from tempopt_ros.collision.meshes import Hull, hull_of, mesh_tree
from tempopt_ros.collision.once import Once
from tempopt_ros.collision.shapes import MAX_LENGTH, Box, Cylinder, Mesh, Plane, PointCloud, Shape, Sphere
from tempopt_ros.collision.topology import topology
from tempopt_ros.collision.trees import Tree, grow, leaves
from tempopt_ros.robot.assimp_files import mesh_arrays

_PLANE = 10 * MAX_LENGTH  # half the side of the box that stands for a half-space
_SIDES = 32  # of the prism round a cylinder
_MAX_HULL_TRIANGLES = 10_000  # of an obstacle. A larger one does without: its hull takes long, and holds the GIL


def obstacle_tree(shape: Shape) -> tuple[Tree, Array]:
    """The tree of a simple shape, and the pose of the tree's frame."""
    tree = _derived(shape, "tree", _tree)
    if isinstance(shape, Plane):
        upright = np.eye(4)
        upright[:3, :3] = coal.Quaternion.FromTwoVectors(np.array([0.0, 0.0, 1.0]), np.array(shape.normal)).matrix()
        return tree, shape.pose @ upright
    return tree, shape.pose


def held_tree(shape: Shape) -> Tree:
    """The tree of a simple shape with its spheres."""
    tree = obstacle_tree(shape)[0]
    return _derived(shape, "held", lambda whole: _with_spheres(tree, *_spheres(whole, tree)))


def core_tree(shape: Shape, skin: float) -> Tree:
    """The tree of a simple shape that has lost up to `skin` on every side."""
    return _derived(shape, ("core", skin), lambda whole: _tree(_core(whole, skin)))


def link_tree(geometry: Any) -> Tree:
    """As `held_tree`, for the geometry of one of the robot's solids."""
    if isinstance(geometry, Shape):
        return held_tree(geometry)
    if isinstance(geometry, coal.Sphere):
        tree = _primitive(BOX, 0.0, 0.0, 0.0, geometry.radius)
        return tree._replace(cover=tree.nodes)
    if isinstance(geometry, coal.Box | coal.Cylinder):
        if isinstance(geometry, coal.Box):
            tree = _primitive(BOX, *geometry.halfSide)
        else:
            tree = _primitive(CYLINDER, geometry.radius, geometry.radius, geometry.halfLength)
        return _with_spheres(tree, *_cover(_faces(tree)))
    vertices, triangles = mesh_arrays(geometry)
    corners = vertices[triangles]
    spheres, proud, *facts = cached(lambda: (*cover(corners), *_survey(vertices, triangles)), [corners, triangles])
    return _with_spheres(mesh_tree(corners, *facts)._replace(hollow=True), spheres, proud)


def _survey(vertices: Array, triangles: Indices) -> Arrays:
    """What `mesh_tree` needs to know of a link's mesh."""
    used, probes, weights, _ = topology(vertices, triangles)
    return probes, weights, *hull_of(vertices[used], vertices[triangles])


def _derived(shape: Shape, key: Any, make: Callable[[Shape], Tree]) -> Tree:
    """What `make` returns, made once for a shape and its moved copies, by whichever thread asks first."""
    entry = shape.derived.get(key) or shape.derived.setdefault(key, Once(lambda: make(shape)))
    if isinstance(entry, Once):
        entry = shape.derived[key] = entry.result()  # a shape that kept the lock could not be pickled
    return entry


def _core(shape: Shape, skin: float) -> Shape:
    def thinner(length: Any, loss: float) -> Any:
        return np.maximum(np.subtract(length, loss), np.divide(length, 10))

    if isinstance(shape, Mesh):
        vertices = np.asarray(shape.vertices)
        middle, size = (vertices.min(axis=0) + vertices.max(axis=0)) / 2, np.ptp(vertices, axis=0) + 1e-12
        return replace(shape, vertices=middle + (vertices - middle) * thinner(size, 2 * skin) / size)
    losses = {"size": 2 * skin, "height": 2 * skin, "radius": skin}
    changes = {name: thinner(getattr(shape, name), loss) for name, loss in losses.items() if hasattr(shape, name)}
    return replace(shape, **changes)


def _tree(shape: Shape) -> Tree:
    match shape:
        case Box():
            return _primitive(BOX, *(np.asarray(shape.size) / 2).tolist())
        case Cylinder():
            return _primitive(CYLINDER, shape.radius, shape.radius, shape.height / 2)
        case Sphere():
            return _primitive(BOX, 0.0, 0.0, 0.0, shape.radius)
        case PointCloud():
            return Tree(grow(leaves(np.asarray(shape.points), np.zeros(3), shape.radius)))
        case Mesh():
            return _obstacle_mesh_tree(np.asarray(shape.vertices), np.asarray(shape.triangles))
    tree = _primitive(BOX, _PLANE, _PLANE, _PLANE)
    tree.nodes["z"] = -_PLANE
    return tree


def _obstacle_mesh_tree(vertices: Array, triangles: Indices) -> Tree:
    corners = vertices[triangles]
    used, probes, weights, shells = topology(vertices, triangles)
    hull = hull_of(vertices[used], corners) if len(triangles) <= _MAX_HULL_TRIANGLES else Hull()
    return mesh_tree(corners, probes, hollowed(corners, weights, shells), *hull)


def _primitive(kind: int, x: float, y: float, z: float, rounding: float = 0.0) -> Tree:
    radius = math.hypot(x, y * (kind == BOX), z) + rounding
    return Tree(np.array([(0, 0, 0, x, y, z, rounding, radius, 0, 0, 0, kind, 1)], NODE))


def _spheres(shape: Shape, tree: Tree) -> Arrays:
    match shape:
        case Sphere():
            return np.array([[0.0, 0.0, 0.0, shape.radius]]), np.array(0.0)
        case PointCloud():
            spheres, proud = _cover(np.stack([np.asarray(shape.points)] * 3, axis=1))
            return spheres + np.array([0.0, 0.0, 0.0, shape.radius]), proud
        case Mesh():
            return _cover(np.asarray(shape.vertices)[np.asarray(shape.triangles)])
    return _cover(_faces(tree))


def _cover(corners: Array) -> Arrays:
    return cached(lambda: cover(corners), [corners])


def _with_spheres(tree: Tree, spheres: Array, proud: Array) -> Tree:
    centers, radii = spheres[:, :3], spheres[:, 3]
    reach = np.linalg.norm(centers - tree.nodes[0].item()[:3], axis=1) + radii
    return tree._replace(cover=grow(leaves(centers, np.zeros(3), radii)), reach=reach.max(), proud=float(proud))


def _faces(tree: Tree) -> Array:
    """The triangles of a box, or of a prism that holds a cylinder."""
    (node,) = tree.nodes
    sides = _SIDES if node["kind"] == CYLINDER else 4
    angles = np.pi * (2 * np.arange(sides + 1) + 1) / sides
    ring = np.c_[node["half_x"] * np.cos(angles), node["half_y"] * np.sin(angles)] / np.cos(np.pi / sides)
    low, high = (np.c_[ring, np.full(sides + 1, sign * node["half_z"])] for sign in (-1, 1))
    walls = [(low[:-1], low[1:], high[1:]), (low[:-1], high[1:], high[:-1])]
    lids = [(rim[:-1], rim[1:], rim[1:] * [0, 0, 1]) for rim in (low, high)]
    return np.concatenate([np.stack(corners, axis=1) for corners in walls + lids])
