"""Keeps the curve near a path of straight joint-space segments, by boxing in its Bézier control points."""

import numpy as np

from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.errors import Array, Indices
from tempopt_ros.factors.curve import CONTROL_POINTS

# Of a segment's radius, what a point may use along it and into the nearest bend, and what is left for the rest.
BEND, REST = 0.66, 0.34


class Tube(Factor):
    """A group is the three control points beside one end of a step, along each axis of that step's segment."""

    tolerance = 1e-2

    def __init__(self, size: int, vertices: Array, radii: Array, knots_at: Indices) -> None:
        """Segment i runs from `vertices[i]` at knot `knots_at[i]` to the next, within `radii[i]`."""
        joints, spans = vertices.shape[1], np.diff(vertices, axis=0)
        self.steps, ends = np.arange(knots_at[-1]).repeat(2), np.arange(2 * knots_at[-1]) % 2
        segments = np.arange(len(spans)).repeat(2 * np.diff(knots_at))
        self.count, self._ends, self._joints = 3 * joints, ends, joints
        state = np.arange(3 * joints)
        self.columns = np.array([np.r_[state, size - 1], np.r_[size - 1, size + state]])[ends]

        # Each half of a segment has axes along it, towards the neighbouring segment, and across both.
        late = self.steps + ends > (knots_at[segments] + knots_at[segments + 1]) / 2
        neighbours = np.stack([np.r_[spans[:1], spans[:-1]], np.r_[spans[1:], spans[-1:]]], axis=1)
        seeds = np.stack(np.broadcast_arrays(spans[:, None], neighbours), axis=-1)
        axes = np.linalg.qr(seeds, mode="complete")[0].swapaxes(-1, -2)
        axes[:, :, 0] *= np.sign(np.einsum("shj,sj->sh", axes[:, :, 0], spans))[..., None]
        widths = np.r_[BEND, BEND, np.full(joints, REST / np.sqrt(max(joints - 2, 1)))][:joints]
        self._axes = (axes / (radii[:, None, None, None] * widths[:, None]))[segments, late.astype(np.int64)]
        self._origins = vertices[segments]

        lower, upper = np.full((len(ends), 3, joints), -1.0), np.ones((len(ends), 3, joints))
        lengths = (np.linalg.norm(spans, axis=1) / (radii * BEND))[segments]
        upper[:, :, 0] += lengths[:, None]
        # The knot between two segments stays by their vertex, so that no corner is skipped.
        arriving, leaving = self.steps + ends == knots_at[segments + 1], self.steps + ends == knots_at[segments]
        lower[arriving, 2, 0] += lengths[arriving]
        upper[leaving, 0, 0] = 1.0
        self.lower, self.upper = lower.reshape(len(ends), -1), upper.reshape(len(ends), -1)
        self._weights = np.array([CONTROL_POINTS[:3, :3], CONTROL_POINTS[3:, 3:]])[ends]

    def linearise(self, knots: Array, rows: Rows) -> None:
        groups, joints = len(self.steps), self._joints
        weights = self._weights * np.exp(knots[self.steps, -1, None, None] * np.arange(3))
        states = knots[self.steps + self._ends, : 3 * joints].reshape(groups, 3, joints)
        across = self._axes.swapaxes(1, 2)
        rows.value[:] = ((weights @ states - self._origins[:, None]) @ across).reshape(groups, -1)
        by_duration = ((weights * np.arange(3)) @ states @ across).reshape(groups, -1)
        by_state = (weights[:, :, None, :, None] * self._axes[:, None, :, None, :]).reshape(groups, self.count, -1)
        rows.jacobian[0::2, :, : 3 * joints], rows.jacobian[0::2, :, 3 * joints] = by_state[0::2], by_duration[0::2]
        rows.jacobian[1::2, :, 1 : 3 * joints + 1], rows.jacobian[1::2, :, 0] = by_state[1::2], by_duration[1::2]
