"""Moves that are to run after another. The next is planned meanwhile, from where that one will leave arm and scene."""

import copy
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import motions
from tempopt_ros.execution.dispatcher import Dispatcher
from tempopt_ros.execution.forecasts import Forecast
from tempopt_ros.execution.requests import Job, Worker
from tempopt_ros.execution.scene_clock import SceneClock
from tempopt_ros.execution.schedules import beginning, has_target
from tempopt_ros.execution.tasks import Task
from tempopt_ros.planning.planner import Planner

MAX_QUEUED_MOVES = 1000
CHANGEOVER = 0.2  # s that are expected from the end of one move's command to the start of the next


class _Entry(NamedTuple):
    job: Job
    after: Job


class MoveQueue:
    def __init__(self, planner: Planner, dispatcher: Dispatcher, worker: Worker, clock: SceneClock) -> None:
        self._planner, self._dispatcher, self._worker, self._clock = planner, dispatcher, worker, clock
        self._entries: list[_Entry] = []
        self._moves: list[Job] = []  # all that may be unanswered, oldest first
        self._planning: Job | None = None
        self._tried: Job | None = None

    @property
    def busy(self) -> bool:
        return self._planning is not None

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, job: Job) -> None:
        """Take any move. One that is not to wait, or has nothing to wait for, goes on to the dispatcher."""
        self._moves = [move for move in self._moves if not move.outcome]
        if not (job.request.queue and self._moves):
            self._dispatcher.add(job)
        elif len(self._entries) < MAX_QUEUED_MOVES:
            self._entries.append(_Entry(job, self._moves[-1]))
        else:
            raise PlanningError(Code.NOT_READY, f"{MAX_QUEUED_MOVES:,} moves are already queued")
        self._moves.append(job)

    def drop(self, reason: PlanningError) -> None:
        entries, self._entries = self._entries, []
        for job, _ in entries:
            job.fail(reason)

    def step(self) -> None:
        self._entries = [entry for entry in self._entries if self._still_waits(*entry)]
        for job, after in self._entries:
            if after.task and job is not self._tried and not self._planning:
                self._plan_ahead(job, after.task)

    def _still_waits(self, job: Job, after: Job) -> bool:
        if job.outcome or not after.outcome:
            return not job.outcome
        if after.outcome.code == Code.PREEMPTED or (after.outcome.success and self._dispatcher.has_new_move):
            job.fail(PlanningError(Code.PREEMPTED, "a newer goal took over from the queue"))
        elif not after.outcome.success:
            job.fail(PlanningError(Code.STOPPED, f"the queue was dropped after a move ended with {after.outcome.code}"))
        elif job is self._planning:
            return True
        else:
            self._dispatcher.add(job)
        return False

    def _plan_ahead(self, job: Job, before: Task) -> None:
        self._tried = job
        if job.request.goal is not None and not has_target(job.request):
            self._planning = job
            self._worker(partial(self._plan, job, before), partial(self._keep, job))

    def _plan(self, job: Job, before: Task) -> Forecast:
        """On the worker. If an action changes the scene just now, the forecast does not hold in its turn."""
        planner, trajectory = copy.copy(self._planner), before.trajectory
        planner.scene = self._planner.scene.fork()
        planner.scene.apply(replace(trajectory, actions=trajectory.actions[before.done :]))
        when = job.request.start_at or self._clock() + trajectory.duration - before.time + CHANGEOVER
        request = replace(beginning(job.request, when), start=trajectory.positions[-1])
        with motions.timing(job):
            planned = motions.plan(planner, request, job.answered)
        return Forecast.of(planned, planner.scene)

    def _keep(self, job: Job, result: Future[Forecast]) -> None:
        """A refusal does not count yet, as the scene may still change. The move is then planned in its turn."""
        self._planning = None
        job.forecast = None if result.exception() else result.result()
