"""Clearance from obstacles and from the arm itself: for each moving link, one row of each kind at each sample."""

from collections.abc import Iterator

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.world import World
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.curve import Samples, chain_rule, evaluate
from tempopt_ros.constraints.ridges import SteadyGradients
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.robot.kinematics import Kinematics

UNIT = 0.1  # m: rows are measured in this, to be of a size with the others
ROW_RANGE = 0.035  # m beyond the clearance at which a row appears
SELF_RANGE = 0.02  # m at which a row between two links of a single arm appears; those cost the most to measure
SELF_CLEARANCE = 0.005  # m, at most
RECOVERY = 0.05  # m of clearance regained for each radian from a goal that has less
SWING = 0.09  # m of extra clearance for each radian between samples, for what may pass between them
SHORTFALL = 0.003  # m by which the optimiser may miss a clearance
SWING_SHORTFALL = 0.4  # and the share of the extra for swinging that it may miss too
LOST = 0.01  # m inside an obstacle, from where the nearest way out may be the wrong one
COMPLIANCE = 0.1  # soft enough that a gap narrower than the clearance costs less than a long way round
ENDS_SLACK = 1e-4  # m, so that a goal at its own clearance is strictly inside its bound


def wanted_clearances(
    world: World, clearance: float, postures: Array, goals: Array, caution: float, doubts: Array | None = None
) -> Array:
    """What each row must keep at each of a series of postures. Near `goals` that have less, it shrinks to that.

    `doubts` are those of an arm at rest at the goals.
    """
    bodies = len(world.robot.kinematics.drives)
    wanted = np.empty((len(postures), 2 * bodies))
    wanted[:, :bodies] = clearance
    wanted[:, bodies:] = min(clearance, SELF_CLEARANCE)
    at_goals, _ = world.clearances(goals, clearance + ROW_RANGE, doubts)
    swing, recovery = SWING * caution, RECOVERY * max(caution, 1.0) ** 2
    _adjust(wanted, world.robot.kinematics, postures, goals, at_goals, swing, recovery)
    return wanted


@kernel
def _adjust(
    wanted: Array, kinematics: Kinematics, postures: Array, goals: Array, at_goals: Array, swing: float, recovery: float
) -> None:
    """A body nears an obstacle only by the joints that carry it. It may near another body by any earlier joint."""
    parents, drives, bodies = kinematics.parents, kinematics.drives, len(kinematics.drives)
    carried = np.zeros(bodies + 1)  # for each body, a distance between two postures over the joints that carry it
    for i in range(len(postures)):
        earlier = 0.0  # the same over every joint so far
        for b in range(bodies):
            j, multiplier = drives[b].joint, drives[b].turn + drives[b].slide
            stride = (multiplier * (postures[i, j] - postures[max(i - 1, 0), j])) ** 2
            carried[b + 1] = carried[np.uintp(parents[b])] + stride
            earlier += stride
            wanted[i, b] += swing * np.sqrt(carried[b + 1])
            wanted[i, bodies + b] += swing * np.sqrt(earlier)
        for goal in range(len(goals)):
            earlier = 0.0
            for b in range(bodies):
                j, multiplier = drives[b].joint, drives[b].turn + drives[b].slide
                gap = abs(multiplier * (postures[i, j] - goals[goal, j]))
                carried[b + 1] = max(carried[np.uintp(parents[b])], gap)
                earlier = max(earlier, gap)
                for row, away in ((b, carried[b + 1]), (bodies + b, earlier)):
                    wanted[i, row] = min(wanted[i, row], at_goals[goal, row] - ENDS_SLACK + recovery * away)


class Clearance(Factor):
    """The bounds give way, so that a gap narrower than the clearance can still be passed."""

    def __init__(self, world: World, samples: Samples, clearance: float, wanted: Array, caution: float) -> None:
        self.steps = samples.steps
        self.count = wanted.shape[1]
        self.lower = wanted / UNIT
        self.tolerance = (SHORTFALL + SWING_SHORTFALL * np.maximum(wanted - clearance, 0.0)) / UNIT / caution
        self.compliance = COMPLIANCE / caution
        self._world = world
        self._samples = samples
        self._reach = clearance + ROW_RANGE
        self._own_reach = SELF_RANGE if len(world.robot.arms) == 1 else self._reach
        self._lost = (np.minimum(wanted, 0.0) - LOST) / UNIT
        self._steady = SteadyGradients()

    def linearise(self, knots: Array, rows: Rows) -> None:
        states, slopes = evaluate(knots, self._samples, 1, len(self._world.robot.joint_names))
        distances, gradients = self._world.clearances(states[0], self._reach, None, self._own_reach)
        gradients = self._steady.of(distances, gradients)
        np.divide(distances, UNIT, out=rows.value)
        chain_rule(knots, self._samples, slopes, rows.value, gradients[:, :, None], rows.jacobian, UNIT)

    def lost_rows(self, rows: Rows) -> int:
        return int(np.count_nonzero(rows.value < self._lost))

    def prices(self, rows: Rows) -> Iterator[tuple[str, Indices, Array]]:
        if self._world.padding:
            yield (
                "padding",
                self.steps,
                np.abs(rows.pull[:, : self.count // 2]).sum(axis=1) * self._world.padding / UNIT,
            )
