"""A timed motion: knots, and the quintic curve that joint_trajectory_controller rebuilds from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import kernel
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.band import Band


class State(NamedTuple):
    position: Array
    velocity: Array
    acceleration: Array


class BindingLimit(NamedTuple):
    """A limit that holds the motion back, and the seconds that 10% more of it would save.

    For padding and tracking, they are what 10% less of that margin would save; for settling, the whole of the waits.
    """

    limit: str  # velocity, acceleration, jerk, torque, tool_speed, accuracy; or padding, tracking, settling
    joint: str  # empty for a limit on the tool, and for a margin
    saving: float


class Action(NamedTuple):
    """A grip, a release or an event. The arm rests for it and its dwell, unless it is an event that does not wait."""

    time: float
    kind: str  # "grip", "release" or "event"
    name: str
    joints: Mapping[str, float] = {}  # the values that the gripper's joints take
    dwell: float = 0.0
    wait: bool = False
    link: str = ""  # that grips or releases, if not the tip
    pose: tuple[float, ...] = ()  # of its object then, in the root frame: a position and an (x, y, z, w) quaternion
    velocity: tuple[float, ...] = ()  # in the root frame, if the hand follows a moving target instead of resting


class Touch(NamedTuple):
    """Between two times, the tool and its load may touch some objects; or, if `leaving`, only get clear of them."""

    begin: float
    end: float
    names: tuple[str, ...]
    leaving: bool = False


class Visit(NamedTuple):
    """When a goal is reached, and the limits that it set for the way to it."""

    time: float
    velocity_scale: float = 1.0
    acceleration_scale: float = 1.0
    max_tool_speed: float | None = None


class TimedEvent(NamedTuple):
    time: float
    kind: str
    name: str


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Times start at 0. Positions, velocities and accelerations have a row for each time, a column for each joint."""

    joint_names: tuple[str, ...]
    times: Array
    positions: Array
    velocities: Array
    accelerations: Array
    via_times: tuple[float, ...] = ()
    choices: tuple[int, ...] = ()  # for each step, the alternative, grasp or place taken; else 0
    explanation: tuple[BindingLimit, ...] = ()  # largest saving first
    notes: tuple[str, ...] = ()  # what the user should know, such as that this is a slow fallback
    actions: tuple[Action, ...] = ()  # in their order
    touches: tuple[Touch, ...] = ()
    orders: tuple[tuple[int, ...], ...] = ()  # for each AnyOrder that is passed, the order of its steps
    visits: tuple[Visit, ...] = ()  # one for each goal, also those within a Pick, a Place or a list
    start_time: float = 0.0  # the scene's time at which it begins
    tied_to_time: bool = False  # whether it holds only if it begins then, and is neither slowed nor paused
    sure_saving: bool = False  # whether the largest saving of the explanation is free of near ties and other doubts
    lead: float = 0.0  # s by which the command runs ahead of a moving target, so that the lagging tool is on it
    warm_start: object = field(default=None, repr=False)  # for `Planner.replan` alone; no file keeps it

    @property
    def events(self) -> tuple[TimedEvent, ...]:
        return tuple(TimedEvent(*action[:3]) for action in self.actions)

    @property
    def duration(self) -> float:
        return float(self.times[-1])

    @property
    def choice(self) -> int:
        """The alternative taken at the final goal."""
        return self.choices[-1] if self.choices else 0

    def scene_time(self, time: float) -> float:
        """The scene's time for which the command at a time is meant."""
        return self.start_time + self.lead + time

    @cached_property
    def control_points(self) -> Array:
        """Each step's Bézier control points, (steps, 6, joints). The curve stays in their convex hull."""
        return self.positions[:-1, None] + self.control_offsets

    @cached_property
    def control_offsets(self) -> Array:
        """The control points from each step's first knot, which rounding does not blur however short the step."""
        return _control_offsets(self.times, self.positions, self.velocities, self.accelerations)

    def at(self, time: ArrayLike) -> State:
        """The state at a time, or at each of an array of times. The first and last knots hold outside the motion."""
        try:
            times = np.asarray(time)
        except ValueError:  # rows of different lengths
            times = np.empty(0, object)
        if times.dtype.kind not in "fiu":
            raise PlanningError(Code.INVALID_REQUEST, f"the time must be a number or an array, not {time!r:.80}")
        times = times.astype(float, order="C")
        states = _sample(self.times, self.positions, self.velocities, self.accelerations, times.ravel())
        states = states.reshape(3, *times.shape, len(self.joint_names))
        return State(states[0], states[1], states[2])  # unpacking an array is slower

    @cached_property
    def band(self) -> Band | None:
        """The predicted tracking error, which `Planner.predict` sets. It is no field, so a changed copy has none."""
        return None

    def expected(self, time: ArrayLike) -> Array:
        """Where the real joints are expected to be at a time, or at each of an array of times."""
        return self.at(time).position + (self.band.mean(time) if self.band else 0.0)

    def deviation(self, time: ArrayLike) -> Array:
        """The standard deviation of each joint from that. The ends of the tracking's `spread` count as three."""
        nothing = np.zeros_like(self.at(time).position)
        return np.sqrt(np.diagonal(self.band.covariance(time), axis1=-2, axis2=-1)) if self.band else nothing

    def margin(self, time: ArrayLike) -> Array:
        """How far from that each joint may be: at the ends of `spread`, plus three standard deviations of `noise`."""
        nothing = np.zeros_like(self.at(time).position)
        return self.band.margin(time) if self.band else nothing


def polyline(joint_names: tuple[str, ...], postures: Array) -> Trajectory:
    """Straight segments that take a second each, for asking about a path."""
    rest = np.zeros_like(postures)
    return Trajectory(joint_names, np.arange(len(postures), dtype=float), postures, rest, rest)


@kernel
def _control_offsets(times: Array, q: Array, v: Array, a: Array) -> Array:
    points = np.empty((len(times) - 1, 6, q.shape[1]))
    for k in range(len(points)):
        h = times[k + 1] - times[k]
        for j in range(q.shape[1]):
            travel = q[k + 1, j] - q[k, j]
            for i in range(3):
                reach, bend = i * h / 5, (i == 2) * h * h / 20
                points[k, i, j] = reach * v[k, j] + bend * a[k, j]
                points[k, 5 - i, j] = travel - reach * v[k + 1, j] + bend * a[k + 1, j]
    return points


@kernel
def _sample(times: Array, q: Array, v: Array, a: Array, wanted: Array) -> Array:
    states = np.empty((3, len(wanted), q.shape[1]))
    last, k = len(times) - 1, 0
    for i, time in enumerate(wanted):
        while k < last and times[k + 1] <= time:
            k += 1
        while k > 0 and times[k] > time:
            k -= 1
        after = min(k + 1, last)
        h, t = (times[after] - times[k], max(time - times[k], 0.0)) if k < last else (1.0, 0.0)
        for j in range(q.shape[1]):
            # What a constant acceleration would leave of the step's change decides the three highest powers.
            dq = (q[after, j] - q[k, j] - h * v[k, j] - h * h * a[k, j] / 2) / (h * h * h)
            dv = (v[after, j] - v[k, j] - h * a[k, j]) / (h * h)
            da = (a[after, j] - a[k, j]) / h
            c3 = 10 * dq - 4 * dv + da / 2
            c4 = (7 * dv - 15 * dq - da) / h
            c5 = (6 * dq - 3 * dv + da / 2) / (h * h)
            states[0, i, j] = q[k, j] + t * (v[k, j] + t * (a[k, j] / 2 + t * (c3 + t * (c4 + t * c5))))
            states[1, i, j] = v[k, j] + t * (a[k, j] + t * (3 * c3 + t * (4 * c4 + t * 5 * c5)))
            states[2, i, j] = a[k, j] + t * (6 * c3 + t * (12 * c4 + t * 20 * c5))
    return states
