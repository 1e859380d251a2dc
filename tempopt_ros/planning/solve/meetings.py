"""The factors that keep the tool on moving targets, whenever the optimiser has it meet them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tempopt_ros.constraints.clock import ShortestSteps
from tempopt_ros.constraints.knots import ORDERS_IN_A_KNOT
from tempopt_ros.constraints.moving_frame import Anchor, Meetings
from tempopt_ros.em.factor import Factor
from tempopt_ros.planning.seed.initial_guess import POSE_COORDINATES, InitialGuess
from tempopt_ros.planning.seed.passing import SHORTEST_LEG
from tempopt_ros.robot.pose_error import POSE


def meeting_factors(guess: InitialGuess) -> Iterator[Factor]:
    """One for each link, velocity and kind of meeting, and one that keeps the legs beside them from vanishing."""
    if all(leg.velocities is None for leg in guess.legs):
        return
    groups: defaultdict[tuple, list[tuple[int, Anchor]]] = defaultdict(list)
    is_short = np.zeros(len(guess.legs) - 1, bool)
    for index, (before, leg) in enumerate(pairwise(guess.legs)):
        is_short[index] = (before.velocities is not None or leg.velocities is not None) and not leg.segment.follows
        if not leg.moves:
            continue
        anchor, (first, last) = leg.anchor, guess.ends[index : index + 2]
        own = groups[leg.segment.robot, np.asarray(leg.segment.velocity).tobytes(), leg.rest]
        if leg.segment.follows:
            own += [(knot, anchor) for knot in range(first + 1, last)]
        if leg.target is None and leg.free_joints.sum() >= POSE_COORDINATES:  # what follows counts on its whole pose
            anchor = anchor._replace(target=anchor.target._replace(mode=POSE))
        own.append((last, anchor))
    for (*_, rests), own in groups.items():
        knots, anchors = zip(*own, strict=True)
        yield Meetings(guess.layout, np.array(knots), anchors, ORDERS_IN_A_KNOT if rests else 1)
    last_steps = guess.ends[1:][is_short] - 1
    shares = np.minimum(SHORTEST_LEG / guess.leg_durations[is_short], 1.0)
    yield ShortestSteps(guess.layout, last_steps, shares * guess.chain.durations[last_steps])
