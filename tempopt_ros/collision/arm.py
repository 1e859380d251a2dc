"""The collision model of the arm with what it holds."""

import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tempopt_ros import clock
from tempopt_ros.collision.inertia import load_of
from tempopt_ros.collision.pairs import self_checks
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.collision.solids import core_tree, held_tree, link_tree
from tempopt_ros.collision.space import CHECK, OBSTACLES, Space, alone
from tempopt_ros.collision.trees import Forest, Records, Tree, plant
from tempopt_ros.robot.robot import Robot

SKIN = 0.00025  # m by which a held object may press into what it rests on
_KEPT_FORESTS = 4


class Attachment(NamedTuple):
    shape: Shape  # placed in the link's frame
    link: str
    touch: frozenset[str]  # the links and objects that it is not checked against


class LinkModel(NamedTuple):
    trees: list[Tree]  # of each of a robot's solids
    checks: Records  # between them
    forests: dict[tuple[int, ...], tuple[Forest, Sequence[Tree]]]  # the latest, with and by the trees added to those

    def planted_with(self, added: Sequence[Tree]) -> Forest:
        """Copying the links' meshes takes milliseconds, and a task tries each object in many grasps."""
        key = tuple(map(id, added))
        entry = self.forests.pop(key, None) or (plant([*self.trees, *added]), added)
        self.forests[key] = entry
        for old in list(self.forests)[:-_KEPT_FORESTS]:
            self.forests.pop(old, None)
        return entry[0]


_MODELS: WeakKeyDictionary[Robot, LinkModel] = WeakKeyDictionary()
_MODELS_LOCK = threading.Lock()


def link_model(robot: Robot) -> LinkModel:
    """Making it counts against no timeout."""
    with _MODELS_LOCK:
        if robot not in _MODELS:
            with clock.paused():
                trees = [link_tree(solid.geometry) for solid in robot.solids]
                _MODELS[robot] = LinkModel(trees, self_checks(robot, plant(trees)), {})
        return _MODELS[robot]


class Arm:
    """The parts are the robot's solids, each piece of each held object, and then the cores of those pieces.

    A core is a piece without its skin. It stands in for the piece against an obstacle that the piece rests on.
    """

    def __init__(self, robot: Robot, attached: Mapping[str, Attachment]) -> None:
        self.attached = dict(attached)
        model = link_model(robot)
        pieces = [(name, held.link, piece) for name, held in attached.items() for piece in held.shape.pieces()]
        self.names = [solid.link for solid in robot.solids] + 2 * [name for name, _, _ in pieces]
        self.held = range(len(model.trees), len(model.trees) + len(pieces))
        self.cores = range(self.held.stop, len(self.names))
        self.core_of = dict(zip(self.held, self.cores, strict=True))
        self._mounts = [(solid.link, solid.placement) for solid in robot.solids]
        self._mounts += 2 * [(link, piece.pose) for _, link, piece in pieces]
        trees = [*(held_tree(piece) for *_, piece in pieces), *(core_tree(piece, SKIN) for *_, piece in pieces)]
        self._forest = model.planted_with(trees)
        self.loads = tuple(load for held in attached.values() if (load := load_of(held.shape, held.link)).mass)

        moving, bodies = (
            len(robot.kinematics.drives),
            np.array([robot.links[link].body for link, _ in self._mounts], int),
        )
        checks: list[tuple] = [
            (part, OBSTACLES, -(part in self.cores), 0.0, 1.0, 0, 0) for part in np.flatnonzero(bodies)
        ]
        for part in self.held:
            for other in range(part):
                if bodies[part] != bodies[other] and not (self._allows(part, other) or self._allows(other, part)):
                    checks.append((*sorted((part, other), key=lambda each: -bodies[each]), 0, 0.0, 1.0, 0, 0))
        table = np.concatenate([np.array(checks, CHECK), model.checks])
        own, listed = table["other"] != OBSTACLES, table["row"] >= 0
        table["row"][listed] = (bodies[table["part"]] - 1 + moving * own)[listed]
        self._checks = table[np.lexsort((bodies[table["other"]] * own, -table["row"]))]

    def space(self, robot: Robot) -> Space:
        """The arm alone, with the joints outside its chain where `robot` has them."""
        return alone(robot, self._forest, self._mounts, self._checks)

    def _allows(self, part: int, other: int) -> bool:
        return part in self.held and self.names[other] in self.attached[self.names[part]].touch
