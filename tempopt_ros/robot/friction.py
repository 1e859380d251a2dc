"""What a joint's drive loses and has to spin up: damping, Coulomb friction and the inertia of its rotor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.limits import LARGEST, Bound, Limits
from tempopt_ros.robot.urdf import Joint

# Each quantity, with the power of its multiplier by which a mimic joint's value counts at its leader.
POWERS = {"damping": 2, "friction": 1, "rotor_inertia": 2}
CRAWL = 0.05  # share of the velocity limit; a URDF's values that would hold a joint below it are a simulator's tuning
_REMEDY = "set damping and friction in a limit file"


def with_friction(
    limits: Limits, chain: Sequence[Joint], followers: Sequence[Joint], from_files: Sequence[Bound]
) -> tuple[Limits, list[str]]:
    """The limits with each joint's losses, and what the user should be told. Files overrule the URDF."""
    columns = {joint.name: column for column, joint in enumerate(chain)}
    stated, in_urdf = np.zeros((2, len(POWERS), len(chain)))
    for joint in (*chain, *followers):
        leader, multiplier, _ = joint.tie
        for row, (kind, power) in enumerate(POWERS.items()):
            values = [bound.value for bound in from_files if (bound.joint, bound.kind) == (joint.name, kind)]
            value = max(values, default=np.clip(joint.limits.get(kind, 0.0), 0.0, LARGEST))
            (stated if values else in_urdf)[row, columns[leader]] += value * abs(multiplier) ** power

    def losses(values: Array, velocity: Array) -> Array:
        damping, friction, _ = values
        return damping * velocity + friction

    absurd = in_urdf.any(axis=0) & (losses(stated + in_urdf, CRAWL * limits.velocity) >= limits.torque)
    used = stated + in_urdf * ~absurd
    limits = replace(limits, **dict(zip(POWERS, used, strict=True)))
    for j in np.flatnonzero(limits.usable_torque <= 0).tolist():
        reason = f"its friction of {limits.friction[j]:g} takes all of its effort limit of {limits.torque[j]:g}"
        raise PlanningError(Code.INVALID_FILE, f"{chain[j].name} cannot move: {reason}")
    slowed = ~absurd & in_urdf.any(axis=0) & (losses(used, limits.velocity) > limits.torque)
    return limits, list(_notes(np.array(list(columns)), absurd, slowed))


def friction_remark(limits: Limits, joint: int) -> str:
    """What a refusal adds to a joint's effort limit."""
    return f", of which friction takes {limits.friction[joint]:.4g}" if limits.friction[joint] else ""


def _notes(names: np.ndarray, absurd: np.ndarray, slowed: np.ndarray) -> Iterator[str]:
    if absurd.any():
        yield f"the URDF's <dynamics> would hardly let {', '.join(names[absurd])} move, and is ignored; {_REMEDY}"
    if slowed.any():
        yield f"the URDF's <dynamics> keeps {', '.join(names[slowed])} below full speed; if it is wrong, {_REMEDY}"
