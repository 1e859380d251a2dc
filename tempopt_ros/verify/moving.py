"""Whether goals that move are met at their velocity and followed, and whether paths in their frames are kept."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.follow import ContourRule
from tempopt_ros.constraints.moving_frame import Anchor, Misses, on_rail, with_clock
from tempopt_ros.constraints.moving_path import bound_on_rail
from tempopt_ros.constraints.rule import Rule
from tempopt_ros.errors import Code
from tempopt_ros.model.splicing import section
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Action, State, Trajectory
from tempopt_ros.problem import Segment
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.pose_error import POSE, PoseTarget, angles_from
from tempopt_ros.robot.robot import Robot
from tempopt_ros.verify.contour import check_contour
from tempopt_ros.verify.peaks import highest
from tempopt_ros.verify.violation import Check, Violation

FOLLOWING_ERROR, FOLLOWING_ANGLE = 1e-3, 2e-3  # m and rad by which the tool may leave a target that it follows
VELOCITY_ERROR, TURNING_ERROR = 1e-3, 5e-3  # m/s and rad/s by which it may differ from a target that it meets
JOINT_VELOCITY_ERROR = 5e-4  # share of a joint's limit by which it may miss the velocity of its goal
TIME_ERROR = 1e-6
SPANS = 4  # for each step, since a length has a kink where it passes zero


def check_moving(
    trajectory: Trajectory, segments: Sequence[Segment], times: Sequence[float]
) -> Iterator[Violation | None]:
    """Segment i runs from `times[i]` to `times[i + 1]`, and has its target where that is then."""
    for segment, begin, end in zip(segments, times, times[1:], strict=False):
        if segment.joint_velocities is not None:
            misses = np.abs(trajectory.at(end).velocity - segment.joint_velocities)
            if (misses > JOINT_VELOCITY_ERROR * segment.limits.velocity).any():
                yield _missed(f"the motion does not pass {segment.name} at its velocities")
        if segment.velocity is None:
            continue
        if segment.action:
            if segment.goal.stop:
                yield check_carried(trajectory, segment.cell.robot, segment.action._replace(time=end, dwell=0.0))
            continue
        target = cast(PoseTarget, segment.target)
        at_first = target._replace(position=target.position - end * segment.velocity)
        anchor = Anchor(on_rail(segment.robot.kinematics, segment.velocity), at_first)
        if segment.goal.stop:
            yield _check_velocity(trajectory, anchor, end, segment.name)
        if segment.follows:
            if abs(end - begin - segment.follows) > TIME_ERROR + 1e-4 * segment.follows:
                yield _missed(f"{segment.name} is followed for {end - begin:.4f} s, not for {segment.follows:g} s")
            yield _check_following(trajectory, anchor, begin, end, segment.name)
        elif path := segment.fixed_path:
            part = _clocked(trajectory, begin, end)
            yield _check_path(part, bound_on_rail(path, end, segment.robot, segment.velocity, part.positions[0]), begin)


def lead_for(tracking: Tracking | None, *trajectories: Trajectory | None) -> float:
    """The lead that an arm gives to a motion that meets a moving target, whichever that was planned with."""
    meets = any(each.lead or any(any(action.velocity) for action in each.actions) for each in trajectories if each)
    return tracking.lead if tracking and meets else 0.0


def check_carried(trajectory: Trajectory, robot: Robot, action: Action) -> Violation | None:
    """Whether the hand rests in the frame of an action's velocity, from its time to the end of its dwell."""
    hand = robot.with_tip(action.link) if action.link else robot
    posture = trajectory.at(action.time).position
    anchor = Anchor.at(on_rail(hand.kinematics, np.array(action.velocity)), posture, action.time, POSE)
    name, end = f"the object of the {action.kind} {action.name!r:.80}", action.time + action.dwell
    violation = _check_velocity(trajectory, anchor, action.time, name)
    return violation or (_check_following(trajectory, anchor, action.time, end, name) if action.dwell else None)


def _check_velocity(trajectory: Trajectory, anchor: Anchor, time: float, name: str) -> Violation | None:
    ((_, rates, _),), _ = Misses([anchor]).at(np.array([trajectory.at(time)]), np.array([time]))
    speed, turning = np.linalg.norm(rates.reshape(2, 3), axis=1)
    if speed <= VELOCITY_ERROR and turning <= TURNING_ERROR:
        return None
    return _missed(f"the tool's velocity differs from that of {name} by {speed:.3g} m/s and {turning:.3g} rad/s")


def _check_following(trajectory: Trajectory, anchor: Anchor, begin: float, end: float, name: str) -> Violation | None:
    kinematics, target = anchor
    bounds = max(target.position_tolerance, FOLLOWING_ERROR), max(target.orientation_tolerance, FOLLOWING_ANGLE)

    def usage(states: State) -> Array:
        tips, _ = tip_motion(kinematics, states.position)
        distances = np.linalg.norm(tips[:, :, 3] - target.position, axis=1)
        return np.column_stack([distances, angles_from(target.rotation, tips[:, :, :3], target.mode)]) / bounds

    ratio, time, part = highest(_clocked(trajectory, begin, end), usage, SPANS)
    if ratio <= 1:
        return None
    away = f"{ratio * bounds[part]:.3g} {('m', 'rad')[part]}"
    return Violation(
        Check.CONSTRAINT, f"at {begin + time:.3f} s the tool is {away} from {name}", Code.NO_SOLUTION, ratio
    )


def _check_path(part: Trajectory, rule: Rule, begin: float) -> Violation | None:
    """A line, an arc or a contour on the rail, for the part of a motion from `begin`."""
    if isinstance(rule, ContourRule):
        return check_contour(part, rule, 0.0, part.duration)
    ratio, time, _ = highest(part, rule.usage, SPANS)
    if ratio <= 1:
        return None
    message = rule.describe(f"at {begin + time:.3f} s the motion", part.at([time]))
    return Violation(Check.CONSTRAINT, message, Code.NO_SOLUTION, ratio)


def _clocked(trajectory: Trajectory, begin: float, end: float) -> Trajectory:
    """The motion between two times, with the time as a last joint."""
    part = section(trajectory, begin, end)
    states = with_clock(np.stack([part.positions, part.velocities, part.accelerations], axis=1), begin + part.times)
    return Trajectory((*part.joint_names, "time"), part.times, *np.ascontiguousarray(states.swapaxes(0, 1)))


def _missed(message: str) -> Violation:
    return Violation(Check.REQUEST, message, Code.NO_SOLUTION)
