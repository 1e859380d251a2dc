"""Keeps the motion checked against a scene that changes. The arm brakes when that cannot be done in time."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.courses import Course
from tempopt_ros.execution.driver import Driver, Phase
from tempopt_ros.execution.messages import Message
from tempopt_ros.execution.requests import Job, Worker, as_refusal
from tempopt_ros.model.splicing import join, section, split
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.planning.stopping import Brakes

JOINT_SHARE = 0.25  # of rest_noise by which a joint outside the chain must move to change the scene
MAX_INTERRUPTIONS = 5  # in a row, after which a move is given up rather than left to creep
UNINTERRUPTED = 1.0  # s of motion that end such a row
MOST_POINTS = 2000  # that are checked at once; the rest of a longer motion follows as the arm gets there


class Premises(NamedTuple):
    """What a check holds for."""

    revision: int
    version: object  # of the scene
    floor: float | None
    tracking: Tracking | None


class Check(NamedTuple):
    state: Premises
    brakes: Brakes | None = None  # for what the arm holds in it
    objection: PlanningError | None = None
    again: float = np.inf  # the time at which the next part is due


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
        return measured if any(abs(position - known[name]) > least for name, position in measured.items()) else {}

    def step(self) -> None:
        driver, now = self._driver, self._steady()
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

    def interrupt(self) -> None:
        """Brake and wait, if the arm is moving."""
        driver = self._driver
        if driver.phase is not Phase.MOVING:
            return
        ran = driver.readings.clock() - driver.entered
        self._interruptions = self._interruptions + 1 if driver.job is self._interrupted and ran < UNINTERRUPTED else 1
        self._interrupted = driver.job
        if self._interruptions <= MAX_INTERRUPTIONS:
            driver.interrupt()
        else:
            remedy = "send smaller changes or fewer, or raise check_time"
            driver.stop(PlanningError(Code.TIMEOUT, f"the scene changes faster than it can be checked: {remedy}"))

    def _note_unchecked(self, since: float) -> None:
        self._unchecked_since = since if self._unchecked_since is None else min(self._unchecked_since, since)

    def _begin_check(self, message: Message | None, joints: dict[str, float]) -> None:
        self._checking_since, self._unchecked_since = self._unchecked_since, None
        if message and (job := self._driver.job):
            work = partial(self._check, job, message, self._driver.playback.pace.time, joints)
            self._worker(work, partial(self._checked, job, message))
        else:
            self._worker(self._prepare, self._end_preparation)

    def _prepare(self) -> object:
        """On the worker: have the scene ready for the next request, which will report any fault in it."""
        state = self.state
        with suppress(Exception):
            self._planner.scene.world(self._planner.options.floor)
        return state

    def _end_preparation(self, result: Future) -> None:
        self._prepared, self._checking_since = result.result(), None

    def _check(self, job: Job, message: Message, time: float, joints: dict[str, float]) -> Check:
        """On the worker. Whatever goes wrong is an objection."""
        check = Check(self.state)
        try:
            self._planner.measure(joints)
            check = Check(self.state)
            brakes = self._planner.brakes(job.request.payload)
            check = check._replace(brakes=brakes)
            ahead, past = split(message.trajectory, max(time - message.origin, 0.0))
            if len(ahead.times) > MOST_POINTS:
                end = float(ahead.times[MOST_POINTS - 1])
                ahead, check = _stopped_at(ahead, end, brakes), check._replace(again=time + end / 2)
            job.request.adapted(self._planner).verify(ahead, job.request.payload, part_of=job.trajectory, after=past)
        except Exception as error:
            return check._replace(objection=as_refusal(error))
        return check

    def _checked(self, job: Job, message: Message, result: Future[Check]) -> None:
        driver, check, self._checking_since = self._driver, result.result(), None
        if not (driver.running and driver.job is job and message.path is driver.current.path):
            return  # it stays unchecked, in case the controller turns out to be still playing it
        retracked = isinstance(message.checked, Premises) and message.checked.tracking != check.state.tracking
        cause = "the arm tracks worse than was planned for" if retracked else "the scene changed"
        message.checked, message.check_again = check.state, check.again
        driver.brakes = check.brakes or driver.brakes
        if objection := check.objection:
            if message.stops and objection.code == Code.COLLISION:
                job.warnings = [f"contact cannot be avoided: {objection}"]
            driver.stop(PlanningError(objection.code, f"braked because {cause}: {objection}"))


def _stopped_at(trajectory: Trajectory, time: float, brakes: Brakes) -> Trajectory:
    braking, clocks = brakes.stop_with_clock(trajectory, time)
    course = Course.even(trajectory, 0.0).forked(0.0, time, clocks[:, 0], clocks[:, 1])
    return course.with_touches(join(section(trajectory, 0.0, time), braking))
