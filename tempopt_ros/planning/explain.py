"""Why a move takes as long as it does: the limits that bind, priced by their multipliers."""

import numpy as np

from tempopt_ros.compiled import kernel
from tempopt_ros.em.sites import Sites
from tempopt_ros.errors import Array, Indices
from tempopt_ros.factors.dynamics import TorqueLimits
from tempopt_ros.factors.limits import ORDERS, JointLimits
from tempopt_ros.factors.tool import ToolSpeed
from tempopt_ros.planning.sketch import Sketch
from tempopt_ros.trajectory import BindingLimit

KINDS = "velocity", "acceleration", "jerk", "torque"
MORE = 1 - 1 / 1.1  # the share of its price that 10% more of a limit saves
NEGLIGIBLE = 1e-3  # of the duration


def explain(sketch: Sketch, sites: Sites) -> tuple[BindingLimit, ...]:
    """A multiplier is the cost saved by a unit more room, and rows are measured in their limits."""
    limits, joints, ends = sketch.request.limits, sketch.joints, sketch.knots_at
    prices = np.zeros((ends[-1], len(KINDS) + 1, joints))  # the last kind is the tool's speed
    for factor, rows in sites.rows.items():
        if isinstance(factor, JointLimits):
            by_order = np.abs(rows.pull) @ (ORDERS[:, None] == (1, 2, 3))
            prices[:, :3] = by_order.reshape(-1, joints, 3).swapaxes(1, 2)
        elif isinstance(factor, TorqueLimits):
            np.add.at(prices[:, 3], factor.steps, np.abs(rows.pull))
        elif isinstance(factor, ToolSpeed):
            np.add.at(prices[:, 4, 0], factor.steps, np.abs(rows.pull[:, 0]))
    rates = np.array([limits.velocity, limits.acceleration, limits.jerk])
    savings = _savings(np.add.reduceat(prices, ends[:-1]) / sites.price, sketch.chain.knots, ends, rates)
    found = [
        BindingLimit(
            *((KINDS[kind], sketch.request.robot.joint_names[j]) if kind < 4 else ("tool_speed", "")),
            float(savings[kind, j]),
        )
        for kind, j in np.argwhere(savings > NEGLIGIBLE * sketch.chain.durations.sum())
    ]
    return tuple(sorted(found, key=lambda limit: -limit.saving))


@kernel
def _savings(prices: Array, knots: Array, ends: Indices, rates: Array) -> Array:
    """Sum the prices over the stretches. None gains more than until a joint that is idle now would hold it back."""
    stretches, kinds, joints = prices.shape
    savings = np.zeros((kinds, joints))
    for i in range(stretches):
        duration, needed = 0.0, 0.0
        for k in range(ends[i], ends[i + 1]):
            duration += np.exp(knots[k, -1])
        for j in range(joints):
            if prices[i, 0, j] + prices[i, 1, j] + prices[i, 2, j] < 0.03 * duration:
                distance, push = knots[ends[i + 1], j] - knots[ends[i], j], rates[1, j]
                v0, v1 = (
                    np.sign(distance) * knots[ends[i], joints + j],
                    np.sign(distance) * knots[ends[i + 1], joints + j],
                )
                peak = min(rates[0, j], np.sqrt(push * abs(distance) + (v0 * v0 + v1 * v1) / 2)) + 1e-12
                needed = max(needed, abs(distance) / peak + ((peak - v0) ** 2 + (peak - v1) ** 2) / (2 * push * peak))
        for kind in range(kinds):
            for j in range(joints):
                savings[kind, j] += min(MORE * prices[i, kind, j], max(duration - needed, 0.0))
    return savings
