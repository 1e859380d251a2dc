"""From a motion along a path that stands still to the same motion on a moving target."""

import math

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.knots import POSITION, VELOCITY
from tempopt_ros.constraints.moving_frame import Anchor, Misses, on_rail
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg

STRIDE = 0.04  # m that the target is moved between two Newton steps, so that the postures stay on their branch
LAST_STEPS = 3  # once it is where it belongs
LONGEST_STEP = 0.3  # rad


def carried(leg: Leg, standing: Array, time: float, times: Array) -> tuple[Array, float]:
    """States, (n, 3, joints), that do at their `times` what the `standing` ones do on the target as it lies at `time`.

    With them comes the most by which one misses its pose, in m or rad.
    """
    velocity, target = leg.segment.velocity, leg.segment.target
    assert velocity is not None
    assert target is not None
    kinematics, first = on_rail(leg.segment.robot.kinematics, velocity), np.full(len(times), time)
    misses = Misses([Anchor.at(kinematics, posture, time, target.mode) for posture in standing[:, POSITION]])
    wanted, _ = misses.at(standing, first)
    wanted[:, VELOCITY, :3] += velocity
    strides = math.ceil(np.linalg.norm(velocity) * np.abs(times - time).max() / STRIDE)
    states = standing.copy()
    for share in [*np.linspace(0, 1, strides + 1)[1:], *[1.0] * LAST_STEPS]:
        left = newton_step(leg, misses, states, first + share * (times - first), wanted)
    return states, float(np.abs(left[:, POSITION]).max())


def newton_step(leg: Leg, misses: Misses, states: Array, times: Array, wanted: Array | float) -> Array:
    """Move the states towards the `wanted` errors, within the joints' ranges. Returns how far off they were."""
    steps, left = misses.steps(states, times, wanted, leg.free_joints)
    lengths = np.abs(steps[:, POSITION]).max(axis=1)
    states += steps / np.maximum(lengths / LONGEST_STEP, 1.0)[:, None, None]
    states[:, POSITION] = np.clip(states[:, POSITION], leg.limits.lower, leg.limits.upper)
    return left


def resting_states(postures: Array) -> Array:
    """The states, (n, 3, joints), of an arm that rests at each posture."""
    states = np.zeros((len(postures), 3, postures.shape[1]))
    states[:, POSITION] = postures
    return states


def smoothly_along(postures: Array, times: Array) -> Array:
    """The states of the least jerk from rest to rest along evenly spaced postures."""
    from scipy.interpolate import CubicSpline  # slow to import

    ends, still = np.array([[0.0], [1.0]]), np.zeros((2, 1))
    share, speed, acceleration = Trajectory(("",), times[[0, -1]] - times[0], ends, still, still).at(times - times[0])
    curve = CubicSpline(np.linspace(0, 1, len(postures)), postures)
    q, slope, bend = (curve(share[:, 0], order) for order in range(3))
    return np.stack([q, slope * speed, slope * acceleration + bend * speed**2], axis=1)
