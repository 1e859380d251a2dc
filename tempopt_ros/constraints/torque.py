"""The torque that the curve needs, from Pinocchio's forward dynamics as a local linear model.

About a sample, δa = A_q δq + A_v δv + M⁻¹ δτ. So the curve needs δτ = M (δa − A_q δq − A_v δv).
"""

from collections.abc import Iterator

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.curve import Samples, chain_rule, evaluate, spread_samples
from tempopt_ros.constraints.knots import ACCELERATION, POSITION, VELOCITY, column
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.linear_systems import solve_in_place
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.limits import Limits

SIMPSON = np.array([[1 / 2, 0, 0], [4 / 6, 1 / 6, 0], [3 / 8, 3 / 8, 1 / 8]])  # weights of 1, 2 or 3 samples in a step
EFFORT_DRIFT = 3e-3  # how far a model of effort is trusted where effort is all of the cost
SHARING = 3  # neighbouring samples that one model serves, where effort matters little
LIMIT_DRIFT = 0.05  # and a model of a torque that is near its limit, whose value is always computed afresh
TORQUE_MARGIN = 0.01  # share of a limit that is kept back, as torque swings more between samples than a pose does
ACCELERATION_UNIT = 4  # limits in which its drift is measured; torque is linear in it, so it ages a model little
FAR = 1e9  # from any state, as the anchor of a model that is yet to be made
NEAR = 0.7  # share of a limit from which a torque has a row
DAMPING_BLEND = 0.02  # share of the velocity limit over which damping comes in smoothly as a joint turns round


class _Torque(Factor):
    """Each joint's torque at each sample, measured in its limit. A sample keeps its model until it has drifted."""

    def __init__(self, dynamics: Dynamics, limits: Limits, samples: Samples) -> None:
        self.steps = samples.steps
        self.count = len(limits.torque)
        self._dynamics = dynamics
        self._samples = samples
        self._limits = limits.usable_torque
        self._units = _units(limits.rates, self._limits)
        self._anchors = np.empty((4, len(self.steps), self.count))  # q, v, a and torque of each model
        self._anchors.fill(FAR)
        self._partials = np.zeros((len(self.steps), self.count, 3, self.count))
        self._drifts = np.empty(len(self.steps))  # of each sample from its model's anchor

    def _predict(self, states: Array, values: Array) -> tuple[float, float, float]:
        return _predict(states, self._anchors, self._partials, self._units, values, self._drifts)

    def _renew(self, states: Array, torques: Array, stale: Indices | slice, stride: int = 1) -> None:
        """Each `stride` of samples share the slopes of their first."""
        self._anchors[:3, stale] = states
        self._anchors[3, stale] = torques
        models = self._dynamics.linear_model(states[0, ::stride], states[1, ::stride], torques[::stride])
        self._partials[stale] = _solve_for_torque(models, self._limits).repeat(stride, axis=0)[: len(torques)]


class Effort(_Torque):
    """The transition density: ½ ∫ Σ (torque / limit)² dt by Simpson's rule, at `price / time_cost`.

    `durations` are those of the steps from `first_step` on. Give it dynamics without gravity, or the arm would swing
    upright to save the torque of holding itself. Fewer than three `samples` a step miss some wiggles, which the cost
    of jerk covers only while effort matters little.
    """

    running = True

    def __init__(
        self,
        dynamics: Dynamics,
        limits: Limits,
        durations: Array,
        price: float,
        time_cost: float,
        samples: int,
        first_step: int = 0,
    ) -> None:
        steps, ends, shares = _simpson(durations, samples, first_step)
        super().__init__(dynamics, limits, Samples(steps, ends))
        self.weight = shares * (price / time_cost)
        self._is_minor = samples == 1
        self._against_time = 1 / (2 * time_cost * len(self.steps))

    def linearise(self, knots: Array, rows: Rows) -> None:
        states, slopes = evaluate(knots, self._samples, 3, self.count)
        nearest, furthest, squares = self._predict(states, rows.value)
        trusted = EFFORT_DRIFT / max(min(self._against_time * squares, 1.0), 1e-9)
        if furthest > trusted:
            stale = slice(None) if nearest > trusted else (self._drifts > trusted).nonzero()[0]
            states = states[:, stale]
            torques = self._dynamics.torques(states[0], states[1], states[2])
            self._renew(states, torques, stale, SHARING if self._is_minor and nearest > trusted else 1)
            rows.value[stale] = torques / self._limits
        chain_rule(knots, self._samples, slopes, rows.value, self._partials, rows.jacobian)


class TorqueLimits(_Torque):
    """As in the verifier, damping counts only where it adds to the motor's load."""

    tolerance = 2e-3
    compliance = 1e-4

    def __init__(self, dynamics: Dynamics, limits: Limits, samples: Samples, usable: float) -> None:
        super().__init__(dynamics, limits, samples)
        self.upper = usable - TORQUE_MARGIN
        self.lower = TORQUE_MARGIN - usable
        self._damping = limits.damping / self._limits if limits.is_damped else None
        self._blend = DAMPING_BLEND * limits.velocity

    def prices(self, rows: Rows) -> Iterator[tuple[str, Indices, Array]]:
        yield "torque", self.steps, np.abs(rows.pull)

    def linearise(self, knots: Array, rows: Rows) -> None:
        states, slopes = evaluate(knots, self._samples, 3, self.count)
        self._predict(states, rows.value)
        torques = self._dynamics.torques(*states)
        ratios = torques / self._limits
        if self._damping is not None:
            ratios, by_velocity = _damped(ratios, states[VELOCITY], self._damping, self._blend)
        near = np.abs(ratios) > NEAR
        rows.value[:] = np.where(near, ratios, np.inf)
        (stale,) = (near.any(axis=1) & (self._drifts > LIMIT_DRIFT)).nonzero()
        if len(stale):
            self._renew(states[:, stale], torques[stale], stale)
        partials = self._partials
        if self._damping is not None:
            partials, joints = partials.copy(), np.arange(self.count)
            partials[:, joints, VELOCITY, joints] += by_velocity
        chain_rule(knots, self._samples, slopes, rows.value, partials, rows.jacobian)


def _damped(torques: Array, velocities: Array, damping: Array, blend: Array) -> tuple[Array, Array]:
    """The larger of each torque with and without damping, smoothed from above, and its slope in the velocity."""
    middle = torques + damping * velocities / 2
    spread, speeds = np.sign(middle) * damping / 2, np.hypot(velocities, blend)
    return middle + spread * speeds, damping / 2 + spread * velocities / speeds


@kernel
def _units(rates: Array, torques: Array) -> Array:
    """Of q, v, a and torque."""
    units = np.ones((4, len(torques)))
    for j in range(len(torques)):
        units[1, j], units[2, j], units[3, j] = rates[0, j], ACCELERATION_UNIT * rates[1, j], torques[j]
    return units


@kernel
def _simpson(durations: Array, samples: int, first_step: int) -> tuple[Indices, Array, Array]:
    """The fields of `Samples`, and the share of its step that each stands for."""
    steps, ends = spread_samples(np.full(len(durations), samples))
    shares = np.empty((len(steps), 1))
    for i, k in enumerate(steps):
        shares[i, 0] = SIMPSON[samples - 1, i % samples]
        if i % samples == samples - 1 and k + 1 < len(durations):  # a knot also begins the next step
            shares[i, 0] *= 1 + durations[k + 1] / durations[k]
        steps[i] += first_step
    return steps, ends, shares


@kernel
def _predict(
    states: Array, anchors: Array, partials: Array, units: Array, values: Array, drifts: Array
) -> tuple[float, float, float]:
    """Fill `values` from the linear models, and `drifts`. Returns the least and most drift, and the values' squares."""
    _, count, joints = states.shape
    nearest, furthest, squares = np.inf, 0.0, 0.0
    for i in range(count):
        drifts[i] = 0.0
        for row in range(joints):
            values[i, row] = anchors[3, i, row] / units[3, row]
        for order in range(3):
            for j in range(joints):
                change = states[order, i, j] - anchors[order, i, j]
                drifts[i] += (change / units[order, j]) ** 2
                for row in range(joints):
                    values[i, row] += partials[i, row, order, j] * change
        drifts[i] = np.sqrt(drifts[i])
        nearest, furthest = min(nearest, drifts[i]), max(furthest, drifts[i])
        for row in range(joints):
            squares += values[i, row] ** 2
    return nearest, furthest, squares


@kernel
def _solve_for_torque(models: Array, limits: Array) -> Array:
    """From each (A_q, A_v, M⁻¹), the partials M (−A_q, −A_v, I) / limit."""
    count, _, joints, _ = models.shape
    partials = np.empty((count, joints, 3, joints))
    system = np.empty((joints, 4 * joints))
    for i in range(count):
        for row in range(joints):
            for j in range(joints):
                system[row, j] = models[i, 2, row, j]
                system[row, joints + column(POSITION, j, joints)] = -models[i, 0, row, j]
                system[row, joints + column(VELOCITY, j, joints)] = -models[i, 1, row, j]
                system[row, joints + column(ACCELERATION, j, joints)] = row == j
        solve_in_place(system, joints, 4 * joints)
        for row in range(joints):
            for order in range(3):
                for j in range(joints):
                    partials[i, row, order, j] = system[row, joints + column(order, j, joints)] / limits[row]
    return partials
