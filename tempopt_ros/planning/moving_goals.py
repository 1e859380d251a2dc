"""What goals that are met on the move add to a request's segments.

A `Shift` or an action that follows a moving target is in that target's frame, where `stop` means to rest on the target.
A dwell there is a segment of its own, and so is the braking before whatever needs the arm at rest.

With `tracking`, the whole command is planned for the times of the real arm, and is sent ahead of those by its lead.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice, takewhile
from typing import NamedTuple, cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.hold import Hold
from tempopt_ros.constraints.line import StraightLine
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.goals import JointGoal, PoseGoal
from tempopt_ros.model.steps import Follow, Shift
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.planning.unfolding import MAX_SEGMENTS
from tempopt_ros.problem import Alternatives, Node, Segment, Unordered, copy_with, has_unordered, segments_in
from tempopt_ros.robot.pose_error import PoseTarget

STANDING = 1e-7  # m/s or rad/s; a goal that is no faster is one to stop at
SHORTEST_FOLLOWING = 0.005  # s; a shorter dwell is made this long, as rounding would show as jerk
FOLLOWING_ERROR = 1e-3  # m by which the tool may leave a target that it follows
STILL = 1e-3  # rad or m of its approach that a real joint may have left at a grip or a release
ACCURACY_SHARE = 0.1  # of an accuracy that it may have left, at a lever of a metre
SETTLING_ON_SPRINGS = 0.3  # s that are added for an arm with gains
_STAY = Shift((0.0, 0.0, 0.0), stop=True)


class _Ending(NamedTuple):
    """What comes after a segment."""

    begins_approach: bool
    is_final: bool
    acts: bool  # a grip or a release


def lead_of(nodes: Sequence[Node], tracking: Tracking | None) -> float:
    return tracking.lead if tracking and any(velocity_of(each) is not None for each in segments_in(nodes)) else 0.0


def with_motion(nodes: Sequence[Node], tracking: Tracking | None) -> tuple[Node, ...]:
    """For the nodes of a whole request. Those with an AnyOrder stay as they are, until they have been ordered."""
    if has_unordered(nodes) or not any(segment.goal.has_velocity for segment in segments_in(nodes)):
        return tuple(nodes)
    return tuple(_threaded(nodes, None, True, tracking, count()))


def _threaded(
    nodes: Sequence[Node], before: Segment | None, is_final: bool, tracking: Tracking | None, made: Iterator[int]
) -> Iterator[Node]:
    """`before` is the last segment that moved the arm. `is_final` says that nothing follows the nodes."""
    index = 0
    while index < len(nodes):
        node, index = nodes[index], index + 1
        if next(made) > MAX_SEGMENTS:
            raise _refusal(f"the steps and their alternatives make over {MAX_SEGMENTS:,} moves")
        assert not isinstance(node, Unordered)
        if isinstance(node, Alternatives):  # each that may end on the move gets its own copy of what goes on from it
            may_move = (before and before.is_passed) or any(each.goal.has_velocity for each in segments_in([node]))
            tail = tuple(takewhile(_goes_on, nodes[index:])) if may_move else ()
            index += len(tail)
            ends = is_final and index == len(nodes)
            options = (tuple(_threaded((*option, *tail), before, ends, tracking, made)) for option in node.options)
            yield Alternatives(node.name, tuple(options))
            before = copy_with(next(segments_in([node])), velocity=None, joint_velocities=None)
            continue
        begins_approach = index < len(nodes) and getattr(nodes[index], "continues", False)
        after = next((each for each in islice(nodes, index, None) if not getattr(each, "is_marker", False)), None)
        ending = _Ending(begins_approach, is_final and after is None, getattr(after, "action", None) is not None)
        for segment in _after(before, node, ending, tracking):
            yield segment
            before = before if segment.action else segment
    if is_final and before and before.is_passed:
        yield _braking(before)


def _after(before: Segment | None, segment: Segment, ending: _Ending, tracking: Tracking | None) -> Iterator[Segment]:
    """What stands for a segment. The tool passes the point at which an approach begins without resting on it."""
    goal = segment.goal
    inherits = segment.action is not None or isinstance(goal, Shift)
    waits = segment.action is not None and segment.action.wait
    velocity = before.velocity if before and inherits and not waits else velocity_of(segment)
    if velocity is None:
        if before and before.is_passed and _needs_rest(before, segment):
            yield _braking(before)
        yield _at_rest_or_passed(segment)
        return
    begins_in_frame = np.array_equal(cast(Array, before.velocity), velocity) if before else not segment.is_roundabout
    if segment.has_fixed_path and not begins_in_frame:
        way = f"the {'arc' if segment.is_roundabout else 'line'} to {segment.name}"
        raise _refusal(f"{way} is in its moving frame, so the goal before needs the same velocity")
    settling = _settling(segment, ending.acts, tracking) if tracking and not segment.action else 0.0
    is_met = not segment.action and (ending.is_final or not (inherits or ending.begins_approach))
    rests = goal.stop or goal.dwell + settling > 0 or is_met
    dwell = goal.dwell and max(goal.dwell, SHORTEST_FOLLOWING)
    touch = (*goal.touch, segment.action.name) if segment.action and segment.does("release") else goal.touch
    segment = copy_with(segment, goal=copy_with(goal, stop=rests, dwell=0.0, touch=touch), velocity=velocity)
    if segment.action:
        segment = copy_with(segment, action=segment.action._replace(velocity=tuple(velocity.tolist())))
    if not settling:
        yield segment
    else:
        unmet = {"time": None} | ({"accuracy": None} if any(goal.accuracies) else {})
        yield copy_with(segment, goal=copy_with(segment.goal, **unmet))
        yield copy_with(_following(segment, settling, goal.time, ending.acts), settles=True)
    if dwell:
        yield _following(segment, dwell, None, ending.acts)


def _following(segment: Segment, duration: float, time: object, acts: bool) -> Segment:
    """What stays on a segment's target, and ends at that `time`. Before it `acts`, the tool keeps its whole pose."""
    goal = segment.goal.poses[-1] if isinstance(segment.goal, Follow) else segment.goal
    is_pose = isinstance(goal, PoseGoal) and (any(goal.accuracies) or not acts)
    stay = copy_with(goal if is_pose else _STAY, stop=True, time=time, touch=segment.goal.touch)
    target = cast(PoseTarget, segment.target) if is_pose else PoseTarget(np.zeros(3), np.eye(3))
    changes = {"goal": stay, "target": target, "constraints": (StraightLine(target, FOLLOWING_ERROR),)}
    return copy_with(segment, **changes, action=None, continues=False, follows=duration)


def _settling(segment: Segment, acts: bool, tracking: Tracking) -> float:
    """The time for which a moving target is followed before the real tool counts as on it, if that matters."""
    joints = tracking.per_joint(segment.cell.robot.joint_names)

    def decay(lags: Array, error: float) -> float:
        """A joint that arrives at its full acceleration is behind by that times the square of its lag."""
        errors = np.maximum(segment.limits.acceleration * lags**2 / error, 1.0)
        return float((lags * np.log(errors)).max()) + SETTLING_ON_SPRINGS * (joints.stiffness is not None)

    waits = [decay(joints.lag, STILL) - segment.goal.dwell] if acts else []
    slowest = joints.lag * (1 + joints.spread)
    waits += [decay(slowest, ACCURACY_SHARE * accuracy) for accuracy in filter(None, segment.goal.accuracies)]
    wait = round(max(waits, default=0.0), 3)
    return wait if wait >= SHORTEST_FOLLOWING else 0.0


def velocity_of(segment: Segment) -> Array | None:
    """That of a pose goal or a path, in the root frame."""
    goal = segment.goal.poses[0] if isinstance(segment.goal, Follow) else segment.goal
    if not isinstance(goal, PoseGoal) or goal.velocity is None or np.abs(goal.velocity).max() <= STANDING:
        return None
    robot = segment.cell.robot
    return robot.fixed_frame(goal.frame or robot.root)[:3, :3] @ np.asarray(goal.velocity)


def _at_rest_or_passed(segment: Segment) -> Segment:
    """A segment in the root frame, with the velocities of its joint goal."""
    goal = segment.goal
    if not goal.has_velocity:
        return segment
    segment = copy_with(segment, goal=copy_with(goal, stop=True))
    if not isinstance(goal, JointGoal):
        return segment
    robot, given = segment.cell.robot, goal.velocities
    if isinstance(given, Mapping):
        for joint in given.keys() - robot.joint_names:
            raise robot.not_planned(joint, Code.INVALID_GOAL)
        given = [given.get(name, 0.0) for name in robot.joint_names]
    velocities = finite(f"the velocities of {segment.name}", given, len(robot.joint_names), code=Code.INVALID_GOAL)  # type: ignore[arg-type]
    if np.abs(velocities).max() <= STANDING:
        return segment
    if goal.stop or goal.dwell:
        raise _refusal(f"{segment.name} cannot both be passed at its velocities and have a stop or a dwell")
    limits = segment.limits.velocity
    j = np.argmax(np.abs(velocities) / limits)
    if abs(velocities[j]) > limits[j]:
        found = f"at {segment.name}, the velocity of {robot.joint_names[j]} is {velocities[j]:g}"
        raise PlanningError(Code.LIMIT_EXCEEDED, f"{found}, past its limit of {limits[j]:g}")
    return copy_with(segment, joint_velocities=velocities)


def _needs_rest(before: Segment, segment: Segment) -> bool:
    """Whether what it asks for counts from a posture at rest, which one that is met on the move is not."""
    if segment.action:
        return segment.goal.stop
    if segment.has_fixed_path or any(isinstance(each, Hold) for each in segment.constraints):
        return True
    if segment.unnamed is None or before.joint_velocities is not None:
        return False
    return before.unnamed is None or bool((segment.unnamed & ~before.unnamed).any())


def _braking(before: Segment) -> Segment:
    source = before.source._replace(name=f"the end of the braking after {before.name}")
    touch = before.goal.touch if isinstance(before.goal, PoseGoal) else ()  # which the tool may also leave
    return Segment(source, JointGoal({}, stop=True, touch=touch), before.cell, before.limits, before.rules, brakes=True)


def _goes_on(node: Node) -> bool:
    """Whether its meaning depends on how the arm moves when it begins."""
    if isinstance(node, Segment):
        return node.action is not None or node.depends_on_origin
    return any(_goes_on(option[0]) for option in node[1])


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_GOAL, message)
