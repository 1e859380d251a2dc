"""The services, actions and topics of move_group that pymoveit2 uses."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from geometry_msgs.msg import PoseStamped
from moveit_msgs import action, msg, srv
from rclpy.action.server import ServerGoalHandle
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.execution.requests import OK, Outcome, Request
from tempopt_ros.ros.conversions import trajectory_from, trajectory_message
from tempopt_ros.ros.move_action import QUEUE, MoveAction
from tempopt_ros.ros.moveit.codes import ERROR_CODES, FAILURE
from tempopt_ros.ros.moveit.planning import Requests
from tempopt_ros.ros.moveit.scene import SceneEditor
from tempopt_ros.ros.scene_messages import pose_message

if TYPE_CHECKING:
    from tempopt_ros.ros.planner_node import PlannerNode


class MoveItBridge:
    def __init__(self, node: "PlannerNode") -> None:
        if not node.settings["moveit"]:
            return
        self._node, self._commander = node, node.commander
        self._requests = Requests(node.commander, node.frames.transform)
        self._editor = editor = SceneEditor(node.commander, node.frames.transform)
        self._edits: dict[Any, Callable[[Any], None]] = {}
        for kind, topic, edit in (
            (msg.CollisionObject, "collision_object", editor.collision_object),
            (msg.AttachedCollisionObject, "attached_collision_object", editor.attached_object),
            (msg.PlanningScene, "planning_scene", editor.planning_scene),
            (msg.PlanningSceneWorld, "planning_scene_world", editor.world),
        ):
            self._edits |= dict.fromkeys(self._subscribe(kind, topic, self._receiver(edit)), edit)
        self._subscribe(String, "trajectory_execution_event", self._on_event)
        for kind, name, serve in (
            (srv.GetMotionPlan, "plan_kinematic_path", self._plan),
            (srv.GetCartesianPath, "compute_cartesian_path", self._plan_lines),
            (srv.GetPositionIK, "compute_ik", self._inverse_kinematics),
            (srv.GetPositionFK, "compute_fk", self._forward_kinematics),
            (srv.GetPlanningScene, "get_planning_scene", self._get_scene),
            (srv.ApplyPlanningScene, "apply_planning_scene", self._apply_scene),
        ):
            node.create_service(kind, name, serve, qos_profile=QUEUE, callback_group=node.concurrent)
        self._execution = MoveAction(node, action.ExecuteTrajectory, "execute_trajectory", self._execute)
        self._motion = MoveAction(node, action.MoveGroup, "move_action", self._move)

    def _subscribe(self, kind: type, topic: str, callback: Callable) -> list[Any]:
        """pymoveit2 publishes on absolute names even in a namespace, where others use relative ones."""
        names = {self._node.resolve_topic_name(name): name for name in (f"/{topic}", topic)}
        return [self._node.create_subscription(kind, name, callback, QUEUE) for name in names.values()]

    def _on_event(self, event: String) -> None:
        if event.data == "stop" and not (outcome := self._commander.stop()).success:
            self._node.report(outcome)

    def _receiver(self, edit: Callable[[Any], None]) -> Callable[[Any, dict], None]:
        return lambda message, info: self._catch_up((info["source_timestamp"], partial(edit, message)))

    def _catch_up(self, *received: tuple[int, Callable[[], None]]) -> None:
        """Apply all the waiting scene messages in the order of sending, as no client waits for one to take effect."""
        waiting = list(received)
        for subscription, edit in self._edits.items():
            with subscription.handle:
                for _ in range(QUEUE.depth):
                    if not (taken := subscription.handle.take_message(subscription.msg_type, False)):
                        break
                    waiting.append((taken[1]["source_timestamp"], partial(edit, taken[0])))
        if [edit for _, edit in sorted(waiting, key=lambda each: each[0]) if self._edit(edit)]:
            self._commander.scene_changed()

    def _edit(self, edit: Callable[[], None]) -> bool:
        try:
            with self._commander.planner.scene.change():
                edit()
        except Exception as error:
            self._node.report(Outcome.of(error))
            return False
        return True

    def _apply_scene(self, request: Any, response: Any) -> Any:
        self._catch_up()
        response.success = self._edit(partial(self._editor.planning_scene, request.scene))
        self._commander.scene_changed()
        return response

    def _get_scene(self, _: Any, response: Any) -> Any:
        self._catch_up()
        try:
            response.scene.robot_state = self._state(self._commander.posture())
        except PlanningError as error:
            self._node.get_logger().warning(f"the planning scene goes out with no joint state: {error}")
        self._editor.describe(response.scene, msg)
        return response

    async def _planned(self, request: Callable[[], Request]) -> Outcome:
        self._catch_up()
        outcome = await self._node.outcome_of(lambda done: self._commander.plan(request(), done))
        if not outcome.success:
            self._node.get_logger().warning(f"plan refused, {outcome.code}: {outcome.message}")
        return outcome

    async def _plan(self, request: Any, response: Any) -> Any:
        outcome = await self._planned(partial(self._requests.motion, request.motion_plan_request))
        plan = response.motion_plan_response
        plan.group_name, plan.planning_time = request.motion_plan_request.group_name, outcome.planning_time
        plan.error_code, (plan.trajectory_start, plan.trajectory) = _error_code(outcome), self._motion_of(outcome)
        return response

    async def _plan_lines(self, request: Any, response: Any) -> Any:
        outcome = await self._planned(partial(self._requests.cartesian, request))
        response.start_state, response.solution = self._motion_of(outcome)
        response.error_code, response.fraction = _error_code(outcome), float(outcome.success)
        return response

    async def _inverse_kinematics(self, request: Any, response: Any) -> Any:
        outcome = await self._planned(partial(self._requests.inverse_kinematics, request.ik_request))
        response.error_code = _error_code(outcome)
        if outcome.trajectory:
            response.solution = self._state(outcome.trajectory.positions[-1])
        return response

    def _forward_kinematics(self, request: Any, response: Any) -> Any:
        try:
            poses = self._requests.forward_kinematics(request)
        except PlanningError as error:
            response.error_code = _error_code(Outcome.of(error))
            return response
        response.pose_stamped = [PoseStamped(header=request.header, pose=pose_message(pose)) for pose in poses]
        response.fk_link_names, response.error_code = request.fk_link_names, _error_code(Outcome(OK, ""))
        return response

    async def _execute(self, handle: ServerGoalHandle) -> Any:
        def request() -> Request:
            if handle.request.trajectory.multi_dof_joint_trajectory.points:
                raise PlanningError(Code.INVALID_REQUEST, "multi-DOF trajectories are not supported")
            return Request(trajectory=trajectory_from(handle.request.trajectory.joint_trajectory))

        self._catch_up()
        return action.ExecuteTrajectory.Result(error_code=_error_code(await self._execution.move(handle, request)))

    async def _move(self, handle: ServerGoalHandle) -> Any:
        options = handle.request.planning_options

        def request() -> Request:
            diff = options.planning_scene_diff
            diff.is_diff = diff.robot_state.is_diff = False
            if diff != msg.PlanningScene():
                raise PlanningError(Code.INVALID_REQUEST, "planning_scene_diff is not supported; apply it to the scene")
            return self._requests.motion(handle.request.request, from_here=not options.plan_only)

        if options.plan_only:
            outcome = await self._planned(request)
            self._motion.conclude(handle, outcome)
        else:
            self._catch_up()
            outcome = await self._motion.move(handle, request)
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
        names = self._commander.planner.robot.joint_names
        return msg.RobotState(joint_state=JointState(name=names, position=posture.tolist()))


def _error_code(outcome: Outcome) -> msg.MoveItErrorCodes:
    return msg.MoveItErrorCodes(val=ERROR_CODES.get(outcome.code, FAILURE), message=outcome.message, source="tempopt")
