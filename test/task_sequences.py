"""The random sequences, with tasks, a gripper, a queue, pauses and the speed override among their events."""

from dataclasses import replace

import numpy as np
from rig import RigGripper
from sequences import DOUBT, SPEED, Sequence

from tempopt_ros import Event, Grip, JointGoal, Release, Sphere

SLOWING = 1.2  # s of the controller's running in which a lower override has to show


class WatchedGripper(RigGripper):
    def __init__(self, judge):
        super().__init__({"": 0.0})
        self.holds, self.working, self._judge = False, False, judge

    def send(self, goal, report):
        def ended(result):
            self.working = False
            self.holds = goal.position == 1 if result.succeeded else self.holds
            report(result)

        self._judge()
        self.working = True
        super().send(goal, ended)


class TaskSequence(Sequence):
    def __init__(self, seed):
        self._paused, self._override_age = False, np.inf
        gripper = WatchedGripper(self._heard(self._judge_gripping))
        super().__init__(seed, gripper=gripper, gripper_closed=1.0, gripper_open=0.0)
        self.planner.scene.add("part", Sphere(0.001, position=(0.1, 0, 0)))  # it can reach no ball
        self.set(speed_override=self.random.choice([0.4, 1.0, 1.0]))

    def event_weights(self):
        return super().event_weights() | {self.pause: 12, self.resume: 12, self.override: 16, self.spoil_gripper: 4}

    def wind_down(self):
        """Until every move is answered, an operator ends each pause and each wait."""
        self.set(speed_override=1.0)
        self.resume()

    def request(self):
        random, plain = self.random, super().request()
        if self.ending:
            return plain
        steps, holds = [], self.gripper.holds
        for _ in range(random.integers(0, 3)):
            steps.append(JointGoal(self.posture_within(0.2)))
            if random.random() < 0.6:
                steps.append((Release if holds else Grip)("part", dwell=random.choice([0.0, 0.1])))
                holds = not holds
            else:
                steps.append(Event(f"event {len(self.log)} {len(steps)}", wait=bool(random.random() < 0.4)))
        return replace(plain, goal=[*steps, plain.goal], via=(), queue=bool(random.random() < 0.4))

    def pause(self):
        self._note("pause")
        self._stopped, self._paused = self._stopped if self._paused or self._stop_asked else 0.0, True
        self.commander.pause()

    def resume(self):
        if self._paused:
            self._note("resume")
            self._stopped, self._paused = self._stopped if self._stop_asked else None, False
        self.commander.resume()

    def stop(self):
        self._paused = False
        super().stop()

    def override(self):
        self._override_age = 0.0
        self.set(speed_override=self.random.choice([0.2, 0.5, 0.8, 1.0]))
        self._note(f"override {self.readings.options.speed_override}")

    def spoil_gripper(self):
        self.gripper.faulty = not self.gripper.faulty

    def _judge_gripping(self):
        """Invariant: the gripper works only at its place in the task, and never after a stop or in a pause."""
        self.counts["grips and releases"] += 1
        action, task = self.events[-1], self.commander._driver.job.task
        assert not (self._paused or self._stop_asked), "the gripper was sent a goal after a stop or a pause"
        miss = np.abs(self.arm.position - task.trajectory.at(action.time).position[:2]).max()
        assert miss < 0.011 or not self._readable, "the gripper works in the wrong place"

    def _judge_motion(self):
        """Invariants: the arm rests while the gripper works, and keeps to the override."""
        super()._judge_motion()
        speed = np.abs(self.controller.output.velocity).max()
        assert not self.gripper.working or speed < 0.05, "the arm moves while the gripper works"
        settled = self._readable and self.now - max(self._disturbed, self._readable_since) > DOUBT
        self._override_age += self.period * self.controller.speed_scaling * settled
        slow_enough = speed <= 1.001 * SPEED * self.readings.options.speed_override
        assert slow_enough or self._override_age < SLOWING, "the arm is faster than the override"

    def _judge_answer(self, outcome, began):
        """Invariants: at the answer of a move that ran, the scene is true and its actions were announced in turn."""
        super()._judge_answer(outcome, began)
        if not began:
            return
        actions = outcome.trajectory.actions
        announced = [event for event in self.events if any(event is action for action in actions)]
        assert announced == list(actions[: len(announced)]), "an action was left out or repeated"
        assert not outcome.success or len(announced) == outcome.actions_done == len(actions), "a task was cut short"
        if not self.gripper.working:
            assert ("part" in self.planner.scene.attached) == self.gripper.holds, "the scene is not true"
