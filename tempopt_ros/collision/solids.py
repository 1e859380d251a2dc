"""The trees of shapes as obstacles, as held objects and as parts of the arm."""

from dataclasses import replace
from typing import Any

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.cache import Arrays
from tempopt_ros.collision.shapes import Mesh, PointCloud, Shape, Sphere
from tempopt_ros.collision.simple_trees import coal_tree, faces, spheres_round, with_spheres
from tempopt_ros.collision.trees import Tree


def obstacle_tree(shape: Shape) -> tuple[Tree, Array]:
    """The tree of a simple shape, and the pose of the tree's frame."""
    return shape.tree(), shape.tree_pose()


def link_tree(geometry: Any) -> Tree:
    """As `held_tree`, for the geometry of one of the robot's solids."""
    return held_tree(geometry) if isinstance(geometry, Shape) else coal_tree(geometry)


def held_tree(shape: Shape) -> Tree:
    """The tree of a simple shape with its spheres."""
    tree = shape.tree()
    return shape.derive("held", lambda: with_spheres(tree, *_spheres(shape, tree)))


def core_tree(shape: Shape, skin: float) -> Tree:
    """The tree of a simple shape that has lost up to `skin` on every side, within the whole shape's spheres."""
    held = held_tree(shape)
    return shape.derive(("core", skin), lambda: _core(shape, skin).tree()._replace(cover=held.cover, reach=held.reach))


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


def _spheres(shape: Shape, tree: Tree) -> Arrays:
    match shape:
        case Sphere():
            return np.array([[0.0, 0.0, 0.0, shape.radius]]), np.array(0.0)
        case PointCloud():
            spheres, proud = spheres_round(np.stack([np.asarray(shape.points)] * 3, axis=1))
            return spheres + np.array([0.0, 0.0, 0.0, shape.radius]), proud
        case Mesh():
            return spheres_round(np.asarray(shape.vertices)[np.asarray(shape.triangles)])
    return spheres_round(faces(tree))
