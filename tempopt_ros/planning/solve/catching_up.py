"""From a state that nearly follows a moving target onto it, with no optimiser: one quintic there, and one to rest.

A stream of goals asks for this many times a second. So short a move leaves the optimiser only milliseconds to gain.
"""

import math
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.curve import POWERS
from tempopt_ros.constraints.knots import POSITION, VELOCITY
from tempopt_ros.constraints.moving_frame import Anchor, Misses, on_rail
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg, leg_from
from tempopt_ros.planning.seed.passing import SHORTEST_LEG, following_steps
from tempopt_ros.problem import Problem, Segment
from tempopt_ros.robot.pose_error import PoseTarget
from tempopt_ros.verify.request import check_request

DURATIONS = (SHORTEST_LEG * 1.15 ** np.arange(32)).round(4)  # s that a quintic may take, up to 1.5
CATCHING_UP = DURATIONS[DURATIONS < 0.6]  # beyond which the optimiser's motion is worth the wait
NEAR = 0.1  # m or rad from the target
USABLE = 0.95  # share of the limits at the samples of a quintic; the rest is for what lies between them
PROJECTIONS = 3  # Newton steps onto the target
MOST_STEPS = 20  # of following

_SHARES = np.linspace(0, 1, 17)[:, None]
_EXPONENTS = np.arange(6)
# For velocity, acceleration and jerk: the weights of a step's ends at each sample, in a step of unit duration.
_RATES = np.array(
    [
        [math.perm(power, order) for power in _EXPONENTS] * _SHARES ** np.maximum(_EXPONENTS - order, 0) @ POWERS
        for order in (1, 2, 3)
    ]
)


def catch_up(problem: Problem) -> Trajectory | None:
    """The verified motion, if the problem is to meet one moving target that is near, and perhaps to follow it."""
    first, *others = problem.steps
    if not isinstance(first, Segment) or first.velocity is None or first.has_fixed_path:
        return None
    if not all(isinstance(each, Segment) and (each.follows or each.brakes) for each in others):
        return None
    start = np.array(problem.start)
    leg = leg_from(start[POSITION], problem.begun(first.at(problem.start_time), None, start[POSITION]))
    misses = Misses([Anchor(on_rail(leg.segment.robot.kinematics, first.velocity), cast(PoseTarget, leg.target))])
    (steps,), (errors,) = misses.steps(start[None] * [[1], [0], [0]], np.zeros(1), 0.0, leg.free_joints)
    if np.abs(errors[POSITION]).max() > NEAR:
        return None
    ahead = start[POSITION] + steps[POSITION] + CATCHING_UP[:, None] / 2 * (start[VELOCITY] + steps[VELOCITY])
    meetings = _on_target(misses, leg, ahead, CATCHING_UP)
    if (index := _first_within_limits(leg, start, meetings, CATCHING_UP)) is None:
        return None
    times, states = [0.0, CATCHING_UP[index]], [start, meetings[index]]
    goal_times = [times[-1]]
    if dwell := cast(Segment, others[0]).follows:
        if (count := following_steps(dwell * np.abs(states[-1][VELOCITY]).max(), dwell)) > MOST_STEPS:
            return None
        for time in np.linspace(times[-1], times[-1] + dwell, count + 1)[1:].round(9):
            ahead = (dwell / count) ** np.arange(3) / [1, 1, 2] @ states[-1]
            states += list(_on_target(misses, leg, ahead[None], time[None]))
            times.append(time)
        goal_times.append(times[-1])
    rests = np.zeros((len(DURATIONS), *start.shape))
    rests[:, POSITION] = DURATIONS[:, None] ** np.arange(3) / [1, 2, 12] @ states[-1]  # where the jerk is least
    if (index := _first_within_limits(leg, states[-1], rests, DURATIONS)) is None:
        return None
    q, v, a = np.stack([*states, rests[index]], axis=1)
    knot_times = np.round([*times, times[-1] + DURATIONS[index]], 9)
    trajectory = Trajectory(problem.robot.joint_names, knot_times, q, v, a, tuple(map(float, goal_times)))
    return None if check_request(trajectory, problem) else trajectory


def _on_target(misses: Misses, leg: Leg, postures: Array, times: Array) -> Array:
    """The states near some postures in which the tool rests on the target at those times."""
    states = np.zeros((len(times), 3, postures.shape[1]))
    states[:, POSITION] = postures
    for _ in range(PROJECTIONS):
        states += misses.steps(states, times, 0.0, leg.free_joints)[0]
    return states


def _first_within_limits(leg: Leg, origin: Array, ends: Array, durations: Array) -> int | None:
    """Of the quintics from one state to each of several, in their durations."""
    powers = durations[:, None, None] ** np.arange(4)[:, None]
    scaled = np.concatenate([origin * powers[:, :3], ends * powers[:, :3]], axis=1)
    peaks = np.abs(_RATES.reshape(-1, 6) @ scaled).reshape(len(ends), 3, len(_SHARES), -1).max(axis=2) / powers[:, 1:]
    limits = USABLE * leg.limits.rates
    limits[:2] = np.maximum(limits[:2], np.abs(origin[VELOCITY:]) * (1 + 1e-9))
    (valid,) = (peaks <= limits).all(axis=(1, 2)).nonzero()
    return int(valid[0]) if len(valid) else None
