"""The time that planning may take."""

from threading import Event
from typing import NamedTuple

from tempopt_ros import clock
from tempopt_ros.errors import Code, PlanningError


class Budget(NamedTuple):
    timeout: float
    deadline: float  # by clock.now
    cancel: Event | None = None
    step: str = "the goal"  # to which a way is sought, for a refusal

    @classmethod
    def from_now(cls, timeout: float, cancel: Event | None = None) -> "Budget":
        if not isinstance(cancel, Event | None):
            raise PlanningError(Code.INVALID_REQUEST, f"cancel must be a threading.Event, not {cancel!r:.80}")
        return cls(timeout, clock.now() + timeout, cancel)

    def check(self, doing: str) -> None:
        """Give up if the request was cancelled or has run out of time."""
        if self.cancel is not None and self.cancel.is_set():
            raise PlanningError(Code.PREEMPTED, "planning was cancelled")
        if clock.now() > self.deadline:
            raise PlanningError(Code.TIMEOUT, f"the timeout of {self.timeout:g} s ran out while {doing}")
