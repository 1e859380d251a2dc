"""What a trajectory remembers of how it was optimised, so that `replan` can go on from there."""

import math
from typing import NamedTuple

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.em.multipliers import Multipliers
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.seed.initial_guess import InitialGuess
from tempopt_ros.planning.solve.refinement import Refinement
from tempopt_ros.problem import Problem

SAME_TIME = 1e-5  # s


class OldLeg(NamedTuple):
    """The fields of a `Leg` that hold on to no scene."""

    goals: int
    dwell: float
    earliest: float
    latest: float
    settling: float
    moves: bool
    conditions: tuple

    @classmethod
    def of(cls, leg: Leg, problem: Problem) -> "OldLeg":
        conditions = _conditions_of(leg, problem)
        return cls(leg.goals, leg.dwell, leg.earliest, leg.latest, leg.settling, leg.moves, conditions)

    def is_like(self, other: "OldLeg") -> bool:
        """Whether only their goals' places may differ."""
        times = ((leg.dwell, max(leg.earliest, 0.0), leg.latest) for leg in (self, other))
        has_same_times = all(math.isclose(*pair, abs_tol=SAME_TIME) for pair in zip(*times, strict=True))
        return has_same_times and self.moves == other.moves and self.conditions == other.conditions


def _conditions_of(leg: Leg, problem: Problem) -> tuple:
    """Something that changes with the planner's options, the scene's objects, and a leg's limits and constraints."""
    limits = leg.limits.rates.tobytes(), leg.paces, len(leg.rules), leg.rest, leg.segment.goal.accuracies
    return problem.settings, list(leg.segment.cell.scene.objects), *limits


class WarmStart(NamedTuple):
    """Leg i ends at knot `ends[i]`, and the first is the start."""

    durations: Array
    states: Array
    ends: Indices
    legs: list[OldLeg]
    choices: list[int]  # for each segment, the alternative that it belongs to
    refinement: Refinement
    multipliers: Multipliers
    bending: float = 0.0  # rad or m by which its goals have been moved since it was optimised

    @classmethod
    def of(cls, problem: Problem, guess: InitialGuess, refinement: Refinement, multipliers: Multipliers) -> "WarmStart":
        legs = [OldLeg.of(leg, problem) for leg in guess.legs]
        choices = [segment.source.choice for segment in problem.segments]
        return cls(guess.chain.durations, guess.states, guess.ends, legs, choices, refinement, multipliers)
