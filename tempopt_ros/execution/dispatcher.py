"""Takes moves from their arrival to the driver, one at a time. Of those that come meanwhile, the newest is next."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from math import inf

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import motions
from tempopt_ros.execution.departures import Departure, Fork, NotYet, Rest
from tempopt_ros.execution.driver import Driver, Phase
from tempopt_ros.execution.performer import Performer
from tempopt_ros.execution.preparation import Order, Preparation, ReadyMove
from tempopt_ros.execution.requests import Job, Worker, as_refusal
from tempopt_ros.execution.scene_watch import SceneWatch
from tempopt_ros.execution.schedules import has_target
from tempopt_ros.execution.tasks import Task
from tempopt_ros.execution.turns import Turns

PLANNING_LEAD = 0.06  # s allowed at first for planning while the arm moves on
SPARE_LEAD = 1.5  # times the planning time of one move to a moving target that is allowed for the next
TIMED_GOALS = 5  # of a stream, from whose planning times but the longest the next is allowed for
LEAD_DECAY = 0.9  # the share of a longer allowance that is kept after a plan that did not need it
PATIENCE = 1.0  # s for which a passing hindrance is waited out, such as a controller that is still being discovered
LONGEST_WAIT = 60.0  # s that an interrupted move waits for its scene
DWELL_LEAD = 0.1  # s before the end of a dwell from which the next message is prepared
LONGEST_RAMP = 0.5  # s that a new goal or a lower speed waits for a smooth change, before the arm brakes for it instead
RETRY = 0.04  # s between attempts to change the speed, which the limits may allow further on
SOONEST_RETRY, LATEST_RETRY = 0.1, 0.5  # s between attempts where the way is blocked; within these, as long as one took
STREAM_PERIOD = 0.025  # s from one plan for a stream of goals to the next, and the most that the worker rests between
UNTOLD_PERIOD = 0.05  # the same without controller_state, where nothing can be sent while a fork is being passed
BLOCKED = Code.COLLISION, Code.GOAL_IN_COLLISION, Code.START_IN_COLLISION, Code.NO_SOLUTION


class Dispatcher:
    """The driver's own job comes back to it for each further message: after a halt, a stop or a change of speed."""

    def __init__(
        self,
        preparation: Preparation,
        driver: Driver,
        scene: SceneWatch,
        performer: Performer,
        worker: Worker,
        steady: Callable[[], float],
    ) -> None:
        self._preparation, self._driver, self._scene, self._performer = preparation, driver, scene, performer
        self._worker, self._steady = worker, steady
        self.paused, self.turns = False, Turns()
        self._job: Job | None = None  # being planned, or waiting to be sent
        self._newest: Job | None = None
        self._ready: ReadyMove | None = None
        self._working = False
        self._lead = self._target_lead = PLANNING_LEAD  # the latter as the last new move to a moving target needed
        self._stream_times: deque[float] = deque(maxlen=TIMED_GOALS)
        self._attempted = self._planned = 0.0  # when the planning began and ended
        self._turn_wait = 0.0  # s for which the plan then waited for its turn
        self._attempted_at = 0.0  # when it began on the scene's clock, which may be simulated
        self._override = 1.0  # the speed override then
        self._retry_at = -inf  # for a job whose way is blocked
        self._deferred = False  # whether the job waits for its time, so that a newer one need not wait for it
        self._hindered_since: float | None = None
        self._too_fast_since: float | None = None
        self.on_sent: Callable[[Job], None] = lambda _: None

    @property
    def busy(self) -> bool:
        return bool(self._job or self._newest)

    @property
    def has_new_move(self) -> bool:
        return any(job and not (job.outcome or self._driver.owns(job)) for job in (self._job, self._newest))

    @property
    def jog(self) -> Job | None:
        """The jog that has the arm, if one has. A move begins only once that has come to rest."""
        job = self._driver.job
        return job if job and job.jogs and self._driver.phase is not Phase.IDLE else None

    @property
    def planning(self) -> bool:
        return self.busy and not self.paused and (self._working or not self._deferred)

    @property
    def is_occupied(self) -> bool:
        """Whether a goal of a stream could not be begun now anyway."""
        return self._working or self._steady() < self._rested

    @property
    def _rested(self) -> float:
        """The time before which no goal of a stream is planned, so that other work gets its share."""
        period = STREAM_PERIOD if all(each.playback.has_state for each in self._driver.channels) else UNTOLD_PERIOD
        return max(self._attempted + period, self._planned + min(self._planned - self._attempted, STREAM_PERIOD))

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
        if self._is_too_fast_for_long() or self.paused:
            self._brake()
        self._serve_all()
        if not (self._ready or self._working):  # a plan that the turn came too late for is made again within it
            self.turns.give_back()
        job = self._job
        is_blocked = job and job.blocked_since is not None
        self.turns.wait_for(job.blocked_by if job and is_blocked else frozenset(), self._steady())

    def _serve_all(self) -> None:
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
        waiting = driver.job if not self.jog and self._needs_message() else None
        superseded = job and driver.owns(job) and (job is not waiting or self._newest)
        imminent = job and self._ready and job.request.start_at is None  # or a stream would never get its first sent
        waits = (self._deferred and not imminent) or self._awaits_rest()
        if job and waits and self._newest and not driver.owns(job):
            job.fail(PlanningError(Code.PREEMPTED, "a newer goal came before this one was sent"))
        if job and not (job.answered.is_set() or superseded):
            return job
        if self._newest and self._newest.answered.is_set():
            self._newest = None
        self._job, self._newest = self._newest or waiting, None
        self._ready = self._hindered_since = None
        self._deferred, self._retry_at = False, -inf
        self.turns.give_back()
        if self._job:
            self._start_timeout(self._job)
        self._lead = self._first_lead(self._job) if self._job else PLANNING_LEAD
        return self._job

    def _awaits_rest(self) -> bool:
        """Whether a plan from rest is held up by the motion before it. A newer goal would be sent no later."""
        plan = self._ready
        return bool(plan and isinstance(plan.departure, Rest) and self.hindered and self._driver.running)

    def _first_lead(self, job: Job) -> float:
        """The arm runs on along an old prediction for all of a stream's lead, so one slow plan must not lengthen it."""
        if job.request.stream:
            usual = min(sorted(self._stream_times)[-2:], default=0.0)  # the second longest, or the only one
            return max(PLANNING_LEAD, SPARE_LEAD * usual)
        return max(self._lead, self._target_lead if self._is_new_target(job) else 0.0)

    def _is_new_target(self, job: Job) -> bool:
        return not (self._driver.owns(job) or job.request.stream) and has_target(job.request)

    def _needs_message(self) -> bool:
        """Whether the driver's own job does."""
        if task := self._driver.waiting_task:
            return not (task.due or task.over)
        if self._driver.phase is not Phase.MOVING or self._driver.playback.standing:
            return False
        return self._excess_rate() != 0 or self._is_outdated() or self._is_past_action()

    def _is_outdated(self) -> bool:
        """Whether the running motion is blocked further on, or follows a stream of goals that has ended."""
        job = self._driver.job
        stream = job and job.request.stream
        return bool(job and (job.outdated or (stream and self._driver.scene_clock() > stream.until)))

    def _is_past_action(self) -> bool:
        """Whether the running leg would stop short for an action on the move that has since succeeded."""
        job, course = self._driver.job, self._driver.current.course
        halt = job and job.task and job.task.next_halt
        return bool(course and course.parting < (halt.time if halt else inf))

    def _excess_rate(self) -> float:
        """By how much the present motion's rate is above the override."""
        driver = self._driver
        course = driver.current.course if driver.phase is Phase.MOVING else None
        override, task = driver.readings.options.speed_override, driver.job and driver.job.task
        return course.rate - task.rate_for(override) if course and task else 0.0

    def _is_too_fast_for_long(self) -> bool:
        now = self._driver.readings.clock()
        if self._excess_rate() <= 0:
            self._too_fast_since = None
        elif self._driver.job and self._driver.job.task and self._driver.job.task.meets_target:
            return True  # at any lower speed it would miss that
        elif self._too_fast_since is None:
            self._too_fast_since = now
        return self._too_fast_since is not None and now - self._too_fast_since > LONGEST_RAMP

    def _brake(self) -> None:
        if self._driver.phase is Phase.MOVING:
            self._driver.interrupt()

    def _dwell_left(self) -> float:
        task = self._driver.waiting_task
        return task.rests_until - self._driver.readings.clock() if task else 0.0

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
        if self.paused or self.jog or self._performer.acting or self._dwell_left() > DWELL_LEAD:
            job.began, self._ready, self._hindered_since = self._steady(), None, None
            job.blocked_since = None
            return False
        if self._deferred and self._driver.readings.options.speed_override < self._override:
            self._ready = None  # it would set off too fast
        if self._ready and self._needs_turn(job) and not self.turns.take():
            self._await_turn(job)
            return False
        self._deferred = self._is_early(job)
        if self._deferred:
            job.began = self._steady()
            if not self._is_worth_checking():
                return False
        plan, scene = self._ready, self._scene
        if not (plan and plan.rechecked) and scene.updating(self._planned if plan else job.began):
            job.time_left(self._steady(), "the scene was being changed")
            return False
        if plan is None:
            return self._begin_planning(job)
        changed = plan.message.checked != scene.state or scene.moved_joints(share=1.0)
        if changed and (self._deferred or not plan.rechecked):
            self._submit(job, partial(self._preparation.check_again, self._order(job, plan.departure), plan))
        elif self._dwell_left() > 0 or self._deferred:
            return False
        else:
            self._hand_over(job, plan)
        return True

    def _hand_over(self, job: Job, plan: ReadyMove) -> None:
        """Send a plan, or else allow more time for the next."""
        waited = max(self._steady() - self._attempted, self._driver.scene_clock() - self._attempted_at)
        sent = self._send(job, plan)
        if job.request.stream and (isinstance(plan.departure, Fork) or not sent):  # else it has waited by choice
            self._stream_times.append(waited)
        if sent:
            self._job, self._lead = None, max(PLANNING_LEAD, LEAD_DECAY * self._lead)
            return
        self._ready = None
        if job.request.start_at is None or self._driver.owns(job):
            self._lead = max(self._lead, 2 * (waited - self._turn_wait))
        if self._newest and not self._driver.owns(job):
            job.fail(PlanningError(Code.PREEMPTED, "a newer goal came before this one could be sent"))

    def _needs_turn(self, job: Job) -> bool:
        """What cannot be put off is sent without. If it conflicts, both arms brake, and then go on in turn."""
        if self._driver.owns(job):
            return self._driver.phase is Phase.WAITING
        return job.request.start_at is None and not job.request.stream

    def _await_turn(self, job: Job) -> None:
        now = self._steady()
        self._turn_wait = now - self._planned
        if self.turns.is_queued:
            job.began = now
        job.time_left(now, "it waited for an answer from its `neighbours`")

    def _is_early(self, job: Job) -> bool:
        """Whether it waits for its start, for its way to clear, or so that a stream leaves time for other work."""
        if self._ready:
            return self._driver.is_early(self._ready.message)
        paced = job.request.stream and not self._driver.owns(job)
        return self._steady() < (self._rested if paced else self._retry_at)

    def _is_worth_checking(self) -> bool:
        """Whether a move that waits for its start has time to be planned again, should a change have blocked it."""
        plan = self._ready
        far = plan and plan.message.due - self._driver.scene_clock() > self._lead
        return bool(plan and far and plan.message.checked != self._scene.state and not self._scene.updating())

    def _departure(self, job: Job) -> Departure:
        driver, start_at = self._driver, job.request.start_at
        if start_at is None or driver.owns(job):
            return driver.departure(self._lead + max(self._dwell_left(), 0.0))
        if (lead := start_at - driver.scene_clock() - driver.readings.options.latency) <= 0:
            cause = f"it would have had to be planned and sent {-lead:.3f} s ago"
            raise PlanningError(Code.TOO_LITTLE_TIME, f"the move cannot begin at start_at: {cause}")
        departure = driver.departure(lead)
        return departure if isinstance(departure, Fork) else departure._replace(when=start_at)

    def _begin_planning(self, job: Job) -> bool:
        order = self._order(job, self._departure(job))
        work = self._work_for_own(order) if self._driver.owns(job) else self._work_for_new(order)
        if work:
            self._attempted, self._attempted_at = self._steady(), self._driver.scene_clock()
            self._override, self._turn_wait = self._driver.readings.options.speed_override, 0.0
            self._submit(job, work)
        return work is not None

    def _order(self, job: Job, departure: Departure) -> Order:
        request = motions.within(job, self._steady())
        return Order(job, request, departure, self._driver.readings.posture(), self._scene.moved_joints())

    def _work_for_new(self, order: Order) -> Callable[[], ReadyMove | None] | None:
        rate = self._takeover_rate(order.departure)
        return None if rate is None else partial(self._preparation.new_task, order, rate)

    def _takeover_rate(self, fork: Departure) -> float | None:
        """Below full speed, a new motion can take over only from one that runs evenly."""
        rate = self._driver.readings.options.speed_override
        if isinstance(fork, Fork) and fork.parent.course:
            rate = max(rate, fork.parent.course.rate)
            if rate < 1 and (ramp := self._ramp_left(fork)) > 0:
                if ramp > LONGEST_RAMP:
                    self._brake()
                return None
        return rate

    def _work_for_own(self, order: Order) -> Callable[[], ReadyMove | None] | None:
        task, departure = order.job.task, order.departure
        assert task
        if self._driver.phase is Phase.WAITING:
            if isinstance(departure, Fork):
                raise NotYet(Code.ARM_MOVING, f"it is not known what {self._driver.channels.name} commands")
            stopped = None if task.at_halt else self._driver.current.course
            return partial(self._preparation.going_on, order, task, stopped, self.turns.must_make_way(self._steady()))
        order.job.began = self._steady()  # the arm moves on meanwhile, so nothing is late
        if self._is_outdated() or self._is_past_action():
            return self._work_in_motion(order, task, departure) if isinstance(departure, Fork) else None
        if isinstance(departure, Fork) and self._ramp_left(departure) <= 0 and self._steady() > self._attempted + RETRY:
            return partial(self._preparation.new_speed, order, task)
        return None

    def _work_in_motion(self, order: Order, task: Task, fork: Fork) -> Callable[[], ReadyMove | None] | None:
        """Where there is none, the arm comes to rest, and goes on from there."""
        course = fork.parent.course
        assert course
        if (time := course.task_time(fork.own_time)) >= course.parting:
            return None
        if not self._is_outdated():
            return partial(self._preparation.past_action, order, task, time)
        if not task.has_no_action_until(time) or (rate := self._takeover_rate(fork)) is None:
            return None
        return partial(self._preparation.anew, order, task, time, rate)

    def _ramp_left(self, fork: Fork) -> float:
        """The seconds for which the command is still speeding up or slowing down along its leg."""
        parent = fork.parent
        steady = parent.origin + parent.course.steady if parent.course and not parent.stops else parent.end
        return steady - fork.now

    def _send(self, job: Job, plan: ReadyMove) -> bool:
        if self._is_new_target(job):  # so that the next is not planned twice, for a start that it cannot keep
            self._target_lead = min(SPARE_LEAD * (self._planned - self._attempted), PATIENCE)
        if replanned := plan.task is not job.task:
            self._performer.check_gripper(plan.task.trajectory)
        sent = self._driver.send(job, plan.task, plan.departure, plan.message, plan.shares, plan.brakes)
        if sent:
            job.request = replace(plan.request, options=job.request.options)
            job.outdated, job.yields, job.blocked_since = False, False, None
            job.origin = plan.departure.state.position if job.origin is None else job.origin
            job.warnings.clear()  # about a stop that it has got away from
        if sent and replanned:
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
        driver = self._driver
        if driver.job is job and driver.running and isinstance(error, PlanningError):
            self._brake()  # to try again from rest
        elif self._may_wait(job, error):
            self._retry_at = self._steady() + min(max(self._planned - self._attempted, SOONEST_RETRY), LATEST_RETRY)
        elif not driver.owns(job):
            job.fail(error)
        elif driver.job is job:
            refusal = as_refusal(error)
            driver.stop(PlanningError(refusal.code, f"the move cannot go on: {refusal}"))

    def _may_wait(self, job: Job, error: BaseException) -> bool:
        """Whether the way may clear. A move that has not begun waits only for something that moves."""
        now, options = self._driver.readings.clock(), self._driver.readings.options
        if not (
            isinstance(error, PlanningError) and error.code in BLOCKED and (job.yields or options.on_blocked != "stop")
        ):
            return False
        movers = self._scene.movers
        passing = movers.intersection(error.involved) or (movers and error.code == Code.NO_SOLUTION)
        job.blocked_since = now if job.blocked_since is None else job.blocked_since
        involved = error.involved or (movers if passing else ())
        job.blocked_by = frozenset(involved).intersection(self.turns.neighbours)
        begun = self._driver.owns(job)
        return bool(begun or (passing and not job.request.stream)) and now - job.blocked_since < options.blocked_timeout
