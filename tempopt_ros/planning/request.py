"""From the arguments of `plan` or `retime` to a `Problem`, or to a refusal of them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.course import Cell
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.shorthand import constraints_of, on_every_arm
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import JointGoal
from tempopt_ros.model.options import MoveOptions, PlannerOptions
from tempopt_ros.model.steps import Step, check_step
from tempopt_ros.model.trajectory import State, polyline
from tempopt_ros.planning.moving_goals import lead_of, with_motion
from tempopt_ros.planning.search.postures import check_start, obstruction
from tempopt_ros.planning.starts import start_state
from tempopt_ros.planning.unfolding import Unfolding
from tempopt_ros.problem import Corridor, Problem, segments_in
from tempopt_ros.robot.limits import check_range

MAX_VIA = 2000
WRAPPED = np.pi + 1e-3  # a continuous joint whose values are all within this may have been wrapped into one turn


class Conditions(NamedTuple):
    """What holds for the whole of a request."""

    cell: Cell
    settings: PlannerOptions
    options: MoveOptions
    constraints: object  # as the user gave them


def steps_of(goal: Step, via: Iterable[Step] | None) -> tuple[list[Step], list[str]]:
    """The steps of a request, with the name of each in a refusal."""
    if via is not None and not np.iterable(via):
        raise PlanningError(Code.INVALID_GOAL, f"via must be a list of goals, not {via!r:.80}")
    steps = [] if via is None else list(via)
    if isinstance(goal, list | tuple) and goal:
        steps += goal
        names = [f"step {number}" for number in range(1, len(steps) + 1)]
    else:
        names = [*(f"via point {number}" for number in range(1, len(steps) + 1)), "the goal"]
        steps.append(goal)
    if len(steps) > MAX_VIA + 1:
        raise PlanningError(Code.INVALID_REQUEST, f"{len(steps) - 1} via points are too many; the most is {MAX_VIA}")
    for step, name in zip(steps, names, strict=True):
        check_step(step, name)
    return steps, names


def problem_to_goals(conditions: Conditions, start: State, goal: Step, via: Iterable[Step] | None = ()) -> Problem:
    cell, settings, options, constraints = conditions
    steps, names = steps_of(goal, via)
    world = _start_world(cell, start.position)
    asked = on_every_arm(constraints_of(constraints, options), cell.robot)
    rules = tuple(constraint.bind(cell.robot, start.position) for constraint in asked)
    check_start(rules, start)
    unfolding = Unfolding(cell, world.robot.limits.widened(start.position), rules, options)
    nodes = unfolding.nodes(steps, names)
    lead = lead_of(nodes, settings.tracking) if unfolding.has_velocity else 0.0
    nodes = with_motion(nodes, settings.tracking) if unfolding.has_velocity else nodes
    start_time = options.start_time + lead
    traffic = cell.world.traffic and cell.world.touching(next(segments_in(nodes)).goal.touch).traffic
    for time in sorted({options.start_time, start_time}):  # the real arm's, and that for which the command is meant
        if traffic and (contact := traffic.contact(start.position, time)):
            message = f"at the start, {contact.words} at {time:.3f} s by the scene's clock"
            raise PlanningError(Code.START_IN_COLLISION, message, contact[:2])
    is_task = unfolding.is_task or world is not cell.world
    return Problem(start, nodes, settings, cell, options.duration, is_task, start_time=start_time, lead=lead)


def _start_world(cell: Cell, posture: Array) -> World:
    """The cell's own, or one in which light contact at the start may be left."""
    check = partial(obstruction, arm=cell.arm, robot=cell.robot, posture=posture, name="the start")
    if not check(cell.world, contact_code=Code.COLLISION):
        return cell.world
    world = cell.world_from(posture)
    if refusal := check(world, contact_code=Code.START_IN_COLLISION):
        raise refusal
    return world


def problem_along_path(conditions: Conditions, path: Array, deviation: float) -> Problem:
    robot = conditions.cell.robot
    names, limits = robot.joint_names, robot.limits
    start = start_state(robot, path[0], None, None)
    is_wrapped = limits.continuous & (np.abs(path).max(axis=0) <= WRAPPED)
    turns = np.rint(np.diff(path, axis=0, prepend=path[:1]) / (2 * np.pi)) * is_wrapped
    path = path - 2 * np.pi * np.cumsum(turns, axis=0)
    problem = problem_to_goals(conditions, start, JointGoal(path[-1]))
    (segment,) = problem.through([start.position])

    world, limits = segment.world, segment.limits
    worst = np.maximum(limits.lower - path, path - limits.upper).max(axis=1).argmax()
    check_range(names, limits, path[worst], f"point {worst + 1} of the path", Code.INVALID_GOAL)
    if contact := world.first_contact(polyline(names, path)):
        after = f"after point {int(contact.time) + 1} of the path"
        raise PlanningError(Code.COLLISION, f"{contact.words} {after}")
    if refusal := obstruction(world, segment.arm, robot, path[-1], "the path's end", Code.GOAL_IN_COLLISION):
        raise refusal
    return problem.along([replace(segment, corridor=Corridor(path, deviation))])
