"""A free path for several arms, from one for each arm alone. Where they would meet, one waits for another."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice, pairwise, permutations
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import World
from tempopt_ros.robot.limits import Limits

DELAYS = 0.5, 1.0  # shares of an arm's time that the next one waits, where they cannot move together
MOST_ORDERS = 6  # in which the arms take turns: all those of three arms
SAME_CORNER = 9  # decimals of a share of the time to which two arms' corners are one
WHOLE_SEARCH = 5  # every so many attempts search all joints at once, as one arm may have to make way and come back

Search = Callable[[World, Array, Array, Limits], Array | None]  # for a path from a start to any of some ends


def path_by_arms(world: World, start: Array, ends: Array, limits: Limits, attempt: int, search: Search) -> Array | None:
    """As `search` gives. That is asked for all joints at once only where the arms cannot be taken apart."""
    arms = _moving_arms(world, start, ends)
    if not arms or (attempt + 1) % WHOLE_SEARCH == 0:
        return search(world, start, ends, limits)
    parts = _Arms(arms, world, start, ends, limits, search)
    if not (paths := parts.alone()):
        return None
    orders = list(islice(permutations(range(len(arms))), MOST_ORDERS))
    if (path := parts.combined(paths, orders)) is not None:
        return path
    for order in orders:
        if (in_turns := parts.in_turns(paths, order)) and (path := parts.combined(in_turns, [order])) is not None:
            return path
    return None


class _Arms(NamedTuple):
    """Of an arm's path, only the columns of its own joints count."""

    joints: list[list[int]]  # of each
    world: World
    start: Array
    ends: Array
    limits: Limits
    search: Search

    def alone(self) -> list[Array] | None:
        """A path for each, as if the others were not there."""
        paths = []
        for own in self.joints:
            world = self.world.without(joint for other in self.joints if other is not own for joint in other)
            path = self._path(world, own, np.array([self.start, self.ends[0]]), self.start, self.ends)
            if path is None:
                return None
            paths.append(path)
        return paths

    def in_turns(self, paths: Sequence[Array], order: Sequence[int]) -> list[Array] | None:
        """Paths with the same ends, each free while the arms before it have arrived and the others have not left."""
        found, posture = list(paths), self.start
        for arm in order:
            path = self._path(self.world, self.joints[arm], paths[arm], posture, paths[arm][-1:])
            if path is None:
                return None
            found[arm], posture = path, path[-1]
        return found

    def combined(self, paths: Sequence[Array], orders: Sequence[Sequence[int]]) -> Array | None:
        """A free path on which they set off at once, or else in one of some orders with the least delay."""
        staggered = [delay * np.argsort(order) for delay in DELAYS for order in orders]
        delays = np.vstack([np.zeros(len(paths)), *staggered])
        candidates = (_together(self.joints, paths, self.start, each, self.limits) for each in delays)
        return next((path for path in candidates if _is_clear(self.world, path)), None)

    def _path(self, world: World, joints: list[int], guess: Array, posture: Array, ends: Array) -> Array | None:
        """For one arm, with the rest as in a posture: the guess if that is free, or else what the search finds."""
        is_other = ~np.isin(np.arange(len(posture)), joints)
        if _is_clear(world, guess := np.where(is_other, posture, guess)):
            return guess
        free = [end for end in np.unique(np.where(is_other, posture, ends), axis=0) if not world.contact(end)]
        return self.search(world, posture, np.array(free), self.limits.holding(is_other, posture)) if free else None


def _is_clear(world: World, path: Array) -> bool:
    return all(world.is_clear(*piece) for piece in pairwise(path))


def _moving_arms(world: World, start: Array, ends: Array) -> list[list[int]]:
    """The joints of each arm that moves; or none, if there is only one arm or a joint that arms share moves too."""
    chains = [joints for joints, _ in world.robot.arms]
    if len(chains) == 1:
        return []
    moves = (ends != start).any(axis=0)
    users = Counter(joint for joints in chains for joint in joints)
    if any(moves[joint] for joint, count in users.items() if count > 1):
        return []
    arms = [[joint for joint in joints if users[joint] == 1] for joints in chains]
    return [joints for joints in arms if moves[joints].any()]


def _together(arms: Sequence[list[int]], paths: Sequence[Array], start: Array, delays: Array, limits: Limits) -> Array:
    """One path with the corners of all. Each arm takes a unit of time for its own, after its delay."""
    clocks = []
    for path, delay in zip(paths, delays, strict=True):
        elapsed = np.append(0.0, (np.abs(np.diff(path, axis=0)) / limits.velocity).max(axis=1).cumsum())
        clocks.append((delay + elapsed / (elapsed[-1] or 1.0)).round(SAME_CORNER))
    times = np.union1d(np.concatenate(clocks), [1.0])
    together = np.tile(start, (len(times), 1))
    for joints, path, clock in zip(arms, paths, clocks, strict=True):
        for joint in joints:
            together[:, joint] = np.interp(times, clock, path[:, joint])
    return together
