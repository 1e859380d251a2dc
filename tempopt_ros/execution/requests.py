"""What is asked of the commander, and what it answers."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from numpy.typing import ArrayLike

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.goals import Goal, Payload
from tempopt_ros.trajectory import Trajectory

OK = "ok"


@dataclass(frozen=True, eq=False)
class Request:
    """A goal to plan for, a path to retime, or a trajectory to execute as it is."""

    goal: Goal | None = None
    via: Sequence[Goal] = ()
    start: ArrayLike | Mapping[str, float] | None = None  # a move always starts where the arm is
    start_velocity: ArrayLike | None = None
    start_acceleration: ArrayLike | None = None
    payload: Payload | None = None
    options: Mapping[str, float] = field(default_factory=dict)  # of MoveOptions
    path: ArrayLike | None = None
    deviation: float = 0.01
    trajectory: Trajectory | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    code: str  # OK or a Code
    message: str
    trajectory: Trajectory | None = None
    planning_time: float = 0.0
    tracking_error: float = 0.0  # the largest distance of a measured joint from the motion

    @property
    def success(self) -> bool:
        return self.code == OK

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """The answer to a request that raised. Anything but a refusal is a defect, and is logged as one."""
        if isinstance(error, PlanningError):
            return cls(error.code.value, error.message)
        logging.getLogger(__name__).error("unexpected error", exc_info=error)
        return cls(Code.INTERNAL_ERROR.value, f"unexpected {error!r:.300}")


class Progress(NamedTuple):
    time: float  # along the trajectory, which is less than the time passed if the controller runs slow
    duration: float
    posture: Array


@dataclass(eq=False)
class Job:
    """A request from its arrival to its one answer."""

    request: Request
    done: Callable[[Outcome], None]
    feedback: Callable[[Progress], None] | None
    received: float
    trajectory: Trajectory | None = None
    planning_time: float = 0.0
    tracking_error: float = 0.0
    answered: threading.Event = field(default_factory=threading.Event)  # also aborts its planning

    def answer(self, code: str, message: str) -> None:
        if not self.answered.is_set():
            self.answered.set()
            notify(self.done, Outcome(str(code), message, self.trajectory, self.planning_time, self.tracking_error))

    def succeed(self, message: str) -> None:
        self.answer(OK, "; ".join((message, *(self.trajectory.notes if self.trajectory else ()))))

    def fail(self, error: BaseException) -> None:
        outcome = Outcome.of(error)
        self.answer(outcome.code, outcome.message)


def notify(listener: Callable[..., object], *news: object) -> None:
    """Call a listener, whose failure must not disturb a motion."""
    try:
        listener(*news)
    except Exception:
        logging.getLogger(__name__).exception("a listener failed")
