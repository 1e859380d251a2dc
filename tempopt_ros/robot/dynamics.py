"""Pinocchio's dynamics of the chain, and the local linear model made from it."""

import threading
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import pinocchio as pin

from tempopt_ros.arrays import Array
from tempopt_ros.robot.loads import Load
from tempopt_ros.robot.robot import Robot

__all__ = ["Dynamics", "Load", "LoadedArm"]


class Dynamics:
    """The arm with its loads. It has one workspace, so each thread needs its own.

    It has no friction. Where joints and bodies are not one to one, the bodies are at G q for the coupling G, and by
    virtual work the joints need Gᵀ times the bodies' torques.
    """

    def __init__(self, robot: Robot, loads: Iterable[Load] = (), gravity: bool = True) -> None:
        self._model = model = pin.Model(robot.model)
        for load in loads:
            frame = model.frames[model.getFrameId(load.link, pin.FrameType.BODY)]
            model.appendBodyToJoint(frame.parentJoint, load.rigid_body(), frame.placement)
        model.armature = model.armature + 1e-9  # keeps M invertible where a link has no mass
        if not gravity:
            model.gravity = pin.Motion.Zero()
        self._data, self._pool = model.createData(), pin.ModelPool(model, 1)
        coupling = robot.kinematics.coupling()
        self._coupling = None if np.array_equal(coupling, np.eye(len(coupling))) else coupling

    def torques(self, q: Array, v: Array, a: Array) -> Array:
        """Inverse dynamics of each row."""
        if (G := self._coupling) is None:
            return self._body_torques(q, v, a)
        return self._body_torques(q @ G.T, v @ G.T, a @ G.T) @ G

    def _body_torques(self, q: Array, v: Array, a: Array) -> Array:
        if len(q) == 1:
            return pin.rnea(self._model, self._data, q[0], v[0], a[0])[None]
        return pin.rneaInParallel(1, self._pool, q.T, v.T, a.T).T.reshape(q.shape)

    def acceleration(self, q: Array, v: Array, torque: Array) -> Array:
        """Forward dynamics of one state."""
        if self._coupling is None:
            return pin.aba(self._model, self._data, q, v, torque).copy()
        (bias,) = self.torques(q[None], v[None], np.zeros((1, len(q))))
        return np.linalg.solve(self.inertia(q), torque - bias)

    def inertia(self, q: Array) -> Array:
        if (G := self._coupling) is None:
            return pin.crba(self._model, self._data, q)
        return G.T @ pin.crba(self._model, self._data, G @ q) @ G

    def linear_model(self, q: Array, v: Array, torque: Array) -> Array:
        """The forward dynamics about each row: δa = A_q δq + A_v δv + M⁻¹ δτ, as (rows, 3, joints, joints)."""
        if self._coupling is not None:
            return self._coupled_model(self._coupling, q, v, torque)
        model, data, derivatives = self._model, self._data, np.empty((len(q), 3, q.shape[1], q.shape[1]))
        for i in range(len(q)):
            out = derivatives[i]
            out[0], out[1], out[2] = pin.computeABADerivatives(model, data, q[i], v[i], torque[i])
        return derivatives

    def _coupled_model(self, G: Array, q: Array, v: Array, torque: Array) -> Array:
        """Pinocchio's forward dynamics cannot couple joints, so this inverts the inverse dynamics' derivatives."""
        inverse = np.linalg.inv(np.reshape([self.inertia(each) for each in q], (len(q), q.shape[1], q.shape[1])))
        a = np.einsum("rij,rj->ri", inverse, torque - self.torques(q, v, np.zeros_like(q)))
        partials = np.empty((len(q), 2, len(G), len(G)))
        for out, *state in zip(partials, q @ G.T, v @ G.T, a @ G.T, strict=True):
            out[0], out[1], _ = pin.computeRNEADerivatives(self._model, self._data, *state)
        return np.concatenate([-inverse[:, None] @ G.T @ partials @ G, inverse[:, None]], axis=1)


class LoadedArm(NamedTuple):
    """A robot with the masses that it carries. Threads may share it."""

    robot: Robot
    loads: tuple[Load, ...] = ()  # with tuples for their centres

    def dynamics(self, gravity: bool = True) -> Dynamics | None:
        """The calling thread's own, or None if there is no torque limit to keep."""
        return _dynamics(self.robot, cast(tuple[Any, ...], self.loads), gravity, threading.get_ident())


@lru_cache(maxsize=32)
def _dynamics(robot: Robot, loads: tuple[Any, ...], gravity: bool, thread: int) -> Dynamics | None:
    return Dynamics(robot, loads, gravity) if np.isfinite(robot.limits.torque).any() else None
