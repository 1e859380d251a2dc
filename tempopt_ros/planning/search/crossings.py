"""Ways among things that move: before them, round them, or after a wait, which may be out of their way.

The legs are mended from the first that is blocked onwards. Each time, many variants of one leg are drawn at random,
and the quickest that is clear is kept. Samples are enough for this, since the verifier judges the result.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.contacts import Contact
from tempopt_ros.model.goals import LATEST
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.detours import can_go_straight
from tempopt_ros.planning.search.timelines import Timelines
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.planning.seed.waiting import FREE_TIME
from tempopt_ros.problem import Problem, Window

VARIANTS = 96  # that are drawn at once
BATCH = 32  # of them that are sifted together
SIEVES = 7, 3  # every so many samples are tested first, which rules most variants out
MARGINS = 0.02, 0.01, 0.0, -0.01  # m, from draw to draw; the spheres stand proud of the arm, and an end may be tight
LEAST_SWERVE, MOST_SWERVE = 0.04, 0.5  # the spread of a corner, in what each joint can do in the leg's time
LONGEST_SWERVE = 2.0  # s of that time that count
FIRST_WAIT = 0.6  # share of the leg's time that the longest wait of the first draw is
LEAST_TIME = 0.3  # s that a leg counts as, at least
LONGER = 1.7  # times, with each further draw
ROUND_DRAWS, WAIT_DRAWS = 2, 18  # the last of them wait for over half an hour
CLOSER = 0.1  # share of a draw's range of waits in which a shorter one than its best is then sought
IN_PLACE = 0.5  # share of the waits that are where the leg begins
SHORTEST_WAIT = 0.02  # s
BACKTRACKING = 2  # free legs before a blocked one that may be changed in its place
LEEWAY = 0.3  # rad by which a variant may break a constraint, and be left for the optimiser to bend


class Way(NamedTuple):
    legs: list[Leg]  # each with its `span`
    duration: float
    cleared: int = 0  # the index of the last leg that is known to be clear
    wait: float = 0.0  # s, the longest


class Crossings:
    """For the legs of one route, none of which is met on the move."""

    def __init__(self, problem: Problem, legs: Sequence[Leg], budget: Budget) -> None:
        self._problem, self._budget = problem, budget
        self._random = np.random.default_rng(0)
        polyline = TimedPolyline(legs)
        gentle = polyline.gentle_times(problem.settings.time_cost).tolist()
        least = (
            max(time, leg.path.least_time if leg.path else 0.0) for leg, time in zip(legs[1:], gentle, strict=True)
        )
        self._legs = [legs[0], *(leg._replace(span=time) for leg, time in zip(legs[1:], least, strict=True))]
        lines = self._timelines(self._legs)
        self.unchanged = _way(self._legs, lines, 0)
        self._times = {leg.segment: leg.span for leg in self.unchanged.legs[1:]}
        self.blocked = self._first_blocked(self._legs, 0)  # the index of that leg and the time, if any

    def way(self, may_go_round: bool, may_wait: bool, to_beat: float) -> Way | None:
        """Another with each call."""
        way, blocked = self.unchanged._replace(legs=self._legs), self.blocked
        while blocked:
            if not (mended := self._mended(way.legs, blocked[0], may_go_round, may_wait, to_beat)):
                return None
            way = mended._replace(wait=max(way.wait, mended.wait))
            blocked = self._first_blocked(way.legs, way.cleared)
        return way if self.blocked else self.unchanged

    def first_contact(self) -> Contact | None:
        """At a sample of the route as it is."""
        lines, only = self._timelines(self._legs), np.zeros(1, int)
        samples = lines.samples(only, 1, len(self._legs) - 1)
        times = lines.times(only, samples)
        for index, time, posture in zip(samples.legs, times[0], lines.postures(only, samples, times)[0], strict=True):
            traffic = self._legs[index + 1].segment.world.traffic
            if contact := traffic and traffic.contact(posture, self._problem.start_time + time):
                return contact._replace(time=float(time))
        return None

    def _first_blocked(self, legs: list[Leg], cleared: int) -> tuple[int, float] | None:
        if cleared == len(legs) - 1:
            return None
        lines, only = self._timelines(legs), np.zeros(1, int)
        samples = lines.samples(only, cleared + 1, len(legs) - 1)
        (places,) = lines.blocked(only, samples, MARGINS[0])[0].nonzero()
        return (int(samples.legs[places[0]]) + 1, lines.times(only, samples)[0, places[0]]) if len(places) else None

    def _timelines(self, legs: Sequence[Leg]) -> Timelines:
        polyline = TimedPolyline(legs)
        return Timelines(self._problem, legs, polyline, polyline.waypoints[None], _spans(legs)[None])

    def _mended(self, legs: list[Leg], blocked: int, may_go_round: bool, may_wait: bool, to_beat: float) -> Way | None:
        """Clear to the end of a blocked leg, and of those after it in which the arm cannot give way."""
        last = blocked + len(list(takewhile(lambda leg: leg.has_fixed_path, legs[blocked + 1 :])))
        for index in _changeable(legs, blocked):
            best = None
            for draw in range(WAIT_DRAWS if may_wait else ROUND_DRAWS):
                longest = min(FIRST_WAIT * max(self._times[legs[index].segment], LEAST_TIME) * LONGER**draw, LATEST)
                self._budget.check("searching for a way between the things that move")
                for waits in [False] * (may_go_round and draw < ROUND_DRAWS) + [True] * may_wait:
                    if waits or not legs[index].has_fixed_path:
                        bound = best.duration if best else to_beat
                        best = self._quickest(legs, index, last, (0.0, longest) if waits else None, draw, bound) or best
                if best and best.wait > FREE_TIME:  # of which the optimiser can save only the end
                    closer = max(best.wait - CLOSER * longest, 0.0), best.wait
                    return self._quickest(legs, index, last, closer, draw, best.duration) or best
                if best:
                    return best
                if draw >= ROUND_DRAWS and longest > to_beat:
                    break
        return None

    def _quickest(
        self, legs: list[Leg], index: int, last: int, waits: Window | None, draw: int, bound: float
    ) -> Way | None:
        """Of one draw, whose `waits` last between two times."""
        changed = _with_room(legs, index, bool(waits))
        added = len(changed) - len(legs)
        polyline = TimedPolyline(changed)
        waypoints, least = self._drawn(changed, polyline, index, index + added, draw)
        if waits:
            least[:, index] = SHORTEST_WAIT + self._random.uniform(*waits, VARIANTS)
        lines = Timelines(self._problem, changed, polyline, waypoints, least)
        order, margin = lines.arrivals[:, -1].argsort(), MARGINS[min(draw, len(MARGINS) - 1)]
        order = order[lines.is_punctual[order] & (lines.arrivals[order, -1] < bound)]
        for first in range(0, len(order), BATCH):
            left = order[first : first + BATCH]
            samples = lines.samples(left, index, last + added)
            for sieve in SIEVES:
                if len(left):
                    left = left[~lines.blocked(left, samples.part(slice(sieve // 2, None, sieve)), margin).any(axis=1)]
            for variant in left:
                if not lines.blocked(variant[None], samples, margin).any():
                    way = _way(_through(changed, polyline, waypoints[variant]), lines, variant)
                    if _is_free(way.legs[index - 1 : index + added + 1]):
                        kept = _without_empty(way.legs, index) if waits else way.legs
                        return Way(
                            kept, way.duration, last + len(kept) - len(legs), way.legs[index + 1].span if waits else 0.0
                        )
        return None

    def _drawn(
        self, legs: list[Leg], polyline: TimedPolyline, first: int, index: int, draw: int
    ) -> tuple[Array, Array]:
        """Waypoints and least times for legs `_with_room`, of which those from `first` to `index` are new."""
        random, leg, ends = self._random, legs[index], polyline.ends
        waypoints, least = np.tile(polyline.waypoints, (VARIANTS, 1, 1)), np.tile(_spans(legs), (VARIANTS, 1))
        time = max(polyline.leg_durations[index - 1], LEAST_TIME)
        least[:, first - 1 : index - 1] = 0.0

        def swerves() -> Array:
            sizes = LEAST_SWERVE * (MOST_SWERVE / LEAST_SWERVE) ** random.random((VARIANTS, 1))
            sizes *= min(time * (1 + draw), LONGEST_SWERVE)
            return sizes * leg.limits.velocity * random.standard_normal((VARIANTS, len(leg.posture))) / 2

        if leg.has_fixed_path:
            return waypoints, least
        own = waypoints[:, ends[index - 1] : ends[index] + 1]  # its last corner is the new one
        if first < index:
            is_aside = random.random((VARIANTS, 1)) > IN_PLACE
            if first == 1 and self._problem.starts_moving:
                velocity = self._problem.start.velocity
                own[:, 0] += velocity * (np.abs(velocity) / leg.limits.acceleration).max() / 2
            ahead = random.random((VARIANTS, 1)) ** 2 * (own[:, 1] - own[:, 0])
            own[:, 0] = np.clip(own[:, 0] + is_aside * (ahead + swerves()), leg.limits.lower, leg.limits.upper)
            waypoints[:, ends[first]] = own[:, 0]
        corners = own[:, 1:-2].copy()
        way = np.concatenate([own[:, :1], corners, own[:, -1:]], axis=1)
        lines, each = random.integers(way.shape[1] - 1, size=VARIANTS), np.arange(VARIANTS)
        corner = way[each, lines] + random.uniform(0.15, 0.85, (VARIANTS, 1)) * (
            way[each, lines + 1] - way[each, lines]
        )
        corner += swerves() * (random.random((VARIANTS, 1)) > IN_PLACE * (first < index))
        places = np.arange(own.shape[1] - 2)
        own[:, 1:-1] = way[each[:, None], places + (places < lines[:, None])]
        own[each, lines + 1] = np.clip(corner, leg.limits.lower, leg.limits.upper)
        return waypoints, least


def _spans(legs: Sequence[Leg]) -> Array:
    return np.array([leg.span for leg in legs[1:]])


def _way(legs: Sequence[Leg], lines: Timelines, variant: int) -> Way:
    timed = (leg._replace(span=span) for leg, span in zip(legs[1:], lines.spans[variant].tolist(), strict=True))
    return Way([legs[0], *timed], float(lines.arrivals[variant, -1]))


def _changeable(legs: Sequence[Leg], blocked: int) -> Iterator[int]:
    """The legs that may give way for a blocked one, best first. One with a fixed path can only be put off."""
    may_stop = [index for index in range(blocked, 0, -1) if index == 1 or legs[index - 1].goals or legs[index - 1].rest]
    free = [index for index in may_stop if not legs[index].has_fixed_path]
    yield from free[: BACKTRACKING + 1]
    yield from [index for index in may_stop if legs[index].has_fixed_path and legs[index - 1].rest][:BACKTRACKING]


def _with_room(legs: Sequence[Leg], index: int, waits: bool) -> list[Leg]:
    """With one more corner in a leg. If it `waits`, then after a leg to a place to wait, and a leg that waits there."""
    before, leg = legs[index - 1 : index + 1]
    if leg.has_fixed_path:
        still = leg.limits.holding(np.ones(len(leg.posture), bool), before.posture)
        new = Leg(leg.segment, before.posture, (), still, goals=0, rest=True)
    else:
        new = Leg(leg.segment, before.posture, leg.rules, leg.limits, is_loose=True, goals=0, rest=True)
        leg = leg._replace(corners=np.vstack([*([] if leg.corners is None else [leg.corners]), leg.posture]))
    return [*legs[:index], *[new, new._replace(waits=True)] * waits, leg, *legs[index + 1 :]]


def _through(legs: Sequence[Leg], polyline: TimedPolyline, waypoints: Array) -> list[Leg]:
    moved = [legs[0]]
    for leg, (first, last) in zip(legs[1:], pairwise(polyline.ends.tolist()), strict=True):
        corners = None if leg.corners is None else waypoints[first + 1 : last]
        moved.append(leg._replace(posture=waypoints[last], corners=corners))
    return moved


def _without_empty(legs: list[Leg], index: int) -> list[Leg]:
    """Without the leg to the place to wait, if the arm is there already. A moving start must come to rest first."""
    before = legs[index - 1]
    if not np.array_equal(before.posture, legs[index].posture) or not (before.rest or index > 1):
        return legs
    return [*legs[: index - 1], before._replace(rest=True), *legs[index + 1 :]]


def _is_free(legs: Sequence[Leg]) -> bool:
    """Of what stands still, and near enough to keeping the rules."""
    for before, leg in pairwise(legs):
        if not leg.has_fixed_path:
            points = [before.posture, *(() if leg.corners is None else leg.corners), leg.posture]
            if not all(
                can_go_straight(leg._replace(posture=a), leg._replace(posture=b), LEEWAY) for a, b in pairwise(points)
            ):
                return False
    return True
