"""A small step of the tool must be a small motion of the arm."""

from dataclasses import replace

import numpy as np

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.planning.inverse_kinematics import postures
from tempopt_ros.planning.lines import error_from
from tempopt_ros.robot.limits import Limits, unit
from tempopt_ros.robot.pose_error import Target
from tempopt_ros.robot.robot import Robot

SMALL_STEP = np.array([0.051, 0.201])  # m and rad: 5 cm and 0.2 rad, and the error with which a pose may be met
# How far a joint may move for the least and the greatest small step. A stretched elbow needs 0.7 rad for 5 cm.
LEAST_TRAVEL, MOST_TRAVEL = 0.4, 1.0


def allowed_travel(robot: Robot, posture: Array, target: Target) -> float:
    """How far any joint may move from a posture to reach the target. It is infinite unless the step is small."""
    with np.errstate(over="ignore"):
        size = (np.linalg.norm(error_from(target, robot, posture).reshape(2, 3), axis=1) / SMALL_STEP).max()
    return LEAST_TRAVEL + size * (MOST_TRAVEL - LEAST_TRAVEL) if size <= 1 else np.inf


def narrowed(limits: Limits, posture: Array, travel: float) -> Limits:
    """The limits, with each range cut down to within `travel` of a posture."""
    lower, upper = np.maximum(limits.lower, posture - travel), np.minimum(limits.upper, posture + travel)
    return replace(limits, lower=lower, upper=upper)


def joint_in_the_way(
    robot: Robot, limits: Limits, posture: Array, target: Target, travel: float, name: str
) -> PlanningError | None:
    """The refusal of a small step that no nearby posture meets, or None if no posture at all meets it."""
    unlimited = replace(limits, lower=posture - travel, upper=posture + travel)
    if len(nearby := postures(robot, target, posture, unlimited)):
        excess = np.maximum(limits.lower - nearby[0], nearby[0] - limits.upper)
        if excess[j := excess.argmax()] > 0:
            limit = np.clip(nearby[0, j], limits.lower[j], limits.upper[j])
            return _refusal(name, f"{robot.joint_names[j]} would pass its limit of {limit:g}")
    distant = postures(robot, target, posture, limits, 32, 1)
    return large_motion(robot, np.abs(distant[0] - posture), name) if len(distant) else None


def large_motion(robot: Robot, travels: Array, name: str) -> PlanningError:
    j = int(travels.argmax())
    far = f"{travels[j]:.3g} {unit('position', robot.kinematics.sliding[j])}"
    return _refusal(name, f"{robot.joint_names[j]} would have to move by {far}, as it does near a singularity")


def _refusal(name: str, cause: str) -> PlanningError:
    advice = "configuration 'any' allows a large motion"
    return PlanningError(Code.UNREACHABLE, f"{name} is a small step, but {cause}; {advice}")
