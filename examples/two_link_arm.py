"""The arm of the examples: two links in a level plane, with a mass at the end of each. The state is (q, v)."""

import numpy as np

from tempopt_ros import System, Target

LENGTH, MASS = 0.5, 1.0  # of each link, in m and kg
START = np.array([0.2, 1.4, 0.0, 0.0])


def joints(state):
    """Where the shoulder, the elbow and the hand are."""
    angles = np.cumsum(state[:2])
    return np.cumsum([[0, 0], *(LENGTH * np.c_[np.cos(angles), np.sin(angles)])], axis=0)


def inverse_inertia(state):
    bend = np.cos(state[1])
    return np.array([[1, -1 - bend], [-1 - bend, 3 + 2 * bend]]) / (MASS * LENGTH**2 * (2 - bend**2))


def drift(state):
    _, elbow, v1, v2 = state
    coriolis = MASS * LENGTH**2 * np.sin(elbow) * np.array([-2 * v1 * v2 - v2**2, v1**2])
    return [v1, v2, *(-inverse_inertia(state) @ coriolis)]


def B(state):
    return [[0, 0], [0, 0], *inverse_inertia(state)]


ARM = System(drift=drift, B=B, noise=[1e-6, 1e-6, 0, 0], control_cost=[200, 200])
AT_REST = Target(np.zeros(4), precision=[0, 0, 1e5, 1e5], step=-1)


def hand_at(position, step=-1):
    return Target(position, precision=1e6, step=step, function=lambda state: joints(state)[-1])
