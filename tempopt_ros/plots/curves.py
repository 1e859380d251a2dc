"""Joint and tool curves against time, with their limits."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tempopt_ros.plots.samples import SampledMotion
from tempopt_ros.plots.story import goal_times
from tempopt_ros.plots.style import FAINT, GREY, HELD, INK, LIMIT, colour
from tempopt_ros.robot.robot import Robot

MOST_LINES = 30  # across the curves, for goals and for events; more become ticks
_TICK = 0.06  # of the axes' height
_SCALES = {"velocity": "velocity_scale", "acceleration": "acceleration_scale", "jerk": "acceleration_scale"}


def quantities(robot: Robot) -> list[str]:
    """What there is to draw for this robot."""
    return ["position", *_SCALES, *["torque"] * bool(np.isfinite(robot.limits.torque).any()), "tool_speed"]


def draw_curves(axes: Axes, quantity: str, robot: Robot, motions: Sequence[SampledMotion]) -> None:
    time = np.concatenate([each.time for each in motions])
    values = np.concatenate([getattr(each, quantity) for each in motions])
    if quantity == "position":
        _positions(axes, robot, time, values)
    elif quantity == "tool_speed":
        axes.fill_between(time, values, color=FAINT)
        axes.plot(time, values, color=INK, linewidth=1.5)
        highest = max(values.max(), *_requested(axes, motions, "max_tool_speed", [1]), 1e-3)
        axes.set(ylabel="tool speed\nm/s", ylim=(0, 1.15 * highest))
        axes.yaxis.set_major_locator(MaxNLocator(3))
    else:
        for joint, limit in enumerate(getattr(robot.limits, quantity)):
            if np.isfinite(limit):
                axes.plot(time, 100 * values[:, joint] / limit, color=colour(joint), linewidth=1.5)
        asked = _requested(axes, motions, _SCALES[quantity], [-100, 100]) if quantity in _SCALES else [1.0]
        axes.hlines([-100, 100], 0, time[-1], color=LIMIT, linewidth=1, zorder=1)
        reach = 100 * max(asked)
        top = 1.15 * max(reach, 100 * np.abs(values / getattr(robot.limits, quantity)).max())
        axes.set(ylabel=f"{quantity}\n% of limit", ylim=(-top, top))
        axes.set_yticks([-reach, 0, reach], [f"−{reach:.3g}", "0", f"{reach:.3g}"])

    goals = [each.time[0] + goal for each in motions for goal in goal_times(each.motion.trajectory)]
    events = [each.time[0] + action.time for each in motions for action in each.motion.trajectory.actions]
    _mark_times(axes, goals[:-1], color=GREY, linestyle=":")
    _mark_times(axes, events, color=HELD)
    axes.set_xlim(0, time[-1])


def _mark_times(axes: Axes, times: Sequence[float], **style: Any) -> None:
    height = 1.0 if len(times) <= MOST_LINES else _TICK
    axes.vlines(times, 0, height, transform=axes.get_xaxis_transform(), linewidth=0.7, zorder=1, **style)


def _positions(axes: Axes, robot: Robot, time: np.ndarray, values: np.ndarray) -> None:
    """A limit that its joint comes near is dashed in that joint's colour."""
    margin = 0.15 * max(np.ptp(values), 0.1)
    for joint, ends in enumerate(zip(robot.limits.lower, robot.limits.upper, strict=True)):
        axes.plot(time, values[:, joint], color=colour(joint), linewidth=1.5)
        near = [end for end in ends if np.abs(values[:, joint] - end).min() < margin]
        axes.hlines(near, 0, time[-1], color=colour(joint), linewidth=0.8, linestyle="--")
    units = " or ".join("m" if sliding else "rad" for sliding in sorted({*robot.kinematics.sliding}))
    axes.set(ylabel=f"position\n{units}", ylim=(values.min() - margin, values.max() + margin))
    axes.yaxis.set_major_locator(MaxNLocator(4))


def _requested(axes: Axes, motions: Sequence[SampledMotion], option: str, factors: Sequence[float]) -> list[float]:
    """Dash the bounds that were asked for, each over its own stretch of time, and return them."""
    bounds = [bound for each in motions for bound in _bounds(each, option)]
    lines = [(bound * factor, begin, end) for bound, begin, end in bounds for factor in factors]
    if lines:
        axes.hlines(*np.transpose(lines), color=LIMIT, linewidth=1, linestyle="--", zorder=1)
    return [bound for bound, *_ in bounds]


def _bounds(sampled: SampledMotion, option: str) -> Iterator[tuple[float, float, float]]:
    """The tighter of the request's bound and each goal's own, with the times between which it holds."""
    trajectory, start = sampled.motion.trajectory, sampled.time[0]
    whole = getattr(sampled.motion.options, option) or np.inf
    ends = [(min(whole, getattr(visit, option) or np.inf), visit.time) for visit in trajectory.visits]
    ends.append((ends[-1][0] if ends else whole, trajectory.duration))
    begin = 0.0
    for bound, run in groupby(ends, lambda entry: entry[0]):
        *_, (_, end) = run
        if bound < np.inf:
            yield bound, start + begin, start + end
        begin = end
