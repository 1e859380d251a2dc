"""The tree of a triangle mesh, with its convex hull at the root. SciPy is imported late because it is slow to load."""

import numpy as np

from tempopt_ros.collision.convex import CELLS, HULL, TRIANGLE
from tempopt_ros.collision.trees import Indices, Tree, grow, leaves
from tempopt_ros.errors import Array

MAX_HULL_VERTICES = 5000  # a mesh with a finer hull gets a box at its root


def mesh_tree(corners: Array, outline: Array, cells: Indices, probes: Indices, dent: Array) -> Tree:
    """The tree over triangles, (count, 3, 3), given what `survey` says of them."""
    low, high = corners.min(axis=1), corners.max(axis=1)
    tips = leaves((low + high) / 2, (high - low) / 2, 0.0)
    tips["kind"], tips["first"], tips["probe"] = TRIANGLE, len(outline) + 3 * np.arange(len(tips)), 0
    tips["probe"][probes] = 1
    nodes = grow(tips)
    if len(outline):
        nodes["kind"][0] = HULL
        nodes["radius"][0] = np.linalg.norm(outline - (low.min(axis=0) + high.max(axis=0)) / 2, axis=1).max()
    return Tree(nodes, np.concatenate([outline, corners.reshape(-1, 3)]), cells, float(dent))


def survey(corners: Array) -> tuple[Array, Indices, Indices, Array]:
    """The hull's vertices by cell, where each cell begins, a triangle of each connected piece, and the hull's dent."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import ConvexHull, QhullError

    rows = np.ascontiguousarray(corners.reshape(-1, 3) + 0.0)
    _, kept, numbers = np.unique(rows.view("V24"), return_index=True, return_inverse=True)
    vertices, triangles = rows[kept], numbers.reshape(-1, 3)
    edges = np.repeat(triangles[:, 0], 2), triangles[:, 1:].ravel()
    _, pieces = csgraph.connected_components(coo_array((np.ones(len(edges[0])), edges), (len(vertices),) * 2))
    probes = np.unique(pieces[triangles[:, 0]], return_index=True)[1]
    try:
        hull = ConvexHull(vertices)
    except QhullError:  # it is flat
        hull = None
    if hull is None or len(hull.vertices) > MAX_HULL_VERTICES:
        return np.empty((0, 3)), np.empty(0, np.int64), probes, np.array(np.inf)

    # The dent only guides the search, so a sample will do. An open mesh may lack a face of its hull altogether.
    middles = corners[:: len(corners) // 1000 + 1].mean(axis=1)
    dent = max(-(middles @ hull.equations[:, :3].T + hull.equations[:, 3]).max(axis=1).min(), 1e-6)
    area = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1).sum() / 2
    outline, cells = _by_cell(vertices[hull.vertices])
    return outline, cells, probes, np.array(dent if abs(area / hull.area - 1) < 0.01 else np.inf)


def _by_cell(vertices: Array) -> tuple[Array, Indices]:
    """For each cell of the cube of directions, the vertices that can be the farthest in one of its directions."""
    ticks, kept = np.linspace(-1, 1, CELLS + 1), []
    for axis, sign, row, column in np.ndindex(3, 2, CELLS, CELLS):
        edges = [(2 * sign - 1, u, v) for u in ticks[row : row + 2] for v in ticks[column : column + 2]]
        reach = np.roll(edges, axis, axis=1) @ vertices.T
        # A vertex that another beats along all four edges of the cell is beaten everywhere between them.
        rivals = reach[:, [*reach.argmax(axis=1), reach.sum(axis=0).argmax()]]
        kept.append(vertices[~(rivals[:, :, None] > reach[:, None]).all(axis=0).any(axis=0)])
    return np.concatenate(kept), np.cumsum([0, *map(len, kept)])
