"""From the arguments of `plan` or `retime` to a `Problem`, or to a refusal of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import coal
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.overspeed import coasting_velocity
from tempopt_ros.constraints.shorthand import constraints_of
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.goals import JointGoal, Payload, PoseGoal
from tempopt_ros.model.options import MoveOptions, PlannerOptions
from tempopt_ros.model.steps import AnyOf, Goal
from tempopt_ros.model.trajectory import State, polyline
from tempopt_ros.planning.search.postures import check_start, obstruction
from tempopt_ros.problem import Corridor, Problem, Segment
from tempopt_ros.robot.dynamics import Load, LoadedArm
from tempopt_ros.robot.limits import START_RANGE_TOLERANCE, Limits, check_range
from tempopt_ros.robot.pose_error import AXIS, POSE, POSITION, PoseTarget
from tempopt_ros.robot.robot import Robot

MAX_VIA = 2000
AT_REST = 1e-3  # a start with no larger velocity or acceleration counts as rest
RATE_ROUNDING = 1e-4  # share by which a start's rates may pass their limits, as they do when sampled from a trajectory
PEAK_ROUNDING = 1e-3  # and by which the speed that it must go on to reach may
WRAPPED = np.pi + 1e-3  # a continuous joint whose values are all within this may have been wrapped into one turn


class Conditions(NamedTuple):
    """What holds for the whole of a request."""

    world: World
    arm: LoadedArm
    settings: PlannerOptions
    options: MoveOptions
    constraints: object  # as the user gave them


def loaded_arm(world: World, payload: Payload | None) -> LoadedArm:
    """The robot with what it holds in the scene, and a payload."""
    if not isinstance(payload, Payload | None):
        raise PlanningError(Code.INVALID_REQUEST, f"payload must be a Payload, not {payload!r:.80}")
    loads = [*world.loads, Load(world.robot.tip, payload.mass, payload.center)] if payload else world.loads
    return LoadedArm(world.robot, tuple(load._replace(center=tuple(np.asarray(load.center))) for load in loads))


def problem_to_goals(conditions: Conditions, start: State, goals: Sequence[Goal]) -> Problem:
    world, arm, settings, options, constraints = conditions
    robot = world.robot
    if len(goals) > MAX_VIA + 1:
        raise PlanningError(Code.INVALID_REQUEST, f"{len(goals) - 1} via points are too many; the most is {MAX_VIA}")
    if refusal := obstruction(world, arm, start.position, "the start", Code.START_IN_COLLISION):
        raise refusal
    rules = tuple(constraint.bind(robot, start.position) for constraint in constraints_of(constraints, options))
    check_start(rules, start)
    full = robot.limits.widened(start.position)
    scaled: dict[tuple[float, float], Limits] = {}  # segments with the same scales share their limits

    def segment(name: str, goal: JointGoal | PoseGoal, choice: int) -> Segment:
        scales = (
            min(options.velocity_scale, goal.velocity_scale),
            min(options.acceleration_scale, goal.acceleration_scale),
        )
        if scales not in scaled:
            scaled[scales] = full.scaled(*scales)
        target = _target(robot, goal) if isinstance(goal, PoseGoal) else None
        own = constraints_of(goal.constraints, goal, target if isinstance(goal, PoseGoal) and goal.line else None)
        return Segment(name, goal, choice, world, arm, scaled[scales], rules, own, target, _unnamed(robot, goal))

    steps = []
    for index, step in enumerate(goals, 1):
        name = "the goal" if index == len(goals) else f"via point {index}"
        if not isinstance(step, Goal):
            raise PlanningError(Code.INVALID_GOAL, f"{name} must be a JointGoal, PoseGoal or AnyOf, not {step!r:.80}")
        alternatives: Any = step.goals if isinstance(step, AnyOf) else [step]
        steps.append(tuple(segment(name, goal, choice) for choice, goal in enumerate(alternatives)))
    return Problem(start, tuple(steps), settings, options.duration)


def problem_along_path(conditions: Conditions, path: Array, deviation: float) -> Problem:
    world = conditions.world
    names, limits = world.robot.joint_names, world.robot.limits
    start = start_state(world.robot, path[0], None, None)
    is_wrapped = limits.continuous & (np.abs(path).max(axis=0) <= WRAPPED)
    turns = np.rint(np.diff(path, axis=0, prepend=path[:1]) / (2 * np.pi)) * is_wrapped
    path = path - 2 * np.pi * np.cumsum(turns, axis=0)
    problem = problem_to_goals(conditions, start, [JointGoal(path[-1])])
    ((segment,),) = problem.steps

    limits = segment.limits
    worst = np.maximum(limits.lower - path, path - limits.upper).max(axis=1).argmax()
    check_range(names, limits, path[worst], f"point {worst + 1} of the path", Code.INVALID_GOAL)
    if contact := world.first_contact(polyline(names, path)):
        after = f"after point {int(contact.time) + 1} of the path"
        raise PlanningError(Code.COLLISION, f"{contact.link} touches {contact.other} {after}")
    if refusal := obstruction(world, conditions.arm, path[-1], "the path's end", Code.GOAL_IN_COLLISION):
        raise refusal
    return replace(problem, steps=((replace(segment, corridor=Corridor(path, deviation)),),))


def start_state(robot: Robot, position: ArrayLike, velocity: ArrayLike | None, acceleration: ArrayLike | None) -> State:
    """The user's start, refused unless the robot's limits allow it."""
    limits, names, code = robot.limits, robot.joint_names, Code.INVALID_START
    posture = finite("the start", position, len(names), code=code)
    check_range(names, limits, posture, "the start", code, START_RANGE_TOLERANCE)
    resting = State(posture, np.zeros(len(names)), np.zeros(len(names)))
    if velocity is None and acceleration is None:
        return resting
    start = State(posture, _rate(robot, "velocity", velocity), _rate(robot, "acceleration", acceleration))
    peaks = np.abs(coasting_velocity(start, limits))
    j = np.argmax(peaks / limits.velocity)
    if peaks[j] > limits.velocity[j] * (1 + PEAK_ROUNDING):
        cause = f"{names[j]} speeds up too hard at the start: it must reach {peaks[j]:.4g}"
        raise PlanningError(code, f"{cause}, past its velocity limit of {limits.velocity[j]:g}")
    halt = posture + start.velocity * np.abs(start.velocity) / (2 * limits.acceleration)
    check_range(names, limits, halt, "braking at once from the start", code, START_RANGE_TOLERANCE)
    return start if np.abs(start[1:]).max() > AT_REST else resting


def _rate(robot: Robot, kind: str, given: ArrayLike | None) -> Array:
    names = robot.joint_names
    limits = getattr(robot.limits, kind)
    if given is None:
        return np.zeros(len(names))
    rate = finite(f"start_{kind}", given, len(names), code=Code.INVALID_START)
    j = np.argmax(np.abs(rate) / limits)
    if abs(rate[j]) > limits[j] * (1 + RATE_ROUNDING):
        message = f"the start {kind} of {names[j]} is {rate[j]:g}, past its limit of {limits[j]:g}"
        raise PlanningError(Code.INVALID_START, message)
    return rate


def _target(robot: Robot, goal: PoseGoal) -> PoseTarget:
    position = np.asarray(goal.position)
    rotation = (
        np.eye(3) if goal.orientation is None else np.ascontiguousarray(coal.Quaternion(goal.orientation).matrix())
    )
    if goal.frame is not None:
        frame = robot.fixed_frame(goal.frame)
        position = frame[:3, :3] @ position + frame[:3, 3]
        rotation = frame[:3, :3] @ rotation
    if goal.orientation is None:
        return PoseTarget(position, rotation, POSITION, goal.position_tolerance, 0.0)
    mode = AXIS if goal.free_spin else POSE
    return PoseTarget(position, rotation, mode, goal.position_tolerance, goal.orientation_tolerance)


def _unnamed(robot: Robot, goal: JointGoal | PoseGoal) -> NDArray[np.bool_] | None:
    if not (isinstance(goal, JointGoal) and isinstance(goal.positions, Mapping)):
        return None
    unnamed = np.array([joint not in goal.positions for joint in robot.joint_names])
    return unnamed if unnamed.any() else None
