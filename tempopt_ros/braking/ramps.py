"""Running a trajectory at another speed along its own path, with a smooth ramp from one rate to the next."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.braking.brake import Retimed, warped
from tempopt_ros.model.splicing import SLIVER, cut_after
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.limits import Limits

RAMP_STEPS = 16  # enough for quintics to follow the ramp closely
SHORTEST_RAMP = 2 * RAMP_STEPS * SLIVER  # s
RAMP_SHARE = 0.5  # of the limits that the ramp may take; the trajectory's own changes of speed come on top
END = 1e-8  # s within which a time counts as that of a knot, since times are rounded
_TABLE = np.linspace(0.0, 1.0, 2001)  # shares of the ramp, for finding when it passes a knot


class Ramp(NamedTuple):
    """A smoothstep between two rates, each in seconds of the trajectory for a second of the clock."""

    before: float
    after: float
    duration: float = 0.0

    def clocks(self, times: Array) -> Array:
        """Rows (t, s, ds/dt, d²s/dt²), with s counted from the beginning of the ramp."""
        share, rise = times / self.duration, self.after - self.before
        own_times = self.before * times + rise * self.duration * share**3 * (1 - share / 2)
        rates = self.before + rise * share**2 * (3 - 2 * share)
        return np.column_stack([times, own_times, rates, 6 * rise * share * (1 - share) / self.duration])


def usual_ramp(trajectory: Trajectory, time: float, rise: float, limits: Limits) -> float:
    """The seconds in which the arm can gain or lose a share of the trajectory's highest speed after `time`."""
    speed = abs(rise) * np.abs(trajectory.velocities[trajectory.times >= time]).max(axis=0)
    # A smoothstep over T seconds peaks at 1.5 / T in its first derivative, and at 6 / T² in its second.
    by_acceleration = 1.5 * speed / (RAMP_SHARE * limits.acceleration)
    by_jerk = np.sqrt(6 * speed / (RAMP_SHARE * limits.jerk))
    return float(max(by_acceleration.max(), by_jerk.max()))


def ramped(trajectory: Trajectory, time: float, ramp: Ramp) -> Retimed:
    """The rest of the trajectory from `time`, on a clock that follows the ramp and then keeps its last rate.

    It keeps the path and every dwell. The caller checks the limits.
    """
    rising = np.array([[0.0, time, ramp.before, 0.0]])
    if ramp.before != ramp.after:
        mean_rate = (ramp.before + ramp.after) / 2
        reached = cut_after(trajectory, time + max(ramp.duration, SHORTEST_RAMP) * mean_rate)
        ramp = ramp._replace(duration=round((reached - time) / mean_rate, 9))
        rising = ramp.clocks(_ramp_knots(trajectory.times - time, ramp))
        rising[:, 1] += time
    if (ended := rising[:, 1] > trajectory.duration - END).any():
        clocks = rising[: max(int(ended.argmax()), 1) + 1]
    else:
        clocks = np.vstack([rising, _steady_clocks(trajectory.times, *rising[-1, :3])])
    clocks[-1, 1] = trajectory.duration
    return Retimed(warped(trajectory, clocks), clocks)


def ramp_end(clocks: Array) -> float:
    """The time from which a clock keeps its rate, or else its last."""
    changing = np.flatnonzero(clocks[:, 3])
    return float(clocks[min(changing[-1] + 1, len(clocks) - 1), 0]) if len(changing) else 0.0


def _ramp_knots(own_knots: Array, ramp: Ramp) -> Array:
    """Even times over the ramp, and those at which it passes a knot of the trajectory, where jerk may jump."""
    table = ramp.clocks(ramp.duration * _TABLE)
    passed = own_knots[(own_knots > 0) & (own_knots < table[-1, 1])]
    knots = np.interp(passed, table[:, 1], table[:, 0])
    for _ in range(3):  # Newton's method
        _, own_times, rates, _ = ramp.clocks(knots).T
        knots -= (own_times - passed) / np.maximum(rates, 1e-3)
    knots = knots[(knots > SLIVER) & (knots < ramp.duration - SLIVER)]
    even = np.linspace(0.0, ramp.duration, RAMP_STEPS + 1)
    apart = np.abs(even[:, None] - knots).min(axis=1, initial=np.inf) >= SLIVER
    return np.union1d(even[apart], knots).round(9)


def _steady_clocks(knots: Array, time: float, own_time: float, rate: float) -> Array:
    """The rows at the knots after `own_time`, which the clock reaches at `time`."""
    later = ((knots[knots > own_time + END] - own_time) / rate).round(9)
    return np.column_stack([time + later, own_time + rate * later, np.full_like(later, rate), np.zeros_like(later)])
