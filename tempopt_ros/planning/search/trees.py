"""The two trees of a search, one from the start and one from the goals, indexed for the nearest node.

The index holds sixteen nodes to a block, joint by joint, and is scanned whole: that takes about a nanosecond for each
node, which no k-d tree beats in seven dimensions at these sizes.
"""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.frames import Rows, row_of, set_row
from tempopt_ros.compiled import inner, nested
from tempopt_ros.simd import SINGLE_LANES, first_lane

NO_PARENT = -1


class Trees(NamedTuple):
    nodes: Array  # (2, room, joints)
    parents: Indices  # each earlier than its child
    blocks: Rows  # (2, blocks, joints + 1, SINGLE_LANES): the nodes' weighted joints, and then their handicaps
    counts: Indices
    weights: Array  # of each joint in a distance
    rows: Rows  # room for a posture, and for a block's distances from it

    @classmethod
    def empty(cls, weights: Array, room: int) -> "Trees":
        """`room` is a multiple of SINGLE_LANES."""
        joints = len(weights)
        nodes, parents = np.empty((2, room, joints)), np.empty((2, room), np.int64)
        blocks = np.zeros((2, room // SINGLE_LANES, joints + 1, SINGLE_LANES), np.float32)
        rows = np.empty((joints + 1, SINGLE_LANES), np.float32)
        return cls(nodes, parents, blocks, np.zeros(2, np.int64), weights, rows)

    def doubled(self) -> "Trees":
        """With twice the room."""
        roomier = (np.concatenate([each, each], axis=1) for each in self[:3])
        return Trees._make((*roomier, *self[3:]))

    def joined(self) -> Array:
        """The way from the start to a goal through the two newest nodes, which are one posture. It has both ends."""
        ways = []
        for side, count in enumerate(self.counts.tolist()):
            way = [count - 1]
            while (parent := self.parents.item(side, way[-1])) != NO_PARENT:
                way.append(parent)
            ways.append(self.nodes[side, way])
        starts_at_goal = len(ways[0]) == len(ways[1]) == 1
        return np.concatenate([ways[0][::-1], ways[1] if starts_at_goal else ways[1][1:]])


@nested
def add_node(trees: Trees, side: int, parent: int) -> int:
    """Make a node of the posture that has been written after a tree's last."""
    node, joints = trees.counts[side], len(trees.weights)
    block = trees.blocks[side, node // SINGLE_LANES]
    if node % SINGLE_LANES == 0:
        set_row(block, joints, np.inf)
    for j in range(joints):
        block[j, node % SINGLE_LANES] = trees.nodes[side, node, j] * trees.weights[j]
    block[joints, node % SINGLE_LANES], trees.parents[side, node], trees.counts[side] = 0.0, parent, node + 1
    return node


@inner
def handicap(trees: Trees, side: int, node: int, squared_distance: float) -> None:
    """Make a node seem further from everything."""
    trees.blocks[side, node // SINGLE_LANES, -1, node % SINGLE_LANES] += squared_distance


@inner
def is_cut_off(trees: Trees, side: int, node: int) -> bool:
    return trees.blocks[side, node // SINGLE_LANES, -1, node % SINGLE_LANES] == np.inf


@nested
def cut_off(trees: Trees, side: int, first: int) -> None:
    """Put a node out of reach, with all that hangs from it."""
    for node in range(first, trees.counts[side]):
        if node == first or is_cut_off(trees, side, trees.parents[side, node]):
            handicap(trees, side, node, np.inf)


@nested
def nearest_node(trees: Trees, side: int, posture: Array) -> int:
    rows, joints, nearest, least = trees.rows, len(posture), 0, np.float32(np.inf)
    for j in range(joints):
        set_row(rows, j, posture[j] * trees.weights[j])
    for first in range(0, trees.counts[side], SINGLE_LANES):
        block = trees.blocks[side, first // SINGLE_LANES]
        squares = row_of(block, joints)
        for j in range(joints):
            away = row_of(block, j) - row_of(rows, j)
            squares = squares + away * away
        while squares < least:
            set_row(rows, joints, squares)
            lane = first_lane(squares < least)
            nearest, least = first + lane, rows[joints, lane]
    return nearest
