"""A commander and the simulated arm on a fake clock, with the delays and faults of real drivers."""

from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from tempopt_ros import JointGoal, Planner
from tempopt_ros.execution.commander import Commander
from tempopt_ros.execution.messages import Verdict
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.readings import ControllerState, Readings
from tempopt_ros.execution.requests import Request
from tempopt_ros.simulation.arm import SimulatedArm
from tempopt_ros.simulation.controller import Message, Point
from tempopt_ros.simulation.gripper import SimulatedGripper

EPOCH = 1_800_000_000 * 10**9


def assert_within_limits(commands, limits, scale=1.0, period=1e-3):
    """Judge position commands by their finite differences, as a drive does."""
    for order, limit in enumerate((limits.velocity, limits.acceleration, limits.jerk), start=1):
        share = (np.abs(np.diff(commands, order, axis=0)) / period**order / limit).max()
        assert share <= scale * 1.01, f"difference {order} reaches {share:.3f} of its limit"


class RigGripper(SimulatedGripper):
    """It is also the link to itself."""

    name, present = "the gripper", True

    def __init__(self, joints):
        super().__init__(joints)
        self.goals = []

    def connect(self):
        return self.present

    def send(self, goal, report):
        self.goals.append(goal)
        self.command({goal.joint: goal.position}, report)


class Rig:
    """It is also the link to the controller, and the workers. Its clock counts control cycles."""

    name = "the controller"

    def __init__(
        self, robot, start=None, controller_state=False, action=False, epoch=EPOCH, period=1e-3, gripper=None, **options
    ):
        self.robot, self.period, self.gripper, self.events = robot, period, gripper, []
        start = np.array(robot.home if start is None else start, dtype=float)
        self.arm = SimulatedArm(robot, start, epoch, round(period * 1e9))
        self.controller = self.arm.controller
        self.cycle = self._cycles_run = 0
        self.epoch = epoch
        self.command(robot, [self], ExecutionOptions(**{"velocity_scale": 1.0, "acceleration_scale": 1.0, **options}))
        self.commands, self.sent, self.aborted = [], [], False
        self._due, self._next_tick, self._last_arrival, self._goal = [], 0.0, 0.0, None

        # What tests change.
        self.controller_state, self.action, self.tells_progress = controller_state, action, True
        self.publishing, self.present, self.deaf, self.rejecting = True, True, False, False
        self.clock_paused, self.use_sim_time = False, False
        self.transit, self.planning, self.checking, self.backlog = 0.002, 0.005, 0.002, 0.0
        self.state_period = max(0.002, period)
        self.sense = lambda position, velocity: (position, velocity)
        self.relay = lambda *joint_state: joint_state
        self.run(0.2)

    def command(self, robot, links, options, grippers=()):
        """Make the commander of a robot, whose controllers are behind `links`."""
        self.planner, self.readings = Planner(robot), Readings(robot, self._arm_clock)
        self.planner.warm_up()
        self.readings.options = options
        workers = map(self._worker, ("planning", "planning", "checking", "planning", "checking")).__next__
        gripper = [self.gripper] if self.gripper else []
        runtime = workers, lambda: self.now, self._after_backlog
        self.commander = Commander(self.planner, self.readings, links, *runtime, grippers or gripper, self.stamp)
        self.commander.event_listeners.append(self.events.append)

    @property
    def joints(self):
        return self.robot.joint_names

    @property
    def now(self):
        return self.cycle * self.period

    def stamp(self):
        """The node's clock."""
        return getattr(self, "epoch", EPOCH) + round(self._arm_clock() * 1e9)

    def connect(self):
        return self.present

    def has_state_topic(self):
        return self.controller_state

    def encode(self, trajectory):
        return trajectory

    def send(self, trajectory, stamp, delay, report, deliver=None):
        times = np.rint(trajectory.times * 1e9).astype(int).tolist()
        rows = zip(times, trajectory.positions, trajectory.velocities, trajectory.accelerations, strict=True)
        message = Message(stamp, trajectory.joint_names, [Point(*row) for row in rows])
        self.sent.append((trajectory, stamp))
        if self.action:
            report(Verdict.AWAITED, "")
        if not self.deaf:
            cycles = np.floor((delay + self.transit) / self.period + 1e-6)  # that pass before the one that takes it
            self._last_arrival = max(self._last_arrival, self.now + cycles * self.period)  # messages keep their order
            self.after(self._last_arrival - self.now, lambda: (deliver or self.deliver)(message, report))

    def deliver(self, message, report):
        objection = "it is busy" if self.rejecting else self.controller.receive(message, self.arm.time)
        assert objection is None or self.rejecting or not self.controller.active, objection
        if self.action and objection:
            self.after(self.transit, lambda: report(Verdict.REJECTED, f"{self.name}: {objection}"))
        elif self.action:
            self.end_goal(Verdict.FAILED, "a new goal replaced it")
            self._goal = report
            self.after(self.transit, lambda: report(Verdict.ACCEPTED, ""))

    def end_goal(self, verdict, reason=""):
        report, self._goal = self._goal, None
        if report:
            self.after(0.05, lambda: report(verdict, f"{self.name}: {reason}"))

    def abort(self):
        self.aborted = True
        if self._goal:
            self.controller.hold(self.arm.position)
            self.end_goal(Verdict.FAILED, "cancelled")

    def after(self, seconds, action):
        self._due.append((self.cycle + round(seconds / self.period), action))

    def run(self, seconds=30.0, until=None):
        for _ in range(round(seconds / self.period)):
            if until and until():
                return
            self._do_what_is_due()
            self.cycle += 1
            if not self.clock_paused:
                self.control_cycle()
            self._do_what_is_due()
            if self.now >= self._next_tick - 1e-9:
                self.commander.tick()
                self._next_tick = np.inf
            self._next_tick = min(self._next_tick, self.now + self.commander.tick_period)
        assert until is None, f"it did not happen within {seconds} s"

    def control_cycle(self):
        self._cycles_run += 1
        self.arm.step()
        if self.gripper:
            self.gripper.step(self.period)
        self.commands.append(self.controller.output.position)
        if self._goal and (self.controller.aborted or not self.controller.active):
            self.end_goal(Verdict.FAILED, "the path tolerance was violated" if self.controller.aborted else "inactive")
        elif self._goal and self.controller.finished:
            self.controller.hold(self.controller.output.position)
            self.end_goal(Verdict.DONE)
        if self.publishing and self._cycles_run % round(self.state_period / self.period) == 0:
            self._publish()

    def move(self, goal, **fields):
        """Begin a move. The list that is returned gets its outcome."""
        outcomes, self.feedback = [], []
        goal = JointGoal(goal) if isinstance(goal, list | np.ndarray) and np.isscalar(goal[0]) else goal
        self.job = self.commander.move(Request(goal, **fields), outcomes.append, self.feedback.append)
        return outcomes

    def outcome(self, outcomes, seconds=30.0):
        self.run(seconds, until=lambda: outcomes)
        (outcome,) = outcomes
        return outcome

    def arrive(self, goal, **fields):
        outcome = self.outcome(self.move(goal, **fields))
        assert outcome.success, outcome.message
        return outcome

    def set(self, **options):
        self.readings.options = replace(self.readings.options, **options)

    def change_scene(self, change, taking=0.0):
        """As a message does that takes some time to read."""
        end = self.commander.begin_scene_update()
        self.after(taking, lambda: (change(self.planner.scene), end()))

    def assert_smooth(self, scale=1.0, since=0):
        assert_within_limits(self.commands[since:], self.robot.limits, scale, self.period)

    def largest_step(self, since=0):
        return np.abs(np.diff(self.commands[since:], axis=0)).max()

    def _do_what_is_due(self):
        while due := next((each for each in self._due if each[0] <= self.cycle), None):
            self._due.remove(due)
            due[1]()

    def _arm_clock(self):
        return self._cycles_run * self.period if getattr(self, "use_sim_time", False) else self.now

    def _after_backlog(self, action):
        self.after(self.backlog, action) if self.backlog else action()

    def _worker(self, duration):
        def submit(work, done):
            result = Future()
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)
            self.after(max(getattr(self, duration), self.period), lambda: done(result))

        return submit

    def _publish(self):
        arm, controller, names, now = self.arm, self.controller, list(self.robot.joint_names), self._arm_clock()
        position, velocity = self.sense(arm.position, arm.velocity)
        self.readings.add_state(names, *self.relay(position, velocity, arm.time), now)
        if self.controller_state and controller.active:
            reference, speed, _ = controller.reference
            progress = controller.time * 1e-9 * self.tells_progress
            state = ControllerState(arm.time, now, position, reference, speed, controller.output.position, progress)
            self.readings.add_controller_state(names, state)
