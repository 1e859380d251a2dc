"""Requests with a witness, and the faults of an answer by the tests' checks and the referee."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import oracle
import witnesses

from benchmarks.contact import LIGHT_CONTACT, spaced, touches
from benchmarks.reference import Arm, box
from tempopt_ros import Box, Planner, Trajectory


def drawn(arm: Arm, random: np.random.Generator, is_tight: bool = False) -> witnesses.Case:
    return witnesses.random_case(arm.planner.robot, random.integers(2**63), is_tight)


def from_rest_among_boxes(arm: Arm, random: np.random.Generator) -> witnesses.Case:
    """Without times, which would leave no room for what the caller adds."""
    while True:
        case = drawn(arm, random)
        boxes = {name: shape for name, shape in case.obstacles.items() if isinstance(shape, Box)}
        if "start_velocity" not in case.keywords and boxes:
            keywords = {key: value for key, value in case.keywords.items() if key != "duration"}
            return witnesses.Case(case.witness, [replace(goal, time=None) for goal in case.goals], keywords, boxes)


def at_rest(arm: Arm, posture: Any, goals: Sequence = (), obstacles: Sequence = (), **keywords: Any) -> witnesses.Case:
    """A case that has a start in place of a witness."""
    still = np.zeros((2, len(posture)))
    start = Trajectory(arm.planner.robot.joint_names, np.array([0.0, 1.0]), still + posture, still, still)
    return witnesses.Case(start, list(goals), keywords, {f"obstacle {n}": each for n, each in enumerate(obstacles)})


def planner_among(arm: Arm, obstacles: dict, **options: Any) -> Planner:
    planner = Planner(arm.planner.robot, **options)
    for name, shape in obstacles.items():
        planner.scene.add(name, shape)
    return planner


def as_written(shapes: dict) -> list[dict]:
    return [box(each.size, each.position, each.orientation) for each in shapes.values()]


def faults(arm: Arm, case: witnesses.Case, motion: Trajectory) -> list[str]:
    found = witnesses.faults(arm.planner.robot, case, motion)
    obstacles = [core for each in case.obstacles.values() for core in _off_limits(arm, motion, each)]
    found += ["contact"] * touches(arm.referee, spaced(motion), obstacles)
    return found + ["not at rest at the end"] * bool(motion.velocities[-1].any() or motion.accelerations[-1].any())


def _off_limits(arm: Arm, motion: Trajectory, obstacle: Any) -> list:
    """All of it; but of a box that the start touches, only what lies deeper than light contact."""
    if not isinstance(obstacle, Box) or not touches(arm.referee, motion.positions[:1], [obstacle]):
        return [obstacle]
    core = np.subtract(obstacle.size, 2 * LIGHT_CONTACT)
    return [replace(obstacle, size=core)] if core.min() > 0 else []


def is_met(arm: Arm, motion: Trajectory, time: float, goal: Any) -> bool:
    return witnesses.meets(arm.planner.robot, oracle.curve(motion)(time), goal)


def broken(holds: dict[str, Any]) -> list[str]:
    return [name for name, is_kept in holds.items() if not is_kept]
