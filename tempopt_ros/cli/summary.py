"""What the commands say about a trajectory."""

from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.plots.story import RELIEFS

MOST_VIA_TIMES = 8
MOST_EVENTS = 100
MOST_LIMITS = 3


def problem_label(index: int, count: int, name: str) -> str:
    return f"[{index + 1}/{count}] " * (count > 1) + name[:80]


def details(trajectory: Trajectory) -> list[str]:
    lines = list(trajectory.notes)
    if trajectory.tied_to_time:
        lines.append(f"tied to time: it must begin at {trajectory.start_time:.3f} s of the scene's clock")
    if times := trajectory.via_times:
        listed = ", ".join(f"{via:.3f}" for via in times[:MOST_VIA_TIMES])
        lines.append(f"via points at {listed}{', ...' * (len(times) > MOST_VIA_TIMES)} s")
    if any(trajectory.choices):
        lines.append(f"alternatives taken, counted from 0: {', '.join(map(str, trajectory.choices))}")
    lines += [f"order taken, counted from 0: {', '.join(map(str, order))}" for order in trajectory.orders]
    lines += event_lines(trajectory)
    for limit, joint, saving in trajectory.explanation[:MOST_LIMITS]:
        relief = RELIEFS.get(limit) or f"10% more {joint or 'tool'} {limit.removeprefix('tool_')}"
        lines.append(f"{relief} {'would' if trajectory.sure_saving else 'might'} save {1000 * saving:.0f} ms")
    return lines


def event_lines(trajectory: Trajectory) -> list[str]:
    lines = [_event_line(action) for action in trajectory.actions[:MOST_EVENTS]]
    if (more := len(trajectory.actions) - MOST_EVENTS) > 0:
        lines.append(f"and {more} more events")
    return lines


def _event_line(action: Action) -> str:
    stay = "follow" if any(action.velocity) else "rest"
    rest = ", and wait" if action.wait else f", and {stay} for {action.dwell:g} s" if action.dwell else ""
    return f"at {action.time:.3f} s: {action.kind} {action.name[:80]!r}{rest}"
