"""The factors that keep the tool on moving targets, whenever the optimiser has it meet them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import cast

import numpy as np

from tempopt_ros.constraints.clock import Discount, ShortestSteps
from tempopt_ros.constraints.knots import ORDERS_IN_A_KNOT
from tempopt_ros.constraints.moving_frame import Anchor, Meetings
from tempopt_ros.em.factor import Factor
from tempopt_ros.model.goals import PoseGoal
from tempopt_ros.model.steps import Follow
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.seed.initial_guess import POSE_COORDINATES, InitialGuess
from tempopt_ros.planning.seed.passing import SHORTEST_LEG
from tempopt_ros.problem import Problem, Segment
from tempopt_ros.robot.pose_error import POSE

AFTERWARDS = 0.03  # share of its price that a second costs after the last meeting, which is not put off to save little


def last_meeting(segments: Sequence[Segment]) -> int | None:
    """The index of the moving goal after which the arm only follows and leaves it, unless that has a fixed time."""
    for index, segment in reversed(list(enumerate(segments))):
        if segment.velocity is None and not (segment.brakes or segment.is_marker):
            return None
        if segment.settles or (isinstance(segment.goal, PoseGoal | Follow) and not segment.follows):
            return index if np.ptp(segment.goal.window) else None
    return None


def weighted_duration(problem: Problem, trajectory: Trajectory) -> float:
    """What the optimiser keeps short, if the problem has a `last_meeting`."""
    meeting = trajectory.via_times[cast(int, last_meeting(problem.segments))]
    return meeting + AFTERWARDS * (trajectory.duration - meeting)


def discount_factors(guess: InitialGuess, price: float) -> Iterator[Factor]:
    if (index := last_meeting([leg.segment for leg in guess.legs[1:]])) is not None:
        yield Discount(guess.layout, np.arange(guess.ends[index + 1], guess.ends[-1]), (1 - AFTERWARDS) * price)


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
