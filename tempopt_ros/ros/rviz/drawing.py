"""The markers of a plan and of a scene. Each drawing is a generator, so that it can be paused or given up."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import coal
import numpy as np
from geometry_msgs.msg import Vector3
from numpy.typing import ArrayLike
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker

from tempopt_ros.arrays import Array
from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.movers import Mover
from tempopt_ros.collision.other_robots import LinkSolid
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box, Cylinder, Mesh, Plane, PointCloud, Shape, Sphere
from tempopt_ros.collision.traffic import Moving
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.plots.story import Moment, Scenes, handled, held_shapes, moments, scene_at
from tempopt_ros.plots.tube import Tube
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.robot import Robot, Solid
from tempopt_ros.ros.conversions import xyz
from tempopt_ros.ros.scene_messages import point_messages, pose_message

Colour = tuple[float, float, float, float]

WHITE, BLUE, GREEN, RED = (1.0, 1.0, 1.0, 1.0), (0.2, 0.5, 1.0, 1.0), (0.2, 0.8, 0.4, 1.0), (1.0, 0.2, 0.15, 1.0)
OBSTACLE, HELD, FLOOR = (0.72, 0.62, 0.48, 1.0), (0.75, 0.35, 0.9, 1.0), (0.5, 0.5, 0.55, 0.25)
GHOST, PREVIEW, PLACED = (0.6, 0.8, 1.0, 0.18), (1.0, 0.6, 0.1, 0.7), (0.75, 0.35, 0.9, 0.4)
TUBE = 0.15, 0.8, 0.7, 0.35
_SLOW_TO_FAST = np.array([BLUE, (1.0, 0.9, 0.2, 1.0), RED])

PLAN_NAMESPACES = ("path", "tube", "goals", "labels", "ghosts")
SCENE_NAMESPACES = ("obstacles", "attached", "floor", "refused")
MOVING_NAMESPACES = ("moving", "predicted", "uncertain")
AHEAD = 0.0, 0.5, 1.0, 2.0  # s from now at which what moves is drawn
FAINT = 0.35  # the opacity of the first prediction
GHOSTS = 4
RINGS = 60  # of the tube
MAX_LABELS = 50
MAX_PATH_POINTS = 2000
MAX_SCENE_POINTS = 30_000  # shared by the meshes and clouds: nothing else runs while a message is being published
MAX_HELD_POINTS = 300  # of each mesh or cloud that a ghost or the preview holds
MAX_TOOL_POINTS = 3000  # of each mesh or cloud of a tool
_PLANE_SIZE, _PLANE_DEPTH = 4.0, 0.002  # m, of the slab that stands for a plane
LABEL_HEIGHT, REFUSAL_HEIGHT = 0.045, 0.07  # m
LABEL_WIDTH = 0.3  # m, of one that names a via point
_SAME_PLACE = 0.03  # m
_ALWAYS_LABELLED = 3
_LABEL_LINES = 3
_NOTICE = 0.85  # m above the root, which clears most arms
_SPACE = 0.6  # of a text's height; with 0, RViz 2 gives every text the spaces of letters 1 m high
_SHRINK = 0.015  # each ghost is this much smaller than the last, as surfaces that coincide flicker


class Part(NamedTuple):
    """Something to draw: the fields of its marker, and its pose in the frame that carries it."""

    fields: dict[str, Any]
    pose: Array


def marker(namespace: str, frame: str, part: Part, colour: Colour, carrier: Array | None = None) -> Marker:
    """Its stamp is zero, so RViz places it by the latest transform."""
    pose = part.pose if carrier is None else carrier @ part.pose
    made = Marker(ns=namespace, pose=pose_message(pose), color=_colour(colour), **part.fields)
    made.header.frame_id = frame
    return made


def ball(diameter: float, position: ArrayLike = (0.0, 0.0, 0.0)) -> Part:
    return _part(Marker.SPHERE, [diameter] * 3, _at(position))


def text(words: str, height: float, above: ArrayLike = (0.0, 0.0, 0.0)) -> Part:
    """Lines that end a little above a point."""
    return _lines(textwrap.wrap(words, 30, max_lines=6), height, above)


def _lines(lines: Sequence[str], height: float, above: ArrayLike) -> Part:
    centre = np.add(above, (0, 0, height * (1 + len(lines) / 2)))
    return _part(Marker.TEXT_VIEW_FACING, (_SPACE * height, 0, height), _at(centre), text="\n".join(lines))


def plan_markers(scenes: Scenes, trajectory: Trajectory) -> Iterator[Marker]:
    """Each tool's path coloured by speed and in its tube, the goals and events, and ghosts of arms and loads."""
    robot = scenes[0][1].robot
    count = min(100 + 2 * len(trajectory.times), MAX_PATH_POINTS)
    postures, velocities, _ = trajectory.at(np.linspace(0, trajectory.duration, count))
    motions = {tip: tip_motion(robot.kinematics_to(tip), postures) for tip in dict.fromkeys([robot.tip, *robot.tips])}
    speeds = [np.linalg.norm(np.einsum("mij,mj->mi", each[:, :3], velocities), axis=1) for _, each in motions.values()]
    for (tip, (poses, _)), shares in zip(motions.items(), np.array(speeds) / max(np.max(speeds), 1e-6), strict=True):
        colours = np.transpose([np.interp(shares, (0, 0.5, 1), channel) for channel in _SLOW_TO_FAST.T])
        line = {"points": point_messages(poses[:, :, 3]), "colors": list(map(_colour, colours.tolist()))}
        tube = Tube.of(robot.with_tip(tip), trajectory, RINGS)
        width = 0.003 if tube else 0.008  # the tube has its true size, and a wide line would hide it
        yield marker("path", robot.root, _part(Marker.LINE_STRIP, (width, 0, 0), np.eye(4), **line), WHITE)
        if tube:
            corners = point_messages(tube.triangles().reshape(-1, 3))
            yield marker("tube", robot.root, _part(Marker.TRIANGLE_LIST, (1, 1, 1), np.eye(4), points=corners), TUBE)

    fastest = list(motions)[np.max(speeds, axis=1).argmax()]
    yield from _moment_markers(robot.with_tip(fastest), trajectory)

    parts = arm_parts(robot)
    for number in range(1, GHOSTS + 1):
        time = trajectory.duration * number / GHOSTS
        scene, posture = scene_at(scenes, time), trajectory.at(time).position
        size = 1 - _SHRINK * (GHOSTS + 2 - number)
        yield from arm_markers("ghosts", scene.robot, parts, posture, GHOST, size)
        yield from _object_markers("ghosts", robot.root, held_shapes(scene, posture).values(), GHOST, size)
    objects = scenes[-1][1].objects
    placed = [objects[name] for name in handled(trajectory) if name in objects]
    yield from _object_markers("ghosts", robot.root, placed, PLACED, 1 - _SHRINK * (GHOSTS + 2))


def preview_markers(
    parts: Mapping[str, list[Part]], scene: Scene, names: Iterable[str], posture: Array
) -> Iterator[Marker]:
    """The arm and the named objects, held or left. Each frame has them in one order, so that it replaces the last."""
    shapes = scene.objects | held_shapes(scene, posture)
    yield from arm_markers("preview", scene.robot, parts, posture, PREVIEW)
    yield from _object_markers("preview", scene.robot.root, [shapes[name] for name in names], PREVIEW, 1 - _SHRINK)


def _moment_markers(robot: Robot, trajectory: Trajectory) -> Iterator[Marker]:
    """Moments at one place share a label. Beyond the first few, a label is left out if it is near another."""
    ranked = moments(trajectory)[:MAX_PATH_POINTS]
    places = tip_motion(robot.kinematics, trajectory.at([moment.time for moment in ranked]).position)[0][:, :, 3]
    spots, groups, unlabelled = np.empty((0, 3)), list[list[Moment]](), []
    for moment, place in zip(ranked, places, strict=True):
        distances = np.linalg.norm(spots - place, axis=1)
        nearest = distances.min(initial=np.inf)
        if nearest < _SAME_PLACE:
            if moment.is_event or len(ranked) <= MAX_LABELS:  # along a dense path, it is only the next point
                groups[distances.argmin()].append(moment)
        elif len(groups) < _ALWAYS_LABELLED or (len(groups) < MAX_LABELS and nearest > LABEL_WIDTH):
            spots = np.vstack([spots, place])
            groups.append([moment])
        else:
            unlabelled.append(place)
    for group, spot in sorted(zip(groups, spots, strict=True), key=lambda entry: entry[0][0].time):
        lines = [f"{words:.18}: {time:.2f} s" for time, words, _ in sorted(group[:_LABEL_LINES])]
        colour = HELD if group[0].is_event else GREEN if group[0].words == "goal" else BLUE
        yield marker("goals", robot.root, ball(0.03, spot), colour)
        yield marker("labels", robot.root, _lines(lines, LABEL_HEIGHT, spot), WHITE)
    if unlabelled:
        yield marker("goals", robot.root, _dots(np.array(unlabelled), 0.012, np.eye(4), MAX_PATH_POINTS), BLUE)


def arm_parts(robot: Robot) -> dict[str, list[Part]]:
    """The collision geometry of each moving link."""
    parts: dict[str, list[Part]] = {}
    for solid in robot.solids:
        parts.setdefault(solid.link, []).append(_solid_part(solid))
    return {link: carried for link, carried in parts.items() if robot.links[link].body}


def arm_markers(
    namespace: str,
    robot: Robot,
    parts: Mapping[str, list[Part]],
    posture: Array,
    colour: Colour,
    size: float = 1 - _SHRINK,
) -> Iterator[Marker]:
    for link, carried in parts.items():
        pose = robot.pose(posture, link)
        for part in carried:
            yield _shrunk(marker(namespace, robot.root, part, colour, pose), size)


def _object_markers(
    namespace: str, root: str, shapes: Iterable[Shape], colour: Colour, size: float
) -> Iterator[Marker]:
    for shape in shapes:
        for piece in shape.pieces():
            yield _shrunk(marker(namespace, root, _shape_part(piece, MAX_HELD_POINTS), colour), size)


def _shrunk(made: Marker, size: float) -> Marker:
    made.scale = _vector(np.multiply(xyz(made.scale), size))
    return made


def refused_markers(root: str, names: Iterable[str]) -> Iterator[Marker]:
    """A notice over the arm of the objects that the scene lacks."""
    if listed := ", ".join(f"'{name:.40}'" for name in islice(names, 10)):
        notice = text(f"nothing is planned, as the scene lacks {listed}", REFUSAL_HEIGHT, (0, 0, _NOTICE))
        yield marker("refused", root, notice, RED)


def carried(robot: Robot, held: Iterable[Attachment]) -> Iterator[Attachment]:
    """The tools' shapes and the held objects, each on a link of the URDF, since TF knows no other."""
    description = robot.description
    tools = [(s.geometry.transformed(s.placement), s.link) for s in robot.solids if s.link in description.tools]
    for shape, link in [*tools, *((each.shape, each.link) for each in held)]:
        while link in description.tools:
            mount = description.joints[link]
            shape, link = shape.transformed(mount.origin), mount.parent
        yield Attachment(shape, link, frozenset())


def scene_markers(
    root: str, objects: Iterable[Shape], held: Iterable[Attachment], floor: float | None
) -> Iterator[Marker]:
    """An attached object is locked to its link's frame, so RViz moves it with the arm."""
    if floor is not None:
        yield marker("floor", root, _shape_part(Plane(position=(0, 0, floor)), 0), FLOOR)
    pieces = [(piece, link) for shape, link, _ in held for piece in shape.pieces()]
    pieces += [(piece, "") for shape in objects for piece in shape.pieces()]
    share = MAX_SCENE_POINTS // max(sum(isinstance(piece, Mesh | PointCloud) for piece, _ in pieces), 1) + 1
    for piece, link in pieces:
        namespace, colour = ("attached", HELD) if link else ("obstacles", OBSTACLE)
        made = marker(namespace, link or root, _shape_part(piece, share), colour)
        made.frame_locked = bool(link)
        yield made


def prediction_markers(root: str, moving: Iterable[Moving], now: float) -> Iterator[Marker]:
    """Each thing that moves where it is now, and ever fainter where it will be. It is red once it grows uncertain."""
    for each in moving:
        doubt = each.uncertainty
        colour = RED if doubt and doubt.growth else OBSTACLE
        for number, ahead in enumerate(AHEAD):
            if ahead and not _moves(each, now + AHEAD[number - 1], now + ahead):
                continue
            faint = *colour[:3], FAINT / number if ahead else 1.0
            yield from _object_markers("predicted" if ahead else "moving", root, [each.at(now + ahead)], faint, 1.0)
        if doubt and doubt.growth and isinstance(each, Mover):
            yield marker("uncertain", root, ball(2 * doubt.at(now), each.at(now).position), (*RED[:3], FAINT / 2))


def _moves(moving: Moving, begin: float, end: float) -> bool:
    if isinstance(moving, Mover):
        return not np.array_equal(moving.at(begin).pose, moving.at(end).pose)
    return bool(np.ptp(moving.trajectory.at(np.subtract([begin, end], moving.trajectory.start_time))[0], axis=0).any())


def _shape_part(shape: Shape, most_points: int) -> Part:
    """A cloud with too many points is thinned, and a mesh with too many is drawn as a cloud of its vertices."""
    match shape:
        case LinkSolid():
            return _solid_part(shape.solid._replace(placement=shape.pose))
        case Box():
            return _part(Marker.CUBE, shape.size, shape.pose)
        case Sphere():
            return _part(Marker.SPHERE, [2 * shape.radius] * 3, shape.pose)
        case Cylinder():
            return _part(Marker.CYLINDER, (2 * shape.radius, 2 * shape.radius, shape.height), shape.pose)
        case Plane():
            turn = np.eye(4)
            turn[:3, :3] = coal.Quaternion.FromTwoVectors(np.array([0.0, 0.0, 1.0]), np.array(shape.normal)).matrix()
            pose = shape.pose @ turn @ _at((0, 0, -_PLANE_DEPTH / 2))
            return _part(Marker.CUBE, (_PLANE_SIZE, _PLANE_SIZE, _PLANE_DEPTH), pose)
        case Mesh() if np.size(shape.triangles) <= most_points:
            corners = np.take(shape.vertices, np.ravel(shape.triangles), axis=0)
            return _part(Marker.TRIANGLE_LIST, (1, 1, 1), shape.pose, points=point_messages(corners))
        case Mesh():
            return _dots(np.asarray(shape.vertices), 0.01, shape.pose, most_points)
    assert isinstance(shape, PointCloud)
    return _dots(np.asarray(shape.points), 2 * shape.radius, shape.pose, most_points)


def _dots(points: Array, diameter: float, pose: Array, most: int) -> Part:
    stride = -(-len(points) // most)
    return _part(Marker.SPHERE_LIST, [diameter] * 3, pose, points=point_messages(points[::stride]))


def _solid_part(solid: Solid) -> Part:
    geometry = solid.geometry
    if isinstance(geometry, Shape):
        return _shape_part(geometry.transformed(solid.placement), MAX_TOOL_POINTS)
    if solid.mesh_uri:
        return _part(Marker.MESH_RESOURCE, solid.mesh_scale, solid.placement, mesh_resource=solid.mesh_uri)
    if isinstance(geometry, coal.Box):
        return _part(Marker.CUBE, 2 * geometry.halfSide, solid.placement)
    if isinstance(geometry, coal.Sphere):
        return _part(Marker.SPHERE, [2 * geometry.radius] * 3, solid.placement)
    return _part(Marker.CYLINDER, [2 * geometry.radius] * 2 + [2 * geometry.halfLength], solid.placement)


def _part(kind: int, scale: ArrayLike, pose: Array, **fields: Any) -> Part:
    return Part({"type": kind, "scale": _vector(scale), **fields}, pose)


def _vector(values: ArrayLike) -> Vector3:
    x, y, z = np.asarray(values, dtype=float).tolist()
    return Vector3(x=x, y=y, z=z)


def _at(position: ArrayLike) -> Array:
    pose = np.eye(4)
    pose[:3, 3] = position
    return pose


def _colour(colour: Colour) -> ColorRGBA:
    return ColorRGBA(r=colour[0], g=colour[1], b=colour[2], a=colour[3])
