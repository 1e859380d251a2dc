"""Targets and running costs, and the factors that they become."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.control.functions import Function, differences, refusal, shape_of, square, stacked
from tempopt_ros.em.factor import Factor, Rows
from tempopt_ros.em.stochastic.transition import apply
from tempopt_ros.errors import finite
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.robot import Robot

HESSIAN_NUDGE = 1e-3  # larger than for a slope, as differencing twice squares its effect on rounding
LEAST_BEND = 1e-6  # a row can hold a slope only with some bend: this share of slope² / cost


class Target:
    """The cost ½ eᵀ `precision` e of the error e = `function`(x) − `value`. Without a function it is on x itself.

    `precision` is a matrix, a diagonal or one number; a zero leaves that part free. `step` counts from the start, or
    from the end if it is negative. By default the last target is at the end and the others are spread evenly.
    """

    def __init__(
        self,
        value: ArrayLike,
        precision: ArrayLike = 1e6,
        step: int | None = None,
        function: Function | None = None,
        jacobian: Function | None = None,
    ) -> None:
        self.value = finite("a target's value", value if shape_of(value) else np.atleast_1d(value), -1)
        if not len(self.value):
            raise refusal("a target's value is empty")
        if step is not None and not isinstance(step, int | np.integer):
            raise refusal(f"a target's step must be a whole number, not {step!r:.80}")
        if function is None and jacobian is not None:
            raise refusal("a target has a jacobian but no function; give both or neither")
        self.precision = square("a target's precision", precision, len(self.value))
        self.step = step
        self.function = function
        self.jacobian = jacobian

    @classmethod
    def tool(cls, robot: Robot, position: ArrayLike, precision: ArrayLike = 1e6, step: int | None = None) -> Self:
        """The position of the tip in the root frame, for `System.from_robot`."""
        joints = len(robot.joint_names)

        def motion(state: Array) -> tuple[Array, Array]:
            return tip_motion(robot.kinematics, finite("the arm's state", state, 2 * joints)[None, :joints])

        def jacobian(state: Array) -> Array:
            return np.hstack([motion(state)[1][0, :3], np.zeros((3, joints))])

        return cls(finite("position", position, 3), precision, step, lambda x: motion(x)[0][0, :, 3], jacobian)


class Squares(Factor):
    """A target at the given knots, as one row for each principal direction in which it has precision."""

    def __init__(self, name: str, target: Target, knots: Indices, size: int, running: bool = False) -> None:
        self.steps = knots
        self.running = running
        values = len(target.value)
        self.columns = np.tile(np.arange(size), (len(knots), 1))
        weights, directions = np.linalg.eigh(target.precision)
        self.count = max(int((weights > 0).sum()), 1)
        self.weight = weights[-self.count :].clip(0.0)
        self._directions = directions.T[-self.count :]
        self._value = target.value
        self._function = self._jacobian = None
        if target.function is not None:
            self._function = stacked(f"the function of {name}", target.function, values)
        elif values != size:
            raise refusal(f"{name} has {values} values but the state has {size}; give all of them, or a function")
        if target.jacobian is not None:
            self._jacobian = stacked(f"the jacobian of {name}", target.jacobian, values, size)

    def linearise(self, knots: Array, rows: Rows) -> None:
        values = states = knots[self.steps, :-1]
        slopes = self._directions
        if self._function is not None:
            values = self._function(states)
            slopes = slopes @ (self._jacobian(states) if self._jacobian else differences(self._function, states))
        rows.value[:] = (values - self._value) @ self._directions.T
        rows.jacobian[..., : states.shape[1]] = slopes


class Expansion(Factor):
    """Any running cost J, as its second-order expansion (eq. 4) without the directions in which it bends down.

    There is a row for each principal direction of its Hessian, and one for the constant that is left.
    """

    running = True

    def __init__(self, function: Callable[[Array], float], steps: int, size: int) -> None:
        self.steps = np.arange(steps)
        self.count = size + 1
        self.columns = np.tile(np.arange(size), (steps, 1))
        self._function = stacked("running_cost", function)

    def linearise(self, knots: Array, rows: Rows) -> None:
        states = knots[:-1, :-1]
        size = self.count - 1
        costs = self._function(states)
        hessians = differences(lambda x: differences(self._function, x, HESSIAN_NUDGE), states, HESSIAN_NUDGE)
        bends, directions = np.linalg.eigh(hessians)
        slopes = apply(directions.swapaxes(1, 2), differences(self._function, states))
        bends = np.maximum(bends, LEAST_BEND * slopes**2 / (1 + np.abs(costs[:, None])) + 1e-100)
        rows.weight[:, :size] = bends
        rows.value[:, :size] = slopes / bends
        rows.jacobian[:, :size, :size] = directions.swapaxes(1, 2)
        rows.weight[:, size] = 2 * costs - (slopes**2 / bends).sum(axis=1)
        rows.value[:, size] = 1.0
