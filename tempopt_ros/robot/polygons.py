"""Cutting the polygons of a mesh file into triangles."""

from itertools import pairwise

import numpy as np

from tempopt_ros.arrays import Array, Indices

_MAX_CLIPPED = 5000  # corners. Clipping takes time with their square, so a larger polygon is left as a fan


def triangulate(vertices: Array, corners: Indices, counts: Indices) -> Indices:
    """The triangles of polygons, given the vertex numbers of all their corners in turn, and how many each has."""
    if (counts < 0).any() or counts.sum() != len(corners):
        raise ValueError(f"its faces should have {counts.sum()} corners, but {len(corners)} are listed")
    if len(corners) and not 0 <= corners.min() <= corners.max() < len(vertices):
        raise ValueError(f"a face uses a vertex that is not among the {len(vertices)} listed")
    if (counts == 3).all():
        return corners.reshape(-1, 3)
    starts, sizes = np.cumsum(counts) - counts, np.maximum(counts - 2, 0)
    first_triangles, polygon_of = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(counts)), sizes)
    second = starts[polygon_of] + np.arange(len(polygon_of)) - first_triangles[polygon_of] + 1
    triangles = corners[np.stack([starts[polygon_of], second, second + 1], axis=1)]

    # A fan covers its polygon, and more than that only if one of its triangles faces backwards.
    a, b, c = vertices[triangles].swapaxes(0, 1)
    areas = np.cross(b - a, c - a)
    normals: Array = np.stack([np.bincount(polygon_of, area, len(counts)) for area in areas.T], axis=1)
    backwards = (areas * normals[polygon_of]).sum(axis=1) < 0
    for polygon in np.unique(polygon_of[backwards & (counts[polygon_of] <= _MAX_CLIPPED)]):
        ring, first = corners[starts[polygon] :][: counts[polygon]], first_triangles[polygon]
        triangles[first : first + sizes[polygon]] = ring[_clip_ears(vertices[ring], normals[polygon])]
    return triangles


def _clip_ears(points: Array, normal: Array) -> list[tuple[int, int, int]]:
    """Cut off corners whose triangles hold no other corner. If there are none, as in a tangle, the rest is a fan."""
    ring, triangles, at, failures = list(range(len(points))), [], 0, 0
    while len(ring) > 3 and failures < len(ring):
        at %= len(ring)
        ear = ring[at - 1], ring[at], ring[(at + 1) % len(ring)]
        if _is_ear(points[list(ear)], points[ring], normal):
            triangles.append(ear)
            del ring[at]
            failures = 0
        else:
            failures += 1
        at += 1
    return triangles + [(ring[0], *pair) for pair in pairwise(ring[1:])]


def _is_ear(triangle: Array, points: Array, normal: Array) -> bool:
    inwards = np.cross(normal, np.roll(triangle, -1, axis=0) - triangle)  # from each edge
    if (triangle[2] - triangle[0]) @ inwards[0] <= 0:
        return False
    offsets = points[:, None] - triangle
    inside = ((offsets * inwards).sum(axis=2) >= 0).all(axis=1)
    elsewhere = np.abs(offsets).sum(axis=2).min(axis=1) > 0
    return not (inside & elsewhere).any()
