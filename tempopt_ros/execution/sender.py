"""Sends messages so that each takes up the controller's command where that is.

A message that takes over in motion repeats the old one up to a fork. The controller enters it at the time since its
stamp, whatever the speed scaling, or at its first point if it has no stamp. So if it is taken d seconds later than
foreseen, at a scaling r, the command steps

    ahead by (1 - r) d with a stamp,        back by r d without one.

At full speed a stamp is exact. At any other, neither way is, so the sending is timed to hit a chosen control cycle, in
the way with the smaller step. A stamp in the future is no cure: the controller then leads in from the measured state.
"""

from functools import partial
from math import inf
from typing import Any

import numpy as np

from tempopt_ros.errors import Code
from tempopt_ros.execution.departures import Departure, Fork, NotYet
from tempopt_ros.execution.messages import Certainty, Controller, Message, Verdict
from tempopt_ros.execution.playback import Playback
from tempopt_ros.execution.readings import Readings
from tempopt_ros.model.splicing import section
from tempopt_ros.model.trajectory import Trajectory

HALF_SPEED = 0.5  # the scaling below which the step is smaller without a stamp
CUTTING_TIME = 2e-3  # s allowed for cutting a message and encoding it again,
CUTTING_TIME_PER_POINT = 1e-5  # and for each of its points
MOST_POINTS = 500  # of a message that is cut, as a stop could not be sent meanwhile
YEARS_AWAY = 1e8  # s; a point that is due then draws the command towards it only in the last digits


class Sender:
    """The driver decides what is to be sent. This tells whether it can be, and sends it at the right moment."""

    def __init__(self, readings: Readings, controller: Controller, playback: Playback) -> None:
        self.rejected_stops = 0  # in the present motion
        self.halted = -inf  # when a halt was last sent
        self._readings, self._controller, self._playback = readings, controller, playback

    def check_controller(self) -> None:
        """Refuse to begin a motion that would not be taken, or could not be followed."""
        controller, readings = self._controller, self._readings
        if not controller.connect():
            raise NotYet(Code.NO_CONTROLLER, f"nothing listens on {controller.name}; see `controller` or `controllers`")
        if not readings.fresh_controller_state() and controller.has_state_topic():
            joints = ", ".join(readings.names)
            raise NotYet(Code.NO_CONTROLLER, f"{controller.name} publishes no state of {joints}: is it active?")
        if not readings.flowing():
            raise NotYet(Code.STALE_STATE, "the arm's state has stopped coming, or comes in bursts")

    def can_take_over(self, departure: Departure) -> bool:
        """Whether a new motion may replace ours. Unlike a stop, it is sent only while readings confirm the command."""
        playback = self._playback
        if playback.certainty is not Certainty.SEEN or not playback.replaceable:
            return False
        if isinstance(departure, Fork) or playback.ended:
            return True
        return playback.standing and not self._readings.moving_joint()  # paused, and the arm has caught up

    def is_in_time(self, fork: Fork, message: Message) -> bool:
        """Whether a message that is sent now arrives before the command has passed its fork."""
        playback = self._playback
        if fork.parent is not playback.current.whole:
            return False
        if playback.foresee(message).stamp_for(message) <= 0:  # a simulator's clock has only just been reset
            return False
        longest_transit = self._readings.options.latency + message.copying_time
        return playback.time + playback.pace.rate * longest_transit <= fork.time

    def send(self, message: Message, encoded: Any) -> None:
        """`encoded` is the message's trajectory, as the controller's link has prepared it."""
        if not message.spliced:
            self._transmit(message, encoded, message.start_stamp)
        elif not (self._is_better_unstamped(message) and self._try_unstamped(message)):
            takeover = self._playback.foresee(message)
            self._transmit(message, encoded, takeover.stamp_for(message), takeover.send_at)

    def send_halt(self) -> None:
        """Have the controller stop dead at the posture that it measures itself, as a topic has no cancel.

        It leads from that posture to a point without velocities in a straight line, so it stays there if the point is
        due years away. The point lies a little aside, so that even joint states without noise show if they are live.
        """
        readings, unset = self._readings, np.empty((1, 0))
        aside = np.array([readings.history[-1].positions]) + readings.options.rest_noise
        point = Trajectory(readings.names, np.array([YEARS_AWAY]), aside, unset, unset)
        self.halted = readings.clock()
        self._controller.send(self._controller.encode(point), 0, 0.0, lambda *_: None)

    def _is_better_unstamped(self, message: Message) -> bool:
        playback = self._playback
        if playback.certainty is not Certainty.SEEN:  # a message that is cut has to be entered at a known time
            return False
        return playback.has_state and playback.pace.rate < HALF_SPEED and len(message.trajectory.times) <= MOST_POINTS

    def _try_unstamped(self, message: Message) -> bool:
        """Send the message from the time at which it will be taken. False if cutting it there took too long."""
        allowance = CUTTING_TIME + CUTTING_TIME_PER_POINT * len(message.trajectory.times)
        takeover = self._playback.foresee(message, wait=allowance)
        if not message.origin <= takeover.time < message.fork:
            return False
        cut = round(takeover.time - message.origin, 9)
        encoded = self._controller.encode(section(message.trajectory, cut, message.trajectory.duration))
        if self._readings.clock() > takeover.send_at:
            return False
        message.cut = message.origin + cut
        self._transmit(message, encoded, send_at=takeover.send_at)
        return True

    def _transmit(self, message: Message, encoded: Any, stamp: int = 0, send_at: float = -inf) -> None:
        self._playback.add(message)
        delay = max(send_at - self._readings.clock(), 0.0)
        self._controller.send(encoded, stamp, delay, partial(self._note_verdict, message))

    def _note_verdict(self, message: Message, verdict: Verdict, reason: str) -> None:
        message.verdict, message.reason = verdict, reason
        if verdict is Verdict.REJECTED and message.stops:
            self.rejected_stops += 1
