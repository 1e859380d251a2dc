"""The factors on a first guess: what its motion costs, and what it must keep to."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.clearance import Clearance, wanted_clearances
from tempopt_ros.constraints.clock import KnotTimes, ShortestSteps
from tempopt_ros.constraints.curve import Samples, evaluate, spread_samples
from tempopt_ros.constraints.knots import ACCELERATION, POSITION
from tempopt_ros.constraints.limits import JointLimits
from tempopt_ros.constraints.pose import pose_factors
from tempopt_ros.constraints.rule import Span
from tempopt_ros.constraints.torque import Effort, TorqueLimits
from tempopt_ros.em.chain import PINNED, Chain
from tempopt_ros.em.factor import Factor
from tempopt_ros.planning.legs import has_traffic
from tempopt_ros.planning.seed.initial_guess import SLOWDOWN, InitialGuess
from tempopt_ros.planning.solve.meetings import discount_factors, meeting_factors
from tempopt_ros.planning.solve.real_arm import RealArm
from tempopt_ros.planning.solve.refinement import Refinement
from tempopt_ros.planning.solve.traffic import passing_samples, traffic_factors
from tempopt_ros.problem import Problem, runs_of
from tempopt_ros.robot.limits import Limits
from tempopt_ros.tracking.factors import Accuracy, ErrorCap, RealClearance, doubts_of

# Prices of each joint's squared position, velocity, acceleration and jerk, in their limits, against that of time.
SMOOTHNESS = np.array([0.0, 1e-2, 1e-3, 1e-3])
MINIMUM_JERK_SQUARES = np.array([1.0, 1.43, 17.1, 720])  # mean squared rates over a unit distance in a unit time
GENTLENESS = np.array([0.0, 0.02, 0.04, 0.02]) / MINIMUM_JERK_SQUARES  # added in a leg with time to spare
DIRECTNESS = np.array([0.0, 0.05, 0.0, 0.0])  # keeps joints from wandering to shorten the tool's path by a little
ACCELERATION_ROWS = 3  # that `JointLimits` has for each step
SLOWEST = 1e-3  # share of full speed below which a leg's rates are not priced any higher
SAMPLE_SPACING = 0.08  # rad that a joint moves between samples of the curve
MAX_SAMPLES = 100  # in a step, which bounds the memory of a very long one
RULE_SAMPLES = 4  # in a step at least; for clearances, one will do
CONTOUR_SAMPLES = 6  # as a speed that is held may ripple within a step
SHORTEST_STEP = 1 / 30  # of its first guess, so that no leg shrinks to nothing
EFFORT_SHARES = 0.25, 0.5  # values of `InitialGuess.effort_share` from which a step has a second and a third sample
DAMPED_SHARE = 0.97  # of a torque limit that damping may take; the rest is for the load
BANDED_CAUTION = 0.6  # the real arm's band, which grows with the speed too, covers some of what passes between samples
SAMPLED_SHORTFALL = 1e-3  # m by which a motion that never had clearance rows may miss the clearance


class ClearanceAims(NamedTuple):
    world: World
    points: slice  # the samples that lie in it
    wanted: Array  # the clearances that each must keep


def coupling_factors(problem: Problem, guess: InitialGuess, refinement: Refinement, price: float) -> list[Factor]:
    """Those that tie the joints to one another. `price` is the cost of a second."""
    legs, ends = guess.legs[1:], guess.ends
    position_roles = guess.layout.states(guess.chain.roles)[:, POSITION]
    poses = defaultdict(list)  # for each link or held object
    for knot, leg in zip(ends[1:], legs, strict=True):
        if leg.target is not None and not leg.moves and (position_roles[knot] != PINNED).any():
            for robot, target in leg.segment.poses:
                poses[problem.robot if robot is leg.segment.cell.robot else robot].append((knot, target, leg.posture))
    factors = [factor for robot, own in poses.items() for factor in pose_factors(robot.kinematics, guess.layout, own)]
    factors += [*meeting_factors(guess), *discount_factors(guess, price)]
    # The command lies within the real arm's band nearly always, so beside that it has rows only after an objection.
    if refinement.clearance and (problem.settings.tracking is None or refinement.command_clearance):
        caution = refinement.density  # each objection of the verifier raises both
        samples = _samples(guess, refinement.density, least=1)
        (postures,), _ = evaluate(guess.chain.knots, samples, 1, guess.layout.joints)
        for world, points, wanted in clearance_aims(problem, guess, samples.steps, postures, caution):
            own = Samples(samples.steps[points], samples.weights[points])
            factors.append(Clearance(world, own, problem.settings.clearance, wanted, caution))
    if has_traffic(guess.legs):
        counts = _sample_counts(guess, refinement.density, passing_samples(problem, guess))
        factors += traffic_factors(problem, guess, counts, refinement.density)
    rules = runs_of(leg.rules for leg in legs)
    if not (rules or refinement.torque):
        return factors
    least = np.repeat([CONTOUR_SAMPLES if leg.path else RULE_SAMPLES for leg in legs], guess.step_counts)
    samples = _samples(guess, refinement.density, least)
    for arm, first, end in runs_of([leg.segment.arm] for leg in legs if refinement.torque):
        if (dynamics := arm.dynamics()) is not None:
            own = samples.within(ends[first], ends[end], with_first=True)
            factors.append(TorqueLimits(dynamics, arm.robot.limits, own, refinement.usable))
    for rule, first, end in rules:
        own = samples.within(ends[first], ends[end], with_first=True)
        unit_cost = price / problem.settings.time_cost
        own_ends = ends[first : end + 1]
        span = Span(
            guess.layout, guess.chain.knots, own_ends, own, refinement.usable, unit_cost, refinement.tube_radius
        )
        factors += rule.factors(span)
    return factors


def tracking_factors(problem: Problem, guess: InitialGuess, refinement: Refinement, arm: RealArm) -> Iterator[Factor]:
    """Those on the real arm, if the knots have room for its error."""
    if guess.layout.errors.start == guess.layout.errors.stop:
        return
    least = passing_samples(problem, guess) if has_traffic(guess.legs) else 1
    counts = _sample_counts(guess, refinement.density, least)
    grid = arm.grid(guess.legs, counts)
    errors, passing, aims = arm.chain(guess.layout, guess.legs, grid)
    yield errors
    if has_traffic(guess.legs):
        yield from traffic_factors(problem, guess, counts, refinement.density, errors)
    yield from (Accuracy(errors, point, aim, refinement.accuracy) for point, aim in zip(passing, aims, strict=True))
    yield from (ErrorCap(errors, place) for place in refinement.tight_places)
    if refinement.clearance:
        caution, postures = refinement.density, arm.course(errors.grid).postures
        aimed = clearance_aims(problem, guess, errors.grid.steps, postures, BANDED_CAUTION * caution, arm)
        for world, points, wanted in aimed:
            yield RealClearance(errors, points, world, problem.settings.clearance, wanted, caution)


def joint_limits(problem: Problem, guess: InitialGuess, chain: Chain, price: float) -> JointLimits:
    limits = guess.legs[1].segment.limits
    leg_rates = guess.polyline.leg_rates
    weights = np.empty((len(chain.knots) - 1, guess.layout.joints, 4))
    weights[:] = SMOOTHNESS
    if np.inf in limits.torque.tolist():  # in a joint without a torque limit, acceleration stands in for the effort
        weights[:, :, ACCELERATION] += np.isinf(limits.torque) / (ACCELERATION_ROWS * problem.settings.time_cost)
    if guess.layout.timed or np.count_nonzero(guess.polyline.least_times):
        weights += _slow_leg_weights(guess, leg_rates).repeat(guess.step_counts, axis=0)
    rates = leg_rates.repeat(guess.step_counts, axis=0)
    first_bounds = guess.moving_start.rate_bounds(rates) if guess.moving_start else None
    damped = None
    if guess.legs[1].segment.world.has_obstacles and problem.can_slow_down and not guess.layout.timed:
        damped = _cap_by_damping(rates[:, 0], limits)
    return JointLimits(chain, np.array([limits.lower, limits.upper]), rates, price * weights, first_bounds, damped)


def _cap_by_damping(speeds: Array, limits: Limits) -> NDArray[np.bool_] | None:
    """Lower the speeds at which damping alone takes all of a torque, and say of which joints, if any.

    That spares a second round with torque rows, which among obstacles is costly.
    """
    loads = limits.damping / (DAMPED_SHARE * limits.usable_torque) * speeds
    if loads.max() <= 1:
        return None
    speeds /= np.maximum(loads, 1.0)
    return loads.max(axis=0) > 1


def _slow_leg_weights(guess: InitialGuess, rates: Array) -> Array:
    """In a slow leg, rates are priced against those of a motion of its own length and duration."""
    durations = guess.leg_durations[:, None, None]
    full_speed_times = (guess.travel / rates[:, 0]).max(axis=1)[:, None, None]
    lengths = np.maximum(full_speed_times, SLOWEST * durations)
    row_units = rates[:, [0, 0, 1, 2]].swapaxes(1, 2)  # (legs, joints, orders), the limits in which rows are measured
    in_own_units = row_units / row_units[:, :, :1] * durations ** np.arange(4) / lengths
    paced_times = np.add.reduceat(guess.polyline.least_times, guess.polyline.ends[:-1])
    paced_times *= [not leg.path for leg in guess.legs[1:]]  # a contour leaves no way to wander
    shares = np.sign(paced_times)
    if guess.moving_start:  # whose first leg has time to turn round in, which the price must not make it keep
        shares[0] = min(SLOWDOWN * paced_times[0] / guess.leg_durations[0], 1.0) ** 2
    prices = GENTLENESS * (1 - 1 / guess.spare[:, None]) ** 2 + DIRECTNESS * shares[:, None]
    return prices[:, None] * in_own_units**2


def effort_factors(problem: Problem, guess: InitialGuess, price: float) -> Iterator[Factor]:
    legs = guess.legs[1:]
    ends = guess.ends.tolist()
    durations = guess.chain.durations
    time_cost = problem.settings.time_cost
    samples = 1 + bisect(EFFORT_SHARES, guess.effort_share)
    for arm, first, end in runs_of([leg.segment.arm] for leg in legs):
        if (weightless := arm.dynamics(gravity=False)) is not None:
            own = durations[ends[first] : ends[end]]
            yield Effort(weightless, legs[first].limits, own, price, time_cost, samples, ends[first])


def time_factors(guess: InitialGuess, is_coupled: bool) -> Iterator[Factor]:
    if not (guess.layout.timed or is_coupled):
        return
    last_steps = guess.ends[1:] - 1
    if guess.layout.timed:
        windows = np.tile([-np.inf, np.inf], (guess.ends[-1], 1))
        windows[last_steps] = [(leg.earliest or -np.inf, leg.latest) for leg in guess.legs[1:]]
        is_open_ended = any(leg.moves for leg in guess.legs) or has_traffic(guess.legs)
        end = guess.chain.knots[-1, guess.layout.clock] if is_open_ended else None
        yield KnotTimes(guess.layout, guess.waits, windows, end)
    if is_coupled and len(last_steps) > 1:
        yield ShortestSteps(guess.layout, last_steps, SHORTEST_STEP * guess.chain.durations[last_steps])


def clearance_aims(
    problem: Problem, guess: InitialGuess, steps: Indices, postures: Array, caution: float, arm: RealArm | None = None
) -> Iterator[ClearanceAims]:
    """For each run of legs in one scene, at postures that lie in those steps."""
    goals = guess.polyline.waypoints[guess.polyline.ends]
    for world, first, end in runs_of([leg.segment.world] for leg in guess.legs[1:]):
        points, own_goals = slice(*steps.searchsorted((guess.ends[first], guess.ends[end]))), goals[first : end + 1]
        doubts = doubts_of(0 * own_goals, arm.loop.noise) if arm else None
        wanted = wanted_clearances(world, problem.settings.clearance, postures[points], own_goals, caution, doubts)
        for index in range(first, end):
            for body in filter(None, (rule.placed_body for rule in guess.legs[index + 1].rules)):
                begin, finish = steps[points].searchsorted(guess.ends[index : index + 2])
                wanted[begin:finish, body - 1] = -np.inf
        yield ClearanceAims(world, points, wanted)


def keeps_clearance(problem: Problem, guess: InitialGuess, arm: RealArm | None = None) -> bool:
    """Whether the knots, as they stand, keep the clearance from the obstacles."""
    if not any(leg.segment.world.has_obstacles for leg in guess.legs):
        return True
    if arm:
        grid = arm.grid(guess.legs, _sample_counts(guess, density=1.0, least=1))
        steps, (_, postures, widths, _) = grid.steps, arm.course(grid)
    else:
        samples = _samples(guess, density=1.0, least=1)
        steps, (postures,) = samples.steps, evaluate(guess.chain.knots, samples, 1, guess.layout.joints)[0]
    for world, points, wanted in clearance_aims(problem, guess, steps, postures, 0.0, arm):
        doubts = doubts_of(widths[points], arm.loop.noise) if arm else None
        distances, _ = world.clearances(postures[points], problem.settings.clearance + SAMPLED_SHORTFALL, doubts)
        if not (distances > wanted - SAMPLED_SHORTFALL)[:, : distances.shape[1] // 2].all():
            return False
    return True


def _samples(guess: InitialGuess, density: float, least: int | Indices) -> Samples:
    return Samples(*spread_samples(_sample_counts(guess, density, least)))


def _sample_counts(guess: InitialGuess, density: float, least: int | Indices | Array) -> Indices:
    postures = guess.chain.knots[:, guess.layout.position]
    travel = np.abs(postures[1:] - postures[:-1]).max(axis=1)
    return np.ceil(density * np.maximum(np.minimum(travel / SAMPLE_SPACING, MAX_SAMPLES), least)).astype(np.int64)
