"""From the user's steps to the segments and alternatives of a `Problem`. A Pick or a Place is several simpler steps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import count
from typing import Any

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.course import Cell
from tempopt_ros.collision.obstacles import FLOOR
from tempopt_ros.collision.shapes import rotation_matrix
from tempopt_ros.constraints.rule import Rule
from tempopt_ros.constraints.shorthand import constraints_of, on_every_arm
from tempopt_ros.errors import Code, PlanningError, finite, unknown
from tempopt_ros.model.goals import Arrival, JointGoal, PoseGoal
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.steps import (
    MAX_STEPS,
    AllOf,
    AnyOf,
    AnyOrder,
    Event,
    Follow,
    Grip,
    Pick,
    Place,
    Release,
    Shift,
    Step,
)
from tempopt_ros.model.trajectory import Action
from tempopt_ros.planning.poses import along_contour, point_in_root, target_of
from tempopt_ros.problem import Alternatives, Node, Segment, Source, Unordered, copy_with
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import PoseTarget
from tempopt_ros.robot.robot import Robot

MAX_SEGMENTS = 2 * MAX_STEPS  # with those of all alternatives
SPEED_LIMITS = "velocity_scale", "acceleration_scale", "max_tool_speed"
ALREADY_THERE = 2.5e-5  # m from a path's first pose, within which the arm may begin the path as it stands
FIRST_TURN = 0.7  # share of that pose's orientation tolerance, likewise; the optimiser cannot use all of it
GRIPPER_ROUNDING = 1e-3  # rad or m by which a gripper's joint may be asked past its range, as measured values are


@dataclass(frozen=True)
class _Where:
    """The place in the request that is being unfolded."""

    name: str
    step: int
    choice: int | None = None  # until the step's first choice has been met
    places: tuple[tuple[int, int], ...] = ()

    def choosing(self, choice: int) -> "_Where":
        return self if self.choice is not None else replace(self, choice=choice)

    def as_item(self, number: int, index: int) -> "_Where":
        """In the AnyOrder of that number."""
        name = f"item {index + 1} of {self.name}"
        return replace(self.choosing(0), name=name, places=(*self.places, (number, index)))

    def within(self, step: Step) -> "_Where":
        """Named after a step too, if that has a name."""
        label = getattr(step, "name", None)
        return self if label is None else replace(self, name=f"{self.name} ({type(step).__name__} {label!r:.80})")


class Unfolding:
    """For one request. `rules` and `options` are those of its whole motion, and `limits` the full ones."""

    def __init__(self, cell: Cell, limits: Limits, rules: tuple[Rule, ...], options: MoveOptions) -> None:
        self._cell = cell
        self._robot = cell.scene.robot
        self._limits = limits
        self._rules = rules
        self._options = options
        self._scaled: dict[tuple[float, float], Limits] = {}  # segments with the same scales share their limits
        self._numbers = count()
        self.is_task = False  # whether any segment follows from those before it
        self.has_velocity = False  # whether any goal has one

    def nodes(self, steps: Sequence[Step], names: Iterable[str]) -> tuple[Node, ...]:
        wheres = (_Where(name, index) for index, name in enumerate(names))
        return tuple(node for step, where in zip(steps, wheres, strict=True) for node in self._unfold(step, where))

    def _unfold(self, step: Any, where: _Where) -> tuple[Node, ...]:
        where = where.within(step)
        match step:
            case Follow():
                return self._follow(step, where)
            case AllOf():
                return (self._all_of(step, where),)
            case JointGoal(positions=str(name)):
                return (self._segment(copy_with(step, positions=self._robot.state(name)), where),)
            case Arrival():
                return (self._segment(step, where),)
            case Grip() | Release() | Event():
                return (self._action(step, where),)
            case Pick():
                return self._pick(step, where)
            case Place():
                return self._place(step, where)
            case AnyOf():
                return _one_of(where, [self._unfold(each, where.choosing(i)) for i, each in enumerate(step.goals)])
            case AnyOrder():
                number = next(self._numbers)
                places = [where.as_item(number, index) for index in range(len(step.steps))]
                return (Unordered(where.name, tuple(map(self._unfold, step.steps, places))),)
        return tuple(node for each in step for node in self._unfold(each, where.choosing(0)))

    def _all_of(self, goal: AllOf, where: _Where) -> Segment:
        given = _given_positions(self._robot, [each for each in goal.goals if isinstance(each, JointGoal)], where.name)
        poses = [each for each in goal.goals if isinstance(each, PoseGoal)]
        if not poses:
            keywords = {keyword.name: getattr(goal, keyword.name) for keyword in fields(Arrival)}
            return self._segment(JointGoal(given, **keywords), where)
        links = [pose.link or self._robot.tip for pose in poses]
        for name in links:
            if links.count(name) > 1:
                raise PlanningError(Code.INVALID_GOAL, f"{where.name} has two poses for '{name}'; give each its link")
        self.is_task |= any(link in self._cell.scene for link in links)
        (link, target), *further = ((pose.link, target_of(self._robot, pose)) for pose in poses)
        return replace(self._segment(goal, where), link=link, target=target, further=tuple(further), given=given)

    def _pick(self, pick: Pick, where: _Where) -> tuple[Node, ...]:
        def approach(grasp: PoseGoal, choice: int) -> tuple[Node, ...]:
            back = -pick.approach * rotation_matrix(grasp.orientation)[:, 2] if pick.approach else None  # type: ignore[arg-type]
            return self._approach(copy_with(grasp, touch=(*grasp.touch, pick.name)), back, where.choosing(choice))

        grasps = _one_of(where, [approach(grasp, choice) for choice, grasp in enumerate(pick.grasps)])
        grip = self._action(Grip(pick.name, pick.joints, pick.dwell), where)
        lifted = replace(where, name=f"the top of the lift of {where.name}")
        return (*grasps, grip, *([self._segment(Shift((0, 0, pick.lift)), lifted)] if pick.lift else []))

    def _place(self, place: Place, where: _Where) -> tuple[Node, ...]:
        def approach(pose: PoseGoal, choice: int) -> tuple[Node, ...]:
            upward = self._robot.fixed_frame(pose.frame or self._robot.root)[2, :3]  # the root's z in the pose's frame
            back = place.approach * upward if place.approach else None
            return self._approach(copy_with(pose, link=pose.link or place.name), back, where.choosing(choice))

        poses = _one_of(where, [approach(pose, choice) for choice, pose in enumerate(place.poses)])
        release = self._action(Release(place.name, place.joints, place.dwell), where)
        retreat = Shift((0, 0, -place.retreat), "tool", touch=[place.name])
        away = replace(where, name=f"the end of the retreat of {where.name}")
        return (*poses, release, *([self._segment(retreat, away)] if place.retreat else []))

    def _approach(self, goal: PoseGoal, back: Array | None, where: _Where) -> tuple[Segment, ...]:
        """To an offset from a goal, and from there straight to it. The goal's constraints hold all the way."""
        if back is None:
            return (self._segment(goal, where),)
        passing: dict[str, Any] = {"time": None, "stop": False, "dwell": 0.0, "touch": (), "position_tolerance": 0.0}
        before = copy_with(goal, position=np.add(goal.position, back), accuracy=None, **passing)
        straight = copy_with(goal, line=True, arc=None, constraints=(), max_tool_speed=None, max_tilt=None)
        first = self._segment(before, replace(where, name=f"the start of the approach of {where.name}"))
        return first, self._segment(straight, where, continues=True)

    def _follow(self, follow: Follow, where: _Where) -> tuple[Segment, ...]:
        """To rest at the first pose, within the step's limits of speed, and from there along the path to rest."""
        first = follow.poses[0]
        limits = {name: getattr(first, name) for name in SPEED_LIMITS}
        for name, own in limits.items():
            limits[name] = min(filter(None, (own, getattr(follow, name))), default=None)
        first = replace(first, stop=True, touch=(*first.touch, *follow.touch), **limits)
        turn = FIRST_TURN * first.orientation_tolerance
        first = replace(first, position_tolerance=ALREADY_THERE, orientation_tolerance=turn)
        approach = self._segment(first, replace(where, name=f"the first pose of {where.name}"))
        along = along_contour(self._robot, follow, where.name)
        path = self._segment(replace(follow, stop=True), where)
        target = target_of(self._robot, follow.poses[-1])
        return approach, replace(path, constraints=(*path.constraints, along), target=target, link=first.link)

    def _action(self, step: Grip | Release | Event, where: _Where) -> Segment:
        if isinstance(step, Event):
            action = Action(0.0, step.kind, step.name, wait=step.wait)
        else:
            self._check_objects([step.name], where)
            action = Action(0.0, step.kind, step.name, self._gripper(step.joints or {}, where), step.dwell)
        stay = JointGoal({}, stop=action.wait or not isinstance(step, Event), dwell=action.dwell)
        segment = self._segment(stay, where, action=action)
        return copy_with(segment, hand=step.link) if isinstance(step, Grip) else segment

    def _segment(self, goal: Arrival, where: _Where, action: Action | None = None, continues: bool = False) -> Segment:
        if (number := next(self._numbers)) > MAX_SEGMENTS:
            raise PlanningError(
                Code.INVALID_REQUEST, f"the steps and their alternatives make over {MAX_SEGMENTS:,} moves"
            )
        if goal.touch:
            self._check_objects([name for name in goal.touch if name != FLOOR], where)
        link = target = line_to = through = None
        if isinstance(goal, PoseGoal):
            link, target = goal.link, target_of(self._robot, goal)
            through = None if goal.arc is None else point_in_root(self._robot, goal, goal.arc)
            line_to = target if goal.line or through is not None else None
        elif isinstance(goal, Shift):
            target = line_to = PoseTarget(np.asarray(goal.offset), np.eye(3))  # until it is known where it begins
        is_for_an_object = link is not None and link in self._cell.scene
        self.is_task |= bool(action or goal.touch or is_for_an_object or continues or isinstance(goal, Shift))
        self.has_velocity |= goal.has_velocity
        source = Source(where.name, number, where.step, where.choice or 0, where.places)
        constraints = constraints_of(goal.constraints, goal, line_to, through)
        constraints = constraints and on_every_arm(constraints, self._robot)
        limits = self._limits_for(goal)
        return Segment(
            source, goal, self._cell, limits, self._rules, constraints, target, link, None, action, continues
        )

    def _limits_for(self, goal: Arrival) -> Limits:
        options = self._options
        scales = (
            min(options.velocity_scale, goal.velocity_scale),
            min(options.acceleration_scale, goal.acceleration_scale),
        )
        if scales not in self._scaled:
            self._scaled[scales] = self._limits.scaled(*scales)
        return self._scaled[scales]

    def _check_objects(self, names: Iterable[str], where: _Where) -> None:
        scene = self._cell.scene
        for name in names:
            if name not in scene:
                refusal = unknown("object", name, [*scene.objects, *scene.attached])
                raise PlanningError(refusal.code, f"{where.name}: {refusal}")

    def _gripper(self, positions: Mapping[str, float], where: _Where) -> dict[str, float]:
        """The positions, refused unless they are for joints outside the chain and within their ranges."""
        joints = {joint.name: joint for joint in self._robot.description.joints.values()}
        for name, position in positions.items():
            mimic = name in joints and joints[name].mimic
            if name not in self._robot.other_joints and not (mimic and mimic.leader in positions):
                refusal = self._robot.not_measured(name)
                raise PlanningError(Code.INVALID_GOAL, f"{where.name}: {refusal}")
            lower, upper = joints[name].limits.get("lower", -np.inf), joints[name].limits.get("upper", np.inf)
            if (
                joints[name].kind != "continuous"
                and not lower - GRIPPER_ROUNDING <= position <= upper + GRIPPER_ROUNDING
            ):
                outside = f"{name} is {position:g}, outside its range of {lower:g} to {upper:g}"
                raise PlanningError(Code.INVALID_GOAL, f"{where.name}: {outside}")
        return dict(positions)


def _one_of(where: _Where, options: Sequence[tuple[Node, ...]]) -> tuple[Node, ...]:
    return options[0] if len(options) == 1 else (Alternatives(where.name, tuple(options)),)


def _given_positions(robot: Robot, goals: Iterable[JointGoal], name: str) -> dict[str, float]:
    """Those of several joint goals together, refused if they contradict one another."""
    given: dict[str, float] = {}
    for goal in goals:
        positions = robot.state(goal.positions) if isinstance(goal.positions, str) else goal.positions
        if not isinstance(positions, Mapping):
            listed = finite(name, positions, len(robot.joint_names), code=Code.INVALID_GOAL)
            positions = dict(zip(robot.joint_names, listed.tolist(), strict=True))
        for joint, position in positions.items():
            if given.setdefault(joint, position) != position:
                raise PlanningError(Code.INVALID_GOAL, f"{name} puts {joint} at both {given[joint]:g} and {position:g}")
    return given
