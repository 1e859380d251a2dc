"""The one reader of mesh files, for links and obstacles. A file is read whole or refused.

pycollada and trimesh are imported late, being slow to load.
"""

import io
import json
import re
from array import array
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.assimp_files import read_with_assimp
from tempopt_ros.robot.polygons import triangulate
from tempopt_ros.yaml_files import FilePath

MAX_TRIANGLES = 1_000_000
MAX_FILE_BYTES = 256 << 20

Part = tuple[Array, Indices, Array]  # vertices, triangles, and the 4 x 4 transform that places them

_GLB_HEADER = 20  # bytes before the JSON, whose length is at 12 to 16
_GL_TRIANGLE_FAN = 6
_STL_HEADER = 84  # bytes, of which the last four are the number of facets
_STL_FACET = 50  # bytes
_STL_TAIL = 1000  # bytes, which hold the last line of a text file
_STL_END = re.compile(rb"(?is)end ?solid(?!.*[\r\n]\s*(solid|facet))")
_STL_BATCH = re.compile(rb"(?is).{1,500000}.*?(endfacet|\Z)")  # for trimesh at a time, as it holds the GIL meanwhile


def read_mesh(path: FilePath, scale: Array) -> tuple[Array, Indices]:
    """The vertices and triangles of all of a file's parts, multiplied by a scale along each axis."""
    try:
        file = Path(path).expanduser()
        if file.stat().st_size > MAX_FILE_BYTES or not file.is_file():
            raise ValueError(f"it must be a file of at most {MAX_FILE_BYTES >> 20} MB")
        with np.errstate(all="ignore"):  # what is not finite is refused at the end
            return _joined(_parts(file), scale)
    except Exception as error:  # the libraries raise nearly anything on a damaged file
        reason = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise PlanningError(Code.INVALID_FILE, f"cannot read the mesh '{path!s:.300}': {reason:.300}") from None


def _parts(file: Path) -> Iterator[Part]:
    suffix = file.suffix.lower()
    if suffix == ".stl":
        yield from ((part["vertices"], part["faces"], np.eye(4)) for part in _stl(file.read_bytes()) if "faces" in part)
    elif suffix == ".obj":
        yield *_obj(file.read_bytes()), np.eye(4)
    elif suffix == ".dae":
        from tempopt_ros.robot.collada_files import read_collada

        yield from read_collada(file.read_bytes())
    elif suffix == ".ply":
        yield *_ply(file), np.eye(4)
    elif suffix in (".glb", ".gltf"):
        yield from _gltf_parts(file)
    else:
        yield *read_with_assimp(file), np.eye(4)


def _joined(parts: Iterator[Part], scale: Array) -> tuple[Array, Indices]:
    all_vertices, all_triangles, vertex_count, triangle_count = [], [], 0, 0
    for vertices, triangles, transform in parts:
        if (triangle_count := triangle_count + len(triangles)) > MAX_TRIANGLES:
            raise ValueError(f"it has more than {MAX_TRIANGLES:,} triangles")
        used = np.zeros(len(vertices), bool)  # parts may share one list of vertices
        used[triangles] = True
        placement = scale[:, None] * transform[:3]
        mirrored = np.linalg.det(placement[:, :3]) < 0
        numbers = vertex_count + np.cumsum(used) - 1
        all_vertices.append(vertices[used] @ placement[:, :3].T + placement[:, 3])
        all_triangles.append(numbers[triangles[:, ::-1] if mirrored else triangles])
        vertex_count += len(all_vertices[-1])
    if not triangle_count:
        raise ValueError("it has no triangles")
    if not all(np.isfinite(vertices).all() for vertices in all_vertices):
        raise ValueError("it has corners that are not finite")
    return np.concatenate(all_vertices), np.concatenate(all_triangles)


def _stl(content: bytes) -> Iterator[dict[str, Any]]:
    """trimesh's meshes. Left to itself, it takes a damaged binary file for text, and skips an unfinished solid."""
    from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

    count = int.from_bytes(content[_STL_HEADER - 4 : _STL_HEADER], "little")
    size = _STL_HEADER + count * _STL_FACET
    if size <= len(content) < size + _STL_FACET:  # some exporters end the file with a few more bytes
        yield load_stl_binary(io.BytesIO(content[:size]))
        return
    if b"\0" in content[:_STL_HEADER]:
        raise ValueError(f"its header promises {count:,} triangles, which its {len(content):,} bytes do not match")
    if not _STL_END.search(content[-_STL_TAIL:]):
        raise ValueError("it is cut short, or is not STL: its last line must be endsolid")
    for batch in _STL_BATCH.finditer(content):
        text = batch[0].decode("ascii", "ignore").lower().replace("\r", "\n").replace(",", ".")
        facets = re.sub("solid.*", "", text)
        part = load_stl_ascii(io.StringIO(f"solid\n{facets}\nendsolid"))
        if len(part.get("faces", ())) != facets.count("outer"):
            raise ValueError("each facet needs an outer loop of three vertices")
        yield part


def _obj(content: bytes) -> tuple[Array, Indices]:
    """Not left to trimesh, which fills concave faces, misnumbers relative vertices and skips indented lines."""
    coordinates, corners, counts = array("d"), array("q"), array("q")
    for keyword, *values in _statements(content):
        if keyword == "v":
            coordinates.extend(_point(values))
        elif keyword == "f":
            numbers = [int(word.partition("/")[0]) for word in takewhile(lambda word: word[0] != "#", values)]
            if len(numbers) < 3:
                raise ValueError(f"the face '{' '.join(values)}' has fewer than three corners")
            corners.extend(number - 1 if number >= 0 else number + len(coordinates) // 3 for number in numbers)
            counts.append(len(numbers))
        elif keyword in ("surf", "call"):
            raise ValueError(f"it has a '{keyword}' statement; export it as plain triangles")
    vertices = np.frombuffer(coordinates).reshape(-1, 3)
    return vertices, triangulate(vertices, np.frombuffer(corners, np.int64), np.frombuffer(counts, np.int64))


def _statements(content: bytes) -> Iterator[list[str]]:
    """The words of each, which a backslash may spread over lines. Only names, which are not needed, go beyond ASCII."""
    continued: list[str] = []
    for line in io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace"):
        words = continued + line.replace(",", ".").rstrip().removesuffix("\\").split()
        continues = line.rstrip().endswith("\\") and words[:1] in (["v"], ["f"])  # a name may end in one too
        continued = words if continues else []
        if words and not continues:
            yield words
    if continued:
        raise ValueError("it is cut short")


def _point(words: list[str]) -> Iterator[float]:
    if len(words) < 3:
        raise ValueError(f"the vertex '{' '.join(words)}' has fewer than three coordinates")
    return map(float, words[:3])


def _ply(file: Path) -> tuple[Array, Indices]:
    """trimesh takes every face of a binary file to have as many corners as the first, so Assimp reads mixed ones."""
    from trimesh.exchange.ply import load_ply

    try:
        loaded = load_ply(io.BytesIO(file.read_bytes()), fix_texture=False, skip_materials=True)
    except ValueError as error:
        if "unexpected length" not in str(error):
            raise
        return read_with_assimp(file)
    elements = loaded["metadata"]["_ply_raw"]  # trimesh's own triangles lack whatever a cut-off file does
    if "tristrips" in elements or not elements.get("face", {}).get("length"):
        raise ValueError("it has no faces, or has triangle strips")
    face = elements["face"]
    rows = face["data"]["vertex_index" if "vertex_index" in face["properties"] else "vertex_indices"]
    if rows.dtype.names:  # in a binary file, each row follows its length
        if np.ptp(rows["f0"]):
            return read_with_assimp(file)
        rows = rows["f1"]
    counts = np.fromiter((len(row) for row in rows), np.int64)
    if len(rows) != face["length"] or counts.min() < 3:
        raise ValueError(f"it is cut short: its header promises {face['length']:,} faces")
    vertices, corners = np.asarray(loaded["vertices"], float), np.concatenate(rows) if rows.ndim == 1 else rows.ravel()
    return vertices, triangulate(vertices, corners.astype(np.int64), counts)


def _gltf_parts(file: Path) -> Iterator[Part]:
    import trimesh

    content = file.read_bytes()
    if content.startswith(b"glTF"):
        content = content[_GLB_HEADER:][: int.from_bytes(content[12:16], "little")]
    header = json.loads(content)
    fans = any(each.get("mode") == _GL_TRIANGLE_FAN for mesh in header["meshes"] for each in mesh["primitives"])
    packed = any("sparse" in accessor or "bufferView" not in accessor for accessor in header["accessors"])
    if fans or packed or any("compression" in name for name in header.get("extensionsRequired", ())):
        raise ValueError("it has triangle fans, or sparse or compressed data; export it as plain triangles")
    scene: Any = trimesh.load(str(file), force="scene", process=False, skip_materials=True)
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        if isinstance(mesh := scene.geometry[name], trimesh.Trimesh):
            vertices, corners = np.asarray(mesh.vertices), np.asarray(mesh.faces).ravel()
            yield vertices, triangulate(vertices, corners, np.full(len(corners) // 3, 3)), transform
