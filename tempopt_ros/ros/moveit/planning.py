"""MoveIt's planning requests as the commander's. A constraint is kept, made tighter or refused, but never dropped."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, product
from math import prod
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from shape_msgs.msg import SolidPrimitive

from tempopt_ros.arrays import Array
from tempopt_ros.collision.scene import Scene
from tempopt_ros.constraints.hold import Hold
from tempopt_ros.errors import Code, PlanningError, finite, unknown
from tempopt_ros.execution.requests import Request
from tempopt_ros.model.goals import JointGoal, PoseGoal
from tempopt_ros.model.steps import AllOf, AnyOf
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.limits import CartesianLimits
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros import isolation
from tempopt_ros.ros.conversions import (
    MAX_GOALS,
    check_count,
    nanoseconds,
    pose_matrix,
    position_and_quaternion,
    trajectory_from,
    xyz,
    xyzw,
)
from tempopt_ros.ros.moveit import fingers, lines, shapes
from tempopt_ros.ros.moveit.groups import Group
from tempopt_ros.ros.scene_messages import FramePose, pose_from

PLANNER_IDS = ["PTP", "LIN"]
_PARALLEL = 1e-3  # rad of turn within which all points of the tool follow the same line
_NOW = 0.1e9  # ns by which a trajectory's stamp may be ahead, as clocks differ
_FREE = 3.14  # rad: a tolerance of half a turn, as people write it, allows any angle
_TILT_SHARE = {0: 1.0, 1: 2 / np.pi}  # by parameterization: a rotation vector's x and y reach π/2 times the tilt
_MAX_ANGLE = 1.0  # rad up to which a turn about any axis keeps each of the three angles about as small
_MAX_TILT = 1.5  # rad; at a quarter turn the angles about x and y have no bound
_LEAST_TILT = 1e-3  # rad that a path constraint must leave to plan in
_MAX_RADIUS = 10.0  # m, which is anywhere for an arm
_KINDS = ("joint_constraints", "position_constraints", "orientation_constraints", "visibility_constraints")


class Requests:
    """Reads the fields of the messages, and so needs no moveit_msgs."""

    def __init__(
        self, scene: Scene, frame_pose: FramePose, posture: Callable[[], Array], groups: Mapping[str, Group]
    ) -> None:
        self._scene, self._frame_pose, self._posture, self._groups = scene, frame_pose, posture, groups

    def motion(self, message: Any) -> Request:
        """A MotionPlanRequest. What is planned for it must then pass through `finished`."""
        return self._motion(message, self.start(message.start_state))

    def finished(self, message: Any, trajectory: Trajectory) -> Trajectory:
        """The answer to a MotionPlanRequest, given what was planned for it."""
        if trajectory.actions or not (limits := self._pilz_limits(message)):
            return trajectory
        link = message.goal_constraints[0].position_constraints[0].link_name
        scales = message.max_velocity_scaling_factor, message.max_acceleration_scaling_factor
        return lines.slowed(self.seen_from(link, message.group_name), trajectory, limits, *scales)

    def seen_from(self, link: str, group: str) -> Robot:
        """The robot with the tip of the arm that a request's link or group means."""
        return self._robot.with_tip(self._tip_for(self._link(link, group)))

    def of_group(self, trajectory: Trajectory, group: str) -> Trajectory:
        """A plan as MoveIt gives it: of the group's joints alone."""
        if trajectory.actions:
            return fingers.trajectory_of(self._robot, trajectory.actions[0])
        names = tuple(name for name in trajectory.joint_names if name not in self._outside(group))
        own = list(map(trajectory.joint_names.index, names))
        q, v, a = (rows[:, own] for rows in (trajectory.positions, trajectory.velocities, trajectory.accelerations))
        return Trajectory(names, trajectory.times, q, v, a)

    def move(self, goal: Any, moving: bool) -> Request:
        """A MoveGroup goal. As in MoveIt, one that is to be executed starts where the arm is, whatever it says."""
        message, options = goal.request, goal.planning_options
        if options.look_around:
            raise _refusal("look_around is not supported")
        if options.plan_only:
            return self.motion(message)
        if moving and _present(message.path_constraints):
            raise PlanningError(Code.ARM_MOVING, "a motion with path_constraints starts at rest, but the arm is moving")
        if self._pilz_limits(message):
            raise _refusal("a LIN motion under cartesian_limits takes two steps: plan it, then use execute_trajectory")
        return self._motion(message, self._posture())

    def cartesian(self, message: Any) -> Request:
        """A GetCartesianPath request: straight lines through the waypoints."""
        check_count("waypoints", len(message.waypoints), MAX_GOALS)
        if not message.waypoints:
            raise _refusal("waypoints is empty")
        link, start = self._link(message.link_name, message.group_name), self.start(message.start_state)
        tip = self._tip_for(link)
        to_tip, first = self._tip_in(link), self._robot.pose(start, link)
        poses = [pose_from("the goal", pose, Code.INVALID_GOAL) for pose in message.waypoints]
        if message.header.frame_id.removeprefix("/") == link:  # then each is a step from the one before
            poses = list(accumulate(poses, np.matmul, initial=first))[1:]
        else:
            poses = list(self._frame(message.header) @ np.array(poses))
        turns = not np.allclose(np.array(poses)[:, :3, :3], first[:3, :3], rtol=0, atol=_PARALLEL)
        if turns and np.linalg.norm(to_tip[:3, 3]) > 1e-9:
            raise _refusal(f"only the tip '{tip}' can follow a line while the tool turns, not '{link}'")
        *via, goal = (
            PoseGoal(*position_and_quaternion(pose @ to_tip), line=True, link=self._goal_link(link)) for pose in poses
        )
        return Request(goal, via, start, options=self._options(message, start), constraints=self._held(message))

    def inverse_kinematics(self, message: Any) -> Request:
        """A PositionIKRequest, as a motion to the pose: its end is a solution that the arm can get to."""
        if _present(message.constraints) or message.pose_stamped_vector:
            raise _refusal("compute_ik takes one pose and no constraints")
        wanted, link = message.pose_stamped, self._link(message.ik_link_name, message.group_name)
        tip = self._frame(wanted.header) @ pose_from("the goal", wanted.pose, Code.INVALID_GOAL) @ self._tip_in(link)
        goal = PoseGoal(*position_and_quaternion(tip), link=self._goal_link(link))
        return Request(goal, start=self.start(message.robot_state), constraints=self._held(message))

    def forward_kinematics(self, message: Any) -> list[Array]:
        """The poses that a GetPositionFK request asks for."""
        robot, posture = self._robot.with_joints(_named(message.robot_state)), self.start(message.robot_state)
        frame = message.header.frame_id
        origin = robot.pose(posture, frame) if frame in robot.links else self._frame(message.header)
        return [np.linalg.inv(origin) @ robot.pose(posture, link) for link in message.fk_link_names]

    def start(self, state: Any) -> Array:
        """The posture in a RobotState. Joints that it leaves out are as measured."""
        chain, given = self._robot.joint_names, _named(state)
        if not all(map(self._is_held, state.attached_collision_objects)):
            raise PlanningError(Code.INVALID_START, "attach objects in the scene, not in a request's robot state")
        if given and given.keys().isdisjoint([*chain, *self._robot.other_joints]) and not state.is_diff:
            raise self._robot.not_planned(next(iter(given)), Code.INVALID_START)
        if not given.keys() >= set(chain):
            given = dict(zip(chain, self._posture(), strict=True)) | given
        return finite("the start state", [given[name] for name in chain], -1, code=Code.INVALID_START)

    @property
    def _robot(self) -> Robot:
        return self._scene.robot

    def _motion(self, message: Any, start: Array) -> Request:
        if message.trajectory_constraints.constraints:
            raise _refusal("trajectory_constraints are not supported")
        if not message.goal_constraints:
            raise _refusal("goal_constraints is empty")
        check_count("goals", len(message.goal_constraints), MAX_GOALS)
        if (group := self._group(message.group_name)) and fingers.hand_of(self._robot, group.joints):
            return self._stroke(message, group, start)
        held = self._held(message)
        for constraints in *message.goal_constraints, message.path_constraints:
            for each in *constraints.position_constraints, *constraints.orientation_constraints:
                each.link_name = self._link(each.link_name, message.group_name)
        goals = [goal for constraints in message.goal_constraints for goal in self._goals(constraints)]
        if message.planner_id == "CIRC":
            raise _refusal("circular motions are not supported")
        if message.planner_id == "LIN":
            places = [place for constraints in message.goal_constraints for place in constraints.position_constraints]
            if any(not isinstance(goal, PoseGoal) for goal in goals) or any(self._lever(each).any() for each in places):
                raise _refusal(f"a LIN motion needs a pose goal for one tip, such as '{self._robot.tip}'")
            goals = [replace(goal, line=True) for goal in goals if isinstance(goal, PoseGoal)]
        options = self._options(message, start, timeout=message.allowed_planning_time)
        if self._pilz_limits(message) and not options.keys() >= {"velocity_scale", "acceleration_scale"}:
            raise _refusal("a LIN motion needs both scaling factors, which multiply cartesian_limits")
        return Request(goals[0] if len(goals) == 1 else AnyOf(goals), start=start, options=options, constraints=held)

    def _stroke(self, message: Any, group: Group, start: Array) -> Request:
        """A goal for a gripper's group. Of alternatives, the first is taken."""
        goal = message.goal_constraints[0]
        positions = {each.joint_name: each.position for each in goal.joint_constraints}
        if (
            _present(goal).keys() != {"joint_constraints"}
            or _present(message.path_constraints)
            or positions.keys() - group.joints
        ):
            raise _refusal(f"the gripper's group '{message.group_name}' takes only constraints on its own joints")
        return Request(start=start, stroke=fingers.stroke_to(self._robot, message.group_name, positions))

    def _pilz_limits(self, message: Any) -> CartesianLimits | None:
        return self._robot.limits.cartesian if message.planner_id == "LIN" else None

    def _group(self, name: str) -> Group | None:
        """None stands for all the planned joints, as does any name where there are no groups."""
        if name and self._groups and name not in self._groups:
            raise unknown("group", name, self._groups, Code.INVALID_GOAL)
        return self._groups.get(name)

    def _outside(self, name: str) -> list[str]:
        """The planned joints that a request for a group must not move."""
        group = self._group(name)
        outside = [joint for joint in self._robot.joint_names if group and joint not in group.joints]
        if len(outside) == len(self._robot.joint_names):
            raise _refusal(f"the planner moves no joint of the group '{name}'; see `group` and `tip`")
        return outside

    def _held(self, message: Any) -> list[Hold]:
        outside = self._outside(message.group_name)
        return [Hold(outside)] if outside else []

    def _link(self, link: str, name: str) -> str:
        """The link that is meant. No name is the group's last link, or else the tip."""
        group = self._group(name)
        if link or not group:
            return link or self._robot.tip
        if sum(not group.joints.isdisjoint(self._own_joints(tip)) for tip in self._robot.tips) > 1:
            raise _refusal(f"the group '{name}' has several arms, so a pose needs the name of its link")
        return group.tip

    def _own_joints(self, tip: str) -> set[str]:
        """Those that move a tip, and no other."""
        robot = self._robot
        shared = {index for other in robot.tips if other != tip for index in robot.joints_to(other)}
        return {robot.joint_names[index] for index in robot.joints_to(tip) if index not in shared}

    def _tip_for(self, link: str) -> str:
        """That of the link's arm. No name is the tip."""
        if link and link not in self._robot.links:
            raise unknown("link", link, self._robot.links, Code.INVALID_GOAL)
        return self._robot.tip_of(link or self._robot.tip)

    def _goal_link(self, link: str) -> str | None:
        """What a PoseGoal for the tip of the link's arm names."""
        return None if (tip := self._tip_for(link)) == self._robot.tip else tip

    def _is_held(self, body: Any) -> bool:
        """Whether an AttachedCollisionObject says nothing that the scene does not."""
        held, message = self._scene.attached.get(body.object.id), body.object
        if not held or message.operation != shapes.ADD or body.link_name not in ("", held.link):
            return False
        if not shapes.has_shapes(message):
            return True
        pose = shapes.object_pose(message, held.link, self._frame_pose)
        return shapes.same(shapes.object_from(message, pose, self._robot), held.shape)

    def _options(self, message: Any, start: Array, timeout: float = 0.0) -> dict[str, float]:
        if message.max_cartesian_speed and not self._is_tip(link := message.cartesian_speed_limited_link):
            raise _refusal(f"only the speed of the tip '{self._robot.tip}' can be limited, not that of '{link}'")
        options = {
            "velocity_scale": message.max_velocity_scaling_factor,
            "acceleration_scale": message.max_acceleration_scaling_factor,
            "max_tool_speed": message.max_cartesian_speed,
            "max_tilt": self._tilt(message.path_constraints, start),
            "timeout": timeout,
        }
        return {name: value for name, value in options.items() if value}

    def _goals(self, constraints: Any) -> Sequence[JointGoal | PoseGoal | AllOf]:
        """The alternatives that meet one entry of goal_constraints."""
        match _present(constraints):
            case {"joint_constraints": _, **others} if not others:
                return [self._joint_goal(constraints.joint_constraints)]
            case {"position_constraints": _, **others} if others.keys() <= {"orientation_constraints"} and (
                arms := self._by_arm(constraints)
            ):
                choices = [self._pose_goals(*arm) for arm in arms]
                check_count("goals", prod(map(len, choices)), MAX_GOALS)
                return choices[0] if len(arms) == 1 else list(map(AllOf, product(*choices)))
            case present:
                found = ", ".join(f"{count} {kind}" for kind, count in present.items()) or "no constraints"
                wanted = "joint constraints, or for each arm one position and at most one orientation"
                raise _refusal(f"a goal is {wanted}, not {found}")

    def _by_arm(self, constraints: Any) -> list[list[Any]]:
        """Each arm's position constraint and any orientation constraint. It is empty if they do not pair up so."""
        arms = {self._tip_for(place.link_name): [place] for place in constraints.position_constraints}
        turns = {self._tip_for(turn.link_name): turn for turn in constraints.orientation_constraints}
        counts = len(constraints.position_constraints), len(constraints.orientation_constraints)
        if (len(arms), len(turns)) != counts or turns.keys() - arms.keys():
            return []
        return [[*place, turns[tip]] if tip in turns else place for tip, place in arms.items()]

    def _joint_goal(self, constraints: Any) -> JointGoal:
        """Each joint goes to its position, or to its limit if that is within the tolerance."""
        robot, positions = self._robot, {}
        ranges = dict(zip(robot.joint_names, zip(robot.limits.lower, robot.limits.upper, strict=True), strict=True))
        for each in constraints:
            if each.joint_name in positions:
                raise _refusal(f"joint '{each.joint_name}' is constrained twice")
            inside = np.clip(each.position, *ranges.get(each.joint_name, (-np.inf, np.inf)))
            near = -each.tolerance_below <= inside - each.position <= each.tolerance_above
            positions[each.joint_name] = inside if near else each.position
        return JointGoal(positions)

    def _pose_goals(self, place: Any, turn: Any = None) -> list[JointGoal | PoseGoal]:
        """A goal for each primitive of the region: the largest ball that it holds."""
        region = place.constraint_region
        if not region.primitives or len(region.primitives) != len(region.primitive_poses):
            raise _refusal("a position constraint needs primitives with one pose each; meshes are not supported")
        check_count("goals", len(region.primitives), MAX_GOALS)
        lever = self._lever(place)
        rotation, tolerances = self._orientation(turn) if turn else (np.eye(3), np.full(3, _FREE))
        # The tolerances are not the tip's if the constraint is on another point or link, so they are left unused.
        exact = lever.any() or bool(turn and not self._is_tip(turn.link_name))
        if exact and not turn:
            raise _refusal(
                f"a position with no orientation must be that of the tip '{self._tip_for(place.link_name)}' itself"
            )
        spin = not exact and tolerances[2] >= _FREE
        angle = 0.0 if exact else _tilt_within(turn, tolerances) if spin else min(tolerances.min(), _MAX_ANGLE)

        goals: list[JointGoal | PoseGoal] = []
        for primitive, pose in zip(region.primitives, region.primitive_poses, strict=True):
            tip, radius = np.eye(4), _inner_radius(primitive)
            centre = self._frame(place.header) @ [*xyz(pose.position), 1]
            tip[:3, :3], tip[:3, 3] = rotation, centre[:3] + rotation @ lever
            position, orientation = position_and_quaternion(tip)
            turning = {"orientation": orientation, "orientation_tolerance": angle, "free_spin": bool(spin)}
            keywords: dict[str, Any] = turning if angle < _FREE else {}
            keywords["position_tolerance"] = 0.0 if exact else min(radius, _MAX_RADIUS)
            goals.append(PoseGoal(position, link=self._goal_link(place.link_name), **keywords))
        return goals

    def _tilt(self, path: Any, start: Array) -> float:
        """The largest tilt from the start that keeps the path constraints, or 0 if any will do."""
        if not (present := _present(path)):
            return 0.0
        supported = f"the only path constraint supported is one orientation of '{self._robot.tip}', free about its z"
        if present != {"orientation_constraints": 1}:
            raise _refusal(f"{supported}, not {', '.join(present)}")
        (constraint,) = path.orientation_constraints
        rotation, tolerances = self._orientation(constraint)
        if not self._is_tip(constraint.link_name) or tolerances[2] < _FREE:
            raise _refusal(f"{supported} (absolute_z_axis_tolerance of at least {_FREE})")
        if (allowed := _tilt_within(constraint, tolerances)) >= _FREE:
            return 0.0
        used = np.arccos(
            np.clip(rotation[:, 2] @ self._robot.pose(start, self._tip_for(constraint.link_name))[:3, 2], -1, 1)
        )
        if allowed - used < _LEAST_TILT:
            message = f"the tool starts {used:.3f} rad from the path constraint's axis, which allows {allowed:.3f}"
            raise PlanningError(Code.INVALID_START, message)
        return float(allowed - used)

    def _orientation(self, constraint: Any) -> tuple[Array, Array]:
        """The tip's rotation in the root frame, and the tolerances about the constrained link's axes."""
        given = [getattr(constraint, f"absolute_{axis}_axis_tolerance") for axis in "xyz"]
        if not all(tolerance >= 0 for tolerance in given) or constraint.parameterization not in _TILT_SHARE:
            raise _refusal("an orientation constraint needs tolerances of 0 or more, and a parameterization of 0 or 1")
        turn = pose_matrix("the constraint", (0, 0, 0), xyzw(constraint.orientation))
        return (self._frame(constraint.header) @ turn @ self._tip_in(constraint.link_name))[:3, :3], np.array(given)

    def _lever(self, place: Any) -> Array:
        """From a position constraint's point to the tip, in the tip's frame."""
        point = [*finite("target_point_offset", xyz(place.target_point_offset), 3, code=Code.INVALID_GOAL), 1]
        return -np.linalg.solve(self._tip_in(place.link_name), point)[:3].round(9)

    def _frame(self, header: Any) -> Array:
        return self._frame_pose(header.frame_id, header.stamp)

    def _is_tip(self, link: str) -> bool:
        return np.allclose(self._tip_in(link), np.eye(4), rtol=0, atol=1e-9)

    def _tip_in(self, link: str) -> Array:
        """The pose of its arm's tip in the frame of a link that is fixed to that. No name is the tip."""
        robot, name = self._robot, self._tip_for(link)
        mount, tip = robot.links[link or name], robot.links[name]
        if mount.body != tip.body:
            raise _refusal(f"goals are for the tip '{name}' or a link fixed to it, not '{link}'; see `tip`")
        return np.linalg.inv(mount.offset) @ tip.offset


def execution(goal: Any, robot: Robot, controllers: Sequence[str], now: int) -> Request:
    """An ExecuteTrajectory goal, for a node that sends to `controllers` and whose clock reads `now` ns.

    Planned joints that it leaves out keep still.
    """
    trajectory = goal.trajectory
    if trajectory.multi_dof_joint_trajectory.points:
        raise PlanningError(Code.INVALID_REQUEST, "multi-DOF trajectories are not supported")
    names, points = trajectory.joint_trajectory.joint_names, trajectory.joint_trajectory.points
    for_fingers = points and len(points[-1].positions) == len(names) and fingers.hand_of(robot, names)
    named = {PurePosixPath(name).name for name in getattr(goal, "controller_names", ())}  # older messages lack them
    ours = named & {PurePosixPath(name).name for name in controllers}
    if named and not (ours or for_fingers or isolation.is_simulated(controllers)):
        raise PlanningError(Code.INVALID_REQUEST, f"controller_names has none of this node's: {', '.join(controllers)}")
    if nanoseconds(trajectory.joint_trajectory.header.stamp) > now + _NOW:
        raise PlanningError(Code.INVALID_REQUEST, "the trajectory is stamped to start later, which is not supported")
    if for_fingers:
        return Request(stroke=fingers.stroke_to(robot, "fingers", dict(zip(names, points[-1].positions, strict=True))))
    missing = [name for name in robot.joint_names if name not in names]
    held = [Hold(missing)] if 0 < len(missing) < len(robot.joint_names) else []
    return Request(trajectory=trajectory_from(trajectory.joint_trajectory), constraints=held)


def _present(constraints: Any) -> dict[str, int]:
    return {kind: count for kind in _KINDS if (count := len(getattr(constraints, kind)))}


def _named(state: Any) -> dict[str, float]:
    """The known positions in a RobotState. Drivers give NaN for a joint that they do not read."""
    names, positions = state.joint_state.name, state.joint_state.position
    if len(names) != len(positions):
        raise PlanningError(Code.INVALID_START, f"the state has {len(positions)} positions for {len(names)} names")
    return {name: position for name, position in zip(names, positions, strict=True) if not np.isnan(position)}


def _tilt_within(constraint: Any, tolerances: Array) -> float:
    """The tilt of the z axis up to which the x and y tolerances hold, whatever the spin."""
    least = float(tolerances[:2].min())
    return least if least >= _FREE else min(least, _MAX_TILT) * _TILT_SHARE[constraint.parameterization]


def _inner_radius(primitive: SolidPrimitive) -> float:
    shares = {SolidPrimitive.SPHERE: [1.0], SolidPrimitive.BOX: [0.5] * 3, SolidPrimitive.CYLINDER: [0.5, 1.0]}
    share = shares.get(primitive.type, [])
    if not 0 < len(share) <= len(primitive.dimensions):
        raise _refusal("a position constraint's region must be spheres, boxes or cylinders, with their dimensions")
    return float(np.multiply(share, primitive.dimensions[: len(share)]).min())


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_GOAL, message)
