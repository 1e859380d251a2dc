"""Why no motion was found. The optimiser's nearest miss seldom says, so easier forms of the problem are tried."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tempopt_ros.constraints.line import LineRule
from tempopt_ros.constraints.rule import at_rest
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import Trajectory, polyline
from tempopt_ros.planning.deadlines import late_refusal, without_times
from tempopt_ros.planning.legs import Leg
from tempopt_ros.problem import Braking, Problem
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.speed_changes import coasting_velocity
from tempopt_ros.robot.travel_time import ample_braking_time
from tempopt_ros.verify.violation import Violation

ACROSS = 0.1  # share of the tool's speed that is not along its line, from which it counts as crossing that
TINY = 1e-30  # m², so that a line of no length divides nothing by zero
_FIRST_BIT = np.array([0.0, 1e-3])  # shares of a line or arc between which its first direction is measured
_BRAKING = np.linspace(0, 1, 11)[:, None]  # shares of the way to rest at which the rules are tested


class Failure(NamedTuple):
    violation: Violation  # of the nearest motion
    legs: Sequence[Leg]  # of the most promising route
    late: Problem | None = None  # with alternatives that have a motion, if only they had no deadlines


Solver = Callable[[Problem], tuple[Problem, Trajectory] | Failure]


def refusal_of(problem: Problem, failure: Failure, solve: Solver) -> PlanningError:
    violation, _, late = failure
    try:
        if late and (refusal := late_refusal(problem, late, partial(_attempt, solve))):
            return refusal
        if not late and problem.starts_moving and not problem.is_tied_to_time:
            return _from_moving_start(without_times(problem), failure, solve)
    except PlanningError as error:
        if error.code == Code.PREEMPTED:
            raise
        if late and error.code == Code.TIMEOUT:
            return PlanningError(Code.TOO_LITTLE_TIME, f"{violation}; the timeout ran out before a time was found")
    return _nearest_miss(problem, violation)


def _attempt(solve: Solver, problem: Problem) -> tuple[Problem, Trajectory] | None:
    try:
        return None if isinstance(found := solve(problem), Failure) else found
    except PlanningError as error:
        if error.code in (Code.TIMEOUT, Code.PREEMPTED):
            raise
        return None


def _nearest_miss(problem: Problem, violation: Violation, remark: str = "") -> PlanningError:
    whence = " from this moving start" * problem.starts_moving + f" to {violation.step}" * bool(violation.step)
    message = f"no valid motion was found{whence}{remark}; in the nearest, {violation}"
    return PlanningError(violation.code, message, violation.involved)


def _from_moving_start(problem: Problem, failure: Failure, solve: Solver) -> PlanningError:
    """The start is blamed only if there is a motion from rest."""
    resting = replace(problem, start=at_rest(problem.start.position), braking=Braking.TO_SCALE)
    if isinstance(found := solve(resting), Failure):
        return _nearest_miss(resting, found.violation)
    first = next((leg for leg in failure.legs if not leg.segment.action), failure.legs[0])
    remark = ", though there is one from rest"
    return _crossing(problem, first) or _too_fast(problem, first) or _nearest_miss(problem, failure.violation, remark)


def _crossing(problem: Problem, leg: Leg) -> PlanningError | None:
    """The refusal of a start that does not move along its line or arc."""
    if not (line := next((rule for rule in leg.rules if isinstance(rule, LineRule)), None)):
        return None
    _, (jacobian,) = tip_motion(leg.segment.robot.kinematics, problem.start.position[None])
    velocity = jacobian[:3] @ coasting_velocity(problem.start, leg.limits)
    (way,) = np.diff(line.positions(_FIRST_BIT), axis=0)
    along = way @ velocity / (way @ way + TINY) * way
    across, back = np.linalg.norm(velocity - along), np.linalg.norm(along) * (way @ along < 0)
    if max(across, back) <= ACROSS * np.linalg.norm(velocity):
        return None
    moves = f"the start moves the tool {'across' if across > back else 'backwards along'} the {line.noun}"
    cause = f"{moves} to {leg.segment.name} at {max(across, back):.3g} m/s, too fast to stay within line_tolerance"
    return PlanningError(Code.INVALID_START, f"{cause}; come to rest first")


def _too_fast(problem: Problem, leg: Leg) -> PlanningError | None:
    """The refusal of a start that breaks a rule or touches something, if it brakes straight on."""
    position, velocity, acceleration = problem.start
    time = ample_braking_time(velocity, acceleration, leg.limits)
    way = position + _BRAKING * time / 2 * coasting_velocity(problem.start, leg.limits)
    cause = f"no valid motion was found to {leg.segment.name}, as the start moves too fast: if it brakes at once,"
    if contact := leg.segment.world.first_contact(polyline(problem.robot.joint_names, way[[0, -1]])):
        return PlanningError(Code.COLLISION, f"{cause} {contact.words}", contact[:2])
    for rule in leg.rules:
        if rule.is_checked and (usage := rule.usage(at_rest(way)).max(axis=1)).max() > 1:
            return PlanningError(Code.INVALID_START, f"{cause} {rule.describe('it', at_rest(way[[usage.argmax()]]))}")
    return None
