"""How soon the joints can fly through a row of goals, and through which of each goal's postures.

Each joint keeps its limits of velocity and acceleration, and knows of the others only by the times at the goals. For
given times, the velocities that it can have at a goal form an interval. So only postures and times are searched.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel, nested
from tempopt_ros.robot.limits import Limits

DELAYS = np.array([0.0, 0.05, 0.15, 0.4, 1.0])  # tried at a goal, from passing it soonest to what a stop there takes
KEPT, LEAST_KEPT = 12, 2  # ways to a goal, and to each of its postures
BUSY_PRICE = 0.02  # of the time that a move would take to rest: of flights that end together, the gentlest is best
OPTIMISM = 1.1  # times as long as here that a real motion may take, with its jerk and its few knots
RISK_PRICE, LATE_PRICE = 10.0, 100.0  # s for each second by which a deadline may be missed, and is
TURN = 2 * np.pi
INSTANT = 1e-9  # s


class Stage(NamedTuple):
    """One goal. A matrix has a row for each posture of the stage before, and a column for each of its own."""

    postures: Array
    rates: Array
    least_times: Array | float = 0.0
    penalties: Array | float = 0.0  # s
    rests: bool = False
    window: tuple[float, float] = (0.0, np.inf)
    dwell: float = 0.0
    turning: NDArray[np.bool_] | None = None  # the joints that may be on another turn


class Flight(NamedTuple):
    """It has a row for each stage."""

    postures: Array  # on the turns that it takes
    durations: Array
    velocities: Array  # (stages, 2, joints): the least and the most that can be had at each goal
    cost: float  # the time at its end, with the penalties


class _Ways(NamedTuple):
    """Those that end at one stage."""

    choices: Indices
    postures: Array
    durations: Array
    velocities: Array
    costs: Array
    times: Array  # at which the goal is left
    parents: Indices


def quickest_flights(position: Array, velocity: Array, stages: Sequence[Stage], limits: Limits) -> list[Flight]:
    """The best few, best first. The last stage must be a rest."""
    first, zero = np.zeros(1, np.int64), np.zeros(1)
    ways = [_Ways(first, np.array([position]), zero, np.array([[velocity, velocity]]), zero, zero, first)]
    for stage in stages:
        ways.append(_onward(ways[-1], stage, limits))
    ends = ways[-1].costs.argsort(kind="stable")[:KEPT]
    costs, columns = ways[-1].costs[ends].tolist(), []
    for own in ways[:0:-1]:
        columns.append([field[ends] for field in (own.postures, own.durations, own.velocities)])
        ends = own.parents[ends]
    fields = [np.stack(field, axis=1) for field in zip(*columns[::-1], strict=True)]
    return [Flight(*each) for each in zip(*fields, costs, strict=True)]


def _onward(ways: _Ways, stage: Stage, limits: Limits) -> _Ways:
    """The most promising ways to each of the stage's postures, each with several durations."""
    spans = _spans(ways, stage, limits)
    count = spans.shape[1]
    columns = np.arange(count) % len(stage.postures)
    least_times, penalties = (_between(each, ways.choices, columns) for each in (stage.least_times, stage.penalties))
    passing, resting = np.maximum(soonest_times(spans, ways.velocities, stage.rates), least_times)
    passing = resting if stage.rests else passing
    costs = ways.costs[:, None] + penalties + BUSY_PRICE * resting
    earliest, latest = stage.window
    if latest < np.inf:
        costs += RISK_PRICE * np.maximum(ways.times[:, None] + OPTIMISM * passing - latest, 0.0)
    if earliest:
        passing, resting = np.maximum([passing, resting], earliest - ways.times[:, None])

    delays = DELAYS[:1] if stage.rests else DELAYS
    best = (costs + (passing + resting) / 2).argsort(axis=0, kind="stable")[: max(KEPT // count, LEAST_KEPT)]
    pairs = parents, choices = best.repeat(len(delays)), (np.arange(best.size) % count).repeat(len(delays))
    spans, soonest, times = spans[pairs], passing[pairs], ways.times[parents]
    durations = np.minimum(soonest + np.tile(delays, best.size) * (resting[pairs] - soonest), latest - times)
    durations = np.maximum(durations, soonest)
    postures = ways.postures[parents] + spans
    if stage.rests:
        velocities = np.zeros((len(spans), 2, spans.shape[1]))
    else:
        velocities = passing_velocities(spans, ways.velocities[parents], stage.rates, durations)
    costs = costs[pairs] + durations + LATE_PRICE * np.maximum(times + durations - latest, 0.0)
    return _Ways(columns[choices], postures, durations, velocities, costs, times + durations + stage.dwell, parents)


def _spans(ways: _Ways, stage: Stage, limits: Limits) -> Array:
    """From each way to each posture; and to each again on the turns that suit the way's speed, if those are others."""
    spans = stage.postures - ways.postures[:, None]
    if limits.continuous.any():
        spans -= TURN * np.rint(spans / TURN) * limits.continuous
    if stage.turning is None or not (is_roomy := stage.turning & (limits.upper - limits.lower > TURN)).any():
        return spans
    coasting = (ways.velocities * np.abs(ways.velocities)).mean(axis=1) / (2 * stage.rates[1])
    turns = TURN * np.rint((coasting[:, None] - spans) / TURN) * is_roomy
    turned = ways.postures[:, None] + spans + turns
    turns *= (limits.lower <= turned) & (turned <= limits.upper)
    return np.hstack([spans, spans + turns]) if turns.any() else spans


def _between(values: Array | float, rows: Indices, columns: Indices) -> Array | float:
    return values[np.ix_(rows, columns)] if isinstance(values, np.ndarray) else values


@kernel
def soonest_times(spans: Array, velocities: Array, rates: Array) -> Array:
    """To pass, and to come to rest, (2, ways, postures)."""
    times = np.zeros((2, spans.shape[0], spans.shape[1]))
    for way in range(spans.shape[0]):
        for goal in range(spans.shape[1]):
            times[0, way, goal] = _next_pass(spans[way, goal], velocities[way], rates, INSTANT)
            for j in range(spans.shape[2]):
                span, top, acceleration = spans[way, goal, j], rates[0, j], rates[1, j]
                ideal = np.sign(span) * np.sqrt(2 * acceleration * abs(span))
                entry = min(max(ideal, velocities[way, 0, j], -top), velocities[way, 1, j], top)
                sign = 1.0 if span >= entry * abs(entry) / (2 * acceleration) else -1.0
                span, entry = sign * span, sign * entry
                peak = min(top, np.sqrt(max(acceleration * span + entry * entry / 2, 0.0)))
                cruise = (span - (peak * peak - entry * entry / 2) / acceleration) / top
                times[1, way, goal] = max(times[1, way, goal], (2 * peak - entry) / acceleration + cruise)
    return times


@kernel
def passing_velocities(spans: Array, velocities: Array, rates: Array, durations: Array) -> Array:
    """The least and the most at the end of each span, given those at its beginning.

    Each duration is first raised to the next in which every joint can cover its span.
    """
    reached = np.empty(velocities.shape)
    for way in range(len(spans)):
        time = durations[way] = _next_pass(spans[way], velocities[way], rates, durations[way])
        for j in range(spans.shape[1]):
            for side in range(2):
                sign = 2.0 * side - 1
                slowest = sign * velocities[way, 1 - side, j]
                reached[way, side, j] = sign * _fastest(sign * spans[way, j], slowest, rates[0, j], rates[1, j], time)
    return reached


@nested
def _next_pass(spans: Array, velocities: Array, rates: Array, time: float) -> float:
    """The first time from then at which every joint can be there. One that cannot brake enough has to come back."""
    before = -1.0
    while time > before:
        before = time
        for j in range(len(spans)):
            for side in range(2):
                sign, top, acceleration = 2.0 * side - 1, rates[0, j], rates[1, j]
                span, entry = sign * spans[j], min(sign * velocities[side, j], top)
                if span > _furthest(entry, top, acceleration, time):
                    peak = min(top, np.sqrt(max(entry * entry + 2 * acceleration * span, 0.0)))
                    cruise = max(span - (peak * peak - entry * entry) / (2 * acceleration), 0.0) / top
                    time = max(time, (peak - entry) / acceleration + cruise + INSTANT)
    return time


@inner
def _furthest(entry: float, top: float, acceleration: float, time: float) -> float:
    ramp = min((top - entry) / acceleration, time)
    return entry * time + acceleration * ramp * (time - ramp / 2)


@inner
def _fastest(span: float, slowest: float, top: float, acceleration: float, time: float) -> float:
    """The highest velocity at the span's end: enter as slowly as gets there in time, brake, and then speed up."""
    spare, gained = max(top * time - span, 0.0), acceleration * time * time / 2
    needed = top - np.sqrt(2 * acceleration * spare) if spare < gained else (span - gained) / time
    entry = max(slowest, needed, -top)
    rising = np.sqrt(max(span - entry * time + gained, 0.0) / acceleration)
    if entry - acceleration * (time - rising) >= -top:
        return min(entry + acceleration * (2 * rising - time), top)
    run_up = span + top * time - (entry + top) ** 2 / (2 * acceleration)
    return min(np.sqrt(2 * acceleration * max(run_up, 0.0)) - top, top)
