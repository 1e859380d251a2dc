"""The view in 3D: the arm, the obstacles, the tool's path coloured by speed, and the goals with their times."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection
from mpl_toolkits.mplot3d.axes3d import Axes3D
from mpl_toolkits.mplot3d.proj3d import proj_transform

from tempopt_ros.arrays import Array
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Plane, PointCloud, Shape
from tempopt_ros.plots import surfaces
from tempopt_ros.plots.samples import SampledMotion
from tempopt_ros.plots.style import FAINT, GREY, INK, plain
from tempopt_ros.robot.robot import Robot

ARM, HELD, OBSTACLE = "#c9d3de", "#e69f00", "#c8a97e"
MOST_LABELS = 14
LABEL_ROOM = (0.025, 0.01)  # in the projection's units, in which the view is 0.185 wide
MOST_PIECES = 300  # the nearest to the path are drawn
MOST_POINTS = 3000  # of each cloud
SURROUNDINGS = 0.35  # m round the motion, within which obstacles widen the view
_LIGHT = np.array([0.35, -0.5, 0.8])


def draw_space(axes: Axes3D, scene: Scene, motions: Sequence[SampledMotion], floor: float | None) -> Line3DCollection:
    """Returns the path, for a colour bar."""
    robot, path = scene.robot, np.concatenate([each.tool for each in motions])
    first, last = motions[0].position[0], motions[-1].position[-1]
    links = surfaces.of_links(robot)
    held = [(link, surfaces.of_shape(each)) for shape, link, _ in scene.attached.values() for each in shape.pieces()]
    ghost, arm = _posed(robot, links + held, first), _posed(robot, links, last)
    chain = [robot.root, *(joint.child for joint in robot.description.path_to(robot.tip))]
    spine = np.array([robot.pose(last, link)[:3, 3] for link in chain])
    pieces = [piece for shape in scene.objects.values() for piece in shape.pieces()]
    pieces.sort(key=lambda piece: np.linalg.norm(path[::10] - piece.pose[:3, 3], axis=1).min())
    del pieces[MOST_PIECES:]

    low, high = _extent(np.concatenate([path, spine, ghost.reshape(-1, 3), arm.reshape(-1, 3)]), pieces)
    if floor is not None and floor > low[2] - SURROUNDINGS:
        low[2] = min(low[2], floor)
    _frame(axes, low, high, path)
    obstacles = np.concatenate([np.empty((0, 3, 3)), *(_obstacle(piece, low, high) for piece in pieces)])
    _fill(
        axes,
        [
            (ghost, ARM, 0.13),
            (arm, ARM, 1.0),
            (_posed(robot, held, last), HELD, 1.0),
            (surfaces.cropped(obstacles, low, high), OBSTACLE, 0.3),
        ],
    )
    for cloud in (piece for piece in pieces if isinstance(piece, PointCloud)):
        points = surfaces.placed(np.asarray(cloud.points), cloud.pose)
        points = points[((low <= points) & (points <= high)).all(axis=1)]
        axes.plot(*points[:: len(points) // MOST_POINTS + 1].T, ".", color=OBSTACLE, markersize=2, zorder=2)
    if not links:
        axes.plot(*spine.T, "o-", color=GREY, linewidth=4, zorder=3)

    axes.plot(path[:, 0], path[:, 1], low[2], color=GREY, alpha=0.35, linewidth=1, zorder=1)
    line = Line3DCollection(np.stack([path[:-1], path[1:]], axis=1), cmap="plasma", linewidth=3.5, zorder=4)
    speed = np.concatenate([each.tool_speed for each in motions])
    line.set(array=speed[1:], clim=(0, max(speed.max(), 1e-3) * 1.1), capstyle="round")
    axes.add_collection(line, autolim=False)
    _mark_goals(axes, robot, motions, low[2], float(np.linalg.norm(high - low)))
    return line


def _posed(robot: Robot, parts: Sequence[tuple[str, Array]], posture: Array) -> Array:
    posed = [surfaces.placed(triangles, robot.pose(posture, link)) for link, triangles in parts]
    return np.concatenate([np.empty((0, 3, 3)), *posed])


def _extent(moving: Array, pieces: Sequence[Shape]) -> tuple[Array, Array]:
    """The corners of a box round the motion and what is near it."""
    low, high = moving.min(axis=0), moving.max(axis=0)
    clouds = [surfaces.placed(np.asarray(each.points), each.pose) for each in pieces if isinstance(each, PointCloud)]
    points = np.concatenate([moving, *clouds, *(surfaces.of_shape(piece).reshape(-1, 3) for piece in pieces)])
    points = points.clip(low - SURROUNDINGS, high + SURROUNDINGS)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.maximum(0.6 * (high - low).max() - (high - low), 0.06) / 2
    return low - margin * [1, 1, 0], high + margin * [1, 1, 2]


def _obstacle(piece: Shape, low: Array, high: Array) -> Array:
    """Its triangles. A plane is a square that fills the view."""
    triangles = surfaces.of_shape(piece)
    if isinstance(piece, Plane):
        normal, middle = piece.pose[:3, :3] @ np.asarray(piece.normal), (low + high) / 2
        across = np.linalg.svd(normal[None])[2][1:] * (high - low).max()
        corners = (
            middle - normal * (normal @ (middle - piece.pose[:3, 3])) + [[1, 1], [1, -1], [-1, -1], [-1, 1]] @ across
        )
        triangles = corners[[[0, 1, 2], [0, 2, 3]]]
    return triangles


def _frame(axes: Axes3D, low: Array, high: Array, path: Array) -> None:
    """Equal scales, seen from in front of the arm at the angle that spreads the path widest."""
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), zlim=(low[2], high[2]), facecolor="none")
    axes.set_box_aspect(high - low, zoom=1.02)
    x, y, _ = path.mean(axis=0)
    turns = np.radians(90 * round(np.degrees(np.arctan2(y, x)) / 90) + np.array([-58, -32, 32, 58]))
    widths = np.ptp(path[:, :2] @ [-np.sin(turns), np.cos(turns)], axis=0)
    axes.view_init(elev=24, azim=np.degrees(turns[widths.round(2).argmax()]))
    for name, axis in zip("xyz", (axes.xaxis, axes.yaxis, axes.zaxis), strict=True):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axis.set_pane_color((*to_rgb(FAINT), 0.3))
        axis.set_label_text(f"{name} (m)", color=GREY)
        axis.line.set_color(FAINT)


def _fill(axes: Axes3D, groups: Sequence[tuple[Array, str, float]]) -> None:
    """Shade triangles, given with a colour and opacity, in one collection so that near ones cover far ones."""
    shades = []
    for triangles, colour, opacity in groups:
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        light = 0.55 + 0.45 * np.abs(normals @ _LIGHT) / (np.linalg.norm(normals, axis=1) * 1.01 + 1e-30)
        shades.append(np.c_[np.outer(light, to_rgb(colour)), np.full(len(light), opacity)])
    if len(faces := np.concatenate([group[0] for group in groups])):
        fill = np.concatenate(shades)
        edges = np.c_[fill[:, :3], fill[:, 3] == 1]  # they close the seams between opaque faces
        solid = Poly3DCollection(faces, facecolors=fill, edgecolors=edges, linewidth=0.3, zorder=2)
        axes.add_collection(solid, autolim=False)


def _mark_goals(axes: Axes3D, robot: Robot, motions: Sequence[SampledMotion], ground: float, size: float) -> None:
    """Goals at the same place share a label, and a label that would cover another goes below its goal."""
    labels = [(motions[0].tool[0], ["start"])]
    for each in motions:
        trajectory = each.motion.trajectory
        for time in (*trajectory.via_times, trajectory.duration):
            place = robot.pose(trajectory.at(time).position)[:3, 3]
            name = plain(each.motion.name, 20) if time == trajectory.duration and len(motions) > 1 else ""
            near = [texts for other, texts in labels[-MOST_LABELS:] if np.linalg.norm(other - place) < size / 50]
            if not near:
                labels.append((place, []))
            (near[0] if near else labels[-1][1]).append(f"{name} {each.time[0] + time:.2f} s".strip())
    axes.plot(*np.transpose([place for place, _ in labels]), "o", color=INK, markerfacecolor="white", zorder=5)
    box = {"facecolor": "white", "edgecolor": FAINT, "alpha": 0.85, "boxstyle": "round,pad=0.2"}
    projection = axes.get_proj()
    taken: list[Array] = []  # the places on the page that have a label above them
    for index in np.unique(np.linspace(0, len(labels) - 1, MOST_LABELS).round().astype(int)):
        (x, y, z), texts = labels[index]
        axes.plot([x, x], [y, y], [ground, z], ":", color=GREY, linewidth=0.8, zorder=1)
        spot = np.array(proj_transform(x, y, z, projection)[:2])
        crowded = any((np.abs(spot - other) < LABEL_ROOM).all() for other in taken)
        taken += [] if crowded else [spot]
        height, edge = (z - size / 36, "top") if crowded else (z + size / 36, "bottom")
        axes.text(x, y, height, "\n".join(texts[:3]), ha="center", va=edge, size=9, bbox=box, zorder=6)
