"""A controlled system with noise, and its linear model along a path."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.control.functions import Function, differences, refusal, shape_of, square, stacked
from tempopt_ros.em.stochastic.transition import LinearModel, apply
from tempopt_ros.errors import finite
from tempopt_ros.linear_systems import whiteners
from tempopt_ros.robot.dynamics import Dynamics, Load
from tempopt_ros.robot.robot import Robot

FAINT = 1e-7  # an arm's default noise, as a share of what its controls add to each velocity


class System:
    """dx = (F(x) + Bu) dt + dξ, where ξ has the covariance `noise` in a second and u costs ½ uᵀ `control_cost` u.

    `drift` is F. `jacobian` is ∂F/∂x, and is taken by differences if it is not given. `B` is a matrix, or a function
    of the state. `noise` and `control_cost` are matrices, diagonals or, if `B` is a matrix, single numbers.
    """

    def __init__(
        self,
        drift: Function,
        B: ArrayLike | Function,
        noise: ArrayLike,
        control_cost: ArrayLike,
        jacobian: Function | None = None,
    ) -> None:
        B = B if callable(B) else finite("B", B, -1, -1)
        self._B = B
        shape = (_length("noise", noise), _length("control_cost", control_cost)) if callable(B) else B.shape
        if 0 in shape:
            raise refusal("B needs a row for each state and a column for each control, and at least one of each")
        size, inputs = shape
        self.size, self.inputs = shape
        self.noise = square("noise", noise, size)
        self.control_cost = square("control_cost", control_cost, inputs)
        self.orders = np.zeros(size)  # 1 for a coordinate that is the rate of another
        self._drift = stacked("drift", drift, size)
        self._jacobian = None if jacobian is None else stacked("jacobian", jacobian, size, size)
        (root,) = whiteners(self.control_cost[None])
        if np.isnan(root).any():
            raise refusal("control_cost is singular; give every control a cost above zero")
        self._units = root.T  # of controls that cost ½ uᵀu
        if not callable(self._B):
            self._whiten(self._B[None] @ self._units)  # refuses a singular W at once

    @staticmethod
    def linear(
        A: ArrayLike, B: ArrayLike, noise: ArrayLike, control_cost: ArrayLike, a: ArrayLike | None = None
    ) -> "System":
        """The system with F(x) = a + Ax."""
        return _Linear(A, B, noise, control_cost, a)

    @staticmethod
    def from_robot(
        robot: Robot,
        noise: ArrayLike | None = None,
        control_cost: ArrayLike | None = None,
        *,
        passive: Iterable[str] = (),
        compensate_gravity: bool = False,
        loads: Iterable[Load] = (),
    ) -> "System":
        """An arm whose state is (positions, velocities), and whose controls are the torques of joints not `passive`.

        By default a torque is priced in its joint's limit, and there is just enough noise to make W invertible. With
        `compensate_gravity` the controls are the torques beyond those that hold the arm up. Use it on one thread.
        """
        names = [passive] if isinstance(passive, str) else passive
        return _Arm(robot, noise, control_cost, names, compensate_gravity, loads)

    def rates(self, states: ArrayLike, controls: ArrayLike) -> Array:
        """F(x) + Bu for each row of states and controls."""
        drift, B = self._affine(finite("states", states, -1, self.size))
        return drift + apply(B, finite("controls", controls, len(drift), self.inputs))

    def jacobians(self, states: Array, controls: Array) -> Array:
        """∂(F + Bu)/∂x for each row of states and controls."""
        own = differences(self._drift, states) if self._jacobian is None else self._jacobian(states)
        if not callable(self._B):
            return own
        return own + differences(lambda x: apply(self._stack_B(x), controls), states)

    def linearise(self, states: Array, rates: Array) -> LinearModel:
        """The model about each state and the control that best explains its rate. B is frozen there."""
        drift, B = self._affine(states)
        inputs = B @ self._units
        local = LinearModel(drift, np.empty(0), self._whiten(inputs), inputs)  # the controls need no Jacobian
        return local._replace(jacobian=self.jacobians(states, self.controls(local, rates)))

    def controls(self, local: LinearModel, rates: Array) -> Array:
        """The controls that best explain the rates. Noise explains the rest."""
        return apply(self.steering(local), rates - local.drift)

    def steering(self, local: LinearModel) -> Array:
        """H⁻¹BᵀW⁻¹, which takes a rate beyond the drift to its control."""
        return self._units @ (local.whitener @ local.inputs).swapaxes(1, 2) @ local.whitener

    def _whiten(self, inputs: Array) -> Array:
        """With the control integrated out, the noise is W = Q + BH⁻¹Bᵀ."""
        roots = whiteners(self.noise + inputs @ inputs.swapaxes(1, 2))
        if np.isnan(roots[:, -1, -1]).any():
            first = np.isnan(np.diagonal(roots, axis1=1, axis2=2)).any(axis=0).argmax()
            raise refusal(
                f"W = noise + B H⁻¹ Bᵀ is singular, as nothing moves state {first} on its own; "
                f"add a little noise to that state, such as noise[{first}][{first}] = 1e-6"
            )
        return roots

    def _affine(self, states: Array) -> tuple[Array, Array]:
        """F and B at each state."""
        return self._drift(states), self._stack_B(states)

    def _stack_B(self, states: Array) -> Array:
        if callable(self._B):
            return stacked("B", self._B, self.size, self.inputs)(states)
        return np.broadcast_to(self._B, (len(states), *self._B.shape))


def _length(name: str, value: ArrayLike) -> int:
    if not shape_of(value):
        raise refusal(f"where B is a function, {name} must be a matrix or its diagonal, which gives its size")
    return shape_of(value)[0]


class _Linear(System):
    def __init__(
        self, A: ArrayLike, B: ArrayLike, noise: ArrayLike, control_cost: ArrayLike, a: ArrayLike | None
    ) -> None:
        size = len(finite("A", A, -1, -1))
        self._A = finite("A", A, size, size)
        self._a = np.zeros(size) if a is None else finite("a", a, size)
        super().__init__(lambda x: self._a + self._A @ x, finite("B", B, size, -1), noise, control_cost)

    def jacobians(self, states: Array, controls: Array) -> Array:
        return np.broadcast_to(self._A, (len(states), *self._A.shape))

    def _affine(self, states: Array) -> tuple[Array, Array]:
        return self._a + states @ self._A.T, self._stack_B(states)


class _Arm(System):
    """F = (v, forward dynamics without torque) and B = (0, M⁻¹), from Pinocchio."""

    def __init__(
        self,
        robot: Robot,
        noise: ArrayLike | None,
        control_cost: ArrayLike | None,
        passive: Iterable[str],
        compensate_gravity: bool,
        loads: Iterable[Load],
    ) -> None:
        names = robot.joint_names
        passive = set(passive)
        for name in passive - set(names):
            raise robot.not_planned(name)
        if not robot.has_inertia:
            raise refusal(f"{robot.name} has no masses, so it has no dynamics; add <inertial> elements to its links")
        if passive and compensate_gravity:
            raise refusal("a passive joint cannot hold its weight; leave out compensate_gravity or passive")
        if len(passive) == len(names):
            raise refusal("every joint is passive; leave at least one to be driven")
        self._dynamics = Dynamics(robot, loads, gravity=not compensate_gravity)
        self._joints = joints = len(names)
        self._driven = driven = np.array([name not in passive for name in names])
        if control_cost is None:
            control_cost = np.where(np.isinf(robot.limits.torque), 1.0, robot.limits.torque)[driven] ** -2.0
        if noise is None:
            prices = np.diagonal(square("control_cost", control_cost, driven.sum()))
            every = np.full(joints, prices.max())
            every[driven] = prices
            faint = FAINT / np.maximum(every @ self._dynamics.inertia(robot.home) ** 2, 1e-300)
            noise = np.r_[faint, faint * ~driven]
        resting = np.r_[robot.home, np.zeros(joints)][None]
        super().__init__(lambda x: self._affine(x[None])[0][0], self._affine(resting)[1][0], noise, control_cost)
        self.orders[joints:] = 1
        self._torques_explain_all = not self.noise[joints:].any()

    def jacobians(self, states: Array, controls: Array) -> Array:
        torques = np.zeros((len(states), self._joints))
        torques[:, self._driven] = controls
        return self._expand(states, torques)[0]

    def linearise(self, states: Array, rates: Array) -> LinearModel:
        if not self._torques_explain_all:
            return super().linearise(states, rates)
        # Inverse dynamics gives the controls at once, which saves a pass of the forward dynamics.
        joints = self._joints
        torques = self._dynamics.torques(states[:, :joints], states[:, joints:], rates[:, joints:])
        jacobian, B = self._expand(states, torques)
        drift = np.hstack([states[:, joints:], rates[:, joints:] - apply(B[:, joints:], torques)])
        inputs = B @ self._units
        return LinearModel(drift, jacobian, self._whiten(inputs), inputs)

    def _affine(self, states: Array) -> tuple[Array, Array]:
        q, v = np.hsplit(states, 2)
        idle = np.zeros((len(states), self._joints))
        falls = [self._dynamics.acceleration(*row) for row in zip(q, v, idle, strict=True)]
        return np.hstack([v, falls]), self._expand(states, idle)[1]

    def _expand(self, states: Array, torques: Array) -> tuple[Array, Array]:
        """∂(F + Bu)/∂x and B."""
        joints = self._joints
        size = 2 * self._joints
        models = self._dynamics.linear_model(states[:, :joints], states[:, joints:], torques)
        out = np.zeros((len(states), size, 3, joints))
        out[:, :joints, 1] = np.eye(joints)
        out[:, joints:] = models.swapaxes(1, 2)
        return out[:, :, :2].reshape(-1, size, size), out[:, :, 2, self._driven]
