"""The first guess of a wait for something to pass."""

import math

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.knots import ORDERS_IN_A_KNOT, POSITION
from tempopt_ros.planning.legs import Leg

STEP = 0.25  # s, short enough to dodge or to take a run-up
FREE_TIME = 1.5  # s at the end of a long wait that are left to the optimiser; more would make the chain ill-conditioned


def is_long_wait(leg: Leg) -> bool:
    """Whether its first step is fixed, with the arm at rest."""
    return leg.waits and leg.span > FREE_TIME + STEP


def knots_waiting(leg: Leg) -> tuple[Array, Array]:
    """The steps, and the states at their ends."""
    free = FREE_TIME if is_long_wait(leg) else leg.span
    count = max(math.ceil(free / STEP), 2)
    steps = np.array([leg.span - free] * is_long_wait(leg) + [free / count] * count)
    states = np.zeros((len(steps) + 1, ORDERS_IN_A_KNOT, len(leg.posture)))
    states[:, POSITION] = leg.posture
    return steps, states
