"""MoveIt's planning requests as the commander's. A constraint is kept, made tighter or refused, but never dropped."""

from dataclasses import replace
from typing import Any

import numpy as np
from shape_msgs.msg import SolidPrimitive

from tempopt_ros.errors import Array, Code, PlanningError, finite, unknown
from tempopt_ros.execution.commander import Commander
from tempopt_ros.execution.requests import Request
from tempopt_ros.goals import AnyOf, JointGoal, PoseGoal
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import MAX_GOALS, check_count, pose_matrix, position_and_quaternion, xyz, xyzw
from tempopt_ros.ros.scene_messages import FramePose, pose_from

_FREE = 3.14  # rad: a tolerance of half a turn, as people write it, allows any angle
_TILT_SHARE = {0: 1.0, 1: 2 / np.pi}  # by parameterization: a rotation vector's x and y reach π/2 times the tilt
_KINDS = ("joint_constraints", "position_constraints", "orientation_constraints", "visibility_constraints")


class Requests:
    """Reads the fields of the messages, and so needs no moveit_msgs."""

    def __init__(self, commander: Commander, frame_pose: FramePose) -> None:
        self._commander, self._frame_pose = commander, frame_pose

    def motion(self, message: Any, from_here: bool = False) -> Request:
        """A MotionPlanRequest. As in MoveIt, one that is to be executed starts `from_here`, whatever it says."""
        if message.trajectory_constraints.constraints:
            raise _refusal("trajectory_constraints are not supported")
        if not message.goal_constraints:
            raise _refusal("goal_constraints is empty")
        check_count("goals", len(message.goal_constraints), MAX_GOALS)
        goals = [goal for constraints in message.goal_constraints for goal in self._goals(constraints)]
        if message.planner_id == "CIRC":
            raise _refusal("circular motions are not supported")
        if message.planner_id == "LIN":
            places = [place for constraints in message.goal_constraints for place in constraints.position_constraints]
            if any(isinstance(goal, JointGoal) for goal in goals) or any(self._lever(each).any() for each in places):
                raise _refusal(f"a LIN motion needs a pose goal for the tip '{self._robot.tip}'")
            goals = [replace(goal, line=True) for goal in goals if isinstance(goal, PoseGoal)]
        start = self._commander.posture() if from_here else self.start(message.start_state)
        if from_here and self._commander.moving and _present(message.path_constraints):
            raise PlanningError(Code.ARM_MOVING, "a motion with path_constraints starts at rest, but the arm is moving")
        options = self._options(message, start, timeout=message.allowed_planning_time)
        return Request(goals[0] if len(goals) == 1 else AnyOf(goals), start=start, options=options)

    def cartesian(self, message: Any) -> Request:
        """A GetCartesianPath request: straight lines through the waypoints."""
        check_count("waypoints", len(message.waypoints), MAX_GOALS)
        if not message.waypoints:
            raise _refusal("waypoints is empty")
        if np.linalg.norm(self._tip_in(message.link_name)[:3, 3]) > 1e-9:
            raise _refusal(f"only the tip '{self._robot.tip}' can follow a line, not '{message.link_name}'")
        *via, goal = (self._exact(message.header, pose, message.link_name, line=True) for pose in message.waypoints)
        start = self.start(message.start_state)
        return Request(goal, via, start, options=self._options(message, start))

    def inverse_kinematics(self, message: Any) -> Request:
        """A PositionIKRequest, as a motion to the pose: its end is a solution that the arm can get to."""
        if _present(message.constraints) or message.pose_stamped_vector:
            raise _refusal("compute_ik takes one pose and no constraints")
        goal = self._exact(message.pose_stamped.header, message.pose_stamped.pose, message.ik_link_name)
        return Request(goal, start=self.start(message.robot_state))

    def forward_kinematics(self, message: Any) -> list[Array]:
        """The poses that a GetPositionFK request asks for."""
        robot, posture = self._robot.with_joints(_named(message.robot_state)), self.start(message.robot_state)
        frame = message.header.frame_id
        origin = robot.pose(posture, frame) if frame in robot.links else self._frame(message.header)
        return [np.linalg.inv(origin) @ robot.pose(posture, link) for link in message.fk_link_names]

    def start(self, state: Any) -> Array:
        """The posture in a RobotState. Joints that it leaves out are as measured."""
        held, chain, given = self._commander.planner.scene.attached, self._robot.joint_names, _named(state)
        if any(body.object.id not in held for body in state.attached_collision_objects):
            raise PlanningError(Code.INVALID_START, "attach objects in the scene, not in a request's robot state")
        if given and given.keys().isdisjoint(chain) and not state.is_diff:
            raise unknown("joint", next(iter(given)), chain, Code.INVALID_START)
        if not given.keys() >= set(chain):
            given = dict(zip(chain, self._commander.posture(), strict=True)) | given
        return finite("the start state", [given[name] for name in chain], -1, code=Code.INVALID_START)

    @property
    def _robot(self) -> Robot:
        return self._commander.planner.robot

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

    def _goals(self, constraints: Any) -> list[JointGoal | PoseGoal]:
        """The alternatives that meet one entry of goal_constraints."""
        match _present(constraints):
            case {"joint_constraints": _, **others} if not others:
                return [self._joint_goal(constraints.joint_constraints)]
            case {"position_constraints": 1, **others} if others in ({}, {"orientation_constraints": 1}):
                return self._pose_goals(*constraints.position_constraints, *constraints.orientation_constraints)
            case present:
                found = ", ".join(f"{count} {kind}" for kind, count in present.items()) or "no constraints"
                raise _refusal(f"a goal is joint constraints, or one position and at most one orientation, not {found}")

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
            raise _refusal(f"a position with no orientation must be that of the tip '{self._robot.tip}' itself")
        spin = not exact and tolerances[2] >= _FREE
        angle = 0.0 if exact else _tilt_within(turn, tolerances) if spin else min(tolerances.min(), 1.0)

        goals: list[JointGoal | PoseGoal] = []
        for primitive, pose in zip(region.primitives, region.primitive_poses, strict=True):
            tip, radius = np.eye(4), _inner_radius(primitive)
            centre = self._frame(place.header) @ [*xyz(pose.position), 1]
            tip[:3, :3], tip[:3, 3] = rotation, centre[:3] + rotation @ lever
            position, orientation = position_and_quaternion(tip)
            turning = {"orientation": orientation, "orientation_tolerance": angle, "free_spin": bool(spin)}
            keywords: dict[str, Any] = turning if angle < _FREE else {}
            goals.append(PoseGoal(position, position_tolerance=0.0 if exact else min(radius, 10.0), **keywords))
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
        used = np.arccos(np.clip(rotation[:, 2] @ self._robot.pose(start)[:3, 2], -1, 1))
        if allowed - used < 1e-3:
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

    def _exact(self, header: Any, pose: Any, link: str, line: bool = False) -> PoseGoal:
        tip = self._frame(header) @ pose_from("the goal", pose, Code.INVALID_GOAL) @ self._tip_in(link)
        return PoseGoal(*position_and_quaternion(tip), line=line)

    def _lever(self, place: Any) -> Array:
        """From a position constraint's point to the tip, in the tip's frame."""
        point = [*finite("target_point_offset", xyz(place.target_point_offset), 3, code=Code.INVALID_GOAL), 1]
        return -np.linalg.solve(self._tip_in(place.link_name), point)[:3].round(9)

    def _frame(self, header: Any) -> Array:
        return self._frame_pose(header.frame_id, header.stamp)

    def _is_tip(self, link: str) -> bool:
        return np.allclose(self._tip_in(link), np.eye(4), rtol=0, atol=1e-9)

    def _tip_in(self, link: str) -> Array:
        """The tip's pose in the frame of a link that is fixed to it. No name is the tip."""
        robot = self._robot
        if link and link not in robot.links:
            raise unknown("link", link, robot.links, Code.INVALID_GOAL)
        mount, tip = robot.links[link or robot.tip], robot.links[robot.tip]
        if mount.body != tip.body:
            raise _refusal(f"goals are for the tip '{robot.tip}' or a link fixed to it, not '{link}'; see `tip`")
        return np.linalg.inv(mount.offset) @ tip.offset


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
    return least if least >= _FREE else min(least, 1.5) * _TILT_SHARE[constraint.parameterization]


def _inner_radius(primitive: SolidPrimitive) -> float:
    shares = {SolidPrimitive.SPHERE: [1.0], SolidPrimitive.BOX: [0.5] * 3, SolidPrimitive.CYLINDER: [0.5, 1.0]}
    share = shares.get(primitive.type, [])
    if not 0 < len(share) <= len(primitive.dimensions):
        raise _refusal("a position constraint's region must be spheres, boxes or cylinders, with their dimensions")
    return float(np.multiply(share, primitive.dimensions[: len(share)]).min())


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_GOAL, message)
