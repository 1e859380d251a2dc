"""The first guess on a contour: its joint path, roughly timed from rest to rest, with knots where it needs them."""

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.joint_path import JointPath
from tempopt_ros.robot.kinematics import tip_motion

SPEED_SHARE = 0.75  # of what the limits allow: the optimiser converges best from within them
ACCELERATION_SHARE = 0.45  # likewise; the path's bends take the rest
RUN_UP_SHARE = 0.7  # of the distance that a run-up may take; the rest is for the jerk
RAMP_POINTS = 2.0 ** -np.arange(1, 16)  # shares of the first and last cell of the grid, where a slow run-up ends
LEAST_JERK_TIME = 0.02  # s
STRIDE = 0.25  # rad that a joint may move in one step
ROOM_SHARE = 0.15  # of the tool's room, and of the speed's tolerance, by which the steps may miss the timed path
SPEED_ERROR = 0.003  # and the share of the speed by which they may at most
SHORTEST_STEP = 4e-3  # s
TESTED = np.array([0.2, 0.4, 0.6, 0.8])  # shares of a step


def knots_along(path: JointPath, fineness: float, least_duration: float) -> tuple[Array, Array]:
    """The durations of the steps, and the knots' q, v and a. A path without a speed takes `least_duration` or more."""
    motion = _TimedPath(path)
    fineness = max(fineness, 1.0)
    times = motion.first_times()
    while (is_coarse := _is_coarse(path, motion, times, fineness)).any():
        times = np.sort(np.r_[times, (times[1:] + times[:-1])[is_coarse] / 2])
    slowdown = 1.0 if path.rule.speed else max(least_duration / times[-1], 1.0)
    return slowdown * np.diff(times), motion.states(times) / slowdown ** np.arange(3)[:, None]


class _TimedPath:
    """Steady accelerations between the points of a grid, averaged over the time that the jerk takes."""

    def __init__(self, path: JointPath) -> None:
        from scipy.interpolate import PPoly  # slow to import

        self._path = path
        first, last = path.grid[1], path.grid[-1] - path.grid[-2]
        grid = np.unique(np.r_[path.grid, first * RAMP_POINTS, path.grid[-1] - last * RAMP_POINTS])
        lengths = np.diff(grid)
        speed = path.rule.speed
        squares = np.square(
            np.full(len(grid), speed) if speed else SPEED_SHARE * np.interp(grid, path.grid, path.top_speeds)
        )
        squares[[0, -1]] = 0.0
        accelerations = ACCELERATION_SHARE * np.interp(grid, path.grid, path.top_accelerations)
        self._window = window = max(path.jerk_time, LEAST_JERK_TIME)
        if speed:  # the run-up must end in time, even if the optimiser has to make that possible
            needed = speed**2 / (2 * RUN_UP_SHARE * path.rule.run_up)
            accelerations = np.maximum(np.minimum(accelerations, speed / window), needed)
        gains = np.r_[0, (2 * lengths * np.minimum(accelerations[1:], accelerations[:-1])).cumsum()]
        forwards = gains + np.minimum.accumulate(squares - gains)
        backwards = np.minimum.accumulate((squares + gains)[::-1])[::-1] - gains
        speeds = np.sqrt(np.maximum(np.minimum(forwards, backwards), 0.0))
        steps = 2 * lengths / (speeds[1:] + speeds[:-1])
        times = np.r_[0, steps.cumsum()]
        coefficients = np.pad([np.diff(speeds) / steps / 2, speeds[:-1], grid[:-1]], ((0, 0), (1, 1)))
        coefficients[-1, -1] = grid[-1]
        self._integral = PPoly(coefficients, np.r_[-window, times, times[-1] + window]).antiderivative()
        self.duration = times[-1] + window
        is_at_speed = speeds > 0.999 * min(speed or np.inf, speeds.max())
        self._cruise = times[is_at_speed][[0, -1]]

    def first_times(self) -> Array:
        """Knots at which the jerk changes, as far as they are not too close together."""
        window, (reached, left) = self._window, self._cruise
        times = [0.0, self.duration]
        for time in reached + window, left, window, self.duration - window, reached, left + window:
            if np.abs(np.subtract(times, time)).min() > window / 2:
                times.append(time)
        return np.sort(times)

    def progress(self, times: Array) -> list[Array]:
        """The path's parameter, and its first two rates."""
        integral, window = self._integral, self._window
        return [(integral(times, order) - integral(times - window, order)) / window for order in range(3)]

    def states(self, times: Array) -> Array:
        parameter, speed, acceleration = self.progress(times)
        q, slope, bend = (self._path.curve(parameter, order) for order in range(3))
        speed, acceleration = speed[:, None], acceleration[:, None]
        return np.stack([q, slope * speed, slope * acceleration + bend * speed**2], axis=1)


def _is_coarse(path: JointPath, motion: _TimedPath, times: Array, fineness: float) -> NDArray[np.bool_]:
    """For each step between these times, whether one quintic is too little for it."""
    rule, contour = path.rule, path.rule.contour
    steps = np.diff(times)
    states = motion.states(times)
    between = (times[:-1, None] + steps[:, None] * TESTED).ravel()
    wanted = motion.states(between)
    got = Trajectory(("",) * states.shape[2], times, *np.ascontiguousarray(states.swapaxes(0, 1))).at(between)
    _, jacobians = tip_motion(rule.kinematics, wanted[:, 0].copy())
    misses = np.linalg.norm((jacobians @ (got.position - wanted[:, 0])[:, :, None]).reshape(-1, 2, 3), axis=2)
    places = np.interp(motion.progress(between)[0], path.grid, path.places)
    errors = (misses / contour.at(contour.rooms, places)).max(axis=1) / ROOM_SHARE
    if rule.speed:
        velocities = jacobians[:, :3] @ np.stack([got.velocity, wanted[:, 1]], axis=2)
        speed_errors = np.abs(np.diff(np.linalg.norm(velocities, axis=1)))[:, 0] / rule.speed
        allowed = np.minimum(ROOM_SHARE * rule.speed_tolerance, np.where(rule.is_held(places), SPEED_ERROR, np.inf))
        errors = np.maximum(errors, speed_errors / allowed)
    travels = np.ptp(wanted[:, 0].reshape(len(steps), len(TESTED), -1), axis=1).max(axis=1) / np.ptp(TESTED)
    excess = np.maximum(errors.reshape(len(steps), -1).max(axis=1) * fineness, travels / STRIDE) * fineness
    return (excess > 1) & (steps > 2 * SHORTEST_STEP)
