"""The random sequences with two arms on a controller each. Each has faults of its own, and is judged by itself.

`python test/pair_sequences.py FIRST COUNT` runs that many seeds with and without tasks, and prints those that fail.
"""

import sys
from dataclasses import replace
from functools import cache

import numpy as np
from sequences import Sequence, arm_xml, main
from task_sequences import TaskSequence

from tempopt_ros import Grip, Robot, Sphere
from tempopt_ros.execution.driver import Phase
from tempopt_ros.execution.sender import YEARS_AWAY

FRESH_STAMP = 35_000_000  # ns; that of a splice is older
MOVING = 0.2  # rad/s from which an arm's progress shows plainly
OUT_OF_STEP = 0.05  # s of the trajectory by which the controllers then may part before both have to brake
NOTICING, NOTICING_FROM_JOINTS = 0.25, 0.45  # s that it may take to tell so, as of a controller that has fallen silent


@cache
def two_small_arms():
    xml = f'<robot name="pair"><link name="base"/>{arm_xml()}{arm_xml("far_", y=3)}</robot>'
    return Robot.from_xml(xml, tip=["arm", "far_arm"])


class OneOfTwo:
    """What the judge has to know of a controller that is one of two."""

    def send(self, trajectory, stamp, delay, report):
        super().send(trajectory, stamp, delay, report)
        if 0 <= self.arm.time - stamp < FRESH_STAMP:  # a start, which shows only after its lead-in
            self._started = self.now + 2 * self.readings.options.latency

    def _judge_motion(self):
        if self.sent[-1][0].duration < YEARS_AWAY:  # a halt creeps in the last digits
            super()._judge_motion()


class Far(OneOfTwo, Sequence):
    """The second arm and its link. It runs on the first one's clock, and has its commander."""

    side, name = "far_", "the far controller"

    def join(self, near):
        self.readings, self.commander, self.random, self._due = near.readings, near.commander, near.random, near._due
        self.moves, self.counts, self.log = near.moves, near.counts, near.log

    def _note(self, what):
        super()._note(f"far: {what}")


class Pair(OneOfTwo):
    """It makes a kind of sequence the first of two arms, and passes all that is asked of both on to the second."""

    def __init__(self, seed):
        self.far = self._stopped_before = None
        super().__init__(seed)
        far, random = Far(seed), self.random
        far.transit, far.arm.lag = random.choice([0.002, 0.016]), random.choice([0.0, 0.03, 0.08])
        if random.random() < 0.2:
            far.controller_state = random.random() < 0.6
            far.action = far.controller_state and random.random() < 0.5
        had_part = "part" in self.planner.scene
        self.command(two_small_arms(), [self, far], self.readings.options)
        if had_part:
            self.planner.scene.add("part", Sphere(0.001, position=(0.1, 0, 0)))
        far.join(self)
        self.far, self._skew, self._parted = far, 0.0, False
        far._note(f"{far.controller_state=}, {far.action=}, lag {far.arm.lag}, transit {far.transit}")
        self.run(0.2)

    def event_weights(self):
        far = self.far
        own = {far.halt: 4, far.restart: 3, self.change_far_speed: 5, far.lose_message: 5, self.spoil_far_readings: 6}
        weights = super().event_weights() | own | {self.change_both_speeds: 8}
        return weights | {self.goal: 45, self.change_speed: 5}

    def posture_within(self, reach):
        """Now and then one arm keeps still, and then perhaps sets off later."""
        posture = self.random.uniform(-reach, reach, 4) * self.random.choice([1, 3])
        names = two_small_arms().joint_names
        moved = [slice(4), slice(2), slice(2, 4)][self.random.choice(3, p=[0.6, 0.2, 0.2])]
        return dict(zip(names[moved], posture[moved], strict=True))

    def change_far_speed(self):
        self.far.change_speed()
        self._slowed |= self.far._slowed

    def change_both_speeds(self):
        self.change_speed()
        self.far._set_speed(self.controller.speed_scaling)

    def spoil_far_readings(self):
        self.far.spoil_readings()

    def pause_clock(self):
        if self.far._readable:
            super().pause_clock()

    def wind_down(self):
        self.far._set_speed(1.0)
        self.far._losses = 0
        super().wind_down()

    def _do_what_is_due(self):
        if far := self.far:
            far.cycle = self.cycle
            if far.clock_paused != self.clock_paused:
                far.set_clock_paused(self.clock_paused)
        super()._do_what_is_due()

    def control_cycle(self):
        if not (far := self.far):
            super().control_cycle()
            return
        far.cycle = self.cycle
        if self._stopped != self._stopped_before:  # an event has changed it
            far._stopped = self._stopped
            self._skew *= self._stopped is not None  # a new motion begins in step
        speeds = [self._speed(self), self._speed(far)]
        super().control_cycle()
        far.control_cycle()
        self._stopped_before = self._stopped
        self._judge_step(speeds)

    def _judge_step(self, speeds):
        """Invariant: when one controller halts or lags in a motion of both arms, they brake as after a stop."""
        sides = self, self.far
        if self.commander.phase in (Phase.IDLE, Phase.WAITING):
            self._skew = 0.0
            if self._parted and not (self._stop_asked or getattr(self, "_paused", False)):
                self._stopped = None
            self._parted = False
            return
        for side, speed in zip(sides, speeds, strict=True):
            side.speed_before = speed or getattr(side, "speed_before", 0.0) * (not side._ours)
        if all(side.speed_before > MOVING for side in sides):
            near, far = (side.controller.speed_scaling * side._ours for side in sides)
            self._skew += (near - far) * self.period
        if abs(self._skew) > OUT_OF_STEP and self._stopped is None and all(side._readable for side in sides):
            self._note("out of step")
            self.counts["out of step"] += 1
            exact = all(side.controller_state for side in sides)
            self._stopped, self._parted = -NOTICING if exact else -NOTICING_FROM_JOINTS, True

    @staticmethod
    def _speed(side):
        return np.abs(side.controller.output.velocity).max() * side._ours

    def _judge_answer(self, outcome, began):
        super()._judge_answer(outcome, began)
        self.far._judge_answer(outcome, began)
        self.counts[outcome.code] -= 1
        if began and not self.commander.moving:
            self._skew = 0.0
        if outcome.success and self.far._readable:
            miss = np.abs(self.far.arm.position - outcome.trajectory.positions[-1, 2:]).max()
            assert miss < 0.011, "a move succeeded with the far arm elsewhere"


class PairSequence(Pair, Sequence):
    pass


class PairTaskSequence(Pair, TaskSequence):
    def request(self):
        request = super().request()
        if isinstance(request.goal, list):
            request.goal[:] = [replace(step, link="arm") if isinstance(step, Grip) else step for step in request.goal]
        return request


if __name__ == "__main__":
    sys.exit(main((PairSequence, PairTaskSequence), *map(int, sys.argv[1:])))
