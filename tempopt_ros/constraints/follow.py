"""The tool follows a contour, perhaps at a speed that it holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.ball import face_outward
from tempopt_ros.constraints.contour import Contour
from tempopt_ros.constraints.curve import CONTROL_POINTS, Samples, evaluate, linearise_on_postures
from tempopt_ros.constraints.line import TOOL_SIZE
from tempopt_ros.constraints.pose import PoseErrors
from tempopt_ros.constraints.rule import PathConstraint, Rule, Span
from tempopt_ros.constraints.speed import ToolSpeed, tool_distances
from tempopt_ros.em.chain import LOG_DURATION
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.robot.pose_error import POSE, POSITION
from tempopt_ros.robot.robot import Robot

LEAST_ANGLE = 0.01  # rad by which the tool may be turned from a contour whose poses have no tolerance
RUN_UP_TIME, RUN_UP_SHARE = 0.5, 0.15  # a run-up is no longer than the way at full speed in this time, nor this share
BOX = 0.45  # share of the room, along each axis, that the optimiser keeps within; the corners must fit too
BALL = 0.85  # and of the room to turn, if that is wide enough to be worth using
STRAIGHT = 0.1  # share of the room by which the contour may leave its tangent as far as a sample may slide along it
SLIDES = 2.0 ** np.arange(-2, 9)  # cells of the grid; the lengths for which that is tested
SPEED_SHARE = 0.7  # of the speed's tolerance, that samples may use
SIDEWAYS = 0.1  # of STEADINESS, for a change of direction in one iteration, which the speed's linear model cannot see
DAMPING = 0.01  # m/rad², over the room: the error of the linear models grows with the square of a shift
# Prices, against that of time, of being a whole room from the contour, and of missing the speed by all of it.
CENTERING, STEADINESS = 0.5, 500.0


@dataclass(frozen=True, eq=False)
class AlongContour(PathConstraint):
    """What the step `Follow` asks for, from its first pose on."""

    contour: Contour
    speed: float | None
    speed_tolerance: float

    fixes_path: ClassVar[bool] = True
    is_roundabout: ClassVar[bool] = True

    def bind(self, robot: Robot, origin: Array) -> Rule:
        return ContourRule(robot, self)


class ContourRule(Rule):
    """A contour may cross itself, so no state can be judged alone. The verifier has its own check."""

    is_checked = False
    fixes_path = True

    def __init__(self, robot: Robot, asked: AlongContour) -> None:
        self.kinematics = kinematics = robot.kinematics
        self.joint_names = robot.joint_names
        self.contour = asked.contour
        self.speed = asked.speed
        self.speed_tolerance = asked.speed_tolerance
        self.may_turn = self.contour.mode != POSITION and bool(self.contour.rooms[:, 1].max() > LEAST_ANGLE)
        self.placed_body = int(kinematics.parents[-1]) if self.contour.mode == POSE and not self.may_turn else 0

    @property
    def run_up(self) -> float:
        """The distance from either end within which the speed need not be held."""
        return min((self.speed or np.inf) * RUN_UP_TIME, RUN_UP_SHARE * self.contour.length)

    def speed_after_run_up(self, acceleration: float) -> float:
        """The highest that a steady acceleration reaches in time."""
        return min(2 * acceleration * RUN_UP_TIME, np.sqrt(2 * acceleration * RUN_UP_SHARE * self.contour.length))

    def least_times(self, waypoints: Array) -> Array | float:
        return tool_distances(self.kinematics, waypoints) / self.speed if self.speed else 0.0

    def is_held(self, places: Array) -> NDArray[np.bool_]:
        """Whether the speed must be held at each place."""
        distances = self.contour.at(self.contour.distances, places)
        return np.minimum(distances, self.contour.length - distances) >= self.run_up

    def factors(self, span: Span) -> list[Factor]:
        """Each sample keeps near the place at which it stands now, and may slide as far as the contour is straight."""
        contour, samples, joints = self.contour, span.samples, span.layout.joints
        (postures, velocities), _ = evaluate(span.knots, samples, 2, joints)
        tips, jacobians = tip_motion(self.kinematics, postures)
        places = contour.progress(tips)
        frames = contour.frames(places)
        narrowest = span.tube_radius / BOX * np.array([1, 1 / TOOL_SIZE]) if self.placed_body else np.inf
        rooms = np.minimum(contour.at(contour.rooms, places), narrowest)
        mixes = _mixes(contour, places, rooms)
        durations = np.exp(span.knots[:-1, LOG_DURATION])
        prices = (durations / np.maximum(np.bincount(samples.steps, minlength=len(durations)), 1))[samples.steps, None]
        prices = np.maximum(prices, prices.mean()) / durations.sum()  # of the time that each sample stands for

        def errors(frames: Array, mixes: Array) -> PoseErrors:
            return PoseErrors.from_frames(self.kinematics, frames, contour.mode, mixes)

        factors: list[Factor] = [_Damping(span, DAMPING / rooms[:, 0].min() / len(durations))]
        if self.may_turn:  # the search has chosen how to use that room, so the tool is drawn to its choice
            factors.append(_WithinABall(errors(frames, mixes[:, 3:]), samples, joints))
            frames = np.concatenate([tips[:, :, :3], frames[:, :, 3:]], axis=2)
        bounds = np.repeat([BOX, np.inf if self.may_turn else BOX], 3)
        factors.append(_WithinABox(errors(frames, mixes), samples, joints, bounds, CENTERING * prices))
        if self.speed:
            speeds = np.linalg.norm(jacobians[:, :3] @ velocities[:, :, None], axis=1)[:, 0]
            band = SPEED_SHARE * self.speed_tolerance
            at_speed = self.is_held(places) | (speeds > (1 - band / 2) * self.speed)
            factors.append(_HeldSpeed(self.kinematics, samples, self.speed, band, at_speed, STEADINESS * prices[:, 0]))
        return factors


def _mixes(contour: Contour, places: Array, rooms: Array) -> Array:
    """(n, 6, 6): from a pose error to shares of the rooms, with the part along the contour counting for less."""
    from scipy.spatial.transform import Rotation

    cell = contour.places[1]
    behind, here, ahead = (contour.frames(places + shift) for shift in (-cell / 2, 0, cell / 2))
    turns = Rotation.from_matrix(ahead[:, :, :3] @ behind[:, :, :3].swapaxes(1, 2)).as_rotvec()
    if contour.mode != POSE:
        turns = np.cross(behind[:, :, 2], ahead[:, :, 2])
    units = rooms.repeat(3, axis=1)
    tangents = np.hstack([ahead[:, :, 3] - behind[:, :, 3], (turns[:, None] @ here[:, :, :3])[:, 0]]) / units
    rooms_per_cell = np.linalg.norm(tangents, axis=1)
    tangents /= rooms_per_cell[:, None] + 1e-300
    discounts = 1 - 1 / np.maximum(_slides(contour, places, rooms) * rooms_per_cell, 1)
    return (np.eye(6) - discounts[:, None, None] * tangents[:, :, None] * tangents[:, None]) / units[:, None]


def _slides(contour: Contour, places: Array, rooms: Array) -> Array:
    """The cells to either side of each place over which the contour is straight, and its room no narrower."""
    cell = contour.places[1]
    behind, here, ahead = (contour.at(contour.coordinates, places + shift) for shift in (-cell / 2, 0, cell / 2))
    own_rooms = contour.at(contour.rooms, places)
    shifts = np.array([-SLIDES, SLIDES])[:, :, None]
    others = places + cell * shifts
    offsets = contour.at(contour.coordinates, others) - here - shifts[..., None] * (ahead - behind)
    is_straight = contour.in_rooms(offsets, places) * own_rooms < STRAIGHT * rooms
    is_straight &= contour.at(contour.rooms, others) > (1 - STRAIGHT) * own_rooms
    tested = np.logical_and.accumulate(is_straight.all(axis=(0, 3))).sum(axis=0)
    return np.r_[0, SLIDES][tested]


class _WithinABox(Factor):
    count = 6
    tolerance = 0.03

    def __init__(self, errors: PoseErrors, samples: Samples, joints: int, bounds: Array, weights: Array) -> None:
        self.steps = samples.steps
        self.lower, self.upper = -bounds, bounds
        self.weight = weights
        self._linearise = partial(linearise_on_postures, errors.at, samples=samples, joints=joints)

    def linearise(self, knots: Array, rows: Rows) -> None:
        self._linearise(knots, rows=rows)


class _WithinABall(Factor):
    count = 3
    lower, upper = -BALL, BALL
    tolerance = 0.01

    def __init__(self, errors: PoseErrors, samples: Samples, joints: int) -> None:
        self.steps = samples.steps
        self._linearise = partial(linearise_on_postures, errors.at, samples=samples, joints=joints)

    def linearise(self, knots: Array, rows: Rows) -> None:
        self._linearise(knots, rows=rows)
        face_outward(rows)


class _Damping(Factor):
    """Rows that are always zero, and so only shorten each iteration's shift. A long one would leave the thin tube."""

    def __init__(self, span: Span, weight: float) -> None:
        layout = span.layout
        knots = np.arange(span.ends[0], span.ends[-1] + 1).clip(1)
        durations = np.exp(span.knots[:-1, LOG_DURATION])
        longest = np.maximum(durations, np.r_[durations[1:], 0.0])[knots - 1, None]
        self.steps = knots - 1
        self.count = layout.state.stop
        self.columns = np.tile(layout.size + np.arange(self.count), (len(knots), 1))
        # A rate counts by how far it moves the nearest control points.
        self.weight = weight * ((CONTROL_POINTS[2, :3] * longest ** np.arange(3)) ** 2).repeat(layout.joints, axis=1)

    def linearise(self, knots: Array, rows: Rows) -> None:
        rows.jacobian[:, :, : self.count] = np.eye(self.count)


class _HeldSpeed(ToolSpeed):
    """Within a `band` of the speed, and drawn to its middle, at the samples that are `at_speed`. Others keep below."""

    compliance = 0.0

    def __init__(
        self,
        kinematics: Kinematics,
        samples: Samples,
        speed: float,
        band: float,
        at_speed: NDArray[np.bool_],
        weights: Array,
    ) -> None:
        super().__init__(kinematics, samples, speed, 1.0)
        self._band = band
        self._stiffness = SIDEWAYS * weights[:, None]
        self.tolerance = 0.1
        self.lower, self.upper = np.full((2, len(weights), 3), [[[-np.inf]], [[np.inf]]])
        self.lower[at_speed, 0], self.upper[:, 0] = -1.0, 1.0
        self.weight = (weights * at_speed * band**2)[:, None] * [1, 0, 0]

    def linearise(self, knots: Array, rows: Rows) -> None:
        super().linearise(knots, rows)
        rows.value[:, 0] = (rows.value[:, 0] - 1) / self._band
        rows.jacobian[:, 0] /= self._band
        rows.weight[:, 1:] += self._stiffness

    def prices(self, rows: Rows) -> Iterator[tuple[str, Indices, Array]]:
        pulls = rows.pull[:, 0] + rows.weight[:, 0] * rows.value[:, 0]
        yield "tool_speed", self.steps, pulls / self._band
