"""A search for a way along a tool path, where following it exactly ends at an obstacle, a limit or a singularity.

It grows a tree of postures that keep the tool on the path. Each branch first drifts in what the path leaves free: the
joints' self-motion, and the tool's tolerances. It then follows the path for as long as it can.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.pose import PoseErrors, turned
from tempopt_ros.constraints.rule import Rule, at_rest
from tempopt_ros.model.trajectory import polyline
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.inverse_kinematics import spare_joints
from tempopt_ros.planning.search.tracing import Gait, Poses, Tracer, Walk

# Near a singularity this leaves the tool a little off its path, where exact postures would swing round.
DAMPED = Gait(jump=0.1, least_pace=2.0**-9, damping=1e-3)
SWINGING = DAMPED._replace(least_pace=2.0**-12, damping=0.0)  # and this keeps it on, however far they swing
STIFFNESS, MOST_DAMPING = 4.0, 0.04  # times its square, the damping that uses a tolerance of the orientation up
PRECISE_LEVER = 0.05  # share of the usual one, with which an arm of too few joints puts the position first
SINGULAR_BRANCHES = 16  # that are grown at most for an arm with no freedom but that at a singularity
DRIFTS = 0.02, 0.25  # the least and the most rad in a step, of which only the free share is had
DRIFT_STEPS = 24  # at most
DRIFT_PACES = 0.02, 2.0  # the least and the most places for each of them
BACKTRACKS = 0.02, 2.0  # the least and the most share of the way so far, from which a branch is sought
PLACE_WEIGHT = 0.1  # rad that count as much as one place, in finding the nearest posture
NARROW_SHARE = 0.3  # of the branches, which keep to the narrow rooms
PLAY_SHARE = 0.85  # of a tolerance, by which a branch may aim beside the path
RAMPS = 1.0, 10.0  # the fewest and the most places in which it gets there


class Course(NamedTuple):
    """A tool path with what it leaves free. Distances and angles come in pairs."""

    poses: Poses  # with narrow rooms
    rooms: Array  # (places, 2): the widest
    play: Array  # (2, 2): how far the tool may aim beside the path, on the way and at its end
    rules: Sequence[Rule]  # that each posture must keep


def until_contact(world: World, walk: Walk) -> Walk:
    if len(walk.places) == 1 or not (contact := world.first_contact(polyline(world.robot.joint_names, walk.postures))):
        return walk
    place = np.interp(contact.time, np.arange(len(walk.places)), walk.places)
    return walk.first(max(math.ceil(contact.time), 1))._replace(contact=contact._replace(time=float(place)))


class TracingTree:
    def __init__(self, leg: Leg, course: Course) -> None:
        origin = leg.posture
        self._leg = leg
        self._course = course
        self._spare = spare_joints(leg.limits, course.poses.mode)
        self._tracer = tracer = Tracer(leg.segment.robot.kinematics, leg.limits, origin)
        if self._spare < 0:
            tracer.solver = tracer.solver._replace(lever=PRECISE_LEVER * tracer.solver.lever)
        self.branches = 0  # random ones that have been grown
        self.furthest = Walk(np.full(1, -np.inf), origin[None])
        self._random = np.random.default_rng(0)
        self._places = np.zeros(1)
        self._postures = origin[None]
        self._offsets = np.zeros((1, 6))  # of each posture's aim from the path
        self._parents = np.full(1, -1)

    def walks(self, branches: int, budget: Budget) -> Iterator[Walk]:
        """From the origin to the end of each new branch. The first few have no drift, and the others are random."""
        poses = self._course.poses
        gaits = [(poses.rooms, DAMPED), (self._course.rooms, DAMPED), (poses.rooms, SWINGING)]
        if (damping := STIFFNESS * self._course.play[0, 1] ** 2) > DAMPED.damping:
            gaits.insert(1, (self._course.rooms, DAMPED._replace(damping=min(damping, MOST_DAMPING))))
        for rooms, gait in gaits:
            yield self._branch(0, poses._replace(rooms=rooms), np.zeros((len(rooms), 6)), gait, None)
        if self._spare <= 0 and not self._course.play.any():
            branches = min(branches, SINGULAR_BRANCHES)
        while self.branches < branches:
            budget.check(f"searching for a way along the path to {self._leg.segment.name}")
            self.branches += 1
            yield self._random_branch()

    def free_part(self, walk: Walk) -> Walk:
        """Of a walk whose first posture is known to be free."""
        states = at_rest(walk.postures)
        for rule in self._course.rules:
            if (is_broken := rule.usage(states)[1 : len(walk.places)].max(axis=1) > 1).any():
                count = 1 + int(is_broken.argmax())
                breach = rule.describe("the motion", at_rest(walk.postures[count, None])) if rule.on_posture else ""
                walk = walk.first(count)._replace(breach=breach)
        return until_contact(self._leg.segment.world, walk)

    def last_met(self) -> float:
        """The last place on the furthest way at which the tool is as near its pose as it must be at the end."""
        places, postures, *_ = self.furthest
        targets = [self._course.poses.at(place) for place in places]
        errors, _ = PoseErrors(self._tracer.solver.kinematics, targets, np.eye(6)).at(postures)
        is_met = (np.linalg.norm(errors.reshape(-1, 2, 3), axis=2) <= self._course.rooms[-1]).all(axis=1)
        return float(places[is_met].max(initial=0.0))

    def _random_branch(self) -> Walk:
        random, solver, origin = self._random, self._tracer.solver, self._postures[0]
        lure = random.uniform(np.maximum(solver.lower, origin - np.pi), np.minimum(solver.upper, origin + np.pi))
        place = self._places.max() * max(1 - random.random() * self._between(BACKTRACKS), 0.0)
        distances = np.linalg.norm(self._postures - lure, axis=1) + PLACE_WEIGHT * np.abs(self._places - place)
        node = int(distances.argmin())
        way = lure - self._postures[node]
        drift = way * self._between(DRIFTS) / (np.abs(way).max() or 1.0)  # every joint may be held
        gait = DAMPED._replace(drift_steps=int(random.integers(1, DRIFT_STEPS)), drift_pace=self._between(DRIFT_PACES))
        poses, offsets = self._course.poses, self._offsets_from(node)
        if offsets.any():
            rooms = np.minimum(poses.rooms, self._course.rooms - np.linalg.norm(offsets.reshape(-1, 2, 3), axis=2))
            rotations = poses.rotations @ turned(np.eye(3), offsets[:, 3:].copy())
            poses = Poses(poses.positions + offsets[:, :3], rotations, np.maximum(rooms, 0.0), poses.mode)
        elif random.random() > NARROW_SHARE:
            poses = poses._replace(rooms=self._course.rooms)
        return self._branch(node, poses, offsets, gait, drift)

    def _between(self, ends: tuple[float, float]) -> float:
        """Each order of magnitude is as likely."""
        return ends[0] * (ends[1] / ends[0]) ** self._random.random()

    def _offsets_from(self, node: int) -> Array:
        """For each pose: from that of a posture, to a random one or none, and back to what the end allows."""
        count, play, random = len(self._course.rooms), self._course.play, self._random
        if not play.any():
            return np.zeros((count, 6))
        directions = random.normal(size=(2, 3))
        sizes = PLAY_SHARE * np.clip(random.uniform(-0.5, 1.5, (2, 1)), 0, 1)
        aims = play[:, :, None] * sizes * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        on_the_way, at_the_end = aims.reshape(2, 6)
        places = np.arange(count)[:, None]
        begin = min(np.ceil(self._places[node]), count - 2)
        rising = np.clip((places - begin) / self._between(RAMPS), 0, 1)
        falling = np.clip((count - 1 - places) / min(self._between(RAMPS), count - 1 - begin), 0, 1)
        offsets = self._offsets[node] + rising * (on_the_way - self._offsets[node])
        return at_the_end + falling * (offsets - at_the_end)

    def _branch(self, node: int, poses: Poses, offsets: Array, gait: Gait, drift: Array | None) -> Walk:
        walk = self.free_part(self._tracer.walk(poses, self._places[node], self._postures[node], gait, drift))
        places, postures = walk.places[1:], walk.postures[1:]
        parents = np.arange(len(places)) + len(self._places) - 1
        parents[:1] = node
        self._places = np.concatenate([self._places, places])
        self._postures = np.concatenate([self._postures, postures])
        self._offsets = np.concatenate([self._offsets, offsets[np.rint(places).astype(int)]])
        self._parents = np.concatenate([self._parents, parents])
        nodes = [len(self._places) - 1 if len(places) else node]
        while nodes[-1]:
            nodes.append(self._parents[nodes[-1]])
        walk = walk._replace(places=self._places[nodes[::-1]], postures=self._postures[nodes[::-1]])
        if walk.places[-1] > self.furthest.places[-1] + 1:  # else the plainer way tells the cause
            self.furthest = walk
        return walk
