"""The planner's node: it loads the robot, warms up, and connects a commander to ROS."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict
from functools import partial
from pkgutil import resolve_name

from builtin_interfaces.msg import Time
from rclpy import task
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger
from tempopt_interfaces.msg import Status

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.commander import TICK, Commander, Done, Feedback
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.requests import Job, Outcome, Progress, Request
from tempopt_ros.files.scenes import load_scene
from tempopt_ros.options import PlannerOptions
from tempopt_ros.planning.planner import Planner
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros import parameters
from tempopt_ros.ros.controller import ActionController, StateFeed, TopicController
from tempopt_ros.ros.description import Description
from tempopt_ros.ros.frames import Frames
from tempopt_ros.ros.goal_servers import GoalServers, GoalTopics
from tempopt_ros.ros.move_action import QUEUE
from tempopt_ros.ros.running import RunningNode, release_memory, run
from tempopt_ros.ros.status import Reporter

# Each is called with the node once that is ready. One that needs a ROS package which is not installed is left out.
COMPONENTS = (
    "tempopt_ros.ros.scene_services:SceneServices",
    "tempopt_ros.ros.rviz.displays:Displays",
    "tempopt_ros.ros.moveit.bridge:MoveItBridge",
)

_REMINDER = 10  # s between log lines while the node is not ready
_WIND_DOWN = 4.0  # s that braking may delay the exit; ros2 launch escalates after 5


class PlannerNode(RunningNode):
    commander: Commander  # these two exist once the node is ready
    frames: Frames

    def __init__(self) -> None:
        super().__init__("tempopt")
        self.settings = settings = parameters.declare_settings(self, parameters.ROBOT | parameters.PLANNER)
        self._options = parameters.Options(self, PlannerOptions, ExecutionOptions, changed=self._apply_options)
        parameters.warn_of_misspellings(self)
        self.concurrent = ReentrantCallbackGroup()
        self._ready = self._loading = False
        self._unanswered, self._seconds = 0, 0
        self._reporter, self._description = Reporter(self), Description(self, settings)
        self._feed = StateFeed(self, settings["joint_states_topic"], settings["controller"])
        self._controller = (
            ActionController(self, settings["controller"], lambda: self.commander.readings.options)
            if settings["use_action"]
            else TopicController(self, settings["controller"])
        )
        self._parts: list[object] = [GoalTopics(self)]
        self.create_service(Trigger, "~/stop", self._stop, qos_profile=QUEUE)
        self.every(TICK, self._tick)
        self.every(1.0, self._each_second)
        if self._description.from_topic:
            self._reporter.announce(Status.WAITING, f"no `urdf` is set: waiting for {self._description.topic}")

    def report(self, outcome: Outcome, goal_stamp: Time | None = None) -> None:
        """Log an outcome and publish it on ~/status."""
        if self._ready:
            self._reporter.state = self._state()
        self._reporter.answer(outcome, goal_stamp)

    def move(
        self,
        request: Callable[[], Request],
        done: Done | None = None,
        feedback: Feedback = None,
        goal_stamp: Time | None = None,
    ) -> Job | None:
        """Make a request and move on it, reporting when the motion begins and how it ends."""
        job, begun = None, False

        def ended(outcome: Outcome) -> None:
            self.report(outcome, goal_stamp)
            if done:
                done(outcome)

        def progressed(progress: Progress) -> None:
            nonlocal begun
            if job and not begun:
                begun = True
                notice = f"moving for {progress.duration:.2f} s, planned in {job.planning_time * 1e3:.0f} ms"
                self.report(Outcome("", notice, job.trajectory, job.planning_time), goal_stamp)
            if feedback:
                feedback(progress)

        try:
            if not self._ready:
                raise PlanningError(Code.NOT_READY, f"the planner is not ready: {self._reporter.message}")
            job = self.commander.move(request(), ended, progressed)
        except Exception as error:
            ended(Outcome.of(error))
        return job

    async def outcome_of(self, begin: Callable[[Done], object]) -> Outcome:
        """Wait for the outcome of `begin(done)`, while the executor serves others. What it raises is the outcome."""
        future = task.Future()

        def done(outcome: Outcome) -> None:
            future.set_result(outcome)
            self.executor.wake()

        self._unanswered += 1
        try:
            begin(done)
            return await future
        except Exception as error:
            return Outcome.of(error)
        finally:
            self._unanswered -= 1

    def wind_down(self) -> None:
        if not self._ready:
            return
        self.commander.close("the planner is shutting down")
        deadline = time.monotonic() + _WIND_DOWN
        while (self.commander.moving or self._unanswered) and time.monotonic() < deadline:
            self.spin_once()
        deadline = time.monotonic() + 2 * TICK  # for the last answers to leave
        while time.monotonic() < deadline:
            self.spin_once()

    def _tick(self) -> None:
        if self._ready:
            self._feed.pour(self.commander.readings)
            self._check_description()
            self.commander.tick()
            if (state := self._state()) != self._reporter.state:
                self._reporter.announce(state, self.commander.closed or state)
        elif not self._loading and (load := self._description.offer()):
            self._loading = True
            notice = "loading the robot and compiling the planner, which takes up to a minute the first time"
            self._reporter.announce(Status.COMPILING, notice)
            self.new_worker()(partial(self._prepare, load), self._become_ready)

    def _state(self) -> str:
        return Status.MOVING if self.commander.moving else Status.WAITING if self.commander.closed else Status.READY

    def _each_second(self) -> None:
        self._seconds += 1
        if not self._ready and self._seconds % _REMINDER == 0:
            self.get_logger().info(f"not ready after {self._seconds} s: {self._reporter.message}")
        if self._ready and not self.commander.planning:
            release_memory()
        self._reporter.diagnose(self.commander if self._ready and not self.commander.closed else None)

    def _prepare(self, load: Callable[[], Robot]) -> Planner:
        robot = load()
        planner = Planner(robot, **asdict(self._planner_options(robot)))
        if self.settings["scene"]:
            load_scene(self._description.file(self.settings["scene"]), planner.scene)
        planner.warm_up()
        gc.freeze()  # a full collection over the compiler's objects would hold up a stop for 50 ms
        return planner

    def _become_ready(self, prepared: Future[Planner]) -> None:
        self._loading = False
        if error := prepared.exception():
            message = f"cannot start: {Outcome.of(error).message}"
            self.get_logger().error(message)
            if self._description.from_topic:
                self._reporter.announce(Status.WAITING, f"{message}; waiting for a new {self._description.topic}")
            else:
                self.exit_code = 1
            return
        planner = prepared.result()
        readings = Readings(planner.robot, time.monotonic, poll=lambda: self._feed.pour(readings))
        self.commander = Commander(planner, readings, self._controller, self.new_worker)
        self.frames, self._ready = Frames(self, self.commander), True
        self._apply_options()
        scales = self.commander.scales
        self.set_parameters([Parameter(name, value=scale) for name, scale in scales.items()])
        for name in COMPONENTS:
            try:
                self._parts.append(resolve_name(name)(self))
            except ModuleNotFoundError as missing:
                self.get_logger().info(f"{name.split(':')[1]} is off, as {missing.name} is not installed")
            except Exception as error:  # the arm can be served without it
                self.get_logger().error(f"{name.split(':')[1]} is off: {Outcome.of(error).message}")
        self._parts.append(GoalServers(self))
        robot = planner.robot
        for note in robot.notes:
            self.get_logger().warning(note)
        chain = f"{robot.name}, {len(robot.joint_names)} joints from {robot.root} to {robot.tip}"
        speed = ", ".join(f"{name} {scale:g}" for name, scale in scales.items())
        self._reporter.announce(Status.READY, f"ready: {chain}; {speed}; sending to {self._controller.name}")

    def _planner_options(self, robot: Robot) -> PlannerOptions:
        first = next(joint for joint in robot.description.joints.values() if joint.name == robot.joint_names[0])
        return self._options.get(PlannerOptions, base=float(robot.fixed_frame(first.parent)[2, 3]))

    def _apply_options(self) -> None:
        if self._ready:
            planner = self.commander.planner
            floor, planner.options = planner.options.floor, self._planner_options(planner.robot)
            self.commander.readings.options = self._options.get(ExecutionOptions)
            if floor != planner.options.floor:
                self.commander.scene_changed()

    def _check_description(self) -> None:
        if self._description.changed and not self.commander.closed:
            self.commander.close(f"{self._description.topic} has changed: restart the planner to load it")

    def _stop(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        outcome = self.commander.stop() if self._ready else Outcome(Code.NOT_READY, "the planner is not ready")
        response.success, response.message = outcome.success, outcome.message
        return response


def main(args: list[str] | None = None) -> None:
    run(PlannerNode, args)


if __name__ == "__main__":
    main()
