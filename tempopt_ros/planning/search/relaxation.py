"""Spends the freedom on a contour, over its whole length at once, on little travel of the joints.

It also keeps clear of singularities and limits, which inverse kinematics cannot see coming.
 The chain here has a posture for
each place and no timing, and its result is only the optimiser's first guess.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.ball import face_outward
from tempopt_ros.constraints.clearance import COMPLIANCE, ROW_RANGE, UNIT
from tempopt_ros.constraints.follow import ContourRule
from tempopt_ros.constraints.pose import ROTATION, TRANSLATION, PoseErrors
from tempopt_ros.constraints.projection import smooth_rules
from tempopt_ros.em.chain import FREE, LOG_DURATION, PINNED, Chain
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.em.solver import Solver, StoppingRule
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.inverse_kinematics import spare_joints
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.pose_error import POSITION

TURN_SHARE = 0.8  # of the room to turn; the optimiser has a little more
RULE_SHARE = 0.9  # of a constraint's bound
CENTERING = 20.0  # 1/m²: price of a whole room's turn from the contour, against the squared joint travel for each metre
NEAR_SINGULAR = 0.1  # the Jacobian's least singular value, from which on a smaller one is priced
SINGULARITY = 300.0  # 1/m²: and the price of none at all
MOST_COST = 200.0  # 1/m²: about the most that is left once the swing past a singularity has been spread out
NUDGE = 1e-6  # rad or m, for differences
LIMIT_MARGIN = 0.05  # rad or m kept from each joint's limit
CLEARANCE = 0.015  # m that is aimed for, if the path touches something
EXACT, NEAR_ENOUGH = 1e-6, 2e-5  # m or rad by which the contour is missed: as aimed for, and at most
LONGEST_SHIFT = 0.2  # rad of any joint in one iteration
STOPPING = StoppingRule(gap=0.05, iterations=40)


def has_freedom(leg: Leg, rule: ContourRule) -> bool:
    return rule.may_turn or spare_joints(leg.limits, rule.contour.mode) > 0


def relaxed(
    leg: Leg,
    rule: ContourRule,
    places: Array,
    postures: Array,
    leeway: float,
    budget: Budget,
    avoids_obstacles: bool = False,
) -> Array:
    """Better postures for those places, or the same if none are found. The first is within `leeway` of the origin."""
    contour, limits, joints = rule.contour, leg.limits, postures.shape[1]
    knots = np.column_stack([postures, np.zeros(len(postures))])
    roles = np.full(knots.shape, FREE, np.int8)
    roles[:, LOG_DURATION] = roles[:, np.flatnonzero(limits.lower == limits.upper)] = PINNED
    if not leeway:
        knots[0, :joints], roles[0] = leg.posture, PINNED
    first = 0 if leeway else 1
    frames = contour.frames(places[first:])

    def errors(mixes: Array) -> Callable[[Array], tuple[Array, Array]]:
        return PoseErrors.from_frames(rule.kinematics, frames, contour.mode, mixes).at

    lengths = np.diff(places)
    scales = limits.velocity.min() / limits.velocity
    nearness = partial(_nearness_to_singularity, rule.kinematics, 3 if contour.mode == POSITION else 6)
    travel_cost = ((np.diff(postures, axis=0) * scales) ** 2 / lengths[:, None]).sum()
    singular_cost = SINGULARITY * np.gradient(places) @ nearness(postures)[0][:, 0] ** 2
    unit_cost = 1 / np.clip(travel_cost + singular_cost, places[-1], MOST_COST * places[-1])  # for an optimum near 1
    prices = unit_cost * np.gradient(places)[first:, None]  # of the length that each posture stands for
    exact = TRANSLATION if rule.may_turn or contour.mode == POSITION else np.eye(6)
    factors = [
        _Travel(joints, unit_cost * scales**2 / lengths[:, None]),
        _AtPostures(errors(exact), knots, first, 0.0, 0.0, EXACT),
        _within_limits(leg, knots, first, leeway),
    ]
    if rule.may_turn:
        rooms = contour.at(contour.rooms, places[first:])[:, 1]
        factors.append(_InABall(errors(ROTATION / rooms[:, None, None]), knots, first, TURN_SHARE, CENTERING * prices))
    if singular_cost:
        factors.append(_AtPostures(nearness, knots, first, -np.inf, np.inf))
        factors[-1].weight = SINGULARITY * prices
    for each in smooth_rules(leg.rules):
        factors.append(
            _InABall(each.rows, knots, first, RULE_SHARE)
            if each.is_ball
            else _AtPostures(each.rows, knots, first, -np.inf, RULE_SHARE)
        )
    if avoids_obstacles:
        factors.append(_clear_of_obstacles(leg, rule, knots, first))

    chain = Chain(knots, roles)
    chain.max_shift[:joints] = LONGEST_SHIFT
    solver = Solver(chain, factors, 0.0, STOPPING, curved=slice(joints))
    for _ in solver:
        budget.check("following the path")
    misses, _ = errors(exact)(knots[first:, :joints].copy())
    return knots[:, :joints].copy() if np.abs(misses).max() < NEAR_ENOUGH else postures


def _nearness_to_singularity(kinematics: Kinematics, rows: int, postures: Array) -> tuple[Array, Array]:
    """From 0 where the first `rows` of the Jacobian are well conditioned, to 1 where they lose rank; and its slopes."""
    count, joints = postures.shape
    nudged = postures[:, None] + NUDGE * np.eye(joints + 1, joints, -1)
    _, jacobians = tip_motion(kinematics, nudged.reshape(-1, joints))
    jacobians[:, :3] /= np.linalg.norm(kinematics.offsets[:, :, 3], axis=1).sum() / 2  # about the tool's lever
    jacobians = jacobians.reshape(count, joints + 1, 6, joints)[:, :, :rows]
    left, values, right = np.linalg.svd(jacobians[:, 0], full_matrices=False)
    slopes = np.einsum("nr,njrc,nc->nj", left[:, :, -1], jacobians[:, 1:] - jacobians[:, :1], right[:, -1]) / NUDGE
    nearness = np.maximum(1 - values[:, -1:] / NEAR_SINGULAR, 0.0)
    return nearness, (-slopes * (nearness > 0) / NEAR_SINGULAR)[:, None]


def _clear_of_obstacles(leg: Leg, rule: ContourRule, knots: Array, first: int) -> Factor:
    def clearances(postures: Array) -> tuple[Array, Array]:
        distances, gradients = leg.segment.world.clearances(postures, CLEARANCE + ROW_RANGE)
        if rule.placed_body:
            distances[:, rule.placed_body - 1] = np.inf
        return distances / UNIT, gradients / UNIT

    factor = _AtPostures(clearances, knots, first, CLEARANCE / UNIT, np.inf)
    factor.compliance = COMPLIANCE
    return factor


def _within_limits(leg: Leg, knots: Array, first: int, leeway: float) -> Factor:
    origin, limits = leg.posture, leg.limits
    lower = np.tile(np.minimum(limits.lower + LIMIT_MARGIN, origin), (len(knots) - first, 1))
    upper = np.tile(np.maximum(limits.upper - LIMIT_MARGIN, origin), (len(knots) - first, 1))
    if leeway:
        lower[0], upper[0] = np.maximum(lower[0], origin - leeway), np.minimum(upper[0], origin + leeway)
    identity = np.eye(len(origin))
    return _AtPostures(lambda postures: (postures, identity), knots, first, lower, upper)


class _Travel(Factor):
    def __init__(self, joints: int, weights: Array) -> None:
        self.steps = np.arange(len(weights))
        self.count = joints
        self.weight = weights

    def linearise(self, knots: Array, rows: Rows) -> None:
        joints, size = self.count, knots.shape[1]
        rows.value[:] = np.diff(knots[:, :joints], axis=0)
        rows.jacobian[:, :, :joints] = -np.eye(joints)
        rows.jacobian[:, :, size : size + joints] = np.eye(joints)


class _AtPostures(Factor):
    """Bounds on a function of the posture, at each knot from the `first` on."""

    def __init__(
        self,
        function: Callable[[Array], tuple[Array, Array]],
        knots: Array,
        first: int,
        lower: ArrayLike,
        upper: ArrayLike,
        tolerance: float = 0.01,
    ) -> None:
        count, size = knots.shape
        self._function = function
        self._first = first
        indices = np.arange(first, count)
        self.steps = np.maximum(indices - 1, 0)
        self.columns = size * (indices > 0)[:, None] + np.arange(size - 1)
        self.count = function(knots[first:, :-1].copy())[0].shape[1]
        self.lower, self.upper, self.tolerance = lower, upper, tolerance

    def linearise(self, knots: Array, rows: Rows) -> None:
        rows.value[:], rows.jacobian[:, :, : knots.shape[1] - 1] = self._function(knots[self._first :, :-1].copy())


class _InABall(_AtPostures):
    def __init__(
        self,
        function: Callable[[Array], tuple[Array, Array]],
        knots: Array,
        first: int,
        radius: float,
        weights: Array | float = 0.0,
    ) -> None:
        super().__init__(function, knots, first, -radius, radius)
        self.weight = weights

    def linearise(self, knots: Array, rows: Rows) -> None:
        super().linearise(knots, rows)
        face_outward(rows)
        rows.weight[:, 1:] += rows.weight[:, :1]
