"""Postures for a pose from which the next pose can be reached while `Hold` keeps some joints still.

Those joints have the same positions at both, so the two poses are solved for together.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import cast

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.hold import Hold
from tempopt_ros.constraints.pose import PoseErrors
from tempopt_ros.constraints.rule import Rule, narrowed
from tempopt_ros.model.goals import PoseGoal
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.legs import Leg
from tempopt_ros.planning.search.inverse_kinematics import DISTINCT, postures, spare_joints
from tempopt_ros.planning.search.postures import pose_postures
from tempopt_ros.problem import LinkPose, Node, Segment
from tempopt_ros.robot.pose_error import PoseTarget

FITTED_BATCHES = 4  # after which postures are offered as they are, for a tolerance may do, or else the refusal
GUESSES = 3  # postures at the second pose, from which each at the first is fitted
LINE_ENDS = 8  # to which a line is traced
ITERATIONS = 40
DAMPING = 0.1  # times the squared error: steady far away, and quick close by
MET = 1e-6  # m and rad


def ready_to_hold(batches: Iterable[Array], leg: Leg, following: Node | None) -> Iterator[Array]:
    """Batches of postures for a leg's pose, led by those that suit the segment after it."""
    robot, batches = leg.segment.cell.robot, iter(batches)
    names = _held_after(leg, following)
    if names and isinstance(following, Segment) and _has_one_pose(following) and _has_spare_joints(leg):
        second = LinkPose(robot.with_tip(following.link or robot.tip), cast(PoseTarget, following.target))
        first_batches = []
        for attempt, batch in enumerate(islice(batches, FITTED_BATCHES)):
            first_batches.append(batch)
            yield _fitted(batch, leg, second, np.isin(robot.joint_names, names), attempt)
        yield from first_batches
    yield from batches


def ends_of_line(leg: Leg, next_rules: Sequence[Rule], following: Node | None, travel: float, budget: Budget) -> Array:
    """A few postures at a line's end that suit a `Hold` after it, the nearest first. Without one there are none."""
    ends = np.empty((0, len(leg.posture)))
    if _held_after(leg, following) and _has_spare_joints(leg):
        sought = leg._replace(limits=narrowed(leg.limits, next_rules))
        batches = ready_to_hold(pose_postures(sought, (*leg.rules, *next_rules), travel, 0, budget), sought, following)
        found = np.vstack([ends, *islice(batches, FITTED_BATCHES)])
        for end in found[np.linalg.norm(found - leg.posture, axis=1).argsort()]:
            if len(ends) < LINE_ENDS and (np.abs(ends - end).max(axis=1) > DISTINCT).all():
                ends = np.vstack([ends, end])
    return ends


def _held_after(leg: Leg, following: Node | None) -> list[str]:
    """The joints that the following segment holds, unless the leg has no say in where any of them is."""
    if not (isinstance(following, Segment) and _has_one_pose(leg.segment)):
        return []
    names = [name for each in following.constraints if isinstance(each, Hold) for name in each.joints]
    is_free = leg.limits.lower < leg.limits.upper
    return names if names and is_free[np.isin(leg.segment.robot.joint_names, names)].any() else []


def _has_spare_joints(leg: Leg) -> bool:
    return spare_joints(leg.limits, cast(PoseTarget, leg.target).mode) > 0


def _has_one_pose(segment: Segment) -> bool:
    """That stands still, for one of the robot's own links."""
    is_own = segment.link is None or segment.link in segment.cell.scene.robot.links
    return isinstance(segment.goal, PoseGoal) and segment.velocity is None and is_own


def _fitted(batch: Array, leg: Leg, second: LinkPose, held: NDArray[np.bool_], attempt: int) -> Array:
    """Those that damped least squares moves to where both poses are met. Its unknowns are the two postures."""
    pairs = [
        (first, guess)
        for first in batch
        for guess in (first, *postures(*second, first, leg.segment.limits, attempt=attempt)[:GUESSES])
    ]
    if not pairs:
        return batch
    joints, own, later = len(held), leg.limits, leg.segment.limits
    unknowns = np.array([np.r_[first, guess[~held]] for first, guess in pairs])
    lower, upper = np.r_[own.lower, later.lower[~held]], np.r_[own.upper, later.upper[~held]]
    columns = np.arange(joints), np.where(held, np.arange(joints), joints - 1 + np.cumsum(~held))
    poses = [PoseErrors(robot.kinematics, [target], np.eye(6)) for robot, target in (*leg.segment.poses, second)]
    errors, jacobians = np.empty((len(pairs), 12, 1)), np.zeros((len(pairs), 12, len(lower)))
    for _ in range(ITERATIONS):
        for rows, pose, its in zip((slice(6), slice(6, 12)), poses, columns, strict=True):
            errors[:, rows, 0], jacobians[:, rows, its] = pose.at(unknowns.take(its, axis=1))
        is_met = np.abs(errors).max(axis=(1, 2)) < MET
        if is_met.all():
            break
        downhill = -(errors * jacobians).sum(axis=1)
        is_free = np.where(downhill > 0, unknowns < upper, unknowns > lower)
        slopes = jacobians * is_free[:, None]
        damping = (DAMPING * (errors**2).sum(axis=1, keepdims=True) + MET**2) * np.eye(len(lower))
        steps = np.linalg.solve(slopes.swapaxes(1, 2) @ slopes + damping, (downhill * is_free)[:, :, None])[:, :, 0]
        unknowns = np.where(is_met[:, None], unknowns, np.clip(unknowns + steps, lower, upper))
    return unknowns[is_met, :joints]
