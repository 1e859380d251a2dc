"""The view in 3D: the arm, the objects, the tool's path coloured by speed, and its goals and events."""

from collections.abc import Container, Iterable, Sequence
from itertools import zip_longest

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection
from mpl_toolkits.mplot3d.axes3d import Axes3D
from mpl_toolkits.mplot3d.proj3d import proj_transform

from tempopt_ros.arrays import Array
from tempopt_ros.collision.other_robots import LinkSolid
from tempopt_ros.collision.shapes import Plane, PointCloud, Shape
from tempopt_ros.plots import surfaces
from tempopt_ros.plots.labels import Labels
from tempopt_ros.plots.samples import SampledMotion
from tempopt_ros.plots.story import Moment, goal_times, handled, held_shapes, moments, moving_shapes, scene_at
from tempopt_ros.plots.style import ARM, FAINT, GREY, HELD, INK, MOVING, OBSTACLE, TUBE, plain
from tempopt_ros.plots.tube import Tube
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.robot import Robot

MOST_LABELS = 12
MOST_TRIED = 60  # moments, of which those with room get a label
MOST_LINES = 3  # of a label
SAME_PLACE = 0.02  # of the view's size, within which moments share a label
TALL = 0.8  # of its width, from which height a view is drawn smaller, to keep clear of the text below
LONG_PATH = 6  # times the view's size, from which the path is drawn thin, so as not to hide the scene
CARRIED = 7  # times along the carrying at which what is held is drawn
PASSING, TRAIL = 4, 40  # times at which what moves is drawn, and points of the line that it leaves
MOST_TRAILS = 12
LONGEST_NAME = 24  # characters, of one
MOST_PIECES = 300  # the nearest to the path are drawn
MOST_POINTS = 3000  # of each cloud
SURROUNDINGS = 0.35  # m round the motion, within which obstacles widen the view
RINGS = 160  # of the tubes, in all
TUBE_WIDTH = 0.02  # of the view's size, up to which a tube's radius is magnified, so that it shows beside the path
MAGNIFICATIONS = 1, 2, 5, 10, 20, 50, 100
_BESIDE = [(x * reach, y * reach) for reach in (6, 24) for y in (1, -1, 0) for x in (0, 1, -1) if x or y]  # pixels
_BOX = {"facecolor": "white", "edgecolor": FAINT, "alpha": 0.85, "boxstyle": "round,pad=0.2"}  # behind a label
_LIGHT = np.array([0.35, -0.5, 0.8])


def draw_space(axes: Axes3D, motions: Sequence[SampledMotion], floor: float | None) -> Line3DCollection:
    """All stands as it does at the end, with faint copies from the start and the way. Returns the path, for its bar."""
    before, after = motions[0].scenes[0][1], motions[-1].scenes[-1][1]
    robot, path = after.robot, np.concatenate([each.tool for each in motions])
    first, last = motions[0].position[0], motions[-1].position[-1]
    links = surfaces.of_links(robot)
    ghost, arm = _posed(before.robot, links, first), _posed(robot, links, last)
    moved = {name for each in motions for name in handled(each.motion.trajectory)}
    begun, ended = motions[0].motion.trajectory, motions[-1].motion.trajectory
    at_first = before.objects | moving_shapes(motions[0].scenes, begun, 0.0)
    at_last = after.objects | moving_shapes(motions[-1].scenes, ended, ended.duration)
    taken = {name: shape for name, shape in at_first.items() if name in moved}
    left = {name: shape for name, shape in at_last.items() if name in moved}
    # What comes or goes on a belt may be far away, so it does not widen the view.
    resting = [shape for name, shape in taken.items() if name not in before.moving]
    resting += [shape for name, shape in left.items() if name not in after.moving]
    *passed, (_, arrived) = _passing(motions, PASSING, moved)
    passing, moving = (
        _triangles(shape for _, shapes in passed for shape in shapes.values()),
        _triangles(arrived.values()),
    )
    earlier = _triangles([*taken.values(), *held_shapes(before, first).values(), *_carried(motions)])
    loads = _triangles([*left.values(), *held_shapes(after, last).values()])
    chain = _spine(robot)
    spine = np.array([robot.pose(last, link)[:3, 3] for link in chain])
    still = [shape for name, shape in at_last.items() if name not in moved and name not in arrived]
    pieces = [piece for shape in still for piece in shape.pieces()]
    others = [piece for shape in arrived.values() for piece in shape.pieces()][:MOST_PIECES]
    robots = _triangles(piece for piece in others if isinstance(piece, LinkSolid))
    pieces.sort(key=lambda piece: np.linalg.norm(path[::10] - piece.pose[:3, 3], axis=1).min())
    del pieces[MOST_PIECES:]

    shown = _triangles([*resting, *held_shapes(before, first).values(), *held_shapes(after, last).values()])
    corners = (each.reshape(-1, 3) for each in (ghost, arm, shown, robots))
    low, high = _extent(np.concatenate([path, spine, *corners]), pieces + others)
    if floor is not None and floor > low[2] - SURROUNDINGS:
        low[2] = min(low[2], floor)
    _frame(axes, low, high, path)
    obstacles = np.concatenate([np.empty((0, 3, 3)), *(_obstacle(piece, low, high) for piece in pieces)])
    has_movers = any(scene.moving for each in motions for _, scene in each.scenes)
    _draw_trails(axes, _passing(motions, TRAIL if has_movers else 0, ()), low, high)
    _fill(
        axes,
        [
            (ghost, ARM, 0.13),
            (arm, ARM, 1.0),
            (surfaces.cropped(earlier, low, high), HELD, 0.25),
            (surfaces.cropped(loads, low, high), HELD, 1.0),
            (surfaces.cropped(obstacles, low, high), OBSTACLE, 0.3),
            (surfaces.cropped(passing, low, high), MOVING, 0.08),
            (surfaces.cropped(moving, low, high), MOVING, 0.45),
        ],
    )
    for cloud in (piece for piece in pieces + others if isinstance(piece, PointCloud)):
        points = surfaces.placed(np.asarray(cloud.points), cloud.pose)
        points = points[((low <= points) & (points <= high)).all(axis=1)]
        axes.plot(*points[:: len(points) // MOST_POINTS + 1].T, ".", color=OBSTACLE, markersize=2, zorder=2)
    if not links:
        axes.plot(*spine.T, "o-", color=GREY, linewidth=4, zorder=3)

    axes.plot(path[:, 0], path[:, 1], low[2], color=GREY, alpha=0.35, linewidth=1, zorder=1)
    is_long = np.linalg.norm(np.diff(path, axis=0), axis=1).sum() > LONG_PATH * np.linalg.norm(high - low)
    has_tube = _draw_tubes(axes, robot, motions, float(np.linalg.norm(high - low)))
    width = 1.2 if is_long else 2.0 if has_tube else 3.5
    line = Line3DCollection(np.stack([path[:-1], path[1:]], axis=1), cmap="plasma", linewidth=width, zorder=4)
    speed = np.concatenate([each.tool_speed for each in motions])
    line.set(array=speed[1:], clim=(0, max(speed.max(), 1e-3) * 1.1), capstyle="round")
    axes.add_collection(line, autolim=False)
    _mark_moments(axes, robot, motions, low[2], float(np.linalg.norm(high - low)))
    return line


def _passing(motions: Sequence[SampledMotion], count: int, but: Container[str]) -> list[tuple[float, dict[str, Shape]]]:
    """What moves by itself, at even times from the start of the first motion to the end of the last."""
    found, starts = [], [each.time[0] for each in motions]
    for time in np.linspace(0, starts[-1] + motions[-1].motion.trajectory.duration, count):
        each = motions[np.searchsorted(starts, time, "right") - 1]
        shapes = moving_shapes(each.scenes, each.motion.trajectory, time - each.time[0])
        found.append((time, {name: shape for name, shape in shapes.items() if name not in but}))
    return found


def _draw_trails(axes: Axes3D, passing: Sequence[tuple[float, dict[str, Shape]]], low: Array, high: Array) -> None:
    """The way of each object's last piece through the view, with the times at its two ends."""
    for name in list(dict.fromkeys(name for _, shapes in passing for name in shapes))[:MOST_TRAILS]:
        trail = np.array([[time, *_place(shapes.get(name))] for time, shapes in passing])
        is_seen = ((low <= trail[:, 1:]) & (trail[:, 1:] <= high)).all(axis=1)
        if len(seen := trail[is_seen]):
            axes.plot(*np.where(is_seen, trail[:, 1:].T, np.nan), ":", color=MOVING, linewidth=1.5, zorder=3)
            farthest = seen[np.linalg.norm(seen[:, 1:] - seen[-1, 1:], axis=1).argmax()]
            labels = {tuple(farthest[1:]): f"{farthest[0]:.1f} s"}
            labels[tuple(seen[-1, 1:])] = f"{plain(name, LONGEST_NAME)}, {seen[-1, 0]:.1f} s"
            for place, label in labels.items():
                axes.text(*place, label, color=MOVING, size=8, weight="bold", va="top", bbox=_BOX, zorder=6)


def _place(shape: Shape | None) -> Array:
    """That of its last piece. NaN breaks the line while an object is held."""
    pieces = list(shape.pieces()) if shape else []
    return pieces[-1].pose[:3, 3] if pieces else np.full(3, np.nan)


def _draw_tubes(axes: Axes3D, robot: Robot, motions: Sequence[SampledMotion], size: float) -> bool:
    """Tells whether there are any."""
    rings = max(RINGS // len(motions), 2)
    if not (tubes := [tube for each in motions if (tube := Tube.of(robot, each.motion.trajectory, rings))]):
        return False
    radius = max(tube.radius for tube in tubes)
    factor = max((each for each in MAGNIFICATIONS if each * radius <= TUBE_WIDTH * size), default=1)
    faces = np.concatenate([tube.triangles(factor) for tube in tubes])
    _fill(axes, [(faces, TUBE, 0.22)], zorder=3)
    caption = f"● the real tool at 3 σ: up to {1000 * radius:.1f} mm"
    caption += f", drawn {factor} times as wide" * (factor > 1)
    axes.text2D(0.025, 0.9, caption, color=TUBE, size=9, weight="bold", transform=axes.figure.transFigure)
    return True


def _posed(robot: Robot, parts: Sequence[tuple[str, Array]], posture: Array) -> Array:
    posed = [surfaces.placed(triangles, robot.pose(posture, link)) for link, triangles in parts]
    return np.concatenate([np.empty((0, 3, 3)), *posed])


def _triangles(shapes: Iterable[Shape]) -> Array:
    pieces = [piece for shape in shapes for piece in shape.pieces()][:MOST_PIECES]
    return np.concatenate([np.empty((0, 3, 3)), *map(surfaces.of_shape, pieces)])


def _carried(motions: Sequence[SampledMotion]) -> list[Shape]:
    """What is held, at even distances along the parts of the path on which something is."""
    states, steps = [], []
    for each in motions:
        holds = [
            (scene_at(each.scenes, time), q) for time, q in zip(each.time - each.time[0], each.position, strict=True)
        ]
        lengths = np.linalg.norm(np.diff(each.tool, axis=0, prepend=each.tool[:1]), axis=1)
        states += holds
        steps += [length * bool(scene.attached) for length, (scene, _) in zip(lengths, holds, strict=True)]
    travelled = np.cumsum(steps)
    rows = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], CARRIED + 2)[1:-1]))
    return [shape for row in rows for shape in held_shapes(*states[row]).values()]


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
    if isinstance(piece, Plane):
        return surfaces.of_plane(piece, (low + high) / 2, (high - low).max())
    return surfaces.of_shape(piece)


def _frame(axes: Axes3D, low: Array, high: Array, path: Array) -> None:
    """Equal scales, seen from in front of the arm at the angle that spreads the path widest."""
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), zlim=(low[2], high[2]), facecolor="none")
    is_tall = high[2] - low[2] > TALL * (high - low)[:2].max()
    axes.set_box_aspect(high - low, zoom=0.94 if is_tall else 1.02)
    x, y, _ = path.mean(axis=0)
    turns = np.radians(90 * round(np.degrees(np.arctan2(y, x)) / 90) + np.array([-58, -32, 32, 58]))
    widths = np.ptp(path[:, :2] @ [-np.sin(turns), np.cos(turns)], axis=0)
    axes.view_init(elev=24, azim=np.degrees(turns[widths.round(2).argmax()]))
    for name, axis in zip("xyz", (axes.xaxis, axes.yaxis, axes.zaxis), strict=True):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axis.set_pane_color((*to_rgb(FAINT), 0.3))
        axis.set_label_text(f"{name} (m)", color=GREY)
        axis.line.set_color(FAINT)


def _fill(axes: Axes3D, groups: Sequence[tuple[Array, str, float]], zorder: int = 2) -> None:
    """Shade triangles, given with a colour and opacity, in one collection so that near ones cover far ones."""
    shades = []
    for triangles, colour, opacity in groups:
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        light = 0.55 + 0.45 * np.abs(normals @ _LIGHT) / (np.linalg.norm(normals, axis=1) * 1.01 + 1e-30)
        shades.append(np.c_[np.outer(light, to_rgb(colour)), np.full(len(light), opacity)])
    if len(faces := np.concatenate([group[0] for group in groups])):
        fill = np.concatenate(shades)
        edges = np.c_[fill[:, :3], fill[:, 3] == 1]  # they close the seams between opaque faces
        solid = Poly3DCollection(faces, facecolors=fill, edgecolors=edges, linewidth=0.3, zorder=zorder)
        axes.add_collection(solid, autolim=False)


def _mark_moments(axes: Axes3D, robot: Robot, motions: Sequence[SampledMotion], ground: float, size: float) -> None:
    """Every goal is a dot. Goals and events at one place share a label, if there is room for it."""
    goals = [each.motion.trajectory.at([0, *goal_times(each.motion.trajectory)]).position for each in motions]
    dots = tip_motion(robot.kinematics, np.concatenate(goals))[0][:, :, 3]
    axes.plot(*dots.T, ".", color=INK, markersize=6 if len(dots) <= MOST_TRIED else 1.5, zorder=5)

    places: list[tuple[Array, list[Moment]]] = []
    for place, moment in _moments(robot, motions)[:MOST_TRIED]:
        near = [group for other, group in places if np.linalg.norm(other - place) < SAME_PLACE * size]
        if near:
            near[0].append(moment)
        else:
            places.append((place, [moment]))

    axes.apply_aspect()
    projection = axes.get_proj()
    path = np.concatenate([each.tool for each in motions])
    labels = Labels(axes, _BESIDE, np.transpose(proj_transform(*path.T, projection)[:2]))
    for (x, y, z), group in places:
        spot = proj_transform(x, y, z, projection)[:2]
        if len(labels) < MOST_LABELS and labels.add(_text(group), spot, size=9, bbox=_BOX, zorder=6):
            fill = HELD if any(moment.is_event for moment in group) else "white"
            axes.plot(x, y, z, "o", color=INK, markerfacecolor=fill, zorder=5)
            axes.plot([x, x], [y, y], [ground, z], ":", color=GREY, linewidth=0.8, zorder=1)


def _moments(robot: Robot, motions: Sequence[SampledMotion]) -> list[tuple[Array, Moment]]:
    """With their places, the most deserving first. Of several motions, each is named at its goal."""

    def own(each: SampledMotion) -> Iterable[tuple[Array, Moment]]:
        trajectory = each.motion.trajectory
        for time, words, is_event in moments(trajectory)[:MOST_TRIED]:
            name = words if is_event else each.motion.name if words == "goal" and len(motions) > 1 else ""
            yield robot.pose(trajectory.at(time).position)[:3, 3], Moment(each.time[0] + time, name, is_event)

    ranks = zip_longest(*map(own, motions))
    return [(motions[0].tool[0], Moment(0.0, "start")), *(entry for rank in ranks for entry in rank if entry)]


def _text(group: Sequence[Moment]) -> str:
    shown = sorted(group[:MOST_LINES], key=lambda moment: moment.time)
    lines = [_line(moment) for moment in shown]
    return "\n".join([*filter(None, lines), *["…"] * (len(group) > MOST_LINES)])


def _line(moment: Moment) -> str:
    words = plain(moment.words, 24)
    return f"{words}{' at' * moment.is_event} {moment.time:.2f} s".strip() if moment.time else words


def _spine(robot: Robot) -> list[str]:
    """The links from the robot's own base to its tip. Where it is mounted, or has driven from, is no part of it."""
    description = robot.description
    links = [robot.root, *(joint.child for joint in description.path_to(robot.tip))]
    turns = {names[-1] for names in description.planar.values()}
    bases = {description.mounted, *(link for link, joint in description.joints.items() if joint.name in turns)}
    return links[max((index for index, link in enumerate(links) if link in bases), default=0) :]
