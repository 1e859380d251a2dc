"""The cavities of hollowed solids: closed shells that lie wholly inside another, and are wound the opposite way."""

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.bands import TWIST
from tempopt_ros.collision.containment import holds
from tempopt_ros.collision.convex import center
from tempopt_ros.collision.meshes import Hull, mesh_tree
from tempopt_ros.collision.sweeps import GRAZE, may_touch
from tempopt_ros.collision.topology import NO_SHELL, topology
from tempopt_ros.collision.trees import DEPTH, Forest, Records, grow, overlapping, placed, plant
from tempopt_ros.collision.vectors import pose_at
from tempopt_ros.compiled import kernel


def hollowed(corners: Array, weights: Indices, shells: Indices) -> Indices:
    """A mesh's weights, with each cavity given that of the shell round it, so that the two cancel inside it."""
    members = np.flatnonzero(shells != NO_SHELL)
    members = members[np.argsort(shells[members], kind="stable")]
    starts = np.flatnonzero(np.diff(shells[members], prepend=NO_SHELL))
    if len(starts) < 2:
        return weights
    a, b, c = (corners[members] - corners[0, 0]).swapaxes(0, 1)
    volumes = np.add.reduceat((a * np.cross(b, c)).sum(axis=1), starts) / 6
    if volumes.min() * volumes.max() >= 0:  # all are wound alike
        return weights

    largest_first = np.argsort(-np.abs(volumes))
    groups = np.split(members, starts[1:])
    groups, outward = [groups[shell] for shell in largest_first], volumes[largest_first] > 0
    weights, is_cavity = weights.copy(), np.zeros(len(groups), bool)
    for shell, outer in enumerate(_enclosing([corners[group] for group in groups])):
        if outer != NO_SHELL and outward[shell] != outward[outer] and not is_cavity[outer]:
            is_cavity[shell] = True
            weights[groups[shell]] = weights[groups[outer][0]]
    return weights


def load_kernels() -> None:
    """So that the first mesh does not wait for them."""
    topology(np.eye(3), np.arange(3)[None])
    _enclosing([np.eye(3)[None]])


def _enclosing(shells: list[Array]) -> Indices:
    """For the corners of shells, largest first: the smallest other shell that each lies in without touching it."""
    probe = np.zeros(1, np.int64)
    trees = [mesh_tree(corners, probe, np.ones(len(corners), np.int64), *Hull()) for corners in shells]
    forest, boxes = placed(plant(trees), [np.eye(4)] * len(trees))
    outers = np.full(len(trees), NO_SHELL)
    _find_enclosing(forest, grow(boxes), np.empty(2 * DEPTH, np.int64), np.empty(len(trees), np.int64), outers)
    return outers


@kernel
def _find_enclosing(forest: Forest, boxes: Records, stack: Indices, found: Indices, outers: Indices) -> None:
    twists = np.empty((0, 2, TWIST))
    for shell in range(len(outers)):
        pose = pose_at(forest.poses, shell)
        for index in range(overlapping(boxes, center(forest.parts[shell]), (0.0, 0.0, 0.0), stack, found)):
            other = found[index]
            if (
                outers[shell] < other < shell
                and holds(forest, other, forest, shell, pose, stack)
                and not may_touch((forest, shell, pose, pose, forest, other), GRAZE, GRAZE, True, stack, twists)
            ):
                outers[shell] = other
