"""Objects that move: how their motion is given, and how uncertain it is."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.collision.passing import KNOT, frame_at
from tempopt_ros.collision.shapes import MAX_LENGTH, Shape
from tempopt_ros.collision.trees import Records
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.goals import MAX_SPEED

MAX_TRACK_POINTS = 1_000_000
MAX_TIME = 1e10  # s to either side of 0, as for a start_time
MAX_SPIN = 1000.0  # rad/s
_ORIGIN, _UNTURNED = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Track:
    """Where an object is, in the root frame, at rising times of the scene's clock.

    Between two of them it goes straight and turns the short way, each at a steady rate. It stands still before the
    first and after the last. Without `orientations`, which are (x, y, z, w), it keeps that of its shape.
    """

    times: ArrayLike
    positions: ArrayLike
    orientations: ArrayLike | None = None

    def __post_init__(self) -> None:
        times = finite("the Track's times", self.times, -1)
        if not 0 < len(times) <= MAX_TRACK_POINTS:
            raise _refusal(f"a Track has 1 to {MAX_TRACK_POINTS:,} times, not {len(times):,}")
        if np.abs(times).max() > MAX_TIME or (np.diff(times) <= 0).any():
            raise _refusal(f"the Track's times must rise strictly, and be within ±{MAX_TIME:g} s")
        positions = finite("the Track's positions", self.positions, len(times), 3)
        if np.abs(positions).max() > MAX_LENGTH:
            raise _refusal(f"the Track's positions must be within ±{MAX_LENGTH:g} m")
        arrays = {"times": times, "positions": positions}
        if (np.abs(np.diff(positions, axis=0)).max(axis=1) > MAX_SPEED * np.diff(times)).any():
            raise _refusal(f"the Track moves at over {MAX_SPEED:g} m/s")
        if self.orientations is not None:
            quaternions = finite("the Track's orientations", self.orientations, len(times), 4)
            sizes = np.hypot.reduce(quaternions, axis=1, keepdims=True)
            if not (sizes.min() > 1e-6 and sizes.max() < np.inf):
                raise _refusal("one of the Track's orientations is a zero quaternion; no rotation is (0, 0, 0, 1)")
            arrays["orientations"] = quaternions / sizes
            if (np.linalg.norm(_turns(arrays["orientations"]), axis=1) > MAX_SPIN * np.diff(times)).any():
                raise _refusal(f"the Track turns at over {MAX_SPIN:g} rad/s")
        for array in arrays.values():
            array.flags.writeable = False
        vars(self).update(arrays)


@dataclass(frozen=True)
class Uncertainty:
    """How far an object may be from where it is predicted to be.

    That is `radius`, in m, until the scene's time `since`. It then grows by `growth` m/s, up to `limit`.
    """

    growth: float
    since: float = 0.0
    radius: float = 0.0
    limit: float = MAX_LENGTH

    def __post_init__(self) -> None:
        ranges = {"growth": (0, MAX_SPEED), "since": (-MAX_TIME, MAX_TIME), "radius": (0, MAX_LENGTH)}
        for name, (lowest, highest) in ranges.items():
            vars(self)[name] = within(f"the Uncertainty's {name}", getattr(self, name), lowest, highest)
        limit = MAX_LENGTH if isinstance(self.limit, float) and self.limit == np.inf else self.limit
        vars(self)["limit"] = within("the Uncertainty's limit", limit, self.radius, MAX_LENGTH)

    def at(self, time: float) -> float:
        return min(self.radius + self.growth * max(time - self.since, 0.0), self.limit)


@dataclass(frozen=True, eq=False)
class Mover:
    """A shape that follows a `track`, or that is at its own pose at `time` and has a `velocity`."""

    shape: Shape
    velocity: Array | None = None
    track: Track | None = None
    time: float = 0.0
    uncertainty: Uncertainty | None = None

    error = 0.0  # m by which `frames` may differ from the true motion

    def __post_init__(self) -> None:
        check_uncertainty(self.uncertainty)
        if not isinstance(self.track, Track | None):
            raise _refusal(f"track must be a Track, not {self.track!r:.80}")
        vars(self).update(time=within("time", self.time, -MAX_TIME, MAX_TIME))
        if self.velocity is not None:
            if self.track:
                raise _refusal("an object has either a velocity or a track, not both")
            velocity = finite("the velocity", self.velocity, 3)
            if np.abs(velocity).max() > MAX_SPEED:
                raise _refusal(f"the velocity is over {MAX_SPEED:g} m/s: {velocity}")
            velocity.flags.writeable = False
            vars(self).update(velocity=velocity if velocity.any() else None)

    @property
    def end(self) -> float:
        """The time from which it is an obstacle like any other."""
        if self.uncertainty or self.velocity is not None:
            return np.inf
        return float(np.asarray(self.track.times)[-1]) if self.track else -np.inf

    def at(self, time: float) -> Shape:
        """Where it is predicted to be at a time of the scene."""
        pose, _ = frame_at(self._knots, float(time))
        pose[:3, 3] = np.clip(pose[:3, 3], -MAX_LENGTH, MAX_LENGTH)
        return self._at_origin.transformed(pose)

    def rates(self, time: float) -> tuple[Array, Array]:
        """Its velocity and spin."""
        knot = self._knots[frame_at(self._knots, float(time))[1]]
        return knot["velocity"], knot["spin"]

    def frames(self) -> Iterator[tuple[Shape, Records]]:
        """Each rigid part, placed in a frame, with the knots which that follows."""
        yield self._at_origin, self._knots

    @cached_property
    def _at_origin(self) -> Shape:
        return self.shape.moved(_ORIGIN, _UNTURNED)

    @cached_property
    def _knots(self) -> Records:
        if track := self.track:
            times = np.asarray(track.times)
            turned = self.shape.orientation if track.orientations is None else track.orientations
            return knots_through(times, np.asarray(track.positions), np.broadcast_to(turned, (len(times), 4)))
        knots = np.zeros(1, KNOT)
        knots["time"], knots["pose"] = self.time, self.shape.pose[:3]
        knots["velocity"] = 0.0 if self.velocity is None else self.velocity
        return knots


def knots_through(times: Array, positions: Array, quaternions: Array) -> Records:
    """The first is there twice, to stand still before it."""
    knots, steps = np.zeros(len(times) + 1, KNOT), np.diff(times)[:, None]
    knots["time"][1:] = times
    knots["pose"][1:, :, 3] = positions
    for column, axis in enumerate(np.eye(3)):
        twice = 2 * np.cross(quaternions[:, :3], axis)
        knots["pose"][1:, :, column] = axis + quaternions[:, 3:] * twice + np.cross(quaternions[:, :3], twice)
    knots[0] = knots[1]
    knots["velocity"][1:-1], knots["spin"][1:-1] = np.diff(positions, axis=0) / steps, _turns(quaternions) / steps
    for total, rate in ("kinks", "velocity"), ("twirls", "spin"):
        knots[total][1:] = np.linalg.norm(np.diff(knots[rate], axis=0), axis=1).cumsum()
    return knots


def _turns(quaternions: Array) -> Array:
    """The rotation vector, in the root frame, from each orientation to the next."""
    before, after = quaternions[:-1], quaternions[1:]
    cos = (before * after).sum(axis=1, keepdims=True)
    axes = before[:, 3:] * after[:, :3] - after[:, 3:] * before[:, :3] + np.cross(before[:, :3], after[:, :3])
    sin = np.linalg.norm(axes, axis=1, keepdims=True)
    return np.copysign(2 * np.arctan2(sin, np.abs(cos)), cos) * axes / np.maximum(sin, 1e-300)


def check_uncertainty(uncertainty: object) -> None:
    if not isinstance(uncertainty, Uncertainty | None):
        raise _refusal(f"uncertainty must be an Uncertainty, not {uncertainty!r:.80}")


def within(name: str, value: float, lowest: float, highest: float) -> float:
    if not lowest <= (number := float(finite(name, value))) <= highest:
        raise _refusal(f"{name} must be from {lowest:g} to {highest:g}, not {number:g}")
    return number


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)
