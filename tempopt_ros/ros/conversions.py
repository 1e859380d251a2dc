"""ROS messages to and from the library's types. In a request, zero or empty means "not set"."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import coal
import numpy as np
from builtin_interfaces.msg import Duration, Time
from geometry_msgs.msg import Point, Quaternion
from numpy.typing import ArrayLike
from tempopt_interfaces import msg
from tempopt_interfaces.action import Execute
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, finite, unit_quaternion
from tempopt_ros.execution.motions import columns
from tempopt_ros.execution.requests import Outcome, Request
from tempopt_ros.execution.scene_clock import SceneClock
from tempopt_ros.files.tasks import read_task
from tempopt_ros.model.goals import LATEST, JointGoal, Payload, PoseGoal
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.steps import AnyOf, Goal, Shift, leaves
from tempopt_ros.model.trajectory import Action, BindingLimit, Touch, Trajectory, Visit
from tempopt_ros.robot.robot import Robot
from tempopt_ros.simulation import controller as simulated_controller
from tempopt_ros.verify.limits import MAX_POINTS

MAX_GOALS = 2000  # in one request, alternatives included
MAX_PATH_POINTS = 20_000
NANO = 10**9
SAME_START = 1e-5  # s; a stamp loses digits as a number of seconds
_POSE_OPTIONS = ("position_tolerance", "orientation_tolerance", "free_spin", "line")


def xyz(point: Point) -> tuple[float, float, float]:
    return point.x, point.y, point.z


def xyzw(quaternion: Quaternion) -> tuple[float, float, float, float]:
    return quaternion.x, quaternion.y, quaternion.z, quaternion.w


def nanoseconds(time: Time | Duration) -> int:
    return time.sec * NANO + time.nanosec


def time_message(time: int, kind: type = Time) -> Any:
    return kind(sec=time // NANO, nanosec=time % NANO)


def scene_time(stamp: Time, clock: SceneClock) -> float | None:
    return clock.time_of(nanoseconds(stamp)) if nanoseconds(stamp) else None


def trajectory_message(trajectory: Trajectory, stamp: int = 0) -> JointTrajectory:
    """Every knot with all three of its values, from which the controller rebuilds the very curve that was verified."""
    times = np.rint(trajectory.times * NANO).astype(np.int64).tolist()
    rows = (trajectory.positions.tolist(), trajectory.velocities.tolist(), trajectory.accelerations.tolist())
    points = [
        JointTrajectoryPoint(positions=q, velocities=v, accelerations=a, time_from_start=time_message(time, Duration))
        for time, q, v, a in zip(times, *rows, strict=True)
    ]
    message = JointTrajectory(joint_names=list(trajectory.joint_names), points=points)
    message.header.stamp = time_message(stamp)
    return message


def trajectory_from(message: JointTrajectory) -> Trajectory:
    """A trajectory whose first point is at time 0. It is well shaped, but not verified."""
    rows = [_rows(message, field) for field in ("positions", "velocities", "accelerations")]
    times = np.array([nanoseconds(point.time_from_start) for point in message.points])
    if len(times) < 2 or (np.diff(times) <= 0).any():
        raise PlanningError(Code.INVALID_REQUEST, "a trajectory needs two or more points at strictly rising times")
    return Trajectory(tuple(message.joint_names), (times - times[0]) / NANO, rows[0], rows[1], rows[2])


def simulator_message(message: JointTrajectory) -> simulated_controller.Message:
    points = [
        simulated_controller.Point(nanoseconds(p.time_from_start), p.positions, p.velocities, p.accelerations, p.effort)
        for p in message.points
    ]
    return simulated_controller.Message(nanoseconds(message.header.stamp), message.joint_names, points)


def pose_matrix(what: str, position: ArrayLike, orientation: ArrayLike, code: Code = Code.INVALID_GOAL) -> Array:
    """A position and an (x, y, z, w) quaternion, checked, as a 4 x 4 matrix."""
    pose = np.eye(4)
    pose[:3, 3] = finite(f"{what}'s position", position, 3, code=code)
    pose[:3, :3] = coal.Quaternion(unit_quaternion(f"{what}'s orientation", orientation, code)).matrix()
    return pose


def position_and_quaternion(pose: Array) -> tuple[Array, Array]:
    return pose[:3, 3], coal.Quaternion(pose[:3, :3].copy()).coeffs().copy()


def goal_from(goal: msg.Goal, frame_pose: Callable[[str], Array]) -> JointGoal | PoseGoal:
    if goal.time and (goal.earliest or goal.latest):
        raise PlanningError(Code.INVALID_GOAL, "a goal takes either `time` or `earliest` and `latest`")
    window = (goal.earliest, goal.latest or LATEST) if goal.earliest or goal.latest else None
    arrival = {"time": goal.time or window, "stop": goal.stop, "dwell": goal.dwell}
    if len(goal.joints) or goal.joint_names:
        for name in ("position", "orientation", "frame", "velocity", *_POSE_OPTIONS):
            if getattr(goal, name):
                raise PlanningError(Code.INVALID_GOAL, f"a goal with `joints` cannot have `{name}`")
        velocities = _by_name("the goal's velocities", goal.joint_names, goal.velocities) if goal.velocities else None
        return JointGoal(_by_name("the goal", goal.joint_names, goal.joints), velocities, **arrival)
    if goal.velocities:
        raise PlanningError(Code.INVALID_GOAL, "`velocities` go with `joints`; a pose goal has a `velocity`")
    if not goal.position:
        raise PlanningError(Code.INVALID_GOAL, "a goal needs `joints` or `position`")
    options = {name: getattr(goal, name) for name in _POSE_OPTIONS}
    in_its_frame = PoseGoal(
        goal.position, goal.orientation or None, velocity=goal.velocity or None, **options, **arrival
    )
    return _in_root_frame(in_its_frame, frame_pose(goal.frame))


def request_from(message: Any, robot: Robot, frame_pose: Callable[[str], Array]) -> Request:
    """The request in a Plan.Request or a Move.Goal. A thing may be given by its field or in `task`, but not in both."""
    given = _given_by_fields(message, frame_pose)
    task = _task(message.task, robot, frame_pose) if message.task.strip() else {}
    for key in given.keys() & task.keys():
        raise PlanningError(Code.INVALID_REQUEST, f"`{key}` is given both in `task` and by the request's own fields")
    given |= task
    has_path = bool(message.path.points)
    if ("goal" in given) == has_path or (message.any_of and message.goal != _NO_GOAL):
        raise PlanningError(Code.INVALID_GOAL, "a request needs exactly one of `goal`, `any_of` and `path`")
    options = {name: given.pop(name) for name in MoveOptions.declared() if name in given}
    start = _start(message, robot.joint_names) if hasattr(message, "start") else {}
    given["queue"] = getattr(message, "queue", False)
    if not has_path:
        return Request(options=options, **start, **given)
    if given.pop("via", None) or start:
        raise PlanningError(Code.INVALID_REQUEST, "a request with a `path` cannot have `via` or `start`")
    check_count("points", len(message.path.points), MAX_PATH_POINTS)
    names = message.path.joint_names or robot.joint_names
    path = _rows(message.path, "positions", len(names)).take(columns(names, robot), axis=1)
    return Request(path=path, deviation=message.deviation or Request.deviation, options=options, **given)


def _given_by_fields(message: Any, frame_pose: Callable[[str], Array]) -> dict[str, Any]:
    """The keywords of `Planner.plan` that are set in a request's own fields."""
    check_count("goals", len(message.via) + len(message.any_of), MAX_GOALS)
    given: dict[str, Any] = {name: value for name in MoveOptions.declared() if (value := getattr(message, name, 0))}
    if message.payload_mass:
        given["payload"] = Payload(message.payload_mass, xyz(message.payload_center))
    via: list[list[JointGoal | PoseGoal]] = []
    for entry in message.via:
        if not (entry.or_previous and via):
            via.append([])
        via[-1].append(goal_from(entry, frame_pose))
    if via:
        given["via"] = [_one_of(each) for each in via]
    if message.any_of or message.goal != _NO_GOAL:
        given["goal"] = _one_of([goal_from(entry, frame_pose) for entry in message.any_of or [message.goal]])
    return given


def _task(text: str, robot: Robot, frame_pose: Callable[[str], Array]) -> dict[str, Any]:
    """As `read_task`, with each pose taken from any frame that the node knows into the root frame."""

    def placed(step: PoseGoal | Shift) -> PoseGoal | Shift:
        if isinstance(step, PoseGoal):
            return _in_root_frame(step, frame_pose(step.frame or ""))
        if step.frame in ("root", "tool"):
            return step
        return replace(step, offset=frame_pose(step.frame)[:3, :3] @ np.asarray(step.offset), frame="root")

    task = read_task(text, robot, placed)
    steps = [*task.get("via", ()), *([task["goal"]] if "goal" in task else [])]
    check_count("goals", sum(1 for step in steps for _ in leaves(step)) - 1, MAX_GOALS)
    return task


def _in_root_frame(goal: PoseGoal, frame: Array) -> PoseGoal:
    has_orientation = goal.orientation is not None
    pose = pose_matrix("the goal", goal.position, goal.orientation if goal.orientation is not None else (0, 0, 0, 1))
    position, orientation = position_and_quaternion(frame @ pose)
    arc = None if goal.arc is None else frame[:3, :3] @ np.asarray(goal.arc) + frame[:3, 3]
    velocity = None if goal.velocity is None else frame[:3, :3] @ np.asarray(goal.velocity)
    turned = orientation if has_orientation else None
    return replace(goal, position=position, orientation=turned, arc=arc, velocity=velocity, frame=None)


def with_stamps(request: Request, message: Any, clock: SceneClock) -> Request:
    """The request with the times of its Plan.Request, Move.Goal or Execute.Goal."""
    if hasattr(message, "stamp"):
        return replace(request, stamp=scene_time(message.stamp, clock), start_at=scene_time(message.start_at, clock))
    own, start_at = (scene_time(each, clock) for each in (message.trajectory.header.stamp, message.start_at))
    if own is not None and start_at is not None and abs(own - start_at) > SAME_START:
        raise PlanningError(Code.INVALID_REQUEST, "the trajectory holds only from its own stamp, and start_at differs")
    return replace(request, start_at=start_at if own is None else own)


def fill_result(result: Any, outcome: Outcome, clock: SceneClock | None = None) -> Any:
    """Fill a Plan.Response or a Move.Result."""
    result.success, result.code, result.message = outcome.success, outcome.code, outcome.message
    result.planning_time = outcome.planning_time
    if trajectory := outcome.trajectory:
        result.trajectory, result.duration = trajectory_message(trajectory), trajectory.duration
        result.via_times, result.choices = list(map(float, trajectory.via_times)), list(map(int, trajectory.choices))
        result.explanation = [
            msg.BindingLimit(limit=limit, joint=joint, saving=float(saving))
            for limit, joint, saving in trajectory.explanation
        ]
        result.sure_saving = trajectory.sure_saving
        result.actions, result.touches = _action_messages(trajectory), _touch_messages(trajectory)
        result.orders = [msg.Order(steps=list(map(int, order))) for order in trajectory.orders]
        result.visits = [_visit_message(visit) for visit in trajectory.visits]
        result.notes = list(trajectory.notes)
    if clock and outcome.start_at is not None:
        result.start_at = result.trajectory.header.stamp = time_message(max(clock.stamp_of(outcome.start_at), 1))
    return result


def planned_from(result: Any) -> Trajectory:
    """The whole trajectory in a Plan.Response or a Move.Result."""
    return replace(
        _with_actions(result),
        via_times=tuple(result.via_times),
        choices=tuple(result.choices),
        explanation=tuple(BindingLimit(each.limit, each.joint, each.saving) for each in result.explanation),
        sure_saving=result.sure_saving,
        orders=tuple(tuple(order.steps) for order in result.orders),
        notes=tuple(result.notes),
        visits=tuple(map(_visit_from, result.visits)),
    )


def execution_from(goal: Execute.Goal) -> Request:
    payload = Payload(goal.payload_mass, xyz(goal.payload_center)) if goal.payload_mass else None
    options = {"timeout": goal.timeout} if goal.timeout else {}
    return Request(trajectory=_with_actions(goal), payload=payload, options=options, queue=goal.queue)


def execute_goal(trajectory: Trajectory, payload: Payload | None = None, queue: bool = False) -> Execute.Goal:
    stamp = max(round(trajectory.start_time * NANO), 1) if trajectory.tied_to_time else 0
    goal = Execute.Goal(trajectory=trajectory_message(trajectory, stamp), queue=queue)
    goal.actions, goal.touches = _action_messages(trajectory), _touch_messages(trajectory)
    if payload:
        x, y, z = np.asarray(payload.center, dtype=float).tolist()
        goal.payload_mass, goal.payload_center = float(payload.mass), Point(x=x, y=y, z=z)
    return goal


def action_message(action: Action) -> msg.TaskAction:
    message = msg.TaskAction(time=float(action.time), kind=action.kind, name=action.name, link=action.link)
    message.joint_names, message.joints = list(action.joints), list(map(float, action.joints.values()))
    message.dwell, message.wait = float(action.dwell), bool(action.wait)
    message.pose = finite("an action's pose", action.pose, -1).tolist()
    message.velocity = finite("an action's velocity", action.velocity, -1).tolist()
    return message


def action_from(message: msg.TaskAction) -> Action:
    joints = _by_name(f"the {message.kind:.20} of {message.name!r:.80}", message.joint_names, message.joints)
    if isinstance(joints, list) and joints:
        raise PlanningError(Code.INVALID_REQUEST, f"the joints of the action {message.name!r:.80} have no names")
    finite("an action's joints", message.joints, -1)
    if not 0 <= message.dwell <= LATEST:
        raise PlanningError(Code.INVALID_REQUEST, f"a dwell must be from 0 to {LATEST:g} s, not {message.dwell}")
    action = Action(message.time, message.kind, message.name, dict(joints), message.dwell, message.wait, message.link)
    velocity = finite("an action's velocity", message.velocity, 3).tolist() if message.velocity else ()
    return action._replace(pose=tuple(message.pose), velocity=tuple(velocity))


def _visit_message(visit: Visit) -> msg.Visit:
    return msg.Visit(**{name: float(value or 0.0) for name, value in visit._asdict().items()})


def _visit_from(message: msg.Visit) -> Visit:
    return Visit(message.time, message.velocity_scale, message.acceleration_scale, message.max_tool_speed or None)


def _action_messages(trajectory: Trajectory) -> list[msg.TaskAction]:
    return [action_message(action) for action in trajectory.actions]


def _touch_messages(trajectory: Trajectory) -> list[msg.Touch]:
    return [
        msg.Touch(begin=float(begin), end=float(end), names=list(names), leaving=bool(leaving))
        for begin, end, names, leaving in trajectory.touches
    ]


def _with_actions(message: Any) -> Trajectory:
    """The trajectory of a result or an Execute.Goal, with its actions and touches. A stamp ties it to that time."""
    stamp = nanoseconds(message.trajectory.header.stamp)
    touches = tuple(Touch(each.begin, each.end, tuple(each.names), each.leaving) for each in message.touches)
    return replace(
        trajectory_from(message.trajectory),
        actions=tuple(map(action_from, message.actions)),
        touches=touches,
        start_time=stamp / NANO,
        tied_to_time=stamp != 0,
    )


def check_count(what: str, count: int, most: int) -> None:
    if count > most:
        raise PlanningError(Code.INVALID_REQUEST, f"a request may have {most} {what}, not {count}")


_NO_GOAL = msg.Goal()


def _one_of(goals: list[JointGoal | PoseGoal]) -> Goal:
    return goals[0] if len(goals) == 1 else AnyOf(goals)


def _rows(message: JointTrajectory, field: str, count: int | None = None) -> Array:
    check_count("points", len(message.points), MAX_POINTS)
    count = count or len(message.joint_names)
    rows = [getattr(point, field) for point in message.points]
    for index, row in enumerate(rows):
        if len(row) != count:
            raise PlanningError(Code.INVALID_REQUEST, f"point {index} has {len(row)} {field} for {count} joints")
    return finite(f"the points' {field}", np.reshape(rows, (len(rows), count)), -1, count)


def _by_name(what: str, names: Sequence[str], values: Sequence[float], code: Code = Code.INVALID_GOAL) -> Any:
    if names and not len(values) == len(names) == len(set(names)):
        raise PlanningError(code, f"{what} has {len(values)} values for {len(set(names))} different joint names")
    return dict(zip(names, values, strict=True)) if names else list(values)


def _start(message: Any, chain: tuple[str, ...]) -> dict[str, Any]:
    state, fields = message.start, {}
    given = {
        "start": state.position,
        "start_velocity": state.velocity,
        "start_acceleration": message.start_acceleration,
    }
    for key, values in given.items():
        if len(values) or (key == "start" and state.name):
            fields[key] = _by_name(key, state.name, values, Code.INVALID_START)
            if state.name and key != "start":
                fields[key] = [fields[key].get(name, 0.0) for name in chain]
    return fields
