"""Cutting, joining and holding trajectories without changing their curves."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.trajectory import Action, Touch, Trajectory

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
    """The motion between two times, counted from `start`. Past its end, the arm holds still.

    An action at `end` belongs to what follows, if anything does.
    """
    knots = trajectory.times
    times = np.concatenate([[start], knots[(start < knots) & (knots < end)], [end]])
    last = end if end < trajectory.duration else np.inf
    actions = _actions_later([action for action in trajectory.actions if start <= action.time < last], -start)
    touches = [touch for touch in trajectory.touches if touch.begin < end and touch.end > start]
    touches = [touch._replace(begin=max(touch.begin, start), end=min(touch.end, end)) for touch in touches]
    knot_times = (times - start).round(9)
    q, v, a = trajectory.at(times)
    return Trajectory(
        trajectory.joint_names,
        knot_times,
        q,
        v,
        a,
        actions=actions,
        touches=_touches_later(touches, -start),
        start_time=trajectory.start_time + start,
        tied_to_time=trajectory.tied_to_time,
        lead=trajectory.lead,
    )


def remainder(trajectory: Trajectory, time: float) -> Trajectory:
    """All that is left after `time`, and a little before it where the cut would leave a sliver."""
    return section(trajectory, _cut_before(trajectory, time), trajectory.duration)


def split(trajectory: Trajectory, time: float) -> tuple[Trajectory, Trajectory | None]:
    """The remainder, and what comes before it if anything does."""
    cut = _cut_before(trajectory, time)
    return section(trajectory, cut, trajectory.duration), section(trajectory, 0.0, cut) if cut else None


def _cut_before(trajectory: Trajectory, time: float) -> float:
    times = trajectory.times
    after = min(int(np.searchsorted(times, time, side="right")), len(times) - 1)
    return max(times[after - 1], round(min(time, times[after] - SLIVER), 9))


def join(first: Trajectory, second: Trajectory) -> Trajectory:
    """`second` after `first`, which must end in the state that it starts from."""
    return replace(
        second,
        times=np.concatenate([first.times[:-1], first.duration + second.times]).round(9),
        positions=np.vstack([first.positions[:-1], second.positions]),
        velocities=np.vstack([first.velocities[:-1], second.velocities]),
        accelerations=np.vstack([first.accelerations[:-1], second.accelerations]),
        via_times=tuple(first.duration + time for time in second.via_times),
        actions=first.actions + _actions_later(second.actions, first.duration),
        visits=tuple(visit._replace(time=first.duration + visit.time) for visit in second.visits),
        touches=first.touches + _touches_later(second.touches, first.duration),
        start_time=first.start_time if first.tied_to_time else second.start_time - first.duration * second.tied_to_time,
        tied_to_time=first.tied_to_time or second.tied_to_time,
        lead=second.lead or first.lead,
    )


def hold(joint_names: tuple[str, ...], posture: Array) -> Trajectory:
    still = np.zeros((2, len(posture)))
    return Trajectory(joint_names, np.array([0.0, HOLD]), still + posture, still, still.copy())


def _actions_later(actions: Iterable[Action], delay: float) -> tuple[Action, ...]:
    return tuple(action._replace(time=_later(action.time, delay)) for action in actions)


def _touches_later(touches: Iterable[Touch], delay: float) -> tuple[Touch, ...]:
    return tuple(touch._replace(begin=_later(touch.begin, delay), end=_later(touch.end, delay)) for touch in touches)


def _later(time: float, delay: float) -> float:
    """Rounded as the knots are, so that it stays one of them."""
    return float(np.round(time + delay, 9))
