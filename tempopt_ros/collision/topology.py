"""How the triangles of a mesh hang together, whatever their windings and the numbers of their vertices.

A sheet is a set of triangles joined by edges that exactly two of them share. Every closed shell is made of whole
sheets, so a ray from inside it crosses some sheet more often one way than the other. Each sheet is wound one way and
given a random weight: the signed weights along a ray then sum to 0 only if every sheet cancels by itself.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.vectors import Vector, cross, dot, minus, norm, point_at
from tempopt_ros.compiled import inner, kernel

NO_SHELL = -1

_MAX_WEIGHT = 2**31  # to fit a node, and so that different sheets do not cancel by chance
_GRID = 2**15  # places along a side of the plane in `_is_closed`, few enough for sums of areas to be exact
_FOLDED = -0.9999  # a cosine below which neighbours are the two sides of one wall, and would cancel as one sheet
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, which spreads similar keys over a hash table


class Topology(NamedTuple):
    vertices: Indices  # one for each distinct place that a triangle uses
    probes: Indices  # a triangle of each connected piece
    weights: Indices  # of each triangle as it is wound; 0 if it has no area or repeats another
    shells: Indices  # the sheet of each triangle if that is closed, wound one way and not doubled, else NO_SHELL


def topology(vertices: Array, triangles: Indices) -> Topology:
    vertices = np.add(vertices, 0.0, order="C")  # which makes -0 equal to 0, bit for bit
    triangles = _first_alike(vertices.view(np.int64))[np.ascontiguousarray(triangles)]
    used = np.zeros(len(vertices), bool)
    used[triangles] = True
    pieces = _components(len(vertices), triangles[:, :2].ravel(), triangles[:, 1:].ravel())
    probes = np.full(len(vertices), -1)
    probes[pieces[triangles[:, 0]]] = np.arange(len(triangles))
    return Topology(np.flatnonzero(used), probes[probes >= 0], *_weights_and_shells(vertices, triangles))


def _weights_and_shells(vertices: Array, triangles: Indices) -> tuple[Indices, Indices]:
    ordered = np.sort(triangles, axis=1)
    original = _first_alike(ordered)
    repeated = original != np.arange(len(ordered))
    counted = np.flatnonzero(~repeated & (ordered[:, 0] < ordered[:, 1]) & (ordered[:, 1] < ordered[:, 2]))
    sides = _sides(vertices, triangles[counted])
    front, back = sides[0::2], sides[1::2]
    sheets = np.minimum(front, back)

    weight_of_sheet = np.random.default_rng(0).integers(1, _MAX_WEIGHT, len(sides))
    weights = np.zeros(len(triangles), np.int64)
    weights[counted] = np.where(front <= back, 1, -1) * weight_of_sheet[sheets]

    is_shell = _is_closed(len(vertices), triangles[counted], sheets)
    doubled = np.zeros(len(triangles), bool)
    doubled[original[repeated]] = True
    is_shell[sheets[doubled[counted]]] = False
    shells = np.full(len(triangles), NO_SHELL)
    shells[counted] = np.where(is_shell[sheets], sheets, NO_SHELL)
    return weights, shells


def _is_closed(vertex_count: int, triangles: Indices, sheets: Indices) -> NDArray[np.bool_]:
    """Whether each sheet runs every edge both ways. Only then is its signed area 0 with the vertices put at random."""
    x, y = np.random.default_rng(0).integers(_GRID, size=(2, vertex_count))
    a, b, c = triangles.T
    areas = (x[b] - x[a]) * (y[c] - y[a]) - (x[c] - x[a]) * (y[b] - y[a])
    return np.bincount(sheets, areas) == 0


def _sides(vertices: Array, triangles: Indices) -> Indices:
    """For the front and then the back of each triangle, a number that names the side of the sheet that it is on."""
    starts, ends = triangles.ravel(), np.roll(triangles, -1, axis=1).ravel()
    first = _first_alike(np.stack([np.minimum(starts, ends), np.maximum(starts, ends)], axis=1))
    return _components(2 * len(triangles), *_joined_sides(vertices, triangles, first, np.bincount(first)))


@inner
def _normal(vertices: Array, triangles: Indices, index: int) -> Vector:
    a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
    return cross(
        minus(point_at(vertices, b), point_at(vertices, a)), minus(point_at(vertices, c), point_at(vertices, a))
    )


@kernel
def _joined_sides(vertices: Array, triangles: Indices, first: Indices, uses: Indices) -> tuple[Indices, Indices]:
    """The pairs of sides that meet at an edge. Each triangle has three edges, and `first` is the first like each."""
    pairs, count = np.empty((2, len(first)), np.int64), 0
    for edge in range(len(first)):
        if first[edge] == edge or uses[first[edge]] != 2:
            continue
        one, other = first[edge] // 3, edge // 3
        flipped = triangles[one, first[edge] % 3] == triangles[other, edge % 3]  # both run the edge the same way
        normal, other_normal = _normal(vertices, triangles, one), _normal(vertices, triangles, other)
        alignment = dot(normal, other_normal) * (-1 if flipped else 1)
        if alignment < _FOLDED * norm(normal) * norm(other_normal):
            continue
        for side in range(2):
            pairs[0, count], pairs[1, count] = 2 * one + side, 2 * other + (side ^ flipped)
            count += 1
    return pairs[0, :count], pairs[1, :count]


@inner
def _equal(rows: Indices, one: int, other: int) -> bool:
    differences = 0
    for column in range(rows.shape[1]):
        differences += rows[one, column] != rows[other, column]
    return differences == 0


@kernel
def _first_alike(rows: Indices) -> Indices:
    """For each row, the first that equals it, found with a hash table that is at most half full."""
    bits = 1
    while 1 << bits < 2 * len(rows):
        bits += 1
    table, first = np.full(1 << bits, -1, np.int32), np.empty(len(rows), np.int64)
    for index in range(len(rows)):
        key = np.uint64(0)
        for column in range(rows.shape[1]):
            key = (key ^ np.uint64(rows[index, column])) * _SCRAMBLE
            key ^= key >> np.uint64(32)
        first[index] = (key * _SCRAMBLE) >> np.uint64(64 - bits)
    for index in range(len(rows)):  # apart from the hashing, so that the processor can overlap the look-ups
        slot = first[index]
        while table[slot] >= 0 and not _equal(rows, table[slot], index):
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = index
        first[index] = table[slot]
    return first


@inner
def _root(parents: Indices, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@kernel
def _components(count: int, ones: Indices, others: Indices) -> Indices:
    """For each item, the lowest that a series of pairs joins it to. SciPy's routine would hold the GIL."""
    parents = np.arange(count)
    for pair in range(len(ones)):
        one, other = _root(parents, ones[pair]), _root(parents, others[pair])
        parents[max(one, other)] = min(one, other)
    for item in range(count):
        parents[item] = parents[parents[item]]
    return parents
