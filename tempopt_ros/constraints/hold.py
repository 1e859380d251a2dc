"""Some joints keep still."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.rule import PathConstraint, Rule
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import State
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.robot import Robot

MOTION_ROUNDING = 1e-6  # rad or m, and the same for each second, that is put down to rounding
ACCELERATION_ROUNDING = 1e-3  # and the acceleration, which rounding disturbs more


@dataclass(frozen=True, eq=False)
class Hold(PathConstraint):
    """The named joints stay where they are when this begins."""

    joints: Sequence[str]

    relative: ClassVar[bool] = True

    def __post_init__(self) -> None:
        names = (self.joints,) if isinstance(self.joints, str) or not np.iterable(self.joints) else tuple(self.joints)
        if not names or not all(isinstance(name, str) for name in names):
            raise PlanningError(Code.INVALID_REQUEST, f"Hold takes the names of joints, not {self.joints!r:.80}")
        vars(self).update(joints=names)

    def bind(self, robot: Robot, origin: Array) -> Rule:
        for name in self.joints:
            if name not in robot.joint_names:
                raise robot.not_planned(name)
        return _Hold(self.joints, [robot.joint_names.index(name) for name in self.joints], origin)


class _Hold(Rule):
    on_posture = True
    needs_short_steps = False

    def __init__(self, names: Sequence[str], columns: list[int], origin: Array) -> None:
        self._names = names
        self._columns = columns
        self._positions = origin[columns]

    def narrowed(self, limits: Limits) -> Limits:
        lower, upper = limits.lower.copy(), limits.upper.copy()
        lower[self._columns] = upper[self._columns] = self._positions
        return replace(limits, lower=lower, upper=upper, continuous=np.isinf(lower))

    def usage(self, states: State) -> Array:
        moved = np.abs(states.position[:, self._columns] - self._positions)
        speeds = np.abs(states.velocity[:, self._columns])
        accelerations = np.abs(states.acceleration[:, self._columns])
        return (moved + speeds) / MOTION_ROUNDING + accelerations / ACCELERATION_ROUNDING

    def describe(self, subject: str, state: State) -> str:
        return f"{subject} moves {self._names[int(self.usage(state).argmax())]}, which Hold keeps still"
