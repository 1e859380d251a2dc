"""Why a move takes as long as it does: the limits that bind, priced by their multipliers."""

import numpy as np

from tempopt_ros.compiled import kernel
from tempopt_ros.em.chain import PINNED, Roles
from tempopt_ros.em.sites import Sites
from tempopt_ros.errors import Array, Indices
from tempopt_ros.factors.dynamics import TorqueLimits
from tempopt_ros.factors.limits import ORDERS, JointLimits
from tempopt_ros.factors.tool import ToolSpeed
from tempopt_ros.planning.routes import rest_to_rest
from tempopt_ros.planning.sketch import Sketch
from tempopt_ros.trajectory import BindingLimit

KINDS = "velocity", "acceleration", "jerk", "torque", "tool_speed"
MORE = 1.1
NEGLIGIBLE = 1e-3  # of the duration
IDLE = 0.03  # a joint whose limits are priced at less of a stretch's duration does not bind there
_BY_ORDER = np.eye(4)[ORDERS, 1:]


def explain(sketch: Sketch, sites: Sites) -> tuple[BindingLimit, ...]:
    """A multiplier is the cost saved by a unit more room, and rows are measured in their limits."""
    chain, ends, names = sketch.chain, sketch.knots_at, sketch.request.robot.joint_names
    prices = np.zeros((ends[-1], len(KINDS), len(names)))
    for factor, rows in sites.rows.items():
        if isinstance(factor, JointLimits):
            prices[:, :3] = (np.abs(rows.pull) @ _BY_ORDER).reshape(-1, len(names), 3).swapaxes(1, 2)
        elif isinstance(factor, TorqueLimits):
            np.add.at(prices[:, 3], factor.steps, np.abs(rows.pull))
        elif isinstance(factor, ToolSpeed):
            np.add.at(prices[:, 4, 0], factor.steps, np.abs(rows.pull[:, 0]))
    prices = np.add.reduceat(prices, ends[:-1]) / sites.price
    savings = _savings(prices, chain.knots, chain.roles, ends, sketch.request.rates)
    found = [
        BindingLimit(KINDS[kind], "" if KINDS[kind] == "tool_speed" else names[joint], float(savings[kind, joint]))
        for kind, joint in zip(*savings.nonzero(), strict=True)
    ]
    return tuple(sorted(found, key=lambda limit: -limit.saving))


@kernel
def _savings(prices: Array, knots: Array, roles: Roles, ends: Indices, rates: Array) -> Array:
    """Sum the prices over the stretches. A price only holds until another limit takes over, which caps each saving."""
    stretches, kinds, joints = prices.shape
    savings, distances, raised, total = np.zeros((kinds, joints)), np.empty(joints), rates.copy(), 0.0
    for i in range(stretches):
        first, last, duration, needed, plain = knots[ends[i]], knots[ends[i + 1]], 0.0, 0.0, True
        for k in range(ends[i], ends[i + 1]):
            duration += np.exp(knots[k, -1])
        for j in range(joints):
            distances[j], direction, push = abs(last[j] - first[j]), np.sign(last[j] - first[j]), rates[1, j]
            v0, v1 = direction * first[joints + j], direction * last[joints + j]
            plain &= v0 == v1 == 0 and roles[ends[i], j] == roles[ends[i + 1], j] == PINNED
            if prices[i, 0, j] + prices[i, 1, j] + prices[i, 2, j] < IDLE * duration:
                peak = min(rates[0, j], np.sqrt(push * distances[j] + (v0 * v0 + v1 * v1) / 2)) + 1e-12
                trapezoid = distances[j] / peak + ((peak - v0) ** 2 + (peak - v1) ** 2) / (2 * push * peak)
                needed = max(needed, trapezoid + min(push / rates[2, j], trapezoid) * ((v0 == 0) + (v1 == 0)) / 2)
        quickest, total = rest_to_rest(distances, rates), total + duration
        for kind in range(kinds):
            for j in range(joints):
                cap = max(duration - needed, 0.0)
                if plain and kind < 3 and duration < 1.03 * quickest:  # then the next limit is known exactly
                    raised[kind, j] *= MORE
                    cap, raised[kind, j] = quickest - rest_to_rest(distances, raised), rates[kind, j]
                savings[kind, j] += min((1 - 1 / MORE) * prices[i, kind, j], cap)
    for kind in range(kinds):
        for j in range(joints):
            savings[kind, j] *= savings[kind, j] > NEGLIGIBLE * total
    return savings
