"""The planner's node: it loads the robot, warms up, and connects a commander to ROS.

Six lanes share its callbacks, so that nothing large or slow stands in the way of a stop:

| Lane | Serves |
| --- | --- |
| urgent | Stops, pauses, cancels, and the answers of the controller and the gripper |
| main | Goals, jogs, parameters, TF, and the RViz marker but for its Stop |
| scene | Changes of the scene. The arm brakes if one is large or takes long. |
| queries | Requests that only plan or read, and drawing |
| cloud | The depth camera |
| cell | Other planners in the cell |
"""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from rclpy.parameter import Parameter
from std_srvs.srv import Trigger
from tempopt_interfaces.msg import Status

from tempopt_ros.collision.camera_obstacle import CloudOptions
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.commander import Commander
from tempopt_ros.execution.gripping import check_gripper_count
from tempopt_ros.execution.jogger import JogOptions
from tempopt_ros.execution.learner import load_solver
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.requests import Outcome
from tempopt_ros.execution.tracked_objects import TrackedObjects
from tempopt_ros.execution.tracking_options import TrackingOptions
from tempopt_ros.files.scenes import load_scene
from tempopt_ros.model.options import PlannerOptions
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros import parameters
from tempopt_ros.ros.cell_link import CellLink, check_cell
from tempopt_ros.ros.cloud_feed import CloudFeed
from tempopt_ros.ros.controller import ControllerLink, JointsParameter
from tempopt_ros.ros.description import Description
from tempopt_ros.ros.frames import Frames
from tempopt_ros.ros.gateway import Gateway, pause_arm
from tempopt_ros.ros.goal_servers import GoalServers, GoalTopics
from tempopt_ros.ros.gripper import GripperLink
from tempopt_ros.ros.intake import Intake
from tempopt_ros.ros.jog_topics import JogTopics
from tempopt_ros.ros.lanes import QUEUE, Lane
from tempopt_ros.ros.pendant import Pendant
from tempopt_ros.ros.running import RunningNode, new_worker, release_memory, run
from tempopt_ros.ros.rviz.goal_marker import GoalMarker
from tempopt_ros.ros.rviz.markers import Markers
from tempopt_ros.ros.scene_services import SceneServices
from tempopt_ros.ros.state_feed import ArmClock, StateFeed
from tempopt_ros.ros.status import Reporter

_PERIOD = 0.1  # s between looks at the description and the state
_REMINDER = 10  # s between log lines while the node is not ready
_WIND_DOWN = 4.0  # s that braking may delay the exit; ros2 launch escalates after 5


class PlannerNode(RunningNode):
    _planner: Planner  # these exist once the node is ready
    _cloud: CloudFeed
    _readings: Readings
    _tracked: TrackedObjects
    _cell: CellLink | None = None  # only with a `cell_pose`

    def __init__(self) -> None:
        super().__init__("tempopt")
        self._settings = settings = parameters.declare_settings(self, parameters.ROBOT | parameters.PLANNER)
        if nested := parameters.declare_nested(self, "tool"):
            if settings["tool"]:
                raise PlanningError(Code.INVALID_REQUEST, "give either `tool` or `tool.position` and the like")
            settings["tool"] = nested
        self._options = parameters.Options(
            self,
            CloudOptions,
            PlannerOptions,
            ExecutionOptions,
            TrackingOptions,
            JogOptions,
            changed=self._apply_options,
        )
        parameters.warn_of_misspellings(self)
        check_cell(self, settings)
        self._loading, self._doubting, self._seconds = False, False, 0
        self._reporter, self._description = Reporter(self), Description(self, settings)
        self._gateway = Gateway(self, self._reporter)
        self._urgent = self._gateway.urgent
        self._scene_lane = Lane(self, around=self._updating_scene, intake=Intake(self._pause_for_scene))
        self._queries = Lane(self)
        self._controller_names = parameters.names_in(settings, "controller")
        self._feed = StateFeed(self, settings["joint_states_topic"], self._controller_names)
        self._controllers = list(map(self._link_to, self._controller_names))
        self._grippers = [GripperLink(self, name, self._urgent) for name in parameters.names_in(settings, "gripper")]
        self._goal_topics = GoalTopics(self, self._gateway)
        self._moveit_topics = None
        if settings["moveit"] and find_spec("moveit_msgs"):
            from tempopt_ros.ros.moveit.topics import MoveItTopics

            self._moveit_topics = MoveItTopics(self, self._gateway, self._scene_lane, self._urgent)
        self.create_service(Trigger, "~/stop", self._stop, qos_profile=QUEUE, callback_group=self._urgent)
        self._pendant = Pendant(self, self._gateway)
        self.every(_PERIOD, self._look_round)
        self.every(1.0, self._each_second)
        self._urgent.start()
        if self._description.from_topic:
            self._reporter.announce(Status.WAITING, f"no `urdf` is set: waiting for {self._description.topic}")

    def wind_down(self) -> None:
        if commander := self._gateway.commander:
            commander.close("the planner is shutting down")
            self._serve_while(lambda: commander.moving or bool(self._gateway.unanswered), _WIND_DOWN)
            self._serve_while(lambda: True, _PERIOD)  # for the last answers to leave
        for lane in (self._urgent, self._scene_lane, self._queries):
            lane.close()
        if commander:
            self._cloud.lane.close()
            if self._cell:
                self._cell.lane.close()
            commander.lock.acquire()  # for good, so that no thread uses the node while it is taken apart

    def _stamp(self) -> int:
        return self.get_clock().now().nanoseconds

    def _link_to(self, name: str) -> ControllerLink:
        link = self, name, self._settings["use_action"], self._urgent, partial(self._feed.has_controller, name)
        if len(self._controller_names) == 1:
            return ControllerLink(*link)
        parameter = JointsParameter(self, name, self._urgent)
        return ControllerLink(*link, joints=lambda: self._feed.joints.get(name) or parameter())

    def _serve_while(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while condition() and time.monotonic() < deadline:
            self.main_lane.serve_next()

    @contextmanager
    def _updating_scene(self) -> Iterator[None]:
        assert self._gateway.commander, "the lane starts once the node is ready"
        end = self._gateway.commander.begin_scene_update()
        try:
            yield
            if self._cell:
                self._cell.neighbours.update()
            self._cloud.follow_scene()
        finally:
            end()

    def _pause_for_scene(self) -> None:
        assert self._gateway.commander, "the lane starts once the node is ready"
        pause_arm(self._gateway.commander, self._scene_lane)

    def _look_round(self) -> None:
        if commander := self._gateway.commander:
            if self._description.changed and not commander.closed:
                commander.close(f"{self._description.topic} has changed: restart the planner to load it")
            with commander.lock:
                self._reporter.follow(commander)
            if self._tracked.overdue and not self._doubting:
                self._doubting = True
                self._scene_lane.post(self._doubt_objects)
        elif not self._loading and (load := self._description.offer()):
            self._loading = True
            notice = "loading the robot and compiling the planner, which takes a minute or two the first time"
            self._reporter.announce(Status.COMPILING, notice)
            new_worker()(partial(self._prepare, load), self._hand_over)

    def _doubt_objects(self) -> None:
        self._doubting = False
        for name in self._tracked.doubt_overdue():
            self.get_logger().warning(f"'{name:.80}' is no longer reported: ever more room is left for it")

    def _each_second(self) -> None:
        self._seconds += 1
        commander = self._gateway.commander
        if not commander and self._seconds % _REMINDER == 0:
            self.get_logger().info(f"not ready after {self._seconds} s: {self._reporter.message}")
        if commander and not (commander.planning or commander.moving):
            release_memory()
        if commander and not commander.closed:
            self._cloud.each_second()
            silent = [*self._tracked.silent, *(self._cell.neighbours.silent if self._cell else ())]
            self._reporter.diagnose(self._planner.robot.name, commander, self._cloud, silent)
        else:
            self._reporter.diagnose()

    def _prepare(self, load: Callable[[], Robot]) -> Planner:
        robot = load()
        check_gripper_count(robot, len(self._grippers))
        self._options.use_joints(robot.joint_names)
        planner = Planner(robot, **vars(self._planner_options(robot)))
        if self._settings["scene"]:
            load_scene(self._description.file(self._settings["scene"]), planner.scene)
        planner.warm_up()
        load_solver()
        gc.freeze()  # a full collection over the compiler's objects would hold up a stop for 50 ms
        return planner

    def _hand_over(self, prepared: Future[Planner]) -> None:
        self.main_lane.post(partial(self._become_ready, prepared))

    def _become_ready(self, prepared: Future[Planner]) -> None:
        self._loading = False
        if error := prepared.exception():
            self._fail_to_start(f"cannot start: {Outcome.of(error).message}")
            return
        self._planner = planner = prepared.result()
        self._readings = Readings(planner.robot, ArmClock(self), poll=lambda: self._feed.poll(self._readings))
        runtime = new_worker, time.monotonic, self.main_lane.after_backlog
        commander = Commander(planner, self._readings, self._controllers, *runtime, self._grippers, self._stamp)
        commander.event_listeners.append(self._pendant.announce)
        commander.tracking_listeners.append(lambda news: self.get_logger().warning(news))
        commander.set_tracking(self._options.get(TrackingOptions))
        self._tracked = TrackedObjects(planner.scene, commander.clock, lambda: commander.options)
        if self._settings["cell_pose"]:  # before any goal, which is refused until the neighbours have been heard
            self._cell = CellLink(self, planner.scene, commander, self._settings)
        self._gateway.commander = commander
        self._apply_options()
        scales = commander.scales
        self.set_parameters([Parameter(name, value=scale) for name, scale in scales.items()])
        threading.Thread(target=commander.keep_ticking, daemon=True).start()
        self._offer_interfaces(planner, commander)
        robot = planner.robot
        for note in robot.notes:
            self.get_logger().warning(note)
        chain = f"{robot.name}, {len(robot.joint_names)} joints from {robot.root} to {' and '.join(robot.tips)}"
        speed = ", ".join(f"{name} {scale:g}" for name, scale in scales.items())
        controllers = " and ".join(self._controller_names)
        self._reporter.announce(Status.READY, f"ready: {chain}; {speed}; sending to {controllers}")

    def _fail_to_start(self, message: str) -> None:
        self.get_logger().error(message)
        if self._description.from_topic:
            self._reporter.announce(Status.WAITING, f"{message}; waiting for a new {self._description.topic}")
        else:
            self.exit_code = 1

    def _offer_interfaces(self, planner: Planner, commander: Commander) -> None:
        gateway, frames = self._gateway, Frames(self, planner.scene, commander)
        markers = Markers(self, self._queries, planner, commander)
        cloud_options = partial(self._options.get, CloudOptions)
        self._cloud = CloudFeed(self, planner, commander, self._readings, frames, cloud_options)
        self._interfaces = [
            SceneServices(self, planner.scene, self._tracked, frames, commander, self._scene_lane, self._queries),
            GoalMarker(self, planner.robot, gateway, commander, frames, markers.clear_plan),
            JogTopics(self, gateway, commander, planner, frames),
            GoalServers(self, gateway, frames, planner.robot, self._queries, commander.clock),
        ]
        self._goal_topics.frames = frames
        if self._moveit_topics:
            from tempopt_ros.ros.moveit.bridge import MoveItBridge

            try:
                wiring = self._controller_names, bool(self._grippers)
                bridge = MoveItBridge(
                    self._moveit_topics, self._queries, planner, frames, self._description.srdf(), *wiring
                )
                self._interfaces.append(bridge)
            except Exception as error:  # obstacles that come on its topics would be lost
                commander.close(f"cannot serve MoveIt's clients: {Outcome.of(error).message}; set moveit to false")
                return
        self._scene_lane.start()
        self._queries.start()
        self._cloud.lane.start()
        if self._cell:
            self._cell.lane.start()

    def _planner_options(self, robot: Robot) -> PlannerOptions:
        return self._options.get(PlannerOptions, base=robot.base_height)

    def _apply_options(self) -> None:
        if commander := self._gateway.commander:
            floor = self._planner.options.floor
            options = self._planner_options(self._planner.robot)
            with commander.lock:  # workers read the options at any time, so those never lack the tracking
                self._planner.options = replace(options, tracking=self._planner.options.tracking)
                self._readings.options = self._options.get(ExecutionOptions)
                commander.set_tracking(self._options.get(TrackingOptions))
                commander.jogger.options = self._options.get(JogOptions)
            if floor != self._planner.options.floor:
                commander.announce_scene()

    async def _stop(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        outcome = await self._gateway.stop_and_confirm()
        response.success, response.message = outcome.success, outcome.message
        return response


def main(args: list[str] | None = None) -> None:
    run(PlannerNode, args)


if __name__ == "__main__":
    main()
