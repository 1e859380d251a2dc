"""A scene at one moment, and the questions that planning asks of it."""

import copy
from collections.abc import Container, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.allowed import AllowedCollisions
from tempopt_ros.collision.arm import SKIN, Arm
from tempopt_ros.collision.contacts import Contact, TooClose
from tempopt_ros.collision.obstacles import Obstacles
from tempopt_ros.collision.overlaps import (
    PARTED,
    Overlap,
    ease_clearances,
    excused,
    first_touch_leaving,
    is_near,
    measure,
    with_copies,
)
from tempopt_ros.collision.padding import paddings, reliefs_at, unpadded
from tempopt_ros.collision.queries import Touch, clearances, first_touch, touch_at
from tempopt_ros.collision.space import OBSTACLES, Space
from tempopt_ros.collision.traffic import Fleet, Sweep, Traffic
from tempopt_ros.collision.trees import Records
from tempopt_ros.errors import finite
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.robot import Robot

_STAND = 0.007  # m by which what the arm stands on may be above its base's origin, or clear of its first link
_PARALLEL = 1 - 1e-9  # the least cosine between two axes that count as parallel
_KEPT_ENDS = 4096  # whose reliefs are remembered; more than a request has via points
_NOWHERE = np.empty(0)
_LINE = np.linspace(0.0, 1.0, 6)[:, None]


class World:
    """Made by `Scene.world`. It never changes, so threads can share it.

    Clearances have two rows for each of the n moving bodies: first n against the obstacles and the floor, then n
    against the rest of the arm. The first count from the padding.

    Its own queries know only what stands still. The objects that move, if any do, are in its `traffic`.
    """

    padding = 0.0

    def __init__(self, robot: Robot, arm: Arm, bare: Space, obstacles: Obstacles, fleet: Fleet | None = None) -> None:
        self.traffic = Traffic(arm, bare, fleet) if fleet and fleet.names else None
        self.robot, self.loads, self.attached = robot, arm.loads, arm.attached
        self.objects, self.floor = obstacles.objects, obstacles.floor
        self._arm, self._obstacles = arm, obstacles
        ignored = np.zeros((len(arm.names), len(obstacles.names)), bool)
        space = bare._replace(obstacles=obstacles.forest, boxes=obstacles.tree, ignored=ignored)
        for body in _first_bodies(robot):
            for obstacle in _underfoot(robot, body, space, obstacles.boxes):
                ignored[bare.arm.parts["body"] == body, obstacle] = True
        if self.floor is not None:
            ignored[np.isin(bare.arm.parts["body"], _driving_bodies(robot)), -1] = True
        for part in arm.held:
            ignored[part] |= self._named(arm.attached[arm.names[part]].touch)
        ignored[arm.cores] = True
        self._use(space)

    def allowing(self, allowed: AllowedCollisions) -> "World":
        """This world without the checks between links and objects that may touch. The floor is neither."""
        if not allowed:
            return self
        names, space = self._arm.names, self._plain
        objects = self._obstacles.names if self.floor is None else self._obstacles.names[:-1]
        ignored = space.ignored.copy()
        ignored[:, : len(objects)] |= allowed.table(names, objects)
        parts, others = space.checks["part"], space.checks["other"]
        kept = (others == OBSTACLES) | ~allowed.table(names, names)[parts, others]
        world = self._changed(space._replace(checks=space.checks[kept], ignored=ignored), (), _NOWHERE)
        world.traffic = self.traffic and self.traffic.ignoring(allowed.table(names, self.traffic.names))
        return world

    def padded(self, padding: float) -> "World":
        """This world, in which motions keep a distance from the obstacles, or near an end what they have there."""
        if padding == self.padding:
            return self
        checks = self._plain.checks.copy()
        checks["offset"][checks["other"] == OBSTACLES] = -padding
        world = self._changed(self._plain._replace(checks=checks), list(self._overlaps.values()), self._start)
        world.padding, world.traffic = padding, self.traffic and self.traffic.padded(padding)
        return world

    def touching(self, names: Iterable[str]) -> "World":
        """This world, in which the tool and what it holds may touch the objects of those names, at any depth."""
        wanted = frozenset(names)
        if not wanted:
            return self
        if wanted not in self._touching:
            ignored = self._plain.ignored | np.outer(self._tool_parts(), self._named(wanted))
            lasting = [each for each in self._overlaps.values() if not ignored[each.part, each.obstacle]]
            world = self._changed(self._plain._replace(ignored=ignored), lasting, self._start)
            if traffic := self.traffic:
                world.traffic = traffic.ignoring(
                    np.outer(self._tool_parts(), [name in wanted for name in traffic.names])
                )
            self._touching[wanted] = world
        return self._touching[wanted]

    def leaving(self, posture: ArrayLike, names: Iterable[str] = ()) -> "World":
        """This world, in which light contact with obstacles at a posture may be left, but never deepened.

        Between the tool or what it holds and the objects of those `names`, the contact may have any depth.
        """
        posture, overlaps = self._posture(posture), []
        space = self._at_rest(self._plain)
        while (touch := touch_at(space, posture)) and not touch.own:
            overlap = measure(space, self._piece(touch.part), touch.other, posture)
            is_named = self._tool_parts()[touch.part] and self._obstacles.names[touch.other] in names
            if not (overlap.is_light or (is_named and overlap.depth < np.inf)):
                break
            overlaps.append(overlap)
            space = space._replace(ignored=space.ignored.copy())
            space.ignored[touch.part, touch.other] = True
        return self._changed(self._plain, overlaps, posture) if overlaps or self._overlaps else self

    def without(self, joints: Iterable[int]) -> "World":
        """This world without all that some joints move, so that the rest of the robot can be searched alone."""
        absent = frozenset(joints)
        if absent and absent not in self._without:
            kinematics, checks = self.robot.kinematics, self._plain.checks
            bodies = [body for body in range(len(kinematics.parents)) if absent & {*kinematics.joints_to(body)}]
            kept = checks[~(np.isin(checks["body"], bodies) | np.isin(checks["base"], bodies))]
            space = self._plain._replace(checks=kept)
            self._without[absent] = self._changed(space, list(self._overlaps.values()), self._start)
        return self._without.get(absent, self)

    @property
    def has_obstacles(self) -> bool:
        return bool(self._obstacles.names)

    @property
    def has_light_contact(self) -> bool:
        return bool(self._overlaps)

    def bounds(self, name: str) -> Array:
        """The lowest and the highest corner of the box round an object, along the root's axes."""
        boxes = self._obstacles.boxes[self._named({name})]
        middles, halves = (np.column_stack([boxes[prefix + axis] for axis in "xyz"]) for prefix in ("", "half_"))
        return np.array([(middles - halves).min(axis=0), (middles + halves).max(axis=0)])

    def contact(self, posture: ArrayLike) -> Contact | None:
        """What touches at a posture, on the true geometry. A held object may rest on an obstacle."""
        touch = self._touch_at(self._posture(posture))
        return touch and self._name(touch, 0.0)

    def keeps_padding(self, posture: Array) -> bool:
        """Whether the links do that another posture for the same pose might move: all but the first and the tool."""
        if not self.padding:
            return True
        checks = self._plain.checks
        is_given = self._tool_parts()[checks["part"]] | np.isin(checks["body"], _first_bodies(self.robot))
        checks = checks[(checks["other"] == OBSTACLES) & ~is_given]
        return not touch_at(self._plain._replace(checks=checks, padding=paddings(self._arm, self.padding)), posture)

    def lack_of_room(self, end: Array) -> Contact | None:
        """A pair for which a point of a band has no room beyond the padding."""
        for part, own, other, *_ in self._reliefs_at(end).tolist():
            return self._name(Touch(part, other, bool(own), 0.0), 0.0)
        return None

    def first_contact(self, trajectory: Trajectory, goals: Iterable[Array] = ()) -> Contact | None:
        """The earliest contact on the whole curve, or else lack of padding. None is a proof that there is neither.

        The padding gives way near the two ends, and near the postures of any further `goals`.
        """
        curves = finite("the trajectory", trajectory.control_points, -1, 6, len(self.robot.joint_names))
        if not len(curves):
            return self.contact(trajectory.positions[0])
        ends = [curves[0, 0], *goals, curves[-1, -1]]
        contact = self.first_contact_on(curves, trajectory.times, ends)
        if isinstance(contact, TooClose):
            return self.padded(0.0).first_contact_on(curves, trajectory.times, ends) or contact
        return contact

    def first_contact_on(self, curves: Array, times: Array, ends: Sequence[Array]) -> Contact | None:
        """The earliest of either on Bézier curves between `times`. If they are a band's, then so are the `ends`."""
        if not (touch := self._first_touch(curves, 0.0, ends)):
            return None
        contact = self._name(touch, np.interp(touch.progress, np.arange(len(times)), times))
        return TooClose(*contact) if self.padding and not touch.own else contact

    def sweep(self, ends: Sequence[Array]) -> Sweep:
        return partial(self.first_contact_on, ends=ends)

    def is_clear(self, start: ArrayLike, end: ArrayLike, margin: float = 0.0) -> bool:
        """Whether the straight line between two postures is proved free, by about `margin` if one is given."""
        a, b = self._posture(start), self._posture(end)
        return self._first_touch((a + _LINE * (b - a))[None], float(finite("margin", margin)), [a, b]) is None

    def remark(self, contact: Contact, posture: Array | None = None) -> str:
        """What a refusal adds to a contact: its depth, given the `posture`, and that of the start if it was allowed."""
        remarks = []
        if posture is not None and (touch := self._touch_at(posture)) and not touch.own:
            depth = measure(self._plain, self._piece(touch.part), self._original(touch.other), posture).depth
            remarks += [f"{1000 * depth:.1f} mm deep"] if depth < np.inf else []
        for overlap in self._overlaps.values():
            if (self._arm.names[overlap.part], self._obstacles.names[overlap.obstacle]) == contact[:2]:
                remarks += [f"it starts {1000 * overlap.depth:.1f} mm deep, and may leave but not go deeper or return"]
                break
        return f" ({'; '.join(remarks)})" if remarks else ""

    def clearances(
        self, postures: Array, reach: float, doubts: Array | None = None, own_reach: float | None = None
    ) -> tuple[Array, Array]:
        """For m postures, smooth signed distances (m, rows) and their gradients (m, rows, joints); inf beyond reach.

        With `doubts`, (m, 2, joints), they are the least for joints that are off by up to the first, and by noise
        whose reach is the second. The gradients then go on with the slopes in the first.

        The rows against the rest of the arm may have a reach of their own.
        """
        postures = finite("postures", postures, -1, len(self.robot.joint_names))
        rows = clearances(self._space, postures, float(reach), 2 * len(self.robot.kinematics.drives), doubts, own_reach)
        if self._overlaps:
            shifted = excused(self._space, self._overlaps, self._arm.core_of)
            ease_clearances(shifted, self._start, postures, doubts, float(reach), *rows)
        return rows

    def between(self, ends: Array) -> Space:
        """What a search needs for motions between some postures. Its paths must still be proved by `first_contact`."""
        space = self._with_cores(self._with_padding(ends), ends)
        if not self._overlaps:
            return space
        lasting = self._lasting(ends)
        space = excused(space, lasting, self._arm.core_of)
        for index, overlap in lasting.items():  # a copy may have been shifted onto an end that is free
            space.ignored[overlap.part, index] = any(is_near(space, overlap.part, index, end, 0.0) for end in ends)
        return space

    def _use(self, plain: Space, overlaps: Sequence[Overlap] = (), start: Array = _NOWHERE) -> None:
        """`plain` has the obstacles alone. The other spaces have a shifted copy of one for each overlap at `start`."""
        self._plain, self._start = plain, start
        self._overlaps = dict(enumerate(overlaps, len(self._obstacles.names)))  # by the index of the copy
        self._space = with_copies(plain, self._obstacles.boxes, overlaps) if overlaps else plain
        self._resting = self._at_rest(self._space)
        self._touching: dict[frozenset[str], World] = {}
        self._without: dict[frozenset[int], World] = {}
        self._reliefs: dict[bytes, Records] = {}

    def _changed(self, plain: Space, overlaps: Sequence[Overlap], start: Array) -> "World":
        world = copy.copy(self)
        world._use(plain, overlaps, start)
        return world

    def _touch_at(self, posture: Array) -> Touch | None:
        space, cores = self._resting, self._arm.core_of
        for index, overlap in self._overlaps.items():
            if is_near(space, cores.get(overlap.part, overlap.part), overlap.obstacle, posture, 0.0):
                space = excused(space, {index: overlap}, cores)
        return touch_at(space, posture)

    def _first_touch(self, curves: Array, margin: float, ends: Sequence[Array]) -> Touch | None:
        joints, cores, space = len(self.robot.joint_names), self._arm.core_of, self._with_padding(ends)
        start, end = ends[0][:joints], ends[-1][:joints]
        if not (lasting := self._lasting([start])):
            return first_touch(self._with_cores(space, [start, end]), curves, margin)
        space = self._with_cores(space, [start])
        for part, obstacle, *_ in lasting.values():
            if part in cores:  # once it has left, it is only at the end that it may rest there again
                space.ignored[[part, cores[part]], obstacle] = False, True
        return first_touch_leaving(self._with_cores(space, [end]), lasting, cores, curves, margin)

    def _with_padding(self, ends: Sequence[Array] | Array) -> Space:
        """The space for sweeps between some ends. An overlap's copy needs no room, as the part begins right at it."""
        joints = len(self.robot.joint_names)
        if not self.padding and not (len(ends) and len(ends[0]) > joints and np.any(np.array(ends)[:, joints:])):
            return self._space
        copies = unpadded([overlap.part for overlap in self._overlaps.values()], list(self._overlaps))
        reliefs = np.concatenate([copies, *map(self._reliefs_at, ends)])
        return self._space._replace(padding=paddings(self._arm, self.padding), reliefs=reliefs)

    def _reliefs_at(self, end: Array) -> Records:
        if (reliefs := self._reliefs.get(end.tobytes())) is None:
            space = self._plain._replace(padding=paddings(self._arm, self.padding))
            reliefs = reliefs_at(space, self._arm, self._obstacles.names, end)
            if len(self._reliefs) < _KEPT_ENDS:
                self._reliefs[end.tobytes()] = reliefs
        return reliefs

    def _lasting(self, postures: Iterable[Array]) -> dict[int, Overlap]:
        """The overlaps that have not been left at one of some postures."""
        return {
            index: overlap
            for index, overlap in self._overlaps.items()
            if any(is_near(self._plain, overlap.part, overlap.obstacle, posture, PARTED) for posture in postures)
        }

    def _at_rest(self, space: Space) -> Space:
        """At a single posture, it is the cores of held objects that must be free."""
        arm = self._arm
        if not arm.held:
            return space
        ignored = space.ignored.copy()
        ignored[arm.held], ignored[arm.cores] = True, space.ignored[arm.held]
        return space._replace(ignored=ignored)

    def _with_cores(self, space: Space, ends: Iterable[Array]) -> Space:
        """The space in which a held piece's core stands in for it against what it rests on at one of `ends`."""
        arm = self._arm
        if not arm.held:
            return space
        space = space._replace(ignored=space.ignored.copy())
        held = np.isin(space.checks["part"], arm.held) & (space.checks["other"] == OBSTACLES)
        unpadded_held = space._replace(checks=space.checks[held], padding=self._plain.padding)
        for posture in ends:
            while touch := touch_at(unpadded_held, posture, SKIN):
                space.ignored[[touch.part, arm.core_of[touch.part]], touch.other] = True, False
        return space

    def _tool_parts(self) -> NDArray[np.bool_]:
        bodies = [[self.robot.links[tip].body] for tip in self.robot.tips]
        return (self._plain.arm.parts["body"] == bodies).any(axis=0)

    def _named(self, names: Container[str]) -> NDArray[np.bool_]:
        return np.array([name in names for name in self._obstacles.names], bool)

    def _piece(self, part: int) -> int:
        """The part itself, or the held piece whose core it is."""
        return part - len(self._arm.held) if part in self._arm.cores else part

    def _original(self, obstacle: int) -> int:
        """The obstacle itself, or the one that it is a copy of."""
        return self._overlaps[obstacle].obstacle if obstacle in self._overlaps else obstacle

    def _posture(self, posture: ArrayLike) -> Array:
        return finite("the posture", posture, len(self.robot.joint_names))

    def _name(self, touch: Touch, time: float) -> Contact:
        other = self._arm.names[touch.other] if touch.own else self._obstacles.names[self._original(touch.other)]
        return Contact(self._arm.names[touch.part], other, float(time))


def _first_bodies(robot: Robot) -> list[int]:
    return [body for body, parent in enumerate(robot.kinematics.parents[:-1].tolist(), 1) if parent == 0]


def _driving_bodies(robot: Robot) -> list[int]:
    """The bases that drive on the floor: a level planar joint moves them, and no other."""
    bodies = []
    for names in robot.description.planar.values():
        turn = next(joint for joint in robot.description.joints.values() if joint.name == names[-1])
        normal = robot.pose(robot.home, turn.child)[:3, :3] @ turn.axis
        movers = {robot.joint_names[index] for index in robot.joints_to(turn.child)}
        if abs(normal[2]) > _PARALLEL and movers <= set(names):
            bodies.append(robot.links[turn.child].body)
    return bodies


def _underfoot(robot: Robot, body: int, space: Space, boxes: Records) -> list[int]:
    """The obstacles that an arm stands on, if its first body only spins above them and can never get clear."""
    joint = robot.kinematics.offsets[body - 1]
    if robot.kinematics.drives["slide"][body - 1]:
        return []
    up = robot.links[robot.description.mounted or robot.root].offset[:3, 2]  # away from the wall or ceiling it is on
    if abs(joint[:, 2] @ up) < _PARALLEL:
        return []
    base = next(robot.parents[link] for link, mount in robot.links.items() if mount.body == body)
    centers = np.stack([boxes[axis] for axis in "xyz"], axis=1)
    halves = np.stack([boxes[f"half_{axis}"] for axis in "xyz"], axis=1)
    off_axis = (centers - joint[:, 3]) @ (np.eye(3) - np.outer(up, up))
    under = (np.abs(off_axis) <= halves).all(axis=1)
    under &= centers @ up + halves @ np.abs(up) < robot.links[base].offset[:3, 3] @ up + _STAND

    def always_near(obstacle: int) -> bool:
        checks = space.checks[(space.checks["body"] == body) & (space.checks["other"] == OBSTACLES)]
        pair = space._replace(checks=checks, boxes=boxes[obstacle : obstacle + 1])
        return all(touch_at(pair, np.full(len(robot.joint_names), angle), _STAND) for angle in np.arange(8) * 0.8)

    return [obstacle for obstacle in np.flatnonzero(under).tolist() if always_near(obstacle)]
