"""Slowing the stretch of a fixed path on which the real arm comes too close. It cannot go round, so it must slow."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg
from tempopt_ros.verify.violation import Violation

SLOWER = 1.2  # times more than the verifier asks for
ROOMY = 0.006  # m of room at which a tight stretch ends
LEAST_SHARE = 1e-3  # of the limits
SETTLING_LAGS, SETTLING_ON_SPRINGS = 4.0, 0.3  # lags and s of rest before a path that is tight from its beginning
RATE_SAMPLES = 100


def slowed_where_tight(
    legs: Sequence[Leg], index: int, span: Array, trajectory: Trajectory, violation: Violation, tracking: Tracking
) -> list[Leg]:
    """The legs, with the tight stretch of one as a leg of its own, under lower limits. That one lasts for `span`."""
    before, leg = legs[index - 1], legs[index]
    postures = np.vstack([before.posture, *(() if leg.corners is None else leg.corners), leg.posture])
    time = float(np.clip(violation.time - np.mean(tracking.lag), *span))
    nearest = int(np.linalg.norm(postures - trajectory.at(time).position, axis=1).argmin())
    first, last = max(nearest - 2, 0), min(nearest + 1, len(postures) - 1)
    while last < len(postures) - 1 and not leg.segment.world.is_clear(postures[last], postures[last], ROOMY):
        last += 1
    is_whole = leg.path is not None or leg.corners is None or leg.velocities is not None
    if is_whole:
        first, last = 0, len(postures) - 1

    commands, *rates = trajectory.at(np.linspace(span[0], span[1], RATE_SAMPLES))
    entry, exit_ = (int(np.linalg.norm(commands - postures[end], axis=1).argmin()) for end in (first, last))
    used = (np.abs(rates)[:, max(entry - 1, 0) : exit_ + 2] / leg.limits.rates[:2, None]).max(axis=(1, 2))
    slowdown, has_springs = SLOWER * violation.ratio, tracking.stiffness is not None
    # A lag's error goes as the speed, and as the braking at a stop. A spring's goes as the acceleration alone.
    shares = used / (slowdown if np.any(tracking.lag) else np.sqrt(slowdown), slowdown)
    shares[1] = max(shares[1], min(shares[0], 1 / slowdown))  # a stretch at a steady speed must still be reached
    slow_limits = leg.limits.scaled(*np.clip(shares, LEAST_SHARE, 1.0))

    def part(begin: int, end: int) -> Leg:
        own = leg if is_whole else leg._replace(corners=postures[begin + 1 : end])
        if end == len(postures) - 1:
            return own
        return Leg(leg.segment, postures[end], leg.rules, leg.limits, corners=own.corners, goals=0)

    parts = [part(0, first)] if first else []
    parts.append(part(first, last)._replace(limits=slow_limits))
    parts += [part(last, len(postures) - 1)] if last < len(postures) - 1 else []
    if index > 1 and not first and before.goals and not before.is_loose and before.velocities is None:
        settling = SETTLING_LAGS * float(np.max(tracking.lag)) + SETTLING_ON_SPRINGS * has_springs
        before = before._replace(rest=True).waiting(max(before.settling, settling))
    return [*legs[: index - 1], before, *parts, *legs[index + 1 :]]
