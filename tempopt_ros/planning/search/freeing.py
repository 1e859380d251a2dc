"""Postures for a pose that are moved out of contact, by the goal's tolerances and the arm's spare joints.

Inverse kinematics aims at the middle of a tolerance and knows no obstacle, so it seldom finds a small free part.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.projection import projected_on_poses, smooth_rules
from tempopt_ros.constraints.rule import PostureRule, Rule
from tempopt_ros.model.trajectory import State
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.inverse_kinematics import spare_joints
from tempopt_ros.planning.search.postures import search_target
from tempopt_ros.robot.pose_error import PoseTarget

PLAIN_BATCHES = 2  # that are left as they are for an exact pose, as one of their postures is mostly free
FREED_BATCHES = 8  # later ones add little
QUICKEST = 4  # postures of a batch that are moved
TRIES = 16  # more round those, as the nearest way out may be the wrong one
SCATTER = 0.04  # rad or m by which they differ, and by as much more in each batch
ROOM = 0.01  # m from the nearest obstacle, at which a posture uses none of its clearance


class _Clear(PostureRule):
    def __init__(self, world: World) -> None:
        self._world = world

    def rows(self, postures: Array) -> tuple[Array, Array]:
        distances, gradients = self._world.clearances(postures, ROOM)
        return 1 - np.minimum(distances, ROOM) / ROOM, -gradients / ROOM

    def usage(self, states: State) -> Array:
        return self.rows(states.position)[0]


def out_of_contact(
    batches: Iterable[Array], leg: Leg, rules: Sequence[Rule], travel: float, effort: int = 0
) -> Iterator[Array]:
    """Batches of postures for a leg's pose, with more if the quickest touches something. They are within `travel`."""
    segment, target = leg.segment, cast(PoseTarget, leg.target)
    has_tolerance = target.position_tolerance or target.orientation_tolerance
    has_freedom = (has_tolerance or spare_joints(leg.limits, target.mode) > 0) and segment.fixed is None
    first = 0 if has_tolerance or effort else PLAIN_BATCHES
    for number, batch in enumerate(batches):
        if has_freedom and 0 <= number - first < FREED_BATCHES and len(batch) and segment.world.contact(batch[0]):
            random = np.random.default_rng([effort, number])
            scatter = random.normal(0.0, SCATTER * (1 + number - first), (TRIES, batch.shape[1]))
            seeds = np.vstack([batch[:QUICKEST], leg.posture, np.resize(batch[:QUICKEST], scatter.shape) + scatter])
            batch = np.vstack([batch, _freed(seeds, leg, rules, travel)])
        yield batch


def _freed(seeds: Array, leg: Leg, rules: Sequence[Rule], travel: float) -> Array:
    """Each seed is moved onto the pose twice: out of contact, and as it is, since the spheres may mislead."""
    lower, upper = np.clip([leg.posture - travel, leg.posture + travel], leg.limits.lower, leg.limits.upper)
    limits, seeds = replace(leg.limits, lower=lower, upper=upper), seeds.clip(lower, upper)
    aims = [(robot.kinematics, [search_target(target, ())]) for robot, target in leg.segment.poses]
    clear = [_Clear(leg.segment.world), *smooth_rules(rules)]
    moved = [projected_on_poses(kept, seeds, limits, aims) for kept in (clear, [])]
    return np.vstack([found[~misses] for found, misses in moved])
