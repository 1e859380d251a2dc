"""The envelope of postures that holds the real arm at each time, for all that its `Tracking` allows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.tracking import JointTracking
from tempopt_ros.model.tracking_ranges import SIGMAS
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.dynamics import Dynamics, LoadedArm
from tempopt_ros.verify.responses import NO_LAG, gain_errors, lag_errors

LAGS_TO_SETTLE = 10  # after which 0.005% of the error is left
SWINGS_TO_SETTLE = 4  # time constants of the slowest mode; what follows are smaller swings of the same kind
LONGEST_SETTLING = 30.0  # s
LAG_RATIO = 1.15  # at most, between neighbours among the lags that are run
LAGS_IN_A_PIECE = 1.5  # a quintic then follows a decay to within 0.03% of its size
GAINS_PIECE = 0.016  # s, of two steps of the integration, which is then within 1% up to 7 Hz
GROWTH = 1 / 8  # share of the time since a step began that a piece may last, as what its beginning stirred up dies down
DOUBT, DOUBTED_PIECES = 0.08, 12  # share of the largest error in the last so many pieces, for linearising and for phase
MOST_STATES = 1_500_000  # times multiplied by runs, which bounds the memory
_BINOMIALS = np.array([math.comb(5, i) for i in range(6)])
_AT_MIDDLE = _BINOMIALS / 32  # the weights of a quintic's control points halfway


class Envelope(NamedTuple):
    """In each piece between two times, the Bézier control points, (pieces, 6, joints), of three curves."""

    times: Array  # they go on after the command has ended, until the arm has settled
    command: Array
    error: Array  # of the envelope's middle, behind the command
    width: Array  # to either side of the middle
    noise: Array  # (joints,): how far it reaches

    def curves(self, begin: float, end: float, share: float = 1.0) -> tuple[Array, Array]:
        """As a sweep takes them, with their times. With a `share`, those of an arm that has that much of the error."""
        first = min(int(np.abs(self.times - begin).argmin()), len(self.command) - 1)
        last = max(int(np.abs(self.times - min(end, self.times[-1])).argmin()), first + 1)
        command, error, width = (each[first:last] for each in (self.command, self.error, self.width))
        noise = np.broadcast_to(self.noise, width.shape)
        return np.concatenate([command - share * error, share * width, noise], axis=2), self.times[first : last + 1]

    def at(self, times: Array) -> tuple[Array, Array, Array]:
        """The command, the error and the width, each (times, joints)."""
        pieces = np.clip(self.times.searchsorted(times) - 1, 0, len(self.command) - 1)
        shares = np.clip((times - self.times[pieces]) / np.diff(self.times)[pieces], 0, 1)[:, None]
        weights = _BINOMIALS * shares ** np.arange(6) * (1 - shares) ** np.arange(5, -1, -1)
        command, error, width = (np.einsum("ti,tij->tj", weights, each[pieces]) for each in self[1:4])
        return command, error, width


def resting_at(posture: Array, noise: Array) -> Array:
    """The point of an envelope's curves at which the arm has settled on a posture."""
    return np.concatenate([posture, np.zeros_like(posture), noise])


def envelope_of(
    trajectory: Trajectory, tracking: JointTracking, arms: Sequence[tuple[float, LoadedArm]], behind: float = 1.0
) -> Envelope:
    """`arms` has the loads from each of some times on. Each of those times is between two of the envelope's pieces.

    The arm starts with the share `behind` of the error that its first velocity would leave in the long run.
    """
    lags, has_gains = _lags(tracking), tracking.stiffness is not None
    swinging = _swinging_time(tracking, arms[-1][1], trajectory.positions[-1]) if has_gains else 0.0
    settling = max(LAGS_TO_SETTLE * lags.max() + swinging, NO_LAG)
    knots = np.union1d(trajectory.times, [*(time for time, _ in arms), trajectory.duration + settling])
    cuts = _cuts(float(np.diff(knots).max()), float(lags[0][lags[0] > NO_LAG].min(initial=np.inf)), swinging)
    times = _divided(knots, cuts, runs=len(lags) + has_gains * 4 * (lags.shape[1] + 2))
    command = np.stack(trajectory.at(times), axis=1)

    errors = lag_errors(trajectory, times, lags, behind * trajectory.velocities[0])
    points, misfit = _quintics(times, errors)
    # Between two lags, the error is within an eighth of the second difference of its chord. Twice that is allowed.
    bend = np.abs(np.diff(points, 2, axis=0)).max(axis=0, initial=0.0) / 4
    lowest, highest = points.min(axis=0) - bend - misfit, points.max(axis=0) + bend + misfit
    if has_gains:
        least, most = _range_of_gain_errors(times, command - errors[[len(lags) // 2, 0, -1]], tracking, arms)
        lowest, highest = lowest + least, highest + most
    curves = _control_points(times[::2], command[::2])
    return Envelope(times[::2], curves, (highest + lowest) / 2, (highest - lowest) / 2, SIGMAS * tracking.noise)


def _lags(tracking: JointTracking) -> Array:
    """An odd number of runs, (runs, joints), from each joint's shortest lag to its longest by equal factors."""
    ratios = (1 + tracking.spread) / (1 - tracking.spread)
    halves = math.ceil(math.log(ratios.max()) / math.log(LAG_RATIO) / 2) if tracking.lag.any() else 0
    return tracking.lag * (1 - tracking.spread) * ratios ** np.linspace(0, 1, 2 * halves + 1)[:, None]


def _cuts(length: float, lag: float, swinging: float) -> Array:
    """The times into a step of that length at which pieces end. A swing needs short ones for as long as it lasts."""
    cuts = [0.0]
    while (time := cuts[-1]) < length:
        for_lags = max(LAGS_IN_A_PIECE * lag, GROWTH * time)
        for_gains = max(GAINS_PIECE, GROWTH * (time - swinging)) if swinging else length
        cuts.append(time + min(for_lags, for_gains))
    return np.array(cuts)


def _divided(knots: Array, cuts: Array, runs: int) -> Array:
    """The ends and the middles of pieces. Each step takes as many of the cuts as cover it, shrunk to fit."""
    lengths = np.diff(knots)
    counts = cuts.searchsorted(lengths)
    if 2 * counts.sum() * runs > MOST_STATES:
        sizes = f"{len(knots) - 1:,} points over {knots[-2]:.0f} s"
        raise PlanningError(Code.INVALID_REQUEST, f"a motion of {sizes} is too long to verify with tracking")
    steps = np.arange(len(counts)).repeat(counts)
    places = np.arange(len(steps)) - (counts.cumsum() - counts)[steps]
    ends = np.append(knots[steps] + cuts[places] * (lengths / cuts[counts])[steps], knots[-1])
    return np.interp(np.arange(2 * len(ends) - 1) / 2, np.arange(len(ends)), ends)


def _control_points(times: Array, states: Array) -> Array:
    """Of the quintics through states, (..., times, 3, joints)."""
    steps = np.diff(times)[:, None, None] ** np.arange(3)
    early = np.array([[1, 0, 0], [1, 1 / 5, 0], [1, 2 / 5, 1 / 20]]) * steps
    late = early[:, ::-1] * (1, -1, 1)
    return np.concatenate([early @ states[..., :-1, :, :], late @ states[..., 1:, :, :]], axis=-2)


def _quintics(times: Array, errors: Array) -> tuple[Array, Array]:
    """Each run's control points, and twice the most that any misses its error halfway through each piece."""
    points = _control_points(times[::2], errors[:, ::2])
    return points, 2 * np.abs(_AT_MIDDLE @ points - errors[:, 1::2, 0]).max(axis=0)[:, None]


def _range_of_gain_errors(
    times: Array, references: Array, tracking: JointTracking, arms: Sequence[tuple[float, LoadedArm]]
) -> tuple[Array, Array]:
    """Each gain, the mass and the lag is run at both its ends in turn, and the worst of their effects are added up.

    The sum is widened by the spread, since a weaker gain also makes more of every other change. As the phase of a
    swing drifts with several changes at once, the range also holds the four arms whose joints are all at one extreme.
    """
    joints, spread = len(tracking.spread), tracking.spread
    signs = np.array([[-1.0], [1.0]])
    one_joint = (1 + np.eye(joints)[:, None] * signs * spread).reshape(-1, joints)
    all_joints = np.ones((2, joints)) / (1 + signs * spread.mean())  # a heavier arm is one with weaker gains
    same, others = np.ones((len(references), joints)), np.ones_like(one_joint)
    springs, dampers = (1 + np.array([[[-1], [-1], [1], [1]], [[-1], [1], [-1], [1]]]) * spread) * all_joints[
        [1, 1, 0, 0]
    ]
    stiffness = tracking.stiffness * np.vstack([same, all_joints, one_joint, others, springs])
    damping = tracking.damping * np.vstack([same, all_joints, others, one_joint, dampers])
    firsts = [*times.searchsorted([time for time, _ in arms]).tolist(), len(times)]
    dynamics = [(_weightless(arm), slice(*firsts[i : i + 2])) for i, (_, arm) in enumerate(arms)]
    dynamics = [(each, own) for each, own in dynamics if own.start < own.stop]
    points, misfit = _quintics(times, gain_errors(times, references, dynamics, stiffness, damping))

    stated, extremes = points[0], points[-len(springs) :]
    effects = (1 + spread.max()) * (points[1 : -len(springs)] - stated).reshape(-1, 2, *stated.shape)
    least = np.minimum(stated + effects.min(axis=1, initial=0.0).sum(axis=0), extremes.min(axis=0))
    most = np.maximum(stated + effects.max(axis=1, initial=0.0).sum(axis=0), extremes.max(axis=0))
    sizes = np.pad(np.maximum(most, -least).max(axis=1), [(DOUBTED_PIECES, 0), (0, 0)])
    doubt = misfit + DOUBT * sliding_window_view(sizes, DOUBTED_PIECES + 1, axis=0).max(axis=2)[:, None]
    return least - doubt, most + doubt


def _swinging_time(tracking: JointTracking, arm: LoadedArm, posture: Array) -> float:
    """For the heaviest arm with the weakest springs, at either end of its damping."""
    spread, joints = tracking.spread, len(posture)
    mobility = np.linalg.inv(_weightless(arm).inertia(posture)) / (1 + spread.mean())
    systems = np.tile(np.eye(2 * joints, k=joints), (2, 1, 1))
    systems[:, joints:, :joints] = -mobility * tracking.stiffness * (1 - spread)
    systems[:, joints:, joints:] = -mobility * tracking.damping * np.array([[1 - spread], [1 + spread]])
    decay = -np.linalg.eigvals(systems).real.max()
    return SWINGS_TO_SETTLE / max(decay, SWINGS_TO_SETTLE / LONGEST_SETTLING)


def _weightless(arm: LoadedArm) -> Dynamics:
    return arm.dynamics(gravity=False) or Dynamics(*arm, gravity=False)
