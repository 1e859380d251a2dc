"""Requests that differ in what is round the arm. Each function plans one, and returns the faults of the answer."""

import numpy as np
import oracle
import real_arms
import workcells

from benchmarks.contact import spaced
from benchmarks.reference import Arm, box
from benchmarks.soak.judging import as_written, broken, drawn, faults, from_rest_among_boxes, planner_among
from tempopt_ros import Box, Tracking

GIVE = 1e-4  # m by which the referee's distances may be off
PERIOD = 0.01  # s between the postures that the referee tests, where time matters
REST = 1.0  # s for which the arm's resting place must stay clear


def tight(arm: Arm, random: np.random.Generator) -> list[str]:
    case = drawn(arm, random, is_tight=True)
    return faults(arm, case, case.plan(arm.planner))


def padded(arm: Arm, random: np.random.Generator) -> list[str]:
    """The padding gives way near a start or goal that is closer, so it is judged only where none is."""
    case, padding = from_rest_among_boxes(arm, random), random.uniform(0.001, 0.015)
    motion, boxes = case.plan(planner_among(arm, {}, padding=padding)), as_written(case.obstacles)
    ends = oracle.curve(motion)([0, *motion.via_times, motion.duration])
    gives_way = arm.referee.first_contact(ends, boxes, padding=padding + GIVE) is not None
    is_kept = gives_way or arm.referee.first_contact(spaced(motion), boxes, padding=padding - GIVE) is None
    return faults(arm, case, motion) + broken({"padding": is_kept})


def lagging(arm: Arm, random: np.random.Generator) -> list[str]:
    """Each joint of the real arm lags by 20% more or less than stated."""
    case, lag = from_rest_among_boxes(arm, random), random.uniform(0.005, 0.1)
    motion = case.plan(planner_among(arm, {}, tracking=Tracking(lag=lag)))
    _, commands = real_arms.commands(motion, afterwards=5 * lag)
    real = real_arms.lagging(commands, lag * real_arms.corners(random, 1, commands.shape[1], 0.2)[0])
    contact = arm.referee.first_contact(real[:: round(PERIOD / real_arms.PERIOD)], as_written(case.obstacles))
    return faults(arm, case, motion) + broken({"the real arm touches": contact is None})


def crossed(arm: Arm, random: np.random.Generator) -> list[str]:
    """Up to three boxes pass where the witness's tool is. They may leave no way."""
    case = from_rest_among_boxes(arm, random)
    planner, start_time, moving = planner_among(arm, case.obstacles), random.uniform(0, 5), []
    for number, time in enumerate(random.uniform(0.2, 1, random.integers(1, 4)) * case.witness.duration):
        velocity, size = random.normal(0, 0.5, 3), random.uniform(0.02, 0.15, 3)
        position = arm.pose(case.witness.at(time).position)[0] - time * velocity
        planner.scene.add(f"moving {number}", Box(size, position=position), velocity=velocity, time=start_time)
        moving.append(box(size, position) | {"velocity": velocity})
    keywords = case.keywords | {"start_time": start_time, "timeout": 0.5}
    motion = planner.plan(case.witness.positions[0], case.goals[-1], case.goals[:-1], **keywords)
    times = np.arange(0, motion.duration + REST, PERIOD)
    contact = arm.referee.first_contact(oracle.curve(motion)(np.minimum(times, motion.duration)), moving, times)
    return faults(arm, case, motion) + broken({"something that moves is touched": contact is None})


def task(arm: Arm, random: np.random.Generator) -> list[str]:
    """The judge follows each box from the table into the hand and back."""
    cell = workcells.random_task(arm.planner.robot, random.integers(2**63))
    motion = cell.planner().plan(cell.start, cell.steps)
    try:
        cell.assert_safe(motion)
    except AssertionError as fault:
        return [str(fault) or "a limit"]
    return []
