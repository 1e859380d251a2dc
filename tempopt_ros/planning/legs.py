"""Legs: segments with the postures that the search chose for them, and when each should end."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.line import LineRule
from tempopt_ros.constraints.moving_frame import Anchor, on_rail
from tempopt_ros.constraints.rule import Rule, narrowed
from tempopt_ros.planning.joint_path import JointPath
from tempopt_ros.problem import COINCIDE, Problem, Segment
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import PoseTarget

ON_A_CONTOUR = 1e-5  # rad in all joints by which the arm may be off a contour's first posture, as its room may be tiny
SAME_INSTANT = 1e-9  # s by which a time less a dwell may miss the time before it, through rounding


class Leg(NamedTuple):
    """The motion up to `posture`. The first leg of a motion is its start, and has no length."""

    segment: Segment
    posture: Array
    rules: tuple[Rule, ...]  # all that hold on it
    limits: Limits  # the segment's, as its rules narrow them
    target: PoseTarget | None = None  # a pose that the optimiser may meet with another posture
    corners: Array | None = None  # a first guess at the way, if not straight
    path: JointPath | None = None  # the same as a smooth curve, on a contour
    is_local: bool = False  # whether a small step leads to or from `posture`, so that no distant one can replace it
    is_loose: bool = False  # whether `posture` is only a first guess, which need not be reached
    goals: int = 1  # how many of the problem's goals are met at its end
    rest: bool = False
    dwell: float = 0.0
    earliest: float = 0.0
    latest: float = np.inf
    knots: tuple[Array, Array] | None = None  # the durations and states of an earlier solution, to start from
    time: float = 0.0  # at which the search expects it to end; a moving target is at `posture` then
    velocities: Array | None = None  # of the joints at a goal that is met on the move; `rest` is then relative to it
    span: float = 0.0  # s that its first guess takes, if that has been timed to miss the things that move
    waits: bool = False  # whether that guess stands still, for something to pass
    settling: float = 0.0  # s at the beginning of the dwell in which the real arm catches up; it arrives after them
    delays: tuple[float, ...] = ()  # s of its dwell that pass before each goal that is merged into it is met

    def waiting(self, settling: float) -> "Leg":
        """With that time to settle. The command must get there as much sooner."""
        more = settling - self.settling
        earliest, latest = max(self.earliest - more, 0.0) if self.earliest else 0.0, self.latest - more
        return self._replace(settling=settling, dwell=self.dwell + more, earliest=earliest, latest=latest)

    @property
    def goal_delays(self) -> list[float]:
        """For each of its goals, the time from the end of its motion until that is met."""
        delays = [0.0, *self.delays][-self.goals :] if self.goals else []
        return [self.settling + delay for delay in delays]

    @property
    def has_fixed_path(self) -> bool:
        return any(rule.fixes_path for rule in self.rules)

    @property
    def moves(self) -> bool:
        """Whether it ends on a moving target."""
        return self.velocities is not None and self.segment.velocity is not None

    @property
    def anchor(self) -> Anchor:
        """The pose that its posture has in that target's frame, in the respects that its goal asks for."""
        kinematics = on_rail(self.segment.robot.kinematics, cast(Array, self.segment.velocity))
        return Anchor.at(kinematics, self.posture, self.time, cast(PoseTarget, self.segment.target).mode)

    @property
    def free_joints(self) -> NDArray[np.bool_]:
        """Those that may move to meet its pose."""
        is_free = self.limits.lower < self.limits.upper
        return is_free if self.segment.fixed is None else is_free & ~self.segment.fixed

    @property
    def kept_still(self) -> str:
        """For a refusal: the joints that its rules hold, as " with ... kept still", or else nothing."""
        names = np.array(self.segment.robot.joint_names)[self.limits.lower == self.limits.upper]
        return f" with {', '.join(names)} kept still" if len(names) else ""

    @property
    def paces(self) -> list[float]:
        return [rule.pace for rule in self.rules if rule.pace]


def leg_from(origin: Array, segment: Segment) -> Leg:
    """A leg of the segment that begins at a posture, and as yet goes nowhere."""
    rules = (*segment.rules, *segment.own_rules(origin))
    limits = narrowed(segment.limits, rules)
    if segment.unnamed is not None and segment.has_fixed_path and not any(rule.ties_arms for rule in rules):
        limits = limits.holding(segment.unnamed, origin)  # no other way is searched for, so none has to make way
    return Leg(segment, origin, rules, limits, segment.target, velocities=segment.joint_velocities)


def start_leg(problem: Problem, first: Leg) -> Leg:
    rest = not problem.starts_moving
    return Leg(first.segment, problem.start.position, (), first.limits, goals=0, rest=rest, latest=0.0)


def motion_of(problem: Problem, route: Sequence[Leg]) -> list[Leg]:
    """The start, and then a route's legs with their times. Those that go nowhere are merged into the one before."""
    legs = [start_leg(problem, route[0])]
    origin = problem.start.position
    following = [*route[1:], route[-1]]
    stops = rests_along(route)
    for leg, after, rests, (earliest, latest) in zip(route, following, stops, problem.windows, strict=True):
        goal = leg.segment.goal
        is_final = leg is route[-1]
        if leg.is_local:
            legs[-1] = legs[-1]._replace(is_local=True)
        last = legs[-1]
        origin_has_moved = last.posture is not origin  # because the goal before was merged into an earlier one
        origin = leg.posture
        leg = leg._replace(rest=rests, dwell=goal.dwell, earliest=earliest, latest=latest)
        # The start cannot stand for the final goal, nor for a rest if it moves.
        needs_own_leg = len(legs) == 1 and (is_final or (rests and not last.rest))
        if not needs_own_leg and _can_merge(last, leg, ON_A_CONTOUR if after.path else COINCIDE):
            legs[-1] = _merged(last, leg, is_final)
            continue
        if leg.segment.depends_on_origin:
            legs[-1] = last._replace(target=None, rest=last.rest or _leaves_an_arm(legs, leg))
            if origin_has_moved:
                rebound = leg_from(last.posture, leg.segment)
                posture = _within(leg.posture, rebound.limits)
                leg = leg._replace(rules=rebound.rules, limits=rebound.limits, posture=posture)
        legs.append(leg if leg.corners is None else _guided(leg))
    return legs


def _guided(leg: Leg) -> Leg:
    way = np.vstack([cast(Array, leg.corners), leg.posture])
    return leg._replace(rules=tuple(rule.guided(way) if isinstance(rule, LineRule) else rule for rule in leg.rules))


def rests_along(route: Sequence[Leg]) -> list[bool]:
    """Whether the arm rests at the end of each leg. It does before an action that needs rest, and not only after it."""
    rests = []
    is_awaited = False  # whether such an action follows with no move between
    for leg in reversed(route):
        segment = leg.segment
        rests.append(leg is route[-1] or segment.goal.stop or segment.goal.dwell > 0 or is_awaited)
        is_awaited = (segment.action is not None and segment.goal.stop) or (is_awaited and segment.is_marker)
    return rests[::-1]


def _leaves_an_arm(legs: Sequence[Leg], leg: Leg) -> bool:
    """Whether the next leg has nothing to do for an arm that the last one moves. That arm stops at its goal."""
    unnamed, arms = leg.segment.unnamed, leg.segment.cell.robot.arms
    if unnamed is None or len(arms) == 1 or len(legs) == 1 or any(rule.ties_arms for rule in leg.rules):
        return False
    stops = unnamed & (legs[-1].posture != legs[-2].posture)
    return any(stops[joints].any() and unnamed[joints[-1]] for joints, _ in arms)


def _within(posture: Array, limits: Limits) -> Array:
    return np.clip(posture, limits.lower, limits.upper)


def _can_merge(last: Leg, leg: Leg, nearness: float) -> bool:
    if last.velocities is not None or leg.velocities is not None:
        return leg.segment.action is not None
    if np.abs(leg.posture - last.posture).sum() > nearness or leg.segment.is_roundabout:
        return False
    earliest, latest = _shared_window(last, leg)
    return earliest <= latest + SAME_INSTANT


def _shared_window(last: Leg, leg: Leg) -> tuple[float, float]:
    """When the arm may arrive for both, as the later goal is met at the end of the earlier one's dwell."""
    return max(last.earliest, leg.earliest - last.dwell), min(last.latest, leg.latest - last.dwell)


def _merged(last: Leg, leg: Leg, is_final: bool) -> Leg:
    """Unless the two are one pose with no constraint between them, the optimiser may not change the posture."""
    is_one_pose = leg.segment.is_marker
    if last.target is not None and leg.target is not None and not (leg.segment.constraints or leg.segment.further):
        numbers = [np.concatenate(target, axis=None) for target in (last.target, leg.target)]  # type: ignore[arg-type]
        is_one_pose = np.ptp(numbers, axis=0).max() <= COINCIDE
    earliest, latest = _shared_window(last, leg)
    delay = max(last.delays, default=0.0) if leg.segment.action else last.dwell  # `passages_of` times the actions
    return last._replace(
        posture=_within(leg.posture, last.limits) if is_final else last.posture,
        target=last.target if is_one_pose else None,
        goals=last.goals + leg.goals,
        rest=last.rest or leg.rest,
        dwell=last.dwell + leg.dwell,
        delays=(*last.delays, delay),
        earliest=earliest,
        latest=max(earliest, latest),
    )


def is_timed(legs: Sequence[Leg]) -> bool:
    """Whether any leg after the first has a time to keep."""
    return any(leg.earliest > 0 or leg.latest < np.inf or leg.moves for leg in legs[1:])


def has_traffic(legs: Sequence[Leg]) -> bool:
    return any(leg.segment.world.traffic for leg in legs[1:])


def needs_clock(legs: Sequence[Leg]) -> bool:
    return is_timed(legs) or has_traffic(legs)


def schedule(legs: Sequence[Leg], quickest: Array) -> Array:
    """Lengthen the legs' durations so that no goal is reached early, sharing the spare time evenly."""
    if not is_timed(legs):
        return quickest
    earliest, latest = np.array(
        [(leg.earliest, max(leg.time, leg.earliest) if leg.moves else leg.latest) for leg in legs[1:]]
    ).T
    waited = np.cumsum([leg.dwell for leg in legs[:-1]])
    moved = np.cumsum(quickest)
    durations = quickest.copy()
    now = 0.0  # counted without the dwells
    for i in range(len(durations)):
        ahead = moved[i:] - moved[i] + quickest[i]
        wished = np.maximum.accumulate((earliest[i:] - waited[i:] - now) / ahead)
        allowed = np.minimum.accumulate((latest[i:] - waited[i:] - now) / ahead)
        durations[i] *= max(np.minimum(wished, allowed).max(), 1.0)
        now += durations[i]
    return durations
