"""Ways round obstacles, and round what constraints forbid, for the legs that cannot go straight."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, combinations, islice
from weakref import WeakKeyDictionary

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.projection import broken, distance_outside, smooth_rules
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg, has_traffic
from tempopt_ros.planning.search.arm_paths import path_by_arms
from tempopt_ros.planning.search.constrained_paths import constrained_path
from tempopt_ros.planning.search.paths import PathSearch
from tempopt_ros.planning.search.routes import Route
from tempopt_ros.problem import Segment
from tempopt_ros.robot.limits import Limits

MAX_TURNS = 64  # other ways round for each posture
_ALONG = np.linspace(0, 1, 11)[1:-1, None]  # where a straight way is tested against the rules

Unfinished = dict[tuple[World, bytes, bytes], PathSearch]  # by the world, the ends and the joints' ranges

# Whether a straight way is free, by its ends. Several attempts ask, and the answers go with the request's segments.
_SWEPT: WeakKeyDictionary[Segment, dict[bytes, bool]] = WeakKeyDictionary()


def can_go_straight(before: Leg, leg: Leg, leeway: float) -> bool:
    """Whether the straight way is free, and within `leeway` in joint space of keeping the rules.

    A leg with a fixed path has no other way to go, so it is left to the optimiser.
    """
    if leg.has_fixed_path:
        return True
    rules = smooth_rules(leg.rules)
    if rules and distance_outside(rules, before.posture + _ALONG * (leg.posture - before.posture)) > leeway:
        return False
    swept, ends = _SWEPT.setdefault(leg.segment, {}), before.posture.tobytes() + leg.posture.tobytes()
    if ends not in swept:
        swept[ends] = leg.segment.world.is_clear(before.posture, leg.posture)
    return swept[ends]


def compares_ways(legs: Sequence[Leg]) -> bool:
    """Whether `with_detours` can. It takes the first way that keeps a rule, and knows nothing of what moves."""
    return not (has_traffic(legs) or any(smooth_rules(leg.rules) for leg in legs if not leg.has_fixed_path))


def with_detours(
    legs: Sequence[Leg],
    others: Sequence[Route],
    attempt: int,
    samples: int,
    budget: Budget,
    ways: int = 1,
    unfinished: Unfinished | None = None,
) -> list[Leg] | None:
    """The legs with corners for each that cannot go straight, if a way is found for all.

    A leg to a pose may end in the posture that one of the `others` has for it, and with each attempt
    one more joint may be on its other turn: the short way can lead through the floor or the arm's own base.
    Each is the best of up to `ways`. Searches that give up are kept in `unfinished`, and later go on with their trees.
    """
    found, step = [legs[0]], legs[0].goals
    for index, leg in enumerate(legs[1:], 1):
        start = found[-1].posture
        if not can_go_straight(found[-1], leg, 0.0):
            ends = leg.posture[None]
            if others and leg.target is not None and not leg.is_local:
                ends = np.array([route.legs[step].posture for route in others if _shares(route, step, leg)])
                turned = _other_turns(leg, start, ends, attempt)
                rules = [rule for each in legs[index : index + 2] for rule in smooth_rules(each.rules)]
                ends = np.vstack([ends, turned[~broken(rules, turned)]])
            world, budget = leg.segment.world, budget._replace(step=leg.segment.name)
            if rules := smooth_rules(leg.rules):
                path = constrained_path(world, rules, leg.limits, start, ends, attempt, samples, budget)
            else:
                search = partial(_free_path, {} if unfinished is None else unfinished, attempt, samples, ways, budget)
                path = path_by_arms(world, start, ends, leg.limits, attempt, search)
            if path is None:
                return None
            leg = leg._replace(corners=path[1:-1], posture=path[-1])
        found.append(leg)
        step += leg.goals
    return found


def _free_path(
    unfinished: Unfinished,
    attempt: int,
    samples: int,
    ways: int,
    budget: Budget,
    world: World,
    start: Array,
    ends: Array,
    limits: Limits,
) -> Array | None:
    ends = np.vstack([start, ends])
    key = world, ends.tobytes(), limits.lower.tobytes() + limits.upper.tobytes()
    search = unfinished.pop(key, None) or PathSearch(world, limits, ends, attempt)
    if (path := search.run(samples, budget, ways)) is None:
        unfinished[key] = search
    return path


def _shares(route: Route, step: int, leg: Leg) -> bool:
    """Whether a route's leg at that step is for the same goal, with the same things in the same places."""
    other = route.legs[step].segment if step < len(route.legs) else None
    return other is not None and (other.source, other.cell) == (leg.segment.source, leg.segment.cell)


def _other_turns(leg: Leg, start: Array, postures: Array, most: int) -> Array:
    """The postures with up to `most` joints gone the other way round, where their ranges allow."""
    limits = leg.limits
    turning = leg.segment.world.robot.kinematics.periodic
    if leg.segment.fixed is not None:
        turning = turning & ~leg.segment.fixed
    roomy = np.flatnonzero(turning & ~limits.continuous & (limits.upper - limits.lower > 2 * np.pi))
    picks = islice(chain.from_iterable(combinations(roomy, count) for count in range(1, most + 1)), MAX_TURNS)
    chosen = np.array([np.isin(np.arange(len(start)), pick) for pick in picks]).reshape(-1, len(start))
    turned = (postures[:, None] + 2 * np.pi * np.sign(start - postures)[:, None] * chosen).reshape(-1, len(start))
    return turned[((limits.lower <= turned) & (turned <= limits.upper)).all(axis=1)]
