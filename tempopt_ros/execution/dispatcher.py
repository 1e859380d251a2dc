"""Takes moves from their arrival to the driver, one at a time. Of those that come meanwhile, the newest is next."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import motions
from tempopt_ros.execution.departures import Departure, Fork, NotYet
from tempopt_ros.execution.driver import Driver, Phase
from tempopt_ros.execution.messages import Message
from tempopt_ros.execution.requests import Job, Request, Worker, as_refusal
from tempopt_ros.execution.scene_watch import SceneWatch
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.planning.stopping import Brakes

PLANNING_LEAD = 0.06  # s allowed at first for planning while the arm moves on
PATIENCE = 1.0  # s for which a passing hindrance is waited out, such as a controller that is still being discovered
LONGEST_WAIT = 60.0  # s that an interrupted move waits for its scene


@dataclass(frozen=True, eq=False)
class ReadyMove:
    """A move that is ready to be sent."""

    trajectory: Trajectory
    departure: Departure
    message: Message
    encoded: Any
    brakes: Brakes
    rechecked: bool = False  # once is enough before sending, or a scene that keeps changing would starve it


class Dispatcher:
    def __init__(
        self, planner: Planner, driver: Driver, scene: SceneWatch, worker: Worker, steady: Callable[[], float]
    ) -> None:
        self._planner, self._driver, self._scene, self._worker, self._steady = planner, driver, scene, worker, steady
        self._job: Job | None = None  # being planned, or waiting to be sent
        self._newest: Job | None = None
        self._ready: ReadyMove | None = None
        self._working = False
        self._lead = PLANNING_LEAD
        self._attempted = self._planned = 0.0  # when the planning began and ended
        self._hindered_since: float | None = None
        self.on_sent: Callable[[Job], None] = lambda _: None

    @property
    def busy(self) -> bool:
        return bool(self._job or self._newest)

    @property
    def hindered(self) -> bool:
        return self._hindered_since is not None and not self._working

    def add(self, job: Job) -> None:
        replaced, self._newest = self._newest, job
        if replaced:
            replaced.fail(PlanningError(Code.PREEMPTED, "a newer goal came before this one was sent"))

    def drop(self, reason: PlanningError) -> None:
        """Refuse the moves that have not been sent."""
        for job in (self._job, self._newest):
            if job and not self._driver.owns(job):
                job.fail(reason)

    def step(self) -> None:
        """Do all that can be done without waiting."""
        while not self._working and (job := self._next_job()):
            try:
                if not self._serve(job):
                    return
            except NotYet as hindrance:
                if self._can_wait(job):
                    return
                self._fail(job, hindrance)
            except Exception as error:
                self._fail(job, error)

    def _next_job(self) -> Job | None:
        driver, job = self._driver, self._job
        waiting = driver.job if driver.phase is Phase.WAITING else None
        superseded = job and driver.owns(job) and (job is not waiting or self._newest)
        if job and not (job.answered.is_set() or superseded):
            return job
        if self._newest and self._newest.answered.is_set():
            self._newest = None
        self._job, self._newest = self._newest or waiting, None
        self._ready = self._hindered_since = None
        if self._job:
            self._start_timeout(self._job)
        else:
            self._lead = PLANNING_LEAD
        return self._job

    def _start_timeout(self, job: Job) -> None:
        """The wait behind another move is not held against a job. One that is to go on has a time of its own."""
        driver, job.began = self._driver, self._steady()
        if driver.owns(job):
            job.request = replace(job.request, options={**job.request.options, "timeout": LONGEST_WAIT})

    def _can_wait(self, job: Job) -> bool:
        """Whether a hindrance may still pass. The arm's clock can stand still, so the timeout counts as well."""
        now, patience = self._driver.readings.clock(), PATIENCE + self._lead
        if self._hindered_since is None:
            self._hindered_since = now
        in_time = self._steady() - job.began <= job.request.options["timeout"] + patience
        return in_time and now - self._hindered_since <= patience

    def _serve(self, job: Job) -> bool:
        """Take the job one step on. False means that it has to wait."""
        plan, scene = self._ready, self._scene
        if not (plan and plan.rechecked) and scene.updating(self._planned if plan else job.began):
            job.time_left(self._steady(), "the scene was being changed")
            return False
        if plan is None:
            self._begin_planning(job)
        elif not plan.rechecked and (plan.message.checked != scene.state or scene.moved_joints(share=1.0)):
            self._submit(job, partial(self._check_again, job, plan, scene.moved_joints()))
        elif self._send(job, plan):
            self._job = None
        else:
            self._ready = None
            self._lead = max(self._lead, 2 * (self._steady() - self._attempted))
            if self._newest and not self._driver.owns(job):
                job.fail(PlanningError(Code.PREEMPTED, "a newer goal came before this one could be sent"))
        return True

    def _begin_planning(self, job: Job) -> None:
        driver, self._attempted = self._driver, self._steady()
        departure = driver.departure(self._lead)
        request = motions.within(job, self._attempted)
        interrupted = driver.interrupted_at() if driver.owns(job) else None
        measured, joints = driver.readings.posture(), self._scene.moved_joints()
        self._submit(job, partial(self._make_plan, job, request, departure, interrupted, measured, joints))

    def _send(self, job: Job, plan: ReadyMove) -> bool:
        resumed, before = self._driver.owns(job), job.trajectory
        job.trajectory = before if resumed else plan.trajectory
        sent = False
        try:
            sent = self._driver.send(job, plan.departure, plan.message, plan.encoded, plan.brakes)
        finally:
            if not sent:
                job.trajectory = before
        if sent and not resumed:
            self.on_sent(job)
        return sent

    def _submit(self, job: Job, work: Callable[[], ReadyMove | None]) -> None:
        self._working = True
        self._worker(work, partial(self._receive, job))

    def _receive(self, job: Job, result: Future[ReadyMove | None]) -> None:
        self._working, self._planned = False, self._steady()
        if error := result.exception():
            self._fail(job, error)
        else:
            self._ready = result.result()

    def _fail(self, job: Job, error: BaseException) -> None:
        if not self._driver.owns(job):
            job.fail(error)
        elif self._driver.job is job:
            refusal = as_refusal(error)
            self._driver.stop(PlanningError(refusal.code, f"braked because the scene changed: {refusal}"))

    def _make_plan(
        self,
        job: Job,
        request: Request,
        departure: Departure,
        interrupted: tuple[Message, float] | None,
        measured: Array,
        joints: dict[str, float],
    ) -> ReadyMove:
        """On the worker."""
        planner, options = self._planner, self._driver.readings.options
        planner.measure(joints)
        checked = self._scene.state
        with motions.timing(job):
            if interrupted:
                request = motions.resumption(planner, request, job.answered, interrupted[0].trajectory, interrupted[1])
            trajectory = motions.plan_move(planner, request, job.answered, departure, measured, options)
        message = departure.message(trajectory)
        if isinstance(departure, Fork):  # the join has to pass too
            request.adapted(planner).verify(departure.from_now(message), request.payload)
        message.checked = checked
        encoded = self._driver.controller.encode(message.trajectory)
        return ReadyMove(trajectory, departure, message, encoded, planner.brakes(request.payload))

    def _check_again(self, job: Job, plan: ReadyMove, joints: dict[str, float]) -> ReadyMove | None:
        """On the worker: the plan if it is still clear, or else None to have it planned anew."""
        planner, payload = self._planner, job.request.payload
        planner.measure(joints)
        checked = self._scene.state
        motions.await_scene(planner, motions.within(job, self._steady()), job.answered)
        try:
            job.request.adapted(planner).verify(plan.departure.from_now(plan.message), payload)
        except PlanningError:
            return None
        plan.message.checked = checked
        return replace(plan, brakes=planner.brakes(payload), rechecked=True)
