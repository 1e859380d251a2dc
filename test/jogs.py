"""A rig with a joystick."""

import numpy as np
from rig import Rig

from tempopt_ros.planning.jog.commands import by_joint, by_twist

STILL = (0.0, 0.0, 0.0)


class Joystick:
    """For a `Rig`. It repeats its command at its rate until it is given another, or None."""

    command_held, last_command, rate, statuses = None, -np.inf, 100, None
    _next_command = 0.0

    def hold(self, jog):
        if self.statuses is None:
            self.statuses = []
            self.commander.jogger.listeners.append(self.statuses.append)
        self.command_held = jog

    def twist(self, linear=STILL, angular=STILL, frame="", link=None):
        self.hold(by_twist(self.robot, linear, angular, frame, link))

    def turn(self, **velocities):
        self.hold(by_joint(self.robot, velocities))

    def let_go(self):
        self.hold(None)
        self.run(0.02)
        self.run(until=lambda: not self.commander.moving)

    def run_until_blocked(self, seconds=15.0):
        self.run(0.1)
        self.run(seconds, until=lambda: self.status.state == "blocked" and not self.commander.moving)
        return self.status

    @property
    def status(self):
        return self.commander.jogger.status

    def _do_what_is_due(self):
        super()._do_what_is_due()
        if self.now >= self._next_command - 1e-9:
            self._next_command = self.now + 1 / self.rate
            self._repeat()

    def _repeat(self):
        if self.command_held:
            self.last_command = self.now
            self.commander.jog(self.command_held)


class JogRig(Joystick, Rig):
    def __init__(self, robot, start=None, controller_state=True, period=0.002, **options):
        super().__init__(robot, start, controller_state, period=period, **options)

    def poses(self, since=0, link=None):
        return np.array([self.robot.pose(posture, link) for posture in self.commands[since:]])

    def tool_velocities(self, since=0, link=None):
        return np.diff(self.poses(since, link)[:, :3, 3], axis=0) / self.period
