"""Keeps the curve near a path of straight joint-space lines, by boxing in its Bézier control points."""

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.constraints.curve import CONTROL_POINTS
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.constraints.rule import Rule, Span
from tempopt_ros.em.chain import LOG_DURATION
from tempopt_ros.em.factor import Factor, Rows

# Of a line's radius, what a point may use along it and into the nearest bend, and what is left for the other axes.
BEND, ACROSS = 0.66, 0.34


class NearPolyline(Rule):
    """Leg i stays within `radii[i]` of the line from `vertices[i]` to the next. The verifier has its own check."""

    is_checked = False
    fixes_path = True
    needs_short_steps = False

    def __init__(self, vertices: Array, radii: Array) -> None:
        self._vertices = vertices
        self._radii = radii

    def factor(self, span: Span) -> Factor:
        return Tube(span.layout, self._vertices, self._radii, span.ends)


class Tube(Factor):
    """A group is the three control points beside one end of a step, along each axis of that step's line."""

    tolerance = 1e-2

    def __init__(self, layout: KnotLayout, vertices: Array, radii: Array, vertex_knots: Indices) -> None:
        joints = layout.joints
        spans = np.diff(vertices, axis=0)
        self._layout = layout
        self.steps = np.arange(vertex_knots[0], vertex_knots[-1]).repeat(2)
        self.count = 3 * joints
        ends = np.arange(len(self.steps)) % 2
        self._knots = self.steps + ends
        self._weights = np.array([CONTROL_POINTS[:3, :3], CONTROL_POINTS[3:, 3:]])[ends]
        state = np.arange(layout.state.stop)
        columns_by_end = np.array([np.r_[state, layout.log_duration], np.r_[layout.log_duration, layout.size + state]])
        self.columns = columns_by_end[ends]

        # Each half of a line has axes along it, towards the neighbouring line, and across both.
        lines = np.arange(len(spans)).repeat(2 * np.diff(vertex_knots))
        is_late = self._knots > (vertex_knots[lines] + vertex_knots[lines + 1]) / 2
        neighbours = np.stack([np.r_[spans[:1], spans[:-1]], np.r_[spans[1:], spans[-1:]]], axis=1)
        seeds = np.stack(np.broadcast_arrays(spans[:, None], neighbours), axis=-1)
        axes = np.linalg.qr(seeds, mode="complete")[0].swapaxes(-1, -2)
        axes[:, :, 0] *= np.sign(np.einsum("shj,sj->sh", axes[:, :, 0], spans))[..., None]
        widths = np.r_[BEND, BEND, np.full(joints, ACROSS / np.sqrt(max(joints - 2, 1)))][:joints]
        self._axes = (axes / (radii[:, None, None, None] * widths[:, None]))[lines, is_late.astype(np.int64)]
        self._origins = vertices[lines]

        upper = np.ones((len(ends), 3, joints))
        lower = -upper
        lengths = (np.linalg.norm(spans, axis=1) / (radii * BEND))[lines]
        upper[:, :, 0] += lengths[:, None]
        # The knot between two lines stays by their vertex, so that no corner is skipped.
        arriving = self._knots == vertex_knots[lines + 1]
        lower[arriving, 2, 0] += lengths[arriving]
        upper[self._knots == vertex_knots[lines], 0, 0] = 1.0
        self.lower = lower.reshape(len(ends), -1)
        self.upper = upper.reshape(len(ends), -1)

    def linearise(self, knots: Array, rows: Rows) -> None:
        groups = len(self.steps)
        size = self._layout.state.stop
        weights = self._weights * np.exp(knots[self.steps, LOG_DURATION, None, None] * np.arange(3))
        states = self._layout.states(knots)[self._knots]
        across = self._axes.swapaxes(1, 2)
        rows.value[:] = ((weights @ states - self._origins[:, None]) @ across).reshape(groups, -1)
        by_duration = ((weights * np.arange(3)) @ states @ across).reshape(groups, -1)
        by_state = (weights[:, :, None, :, None] * self._axes[:, None, :, None, :]).reshape(groups, self.count, -1)
        beginnings, endings = rows.jacobian[0::2], rows.jacobian[1::2]
        beginnings[:, :, :size] = by_state[0::2]
        beginnings[:, :, size] = by_duration[0::2]
        endings[:, :, 0] = by_duration[1::2]
        endings[:, :, 1 : size + 1] = by_state[1::2]
