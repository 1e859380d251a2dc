"""One way through the goals becomes a verified trajectory, by EM."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.constraints.configuration import flips_along, has_sides
from tempopt_ros.em.chain import PINNED
from tempopt_ros.em.multipliers import Multipliers
from tempopt_ros.em.solver import STATE_DAMPING, DampingSchedule, Solver, StoppingRule
from tempopt_ros.errors import Code
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg, has_traffic, is_timed
from tempopt_ros.planning.seed.flying import expected_duration, may_fly
from tempopt_ros.planning.seed.initial_guess import InitialGuess
from tempopt_ros.planning.seed.moving_start import slowing_down_first
from tempopt_ros.planning.seed.passing import waiting_first
from tempopt_ros.planning.solve.explanation import explain
from tempopt_ros.planning.solve.factors import (
    coupling_factors,
    effort_factors,
    joint_limits,
    keeps_clearance,
    time_factors,
    tracking_factors,
)
from tempopt_ros.planning.solve.fallback import slowed_until_valid, stop_and_go
from tempopt_ros.planning.solve.meetings import last_meeting, weighted_duration
from tempopt_ros.planning.solve.real_arm import RealArm
from tempopt_ros.planning.solve.refinement import CURABLE, OF_THE_REAL_ARM, Refinement
from tempopt_ros.planning.solve.timeline import trajectory_of
from tempopt_ros.planning.solve.traffic import longest_leap
from tempopt_ros.planning.solve.warm_start import WarmStart
from tempopt_ros.problem import Problem, copy_with
from tempopt_ros.verify.request import check_request
from tempopt_ros.verify.violation import Check, Violation

ROUNDS = 4  # of optimising and verifying, after which another way is likelier to succeed
TRACKING_ROUNDS = 4  # more, for objections that only the real arm raises
SPARE_SETTLING = 1.0  # time constants added to a wait that must be fixed before the motion is known
IN_THE_OPEN = StoppingRule(gap=0.01, iterations=60)
NEAR_OBSTACLES = StoppingRule(gap=0.2, iterations=30)  # iterations cost far more, and the last ones gain little
FURTHER_ARM_ITERATIONS = 20  # arms share one step length, so each holds the others back
NEAR_OBSTACLES_SHIFT = 0.25  # rad that a joint may move in an iteration, as only the nearest obstacles have rows
SEVERAL_ARMS_SHIFT = 0.1  # likewise; with twice the links near obstacles, longer steps keep overshooting
MEETING_DAMPING = STATE_DAMPING._replace(initial=0.008, delay=14)  # from a valid meeting on to the earliest
HOPELESS = 1.15  # times the meeting to beat after a first pass; further passes were seen to gain 10% at most
RESUMED_ITERATIONS = 15  # a solution that needs more to fit a new problem is no better than a first guess
NOWHERE = 5e-5  # a motion that goes no further than this is not worth optimising


def optimise(
    problem: Problem, legs: Sequence[Leg], budget: Budget, earlier: WarmStart | None = None, to_beat: float = np.inf
) -> Trajectory | Violation:
    """The optimum near the legs' first guess, or what is wrong with the nearest that can be had.

    Legs that have the knots of an `earlier` solution get one round, with its rows and multipliers.
    A meeting is given up, unverified, as soon as its `weighted_duration` cannot be less than `to_beat`.
    """
    if not problem.starts_moving and _goes_nowhere(legs):
        return stop_and_go(problem, legs)
    if any(leg.path and leg.path.is_far_too_fast for leg in legs):
        return Violation(Check.CONSTRAINT, "a path is far too fast for the joints")
    if earlier:
        return _refined(problem, legs, budget, earlier.refinement, earlier)
    legs = slowing_down_first(problem, waiting_first(legs))
    refinement = Refinement.first(legs)
    if not may_fly(problem, legs):
        return _refined(problem, legs, budget, refinement, to_beat=to_beat)
    flown = _refined(problem, legs, budget, refinement._replace(flies=True))
    if isinstance(flown, Trajectory) and flown.duration < expected_duration(problem.start, legs):
        return flown
    found = _refined(problem, legs, budget, refinement)
    motions = [each for each in (flown, found) if isinstance(each, Trajectory)]
    return min(motions, key=lambda motion: motion.duration) if motions else found


def _refined(
    problem: Problem,
    legs: Sequence[Leg],
    budget: Budget,
    refinement: Refinement,
    earlier: WarmStart | None = None,
    to_beat: float = np.inf,
) -> Trajectory | Violation:
    """Optimise and verify, with more rows after each objection."""
    guess = refinement.initial_guess(problem, legs)
    violations: list[Violation] = []
    valid_command: InitialGuess | None = None  # the last that failed only for the real arm
    while _has_rounds_left(violations):
        solver, arm = _converge(problem, guess, refinement, budget, earlier.multipliers if earlier else None)
        if beaten := _check_meeting(problem, guess, HOPELESS * to_beat):
            return beaten
        if not refinement.clearance and not keeps_clearance(problem, guess, arm):
            refinement = refinement.with_clearance()
            guess = refinement.initial_guess(problem, legs)
            solver, arm = _converge(problem, guess, refinement, budget)
        if refinement.clearance and problem.has_moving_target and not earlier:
            solver, arm = _converge(problem, guess, refinement, budget)  # a meeting slides far from its first rows
        elif solver.converged and not earlier and last_meeting(problem.segments) is not None:
            solver, arm = _converge(problem, guess, refinement, budget, damping=MEETING_DAMPING)
        if arm and not guess.layout.timed:
            guess.legs = arm.settled(guess.legs)
        if beaten := _check_meeting(problem, guess, to_beat):
            return beaten
        trajectory = trajectory_of(problem, guess.legs, guess.chain.durations, guess.states, guess.ends)
        violation = check_request(trajectory, problem) or _check_configuration(problem, guess)
        if violation is None:
            warm_start = WarmStart.of(problem, guess, refinement, solver.multipliers)
            limits, is_sure = explain(problem, guess, solver.sites)
            return copy_with(trajectory, explanation=limits, sure_saving=is_sure, warm_start=warm_start)
        if earlier:
            return violation
        violations.append(violation)
        departures = np.cumsum(np.r_[0.0, guess.leg_durations] + [leg.dwell for leg in guess.legs])
        if violation.check in OF_THE_REAL_ARM:
            valid_command = guess.frozen()
            refinement, legs, needs_new_guess = refinement.for_real_arm(
                violation, problem, legs, trajectory, departures
            )
        elif remedy := refinement.after(violation, problem, legs, departures):
            refinement, needs_new_guess = remedy
        else:
            break
        if needs_new_guess:
            guess = refinement.initial_guess(problem, legs)
    if valid_command and not (problem.starts_moving or is_timed(legs)):
        steps, states, ends = valid_command.chain.durations, valid_command.states, valid_command.ends
        if isinstance(
            slow := slowed_until_valid(problem, valid_command.legs, steps, states, ends, OF_THE_REAL_ARM), Trajectory
        ):
            return copy_with(slow, notes=("the whole motion is slowed down, so that the real arm follows it closely",))
    # If a cure only breaks the optimiser, the violation that called for it is the one to tell.
    return next((violation for violation in reversed(violations) if violation.check in CURABLE), violations[0])


def _check_meeting(problem: Problem, guess: InitialGuess, to_beat: float) -> Violation | None:
    if to_beat == np.inf:
        return None
    trajectory = trajectory_of(problem, guess.legs, guess.chain.durations, guess.states, guess.ends)
    is_sooner = weighted_duration(problem, trajectory) < to_beat
    return None if is_sooner else Violation(Check.REQUEST, "the target can be met sooner in another posture")


def _has_rounds_left(violations: Sequence[Violation]) -> bool:
    of_the_real_arm = sum(violation.check in OF_THE_REAL_ARM for violation in violations)
    return len(violations) - min(of_the_real_arm, TRACKING_ROUNDS) < ROUNDS


def _goes_nowhere(legs: Sequence[Leg]) -> bool:
    if any(leg.velocities is not None or (leg.span and leg.corners is not None) for leg in legs):
        return False
    return all(max(np.abs(leg.posture - legs[0].posture).tolist()) <= NOWHERE and not leg.path for leg in legs[1:])


def _converge(
    problem: Problem,
    guess: InitialGuess,
    refinement: Refinement,
    budget: Budget,
    multipliers: Multipliers | None = None,
    damping: DampingSchedule = STATE_DAMPING,
) -> tuple[Solver, RealArm | None]:
    """Move the guess's own knots to the optimum."""
    layout = guess.layout
    chain = layout.chain(guess.chain.knots, guess.chain.roles.copy())
    price = 1 / sum(chain.durations.tolist())  # of a second, so that the whole cost is about 1
    couplings = coupling_factors(problem, guess, refinement, price)
    arm = (
        RealArm(problem, guess.legs, chain.knots, guess.ends, refinement.accuracy)
        if problem.settings.tracking
        else None
    )
    if arm:
        if layout.timed or layout.errors.stop > layout.errors.start:
            guess.legs = arm.settled(guess.legs, SPARE_SETTLING)
        couplings += tracking_factors(problem, guess, refinement, arm)
    if not couplings and np.count_nonzero(guess.travel) < guess.travel.size:  # joints with nowhere to go stay still
        is_idle = ~guess.travel.any(axis=0) & (problem.start.velocity == 0) & (problem.start.acceleration == 0)
        layout.states(chain.roles)[:, :, is_idle] = PINNED
    factors = [
        joint_limits(problem, guess, chain, price),
        *couplings,
        *effort_factors(problem, guess, price),
        *time_factors(guess, is_coupled=bool(couplings)),
    ]
    is_near_obstacles = refinement.clearance or has_traffic(guess.legs)
    if has_traffic(guess.legs):
        chain.max_shift[layout.clock] = longest_leap(problem, guess)
    if is_near_obstacles:
        chain.max_shift[layout.position] = NEAR_OBSTACLES_SHIFT if len(problem.robot.arms) == 1 else SEVERAL_ARMS_SHIFT
    gap, iterations = NEAR_OBSTACLES if is_near_obstacles else IN_THE_OPEN
    iterations += FURTHER_ARM_ITERATIONS * (len(problem.robot.arms) - 1)
    leg_count = len(guess.legs) - 1
    iterations = RESUMED_ITERATIONS if multipliers else iterations
    rule = StoppingRule(gap, iterations + leg_count)  # each leg has a duration of its own to settle
    solver = Solver(chain, factors, price, rule, layout.position if couplings else None, multipliers, damping)
    doing = "optimising"
    if guess.legs[1].segment.corridor is not None:
        doing += f" {leg_count} segments; a larger deviation needs fewer"
    budget.check(doing)
    for _ in solver:
        budget.check(doing)
    return solver, arm


def _check_configuration(problem: Problem, guess: InitialGuess) -> Violation | None:
    """The optimiser may meet a pose at another posture than the search chose, but not in another configuration."""
    robot = problem.robot
    has_freedom = [leg.target is not None for leg in guess.legs[1:]]
    if problem.settings.configuration == "any" or not any(has_freedom) or not has_sides(robot):
        return None
    chosen = np.array([leg.posture for leg in guess.legs])
    reached = guess.chain.knots[guess.ends, guess.layout.position]
    needless_flips = flips_along(robot, reached) & ~flips_along(robot, chosen)
    if not needless_flips[has_freedom].any():
        return None
    return Violation(Check.CONFIGURATION, "the arm changes its configuration for no need", Code.NO_SOLUTION)
