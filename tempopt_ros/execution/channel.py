"""One controller: its joints' readings, what it plays, and how far it is from having stopped."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tempopt_ros.errors import Code
from tempopt_ros.execution.departures import NotYet, Parking, Rest, resting_command
from tempopt_ros.execution.messages import Certainty, Controller, Message, Verdict
from tempopt_ros.execution.playback import Playback
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.sender import Sender
from tempopt_ros.model.trajectory import Trajectory

BRAKING_TIME = 0.03  # s allowed at first for working out how to brake
MISJUDGED = 3  # times the usual lead from which a stop that was sent without readings is sent again, sooner
MAX_REJECTIONS = 3  # of a stop, after which the controller is left to stop in its own way
HALTING_TIME = 0.3  # s after which a halt that cannot be seen is sent once more, in case it was lost
FROZEN = "the joint states froze while the arm was to move, and have not changed since"


class Share(NamedTuple):
    """A controller's joints of a trajectory, and the same as its link has prepared them."""

    trajectory: Trajectory
    encoded: Any


class Channel:
    """`readings` are the whole robot's, of which the controller has `joints`."""

    def __init__(self, readings: Readings, controller: Controller, joints: tuple[str, ...]) -> None:
        self.controller, self.readings = controller, readings.part(joints)
        self.columns = [readings.names.index(name) for name in joints]
        self.playback = Playback(self.readings)
        self.sender = Sender(self.readings, controller, self.playback)
        self.braked = False  # whether it has been sent what it needs for the present stop
        self.given_up = False  # whether it has been told to halt unseen, and nothing more can be done
        self._halted: float | None = None  # when it was first told so
        self._parking: Parking | None = None

    @property
    def name(self) -> str:
        return self.controller.name

    @property
    def current(self) -> Message:
        """The whole message of which the controller plays its share, or is about to."""
        return self.playback.current.whole

    @property
    def has_left(self) -> bool:
        """Whether the controller holds still by itself, or obeys someone else."""
        return self.playback.certainty is Certainty.FOREIGN or self.playback.current.verdict is Verdict.FAILED

    @property
    def done(self) -> bool:
        """Whether a stop has nothing more to do here."""
        return self.has_left or self.given_up or (self.playback.ended and not self.playback.frozen)

    def share(self, trajectory: Trajectory) -> Share:
        """Any thread may call it."""
        if len(self.columns) < len(trajectory.joint_names):
            rows = trajectory.positions, trajectory.velocities, trajectory.accelerations
            q, v, a = (row.take(self.columns, axis=1) for row in rows)
            trajectory = Trajectory(self.readings.names, trajectory.times, q, v, a)
        return Share(trajectory, self.controller.encode(trajectory))

    def send(self, message: Message, share: Share) -> None:
        if not message.stops:
            self._parking, self._halted, self.sender.rejected_stops = None, None, 0
        own = message.shares[self] = replace(message, trajectory=share.trajectory, share_of=message, shares={})
        self.sender.send(own, share.encoded)

    def resting_command(self) -> Rest:
        """While no motion of ours runs."""
        return resting_command(self.readings, self._parking, self.name)

    def park(self) -> None:
        """Remember the command at which a motion has ended."""
        playback, readings = self.playback, self.readings
        if playback.certainty is Certainty.SEEN and playback.ended and not readings.staleness():
            command, tolerance = playback.standing_command()
            self._parking = None if tolerance else Parking(command, readings.gap(command, readings.posture())[0])

    def check_thawed(self, idle: bool) -> None:
        if self.playback.frozen:
            if idle and self.readings.clock() - self.sender.halted > HALTING_TIME:
                self.sender.send_halt()  # the controller may have been inactive when it was last told
            raise NotYet(Code.STALE_STATE, FROZEN)

    def begin_stop(self) -> None:
        self.braked, self.given_up, self._halted = False, False, None

    def note_braked(self) -> None:
        self.braked, self._halted = True, None

    def watch_brake(self) -> None:
        """Take note if the stop that it was sent will not do."""
        playback = self.playback
        current, lead = playback.current, self.readings.options.latency + BRAKING_TIME
        if playback.ended:
            return
        if self.sender.rejected_stops >= MAX_REJECTIONS:
            self.controller.abort()
            return
        dropped = current.stops is None and current.end > playback.time + lead
        paused = playback.standing and not current.holds and playback.certainty is Certainty.SEEN
        misjudged = current.stops is not None and current.fork > playback.time + MISJUDGED * lead
        self.braked = not (dropped or paused or misjudged)

    def hold(self) -> None:
        """Keep a controller that is standing where it is, also when its pause ends."""
        playback, current = self.playback, self.current
        posture = current.at(playback.pace.time).position  # of the other joints too, for the checks of the scene
        posture[self.columns], _ = playback.standing_command()
        message = Message.holding(current.trajectory.joint_names, posture, playback.resting_time(), current.path)
        if course := current.course:
            reached = course.at(playback.pace.time - current.origin)
            message.follow(replace(course, times=message.trajectory.times, leg_times=np.full(2, reached)))
        self.send(message, self.share(message.trajectory))

    def halt_unseen(self) -> None:
        """The arm may stand or run on. Braking would make the one jump ahead, and a hold the other back."""
        now = self.readings.clock()
        if self._halted is None:
            self._halted = now
            self._halt()
        elif now - self._halted > HALTING_TIME:
            self._halt()
            self.given_up = True

    def halt_if_silent(self) -> None:
        """Once. A silent controller whose arm rests is taken to have halted, but it may be driving a blocked arm."""
        if self._halted is None and self.playback.has_left_unseen:
            self._halted = self.readings.clock()
            self._halt()

    def _halt(self) -> None:
        """Have the controller stop dead at the posture that it measures itself."""
        if self.playback.current.verdict is not None:  # on the action
            self.controller.abort()
        else:
            self.sender.send_halt()
