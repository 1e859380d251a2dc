"""The start of a motion: which are refused, and how one that is past a limit is brought back."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.trajectory import State, Trajectory
from tempopt_ros.problem import Braking, Problem, Segment, copy_with, segments_in
from tempopt_ros.robot.limits import Limits, check_range
from tempopt_ros.robot.robot import Robot
from tempopt_ros.robot.speed_changes import range_excess, top_speed, turning_points
from tempopt_ros.robot.start_limits import MAY_STAY, forced_range, most_outside, too_far_out
from tempopt_ros.verify.limits import POSITION_ALLOWANCE, RATE_ALLOWANCE

AT_REST = 1e-3  # a start with no larger velocity or acceleration counts as rest


def start_state(robot: Robot, position: ArrayLike, velocity: ArrayLike | None, acceleration: ArrayLike | None) -> State:
    """The user's start, refused unless it is within the robot's limits or can be brought back."""
    names, code = robot.joint_names, Code.INVALID_START
    posture = finite("the start", position, len(names), code=code)
    slack = 0.0 if robot.limits.contains(posture) else most_outside(robot.limits)
    check_range(names, robot.limits, posture, "the start", code, slack)
    resting = State(posture, np.zeros(len(names)), np.zeros(len(names)))
    if velocity is None and acceleration is None:
        return resting
    given = {"start_velocity": velocity, "start_acceleration": acceleration}
    rates = [
        np.zeros(len(names)) if rate is None else finite(key, rate, len(names), code=code)
        for key, rate in given.items()
    ]
    start = State(posture, *rates)
    if cause := too_far_out(names, robot.limits, start):
        raise PlanningError(code, cause)
    return start if np.abs(rates).max() > AT_REST else resting


def brought_back(problem: Problem, solve: Callable[[Problem], Trajectory]) -> Trajectory:
    """The problem's motion. If its start is past a limit, the motion first mends that, and has a note that says so."""
    robot, start = problem.robot, problem.start
    if not problem.starts_moving and robot.limits.contains(start.position):
        return solve(problem)
    turns = turning_points(start, robot.limits) if problem.starts_moving else start.position
    excess = range_excess(turns, robot.limits)
    too_fast = tuple(_too_fast(robot, start)) if problem.starts_moving else ()
    if not (outside := np.flatnonzero(excess > POSITION_ALLOWANCE).tolist()) and not too_fast:
        return solve(problem)
    problem = replace(problem, braking=Braking.AT_ONCE, earlier=None)

    def noted(trajectory: Trajectory, remedy: str) -> Trajectory:
        notes = (f"{_outside(robot, start, turns, j)}, {remedy}" for j in outside)
        return copy_with(trajectory, notes=(*too_fast, *notes, *trajectory.notes))

    may_stay, first = excess.max() <= MAY_STAY, next(segments_in(problem.steps))
    if not (outside and may_stay and (first.has_fixed_path or first.corridor)):
        try:
            return noted(solve(_with_ranges(problem, robot.limits)), "and is brought back at once")
        except PlanningError as refusal:
            if not outside or refusal.code in (Code.TIMEOUT, Code.PREEMPTED):
                raise
            hindrance = refusal
    staying = solve(_with_ranges(problem, forced_range(start, robot.limits)))  # this refuses what is at fault anyway
    if may_stay:
        return noted(staying, "and goes no further")
    cause = f"{_outside(robot, start, turns, int(excess.argmax()))}, and must come back at once"
    raise PlanningError(Code.INVALID_START, f"{cause}, but then {hindrance}", hindrance.involved)


def _too_fast(robot: Robot, start: State) -> Iterator[str]:
    limits = robot.limits
    for kind, rates in ("velocity", top_speed(start, limits)), ("acceleration", np.abs(start.acceleration)):
        most = getattr(limits, kind)
        for j in np.flatnonzero(rates > RATE_ALLOWANCE * most):
            past = f"{limits.quoted(kind, j, rates[j])}, past its {kind} limit of {limits.quoted(kind, j, most[j])}"
            yield f"the start takes {robot.joint_names[j]} to {past}, and it is brought back at once"


def _outside(robot: Robot, start: State, turns: Array, j: int) -> str:
    """`turns` are the furthest postures that the start forces."""
    limits = robot.limits
    excess = range_excess(turns, limits)[j]
    limit = limits.upper[j] if excess == turns[..., j].max() - limits.upper[j] else limits.lower[j]
    how = "starts" if excess == range_excess(start.position, limits)[j] else "cannot turn round until it is"
    past = f"{limits.quoted('position', j, excess)} past its limit of {limits.quoted('position', j, limit)}"
    return f"{robot.joint_names[j]} {how} {past}"


def _with_ranges(problem: Problem, ranges: Limits) -> Problem:
    shared: dict[int, Limits] = {}  # segments that had the same limits still do

    def changed(segment: Segment) -> Segment:
        own = replace(segment.limits, lower=ranges.lower, upper=ranges.upper)
        return copy_with(segment, limits=shared.setdefault(id(segment.limits), own))

    return problem.with_each(changed)
