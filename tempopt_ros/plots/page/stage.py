"""Viser's scene: the shapes, the tool's path, and the camera that looks at them."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
import viser
from matplotlib import colormaps
from matplotlib.colors import to_rgb

from tempopt_ros.arrays import Array
from tempopt_ros.collision.shapes import Plane, PointCloud, Shape
from tempopt_ros.plots import surfaces
from tempopt_ros.plots.page.looks import Look, Surface
from tempopt_ros.plots.style import INK, plain

MOST_POINTS = 300_000  # of each cloud
POINT_SIZE = 0.004  # m
LONGEST_NAME = 40  # characters
LEAST_REACH = 0.2  # m, of the view
CAMERA = np.array([2.0, -1.4, 1.2])  # from the middle of the motion, in units of its reach
FIELD_OF_VIEW = 0.75  # rad
PLANE_REACH, FLOOR_REACH = 2.0, 6.0  # in the same units
PATH_WIDTH = 3.0  # pixels
GAMMA = 2.2  # viser takes the colours of a line to be linear
DARKEST = 0.4  # share of its colour that a cloud has at its foot; without shading, it would look flat


class Stage:
    """Nodes are named by paths. Users' names are only ever the last word of one, or the text of a label."""

    def __init__(self, server: viser.ViserServer, points: Array) -> None:
        """The camera takes in the points."""
        self._scene, self._numbers = server.scene, count(1)
        low, high = points.min(axis=0), points.max(axis=0)
        self._middle, self._reach = (low + high) / 2, max(float(np.linalg.norm(high - low)) / 2, LEAST_REACH)
        server.initial_camera.position = tuple(self._middle + self._reach * CAMERA)
        server.initial_camera.look_at = tuple(self._middle)
        server.initial_camera.fov = FIELD_OF_VIEW

    def add_node(self, group: str, name: str) -> viser.FrameHandle:
        word = plain(name, LONGEST_NAME).replace("/", "∕")
        return self._scene.add_frame(f"/{group}/{next(self._numbers)} {word}", show_axes=False)

    def add_looks(self, node: viser.FrameHandle, looks: Iterable[Look], opacity: float | None = None) -> None:
        for number, look in enumerate(looks, 1):
            name = f"{node.name}/surface {number}"
            if not isinstance(look, Surface):
                self._scene.add_glb(name, look)
            elif len(corners := look.triangles.reshape(-1, 3)):
                style: Any = {"color": _bytes(look.colour), "opacity": opacity, "flat_shading": True, "side": "double"}
                self._scene.add_mesh_simple(name, corners, np.arange(len(corners)).reshape(-1, 3), **style)

    def add_shapes(
        self, node: viser.FrameHandle, shapes: Iterable[Shape], colour: str, opacity: float | None = None
    ) -> None:
        pieces = [piece for shape in shapes for piece in shape.pieces()]
        triangles = np.concatenate([np.empty((0, 3, 3)), *map(self._triangles, pieces)])
        self.add_looks(node, [Surface(triangles, to_rgb(colour))], opacity)
        for number, cloud in enumerate((piece for piece in pieces if isinstance(piece, PointCloud)), 1):
            points = np.asarray(cloud.points)
            shown = surfaces.placed(points[:: len(points) // MOST_POINTS + 1], cloud.pose)
            light = np.interp(shown[:, 2], [shown[:, 2].min(), shown[:, 2].max()], [DARKEST, 1.0])
            name, colours = f"{node.name}/cloud {number}", np.outer(light, to_rgb(colour))
            self._scene.add_point_cloud(name, shown, colours, point_size=POINT_SIZE, precision="float32")

    def add_label(self, node: viser.FrameHandle, text: str) -> None:
        self._scene.add_label(f"{node.name}/label", plain(text, LONGEST_NAME), anchor="bottom-center")

    def add_path(self, name: str, points: Array, times: Array, goals: Array) -> None:
        """Coloured by speed, as in the figure."""
        speeds = np.linalg.norm(np.diff(points, axis=0), axis=1) / np.diff(times)
        colours = colormaps["plasma"](speeds / (1.1 * max(speeds.max(), 1e-3)))[:, None, :3] ** GAMMA
        node, ends = self.add_node("paths", name), np.stack([points[:-1], points[1:]], axis=1)
        self._scene.add_line_segments(
            f"{node.name}/line", ends, colours.repeat(2, axis=1), thickness=PATH_WIDTH, thickness_units="screen"
        )
        size = 0.02 * self._reach
        self._scene.add_point_cloud(
            f"{node.name}/goals", goals, _bytes(to_rgb(INK)), point_size=size, point_shape="circle", precision="float32"
        )

    def add_floor(self, height: float) -> None:
        width, centre = FLOOR_REACH * self._reach, np.append(self._middle[:2].round(1), height)
        self._scene.add_grid("/floor", width, width, cell_size=0.1, section_size=0.5, position=centre)

    def _triangles(self, piece: Shape) -> Array:
        if isinstance(piece, Plane):
            return surfaces.of_plane(piece, self._middle, PLANE_REACH * self._reach)
        return surfaces.of_shape(piece, surfaces.FINE)


def _bytes(colour: Sequence[float]) -> tuple[int, int, int]:
    red, green, blue = (round(255 * share) for share in colour)
    return red, green, blue
