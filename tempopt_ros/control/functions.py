"""Users' matrices and functions: checked, stacked over states, and differentiated."""

import math
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, finite

Function = Callable[[Array], ArrayLike]  # of one state
Stacked = Callable[[Array], Array]  # of rows of states

ROUNDING = 1e-9  # share of its largest entry by which a matrix may be asymmetric or negative
NUDGE = 1e-5  # of central differences, where rounding and truncation are about equal


def refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)


def shape_of(value: ArrayLike) -> tuple[int, ...]:
    """Like `np.shape`, but it leaves a ragged list for `finite` to refuse."""
    return np.array(value, dtype=object).shape


def square(name: str, value: ArrayLike, size: int) -> Array:
    """A symmetric matrix without negative eigenvalues, from itself, its diagonal or one number."""
    dimensions = min(len(shape_of(value)), 2)
    given = finite(name, value, *(size,) * dimensions)
    matrix = given if given.ndim == 2 else np.eye(size) * given
    rounding = ROUNDING * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > rounding:
        raise refusal(f"{name} must be symmetric")
    if (least := np.linalg.eigvalsh(matrix)[0]) < -rounding:
        raise refusal(f"{name} must not be negative in any direction, but has the eigenvalue {least:.3g}")
    return (matrix + matrix.T) / 2


def stacked(name: str, function: Function, *shape: int) -> Stacked:
    """`function` over rows of states. It refuses a result of another shape or that is not finite."""
    if not callable(function):
        raise refusal(f"{name} must be a function of the state, not {function!r:.80}")

    def over(states: Array) -> Array:
        with np.errstate(all="ignore"):
            results: list[Any] = [copy(function(state)) for state in states.copy()]
        if math.prod(shape) == 1:  # one number may come with or without brackets
            results = [np.reshape(each, shape) if set(shape_of(each)) <= {1} else each for each in results]
        try:
            return finite(name, results, len(states), *shape)
        except PlanningError:
            for state, result in zip(states, results, strict=True):
                _check(name, state, result, shape)
            raise

    return over


def _check(name: str, state: Array, result: ArrayLike, shape: tuple[int, ...]) -> None:
    try:
        finite(f"the result of {name}", result, *shape)
    except PlanningError as error:
        advice = "; define it there, or give a guess that keeps away" * (shape_of(result) == shape)
        raise refusal(f"{error}, at the state {np.array2string(state, precision=4)}{advice}") from None


def differences(function: Stacked, states: Array, nudge: float = NUDGE) -> Array:
    """Central differences, with the state's coordinates along a new last axis."""
    nudges = nudge * np.maximum(np.abs(states), 1.0)
    columns = [
        (function(states + nudges * axis) - function(states - nudges * axis)).T / (2 * nudges @ axis)
        for axis in np.eye(states.shape[1])
    ]
    return np.array(columns).T
