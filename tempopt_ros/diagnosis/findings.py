"""Everything about a robot that would stop its first plan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.pairs import random_postures
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.world import Contact, World
from tempopt_ros.diagnosis.motors import WeakMotor, weak_motors
from tempopt_ros.diagnosis.pairs import Pair, survey
from tempopt_ros.robot.robot import Robot

_HOME_MARGIN = 0.005  # m by which a new home is free, if any posture is
_HOME_DECIMALS = 3


@dataclass(frozen=True)
class Findings:
    pairs: list[Pair]
    motors: list[WeakMotor]
    home_contact: Contact | None  # that remains when each pair that may be disabled is
    free_home: Array | None  # a posture without contact, if home has one

    def problems(self) -> Iterator[str]:
        for pair in self.pairs:
            if pair.is_problem:
                remedy = "--write-srdf disables this" if pair.reason else "this stays checked"
                yield f"{' and '.join(pair.links)} {pair.evidence} ({remedy})"
        if (contact := self.home_contact) and contact.other == "floor":
            yield f"at home, {contact.link} touches the floor, which the node puts at the base unless you set floor"
        if contact and self.free_home is None:
            yield "no posture was found that is free of contact; check the collision shapes and the floor"
        elif self.free_home is not None:
            posture = ", ".join(f"{position:g}" for position in self.free_home)
            yield f"no plan can start at home; [{posture}] is free, and --write-srdf makes it the home if none is named"
        for motor in self.motors:
            remedy = "give the real max_effort in a limit file, or let --write-limits switch the limit off"
            yield f"{motor.joint} {motor.evidence}; {remedy}"


def examine(robot: Robot) -> Findings:
    postures = random_postures(robot)
    pairs, motors = survey(robot, postures), weak_motors(robot, postures)
    if any(pair.is_problem and pair.reason for pair in pairs):
        disabled = frozenset(frozenset(pair.links) for pair in pairs if pair.reason)
        robot = replace(robot, disabled_pairs=disabled.union(robot.disabled_pairs or ()))
    # The node assumes this floor. A robot that has been placed is in a cell that says where its own is.
    world = Scene(robot).world(None if robot.description.mounted else robot.base_height)
    if not (contact := world.leaving(robot.home).contact(robot.home)):
        return Findings(pairs, motors, None, None)
    return Findings(pairs, motors, contact, _free_home(robot, world, postures))


def _free_home(robot: Robot, world: World, postures: Array) -> Array | None:
    """The nearest that is free, with each joint back at home that can be, so that a mobile base stays where it is."""
    postures = np.clip(postures.round(_HOME_DECIMALS), robot.limits.lower, robot.limits.upper)
    distances = np.linalg.norm((postures - robot.home) / np.ptp(postures, axis=0).clip(min=1e-9), axis=1)
    for margin, posture in product((_HOME_MARGIN, 0.0), postures[distances.argsort()]):
        if world.is_clear(posture, posture, margin):
            for is_joint in np.eye(len(posture), dtype=bool):
                nearer = np.where(is_joint, robot.home, posture)
                posture = nearer if world.is_clear(nearer, nearer, margin) else posture
            return posture
    return None
