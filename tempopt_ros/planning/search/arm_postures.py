"""Postures of a robot with several arms: for several poses at once, and with an idle arm out of the way."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.projection import projected_on_poses
from tempopt_ros.planning.search.inverse_kinematics import postures
from tempopt_ros.problem import LinkPose
from tempopt_ros.robot.limits import Limits

MOST_COMBINATIONS = 64  # of the arms' postures in one batch; two six-joint arms have no more
MOST_LEADS = 8  # postures of each pose that set the joints which it shares, for the other poses to fit in with
MAKING_WAY = 4  # postures of a batch for which the idle joints look for room
WAY_SPREADS = np.repeat([0.1, 0.2, 0.4, 0.8, 1.6], 12)  # rad or m that they stray in each try: the least comes first


class Combinations:
    """Each arm is searched alone, and its free postures are combined with those that the others have had so far."""

    def __init__(self, poses: Sequence[LinkPose], world: World, origin: Array, limits: Limits) -> None:
        self._world = world
        self._origin = np.clip(origin, limits.lower, limits.upper)
        self._limits = limits
        self._arms = _sharing_joints(poses, limits)
        self._free: list[list[Array]] = [[] for _ in self._arms]

    def batch(self, aims: Sequence[LinkPose], tries: int, attempt: int) -> Array:
        """`aims` are the poses as this search is to meet them."""
        most = round(MOST_COMBINATIONS ** (1 / len(self._arms)))
        choices = []
        for (members, joints), free in zip(self._arms, self._free, strict=True):
            found = _meeting([aims[index] for index in members], self._origin, self._limits, tries, attempt)
            alone = self._world.without({joint for _, others in self._arms for joint in others} - set(joints))
            free[:0] = [posture for posture in found if not alone.contact(posture)]
            choices.append(free[:most] or found[:1])  # one that is blocked lets the refusal say by what
        combined = np.tile(self._origin, (math.prod(map(len, choices)), 1))
        for posture, parts in zip(combined, product(*choices), strict=True):
            for (_, joints), part in zip(self._arms, parts, strict=True):
                posture[joints] = part[joints]
        return combined


def _free_joints(pose: LinkPose, limits: Limits) -> list[int]:
    return [joint for joint in pose.joints if limits.lower[joint] < limits.upper[joint]]


def _sharing_joints(poses: Sequence[LinkPose], limits: Limits) -> list[tuple[list[int], list[int]]]:
    """Sets of poses that share no free joint with another set: their places, and their joints."""
    sets: list[tuple[list[int], list[int]]] = []
    for index, pose in enumerate(poses):
        members, joints = [index], set(_free_joints(pose, limits))
        for other in [each for each in sets if joints.intersection(each[1])]:
            sets.remove(other)
            members += other[0]
            joints.update(other[1])
        sets.append((members, sorted(joints)))
    return sets


def _meeting(poses: Sequence[LinkPose], origin: Array, limits: Limits, tries: int, attempt: int) -> Array:
    """Postures for poses that share joints. Those of each alone that nearly agree there are made to agree."""
    alone = [postures(robot, target, origin, limits, tries, attempt) for robot, target in poses]
    if len(poses) == 1 or not all(map(len, alone)):
        return min(alone, key=len)
    seeds = []
    for lead, own in zip(poses, alone, strict=True):
        seed, settled = own[:MOST_LEADS].copy(), set(lead.joints)
        for pose, found in zip(poses, alone, strict=True):
            shared = [joint for joint in pose.joints if joint in settled]
            further = [joint for joint in pose.joints if joint not in settled]
            gaps = np.abs(seed[:, None, shared] - found[:, shared]).sum(axis=2)
            seed[:, further] = found[gaps.argmin(axis=1)][:, further]
            settled.update(further)
        seeds.append(seed)
    aims = [(robot.kinematics, [target]) for robot, target in poses]
    moved, misses = projected_on_poses((), np.vstack(seeds), limits, aims)
    return moved[~misses]


def making_way(found: Array, idle: Sequence[int], world: World, limits: Limits, attempt: int) -> Array:
    """The postures, in which idle joints that are in the way have moved about as little as frees them."""
    random = np.random.default_rng(attempt)
    alone = world.without(idle)
    found = found.copy()
    blocked = [posture for posture in found if world.contact(posture) and not alone.contact(posture)]
    for posture in blocked[:MAKING_WAY]:
        trials = np.tile(posture, (len(WAY_SPREADS), 1))
        trials[:, idle] += WAY_SPREADS[:, None] * random.uniform(-1, 1, (len(WAY_SPREADS), len(idle)))
        trials = np.clip(trials, limits.lower, limits.upper)
        posture[:] = next((trial for trial in trials if not world.contact(trial)), posture)
    return found
