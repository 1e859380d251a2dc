"""The random sequences with a joystick, which is pushed, swung, let go of and left stuck among moves, stops and faults.

`python test/jog_sequences.py FIRST COUNT` runs that many seeds, and prints those that fail.
"""

import sys

import numpy as np
from jogs import Joystick
from sequences import TIP, Sequence, main, tip_at

from tempopt_ros.execution.sender import YEARS_AWAY
from tempopt_ros.planning.jog.commands import by_joint

SILENCE = 0.95  # s from which the stream may count as released
SLOWEST_SEEN = 0.2  # rad/s at which joint states alone show a start, a pause or a halt in time
LONGEST = 8.0  # s after which it is let go of, or a slow jog would keep the sequence from ending
TIMEOUT = 0.1  # s after the last command from which nothing is sent for it


class JogSequence(Joystick, Sequence):
    def __init__(self, seed):
        self._stuck = self._pushed = self._has_begun = False
        super().__init__(seed)
        self.rate = self.random.choice([30, 100])

    def event_weights(self):
        return super().event_weights() | {self.goal: 6, self.stop: 8, self.push: 40, self.release: 10, self.pause: 3}

    def play(self):
        self.push()
        self.run(0.4)
        return super().play()

    def goal(self):
        """A sequence begins with a goal, which would end the first jog at once."""
        if self._has_begun:
            return super().goal()
        self._has_begun = True
        return []

    def wind_down(self):
        self.hold(None)
        self.commander.resume()

    def push(self):
        if self.random.random() < 0.6:
            self._zero()
        angle, slowest = self.random.uniform(0, 2 * np.pi), 0.02 if self.controller_state else SLOWEST_SEEN
        pan, tilt = np.array([np.cos(angle), np.sin(angle)]) * self.random.choice([slowest, 0.6, 5.0])
        self._note(f"jog {pan:.2f}, {tilt:.2f}")
        self.planning = self.random.choice([0.004, 0.004, 0.012])
        self.turn(pan=pan, tilt=tilt)

    def release(self):
        self._note("let go")
        self.hold(None)
        if self.random.random() < 0.5:
            self._zero()

    def _zero(self):
        self._stuck = self._pushed = False
        self.commander.jog(by_joint(self.robot, {}))

    def stop(self):
        self._stuck |= self._pushed
        super().stop()

    def pause(self):
        self._note("pause")
        self.commander.pause()
        self.after(0.2, self.commander.resume)

    def cancel(self):
        if self.moves:
            super().cancel()

    def send(self, trajectory, stamp, delay, report):
        """Invariants: a jog is sent only for a recent command, and never for one that was held through a stop."""
        if self.commander._driver.current.streamed and trajectory.duration < YEARS_AWAY:
            self.counts["jog messages"] += 1
            assert self.now - self.last_command < 2 * TIMEOUT, "a jog was sent for an old command"
            assert not self._stuck, "a stuck joystick moved the arm"
            self._stopped, self._stop_asked = None, False
            self._judge_clearance(trajectory)
        super().send(trajectory, stamp, delay, report)

    def _repeat(self):
        if self.now > LONGEST:
            self.hold(None)
        if self.now - self.last_command > SILENCE:
            self._stuck = self._pushed = False
        self._pushed |= bool(self.command_held)
        super()._repeat()

    def _judge_clearance(self, trajectory):
        if self._ball and (len(self.commands) - self._ball[1]) * self.period > 0.05:
            gaps = np.linalg.norm(tip_at(trajectory.positions) - self._ball[0], axis=1) - 0.04 - TIP
            assert gaps[-1] > 0 or gaps[-1] >= gaps.min() > -0.006, "a jog was sent into the ball"


if __name__ == "__main__":
    sys.exit(main([JogSequence], *map(int, sys.argv[1:])))
