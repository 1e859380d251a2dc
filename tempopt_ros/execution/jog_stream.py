"""Which jog command counts now. After a stop, a stream that goes on counts for nothing until it has been released."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.planning.jog.commands import Jog

SILENCE = 1.0  # s without a command that release a stream, as a zero command does,
MISSED = 3  # if they are at least this many of its intervals


class Command(NamedTuple):
    jog: Jog
    arrived: float


@dataclass
class _Source:
    """The commands for one link, or those by joint."""

    heard: float = -inf  # when it last asked for motion
    interval: float = 0.0  # before that
    barred: PlanningError | None = None

    def hear(self, arrived: float) -> None:
        silence, self.heard = arrived - self.heard, arrived
        if silence > max(SILENCE, MISSED * self.interval):
            self.barred, self.interval = None, 0.0
        else:
            self.interval = silence


class JogStream:
    def __init__(self) -> None:
        self.command: Command | None = None  # the newest that counts, however old
        self._sources: dict[str, _Source] = defaultdict(_Source)
        self._barred_at = -inf
        self._reason: PlanningError | None = None

    def take(self, command: Command, timeout: float, obstacle: PlanningError | None) -> PlanningError | None:
        """Let a command count, or tell why it does not. `obstacle` is why no jog may run now, if none may.

        A zero command only ends the jog of its own source, so that a teleop node may send zeros on its other topics.
        """
        jog, arrived = command
        present = self.command
        if not jog.speed:
            self._sources[jog.link] = _Source()
            if present and present.jog.link == jog.link and present.jog.speed:
                self.command = Command(present.jog._replace(speed=0.0), arrived)
            return None
        source = self._sources[jog.link]
        source.hear(arrived)
        obstacle = obstacle or (self._reason if self.is_dropped(command) else None)
        if present and present.jog.speed and present.jog.link != jog.link and arrived - present.arrived < timeout:
            obstacle = obstacle or _busy(present.jog.link)
        source.barred = source.barred or obstacle
        if not source.barred:
            self.command = command
        return source.barred

    def is_barred(self, link: str) -> bool:
        return bool(self._sources[link].barred)

    def is_dropped(self, command: Command) -> bool:
        return command.arrived < self._barred_at

    def hear_unreadable(self, arrived: float) -> None:
        """A command that is refused may be any source's, so it releases none."""
        for source in self._sources.values():
            if source.barred:
                source.hear(arrived)

    def bar(self, reason: PlanningError, now: float) -> None:
        """Drop the command, and all that arrived before. Streams that are under way have to be released."""
        self.command, self._barred_at, self._reason = None, now, reason
        for source in self._sources.values():
            source.barred = reason if source.heard > -inf else None


def _busy(link: str) -> PlanningError:
    return PlanningError(Code.ARM_MOVING, f"the arm is being jogged {f'by a twist for {link}' if link else 'by joint'}")
