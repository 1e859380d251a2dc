"""Poses and lines in the frame of a moving target.

Seen from that frame, the robot stands on a rail and slides backwards as time goes by. So the clock is one more joint,
and every function of the posture serves unchanged, with its derivative in time as the last column.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.curve import Samples, chain_rule, evaluate
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.constraints.line import Line, LineRule
from tempopt_ros.constraints.pose import EXACT, PoseErrors
from tempopt_ros.constraints.rule import Rule, Span
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.kinematics import DRIVE, Kinematics, tip_motion
from tempopt_ros.robot.pose_error import PoseTarget

INSTANT = 1e-3  # s to either side of a state, over which the rates of a pose error are measured
HORIZON = 0.1  # s: a rate's error counts as the distance that it would make in this time
DAMPING = 1e-8  # of a least-squares step, so that a row of zeros or a singularity asks for no infinite motion

_OFFSETS = INSTANT * np.array([-1.0, 0.0, 1.0])
_TAYLOR = np.column_stack([np.ones(3), _OFFSETS, _OFFSETS**2 / 2])  # from a state to the postures at those offsets
_DIFFERENCES = np.linalg.inv(_TAYLOR)  # and from values there to the value and its two rates
_SHARE = np.array([0.0, 1.0, 0.0, 1.0, 1.0, 0.0])  # the ends of a curve that rises evenly from 0 to 1 along a step


def on_rail(kinematics: Kinematics, velocity: Array) -> Kinematics:
    """The robot as seen from a frame that leaves the root's at time 0. Its last joint is the time."""
    offsets, parents, drives, sliding, periodic = kinematics
    x, y, z = -velocity / np.linalg.norm(velocity)
    sign = np.copysign(1.0, z)
    k = -1 / (sign + z)
    axes = np.array([[1 + sign * x * x * k, x * y * k, x], [sign * x * y * k, sign + y * y * k, y], [-sign * x, -y, z]])
    offsets = np.concatenate([np.column_stack([axes, np.zeros(3)])[None], offsets])
    offsets[1:][parents == 0] = axes.T @ offsets[1:][parents == 0]
    rail = np.array([(len(sliding), 0.0, np.linalg.norm(velocity))], DRIVE)
    return Kinematics(
        offsets,
        np.append(0, parents + 1),
        np.append(rail, drives),
        np.append(sliding, True),
        np.append(periodic, False),
    )


def with_clock(states: Array, times: Array) -> Array:
    """States, (n, 3, joints), with the time as a last joint."""
    clocked = np.zeros((len(states), 3, states.shape[2] + 1))
    clocked[:, :, :-1] = states
    clocked[:, 0, -1], clocked[:, 1, -1] = times, 1.0
    return clocked


class Anchor(NamedTuple):
    """A pose that rests in a moving frame."""

    kinematics: Kinematics  # on the rail of that frame
    target: PoseTarget

    @classmethod
    def at(cls, kinematics: Kinematics, posture: Array, time: float, mode: int) -> "Anchor":
        """Where a posture puts the tip at that time."""
        (tip,), _ = tip_motion(kinematics, np.append(posture, time)[None])
        return cls(kinematics, PoseTarget(tip[:, 3].copy(), tip[:, :3].copy(), mode))


class Misses:
    """The tip's errors from anchors in one frame, with their rates. One anchor may serve every state."""

    def __init__(self, anchors: Sequence[Anchor]) -> None:
        self._errors = PoseErrors(anchors[0].kinematics, [anchor.target for anchor in anchors], np.eye(6))

    def at(self, states: Array, times: Array) -> tuple[Array, Array]:
        """The errors and their two rates, (n, 3, 6), and their Jacobians at each offset, (3, n, 6, joints + 1)."""
        postures = (_TAYLOR @ with_clock(states, times)).swapaxes(0, 1)
        errors, jacobians = self._errors.at(postures.reshape(-1, postures.shape[2]))
        errors = errors.reshape(3, len(states), 6).swapaxes(0, 1)
        return _DIFFERENCES @ errors, jacobians.reshape(3, len(states), 6, -1)

    def steps(self, states: Array, times: Array, wanted: Array | float, is_free: np.ndarray) -> tuple[Array, Array]:
        """The least change of the free joints' states that gives the `wanted` errors, and how far off those are now."""
        errors, jacobians = self.at(states, times)
        jacobian = jacobians[1, :, :, :-1] * is_free
        stiffness = jacobian @ jacobian.swapaxes(1, 2) + DAMPING * np.eye(6)
        misses = wanted - errors
        return np.linalg.solve(stiffness, misses.swapaxes(1, 2)).swapaxes(1, 2) @ jacobian, misses


class Meetings(Factor):
    """At each of some knots the tip is on its anchor. With 3 `orders` it rests there, and with 1 it only passes."""

    lower = upper = 0.0
    tolerance = EXACT

    def __init__(self, layout: KnotLayout, knots: Indices, anchors: Sequence[Anchor], orders: int) -> None:
        self._layout = layout
        self._knots = knots
        self._misses = Misses(anchors)
        self._units = HORIZON ** np.arange(orders)
        # For each order of the error and each of the state, the weight of the Jacobian at each offset.
        self._weights = self._units[:, None, None] * _DIFFERENCES[:orders, None] * _TAYLOR.T
        self.steps = knots - 1
        self.count = 6 * orders
        self.columns = np.tile(layout.size + np.append(np.arange(layout.state.stop), layout.clock), (len(knots), 1))

    def linearise(self, knots: Array, rows: Rows) -> None:
        own, width = knots[self._knots], self._layout.state.stop
        errors, jacobians = self._misses.at(self._layout.states(own), own[:, self._layout.clock])
        rows.value[:] = (errors[:, : len(self._units)] * self._units[:, None]).reshape(len(own), -1)
        partials = (self._weights @ jacobians.reshape(3, -1)).reshape(-1, *jacobians.shape)
        partials = partials.transpose(2, 0, 3, 1, 4)  # (n, orders, 6, 3, joints + 1)
        rows.jacobian[:, :, :width] = partials[..., :-1].reshape(len(own), self.count, width)
        rows.jacobian[:, :, width] = partials[..., 0, -1].reshape(len(own), self.count)


class Following(Rule):
    """The tool stays on its target. `Meetings` at every knot hold it there, and the verifier has a check of its own."""

    is_checked = False
    needs_short_steps = False
    fixes_path = True

    def __init__(self, line: LineRule) -> None:
        self.placed_body = line.placed_body


class MovingLine(Following):
    """A straight line in a moving frame, to an anchor. Its two `ends` are each a posture and then its time."""

    needs_short_steps = True

    def __init__(self, line: LineRule, ends: Array, anchor: Anchor, tolerance: float) -> None:
        super().__init__(line)
        self._line = LineRule(anchor.kinematics, ends[0], anchor.target, tolerance)
        self._end = ends[1]

    def factor(self, span: Span) -> Factor:
        samples = span.samples.within(span.ends[0], span.ends[-1])
        return _Tube(self._line.tube(self._end, span.tube_radius), span.layout, samples)


class _Tube(Factor):
    """`Line`, for rows that depend on the time as well."""

    count, lower, upper, tolerance = Line.count, Line.lower, Line.upper, Line.tolerance

    def __init__(self, errors: Callable[[Array], tuple[Array, Array]], layout: KnotLayout, samples: Samples) -> None:
        self.steps = samples.steps
        self._errors = errors
        self._layout = layout
        self._samples = samples
        self._shares = samples.weights[:, 0] @ _SHARE

    def linearise(self, knots: Array, rows: Rows) -> None:
        layout = self._layout
        (postures,), slopes = evaluate(knots, self._samples, 1, layout.joints)
        gone = self._shares * np.exp(knots[self.steps, layout.log_duration])
        rows.value[:], partials = self._errors(np.column_stack([postures, knots[self.steps, layout.clock] + gone]))
        chain_rule(knots, self._samples, slopes, rows.value, partials[:, :, None, :-1].copy(), rows.jacobian)
        rows.jacobian[:, :, layout.clock] = partials[:, :, -1]
        rows.jacobian[:, :, layout.log_duration] += partials[:, :, -1] * gone[:, None]


def as_state(states: Array) -> State:
    """From (n, 3, joints)."""
    return State(*np.ascontiguousarray(states.swapaxes(0, 1)))
