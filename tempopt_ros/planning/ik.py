"""Inverse kinematics for the user: the free postures that meet a goal."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import JointGoal, PoseGoal
from tempopt_ros.model.steps import AllOf, AnyOf, Step
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import leg_from
from tempopt_ros.planning.moving_goals import velocity_of
from tempopt_ros.planning.request import Conditions
from tempopt_ros.planning.search.freeing import out_of_contact
from tempopt_ros.planning.search.inverse_kinematics import DISTINCT, TURN
from tempopt_ros.planning.search.postures import (
    FEW_BATCHES,
    constraint_refusal,
    joint_posture,
    obstruction,
    pose_postures,
)
from tempopt_ros.planning.unfolding import Unfolding
from tempopt_ros.problem import Segment, copy_with, segments_in
from tempopt_ros.robot.travel_time import rest_to_rest


def free_postures(conditions: Conditions, goal: Step, near: Array, budget: Budget, is_timed: bool) -> list[Array]:
    """Distinct ones, the quickest from `near` first. What moves counts if it `is_timed` by the start time."""
    goals = goal.goals if isinstance(goal, AnyOf) else (goal,)
    if not all(isinstance(each, JointGoal | PoseGoal | AllOf) for each in goals):
        wanted = "ik takes a PoseGoal, a JointGoal, an AllOf, or an AnyOf of those"
        raise PlanningError(Code.INVALID_GOAL, f"{wanted}, not {goal!r:.80}")
    cell, limits = conditions.cell, conditions.cell.robot.limits
    near = np.clip(near, limits.lower, limits.upper)
    nodes = Unfolding(cell, limits, (), conditions.options).nodes([goal], ["the goal"])
    time = conditions.options.start_time if is_timed else None
    segments = (segment.following(None, cell, near) for segment in segments_in(nodes))
    found = [each for segment in segments for each in _of(segment, near, budget, time)]
    found = [posture + TURN * np.rint((near - posture) / TURN) * limits.continuous for posture in found]
    distinct: list[Array] = []
    for posture in sorted(found, key=lambda posture: rest_to_rest(np.abs(posture - near), limits.rates)):
        if not distinct or np.abs(posture - distinct).max(axis=1).min() > DISTINCT:
            distinct.append(posture)
    return distinct


def _of(segment: Segment, near: Array, budget: Budget, time: float | None) -> Iterator[Array]:
    """From the first batch that has any, and from the next few. They keep the padding, if any of them does."""
    if time is not None:
        segment = copy_with(segment, velocity=velocity_of(segment)).at(time)
    leg = leg_from(near, segment)
    world = segment.cell.world.touching(segment.goal.touch)
    rules = [rule for rule in leg.rules if not rule.fixes_path]

    def free(batch: Array) -> list[Array]:
        name, code = segment.name, Code.GOAL_IN_COLLISION
        kept = (posture for posture in batch if not constraint_refusal(rules, posture, name))
        if world.traffic and time is not None:
            kept = (posture for posture in kept if not world.traffic.contact(posture, time))
        return [posture for posture in kept if not obstruction(world, segment.arm, segment.robot, posture, name, code)]

    if leg.target is None:
        yield from free(joint_posture(leg)[None])
        return
    batches = map(free, out_of_contact(pose_postures(leg, rules, np.inf, 0, budget), leg, rules, np.inf))
    found = list(chain(next(filter(None, batches), []), *islice(batches, FEW_BATCHES - 1)))
    yield from [posture for posture in found if world.keeps_padding(posture)] or found
