"""Boxes at random places round an arm of about 0.85 m reach, and problems among them."""

from collections.abc import Sequence

import numpy as np

from benchmarks.reference import Arm, Problem, box, points


def places(random: np.random.Generator, count: int) -> np.ndarray:
    """Within the arm's reach, and clear of its base."""
    turn, reach, height = random.uniform((0, 0.45, 0), (2 * np.pi, 0.8, 0.9), (count, 3)).T
    return np.c_[reach * np.cos(turn), reach * np.sin(turn), height]


def scatter(random: np.random.Generator) -> list[dict]:
    """Four boxes, and four plates of 1 mm, at any angle."""
    sizes = [*random.uniform(0.05, 0.25, (4, 3)), *[(0.3, 0.3, 0.001)] * 4]
    return [box(size, place, random.normal(size=4)) for size, place in zip(sizes, places(random, 8), strict=True)]


def blocked(arm: Arm, random: np.random.Generator, obstacles: Sequence[dict], count: int) -> list[Problem]:
    """Problems whose straight line is not free."""
    problems = []
    while len(problems) < count:
        problem = arm.random_problem(random, obstacles=obstacles)
        if arm.referee.first_contact(np.linspace(*points(problem), 50), obstacles) is not None:
            problems.append(problem)
    return problems
