"""What any trajectory must keep: its form, the joints' limits, the motors' torque, and no contact."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import World
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.splicing import section
from tempopt_ros.model.trajectory import Action, State, Touch, Trajectory
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.limits import EFFORT_REMEDY, Limits, check_range
from tempopt_ros.robot.robot import Robot
from tempopt_ros.robot.start_limits import most_outside
from tempopt_ros.verify.peaks import first_excess, highest
from tempopt_ros.verify.traffic import check_traffic
from tempopt_ros.verify.violation import Check, Violation

MAX_POINTS = 1_000_000
RATE_ALLOWANCE = 1 + 2e-4  # the factor by which a rate may pass its limit: the rounding of times to nanoseconds
POSITION_ALLOWANCE = 1e-7
UNIT_ERROR = 1e-3  # in the length of a quaternion that was written with few decimals
SAME_POSTURE = 1e-6  # rad or m
RESTING = 1e-6  # rad/s
_ORDERS = "position", "velocity", "acceleration", "jerk"
_SIDES = np.array([[-RATE_ALLOWANCE], [RATE_ALLOWANCE]])


def well_formed(trajectory: Trajectory, robot: Robot) -> Trajectory:
    """A trajectory from outside as the controller will read it, refused unless the other checks can judge it.

    It has a via time for every goal that it knows of.
    """
    names = robot.joint_names
    if not isinstance(trajectory, Trajectory) or tuple(trajectory.joint_names) != names:
        raise PlanningError(Code.INVALID_REQUEST, f"a Trajectory of the joints {', '.join(names)} is needed")
    times = np.round(finite("the times", trajectory.times, -1), 9)
    if not 2 <= len(times) <= MAX_POINTS or times[0] != 0 or not (times[1:] > times[:-1]).all():
        raise PlanningError(Code.INVALID_REQUEST, f"times must rise strictly from 0, over 2 to {MAX_POINTS} points")
    fields = ("positions", "velocities", "accelerations")
    q, v, a = (finite(f"the {name}", getattr(trajectory, name), len(times), len(names)) for name in fields)
    check_range(names, robot.limits, q[0], "the trajectory's start", Code.LIMIT_EXCEEDED, most_outside(robot.limits))
    _check_actions(trajectory, times[-1])
    goal_times = [*trajectory.via_times, *(visit[0] for visit in trajectory.visits)]
    via_times = tuple(sorted({*finite("the times of the goals", goal_times, -1).tolist()})) if goal_times else ()
    actions, touches = tuple(trajectory.actions), tuple(trajectory.touches)
    clock: dict[str, Any] = {key: float(finite(key, getattr(trajectory, key))) for key in ("start_time", "lead")}
    clock["tied_to_time"] = bool(trajectory.tied_to_time)
    return Trajectory(names, times, q, v, a, via_times, actions=actions, touches=touches, **clock)


def leading_up_to(trajectory: Trajectory, past: Trajectory, robot: Robot) -> Trajectory:
    """`past`, well formed, and refused unless it ends where the trajectory begins."""
    past = well_formed(past, robot)
    if np.abs(past.positions[-1] - trajectory.positions[0]).max() > SAME_POSTURE:
        raise PlanningError(Code.INVALID_REQUEST, "the trajectory does not begin where the one before it ends")
    return past


def _check_actions(trajectory: Trajectory, duration: float) -> None:
    actions, touches = trajectory.actions, trajectory.touches
    if not (actions or touches):
        return
    has_form = all(isinstance(action, Action) and action.kind in ("grip", "release", "event") for action in actions)
    if not (has_form and all(isinstance(touch, Touch) for touch in touches)):
        raise PlanningError(Code.INVALID_REQUEST, "a trajectory's actions are grips, releases and events")
    times = finite("the times of the actions", [0.0, *(action.time for action in actions), duration], -1)
    spans = finite("the times of the touches", [time for touch in touches for time in touch[:2]], -1)
    if (np.diff(times) < 0).any() or (spans < 0).any():
        raise PlanningError(Code.INVALID_REQUEST, "actions and touches must lie within the trajectory, in their order")
    for action in (each for each in actions if np.size(each.velocity)):
        finite(f"the velocity of the {action.kind} of {action.name!r:.80}", action.velocity, 3)
    for action in (each for each in actions if np.size(each.pose)):
        pose = finite(f"the pose of the {action.kind} of {action.name!r:.80}", action.pose, 7)
        if abs(np.linalg.norm(pose[3:]) - 1) > UNIT_ERROR:
            raise PlanningError(Code.INVALID_REQUEST, f"the pose of {action.name!r:.80} needs a unit quaternion")


def check_limits(trajectory: Trajectory, limits: Limits, dynamics: Dynamics | None) -> Violation | None:
    """It ends at rest, and keeps every limit."""
    return check_rest(trajectory) or check_rates(trajectory, limits) or check_torque(trajectory, limits, dynamics)


def check_rest(trajectory: Trajectory) -> Violation | None:
    if any(trajectory.velocities[-1].tolist()) or any(trajectory.accelerations[-1].tolist()):
        return Violation(Check.REQUEST, "the trajectory does not end at rest")
    return None


def check_rates(trajectory: Trajectory, limits: Limits, begin: float = 0.0, end: float = np.inf) -> Violation | None:
    """Position, velocity, acceleration and jerk. From time 0, a start outside a range only has to go no further."""
    limits = limits if begin else limits.widened(trajectory.positions[0])
    bounds = np.empty((len(_ORDERS), 2, len(limits.lower)))
    bounds[0, 0] = limits.lower - POSITION_ALLOWANCE
    bounds[0, 1] = limits.upper + POSITION_ALLOWANCE
    bounds[1:] = limits.rates[:, None] * _SIDES
    order, joint, value, time = first_excess(trajectory, bounds, begin, end)
    if order < 0:
        return None
    limit = bounds[order, int(value > bounds[order, 1, joint]), joint] / (RATE_ALLOWANCE if order else 1)
    found = f"the {_ORDERS[order]} of {trajectory.joint_names[joint]} is {value:.5g} at {time:.3f} s"
    past = f"past its limit of {limits.quoted(_ORDERS[order], joint, limit)}"
    return Violation(Check.JOINT_LIMITS, f"{found}, {past}", time=time)


def check_torque(
    trajectory: Trajectory, limits: Limits, dynamics: Dynamics | None, begin: float = 0.0, end: float = np.inf
) -> Violation | None:
    if dynamics is None:
        return None

    def usage(states: State) -> np.ndarray:
        """Without damping and with it, as it may be overstated and must not be relied on to brake."""
        torques = dynamics.torques(*states)
        ratios = torques / limits.usable_torque
        if not limits.is_damped:
            return ratios
        return np.concatenate([ratios, (torques + limits.damping * states.velocity) / limits.usable_torque], axis=1)

    ratio, time, column = highest(trajectory, usage, 1, begin, end)
    if ratio <= 1:
        return None
    joint = column % len(limits.torque)
    torque = ratio * limits.usable_torque[joint] + limits.friction[joint]
    found = f"the torque of {trajectory.joint_names[joint]} is {torque:.4g} at {time:.3f} s"
    past = f"past its limit of {limits.quoted('torque', joint, limits.torque[joint])}"
    return Violation(Check.TORQUE, f"{found}, {past}; {EFFORT_REMEDY}", ratio=ratio, time=time)


def via_postures(trajectory: Trajectory, begin: float = 0.0, end: float = np.inf) -> Array:
    return trajectory.at(np.array([time for time in trajectory.via_times if begin < time < end])).position


def check_clear(
    trajectory: Trajectory, world: World, begin: float = 0.0, end: float = np.inf, goals: Sequence[Array] = ()
) -> Violation | None:
    """The padding gives way near both ends, the via points between them, and any further `goals`."""
    end = min(end, trajectory.duration)
    if begin == end:
        contact = world.contact(trajectory.at(begin).position)
    else:
        part = trajectory if end - begin == trajectory.duration else section(trajectory, begin, end)
        contact = world.first_contact(part, [*via_postures(trajectory, begin, end), *goals] if world.padding else ())
    if contact:
        message = f"{contact.words} at {begin + contact.time:.3f} s{world.remark(contact)}"
        return Violation(Check.CONTACT, message, Code.COLLISION, time=begin + contact.time, involved=contact[:2])
    return check_traffic(trajectory, world, begin, end)
