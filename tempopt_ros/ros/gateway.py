"""The one way from the node's interfaces to the commander. It refuses before that exists, and reports each move."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from builtin_interfaces.msg import Time

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.commander import URGENT_TICK, Commander
from tempopt_ros.execution.driver import Phase
from tempopt_ros.execution.requests import Done, Feedback, Job, Outcome, Progress, Request
from tempopt_ros.ros.lanes import Lane, result_of
from tempopt_ros.ros.running import RunningNode
from tempopt_ros.ros.status import Reporter

_LONGEST_BRAKING = 2.0  # s for which a pause is waited for; a controller that runs slow or stands needs longer


def pause_arm(commander: Commander, lane: Lane) -> None:
    """Brake, before work on a lane that would hold up a stop. The arm goes on once the lane has nothing left to do."""
    lane.after_backlog(commander.hold_arm())
    deadline = time.monotonic() + _LONGEST_BRAKING
    while commander.phase in (Phase.STOPPING, Phase.BRAKING) and time.monotonic() < deadline:
        time.sleep(URGENT_TICK)


class Gateway:
    """Goals that move the arm must come on the main lane: a stop is over only when that has refused its backlog."""

    def __init__(self, node: RunningNode, reporter: Reporter) -> None:
        self.urgent = Lane(node, around=self.locked)  # for stops; it has the commander to itself
        self.commander: Commander | None = None
        self.unanswered: set[object] = set()
        self.stopped_at = 0  # ns of system time, as the middleware stamps messages
        self._reporter, self._goals = reporter, node.main_lane

    def locked(self) -> AbstractContextManager:
        return self.commander.lock if self.commander else nullcontext()

    def report(self, outcome: Outcome, goal_stamp: Time | None = None) -> None:
        """Log an outcome and publish it on ~/status."""
        with self.locked():
            self._reporter.answer(outcome, self.commander, goal_stamp)

    def move(
        self,
        request: Callable[[], Request],
        done: Done | None = None,
        feedback: Feedback = None,
        goal_stamp: Time | None = None,
    ) -> Job | None:
        """Make a request and move on it, reporting when the motion begins and how it ends."""
        job, begun = None, False

        def ended(outcome: Outcome) -> None:
            self.report(outcome, goal_stamp)
            if done:
                done(outcome)

        def progressed(progress: Progress) -> None:
            nonlocal begun
            if job and not begun:
                begun = True
                notice = f"moving for {progress.duration:.2f} s, planned in {job.planning_time * 1e3:.0f} ms"
                self.report(Outcome("", notice, job.trajectory, job.planning_time), goal_stamp)
            if feedback:
                feedback(progress)

        try:
            commander, made = self._ready(), request()
            with commander.lock:  # so that `job` is set before the motion can begin
                job = commander.move(made, ended, progressed)
        except Exception as error:
            ended(Outcome.of(error))
        return job

    async def plan(self, request: Callable[[], Request]) -> Outcome:
        return await self.outcome_of(lambda done: self._ready().plan(request(), done))

    def cancel(self, job: Job) -> None:
        self._ready().cancel(job)

    def stop(self, *why: str) -> Outcome:
        self.stopped_at = time.time_ns()
        try:
            return self._ready().stop(*why)
        except PlanningError as error:
            return Outcome.of(error)

    def pause(self) -> Outcome:
        return self._ready().pause()

    def resume(self) -> Outcome:
        return self._ready().resume()

    async def stop_and_confirm(self) -> Outcome:
        """Stop, and return once a goal that is sent next will not be taken for one from before."""
        outcome = self.stop()
        await result_of(self._goals.after_backlog)
        warnings = await result_of(self.commander.after_stop_is_checked) if self.commander else []
        return replace(outcome, message="; ".join([outcome.message, *warnings]))

    async def outcome_of(self, begin: Callable[[Done], object]) -> Outcome:
        """Wait for the outcome of `begin(done)`. What it raises is the outcome."""
        self.unanswered.add(begin)
        try:
            return await result_of(begin)
        except Exception as error:
            return Outcome.of(error)
        finally:
            self.unanswered.discard(begin)

    def _ready(self) -> Commander:
        if self.commander is None:
            raise PlanningError(Code.NOT_READY, f"the planner is not ready: {self._reporter.message}")
        return self.commander
