"""Quick tours of some items, each of which can be visited in several ways: simulated annealing on a rough timing.

A tour is a row of ways, one for each item. Its first is the start, and it may have a fixed last one too.
Goals that are passed at speed take the velocities of a cubic spline, and each leg the time of its slowest joint
between those. That is within about 1% of the optimiser, where timing each leg from rest to rest misjudges by 5%.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.vectors import minus, norm, point_at
from tempopt_ros.compiled import inner, kernel, nested
from tempopt_ros.robot.travel_time import peak_speed, trapezoid_time

PASSING_SHARE = 0.7  # of the time from rest to rest, which a leg usually takes at speed
ROUNDS = 2  # of velocities from times and times from velocities
LATENESS = 10.0  # the cost of each second by which a goal is late
DRAWS = 5  # random numbers for a move
LONGEST_MOVED = 3  # items that one move takes elsewhere together
TINY = 1e-9  # s


class Waypoints(NamedTuple):
    """Those of all the ways, end to end. Rates, paces and least times hold on the leg to each."""

    postures: Array
    wraps: NDArray[np.bool_]  # (waypoints, joints): whether any turn of the joint will do
    rates: Array  # (waypoints, 3, joints)
    tips: Array
    paces: Array  # the tip's top speed
    least_times: Array
    rests: NDArray[np.bool_]
    dwells: Array
    windows: Array  # (waypoints, 2): the earliest and the latest arrival


class Items(NamedTuple):
    waypoints: Waypoints
    first_waypoints: Indices  # of each way, and the number of all
    owners: Indices  # the item of each way
    first_ways: Indices  # of each item, and the number of all
    movable: int  # how many items, after the first, may change places
    precedences: Indices  # rows of an item and one that must come after it
    delays: Array  # (items, items): seconds to add from one to another, such as for an obstacle between them
    links: Array  # (ways, ways): the time from rest at the end of one to rest at the end of another; 0 until needed


class Ranking(NamedTuple):
    """The best tours so far, no two of which have the same order."""

    tours: Indices
    costs: Array


class _Scratch(NamedTuple):
    visited: Indices  # the waypoints of a tour
    times: Array  # of the leg to each
    least_times: Array
    spans: Array  # (waypoints, joints)
    velocities: Array
    places: Indices  # of each item in a tour


def items_of(ways: Sequence[Sequence[Waypoints]], movable: int) -> Items:
    every = [way for own in ways for way in own]
    counts = [len(own) for own in ways]
    return Items(
        Waypoints(*map(np.concatenate, zip(*every, strict=True))),
        np.cumsum([0, *(len(way.rests) for way in every)]),
        np.repeat(np.arange(len(ways)), counts),
        np.cumsum([0, *counts]),
        movable,
        np.empty((0, 2), np.int64),
        np.zeros((len(ways), len(ways))),
        np.zeros((len(every), len(every))),
    )


def soonest_due_first(items: Items, tour: Indices) -> Indices:
    """The tour with its items in the order of their deadlines, unless that breaks a precedence."""
    deadlines = np.minimum.reduceat(items.waypoints.windows[:, 1], items.first_waypoints[:-1])
    ordered, movable = tour.copy(), slice(1, items.movable + 1)
    ordered[movable] = sorted(tour[movable], key=deadlines.item)
    earlier, later = np.argsort(items.owners[ordered])[items.precedences.T]
    return ordered if (earlier < later).all() else tour


@inner
def _span(points: Waypoints, a: int, b: int, j: int) -> float:
    span = points.postures[b, j] - points.postures[a, j]
    return span - 2 * np.pi * np.rint(span / (2 * np.pi)) if points.wraps[b, j] else span


@inner
def _joint_time(span: float, entry: float, exit_: float, top_speed: float, acceleration: float) -> float:
    if span < 0:
        span, entry, exit_ = -span, -entry, -exit_
    peak = peak_speed(span, entry, exit_, top_speed, acceleration)
    return max(trapezoid_time(span, entry, exit_, peak, acceleration), abs(exit_ - entry) / acceleration)


@inner
def _least_time(points: Waypoints, a: int, b: int) -> float:
    distance = norm(minus(point_at(points.tips, b), point_at(points.tips, a)))
    return max(distance / points.paces[b], points.least_times[b], TINY)


@inner
def _time_from_rest(points: Waypoints, a: int, b: int) -> float:
    time = _least_time(points, a, b)
    for j in range(points.postures.shape[1]):
        time = max(time, _joint_time(_span(points, a, b, j), 0.0, 0.0, points.rates[b, 0, j], points.rates[b, 1, j]))
    return time


@nested
def _link(items: Items, earlier: int, way: int) -> float:
    if not items.links[earlier, way]:
        last = items.first_waypoints[earlier + 1] - 1
        for point in range(items.first_waypoints[way], items.first_waypoints[way + 1]):
            items.links[earlier, way] += _time_from_rest(items.waypoints, last, point)
            last = point
    return items.links[earlier, way] + items.delays[items.owners[earlier], items.owners[way]]


@inner
def _rough_cost(items: Items, tour: Indices, first: int, last: int) -> float:
    """Of the links to and from the places `first` to `last`."""
    cost = 0.0
    for place in range(max(first, 1), min(last + 2, len(tour))):
        cost += _link(items, tour[place - 1], tour[place])
    return cost


@inner
def _time_legs(points: Waypoints, scratch: _Scratch, count: int) -> None:
    visited, times, least_times, spans, velocities, _ = scratch
    joints = spans.shape[1]
    for i in range(count):
        a, b = visited[max(i - 1, 0)], visited[i]
        least_times[i], times[i] = _least_time(points, a, b), PASSING_SHARE * _time_from_rest(points, a, b)
        for j in range(joints):
            spans[i, j], velocities[i, j] = _span(points, a, b, j), 0.0
    for _ in range(ROUNDS):
        for i in range(1, count):
            point, time = visited[i], least_times[i]
            if i + 1 < count and not points.rests[point]:
                before, after = 1 / times[i], 1 / times[i + 1]
                for j in range(joints):
                    pull = before * (3 * spans[i, j] * before - velocities[i - 1, j])
                    pull += after * (3 * spans[i + 1, j] * after - velocities[i + 1, j])
                    top_speed = points.rates[point, 0, j]
                    velocities[i, j] = min(max(pull / (2 * (before + after)), -top_speed), top_speed)
            for j in range(joints):
                top_speed, acceleration = points.rates[point, 0, j], points.rates[point, 1, j]
                time = max(
                    time, _joint_time(spans[i, j], velocities[i - 1, j], velocities[i, j], top_speed, acceleration)
                )
            times[i] = time


@nested
def _cost(items: Items, tour: Indices, scratch: _Scratch) -> float:
    """A tour's duration, with its delays and the price of being late."""
    points, count, cost = items.waypoints, int(np.int64(0)), 0.0
    for place, way in enumerate(tour):
        cost += items.delays[items.owners[tour[max(place - 1, 0)]], items.owners[way]]
        for point in range(items.first_waypoints[way], items.first_waypoints[way + 1]):
            scratch.visited[count], count = point, count + 1
    _time_legs(points, scratch, count)
    now = 0.0
    for i in range(count):
        point = scratch.visited[i]
        now = max(now + scratch.times[i], points.windows[point, 0])
        cost += LATENESS * max(now - points.windows[point, 1], 0.0)
        now += points.dwells[point]
    return cost + now


@inner
def _keeps_precedences(items: Items, tour: Indices, places: Indices) -> bool:
    for place in range(len(tour) if len(items.precedences) else 0):
        places[items.owners[tour[place]]] = place
    broken = 0
    for index in range(len(items.precedences)):
        broken += places[items.precedences[index, 0]] > places[items.precedences[index, 1]]
    return broken == 0


@inner
def _reverse(tour: Indices, first: int, last: int) -> None:
    for step in range((last - first + 1) // 2):
        tour[first + step], tour[last - step] = tour[last - step], tour[first + step]


@inner
def _vary(items: Items, tour: Indices, draw: Array) -> tuple[int, int]:
    """Make a random change to a tour, and return the first and the last place that it affects."""
    kind = int(draw[0] * 6)
    if kind == 0:  # another way to visit an item
        place = int(draw[1] * len(tour))
        first, end = items.first_ways[items.owners[tour[place]]], items.first_ways[items.owners[tour[place]] + 1]
        tour[place] = first + int(draw[2] * (end - first))
        return place, place
    first, last = 1 + int(min(draw[1], draw[2]) * items.movable), 1 + int(max(draw[1], draw[2]) * items.movable)
    moved = min(int(draw[3] * LONGEST_MOVED), last - first)
    if kind == 1:
        tour[first], tour[last] = tour[last], tour[first]
        return first, last
    _reverse(tour, first, last)
    if kind >= 4:  # reversing two parts again has moved one past the other
        middle = first + moved if kind == 4 else last - moved - 1
        _reverse(tour, first, middle)
        _reverse(tour, middle + 1, last)
    return first, last


@inner
def _suit_neighbours(items: Items, tour: Indices, place: int) -> None:
    """Give the item at a place the way that links best with those before and after it."""
    item, best, least = items.owners[tour[place]], tour[place], np.inf
    for way in range(items.first_ways[item], items.first_ways[item + 1]):
        tour[place] = way
        cost = _rough_cost(items, tour, place, place)
        if cost < least:
            best, least = way, cost
    tour[place] = best


@inner
def _rank(items: Items, ranking: Ranking, tour: Indices, cost: float) -> None:
    """Put a tour in the place of the one with the same order, or else of the worst, if it is better."""
    slot = 0
    for index in range(len(ranking.costs)):
        place = 0
        while place < len(tour) and items.owners[ranking.tours[index, place]] == items.owners[tour[place]]:
            place += 1
        if place == len(tour):
            slot = index
            break
        slot = index if ranking.costs[index] > ranking.costs[slot] else slot
    if cost < ranking.costs[slot]:
        ranking.costs[slot] = cost
        for place in range(len(tour)):
            ranking.tours[slot, place] = tour[place]


@kernel
def _scratch_for(items: Items) -> _Scratch:
    shape = items.waypoints.postures.shape
    count = shape[0]
    places = np.empty(len(items.delays), np.int64)
    return _Scratch(
        np.empty(count, np.int64), np.empty(count), np.empty(count), np.empty(shape), np.empty(shape), places
    )


@kernel
def anneal(items: Items, tour: Indices, temperatures: Array, draws: Array, tolerance: float, ranking: Ranking) -> None:
    """Make a move at each of some temperatures, by a row of uniform draws.

    A move is not even timed if it adds over `tolerance` from rest to rest. Both count in the mean time of an item.
    """
    scratch, trial = _scratch_for(items), tour.copy()
    cost = _cost(items, tour, scratch)
    _rank(items, ranking, tour, cost)
    unit = _rough_cost(items, tour, int(np.int64(0)), len(tour)) / len(tour)
    for index, draw in enumerate(draws):
        accepted = -unit * temperatures[index] * np.log(1 - draw[4])
        first, last = _vary(items, trial, draw)
        if index % 2 and first < last:
            _suit_neighbours(items, trial, first)
            _suit_neighbours(items, trial, last)
        added = _rough_cost(items, trial, first, last) - _rough_cost(items, tour, first, last)
        is_kept = False
        is_new = added != 0 or trial[first] != tour[first]  # goals at one place tie, but their times may not
        if is_new and added < accepted + tolerance * unit and _keeps_precedences(items, trial, scratch.places):
            trial_cost = _cost(items, trial, scratch)
            _rank(items, ranking, trial, trial_cost)
            if trial_cost < cost + accepted:
                cost, is_kept = trial_cost, True
        for place in range(first, last + 1):
            tour[place] = trial[place] = trial[place] if is_kept else tour[place]


@kernel
def nearest_first(items: Items, origin: int) -> tuple[float, Indices]:
    """The rough cost of a tour, and the tour, that goes on to the nearest item that may come next, first from a way."""
    tour = items.first_ways[:-1].copy()
    waiting = np.zeros(len(tour), np.int64)  # for how many others; one more once it has been visited
    for index in range(len(items.precedences)):
        waiting[items.precedences[index, 1]] += 1
    for place in range(1, items.movable + 1):
        least = np.inf
        for way in range(items.first_ways[1], items.first_ways[items.movable + 1]):
            time = np.inf if waiting[items.owners[way]] else _link(items, origin, way)
            if time < least:
                tour[place], least = way, time
        origin = tour[place]
        waiting[items.owners[origin]] += 1
        for index in range(len(items.precedences)):
            waiting[items.precedences[index, 1]] -= items.precedences[index, 0] == items.owners[origin]
    return _rough_cost(items, tour, int(np.int64(0)), len(tour)), tour


@kernel
def approach_times(items: Items, tour: Indices) -> Array:
    """For each place in a tour, the time from rest at the way before to rest at its first waypoint."""
    times = np.zeros(len(tour))
    for place in range(1, len(tour)):
        last, first = items.first_waypoints[tour[place - 1] + 1] - 1, items.first_waypoints[tour[place]]
        times[place] = _time_from_rest(items.waypoints, last, first)
    return times
