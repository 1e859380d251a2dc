"""Finds the velocity of a pose goal that is sent again and again, from its positions and stamps."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.polynomial import polyder, polyval

from tempopt_ros.arrays import Array
from tempopt_ros.execution.requests import Request, Streamed
from tempopt_ros.model.goals import PoseGoal

OLDEST = 1.0  # s; a goal with an older stamp, or one as far ahead, counts from its arrival
MEMORY = 1.0  # s of goals that are kept
MOST_GOALS = 200  # that are kept, which thins a faster stream
FEWEST_GOALS, SHORTEST_SPAN = 4, 0.06  # and s, that show a velocity
FEWEST_FOR_DEGREE = {2: 6, 3: 8, 4: 13}  # goals that show each power of time
CLEAN = 3e-4  # m of noise up to which a cubic is extrapolated; in more, it would take a corner for a curve
FEWEST_FOR_BENT_NOISE = 10  # goals from which a bend is told from noise
WINDOWS = (1.0, 0.5, 0.25, 0.125)  # s of goals to fit, of which the longest that has no kink is taken
SIGMAS = 4.0  # standard errors from which a velocity, a bend or a kink is no noise
NOISE_SCALE = 1.5**0.5  # so that noise is how far a goal lies off the middle of its neighbours
LEAST_NOISE = 5e-5  # m
SLOWEST, FASTEST = 0.005, 2.0  # m/s; a goal that is slower stands, and one that is faster has jumped
MISSED = 3  # usual intervals without a goal, after which the stream has ended,
LEAST_PATIENCE = 0.1  # if they are at least this many seconds
CATCHING_UP = 0.1  # s into a motion at which it meets the goal, and so the tangent of the goals' curve is taken,
FURTHEST = 0.3  # but no more than this many after the newest
LINGERING = 0.3  # s at a goal of no known velocity, in which the next is planned and sent
FAR = 0.05  # m from the tool, from which the way to a goal outlasts the next goal without any dwell


class _Fit(NamedTuple):
    """A polynomial in the time since the newest goal."""

    coefficients: Array  # a row for each power, from 0
    errors: Array  # the standard error of each row, for a noise of 1
    misses: Array  # the distance of each goal from it


class GoalStream:
    def __init__(self) -> None:
        self._goals: deque[tuple[float, ...]] = deque(maxlen=MOST_GOALS)  # times and positions

    def note(self, request: Request, now: float, timeout: float) -> Request:
        """The request with the stream that it is part of. Most are never planned, so nothing is estimated yet."""
        goal, stamp, goals = request.goal, request.stamp, self._goals
        assert isinstance(goal, PoseGoal)
        self._add(
            stamp if stamp is not None and abs(now - stamp) <= OLDEST else now, np.asarray(goal.position), timeout
        )
        if len(goals) == 1:
            return replace(request, stamp=None)
        patience = min(max(MISSED * (goals[-1][0] - goals[0][0]) / (len(goals) - 1), LEAST_PATIENCE), timeout)
        return replace(request, stamp=None, stream=Streamed(goal, tuple(goals), patience, now + patience))

    def _add(self, time: float, position: Array, timeout: float) -> None:
        goals = self._goals
        if goals and not 0 < time - goals[-1][0] <= timeout:
            goals.clear()
        while goals and goals[0][0] < time - MEMORY:
            goals.popleft()
        if len(goals) > 1 and time - goals[-2][0] < MEMORY / MOST_GOALS:
            goals.pop()
        goals.append((time, *position))


def predicted(stream: Streamed, when: float, tool: Array) -> PoseGoal | None:
    """The goal with its velocity, for a motion that begins at that time and place. None if it shows none."""
    rows, newest = np.array(stream.goals), stream.goals[-1][0]
    ahead = max(when - newest, 0.0)
    if not (motion := _motion(rows[:, 0] - newest, rows[:, 1:], min(ahead + CATCHING_UP, FURTHEST))):
        return None
    position, velocity = motion
    dwell = stream.patience + min(ahead, FURTHEST)  # by then a later goal has taken over, even if one was late
    if np.linalg.norm(position + ahead * velocity - tool) > FAR:  # met so late, it would lead far along the tangent
        dwell = 0.0
    return replace(stream.goal, position=position - newest * velocity, velocity=velocity, dwell=dwell)


def lingering(stream: Streamed) -> PoseGoal:
    """The goal as it was sent, with a dwell if it differs from the one before, as the next then will too.

    Joint states show a motion's end only once the arm has settled. The next can take over within a dwell instead.
    """
    before, newest = np.array(stream.goals[-2:])
    has_moved = np.linalg.norm(newest[1:] - before[1:]) > SLOWEST * (newest[0] - before[0])
    return replace(stream.goal, dwell=LINGERING) if has_moved else stream.goal


def _motion(times: Array, positions: Array, ahead: float) -> tuple[Array, Array] | None:
    """The position at time 0 and the velocity of a line that stands for the goals, which end at that time.

    It touches their curve at the time `ahead`. There is none if they stand, or if the last few have a jump or a kink.
    """
    if len(times) < FEWEST_GOALS:
        return None
    noise = _noise(times, positions)
    if not (fit := _curve(times, positions, noise)) or not _shows(fit, 1, noise):
        return None
    present, velocity = fit.coefficients[1], np.asarray(polyval(ahead, polyder(fit.coefficients)))
    halts = present @ velocity < 0
    if halts or np.linalg.norm(present) <= SLOWEST or np.linalg.norm([present, velocity], axis=1).max() >= FASTEST:
        return None
    return polyval(ahead, fit.coefficients) - ahead * velocity, velocity


def _curve(times: Array, positions: Array, noise: float) -> _Fit | None:
    """The polynomial of the longest window that has one, with the highest power that shows."""
    highest = 3 if noise < CLEAN else 2
    counts = [int((times >= -window).sum()) for window in WINDOWS]
    for count in sorted({max(count, FEWEST_GOALS) for count in (*counts, 0)}, reverse=True):
        own = times[-count:], positions[-count:]
        if -own[0][0] < SHORTEST_SPAN:
            break
        degrees = [degree for degree in range(highest + 1, 1, -1) if count >= FEWEST_FOR_DEGREE[degree]]
        degree = next((degree for degree in degrees if _shows(_fit(*own, degree), degree, noise)), 1)
        if degree <= highest and (fit := _fit(*own, degree)).misses.max() <= SIGMAS * noise:
            return fit
    return None


def _noise(times: Array, positions: Array) -> float:
    """From divided differences, in which a line or a bend cancels. The median leaves out jumps and kinks."""
    size = 3 if len(times) < FEWEST_FOR_BENT_NOISE else 4
    near = sliding_window_view(times, size)
    weights = 1 / (near[:, :, None] - near[:, None] + np.eye(size)).prod(axis=2)
    weights *= NOISE_SCALE / np.linalg.norm(weights, axis=1, keepdims=True)
    offsets = np.linalg.norm(np.einsum("ik,ijk->ij", weights, sliding_window_view(positions, size, axis=0)), axis=1)
    return max(float(np.quantile(offsets, 0.5, method="lower")), LEAST_NOISE)


def _fit(times: Array, positions: Array, degree: int) -> _Fit:
    powers = np.vander(times, degree + 1, increasing=True)
    inverse = np.linalg.inv(powers.T @ powers)
    coefficients = inverse @ powers.T @ positions
    misses = np.linalg.norm(powers @ coefficients - positions, axis=1)
    return _Fit(coefficients, np.sqrt(np.diag(inverse)), misses)


def _shows(fit: _Fit, power: int, noise: float) -> bool:
    return bool(np.linalg.norm(fit.coefficients[power]) > SIGMAS * noise * fit.errors[power])
