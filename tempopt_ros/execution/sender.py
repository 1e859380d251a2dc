"""Sends messages so that each takes up the controller's command where that is."""

from typing import Any

from tempopt_ros.errors import Code
from tempopt_ros.execution.departures import Departure, Fork, NotYet
from tempopt_ros.execution.messages import Certainty, Controller, Message, Verdict
from tempopt_ros.execution.playback import Playback
from tempopt_ros.execution.readings import Readings
from tempopt_ros.planning.stopping import Brakes

BRAKING_TIME = 0.03  # s allowed at first for working out how to brake
BACKOFF = 3  # the factor by which that grows when it was too short
POINT_TIME = 5e-6  # s that each point adds to sending a message


class Sender:
    def __init__(self, readings: Readings, controller: Controller, playback: Playback) -> None:
        self.rejected_stops = 0
        self._readings, self._controller, self._playback = readings, controller, playback

    def check_controller(self) -> None:
        """Refuse to begin a motion that would not be taken, or could not be followed."""
        controller, readings = self._controller, self._readings
        if not controller.connect():
            raise NotYet(Code.NO_CONTROLLER, f"nothing listens on {controller.name}; see `controller`")
        if not readings.fresh_controller_state() and controller.has_state_topic():
            joints = ", ".join(readings.names)
            raise NotYet(Code.NO_CONTROLLER, f"{controller.name} publishes no state of {joints}: is it active?")
        if not readings.flowing():
            raise NotYet(Code.STALE_STATE, "the arm's state has stopped coming, or comes in bursts")

    def can_take_over(self, departure: Departure) -> bool:
        """Whether a new motion may replace ours. Unlike a stop, it is never sent by reckoning."""
        playback = self._playback
        if playback.certainty is not Certainty.SEEN or not playback.replaceable:
            return False
        return (
            isinstance(departure, Fork) or playback.ended or (playback.standing and not self._readings.moving_joint())
        )

    def is_in_time(self, fork: Fork, message: Message) -> bool:
        """Whether a message that is sent now arrives before the command has passed its fork."""
        playback = self._playback
        delay = self._readings.options.latency + POINT_TIME * len(message.trajectory.times)
        reachable = playback.time + playback.pace.rate * delay <= fork.time
        stamp, _ = playback.stamp(message)  # just after a simulator's reset, it would lie before time began
        return fork.parent is playback.current and reachable and stamp > 0

    def send(self, message: Message, encoded: Any) -> None:
        def report(verdict: Verdict, reason: str) -> None:
            message.verdict, message.reason = verdict, reason
            if verdict is Verdict.REJECTED and message.stops:
                self.rejected_stops += 1

        stamp, delay = self._playback.stamp(message) if message.spliced else (0, 0.0)
        self._playback.add(message)
        self._controller.send(encoded, stamp, delay, report)

    def send_hold(self) -> None:
        playback = self._playback
        posture, _ = playback.standing_command()
        message = Message.holding(self._readings.names, posture, playback.resting_time(), playback.current.path)
        self.send(message, self._controller.encode(message.trajectory))

    def send_braking(self, brakes: Brakes) -> tuple[str, ...]:
        """Send a stop from the first fork that it can be ready for, unless the arm stops no later. Return its notes."""
        allowance = BRAKING_TIME
        while True:
            fork = Fork.ahead(self._playback, self._readings.options.latency + allowance)
            parent = fork.parent
            if fork.time >= (parent.fork if parent.stops else parent.end):
                return ()
            braking = brakes.stop(parent.trajectory, fork.own_time)
            message = fork.message(braking)
            message.stops = parent.path
            encoded = self._controller.encode(message.trajectory)
            if self.is_in_time(fork, message):
                self.send(message, encoded)
                return braking.notes
            allowance *= BACKOFF
