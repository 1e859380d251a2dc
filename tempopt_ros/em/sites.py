"""All factors' rows as Gaussian sites on the chain, in flat arrays for the compiled loops."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.em.chain import LOG_DURATION, Chain, Roles, solve_for_mean
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.em.products import TILE, add_outer_products, add_scaled, dot, sum_rows
from tempopt_ros.simd import LANES, aligned, load, padded, store

# The lines of `Sites.table`, which has a column for each row of each factor. The first five are those of `Rows`.
VALUE, WEIGHT, LOWER, UPPER, PULL, TOLERANCE, COMPLIANCE, PRECISION, FORCE, CHANGE = range(10)
_BATCH = 32  # rows of one step whose products are summed together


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
        cells = (CHANGE + 1) * padded(row)
        memory = aligned(cells + entry)
        memory.fill(0.0)
        self.padded_table, self._jacobians = memory[:cells].reshape(CHANGE + 1, -1), memory[cells:]
        self.padded_table[VALUE, row:] = np.inf
        self.table = self.padded_table[:, :row]
        self._layout = np.array(layout, dtype=np.int64)
        self._places = np.empty(place, dtype=np.int64)
        self.rows: dict[Factor, Rows] = {}
        for factor, (groups, count, width, listed, row, entry, place, _) in zip(factors, layout, strict=True):
            table = self.table[:, row : row + groups * count].reshape(-1, groups, count)
            table[WEIGHT], table[LOWER], table[UPPER] = factor.weight, factor.lower, factor.upper
            table[TOLERANCE], table[COMPLIANCE] = factor.tolerance, factor.compliance
            jacobian = self._jacobians[entry : entry + groups * count * width].reshape(groups, count, width)
            self.rows[factor] = Rows(table[VALUE], table[WEIGHT], table[LOWER], table[UPPER], table[PULL], jacobian)
            places = self._places[place : place + groups * (1 + listed)].reshape(groups, -1)
            places[:, 0] = factor.steps
            if factor.columns is not None:
                places[:, 1:] = factor.columns
        self._step_costs = np.empty(len(chain.knots))

    def linearise(self) -> float:
        """Linearise every factor about the knots, and return the cost there."""
        for factor, rows in self.rows.items():
            factor.linearise(self.chain.knots, rows)
        return _weigh(self._layout, self._places, self.padded_table, self.chain.knots, self.price, self._step_costs)

    def fill_potentials(self, chain: Chain | None = None) -> None:
        """Of the sites' own chain, or of another over the same knots."""
        chain = chain or self.chain
        places = self._layout, self._places
        _gather(*places, self._jacobians, self.table[PRECISION], chain.damping, self._step_costs, chain.potentials)

    def information(self, forces: Array | None = None) -> Array:
        """The linear term: minus the cost's gradient, and the push of the bounds. `forces` replace the rows' own."""
        forces = self.table[FORCE] if forces is None else forces
        information = self.chain.no_shift()
        _spread(self._layout, self._places, self._jacobians, forces, self._step_costs, self.chain.size, information)
        return information

    def predict(self, shift: Array) -> None:
        """Set each row's CHANGE under a shift of the knots."""
        _project(self._layout, self._places, self._jacobians, shift, self.chain.size, self.padded_table)

    def mean_shift(self) -> Array:
        """The way from the knots to the posterior mean, after `send_forward`. It is `predict`ed too."""
        chain, shift = self.chain, self.chain.no_shift()
        sites = self._layout, self._places, self._jacobians, self.padded_table, self._step_costs
        _mean_shift(*sites, chain.potentials, chain.pivots, chain.roles, shift)
        return shift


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
            for row in range(np.uintp(first + group * count), np.uintp(first + (group + 1) * count)):
                present = table[VALUE, row] != np.inf
                value = table[VALUE, row] if present else 0.0
                precision = scale * table[WEIGHT, row] if present else 0.0
                table[PRECISION, row] = precision
                table[FORCE, row] = -precision * value
                spent += precision * value * value / 2
            cost += spent
            step_costs[k] += spent * running
    return cost


@inner
def _clear(potentials: Array, damping: Array, step_costs: Array) -> None:
    size, width = len(damping), potentials.shape[1]
    for k in range(len(potentials)):
        for i in range(width):
            for column in range(i - i % LANES, width, LANES):
                store(potentials, (k * width + i) * width + column, 0.0)
        for i in range(size):
            potentials[k, i, i] = damping[i]
        potentials[k, size - 1, size - 1] += step_costs[k]


@kernel
def _gather(
    layout: Indices, places: Indices, jacobians: Array, precision: Array, damping: Array, step_costs: Array, out: Array
) -> None:
    """Set each step's potential from its damping, its cost, and Jᵀ · precision · J of its groups."""
    _clear(out, damping, step_costs)
    full = out.shape[1]
    block, batch, scales = np.empty(full * full), np.empty(_BATCH * full), np.empty(_BATCH)
    for factor in range(len(layout)):
        groups, count, width, listed, first, entry, place, _ = layout[factor]
        for group in range(groups if listed else 0):
            here, rows = place + group * (1 + listed), entry + group * count * width
            for i in range(0, width * width, LANES):
                store(block, i, 0.0)
            for top in range(0, listed, TILE):
                add_outer_products(block, 0, top, jacobians, rows, precision, first + group * count, count, width)
            k = np.uintp(places[here])
            for i in range(listed):
                line = np.uintp(places[np.uintp(here + 1 + i)])
                for j in range(i, listed):
                    out[k, line, np.uintp(places[np.uintp(here + 1 + j)])] += block[np.uintp(i * width + j)]
        # Most rows that cover all columns are absent, so those that a step has are gathered first.
        held = 0
        for group in range(0 if listed else groups):
            k = places[place + group]
            is_last = group == groups - 1 or places[place + group + 1] != k
            for row in range(group * count, (group + 1) * count):
                if precision[np.uintp(first + row)] != 0:
                    for column in range(0, full, LANES):
                        store(batch, held * full + column, load(jacobians, entry + row * full + column))
                    scales[held], held = precision[np.uintp(first + row)], held + 1
                if held == _BATCH or (held and is_last and row == (group + 1) * count - 1):
                    for top in range(0, 2 * len(damping), TILE):
                        add_outer_products(out, k * full * full, top, batch, 0, scales, 0, held, full)
                    held = 0


@kernel
def _spread(
    layout: Indices, places: Indices, jacobians: Array, force: Array, step_costs: Array, size: int, out: Array
) -> None:
    """Fill zeros with Jᵀ · force over the whole chain, less the slope of what each step's duration costs."""
    local = np.empty(len(out) - len(step_costs) * size)
    for k, cost in enumerate(step_costs):
        out[(k + 1) * size - 1] = -cost
    for factor in range(len(layout)):
        groups, count, width, listed, first, entry, place, _ = layout[factor]
        for group in range(groups):
            here, at = place + group * (1 + listed), group * count
            knot = places[np.uintp(here)] * size
            if listed:
                sum_rows(local, jacobians, entry + at * width, force, first + at, count, width)
                for i in range(listed):
                    out[np.uintp(knot + places[np.uintp(here + 1 + i)])] += local[np.uintp(i)]
                continue
            for row in range(at, at + count):
                if force[np.uintp(first + row)] != 0:
                    add_scaled(out, knot, force[np.uintp(first + row)], jacobians, entry + row * width, 0, width)


@kernel
def _project(layout: Indices, places: Indices, jacobians: Array, shift: Array, size: int, table: Array) -> None:
    """Set the CHANGE of every row that is present to J · shift."""
    local = np.zeros(len(shift))
    for factor in range(len(layout)):
        groups, count, width, listed, first, entry, place, _ = layout[factor]
        for group in range(groups):
            here = place + group * (1 + listed)
            knot = places[np.uintp(here)] * size
            for i in range(listed):
                local[np.uintp(i)] = shift[np.uintp(knot + places[np.uintp(here + 1 + i)])]
            for row in range(group * count, (group + 1) * count):
                at, change = entry + row * width, 0.0
                if table[VALUE, np.uintp(first + row)] != np.inf:
                    change = (
                        dot(local, 0, jacobians, at, 0, width) if listed else dot(shift, knot, jacobians, at, 0, width)
                    )
                table[CHANGE, np.uintp(first + row)] = change


@kernel
def _mean_shift(
    layout: Indices,
    places: Indices,
    jacobians: Array,
    table: Array,
    step_costs: Array,
    potentials: Array,
    pivots: Array,
    roles: Roles,
    shift: Array,
) -> None:
    _spread(layout, places, jacobians, table[FORCE], step_costs, roles.shape[1], shift)
    solve_for_mean(potentials, pivots, roles, shift)
    _project(layout, places, jacobians, shift, roles.shape[1], table)
