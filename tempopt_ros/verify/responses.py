"""How far the real joints are behind their command, for many values of what is known only roughly.

Each function returns the errors and their two derivatives, (runs, times, 3, joints). The `times` include every knot.
"""

import math
from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel, nested
from tempopt_ros.linear_systems import solve_in_place
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.dynamics import Dynamics

NO_LAG = 1e-6  # s; a shorter lag is none, as its rates would be all rounding
_LONG_STEP = 0.02  # s; in a longer one the trapezoidal rule would let a swing ring for ever
_SERIES_BELOW, _SERIES_TERMS = 4.0, 30  # lags in a step up to which a series is summed, as a difference would cancel


def lag_errors(trajectory: Trajectory, times: Array, lags: Array, speeds: Array) -> Array:
    """The exact ones of first-order lags, (runs, joints). Before its start, the command had steady `speeds`."""
    steps = trajectory.times.searchsorted((times[:-1] + times[1:]) / 2) - 1
    return _lag_errors(trajectory.times, trajectory.control_offsets, times, steps, lags, speeds)


@inner
def _rates_at(points: Array, length: float, share: float, rates: Array) -> None:
    """The first to the fifth derivative of one joint's quintic. `rates` has six entries, the last for working in."""
    for i in range(6):
        rates[i] = points[i]
    for order in range(1, 6):  # forward differences make the derivatives at the start
        for i in range(5, order - 1, -1):
            rates[i] = (rates[i] - rates[i - 1]) * (6 - order) / length
    for order in range(1, 6):
        total = 0.0
        for i in range(5, order - 1, -1):
            total = rates[i] + total * share * length / (i - order + 1)
        rates[order - 1] = total


@nested
def _memories(span: float, lag: float, out: Array) -> None:
    """Entry k is the integral of (-s)^k / k! exp(-s / lag) over the span, and the last is exp(-span / lag)."""
    x = span / lag
    term = out[5] = math.exp(-x)
    for k in range(5):
        out[k], term = term, term * x / (k + 1)  # Poisson's probabilities, whose tails are the integrals
    tail = 1 - out[0] - out[1] - out[2] - out[3] - out[4]
    if x < _SERIES_BELOW:
        tail = 0.0
        for k in range(5, _SERIES_TERMS):
            tail, term = tail + term, term * x / (k + 1)
    power = lag**5
    for k in range(4, -1, -1):
        out[k], tail, power = power * tail, tail + out[k], -power / lag


@kernel
def _lag_errors(knots: Array, points: Array, times: Array, steps: Indices, lags: Array, speeds: Array) -> Array:
    """The error e obeys de/dt = v - e / lag, and v is a quartic in each step."""
    runs, joints = lags.shape
    errors, rates, memories = np.zeros((runs, len(times), 3, joints)), np.empty(6), np.empty((runs, 6))
    for j in range(joints):
        span = 0.0
        for at in range(len(times) if lags[0, j] > NO_LAG else 0):
            step = steps[max(at - 1, 0)]
            if step < len(points):
                length = knots[step + 1] - knots[step]
                _rates_at(points[step, :, j], length, (times[at] - knots[step]) / length, rates)
            else:
                for k in range(5):
                    rates[k] = 0.0
            if at and abs(times[at] - times[at - 1] - span) > 1e-9 * span:
                span = times[at] - times[at - 1]
                for run in range(runs):
                    _memories(span, lags[run, j], memories[run])
            for run in range(runs):
                lag = lags[run, j]
                error = lag * speeds[j]
                if at:
                    error = errors[run, at - 1, 0, j] * memories[run, 5]
                    for k in range(5):
                        error += rates[k] * memories[run, k]
                errors[run, at, 0, j] = error
                errors[run, at, 1, j] = rates[0] - error / lag
                errors[run, at, 2, j] = rates[1] - (rates[0] - error / lag) / lag
    return errors


def gain_errors(
    times: Array, references: Array, arms: Sequence[tuple[Dynamics, slice]], stiffness: Array, damping: Array
) -> Array:
    """Those of joints that are pulled to their references, (count, times, 3, joints), by springs and dampers.

    The gains are (runs, joints). The first runs follow one reference each, and the others the first, about whose
    response the dynamics are linearised. `arms` has the weightless dynamics for each slice of the times.
    """
    rough = _gain_errors(times, *_linearised(references[:1], arms), stiffness[:1], damping[:1])[0]
    inertias, drags, springs, torques = _linearised(references - rough, arms)
    torques += (springs @ rough[:, 0, :, None] + drags @ rough[:, 1, :, None] + inertias @ rough[:, 2, :, None])[..., 0]
    return _gain_errors(times, inertias, drags, springs, torques, stiffness, damping)


def _linearised(references: Array, arms: Sequence[tuple[Dynamics, slice]]) -> tuple[Array, Array, Array, Array]:
    """The slopes of the torque in acceleration, velocity and position along the first, and the torques of each."""
    count, times, _, joints = references.shape
    torques, models = np.empty((count, times, joints)), np.empty((times, 3, joints, joints))
    for dynamics, own in arms:
        for reference, out in zip(references, torques, strict=True):
            out[own] = dynamics.torques(*reference[own].swapaxes(0, 1))
        models[own] = dynamics.linear_model(references[0, own, 0], references[0, own, 1], torques[0, own])
    inertias = np.linalg.inv(models[:, 2]).astype(float)
    return inertias, -inertias @ models[:, 1], -inertias @ models[:, 0], torques


@kernel
def _gain_errors(
    times: Array, inertias: Array, drags: Array, springs: Array, torques: Array, stiffness: Array, damping: Array
) -> Array:
    """M e'' + (drag + damping) e' + (spring + stiffness) e = torque, by the trapezoidal rule from no error.

    Long steps come only once the swings have died down, and take the backward Euler rule.
    """
    runs, joints = stiffness.shape
    errors, system = np.zeros((runs, len(times), 3, joints)), np.empty((joints, joints + 1))
    for run in range(runs):
        for at in range(len(times)):
            step, now, before = times[at] - times[max(at - 1, 0)], errors[run, at], errors[run, max(at - 1, 0)]
            early = step / 2 if step < _LONG_STEP else 0.0  # the weights of the rates at the step's two ends
            late = step - early
            for j in range(joints):  # all but the share of the new acceleration
                now[1, j] = before[1, j] + early * before[2, j]
                now[0, j] = before[0, j] + early * before[1, j] + late * now[1, j]
            for i in range(joints):
                force = torques[run if run < len(torques) else 0, at, i]
                for j in range(joints):  # these small terms are not symmetric, so they take the last acceleration
                    system[i, j] = inertias[at, i, j]
                    force -= drags[at, i, j] * (now[1, j] + early * before[2, j]) + springs[at, i, j] * now[0, j]
                system[i, i] += late * (damping[run, i] + late * stiffness[run, i])
                system[i, joints] = force - damping[run, i] * now[1, i] - stiffness[run, i] * now[0, i]
            solve_in_place(system, joints, joints + 1)
            for j in range(joints):
                now[2, j] = system[j, joints]
                now[1, j] += late * now[2, j]
                now[0, j] += late * late * now[2, j]
    return errors
