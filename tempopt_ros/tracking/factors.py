"""The tracking error as further coordinates of the knots, and what the real arm must keep to.

`ErrorChain` ties each knot's error to the knot before. The messages of the E-step therefore carry to each duration
what it does to every later clearance and accuracy, and the M-step trades those against time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.world import World
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.clearance import UNIT, Clearance
from tempopt_ros.constraints.curve import chain_rule, evaluate
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.em.products import sum_rows
from tempopt_ros.robot.kinematics import Kinematics, tip_motion
from tempopt_ros.simd import padded
from tempopt_ros.tracking.closed_loop import ClosedLoop, Course, Grid, Slopes

OFFSET_SHARE = 0.3  # of an accuracy, for the middle of the band; the rest is for its width
ALONG_THE_PATH = 0.7  # share of an error along the tool's way that only makes it pass sooner or later
CREEPING = 0.1  # m/s; if the delay at this speed passes an accuracy, the tool all but stops, and has no such way
LEAST_ROOM = 0.05  # share of an accuracy that is aimed for, however much the noise takes
LEAST_PULL = 1e-3  # for the curvature of an accuracy whose multiplier is not known yet
TINY = 1e-12
TIGHT_RANGE = 0.25  # rad from a tight place at which the error may be twice as large
NEAR_ITS_CAP = 0.3  # share of its cap from which an error has a row


class ErrorChain(Factor):
    """The closed loop's transition. It is linearised first, and the factors below read its `course` and `slopes`.

    The error is passed forward afresh each time, so the rows are zero, and only say how a shift carries on.
    """

    lower = upper = 0.0
    tolerance = np.inf
    course: Course

    def __init__(self, loop: ClosedLoop, layout: KnotLayout, grid: Grid, state: Array) -> None:
        self.loop = loop
        self.grid = grid
        self.steps = np.arange(grid.steps[-1] + 1)
        self.count = loop.size
        self.slopes = np.zeros((len(grid.steps), 2 * layout.joints, padded(2 * layout.size)))
        self._layout = layout
        self._state = state

    def linearise(self, knots: Array, rows: Rows) -> None:
        first, own = self._layout.errors.start, np.arange(self.count)
        self.course = self.loop.follow(knots, self.grid, self._state, Slopes(self.slopes, rows.jacobian, first))
        rows.jacobian[:, own, self._layout.size + first + own] = -1.0


def doubts_of(widths: Array, noise: Array) -> Array:
    """In the form that `World.clearances` takes."""
    doubts = np.empty((len(widths), 2, len(noise)))
    doubts[:, 0], doubts[:, 1] = widths, noise
    return doubts


class RealClearance(Clearance):
    """The clearance of the worst arm within the band, at some of the chain's points."""

    def __init__(
        self, errors: ErrorChain, points: slice, world: World, clearance: float, wanted: Array, caution: float
    ) -> None:
        super().__init__(world, errors.grid.part(points).samples(), clearance, wanted, caution)
        self._errors = errors
        self._points = points

    def linearise(self, knots: Array, rows: Rows) -> None:
        errors, points = self._errors, self._points
        doubts = doubts_of(errors.course.widths[points], errors.loop.noise)
        postures = errors.course.postures[points]
        distances, gradients = self._world.clearances(postures, self._reach, doubts, self._own_reach)
        self._gradients = self._steady.of(distances, gradients)
        np.divide(distances, UNIT, out=rows.value)
        _through(rows.value, self._gradients, 1 / UNIT, errors.slopes[points], rows.jacobian)

    def prices(self, rows: Rows) -> Iterator[tuple[str, Indices, Array]]:
        yield from super().prices(rows)
        commands, postures, widths, _ = self._errors.course
        gains = self._gradients @ np.hstack([postures - commands, widths])[self._points, :, None]
        yield "tracking", self.steps, (rows.pull * gains[..., 0]).sum(axis=1) / UNIT


class Aim(NamedTuple):
    """A position that a link's real origin must come within `accuracy` of."""

    kinematics: Kinematics
    position: Array
    accuracy: float

    def misses(self, postures: Array, widths: Array, noise: Array) -> tuple[Array, Array, Array]:
        """In the accuracy: the offsets of the postures, their Jacobians, and how much further the band reaches."""
        tips, jacobians = tip_motion(self.kinematics, np.ascontiguousarray(postures))
        jacobians = jacobians[:, :3] / self.accuracy
        levers = np.linalg.norm(jacobians, axis=1)
        reaches = (levers * widths).sum(axis=1) + np.linalg.norm(levers * noise, axis=1)
        return (tips[:, :, 3] - self.position) / self.accuracy, jacobians, reaches


class Accuracy(Factor):
    """An aim at one of the chain's points, where the real arm passes its goal.

    The miss is the offset plus what each joint's width adds, and that sum has kinks. For shares c that add up to 1,
    it is at most the length of the vector of term / √c, which is smooth. The first row is that length. The others
    are zero, and their weight gives the bound its curvature.
    """

    tolerance = 0.02
    compliance = 1e-4

    def __init__(self, errors: ErrorChain, point: int, aim: Aim, usable: float) -> None:
        self.steps = errors.grid.steps[point, None]
        self.count = 1 + 3 + len(errors.loop.noise)
        self._errors = errors
        self._point = point
        self._aim = aim
        self._usable = usable - 2 * self.tolerance
        self._across: Array | None = None
        self._scales: Array | None = None

    def linearise(self, knots: Array, rows: Rows) -> None:
        errors, at, joints = self._errors, self._point, len(self._errors.loop.noise)
        posture, widths, slopes = errors.course.postures[at, None], errors.course.widths[at], errors.slopes[at]
        (offset,), (jacobian,), (noise,) = self._aim.misses(posture, 0 * widths, errors.loop.noise)
        if self._across is None:
            ahead = jacobian @ (errors.course.commands[at] - posture[0])
            share = ALONG_THE_PATH / (1 + (errors.loop.delay * CREEPING / self._aim.accuracy) ** 2)
            self._across = np.eye(3) - share * np.outer(ahead, ahead) / (ahead @ ahead + TINY)
        offset, jacobian = self._across @ offset, self._across @ jacobian
        levers = np.linalg.norm(jacobian, axis=0)
        if self._scales is None:  # the shares are those that the first guess has
            sizes = levers * (widths + widths.mean()) + TINY
            self._scales = np.r_[[OFFSET_SHARE] * 3, (1 - OFFSET_SHARE) * sizes / sizes.sum()] ** -0.5
            rows.upper[0, 0] = self._usable * max(1 - noise, LEAST_ROOM)
        terms = self._scales * np.r_[offset, levers * widths]
        by_knots = self._scales[:, None] * np.vstack([jacobian @ slopes[:joints], levers[:, None] * slopes[joints:]])
        rows.value[0, 0] = length = np.linalg.norm(terms) + TINY
        rows.jacobian[0, 0] = terms / length @ by_knots
        rows.jacobian[0, 1:] = by_knots - np.outer(terms / length, rows.jacobian[0, 0])
        rows.weight[0, 1:] = max(rows.pull[0, 0], LEAST_PULL) / max(length, 0.5)

    def prices(self, rows: Rows) -> Iterator[tuple[str, Indices, Array]]:
        yield "accuracy", self.steps, np.abs(rows.pull[:, 0])


class TightPlace(NamedTuple):
    """A line between two postures, on which no joint's error may pass its cap. Further off, it may be larger."""

    begin: Array
    end: Array
    caps: Array


class ErrorCap(Factor):
    """Slows the arm where the verifier found less room than the optimiser's spheres can tell."""

    upper = 1.0
    tolerance = 0.05
    compliance = 1e-4

    def __init__(self, errors: ErrorChain, place: TightPlace) -> None:
        self._errors = errors
        self._place = place
        self._samples = errors.grid.samples()
        self.steps = self._samples.steps
        self.count = len(place.begin)

    def linearise(self, knots: Array, rows: Rows) -> None:
        (begin, end, caps), joints = self._place, self.count
        commands, postures, widths, _ = self._errors.course
        line, errors = end - begin, postures - commands
        along = np.clip((postures - begin) @ line / (line @ line + 1e-30), 0, 1)
        offsets = (postures - begin - along[:, None] * line) / TIGHT_RANGE
        growth = 1 + (offsets**2).sum(axis=1, keepdims=True)
        values = (np.abs(errors) + widths) / (caps * growth)
        rows.value[:] = np.where(values > NEAR_ITS_CAP, values, np.inf)
        by_width = np.diag(1 / caps) / growth[..., None]
        by_error = np.sign(errors)[..., None] * by_width
        by_place = -2 * values[..., None] * (offsets / (growth * TIGHT_RANGE))[:, None]
        _, slopes = evaluate(knots, self._samples, 1, joints)
        rows.jacobian[:] = 0.0
        chain_rule(knots, self._samples, slopes, values, -by_error[:, :, None], rows.jacobian)
        rows.jacobian[:] += np.concatenate([by_error + by_place, by_width], axis=2) @ self._errors.slopes

    def prices(self, rows: Rows) -> Iterator[tuple[str, Indices, Array]]:
        yield "tracking", self.steps, np.abs(rows.pull).sum(axis=1)


@kernel
def _through(values: Array, gradients: Array, scale: float, slopes: Array, jacobian: Array) -> None:
    """The Jacobian of each row that is present, from its gradient in its point's postures and widths."""
    count, rows, parts = gradients.shape
    width, scaled, flat = slopes.shape[2], np.empty(parts), slopes.reshape(-1)
    for i in range(count):
        for row in range(rows):
            if values[i, row] != np.inf:
                for part in range(parts):
                    scaled[part] = scale * gradients[i, row, part]
                sum_rows(jacobian[i, row], flat, i * parts * width, scaled, 0, parts, width)
