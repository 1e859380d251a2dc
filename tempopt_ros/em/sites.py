"""All factors' rows as Gaussian sites on the chain, in flat arrays for the compiled loops."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel
from tempopt_ros.em.chain import LOG_DURATION, Chain
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.em.products import TILE, add_outer_products, dot, padded, sum_rows

# The lines of `Sites.table`, which has a column for each row of each factor. The first five are those of `Rows`.
VALUE, WEIGHT, LOWER, UPPER, PULL, TOLERANCE, COMPLIANCE, PRECISION, FORCE, CHANGE = range(10)


class Sites:
    """A site is the Gaussian that stands in for one row: a PRECISION and a FORCE along the row's Jacobian.

    `price` is the cost of a second.
    """

    def __init__(self, chain: Chain, factors: Sequence[Factor], price: float) -> None:
        self.chain = chain
        self.price = price
        # For each factor, where its part of the flat arrays begins: its rows, their Jacobians, and its groups' places,
        # which are each a step and the columns that are listed for it.
        layout = []
        row = entry = place = 0
        for factor in factors:
            groups = len(factor.steps)
            listed = 0 if factor.columns is None else factor.columns.shape[1]
            width = padded(listed) or chain.width
            layout.append((groups, factor.count, width, listed, row, entry, place, factor.running))
            row += groups * factor.count
            entry += groups * factor.count * width
            place += groups * (1 + listed)
        self.table = np.zeros((CHANGE + 1, row))
        self._jacobians = np.zeros(entry)
        self._layout = np.array(layout, dtype=np.int64)
        self._places = np.empty(place, dtype=np.int64)
        self.rows: dict[Factor, Rows] = {}
        for factor, (groups, count, width, listed, row, entry, place, _) in zip(factors, layout, strict=True):
            table = self.table[:, row : row + groups * count].reshape(-1, groups, count)
            table[WEIGHT], table[LOWER], table[UPPER] = factor.weight, factor.lower, factor.upper
            table[TOLERANCE], table[COMPLIANCE] = factor.tolerance, factor.compliance
            jacobian = self._jacobians[entry : entry + groups * count * width].reshape(groups, count, width)
            self.rows[factor] = Rows._make((*table[: PULL + 1], jacobian))
            places = self._places[place : place + groups * (1 + listed)].reshape(groups, -1)
            places[:, 0] = factor.steps
            if factor.columns is not None:
                places[:, 1:] = factor.columns
        self._step_costs = np.empty(len(chain.knots))

    def linearise(self) -> float:
        """Linearise every factor about the knots, and return the cost there."""
        for factor, rows in self.rows.items():
            factor.linearise(self.chain.knots, rows)
        return _weigh(self._layout, self._places, self.table, self.chain.knots, self.price, self._step_costs)

    def fill_potentials(self, chain: Chain | None = None) -> None:
        """Of the sites' own chain, or of another over the same knots."""
        chain = chain or self.chain
        precision = self.table[PRECISION]
        _clear(chain.potentials, chain.damping, self._step_costs)
        _gather(self._layout, self._places, self._jacobians, precision, chain.potentials.reshape(-1), chain.width)

    def information(self, forces: Array | None = None) -> Array:
        """The linear term: minus the cost's gradient, and the push of the bounds. `forces` replace the rows' own."""
        size = self.chain.size
        width = self.chain.width
        forces = self.table[FORCE] if forces is None else forces
        return _spread(self._layout, self._places, self._jacobians, forces, self._step_costs, size, width)

    def predict(self, shift: Array) -> None:
        """Set each row's CHANGE under a shift of the knots."""
        _project(self._layout, self._places, self._jacobians, shift, self.chain.size, self.table[CHANGE])


@kernel
def _weigh(layout: Indices, places: Indices, table: Array, knots: Array, price: float, step_costs: Array) -> float:
    """Make sites of the costs. `step_costs` gets what is proportional to each θ, which is its own slope in log θ."""
    durations, cost = np.zeros(len(knots)), 0.0
    for k in range(len(knots)):
        durations[k] = np.exp(knots[k, LOG_DURATION]) if k < len(knots) - 1 else 0.0
        step_costs[k] = price * durations[k]
        cost += step_costs[k]
    for factor in range(len(layout)):
        groups, count, _, listed, first, _, place, running = layout[factor]
        for group in range(groups):
            k = places[place + group * (1 + listed)]
            spent = 0.0
            scale = durations[k] if running else 1.0
            for row in range(first + group * count, first + (group + 1) * count):
                present = table[VALUE, row] != np.inf
                value = table[VALUE, row] if present else 0.0
                precision = scale * table[WEIGHT, row] if present else 0.0
                table[PRECISION, row] = precision
                table[FORCE, row] = -precision * value
                spent += precision * value * value / 2
            cost += spent
            step_costs[k] += spent * running
    return cost


@kernel
def _clear(potentials: Array, damping: Array, step_costs: Array) -> None:
    potentials.fill(0.0)
    size = len(damping)
    for k in range(len(potentials)):
        for i in range(size):
            potentials[k, i, i] = damping[i]
        potentials[k, size - 1, size - 1] += step_costs[k]


@kernel
def _gather(layout: Indices, places: Indices, jacobians: Array, precision: Array, out: Array, full: int) -> None:
    """Add Jᵀ · precision · J of every group to its step's potential."""
    block = np.empty(full * full)
    for factor in range(len(layout)):
        groups, count, width, listed, first, entry, place, _ = layout[factor]
        for group in range(groups):
            here = place + group * (1 + listed)
            rows = entry + group * count * width
            scales = first + group * count
            at = places[here] * full * full
            if listed == 0:
                for top in range(0, width, TILE):
                    add_outer_products(out, at, top, jacobians, rows, precision, scales, count, width)
                continue
            for i in range(width * width):
                block[i] = 0.0
            for top in range(0, listed, TILE):
                add_outer_products(block, 0, top, jacobians, rows, precision, scales, count, width)
            for i in range(listed):
                row = at + places[here + 1 + i] * full
                for j in range(i, listed):
                    out[np.uintp(row + places[np.uintp(here + 1 + j)])] += block[np.uintp(i * width + j)]


@kernel
def _spread(
    layout: Indices, places: Indices, jacobians: Array, force: Array, step_costs: Array, size: int, full: int
) -> Array:
    """Jᵀ · force over the whole chain, less the slope of what each step's duration costs."""
    out = np.zeros(len(step_costs) * size + full)
    local = np.zeros(full)
    for k, cost in enumerate(step_costs):
        out[(k + 1) * size - 1] = -cost
    for factor in range(len(layout)):
        groups, count, width, listed, first, entry, place, _ = layout[factor]
        for group in range(groups):
            here = place + group * (1 + listed)
            at = group * count
            sum_rows(local, jacobians, entry + at * width, force, first + at, count, width)
            for i in range(listed or width):
                out[np.uintp(places[here] * size + (places[here + 1 + i] if listed else i))] += local[i]
    return out


@kernel
def _project(layout: Indices, places: Indices, jacobians: Array, shift: Array, size: int, change: Array) -> None:
    """J · shift of every row."""
    local = np.zeros(len(shift))
    for factor in range(len(layout)):
        groups, count, width, listed, first, entry, place, _ = layout[factor]
        for group in range(groups):
            here = place + group * (1 + listed)
            for i in range(listed or width):
                local[i] = shift[np.uintp(places[here] * size + (places[here + 1 + i] if listed else i))]
            for row in range(group * count, (group + 1) * count):
                change[np.uintp(first + row)] = dot(local, 0, jacobians, entry + row * width, 0, width)
