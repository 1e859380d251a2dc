"""Random changes to a free path, of which those are kept that are free too and promise a quicker motion."""

import math

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.batches import Care, Checker, blend, free_share, length
from tempopt_ros.compiled import folded, inner, kernel, nested
from tempopt_ros.planning.search.draws import Draws, draw
from tempopt_ros.robot.travel_time import peak_speed, trapezoid_time

_LEAST_GAIN = 0.003  # share of the cost; less is left to the optimiser
_TRAVEL = 0.4  # weight of the length in the cost, which keeps the joints with time to spare from wandering
_AT_CORNERS = 0.6  # share of the changes that begin and end at corners, and so add none
_WHOLE = 0.4  # share of the others that are straight in every joint
_PULL = 3.0  # a change goes a random share of this towards the straight line, and at most all the way
_PRUNING = 60  # changes tried between two looks for corners that are not needed


@kernel
def shorten(
    checker: Checker, paths: Array, count: int, rates: Array, patience: int, care: Care, draws: Draws
) -> tuple[int, float]:
    """Improve the first `count` waypoints of `paths[0]`, with `paths[1]` as room. Returns their new number and cost.

    It stops when `patience` changes for each corner have failed in a row.
    """
    path, trial, weights = paths[0], paths[1], 1 / rates[0]
    turn, idle, cost = 0, 0, _cost(path[:count], rates, weights)
    while count > 2:
        is_last = idle >= patience * (count - 2)
        if turn % _PRUNING == 0 or is_last:
            count = _prune(checker, path[:count], care)
            cost = _cost(path[:count], rates, weights)
            if is_last or count == 2:
                break
        turn, idle = turn + 1, idle + 1
        first, last, size = _vary(path[:count], weights, draws, trial)
        trial_cost = _cost(trial[:size], rates, weights)
        is_better = trial_cost < cost * (1 - _LEAST_GAIN)
        for index in range(first, last):
            is_better = is_better and free_share(checker, trial[index], trial[index + 1], care, 1.0) == 1
        if is_better:
            _copy(trial[:size], path)
            count, cost, idle = size, trial_cost, 0
    return count, cost


@kernel
def least_cost(ends: Array, rates: Array) -> float:
    """That of the best straight line from the first of some postures to another."""
    line, least = ends[:2].copy(), np.inf
    for end in range(1, len(ends)):
        _copy(ends[end : end + 1], line[1:])
        least = min(least, _cost(line, rates, 1 / rates[0]))
    return least


@folded
def _prune(checker: Checker, path: Array, care: Care) -> int:
    kept = 1
    for index in range(1, len(path)):
        if index == len(path) - 1 or free_share(checker, path[kept - 1], path[index + 1], care, 1.0) < 1:
            _copy(path[index : index + 1], path[kept:])
            kept += 1
    return kept


@inner
def _copy(source: Array, out: Array) -> None:
    for index in range(len(source)):
        for j in range(source.shape[1]):
            out[index, j] = source[index, j]


@nested
def _cost(path: Array, rates: Array, weights: Array) -> float:
    """The sum of two bounds on the duration: all joints together at full speed, and each alone with its turns."""
    cruise = travel = slowest = 0.0
    for index in range(len(path) - 1):
        time = 0.0
        for j in range(len(weights)):
            time = max(time, abs(path[index + 1, j] - path[index, j]) * weights[j])
        cruise, travel = cruise + time, travel + length(path[index], path[index + 1], weights)
    for j in range(len(weights)):
        time = run = 0.0
        for index in range(len(path)):
            move = path[index + 1, j] - path[index, j] if index + 1 < len(path) else -run
            if move * run < 0:
                peak = peak_speed(abs(run), 0.0, 0.0, rates[0, j], rates[1, j])
                time, run = time + trapezoid_time(abs(run), 0.0, 0.0, peak, rates[1, j]), 0.0
            run += move
        slowest = max(slowest, time)
    return cruise + slowest + _TRAVEL * travel


@nested
def _vary(path: Array, weights: Array, draws: Draws, trial: Array) -> tuple[int, int, int]:
    """Put a variant in `trial`. Returns the waypoints between which it differs, and its size."""
    count = len(path)
    begin = draw(draws) * (count - 2)
    before = int(begin)
    if draw(draws) < _AT_CORNERS or count + 2 > len(trial):
        first, last, size = before, before + 2 + int(draw(draws) ** 2 * (count - 2 - before)), count
        _copy(path, trial)
    else:
        end = before + 1 + draw(draws) * (count - 2 - before)
        after = min(math.floor(end), count - 2)
        first = before + 1
        last = first + 1 if draw(draws) < _WHOLE else after + 2
        size = last + count - after
        _copy(path[:first], trial)
        _copy(path[first : after + 1], trial[first + 1 :])
        _copy(path[after + 1 :], trial[last + 1 :])
        blend(path[before], path[before + 1], begin - before, trial[first])
        blend(path[after], path[after + 1], end - after, trial[last])
    _straighten(trial[first : last + 1], weights, draws)
    return first, last, size


@inner
def _straighten(piece: Array, weights: Array, draws: Draws) -> None:
    """Move some joints of a piece's corners towards where a straight line has them."""
    total = 1e-300
    for index in range(len(piece) - 1):
        total += length(piece[index], piece[index + 1], weights)
    chance, pull, state = draw(draws), min(_PULL * draw(draws), 1.0), draws[0]
    done = length(piece[0], piece[1], weights)
    for index in range(1, len(piece) - 1):
        share, done = done / total, done + length(piece[index], piece[index + 1], weights)
        draws[0] = state  # the same joints at every corner
        for j in range(len(weights)):
            if draw(draws) < chance:
                piece[index, j] += pull * (piece[0, j] + share * (piece[-1, j] - piece[0, j]) - piece[index, j])
