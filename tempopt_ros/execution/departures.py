"""Where a new motion begins, so that it takes up the controller's command without a step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.courses import Course
from tempopt_ros.execution.messages import Message
from tempopt_ros.execution.playback import Playback
from tempopt_ros.execution.readings import QUIET, Readings, wrapped
from tempopt_ros.model.splicing import SLIVER, cut_after, join, section, split
from tempopt_ros.model.trajectory import State, Trajectory

AT_REST = 1e-6  # rad/s; the controller takes a last velocity of up to 1.2e-7, and goes on reporting it
SAME_POSTURE = 1e-9  # rad by which two postures differ only in rounding
OVERLAP = 0.3  # s of the past that a replacement repeats, for the sake of readings that are still to come


class NotYet(PlanningError):
    """A refusal whose cause may pass in a moment."""


class Rest(NamedTuple):
    """A departure from a command that does not change."""

    posture: Array
    tolerance: float = 0.0  # by which the true command may differ
    when: float = 0.0  # the scene's time at which the motion is to begin

    @property
    def state(self) -> State:
        return State(self.posture, np.zeros_like(self.posture), np.zeros_like(self.posture))

    def message(self, trajectory: Trajectory) -> Message:
        """It gets its place on the timeline when it is sent."""
        return Message(trajectory, 0.0, 0.0, due=self.when)

    def from_now(self, message: Message) -> tuple[Trajectory, Trajectory | None]:
        return message.trajectory, None


class Fork(NamedTuple):
    """A departure from a message that is playing."""

    parent: Message
    time: float
    origin: float  # from which the new message repeats its parent
    now: float  # where the command was when the fork was chosen
    when: float = 0.0  # the scene's time at which the command reaches it

    @classmethod
    def ahead(cls, playbacks: Sequence[Playback], lead: float) -> "Fork":
        """The first that no controller reaches sooner than `lead` seconds from now. They all play one message."""
        parent, now = playbacks[0].current.whole, min(playback.pace.time for playback in playbacks)
        knots = parent.trajectory.times
        reached = max(playback.time + playback.pace.rate * lead for playback in playbacks)
        time = cut_after(parent.trajectory, max(reached - parent.origin, 1e-9))
        first = int(np.searchsorted(knots, now - OVERLAP - parent.origin)) - 1
        origin = parent.origin + float(knots[max(first, 0)])
        if now < origin:  # its start was never seen, so the controller's clock may still stand before it
            origin -= round(origin - now + SLIVER, 9)
        return cls(parent, parent.origin + time, origin, now, parent.timing.when_at(parent.origin + time))

    @property
    def own_time(self) -> float:
        """Along the parent's trajectory."""
        return round(self.time - self.parent.origin, 9)

    @property
    def state(self) -> State:
        return self.parent.trajectory.at(self.own_time)

    @property
    def repeated(self) -> Trajectory:
        return section(self.parent.trajectory, round(self.origin - self.parent.origin, 9), self.own_time)

    def message(self, trajectory: Trajectory) -> Message:
        """The parent up to the fork, and then a trajectory that starts in its state there."""
        due = self.when - (self.time - self.origin)
        return Message(join(self.repeated, trajectory), self.origin, self.time, due=due)

    def course(self, times: Array, leg_times: Array) -> Course:
        """That of a message which stays on the parent's leg, and counts `times` from the fork."""
        assert self.parent.course
        return self.parent.course.forked(self.origin - self.parent.origin, self.own_time, times, leg_times)

    def from_now(self, message: Message) -> tuple[Trajectory, Trajectory | None]:
        """The part of the new message that the arm has yet to run, and what it has run of this one and its parent."""
        ahead, past = split(message.trajectory, max(self.now - self.origin, 0.0))
        if (earlier := round(self.origin - self.parent.origin, 9)) < SLIVER:
            return ahead, past
        before = section(self.parent.trajectory, 0.0, earlier)
        return ahead, join(before, past) if past else before


Departure = Rest | Fork


class Parking(NamedTuple):
    """Our last command, and how near the arm came to it."""

    command: Array
    miss: float


def resting_command(readings: Readings, parking: Parking | None, controller: str) -> Rest:
    """What the controller commands while no motion of ours runs. The measured posture would put a step in it."""
    options, measured = readings.options, readings.posture()
    rest = Rest(measured, options.rest_noise)
    settling = False
    if state := readings.fresh_controller_state():
        if np.abs(state.velocity).max() > AT_REST:
            if readings.clock() - state.arrived > QUIET:
                raise NotYet(Code.NO_CONTROLLER, f"{controller} has stopped publishing its state: is it active?")
            raise PlanningError(Code.ARM_MOVING, f"{controller} is running a trajectory that is not from this node")
        rest, settling = Rest(state.output), True
        if parking and np.array_equal(parking.command, state.output) and readings.is_at(state.output):
            return rest  # where our last motion has only just left it
    elif parking:
        distance = readings.gap(parking.command, measured)[0]
        settling = distance <= max(parking.miss, options.goal_tolerance)
        if distance <= parking.miss + options.rest_noise:
            turns = (measured - parking.command) - wrapped(measured - parking.command, readings.continuous)
            rest = Rest(parking.command + turns)
    if joint := readings.moving_joint():
        refusal = NotYet if settling else PlanningError
        raise refusal(Code.ARM_MOVING, f"{joint} is moving, and not on a trajectory from this node")
    distance, joint = readings.gap(rest.posture, measured)
    if distance > options.path_tolerance:
        raise PlanningError(Code.NOT_FOLLOWING, f"{joint} is {distance:.3g} from what {controller} commands")
    return rest
