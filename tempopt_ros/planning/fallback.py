"""The slow way along a path, which stops at every corner and needs no optimiser."""

from dataclasses import replace

import numpy as np

from tempopt_ros.planning.guide import Guide
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.routes import Stop
from tempopt_ros.planning.stretches import Stretch, schedule
from tempopt_ros.planning.timeline import timed_knots
from tempopt_ros.planning.verify import Fault, verified
from tempopt_ros.trajectory import Trajectory

SHORTEST = 0.02  # s: the least for a segment, and so the duration of a motion to where the arm already is
SLOWDOWNS = 4


def stop_and_go(request: Request, stops: tuple[Stop, ...], stretches: list[Stretch]) -> Trajectory:
    """A slow motion that keeps exactly to the straight segments of the first guess. It starts from rest."""
    guide, limits = Guide(request, stretches), request.limits
    distances = np.abs(guide.spans)
    # A quintic from rest to rest peaks at these multiples of its mean rates.
    needs = [1.876 * distances / limits.velocity, (5.78 * distances / limits.acceleration) ** (1 / 2)]
    needs.append((60.2 * distances / limits.jerk) ** (1 / 3))
    steps = np.maximum(np.max(needs, axis=(0, 2)), np.maximum(2 * guide.tool_times, SHORTEST))
    states = np.zeros((3, *guide.waypoints.shape))
    states[0] = guide.waypoints
    for rounds_left in reversed(range(SLOWDOWNS)):
        quickest = np.add.reduceat(steps, guide.stops[:-1])
        waited = steps * np.repeat(schedule(stretches, quickest) / quickest, np.diff(guide.stops))
        try:
            return verified(request, stops, stretches, *timed_knots(stretches, waited, states, guide.stops))
        except Fault as fault:
            if not rounds_left or fault.kind not in ("torque", "max_tool_speed"):
                raise
            steps *= 1.2 * fault.ratio
    raise AssertionError("the last round returns or raises")


def slow_fallback(request: Request, stops: tuple[Stop, ...], stretches: list[Stretch], fault: Fault) -> Trajectory:
    """Stop at every corner of a path on which the optimiser failed with `fault`.

    That keeps the joints' limits by its nature, so if it fails too, its own fault is the truer cause.
    """
    if request.moving:
        raise fault
    note = f"the optimiser failed ({fault}), so this slower motion stops at each corner"
    return replace(stop_and_go(request, stops, stretches), notes=(note,))
