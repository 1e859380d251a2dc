"""What a joint's own state forces on it, and its quickest change of speed. Each function is for all joints at once."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.limits import Limits

SIDES = np.array([[-1.0], [1.0]])


def coasting_velocity(state: State, limits: Limits) -> Array:
    """The velocity once the acceleration has been eased to zero."""
    return state.velocity + state.acceleration * np.abs(state.acceleration) / (2 * limits.jerk)


def top_speed(state: State, limits: Limits) -> Array:
    """The speed that no motion from the state can stay below."""
    return np.maximum(np.abs(state.velocity), np.abs(coasting_velocity(state, limits)))


def turning_points(state: State, limits: Limits) -> Array:
    """The least and the greatest position, (2, joints), that are reached even by braking as hard as possible."""
    _, most, jerk = limits.rates
    v, a = SIDES * state.velocity, np.maximum(SIDES * state.acceleration, -most)
    halt = (a + np.sqrt(np.maximum(a * a + 2 * jerk * v, 0.0))) / jerk  # if the braking could grow without end
    t = np.clip(halt, 0.0, (a + most) / jerk)
    left = np.maximum(v + t * (a - t * jerk / 2), 0.0)
    travel = t * (v + t * (a / 2 - t * jerk / 6)) + left * left / (2 * most)
    return state.position + SIDES * np.maximum(travel, 0.0)


def range_excess(positions: Array, limits: Limits) -> Array:
    """How far each joint is outside its range, at the worst of one or several postures; below zero if inside."""
    return np.atleast_2d(np.maximum(limits.lower - positions, positions - limits.upper)).max(axis=0)


def speed_change(state: State, target: Array, most: Array, jerk: Array) -> tuple[Array, Array]:
    """The quickest way to a steady `target` velocity: the times of its four corners, and the accelerations at them."""
    _, velocity, acceleration = state
    way = np.where(target < velocity + acceleration * np.abs(acceleration) / (2 * jerk), -1.0, 1.0)
    gain, first = way * (target - velocity), way * acceleration
    peak = np.minimum(np.sqrt(np.maximum(jerk * gain + first * first / 2, 0.0)), most)
    rising, falling = np.abs(peak - first) / jerk, peak / jerk
    left = gain - (first + peak) * rising / 2 - peak * falling / 2
    steady = np.where(peak < most, 0.0, np.maximum(left, 0.0) / most)
    still = np.zeros_like(peak)
    return np.cumsum([still, rising, steady, falling], axis=0), np.array([acceleration, way * peak, way * peak, still])


def states_along(state: State, times: Array, accelerations: Array) -> Array:
    """q, v and a, (times, 3, joints), if the acceleration goes evenly from each of its values to the next."""
    steps = np.diff(times, axis=0).reshape(len(times) - 1, -1)
    before, after = accelerations[:-1], accelerations[1:]
    velocities = np.cumsum([state.velocity, *(steps * (before + after) / 2)], axis=0)
    positions = np.cumsum([state.position, *(steps * (velocities[:-1] + steps * (before / 3 + after / 6)))], axis=0)
    return np.stack([positions, velocities, accelerations], axis=1)
