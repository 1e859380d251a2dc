"""The rarer mesh formats, such as OFF, 3DS and FBX, through coal's Assimp.

It runs as a program of its own, because it holds the GIL throughout and can crash on a damaged file.
"""

import io
import subprocess
import sys
from pathlib import Path

import coal
import numpy as np
from numpy.typing import NDArray

_TIMEOUT = 120  # s, in which a file of the most triangles allowed is read many times over


def read_with_assimp(file: Path) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    reader = subprocess.run([sys.executable, "-P", __file__, file], capture_output=True, timeout=_TIMEOUT)
    if reader.returncode:
        raise ValueError("it is damaged, or in an unknown format; export it as STL, OBJ, COLLADA, PLY or glTF")
    with np.load(io.BytesIO(reader.stdout)) as arrays:
        vertices, triangles = arrays["vertices"], arrays["triangles"]
    if not np.bincount(triangles.ravel(), minlength=len(vertices)).all():  # coal misnumbers some parts' vertices
        raise ValueError("in this format, a mesh of several materials or nested parts loses some; export it as STL")
    return vertices, triangles


def mesh_arrays(model: coal.BVHModelBase) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The vertices and triangles of one of coal's meshes."""
    triangles = map(model.tri_indices, range(model.num_tris))
    return np.array(model.vertices()), np.array([(each[0], each[1], each[2]) for each in triangles], dtype=np.int64)


if __name__ == "__main__":
    points, faces = mesh_arrays(coal.MeshLoader().load(sys.argv[1]))
    np.savez(content := io.BytesIO(), vertices=points, triangles=faces)
    sys.stdout.buffer.write(content.getvalue())
