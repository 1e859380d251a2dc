"""The postures that meet one goal, and why there may be none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.world import Contact, World
from tempopt_ros.constraints.pose import error_from
from tempopt_ros.constraints.projection import broken, projected_on_poses, smooth_rules
from tempopt_ros.constraints.rule import Rule, at_rest
from tempopt_ros.constraints.small_steps import POSE_SLACK
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.goals import JointGoal
from tempopt_ros.model.steps import AllOf
from tempopt_ros.model.trajectory import State
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.arm_postures import Combinations, making_way
from tempopt_ros.planning.search.inverse_kinematics import TURN, nearest_miss, postures
from tempopt_ros.problem import COINCIDE, LinkPose
from tempopt_ros.robot.dynamics import LoadedArm
from tempopt_ros.robot.friction import friction_remark
from tempopt_ros.robot.limits import EFFORT_REMEDY, Limits, check_range, unit
from tempopt_ros.robot.pose_error import POSE, POSITION, PoseTarget
from tempopt_ros.robot.robot import Robot

FEW_BATCHES, MANY_BATCHES = 4, 40  # before a pose counts as out of reach, and before one in reach counts as blocked
STILL_BATCHES = 6  # before joints that a goal does not need may have to make way for it
FIRST_TRIES, LATER_TRIES = 16, 32  # starts of inverse kinematics in a batch
LEAST_DISTANCE, LEAST_ANGLE = 1e-4, 4e-4  # m and rad by which a pose may be missed if no posture meets it exactly
SAME_ORIENTATION = 1e-6  # rad
TOLERANCE_SHARE = 0.98  # share of a goal's tolerance, so that the optimiser starts inside it


class ToolBlocked(PlanningError):
    """What is rigid with the tip touches an obstacle, as it would in any posture that gives the tip the same pose."""


def check_start(rules: Sequence[Rule], start: State) -> None:
    state = State(*(part[None] for part in start))
    for rule in rules:
        if rule.is_checked and rule.usage(state).max() > 1:
            is_posture = rule.usage(at_rest(state.position)).max() > 1
            raise PlanningError(Code.INVALID_START if is_posture else Code.LIMIT_EXCEEDED, rule.describe_start(state))


def obstruction(
    world: World, arm: LoadedArm, robot: Robot, posture: Array, name: str, contact_code: Code
) -> PlanningError | None:
    """The refusal of a posture that is in contact, or that the motors cannot hold."""
    if contact := world.contact(posture):
        measured = posture if contact_code == Code.START_IN_COLLISION else None  # too slow for each posture of a search
        remark = world.remark(contact, measured)
        if measured is not None and contact.other not in world.objects and np.allclose(posture, robot.home):
            remark += "; that is the robot's home, and `tempopt check` finds a free one"
        return contact_refusal(
            robot, contact, contact_code, f"at {name}, {contact.link} touches {contact.other}{remark}"
        )
    if (dynamics := arm.dynamics()) is not None:
        limits = arm.robot.limits.usable_torque
        (needed,) = np.abs(dynamics.torques(*at_rest(posture[None])))
        if (needed > limits).any():
            j = int(np.argmax(needed / limits))
            message = f"{arm.robot.joint_names[j]} cannot hold the arm and its payload at {name}"
            has = arm.robot.limits.quoted("torque", j, arm.robot.limits.torque[j])
            needs = f"it needs a torque of {needed[j]:.4g}, and has {has}"
            needs += friction_remark(arm.robot.limits, j)
            return PlanningError(Code.LIMIT_EXCEEDED, f"{message}: {needs}; {EFFORT_REMEDY}")
    return None


def contact_refusal(robot: Robot, contact: Contact, code: Code, message: str) -> PlanningError:
    mount = robot.links.get(contact.link)
    is_tool = mount is not None and mount.body == robot.links[robot.tip].body
    return (ToolBlocked if is_tool and contact.other not in robot.links else PlanningError)(code, message, contact[:2])


def constraint_refusal(rules: Sequence[Rule], posture: Array, name: str) -> PlanningError | None:
    """The refusal of a posture that breaks a rule."""
    for rule in rules:
        if broken([rule], posture[None])[0]:
            return PlanningError(Code.INVALID_GOAL, rule.describe(name, at_rest(posture[None])))
    return None


def is_allowed(leg: Leg, posture: Array) -> bool:
    world = leg.segment.world
    return not (broken(leg.rules, posture[None])[0] or world.contact(posture)) and world.keeps_padding(posture)


def joint_posture(leg: Leg) -> Array:
    """The posture with the positions that a goal gives, for a leg that is still at its origin."""
    segment = leg.segment
    names = segment.robot.joint_names
    positions = segment.goal.positions if isinstance(segment.goal, JointGoal) else segment.given
    if isinstance(positions, Mapping):
        for joint in positions.keys() - names:
            raise segment.robot.not_planned(joint, Code.INVALID_GOAL)
        origins = leg.posture.clip(segment.limits.lower, segment.limits.upper)  # a start may be outside
        posture = np.array([positions.get(name, origin) for name, origin in zip(names, origins, strict=True)])
    else:
        posture = finite(segment.name, positions, len(names), code=Code.INVALID_GOAL)
    check_range(names, segment.limits, posture, segment.name, Code.INVALID_GOAL)
    if (velocities := segment.joint_velocities) is not None:
        way = velocities * np.abs(velocities) / (2 * segment.limits.acceleration)
        for halt, name in (posture + way, "braking at once from"), (posture - way, "the run-up to"):
            check_range(names, segment.limits, halt, f"{name} {segment.name}", Code.INVALID_GOAL)
    if leg.limits is segment.limits:
        return posture
    # A joint that is kept still was measured, so a goal gives its position only nearly.
    kept = np.clip(posture, leg.limits.lower, leg.limits.upper)
    return kept if np.abs(kept - posture).max() <= COINCIDE else posture


def pose_postures(
    leg: Leg, rules: Sequence[Rule], travel: float, effort: int, budget: Budget, first_tries: int = FIRST_TRIES
) -> Iterator[Array]:
    """Batches of postures that meet a leg's target, and the rules where they can, within `travel` of its origin."""
    segment, origin = leg.segment, leg.posture
    poses = segment.poses
    if not (segment.given or effort) and all(_is_within_tolerance(pose, origin) for pose in poses):
        yield origin[None].copy()
    if segment.hint is not None and not (effort or segment.further):
        target = search_target(poses[0].target, aiming(leg, rules))
        found = postures(segment.robot, target, _nearest_turns(leg, segment.hint), _choosing(leg, leg.limits), tries=1)
        yield found[np.abs(found - origin).max(axis=1) <= travel]
    limits = leg.limits
    first_tries = first_tries if poses[0].target.mode == POSE else LATER_TRIES  # a looser pose has more optima
    attempts = range(effort, effort + MANY_BATCHES)
    if travel < np.inf:
        travels = segment.allowed_travels(origin, POSE_SLACK) if isinstance(segment.goal, AllOf) else travel
        lower, upper = np.maximum(limits.lower, origin - travels), np.minimum(limits.upper, origin + travels)
        limits = replace(limits, lower=lower, upper=upper)
        if np.max(travels) < np.inf:
            attempts, first_tries = range(FEW_BATCHES), 1
    choosing = _choosing(leg, limits)
    combinations = Combinations(poses, segment.world, origin, choosing) if segment.further else None
    if segment.given:
        limits = limits.holding(np.isin(segment.robot.joint_names, list(segment.given)), choosing.lower)
    is_in_reach = False
    for number, attempt in enumerate(attempts):
        if number == FEW_BATCHES * len(poses) and not is_in_reach:
            return
        budget.check("searching for postures")
        # The first search ignores tolerances, so that a tolerance never leads to a worse posture than none.
        aims = [_aim(pose, aiming(leg, rules) if pose is poses[0] else (), is_exact=not attempt) for pose in poses]
        tries = LATER_TRIES if attempt else first_tries
        if combinations:
            found = combinations.batch(aims, tries, attempt)
        else:
            found = postures(*aims[0], origin, choosing, tries, attempt)
        is_in_reach |= len(found) > 0
        if number >= STILL_BATCHES and segment.unnamed is not None:
            found = making_way(found, np.flatnonzero(segment.unnamed).tolist(), segment.world, limits, attempt)
        if (smooth := smooth_rules(rules)) and (is_broken := broken(smooth, found)).any():
            kept = [(robot.kinematics, [search_target(target, ())]) for robot, target in poses]
            moved, misses = projected_on_poses(smooth, found[is_broken], limits, kept)
            found[is_broken] = np.where(misses[:, None], found[is_broken], moved)
        yield found


def _is_within_tolerance(pose: LinkPose, posture: Array) -> bool:
    robot, target = pose
    if not target.position_tolerance:
        return False
    distance, angle = np.linalg.norm(error_from(target, robot.kinematics, posture).reshape(2, 3), axis=1)
    return distance <= target.position_tolerance and angle <= max(target.orientation_tolerance, SAME_ORIENTATION)


def _aim(pose: LinkPose, rules: Sequence[Rule], is_exact: bool) -> LinkPose:
    target = pose.target._replace(position_tolerance=0.0, orientation_tolerance=0.0) if is_exact else pose.target
    return LinkPose(pose.robot, search_target(target, rules))


def _choosing(leg: Leg, limits: Limits) -> Limits:
    """The limits with only those joints free that a leg's poses choose."""
    return limits if leg.segment.fixed is None else limits.holding(leg.segment.fixed, joint_posture(leg))


def _nearest_turns(leg: Leg, posture: Array) -> Array:
    """The posture with each joint on the turn that is nearest to a leg's origin, where its range allows."""
    turned = posture + TURN * np.rint((leg.posture - posture) / TURN) * leg.segment.robot.kinematics.periodic
    return np.where((leg.limits.lower <= turned) & (turned <= leg.limits.upper), turned, posture)


def aiming(leg: Leg, rules: Sequence[Rule]) -> Sequence[Rule]:
    """Those that may add to a leg's target. They speak of the tip, so none does to that of another link."""
    return rules if leg.segment.link is None else ()


def search_target(target: PoseTarget, rules: Sequence[Rule]) -> PoseTarget:
    """The target as inverse kinematics gets it."""
    distance = max(TOLERANCE_SHARE * target.position_tolerance, LEAST_DISTANCE)
    angle = max(TOLERANCE_SHARE * target.orientation_tolerance, LEAST_ANGLE)
    target = PoseTarget(target.position, target.rotation, target.mode, distance, angle)
    for rule in rules:
        target = rule.aimed(target)
    return target


def out_of_reach(leg: Leg, travel: float) -> PlanningError:
    """Why no posture within `travel` of a leg's origin meets its target."""
    if leg.segment.further or leg.segment.given:
        return _not_all_in_reach(leg, travel)
    robot = leg.segment.robot
    target = cast(PoseTarget, leg.target)
    if travel < np.inf and (refusal := _joint_in_the_way(leg, search_target(target, aiming(leg, leg.rules)), travel)):
        return refusal
    mover = leg.segment.link or "the tip"
    distance, _ = nearest_miss(robot, target._replace(mode=POSITION), leg.posture, leg.limits)
    if distance > max(target.position_tolerance, LEAST_DISTANCE):
        cause = f"{mover} comes no nearer than {distance:.4g} m"
    else:
        distance, angle = nearest_miss(robot, search_target(target, aiming(leg, leg.rules)), leg.posture, leg.limits)
        wanted = "within its constraints" if target.mode == POSITION else "in that orientation"
        cause = f"{mover} gets there, but not {wanted} (the nearest is {angle:.3g} rad and {distance:.3g} m off)"
    position = ", ".join(f"{value:.4g}" for value in target.position)
    where = f"{leg.segment.name} at ({position}) is out of reach{leg.kept_still}"
    return PlanningError(Code.UNREACHABLE, f"{where}: {cause}")


def _not_all_in_reach(leg: Leg, travel: float) -> PlanningError:
    """That of the first pose which cannot be met even by itself, if there is one."""
    segment, limits = leg.segment, _choosing(leg, leg.limits)
    travels = segment.allowed_travels(leg.posture, POSE_SLACK) if travel < np.inf else np.full(len(leg.posture), np.inf)
    for pose in segment.poses:
        alone = replace(segment, link=pose.robot.tip, target=pose.target, further=(), given={})
        own_limits = limits if segment.given else leg.limits
        own = Leg(alone, np.clip(leg.posture, limits.lower, limits.upper), (), own_limits, pose.target)
        own_travel = travels[pose.joints].max()
        if not any(map(len, pose_postures(own, (), own_travel, 0, Budget.from_now(np.inf)))):
            return out_of_reach(own, own_travel)
    return PlanningError(Code.UNREACHABLE, f"{segment.name} is out of reach: its poses can be met, but not at once")


def _joint_in_the_way(leg: Leg, target: PoseTarget, travel: float) -> PlanningError | None:
    """The refusal of a small step that no nearby posture meets, or None if no posture at all meets it."""
    robot, origin, limits = leg.segment.robot, leg.posture, leg.limits
    reach = travel * (limits.lower < limits.upper)
    if len(nearby := postures(robot, target, origin, replace(limits, lower=origin - reach, upper=origin + reach))):
        excess = np.maximum(limits.lower - nearby[0], nearby[0] - limits.upper)
        j = int(excess.argmax())
        if excess[j] > 0:
            limit = limits.quoted("position", j, np.clip(nearby[0, j], limits.lower[j], limits.upper[j]))
            return _small_step_refusal(leg.segment.name, f"{robot.joint_names[j]} would pass its limit of {limit}")
    distant = postures(robot, target, origin, limits, LATER_TRIES, 1)
    return large_motion_refusal(robot, np.abs(distant[0] - origin), leg.segment.name) if len(distant) else None


def large_motion_refusal(robot: Robot, travels: Array, name: str) -> PlanningError:
    j = int(travels.argmax())
    far = f"{travels[j]:.3g} {unit('position', robot.kinematics.sliding[j])}"
    return _small_step_refusal(name, f"{robot.joint_names[j]} would have to move by {far}, as near a singularity")


def _small_step_refusal(name: str, cause: str) -> PlanningError:
    advice = "configuration 'any' allows a large motion"
    return PlanningError(Code.UNREACHABLE, f"{name} is a small step, but {cause}; {advice}")
