"""All the controllers of one motion. Each gets its own joints, and they have to stay in step along it."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import supervision
from tempopt_ros.execution.channel import BRAKING_TIME, Channel, Share
from tempopt_ros.execution.departures import Departure, Fork, NotYet, Rest
from tempopt_ros.execution.messages import Certainty, Controller, Message
from tempopt_ros.execution.readings import Readings
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.stopping import Brakes

BACKOFF = 3  # the factor by which the time for working out a stop grows when it was too short
OTHER_SCALING = 0.1  # by which two controllers' rates differ if that is no jitter


def joints_of(controllers: Sequence[Controller], planned: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Each controller's planned joints. One controller alone is not asked, and gets them all."""
    if len(controllers) == 1:
        return [planned]
    for controller in controllers:
        if controller.joints is None:
            cause = "it has published no controller_state, and not answered for its `joints` parameter"
            raise NotYet(Code.NO_CONTROLLER, f"{controller.name} is not there: {cause}; see `controllers`")
    for joint in planned:
        owners = [controller.name for controller in controllers if joint in (controller.joints or ())]
        if len(owners) != 1:
            cause = f"both {owners[0]} and {owners[1]} have" if owners else "no controller has"
            remedy = "list only one of them in `controllers`" if owners else "add it to `controllers`, or see `hold`"
            raise PlanningError(Code.NO_CONTROLLER, f"{cause} {joint}: {remedy}")
    return [tuple(joint for joint in planned if joint in (controller.joints or ())) for controller in controllers]


class Channels(list[Channel]):
    """It is empty until the controllers have told their joints. One that has no planned joint is left out."""

    def __init__(self, readings: Readings, controllers: Sequence[Controller]) -> None:
        self._readings, self._controllers = readings, controllers

    @property
    def name(self) -> str:
        return " and ".join(each.name for each in self or self._controllers)

    @property
    def live(self) -> list[Channel]:
        """Those that have not left our messages."""
        return [channel for channel in self if not channel.has_left]

    @property
    def hindmost(self) -> Channel:
        """The one with the least progress, of those that still run if any do."""
        if len(self) == 1:
            return self[0]
        return min(self, key=lambda channel: (channel.done, channel.has_left, channel.playback.pace.time))

    @property
    def lead_in(self) -> float:
        """The seconds of rest with which a motion begins, so that each controller has it before any sets off."""
        return 2 * self._readings.options.latency if len(self) > 1 else 0.0

    def assign(self) -> None:
        """Divide the joints among the controllers, or refuse."""
        if not self:
            shares = zip(self._controllers, joints_of(self._controllers, self._readings.names), strict=True)
            self.extend([Channel(self._readings, controller, joints) for controller, joints in shares if joints])

    def check(self) -> None:
        """Refuse to begin a motion that some controller would not take, or that could not be followed."""
        self.assign()
        for channel in self:
            channel.sender.check_controller()

    def share(self, trajectory: Trajectory) -> list[Share]:
        """The slow part of sending, which any thread may do beforehand."""
        return [channel.share(trajectory) for channel in self]

    def observe(self) -> None:
        """A controller whose joints stand still may show no progress. It is then taken to keep up with the others."""
        for channel in self:
            channel.playback.observe()
        if len(self) > 1 and (leader := next((each for each in self.live if each.playback.shows_progress), None)):
            for channel in self.live:
                if channel.current is leader.current and not channel.playback.shows_progress:
                    channel.playback.keep_up_with(leader.playback)

    def resting_command(self) -> Rest:
        """What the controllers command while no motion of ours runs."""
        return self._joined([channel.resting_command() for channel in self])

    def departure(self, lead: float) -> Departure:
        """From our own messages, at least `lead` seconds from now."""
        playbacks = [channel.playback for channel in self]
        if all(playback.standing and playback.certainty is Certainty.SEEN for playback in playbacks):
            return self._joined([Rest(*playback.standing_command()) for playback in playbacks])
        if len({channel.current for channel in self}) > 1:
            raise NotYet(Code.ARM_MOVING, f"{self.name} are being stopped apart")
        if np.ptp([playback.pace.rate for playback in playbacks]) > OTHER_SCALING:  # a slow one may have halted
            raise NotYet(Code.ARM_MOVING, f"{self.name} run at different speeds")
        fork = Fork.ahead(playbacks, lead)
        return fork if fork.time < fork.parent.end else Rest(fork.parent.trajectory.positions[-1])

    def place(self, message: Message) -> None:
        """Give a message from rest its time, and the stamp that starts several controllers together.

        That stamp is in the past, as a controller leads in to a later one from the measured state, with a step.
        """
        message.origin = message.fork = max(channel.playback.resting_time() for channel in self)
        if message.lead_in:
            stamps = [channel.readings.stamp_now() for channel in self]
            if (spread := (max(stamps) - min(stamps)) * 1e-9) > self._readings.options.latency:
                cause = f"the clocks of {self.name} differ by {spread:.3g} s, which is over `latency`"
                raise NotYet(Code.STALE_STATE, f"{cause}: synchronise them")
            message.start_stamp = min(stamps)

    def fault(self) -> PlanningError | None:
        """Why the arms must be stopped, if they must."""
        for channel in self:
            if fault := supervision.fault(channel.playback, channel.readings, channel.name):
                return fault
        return None

    def skew(self) -> PlanningError | None:
        """The refusal to go on with controllers that are out of step, as that is not the motion that was verified."""
        options = self._readings.options
        known = [each for each in self if each.playback.has_state or each.playback.certainty is not Certainty.DOUBTED]
        for pair in combinations(known, 2):
            stamp = max(channel.playback.stamp for channel in pair)
            behind, ahead = sorted(pair, key=lambda channel: channel.playback.time_at(stamp))
            times = [channel.playback.time_at(stamp) for channel in (behind, ahead)]
            if (skew := times[1] - times[0]) <= self._most_skew(*pair):
                continue
            steady = all(each.playback.has_state and each.playback.certainty is Certainty.SEEN for each in pair)
            slower = steady and ahead.playback.pace.rate - behind.playback.pace.rate > OTHER_SCALING
            if slower or all(channel.playback.travel(*times) > options.rest_noise for channel in pair):
                cause = "it is paused, runs at another speed scaling or has missed a message"
                return PlanningError(Code.NOT_FOLLOWING, f"{behind.name} is {skew:.2f} s behind {ahead.name}: {cause}")
        return None

    def brake(self, channels: list[Channel], brakes: Brakes) -> list[str]:
        """Stop running controllers, and return the notes. Those that are in step get one stop, and stay on the path."""
        notes: list[str] = []
        while channels:
            together = [channel for channel in channels if self._are_in_step(channel, channels[0])]
            notes += self._brake_together(together, brakes)
            channels = [channel for channel in channels if channel not in together]
        return notes

    def is_on_one_path(self, paths: Iterable[Message]) -> bool:
        """Whether the arms are seen to stand together somewhere on one of some motions."""
        readings = self._readings
        if readings.staleness():
            return False
        posture = readings.posture()
        for path in paths:
            time = path.nearest(posture, readings.continuous, self.hindmost.playback.pace.time, (path.origin, path.end))
            if readings.gap(path.at(time).position, posture)[0] <= readings.options.goal_tolerance:
                return True
        return False

    def _most_skew(self, first: Channel, second: Channel) -> float:
        """Joint states alone cannot always tell a late controller from an arm that lags."""
        options, exact = self._readings.options, first.playback.has_state and second.playback.has_state
        return options.max_skew + (0.0 if exact else options.max_lag)

    def _are_in_step(self, first: Channel, second: Channel) -> bool:
        skew = abs(first.playback.time - second.playback.time)
        return first is second or (first.current is second.current and skew <= self._most_skew(first, second))

    def _brake_together(self, channels: list[Channel], brakes: Brakes) -> tuple[str, ...]:
        """Nothing is sent if the arms would stop no sooner for it.

        The command moves on while the stop is worked out. If it gets too near the fork, a later one is tried.
        """
        allowance = BRAKING_TIME
        while True:
            fork = Fork.ahead([channel.playback for channel in channels], self._readings.options.latency + allowance)
            parent = fork.parent
            stopping_anyway = parent.fork if parent.stops else parent.end
            if fork.time >= stopping_anyway:
                return ()
            braking, clocks = brakes.stop_with_clock(parent.trajectory, fork.own_time)
            message = fork.message(braking)
            message.stops = parent.path
            if course := parent.course:
                message.follow(fork.course(clocks[:, 0], np.interp(clocks[:, 1], course.times, course.leg_times)))
            shares = [channel.share(message.trajectory) for channel in channels]
            if all(channel.sender.is_in_time(fork, message) for channel in channels):
                for channel, share in zip(channels, shares, strict=True):
                    channel.send(message, share)
                return braking.notes
            allowance *= BACKOFF

    def _joined(self, rests: list[Rest]) -> Rest:
        posture = np.empty(len(self._readings.names))
        for channel, rest in zip(self, rests, strict=True):
            posture[channel.columns] = rest.posture
        return Rest(posture, max(rest.tolerance for rest in rests))
