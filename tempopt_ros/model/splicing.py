"""Cutting, joining and holding trajectories without changing their curves."""

from dataclasses import replace

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import Trajectory

SLIVER = 0.005  # s; in a much shorter step, rounding errors show as jerk
HOLD = 0.01  # s; the length of a trajectory that stays where it is


def cut_after(trajectory: Trajectory, time: float) -> float:
    """The first time from `time` on at which a cut leaves no sliver."""
    times = trajectory.times
    after = int(np.searchsorted(times, time))
    if after:
        time = max(round(time, 9), round(times[after - 1] + SLIVER, 9))
    return float(times[after] if after < len(times) and times[after] - time < SLIVER else time)


def section(trajectory: Trajectory, start: float, end: float) -> Trajectory:
    """The motion between two times, counted from `start`. Past its end, the arm holds still."""
    knots = trajectory.times
    times = np.concatenate([[start], knots[(start < knots) & (knots < end)], [end]])
    return Trajectory(trajectory.joint_names, (times - start).round(9), *trajectory.at(times))


def remainder(trajectory: Trajectory, time: float) -> Trajectory:
    """All that is left after `time`, and a little before it where the cut would leave a sliver."""
    times = trajectory.times
    after = min(int(np.searchsorted(times, time, side="right")), len(times) - 1)
    start = max(times[after - 1], round(min(time, times[after] - SLIVER), 9))
    return section(trajectory, start, trajectory.duration)


def join(first: Trajectory, second: Trajectory) -> Trajectory:
    """`second` after `first`, which must end in the state that it starts from."""
    return replace(
        second,
        times=np.concatenate([first.times[:-1], first.duration + second.times]).round(9),
        positions=np.vstack([first.positions[:-1], second.positions]),
        velocities=np.vstack([first.velocities[:-1], second.velocities]),
        accelerations=np.vstack([first.accelerations[:-1], second.accelerations]),
        via_times=tuple(first.duration + time for time in second.via_times),
    )


def hold(joint_names: tuple[str, ...], posture: Array) -> Trajectory:
    still = np.zeros((2, len(posture)))
    return Trajectory(joint_names, np.array([0.0, HOLD]), still + posture, still, still.copy())
