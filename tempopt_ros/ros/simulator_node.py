"""The simulated arm behind the topics of joint_trajectory_controller and joint_state_broadcaster."""

import time
from collections import deque
from collections.abc import Callable

import numpy as np
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import Parameter
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.execution.gripping import check_gripper_count
from tempopt_ros.model.trajectory import State, Trajectory
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros import parameters
from tempopt_ros.ros.conversions import NANO, simulator_message, time_message, trajectory_message
from tempopt_ros.ros.description import Description
from tempopt_ros.ros.isolation import DriverWatch
from tempopt_ros.ros.running import Inbox, RunningNode, best_effort, run
from tempopt_ros.ros.simulator_gripper import SimulatorGripper
from tempopt_ros.simulation.arm import SimulatedArm
from tempopt_ros.simulation.controller import PERIOD, Message, SimulatedController
from tempopt_ros.simulation.shares import controller_shares, gripper_shares

_FIRST_TIME = NANO  # of simulated time, since 0 means that there is none
_LONGEST_CATCH_UP = 10 * NANO  # past this, the clock has jumped
_UNAFFECTED = parameters.SimulatorOptions()


class SimulatedTime:
    """Time that passes as the steady clock does, unless it is paused."""

    def __init__(self, node: RunningNode) -> None:
        self._publisher = node.create_publisher(Clock, "/clock", 10)
        self._now, self._looked = _FIRST_TIME, time.monotonic_ns()

    def now(self, paused: bool) -> int:
        before, self._looked = self._looked, time.monotonic_ns()
        if not paused:
            self._now += self._looked - before
        return self._now

    def publish(self, now: int) -> None:
        self._publisher.publish(Clock(clock=time_message(now)))


class ControllerServer:
    """A simulated controller's topic, its `joints` parameter and, with control_msgs, its action and state."""

    def __init__(
        self,
        node: RunningNode,
        arm: SimulatedArm,
        controller: SimulatedController,
        name: str,
        catch_up: Callable[[], None],
    ) -> None:
        self.controller, self._log = controller, node.get_logger()
        self.inbox = Inbox(node, JointTrajectory, f"{name}/joint_trajectory", best_effort(10))
        self._in_transit: deque[tuple[int, Message]] = deque()
        if len(arm.controllers) > 1:  # one alone is never asked
            node.create_service(GetParameters, f"{name}/get_parameters", self._tell_joints)
        self.action = None
        try:
            from tempopt_ros.ros.simulator_action import SimulatorAction
        except ModuleNotFoundError:
            self._log.info("no action and no controller_state, as control_msgs is not installed", once=True)
        else:
            self.action = SimulatorAction(node, arm, controller, name, catch_up)

    def collect(self, now: int, steady_now: float, delay: float) -> None:
        for message, arrived in self.inbox.take():
            self._in_transit.append((now + round((arrived - steady_now + delay) * NANO), simulator_message(message)))

    def deliver(self, time: int) -> None:
        while self._in_transit and self._in_transit[0][0] <= time:
            if objection := self.controller.receive(self._in_transit.popleft()[1], time):
                self._log.error(f"rejected a trajectory: {objection}")

    def configure(self, options: parameters.SimulatorOptions) -> None:
        self.controller.speed_scaling = options.speed_scaling
        self.controller.default_tolerance = options.controller_tolerance
        self.controller.set_active(options.controller_state == "active")

    def _tell_joints(self, request: GetParameters.Request, response: GetParameters.Response) -> GetParameters.Response:
        values = {"joints": list(self.controller.joint_names)}
        response.values = [Parameter(name, value=values.get(name)).get_parameter_value() for name in request.names]
        return response


class SimulatorNode(RunningNode):
    """The arm catches up with the clock at each tick, and takes a topic's trajectory in the cycle in which it arrived.

    So a busy machine delays the joint states, but does not change that motion. An action's goal is taken when it is
    served, which a busy machine delays as it would for a real controller.
    """

    def __init__(self) -> None:
        super().__init__("simulator")
        self._settings = parameters.declare_settings(self, parameters.ROBOT | parameters.SIMULATOR)
        self._options = parameters.Options(self, parameters.SimulatorOptions, changed=lambda: None)
        parameters.warn_of_misspellings(self)
        rate = self._settings["rate"]
        if not 1 <= rate <= 1000:
            raise PlanningError(Code.INVALID_REQUEST, f"rate must be from 1 to 1000, not {rate}")
        self._time = SimulatedTime(self) if self._settings["publish_clock"] else None
        self._description = Description(self, self._settings)
        self._names = parameters.names_in(self._settings, "controller")
        self._watch = DriverWatch(self, self._names)
        self._arm: SimulatedArm | None = None
        self._states = self.create_publisher(JointState, "joint_states", 10)
        self._commands = self.create_publisher(JointTrajectory, "~/command", 1000)
        self.every(1 / rate, self._tick)
        if self._description.from_topic:
            self.get_logger().info(f"no `urdf` is set: waiting for {self._description.topic}")

    def _tick(self) -> None:
        if not self._watch.alone():
            return
        if self._arm:
            before = self._arm.time
            self._catch_up(self._arm)
            for gripper in self._grippers:
                gripper.catch_up(self._arm.time / NANO, self._options.get(parameters.SimulatorOptions))
            if self._time:
                self._time.publish(self._arm.time)
            if self._arm.time != before:
                self._publish_state(self._arm)
        elif load := self._description.offer():
            try:
                self._begin(load())
            except PlanningError as error:
                self.get_logger().error(f"cannot start: {error}")
                self.exit_code = None if self._description.from_topic else 1

    def _begin(self, robot: Robot) -> None:
        shares = controller_shares(robot, len(self._names), self._settings["controller_joints"])
        actions = parameters.names_in(self._settings, "gripper") or [""]
        check_gripper_count(robot, len(actions))
        self._options.use_joints(robot.joint_names)
        posture = finite("start", self._settings["start"] or robot.home, len(robot.joint_names))
        arm = SimulatedArm(robot, posture, 0, shares=shares)
        arm.step()  # compiles its kernel
        arm.time = self._now()
        self._grippers = [
            SimulatorGripper(self, robot, joints, action, self._settings["parallel_gripper"])
            for joints, action in zip(gripper_shares(robot, len(actions)), actions, strict=True)
        ]
        self._servers = [
            ControllerServer(self, arm, controller, name, lambda: self._catch_up(arm))
            for controller, name in zip(arm.controllers, self._names, strict=True)
        ]
        self._arm = arm
        topics = " and ".join(server.inbox.subscription.topic_name for server in self._servers)
        self.get_logger().info(f"simulating {robot.name} on {topics}")

    def _now(self) -> int:
        if self._time:
            return self._time.now(self._options.get(parameters.SimulatorOptions).time == "paused")
        return self.get_clock().now().nanoseconds

    def _catch_up(self, arm: SimulatedArm) -> None:
        options = self._options.get(parameters.SimulatorOptions)
        now, steady_now = self._now(), time.monotonic()
        servers = {
            server: options if options.affected_controller in (0, number) else _UNAFFECTED
            for number, server in enumerate(self._servers, 1)
        }
        for server, own in servers.items():
            server.collect(now, steady_now, own.delay)
        if not 0 <= now - arm.time <= _LONGEST_CATCH_UP:
            arm.time = now
        commands: list[tuple[int, State]] = []
        while arm.time + PERIOD <= now:
            for server in servers:
                server.deliver(arm.time)
            resting = arm.resting
            arm.step()
            if not resting:
                commands.append((arm.time, arm.output))
        exact = not self._servers[0].action  # without controller_state, friction would put steps in the splices
        usual_friction = 0.0 if exact else parameters.FRICTION
        arm.lag, arm.friction = np.array(options.lag), usual_friction if options.friction is None else options.friction
        for server, own in servers.items():
            server.configure(own)
        if commands and self._commands.get_subscription_count():
            times, states = zip(*commands, strict=True)
            q, v, a = np.array(states).swapaxes(0, 1)
            cycles = Trajectory(arm.joint_names, (np.array(times) - times[0]) / NANO, q, v, a)
            self._commands.publish(trajectory_message(cycles, times[0]))

    def _publish_state(self, arm: SimulatedArm) -> None:
        others = {name: at for gripper in self._grippers for name, at in gripper.positions.items()}
        still = [0.0] * len(others)
        state = JointState(
            name=[*arm.joint_names, *others],
            position=[*arm.position.tolist(), *others.values()],
            velocity=arm.velocity.tolist() + still,
            effort=arm.torque.tolist() + still,
        )
        state.header.stamp = time_message(arm.time)
        self._states.publish(state)
        for server in self._servers:
            if server.action:
                server.action.update()


def main(args: list[str] | None = None) -> None:
    run(SimulatorNode, args)


if __name__ == "__main__":
    main()
