"""How the real joints follow their command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.tracking_ranges import RANGES

EachJoint = float | Sequence[float] | Array  # one number for all joints, or one for each
KNOWN_SPREAD = 0.2  # up to which a lag counts as known


class JointTracking(NamedTuple):
    """A `Tracking` as arrays with an entry for each joint."""

    lag: Array
    stiffness: Array | None
    damping: Array | None
    spread: Array
    noise: Array


@dataclass(frozen=True)
class Tracking:
    """How the real joints follow their command. Each field is one number, or one for each joint.

    Args:
        lag: The time constant in seconds of a first-order lag, as on a position-controlled arm.
        stiffness: The position gain of a torque-controlled arm, in N m/rad (N/m for a sliding joint).
        damping: Its velocity gain, in N m s/rad. It is given together with `stiffness`.
        spread: The share within which these are known.
        noise: The standard deviation of the error that they leave unexplained, in rad (m for a sliding joint).
    """

    lag: EachJoint = 0.0
    stiffness: EachJoint | None = None
    damping: EachJoint | None = None
    spread: EachJoint = 0.25
    noise: EachJoint = 0.0

    def __post_init__(self) -> None:
        if (self.stiffness is None) != (self.damping is None):
            raise PlanningError(Code.INVALID_REQUEST, "tracking needs both stiffness and damping, or neither")
        for name in self._given():
            object.__setattr__(self, name, _checked(name, getattr(self, name)))

    @classmethod
    def fit(cls, times: ArrayLike, commanded: ArrayLike, measured: ArrayLike, joint_names: Sequence[str] = ()) -> Self:
        """Each joint's lag, spread and noise, from positions with a row for each time and a column for each joint.

        Joints that move too little are refused by their `joint_names`, or else by their columns.
        """
        from tempopt_ros.model.recording import identify  # here, so that no kernel's cache depends on it

        lag, spread, noise = identify(times, commanded, measured, joint_names).T
        return cls(lag, spread=spread, noise=noise)

    @property
    def lead(self) -> float:
        """The one lag that stands best for all: their median, in which a joint counts more the better it is known.

        Gains add none, as they leave no error at a steady speed.
        """
        lags, spreads = np.broadcast_arrays(np.atleast_1d(self.lag), self.spread)
        return float(lags[(np.abs(lags[:, None] - lags) @ np.maximum(spreads, KNOWN_SPREAD) ** -2.0).argmin()])

    def per_joint(self, joint_names: Sequence[str]) -> JointTracking:
        """Its numbers for these joints. A list of another length is refused."""
        arrays = {name: for_joints(f"tracking's {name}", getattr(self, name), joint_names) for name in self._given()}
        return JointTracking(
            arrays["lag"], arrays.get("stiffness"), arrays.get("damping"), arrays["spread"], arrays["noise"]
        )

    def _given(self) -> list[str]:
        return ["lag", "spread", "noise"] if self.stiffness is None else list(RANGES)


def _checked(name: str, value: EachJoint) -> float | tuple[float, ...]:
    """A field as a float or a tuple, so that trackings compare, hash and print plainly."""
    listed = isinstance(value, (list, tuple)) or bool(getattr(value, "ndim", 0))
    numbers = finite(f"tracking's {name}", value, *[-1] * listed)
    unit, lowest, highest = RANGES[name]
    is_flag = np.asarray(value).dtype == bool
    if is_flag or not numbers.size or numbers.min() < lowest or numbers.max() > highest:
        span = f"from {lowest:g} to {highest:g} {unit}".strip() + ", as one number or one for each joint"
        raise PlanningError(Code.INVALID_REQUEST, f"tracking's {name} must be {span}, not {value!r:.80}")
    return tuple(numbers.tolist()) if listed else float(numbers)


def for_joints(name: str, value: float | tuple[float, ...], joint_names: Sequence[str]) -> Array:
    if isinstance(value, tuple) and len(value) != len(joint_names):
        wanted = f"one for each of the {len(joint_names)} joints ({', '.join(joint_names)})"
        raise PlanningError(Code.INVALID_REQUEST, f"{name} has {len(value)} numbers; give one, or {wanted}")
    return np.full(len(joint_names), value)
