"""A shape as the files write it."""

import re
from collections.abc import Collection

from tempopt_ros.arrays import Array
from tempopt_ros.collision.shapes import Box, Compound, Cylinder, Mesh, Plane, PointCloud, Shape, Sphere
from tempopt_ros.files.entries import Entry, keywords
from tempopt_ros.files.points import read_points

SHAPES: dict[str, type] = {
    re.sub("(?<=.)([A-Z])", r"_\1", shape.__name__).lower(): shape
    for shape in (Box, Cylinder, Sphere, Plane, Mesh, PointCloud, Compound)
}


def read_shape(entry: Entry, extra: Collection[str] = ()) -> Shape:
    keys, extra = entry.mapping(), ["type", *extra]
    if "type" not in keys:
        entry.mapping({*extra, "file", "scale", *(key for kind in SHAPES.values() for key in keywords(kind))})
    kind = entry.kind(SHAPES)
    if kind is Mesh and "vertices" not in keys:
        return _mesh_file(entry, extra)
    return entry.build(
        kind, extra, shapes=lambda members: [read_shape(each) for each in members.items()], points=_points
    )


def _mesh_file(entry: Entry, extra: Collection[str]) -> Mesh:
    keys = entry.mapping(["file", "scale", *keywords(Shape), *extra], required=["file"])
    path, values = keys.pop("file").path(), {key: each.numeric() for key, each in keys.items() if key not in extra}
    with entry.blamed():
        return Mesh.from_file(path, **values)


def _points(entry: Entry) -> Array:
    if not isinstance(entry.value, str):
        return entry.numeric()
    path = entry.path()
    with entry.blamed():
        return read_points(path)
