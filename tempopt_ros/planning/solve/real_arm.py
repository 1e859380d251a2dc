"""What the real arm asks of a chain: waits for it to settle, and the points at which its error is bounded."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.em.chain import LOG_DURATION
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg, needs_clock
from tempopt_ros.problem import Problem
from tempopt_ros.tracking.closed_loop import SETTLED, Course, Grid
from tempopt_ros.tracking.factors import Aim, ErrorChain, TightPlace
from tempopt_ros.tracking.prediction import band_of, closed_loop
from tempopt_ros.verify.violation import Violation

STILL = 5e-4  # rad or m within which each joint has settled for a grip: half of what the verifier allows
USABLE = 0.95  # share of an accuracy; the rest is for the verifier's own model
PROBES = SETTLED * np.linspace(0, 1, 97) ** 1.5  # the time constants into a rest at which the error is tested
SHRINKING = 1.25  # times more than the verifier asks for that the error at a tight place is cut
LEAST_CAP = 0.3  # share of the largest joint's cap that the others have at least, so that they may still move
NEAR_A_GOAL = 0.4  # rad from a goal within which a tight place is taken to reach all the way to it


class Demand(NamedTuple):
    """What the real arm must meet at the end of a leg."""

    aims: list[Aim]
    acts_after: float | None  # s of dwell after which it grips, releases or waits


class RealArm:
    """On one chain, whose leg i ends at knot `ends[i]`. The knots may change, and are read as they stand.

    Waits are for the `usable` share of what is asked.
    """

    def __init__(self, problem: Problem, legs: Sequence[Leg], knots: Array, ends: Indices, usable: float = 1.0) -> None:
        assert problem.settings.tracking is not None
        self._knots = knots
        self._ends = ends
        self._usable = usable
        self._joints = len(problem.start.position)
        arms = (leg.segment.arm for leg, count in zip(legs[1:], np.diff(ends), strict=True) for _ in range(count))
        tracking = problem.settings.tracking.per_joint(problem.robot.joint_names)
        self.loop = closed_loop(tracking, arms, knots[:, : self._joints])
        self._state = self.loop.start(problem.start.velocity)
        self._demands = dict(_demands(problem, legs, self.loop.noise))

    def settled(self, legs: Sequence[Leg], spare: float = 0.0) -> Sequence[Leg]:
        """The legs, with the waits that the knots need. Among goals' times, a wait only grows, by `spare` more."""
        legs, timed, state, first = list(legs), needs_clock(legs), self._state, 0
        counts = np.ones(self._ends[-1], np.int64)
        for index in [index for index in self._demands if legs[index].rest]:
            end = self._ends[index]
            waits = self.loop.time_constant * PROBES
            grid = self.grid(legs, counts)
            way = grid.part(slice(*grid.steps.searchsorted([first, end])))
            way = way.part((way.steps < end - 1) | (way.waited == 0))
            course = self.loop.follow(self._knots, way.with_rests(way.steps[-1:], waits[None, 1:]), state)
            wait = self._wait(self._demands[index], Course(*(each[-len(waits) :] for each in course)), waits)
            if not timed:
                legs[index] = legs[index].waiting(wait)
            elif wait > legs[index].settling:
                legs[index] = legs[index].waiting(round(wait + spare * self.loop.time_constant, 3))
            passed = max(int(waits.searchsorted(legs[index].dwell, "right")), 1)
            state, first = course.states[passed - 1 - len(waits)], end
        return legs

    def _wait(self, demand: Demand, course: Course, waits: Array) -> float:
        """The time from which a demand is met for good, in whole milliseconds."""
        wait = 0.0
        for aim in demand.aims:
            offsets, _, reaches = aim.misses(course.postures, course.widths, self.loop.noise)
            misses = np.linalg.norm(offsets, axis=1) + reaches
            wait = max(
                wait, _last_above_one((misses - misses[-1]) / (self._usable * max(USABLE - misses[-1], 1e-9)), waits)
            )
        if demand.acts_after is not None:
            errors = (np.abs(course.postures - course.commands) + course.widths).max(axis=1)
            wait = max(wait, _last_above_one(errors / (self._usable * STILL), waits) - demand.acts_after)
        return math.ceil(1000 * wait * self.loop.patience) / 1000

    def grid(self, legs: Sequence[Leg], counts: Indices) -> Grid:
        """At least that many points in each step, and more in each rest, in which the arm goes on moving."""
        counts = np.maximum(counts, self.loop.least_points(np.exp(self._knots[:-1, LOG_DURATION])))
        rests = np.array([*(leg.dwell for leg in legs[1:-1]), np.inf])
        times = np.append(self.loop.tail, SETTLED) * self.loop.time_constant
        (resting,) = rests.nonzero()
        return Grid.even(counts).with_rests(self._ends[resting + 1] - 1, np.minimum(times, rests[resting, None]))

    def course(self, grid: Grid) -> Course:
        return self.loop.follow(self._knots, grid, self._state)

    def chain(self, layout: KnotLayout, legs: Sequence[Leg], grid: Grid) -> tuple[ErrorChain, Indices, list[Aim]]:
        """The error's transition on the grid; and the aims that are passed on the move, each with a new point."""
        passed = [(i, aim) for i, demand in self._demands.items() for aim in demand.aims if not legs[i].rest]
        steps = self._ends[[index for index, _ in passed]]
        if passed:
            nothing = np.zeros(len(passed))
            grid = grid.merged(Grid(steps, nothing, nothing, nothing + self.loop.delay))
        errors = ErrorChain(self.loop, layout, grid, self._state)
        return errors, np.flatnonzero(grid.shares == 0), [aim for _, aim in passed]


def error_size(problem: Problem) -> int:
    """The coordinates that the error adds to a knot."""
    tracking, joints = problem.settings.tracking, len(problem.start.position)
    return 0 if tracking is None else joints * (2 + (tracking.stiffness is not None and bool(np.any(tracking.lag))))


def passes_accurately(problem: Problem, legs: Sequence[Leg]) -> bool:
    """Whether a goal with an accuracy is passed on the move."""
    return any(is_accurate and not leg.rest for leg, is_accurate in _with_accuracies(problem, legs))


def stopping_for_accuracy(problem: Problem, legs: Sequence[Leg]) -> list[Leg]:
    """The legs, with a rest at each such goal. A wait there meets any accuracy that can be met."""
    return [leg._replace(rest=leg.rest or is_accurate) for leg, is_accurate in _with_accuracies(problem, legs)]


def _with_accuracies(problem: Problem, legs: Sequence[Leg]) -> Iterator[tuple[Leg, bool]]:
    are_accurate = (any(segment.goal.accuracies) for segment in problem.segments)
    return ((leg, sum(islice(are_accurate, leg.goals)) > 0 and leg is not legs[0]) for leg in legs)


def tight_place(
    problem: Problem, legs: Sequence[Leg], index: int, trajectory: Trajectory, violation: Violation
) -> TightPlace:
    """Where the real arm comes too close, on the leg with that index."""
    assert problem.settings.tracking is not None
    time, ratio = violation.time, violation.ratio
    tracking = problem.settings.tracking.per_joint(problem.robot.joint_names)
    band = band_of(trajectory, tracking, repeat(legs[index].segment.arm, len(trajectory.times) - 1))
    posture = trajectory.at(time).position + band.mean(time)
    errors = np.abs(band.mean(time)) + band.margin(time) - band.margins[-1]
    caps = np.maximum(errors, LEAST_CAP * errors.max() + 1e-9) / (SHRINKING * ratio)
    end = min(legs[index - 1].posture, legs[index].posture, key=lambda end: math.dist(end, posture))
    return TightPlace(posture, end if math.dist(end, posture) < NEAR_A_GOAL else posture, caps)


def _demands(problem: Problem, legs: Sequence[Leg], noise: Array) -> Iterator[tuple[int, Demand]]:
    """With the index of each leg that has one. An accuracy that the noise alone would miss is refused."""
    if not any(segment.acts_at_rest or any(segment.goal.accuracies) for segment in problem.segments):
        return
    segments = iter(problem.through([legs[0].posture, *(leg.posture for leg in legs for _ in range(leg.goals))]))
    for index, leg in enumerate(legs):
        aims, acts_after, dwelt = [], None, 0.0
        for segment in islice(segments, leg.goals):
            for (robot, target), accuracy in zip(segment.poses, segment.goal.accuracies, strict=False):
                if accuracy:
                    aims.append(Aim(robot.kinematics, target.position, accuracy))
                    _check_noise(aims[-1], leg.posture, noise, segment.name)
            if segment.acts_at_rest and acts_after is None:
                acts_after = dwelt
            dwelt += segment.goal.dwell
        if index and not leg.moves and (aims or acts_after is not None):
            yield index, Demand(aims, acts_after)


def _check_noise(aim: Aim, posture: Array, noise: Array, name: str) -> None:
    _, _, (share,) = aim.misses(posture[None], 0 * noise, noise)
    if share > USABLE:
        asked = f"{name} asks for an accuracy of {1000 * aim.accuracy:.3g} mm"
        cause = f"the tracking's noise alone moves the tool by {1000 * share * aim.accuracy:.3g} mm there"
        raise PlanningError(Code.INVALID_GOAL, f"{asked}, but {cause}, at three standard deviations")


def _last_above_one(values: Array, times: Array) -> float:
    """When the values fall below 1 for the last time."""
    (above,) = (values[:-1] > 1).nonzero()
    if not len(above):
        return 0.0
    pair = [above[-1] + 1, above[-1]]
    return float(np.interp(1.0, values[pair], times[pair]))
