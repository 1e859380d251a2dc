"""What goals that are met on the move add to a first guess, which was made as if the arm stopped at each."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.knots import ACCELERATION, POSITION, VELOCITY, KnotLayout
from tempopt_ros.constraints.moving_frame import Misses
from tempopt_ros.constraints.moving_path import MovingPath
from tempopt_ros.em.chain import FREE, LOG_DURATION, PINNED, Chain
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.seed.carrying import carried, newton_step, resting_states, smoothly_along
from tempopt_ros.planning.seed.moving_start import FADING
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.problem import Problem
from tempopt_ros.robot.travel_time import ample_braking_time, braking_times

SHORTEST_LEG = 0.02  # s to or from a goal that is passed; in much shorter steps, rounding shows as jerk
RUN_UP = 3  # braking times in which the arm gets up to speed after a wait
TURNING_BACK = 2  # braking times in which a moving start can overshoot and come back
LEAST_RUN_UP = 0.4  # s, which leaves the optimiser room to meet the target a little sooner
FOLLOWING_STRIDE = 0.15  # rad that a joint moves in one step while the tool follows
LONGEST_FOLLOWING_STEP = 0.5  # s
PROJECTIONS = 4  # Newton steps that put a guess on its target
NEARLY = 1 - 3e-4  # share of a velocity limit at which a joint goal can still be passed


def braking_time(leg: Leg) -> float:
    """From the velocities at a leg's end."""
    return 0.0 if leg.velocities is None else float(braking_times(np.abs(leg.velocities), leg.limits).max())


def waiting_first(legs: Sequence[Leg]) -> Sequence[Leg]:
    """With much time to spare, the arm waits a run-up from its goal. The smoothest motion would swing far back."""
    if all(leg.velocities is None for leg in legs):
        return legs
    found = [legs[0]]
    for (before, leg), needed in zip(pairwise(legs), TimedPolyline(legs).leg_durations, strict=True):
        run_up = max(RUN_UP * braking_time(leg), LEAST_RUN_UP)
        leaving = leg.time - run_up
        if leg.velocities is not None and not leg.has_fixed_path and leaving > before.time + before.dwell + needed:
            posture = np.clip(leg.posture - leg.velocities * run_up / 2, leg.limits.lower, leg.limits.upper)
            waiting = Leg(leg.segment, posture, leg.rules, leg.limits, corners=leg.corners, is_loose=True, goals=0)
            found.append(waiting._replace(earliest=leaving, time=leaving))
            leg = leg._replace(corners=None)
        found.append(leg._replace(earliest=0.0) if leg.segment.brakes else leg)  # it rests for what time is left
    return found


def met_later(problem: Problem, legs: Sequence[Leg], factor: float) -> list[Leg] | None:
    """The legs with their first moving target met that much later than it could be, or None if there is none."""
    index = next((index for index, leg in enumerate(legs) if leg.moves), None)
    if index is None:
        return None
    leg = legs[index]
    braking = ample_braking_time(problem.start.velocity, problem.start.acceleration, leg.limits)
    earliest = factor * max(leg.time, TURNING_BACK * braking)
    return [*legs[:index], leg._replace(earliest=min(max(earliest, leg.earliest), leg.latest)), *legs[index + 1 :]]


def paced(legs: Sequence[Leg], quickest: Array, slowdown: float) -> Array:
    """The legs' durations, lengthened so that, slowed down, they meet no target sooner than the search did."""
    durations, now = quickest.copy(), 0.0
    for i, (before, leg) in enumerate(pairwise(legs)):
        now += before.dwell
        if leg.segment.follows:
            durations[i] = leg.segment.follows
            now += durations[i]
            continue
        if leg.moves:
            durations[i] = max(durations[i], (leg.time - (before.time if leg.has_fixed_path else now)) / slowdown)
        if not leg.has_fixed_path and (before.velocities is not None or leg.velocities is not None):
            durations[i] = max(durations[i], braking_time(before), braking_time(leg), SHORTEST_LEG)
        now = max(now + slowdown * durations[i], leg.earliest)
    return durations


def following_steps(travel: float, duration: float, fineness: float = 1.0) -> int:
    """How many it takes to follow a target while a joint moves by `travel`."""
    return math.ceil(max(travel / FOLLOWING_STRIDE, duration / LONGEST_FOLLOWING_STEP) * max(fineness, 1.0))


def knots_following(origin: Array, leg: Leg, fineness: float) -> tuple[Array, Array]:
    """Even steps for a leg on which the tool follows its target, and the states at their ends, as yet at rest."""
    way = np.vstack([origin, *([] if leg.corners is None else [leg.corners]), leg.posture])
    travel = np.abs(np.diff(way, axis=0)).sum(axis=0).max()
    count = following_steps(travel, leg.segment.follows, fineness)
    states = resting_states(way[np.rint(np.linspace(0, len(way) - 1, count + 1)).astype(int)])
    return np.full(count, leg.segment.follows / count), states


def set_in_motion(legs: Sequence[Leg], layout: KnotLayout, chain: Chain, ends: Indices, waits: Array) -> None:
    """Give the knots at and beside those goals their velocities, and free what the goals leave to the optimiser."""
    states, roles = layout.states(chain.knots), layout.states(chain.roles)
    times = np.append(0.0, np.cumsum(chain.durations + waits))
    resting = states.copy()
    for (before, leg), (first, last) in zip(pairwise(legs), pairwise(ends.tolist()), strict=True):
        if leg.moves:
            own = slice(max(first, 1) if leg.has_fixed_path else last, last + 1)
            if not leg.knots and leg.segment.is_roundabout:
                states[own] = _on_moving_path(before, leg, resting[own], times[own])
            elif not leg.knots:
                _project(leg, states[own], times[own], _wanted_errors(before, leg, resting[own]))
            roles[last][:, leg.free_joints] = FREE
        elif leg.velocities is not None:
            most = NEARLY * leg.limits.velocity
            states[last, VELOCITY] = np.clip(leg.velocities, -most, most)
            roles[last, ACCELERATION] = FREE
        if leg.segment.follows:
            chain.roles[first:last, LOG_DURATION] = PINNED
        if leg.segment.brakes and leg is legs[-1]:
            roles[last, POSITION] = FREE
            states[first + 1 : last + 1, POSITION] += states[first, POSITION] - resting[first, POSITION]
            resting[first, POSITION] = states[first, POSITION]
    if not (changes := states - resting).any():
        return
    for (before, leg), (first, last) in zip(pairwise(legs), pairwise(ends.tolist()), strict=True):
        if not (leg.moves and leg.has_fixed_path):
            inner = times[first + 1 : last]
            span = times[last] - times[first] - waits[first]
            if before.velocities is not None:
                states[first + 1 : last] += _fading(changes[first], inner - times[first], span, braking_time(before))
            if leg.velocities is not None:
                backwards = np.array([[1], [-1], [1]])
                fading = _fading(changes[last] * backwards, times[last] - inner, span, braking_time(leg))
                states[first + 1 : last] += fading * backwards


def bend_to_goals(legs: Sequence[Leg], layout: KnotLayout, chain: Chain, ends: Indices, old: Array) -> None:
    """Put back the `old` states, and spread over the legs how far each pinned goal has moved."""
    states, roles = layout.states(chain.knots), layout.states(chain.roles)
    is_set = roles == PINNED
    for leg, knot in zip(legs[1:], ends[1:], strict=True):
        is_set[knot] &= not (leg.moves or (leg.segment.brakes and leg is legs[-1]))
        is_set[knot, VELOCITY:] &= leg.velocities is None
    pinned, changes = states[is_set], (states - old) * is_set
    for leg, (first, last) in zip(legs[1:], pairwise(ends), strict=True):
        if leg.has_fixed_path and not is_set[last, POSITION].any():  # a line moves as a whole
            changes[last, POSITION] = changes[first, POSITION]
    times = np.append(0.0, np.cumsum(chain.durations))
    q, v, a = np.ascontiguousarray(changes[ends].swapaxes(0, 1))
    states[:] = old + np.stack(Trajectory(legs[1].segment.robot.joint_names, times[ends], q, v, a).at(times), axis=1)
    states[is_set] = pinned


def _on_moving_path(before: Leg, leg: Leg, laid_out: Array, times: Array) -> Array:
    """The knots of a contour were laid out as if it stood still, and so is a guess at an arc here."""
    postures = next(rule.standing for rule in leg.rules if isinstance(rule, MovingPath))
    standing = laid_out.copy() if leg.path else smoothly_along(postures, times)
    standing[-1, POSITION] = postures[-1]
    return carried(leg, standing, before.time, times)[0]


def _wanted_errors(before: Leg, leg: Leg, resting: Array) -> Array | float:
    """From a leg's anchor, for knots that keep their progress along its line."""
    if leg.segment.follows or not leg.has_fixed_path:
        return 0.0
    origin = resting_states(before.posture[None])
    ((error, *_),), _ = Misses([leg.anchor]).at(origin, np.array([before.time]))
    way = leg.posture - before.posture
    progress = resting @ way / (way @ way + 1e-12)
    progress[:, POSITION] = np.clip(progress[:, POSITION] - leg.posture @ way / (way @ way + 1e-12), -1, 0)
    return -progress[:, :, None] * error


def _project(leg: Leg, states: Array, times: Array, wanted: Array | float) -> None:
    misses, limits = Misses([leg.anchor]), leg.limits
    for _ in range(PROJECTIONS):
        newton_step(leg, misses, states, times, wanted)
        states[:, VELOCITY:] = np.clip(states[:, VELOCITY:], -limits.rates[:2], limits.rates[:2])


def _fading(change: Array, times: Array, span: float, braking: float) -> Array:
    """States, (times, 3, joints), in which a change of position dies away over `span`, and one of its rates sooner."""
    total = np.zeros((len(times), *change.shape))
    for orders, end in ([[1], [0], [0]], span), ([[0], [1], [1]], min(max(FADING * braking, SHORTEST_LEG), span)):
        q, v, a = np.stack([change * orders, 0 * change], axis=1)
        total += np.stack(Trajectory(cast(tuple, (None,) * len(q[0])), np.array([0.0, end]), q, v, a).at(times), axis=1)
    return total
