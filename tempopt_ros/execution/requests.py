"""What is asked of the commander, and what it answers."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.collision.allowed import AllowedCollisions
from tempopt_ros.constraints.rule import PathConstraint
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.forecasts import Forecast
from tempopt_ros.execution.room import rests, with_less_room
from tempopt_ros.execution.tasks import Task
from tempopt_ros.model.goals import Payload, PoseGoal
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.steps import Step
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.planning.planner import Planner

OK = "ok"
SHORTEST_TIMEOUT = MoveOptions.declared()["timeout"].lowest


class Streamed(NamedTuple):
    """Of a goal that closely follows others, so that its velocity can be estimated."""

    goal: PoseGoal  # as it was sent
    goals: Sequence[tuple[float, ...]]  # the scene's time and the position of each, up to this one
    patience: float  # s
    until: float  # the scene's time by which the next is due; after that, the arm goes back to this one


@dataclass(frozen=True, eq=False)
class Request:
    """A goal to plan for, a path to retime, a trajectory to execute as it is, or a stroke of the fingers."""

    goal: Step | None = None
    via: Sequence[Step] = ()
    start: ArrayLike | Mapping[str, float] | None = None  # a move always starts where the arm is
    start_velocity: ArrayLike | None = None
    start_acceleration: ArrayLike | None = None
    payload: Payload | None = None
    options: Mapping[str, float] = field(default_factory=dict)  # of MoveOptions
    constraints: Sequence[PathConstraint] = ()
    path: ArrayLike | None = None
    deviation: float = 0.01
    trajectory: Trajectory | None = None
    stroke: Action | None = None  # made while the arm rests
    queue: bool = False  # whether a move waits for those before it
    allowed: AllowedCollisions | None = None  # in place of the scene's
    stamp: float | None = None  # the scene's time at which moving goals are at their positions
    start_at: float | None = None  # the scene's time at which the command is to begin
    stream: Streamed | None = None
    room: Mapping[str, float] = field(default_factory=dict)  # the share that is left for neighbours, while they rest

    def adapted(self, planner: Planner) -> Planner:
        """The planner that plans and verifies this request, in the scene as it is now."""
        if self.allowed is None and not self.room:
            return planner
        own = with_less_room(planner, {name: share for name, share in self.room.items() if rests(planner.scene, name)})
        if self.allowed is not None:
            own.scene.allowed = self.allowed
        return own


@dataclass(frozen=True, eq=False)
class Outcome:
    code: str  # OK or a Code
    message: str
    trajectory: Trajectory | None = None
    planning_time: float = 0.0
    tracking_error: float = 0.0  # the largest distance of a measured joint from its command
    actions_done: int = 0
    start_at: float | None = None  # the scene's time at which the command begins, if the trajectory is tied to that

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


Done = Callable[[Outcome], None]
Feedback = Callable[[Progress], None] | None
# Does some work on another thread, in order, and then hands its result to the second function.
Worker = Callable[[Callable[[], Any], Callable[[Future], None]], None]


@dataclass(eq=False)
class Job:
    """A request from its arrival to its one answer."""

    request: Request
    done: Done
    feedback: Feedback
    began: float  # when its timeout began, on the steady clock
    jogs: bool = False  # whether its messages come from the jogger, and not from the dispatcher
    trajectory: Trajectory | None = None
    planning_time: float = 0.0
    tracking_error: float = 0.0
    forecast: Forecast | None = None  # made while it was queued
    task: Task | None = None  # once its motion has been sent
    outdated: bool = False  # whether its motion is to be planned again while it runs
    yields: bool = False  # whether it has to find a way past another planner's arm, or out of something's way
    origin: Array | None = None  # the posture from which it first set off
    blocked_by: frozenset[str] = frozenset()  # the other planners that it last had to wait for
    blocked_since: float | None = None  # on the arm's clock
    outcome: Outcome | None = None
    ending: PlanningError | None = None  # why its motion is being stopped, which is its answer once the arm rests
    warnings: list[str] = field(default_factory=list)  # about the stop
    answered: threading.Event = field(default_factory=threading.Event)  # also aborts its planning

    def end(self, reason: PlanningError) -> None:
        """Record why the motion has to stop. The first reason stands."""
        self.ending = self.ending or reason

    def succeed(self, message: str) -> None:
        self._answer(OK, message, *(self.trajectory.notes if self.trajectory else ()))

    def fail(self, error: BaseException) -> None:
        outcome = Outcome.of(error)
        self._answer(outcome.code, outcome.message, *dict.fromkeys(self.warnings))

    def time_left(self, now: float, doing: str) -> float:
        """What remains of the request's timeout, which is refused if that is nothing."""
        timeout = self.request.options["timeout"]
        left = timeout - round(now - self.began, 1)  # rounded, so that a refusal quotes the user's own figure
        if left < SHORTEST_TIMEOUT:
            raise PlanningError(Code.TIMEOUT, f"the timeout of {timeout:g} s ran out while {doing}")
        return left

    def _answer(self, code: str, *remarks: str) -> None:
        if not self.answered.is_set():
            self.answered.set()
            message = "; ".join(remarks)
            figures = self.planning_time, self.tracking_error, self.task.all_done if self.task else 0
            trajectory = self.trajectory
            start_at = trajectory.start_time if trajectory and trajectory.tied_to_time else None
            self.outcome = Outcome(str(code), message, trajectory, *figures, start_at)
            notify(self.done, self.outcome)


def as_refusal(error: BaseException) -> PlanningError:
    outcome = Outcome.of(error)
    return PlanningError(Code(outcome.code), outcome.message)


def notify(listener: Callable[..., object], *news: object) -> None:
    """Call a listener, whose failure must not disturb a motion."""
    try:
        listener(*news)
    except Exception:
        logging.getLogger(__name__).exception("a listener failed")
