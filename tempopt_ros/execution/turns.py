"""Planners that share a cell set off one at a time, so each motion has been checked against all that came before it.

This is Lamport's bakery. A planner has its turn once every other has echoed its ticket, and none holds an earlier one.
It gives the ticket back in the very message that announces its motion. No delay can give two their turn at once.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

MAKING_WAY = 0.5  # s for which arms block each other before the one whose name sorts last makes way
NEXT_TO_MAKE_WAY = 2.0  # s more for each further one, in case those before it cannot


class Bid(NamedTuple):
    """What one planner tells the others of its wish to move."""

    ticket: int  # 0 while it does not ask for a turn
    echoes: Mapping[str, int]  # the ticket of each planner that it listens to
    blocked_by: frozenset[str]


class Turns:
    """It is not thread-safe. With no neighbours, it is always this planner's turn."""

    def __init__(self, own: str = "", others: Collection[str] = (), silent: Callable[[], list[str]] = list) -> None:
        self._own, self._silent = own, silent
        self._bids = dict.fromkeys(others, Bid(0, {own: 0}, frozenset()))
        self._ticket = self._highest = 0
        self._blocked_by: frozenset[str] = frozenset()
        self._deadlocked_since: float | None = None

    @property
    def neighbours(self) -> Collection[str]:
        return self._bids.keys()

    @property
    def bid(self) -> Bid:
        return Bid(self._ticket, {name: bid.ticket for name, bid in self._bids.items()}, self._blocked_by)

    def hear(self, name: str, bid: Bid) -> None:
        """The scene must already have the motion that came with it."""
        self._bids[name], self._highest = bid, max(self._highest, bid.ticket)

    @property
    def is_queued(self) -> bool:
        """Whether another planner is to have its turn before this one."""
        return any(bid.ticket and (bid.ticket, name) < (self._ticket, self._own) for name, bid in self._live().items())

    def take(self) -> bool:
        """Ask for the turn, and tell whether it has come. One that is silent or does not listen is not waited for."""
        if not self._ticket:
            self._ticket = self._highest = self._highest + 1
        echoes = (bid.echoes.get(self._own, self._ticket) for bid in self._live().values())
        return all(echo == self._ticket for echo in echoes) and not self.is_queued

    def give_back(self) -> None:
        self._ticket = 0

    def wait_for(self, names: frozenset[str], now: float) -> None:
        """Take note of the neighbours that block this planner's move, if any do."""
        self._blocked_by = names
        if not (names and self._deadlock()):
            self._deadlocked_since = None
        elif self._deadlocked_since is None:
            self._deadlocked_since = now

    def must_make_way(self, now: float) -> bool:
        if self._deadlocked_since is None:
            return False
        before = sum(name > self._own for name in self._deadlock())
        return now - self._deadlocked_since >= MAKING_WAY + before * NEXT_TO_MAKE_WAY

    def _live(self) -> dict[str, Bid]:
        silent = self._silent()
        return {name: bid for name, bid in self._bids.items() if name not in silent}

    def _deadlock(self) -> set[str]:
        """The planners that this one waits for, directly or not, if it is among them itself."""
        blockers = {name: bid.blocked_by for name, bid in self._live().items()}
        awaited = set(self._blocked_by)
        for _ in blockers:
            awaited = awaited.union(*(blockers.get(name, ()) for name in awaited))
        return awaited if self._own in awaited else set()
