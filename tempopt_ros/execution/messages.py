"""The trajectories that a controller is sent, on one timeline, and how far along that it is.

A controller starts late, runs slow and pauses, so time on the timeline is not time on any clock.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.execution.courses import Course
from tempopt_ros.execution.readings import wrapped
from tempopt_ros.execution.scene_clock import Timing
from tempopt_ros.model.splicing import hold
from tempopt_ros.model.trajectory import State, Trajectory

INSTANT = 1e-8  # s within which two times are the same, as stamps are whole nanoseconds
BEGUN = 1e-4  # s into a trajectory from which its progress cannot be an error of the search
PAUSED = 0.01  # a rate up to which the controller counts as paused
ROUNDING = 1e-11  # rad or s
POINT_TIME = 5e-6  # s that each point adds to sending a message
CANDIDATES = 64  # times at which the nearest point of a path is first looked for
NEWTON_STEPS = 20  # it converges slowly only where the arm is slow too
LONGEST_NEWTON_STEP = 0.02  # s


class Verdict(Enum):
    """What a controller's action says of a trajectory."""

    AWAITED = auto()
    ACCEPTED = auto()
    DONE = auto()
    REJECTED = auto()  # it carries on with what it had
    FAILED = auto()  # it holds still, or obeys someone else


Report = Callable[[Verdict, str], None]


class Controller(Protocol):
    """The link to a trajectory controller."""

    @property
    def name(self) -> str: ...

    @property
    def joints(self) -> Sequence[str] | None:
        """As it has told them, if it has. Only one of several is asked."""

    def connect(self) -> bool:
        """Choose the way that messages take from now on, and tell whether anything listens."""

    def has_state_topic(self) -> bool:
        """Whether it would publish its state if it were active."""

    def encode(self, trajectory: Trajectory) -> Any:
        """The slow part of sending, which any thread may do beforehand."""

    def send(self, encoded: Any, stamp: int, delay: float, report: Report) -> None:
        """Replace the controller's trajectory, after a delay of a few milliseconds.

        A stamp of 0 starts it on arrival. A topic never reports.
        """

    def abort(self) -> None:
        """The last resort when it takes no braking trajectory: have it stop in its own way."""


@dataclass(eq=False)
class Message:
    """A trajectory as it is sent. Each controller's share of it is a message too, which records how that fares."""

    trajectory: Trajectory
    origin: float  # the time of its first point
    fork: float  # the time up to which it repeats the message that it replaces
    stops: "Message | None" = None  # the message on whose path it brings the arm to rest
    course: Course | None = None  # None in a jog, and in a stand-in for what the controller held before
    lead_in: float = 0.0  # s of rest with which it begins, in which several controllers take it
    start_stamp: int = 0  # that they all start it by
    streamed: bool = False  # whether it is one of a jog's, which follow each other within a few cycles
    due: float = 0.0  # the scene's time at its origin, as it was checked,
    due_rate: float = 1.0  # and the rate at which the controller was to play it
    timed: bool = False  # whether something moves, so that the check holds only for those
    scheduled: bool = False  # whether it begins from rest when it is due, or not at all
    brake_at: float = np.inf  # the time at which it has to be braked, as it is blocked further on
    share_of: "Message | None" = None
    shares: dict[object, "Message"] = field(default_factory=dict)  # by the channel that has sent each
    cut: float | None = None  # the time before which it was left out, to be sent without a stamp
    sent: float = -np.inf  # on our clock,
    sent_stamp: int = 0  # and on the controller's
    age: float = 0.0  # s that the controller may have run since, up to the last reading
    verdict: Verdict | None = None  # None on a topic
    reason: str = ""  # for the verdict
    lost: bool = False  # whether the controller has not taken it in time
    checked: object = None  # the state of the scene in which it is known to be clear,
    check_again: float = np.inf  # and the time at which more of it is due, if it was too long to check at once

    @classmethod
    def holding(cls, joint_names: tuple[str, ...], posture: Array, time: float, stops: "Message | None") -> Self:
        """One that stays where it is. It is over as soon as it is taken, even by a controller that is paused."""
        trajectory = hold(joint_names, posture)
        return cls(trajectory, time - trajectory.duration, time, stops)

    @property
    def end(self) -> float:
        return self.origin + self.trajectory.duration

    @property
    def timing(self) -> Timing:
        return Timing(self.origin, self.due, self.due_rate)

    @property
    def copying_time(self) -> float:
        return POINT_TIME * len(self.trajectory.times)

    @property
    def spliced(self) -> bool:
        """Whether it takes over in motion."""
        return self.origin < self.fork and not self.holds

    @property
    def holds(self) -> bool:
        return self.end <= self.fork + INSTANT

    @property
    def whole(self) -> "Message":
        return self.share_of or self

    @property
    def path(self) -> "Message":
        return self.stops or self.whole

    def at(self, time: ArrayLike) -> State:
        return self.trajectory.at(np.subtract(time, self.origin))

    def follow(self, course: Course) -> None:
        self.course, self.trajectory = course, course.with_touches(self.trajectory)

    def time_at(self, progress: float) -> float:
        """The time at which a controller is that reports this progress along it."""
        return (self.origin if self.cut is None else self.cut) + progress

    def nearest(self, posture: Array, continuous: NDArray[np.bool_], guess: float, span: tuple[float, float]) -> float:
        """The time in a span at which it is nearest to a posture. Where paths cross or rest, the guess decides."""
        earliest, latest = np.clip(span, self.origin, self.end)
        guess = min(max(guess, earliest), latest)
        times = np.append(np.linspace(earliest, latest, CANDIDATES), guess)
        positions, velocities, _ = self.at(times)
        distances = np.linalg.norm(wrapped(positions - posture, continuous), axis=1)
        reach = (latest - earliest) / (CANDIDATES - 1) * np.linalg.norm(velocities, axis=1)
        plausible = distances <= np.hypot(distances.min(), reach) + ROUNDING
        best, least = guess, np.inf
        moving = plausible & (reach > ROUNDING)  # from a point at rest there is no slope to follow, so try each side
        for chosen in (plausible, moving & (times > guess), moving & (times < guess)):
            if chosen.any() and least > ROUNDING:
                first = float(times[chosen][np.abs(times[chosen] - guess).argmin()])
                time, distance = self._descend(posture, continuous, first, (earliest, latest))
                if distance < least / 2:
                    best, least = time, distance
        return best

    def _descend(
        self, posture: Array, continuous: NDArray[np.bool_], time: float, span: tuple[float, float]
    ) -> tuple[float, float]:
        """Gauss-Newton from a time to the nearest point near it, and the distance that is left."""
        for _ in range(NEWTON_STEPS):
            position, velocity, _ = self.at(time)
            offset = wrapped(posture - position, continuous)
            change = float(offset @ velocity / (velocity @ velocity + 1e-18))
            before = time
            time = float(min(max(time + min(max(change, -LONGEST_NEWTON_STEP), LONGEST_NEWTON_STEP), span[0]), span[1]))
            if abs(time - before) < ROUNDING:
                break
        return time, float(np.linalg.norm(offset))


class Takeover(NamedTuple):
    """The control cycle in which a message is expected to replace the one before."""

    send_at: float  # s on our clock at which it has to leave
    stamp: int  # of the cycle
    time: float  # that the command has reached in it

    def stamp_for(self, message: Message) -> int:
        """The stamp with which the controller finds itself at the same time on the new message."""
        return self.stamp - round((self.time - message.origin) * 1e9)


class Pace(NamedTuple):
    """How far along the timeline the controller is at some moment, and how fast it goes."""

    time: float
    rate: float  # seconds of the timeline in each second
    lag: float = 0.0  # s by which the joint states trail the command, where they are all there is to go by

    @property
    def paused(self) -> bool:
        return self.rate <= PAUSED

    def after(self, seconds: float) -> "Pace":
        return self._replace(time=self.time + self.rate * seconds)


class Certainty(Enum):
    SEEN = auto()  # readings confirm the command
    RECKONED = auto()  # they are missing, or confirm it only in part, and the last pace is carried on by the clock
    DOUBTED = auto()  # they do not confirm it yet, so nothing may be sent
    FOREIGN = auto()  # the controller plays none of our messages


class Sighting(NamedTuple):
    """What readings show of the controller. Where they show nothing new, `messages` is empty and the pace stands."""

    certainty: Certainty
    pace: Pace
    messages: Sequence[Message] = ()  # those that it may be playing, oldest first
