"""What a model of the joints' response provides, and the points of the chain at which it is asked."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.curve import POWERS, Samples
from tempopt_ros.model.tracking import JointTracking
from tempopt_ros.model.tracking_ranges import SIGMAS

SETTLED = 16.0  # time constants after which nothing is left of an error
LEAST_LAG = 1e-6  # s; it stands for none

_POWER = np.arange(6)
_DERIVATIVES = np.array([np.linalg.matrix_power(np.diag(_POWER[1:], 1), order) @ POWERS for order in range(3)])


class Grid(NamedTuple):
    """Points along the chain, in their order. The last of each step is where the next step begins."""

    steps: Indices
    shares: Array  # of the step
    waited: Array  # s for which the command has rested since the step's end
    delays: Array  # s after its share at which a point lies, for one that follows a goal by the arm's delay

    @classmethod
    def even(cls, counts: Indices) -> Self:
        """That many points in each step."""
        steps = np.arange(len(counts)).repeat(counts)
        places = np.arange(1, len(steps) + 1) - (counts.cumsum() - counts)[steps]
        return cls(steps, places / counts[steps], np.zeros(len(steps)), np.zeros(len(steps)))

    def with_rests(self, steps: Indices, waited: Array) -> Self:
        """With more points after some steps: a row of `waited` for each."""
        return self.merged(
            Grid(steps.repeat(waited.shape[1]), np.ones(waited.size), waited.ravel(), 0 * waited.ravel())
        )

    def merged(self, other: "Grid") -> Self:
        fields = [np.concatenate(pair) for pair in zip(self, other, strict=True)]
        order = np.lexsort(fields[2::-1])
        return type(self)(*(field[order] for field in fields))

    def part(self, points: slice | np.ndarray) -> Self:
        return type(self)(self.steps[points], self.shares[points], self.waited[points], self.delays[points])

    def times(self, durations: Array) -> Array:
        """Of each point from the beginning of its step."""
        return self.shares * durations[self.steps] + self.waited

    def samples(self) -> Samples:
        """The command at the points."""
        return Samples(self.steps, np.tensordot(self.shares[:, None] ** _POWER, _DERIVATIVES, (1, 1)))


class Course(NamedTuple):
    """At each point, every arm within the spread has its joints within `widths` of `postures`."""

    commands: Array
    postures: Array
    widths: Array
    states: Array  # of the closed loop, from which it can go on


class Slopes(NamedTuple):
    """Derivatives in the two knots of a step. Entries that are always zero are not written."""

    points: Array  # (points, 2 · joints, columns): of the postures, then of the widths
    carried: Array  # (steps, size, columns): of the error that is handed to the next step
    first: int  # the column of a knot at which its error begins


class Moments(NamedTuple):
    """Of each joint's error from its command, at each point, without the noise."""

    means: Array
    covariances: Array
    widths: Array  # round the means, at the ends of the spread


class ClosedLoop(ABC):
    """A linear system that the command drives. Its state is the tracking error."""

    size: int  # coordinates that it adds to each knot
    time_constant: float  # s, of its slowest decay
    resolution: float  # s between points at which its transients are resolved
    delay = 0.0  # s after the command at which the arm passes a point
    patience = 1.0  # times its predicted settling that is waited for
    tail: Array  # the time constants into a rest at which clearances are kept

    def __init__(self, tracking: JointTracking) -> None:
        self.noise = SIGMAS * tracking.noise  # as far as it reaches

    def least_points(self, durations: Array) -> Indices | int:
        """In steps of those durations, to catch what the arm does by itself."""
        return 1

    @abstractmethod
    def start(self, velocity: Array) -> Array:
        """The state of an arm that has kept that velocity for some time."""

    @abstractmethod
    def follow(self, knots: Array, grid: Grid, state: Array, slopes: Slopes | None = None) -> Course:
        """Pass the error forward from `state`, where the grid's first step begins."""

    @abstractmethod
    def moments(self, knots: Array, grid: Grid, velocity: Array) -> Moments:
        """For a motion that begins at that velocity."""
