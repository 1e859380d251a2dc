"""Taking up a trajectory again from rest, at a point on its path."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.braking.brake import warped
from tempopt_ros.model.splicing import SLIVER, cut_after, join, section
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.limits import Limits

RAMP_STEPS = 16  # enough for quintics to follow the ramp closely
SHORTEST_RAMP = 2 * RAMP_STEPS * SLIVER  # s
RAMP_SHARE = 0.5  # of the limits that speeding up may take; the trajectory's own changes of speed come on top
END = 1e-8  # s before the trajectory's end that count as the end, since times are rounded
_TABLE = np.linspace(0.0, 1.0, 2001)  # shares of the ramp, for finding when it passes a knot


def usual_ramp(trajectory: Trajectory, time: float, limits: Limits) -> float:
    """The seconds in which the arm can regain the trajectory's highest speed after `time`."""
    speed = np.abs(trajectory.velocities[trajectory.times >= time]).max(axis=0)
    # A smoothstep over T seconds peaks at 1.5 / T in its first derivative, and at 6 / T² in its second.
    by_acceleration = 1.5 * speed / (RAMP_SHARE * limits.acceleration)
    by_jerk = np.sqrt(6 * speed / (RAMP_SHARE * limits.jerk))
    return float(max(by_acceleration.max(), by_jerk.max()))


def resume(trajectory: Trajectory, time: float, ramp: float) -> Trajectory:
    """The rest of the trajectory from its posture at `time`, on a clock that goes from a halt to full speed.

    It keeps the path and every dwell, and is nowhere faster than the trajectory. The caller checks the limits.
    """
    full_speed = cut_after(trajectory, time + max(ramp, SHORTEST_RAMP) / 2)
    ramp = round(2 * (full_speed - time), 9)
    times = _ramp_knots(trajectory.times - time, ramp)
    share = times / ramp
    rates = share**2 * (3 - 2 * share)
    changes = 6 * share * (1 - share) / ramp
    own_times = time + ramp * _progress(share)
    ended = own_times > trajectory.duration - END
    own_times[ended] = trajectory.duration
    rising = warped(trajectory, np.column_stack([times, own_times, rates, changes]))
    if ended.any():
        return section(rising, 0.0, float(times[max(int(ended.argmax()), 1)]))
    return join(rising, section(trajectory, full_speed, trajectory.duration))


def _progress(share: Array) -> Array:
    """The integral of the smoothstep."""
    return share**3 * (1 - share / 2)


def _ramp_knots(own_knots: Array, ramp: float) -> Array:
    """Even times over the ramp, and those at which it passes a knot of the trajectory, where jerk may jump."""
    passed = own_knots[(own_knots > 0) & (own_knots < ramp / 2)] / ramp
    shares = np.interp(passed, _progress(_TABLE), _TABLE)
    for _ in range(3):  # Newton's method
        shares -= (_progress(shares) - passed) / np.maximum(shares**2 * (3 - 2 * shares), 1e-3)
    knots = ramp * shares
    knots = knots[(knots > SLIVER) & (knots < ramp - SLIVER)]
    even = np.linspace(0.0, ramp, RAMP_STEPS + 1)
    apart = np.abs(even[:, None] - knots).min(axis=1, initial=np.inf) >= SLIVER
    return np.union1d(even[apart], knots).round(9)
