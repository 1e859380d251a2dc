"""A contour: the smooth path that a list of poses stands for, and the room that the tool has round it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.interpolation import curve_through
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.pose_error import AXIS, POSE, POSITION

SAME_POSE = 0.05  # share of the tolerances within which a pose only repeats the one before
SMOOTHING_SHARE = 0.6  # of the tolerances, that rounding the corners may use; the rest is the optimiser's
CELLS_PER_TOLERANCE = 2  # of the grid, so that it resolves the tightest corner
MIN_CELLS, MAX_CELLS = 50, 1_000_000
SMOOTHED_CELLS = 10  # the length of the ripples that smoothing removes, where the tolerance allows it
END_WEIGHT = 1e12  # holds the smooth path on the first and the last pose
STIFFENING, MOST_STIFFENING = 5, 10.0  # the power of its excess by which a point's weight grows, and the most at once
AIMED_SHARE = 0.9  # of the allowed error: weights grow until it is this, so that a few rounds are enough
SMOOTHING_ROUNDS = 60  # far more than it takes, as each may multiply a weight by MOST_STIFFENING
OPPOSITE = 1.99  # distance between two unit vectors, past which no way from one to the other is the shortest
TURNING_BACK = 0.3  # cosine of a turn within one cell, below which no speed can be held
STANDING = 0.01  # share of a cell by which the tool moves at most, where it turns on the spot
WRONG_WAY = 0.25  # squared share of the room that is added where the contour runs against the tool's motion


class Poses(NamedTuple):
    """In the root frame. `tolerances`, (n, 2), are a distance and an angle."""

    positions: Array
    quaternions: Array
    tolerances: Array
    is_straight: NDArray[np.bool_]  # the way to each pose after the first
    mode: int


class Contour:
    """Arrays over an even grid of `places`. A place is a distance along the path, in which a quick turn counts too.

    `rooms`, (n, 2), are what is left of the poses' tolerances, in distance and angle, round the smooth path.
    """

    def __init__(self, poses: Poses) -> None:
        from scipy.interpolate import PchipInterpolator  # slow to import, as is the other
        from scipy.ndimage import minimum_filter1d

        self.mode = poses.mode
        distance, angle = poses.tolerances.min(axis=0)
        attitudes = _attitudes(poses)
        kept = _distinct(np.hstack([poses.positions / distance, attitudes / angle]))
        if len(kept) < 2:
            raise _refusal("Follow needs two different poses at least")
        positions, attitudes, tolerances = poses.positions[kept], attitudes[kept], poses.tolerances[kept]
        turns = _steps(attitudes)
        if self.mode == AXIS and turns.max() > OPPOSITE:
            raise _refusal(f"the tool turns right over before pose {kept[turns.argmax() + 1] + 1}; add one between")
        given = np.r_[0, np.maximum(_steps(positions), turns * distance / angle / CELLS_PER_TOLERANCE).cumsum()]
        cells = max(math.ceil(CELLS_PER_TOLERANCE * given[-1] / distance), MIN_CELLS)
        if cells > MAX_CELLS:
            longest = f"{MAX_CELLS * distance / CELLS_PER_TOLERANCE:g} m"
            raise _refusal(f"the path is too long for a tolerance of {distance:g} m: the most is {longest}")
        self.places = places = np.linspace(0, given[-1], cells + 1)
        self.rooms = np.column_stack([np.interp(places, given, each) for each in tolerances.T])
        curve = curve_through(positions, poses.is_straight[np.array(kept[1:]) - 1], given, places)
        self.positions, errors = _smoothed(curve, positions, given, self.rooms[:, 0])
        self._attitudes = np.zeros((len(places), 0))
        used = np.column_stack([errors, np.zeros(len(places))])
        if self.mode != POSITION:
            between = _as_attitudes(PchipInterpolator(given, attitudes)(places))
            self._attitudes, used[:, 1] = _smoothed(between, attitudes, given, self.rooms[:, 1])
        dropped = SAME_POSE * np.array([distance, angle]) * (len(kept) < len(poses.positions))
        self.rooms = minimum_filter1d(self.rooms - used - dropped, SMOOTHED_CELLS + 1, axis=0)
        self.distances = np.r_[0, _steps(self.positions).cumsum()]
        self.length = float(self.distances[-1])
        self.coordinates = self.coordinates_of(self.frames(places))

    def at(self, values: Array, places: Array) -> Array:
        """An array over the grid, between its points."""
        cells = np.clip(places / self.places[1], 0, len(self.places) - 1)
        before = np.minimum(cells.astype(np.int64), len(self.places) - 2)
        shares = (cells - before).reshape(*cells.shape, *[1] * (values.ndim - 1))
        return values[before] + shares * (values[before + 1] - values[before])

    def frames(self, places: Array) -> Array:
        """The tool's, (n, 3, 4). What the mode leaves free is arbitrary."""
        from scipy.spatial.transform import Rotation

        attitudes = self.at(self._attitudes, places)
        frames = np.empty((len(places), 3, 4))
        frames[:, :, 3] = self.at(self.positions, places)
        if self.mode == POSE:
            frames[:, :, :3] = Rotation.from_quat(attitudes).as_matrix()
        elif self.mode == AXIS:
            x, y, z = attitudes.T
            angles = np.column_stack([np.arctan2(y, x), np.arctan2(np.hypot(x, y), z)])
            frames[:, :, :3] = Rotation.from_euler("ZY", angles).as_matrix()
        else:
            frames[:, :, :3] = np.eye(3)
        return frames

    def coordinates_of(self, frames: Array) -> Array:
        """The position, and then numbers whose distance apart is about the angle that the mode counts."""
        if self.mode == POSE:
            return np.hstack([frames[:, :, 3], frames[:, :, :3].reshape(-1, 9) / np.sqrt(2)])
        return np.hstack([frames[:, :, 3], frames[:, :, 2] * (self.mode == AXIS)])

    def in_rooms(self, offsets: Array, places: Array) -> Array:
        """The distance and the angle of offsets in coordinates, as shares of the room at those places."""
        sizes = [np.linalg.norm(part, axis=-1) for part in (offsets[..., :3], offsets[..., 3:])]
        return np.stack(sizes, axis=-1) / self.at(self.rooms, places)

    def progress(self, frames: Array) -> Array:
        """The place of each of a series of the tool's frames, from the beginning on. It never goes back."""
        return self.places[1] * track(self.coordinates, self.rooms, self.coordinates_of(frames))

    def standstill(self) -> float | None:
        """The first place at which the tool must stop, as it turns back or turns on the spot."""
        steps = np.diff(self.positions, axis=0)
        lengths = np.linalg.norm(steps, axis=1)
        turns_back = (steps[1:] * steps[:-1]).sum(axis=1) < TURNING_BACK * lengths[1:] * lengths[:-1]
        (found,) = np.nonzero(turns_back | (lengths[1:] < STANDING * self.places[1]))
        return float(self.places[found[0] + 1]) if len(found) else None

    def where(self, place: float) -> str:
        """In a user's words."""
        point = ", ".join(f"{value:.3f}" for value in self.at(self.positions, np.array([place]))[0].round(3) + 0.0)
        return f"at ({point}), after {np.interp(place, self.places, self.distances):.3f} of its {self.length:.3f} m"


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_GOAL, message)


def _steps(points: Array) -> Array:
    return np.linalg.norm(np.diff(points, axis=0), axis=1)


def _attitudes(poses: Poses) -> Array:
    """Numbers that can be interpolated, and whose distance apart is about an angle: doubled quaternions, or z axes."""
    from scipy.spatial.transform import Rotation

    quaternions = poses.quaternions
    if poses.mode == POSE:
        is_opposite = (quaternions[1:] * quaternions[:-1]).sum(axis=1) < 0
        return 2 * quaternions * np.r_[1, np.where(is_opposite, -1, 1).cumprod()][:, None]
    return Rotation.from_quat(quaternions).as_matrix()[:, :, 2] * (poses.mode == AXIS)


def _as_attitudes(vectors: Array) -> Array:
    """Brought to the length of the first."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors * (lengths[0] / lengths)


def _distinct(poses: Array) -> list[int]:
    """Those that do not repeat the one before, and the last. They are given in units of the tolerances."""
    rows = poses.tolist()
    kept = [0]
    for index, row in enumerate(rows):
        if math.dist(row, rows[kept[-1]]) > SAME_POSE / 2:
            kept.append(index)
    return [*kept[:-1], len(rows) - 1]


def _smoothed(curve: Array, points: Array, given: Array, tolerances: Array) -> tuple[Array, Array]:
    """A curve of little jerk near one on the grid, and its distance from that or from the `points` beside each place.

    It is a least-squares fit with a penalty on third differences, whose weights grow wherever it strays too far.
    """
    from scipy.linalg import solveh_banded

    count = len(curve)
    third = np.array([-1.0, 3.0, -3.0, 1.0]) * SMOOTHED_CELLS**3
    penalty = np.zeros((4, count))
    for lag in range(4):
        penalty[lag, : count - lag] = np.convolve(np.ones(count - 3), third[lag:] * third[: 4 - lag])
    roughness = -np.diff(np.pad(np.diff(curve, 3, axis=0), ((3, 3), (0, 0))), 3, axis=0) * SMOOTHED_CELLS**6
    cells = given * ((count - 1) / given[-1])
    before = np.minimum(cells.astype(np.int64), count - 2)
    shares = (cells - before)[:, None]
    weights = np.ones(count)
    weights[[0, -1]] = END_WEIGHT
    for _ in range(SMOOTHING_ROUNDS):
        shifts = solveh_banded(np.vstack([penalty[0] + weights, penalty[1:]]), -roughness, lower=True)
        smooth = curve + shifts
        errors = np.linalg.norm(shifts, axis=1)
        misses = np.linalg.norm((1 - shares) * smooth[before] + shares * smooth[before + 1] - points, axis=1)
        np.maximum.at(errors, before, misses)
        np.maximum.at(errors, before + 1, misses)
        excess = errors / (SMOOTHING_SHARE * tolerances)
        if excess.max() <= 1:
            break
        weights *= np.clip((excess / AIMED_SHARE) ** STIFFENING, 1, MOST_STIFFENING)
    return smooth, errors


@kernel
def track(contour: Array, rooms: Array, points: Array) -> Array:
    """For each point, the nearest place among those a little further on than the last, in cells of the grid."""
    found = np.empty(len(points))
    place = 0.0
    for i in range(len(points)):
        first, least = min(int(place), len(contour) - 2), place
        best, reach, gone = np.inf, 0.0, 0.0
        for cell in range(first, len(contour) - 1):
            offset = length = along = heading = 0.0
            for axis in range(points.shape[1]):
                weight = 1 / rooms[cell, int(axis >= 3)] ** 2
                way, away = contour[cell + 1, axis] - contour[cell, axis], points[i, axis] - contour[cell, axis]
                offset += weight * away * away
                length += weight * way * way
                along += weight * way * away
                heading += weight * way * (points[i, axis] - points[max(i - 1, 0), axis])
            share = min(max(along / (length + 1e-300), least - cell, 0.0), 1.0)
            cost = offset - share * (2 * along - share * length) + WRONG_WAY * (heading < 0)
            if cost < best:
                best, place = cost, cell + share
            if cell == first:
                reach = 2 * np.sqrt(offset) + 4  # enough to get round a corner, or back from a turning point
            gone += np.sqrt(length)
            if gone > reach:
                break
        found[i] = place
    return found
