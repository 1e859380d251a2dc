"""How long a task takes, if the arm enters and leaves its straight moves at speed. It ranks grasps to about 2%."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.planning.legs import Leg
from tempopt_ros.robot.travel_time import peak_speed, trapezoid_time

SPEED_SHARES = np.linspace(0.0, 1.0, 6)  # of the highest speed at a line's end, among which the best is found


def blended_time(start: Array, legs: Sequence[Leg]) -> float:
    """Without dwells and obstacles. The arm rests at each goal, but for the ends of lines that need no stop."""
    moves: list[Leg] = []
    rests = [True]
    for leg in legs:
        if not leg.segment.action:
            moves.append(leg)
            rests.append(False)
        rests[-1] |= leg.segment.goal.stop or leg.segment.goal.dwell > 0
    if not moves:
        return 0.0
    rests[-1] = True
    postures = np.array([start, *(leg.posture for leg in moves)])
    is_line = np.array([leg.segment.has_fixed_path for leg in moves])
    rates = np.array([leg.limits.rates for leg in moves])
    return _least_time(postures[1:] - postures[:-1], is_line, np.array(rests), rates)


@kernel
def _least_time(spans: Array, is_line: np.ndarray, rests: np.ndarray, rates: Array) -> float:
    """Dynamic programming over the speed at each goal."""
    count, joints = spans.shape
    velocities = np.zeros((count + 1, joints))  # the highest at each goal
    for goal in range(1, count):
        if not rests[goal] and is_line[goal - 1] != is_line[goal]:
            line = goal if is_line[goal] else goal - 1
            pace = np.inf  # in lengths of the line for each second
            for j in range(joints):
                distance = abs(spans[line, j]) + 1e-12
                pace = min(pace, rates[line, 0, j] / distance, np.sqrt(2 * rates[line, 1, j] / distance))
            for j in range(joints):
                velocities[goal, j] = pace * spans[line, j]
    least = np.zeros((count + 1, len(SPEED_SHARES)))
    for move in range(count):
        for leaving, exit_share in enumerate(SPEED_SHARES):
            least[move + 1, leaving] = np.inf
            for entering, entry_share in enumerate(SPEED_SHARES):
                slowest = 0.0
                for j in range(joints):
                    entry, exit_ = entry_share * velocities[move, j], exit_share * velocities[move + 1, j]
                    time = _joint_time(spans[move, j], entry, exit_, rates[move, 0, j], rates[move, 1, j])
                    for_jerk = min(rates[move, 1, j] / rates[move, 2, j], time) / 2  # at each rest
                    slowest = max(slowest, time + for_jerk * ((entry == 0) + (exit_ == 0)))
                least[move + 1, leaving] = min(least[move + 1, leaving], least[move, entering] + slowest)
    return least[count, 0]


@inner
def _joint_time(span: float, entry: float, exit_: float, top_speed: float, acceleration: float) -> float:
    """A joint that would overshoot by changing its speed alone has to go backwards for a while."""
    way = 1.0 if span + 1e-9 * np.sign(span) >= (entry + exit_) * abs(exit_ - entry) / (2 * acceleration) else -1.0
    span, entry, exit_ = way * span, way * entry, way * exit_
    return trapezoid_time(span, entry, exit_, peak_speed(span, entry, exit_, top_speed, acceleration), acceleration)
