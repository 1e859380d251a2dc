"""Keeps the motion checked against a scene that changes. The arm brakes when that cannot be done in time."""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.channel import BRAKING_TIME
from tempopt_ros.execution.channels import OTHER_SCALING
from tempopt_ros.execution.courses import Course
from tempopt_ros.execution.driver import Driver, Phase
from tempopt_ros.execution.following import check_part
from tempopt_ros.execution.legs import faster
from tempopt_ros.execution.messages import PAUSED, Message
from tempopt_ros.execution.requests import Job, Worker, as_refusal
from tempopt_ros.execution.room import with_less_room
from tempopt_ros.execution.scene_clock import Timing
from tempopt_ros.execution.schedules import among_movers
from tempopt_ros.model.splicing import cut_after, join, section, split
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.planning.stopping import Brakes

JOINT_SHARE = 0.25  # of rest_noise by which a joint outside the chain must move to change the scene
MAX_INTERRUPTIONS = 5  # in a row, after which a move is given up rather than left to creep
UNINTERRUPTED = 1.0  # s of motion that end such a row
MOST_POINTS = 2000  # that are checked at once; the rest of a longer motion follows as the arm gets there
GRACE = 0.3  # s that a blocked motion runs on, if it can still stop after that, while another is planned
KEPT_SHARE = 0.5  # of cell_padding, below which a running motion is blocked by another planner's arm
LATE = 1e-3  # s by which a check's times differ from the last one's if that is no rounding
IN_THE_WAY = "braking leaves the arm in the way"
OUTPACED = PlanningError(
    Code.TIMEOUT, "the scene changes faster than it can be checked: send smaller changes or fewer, or raise check_time"
)


class Premises(NamedTuple):
    """What a check holds for."""

    revision: int
    version: object  # of the scene
    floor: float | None
    tracking: Tracking | None


class Check(NamedTuple):
    state: Premises
    timing: Timing
    brakes: Brakes | None = None  # for what the arm holds in it
    objection: PlanningError | None = None
    again: float = np.inf  # the time at which the next part is due
    timed: bool = False  # whether something in the scene moves
    involved: tuple[str, ...] = ()  # in the objection
    brake_at: float = np.inf

    @property
    def is_blocked(self) -> bool:
        return bool(self.objection and self.objection.code == Code.COLLISION)


class SceneWatch:
    """Only its worker touches the scene, since another thread may keep that locked for long."""

    def __init__(self, planner: Planner, driver: Driver, worker: Worker, steady: Callable[[], float]) -> None:
        self._planner, self._driver, self._worker, self._steady = planner, driver, worker, steady
        self._updates: dict[object, float] = {}  # changes that have arrived but are not yet made, and when they did
        self._revision = 0  # the scene's own version goes back when a change is undone
        self._unchecked_since: float | None = None
        self._checking_since: float | None = None
        self._prepared: object = None
        self._interrupted: Job | None = None
        self._interruptions = 0
        self.movers: frozenset[str] = frozenset()  # the names of what moves in the scene, as last seen
        self.neighbours: frozenset[str] = frozenset()  # other planners' arms in the scene
        self.their_joints: Callable[[], Collection[str]] = tuple  # those of this robot that the neighbours announce

    @property
    def state(self) -> Premises:
        """It differs whenever the scene or the model of the arm's tracking does. Any thread may read it."""
        options = self._planner.options
        return Premises(self._revision, self._planner.scene.version, options.floor, options.tracking)

    def updating(self, since: float = float("inf")) -> bool:
        """Whether a change that had arrived by some time has yet to be made."""
        return any(began <= since for began in self._updates.values())

    def begin_update(self) -> Callable[[], bool]:
        """Note a change that has arrived. Call the result once it is made; that tells if the scene has changed."""
        key, version = object(), self._planner.scene.version
        self._updates[key] = self._steady()

        def end() -> bool:
            began = self._updates.pop(key)
            if changed := version != self._planner.scene.version:
                self._revision += 1
                self._note_unchecked(began)
            return changed

        return end

    def moved_joints(self, share: float = JOINT_SHARE) -> dict[str, float]:
        """The joints outside the chain as they are measured, if the scene has one of them elsewhere."""
        readings, known = self._driver.readings, self._planner.robot.other_joints
        measured, least = readings.other_joints(), share * readings.options.rest_noise
        own = measured.keys() - self.their_joints()
        return measured if any(abs(measured[name] - known[name]) > least for name in own) else {}

    def step(self) -> None:
        driver, now = self._driver, self._steady()
        if driver.phase is Phase.MOVING and driver.current.timed:
            self._keep_time(driver.current)
        if driver.phase is Phase.MOVING and driver.playback.pace.time > driver.current.brake_at:
            driver.interrupt()
        message = driver.current if driver.running else None
        joints = self.moved_joints() if message else {}
        waiting = list(self._updates.values())
        further = message is not None and driver.playback.pace.time > message.check_again
        if joints or further or (message.checked if message else self._prepared) != self.state:
            self._note_unchecked(now)
            if self._checking_since is None:
                self._begin_check(message, joints)
            waiting += [since for since in (self._unchecked_since, self._checking_since) if since is not None]
        else:
            self._unchecked_since = None
        oldest = min(waiting, default=now)
        options = driver.readings.options
        if now - oldest > options.latency + options.check_time:
            self.interrupt()

    def interrupt(self, reason: PlanningError = OUTPACED) -> None:
        """Brake and wait, if the arm is moving. The move ends with the reason if that keeps happening."""
        driver = self._driver
        if driver.phase is not Phase.MOVING:
            return
        ran = driver.readings.clock() - driver.entered
        self._interruptions = self._interruptions + 1 if driver.job is self._interrupted and ran < UNINTERRUPTED else 1
        self._interrupted = driver.job
        if self._interruptions <= MAX_INTERRUPTIONS:
            driver.interrupt()
        else:
            driver.stop(reason)

    def _note_unchecked(self, since: float) -> None:
        self._unchecked_since = since if self._unchecked_since is None else min(self._unchecked_since, since)

    def _keep_time(self, message: Message) -> None:
        """A motion that is off its times is checked again at those that it has, unless that cannot help it."""
        driver, job = self._driver, self._driver.job
        timing = driver.timing
        if not (job and job.task and timing and timing.time < message.end and self._is_off(message, timing)):
            return
        slip, name = timing.when - message.timing.when_at(timing.time), driver.channels.name
        late = f"{name} is {abs(slip):.3f} s {'late' if slip > 0 else 'early'}, at speed scaling {timing.rate:.2f}"
        reason = PlanningError(Code.NOT_FOLLOWING, f"the motion is tied to time, but {late}; see time_tolerance")
        if job.task.meets_target and not job.task.provisional and abs(timing.rate - 1) > OTHER_SCALING:
            driver.stop(reason)
        elif job.task.meets_target or timing.rate <= PAUSED:
            self.interrupt(reason)
        else:
            message.checked = None

    def _is_off(self, message: Message, timing: Timing) -> bool:
        return abs(timing.when - message.timing.when_at(timing.time)) > self._driver.readings.options.time_tolerance

    def _begin_check(self, message: Message | None, joints: dict[str, float]) -> None:
        self._checking_since, self._unchecked_since = self._unchecked_since, None
        if message and (job := self._driver.job):
            work = partial(self._check, job, message, self._timing_for(message), joints)
            self._worker(work, partial(self._checked, job, message))
        else:
            self._worker(self._prepare, self._end_preparation)

    def _timing_for(self, message: Message) -> Timing:
        """Its own while it keeps to that, so that small delays cannot add up unseen."""
        driver, own = self._driver, message.timing
        time, timing = driver.playback.pace.time, driver.timing
        if timing and self._is_off(message, timing):
            return timing._replace(rate=timing.rate if PAUSED < timing.rate < 1 else 1.0)
        return Timing(time, own.when_at(time), own.rate)

    def _prepare(self) -> object:
        """On the worker: have the scene ready for the next request, which will report any fault in it."""
        state = self.state
        with suppress(Exception):
            self.movers = frozenset(self._planner.scene.moving)
            self._planner.scene.world(self._planner.options.floor)
        return state

    def _end_preparation(self, result: Future) -> None:
        self._prepared, self._checking_since = result.result(), None

    def _check(self, job: Job, message: Message, timing: Timing, joints: dict[str, float]) -> Check:
        """On the worker. Whatever goes wrong is an objection."""
        check = Check(self.state, timing)
        try:
            self._planner.measure(joints)
            check, scene = Check(self.state, timing), self._planner.scene
            brakes, self.movers = self._planner.brakes(job.request.payload), frozenset(scene.moving)
            check = check._replace(brakes=brakes, timed=among_movers(scene, timing.when))
            ahead = _Ahead(self._planner, job, message, check, self.neighbours)
            if len(ahead.trajectory.times) > MOST_POINTS:
                end = float(ahead.trajectory.times[MOST_POINTS - 1])
                check = check._replace(again=timing.time + end / 2)
                ahead.verify(stopped_at=end)
            else:
                ahead.verify()
            if job.task and not message.stops:
                check_part(job.task.trajectory, job.task.next_halt, scene)
        except Exception as error:
            check = check._replace(objection=as_refusal(error), involved=getattr(error, "involved", ()))
            return check._replace(brake_at=self._grace(job, message, check))
        return check

    def _grace(self, job: Job, message: Message, check: Check) -> float:
        """On the worker: the time up to which a blocked motion may run on, while another is planned."""
        options, by_neighbour = self._driver.readings.options, not self.neighbours.isdisjoint(check.involved)
        if options.on_blocked != "replan" or not check.is_blocked or by_neighbour or message.stops or job.jogs:
            return -np.inf
        brake_at = min(message.brake_at, check.timing.time + GRACE)
        with suppress(Exception):
            braking = brake_at + options.latency + options.check_time + BRAKING_TIME
            _Ahead(self._planner, job, message, check, self.neighbours).verify(braking - check.timing.time)
            return brake_at
        return -np.inf

    def _checked(self, job: Job, message: Message, result: Future[Check]) -> None:
        driver, check, self._checking_since = self._driver, result.result(), None
        if not (driver.running and driver.job is job and message.path is driver.current.path):
            return  # it stays unchecked, in case the controller turns out to be still playing it
        retracked = isinstance(message.checked, Premises) and message.checked.tracking != check.state.tracking
        cause = "the arm tracks worse than was planned for" if retracked else "the scene changed"
        if message.timed and abs(check.timing.when_at(message.origin) - message.due) > LATE:
            cause = "the motion fell behind its times"
        message.checked, message.check_again = check.state, check.again
        message.due, message.due_rate = check.timing.when_at(message.origin), check.timing.rate
        message.timed |= check.timed
        message.brake_at, job.outdated = check.brake_at, False
        driver.brakes = check.brakes or driver.brakes
        if objection := check.objection:
            self._object(job, message, check, PlanningError(objection.code, f"braked because {cause}: {objection}"))

    def _object(self, job: Job, message: Message, check: Check, reason: PlanningError) -> None:
        """End the move, or keep it for when there is a way again."""
        driver, by_neighbour = self._driver, not self.neighbours.isdisjoint(check.involved)
        if message.stops and check.is_blocked:
            passing = not self.movers.isdisjoint(check.involved)
            job.warnings = [f"{IN_THE_WAY if passing else 'contact cannot be avoided'}: {check.objection}"]
            job.yields |= passing and driver.readings.options.on_blocked != "stop"
        job.yields |= by_neighbour and check.is_blocked
        if job.jogs or not check.is_blocked or not (job.yields or driver.readings.options.on_blocked != "stop"):
            driver.stop(reason)
        elif check.brake_at > driver.playback.pace.time:
            job.outdated = True
        else:
            driver.interrupt()


class _Ahead:
    """What is left of a message, at the times at which it will be played."""

    def __init__(self, planner: Planner, job: Job, message: Message, check: Check, neighbours: frozenset[str]) -> None:
        self._planner, self._job, self._check, self._neighbours = planner, job, check, neighbours
        self.trajectory, self._past = split(message.trajectory, max(check.timing.time - message.origin, 0.0))
        self._start_time = check.timing.when_at(message.end - self.trajectory.duration)

    def verify(self, stopped_at: float = np.inf) -> None:
        ahead, past, check, request = self.trajectory, self._past, self._check, self._job.request
        if stopped_at < ahead.duration and check.brakes:
            ahead = _stopped_at(ahead, cut_after(ahead, stopped_at), check.brakes)
        if check.timed and check.timing.rate != 1:
            ahead, past = faster(ahead, check.timing.rate), past and faster(past, check.timing.rate)
        ahead = replace(ahead, start_time=self._start_time)
        planner, whole = request.adapted(self._planner), self._job.trajectory
        try:
            planner.verify(ahead, request.payload, part_of=whole, after=past)
        except PlanningError as refusal:
            if self._neighbours.isdisjoint(refusal.involved):
                raise
            # Another planner knows its own arm's lag and not ours, so what it plans may be a little nearer to us.
            lenient = with_less_room(planner, dict.fromkeys(self._neighbours, KEPT_SHARE))
            lenient.verify(ahead, request.payload, part_of=whole, after=past)


def _stopped_at(trajectory: Trajectory, time: float, brakes: Brakes) -> Trajectory:
    braking, clocks = brakes.stop_with_clock(trajectory, time)
    course = Course.even(trajectory, 0.0).forked(0.0, time, clocks[:, 0], clocks[:, 1])
    return course.with_touches(join(section(trajectory, 0.0, time), braking))
