"""Refusals, and the checks that turn bad input into them."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array

_BATCH = 4096  # items of a list that are converted at a time, as NumPy holds the GIL meanwhile
_TEXT = (str, bytes, bytearray)


class Code(StrEnum):
    """Why a request was refused. ROS messages carry the same words."""

    INVALID_REQUEST = "invalid_request"
    INVALID_FILE = "invalid_file"
    UNKNOWN_FRAME = "unknown_frame"
    INVALID_START = "invalid_start"
    INVALID_GOAL = "invalid_goal"
    UNREACHABLE = "unreachable"
    START_IN_COLLISION = "start_in_collision"
    GOAL_IN_COLLISION = "goal_in_collision"
    COLLISION = "collision"
    LIMIT_EXCEEDED = "limit_exceeded"
    TOO_LITTLE_TIME = "too_little_time"
    NO_SOLUTION = "no_solution"
    TIMEOUT = "timeout"
    NOT_READY = "not_ready"
    STALE_STATE = "stale_state"
    ARM_MOVING = "arm_moving"
    NO_CONTROLLER = "no_controller"
    NOT_FOLLOWING = "not_following"
    CONTROLLER_FAILED = "controller_failed"
    PREEMPTED = "preempted"
    STOPPED = "stopped"
    INTERNAL_ERROR = "internal_error"


class PlanningError(Exception):
    """A refusal: `code` gives its kind and the message its cause.

    `involved` names what touches and then what it touches, or the object that is not where a step needs it.
    """

    def __init__(self, code: Code, message: str, involved: Iterable[str] = ()) -> None:
        super().__init__(code, message)
        self.code, self.message, self.involved = code, message, tuple(involved)

    def __str__(self) -> str:
        return self.message


def finite(name: str, value: ArrayLike, *shape: int, code: Code = Code.INVALID_REQUEST) -> Array:
    """A copy of `value` as finite floats of the given shape, in which -1 stands for any length. Text is refused."""
    try:
        array = _floats(value)
    except (TypeError, ValueError, OverflowError):
        raise PlanningError(code, f"{name} must be {_spell(shape)}, not {value!r:.80}") from None
    if array.shape != shape and not _fits(array.shape, shape):
        raise PlanningError(code, f"{name} must be {_spell(shape)}, not {_spell(array.shape)}")
    if np.count_nonzero(np.isfinite(array)) < array.size:
        raise PlanningError(code, f"{name} must be finite, not {array[~np.isfinite(array)][0]}")
    return array


def unit_quaternion(name: str, value: ArrayLike, code: Code = Code.INVALID_REQUEST) -> Array:
    """`value` as a normalised (x, y, z, w) quaternion."""
    quaternion = finite(name, value, 4, code=code)
    if np.abs(quaternion).max() < 1e-6:
        raise PlanningError(code, f"{name} is a zero quaternion; no rotation is (0, 0, 0, 1)")
    quaternion /= np.abs(quaternion).max()  # so that its square cannot overflow
    return quaternion / np.sqrt(quaternion @ quaternion)


def unknown(kind: str, name: object, known: Iterable[str], code: Code = Code.INVALID_REQUEST) -> PlanningError:
    """The refusal of a name that does not exist, with the nearest one that does."""
    names = list(known)
    if nearest := get_close_matches(str(name)[:200], names, n=1):
        hint = f"did you mean '{nearest[0]}'?"
    else:
        hint = f"known: {', '.join(names[:20]) or 'none'}{', ...' * (len(names) > 20)}"
    return PlanningError(code, f"unknown {kind} {name!r:.80}; {hint}")


def _fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    return len(shape) == len(wanted) and all(want in (-1, got) for want, got in zip(wanted, shape, strict=True))


def _floats(value: ArrayLike) -> Array:
    if isinstance(value, (list, tuple)) and len(value) > _BATCH:
        return np.concatenate([_floats(value[start : start + _BATCH]) for start in range(0, len(value), _BATCH)])
    array = np.array(value, order="C")
    kind = array.dtype.kind
    numeric = kind in "fiub" or (kind == "O" and not any(isinstance(item, _TEXT) for item in array.flat))
    if not numeric or isinstance(value, _TEXT):
        raise TypeError
    return array.astype(float, copy=False)


def _spell(shape: tuple[int, ...]) -> str:
    return f"{' x '.join('n' if size < 0 else str(size) for size in shape)} numbers" if shape else "a number"
