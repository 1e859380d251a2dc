"""Clearance from obstacles and from the arm itself: for each moving link, one row of each kind at each sample."""

import numpy as np

from tempopt_ros.collision.world import World
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.errors import Array
from tempopt_ros.factors.curve import Samples, chain_rule, evaluate

UNIT = 0.1  # m: rows are measured in this, to be of a size with the others
LOOKOUT = 0.04  # m beyond the clearance at which a row appears
SELF_CLEARANCE = 0.005  # m, at most
RECOVERY = 0.05  # m of clearance regained for each radian from a goal that has less


def wanted_clearances(world: World, clearance: float, postures: Array, goals: Array, swing: float) -> Array:
    """What each row must keep at each posture: `clearance`, and `swing` for each radian from the last posture.

    Near `goals` that have less, it shrinks to what they have.
    """
    joints = postures.shape[1]
    wanted = np.repeat([clearance, min(clearance, SELF_CLEARANCE)], joints)
    at_goals, _ = world.clearances(goals, clearance + LOOKOUT)
    strides = np.abs(np.diff(postures, axis=0, prepend=goals[:1]))
    wanted = wanted + swing * np.tile(np.maximum.accumulate(strides, axis=1), 2)
    close = (at_goals < wanted.max(axis=0)).any(axis=1)
    for goal, has in zip(goals[close], at_goals[close], strict=True):
        # Only the joints before a link move it.
        away = np.tile(np.maximum.accumulate(np.abs(postures - goal), axis=1), 2)
        np.minimum(wanted, has - 1e-4 + RECOVERY * away, out=wanted)
    return wanted


class Clearance(Factor):
    """The bounds give way, so that a gap narrower than the clearance can still be passed."""

    tolerance = 3e-3 / UNIT
    compliance = 0.1

    def __init__(self, world: World, samples: Samples, clearance: float, wanted: Array) -> None:
        self.steps, self.count, self.lower = samples.steps, wanted.shape[1], wanted / UNIT
        self._world, self._samples, self._reach = world, samples, clearance + LOOKOUT

    def linearise(self, knots: Array, rows: Rows) -> None:
        states, slopes = evaluate(knots, self._samples, 1, self.count // 2)
        distances, gradients = self._world.clearances(states[0], self._reach)
        np.divide(distances, UNIT, out=rows.value)
        chain_rule(knots, self._samples, slopes, rows.value, gradients[:, :, None] / UNIT, rows.jacobian)
