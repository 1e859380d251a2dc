"""Clearance from the things that move. Its rows have a slope in the clock, so the M-step weighs when to pass."""

from collections.abc import Iterator

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.traffic import REST, Traffic
from tempopt_ros.constraints.clearance import COMPLIANCE, SHORTFALL, SWING, UNIT
from tempopt_ros.constraints.curve import chain_rule, evaluate
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.planning.seed.initial_guess import InitialGuess
from tempopt_ros.problem import Problem, runs_of
from tempopt_ros.tracking.closed_loop import Grid
from tempopt_ros.tracking.factors import ErrorChain, doubts_of

ROW_RANGE = 0.05  # m beyond the clearance at which a row appears; a change of timing brings things near quickly
SPACING = 0.07  # m that an obstacle moves between samples
MAX_SAMPLES = 200  # in a step or a rest
PASSING = 0.08  # share of an obstacle's travel between samples that is kept as extra clearance
LONGEST_LEAP = 0.3  # m that an obstacle may move as an iteration shifts the clock
LEAST_LEAP = 0.1  # s that it may be shifted in any case, or a fast obstacle would stall the optimiser


class TrafficClearance(Factor):
    """For each moving link, a row at each point of a grid. Given the chain of its `errors`, they are the real arm's."""

    def __init__(
        self,
        problem: Problem,
        guess: InitialGuess,
        traffic: Traffic,
        grid: Grid,
        caution: float,
        errors: tuple[ErrorChain, slice] | None = None,
    ) -> None:
        self.steps = grid.steps
        self.count = len(problem.robot.kinematics.drives)
        self.tolerance = SHORTFALL / UNIT / caution
        self.compliance = COMPLIANCE / caution
        self._layout = guess.layout
        self._traffic = traffic
        self._errors = errors
        self._samples = grid.samples()
        self._shares = grid.shares
        start_time = problem.sending_time if errors else problem.start_time
        self._offsets = start_time + guess.waits[grid.steps] + grid.waited + grid.delays
        self._reach = problem.settings.clearance + ROW_RANGE

        (postures,), _ = evaluate(guess.chain.knots, self._samples, 1, guess.layout.joints)
        times, _ = self._times(guess.chain.knots)
        strides = np.linalg.norm(np.diff(postures, axis=0, prepend=postures[:1]), axis=1)
        passes = np.diff(times, prepend=times[0]) * traffic.fleet.top_speed(times[0], times[-1])
        extra = caution * (SWING * strides + PASSING * np.minimum(passes, SPACING))
        self.lower = wanted = np.repeat((problem.settings.clearance + extra)[:, None] / UNIT, self.count, axis=1)
        for leg, first, end in zip(guess.legs[1:], guess.ends, guess.ends[1:], strict=False):
            for body in filter(None, (rule.placed_body for rule in leg.rules if leg.moves)):  # among its neighbours
                wanted[slice(*grid.steps.searchsorted((first, end))), body - 1] = -np.inf

    def linearise(self, knots: Array, rows: Rows) -> None:
        layout, (times, gone) = self._layout, self._times(knots)
        if self._errors:
            errors, points = self._errors
            doubts = doubts_of(errors.course.widths[points], errors.loop.noise)
            distances, gradients = self._traffic.clearances(errors.course.postures[points], times, self._reach, doubts)
            np.matmul(gradients[..., :-1] / UNIT, errors.slopes[points], out=rows.jacobian)
        else:
            (postures,), slopes = evaluate(knots, self._samples, 1, layout.joints)
            distances, gradients = self._traffic.clearances(postures, times, self._reach)
            chain_rule(knots, self._samples, slopes, distances, gradients[:, :, None, :-1] / UNIT, rows.jacobian)
        np.divide(distances, UNIT, out=rows.value)
        rows.jacobian[:, :, layout.clock] = in_time = gradients[..., -1] / UNIT
        rows.jacobian[:, :, layout.log_duration] += in_time * gone[:, None]

    def _times(self, knots: Array) -> tuple[Array, Array]:
        """The scene's time at each point, and how much of that has gone by in its own step."""
        gone = self._shares * np.exp(knots[self.steps, self._layout.log_duration])
        return knots[self.steps, self._layout.clock] + self._offsets + gone, gone


def traffic_factors(
    problem: Problem, guess: InitialGuess, counts: Indices, caution: float, errors: ErrorChain | None = None
) -> Iterator[Factor]:
    """`counts` are the samples that each step needs. A rest gets more: the last one, and each dwell."""
    grid = errors.grid if errors else Grid.even(counts)
    speed = top_speed(problem, guess)
    for leg, end in zip(guess.legs[1:], guess.ends[1:] if errors is None else (), strict=False):
        if rest := leg.dwell + REST * (leg is guess.legs[-1]):
            count = int(np.ceil(caution * np.clip(rest * speed / SPACING, 1, MAX_SAMPLES)))
            grid = grid.with_rests(end[None] - 1, np.linspace(0, rest, count + 1)[None, 1:])
    for traffic, first, end in runs_of(filter(None, [leg.segment.world.traffic]) for leg in guess.legs[1:]):
        points = slice(*grid.steps.searchsorted((guess.ends[first], guess.ends[end])))
        yield TrafficClearance(
            problem, guess, traffic, grid.part(points), caution, (errors, points) if errors else None
        )


def passing_samples(problem: Problem, guess: InitialGuess) -> Array:
    """How many samples each step needs, for the obstacles' own motion."""
    return np.clip(guess.chain.durations * top_speed(problem, guess) / SPACING, 1, MAX_SAMPLES)


def longest_leap(problem: Problem, guess: InitialGuess) -> float:
    """Of the clock in one iteration. Only the nearest obstacles have rows, so a longer one might skip others."""
    speed = top_speed(problem, guess)
    return max(LONGEST_LEAP / speed, LEAST_LEAP) if speed else np.inf


def top_speed(problem: Problem, guess: InitialGuess) -> float:
    end = problem.start_time + guess.chain.knots[-1, guess.layout.clock] + guess.legs[-1].dwell + REST
    fleets = {traffic.fleet for leg in guess.legs[1:] if (traffic := leg.segment.world.traffic)}
    return max((fleet.top_speed(problem.start_time, end) for fleet in fleets), default=0.0)
