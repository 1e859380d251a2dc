"""Serves requests to plan, move and stop. Only the planning itself leaves the caller's thread, so nothing is locked."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from tempopt_ros.errors import Array, Code, PlanningError, unknown
from tempopt_ros.execution import motions
from tempopt_ros.execution.driver import Controller, Departure, Driver
from tempopt_ros.execution.options import CAUTIOUS_SCALE
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.requests import OK, Job, Outcome, Progress, Request, notify
from tempopt_ros.goals import Payload
from tempopt_ros.options import MoveOptions
from tempopt_ros.planning.planner import Planner
from tempopt_ros.trajectory import Trajectory

MAX_WAITING_PLANS = 32
MAX_TIMEOUT = 60.0  # s that one request may hold a worker, unless the planner's own timeout is longer
TICK = 0.04  # s between calls of `tick`
_DISCOVERY = 1.0  # s for which a controller that is not listening is waited for
_PLANNING_LEAD = 0.06  # s allowed at first for planning while the arm moves on

Done = Callable[[Outcome], None]
Feedback = Callable[[Progress], None] | None
# Does some work elsewhere, in order, and then hands its result over on the commander's thread.
Worker = Callable[[Callable[[], Any], Callable[[Future], None]], None]


class Commander:
    """Every request is answered exactly once, through `done`. Plans and moves have a worker each, so that a queue of
    plans never holds up the arm."""

    def __init__(
        self, planner: Planner, readings: Readings, controller: Controller, new_worker: Callable[[], Worker]
    ) -> None:
        self.planner, self.readings = planner, readings
        self.driver = Driver(planner, readings, controller)
        self.plan_listeners: list[Callable[[Request, Trajectory], None]] = []
        self.scene_listeners: list[Callable[[], None]] = []
        self._plan_worker, self._move_worker = new_worker(), new_worker()
        self._plans: set[Job] = set()
        self._next: Job | None = None  # the newest move, until it is sent
        self._waiting: Callable[[], None] | None = None  # sends it, if it is planned but cannot go yet
        self._news: tuple[Request, Trajectory] | None = None
        self.closed = ""  # why it takes no more requests

    @property
    def moving(self) -> bool:
        return self.driver.motion is not None

    @property
    def planning(self) -> bool:
        return bool(self._plans or (self._next and not self._next.answered.is_set()))

    @property
    def scales(self) -> dict[str, float]:
        """The scales of a request that gives none."""
        options, limits = self.readings.options, self.planner.robot.limits
        return {
            name: getattr(options, name) or min(CAUTIOUS_SCALE, getattr(limits, name))
            for name in ("velocity_scale", "acceleration_scale")
        }

    def posture(self) -> Array:
        return self.readings.latest().positions.copy()

    def plan(self, request: Request, done: Done) -> Job:
        """Plan without moving the arm."""
        job = Job(request, done, None, self.readings.clock())
        with self._serving(job):
            self._admit(job)
            if len(self._plans) >= MAX_WAITING_PLANS:
                raise PlanningError(Code.NOT_READY, f"{MAX_WAITING_PLANS} requests are already waiting to be planned")
            if request.path is None:
                job.request = replace(job.request, start=self._start(request.start))
            self._plans.add(job)
            self._plan_worker(partial(self._work, job, motions.plan), partial(self._planned, job))
        return job

    def move(self, request: Request, done: Done, feedback: Feedback = None) -> Job:
        """Plan, execute and confirm arrival. A motion under way goes on until this one has been spliced onto it."""
        job = Job(request, done, feedback, self.readings.clock())
        with self._serving(job):
            self._admit(job)
            self._drop_next(PlanningError(Code.PREEMPTED, "a newer goal came before this one was sent"))
            self._next = job
            self._attempt(job, _PLANNING_LEAD)
        return job

    def execute(
        self, trajectory: Trajectory, done: Done, feedback: Feedback = None, payload: Payload | None = None
    ) -> Job:
        """Move along a given trajectory, if it passes the verifier and starts where the arm rests."""
        return self.move(Request(trajectory=trajectory, payload=payload), done, feedback)

    def cancel(self, job: Job) -> None:
        reason = PlanningError(Code.STOPPED, "the goal was cancelled")
        with self._serving(job):
            self.driver.watch()
            if self.driver.motion and self.driver.motion.job is job:
                self.driver.brake(reason)
            else:
                job.fail(reason)

    def stop(self, why: str = "stopped on request") -> Outcome:
        """Brake along the path, and drop any move that has not been sent."""
        reason = PlanningError(Code.STOPPED, why)
        self._drop_next(reason)
        try:
            self.driver.watch()
            if self.moving:
                return Outcome(OK, f"braking: {self.driver.brake(reason)}")
            self.driver.departure(0.0)
        except Exception as error:
            return Outcome.of(error)
        return Outcome(OK, "the arm is at rest")

    def close(self, why: str) -> None:
        """Stop, and refuse all that is waiting or comes later."""
        self.closed = why
        for job in list(self._plans):
            job.answer(Code.STOPPED, why)
        self.stop(why)

    def scene_changed(self) -> None:
        notify(self.driver.check_remainder)
        for listener in self.scene_listeners:
            notify(listener)

    def tick(self) -> None:
        if motion := self.driver.motion:
            with self._serving(motion.job):
                self.driver.watch()
                self.driver.report_progress()
        waiting, self._waiting = self._waiting, None
        if waiting:
            waiting()
        if news := self._news:  # told only now, so that drawing never delays an answer
            self._news = None
            for listener in self.plan_listeners:
                notify(listener, *news)

    @contextmanager
    def _serving(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            job.fail(error)

    def _admit(self, job: Job) -> None:
        """Fill in the options that the request leaves out, and the joints outside the chain."""
        if self.closed:
            raise PlanningError(Code.NOT_READY, self.closed)
        options = {**self.scales, **job.request.options}
        usual = self.planner.options.timeout
        options["timeout"] = min(MoveOptions.of(**options).timeout or usual, max(usual, MAX_TIMEOUT))
        job.request = replace(job.request, options=options)
        known, noise = self.planner.robot.other_joints, self.readings.options.rest_noise
        measured = self.readings.other_joints()
        if any(abs(position - known[name]) > noise / 4 for name, position in measured.items()):
            self.planner.measure(measured)

    def _start(self, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return self.posture() if given is None else given
        robot = self.planner.robot
        if given.keys() >= set(robot.joint_names):
            return [given[name] for name in robot.joint_names]
        for name in given.keys() - robot.joint_names - robot.other_joints.keys():
            raise unknown("joint", name, robot.joint_names, Code.INVALID_START)
        return [given.get(name, measured) for name, measured in zip(robot.joint_names, self.posture(), strict=True)]

    def _work(self, job: Job, serve: Callable[..., Trajectory], *arguments: object) -> Trajectory:
        """On a worker: plan within what is left of the request's time."""
        options, began = job.request.options, perf_counter()
        left = options["timeout"] - round(self.readings.clock() - job.received, 1)
        if job.answered.is_set() or left < 1e-3:
            raise PlanningError(
                Code.TIMEOUT, f"the timeout of {options['timeout']:g} s passed before a motion was found"
            )
        try:
            request = replace(job.request, options={**options, "timeout": left})
            return serve(self.planner, request, job.answered, *arguments)
        finally:
            job.planning_time += perf_counter() - began

    def _planned(self, job: Job, result: Future[Trajectory]) -> None:
        self._plans.discard(job)
        with self._serving(job):
            job.trajectory = result.result()
            self._news = job.request, job.trajectory
            job.succeed("planned")

    def _attempt(self, job: Job, lead: float) -> None:
        options = self.readings.options
        departure = self.driver.departure(options.latency + lead)
        work = partial(self._work, job, motions.plan_move, departure, options)
        self._move_worker(work, partial(self._deliver, job, departure, self._scene_state(), self.readings.clock()))

    def _deliver(self, job: Job, departure: Departure, scene: object, began: float, result: Future[Trajectory]) -> None:
        """Send a planned move, wait a little with it, or plan it again if the arm or the scene has moved on."""
        if job.answered.is_set():
            return
        with self._serving(job):
            trajectory, spent = result.result(), self.readings.clock() - began
            self.driver.watch()
            motion, controller = self.driver.motion, self.driver.controller
            listening = controller.listening()
            if not listening and spent > _DISCOVERY:
                raise PlanningError(Code.NO_CONTROLLER, f"nothing listens on {controller.name}; see `controller`")
            if not listening or (motion and motion.follower.starting):
                self._waiting = partial(self._deliver, job, departure, scene, began, result)
            elif self._still_clear(job, trajectory, scene) and self.driver.send(job, trajectory, departure):
                self._next, self._news = None, (job.request, trajectory)
            else:
                self._attempt(job, max(_PLANNING_LEAD, 2 * (self.readings.clock() - began)))

    def _still_clear(self, job: Job, trajectory: Trajectory, scene: object) -> bool:
        try:
            if scene != self._scene_state():
                self.planner.verify(trajectory, job.request.payload)
        except PlanningError:
            return False
        return True

    def _scene_state(self) -> object:
        return self.planner.scene.version, self.planner.options.floor

    def _drop_next(self, reason: PlanningError) -> None:
        job, self._next = self._next, None
        if job:
            job.fail(reason)
