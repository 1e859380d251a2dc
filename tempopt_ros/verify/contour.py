"""Whether a motion follows a contour: near it all the way, in its order, to its end, and at its speed."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.follow import ContourRule
from tempopt_ros.errors import Code
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.verify.violation import Check, Violation

SAMPLES = 32  # in a step
BETWEEN_SAMPLES = 1.01  # the factor by which an error may peak between that many samples of a quintic
BATCH = 20_000  # samples at once, so that memory stays bounded


def check_contour(trajectory: Trajectory, rule: ContourRule, begin: float, end: float) -> Violation | None:
    """Pair each time with a place on the contour, never going back, and judge every pair.

    The pairing is only a search. Whichever it finds, each of the contour's points has a time, so none can be skipped.
    """
    contour = rule.contour
    knots = np.unique(np.clip(trajectory.times, begin, end))
    times = np.interp(np.arange(SAMPLES * (len(knots) - 1) + 1) / SAMPLES, np.arange(len(knots)), knots)
    frames, speeds = _tool_motion(trajectory, rule, times)
    places = contour.progress(frames)
    passing_times = np.interp(contour.places, places, times)
    pairs = (times, places, frames), (passing_times, contour.places, _tool_motion(trajectory, rule, passing_times)[0])
    for when, where, tool in pairs:
        offsets = contour.coordinates_of(tool) - contour.at(contour.coordinates, where)
        usage = BETWEEN_SAMPLES * contour.in_rooms(offsets, where).max(axis=1)
        if not usage[worst := usage.argmax()] <= 1:
            message = f"at {when[worst]:.3f} s the tool is too far from its path {contour.where(where[worst])}"
            return Violation(Check.CONSTRAINT, message, Code.NO_SOLUTION)
    if rule.speed is None:
        return None
    misses = speeds / rule.speed - 1
    usage = BETWEEN_SAMPLES * np.where(rule.is_held(places), np.abs(misses), misses) / rule.speed_tolerance
    if usage[worst := usage.argmax()] <= 1:
        return None
    speed = f"{speeds[worst]:.3g} m/s, not {rule.speed:g} m/s"
    return Violation(Check.CONSTRAINT, f"the tool follows its path at {speed}, {contour.where(places[worst])}")


def _tool_motion(trajectory: Trajectory, rule: ContourRule, times: Array) -> tuple[Array, Array]:
    """The tool's frame and its speed at each time."""
    frames, speeds = np.empty((len(times), 3, 4)), np.empty(len(times))
    for first in range(0, len(times), BATCH):
        batch = slice(first, first + BATCH)
        states = trajectory.at(times[batch])
        frames[batch], jacobians = tip_motion(rule.kinematics, states.position)
        speeds[batch] = np.linalg.norm(jacobians[:, :3] @ states.velocity[:, :, None], axis=(1, 2))
    return frames, speeds
