"""A commander and the simulated arm on a fake clock, with the delays and faults of real drivers."""

from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from tempopt_ros.execution.commander import TICK, Commander
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.requests import Request
from tempopt_ros.execution.supervision import Verdict
from tempopt_ros.goals import JointGoal
from tempopt_ros.planning.planner import Planner
from tempopt_ros.simulation.arm import SimulatedArm
from tempopt_ros.simulation.controller import Message, Point

EPOCH = 1_800_000_000 * 10**9


def assert_within_limits(commands, limits, scale=1.0):
    """Judge 1 kHz position commands by their finite differences, as a drive does."""
    for order, limit in enumerate((limits.velocity, limits.acceleration, limits.jerk), start=1):
        share = (np.abs(np.diff(commands, order, axis=0)) * 1000**order / limit).max()
        assert share <= scale * 1.01, f"difference {order} reaches {share:.3f} of its limit"


class Rig:
    """It is also the controller's link, and the workers."""

    name = "the controller"

    def __init__(self, robot, start=None, controller_state=False, epoch=EPOCH, **options):
        self.robot, self.planner = robot, Planner(robot)
        self.planner.warm_up()
        self.arm = SimulatedArm(robot, np.array(robot.home if start is None else start, dtype=float), epoch)
        self.readings = Readings(robot, lambda: self.cycle / 1000)
        self.readings.options = replace(
            self.readings.options, **{"velocity_scale": 1.0, "acceleration_scale": 1.0, **options}
        )
        self.commander = Commander(self.planner, self.readings, self, lambda: self._work)
        self.cycle, self.commands, self.sent, self.aborted = 0, [], [], False
        self._due = []

        # What tests change.
        self.controller_state, self.publishing, self.present, self.deaf = controller_state, True, True, False
        self.transit, self.planning, self.state_period = 0.002, 0.005, 0.002
        self.sense = lambda position, velocity: (position, velocity)
        self.verdict = lambda report: report(Verdict.DONE, "")
        self.run(0.2)

    def listening(self):
        return self.present

    def send(self, trajectory, stamp, report):
        times = np.rint(trajectory.times * 1e9).astype(int).tolist()
        rows = zip(times, trajectory.positions, trajectory.velocities, trajectory.accelerations, strict=True)
        message = Message(stamp, trajectory.joint_names, [Point(*row) for row in rows])
        self.sent.append((trajectory, stamp))
        if not self.deaf:
            self.after(self.transit, lambda: self._receive(message))
        self.verdict(report)

    def abort(self):
        self.aborted = True

    def after(self, seconds, action):
        self._due.append((self.cycle + round(seconds * 1000), action))

    def run(self, seconds=30.0, until=None):
        for _ in range(round(seconds * 1000)):
            if until and until():
                return
            self.cycle += 1
            self.arm.step()
            self.commands.append(self.arm.controller.reference.position)
            if self.publishing and self.cycle % round(self.state_period * 1000) == 0:
                self._publish()
            due = [action for cycle, action in self._due if cycle <= self.cycle]
            self._due = [each for each in self._due if each[0] > self.cycle]
            for action in due:
                action()
            if self.cycle % round(TICK * 1000) == 0:
                self.commander.tick()
        assert until is None, f"it did not happen within {seconds} s"

    def move(self, goal, **fields):
        """Begin a move. The list that is returned gets its outcome."""
        outcomes = []
        goal = JointGoal(goal) if isinstance(goal, list | np.ndarray) else goal
        self.job = self.commander.move(Request(goal, **fields), outcomes.append, self._note_feedback)
        self.feedback = []
        return outcomes

    def outcome(self, outcomes, seconds=30.0):
        self.run(seconds, until=lambda: outcomes)
        (outcome,) = outcomes
        return outcome

    def arrive(self, goal, **fields):
        outcome = self.outcome(self.move(goal, **fields))
        assert outcome.success, outcome.message
        return outcome

    def assert_smooth(self, scale=1.0):
        assert_within_limits(self.commands, self.robot.limits, scale)

    def _note_feedback(self, progress):
        self.feedback.append(progress)

    def _receive(self, message):
        objection = self.arm.controller.receive(message, self.arm.time)
        assert objection is None, objection

    def _work(self, work, done):
        result = Future()
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)
        self.after(self.planning, lambda: done(result))

    def _publish(self):
        arm, names, now = self.arm, list(self.robot.joint_names), self.cycle / 1000
        position, velocity = self.sense(arm.position, arm.velocity)
        self.readings.add_state(names, position, velocity, arm.time, now)
        if self.controller_state:
            command, progress = arm.controller.reference.position, arm.controller.time * 1e-9
            self.readings.add_controller_state(names, position, command, progress, arm.time, now)
