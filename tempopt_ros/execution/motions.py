"""Turns a request and a start state into a verified trajectory. This is the slow part, and runs on a worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from time import perf_counter
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros import clock
from tempopt_ros.arrays import Array
from tempopt_ros.constraints.hold import Hold
from tempopt_ros.constraints.shorthand import constraints_of
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.departures import SAME_POSTURE, Departure, Fork
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.readings import wrapped
from tempopt_ros.execution.requests import Job, Request
from tempopt_ros.model.goals import Arrival, JointGoal
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.splicing import hold, join
from tempopt_ros.model.steps import leaves
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.robot import Robot
from tempopt_ros.verify.moving import lead_for

AT_REST = 1e-6  # the velocity and acceleration with which a given trajectory may start

# Refusals that may be due to the speed at the start rather than to the goal.
_MAY_SUCCEED_FROM_REST = {Code.INVALID_START, Code.NO_SOLUTION, Code.LIMIT_EXCEEDED, Code.COLLISION}


def within(job: Job, now: float) -> Request:
    """The job's request, with what is left of its time."""
    left = job.time_left(now, "it waited to be planned")
    return replace(job.request, options={**job.request.options, "timeout": left})


@contextmanager
def timing(job: Job) -> Iterator[None]:
    began = perf_counter()
    try:
        yield
    finally:
        job.planning_time += perf_counter() - began


def await_scene(planner: Planner, request: Request, cancel: Event) -> None:
    """Wait within the request's time for the scene to be prepared, since the verifier would wait for ever."""
    planner.scene.world(planner.options.floor, deadline=clock.now() + request.options["timeout"], cancel=cancel)


def plan(planner: Planner, request: Request, cancel: Event, fork: Fork | None = None) -> Trajectory:
    """Serve a request that has all its options filled in, and its start unless that is a fork."""
    options: dict[str, Any] = {"payload": request.payload, "cancel": cancel, **request.options}
    options["constraints"] = request.constraints
    if request.stroke:
        await_scene(planner, request, cancel)
        return _with_stroke(request.adapted(planner), np.array(request.start, float), request.stroke, _start(request))
    if request.path is not None:
        return planner.retime(request.path, request.deviation, **options)
    if request.goal is None:
        raise PlanningError(Code.INVALID_GOAL, "the request has no goal")
    if fork:
        return request.adapted(planner).replan(
            fork.parent.trajectory, fork.own_time, request.goal, request.via, **options
        )
    options |= {"start_velocity": request.start_velocity, "start_acceleration": request.start_acceleration}
    return request.adapted(planner).plan(cast(ArrayLike, request.start), request.goal, request.via, **options)


def _start(request: Request) -> float:
    return request.options.get("start_time", 0.0)


def _with_stroke(planner: Planner, posture: Array, stroke: Action, start_time: float) -> Trajectory:
    """The arm at rest while its fingers move."""
    resting = hold(planner.robot.joint_names, posture)
    trajectory = replace(resting, actions=(stroke._replace(time=resting.duration),), start_time=start_time)
    planner.verify(trajectory)
    return trajectory


def plan_move(
    planner: Planner, request: Request, cancel: Event, departure: Departure, measured: Array, options: ExecutionOptions
) -> Trajectory:
    """Serve a request with a trajectory that starts exactly at `departure`."""
    position, velocity, _ = departure.state
    if request.goal is None:
        if isinstance(departure, Fork):
            raise PlanningError(Code.ARM_MOVING, "a given path or trajectory starts at rest, but the arm is moving")
        if request.stroke:
            return plan(planner, replace(request, start=position), cancel)
        await_scene(planner, request, cancel)
        given = replace(request.trajectory or plan(planner, request, cancel), start_time=_start(request))
        given = replace(given, lead=lead_for(planner.options.tracking, given))
        given = _in_chain_order(_with_held(given, request, position, planner.robot), planner.robot)
        request.adapted(planner).verify(given, request.payload)
        _check_start(planner, given, (position, measured), options.start_tolerance)
        return led_in(planner, planner.with_waypoints(given), position, request)
    try:
        request = replace(request, start=position, start_velocity=None, start_acceleration=None)
        return plan(planner, request, cancel, departure if isinstance(departure, Fork) else None)
    except PlanningError as refusal:
        too_fast = velocity.any() and refusal.code in _MAY_SUCCEED_FROM_REST
        if not (isinstance(departure, Fork) and too_fast) or _bound(request):
            raise
    braking = planner.stop(departure.parent.trajectory, departure.own_time, request.payload)
    later = {**request.options, "start_time": _start(request) + braking.duration}
    joined = join(braking, plan(planner, replace(request, start=braking.positions[-1], options=later), cancel))
    joined = replace(joined, start_time=_start(request))
    return replace(joined, notes=(*joined.notes, "the arm brakes first, as no motion was found at its speed"))


def _bound(request: Request) -> bool:
    """Whether the request has a constraint that counts from its start, and that braking first would break."""
    entries = [entry for entry in (*request.via, request.goal) if entry]
    goals = [step for step in leaves(entries) if isinstance(step, Arrival)]
    if request.options.get("duration") or any(goal.time is not None for goal in goals):
        return True
    first_goals = [step for step in leaves(entries[0]) if isinstance(step, Arrival)]
    constraints = [each for goal in first_goals for each in constraints_of(goal.constraints, goal)]
    constraints += constraints_of(request.constraints, MoveOptions.of(**request.options))
    return not all(constraint.survives_braking for constraint in constraints)


def columns(names: list[str] | tuple[str, ...], robot: Robot) -> list[int]:
    """Where each joint of the chain stands among names that must be the chain's, in any order."""
    chain = robot.joint_names
    for name in names:
        if name not in chain:
            raise robot.not_planned(name)
    if sorted(names) != sorted(chain):
        raise PlanningError(Code.INVALID_REQUEST, f"the joints must be {', '.join(chain)}, each named once")
    return [names.index(name) for name in chain]


def _with_held(given: Trajectory, request: Request, command: Array, robot: Robot) -> Trajectory:
    """A trajectory may leave out joints that its request holds. They stay at their command."""
    held = {name for each in request.constraints if isinstance(each, Hold) for name in each.joints}
    if not (missing := [name for name in robot.joint_names if name in held and name not in given.joint_names]):
        return given
    still = np.zeros((len(given.times), len(missing)))
    return replace(
        given,
        joint_names=(*given.joint_names, *missing),
        positions=np.hstack([given.positions, still + command[list(map(robot.joint_names.index, missing))]]),
        velocities=np.hstack([given.velocities, still]),
        accelerations=np.hstack([given.accelerations, still]),
    )


def _in_chain_order(given: Trajectory, robot: Robot) -> Trajectory:
    order = columns(given.joint_names, robot)
    rows = {name: getattr(given, name).take(order, axis=1) for name in ("positions", "velocities", "accelerations")}
    return replace(given, joint_names=robot.joint_names, **rows)


def _check_start(planner: Planner, given: Trajectory, postures: tuple[Array, ...], tolerance: float) -> None:
    """It must start at rest near one of the postures. An arm may rest beside its command, and either will do."""
    if max(np.abs(given.velocities[0]).max(), np.abs(given.accelerations[0]).max()) > AT_REST:
        raise PlanningError(Code.INVALID_START, "the trajectory must start with zero velocities and accelerations")
    gaps = np.abs(wrapped(given.positions[0] - np.array(postures), planner.robot.limits.continuous))
    nearest = gaps[gaps.max(axis=1).argmin()]
    if nearest.max() > tolerance + SAME_POSTURE:
        where = f"starts {nearest.max():.3g} from the arm at {given.joint_names[nearest.argmax()]}"
        raise PlanningError(Code.INVALID_START, f"the trajectory {where}, and start_tolerance is {tolerance:g}")


def led_in(planner: Planner, given: Trajectory, command: Array, request: Request) -> Trajectory:
    """A given trajectory, after a short move that closes the gap from the controller's present command.

    A stored plan with a `start_at` keeps its own start, so that move begins before it.
    """
    gaps = wrapped(given.positions[0] - command, planner.robot.limits.continuous)
    turns = (command + gaps - given.positions[0]).round(9)
    given = replace(given, positions=given.positions + turns, start_time=_start(request))
    if np.abs(gaps).max() > SAME_POSTURE:
        options = MoveOptions.of(**request.options)
        # A constraint that counts from its beginning does so from that of the path.
        constraints = [each for each in constraints_of(request.constraints, options) if not each.relative]
        limits: dict[str, Any] = {
            "velocity_scale": options.velocity_scale,
            "acceleration_scale": options.acceleration_scale,
        }
        goal = JointGoal(given.positions[0], constraints=constraints, **limits)
        planner = request.adapted(planner)
        closing = planner.plan(command, goal, payload=request.payload, start_time=_start(request))
        early = closing.duration if request.trajectory and request.start_at is not None else 0.0
        given = replace(join(closing, given), start_time=_start(request) - early)
        planner.verify(given, request.payload)
    return given
