"""Position, velocity, acceleration and jerk: their limits, and a small cost that keeps the motion direct and smooth.

The rows are each joint's Bézier control points, so limits that hold on them hold on the whole curve.
"""

import numpy as np

from tempopt_ros.compiled import kernel
from tempopt_ros.em.chain import PINNED, Chain, Roles
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.errors import Array, Indices
from tempopt_ros.factors.curve import derivative_points
from tempopt_ros.robot.limits import Limits

# A control point at a knot lies between its neighbours, so only acceleration needs one: the step's last.
POINTS = np.vstack(
    [derivative_points(0)[1:5], derivative_points(1)[1:4], derivative_points(2)[1:], derivative_points(3)]
)
ORDERS = np.repeat(np.arange(4), [4, 3, 3, 3])
USABLE = np.array([1.0, 1 - 1e-4, 1 - 1e-4, 1 - 1e-3])  # the rest lets a new plan or a stop begin from any instant


class JointLimits(Factor):
    """`weights`, (steps, joints, 4), price each order's square, measured in its limit."""

    running = True
    tolerance = 1e-9
    count = len(POINTS)
    lower: Array
    upper: Array

    def __init__(self, chain: Chain, limits: Limits, weights: Array) -> None:
        steps, joints, _ = weights.shape
        self.steps = np.repeat(np.arange(steps), joints)
        self.weight = weights.reshape(-1, 4)[:, ORDERS]
        ranges = np.array([limits.lower, limits.upper, limits.velocity, limits.acceleration, limits.jerk])
        self.columns, self._scales, self.lower, self.upper = _lay_out(chain.knots, chain.roles, ranges)

    def bound_first_steps(self, lower: Array, upper: Array) -> None:
        """Give the first steps other rate limits, (steps, 3, joints), as multiples of the usual and with no margin."""
        rates = np.flatnonzero(ORDERS > 0)
        for bounds, given in (self.lower, lower), (self.upper, upper):
            own = bounds.reshape(-1, given.shape[2], len(POINTS))[: len(given)]
            wanted = given[:, ORDERS[rates] - 1].swapaxes(1, 2)
            # A knot keeps the limits of the steps on both its sides.
            following = np.concatenate([given[1:], np.sign(given[-1:]) * USABLE[1:, None]])
            at_knots = np.where(np.abs(given) < np.abs(following), given, following)
            wanted[1:, :, 0], wanted[:, :, 2], wanted[:, :, 5] = at_knots[:-1, 0], at_knots[:, 0], at_knots[:, 1]
            own[:, :, rates] = np.where(np.isfinite(own[:, :, rates]), wanted, own[:, :, rates])

    def linearise(self, knots: Array, rows: Rows) -> None:
        _linearise(knots, self._scales, rows.value, rows.jacobian)


@kernel
def _lay_out(knots: Array, roles: Roles, ranges: Array) -> tuple[Indices, Array, Array, Array]:
    size, joints = knots.shape[1], ranges.shape[1]
    shape = ((len(knots) - 1) * joints, len(POINTS))
    columns, scales, lower, upper = np.empty((shape[0], 7), np.int64), np.empty(shape), np.empty(shape), np.empty(shape)
    for group in range(len(scales)):
        k, j = divmod(group, joints)
        for end in range(6):
            columns[group, end + end // 3] = end // 3 * size + end % 3 * joints + j
        columns[group, 3] = size - 1
        for row, order in enumerate(ORDERS):
            # Positions are measured in the distance of one step at full speed, rates in their limit.
            scale = scales[group, row] = 1 / (ranges[order + 1, j] if order else ranges[2, j] * np.exp(knots[k, -1]))
            lower[group, row] = -USABLE[order] if order else scale * ranges[0, j]
            upper[group, row] = USABLE[order] if order else scale * ranges[1, j]
            movable = False
            for end in range(6):
                at = end % 3 * joints + j
                pinned = roles[k + end // 3, at] == PINNED
                movable |= POINTS[row, end] != 0 and (not pinned or (knots[k + end // 3, at] != 0 and end % 3 != order))
            if not movable:
                lower[group, row], upper[group, row] = -np.inf, np.inf
    return columns, scales, lower, upper


@kernel
def _linearise(knots: Array, scales: Array, values: Array, jacobian: Array) -> None:
    steps = len(knots) - 1
    joints = len(scales) // steps
    weights = np.empty((len(POINTS), 6))
    for k in range(steps):
        duration = np.exp(knots[k, -1])
        powers = (1 / duration**3, 1 / duration**2, 1 / duration, 1.0, duration, duration**2)
        for row in range(len(POINTS)):
            for end in range(6):
                weights[row, end] = POINTS[row, end] * powers[end % 3 - ORDERS[row] + 3]
        for j in range(joints):
            group = k * joints + j
            q0, v0, a0 = knots[k, j], knots[k, joints + j], knots[k, 2 * joints + j]
            q1, v1, a1 = knots[k + 1, j], knots[k + 1, joints + j], knots[k + 1, 2 * joints + j]
            for row in range(len(POINTS)):
                scale = scales[group, row]
                by_q = weights[row, 0] * q0 + weights[row, 3] * q1
                by_v = weights[row, 1] * v0 + weights[row, 4] * v1
                by_a = weights[row, 2] * a0 + weights[row, 5] * a1
                values[group, row] = value = scale * (by_q + by_v + by_a)
                for end in range(6):
                    jacobian[group, row, end + end // 3] = scale * weights[row, end]
                jacobian[group, row, 3] = scale * (by_v + 2 * by_a) - ORDERS[row] * value
