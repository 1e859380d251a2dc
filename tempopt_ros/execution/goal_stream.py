"""Finds the velocity of a pose goal that is sent again and again, from its positions and stamps."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.execution.requests import Request, Streamed
from tempopt_ros.model.goals import PoseGoal

OLDEST = 1.0  # s; a goal with an older stamp, or one as far ahead, counts from its arrival
MEMORY = 1.0  # s of goals that are kept
MOST_GOALS = 200  # that are kept, which thins a faster stream
FEWEST_GOALS, SHORTEST_SPAN = 4, 0.06  # and s, that show a velocity
WINDOWS = (1.0, 0.5, 0.25, 0.125)  # s of goals to fit, of which the longest that has no kink is taken
SIGMAS = 4.0  # standard errors from which a velocity, a bend or a kink is no noise
LEAST_NOISE = 5e-5  # m
SLOWEST, FASTEST = 0.005, 2.0  # m/s; a goal that is slower stands, and one that is faster has jumped
MISSED = 3  # usual intervals without a goal, after which the stream has ended,
LEAST_PATIENCE = 0.1  # if they are at least this many seconds
FORESIGHT = 0.15  # s after a goal's stamp at which the arm usually runs on it, and its curve's tangent is taken
SPARE_DWELL = 0.05  # s that the target is followed beyond the time by which the next goal is due


class _Fit(NamedTuple):
    """A polynomial in the time since the newest goal."""

    coefficients: Array  # a row for each power, from 0
    errors: Array  # the standard error of each row, for a noise of 1
    misses: Array  # the distance of each goal from it


class GoalStream:
    def __init__(self) -> None:
        self._goals: deque[tuple[float, ...]] = deque(maxlen=MOST_GOALS)  # times and positions

    def follow(self, request: Request, now: float, timeout: float) -> Request:
        """The request with its goal moving on, if the goals before it show that it does."""
        goal, stamp = request.goal, request.stamp
        assert isinstance(goal, PoseGoal)
        time = stamp if stamp is not None and abs(now - stamp) <= OLDEST else now
        self._add(time, np.asarray(goal.position), timeout)
        rows, request = np.array(self._goals), replace(request, in_stream=len(self._goals) > 1)
        if not (timeout and (motion := _motion(rows[:, 0] - time, rows[:, 1:]))):
            return request
        patience = min(max(MISSED * float(np.median(np.diff(rows[:, 0]))), LEAST_PATIENCE), timeout)
        moving = replace(goal, position=motion[0], velocity=motion[1], dwell=patience + SPARE_DWELL)
        return replace(request, goal=moving, stamp=time, stream=Streamed(goal, now + patience))

    def _add(self, time: float, position: Array, timeout: float) -> None:
        goals = self._goals
        if goals and not 0 < time - goals[-1][0] <= timeout:
            goals.clear()
        while goals and goals[0][0] < time - MEMORY:
            goals.popleft()
        if len(goals) > 1 and time - goals[-2][0] < MEMORY / MOST_GOALS:
            goals.pop()
        goals.append((time, *position))


def _motion(times: Array, positions: Array) -> tuple[Array, Array] | None:
    """The position at time 0 and the velocity of a line that stands for the goals, which end at that time.

    There is none if they stand, or if the last few have a jump or a kink.
    """
    if len(times) < FEWEST_GOALS:
        return None
    noise = _noise(times, positions)
    counts = [int((times >= -window).sum()) for window in WINDOWS]
    for count in sorted({max(count, FEWEST_GOALS) for count in (*counts, 0)}, reverse=True):
        own = times[-count:], positions[-count:]
        if -own[0][0] < SHORTEST_SPAN:
            break
        fit = _fit(*own, 1)
        if count > 2 * FEWEST_GOALS and _shows(curve := _fit(*own, 2), 2, noise):
            fit = curve
        if fit.misses.max() > SIGMAS * noise or (count > 3 * FEWEST_GOALS and _shows(_fit(*own, 3), 3, noise)):
            continue
        start, velocity, *bend = fit.coefficients
        if not (_shows(fit, 1, noise) and SLOWEST < np.linalg.norm(velocity) < FASTEST):
            return None
        if bend and bend[0] @ velocity * 2 * FORESIGHT < -(velocity @ velocity):  # it is about to halt
            return None
        return (start - bend[0] * FORESIGHT**2, velocity + 2 * bend[0] * FORESIGHT) if bend else (start, velocity)
    return None


def _noise(times: Array, positions: Array) -> float:
    """From how far goals lie off the line between their neighbours. The median leaves out jumps and kinks."""
    shares = ((times[1:-1] - times[:-2]) / (times[2:] - times[:-2]))[:, None]
    offsets = np.linalg.norm(positions[1:-1] - (1 - shares) * positions[:-2] - shares * positions[2:], axis=1)
    return max(float(np.quantile(offsets, 0.5, method="lower")), LEAST_NOISE)


def _fit(times: Array, positions: Array, degree: int) -> _Fit:
    powers = np.vander(times, degree + 1, increasing=True)
    inverse = np.linalg.inv(powers.T @ powers)
    coefficients = inverse @ powers.T @ positions
    misses = np.linalg.norm(powers @ coefficients - positions, axis=1)
    return _Fit(coefficients, np.sqrt(np.diag(inverse)), misses)


def _shows(fit: _Fit, power: int, noise: float) -> bool:
    return bool(np.linalg.norm(fit.coefficients[power]) > SIGMAS * noise * fit.errors[power])
