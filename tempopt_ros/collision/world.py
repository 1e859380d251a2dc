"""A scene at one moment, and the questions that planning asks of it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.collision.arm import SKIN, Arm
from tempopt_ros.collision.queries import Touch, clearances, first_touch, touch_at
from tempopt_ros.collision.shapes import Plane, Shape
from tempopt_ros.collision.solids import obstacle_tree
from tempopt_ros.collision.space import OBSTACLES, Space
from tempopt_ros.collision.trees import Forest, Records, Tree, grow, placed, plant
from tempopt_ros.errors import finite
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.robot import Robot

FLOOR = "floor"
_STAND = 0.007  # m by which what the arm stands on may be above its base's origin, or clear of its first link
_FLOOR_PLANE = Plane()
_LINE = np.linspace(0.0, 1.0, 6)[:, None]


class Contact(NamedTuple):
    link: str  # or an attached object
    other: str  # a link, an object or "floor"
    time: float = 0.0


class Obstacles:
    """The objects of a scene and its floor, as one forest."""

    def __init__(self, objects: Mapping[str, Shape], floor: float | None, earlier: "Obstacles | None") -> None:
        pieces = [(name, piece) for name, shape in objects.items() for piece in shape.pieces()]
        if floor is not None:
            pieces.append((FLOOR, _FLOOR_PLANE.moved((0.0, 0.0, floor))))
        self.names = [name for name, _ in pieces]
        prepared = [obstacle_tree(piece) for _, piece in pieces]
        self._trees: list[Tree] = [tree for tree, _ in prepared]
        if earlier is not None and list(map(id, earlier._trees)) == list(map(id, self._trees)):
            self._planted: Forest = earlier._planted  # they have only moved, so no large tree is copied
        else:
            self._planted = plant(self._trees)
        self.forest, self.boxes = placed(self._planted, [pose for _, pose in prepared])
        self.tree = grow(self.boxes.copy())


class World:
    """Made by `Scene.world`. It never changes, so threads can share it.

    Clearances have two rows for each of the n moving bodies: first n against the obstacles and the floor, then n
    against the rest of the arm.
    """

    def __init__(self, robot: Robot, arm: Arm, bare: Space, obstacles: Obstacles) -> None:
        self.robot, self.loads = robot, arm.loads
        self._arm, self._obstacles = arm, obstacles
        ignored = np.zeros((len(arm.names), len(obstacles.names)), bool)
        self._space = self._resting = bare._replace(obstacles=obstacles.forest, boxes=obstacles.tree, ignored=ignored)
        for body in _first_bodies(robot):
            for obstacle in _underfoot(robot, body, self._space, obstacles.boxes):
                ignored[bare.arm.parts["body"] == body, obstacle] = True
        for part in arm.held:
            ignored[part] |= np.array([name in arm.attached[arm.names[part]].touch for name in obstacles.names], bool)
        if arm.held:  # at a single posture, it is their cores that must be free
            resting = ignored.copy()
            resting[arm.held], resting[arm.cores], ignored[arm.cores] = True, ignored[arm.held], True
            self._resting = self._space._replace(ignored=resting)

    @property
    def has_obstacles(self) -> bool:
        return bool(self._obstacles.names)

    def contact(self, posture: ArrayLike) -> Contact | None:
        """What touches at a posture, on the true geometry. A held object may rest on an obstacle."""
        touch = touch_at(self._resting, self._posture(posture))
        return touch and self._name(touch, 0.0)

    def first_contact(self, trajectory: Trajectory) -> Contact | None:
        """The earliest contact on the whole curve. None is a proof that there is none."""
        curves = finite("the trajectory", trajectory.control_points, -1, 6, len(self.robot.joint_names))
        if not len(curves):
            return self.contact(trajectory.positions[0])
        touch = first_touch(self.between([curves[0, 0], curves[-1, -1]]), curves)
        return touch and self._name(touch, np.interp(touch.progress, np.arange(len(curves) + 1), trajectory.times))

    def is_clear(self, start: ArrayLike, end: ArrayLike, margin: float = 0.0) -> bool:
        """Whether the straight line between two postures is proved free, by about `margin` if one is given."""
        a, b = self._posture(start), self._posture(end)
        return first_touch(self.between([a, b]), (a + _LINE * (b - a))[None], float(finite("margin", margin))) is None

    def clearances(self, postures: Array, reach: float) -> tuple[Array, Array]:
        """For m postures, smooth signed distances (m, rows) and their gradients (m, rows, joints); inf beyond reach."""
        postures = finite("postures", postures, -1, len(self.robot.joint_names))
        return clearances(self._space, postures, float(reach), 2 * postures.shape[1])

    def between(self, ends: Iterable[Array]) -> Space:
        """What compiled queries need for motions between some postures, at which held objects may rest."""
        arm, space = self._arm, self._space
        if not arm.held:
            return space
        space = space._replace(ignored=space.ignored.copy())
        held = np.isin(space.checks["part"], arm.held) & (space.checks["other"] == OBSTACLES)
        for posture in ends:
            while touch := touch_at(space._replace(checks=space.checks[held]), posture, SKIN):
                space.ignored[[touch.part, touch.part + len(arm.held)], touch.other] = True, False
        return space

    def _posture(self, posture: ArrayLike) -> Array:
        return finite("the posture", posture, len(self.robot.joint_names))

    def _name(self, touch: Touch, time: float) -> Contact:
        others = self._arm.names if touch.own else self._obstacles.names
        return Contact(self._arm.names[touch.part], others[touch.other], float(time))


def _first_bodies(robot: Robot) -> list[int]:
    return [body for body, parent in enumerate(robot.kinematics.parents[:-1].tolist(), 1) if parent == 0]


def _underfoot(robot: Robot, body: int, space: Space, boxes: Records) -> list[int]:
    """The obstacles that an arm stands on, if its first body only spins above them and can never get clear."""
    joint = robot.kinematics.offsets[body - 1]
    if robot.kinematics.sliding[body - 1] or abs(joint[2, 2]) < 1 - 1e-9:
        return []
    base = next(robot.parents[link] for link, mount in robot.links.items() if mount.body == body)
    under = (np.abs(boxes["x"] - joint[0, 3]) < boxes["half_x"]) & (np.abs(boxes["y"] - joint[1, 3]) < boxes["half_y"])
    under &= boxes["z"] + boxes["half_z"] < robot.links[base].offset[2, 3] + _STAND

    def always_near(obstacle: int) -> bool:
        checks = space.checks[(space.checks["body"] == body) & (space.checks["other"] == OBSTACLES)]
        pair = space._replace(checks=checks, boxes=boxes[obstacle : obstacle + 1])
        return all(touch_at(pair, np.full(len(robot.joint_names), angle), _STAND) for angle in np.arange(8) * 0.8)

    return [obstacle for obstacle in np.flatnonzero(under).tolist() if always_near(obstacle)]
