"""Bounding hierarchies: one tree of convex pieces for each shape, gathered into forests."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.convex import NODE, center, extent
from tempopt_ros.collision.vectors import Vector, along, minus, norm, place, pose_at, turn_back
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.simd import LANES

Records = NDArray[Any]

DEPTH = 128  # above that of any two trees together
_EVEN_BELOW = 36  # the depth from which nodes are halved by count, whatever their shape
_NO_SPHERE = -1e9  # the radius in a packet's spare lanes
_SIZE_WEIGHT = 4  # of radius against position when leaves are split, as spheres of one size make a tighter node

PART = np.dtype(
    [
        *((name, np.int64) for name in ("root", "cover", "points", "cells")),  # where its own begin in the forest
        *((name, np.int64) for name in ("packets", "packets_end")),
        ("body", np.int64),
        ("dent", float),
        ("hollow", np.int64),
        ("is_mesh", np.int64),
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
    hollow: bool = False  # whether all that it surrounds counts as inside, even if it is not closed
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
    packets: Array  # (packets, 4, LANES): x, y, z and radius of the spheres of each part's cover


def plant(trees: Sequence[Tree]) -> Forest:
    """A forest that has yet to be placed."""
    parts, nodes, points, cells = [], 0, 0, 0
    packets = [np.empty((0, 4, LANES))]
    packed = 0
    for tree in trees:
        first_packet = packed
        if len(tree.cover):
            packets.append(_packets(tree.cover))
            packed += len(packets[-1])
        offsets = nodes, nodes + len(tree.nodes), points, cells, first_packet, packed
        parts.append((*offsets, 0, tree.dent, tree.hollow, len(tree.points) > 0, 0, 0, 0, tree.reach))
        nodes, points, cells = (
            nodes + len(tree.nodes) + len(tree.cover),
            points + len(tree.points),
            cells + len(tree.cells),
        )
    meshes = [tree for tree in trees if len(tree.points)]
    # As bytes, which NumPy copies quicker than records, and without the GIL.
    records = [each.view(np.uint8) for tree in trees for each in (tree.nodes, tree.cover) if len(each)]
    return Forest(
        np.concatenate([np.empty(0, np.uint8), *records]).view(NODE),
        np.concatenate([np.empty((0, 3)), *(tree.points for tree in meshes)]),
        np.concatenate([np.empty(0, np.int64), *(tree.cells for tree in meshes)]),
        np.array(parts, PART),
        np.empty((0, 3, 4)),
        np.concatenate(packets),
    )


def _packets(cover: Records) -> Array:
    """In the tree's order, which keeps a packet's spheres close together."""
    is_leaf = cover["child"] == 0
    spheres = np.column_stack([cover[field][is_leaf] for field in ("x", "y", "z", "rounding")])
    spare = np.tile([*spheres[-1, :3], _NO_SPHERE], (-len(spheres) % LANES, 1))
    return np.ascontiguousarray(np.vstack([spheres, spare]).reshape(-1, LANES, 4).swapaxes(1, 2))


def placed(forest: Forest, poses: Sequence[Array], bodies: Sequence[int] | int = 0) -> tuple[Forest, Records]:
    """The forest with each part at a 4 x 4 pose on a body, and a leaf for each with its box in that body's frame."""
    forest = forest._replace(parts=forest.parts.copy(), poses=np.array(poses).reshape(-1, 4, 4)[:, :3].copy())
    forest.parts["body"] = bodies
    boxes = np.zeros(len(poses), NODE)
    _bound_parts(forest.nodes, forest.parts, forest.poses, boxes)
    return forest, boxes


def leaves(centers: Array, halves: Array, rounding: Array | float) -> Records:
    """Rounded boxes, each of them a probe. They may share their three `halves` and their `rounding`."""
    nodes = np.zeros(len(centers), NODE)
    nodes["x"], nodes["y"], nodes["z"] = centers.T
    nodes["half_x"], nodes["half_y"], nodes["half_z"] = halves.T
    nodes["rounding"], nodes["radius"], nodes["probe"] = rounding, np.linalg.norm(halves, axis=-1) + rounding, 1
    return nodes


def grow(tips: Records) -> Records:
    """The tree over some leaves, root first. It leaves `tips` in another order."""
    nodes = np.zeros(max(2 * len(tips) - 1, 0), NODE)
    _grow(tips, np.zeros((DEPTH, 4), np.int64), nodes)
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
def _place(tip: Any) -> tuple[float, float, float, float]:
    """What leaves are sorted by."""
    return tip.x, tip.y, tip.z, _SIZE_WEIGHT * tip.rounding


@inner
def _widened(low: Vector, high: Vector, middle: Vector, half: Vector) -> tuple[Vector, Vector]:
    """The corners of the box round two boxes."""
    return (
        (min(low[0], middle[0] - half[0]), min(low[1], middle[1] - half[1]), min(low[2], middle[2] - half[2])),
        (max(high[0], middle[0] + half[0]), max(high[1], middle[1] + half[1]), max(high[2], middle[2] + half[2])),
    )


@inner
def _enclose(node: Any, tips: Records) -> tuple[int, float]:
    """Give a node the box round some leaves. Return the axis of `_place` where they spread most, and its middle."""
    low = low_center = np.inf, np.inf, np.inf
    high = high_center = -np.inf, -np.inf, -np.inf
    least_rounding, most_rounding, probe = np.inf, 0.0, 0
    for index in range(len(tips)):
        tip = tips[np.uintp(index)]
        half = tip.half_x + tip.rounding, tip.half_y + tip.rounding, tip.half_z + tip.rounding
        low, high = _widened(low, high, center(tip), half)
        low_center, high_center = _widened(low_center, high_center, center(tip), (0.0, 0.0, 0.0))
        least_rounding, most_rounding = min(least_rounding, tip.rounding), max(most_rounding, tip.rounding)
        probe |= tip.probe
    node.x, node.y, node.z = (low[0] + high[0]) / 2, (low[1] + high[1]) / 2, (low[2] + high[2]) / 2
    node.half_x, node.half_y, node.half_z = along(minus(high, center(node)), (1.0, 1.0, 1.0), -least_rounding)
    node.rounding, node.probe = least_rounding, probe
    axis, start, end = 3, _SIZE_WEIGHT * least_rounding, _SIZE_WEIGHT * most_rounding
    for each in range(2, -1, -1):
        if high_center[each] - low_center[each] >= end - start:
            axis, start, end = each, low_center[each], high_center[each]
    return axis, (start + end) / 2


@inner
def _radius(node: Any, tips: Records) -> float:
    radius = 0.0
    for index in range(len(tips)):
        tip = tips[np.uintp(index)]
        radius = max(radius, norm(minus(center(tip), center(node))) + tip.radius)
    return min(radius, norm((node.half_x, node.half_y, node.half_z)) + node.rounding)


@inner
def _partition(tips: Records, axis: int, cut: float, spare: Records) -> int:
    """Move the leaves that lie below a cut to the front, and return their number. `spare` is room for one."""
    front, back = 0, len(tips) - 1
    while front <= back:
        if _place(tips[np.uintp(front)])[axis] < cut:
            front += 1
        elif not _place(tips[np.uintp(back)])[axis] < cut:
            back -= 1
        else:
            spare[0] = tips[front]
            tips[front] = tips[back]
            tips[back] = spare[0]
            front, back = front + 1, back - 1
    return front


@kernel
def _grow(tips: Records, stack: Indices, nodes: Records) -> None:
    stack[0, 2], top, used = len(tips), min(len(tips), 1), 1
    while top:
        top -= 1
        index, first, end, depth = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        if end - first == 1:
            nodes[index] = tips[first]
            continue
        node, own = nodes[index], tips[first:end]
        axis, cut = _enclose(node, own)
        node.radius = _radius(node, own)
        middle = first + _partition(own, axis, cut, nodes[-1:])  # the last node is a leaf, and is written later
        if not first < middle < end or depth >= _EVEN_BELOW:
            middle = (first + end) // 2
        node.child = used - index
        for side in range(2):
            stack[top, 0], stack[top, 3] = used, depth + 1
            stack[top, 1], stack[top, 2] = (middle, end) if side else (first, middle)
            top, used = top + 1, used + 1
