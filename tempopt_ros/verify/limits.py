"""What any trajectory must keep: its form, the joints' limits, the motors' torque, and no contact."""

import numpy as np

from tempopt_ros.collision.world import World
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.trajectory import State, Trajectory
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.limits import START_RANGE_TOLERANCE, Limits, check_range
from tempopt_ros.robot.robot import Robot
from tempopt_ros.verify.peaks import first_excess, highest
from tempopt_ros.verify.violation import Check, Violation

MAX_POINTS = 1_000_000
RATE_ALLOWANCE = 1 + 2e-4  # the factor by which a rate may pass its limit: the rounding of times to nanoseconds
POSITION_ALLOWANCE = 1e-7
_ORDERS = "position", "velocity", "acceleration", "jerk"
_SIDES = np.array([[-RATE_ALLOWANCE], [RATE_ALLOWANCE]])


def well_formed(trajectory: Trajectory, robot: Robot) -> Trajectory:
    """A trajectory from outside as the controller will read it, refused unless the other checks can judge it."""
    names = robot.joint_names
    if not isinstance(trajectory, Trajectory) or tuple(trajectory.joint_names) != names:
        raise PlanningError(Code.INVALID_REQUEST, f"a Trajectory of the joints {', '.join(names)} is needed")
    times = np.round(finite("the times", trajectory.times, -1), 9)
    if not 2 <= len(times) <= MAX_POINTS or times[0] != 0 or not (times[1:] > times[:-1]).all():
        raise PlanningError(Code.INVALID_REQUEST, f"times must rise strictly from 0, over 2 to {MAX_POINTS} points")
    fields = ("positions", "velocities", "accelerations")
    q, v, a = (finite(f"the {name}", getattr(trajectory, name), len(times), len(names)) for name in fields)
    check_range(names, robot.limits, q[0], "the trajectory's start", Code.LIMIT_EXCEEDED, START_RANGE_TOLERANCE)
    return Trajectory(names, times, q, v, a)


def check_limits(trajectory: Trajectory, limits: Limits, dynamics: Dynamics | None) -> Violation | None:
    """It ends at rest, and keeps every limit."""
    return check_rest(trajectory) or check_rates(trajectory, limits) or check_torque(trajectory, limits, dynamics)


def check_rest(trajectory: Trajectory) -> Violation | None:
    if trajectory.velocities[-1].any() or trajectory.accelerations[-1].any():
        return Violation(Check.REQUEST, "the trajectory does not end at rest")
    return None


def check_rates(trajectory: Trajectory, limits: Limits, begin: float = 0.0, end: float = np.inf) -> Violation | None:
    """Position, velocity, acceleration and jerk. A start outside a joint's range only has to go no further."""
    start = trajectory.positions[0]
    bounds = np.empty((len(_ORDERS), 2, len(start)))
    bounds[0, 0] = np.minimum(limits.lower, start) - POSITION_ALLOWANCE
    bounds[0, 1] = np.maximum(limits.upper, start) + POSITION_ALLOWANCE
    bounds[1:] = limits.rates[:, None] * _SIDES
    order, joint, value, time = first_excess(trajectory, bounds, begin, end)
    if order < 0:
        return None
    limit = bounds[order, int(value > bounds[order, 1, joint]), joint] / (RATE_ALLOWANCE if order else 1)
    found = f"the {_ORDERS[order]} of {trajectory.joint_names[joint]} is {value:.5g} at {time:.3f} s"
    return Violation(Check.JOINT_LIMITS, f"{found}, past its limit of {limit:.5g}")


def check_torque(
    trajectory: Trajectory, limits: Limits, dynamics: Dynamics | None, begin: float = 0.0, end: float = np.inf
) -> Violation | None:
    if dynamics is None:
        return None

    def usage(states: State) -> np.ndarray:
        return dynamics.torques(*states) / limits.torque

    ratio, time, joint = highest(trajectory, usage, 1, begin, end)
    if ratio <= 1:
        return None
    limit = limits.torque[joint]
    found = f"the torque of {trajectory.joint_names[joint]} is {ratio * limit:.4g} at {time:.3f} s"
    return Violation(Check.TORQUE, f"{found}, past its limit of {limit:.4g}", ratio=ratio)


def check_clear(trajectory: Trajectory, world: World, start_time: float = 0.0) -> Violation | None:
    if contact := world.first_contact(trajectory):
        message = f"{contact.link} touches {contact.other} at {start_time + contact.time:.3f} s{world.remark(contact)}"
        return Violation(Check.CONTACT, message, Code.COLLISION)
    return None
