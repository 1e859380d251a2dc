"""Ways round obstacles for the stretches whose straight way is blocked."""

from itertools import chain, combinations, islice, pairwise

import numpy as np

from tempopt_ros.errors import Array
from tempopt_ros.planning.paths import free_path
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.routes import Route
from tempopt_ros.planning.stretches import Stretch

MAX_TURNS = 64  # other ways round for each posture


def is_clear(request: Request, before: Stretch, stretch: Stretch) -> bool:
    """A tool line has no other way to go, so it counts as clear and is left to the optimiser."""
    return stretch.line is not None or request.world.is_clear(before.posture, stretch.posture)


def find_detours(
    request: Request, stretches: list[Stretch], route: Route, others: list[Route], attempt: int, samples: int
) -> bool:
    """Give corners to each blocked stretch, and say whether all were found.

    A stretch to a pose may end in the posture that one of the `others` has for it, and with each attempt
    one more joint may be on its other turn: the short way can lead through the floor or the arm's own base.
    """
    for before, stretch in pairwise(stretches):
        if is_clear(request, before, stretch):
            continue
        ends = stretch.posture[None]
        if others and stretch.target is not None and not stretch.local:
            index = stretch.goals[0]
            stops = [other.stops[index] for other in others]
            ends = np.array([stop.posture for stop in stops if stop.choice == route.stops[index].choice])
            ends = np.vstack([ends, _other_turns(request, before.posture, ends, attempt)])
        path = free_path(
            request.world, before.posture, ends, attempt, request.deadline, samples=samples, cancel=request.cancel
        )
        if path is None:
            return False
        stretch.corners, stretch.posture = path[1:-1], path[-1]
    return True


def _other_turns(request: Request, start: Array, postures: Array, most: int) -> Array:
    """The postures with up to `most` joints gone the other way round, where their ranges allow."""
    limits, turning = request.limits, ~request.robot.kinematics.sliding
    roomy = np.flatnonzero(turning & ~limits.continuous & (limits.upper - limits.lower > 2 * np.pi))
    picks = islice(chain.from_iterable(combinations(roomy, count) for count in range(1, most + 1)), MAX_TURNS)
    chosen = np.array([np.isin(np.arange(len(start)), pick) for pick in picks]).reshape(-1, len(start))
    turned = (postures[:, None] + 2 * np.pi * np.sign(start - postures)[:, None] * chosen).reshape(-1, len(start))
    return turned[((limits.lower <= turned) & (turned <= limits.upper)).all(axis=1)]
