"""The postures that take the tool along a line or an arc."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.line import TUBE_ANGLE, TUBE_SHARE, LineRule
from tempopt_ros.constraints.pose import error_from, turned
from tempopt_ros.constraints.projection import broken, projected_on_targets, smooth_rules
from tempopt_ros.errors import PlanningError
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.dead_ends import SHORT_OF_THE_END, is_unavoidable, path_refusal
from tempopt_ros.planning.search.inverse_kinematics import SLACK, postures, spare_joints
from tempopt_ros.planning.search.postures import LATER_TRIES, aiming, large_motion_refusal, search_target
from tempopt_ros.planning.search.tracing import Gait, Poses, Tracer, Walk
from tempopt_ros.planning.search.tracing_tree import DAMPED, Course, TracingTree, until_contact
from tempopt_ros.robot.pose_error import AXIS, PoseTarget

SPACING, ANGLE_SPACING = 0.01, 0.04  # m and rad between the poses of a line
MAX_POSES = 2000
EXACTLY = Gait(jump=0.15, least_pace=2.0**-5)  # joints swing round quickly near a singularity
LAST_STEP = Gait(DAMPED.jump)  # onto the exact goal, from a way that ends near it
STEERED = EXACTLY._replace(drift_steps=1)
STEERED_DRIFT = 0.08  # rad of self-motion in a step, at most
SELF_MOTION_STEPS = 60  # that a way may add at the line's end, to get to a given posture
AT_THE_END = 0.01  # rad from that posture
TUBE_ROOM = 0.8  # share of the optimiser's tube that a way uses, if that is enough
WIDEST_ROOM, TURN_ROOM = 0.98, 0.9  # and else these shares of the line's tolerance and of the goal's angle
TRAVEL_SHARE = 0.98  # of a small step's allowance that a search uses; the rest is for the last step
OTHER_END = 0.2  # rad or m by which a way must end apart from the earlier ones
SHORT_OF_THE_TURN = 0.01  # rad that a refusal takes off how far the tool turns, so that such a turn can be planned
HOPELESS_BRANCHES = 24  # that are grown at most towards a goal that is out of reach, to see what ends the line


class LineTrace:
    """The ways of one leg. Each is the postures from its origin, which is left out, to its target.

    On none does a joint get further than `travel` from the origin.
    """

    def __init__(self, leg: Leg, travel: float) -> None:
        self._leg = leg
        self._travel = travel
        self._too_far: Array | None = None  # how far each joint gets on a way that was dropped for that
        self._robot = robot = leg.segment.robot
        self._line = line = next(rule for rule in leg.rules if isinstance(rule, LineRule))
        self._goal = cast(PoseTarget, leg.target)
        exact = self._goal._replace(position_tolerance=0.0, orientation_tolerance=0.0)
        # An arm with too few joints to hold the tool's axis would spend all its freedom on trying.
        self._aiming = aiming(leg, leg.rules) if spare_joints(leg.limits, AXIS) >= 0 else ()
        self._target = target = search_target(exact, self._aiming)
        turn = error_from(target, robot.kinematics, leg.posture)[3:]
        self._turn = math.hypot(*turn)
        angle = max(self._turn, line.sweep)
        self._last = math.ceil(min(max(line.length / SPACING, angle / ANGLE_SPACING, 2), MAX_POSES))
        shares = np.arange(self._last + 1) / self._last
        rooms = np.full((len(shares), 2), target[3:])
        rotations = turned(target.rotation, (1 - shares)[:, None] * turn)
        self._poses = Poses(line.positions(shares), rotations, rooms, target.mode)
        self._tracer = Tracer(robot.kinematics, leg.limits, leg.posture)
        self._exact = Walk(np.zeros(1), leg.posture[None])  # as far as the exact way gets
        self._trees: list[TracingTree] = []

    @property
    def branches(self) -> int:
        """That have been grown."""
        return sum(tree.branches for tree in self._trees)

    @property
    def has_got_further(self) -> bool:
        """Whether the search has, than the exact way, and so knows better what ends the line."""
        is_further = self._trees and self._exact.places[-1] + 1 < self._trees[0].furthest.places[-1] < self._last
        return bool(is_further) or self._too_far is not None

    @property
    def has_swung(self) -> bool:
        """Whether the exact way had to slow down for the joints, as it does near a singularity."""
        return bool((self._exact.places % 1).any())

    def exact_way(self) -> Array | None:
        leg, rules = self._leg, smooth_rules(self._leg.rules)
        walk = self._tracer.walk(self._poses, 0, leg.posture, EXACTLY)
        if rules and walk.places[-1] == self._last and broken(rules, way := walk.postures[1:]).any():
            targets = [self._poses.at(place) for place in walk.places[1:]]
            way[:] = projected_on_targets(rules, way, leg.limits, self._robot.kinematics, targets)
        self._exact = walk = until_contact(leg.segment.world, walk)
        return walk.postures[1:] if walk.places[-1] == self._last and self._keeps_near(walk.postures) else None

    def way_to(self, end: Array) -> Array | None:
        """An exact way, whose self-motion leads to that one of the target's postures."""
        way = [self._leg.posture]
        for step in range(self._last + SELF_MOTION_STEPS):
            first = min(step, self._last - 1)
            drift = (end - way[-1]) / (self._last - first)
            drift *= STEERED_DRIFT / max(np.abs(drift).max(), STEERED_DRIFT)
            walk = self._tracer.walk(self._poses.pair(first), 0, way[-1], STEERED, drift)
            if walk.places[-1] < 1:
                return None
            way += list(walk.postures[1:])
            if first + 1 == self._last and np.abs(way[-1] - end).max() < AT_THE_END:
                walk = Walk(np.arange(len(way), dtype=float), np.array([*way[:-1], end]))
                is_free = not until_contact(self._leg.segment.world, walk).contact
                return walk.postures[1:] if is_free and np.abs(walk.postures - way[0]).max() <= self._travel else None
        return None

    def other_ways(self, branches: int, budget: Budget) -> Iterator[Array]:
        """Those that use the arm's freedom and the tolerances, as far as that many branches of a search find them."""
        spare = spare_joints(self._leg.limits, self._poses.mode)
        course, contact = self._course(is_short=spare < 0), self._exact.contact
        is_rigid = spare <= 0 and not self.has_swung
        if contact and not course.play.any() and (is_rigid or is_unavoidable(self._robot, self._line, contact)):
            return
        if self._leg.segment.velocity is not None and not contact and spare >= 0:
            return  # at a limit or a singularity, the arm could not keep up with a moving target
        if not len(postures(self._robot, self._goal, self._leg.posture, self._leg.limits, LATER_TRIES, 1)):
            branches = min(branches, HOPELESS_BRANCHES)
        if self._too_far is None:
            yield from takewhile(self._keeps_near, self._searched(self._leg, course, branches, budget))
        if self._too_far is not None:
            limits, origin = self._leg.limits, self._leg.posture
            reach = TRAVEL_SHARE * self._travel
            near = replace(
                limits, lower=limits.lower.clip(min=origin - reach), upper=limits.upper.clip(max=origin + reach)
            )
            yield from filter(
                self._keeps_near, self._searched(self._leg._replace(limits=near), course, branches, budget)
            )

    def _keeps_near(self, way: Array) -> bool:
        travels = np.abs(way - self._leg.posture).max(axis=0)
        if travels.max() > self._travel and self._too_far is None:
            self._too_far = travels
        return bool(travels.max() <= self._travel)

    def _searched(self, leg: Leg, course: Course, branches: int, budget: Budget) -> Iterator[Array]:
        self._trees.append(tree := TracingTree(leg, course))
        ends: list[Array] = []
        for walk in tree.walks(branches, budget):
            if self._meets_goal(walk) and all(np.abs(walk.postures[-1] - end).max() > OTHER_END for end in ends):
                ends.append(walk.postures[-1])
                closer = self._tracer.walk(self._poses, np.nextafter(self._last, 0), walk.postures[-1], LAST_STEP)
                yield np.vstack([walk.postures[1:-1], tree.free_part(closer).postures[-1]])

    @cached_property
    def _goal_rooms(self) -> Array:
        return np.maximum(search_target(self._goal, self._aiming)[3:], SLACK)

    def _course(self, is_short: bool) -> Course:
        """An arm with too few joints turns the tool only as evenly as it can."""
        tolerance, angle = self._line.tolerance, self._goal.orientation_tolerance
        least_angle = np.pi if is_short else max(TUBE_ROOM * TUBE_ANGLE, self._target.orientation_tolerance)
        narrow = np.tile([TUBE_ROOM * TUBE_SHARE * tolerance, least_angle], (self._last + 1, 1))
        widest = np.tile([WIDEST_ROOM * tolerance, least_angle + TURN_ROOM * angle], (self._last + 1, 1))
        narrow[-1], widest[-1] = np.minimum([narrow[-1], widest[-1]], self._goal_rooms)
        play = np.array([self._line.play, np.minimum(self._line.play, self._goal[3:])])
        rules = [rule for rule in self._leg.rules if rule.on_posture or rule is self._line]
        return Course(self._poses._replace(rooms=narrow), widest, play, rules)

    def _meets_goal(self, walk: Walk) -> bool:
        """Its tolerance may let a way end short of the last pose, but not at the beginning of a closed arc."""
        errors = error_from(self._target, self._robot.kinematics, walk.postures[-1]).reshape(2, 3)
        return walk.places[-1] > self._last / 2 and bool((np.linalg.norm(errors, axis=1) <= self._goal_rooms).all())

    def refusal(self) -> PlanningError:
        """Where the furthest way ends, and why."""
        if self._too_far is not None:
            return large_motion_refusal(self._robot, self._too_far, self._leg.segment.name)
        line, walk = self._line, self._exact
        place = walk.contact.time if walk.contact else walk.places[-1]
        if self.has_got_further:
            walk, place = self._trees[0].furthest, max(place, self._trees[0].last_met())
        distance = max(line.length * place / self._last - SHORT_OF_THE_END, 0.0)
        (position,) = line.positions(np.array([distance / (line.length or 1.0)]))
        point = ", ".join(f"{value:.3f}" for value in position)
        where = f"at ({point}), after {distance:.3f} of its {line.length:.3f} m"
        if self._turn / ANGLE_SPACING > line.length / SPACING:  # the tool mostly turns
            angle = max(self._turn * place / self._last - SHORT_OF_THE_TURN, 0.0)
            where += f" and {angle:.3f} of its {self._turn:.3f} rad"
        path, is_placed = f"the {line.noun} to {self._leg.segment.name}", bool(line.placed_body) and not any(line.play)
        return path_refusal(self._leg, self._poses, walk, path, where, is_placed)
