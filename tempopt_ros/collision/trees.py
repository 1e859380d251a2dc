"""Bounding hierarchies: one tree of convex pieces for each shape, gathered into forests."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.collision.convex import NODE, center, extent
from tempopt_ros.collision.vectors import Vector, minus, norm, place, pose_at, turn_back
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.errors import Array, Indices

Records = NDArray[Any]

DEPTH = 128  # above that of any two trees together
_EVEN_BELOW = 36  # the depth from which nodes are halved by count, whatever their shape

PART = np.dtype(
    [
        *((name, np.int64) for name in ("root", "cover", "points", "cells")),  # where its own begin in the forest
        ("body", np.int64),
        ("dent", float),
        ("hollow", np.int64),
        *(
            (name, float) for name in ("x", "y", "z", "radius")
        ),  # the ball round it and its spheres, in the body's frame
    ]
)


class Tree(NamedTuple):
    """A simple shape in its own frame. The leaves are its true geometry."""

    nodes: Records
    points: Array = np.empty((0, 3))  # the vertices of a mesh's hull by cell, and then each triangle's corners
    cells: Indices = np.empty(0, np.int64)  # where each cell's vertices begin
    dent: float = 0.0  # about how far the root's hull stands off the leaves
    hollow: bool = False  # whether a cavity in it counts as inside
    cover: Records = np.empty(0, NODE)  # a tree of spheres round it, if it is part of the arm
    reach: float = 0.0  # of those spheres, from the root's centre
    proud: float = 0.0  # how far they stand off it, at most


class Forest(NamedTuple):
    """Trees laid end to end, each of them a part that is placed on a body."""

    nodes: Records
    points: Array
    cells: Indices
    parts: Records
    poses: Array  # (parts, 3, 4)


def plant(trees: Sequence[Tree]) -> Forest:
    """A forest that has yet to be placed."""
    parts, nodes, points, cells = [], 0, 0, 0
    for tree in trees:
        parts.append((nodes, nodes + len(tree.nodes), points, cells, 0, tree.dent, tree.hollow, 0, 0, 0, tree.reach))
        nodes, points, cells = (
            nodes + len(tree.nodes) + len(tree.cover),
            points + len(tree.points),
            cells + len(tree.cells),
        )
    meshes = [tree for tree in trees if len(tree.points)]
    return Forest(
        np.frombuffer(bytearray().join(each.data for tree in trees for each in (tree.nodes, tree.cover)), NODE),
        np.concatenate([np.empty((0, 3)), *(tree.points for tree in meshes)]),
        np.concatenate([np.empty(0, np.int64), *(tree.cells for tree in meshes)]),
        np.array(parts, PART),
        np.empty((0, 3, 4)),
    )


def placed(forest: Forest, poses: Sequence[Array], bodies: Sequence[int] | int = 0) -> tuple[Forest, Records]:
    """The forest with each part at a 4 x 4 pose on a body, and a leaf for each with its box in that body's frame."""
    forest = forest._replace(parts=forest.parts.copy(), poses=np.array(poses).reshape(-1, 4, 4)[:, :3].copy())
    forest.parts["body"] = bodies
    boxes = np.zeros(len(poses), NODE)
    _bound_parts(forest.nodes, forest.parts, forest.poses, boxes)
    return forest, boxes


def leaves(centers: Array, halves: Array | float, rounding: Array | float) -> Records:
    """Rounded boxes, each of them a probe."""
    nodes = np.zeros(len(centers), NODE)
    halves = np.broadcast_to(halves, centers.shape)
    nodes["x"], nodes["y"], nodes["z"] = centers.T
    nodes["half_x"], nodes["half_y"], nodes["half_z"] = halves.T
    nodes["rounding"], nodes["radius"], nodes["probe"] = rounding, np.linalg.norm(halves, axis=1) + rounding, 1
    return nodes


def grow(tips: Records) -> Records:
    """The tree over some leaves, root first."""
    nodes = np.zeros(max(2 * len(tips) - 1, 0), NODE)
    _grow(tips, np.arange(len(tips)), np.zeros((DEPTH, 4), np.int64), nodes)
    return nodes


@inner
def overlapping(nodes: Records, middle: Vector, half: Vector, stack: Indices, found: Indices) -> int:
    """Fill `found` with the obstacles whose boxes meet a box, and return their number."""
    stack[0], top, count = 0, min(len(nodes), 1), 0
    while top:
        top -= 1
        index = stack[np.uintp(top)]
        node = nodes[np.uintp(index)]
        x, y, z = minus(middle, center(node))
        if max(abs(x) - node.half_x - half[0], abs(y) - node.half_y - half[1], abs(z) - node.half_z - half[2]) > 0:
            continue
        if node.child:
            stack[np.uintp(top)], stack[np.uintp(top + 1)] = index + node.child, index + node.child + 1
            top += 2
        else:
            found[np.uintp(count)] = node.first
            count += 1
    return count


@kernel
def _bound_parts(nodes: Records, parts: Records, poses: Array, boxes: Records) -> None:
    for index in range(len(parts)):
        part, box, pose = parts[index], boxes[index], pose_at(poses, index)
        root = nodes[part.root]
        part.x, part.y, part.z = box.x, box.y, box.z = place(pose, center(root))
        part.radius = box.radius = max(part.radius, root.radius)
        box.half_x = extent(root, turn_back(pose, (1.0, 0.0, 0.0)))
        box.half_y = extent(root, turn_back(pose, (0.0, 1.0, 0.0)))
        box.half_z = extent(root, turn_back(pose, (0.0, 0.0, 1.0)))
        box.first = index


@inner
def _enclose(node: Any, tips: Records, order: Indices) -> None:
    low_x = low_y = low_z = rounding = np.inf
    high_x = high_y = high_z = -np.inf
    for index in order:
        tip = tips[index]
        x, y, z = tip.half_x + tip.rounding, tip.half_y + tip.rounding, tip.half_z + tip.rounding
        low_x, low_y, low_z = min(low_x, tip.x - x), min(low_y, tip.y - y), min(low_z, tip.z - z)
        high_x, high_y, high_z = max(high_x, tip.x + x), max(high_y, tip.y + y), max(high_z, tip.z + z)
        rounding = min(rounding, tip.rounding)
        node.probe |= tip.probe
    node.x, node.y, node.z = (low_x + high_x) / 2, (low_y + high_y) / 2, (low_z + high_z) / 2
    half = high_x - node.x - rounding, high_y - node.y - rounding, high_z - node.z - rounding
    node.half_x, node.half_y, node.half_z = half
    radius = 0.0
    for index in order:
        radius = max(radius, norm(minus(center(tips[index]), center(node))) + tips[index].radius)
    node.rounding, node.radius = rounding, min(radius, norm(half) + rounding)


@inner
def _place(tip: Any) -> tuple[float, float, float, float]:
    """What leaves are sorted by. Spheres of one size make a tighter node."""
    return tip.x, tip.y, tip.z, 4 * tip.rounding


@kernel
def _grow(tips: Records, order: Indices, stack: Indices, nodes: Records) -> None:
    stack[0, 2], top, used = len(tips), min(len(tips), 1), 1
    while top:
        top -= 1
        index, first, end, depth = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        if end - first == 1:
            nodes[index] = tips[order[first]]
            continue
        node = nodes[index]
        _enclose(node, tips, order[first:end])
        axis, widest, cut = 0, -1.0, 0.0
        for each in range(4):
            low, high = np.inf, -np.inf
            for at in range(first, end):
                value = _place(tips[order[at]])[each]
                low, high = min(low, value), max(high, value)
            if high - low > widest:
                axis, widest, cut = each, high - low, (low + high) / 2
        middle = first
        for at in range(first, end):
            if _place(tips[order[at]])[axis] < cut:
                order[at], order[middle] = order[middle], order[at]
                middle += 1
        if not first < middle < end or depth >= _EVEN_BELOW:
            middle = (first + end) // 2
        node.child = used - index
        for side in range(2):
            stack[top, 0], stack[top, 3] = used, depth + 1
            stack[top, 1], stack[top, 2] = (middle, end) if side else (first, middle)
            top, used = top + 1, used + 1
