"""The postures that take the tool along a contour."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.world import Contact
from tempopt_ros.constraints.contour import Contour
from tempopt_ros.constraints.follow import ContourRule
from tempopt_ros.constraints.pose import error_from
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import polyline
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.joint_path import JointPath
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search import inverse_kinematics
from tempopt_ros.planning.search.dead_ends import SHORT_OF_THE_END, is_unavoidable, path_refusal
from tempopt_ros.planning.search.inverse_kinematics import SLACK
from tempopt_ros.planning.search.lines import ANGLE_SPACING, SPACING
from tempopt_ros.planning.search.postures import LEAST_ANGLE, LEAST_DISTANCE, contact_refusal
from tempopt_ros.planning.search.relaxation import has_freedom, relaxed
from tempopt_ros.planning.search.tracing import Poses, follow
from tempopt_ros.planning.search.tracing_tree import Course, TracingTree
from tempopt_ros.robot.pose_error import PoseTarget

BEND_SPACING = 0.12  # rad by which the contour's direction may change from one posture to the next
BLUR = 3  # cells of the contour's grid, over which the spacing of postures changes
FEWEST_POSTURES = 8
LARGEST_JUMP = 0.08  # rad or m between neighbouring postures; a larger one gets another between them
HALVINGS = 8  # after which a jump that remains is a singularity
NARROW_ROOM, WIDEST_ROOM = 0.3, (0.5, 0.8)  # shares of the distance and angle allowed, that a searched way uses
TILT = 0.6  # share of the room by which the whole contour is tilted, if it cannot be followed as it is


class _Traced(NamedTuple):
    places: Array
    postures: Array
    is_tilted: bool = False  # whether the tool is, along the whole contour


class _Way(NamedTuple):
    postures: Array  # at every place
    path: JointPath
    contact: Contact | None


def trace_contour(leg: Leg, leeway: float, branches: int, budget: Budget) -> JointPath:
    """The way from a leg's origin; or a refusal that says where it ends. It may begin up to `leeway` from there.

    If it is blocked, a search with that many `branches` looks for another.
    """
    world, robot = leg.segment.world, leg.segment.robot
    rule = next(rule for rule in leg.rules if isinstance(rule, ContourRule))
    first_places = _first_places(rule.contour)
    found = _traced(leg, rule, first_places, budget) or _searched(leg, rule, first_places, branches, budget)
    if isinstance(found, PlanningError):
        raise found
    places, postures, is_tilted = found

    def way_through(postures: Array) -> _Way:
        kept = _thinned(np.interp(places, first_places, np.arange(len(first_places))), postures)
        pace = min(leg.paces, default=np.inf)
        path = JointPath(rule, places[kept], postures[kept], leg.limits, leg.segment.arm.dynamics(), pace)
        contact = world.first_contact(polyline(robot.joint_names, path.curve(path.grid)))
        path.is_clear = contact is None
        return _Way(postures, path, contact)

    if not has_freedom(leg, rule):
        way = way_through(postures)
    else:
        # The first posture is as quick to reach as can be, so it is moved only with a reason.
        moves_first = is_tilted or (rule.may_turn and leeway == np.inf)
        way = way_through(relaxed(leg, rule, places, postures, leeway if moves_first else 0.0, budget))
        if leeway and not moves_first and rule.speed and not way.path.has_speed_to_spare:
            other = way_through(relaxed(leg, rule, places, postures, leeway, budget))
            way = max(way, other, key=lambda each: each.path.bottleneck.speed)
        if way.contact and not _is_unavoidable(leg, rule, way.contact):
            other = way_through(relaxed(leg, rule, places, way.postures, leeway, budget, avoids_obstacles=True))
            if other.contact and isinstance(found := _searched(leg, rule, first_places, branches, budget), _Traced):
                places, postures, _ = found
                other = way_through(relaxed(leg, rule, places, postures, 0.0, budget, avoids_obstacles=True))
                other = way_through(postures) if other.contact else other
            way = way if other.contact else other
    if (contact := way.contact) and _is_unavoidable(leg, rule, contact):
        place = np.interp(contact.time, np.arange(len(way.path.places)), way.path.places)
        touch = f"{contact.words} {_short_of(rule.contour, place)}{world.remark(contact)}"
        raise contact_refusal(robot, contact, Code.COLLISION, f"on the path of {leg.segment.name}, {touch}")
    return way.path


def _short_of(contour: Contour, place: float) -> str:
    distance = contour.at(contour.distances, np.array([place]))[0] - SHORT_OF_THE_END
    return contour.where(min(place, np.interp(distance, contour.distances, contour.places)))


def _is_unavoidable(leg: Leg, rule: ContourRule, contact: Contact) -> bool:
    """The optimiser can move out of the way only what the contour leaves free."""
    return is_unavoidable(leg.segment.robot, rule, contact) or not has_freedom(leg, rule)


def _traced(leg: Leg, rule: ContourRule, places: Array, budget: Budget) -> _Traced | None:
    """The postures that inverse kinematics finds one after another."""
    for tilt in _tilts(rule, leg.posture):
        budget.check("following the path")
        if found := _followed(leg, rule.contour, places, tilt):
            return found
    return None


def _searched(leg: Leg, rule: ContourRule, places: Array, branches: int, budget: Budget) -> _Traced | PlanningError:
    """A free way that uses the arm's freedom and the tolerances."""
    contour, goal = rule.contour, cast(PoseTarget, leg.target)
    frames = contour.frames(places)
    rooms = contour.at(contour.rooms, places)
    narrow, widest = NARROW_ROOM * rooms, WIDEST_ROOM * rooms
    narrow[-1], widest[-1] = np.minimum([narrow[-1], widest[-1]], np.maximum(goal[3:], SLACK))
    play = np.array([(0.0, widest[:-1, 1].min()), (0.0, goal.orientation_tolerance)]) * rule.may_turn
    poses = Poses(frames[:, :, 3].copy(), frames[:, :, :3].copy(), narrow, int(contour.mode))
    course = Course(poses, widest, play.clip(max=play[0]), [each for each in leg.rules if each.on_posture])
    tree, indices = TracingTree(leg, course), np.arange(len(places))
    for walk in tree.walks(branches, budget):
        if walk.places[-1] == indices[-1]:
            return _Traced(np.interp(walk.places, indices, places), walk.postures)
    where = _short_of(contour, float(np.interp(tree.last_met(), indices, places)))
    return path_refusal(leg, poses, tree.furthest, f"the path of {leg.segment.name}", where, bool(rule.placed_body))


def _tilts(rule: ContourRule, origin: Array) -> Iterator[Array]:
    """Rotation vectors for the whole contour: none, that which the tool has at the origin, and one about each axis."""
    yield np.zeros(3)
    if rule.may_turn:
        contour = rule.contour
        (first,) = _targets(contour, contour.places[:1], np.zeros(3))
        yield first.rotation @ error_from(first, rule.kinematics, origin)[3:]
        yield from TILT * contour.rooms[:, 1].min() * np.vstack([np.eye(3), -np.eye(3)])


def _followed(leg: Leg, contour: Contour, places: Array, tilt: Array) -> _Traced | None:
    robot, origin = leg.segment.robot, leg.posture
    if tilt.any():
        (first,) = _targets(contour, places[:1], tilt)
        origin = next(iter(inverse_kinematics.postures(robot, first, origin, leg.limits, tries=1)), origin)
    for _ in range(HALVINGS):
        targets = _targets(contour, places, tilt)
        postures = follow(robot, origin, targets, leg.limits)
        reached = len(postures)
        is_coarse = np.zeros(len(places) - 1, bool)
        is_coarse[: max(reached - 1, 0)] = np.abs(np.diff(postures, axis=0)).max(axis=1) > LARGEST_JUMP
        is_coarse[max(reached - 1, 0) : reached] = True
        if not is_coarse.any():
            break
        traced, places = places, np.sort(np.r_[places, (places[1:] + places[:-1])[is_coarse] / 2])
    else:
        places = traced
    return _Traced(places, postures, bool(tilt.any())) if reached == len(places) else None


def _first_places(contour: Contour) -> Array:
    """Close together where the contour bends or the tool turns."""
    from scipy.ndimage import gaussian_filter1d  # slow to import

    cell = contour.places[1]
    steps = np.diff(contour.coordinates, axis=0)
    lengths, turns = (np.linalg.norm(part, axis=1) for part in (steps[:, :3], steps[:, 3:]))
    in_rooms = steps / contour.rooms.max(axis=0).repeat([3, steps.shape[1] - 3])
    bends = np.linalg.norm(np.gradient(in_rooms, axis=0), axis=1) * contour.rooms[:, 0].max() / cell
    density = lengths / SPACING + turns / ANGLE_SPACING + gaussian_filter1d(bends, BLUR) / BEND_SPACING
    counts = np.r_[0, np.clip(density, FEWEST_POSTURES / len(density), 1.0).cumsum()]
    return np.interp(np.linspace(0, counts[-1], int(counts[-1]) + 2), counts, contour.places)


def _thinned(counts: Array, postures: Array) -> Indices:
    """Those to keep, as the joints may now move less. `counts` rise by 1 from one of the first places to the next."""
    jumps = np.abs(np.diff(postures, axis=0)).max(axis=1)
    needed = np.r_[0, np.maximum(np.diff(counts), jumps / LARGEST_JUMP).cumsum()]
    _, firsts = np.unique(np.floor(needed + 1e-6), return_index=True)
    return np.union1d(firsts, len(postures) - 1)


def _targets(contour: Contour, places: Array, tilt: Array) -> list[PoseTarget]:
    from scipy.spatial.transform import Rotation

    frames = contour.frames(places)
    rotations = frames[:, :, :3]
    if tilt.any():
        rotations = Rotation.from_rotvec(tilt).as_matrix() @ rotations
    poses = zip(frames[:, :, 3], rotations, strict=True)
    return [PoseTarget(position, rotation, contour.mode, LEAST_DISTANCE, LEAST_ANGLE) for position, rotation in poses]
