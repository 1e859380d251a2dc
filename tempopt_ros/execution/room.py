"""The room that is left for other planners' arms, and when less than `cell_padding` has to do."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.other_robots import OtherRobot
from tempopt_ros.collision.scene import Scene
from tempopt_ros.planning.planner import Planner

SHARES = 0.75, 0.5, 0.25, 0.1, 0.0  # of its room, which are tried in turn for an arm that stands too near


def with_less_room(planner: Planner, shares: Mapping[str, float]) -> Planner:
    """A planner whose scene has a share of the room for each of some arms."""
    lenient = planner.with_tracking(planner.options.tracking)
    lenient.scene = planner.scene.fork()
    for name, other in lenient.scene.moving.items():
        if name in shares and isinstance(other, OtherRobot) and other.uncertainty:
            room = replace(other.uncertainty, radius=shares[name] * other.uncertainty.radius)
            lenient.scene.add_robot(name, other.robot, other.trajectory, attached=other.attached, uncertainty=room)
    return lenient


def rests(scene: Scene, name: str) -> bool:
    other = scene.moving.get(name)
    return isinstance(other, OtherRobot) and not np.ptp(other.trajectory.positions, axis=0).any()


def room_at(planner: Planner, neighbours: Collection[str], posture: Array, time: float) -> dict[str, float]:
    """The share of its room that each resting neighbour has, if the posture is within that.

    The room is for an arm's lag and lateness, and one that rests has neither. Else two that halt so could never part.
    """
    shares: dict[str, float] = {}
    while neighbours:
        traffic = (with_less_room(planner, shares) if shares else planner).scene.world(planner.options.floor).traffic
        contact = traffic and traffic.contact(posture, time)
        if not (contact and (name := contact[1]) in neighbours and rests(planner.scene, name) and shares.get(name, 1)):
            break
        shares[name] = next(share for share in SHARES if share < shares.get(name, 1))
    return shares
