"""From goals to routes: a posture for each goal, chosen so that the whole motion is quick."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import coal
import numpy as np
from numpy.typing import NDArray

from tempopt_ros.compiled import kernel
from tempopt_ros.errors import Array, Code, Indices, PlanningError, finite, unknown
from tempopt_ros.goals import AnyOf, Goal, JointGoal, PoseGoal
from tempopt_ros.planning.inverse_kinematics import nearest_miss, postures
from tempopt_ros.planning.lines import ToolLine, error_from, trace_line
from tempopt_ros.planning.request import Request, check_range
from tempopt_ros.robot.pose_error import AXIS, POSE, POSITION, Target

MAX_VIA = 2000
BEAM = 4  # routes kept after each goal, and as many again for the alternatives of an AnyOf
IK_ATTEMPTS = 4, 40  # before a pose counts as out of reach, and before one in reach counts as blocked
ROUNDING = 1e-4, 4e-4  # m and rad by which a pose may be missed if no posture meets it exactly
_CODES = Code.GOAL_IN_COLLISION, Code.LIMIT_EXCEEDED


class Stop(NamedTuple):
    """A goal and the posture chosen for it."""

    goal: JointGoal | PoseGoal
    choice: int
    posture: Array
    target: Target | None = None  # a pose goal in the root frame
    line: ToolLine | None = None


class Route(NamedTuple):
    estimate: float  # seconds, resting at each stop and ignoring obstacles
    stops: tuple[Stop, ...]

    @property
    def choices(self) -> tuple[int, ...]:
        return tuple(stop.choice for stop in self.stops)


def goal_name(index: int, count: int) -> str:
    return "the goal" if index == count - 1 else f"via point {index + 1}"


def find_routes(request: Request, goals: Sequence[Goal], effort: int = 0) -> list[Route]:
    """The quickest few routes through the goals, by a beam search. More `effort` tries other postures."""
    if len(goals) > MAX_VIA + 1:
        raise PlanningError(Code.INVALID_REQUEST, f"{len(goals) - 1} via points are too many; the most is {MAX_VIA}")
    routes = [Route(0.0, ())]
    for index, goal in enumerate(goals):
        name = goal_name(index, len(goals))
        if not isinstance(goal, Goal):
            raise PlanningError(Code.INVALID_GOAL, f"{name} must be a JointGoal, PoseGoal or AnyOf, not {goal!r:.80}")
        alternatives = goal.goals if isinstance(goal, AnyOf) else [goal]
        # A line can fail from any one posture, so more are kept before it.
        width = BEAM * (3 if any(getattr(each, "line", False) for each in goals[index + 1 : index + 3]) else 1)
        found, refusals = [], []
        for choice, alternative in enumerate(alternatives):
            request.check_time("searching for postures")
            try:
                found.append(_extend(request, routes, alternative, choice, name, width, effort))
            except PlanningError as refusal:
                if refusal.code in (Code.TIMEOUT, Code.PREEMPTED, Code.INVALID_REQUEST, Code.UNKNOWN_FRAME):
                    raise
                refusals.append(refusal)
        if not found:
            none = f"none of {len(refusals)} alternatives is possible; for the first, " * (len(refusals) > 1)
            raise PlanningError(refusals[0].code, f"{none}{refusals[0]}")
        bests, others = _quickest([each[0] for each in found], BEAM), [route for each in found for route in each[1:]]
        routes = bests + _quickest(others, width - 1)
    return routes


def _quickest(routes: list[Route], count: int) -> list[Route]:
    return sorted(routes, key=lambda route: route.estimate)[:count]


def _extend(
    request: Request, routes: list[Route], goal: JointGoal | PoseGoal, choice: int, name: str, width: int, effort: int
) -> list[Route]:
    """The quickest routes that go on to this goal, each to another posture. There is one at least, or a refusal."""
    refusal = None
    lasts = np.array([route.stops[-1].posture if route.stops else request.start.position for route in routes])
    estimates = np.array([route.estimate for route in routes])
    target = None if isinstance(goal, JointGoal) else _target(request, goal)
    if target is not None and getattr(goal, "line", False):
        return _extend_by_line(request, routes, lasts, Stop(goal, choice, lasts[0], target), name)
    for candidates in _candidates(request, goal, target, lasts[0], name, effort):
        origins, totals, placed = _link(lasts, estimates, candidates, request.rates, request.limits.continuous)
        extended: list[Route] = []
        for i in totals.argsort(kind="stable"):
            try:
                _check(request, placed[i], name)
            except PlanningError as error:
                refusal = refusal or error
                continue
            extended.append(Route(totals[i], (*routes[origins[i]].stops, Stop(goal, choice, placed[i], target))))
            if len(extended) == width:
                break
        if extended:
            return extended
    raise refusal or _out_of_reach(request, target, lasts[0], name)


def _extend_by_line(request: Request, routes: list[Route], lasts: Array, stop: Stop, name: str) -> list[Route]:
    extended, refusals = [], []
    assert stop.target is not None
    for route, last in zip(routes, lasts, strict=True):
        try:
            line = trace_line(request, last, _for_search(request, stop.target), name)
            _check(request, line.postures[-1], name)
        except PlanningError as refusal:
            refusals.append(refusal)
            continue
        estimate = route.estimate + rest_to_rest(np.abs(np.diff(line.postures, axis=0)).sum(axis=0), request.rates)
        extended.append(Route(estimate, (*route.stops, stop._replace(posture=line.postures[-1], line=line))))
        if len(extended) == BEAM:
            break
    if not extended:
        raise refusals[0]
    return _quickest(extended, BEAM)


def _candidates(
    request: Request, goal: JointGoal | PoseGoal, target: Target | None, near: Array, name: str, effort: int
) -> Iterator[Array]:
    """Batches of postures that meet the goal."""
    robot, limits = request.robot, request.limits
    if isinstance(goal, JointGoal):
        if isinstance(goal.positions, Mapping):
            for joint in goal.positions.keys() - robot.joint_names:
                raise unknown("joint", joint, robot.joint_names, Code.INVALID_GOAL)
            posture = np.array([goal.positions.get(*each) for each in zip(robot.joint_names, near, strict=True)])
        else:
            posture = finite(name, goal.positions, len(near), code=Code.INVALID_GOAL)
        check_range(robot, limits, posture, name, Code.INVALID_GOAL)
        yield posture[None]
        return
    assert target is not None
    if target.position_tolerance:
        offset, turn = np.linalg.norm(error_from(target, robot, near).reshape(2, 3), axis=1)
        if offset <= target.position_tolerance and turn <= max(target.orientation_tolerance, 1e-6):
            yield near[None].copy()
    in_reach = False
    for attempt in range(effort, effort + IK_ATTEMPTS[1]):
        if attempt - effort == IK_ATTEMPTS[0] and not in_reach:
            return
        request.check_time("searching for postures")
        # The first search ignores tolerances, so that a tolerance never leads to a worse posture than none.
        wanted = target if attempt else target._replace(position_tolerance=0.0, orientation_tolerance=0.0)
        found = postures(robot, _for_search(request, wanted), near, limits, 32 if attempt else 16, attempt)
        in_reach |= len(found) > 0
        yield found


def _target(request: Request, goal: PoseGoal) -> Target:
    frame = np.eye(4) if goal.frame is None else request.robot.fixed_frame(goal.frame)
    position = frame[:3, :3] @ np.asarray(goal.position) + frame[:3, 3]
    if goal.orientation is None:
        return Target(position, np.eye(3), POSITION, goal.position_tolerance, 0.0)
    rotation, mode = frame[:3, :3] @ coal.Quaternion(goal.orientation).matrix(), AXIS if goal.free_spin else POSE
    return Target(position, rotation, mode, goal.position_tolerance, goal.orientation_tolerance)


def _for_search(request: Request, target: Target) -> Target:
    """The target for inverse kinematics, which keeps a free tool axis upright if the tilt is limited."""
    distance, angle = np.maximum(0.98 * np.array(target[3:]), ROUNDING)
    if target.mode == POSITION and request.options.max_tilt:
        return Target(target.position, request.upright, AXIS, distance, 0.95 * request.options.max_tilt)
    return Target(*target[:3], distance, angle)


def _check(request: Request, posture: Array, name: str) -> None:
    request.check_posture(posture, name, _CODES)
    if most := request.options.max_tilt:
        tilt = np.arccos(np.clip(request.robot.pose(posture)[:3, 2] @ request.upright[:, 2], -1, 1))
        if tilt > most:
            raise PlanningError(Code.INVALID_GOAL, f"{name} tilts the tool by {tilt:.4g} rad, past max_tilt {most:g}")


def _out_of_reach(request: Request, target: Target | None, near: Array, name: str) -> PlanningError:
    assert target is not None
    distance, _ = nearest_miss(request.robot, target._replace(mode=POSITION), near, request.limits)
    position = ", ".join(f"{value:.4g}" for value in target.position)
    if distance > max(target.position_tolerance, ROUNDING[0]):
        cause = f"the tip comes no nearer than {distance:.4g} m"
    else:
        distance, angle = nearest_miss(request.robot, _for_search(request, target), near, request.limits)
        wanted = "within max_tilt" if target.mode == POSITION else "in that orientation"
        cause = f"the tip gets there, but not {wanted} (the nearest is {angle:.3g} rad and {distance:.3g} m off)"
    return PlanningError(Code.UNREACHABLE, f"{name} at ({position}) is out of reach: {cause}")


@kernel
def rest_to_rest(distances: Array, rates: Array) -> float:
    """The time in which every joint covers its distance, from rest to rest, within its `rates`."""
    slowest = 0.0
    for j, distance in enumerate(distances):
        velocity, jerk = rates[0, j], rates[2, j]
        blur = min(rates[1, j] / jerk, np.sqrt(velocity / jerk), (distance / (2 * jerk)) ** (1 / 3))
        if blur > 0:
            push = jerk * blur
            peak = min(velocity, push * (np.sqrt(blur * blur / 4 + distance / push) - blur / 2))
            slowest = max(slowest, distance / peak + peak / push + blur)
    return slowest


@kernel
def _link(
    lasts: Array, estimates: Array, candidates: Array, rates: Array, continuous: NDArray[np.bool_]
) -> tuple[Indices, Array, Array]:
    """For each candidate: the best route to come from, the total time, and the posture on its nearest turn."""
    count, joints = candidates.shape
    origins, totals, placed = np.zeros(count, np.int64), np.full(count, np.inf), np.empty((count, joints))
    turned, distances = np.empty(joints), np.empty(joints)
    for i in range(count):
        for origin in range(len(lasts)):
            for j in range(joints):
                turns = np.rint((lasts[origin, j] - candidates[i, j]) / (2 * np.pi)) if continuous[j] else 0.0
                turned[j] = candidates[i, j] + 2 * np.pi * turns
                distances[j] = abs(turned[j] - lasts[origin, j])
            total = estimates[origin] + rest_to_rest(distances, rates)
            if total < totals[i]:
                origins[i], totals[i] = origin, total
                for j in range(joints):
                    placed[i, j] = turned[j]
    return origins, totals, placed
