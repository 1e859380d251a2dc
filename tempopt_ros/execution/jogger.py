"""Turns a stream of jog commands into messages for the driver. Each ends at rest, so the next need never come."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from math import inf
from statistics import median
from typing import NamedTuple

from tempopt_ros.collision.course import Cell
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import legs
from tempopt_ros.execution.channel import Channel
from tempopt_ros.execution.departures import Departure, Fork, NotYet, Rest
from tempopt_ros.execution.dispatcher import PATIENCE, Dispatcher
from tempopt_ros.execution.driver import Driver, Phase
from tempopt_ros.execution.jog_stream import Command, JogStream
from tempopt_ros.execution.messages import Certainty, Verdict
from tempopt_ros.execution.pace_fit import NOISELESS, recent
from tempopt_ros.execution.preparation import Order, Preparation, ReadyMove
from tempopt_ros.execution.requests import Job, Outcome, Request, Worker, as_refusal, notify
from tempopt_ros.execution.scene_watch import SceneWatch
from tempopt_ros.execution.starts import START_UP
from tempopt_ros.execution.tasks import Task
from tempopt_ros.model.options import Checked, PathOptions, option
from tempopt_ros.model.splicing import SLIVER, section
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.jog.commands import Jog
from tempopt_ros.planning.jog.pilot import Cycle, Pilot, Steered
from tempopt_ros.planning.planner import Planner

PERIOD = 0.017  # s between two messages, at least: just under two intervals of a stream at 100 Hz
SHORTEST_LEAD = 0.006  # s allowed for making a message,
SPARE = 1.5  # or this many times what that usually takes
TIMED_CYCLES = 7
AMPLE_LEAD = 0.03  # s beyond which more would only delay a change of the command
LONGEST_HOLD = AMPLE_LEAD  # s from the beginning of its cycle, after which a message that waits would be late
LAST_REST = 0.1  # s with which a message ends
SHORTEST_DRIVE = 0.01  # s; a message that would brake sooner is not worth sending
LEAST_TIMEOUT = 0.05  # s beyond the latency, which leave time for a cycle and its lead
MOST_AWAITED = 1  # goals that may be on their way when another is sent
SLOWED = 0.98  # share of the commanded speed below which the user is told why
HARMLESS = Code.COLLISION, Code.STOPPED  # ends of a job that are no fault; a stop has barred the stream already
RELEASE = "send a zero command to jog again"


@dataclass(frozen=True, kw_only=True)
class JogOptions(Checked):
    jog_timeout: float = option(
        0.09, "s", 0.05, 1.0, f"Time from the last command until braking begins; at least `latency` + {LEAST_TIMEOUT}."
    )
    jog_max_age: float = option(0.2, "s", 0.01, 1e6, "Time by which a command's stamp may be old, or in the future.")
    jog_max_speed: float | None = option(None, "m/s", 1e-3, 100.0, "Highest speed of the tool in a jog.")


class JogStatus(NamedTuple):
    state: str = "idle"  # or jogging, slowed, blocked or refused
    cause: str = ""
    message: str = ""
    share: float = 0.0  # of the commanded speed that the arm makes for


class Jogger:
    """The driver has one job for as long as the arm is jogged without coming to rest."""

    def __init__(
        self,
        planner: Planner,
        preparation: Preparation,
        driver: Driver,
        scene: SceneWatch,
        dispatcher: Dispatcher,
        worker: Worker,
        steady: Callable[[], float],
    ) -> None:
        self.options, self.status = JogOptions(), JogStatus()
        self.listeners: list[Callable[[JogStatus], None]] = []  # hear when the state or its cause changes
        self._planner, self._preparation, self._driver, self._scene = planner, preparation, driver, scene
        self._dispatcher, self._worker, self._steady = dispatcher, worker, steady
        self._stream, self._pilot = JogStream(), Pilot()
        self._served: Command | None = None
        self._scales: dict[str, float] = {}
        self._working = False
        self._held: Callable[[], None] | None = None  # the sending of a message that waits for a reading
        self._began = self._heard = -inf  # the last cycle, on the arm's clock; and the last command of any worth
        self._durations: deque[float] = deque([0.0], maxlen=TIMED_CYCLES)
        self._braking_at = -inf  # the time of the last message at which it does
        self._hindered_since: float | None = None

    @property
    def waiting(self) -> bool:
        """Whether a command waits for the readings."""
        return bool(self._held) or (self._hindered_since is not None and self._pending is not None)

    @property
    def due(self) -> bool:
        """Whether a cycle may begin."""
        rested = self._driver.readings.clock() - self._began >= PERIOD
        return rested and not (self._working or self._held) and self._pending is not None

    def take(self, jog: Jog, age: float, scales: dict[str, float], stop: PlanningError | None) -> None:
        """A command that arrived `age` seconds ago. `stop` is one that it may have been sent before."""
        command, previous = Command(jog, self._steady() - age), self._stream.command
        self._scales = scales
        if jog.speed:
            self._heard = command.arrived
        elif self._stream.is_barred(jog.link):
            self._report(JogStatus())
        if refusal := self._stream.take(command, self._timeout, stop or self._obstacle()):
            self._report(JogStatus("refused", refusal.code.value, f"{refusal}; {RELEASE}"))
        elif jog.speed and not (previous and previous.jog.speed and command.arrived - previous.arrived < PATIENCE):
            self._pilot, self._hindered_since = Pilot(self._pilot.anchor), None
        elif self._driver.phase is Phase.MOVING and not self._hindered_since:
            self.step()  # the motion is known well enough, and catching up with the arm first would cost time

    def check_stamp(self, age: float) -> None:
        """Refuse a command whose stamp is so many seconds old."""
        if abs(age) > (most := self.options.jog_max_age):
            when = f"{abs(age):.3g} s {'old' if age > 0 else 'in the future'}, and jog_max_age is {most:g} s"
            raise PlanningError(Code.INVALID_REQUEST, f"the command's stamp is {when}; see the clocks and use_sim_time")

    def refuse(self, error: BaseException) -> None:
        """Tell of a command that cannot be read. It renews nothing, so the arm brakes unless a good one follows."""
        refusal, self._heard = as_refusal(error), self._steady()
        self._stream.hear_unreadable(self._heard)
        self._report(JogStatus("refused", refusal.code.value, refusal.message))

    def bar(self, reason: PlanningError) -> None:
        """Send no more, until the stream has been released. The last message brings the arm to rest by itself."""
        if self._is_live(self._stream.command):
            self._report(JogStatus("refused", reason.code.value, f"{reason}; {RELEASE}"))
        self._stream.bar(reason, self._steady())

    def step(self) -> None:
        driver, live = self._driver, self._is_live(self._stream.command)
        if live and (obstacle := self._obstacle()):
            self.bar(obstacle)
        if self._dispatcher.jog and not live and driver.phase is Phase.MOVING and driver.playback.paused_short:
            driver.interrupt()  # or the rest of the message would run when the controller does
        if self._dispatcher.jog and driver.phase is Phase.WAITING:
            driver.stop(PlanningError(Code.STOPPED, "a jog that was braked begins anew"))
        self._send_held()
        if self.due and (command := self._pending):
            self._try(partial(self._begin_cycle, command))
        if self._steady() - self._heard > PATIENCE or (self._is_let_go() and not driver.running):
            self._report(JogStatus())

    @property
    def _timeout(self) -> float:
        return max(self.options.jog_timeout, self._driver.readings.options.latency + LEAST_TIMEOUT)

    @property
    def _pending(self) -> Command | None:
        """The command that has yet to be served, if it is not too old for that."""
        command = self._stream.command
        return command if command and command is not self._served and self._time_left(command) > 0 else None

    def _time_left(self, command: Command) -> float:
        return command.arrived + self._timeout - self._steady()

    def _is_live(self, command: Command | None) -> bool:
        return bool(command and command.jog.speed and self._time_left(command) > 0)

    def _is_let_go(self) -> bool:
        return self.status.state in ("jogging", "slowed") and not self._is_live(self._stream.command)

    def _obstacle(self) -> PlanningError | None:
        """Why no jog may run now. A move comes first, whichever began first."""
        job = self._dispatcher.jog
        if self._dispatcher.paused:
            return PlanningError(Code.STOPPED, "the arm is paused")
        if self._dispatcher.has_new_move or not (job or self._driver.phase is Phase.IDLE):
            return PlanningError(Code.ARM_MOVING, "a move has the arm")
        return job.ending if job and job.ending and job.ending.code not in HARMLESS else None

    def _try(self, action: Callable[[], None]) -> bool:
        """A hindrance that may pass is waited out for a while, and gives False. Any other ends the jog."""
        try:
            action()
        except NotYet as hindrance:
            now = self._steady()
            self._hindered_since = now if self._hindered_since is None else self._hindered_since
            if hindrance.code != Code.ARM_MOVING:
                self._report(JogStatus("blocked", hindrance.code.value, hindrance.message))
            if now - self._hindered_since > PATIENCE + self._timeout:
                self.bar(hindrance)
            return False
        except Exception as error:
            self.bar(as_refusal(error))
        return True

    def _begin_cycle(self, command: Command) -> None:
        driver, readings, job = self._driver, self._driver.readings, self._dispatcher.jog
        moving = driver.phase is Phase.MOVING
        if not (command.jog.speed or moving):
            self._served = command
            return
        if job and (job.ending or (driver.running and not moving)):
            return  # it goes on from rest
        if not moving and self._scene.updating():
            self._report(JogStatus("blocked", Code.NOT_READY.value, "the scene is being changed"))
            return
        lead = self._lead(bool(command.jog.speed))
        departure = driver.departure(lead)
        if moving and driver.playback.pace.paused:
            self._report(JogStatus("blocked", Code.NOT_FOLLOWING.value, f"{driver.channels.name} is paused"))
            return
        if job and not all(_is_ready(channel, departure) for channel in driver.channels):
            raise NotYet(Code.ARM_MOVING, f"it is not known what {driver.channels.name} commands")
        if isinstance(departure, Fork):
            drive = driver.playback.time + driver.playback.pace.rate * self._time_left(command) - departure.time
        else:
            drive = self._time_left(command) - lead
        self._served = command
        if command.jog.speed and drive < SHORTEST_DRIVE * (driver.playback.pace.rate if moving else 1.0) / 2:
            return
        job = job or self._new_job()
        drive = (
            max(drive, SLIVER) if isinstance(departure, Fork) else max(drive - driver.channels.lead_in, SHORTEST_DRIVE)
        )
        order = Order(job, job.request, departure, readings.posture(), self._scene.moved_joints())
        scales = PathOptions(**self._scales, max_tool_speed=self.options.jog_max_speed)
        work = partial(self._prepare, self._pilot, command.jog, order, scales, drive)
        self._working, self._began = True, readings.clock()
        self._worker(work, partial(self._receive, command, job, drive, self._steady()))

    def _lead(self, drives: bool) -> float:
        """It leaves time to drive the arm. Where it can, it ends just before the last message begins to brake."""
        driver, durations = self._driver, sorted(self._durations)
        latency = driver.readings.options.latency
        lead = max(SPARE * durations[len(durations) * 3 // 4], SHORTEST_LEAD)
        if drives and driver.phase is Phase.MOVING and not driver.playback.pace.paused:
            until_braking = (self._braking_at - driver.playback.time) / driver.playback.pace.rate
            if median(durations) < (spare := until_braking - latency - SLIVER / 2):
                lead = min(spare, max(lead, AMPLE_LEAD))
        return min(lead, self._timeout - latency - 1.5 * SHORTEST_DRIVE)

    def _new_job(self) -> Job:
        request = Request(options={**self._scales, "timeout": self._planner.options.timeout})
        return Job(request, self._hear_outcome, None, self._steady(), jogs=True)

    def _prepare(
        self, pilot: Pilot, jog: Jog, order: Order, scales: PathOptions, drive: float
    ) -> tuple[Steered, ReadyMove | None]:
        """On the worker."""
        planner, departure = self._planner, order.departure
        checked, settings = self._preparation.look_at_scene(order), planner.options
        cell = Cell(planner.scene, settings.floor, None, settings.padding)
        override = self._driver.readings.options.speed_override
        cycle = Cycle(cell, settings, scales, override, departure.state, drive, departure.when)

        def verify(motion: Trajectory) -> None:
            legs.verify(planner, order.request, departure, departure.message(motion), motion)

        steered = pilot.motion(jog, cycle, verify)
        if steered.motion is None:
            return steered, None
        motion = self._with_rest(steered.motion, departure)
        ready = self._preparation.ready(order, Task(motion, lambda _: None, {}), departure.message(motion), checked)
        ready.message.streamed = True
        return steered, ready

    def _with_rest(self, motion: Trajectory, departure: Departure) -> Trajectory:
        """A cycle that is late can then still take over. Joint states alone may show a slow start later still."""
        is_told = all(channel.readings.fresh_controller_state() for channel in self._driver.channels)
        rest = LAST_REST if is_told or isinstance(departure, Fork) else START_UP
        return section(motion, 0.0, motion.duration + rest)

    def _receive(self, command: Command, job: Job, drive: float, began: float, result: Future) -> None:
        self._working = False
        self._durations.append(self._steady() - began)
        self._driver.step()  # the controller may have paused or slowed meanwhile
        self._held = lambda: self._send(command, job, drive, *result.result())
        self._send_held()

    def _send_held(self) -> None:
        """The next reading may tell which message plays, in less time than another cycle would take."""
        send, self._held = self._held, None
        if send and not self._try(send) and self._is_only_unsure():
            self._held = send

    def _is_only_unsure(self) -> bool:
        driver = self._driver
        is_seen = all(channel.playback.certainty is Certainty.SEEN for channel in driver.channels)
        return driver.phase is Phase.MOVING and is_seen and driver.readings.clock() - self._began < LONGEST_HOLD

    def _send(self, command: Command, job: Job, drive: float, steered: Steered, ready: ReadyMove | None) -> None:
        driver = self._driver
        if self._stream.is_dropped(command) or (command.jog.speed and not self._is_live(self._stream.command)):
            return
        if self._obstacle() or job.ending or job.outcome or driver.phase is Phase.BRAKING:
            return
        if ready:
            _check_exact(driver.channels, ready.departure)
        if ready and not driver.send(job, ready.task, ready.departure, ready.message, ready.shares, ready.brakes):
            self._served, self._began = None, -inf
            self._tell_if_slow()
            return
        if ready:
            self._braking_at = ready.message.fork + ready.message.lead_in + drive
        self._hindered_since = None
        if command.jog.speed:
            self._report(_status_of(steered, command.jog))

    def _tell_if_slow(self) -> None:
        if (
            quickest := min(self._durations)
        ) > self._timeout - self._driver.readings.options.latency - 2 * SHORTEST_DRIVE:
            message = f"a cycle takes {1000 * quickest:.0f} ms, which is too long for jog_timeout"
            self._report(JogStatus("slowed", Code.TIMEOUT.value, message))

    def _hear_outcome(self, outcome: Outcome) -> None:
        if not outcome.success and outcome.code not in HARMLESS:
            self.bar(PlanningError(Code(outcome.code), outcome.message))

    def _report(self, status: JogStatus) -> None:
        before, self.status = self.status, status
        if before[:2] != status[:2]:
            for listener in self.listeners:
                notify(listener, status)


def _is_ready(channel: Channel, departure: Departure) -> bool:
    """An action is sent no goal while it owes answers, or the goals could queue up and come late."""
    awaited = sum(message.verdict is Verdict.AWAITED for message in channel.playback.messages)
    if isinstance(departure, Fork):  # which message plays has to be known only when this one is sent
        return awaited <= MOST_AWAITED and channel.playback.certainty is Certainty.SEEN
    return awaited <= MOST_AWAITED and channel.sender.can_take_over(departure)


def _check_exact(channels: Iterable[Channel], departure: Departure) -> None:
    """A jog splices in every cycle, and each splice would step by the error of a fit to noisy joint states."""
    for channel in channels:
        cause = f"no controller_state comes from {channel.name}, and the joint states are too rough to jog by"
        message = f"{cause} within the limits (it needs control_msgs)"
        if isinstance(departure, Fork) and channel.playback.is_approximate:
            raise PlanningError(Code.NO_CONTROLLER, message)
        if isinstance(departure, Rest) and departure.tolerance and recent(channel.readings).travel.max() > NOISELESS:
            raise NotYet(Code.NO_CONTROLLER, message)  # the arm may only be settling


def _status_of(steered: Steered, jog: Jog) -> JogStatus:
    share = steered.speed / jog.speed
    if share >= SLOWED or not steered.hindrance:
        return JogStatus("jogging", share=share)
    return JogStatus("slowed" if share else "blocked", *steered.hindrance, share)
