"""Which of many points lie in or near some solids, on their true geometry."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.containment import holds
from tempopt_ros.collision.convex import BOX, TRIANGLE, box_distance, nearest_on_triangle
from tempopt_ros.collision.simple_trees import primitive_tree
from tempopt_ros.collision.trees import DEPTH, Forest, Records, Tree, grow, overlapping, placed, plant
from tempopt_ros.collision.vectors import Vector, minus, norm, place_back, point_at, pose_at
from tempopt_ros.compiled import inner, kernel

_POINT = plant([primitive_tree(BOX, 0.0, 0.0, 0.0)])


class Solids:
    """Trees, each with its 4 x 4 pose."""

    def __init__(self, parts: Iterable[tuple[Tree, Array]]) -> None:
        parts = list(parts)
        self._forest, boxes = placed(plant([tree for tree, _ in parts]), [pose for _, pose in parts])
        self._boxes = grow(boxes)

    def near(self, points: Array, distance: float) -> NDArray[np.bool_]:
        """Whether each point is inside one of the solids, or within `distance` of it."""
        near = np.zeros(len(points), bool)
        scratch = np.empty(2 * DEPTH, np.int64), np.empty(len(self._forest.parts), np.int64)
        points = np.require(points, float, ["C", "W"])  # any other kind of array would be compiled anew
        _find_near(self._forest, self._boxes, _POINT, points, float(distance), *scratch, near)
        return near


@kernel
def _find_near(
    forest: Forest,
    boxes: Records,
    probe: Forest,
    points: Array,
    distance: float,
    stack: Indices,
    found: Indices,
    near: NDArray[np.bool_],
) -> None:
    for index in range(len(points)):
        point = point_at(points, index)
        for candidate in range(overlapping(boxes, point, (distance, distance, distance), stack, found)):
            part = found[candidate]
            local = place_back(pose_at(forest.poses, part), point)
            pose = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), local
            if _near_a_leaf(forest, part, local, distance, stack) or (
                forest.parts[part].is_mesh and holds(forest, part, probe, 0, pose, stack)
            ):
                near[index] = True
                break


@inner
def _near_a_leaf(forest: Forest, index: int, point: Vector, distance: float, stack: Indices) -> bool:
    part = forest.parts[index]
    stack[0], top = part.root, 1
    if box_distance(forest.nodes[part.root], point)[0] > distance:
        return False
    while top:
        top -= 1
        at = stack[top]
        node = forest.nodes[at]
        if node.child:
            first = at + node.child
            gaps = box_distance(forest.nodes[first], point)[0], box_distance(forest.nodes[first + 1], point)[0]
            nearer = int(gaps[1] < gaps[0])
            for side in (1 - nearer, nearer):  # the nearer is taken up first
                stack[top] = first + side
                top += gaps[side] <= distance
        elif node.kind != TRIANGLE or _triangle_distance(forest.points, part.points + node.first, point) <= distance:
            return True
    return False


@inner
def _triangle_distance(corners: Array, first: int, point: Vector) -> float:
    a, b, c = point_at(corners, first), point_at(corners, first + 1), point_at(corners, first + 2)
    return norm(nearest_on_triangle(minus(a, point), minus(b, point), minus(c, point)))
