"""Joints that lag their command: ė = −e / lag − v, which has a closed form on a quintic.

The quickest and the slowest joint within the spread are followed, and the others lie between them.
"""

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.constraints.curve import POWERS
from tempopt_ros.constraints.knots import column
from tempopt_ros.em.chain import LOG_DURATION
from tempopt_ros.model.tracking import JointTracking
from tempopt_ros.model.tracking_ranges import SIGMAS
from tempopt_ros.tracking.closed_loop import LEAST_LAG, ClosedLoop, Course, Grid, Moments, Slopes

SHORT_STEP = 0.3  # lags; in a shorter step the integrals' recursion is stable only downwards
HIGHEST_POWER = 14  # from which it then comes down
COARSEST = 0.04  # s; the error of a longer lag still bends with each change of the command's acceleration
_NO_SLOPES = Slopes(np.empty((0, 0, 0)), np.empty((0, 0, 0)), 0)


class Lag(ClosedLoop):
    tail = np.array([0.6, 1.8])

    def __init__(self, tracking: JointTracking) -> None:
        super().__init__(tracking)
        self._nominal = np.maximum(tracking.lag, LEAST_LAG)
        self._lags = self._nominal * np.array([1 - tracking.spread, 1 + tracking.spread])
        self.size = self._lags.size
        self.time_constant = float(self._lags.max())
        self.resolution = float(self._lags[1].min(initial=COARSEST, where=tracking.lag > 0))
        self.delay = float(self._nominal.sum()) / len(self._nominal)

    def start(self, velocity: Array) -> Array:
        return -self._lags * velocity

    def follow(self, knots: Array, grid: Grid, state: Array, slopes: Slopes | None = None) -> Course:
        return Course(*_follow(knots, *grid, self._lags, state, *(slopes or _NO_SLOPES)))

    def moments(self, knots: Array, grid: Grid, velocity: Array) -> Moments:
        lags = np.vstack([self._lags, self._nominal])
        _, _, widths, errors = _follow(knots, *grid, lags, -lags * velocity, *_NO_SLOPES)
        quickest, slowest, means = errors.swapaxes(0, 1)
        covariances = (widths[:, None] / SIGMAS) ** 2 * np.eye(len(velocity))
        return Moments(means, covariances, np.maximum(np.abs(quickest - means), np.abs(slowest - means)))


@inner
def _weigh(rate: float, share: float, integrals: Array, out: Array) -> None:
    """Fill `out` with the weights of a step's ends in the error at a share of it, and their slopes in log `rate`.

    `rate` is θ / lag. Integral p is ∫ exp(−rate · (share − u)) d(u^p), and integral 0 is what is left of the entry.
    """
    if rate > SHORT_STEP:
        integrals[0], power = np.exp(-rate * share), 1.0
        for p in range(1, 7):
            integrals[p] = p / rate * (power - integrals[p - 1])
            power *= share
    else:
        integrals[HIGHEST_POWER] = share**HIGHEST_POWER
        for p in range(HIGHEST_POWER, 0, -1):
            integrals[p - 1] = share ** (p - 1) - rate * integrals[p] / p
    for end in range(6):
        weight, slope = 0.0, 0.0
        for p in range(1, 6):
            weight -= POWERS[p, end] * integrals[p]
            slope += POWERS[p, end] * (share * integrals[p] - p / (p + 1) * integrals[p + 1])
        out[0, end], out[1, end] = weight, rate * slope + end % 3 * weight


@kernel
def _follow(
    knots: Array,
    steps: Indices,
    shares: Array,
    waited: Array,
    delays: Array,
    lags: Array,
    state: Array,
    points: Array,
    carried: Array,
    first: int,
) -> tuple[Array, Array, Array, Array]:
    """The fields of a `Course`, whose band lies between the first two rows of `lags`."""
    count, (arms, joints), size = len(steps), lags.shape, knots.shape[1]
    commands, postures, widths = np.empty((count, joints)), np.empty((count, joints)), np.empty((count, joints))
    errors, entries = np.empty((count, arms, joints)), state.copy()
    integrals, weights = np.empty((arms, HIGHEST_POWER + 1)), np.empty((arms, 2, 6))
    own, ends, decays = np.empty(6), np.empty(6), np.empty(arms)
    slopes = np.empty((arms, 8))  # of an error: in the six ends, in log θ, and in its entry
    for i, k in enumerate(steps):
        duration = np.exp(knots[k, LOG_DURATION])
        units = 1.0, duration, duration**2
        share = min(shares[i] + delays[i] / duration, 1.0)
        slide = delays[i] / duration if share < 1 else 0.0  # how fast the share falls with log θ
        for end in range(6):
            own[end] = 0.0
            for p in range(5, -1, -1):
                own[end] = own[end] * share + POWERS[p, end]
        is_last = i + 1 == count or steps[i + 1] != k
        for j in range(joints):
            command, command_slope = 0.0, 0.0
            for end in range(6):
                ends[end] = knots[k + end // 3, column(end % 3, j, joints)] * units[end % 3]
                command += own[end] * ends[end]
                command_slope += end % 3 * own[end] * ends[end]
            for arm in range(arms):
                rate = duration / lags[arm, j]
                if j == 0 or lags[arm, j] != lags[arm, j - 1]:
                    _weigh(rate, share, integrals[arm], weights[arm])
                    decays[arm] = np.exp(-waited[i] / lags[arm, j]) if waited[i] else 1.0
                error = integrals[arm, 0] * entries[arm, j]
                slope = -rate * share * error
                for end in range(6):
                    error += weights[arm, 0, end] * ends[end]
                    slope += weights[arm, 1, end] * ends[end]
                    slopes[arm, end] = decays[arm] * weights[arm, 0, end] * units[end % 3]
                errors[i, arm, j] = decays[arm] * error
                slopes[arm, 6] = decays[arm] * (slope + slide * rate * error)
                slopes[arm, 7] = decays[arm] * integrals[arm, 0]
                if is_last:
                    entries[arm, j] = errors[i, arm, j]
            commands[i, j] = command
            postures[i, j] = command + (errors[i, 0, j] + errors[i, 1, j]) / 2
            widths[i, j] = abs(errors[i, 1, j] - errors[i, 0, j]) / 2
            if not len(points):
                continue
            half = np.sign(errors[i, 1, j] - errors[i, 0, j]) / 2
            for end in range(7):
                at = end // 3 * size + column(end % 3, j, joints) if end < 6 else size - 1
                by_command = own[end] * units[end % 3] if end < 6 else command_slope
                points[i, j, at] = by_command + (slopes[0, end] + slopes[1, end]) / 2
                points[i, joints + j, at] = half * (slopes[1, end] - slopes[0, end])
                if is_last:
                    carried[k, j, at], carried[k, joints + j, at] = slopes[0, end], slopes[1, end]
            for arm in range(2):
                at = first + arm * joints + j
                points[i, j, at] = slopes[arm, 7] / 2
                points[i, joints + j, at] = (2 * arm - 1) * half * slopes[arm, 7]
                carried[k, arm * joints + j, at] = slopes[arm, 7]
    return commands, postures, widths, errors
