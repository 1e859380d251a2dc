"""The services, actions and topics of move_group."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from geometry_msgs.msg import PoseStamped
from moveit_msgs import action, msg
from rclpy.action.server import ServerGoalHandle
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.execution.requests import OK, Outcome, Request
from tempopt_ros.ros.conversions import trajectory_message
from tempopt_ros.ros.move_action import QUEUE, MoveAction
from tempopt_ros.ros.moveit import lines, names
from tempopt_ros.ros.moveit.codes import ERROR_CODES, FAILURE
from tempopt_ros.ros.moveit.groups import read_groups
from tempopt_ros.ros.moveit.planning import PLANNER_IDS, Requests, execution
from tempopt_ros.ros.moveit.scene import Refused, SceneEditor
from tempopt_ros.ros.scene_messages import measured_posture, pose_message
from tempopt_ros.trajectory import Trajectory

if TYPE_CHECKING:
    from tempopt_ros.ros.planner_node import PlannerNode

Edit = Callable[[Any], Iterable[Refused]]


class _Action(MoveAction):
    @property
    def moving(self) -> bool:
        return bool(self._jobs)

    def destroy(self) -> None:
        self._server.destroy()


class MoveItBridge:
    """The topics are read at all times. The services and actions are offered only while nobody else offers them."""

    def __init__(self, node: "PlannerNode") -> None:
        if not node.settings["moveit"]:
            return
        self._node, self._commander, self._scene = node, node.commander, node.commander.planner.scene
        groups = read_groups(node._description.srdf(), self._scene.robot.description)
        self._requests = Requests(self._scene, node.frames.transform, node.commander.posture, groups)
        posture = partial(measured_posture, node.commander)
        self._editor = editor = SceneEditor(self._scene, node.frames.transform, posture)
        editor.share(True)
        self._edits: dict[Any, Edit] = {}
        for kind, topic, edit in (
            (msg.CollisionObject, "collision_object", editor.collision_object),
            (msg.AttachedCollisionObject, "attached_collision_object", editor.attached_object),
            (msg.PlanningScene, "planning_scene", editor.planning_scene),
            (msg.PlanningSceneWorld, "planning_scene_world", editor.world),
        ):
            self._edits |= dict.fromkeys(self._subscribe(kind, topic, self._receiver(edit)), edit)
        edit = editor.monitored_scene
        monitored = node.create_subscription(msg.PlanningScene, "monitored_planning_scene", self._receiver(edit), QUEUE)
        self._edits[monitored] = edit
        self._subscribe(String, "trajectory_execution_event", self._on_event)

        self._services: list[Any] = []
        self._actions: dict[str, _Action] = {}
        self._unanswered = 0
        self._claim = names.Claim(node, self)
        node.every(names.PERIOD, self._claim.update)

    def open(self) -> None:
        """Each name is served by the method that is called after it."""
        node = self._node
        for name, kind in names.SERVICES.items():
            options: dict[str, Any] = {"qos_profile": QUEUE, "callback_group": node.concurrent}
            self._services.append(node.create_service(resolve_name(kind), name, self._handler(name), **options))
        for name, kind in names.ACTIONS.items():
            self._actions[name] = _Action(node, resolve_name(kind), name, self._handler(name))
        self._editor.share(False)

    def interrupt(self, why: str) -> bool:
        if any(server.moving for server in self._actions.values()):
            self._commander.stop(f"{why}, and may be executing the same goal")
        return not self._unanswered

    def close(self) -> None:
        while self._services:
            self._node.destroy_service(self._services.pop())
        while self._actions:
            self._actions.popitem()[1].destroy()
        self._editor.share(True)

    def _handler(self, name: str) -> Callable[..., Awaitable[Any]]:
        async def serve(*arguments: Any) -> Any:
            self._unanswered += 1
            try:
                self._catch_up()
                answer = getattr(self, f"_{name}")(*arguments)
                return await answer if isawaitable(answer) else answer
            finally:
                self._unanswered -= 1

        return serve

    def _uncontested(self, make: Callable[[], Request]) -> Request:
        if objection := self._claim.objection():
            raise PlanningError(Code.NOT_READY, objection)
        return make()

    def _subscribe(self, kind: type, topic: str, callback: Callable) -> list[Any]:
        """pymoveit2 publishes on absolute names even in a namespace, where others use relative ones."""
        distinct = {self._node.resolve_topic_name(name): name for name in (f"/{topic}", topic)}
        return [self._node.create_subscription(kind, name, callback, QUEUE) for name in distinct.values()]

    def _on_event(self, event: String) -> None:
        if event.data == "stop" and not (outcome := self._commander.stop()).success:
            self._node.report(outcome)

    def _receiver(self, edit: Edit) -> Callable[[Any, dict], None]:
        return lambda message, info: self._catch_up((info["source_timestamp"], edit(message)))

    def _catch_up(self, *received: tuple[int, Iterable[Refused]]) -> None:
        """Apply all the waiting scene messages in the order of sending, as no client waits for one to take effect."""
        waiting = list(received)
        for subscription, edit in self._edits.items():
            with subscription.handle:
                for _ in range(QUEUE.depth):
                    if not (taken := subscription.handle.take_message(subscription.msg_type, False)):
                        break
                    waiting.append((taken[1]["source_timestamp"], edit(taken[0])))
        self._apply([edit for _, edit in sorted(waiting, key=lambda each: each[0])])

    def _apply(self, edits: Iterable[Iterable[Refused]], answered: bool = False) -> bool:
        version = self._scene.version
        refusals = [refusal for edit in edits for refusal in self._editor.apply(edit, answered)]
        if self._scene.version != version:
            self._commander.scene_changed()
        for refusal in refusals:
            self._node.report(refusal)
        return not refusals

    def _apply_planning_scene(self, request: Any, response: Any) -> Any:
        response.success = self._apply([self._editor.planning_scene(request.scene)], answered=True)
        return response

    def _clear_octomap(self, _: Any, response: Any) -> Any:
        self._editor.clear_octomap()
        self._commander.scene_changed()
        return response

    def _get_planning_scene(self, _: Any, response: Any) -> Any:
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
            self._node.report(Outcome(Code.INVALID_REQUEST.value, reason))
        return response

    async def _planned(
        self, make: Callable[[], Request], finish: Callable[[Trajectory], Trajectory] = lambda planned: planned
    ) -> Outcome:
        outcome = await self._node.outcome_of(lambda done: self._commander.plan(self._uncontested(make), done))
        try:
            if outcome.trajectory and (finished := finish(outcome.trajectory)) is not outcome.trajectory:
                self._commander.planner.verify(finished)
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
        plan.error_code, (plan.trajectory_start, plan.trajectory) = _error_code(outcome), self._motion_of(outcome)
        return response

    async def _compute_cartesian_path(self, request: Any, response: Any) -> Any:
        def checked(trajectory: Trajectory) -> Trajectory:
            lines.check_jumps(self._scene.robot, trajectory, request)
            return trajectory

        outcome = await self._planned(partial(self._requests.cartesian, request), checked)
        response.start_state, response.solution = self._motion_of(outcome)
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

    async def _execute_trajectory(self, handle: ServerGoalHandle) -> Any:
        controller, now = self._node.settings["controller"], self._node.get_clock().now().nanoseconds
        request = partial(self._uncontested, partial(execution, handle.request, controller, now))
        outcome = await self._actions["execute_trajectory"].move(handle, request)
        return action.ExecuteTrajectory.Result(error_code=_error_code(outcome))

    async def _move_action(self, handle: ServerGoalHandle) -> Any:
        options, server = handle.request.planning_options, self._actions["move_action"]

        def request() -> Request:
            diff = options.planning_scene_diff
            diff.is_diff = diff.robot_state.is_diff = False
            if diff != msg.PlanningScene():
                raise PlanningError(Code.INVALID_REQUEST, "planning_scene_diff is not supported; apply it to the scene")
            return self._requests.move(handle.request, self._commander.moving)

        if options.plan_only:
            outcome = await self._planned(request, partial(self._requests.finished, handle.request.request))
            server.conclude(handle, outcome)
        else:
            outcome = await server.move(handle, partial(self._uncontested, request))
        result = action.MoveGroup.Result(error_code=_error_code(outcome), planning_time=outcome.planning_time)
        result.trajectory_start, result.planned_trajectory = self._motion_of(outcome)
        if outcome.success and not options.plan_only:
            result.executed_trajectory = result.planned_trajectory
        return result

    def _motion_of(self, outcome: Outcome) -> tuple[msg.RobotState, msg.RobotTrajectory]:
        if not (trajectory := outcome.trajectory):
            return msg.RobotState(), msg.RobotTrajectory()
        return self._state(trajectory.positions[0]), msg.RobotTrajectory(
            joint_trajectory=trajectory_message(trajectory)
        )

    def _state(self, posture: Array) -> msg.RobotState:
        return msg.RobotState(joint_state=JointState(name=self._scene.robot.joint_names, position=posture.tolist()))


def _error_code(outcome: Outcome) -> msg.MoveItErrorCodes:
    return msg.MoveItErrorCodes(val=ERROR_CODES.get(outcome.code, FAILURE), message=outcome.message, source="tempopt")
