"""How long joints take to cover a distance, or to stop."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.robot.limits import Limits


@inner
def peak_speed(distance: float, entry: float, exit_: float, top_speed: float, acceleration: float) -> float:
    """The highest speed over a distance that is entered and left at the given speeds."""
    return min(top_speed, np.sqrt(acceleration * distance + (entry * entry + exit_ * exit_) / 2))


@inner
def trapezoid_time(distance: float, entry: float, exit_: float, peak: float, acceleration: float) -> float:
    """The time to speed up to `peak`, cruise, and slow down."""
    peak += 1e-300
    return (distance + ((peak - entry) ** 2 + (peak - exit_) ** 2) / (2 * acceleration)) / peak


@kernel
def rest_to_rest(distances: Array, rates: Array) -> float:
    """The time in which every joint covers its distance, from rest to rest, within the `Limits.rates`."""
    slowest = 0.0
    for j, distance in enumerate(distances):
        velocity, jerk = rates[0, j], rates[2, j]
        jerk_time = min(rates[1, j] / jerk, np.sqrt(velocity / jerk), (distance / (2 * jerk)) ** (1 / 3))
        if jerk_time > 0:
            acceleration = jerk * jerk_time
            peak = min(velocity, acceleration * (np.sqrt(jerk_time**2 / 4 + distance / acceleration) - jerk_time / 2))
            slowest = max(slowest, trapezoid_time(distance, 0.0, 0.0, peak, acceleration) + jerk_time)
    return slowest


def braking_times(speed_to_lose: Array, limits: Limits) -> Array:
    """The least time in which each joint loses that much speed, starting and ending with no acceleration."""
    jerk_time = np.minimum(limits.acceleration / limits.jerk, np.sqrt(speed_to_lose / limits.jerk))
    return speed_to_lose / (jerk_time * limits.jerk + 1e-30) + jerk_time


def ample_braking_time(velocity: Array, acceleration: Array, limits: Limits) -> float:
    """A time in which every joint can come to rest, even if it is still speeding up."""
    return float((braking_times(np.abs(velocity), limits) + 2 * np.abs(acceleration) / limits.jerk).max())
