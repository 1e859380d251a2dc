"""The start of a motion from rest, which has no stamp, and what it shows of the time that messages take."""

from collections import deque
from dataclasses import dataclass
from math import ceil
from statistics import median, median_low

from tempopt_ros.execution.messages import Message, Pace

USUAL_TRANSIT = 5e-4  # s that a message is taken to need until some have been timed
NEARBY = 2e-3  # s within which a message reaches a controller on the same machine
AIM = 0.4  # of a cycle: a little early, as a message is more often late
TIMED_MESSAGES = 5  # whose median gives the transit
BOUNDING_MESSAGES = 20  # whose timings narrow it down to a part of a cycle
START_UP = 0.3  # s of a motion in which its start is timed and the arm's lag is fitted
FITTING_TIME = 0.1  # s of motion before noisy joint states can tell a lag from a late start
TIMING_ERROR = 0.02  # s by which a start may seem to come before its message


@dataclass(eq=False)
class Start:
    message: Message
    rate: float  # at which it is expected to be played
    unseen: float  # s from the last reading to its sending, in which the controller's clock may have stood still
    elapsed: float  # s that the controller has run since its sending
    in_pause: bool = False  # whether it replaces a paused motion, which goes on instead if the message is lost
    shown: bool = False  # whether readings have shown it being played
    timed: bool = False

    @property
    def latest(self) -> float:
        """The furthest that the command can be."""
        return self.message.origin + self.elapsed + self.unseen + TIMING_ERROR

    def played(self, pace: Pace) -> float:
        """The seconds since it set off, after any lead-in."""
        return pace.time - self.message.origin - self.message.lead_in


class Transit:
    """The time from sending a message to the control cycle that takes it."""

    def __init__(self) -> None:
        self._timings: deque[float] = deque(maxlen=TIMED_MESSAGES)
        self._net_timings: deque[float] = deque(maxlen=BOUNDING_MESSAGES)  # less what their lengths added

    @property
    def usual(self) -> float:
        return median(self._timings) if self._timings else USUAL_TRANSIT

    def learn(self, start: Start, pace: Pace, longest: float) -> None:
        """Time a start from its progress. One that seems to have taken too long has paused on the way."""
        start.timed = True
        if start.message.start_stamp:  # it is entered by the clock, however late it comes
            return
        timing = start.elapsed - start.played(pace) / pace.rate
        if -TIMING_ERROR < timing < longest:
            self._timings.append(max(timing, 0.0))
            self._net_timings.append(max(timing - start.message.copying_time, 0.0))

    def aim(self, message: Message, since_cycle: float, period: float) -> tuple[float, float]:
        """How long to hold a message back so that it arrives between two control cycles, where jitter matters least,
        and the seconds from a past cycle to the one that then takes it. `period` is 0 if it is not known."""
        if not period:
            return 0.0, since_cycle + self.usual
        arrival = since_cycle + message.copying_time + self._travel(period)
        cycles = ceil(arrival / period - AIM)
        return (cycles + AIM) * period - arrival, (cycles + 1) * period

    def _travel(self, period: float) -> float:
        """The time on the way. A timing adds up to a period's wait for the next cycle, and so bounds it on both sides.

        Delays only ever lengthen a timing. So the bound from below goes by a usual one, and not by those held up.
        """
        longest = min(self._net_timings, default=NEARBY)
        undelayed = [timing for timing in self._net_timings if timing < longest + period]
        shortest = median_low(undelayed or [0.0]) - period
        if shortest < NEARBY:
            longest = min(longest, NEARBY)
        return (max(shortest, 0.0) + longest) / 2
