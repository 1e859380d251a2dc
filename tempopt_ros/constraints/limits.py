"""Position, velocity, acceleration and jerk: their limits, and a small cost that keeps the motion direct and smooth.

The rows are each joint's Bézier control points, so limits that hold on them hold on the whole curve.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.constraints.curve import derivative_points
from tempopt_ros.constraints.knots import column, state_of
from tempopt_ros.em.chain import LOG_DURATION, PINNED, Chain, Roles
from tempopt_ros.em.factor import Factor, Rows

# A control point at a knot lies between its neighbours, so only acceleration needs one: the step's last.
POINTS = np.vstack(
    [derivative_points(0)[1:5], derivative_points(1)[1:4], derivative_points(2)[1:], derivative_points(3)]
)
ORDERS = np.repeat(np.arange(4), [4, 3, 3, 3])
USABLE = np.array([1.0, 1 - 1e-4, 1 - 1e-4, 1 - 1e-3])  # the rest lets a new plan or a stop begin from any instant

# The rows that must also keep the limits of the step before, and of the step after, so that the knot between does.
FIRST_VELOCITY = 4
LAST_VELOCITY, LAST_ACCELERATION = 6, 9
_NO_FIRST_BOUNDS = np.empty((2, 0, 3, 0))


class JointLimits(Factor):
    """`ranges`, (2, joints), bound the positions. `rates`, (steps, 3, joints), are each step's other limits.

    `weights`, (steps, joints, 4), price each order's square, measured in its limit. The first steps may be given other
    bounds on their rates, `first_bounds`, (2, some steps, 3, joints), to which no margin is added. The velocity of the
    joints that are `damped` is held back by their torque.
    """

    running = True
    tolerance = 1e-9
    count = len(POINTS)

    def __init__(
        self,
        chain: Chain,
        ranges: Array,
        rates: Array,
        weights: Array,
        first_bounds: Array | None = None,
        damped: NDArray[np.bool_] | None = None,
    ) -> None:
        first_bounds = _NO_FIRST_BOUNDS if first_bounds is None else first_bounds
        self.steps, self.columns, rows = _lay_out(chain.knots, chain.roles, ranges, rates, weights, first_bounds)
        self.lower, self.upper, self.weight, self._scales = rows[0], rows[1], rows[2], rows[3]
        self._damped = damped

    def linearise(self, knots: Array, rows: Rows) -> None:
        _linearise(knots, self._scales, rows.value, rows.jacobian)

    def prices(self, rows: Rows) -> Iterator[tuple[str, Indices, Array]]:
        steps = np.arange(self.steps[-1] + 1)
        pulls = _pulls_by_rate(rows.pull, len(steps))
        velocity, acceleration, jerk = pulls[0], pulls[1], pulls[2]
        yield "velocity", steps, velocity if self._damped is None else velocity * ~self._damped
        yield "acceleration", steps, acceleration
        yield "jerk", steps, jerk
        if self._damped is not None:
            yield "torque", steps, velocity * self._damped


@inner
def _rate_bound(rates: Array, first_bounds: Array, side: int, k: int, order: int, joint: int) -> float:
    if k < first_bounds.shape[1]:
        return first_bounds[side, k, order - 1, joint]
    return (2 * side - 1) * USABLE[order] * rates[k, order - 1, joint]


@inner
def _is_movable(knots: Array, roles: Roles, k: int, joint: int, joints: int, row: int) -> bool:
    """Whether a row depends on a free coordinate, or through a free θ on a pinned one that is not zero."""
    for end in range(6):
        knot = k + end // 3
        at = column(end % 3, joint, joints)
        follows_duration = knots[knot, at] != 0 and end % 3 != ORDERS[row] and roles[k, LOG_DURATION] != PINNED
        if POINTS[row, end] != 0 and (roles[knot, at] != PINNED or follows_duration):
            return True
    return False


@kernel
def _lay_out(
    knots: Array, roles: Roles, ranges: Array, rates: Array, weights: Array, first_bounds: Array
) -> tuple[Indices, Indices, Array]:
    """Each group's step and columns, and each row's lower bound, upper bound, weight and scale."""
    steps, _, joints = rates.shape
    size = knots.shape[1]
    columns = np.empty((steps * joints, 7), np.int64)
    own_steps = np.empty(steps * joints, np.int64)
    rows = np.empty((4, steps * joints, len(POINTS)))
    for group in range(steps * joints):
        k, j = divmod(group, joints)
        for end in range(6):
            columns[group, end + end // 3] = end // 3 * size + column(end % 3, j, joints)
        own_steps[group], columns[group, 3] = k, size - 1
        stride = rates[k, 0, j] * np.exp(knots[k, LOG_DURATION])
        for row in range(len(POINTS)):
            order = int(ORDERS[row])
            # Positions are measured in the distance of one step at full speed, rates in their limit.
            unit = rates[k, order - 1, j] if order else stride
            rows[2, group, row], rows[3, group, row] = weights[k, j, order], 1 / unit
            beside = k - (row == FIRST_VELOCITY) + (row in (LAST_VELOCITY, LAST_ACCELERATION))
            is_movable = _is_movable(knots, roles, k, j, joints, row)
            for side in range(2):
                bound = ranges[side, j]
                if order:
                    own = _rate_bound(rates, first_bounds, side, k, order, j)
                    other = _rate_bound(rates, first_bounds, side, min(max(beside, 0), steps - 1), order, j)
                    bound = own if abs(own) < abs(other) else other
                rows[side, group, row] = bound / unit if is_movable else (2 * side - 1) * np.inf
    return own_steps, columns, rows


@kernel
def _pulls_by_rate(pulls: Array, steps: int) -> Array:
    """Those on velocity, acceleration and jerk, (3, steps, joints)."""
    joints = len(pulls) // steps
    totals = np.zeros((3, steps, joints))
    for group in range(len(pulls)):
        for row in range(FIRST_VELOCITY, len(POINTS)):
            totals[ORDERS[row] - 1, group // joints, group % joints] += abs(pulls[group, row])
    return totals


@kernel
def _linearise(knots: Array, scales: Array, values: Array, jacobian: Array) -> None:
    steps = len(knots) - 1
    joints = len(scales) // steps
    weights = np.empty((len(POINTS), 6))
    for k in range(steps):
        duration = np.exp(knots[k, LOG_DURATION])
        powers = (1 / duration**3, 1 / duration**2, 1 / duration, 1.0, duration, duration**2)
        for row in range(len(POINTS)):
            for end in range(6):
                weights[row, end] = POINTS[row, end] * powers[end % 3 - ORDERS[row] + 3]
        for j in range(joints):
            group = k * joints + j
            q0, v0, a0 = state_of(knots, k, j, joints)
            q1, v1, a1 = state_of(knots, k + 1, j, joints)
            for row in range(len(POINTS)):
                scale = scales[group, row]
                by_q = weights[row, 0] * q0 + weights[row, 3] * q1
                by_v = weights[row, 1] * v0 + weights[row, 4] * v1
                by_a = weights[row, 2] * a0 + weights[row, 5] * a1
                values[group, row] = value = scale * (by_q + by_v + by_a)
                for end in range(6):
                    jacobian[group, row, end + end // 3] = scale * weights[row, end]
                jacobian[group, row, 3] = scale * (by_v + 2 * by_a) - ORDERS[row] * value
