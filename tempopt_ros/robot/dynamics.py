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
    """The arm with its loads. It has one workspace, so each thread needs its own."""

    def __init__(self, robot: Robot, loads: Iterable[Load] = (), gravity: bool = True) -> None:
        self._model = model = pin.Model(robot.model)
        for load in loads:
            frame = model.frames[model.getFrameId(load.link, pin.FrameType.BODY)]
            model.appendBodyToJoint(frame.parentJoint, load.rigid_body(), frame.placement)
        model.armature = model.armature + 1e-9  # keeps M invertible where a link has no mass
        if not gravity:
            model.gravity = pin.Motion.Zero()
        self._data, self._pool = model.createData(), pin.ModelPool(model, 1)

    def torques(self, q: Array, v: Array, a: Array) -> Array:
        """Inverse dynamics of each row."""
        if len(q) == 1:
            return pin.rnea(self._model, self._data, q[0], v[0], a[0])[None]
        return pin.rneaInParallel(1, self._pool, q.T, v.T, a.T).T.reshape(q.shape)

    def acceleration(self, q: Array, v: Array, torque: Array) -> Array:
        """Forward dynamics of one state."""
        return pin.aba(self._model, self._data, q, v, torque).copy()

    def inertia(self, q: Array) -> Array:
        return pin.crba(self._model, self._data, q)

    def linear_model(self, q: Array, v: Array, torque: Array) -> Array:
        """The forward dynamics about each row: δa = A_q δq + A_v δv + M⁻¹ δτ, as (rows, 3, joints, joints)."""
        model, data, derivatives = self._model, self._data, np.empty((len(q), 3, q.shape[1], q.shape[1]))
        for out, *state in zip(derivatives, q, v, torque, strict=True):
            out[0], out[1], out[2] = pin.computeABADerivatives(model, data, *state)
        return derivatives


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
