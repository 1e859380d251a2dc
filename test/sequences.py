"""Random sequences of goals, stops and faults on the fake clock, judged by what the simulated controller does.

`python test/sequences.py FIRST COUNT` runs that many seeds with and without tasks, and prints those that fail.
"""

import copy
import sys
from collections import Counter
from functools import cache
from itertools import product

import numpy as np
from rig import Rig

from tempopt_ros import JointGoal, Robot, Sphere
from tempopt_ros.execution.requests import Request
from tempopt_ros.simulation.controller import Message, Point

SPEED, ACCELERATION, REACH, TIP = 1.5, 6.0, 0.5, 0.01
NOISE = 1e-4  # rad, in the readings of a noisy arm
EXACT = 1e-6  # rad by which a message may miss a command that can be known
LONGEST_STOP = 0.45  # s of the trajectory: the latency, time to work it out, and braking from full speed
START_UP = 0.15  # s that a start takes to show in joint states
INFERRING = 0.15  # s that a stop may take longer with joint states alone
CHECKING = 0.13  # s for which the arm may run on towards an obstacle that has arrived
LIGHT_CONTACT, GRAZE = 0.005, 2.5e-4  # m
DOUBT = 0.45  # s for which joint states may leave the command in doubt after a disturbance


def arm_xml(side="", y=0):
    """A pan and a tilt joint on the link `base`."""
    limit = f'<limit lower="-3" upper="3" velocity="{SPEED}" acceleration="{ACCELERATION}" jerk="300"/>'
    tip = f'<collision><origin xyz="{REACH} 0 0"/><geometry><sphere radius="{TIP}"/></geometry></collision>'
    return f"""<link name="{side}post"/><link name="{side}arm">{tip}</link>
      <joint name="{side}pan" type="revolute"><parent link="base"/><child link="{side}post"/>
        <origin xyz="0 {y} 0"/><axis xyz="0 0 1"/>{limit}</joint>
      <joint name="{side}tilt" type="revolute"><parent link="{side}post"/><child link="{side}arm"/>
        <axis xyz="0 1 0"/>{limit}</joint>"""


@cache
def small_arm(side=""):
    return Robot.from_xml(f'<robot name="small"><link name="base"/>{arm_xml(side)}</robot>')


def tip_at(postures):
    pan, tilt = np.transpose(postures)
    return REACH * np.transpose([np.cos(pan) * np.cos(tilt), np.sin(pan) * np.cos(tilt), -np.sin(tilt)])


class Sequence(Rig):
    """One seed. It raises an AssertionError at the first broken invariant, and counts what it has judged."""

    side = ""  # what the names of its joints begin with

    def __init__(self, seed, **options):
        self.random = random = np.random.default_rng(seed)
        self.counts, self.log, self.moves = Counter(), [], []
        self._failure = self._taking = self._ball = self._stopped = None
        self._misleading = self._slowed = self._ours = self._stop_asked = self.ending = False
        self._losses, self._unowned = 0, 0.0
        self._surprised = self._disturbed = self._started = self._resumed = -np.inf
        self._unreadable_since = self._readable_since = -np.inf
        link = random.choice(["joint states", "topic", "action"], p=[0.4, 0.3, 0.3])
        period = random.choice([0.002, 0.004, 0.008])
        super().__init__(
            small_arm(self.side),
            [0.0, 0.0],
            link != "joint states",
            link == "action",
            period=period,
            pause_timeout=1.5,
            **options,
        )
        self.arm.lag = random.choice([0.0, 0.03, 0.08])
        self.transit, self.backlog = random.choice([0.002, 0.016]), random.choice([0.0, 0.01])
        self.state_period, self.use_sim_time = period * random.choice([1, 1, 2, 4]), random.random() < 0.5
        self.tells_progress, self.noisy = random.random() < 0.85, random.random() < 0.25
        self.sense = self._clean = self._noise if self.noisy else self.sense
        self.log.append(f"{link}, period {period}, lag {self.arm.lag}, transit {self.transit}, noisy {self.noisy}")
        self.log.append(f"{self.use_sim_time=}, {self.tells_progress=}")

    def event_weights(self):
        return {
            self.goal: 30,
            self.stop: 14,
            self.cancel: 4,
            self.halt: 5,
            self.restart: 3,
            self.change_speed: 10,
            self.pause_clock: 4,
            self.lose_message: 6,
            self.spoil_readings: 9,
            self.add_obstacle: 8,
        }

    def wind_down(self):
        """Called in each cycle while the last moves end."""

    def play(self):
        events = self.event_weights()
        self.goal()
        for _ in range(self.random.integers(3, 9)):
            self.run(self.random.choice([0.01, 0.05, 0.2, 0.4]) * self.random.uniform(0.5, 1.5))
            self.random.choice(list(events), p=np.array([*events.values()]) / sum(events.values()))()
        self.run(until=lambda: not self._due)
        if self.random.random() < 0.5:
            self.run(0.5)
        self._set_speed(1.0)
        self._losses, self.ending = 0, True
        self.run(until=lambda: self.wind_down() or self._all_answered())
        self.change_scene(lambda scene: "ball" in scene and scene.remove("ball"))
        self._ball = None
        self.run(until=lambda: self.controller.finished and not self.arm.velocity.round(3).any())
        self.run(0.35)
        last = self.outcome(self.goal())
        assert last.success, f"the last goal failed: {last.message}"
        assert np.abs(self.arm.position - last.trajectory.positions[-1, :2]).max() < 0.011
        assert all(len(outcomes) == 1 for _, outcomes, _ in self.moves), "a job was answered twice"
        return self.counts

    def _all_answered(self):
        return all(outcomes for _, outcomes, _ in self.moves) and not self.commander.moving

    # Events.

    def posture_within(self, reach):
        return self.random.uniform(-reach, reach, 2)

    def request(self):
        random = self.random
        via = [JointGoal(self.posture_within(0.3), dwell=0.1)] * (random.random() < 0.15)
        options = {"velocity_scale": 0.4} if random.random() < 0.2 else {}
        return Request(JointGoal(self.posture_within(0.45)), via, options=options)

    def goal(self):
        outcomes, began = [], []
        self.planning = self.random.choice([0.004, 0.03, 0.12])
        request, asked, before = self.request(), len(self.log), [each for _, each, _ in self.moves if not each]
        self._note("goal" + ", queued" * request.queue)

        @self._heard
        def progressed(_):
            if not began:
                began.append(len(self.commands))
                assert not any(line.endswith(" stop") for line in self.log[asked:]), "a goal ran after a stop"
                assert not (request.queue and before) or before[-1][0].success, "a queued goal ran out of turn"
                self._stopped, self._stop_asked = None, False

        @self._heard
        def answered(outcome):
            outcomes.append(outcome)
            self._note(f"{outcome.code}: {outcome.message}")
            self._judge_answer(outcome, began)

        self.moves.append((self.commander.move(request, answered, progressed), outcomes, began))
        return outcomes

    def stop(self):
        self._note("stop")
        self._stopped, self._stop_asked = self._stopped if self._stop_asked else 0.0, True
        self.commander.stop()

    def cancel(self):
        self._note("cancel")
        self.commander.cancel(self.moves[self.random.integers(len(self.moves))][0])

    def halt(self):
        """Someone publishes a hold point, or the controller aborts."""
        self._surprise("halt")
        self.controller.receive(Message(0, self.robot.joint_names, [Point(0, self.arm.position)]), self.arm.time)
        self._ours, self._taking = False, None

    def restart(self):
        def set_active(active):
            self._surprise(f"{active=}")
            self._ours, self._taking = False, None
            self.controller.set_active(active)

        if self.controller.active:
            set_active(False)
            self.after(self.random.choice([0.03, 0.7]), lambda: set_active(True))

    def change_speed(self):
        """Without use_sim_time, a paused clock cannot be told from lost readings, which matters at low speed."""
        if self.use_sim_time or not self.clock_paused:
            self._slowed = True
            self._set_speed(self.random.choice([0.0, 0.0, 0.3, 0.5, 1.0]))

    def pause_clock(self):
        if not self.clock_paused and self._readable and (self.use_sim_time or not self._slowed):
            self.set_clock_paused(True)
            self.after(self.random.choice([0.1, 0.8]), lambda: self.set_clock_paused(False))

    def set_clock_paused(self, paused):
        self._note(f"clock {paused=}")
        began, self.clock_paused, self._resumed = self._resumed, paused, self.now
        if not paused and self._started >= began - START_UP:
            self._started = self.now
        if not paused and self._surprised >= began:  # it shows only now
            self._surprise("after the pause")
        if not self.use_sim_time:
            self._set_readable(not paused)

    def lose_message(self):
        self._losses += not self.action  # an action's requests are sent reliably

    def spoil_readings(self):
        kind = self.random.choice(["silent", "frozen", "restamped", "glitch", "nan"])
        if not self._readable or (kind == "restamped" and not np.abs(self.arm.velocity).max() > 0.1):
            return
        self._note(f"readings {kind}")
        plain, frozen = self.relay, (*self._clean(self.arm.position, self.arm.velocity), self.arm.time)
        offset = np.eye(2)[self.random.integers(2)] * self.random.choice([-0.5, 0.5])
        self.publishing = kind != "silent"
        self.relay = {
            "silent": plain,
            "frozen": lambda *_: frozen,
            "restamped": lambda q, v, stamp: (*frozen[:2], stamp),
            "glitch": lambda q, v, stamp: (q + offset, v, stamp),
            "nan": lambda q, v, stamp: (q + np.where(offset, np.nan, 0), v, stamp),
        }[kind]
        self._set_readable(False)
        self._misleading = kind == "glitch"

        def mend():
            self._note("readings mended")
            self.relay, self.publishing = plain, True
            self._set_readable(True)

        self.after(self.random.choice([0.02, 0.06] if kind == "glitch" else [0.06, 0.3, 0.9]), mend)

    def add_obstacle(self):
        posture = self.random.uniform(-0.45, 0.45, 2)
        if self.sent and self.random.random() < 0.5:
            posture = self.sent[-1][0].positions[-1]
        center, self.checking = tip_at(posture), self.random.choice([0.004, 0.15])

        def add(scene):
            self._note("obstacle")
            scene.add("ball", Sphere(0.04, position=center))
            self._ball = center, len(self.commands)

        self._ball = None
        if self._stopped is not None and not self._stop_asked:  # the ball that the arm had to stop for is moved
            self._stopped = None
        if self._stopped is None and self._heads_for(center):  # that has to end as a stop does
            self._stopped = -CHECKING
        self.change_scene(add, taking=self.random.choice([0.0, 0.2]))

    def _heads_for(self, center):
        """Whether the only motion that we have sent passes through the middle of a ball, well ahead of the command."""
        trajectory, controller = self.sent[-1][0] if self.sent else None, self.controller
        if not (trajectory and self._ours and not self._due and not self.deaf):
            return False
        ahead = trajectory.at(np.arange(controller.time * 1e-9 + 0.25, trajectory.duration, 0.01)).position
        return bool(len(ahead)) and np.linalg.norm(tip_at(ahead) - center, axis=1).min() < 0.04

    # The link and the controller, watched.

    def send(self, trajectory, stamp, delay, report):
        self.deaf, self._losses = self._losses > 0, 0
        self._note(f"sent {trajectory.duration:.3f} s{', stamped' * bool(stamp)}{', lost' * self.deaf}")
        if self.deaf:
            self._disturbed, self._stopped = self.now, self._stopped and 0.0
            if not self._readable or not self.controller_state:
                self._surprised = self.now + (0.3 if not self._readable else 0.0)
        if not stamp:
            self._started = self.now
        sent, deliver = self.now, super().deliver
        known_until = sent if self._readable else self._unreadable_since
        if self._readable and sent - self._readable_since < 3 * self.state_period:
            known_until = self._unreadable_since

        def watched(message, report):
            before = copy.copy(self.controller)
            deliver(message, report)
            if self.controller.active:
                self._taking = self._taking or (before, known_until, known_until < sent)

        super().send(trajectory, stamp, delay, report, watched)

    def _heard(self, listener):
        """The commander outlives a listener that fails, so the failure is raised in the next cycle."""

        def listen(*news):
            try:
                listener(*news)
            except AssertionError as error:
                self._failure = error

        return listen

    def control_cycle(self):
        if self._failure:
            raise self._failure
        before = self.controller.output.position
        super().control_cycle()
        if self._taking:
            self._judge_takeover(*self._taking)
            self._taking, self._ours = None, True
        elif self._ours and (self.controller.output.position != before).any():
            self._judge_motion()

    def _judge_takeover(self, before, known_until, blind):
        """Invariant: a message begins at the command that the controller would have given without it."""
        old, new, rate = before, self.controller, self.controller.speed_scaling
        old.speed_scaling = rate
        old.update(self.arm.time, self.arm.position, self.arm.velocity)
        speed = np.abs([old.output.velocity, new.output.velocity]).max()
        begins = new.output if new.time else new.reference  # from rest, the output is already a cycle into the motion
        step, leap = (np.abs(begins[order] - old.output[order]).max() for order in (0, 1))
        time_error = 0.0 if rate in (0.0, 1.0) else 2 * self.period + self.transit  # the cycle that takes it
        slack = EXACT
        if not self.controller_state:  # the command is inferred
            time_error += 0.0 if rate == 1.0 and not self.noisy else 0.02 + self.period
            if self.noisy or np.isfinite(
                self._unreadable_since
            ):  # a halt within goal_tolerance of the goal looks like an arm that settles short
                slack += 0.002 if old.output.velocity.any() else 0.01
            elif speed < 0.2:
                slack += 0.002
        smooth = step <= slack + speed * time_error and rate * leap <= 100 * slack + ACCELERATION * time_error
        unseen = self._surprised >= known_until - 3 * self.state_period - 0.03 * (not self.controller_state)
        unseen |= blind and self._started >= known_until - START_UP  # the readings ended before they showed the start
        if not new.time:
            self._started = self.now
        self.counts["messages"] += 1
        self.counts["messages that crossed an unseen event"] += bool(unseen and not smooth)
        if unseen and not smooth:  # the step itself is as hard to see
            self._surprised = self.now
        assert smooth or unseen, f"the command steps by {step:.3g} rad and {leap:.3g} rad/s, at rate {rate}"

    def _judge_motion(self):
        """Invariants: a motion of ours has an owner or is braking, and a stop brings it to rest."""
        self._unowned = 0.0 if self.commander.moving else self._unowned + self.period
        settled = self._readable and self.now - max(self._disturbed, self._readable_since) > DOUBT
        assert self._unowned < (0.2 if not self.controller_state else 0.05) or not settled, "nobody watches the motion"
        # Missing readings are no excuse, unless they went missing while the command was in doubt.
        last_doubt = max(self._disturbed, self._started - DOUBT + START_UP, self._readable_since)
        reckonable = not self._readable and not self._misleading and self._unreadable_since - last_doubt > DOUBT
        if self._stopped is not None:
            self._stopped += self.period * self.controller.speed_scaling * (settled or reckonable)
            assert self._stopped < LONGEST_STOP + INFERRING * (not self.controller_state), (
                "the arm runs on after a stop"
            )

    def _judge_answer(self, outcome, began):
        """Invariants: the last answer comes at rest, and a move that succeeds has kept clear."""
        self.counts[outcome.code] += 1
        assert outcome.code != "internal_error", outcome.message
        others = any(its_start and not outcomes for _, outcomes, its_start in self.moves)
        controller = self.controller
        running = self._ours and controller.active and controller.speed_scaling and not controller.finished
        unseen = self._surprised >= (self.now if self._readable else self._unreadable_since) - 0.05
        unseen |= not self._readable and self._started >= self._unreadable_since - START_UP
        unseen |= self.clock_paused or (not self.use_sim_time and self.now - self._resumed < 3 * self.state_period)
        if began and running and not (others or unseen):
            assert np.abs(controller.output.velocity).max() < 0.05, "a job was answered while the arm runs"
        if outcome.success and self._ball:
            center, added = self._ball
            commands = np.array(self.commands[max(began[0], added + round(0.3 / self.period)) :]).reshape(-1, 2)
            commands = commands[1:][np.diff(commands, axis=0).any(axis=1)]  # the ball may be put on a resting arm
            gaps = np.linalg.norm(tip_at(commands).reshape(-1, 3) - center, axis=1) - 0.04 - TIP
            in_contact = gaps[: np.append(gaps > 0, True).argmax()]  # a start in light contact may be left
            assert (gaps[len(in_contact) :] > 0).all() and (in_contact >= -LIGHT_CONTACT).all(), "it hit the ball"
            assert (in_contact >= in_contact[:1] - GRAZE).all(), "it pressed into the ball"

    @property
    def _readable(self):
        return self._readable_since >= self._unreadable_since

    def _set_readable(self, readable):
        if readable:
            self._readable_since = self.now
        else:
            self._unreadable_since = self.now + 1e-9

    def _set_speed(self, scaling):
        if scaling != self.controller.speed_scaling:
            self._surprise(f"speed {scaling}")
            self.controller.speed_scaling = scaling

    def _surprise(self, what):
        self._note(what)
        self._surprised = self._disturbed = max(self.now, self._surprised)

    def _noise(self, position, velocity):
        return position + self.random.normal(0, NOISE, 2), velocity + self.random.normal(0, 20 * NOISE, 2)

    def _note(self, what):
        self.log.append(f"{self.now:.3f} {what}")


def main(kinds, first, count):
    counts, broken = Counter(), 0
    for seed, kind in product(range(first, first + count), kinds):
        sequence = kind(seed)
        try:
            counts += sequence.play()
        except AssertionError as error:
            broken += 1
            print(f"{kind.__name__} {seed} at {sequence.now:.3f} s: {error} ({sequence.log[0]})", flush=True)
            if count == 1:
                print(*sequence.log, sep="\n")
    print(f"{broken} of {len(kinds) * count} sequences broke an invariant: {dict(counts)}")
    return bool(broken)


if __name__ == "__main__":
    from task_sequences import TaskSequence  # which builds on this module

    sys.exit(main((Sequence, TaskSequence), *map(int, sys.argv[1:])))
