"""Whether a trajectory does what the user asked. It sees the two alone, and nothing that the planner chose.

It has in common with the optimiser the robot's model, the scene's geometry, the trajectory's own curve, and how long
a start beyond the scaled limits has to brake. A constraint is judged by its `usage`, never by the optimiser's rows.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from operator import lt
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.configuration import flips_along, named
from tempopt_ros.constraints.follow import ContourRule
from tempopt_ros.constraints.rule import Rule
from tempopt_ros.constraints.small_steps import allowed_travel
from tempopt_ros.errors import Code
from tempopt_ros.model.goals import JointGoal
from tempopt_ros.model.splicing import section
from tempopt_ros.model.steps import AllOf
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.problem import COINCIDE, Problem, Segment, copy_with, runs_of
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.pose_error import PoseTarget, angles_from
from tempopt_ros.verify.contour import check_contour
from tempopt_ros.verify.corridor import check_corridor
from tempopt_ros.verify.course import check_gripper
from tempopt_ros.verify.limits import RESTING, check_clear, check_rates, check_rest, check_torque
from tempopt_ros.verify.moving import check_moving
from tempopt_ros.verify.peaks import highest
from tempopt_ros.verify.real_arm import check_real_request
from tempopt_ros.verify.start import check_rates_from_start
from tempopt_ros.verify.violation import Check, Violation

POSE_ERROR = 1e-3  # m and rad by which an exact pose may be missed
JOINT_ERROR = 2 * COINCIDE  # by which a joint goal that is met together with its neighbours may be missed
TIME_ERROR = 1e-6
TRAVEL_ERROR = 0.05  # rad past a small step's allowance, which itself depends on how exactly the goal before was met
CONSTRAINT_SPANS = 4  # a length or an angle has kinks where it passes zero, so it needs more samples than a torque
_IN_A_DWELL = np.array([0, 0.3, 1])  # shares of it at which the arm must be at rest


def check_request(trajectory: Trajectory, problem: Problem) -> Violation | None:
    """The first thing that is wrong if the motion begins at the problem's start time. The quick checks come first."""
    if (trajectory.start_time, trajectory.lead) != (problem.sending_time, problem.lead):
        trajectory = copy_with(trajectory, start_time=problem.sending_time, lead=problem.lead)
    violation = next(filter(None, _checks(trajectory, problem)), None)
    if violation and violation.time and trajectory.via_times:
        return violation._replace(step=problem.segments[bisect_left(trajectory.via_times, violation.time)].name)
    return violation


def _checks(trajectory: Trajectory, problem: Problem) -> Iterator[Violation | None]:
    yield _check_ends(trajectory, problem)
    # Segment i runs from times[i] to times[i + 1]. A dwell counts with what follows it, and the last with the last.
    times = [0.0, *trajectory.via_times, trajectory.duration]
    arrivals = [*times[:-1], trajectory.duration - problem.segments[-1].goal.dwell]
    postures = trajectory.at(arrivals).position
    segments = problem.through(postures, arrivals[1:])  # what is gripped, and where, follows from the trajectory alone

    for limits, first, end in runs_of([segment.limits] for segment in segments):
        begin = times[first]
        overspeed = None if begin else problem.overspeed(limits)
        if overspeed:  # the full limits hold until the knot at which the braking ends
            begin = trajectory.times[np.abs(trajectory.times - overspeed.durations.sum()).argmin()]
            yield check_rates_from_start(trajectory, problem.robot.limits, begin)
        yield check_rates(trajectory, limits, begin, times[end])
    yield from _check_times(trajectory, segments, problem, arrivals[1:])
    yield from _check_goals(problem, segments, postures)
    yield from check_moving(trajectory, segments, times)
    for arm, first, end in runs_of([segment.arm] for segment in segments):
        yield check_torque(trajectory, arm.robot.limits, arm.dynamics(), times[first], times[end])
    for rule, first, end in runs_of(map(_rules_in_root_frame, segments, postures)):
        yield _check_rule(trajectory, rule, times[first], times[end])
    for segment, begin, finish in zip(segments, times, times[1:], strict=False):
        if segment.corridor is not None:
            yield check_corridor(_part(trajectory, begin, finish), segment.corridor)
    for segment, origin, begin, finish in zip(segments, postures, times, times[1:], strict=False):
        if segment.acts_at_rest:
            yield _check_still(trajectory, segment, begin, finish)
        if segment.action and not segment.is_marker:
            yield check_gripper(segment.cell, origin, begin)
    for world, first, end in runs_of([segment.world] for segment in segments):
        yield check_clear(trajectory, world, times[first], times[end])
    if problem.settings.tracking:
        yield from check_real_request(trajectory, problem.settings.tracking, segments, times)


def _rules_in_root_frame(segment: Segment, origin: Array) -> list[Rule]:
    own = (rule for rule in segment.own_rules(origin) if segment.velocity is None or not rule.fixes_path)
    return [*segment.rules, *own]


def _part(trajectory: Trajectory, begin: float, end: float) -> Trajectory:
    return trajectory if (begin, end) == (0, trajectory.duration) else section(trajectory, begin, end)


def _missed(message: str) -> Violation:
    return Violation(Check.REQUEST, message, Code.NO_SOLUTION)


def _check_ends(trajectory: Trajectory, problem: Problem) -> Violation | None:
    """For so few numbers, lists are quicker than arrays. NaN is neither less than nor equal to anything."""
    times = trajectory.times.tolist()
    if times[0] != 0 or not all(map(lt, times, times[1:])) or not math.isfinite(times[-1]):
        return _missed("the times do not rise")
    first_knot = trajectory.positions[0], trajectory.velocities[0], trajectory.accelerations[0]
    if [part.tolist() for part in first_knot] != [part.tolist() for part in problem.start]:
        return _missed("the trajectory does not begin at the start")
    if any(map(lt, trajectory.via_times[1:], trajectory.via_times)):
        return _missed("the via points are not met in their order")
    return check_rest(trajectory)


def _check_times(
    trajectory: Trajectory, segments: Sequence[Segment], problem: Problem, arrivals: Sequence[float]
) -> Iterator[Violation]:
    for segment, arrival, (earliest, latest) in zip(segments, arrivals, problem.windows, strict=True):
        if not earliest - TIME_ERROR <= arrival <= latest + TIME_ERROR:
            due = f"{earliest:g} s" if earliest == latest else f"{earliest:g} to {latest:g} s"
            yield _missed(f"{segment.name} is reached at {arrival:.4f} s, not at {due}")
        if (segment.goal.stop or segment.goal.dwell) and not segment.is_passed:
            velocities = trajectory.at(arrival + segment.goal.dwell * _IN_A_DWELL).velocity
            if np.abs(velocities).max() > RESTING or arrival + segment.goal.dwell > trajectory.duration + TIME_ERROR:
                yield _missed(f"the motion does not rest at {segment.name}")


def _check_still(trajectory: Trajectory, segment: Segment, begin: float, end: float) -> Violation | None:
    """An action begins as soon as the step before it is over, so the arm must rest from then on."""
    knots = trajectory.times[(begin < trajectory.times) & (trajectory.times < end)]
    velocities = trajectory.at([begin, *knots, (begin + end) / 2, end]).velocity
    return _missed(f"the motion does not rest at {segment.name}") if np.abs(velocities).max() > RESTING else None


def _check_goals(problem: Problem, segments: Sequence[Segment], postures: Array) -> Iterator[Violation]:
    """`postures` are the start, and then those at which the goals are met."""
    robot, configuration = problem.robot, problem.settings.configuration
    flips = flips_along(robot, postures) if configuration == "keep" else None
    for i, segment in enumerate(segments):
        if (target := segment.target) is None:
            if not (segment.brakes or _meets_joints(segment, cast(JointGoal, segment.goal), *postures[i : i + 2])):
                yield _missed(f"the motion misses {segment.name}")
            continue
        kinematics = robot.kinematics if segment.link is None else segment.robot.kinematics
        before, reached = tip_motion(kinematics, postures[i : i + 2])[0]
        if not _meets_pose(reached, target):
            yield _missed(f"the motion misses {segment.name}")
        if isinstance(segment.goal, AllOf) and not _meets_all(segment, postures[i + 1]):
            yield _missed(f"the motion misses {segment.name}")
        if flips is not None and (flipped := flips[i] & segment.keeps_sides).any():
            message = f"the arm flips its {named(flipped)} for {segment.name}"
            yield Violation(Check.CONFIGURATION, message, Code.NO_SOLUTION)
        may_go_far = configuration == "any" or segment.is_roundabout
        if not may_go_far and _goes_too_far(segment, before, *postures[i : i + 2]):
            message = f"the small step to {segment.name} is a large motion"
            yield Violation(Check.CONFIGURATION, message, Code.NO_SOLUTION)


def _goes_too_far(segment: Segment, tip: Array, origin: Array, posture: Array) -> bool:
    """Whether a small step, from that frame of the tip, is a large motion."""
    if isinstance(segment.goal, AllOf):
        return bool((np.abs(posture - origin) > segment.allowed_travels(origin, slack=0.0) + TRAVEL_ERROR).any())
    allowed = allowed_travel(tip, cast(PoseTarget, segment.target), slack=0.0) + TRAVEL_ERROR
    return allowed < np.inf and np.abs(posture - origin).max() > allowed


def _meets_all(segment: Segment, posture: Array) -> bool:
    meets_poses = all(_meets_pose(robot.pose(posture)[:3], target) for robot, target in segment.poses)
    return meets_poses and _meets_joints(segment, JointGoal(segment.given), posture, posture)


def _meets_joints(segment: Segment, goal: JointGoal, before: Array, posture: Array) -> bool:
    """Joints that the goal does not name stay where they were, or as near to that as their ranges allow."""
    robot, wanted = segment.cell.robot, goal.positions
    if isinstance(wanted, Mapping):
        kept = before.clip(segment.limits.lower, segment.limits.upper)
        wanted = [wanted.get(name, position) for name, position in zip(robot.joint_names, kept, strict=True)]
    joints = zip((posture - np.asarray(wanted)).tolist(), robot.limits.continuous.tolist(), strict=True)
    misses = (math.remainder(miss, math.tau) if is_continuous else miss for miss, is_continuous in joints)
    return all(abs(miss) <= JOINT_ERROR for miss in misses)


def _meets_pose(tip: Array, target: PoseTarget) -> bool:
    distance = np.hypot.reduce(tip[:, 3] - target.position)
    angle = angles_from(target.rotation, tip[:, :3], target.mode)
    return bool(
        distance <= max(target.position_tolerance, POSE_ERROR)
        and angle <= max(target.orientation_tolerance, POSE_ERROR)
    )


def _check_rule(trajectory: Trajectory, rule: Rule, begin: float, end: float) -> Violation | None:
    if isinstance(rule, ContourRule):
        return check_contour(trajectory, rule, begin, end)
    if not rule.is_checked:
        return None
    ratio, time, _ = highest(trajectory, rule.usage, CONSTRAINT_SPANS, begin, end, rule.resolution)
    if ratio <= 1:
        return None
    message = rule.describe(f"at {time:.3f} s the motion", trajectory.at([time]))
    code = Code.NO_SOLUTION if rule.fixes_path else Code.LIMIT_EXCEEDED
    return Violation(Check.CONSTRAINT, message, code, ratio, time)
