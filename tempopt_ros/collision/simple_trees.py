"""The trees of primitives, meshes and the URDF's links."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import coal
import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.cache import Arrays, cached
from tempopt_ros.collision.cavities import hollowed
from tempopt_ros.collision.convex import BOX, CYLINDER, NODE
from tempopt_ros.collision.cover import cover
from tempopt_ros.collision.meshes import Hull, hull_of, mesh_tree
from tempopt_ros.collision.topology import topology
from tempopt_ros.collision.trees import Tree, grow, leaves
from tempopt_ros.robot.assimp_files import mesh_arrays

_SIDES = 32  # of the prism round a cylinder
_MAX_HULL_TRIANGLES = 10_000  # of an obstacle. A larger one does without: its hull takes long, and holds the GIL
_COAL_TREES: WeakKeyDictionary[Any, Tree] = WeakKeyDictionary()


def primitive_tree(kind: int, x: float, y: float, z: float, rounding: float = 0.0) -> Tree:
    radius = math.hypot(x, y * (kind == BOX), z) + rounding
    return Tree(np.array([(0, 0, 0, x, y, z, rounding, radius, 0, 0, 0, kind, 1)], NODE))


def solid_mesh_tree(vertices: Array, triangles: Indices) -> Tree:
    corners = vertices[triangles]
    used, probes, weights, shells = topology(vertices, triangles)
    hull = hull_of(vertices[used], corners) if len(triangles) <= _MAX_HULL_TRIANGLES else Hull()
    return mesh_tree(corners, probes, hollowed(corners, weights, shells), *hull)


def coal_tree(geometry: Any) -> Tree:
    """The tree of a link's geometry, with its spheres. Robots that differ only in their tools share it."""
    if geometry not in _COAL_TREES:
        _COAL_TREES[geometry] = _coal_tree(geometry)
    return _COAL_TREES[geometry]


def _coal_tree(geometry: Any) -> Tree:
    if isinstance(geometry, coal.Sphere):
        tree = primitive_tree(BOX, 0.0, 0.0, 0.0, geometry.radius)
        return tree._replace(cover=tree.nodes)
    if isinstance(geometry, coal.Box | coal.Cylinder):
        if isinstance(geometry, coal.Box):
            tree = primitive_tree(BOX, *geometry.halfSide)
        else:
            tree = primitive_tree(CYLINDER, geometry.radius, geometry.radius, geometry.halfLength)
        return with_spheres(tree, *spheres_round(faces(tree)))
    vertices, triangles = mesh_arrays(geometry)
    corners = vertices[triangles]
    spheres, proud, *facts = cached(lambda: (*cover(corners), *_survey(vertices, triangles)), [corners, triangles])
    return with_spheres(mesh_tree(corners, *facts)._replace(hollow=True), spheres, proud)


def _survey(vertices: Array, triangles: Indices) -> Arrays:
    """What `mesh_tree` needs to know of a link's mesh."""
    used, probes, weights, _ = topology(vertices, triangles)
    return probes, weights, *hull_of(vertices[used], vertices[triangles])


def spheres_round(corners: Array) -> Arrays:
    return cached(lambda: cover(corners), [corners])


def with_spheres(tree: Tree, spheres: Array, proud: Array) -> Tree:
    centers, radii = spheres[:, :3], spheres[:, 3]
    reach = np.linalg.norm(centers - tree.nodes[0].item()[:3], axis=1) + radii
    return tree._replace(cover=grow(leaves(centers, np.zeros(3), radii)), reach=reach.max(), proud=float(proud))


def faces(tree: Tree) -> Array:
    """The triangles of a box, or of a prism that holds a cylinder."""
    (node,) = tree.nodes
    sides = _SIDES if node["kind"] == CYLINDER else 4
    angles = np.pi * (2 * np.arange(sides + 1) + 1) / sides
    ring = np.c_[node["half_x"] * np.cos(angles), node["half_y"] * np.sin(angles)] / np.cos(np.pi / sides)
    low, high = (np.c_[ring, np.full(sides + 1, sign * node["half_z"])] for sign in (-1, 1))
    walls = [(low[:-1], low[1:], high[1:]), (low[:-1], high[1:], high[:-1])]
    lids = [(rim[:-1], rim[1:], rim[1:] * [0, 0, 1]) for rim in (low, high)]
    return np.concatenate([np.stack(corners, axis=1) for corners in walls + lids])
