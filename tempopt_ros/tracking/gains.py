"""A torque-controlled arm: stiffness and damping on Pinocchio's forward dynamics, linearised about the command.

Gravity is compensated, and nothing else is fed forward. With τ the torque that the command needs, the error e obeys

    ë = A_q e + A_v ė + M⁻¹ (K (l − e) + D (l̇ − ė) − τ),    l̇ = −l / lag − v

where l is the error that a lag, if there is one, puts into the command. The state is (e, ė, l). Its slopes in the
logarithm of each uncertain number obey the same system, and are a square root of the covariance. A heavier arm is
one whose gains are all lower, so the slope in the inertia follows from theirs.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.curve import chain_rule, evaluate
from tempopt_ros.constraints.knots import ACCELERATION, POSITION, VELOCITY
from tempopt_ros.em.chain import LOG_DURATION
from tempopt_ros.em.stochastic.transition import apply
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.tracking import JointTracking
from tempopt_ros.model.tracking_ranges import SIGMAS
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.tracking.closed_loop import LEAST_LAG, SETTLED, ClosedLoop, Course, Grid, Moments, Slopes

# Radau IIA, which is of third order and damps the modes of light joints, however quick they are.
NODES, BUTCHER = np.array([1 / 3, 1.0]), np.array([[5 / 12, -1 / 12], [3 / 4, 1 / 4]])
RESOLUTION = 0.6  # radians of the slowest swing in one stride of the integration
MAX_STRIDES = 12  # between two points; over a longer time the error only follows the torque
BEYOND_SLOPES = 1.2  # times the spread: the share of a swing that is allowed for what is not linear in the gains
LONGEST_DECAY = 10.0  # s; an arm with a longer time constant does not follow at all
WIDEST = 4.0  # times its joint's swing, past which a width is other joints' doing
FIRST_SWING = np.array([1, 2, 3, 4.5, 6, 7.5, 9, 11.0])  # the strides into a rest at which clearances are kept
POINTS_PER_STRIDE, MOST_POINTS = 1.5, 8  # likewise in a step, however little the command moves in it
POSTURES_TRIED = 4  # along the motion, for the slowest decay


class _Strides(NamedTuple):
    """The linear map of each stride, from its entry and the forcing at its two nodes to the states there."""

    by_entry: Array
    by_forcing: Array

    def run(self, forcing: Array, entry: Array, restarts: Sequence[bool] | None = None) -> Array:
        """`forcing` is (strides, 2, size, columns), as is the result. Those that restart begin at `entry` again."""
        count, _, size, columns = forcing.shape
        states, state = self.by_forcing @ forcing.reshape(count, 2 * size, columns), entry
        for own, by_entry, restart in zip(states, self.by_entry, restarts or [False] * count, strict=True):
            own += by_entry @ (entry if restart else state)
            state = own[size:]
        return states.reshape(forcing.shape)


class Gains(ClosedLoop):
    """`dynamics` has those of each step, without gravity, and `postures` the one at which each step begins."""

    patience = 1.3  # an arm at the ends of the spread swings for longer than the slopes say

    def __init__(self, tracking: JointTracking, dynamics: Sequence[Dynamics], postures: Array) -> None:
        super().__init__(tracking)
        assert tracking.stiffness is not None and tracking.damping is not None
        self._dynamics = dynamics
        self._joints = joints = len(tracking.lag)
        parts = 3 if tracking.lag.any() else 2
        self.size = parts * joints
        self._spreads = np.r_[np.tile(tracking.spread, parts), tracking.spread.mean()]  # of K, D, the lag and M
        self._lags = np.maximum(tracking.lag, LEAST_LAG) * (parts == 3)

        # Each is a matrix on the state and then the command's velocity.
        error, rate, lagged, velocity = np.split(np.eye(4 * joints), 4)
        lag_rate = -lagged / self._lags[:, None] - velocity if parts == 3 else 0 * lagged
        kept = np.r_[: self.size, 3 * joints : 4 * joints]
        self._springs = (tracking.stiffness[:, None] * (lagged - error))[:, kept]
        self._dampers = (tracking.damping[:, None] * (lag_rate - rate))[:, kept]
        self._kinematic = np.vstack([rate, 0 * rate, lag_rate])[: self.size, kept]

        tried = np.linspace(0, len(dynamics) - 1, POSTURES_TRIED).astype(np.int64)
        at_rest = np.zeros((3, POSTURES_TRIED, joints))
        at_rest[POSITION] = postures[tried]
        models = self._linearise(tried, at_rest)
        poles = np.linalg.eigvals(self._system(models)[..., : self.size])
        decay = np.abs(poles.real).min()
        if not decay * LONGEST_DECAY > 1:
            slow = f"an error takes over {LONGEST_DECAY:g} s to fall to a third"
            raise PlanningError(Code.INVALID_REQUEST, f"with the tracking's stiffness and damping, {slow}")
        self.time_constant = float((1 + self._spreads.max()) / decay)
        self.resolution = float(RESOLUTION / np.abs(np.r_[poles[poles.imag > 0], np.abs(poles).min()]).min())
        self.tail = np.minimum(FIRST_SWING * self.resolution / self.time_constant, SETTLED)
        self._swings = tracking.stiffness * np.diagonal(models[0, 2])  # each joint's squared natural frequency

    def start(self, velocity: Array) -> Array:
        """The state, and beside it its slopes."""
        joints, lagged = self._joints, -self._lags * velocity
        state = np.zeros((3, joints, 1 + 3 * joints))
        state[::2, :, 0], state[::2, :, 1 + 2 * joints :] = lagged, np.diag(lagged)
        return state.reshape(3 * joints, -1)[: self.size, : 1 + self.size]

    def least_points(self, durations: Array) -> Indices | int:
        return np.minimum(np.ceil(POINTS_PER_STRIDE * durations / self.resolution), MOST_POINTS).astype(np.int64)

    def follow(self, knots: Array, grid: Grid, state: Array, slopes: Slopes | None = None) -> Course:
        joints, durations = self._joints, np.exp(knots[:, LOG_DURATION])
        nodes, lengths, points = self._strides(grid, durations)
        samples = nodes.samples()
        commands, by_duration = evaluate(knots, samples, 3, joints)
        steps, (early, late) = nodes.steps[::2], (commands[:, ::2], commands[:, 1::2])
        models = self._linearise(steps, (3 * early + late) / 4)
        torques = self._torques(nodes.steps, commands).reshape(-1, 2, joints)
        system, mobilities = self._system(models), models[:, 2]
        strides = _radau(system[..., : self.size], lengths)

        velocities = commands[VELOCITY].reshape(-1, 2, joints)
        forcing = apply(system[:, None, :, self.size :], velocities)
        forcing[..., joints : 2 * joints] -= apply(mobilities[:, None], torques)
        means = strides.run(forcing[..., None], state[:, :1])[..., 0]
        driven = np.concatenate([means, velocities], axis=2)
        spreads = strides.run(self._spread_forcing(system, mobilities, driven), state[:, 1:])
        states = np.concatenate([means[points, 1, :, None], spreads[points, 1]], axis=2)
        # An error goes as the inverse of a gain, so it grows by more where that is lower than it falls elsewhere.
        widths = np.abs(self._roots(states)) @ (self._spreads / (1 - self._spreads))
        widths += BEYOND_SLOPES * self._spreads.max() * np.sqrt(self._squared_amplitudes(states))
        course = Course(late[POSITION, points], late[POSITION, points] + states[:, :joints, 0], widths, states)
        if slopes is None:
            return course

        partials = np.zeros((len(steps), self.size + joints, 3, joints))  # of the forcing, then of the command
        partials[:, joints : 2 * joints] = np.stack([*models.swapaxes(0, 1)[:2], 0 * mobilities - np.eye(joints)], 2)
        partials[:, : self.size, VELOCITY] += system[..., self.size :]
        partials[:, self.size :, POSITION] = np.eye(joints)
        jacobian = np.zeros((len(nodes.steps), self.size + joints, slopes.points.shape[2]))
        chain_rule(knots, samples, by_duration, jacobian[..., 0].copy(), partials.repeat(2, axis=0), jacobian)
        by_forcing = jacobian[:, : self.size].reshape(len(steps), 2, self.size, -1)
        rates = apply(system[:, None, :, : self.size], means) + forcing  # a longer step lets them act for longer
        by_forcing[..., knots.shape[1] - 1] += rates * (nodes.waited[1::2] == 0)[:, None, None]
        restarts = np.diff(steps, prepend=-1) > 0
        entry = np.eye(self.size, by_forcing.shape[3], slopes.first)
        by_knots = strides.run(by_forcing, entry, restarts.tolist())[:, 1]
        slopes.carried[steps[restarts]] = by_knots[np.roll(restarts, -1)]
        slopes.points[:, :joints] = by_knots[points, :joints] + jacobian[2 * points + 1, self.size :]
        slopes.points[:, joints:] = self._width_slopes(course, by_knots[points])
        return course

    def moments(self, knots: Array, grid: Grid, velocity: Array) -> Moments:
        course = self.follow(knots, grid, self.start(velocity))
        roots = self._roots(course.states) * (self._spreads / SIGMAS)
        return Moments(course.postures - course.commands, roots @ roots.swapaxes(1, 2), course.widths)

    def _roots(self, states: Array) -> Array:
        """The error's slopes in the logarithm of each uncertain number."""
        slopes = states[:, : self._joints, 1:]
        return np.concatenate([slopes, -slopes[..., : 2 * self._joints].sum(axis=2, keepdims=True)], axis=2)

    def _strides(self, grid: Grid, durations: Array) -> tuple[Grid, Array, Indices]:
        """The nodes of strides that end at the grid's points, their lengths, and the stride that ends at each."""
        places = np.array([grid.shares, grid.waited])
        spans = places - np.roll(places, 1, axis=1) * (np.diff(grid.steps, prepend=-1) == 0)
        seconds = spans[0] * durations[grid.steps] + spans[1]
        counts = np.clip(np.ceil(seconds / self.resolution), 1, MAX_STRIDES).astype(np.int64)
        owners, gone, *_ = Grid.even(counts)
        left = 1 - gone[:, None] + (1 - NODES) / counts[owners, None]
        shares, waited = (places[:, owners, None] - left * spans[:, owners, None]).reshape(2, -1)
        nodes = Grid(grid.steps[owners].repeat(2), shares, waited, 0 * waited)
        return nodes, (seconds / counts)[owners], counts.cumsum() - 1

    def _runs(self, steps: Indices) -> list[tuple[Dynamics, slice]]:
        """Each load's dynamics, with the stretch of `steps` that carries it."""
        runs, first = [], 0
        for dynamics, own in groupby(self._dynamics):
            end = first + len(list(own))
            runs.append((dynamics, slice(*steps.searchsorted([first, end]))))
            first = end
        return [(dynamics, rows) for dynamics, rows in runs if rows.start < rows.stop]

    def _torques(self, steps: Indices, states: Array) -> Array:
        return np.concatenate([dynamics.torques(*states[:, rows]) for dynamics, rows in self._runs(steps)])

    def _linearise(self, steps: Indices, states: Array) -> Array:
        """A_q, A_v and M⁻¹ at each state."""
        about = np.array([*states[:ACCELERATION], self._torques(steps, states)])
        return np.concatenate([dynamics.linear_model(*about[:, rows]) for dynamics, rows in self._runs(steps)])

    def _system(self, models: Array) -> Array:
        """The rate of the state, as a matrix on the state and then the command's velocity."""
        joints = self._joints
        system = np.tile(self._kinematic, (len(models), 1, 1))
        system[:, joints : 2 * joints] = models[:, 2] @ (self._springs + self._dampers)
        system[:, joints : 2 * joints, : 2 * joints] += np.concatenate([models[:, 0], models[:, 1]], axis=2)
        return system

    def _spread_forcing(self, system: Array, mobilities: Array, driven: Array) -> Array:
        """The slope of the state's rate in the logarithm of each stiffness, damping and lag."""
        joints = self._joints
        forcing = np.zeros((*driven.shape[:2], self.size, self.size))
        torques = driven @ np.vstack([self._springs, self._dampers]).T
        forcing[..., joints : 2 * joints, : 2 * joints] = np.tile(mobilities, 2)[:, None] * torques[:, :, None]
        if self._lags.any():
            lagged = driven[..., None, 2 * joints : self.size] / self._lags
            forcing[..., 2 * joints :] = -system[:, None, :, self.size :] * lagged
        return forcing

    def _squared_amplitudes(self, states: Array) -> Array:
        joints = self._joints
        return states[:, :joints, 0] ** 2 + states[:, joints : 2 * joints, 0] ** 2 / self._swings

    def _width_slopes(self, course: Course, by_knots: Array) -> Array:
        """A width is taken to change in step with the amplitude of its joint's swing."""
        joints, widths = self._joints, course.widths
        errors, rates = course.states[:, :joints, 0], course.states[:, joints : 2 * joints, 0]
        gains = widths / (np.maximum(self._squared_amplitudes(course.states), (widths / WIDEST) ** 2) + 1e-30)
        by_error, by_rate = (gains * errors)[..., None], (gains * rates / self._swings)[..., None]
        return by_error * by_knots[:, :joints] + by_rate * by_knots[:, joints : 2 * joints]


def _radau(systems: Array, lengths: Array) -> _Strides:
    """The stages solve X = x + h · BUTCHER ⊗ (A X + forcing), which is a 2 by 2 system of commuting matrices."""
    h, identity = lengths[:, None, None], np.eye(systems.shape[1])
    z = h * systems
    inverse = np.linalg.inv(identity - 2 / 3 * z + z @ z / 6)
    scaled = inverse @ z
    by_entry = np.concatenate([inverse - scaled / 3, inverse + scaled / 3], axis=1)
    (a, b), (c, d) = BUTCHER
    by_forcing = np.block([[a * inverse - scaled / 6, b * inverse], [c * inverse, d * inverse - scaled / 6]])
    return _Strides(by_entry, h * by_forcing)
