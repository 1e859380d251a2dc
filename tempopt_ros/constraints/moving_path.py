"""An arc or a contour on a moving target: its own rule, for the robot on the rail of that target's frame."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from types import SimpleNamespace
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.arc import Arc
from tempopt_ros.constraints.follow import AlongContour
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.constraints.line import StraightLine
from tempopt_ros.constraints.moving_frame import Following, on_rail, with_clock
from tempopt_ros.constraints.rule import PathConstraint, Rule, Span
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.robot.robot import Robot
from tempopt_ros.simd import padded

_SETTINGS = "steps", "count", "weight", "lower", "upper", "running", "tolerance", "compliance"


def moved(constraint: PathConstraint, offset: Array) -> PathConstraint:
    """A line, an arc or a contour goes with its target. Any other constraint stays where it is."""
    if isinstance(constraint, AlongContour):
        contour = copy(constraint.contour)
        contour.positions = contour.positions + offset
        contour.coordinates = np.hstack([contour.positions, contour.coordinates[:, 3:]])
        return replace(constraint, contour=contour)
    if isinstance(constraint, Arc):
        constraint = replace(constraint, point=constraint.point + offset)
    if isinstance(constraint, Arc | StraightLine):
        return replace(constraint, target=constraint.target._replace(position=constraint.target.position + offset))
    return constraint


def bound_on_rail(path: PathConstraint, time: float, robot: Robot, velocity: Array, origin: Array) -> Rule:
    """For a path as it lies at that time of the motion. The `origin` is a posture and then its own time."""
    on_its_rail = SimpleNamespace(kinematics=on_rail(robot.kinematics, velocity), joint_names=robot.joint_names)
    return moved(path, -time * velocity).bind(cast(Robot, on_its_rail), origin)


class MovingPath(Following):
    """`rule` is bound on the rail. `standing` are postures along the path if it stayed where it is at its beginning."""

    needs_short_steps = True

    def __init__(self, rule: Rule, standing: Array) -> None:
        self.placed_body = max(rule.placed_body - 1, 0)  # the rail is a body too
        self._rule = rule
        self.standing = standing

    def factors(self, span: Span) -> list[Factor]:
        layout = span.layout
        on_its_rail = span._replace(layout=KnotLayout(layout.joints + 1), knots=_clocked(span.knots, layout))
        return [_OnRail(factor, layout) for factor in self._rule.factors(on_its_rail)]


class _OnRail(Factor):
    """A factor that takes the clock for one more joint. That one's velocity and acceleration are no variables."""

    def __init__(self, factor: Factor, layout: KnotLayout) -> None:
        vars(self).update({name: getattr(factor, name) for name in _SETTINGS})
        self._factor = factor
        self._layout = layout
        in_a_knot = np.full((3, layout.joints + 1), -1)
        in_a_knot[:, :-1], in_a_knot[0, -1] = np.arange(layout.state.stop).reshape(3, -1), layout.clock
        first = np.append(in_a_knot, layout.log_duration)
        places = np.append(first, np.where(first < 0, -1, first + layout.size))
        places = places if factor.columns is None else places[factor.columns[0]]
        self._jacobian = np.zeros((len(self.steps), self.count, padded(len(places))))
        self._kept, self._places = np.flatnonzero(places >= 0), places[places >= 0]

    def linearise(self, knots: Array, rows: Rows) -> None:
        self._factor.linearise(_clocked(knots, self._layout), rows._replace(jacobian=self._jacobian))
        rows.jacobian[:, :, self._places] = self._jacobian[:, :, self._kept]

    def prices(self, rows: Rows) -> Iterable[tuple[str, Indices, Array]]:
        return self._factor.prices(rows)


def _clocked(knots: Array, layout: KnotLayout) -> Array:
    states = with_clock(layout.states(knots), knots[:, layout.clock])
    return np.column_stack([states.reshape(len(knots), -1), knots[:, layout.log_duration]])
