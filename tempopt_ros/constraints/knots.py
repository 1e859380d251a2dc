"""Where each quantity of the arm stands in a knot of the chain."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner
from tempopt_ros.em.chain import Chain, Roles

POSITION, VELOCITY, ACCELERATION = range(3)
ORDERS_IN_A_KNOT = 3


class KnotLayout:
    """A knot is [q, v, a, log θ]. Before log θ come the tracking error and the clock, where they matter."""

    def __init__(self, joints: int, timed: bool = False, errors: int = 0) -> None:
        self.joints = joints
        self.timed = timed
        self.position = slice(0, joints)
        self.state = slice(0, ORDERS_IN_A_KNOT * joints)
        self.errors = slice(self.state.stop, self.state.stop + errors)
        self.clock = self.errors.stop
        self.log_duration = self.errors.stop + timed
        self.size = self.log_duration + 1

    def states(self, knots: NDArray) -> NDArray:
        """A view, (knots, 3, joints), of q, v and a in the knots or in their roles."""
        return knots[:, self.state].reshape(len(knots), ORDERS_IN_A_KNOT, self.joints)

    def chain(self, knots: Array, roles: Roles) -> Chain:
        chain = Chain(knots, roles)
        chain.orders[self.state] = _orders(self.joints)
        return chain


@cache
def _orders(joints: int) -> Array:
    return np.arange(float(ORDERS_IN_A_KNOT)).repeat(joints)


def knots_of(durations: Array, positions: Array, velocities: Array, accelerations: Array) -> Array:
    """In the plainest layout."""
    return np.column_stack([positions, velocities, accelerations, np.log(np.append(durations, 1.0))])


@inner
def column(order: int, joint: int, joints: int) -> int:
    """The layout for compiled code: the column of a joint's POSITION, VELOCITY or ACCELERATION."""
    return order * joints + joint


@inner
def state_of(knots: Array, k: int, joint: int, joints: int) -> tuple[float, float, float]:
    return knots[k, joint], knots[k, column(VELOCITY, joint, joints)], knots[k, column(ACCELERATION, joint, joints)]
