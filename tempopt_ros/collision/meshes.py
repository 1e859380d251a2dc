"""The tree of a triangle mesh, with its convex hull at the root. SciPy is imported late because it is slow to load."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.convex import CELLS, HULL, TRIANGLE
from tempopt_ros.collision.trees import Tree, grow, leaves

MAX_HULL_VERTICES = 5000  # a mesh with a finer hull gets a box at its root


class Hull(NamedTuple):
    outline: Array = np.empty((0, 3))  # its vertices by cell; none if a box stands in for it
    cells: Indices = np.empty(0, np.int64)  # where each cell begins
    dent: Array = np.array(np.inf)  # about how far it stands off the mesh


def mesh_tree(corners: Array, probes: Indices, weights: Indices, outline: Array, cells: Indices, dent: Array) -> Tree:
    """The tree over triangles, (count, 3, 3), given their `Topology` and `Hull`."""
    a, b, c = corners.swapaxes(0, 1)
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    tips = leaves((low + high) / 2, (high - low) / 2, 0.0)
    tips["kind"], tips["first"], tips["probe"] = TRIANGLE, len(outline) + 3 * np.arange(len(tips)), 0
    tips["weight"] = weights
    tips["probe"][probes] = 1
    nodes = grow(tips)
    if not len(outline):
        return Tree(nodes, corners.reshape(-1, 3), cells, float(dent))
    nodes["kind"][0] = HULL
    nodes["radius"][0] = np.linalg.norm(outline - (low.min(axis=0) + high.max(axis=0)) / 2, axis=1).max()
    return Tree(nodes, np.concatenate([outline, corners.reshape(-1, 3)]), cells, float(dent))


def hull_of(vertices: Array, corners: Array) -> Hull:
    from scipy.spatial import ConvexHull, QhullError

    try:
        hull = ConvexHull(vertices)
    except QhullError:  # it is flat
        return Hull()
    if len(hull.vertices) > MAX_HULL_VERTICES:
        return Hull()

    # A mesh counts as its hull where that is within the precision wanted. An open one may lack a whole face of it.
    area = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1).sum() / 2
    dent = np.inf
    if abs(area / hull.area - 1) < 0.01 and len(corners) * len(hull.equations) < 1e7:
        dent = -(corners.mean(axis=1) @ hull.equations[:, :3].T + hull.equations[:, 3]).max(axis=1).min()
    return Hull(*_by_cell(vertices[hull.vertices]), np.array(dent))


def _by_cell(vertices: Array) -> tuple[Array, Indices]:
    """For each cell of the cube of directions, the vertices that can be the farthest in one of its directions."""
    ticks, kept, counts = np.linspace(-1, 1, CELLS + 1), [], []
    rows, columns = np.indices((CELLS, CELLS)).reshape(2, -1, 1)
    u, v = ticks[rows + np.array([0, 0, 1, 1])], ticks[columns + np.array([0, 1, 0, 1])]
    for axis, side in np.ndindex(3, 2):
        edges = np.roll(np.stack([np.full(u.shape, 2 * side - 1), u, v], axis=2), axis, axis=2)
        reach = np.einsum("cek,vk->cev", edges, vertices)
        # A vertex that another beats along all four edges of a cell is beaten everywhere between them.
        rivals = np.take_along_axis(reach, np.c_[reach.argmax(axis=2), reach.sum(axis=1).argmax(axis=1)][:, None], 2)
        unbeaten = ~(rivals[..., None] > reach[:, :, None]).all(axis=1).any(axis=1)
        kept.append(vertices[np.nonzero(unbeaten)[1]])
        counts.append(unbeaten.sum(axis=1))
    return np.concatenate(kept), np.r_[0, np.cumsum(counts)]
