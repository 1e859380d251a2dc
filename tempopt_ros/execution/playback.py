"""Which of our messages the controller is playing, how far along it is, and how sure that is."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.execution.from_controller import ControllerObserver
from tempopt_ros.execution.from_joints import JointObserver
from tempopt_ros.execution.messages import BEGUN, INSTANT, Certainty, Message, Pace, Sighting, Takeover, Verdict
from tempopt_ros.execution.readings import ControllerState, Reading, Readings, wrapped
from tempopt_ros.execution.starts import FITTING_TIME, START_UP, Start, Transit

OVERDUE = 0.2  # s beyond the latency after which a message that has not been seen is not expected any more
SILENCE = 0.25  # s without a reading from which the command is reckoned by the clock
LATE_STATE = 1.5  # times its usual interval after which the controller's state is missing
LATE_ARRIVAL = 0.02  # s beyond the usual transit that a message may still take
SHORTEST_PERIOD, LONGEST_PERIOD = 2.5e-4, 0.02  # s of a control cycle
SAME = 1e-7  # rad within which two messages agree, where readings can tell them apart as finely
FASTEST_CLOCK = 100  # times as fast as ours that the controller's clock can run; any more is a jump
ENVELOPE_SAMPLES = 16
SLOWEST_RECKONED = 0.1  # the rate that is allowed for where the last readings showed a slow-down, but not to what
SLOWEST_TIMED = 0.4  # joint states are a cycle ahead of the reference, which spoils the timing of a slower start


class Playback:
    """Call `observe` before each look. It is idle while `messages` is empty."""

    _start: Start  # the last; there is one while there are messages

    def __init__(self, readings: Readings) -> None:
        self.messages: list[Message] = []  # the one that is playing, any like it, and all that were sent later
        self.playing: Message | None = None
        self.certainty = Certainty.FOREIGN
        self.pace = Pace(0.0, 1.0)  # at the last reading
        self.advanced = 0.0  # when the command last made progress
        self._readings, self._transit = readings, Transit()
        self._from_controller, self._from_joints = ControllerObserver(readings), JointObserver(readings)
        self._reading: Reading | ControllerState = Reading(0, 0.0, [], [])
        self._confirmed = self._furthest = 0.0  # the last time that readings confirmed, and the highest
        self._seen_rate = 1.0  # the last that they confirmed of a running controller

    @property
    def current(self) -> Message:
        """The message that the controller plays, or is about to."""
        return next(message for message in reversed(self.messages) if message is self.playing or not message.lost)

    @property
    def silence(self) -> float:
        """The seconds since the last reading."""
        return self._readings.clock() - self._reading.arrived

    @property
    def time(self) -> float:
        """Where the command is now."""
        return self.pace.after(self.silence).time

    @property
    def has_state(self) -> bool:
        """Whether it goes by the controller's own state."""
        return isinstance(self._reading, ControllerState)

    @property
    def is_approximate(self) -> bool:
        """Whether readings confirm the command only to within their noise, so that a splice steps by the error."""
        return self.certainty is Certainty.SEEN and not (self.has_state or self._from_joints.fits_exactly)

    @property
    def stamp(self) -> int:
        """Of the last reading."""
        return self._reading.stamp

    @property
    def shows_progress(self) -> bool:
        """Whether readings can tell where the command is. The positions of joints that stand still cannot."""
        return self._is_told or self._moves(self.pace.time - self._readings.options.max_lag, self.pace.time)

    @property
    def standing(self) -> bool:
        """Whether the command does not change, as the controller is paused or has nothing more to play."""
        return self.pace.paused or (self.playing is not None and self._is_over(self.playing))

    @property
    def paused_short(self) -> bool:
        """Whether it is paused with motion left. To rough joint states, a rest in the message looks like a pause."""
        if not self.pace.paused or self.has_state:
            return self.pace.paused
        return self._from_joints.would_show(self.travel(self.pace.time, self.current.end))

    @property
    def ended(self) -> bool:
        """Whether the command has come to rest for good."""
        current = self.current
        if self.certainty is Certainty.RECKONED or self.silence > SILENCE or self.frozen:
            return self._has_ended_unseen()
        if self.playing is not current or (self.certainty is Certainty.DOUBTED and self.pace.paused):
            return False
        arrived = self.has_state or self._reading.arrived - current.sent > self._readings.options.latency
        return arrived and (self._is_over(current) or self._rests_just_short())

    @property
    def replaceable(self) -> bool:
        """Whether the command is known well enough that a message sent now would take it up without a step."""
        if self.certainty in (Certainty.DOUBTED, Certainty.FOREIGN):
            return False
        if self.standing:  # joint states show the command only once the arm has caught up with it
            return self.has_state or self.silence > SILENCE or not self._readings.moving_joint()
        if self._may_be_inactive():
            return False
        return self.certainty is Certainty.RECKONED or self.current.verdict is Verdict.ACCEPTED or self._all_agree()

    @property
    def has_left_unseen(self) -> bool:
        """Whether only the arm's rest says that the controller has left our messages."""
        return self.certainty is Certainty.FOREIGN and self.has_state and self.silence > SILENCE

    @property
    def frozen(self) -> bool:
        """Whether the joint states froze in our motion, so that they may no longer say where the arm is."""
        return bool(self.messages) and not self.has_state and (self._from_joints.frozen or self._is_start_hidden())

    def standing_command(self) -> tuple[Array, float]:
        """The command of a controller that is standing, and how far off that may be."""
        if isinstance(self._reading, ControllerState):
            return self._reading.output, 0.0
        arrived = self.ended and self._start.shown  # a short motion that never showed may have been lost
        on_path = self.current.at(self.current.end if arrived else self.pace.time).position
        return self._from_joints.standing_command(self._reading, self.pace.lag, on_path, self.ended)

    def stray(self) -> tuple[float, str]:
        """How far the arm is from all that was commanded in the `max_lag` before, and the joint that is furthest."""
        posture, arrived = self._readings.measurement()
        latest = self.pace.after(arrived - self._reading.arrived).time
        earliest = self._confirmed if self.certainty is Certainty.DOUBTED else latest
        max_lag = self._readings.options.max_lag
        if not self.has_state:  # a fit may take some of the lag for a late start
            latest = max(latest, min(latest + max_lag, self._start.latest))
        times = np.linspace(earliest - max_lag, latest, ENVELOPE_SAMPLES)
        followed = self.playing if self.playing and self.certainty is Certainty.SEEN else self.current
        commands = followed.at(times).position
        posture = commands[-1] + wrapped(posture - commands[-1], self._readings.continuous)
        return self._readings.gap(posture, np.clip(posture, commands.min(axis=0), commands.max(axis=0)))

    def time_at(self, stamp: int) -> float:
        """Where the command is at a moment near the last reading, on the controller's clock."""
        return self.pace.after((stamp - self.stamp) * 1e-9).time

    def travel(self, begin: float, end: float) -> float:
        """The most that a joint is to move between two times."""
        return float(np.ptp(self.current.at(np.linspace(begin, end, ENVELOPE_SAMPLES)).position, axis=0).max())

    def keep_up_with(self, leader: "Playback") -> None:
        """Take the pace of another controller of the same motion, unless our joints would have had to move for it."""
        time = leader.time_at(self.stamp)
        held_up = self.pace.paused and self.travel(self.pace.time, time) > SAME  # exact readings show that at once
        if leader.certainty is not Certainty.SEEN or held_up or self._moves(self.pace.time, time):
            return
        self.pace, self.advanced = Pace(time, leader.pace.rate, self.pace.lag), max(self.advanced, leader.advanced)
        self._confirmed = time
        if self.has_state and self.certainty is Certainty.DOUBTED:
            self.certainty = Certainty.SEEN

    def resting_time(self) -> float:
        """The time at which a message from rest begins."""
        return self.pace.time if self.messages else 0.0

    def foresee(self, message: Message, wait: float = 0.0) -> Takeover:
        """When to send a message, in `wait` seconds or a little more, and the control cycle that will take it."""
        period = self._period() if self.pace.rate != 1 else 0.0  # at full speed, any cycle is as good as another
        ready = self.silence + wait
        delay, until_taken = self._transit.aim(message, ready, period)
        stamp = self._reading.stamp + round(until_taken * 1e9)
        return Takeover(self._reading.arrived + ready + delay, stamp, self.pace.after(until_taken).time)

    def add(self, message: Message) -> None:
        """Take note of a message as it is sent."""
        message.sent = self._readings.clock()
        if not (message.spliced or message.holds):
            self._expect_start(message)
        message.sent_stamp = message.start_stamp or self._reading.stamp + round(self.silence * 1e9)
        self.messages.append(message)

    def observe(self) -> None:
        """Catch up with the newest readings and verdicts."""
        self._drop_rejected()
        if not self.messages:
            return
        readings = self._readings
        state = readings.controller if self.has_state else readings.fresh_controller_state()
        if state and state is not self._reading:
            step = self._advance(state)
            self._believe(self._from_controller.sight(self.messages, state, self.pace, step))
        elif not state and readings.history and readings.history[-1] is not self._reading:
            believed = self.pace.after(self._advance(readings.history[-1]))
            known = self.messages, self.current, believed, self._start, self._transit.usual
            self._believe(self._from_joints.sight(*known))
        elif self.silence > SILENCE:
            self._go_by_the_clock()

    def release(self) -> None:
        """Stop following, unless a message that could still set the arm going has not been ruled out."""
        over = self.certainty is Certainty.SEEN and all(map(self._is_over, self.messages))
        left = self.certainty is Certainty.FOREIGN and self.silence < SILENCE and self._is_overdue(self.messages[-1])
        if over or left:
            self.forget()

    def forget(self) -> None:
        self.messages, self.playing, self.certainty = [], None, Certainty.FOREIGN

    def _expect_start(self, message: Message) -> None:
        """Begin to follow a message from rest. Until it is taken, the controller holds where that begins."""
        earlier = [] if self.messages and self._rests_just_short() else self.messages
        paused = [each for each in earlier if each.end > message.origin + INSTANT]
        self.playing = Message.holding(self._readings.names, message.trajectory.positions[0], message.origin, None)
        self.messages = [*paused, self.playing]
        self._reading = self._readings.fresh_controller_state() or self._readings.history[-1]
        rate = 1.0 if self.pace.paused else self.pace.rate
        transit = 0.0 if message.start_stamp else self._transit.usual
        ahead = (message.start_stamp - self.stamp) * 1e-9 if message.start_stamp else self.silence
        self._start = Start(message, rate, unseen=self.silence, elapsed=-ahead, in_pause=bool(paused))
        self._from_joints.expect(self._start)
        self.pace = Pace(message.origin, rate, self.pace.lag).after(-ahead - transit)
        self.certainty, self.advanced = Certainty.DOUBTED, message.sent
        self._confirmed = self._furthest = message.origin

    def _drop_rejected(self) -> None:
        self.messages = [message for message in self.messages if message.verdict is not Verdict.REJECTED]
        if self.playing not in self.messages:  # it was only believed to be playing
            self.playing = next((message for message in reversed(self.messages) if not message.lost), None)
        if self.playing is None:
            self.forget()

    def _advance(self, reading: Reading | ControllerState) -> float:
        """Move on to a reading, and return the seconds that the controller has run since the last."""
        waited = reading.arrived - self._reading.arrived
        stamped = (reading.stamp - self._reading.stamp) * 1e-9
        same_clock = type(reading) is type(self._reading) and 0 < stamped < FASTEST_CLOCK * waited + SILENCE
        step = stamped if same_clock else max(waited, BEGUN)
        self._reading = reading
        self._start.elapsed += step
        for message in {*self.messages, self._start.message}:
            message.age = min(message.age + step, max(reading.arrived - message.sent, 0.0))
        return step

    def _believe(self, sighting: Sighting) -> None:
        self.certainty, self.pace = sighting.certainty, sighting.pace
        if sighting.certainty is Certainty.RECKONED:
            self.playing, self.advanced = self.current, self._reading.arrived
        if not sighting.messages:
            return
        self.playing, self._confirmed = sighting.messages[-1], self.pace.time
        later = self.messages[self.messages.index(self.playing) + 1 :]
        self.messages = [*sighting.messages, *later]
        for message in later:
            too_late = self.pace.time > message.fork + BEGUN
            message.lost |= too_late or (message is not self._start.message and self._is_overdue(message))
        if self.pace.time > self._furthest + BEGUN:
            self._furthest, self.advanced = self.pace.time, self._reading.arrived
        self._follow_start(self._start)
        if self.certainty is Certainty.SEEN and not self.pace.paused:
            self._seen_rate = self.pace.rate

    def _follow_start(self, start: Start) -> None:
        """Doubt a start until it shows, and then time it."""
        played, options = start.played(self.pace), self._readings.options
        if start.timed or played > START_UP:
            start.shown = True
            return
        if self.has_state:
            told = start.message.lead_in if self._is_told else 0.0  # only a progress that is told shows the lead-in
            start.shown |= played + told > BEGUN and self.certainty is Certainty.SEEN
            can_be_timed = start.shown and not self.pace.paused
        else:
            travel, _ = self._readings.gap(*start.message.at([start.message.origin, self.pace.time]).position)
            fitted = played > FITTING_TIME
            beyond_doubt = self._from_joints.noiseless or self._from_joints.began_as_foreseen
            start.shown |= self._from_joints.would_show(travel) and (fitted or beyond_doubt)
            start.shown |= self._goes_nowhere(start.message)  # so it makes no difference if it was lost
            confirmed = fitted and self.certainty is Certainty.SEEN
            can_be_timed = start.shown and confirmed and self.pace.rate > SLOWEST_TIMED
        if not (start.shown or self._is_overdue(start.message)):
            self.certainty = Certainty.DOUBTED
        if can_be_timed and not self._is_over(start.message):
            self._transit.learn(start, self.pace, options.latency)

    def _go_by_the_clock(self) -> None:
        """With no readings, carry on at the last pace, unless the last of them showed the arm halting."""
        if self.certainty is Certainty.FOREIGN or self._from_joints.halting:
            return
        start = self._start
        if not start.shown:  # it is taken to have begun, unless it was seen not to when it should have
            was_due = self._reading.arrived - start.message.sent > self._readings.options.latency
            if was_due and self.standing:
                self.pace = self.pace._replace(rate=0.0)
            elif self.pace.paused and not self.has_state:
                self.pace = self.pace._replace(rate=start.rate)
        self.playing, self.certainty = self.current, Certainty.RECKONED
        if self.has_state and self._arm_has_halted():
            self.certainty = Certainty.FOREIGN

    def _arm_has_halted(self) -> bool:
        """Whether, with the controller silent, the joint states show an arm that rests where it should not."""
        readings = self._readings
        resting = not (readings.staleness() or readings.moving_joint())
        return resting and self.stray()[0] > readings.options.goal_tolerance

    def _may_be_inactive(self) -> bool:
        """Whether the controller alone is silent, and the arm has yet to pass its last known command.

        It could then come back just in time for a message, which would begin far ahead of where it holds.
        """
        state, readings = self._reading, self._readings
        if not (isinstance(state, ControllerState) and readings.history):
            return False
        newest, noise = readings.history[-1], readings.options.rest_noise
        usual = max(LONGEST_PERIOD, LATE_STATE * state.interval)
        if newest.arrived - state.arrived <= usual:
            return False
        if readings.clock() - newest.arrived > readings.longest_interval() or readings.stopped_dead is not None:
            return False  # nothing shows the arm, so a stop must go out
        latest_halt, present = self.current.at([self.pace.after(usual).time, self.time]).position
        if readings.gap(present, state.output)[0] <= noise:
            return False
        # After a halt, the arm goes from where it was to some command between the last state and the missing one.
        after_a_halt = np.array([state.measured, state.output, latest_halt])
        leads = wrapped(newest.positions - after_a_halt, readings.continuous) * np.sign(present - state.output)
        return not (leads > noise).all(axis=0).any()

    def _has_ended_unseen(self) -> bool:
        current = self.current
        if self.pace.paused:
            return current.holds or self._from_joints.halting
        taken = current.verdict in (Verdict.ACCEPTED, Verdict.DONE)
        last = current.end if taken else max(message.end for message in self.messages)  # any may have been lost
        rate = min(self.pace.rate, self._seen_rate)  # a faster one that was never confirmed would answer early
        if self._from_joints.halting:
            rate = min(rate, SLOWEST_RECKONED)
        return self.pace.time + rate * self.silence >= last + self._readings.options.latency

    def _all_agree(self) -> bool:
        """Whether it makes no difference, when a message sent now arrives, which of the earlier ones is playing.

        In a jog, some old message is always about to brake. So there, no delay is allowed for; and only one loss,
        unless the controller's progress shows that it has left the older ones.
        """
        current = self.current
        earlier, late = self.messages[: self.messages.index(current)], LATE_ARRIVAL
        accepted = [index for index, message in enumerate(earlier) if message.verdict is Verdict.ACCEPTED]
        earlier = earlier[max(accepted, default=0) :]  # that has replaced those before it
        if current.streamed:
            earlier, late = earlier if self._is_told else earlier[-1:], 0.0
        arrival = self.pace.after(self.silence + self._transit.usual + late).time
        most = SAME if self.has_state or self._from_joints.noiseless else self._readings.options.rest_noise
        command = current.at(arrival).position
        return all(self._readings.gap(message.at(arrival).position, command)[0] <= most for message in earlier)

    @property
    def _is_told(self) -> bool:
        return isinstance(self._reading, ControllerState) and self._reading.progress > 0

    def _moves(self, begin: float, end: float) -> bool:
        """Whether readings would show the motion between two times."""
        return self.travel(begin, end) > (SAME if self.has_state else self._readings.options.rest_noise)

    @staticmethod
    def _goes_nowhere(message: Message) -> bool:
        return bool(np.ptp(message.trajectory.control_points, axis=(0, 1)).max() <= SAME)

    def _is_over(self, message: Message) -> bool:
        return self.pace.time >= message.end - INSTANT

    def _is_overdue(self, message: Message) -> bool:
        return message.age > self._readings.options.latency + OVERDUE

    def _is_start_hidden(self) -> bool:
        """Whether the joint states stand to the last digit, though the arm should have set off.

        The message may have been lost, but a relay that has frozen looks the same.
        """
        start, readings = self._start, self._readings
        if start.shown or not self._is_overdue(start.message) or readings.changed > start.message.sent + OVERDUE:
            return False
        due = start.message.at(np.linspace(start.message.origin, start.latest, ENVELOPE_SAMPLES)).position
        return bool(np.ptp(due, axis=0).max() > readings.options.rest_noise)

    def _rests_just_short(self) -> bool:
        unfinished = not (self.has_state or self._is_over(self.current))
        return unfinished and self._from_joints.rests_just_short(self.current, self.pace, self._start)

    def _period(self) -> float:
        """The controller's cycle, from how far its output is ahead of its reference; 0 if that cannot be told."""
        state = self._reading
        if not (isinstance(state, ControllerState) and self.playing):
            return 0.0
        span = self.pace.time, self.pace.time + 2 * LONGEST_PERIOD
        ahead = self.playing.nearest(state.output, self._readings.continuous, self.pace.time, span) - self.pace.time
        return ahead if SHORTEST_PERIOD <= ahead <= LONGEST_PERIOD else 0.0
