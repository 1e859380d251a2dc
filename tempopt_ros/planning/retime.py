"""Timing a path from another planner, within a distance of it."""

import numpy as np

from tempopt_ros.compiled import kernel, nested
from tempopt_ros.errors import Array, Code, Indices, PlanningError
from tempopt_ros.goals import JointGoal
from tempopt_ros.planning.deadlines import solve_or_refuse
from tempopt_ros.planning.fallback import slow_fallback
from tempopt_ros.planning.motion import optimise_motion
from tempopt_ros.planning.request import Request, check_range
from tempopt_ros.planning.routes import MAX_VIA, Route, Stop
from tempopt_ros.planning.stretches import Stretch, stretches_of
from tempopt_ros.planning.verify import Fault
from tempopt_ros.trajectory import Trajectory, polyline

SIMPLIFIED, NOISY = 0.5, 0.85  # share of the deviation that dropping points may use, and that smoothing them may
SMOOTHING = 5  # points on either side


def retime(request: Request, path: Array, deviation: float) -> Trajectory:
    limits = request.limits
    worst = np.maximum(limits.lower - path, path - limits.upper).max(axis=1).argmax()
    check_range(request.robot, limits, path[worst], f"point {worst + 1} of the path", Code.INVALID_GOAL)
    # A continuous joint whose values all lie within one turn about zero may have been wrapped into it.
    wrapped = limits.continuous & (np.abs(path).max(axis=0) <= np.pi + 1e-3)
    turns = np.rint(np.diff(path, axis=0, prepend=path[:1]) / (2 * np.pi)) * wrapped
    path = path - 2 * np.pi * np.cumsum(turns, axis=0)
    if contact := request.world.first_contact(polyline(request.robot.joint_names, path)):
        after = f"after point {int(contact.time) + 1} of the path"
        raise PlanningError(Code.COLLISION, f"{contact.link} touches {contact.other} {after}")
    request.check_posture(path[-1], "the path's end", (Code.GOAL_IN_COLLISION, Code.LIMIT_EXCEEDED))
    stops = (Stop(JointGoal(path[-1]), 0, path[-1]),)
    return solve_or_refuse(request, [Route(0.0, stops)], lambda request: _along(request, stops, path, deviation))


def _along(request: Request, stops: tuple[Stop, ...], path: Array, deviation: float) -> Trajectory:
    start, end = stretches_of(request, stops)
    vertices, errors = _fewest_segments(path, deviation)
    if len(errors) > MAX_VIA:
        many = f"{len(errors)} straight segments to stay within a deviation of {deviation:g}, and the most is {MAX_VIA}"
        raise PlanningError(Code.INVALID_REQUEST, f"the path needs {many}; allow more, or smooth it")
    # The motion is within a segment's radius of it, and the segment within its error of the path.
    stretches = [start, *(Stretch(vertex, loose=True) for vertex in vertices[1:-1]), end]
    for stretch, error in zip(stretches[1:], errors, strict=True):
        stretch.radius = deviation - error
    try:
        return optimise_motion(request, stops, stretches)
    except Fault as fault:
        if fault.kind == "collision" and deviation > 1e-3:  # the path itself is free, so keep closer to it
            return _along(request, stops, path, deviation / 4)
        return slow_fallback(request, stops, stretches, fault)
    except PlanningError as error:
        if error.code != Code.TIMEOUT:
            raise
        raise PlanningError(error.code, f"{error} {len(errors)} segments; a larger deviation needs fewer") from None


def _fewest_segments(path: Array, deviation: float) -> tuple[Array, Array]:
    """Vertices of a simpler path, and each segment's error. A noisy path is better served by its local means."""
    kept, errors = _simplify(path, path, SIMPLIFIED * deviation)
    best = path[kept], errors
    if len(kept) > max(len(path) / 50, 10):
        index, sums = np.arange(len(path)), np.cumsum(np.vstack([0 * path[0], path - path[0]]), axis=0)
        half = np.minimum(np.minimum(index, index[::-1]), SMOOTHING)
        means = path[0] + (sums[index + half + 1] - sums[index - half]) / (2 * half[:, None] + 1)
        kept, errors = _simplify(path, means, NOISY * deviation)
        if len(kept) < len(best[0]) / 3 and errors.max() < 0.95 * deviation:
            best = means[kept], errors
    return best


@kernel
def _simplify(path: Array, vertices: Array, tolerance: float) -> tuple[Indices, Array]:
    """The vertices to keep, and how far the path strays from each segment between them. Each is as long as can be."""
    kept, errors, count = np.zeros(len(path) + 1, np.int64), np.zeros(len(path)), 0
    while count == 0 or kept[count] < len(path) - 1:
        # Double the segment while it fits, and then bisect.
        first, reach, growing = kept[count], 1, True
        last = min(first + 1, len(path) - 1)
        errors[count] = _stray(path, vertices, first, last)
        while reach:
            error = _stray(path, vertices, first, last + reach) if last + reach < len(path) else np.inf
            if error <= tolerance:
                last, errors[count] = last + reach, error
            growing &= error <= tolerance
            reach = 2 * reach if growing else reach // 2
        count += 1
        kept[count] = last
    return kept[: count + 1], errors[:count]


@nested
def _stray(path: Array, vertices: Array, first: int, last: int) -> float:
    """The furthest that the path gets from a point which only ever moves forward along the segment."""
    worst, share, length = 0.0, 0.0, 1e-30
    for j in range(path.shape[1]):
        length += (vertices[last, j] - vertices[first, j]) ** 2
    for i in range(first, last + 1):
        along, distance = 0.0, 0.0
        for j in range(path.shape[1]):
            along += (path[i, j] - vertices[first, j]) * (vertices[last, j] - vertices[first, j])
        share = 0.0 if i == first else 1.0 if i == last else min(max(along / length, share), 1.0)
        for j in range(path.shape[1]):
            distance += (path[i, j] - vertices[first, j] - share * (vertices[last, j] - vertices[first, j])) ** 2
        worst = max(worst, distance)
    return np.sqrt(worst)
