"""For goals that have barely moved: the old knots, bent to them. The optimiser's slack often leaves room for that."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from tempopt_ros.constraints.knots import ACCELERATION, POSITION, VELOCITY
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.resuming import Remainder
from tempopt_ros.planning.solve.timeline import trajectory_of
from tempopt_ros.planning.solve.warm_start import OldLeg
from tempopt_ros.problem import Problem, copy_with
from tempopt_ros.verify.limits import RATE_ALLOWANCE, check_rates
from tempopt_ros.verify.request import check_request

MOST_BENDING = 0.01  # rad or m in all, after which the optimiser must restore the clearance and the pace
LEAST_BENDING = 0.002  # that each time counts as, since an obstacle may have moved too
SLOWDOWNS = 0.0, 0.002, 0.006  # shares by which the motion is lengthened, tried in turn until it keeps the limits
EASING = 0.4  # share of the motion over which that sets in, as the start keeps its pace


def bent(problem: Problem, legs: Sequence[Leg], left: Remainder) -> Trajectory | None:
    """The verified motion, or None. It has the old multipliers, for the next time."""
    old, ends = left.warm_start, left.ends
    shifts = np.array([leg.posture for leg in legs]) - left.states[ends, POSITION]
    bending = old.bending + max(np.abs(shifts).max(), LEAST_BENDING)
    legs = [legs[0], *(leg.waiting(before.settling) for leg, before in zip(legs[1:], left.legs, strict=True))]
    if bending > MOST_BENDING or not all(map(partial(_is_alike, problem), legs[1:], left.legs)):
        return None
    times, still = np.append(0.0, np.cumsum(left.durations)), np.zeros_like(shifts)  # without the dwells
    states = left.states + np.stack(
        Trajectory(problem.robot.joint_names, times[ends], shifts, still, still).at(times), 1
    )
    states[ends, POSITION] = [leg.posture for leg in legs]
    span = EASING * times[-1]
    gone = np.minimum(times / span, 1.0)
    delays = span * gone**3 * (1 - gone / 2) + np.maximum(times - span, 0.0)
    delay_rates = np.array([gone**2 * (3 - 2 * gone), 6 * gone * (1 - gone) / span])[:, :, None]
    within = legs[1].limits.scaled(1 / RATE_ALLOWANCE, 1 / RATE_ALLOWANCE)  # so that a plan can begin at any instant
    for slowdown in SLOWDOWNS:
        stretch, slowed = 1 + slowdown * delay_rates[0], states.copy()
        slowed[:, VELOCITY] /= stretch
        slowed[:, ACCELERATION] -= slowed[:, VELOCITY] * slowdown * delay_rates[1]
        slowed[:, ACCELERATION] /= stretch**2
        durations = np.diff(times + slowdown * delays)
        trajectory = trajectory_of(problem, legs, durations, slowed, ends)
        if not check_rates(trajectory, within):
            break
    else:
        return None
    if check_request(trajectory, problem):
        return None
    bending = np.inf if slowdown else bending  # or else the slowdowns would add up
    rest = old._replace(durations=durations, states=slowed, ends=ends, choices=list(left.choices), bending=bending)
    earlier, _ = cast(tuple[Trajectory, float], problem.earlier)
    share = trajectory.duration / earlier.duration
    explanation = tuple(limit._replace(saving=share * limit.saving) for limit in earlier.explanation)
    return copy_with(
        trajectory, explanation=explanation, sure_saving=False, warm_start=rest._replace(legs=[old.legs[0], *left.legs])
    )


def _is_alike(problem: Problem, leg: Leg, old: OldLeg) -> bool:
    """Whether only its goal's place differs, so that the old pace is still the best."""
    return leg.velocities is None and OldLeg.of(leg, problem).is_like(old)
