"""The services and actions of move_group."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from inspect import isawaitable
from pkgutil import resolve_name
from typing import Any
from xml.etree.ElementTree import Element

from geometry_msgs.msg import PoseStamped
from moveit_msgs import action, msg
from rclpy.action.server import ServerGoalHandle
from sensor_msgs.msg import JointState

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.requests import OK, Outcome, Request
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.ros import isolation
from tempopt_ros.ros.conversions import trajectory_message
from tempopt_ros.ros.frames import Frames
from tempopt_ros.ros.gateway import pause_arm
from tempopt_ros.ros.lanes import QUEUE, Lane, result_of
from tempopt_ros.ros.move_action import MoveAction
from tempopt_ros.ros.moveit import lines, names
from tempopt_ros.ros.moveit.codes import error_value
from tempopt_ros.ros.moveit.groups import read_groups
from tempopt_ros.ros.moveit.planning import PLANNER_IDS, Requests, execution
from tempopt_ros.ros.moveit.scene import SceneEditor
from tempopt_ros.ros.moveit.settings import allowed_for_request
from tempopt_ros.ros.moveit.topics import MoveItTopics
from tempopt_ros.ros.scene_messages import pose_message

_SCENE_CHANGES = "apply_planning_scene", "clear_octomap"  # the services that are served in order with the topics
_LARGE_SCENE = 50_000  # nested messages from which sending the scene halts all threads for over 15 ms


class MoveItBridge:
    """Its services and actions are offered only while nobody else offers them."""

    def __init__(
        self,
        topics: MoveItTopics,
        queries: Lane,
        planner: Planner,
        frames: Frames,
        srdf: Element | None,
        controllers: Sequence[str],
        has_gripper: bool,
    ) -> None:
        """It joins the node that has the `topics`, once that is ready."""
        node, commander = topics.node, topics.gateway.commander
        assert commander, "the node is not ready"
        self._node, self._gateway, self._commander = node, topics.gateway, commander
        self._topics, self._queries, self._controllers = topics, queries, controllers
        self._has_gripper = has_gripper or isolation.is_simulated(controllers)  # whose fingers obey the events
        self._planner, self._scene = planner, planner.scene
        groups = read_groups(srdf, planner.robot.description)
        self._requests = Requests(self._scene, frames.transform, commander.posture, groups)
        self._editor = topics.editor = SceneEditor(self._scene, frames.await_transform, frames.posture)
        self._editor.share(True)
        self._services: list[Any] = []
        self._actions: dict[str, MoveAction] = {}
        self._unanswered: set[object] = set()
        self._claim = names.Claim(node, self)
        node.every(names.PERIOD, self._claim.update)

    def open(self) -> None:
        """Each name is served by the method that is called after it."""
        node = self._node
        for name, kind in names.SERVICES.items():
            serve = getattr(self, f"_{name}")
            serve, lane = (serve, self._topics.lane) if name in _SCENE_CHANGES else (self._query(serve), self._queries)
            service = node.create_service(resolve_name(kind), name, serve, qos_profile=QUEUE, callback_group=lane)
            self._services.append(service)
        for name, kind in names.ACTIONS.items():
            serve = self._goal(getattr(self, f"_{name}"))
            self._actions[name] = MoveAction(node, self._gateway, resolve_name(kind), name, serve)
        self._editor.share(False)

    def interrupt(self, why: str) -> bool:
        if any(server.moving for server in self._actions.values()):
            self._gateway.stop(f"{why}, and may be executing the same goal")
        return not self._unanswered

    def close(self) -> None:
        while self._services:
            self._node.destroy_service(self._services.pop())
        while self._actions:
            self._actions.popitem()[1].destroy()
        self._editor.share(True)

    def _query(self, method: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
        """No client waits for a scene message to take effect, so a request waits for those that came before it."""

        async def serve(*arguments: Any) -> Any:
            self._unanswered.add(key := object())
            try:
                await result_of(self._topics.lane.after_backlog)
                answer = method(*arguments)
                return await answer if isawaitable(answer) else answer
            finally:
                self._unanswered.remove(key)

        return serve

    def _goal(self, method: Callable[..., Any]) -> Callable[[ServerGoalHandle], Awaitable[Any]]:
        """As `_query`. The method also gets a check that no stop has come during the wait."""

        async def serve(handle: ServerGoalHandle) -> Any:
            return await self._query(method)(handle, self._commander.watch_for_stops())

        return serve

    def _uncontested(self, make: Callable[[], Request], check_stops: Callable[[], None] = lambda: None) -> Request:
        check_stops()
        if objection := self._claim.objection():
            raise PlanningError(Code.NOT_READY, objection)
        return make()

    def _executable(self, make: Callable[[], Request], check_stops: Callable[[], None]) -> Request:
        request = self._uncontested(make, check_stops)
        if request.stroke and not self._has_gripper:
            raise PlanningError(Code.NO_CONTROLLER, "the fingers cannot be moved, as the node has no `gripper`")
        return request

    def _apply_planning_scene(self, request: Any, response: Any) -> Any:
        self._topics.catch_up()
        response.success = self._topics.apply(self._editor.planning_scene(request.scene), answered=True)
        return response

    def _clear_octomap(self, _: Any, response: Any) -> Any:
        self._topics.catch_up()
        self._editor.clear_octomap()
        return response

    def _get_planning_scene(self, _: Any, response: Any) -> Any:
        if self._editor.message_count() > _LARGE_SCENE:  # a stop would have to wait, so the arm does
            pause_arm(self._commander, self._queries)
        try:
            response.scene.robot_state = self._state(self._commander.posture())
        except PlanningError as error:
            self._node.get_logger().warning(f"the planning scene goes out with no joint state: {error}")
        self._editor.describe(response.scene, msg)
        return response

    def _query_planner_interface(self, _: Any, response: Any) -> Any:
        description = msg.PlannerInterfaceDescription(name="tempopt", pipeline_id="tempopt", planner_ids=PLANNER_IDS)
        response.planner_interfaces = [description]
        return response

    def _get_planner_params(self, _: Any, response: Any) -> Any:
        return response  # the planner's settings are the node's parameters

    def _set_planner_params(self, request: Any, response: Any) -> Any:
        if keys := ", ".join(request.params.keys):
            reason = f"set_planner_params cannot set {keys:.200}; use the node's parameters"
            self._gateway.report(Outcome(Code.INVALID_REQUEST.value, reason))
        return response

    async def _planned(
        self, make: Callable[[], Request], finish: Callable[[Trajectory], Trajectory] = lambda planned: planned
    ) -> Outcome:
        make = cache(make)
        outcome = await self._gateway.plan(partial(self._uncontested, make))
        try:
            if outcome.trajectory and (finished := finish(outcome.trajectory)) is not outcome.trajectory:
                make().adapted(self._planner).verify(finished)
                outcome = replace(outcome, trajectory=finished)
        except Exception as error:
            outcome = Outcome.of(error)
        if not outcome.success:
            self._node.get_logger().warning(f"plan refused, {outcome.code}: {outcome.message}")
        return outcome

    async def _plan_kinematic_path(self, request: Any, response: Any) -> Any:
        asked, plan = request.motion_plan_request, response.motion_plan_response
        outcome = await self._planned(partial(self._requests.motion, asked), partial(self._requests.finished, asked))
        plan.group_name, plan.planning_time = asked.group_name, outcome.planning_time
        plan.error_code, (plan.trajectory_start, plan.trajectory) = (
            _error_code(outcome),
            self._motion_of(outcome, asked),
        )
        return response

    async def _compute_cartesian_path(self, request: Any, response: Any) -> Any:
        def checked(trajectory: Trajectory) -> Trajectory:
            lines.check_jumps(self._requests.seen_from(request.link_name, request.group_name), trajectory, request)
            return trajectory

        outcome = await self._planned(partial(self._requests.cartesian, request), checked)
        response.start_state, response.solution = self._motion_of(outcome, request)
        response.error_code, response.fraction = _error_code(outcome), float(outcome.success)
        return response

    async def _compute_ik(self, request: Any, response: Any) -> Any:
        outcome = await self._planned(partial(self._requests.inverse_kinematics, request.ik_request))
        response.error_code = _error_code(outcome)
        if outcome.trajectory:
            response.solution = self._state(outcome.trajectory.positions[-1])
        return response

    def _compute_fk(self, request: Any, response: Any) -> Any:
        try:
            poses = self._requests.forward_kinematics(request)
        except PlanningError as error:
            response.error_code = _error_code(Outcome.of(error))
            return response
        response.pose_stamped = [PoseStamped(header=request.header, pose=pose_message(pose)) for pose in poses]
        response.fk_link_names, response.error_code = request.fk_link_names, _error_code(Outcome(OK, ""))
        return response

    async def _execute_trajectory(self, handle: ServerGoalHandle, check_stops: Callable[[], None]) -> Any:
        now = self._node.get_clock().now().nanoseconds
        request = partial(execution, handle.request, self._scene.robot, self._controllers, now)
        outcome = await self._actions["execute_trajectory"].move(
            handle, partial(self._executable, request, check_stops)
        )
        return action.ExecuteTrajectory.Result(error_code=_error_code(outcome))

    async def _move_action(self, handle: ServerGoalHandle, check_stops: Callable[[], None]) -> Any:
        options, server = handle.request.planning_options, self._actions["move_action"]

        def request() -> Request:
            allowed = allowed_for_request(options.planning_scene_diff, msg.PlanningScene(), self._scene)
            return replace(self._requests.move(handle.request, self._commander.moving), allowed=allowed)

        if options.plan_only:
            outcome = await self._planned(request, partial(self._requests.finished, handle.request.request))
            server.conclude(handle, outcome)
        else:
            outcome = await server.move(handle, partial(self._executable, request, check_stops))
        result = action.MoveGroup.Result(error_code=_error_code(outcome), planning_time=outcome.planning_time)
        result.trajectory_start, result.planned_trajectory = self._motion_of(outcome, handle.request.request)
        if outcome.success and not options.plan_only:
            result.executed_trajectory = result.planned_trajectory
        return result

    def _motion_of(self, outcome: Outcome, asked: Any) -> tuple[msg.RobotState, msg.RobotTrajectory]:
        if not (trajectory := outcome.trajectory):
            return msg.RobotState(), msg.RobotTrajectory()
        own = trajectory_message(self._requests.of_group(trajectory, asked.group_name))
        return self._state(trajectory.positions[0]), msg.RobotTrajectory(joint_trajectory=own)

    def _state(self, posture: Array) -> msg.RobotState:
        return msg.RobotState(joint_state=JointState(name=self._scene.robot.joint_names, position=posture.tolist()))


def _error_code(outcome: Outcome) -> msg.MoveItErrorCodes:
    return msg.MoveItErrorCodes(val=error_value(outcome), message=outcome.message, source="tempopt")
