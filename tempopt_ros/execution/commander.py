"""Serves requests to plan, move and stop, from any thread. Nothing slow is done under its lock."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import schedules
from tempopt_ros.execution.departures import NotYet
from tempopt_ros.execution.dispatcher import Dispatcher
from tempopt_ros.execution.driver import Driver, Phase
from tempopt_ros.execution.goal_stream import GoalStream
from tempopt_ros.execution.gripping import Gripper
from tempopt_ros.execution.jogger import Jogger
from tempopt_ros.execution.learner import Learner
from tempopt_ros.execution.messages import Controller
from tempopt_ros.execution.move_queue import MoveQueue
from tempopt_ros.execution.neighbours import Announcer, Neighbours
from tempopt_ros.execution.options import CAUTIOUS_SCALE, ExecutionOptions
from tempopt_ros.execution.performer import Performer
from tempopt_ros.execution.plan_queue import PlanQueue
from tempopt_ros.execution.preparation import Preparation
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.requests import OK, Done, Feedback, Job, Outcome, Request, Worker, notify
from tempopt_ros.execution.scene_clock import SceneClock
from tempopt_ros.execution.scene_watch import SceneWatch
from tempopt_ros.execution.tracking_options import TrackingOptions
from tempopt_ros.execution.turns import Bid, Turns
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.planning.jog.commands import Jog
from tempopt_ros.planning.planner import Planner

MAX_TIMEOUT = 60.0  # s that one request may hold a worker, unless the planner's own timeout is longer
IDLE_TICK = 0.04  # s between calls of `tick` while nothing happens, and between two feedbacks
MOVING_TICK = 0.02
URGENT_TICK = 0.005  # while a stop or a move waits for the readings
LONGEST_STOP_CHECK = 0.2  # s that the answer to a stop waits to tell if the arm will be in something's way


class Commander:
    """Every request is answered exactly once, through `done`. Callbacks run under the lock, so they must be quick.

    Plans, moves, checks of the scene, queued moves and fits have a worker each, so that none holds up another.
    `steady` is the clock of timeouts. `after_backlog` calls a function once every request that has arrived has been
    passed on. `stamp` gives the nanoseconds of the clock by which things move, if that is not the readings' own.
    """

    def __init__(
        self,
        planner: Planner,
        readings: Readings,
        controllers: Sequence[Controller],
        new_worker: Callable[[], Worker],
        steady: Callable[[], float],
        after_backlog: Callable[[Callable[[], None]], None],
        grippers: Sequence[Gripper] = (),
        stamp: Callable[[], int] | None = None,
    ) -> None:
        self.event_listeners: list[Callable[[Action], None]] = []
        self.plan_listeners: list[Callable[[Request, Trajectory], None]] = []
        self.scene_listeners: list[Callable[[], None]] = []
        self.closed = ""  # why it takes no more requests
        self.lock = threading.RLock()
        self._planner, self._readings, self._steady, self._after_backlog = planner, readings, steady, after_backlog
        plan_worker, move_worker, scene_worker, queue_worker = (self._guarded(new_worker()) for _ in range(4))
        self.clock = SceneClock(stamp or (lambda: round(readings.clock() * 1e9)))
        self._driver = Driver(readings, controllers, self.clock)
        self._scene = SceneWatch(planner, self._driver, scene_worker, steady)
        driver, scene = self._driver, self._scene
        self._learner = Learner(planner, driver, self._guarded(new_worker()))
        self.tracking_listeners = self._learner.listeners
        self._performer = Performer(planner.scene, driver, grippers, move_worker, self._begin_own_update)
        preparation = Preparation(planner, driver, scene, self._announce_action)
        self._dispatcher = Dispatcher(preparation, driver, scene, self._performer, move_worker, steady)
        self.jogger = Jogger(planner, preparation, driver, scene, self._dispatcher, move_worker, steady)
        self._queue = MoveQueue(planner, self._dispatcher, queue_worker, self.clock)
        self._plans = PlanQueue(planner, self._scene, plan_worker, steady)
        self._dispatcher.on_sent = self._plans.on_planned = self._keep_news
        self._stops: list[PlanningError] = []  # those that requests sent before them may still follow
        self._last_stop: PlanningError | None = None
        self._hurry, self._period = threading.Event(), IDLE_TICK
        self._news: tuple[Request, Trajectory] | None = None
        self._fed_back = 0.0
        self._stream, self.announcer = GoalStream(), Announcer(driver)
        self._awaiting_check: list[tuple[float, Callable[[list[str]], None]]] = []  # each until some time

    @property
    def phase(self) -> Phase:
        return self._driver.phase

    @property
    def moving(self) -> bool:
        return self.phase is not Phase.IDLE

    @property
    def planning(self) -> bool:
        return self._plans.busy or self._queue.busy or self._dispatcher.planning

    @property
    def tick_period(self) -> float:
        """The seconds after which `tick` is next due."""
        if self.phase is Phase.STOPPING or self._dispatcher.hindered or (self.moving and self._scene.updating()):
            return URGENT_TICK
        if self._driver.near_action or self.jogger.waiting:
            return URGENT_TICK
        return MOVING_TICK if self.moving else IDLE_TICK

    @property
    def options(self) -> ExecutionOptions:
        return self._readings.options

    @property
    def scales(self) -> dict[str, float]:
        """The scales of a request that gives none."""
        options, limits = self._readings.options, self._planner.robot.limits
        return {
            name: getattr(options, name) or min(CAUTIOUS_SCALE, getattr(limits, name))
            for name in ("velocity_scale", "acceleration_scale")
        }

    def share_cell(self, neighbours: Neighbours, listener: Callable[[], None]) -> None:
        """Take turns with other planners, and hear of each change of `announcer.news`."""
        with self.lock:
            self._scene.neighbours, self._scene.their_joints = neighbours.names, lambda: neighbours.joints
            self._dispatcher.turns = Turns(neighbours.own, neighbours.names, lambda: neighbours.silent)
            self.announcer.listeners.append(listener)

    def hear_bid(self, name: str, bid: Bid) -> None:
        """Of a neighbour, once the scene has the motion that came with it."""
        with self.lock:
            self._dispatcher.turns.hear(name, bid)
            self._step()

    def posture(self) -> Array:
        with self.lock:
            self._readings.poll()
            return self._readings.posture()

    def other_joints(self) -> dict[str, float]:
        with self.lock:
            self._readings.poll()
            return self._readings.other_joints()

    def hindrance(self) -> PlanningError | None:
        """What, in the arm's state or its controller, would keep a move from being sent now."""
        with self.lock:
            try:
                self.posture()
                if not self.moving:  # the way to the controller is not changed under a motion
                    self._driver.channels.check()
            except PlanningError as error:
                return error
        return None

    def connection(self) -> dict[str, str]:
        """How the controller is reached and followed, for diagnostics."""
        with self.lock:
            states = [channel.readings.fresh_controller_state() for channel in self._driver.channels]
            return {
                "sending to": self._driver.channels.name,
                "progress from": " and ".join("controller_state" if state else "joint_states" for state in states),
                "phase": self.phase.name.lower(),
                "paused": str(self._dispatcher.paused).lower(),
                "queued moves": str(len(self._queue)),
                "jog": ": ".join(filter(None, [self.jogger.status.state, self.jogger.status.message])),
            }

    def set_tracking(self, options: TrackingOptions) -> None:
        """From now on, this sets the planner's `tracking`, and `path_tolerance` and `max_lag` of the readings."""
        with self.lock:
            self._learner.configure(options)

    def tracking_report(self) -> dict[str, str]:
        with self.lock:
            return self._learner.report()

    def plan(self, request: Request, done: Done) -> Job:
        """Plan without moving the arm."""
        job = Job(request, done, None, self._steady())
        with self._serving(job):
            self._admit(job)
            start_at = job.request.start_at
            job.request = schedules.beginning(job.request, self.clock() if start_at is None else start_at)
            if request.path is None:
                job.request = replace(job.request, start=self._start(request.start))
            self._plans.add(job)
        return job

    def move(self, request: Request, done: Done, feedback: Feedback = None) -> Job:
        """Plan, execute and confirm arrival. A motion under way goes on until this one has been spliced onto it.

        With `queue`, it runs once the moves before it have succeeded.
        """
        job = Job(request, done, feedback, self._steady())
        with self._serving(job):
            self._admit(job)
            if self._stops:
                raise self._stops[0]
            self._queue.add(job)
        return job

    def jog(self, jog: Jog, age: float = 0.0) -> None:
        """Take one of a stream of commands, which arrived `age` seconds ago. `jogger.status` tells what comes of it."""
        with self.lock:
            stop = PlanningError(Code.NOT_READY, self.closed) if self.closed else next(iter(self._stops), None)
            self.jogger.take(jog, age, self.scales, stop)
            if self.jogger.due:
                self._step()

    def streamed(self, request: Request) -> Request:
        """For a request of one pose that may be part of a stream: the same, with the goals before it."""
        with self.lock:
            return self._stream.note(request, self.clock(), self._readings.options.stream_timeout)

    def cancel(self, job: Job) -> None:
        reason = PlanningError(Code.STOPPED, "the goal was cancelled")
        with self._serving(job):
            if self._driver.job is job:
                self._driver.stop(reason)
            elif self._driver.owns(job):  # another is taking over from it
                job.end(reason)
            else:
                job.fail(reason)

    def stop(self, why: str = "stopped on request") -> Outcome:
        """Brake along the path, and refuse every move that was asked for before."""
        reason = PlanningError(Code.STOPPED, why)
        with self.lock:
            self._stops.append(reason)
            self._last_stop = reason
            try:
                self._dispatcher.drop(reason)
                self.jogger.bar(reason)
                self._driver.stop(reason)
                self._queue.drop(reason)
                self._dispatcher.paused = False
                self._step()
                return self._report_stop()
            except Exception as error:
                return Outcome.of(error)
            finally:
                self._after_backlog(partial(self._stops.remove, reason))

    def after_stop_is_checked(self, done: Callable[[list[str]], None]) -> None:
        """Call `done` with the warnings about a stop that is under way, once it is checked against what moves."""
        with self.lock:
            self._awaiting_check.append((self._steady() + LONGEST_STOP_CHECK, done))
            self._step()

    def pause(self) -> Outcome:
        """Brake along the path, and keep every move waiting until `resume` or a stop."""
        with self.lock:
            self._dispatcher.paused = True
            self._step()
            return Outcome(OK, "pausing" if self._driver.running else "paused")

    def resume(self) -> Outcome:
        """End a pause, or else the wait at an event. One call never ends both, as each has its own reason."""
        with self.lock:
            paused, self._dispatcher.paused = self._dispatcher.paused, False
            event = self._performer.awaited_event if paused else self._performer.end_wait()
            self._step()
        if paused:
            return Outcome(OK, f"resumed, and still waiting at '{event.name}'" if event else "resumed")
        if event:
            return Outcome(OK, f"going on from '{event.name}'")
        return Outcome(Code.INVALID_REQUEST.value, "the arm is neither paused nor waiting at an event")

    def watch_for_stops(self) -> Callable[[], None]:
        """For a move that has arrived but cannot be passed on yet: a check that raises if a stop has caught it."""
        with self.lock:
            caught, last = bool(self._stops), self._last_stop

        def check() -> None:
            if self._last_stop and (caught or self._last_stop is not last):
                raise self._last_stop

        return check

    def close(self, why: str) -> None:
        """Stop, and refuse all that is waiting or comes later."""
        with self.lock:
            self.closed = why
            self.stop(why)
            self._plans.drop(PlanningError(Code.STOPPED, why))

    def begin_scene_update(self) -> Callable[[], None]:
        """Say that a change of the scene has arrived, and call the result once it has been made or refused.

        Later requests wait for it, and the arm brakes if it takes long.
        """
        with self.lock:
            end = self._scene.begin_update()
            self._step()

        def end_update() -> None:
            with self.lock:
                changed = end()
                self._step()
            if changed:
                self.announce_scene()

        return end_update

    def hold_arm(self) -> Callable[[], None]:
        """Brake now, before work that would hold up a stop, and call the result to let the arm go on."""
        with self.lock:
            release = self.begin_scene_update()
            self._scene.interrupt()
        return release

    def announce_scene(self) -> None:
        for listener in self.scene_listeners:
            notify(listener)

    def keep_ticking(self) -> None:
        """Call `tick` whenever it is due, for ever."""
        while True:
            notify(self.tick)
            with self.lock:
                self._period = self.tick_period
                self._hurry.clear()
            self._hurry.wait(self._period)

    def tick(self) -> None:
        with self.lock:
            self._step()
            if (now := self._steady()) - self._fed_back >= IDLE_TICK - URGENT_TICK:
                self._fed_back = now
                self._driver.give_feedback()
            news, self._news = self._news, None  # told only now, so that drawing never delays an answer
        if news:
            for listener in self.plan_listeners:
                notify(listener, *news)

    def _step(self) -> None:
        self._driver.step()
        notify(self._learner.step)
        self._performer.step(may_begin=not (self._dispatcher.paused or self._dispatcher.has_new_move))
        self._scene.step()
        self._queue.step()
        self.jogger.step()
        self._dispatcher.step()
        self._plans.step()
        self._tell_of_stop()
        notify(self.announcer.step, self._dispatcher.turns.bid)
        if self.tick_period < self._period:
            self._hurry.set()

    def _tell_of_stop(self) -> None:
        driver, waiting = self._driver, self._awaiting_check
        if not waiting:
            return
        unchecked = driver.running and (driver.phase is Phase.STOPPING or driver.current.checked is None)
        if not (self._scene.movers and unchecked and self._steady() < waiting[0][0]):
            self._awaiting_check = []
            for _, done in waiting:
                notify(done, list(driver.job.warnings) if driver.job and driver.running else [])

    def _begin_own_update(self) -> Callable[[], None]:
        """As `begin_scene_update`, from within a step."""
        end = self._scene.begin_update()
        return lambda: self.announce_scene() if end() else None

    def _announce_action(self, action: Action) -> None:
        for listener in self.event_listeners:
            notify(listener, action)

    def _guarded(self, worker: Worker) -> Worker:
        """A worker whose results are taken under the lock, with the arm's state up to date."""

        def take(done: Callable[[Future], None], result: Future) -> None:
            with self.lock:
                done(result)
                self._step()

        return lambda work, done: worker(work, partial(take, done))

    @contextmanager
    def _serving(self, job: Job) -> Iterator[None]:
        with self.lock:
            try:
                self._readings.poll()
                yield
            except Exception as error:
                job.fail(error)
            if not (job.request.stream and self._dispatcher.is_occupied):
                self._step()

    def _report_stop(self) -> Outcome:
        if self._driver.running and self._driver.job:
            return Outcome(OK, f"braking: {self._driver.job.ending}")
        try:
            self._driver.check_rest()
        except NotYet:
            return Outcome(OK, "the arm is coming to rest")
        return Outcome(OK, "the arm is at rest")

    def _admit(self, job: Job) -> None:
        """Fill in the options that the request leaves out."""
        if self.closed:
            raise PlanningError(Code.NOT_READY, self.closed)
        options = {**self.scales, **job.request.options}
        usual = self._planner.options.timeout
        options["timeout"] = min(MoveOptions.of(**options).timeout or usual, max(usual, MAX_TIMEOUT))
        times = self.clock(), self._readings.options.latency
        job.request = schedules.anchored(replace(job.request, options=options), *times)

    def _start(self, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return self.posture() if given is None else given
        robot = self._planner.robot
        if given.keys() >= set(robot.joint_names):
            return [given[name] for name in robot.joint_names]
        for name in given.keys() - robot.joint_names - robot.other_joints.keys() - robot.followers.keys():
            raise robot.not_planned(name, Code.INVALID_START)
        return [given.get(name, measured) for name, measured in zip(robot.joint_names, self.posture(), strict=True)]

    def _keep_news(self, job: Job) -> None:
        """A refusal clears them: drawn after it, an earlier plan would pass for this request's."""
        self._news = (job.request, job.trajectory) if job.trajectory else None
