"""Finds the controller's command among our messages, from the state that the controller publishes."""

from collections.abc import Iterable, Iterator

import numpy as np

from tempopt_ros.execution.messages import BEGUN, Certainty, Message, Pace, Sighting
from tempopt_ros.execution.readings import ControllerState, Readings, wrapped

SLACK = 0.3  # s by which progress may seem to step back or ahead, as it does when a slow controller is spliced onto
EARLY_END = 0.05  # s before a trajectory's end at which the controller may already hold its last point
JITTER = 0.03  # by which a measured rate varies with the stamps
SLIDING = 0.1  # by which it may change between two looks, as when a speed slider is moved
ALIKE = 3  # times the least mismatch within which another message cannot be ruled out
EXACT = 1e-5  # a mismatch, as a share of what is tolerated, that is only rounding
FAITHFUL = 0.01  # the mismatch beyond which a controller that has followed to the last digits has left a message
TIMELY = 0.01  # s by which a message may be further from the expected time than another, and still be playing


def _timely(matches: list[tuple[float, Message]], expected: float) -> list[tuple[float, Message]]:
    """Joints that stand still match any message. Progress along one that is not playing gives a time that jumps."""
    jumps = [None if message.holds or time >= message.end else abs(time - expected) for time, message in matches]
    least = min((jump for jump in jumps if jump is not None), default=0.0)
    return [match for match, jump in zip(matches, jumps, strict=True) if jump is None or jump <= least + TIMELY]


class ControllerObserver:
    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self._tells_progress = False
        self._origin = 0.0  # from which its progress counted at the last look

    def sight(self, messages: list[Message], state: ControllerState, before: Pace, step: float) -> Sighting:
        """`before` is the pace `step` seconds earlier."""
        places = [(self._best_place(message, state, before, step), message) for message in messages]
        least = min(mismatch for (mismatch, _), _ in places)
        most = min(ALIKE * least + EXACT, FAITHFUL if self._tells_progress else 1.0)
        matches = [(time, message) for (mismatch, time), message in places if mismatch <= most]
        if not matches:
            return Sighting(Certainty.FOREIGN, before)
        if not state.velocity.any():
            matches = _timely(matches, before.after(step).time)
        time, playing = matches[-1]
        moving_as_told = state.progress > 0 and time == playing.time_at(state.progress) and state.velocity.any()
        self._tells_progress |= bool(moving_as_told and least < EXACT)
        origin, self._origin = self._origin, playing.time_at(0.0)
        if playing.spliced and origin != self._origin:  # a slightly later origin would pass for a slower controller
            state = state._replace(scaling=None)
        rate, steady = self._rate(state, playing, before, time, step)
        pace = Pace(time, 1.0 if abs(rate - 1) < JITTER else rate)
        return Sighting(Certainty.SEEN if steady else Certainty.DOUBTED, pace, [message for _, message in matches])

    def _rate(
        self, state: ControllerState, playing: Message, before: Pace, time: float, step: float
    ) -> tuple[float, bool]:
        """The rate, and whether it can be relied on. One that is measured across a start or a change cannot."""
        if self._tells_progress and state.scaling is not None:
            as_before = abs(state.scaling - before.rate) < SLIDING and (state.scaling < 1 + JITTER or before.rate > 1)
            return state.scaling, as_before
        if time >= playing.end:
            return before.rate, True
        rate = max((time - before.time) / step, 0.0)
        if before.time <= playing.origin + BEGUN < time:
            return 1.0, False
        return rate, abs(rate - before.rate) < JITTER

    def _best_place(self, message: Message, state: ControllerState, before: Pace, step: float) -> tuple[float, float]:
        """The least mismatch between the state and a message, where 1 is the most that is tolerated, and its time."""
        best = np.inf, before.time
        places: Iterable[float] = self._places(message, state, before, step)
        if not state.velocity.any() and before.time + step >= message.end - EARLY_END:
            places = sorted(places, key=lambda time: time < before.time - EARLY_END)  # a success restarts its progress
        for time in places:
            if (mismatch := self._mismatch(message, state, time)) < best[0]:
                best = mismatch, time
            if mismatch < EXACT:
                break
        return best

    def _places(self, message: Message, state: ControllerState, before: Pace, step: float) -> Iterator[float]:
        """The times at which the controller could be on a message, the likeliest first."""
        told = min(message.time_at(state.progress), message.end)
        since_sent = max(state.arrived - message.sent, (state.stamp - message.sent_stamp) * 1e-9)
        began_after_sending = (
            message.spliced or before.time > message.origin + BEGUN or state.progress <= since_sent + EARLY_END
        )
        untold = not (state.progress or self._tells_progress or state.velocity.any())  # at rest, 0 would pass for true
        has_progress = not (message.holds or (untold and (message.lead_in or message.spliced)))
        if has_progress and told >= before.time - SLACK and began_after_sending:
            yield told
        may_have_ended = before.time + step * max(before.rate, 1) >= message.end - EARLY_END
        if message.holds or may_have_ended:  # on success it restarts, holding there
            yield message.end
        if not self._tells_progress:
            span = before.time - SLACK, before.time + step + SLACK
            guess = before.after(step).time
            yield message.nearest(state.reference, self._readings.continuous, guess, span)

    def _mismatch(self, message: Message, state: ControllerState, time: float) -> float:
        """The velocity counts too: a controller that has halted on the path holds the right position."""
        options = self._readings.options
        position, velocity, _ = message.at(time)
        distance = np.abs(wrapped(state.reference - position, self._readings.continuous)).max()
        speed = np.abs(state.velocity - velocity).max()
        return float(max(distance / options.rest_noise, speed / options.rest_speed))
