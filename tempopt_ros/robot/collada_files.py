"""The surfaces of a COLLADA file, as RViz shows them: in the file's unit, whatever its up axis."""

import io
import math
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import collada
import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.robot.polygons import triangulate

MAX_NODES = 1_000_000  # with each instance counted, as a few lines of nested instances can stand for any number

# What has no bearing on the surfaces. It is taken out, so that a fault in it does not cost a part.
_LIBRARIES = ("images", "effects", "materials", "lights", "cameras", "animations", "controllers")
_IRRELEVANT = {
    *(f"library_{name}" for name in _LIBRARIES),
    *("bind_material", "instance_light", "instance_camera", "lines", "linestrips", "extra"),
}
# What pycollada would leave out or misplace without a word.
_UNSUPPORTED = {"ph": "a polygon with holes", "instance_controller": "a skinned mesh", "lookat": "a <lookat> transform"}
_FACES = ("triangles", "polylist", "polygons", "tristrips", "trifans")


def read_collada(content: bytes) -> Iterator[tuple[Array, Indices, Array]]:
    """The vertices, triangles and 4 x 4 transform of each part of the scene."""
    any_bytes = ElementTree.XMLParser(encoding="iso-8859-1")  # names are only compared, and may be in any encoding
    root = ElementTree.fromstring(content.lstrip(), any_bytes)
    unit = root.find("{*}asset/{*}unit")
    meters = 1.0 if unit is None else float(unit.get("meter", "1").replace(",", "."))
    if not 0 < meters < math.inf:
        raise ValueError(f"its unit is {meters:g} m")
    _keep_surfaces(root)
    document = collada.Collada(io.BytesIO(ElementTree.tostring(root)))
    scenes = [document.scene] if document.scene else document.scenes
    if len(scenes) != 1:
        raise ValueError("it does not say which scene to show")
    pending = [(node, np.diag([meters, meters, meters, 1.0])) for node in scenes[0].nodes]
    for _ in range(MAX_NODES):
        if not pending:
            return
        node, transform = pending.pop()
        if isinstance(node, collada.scene.GeometryNode):
            yield from ((*_surface(primitive), transform) for primitive in node.geometry.primitives)
        else:
            pending += [(child, transform @ node.matrix) for child in node.children]
    raise ValueError(f"it has more than {MAX_NODES:,} nodes")


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _keep_surfaces(root: Element) -> None:
    """Leave only what pycollada reads correctly, or refuse."""
    pending = [root]
    while pending:
        element = pending.pop()
        tag = _tag(element)
        if tag in _UNSUPPORTED:
            raise ValueError(f"it has {_UNSUPPORTED[tag]}; export it as plain triangles")
        if tag == "mesh":
            _check_positions(element)
        elif tag == "rotate":
            *axis, angle = map(float, (element.text or "").split())
            length = math.hypot(*axis) or math.inf  # pycollada takes the axis for a unit vector
            element.text = " ".join(map(str, [*(each / length for each in axis), angle * any(axis)]))
        element[:] = [child for child in element if _tag(child) not in _IRRELEVANT and not _is_empty(child)]
        pending += element


def _is_empty(element: Element) -> bool:
    return _tag(element) in _FACES and element.get("count") == "0" and not "".join(element.itertext()).strip()


def _check_positions(mesh: Element) -> None:
    """pycollada reads NaN as 0, and takes the numbers three at a time whatever their accessor says."""
    wanted = {each.get("source") for each in mesh.iterfind("{*}vertices/{*}input[@semantic='POSITION']")}
    for source in (each for each in mesh.iterfind("{*}source") if f"#{each.get('id')}" in wanted):
        if "nan" in source.findtext("{*}float_array", "").lower():
            raise ValueError("it has corners that are not finite")
        for accessor in source.iterfind("{*}technique_common/{*}accessor"):
            if (accessor.get("stride", "3"), accessor.get("offset", "0")) != ("3", "0"):
                raise ValueError("its positions are interleaved with other data; export it as plain triangles")


def _surface(primitive: Any) -> tuple[Array, Indices]:
    if primitive.vertex is None:
        raise ValueError("a list of faces is empty, though its count is not 0")
    vertices, corners = primitive.vertex.astype(float), primitive.vertex_index.ravel().astype(np.int64)
    polygons = isinstance(primitive, collada.polylist.Polylist)
    counts = primitive.vcounts if polygons else np.full(len(corners) // 3, 3)
    if len(counts) < (stated := int(primitive.xmlnode.get("count", "0"))):
        raise ValueError(f"a list of {stated} faces holds only {len(counts)}")
    return vertices, triangulate(vertices, corners, counts)
