"""The simulated arm behind the topics of joint_trajectory_controller and joint_state_broadcaster."""

import time
from collections import deque

import numpy as np
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.trajectory import State, Trajectory
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros import parameters
from tempopt_ros.ros.conversions import NANO, simulator_message, time_message, trajectory_message
from tempopt_ros.ros.description import Description
from tempopt_ros.ros.isolation import DriverWatch
from tempopt_ros.ros.running import Inbox, RunningNode, best_effort, run
from tempopt_ros.ros.simulator_gripper import SimulatorGripper
from tempopt_ros.simulation.arm import SimulatedArm
from tempopt_ros.simulation.controller import PERIOD, Message

_FIRST_TIME = NANO  # of simulated time, since 0 means that there is none
_LONGEST_CATCH_UP = 10 * NANO  # past this, the clock has jumped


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


class SimulatorNode(RunningNode):
    """The arm catches up with the clock at each tick, and takes each trajectory in the cycle in which it arrived.
    So a busy machine delays the joint states, but does not change the motion."""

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
        self._watch = DriverWatch(self, self._settings["controller"])
        self._arm: SimulatedArm | None = None
        self._in_transit: deque[tuple[int, Message]] = deque()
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
            self._gripper.catch_up(self._arm.time / NANO, self._options.get(parameters.SimulatorOptions))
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
        controller = self._settings["controller"]
        posture = finite("start", self._settings["start"] or robot.home, len(robot.joint_names))
        arm = SimulatedArm(robot, posture, 0)
        arm.step()  # compiles its kernel
        arm.time = self._now()
        self._gripper = SimulatorGripper(self, robot, self._settings["gripper"], self._settings["parallel_gripper"])
        self._arm, self._action = arm, None
        self._inbox = Inbox(self, JointTrajectory, f"{controller}/joint_trajectory", best_effort(10))
        try:
            from tempopt_ros.ros.simulator_action import SimulatorAction
        except ModuleNotFoundError:
            self.get_logger().info("no action and no controller_state, as control_msgs is not installed")
        else:
            self._action = SimulatorAction(self, arm, controller, lambda: self._catch_up(arm))
        self.get_logger().info(f"simulating {robot.name} on {self._inbox.subscription.topic_name}")

    def _now(self) -> int:
        if self._time:
            return self._time.now(self._options.get(parameters.SimulatorOptions).time == "paused")
        return self.get_clock().now().nanoseconds

    def _catch_up(self, arm: SimulatedArm) -> None:
        options = self._options.get(parameters.SimulatorOptions)
        now, steady_now = self._now(), time.monotonic()
        for message, arrived in self._inbox.take():
            due = now + round((arrived - steady_now + options.delay) * NANO)
            self._in_transit.append((due, simulator_message(message)))
        if not 0 <= now - arm.time <= _LONGEST_CATCH_UP:
            arm.time = now
        commands: list[tuple[int, State]] = []
        while arm.time + PERIOD <= now:
            while self._in_transit and self._in_transit[0][0] <= arm.time:
                if objection := arm.controller.receive(self._in_transit.popleft()[1], arm.time):
                    self.get_logger().error(f"rejected a trajectory: {objection}")
            resting = arm.resting
            arm.step()
            if not resting:
                commands.append((arm.time, arm.controller.output))
        self._configure(arm, options)
        if commands and self._commands.get_subscription_count():
            times, states = zip(*commands, strict=True)
            q, v, a = np.array(states).swapaxes(0, 1)
            cycles = Trajectory(arm.controller.joint_names, (np.array(times) - times[0]) / NANO, q, v, a)
            self._commands.publish(trajectory_message(cycles, times[0]))

    def _configure(self, arm: SimulatedArm, options: parameters.SimulatorOptions) -> None:
        arm.lag, arm.controller.speed_scaling = options.lag, options.speed_scaling
        arm.controller.default_tolerance = options.controller_tolerance
        arm.controller.set_active(options.controller_state == "active")

    def _publish_state(self, arm: SimulatedArm) -> None:
        others = self._gripper.positions
        still = [0.0] * len(others)
        state = JointState(
            name=[*arm.controller.joint_names, *others],
            position=[*arm.position.tolist(), *others.values()],
            velocity=arm.velocity.tolist() + still,
            effort=arm.torque.tolist() + still,
        )
        state.header.stamp = time_message(arm.time)
        self._states.publish(state)
        if self._action:
            self._action.update()


def main(args: list[str] | None = None) -> None:
    run(SimulatorNode, args)


if __name__ == "__main__":
    main()
