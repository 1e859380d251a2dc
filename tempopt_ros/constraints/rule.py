"""What every constraint provides: to the optimiser, to the searches, to the verifier and to a refusal.

A user gives a `PathConstraint`. Bound to a robot it is a `Rule`, and on a chain of knots the rule gives a `Factor`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.ball import face_outward
from tempopt_ros.constraints.curve import Samples, evaluate, linearise_on_postures
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import PoseTarget
from tempopt_ros.robot.robot import Robot

POSTURE_MARGIN = 0.02  # share of a bound on the posture that is kept back for the curve's bend between samples
MARGIN_RECOVERY = 0.2  # share of a bound regained for each radian from an end that is closer to it than the margin


class PathConstraint(ABC):
    """Something that a user asks of a stretch of motion. It is plain data, and knows no robot."""

    relative: ClassVar[bool] = False  # whether it is measured from the posture at which it begins
    fixes_path: ClassVar[bool] = False  # whether it says where the tool goes, so that postures are traced along it
    is_roundabout: ClassVar[bool] = False  # whether that way may be long although its ends are close together
    survives_braking: ClassVar[bool] = False  # whether a moving arm may brake first, and have it begin at rest

    @abstractmethod
    def bind(self, robot: Robot, origin: Array) -> "Rule":
        """The constraint on this robot, for a motion that begins at the posture `origin`."""


class Span(NamedTuple):
    """The part of a chain on which a rule holds."""

    layout: KnotLayout
    knots: Array  # the whole chain's, as they stand
    ends: Indices  # the knot at which it begins, and that at which each of its legs ends
    samples: Samples
    usable: float  # the share of a bound that samples may use; the rest is for what happens between them
    unit_cost: float  # the chain's cost for one unit of the user's, in which `time_cost` is given
    tube_radius: float = np.inf  # m from a fixed path that the tool may go, where its tolerance has led to contact


class Rule:
    """A constraint bound to a robot and a beginning. Each method's default is to have no say in that matter."""

    is_checked = True  # whether it has a `usage`; a cost has none
    resolution = np.inf  # rad or m of any joint between samples of `usage`, if it needs finer ones than usual
    on_posture = False  # whether `usage` can judge a posture alone, so that the searches test it
    needs_short_steps = True  # whether the curve must be able to bend between the goals
    pace = 0.0  # a speed that it limits, if any; the motion needs knots where that changes
    fixes_path = False  # whether it leaves so little room that there is no other way to search for
    ties_arms = False  # whether one arm must move with another to keep it
    placed_body: int = 0  # a moving body whose whole pose it dictates, so that no clearance can push that aside

    def usage(self, states: State) -> Array:
        """How much of the constraint each of n states uses, (n, m). Past 1 it is broken. The verifier samples this."""
        raise NotImplementedError

    def describe(self, subject: str, state: State) -> str:
        """A sentence on how one state, (1, joints), breaks it. The subject is such as "the goal" or "the motion"."""
        raise NotImplementedError

    def describe_start(self, state: State) -> str:
        return self.describe("the start", state)

    def factor(self, span: Span) -> Factor | None:
        """Its rows for the optimiser."""
        return None

    def factors(self, span: Span) -> list[Factor]:
        """The same, for a rule that needs rows of several kinds."""
        return [] if (factor := self.factor(span)) is None else [factor]

    def narrowed(self, limits: Limits) -> Limits:
        """The joints' limits under it. The planner keeps still a joint whose range has no width."""
        return limits

    def aimed(self, target: PoseTarget) -> PoseTarget:
        """A target for inverse kinematics that also keeps it, where it can say one."""
        return target

    def least_times(self, waypoints: Array) -> Array | float:
        """The least time that it allows for each straight line between postures."""
        return 0.0


class PostureRule(Rule, ABC):
    """A bound on a smooth function of the posture. The optimiser's factor and the searches' projection follow."""

    on_posture = True
    is_ball = False  # whether its three rows are a vector whose length is bounded; else each row is bounded above

    @abstractmethod
    def rows(self, postures: Array) -> tuple[Array, Array]:
        """Values, (n, m), whose bound is 1, and their derivatives, (n, m, joints)."""

    @abstractmethod
    def usage(self, states: State) -> Array: ...

    def factor(self, span: Span) -> Factor:
        return _PostureRows(self, span)


def narrowed(limits: Limits, rules: Iterable[Rule]) -> Limits:
    for rule in rules:
        limits = rule.narrowed(limits)
    return limits


def at_rest(postures: Array) -> State:
    still = np.zeros_like(postures)
    return State(postures, still, still)


class _PostureRows(Factor):
    tolerance = 5e-3
    compliance = 1e-4

    def __init__(self, rule: PostureRule, span: Span) -> None:
        self._rule = rule
        self._samples = span.samples
        self._joints = span.layout.joints
        self.steps = span.samples.steps
        ends = span.knots[span.ends, span.layout.position]
        values, _ = rule.rows(ends)
        self.count = values.shape[1]
        used = np.linalg.norm(values, axis=1) if rule.is_ball else values.max(axis=1)
        self.upper = self._bounds(span, ends, used)
        if rule.is_ball:
            self.lower = np.negative(self.upper)

    def _bounds(self, span: Span, ends: Array, used: Array) -> Array | float:
        """The usable share, which gives way near a start or goal that uses more."""
        usable = span.usable - POSTURE_MARGIN
        if not (tight := (usable < used) & (used <= 1)).any():
            return usable
        (postures,), _ = evaluate(span.knots, span.samples, 1, self._joints)
        distances = np.abs(postures[:, None] - ends[tight]).max(axis=2)
        return np.maximum((used[tight] - MARGIN_RECOVERY * distances).max(axis=1), usable)[:, None]

    def linearise(self, knots: Array, rows: Rows) -> None:
        linearise_on_postures(self._rule.rows, knots, self._samples, self._joints, rows)
        if self._rule.is_ball:
            face_outward(rows)
