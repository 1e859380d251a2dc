"""The state machine that owns the arm's motion. Nothing else sends to the controller, or answers a job that moves.

    IDLE ──send──▶ MOVING ──────────────────────────▶ SETTLING ──▶ IDLE
                     │ stop, fault or interrupt          ▲   └───▶ WAITING ──send──▶ MOVING
                     └──▶ STOPPING ◀──▶ BRAKING ─────────┘

A task is also WAITING at each of its grips, releases and waits. Any phase with a motion gives way to ABANDONED when the
controller leaves our messages, and to MOVING when a new job is sent. These hold throughout:

- A message begins at the controller's present command, and none is sent while that is in doubt. Only where the joint
  states have frozen, so that the doubt may never end, is the controller told to halt wherever it is.
- A motion is either watched for its job (MOVING) or being brought to rest.
- A job is answered only once the command has come to rest or has left its trajectory.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import supervision
from tempopt_ros.execution.departures import SAME_POSTURE, Departure, Fork, NotYet, Parking, Rest, resting_command
from tempopt_ros.execution.messages import Certainty, Controller, Message, Verdict
from tempopt_ros.execution.playback import Playback
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.requests import Job, Progress, as_refusal, notify
from tempopt_ros.execution.sender import BRAKING_TIME, Sender
from tempopt_ros.execution.tasks import Task
from tempopt_ros.planning.stopping import Brakes

SETTLING_TIME = 2.0  # s that the arm has to reach the goal once its command has
EXPLANATION_TIME = 0.3  # s that a controller which has left our trajectory has to halt the arm, and to say why
LONGEST_DOUBT = 0.6  # s after which a controller whose command cannot be told is left to stop in its own way
MAX_DEFECTS = 3  # in one motion, after which it cannot be watched any more
MISJUDGED = 3  # times the usual lead from which a stop that was sent without readings is sent again, sooner
SOON = 0.04  # s from an action within which the arm is watched closely, so that the action is not late
MAX_REJECTIONS = 3  # of a stop, after which the controller is left to stop in its own way
HALTING_TIME = 0.3  # s after which a halt that cannot be seen is sent once more, in case it was lost
FROZEN = "the joint states froze while the arm was to move, and have not changed since"


class Phase(Enum):
    IDLE = auto()
    MOVING = auto()
    STOPPING = auto()  # the arm has to brake, as soon as the command is known
    BRAKING = auto()  # the controller has been sent a stop
    SETTLING = auto()  # the command rests, and the arm is coming to it
    WAITING = auto()  # the arm rests on its path, and its job is to go on
    ABANDONED = auto()  # the controller holds still by itself, or obeys someone else


class Driver:
    """It is not thread-safe, and never waits for a scene or a plan."""

    def __init__(self, readings: Readings, controller: Controller) -> None:
        self.readings, self.controller, self.playback = readings, controller, Playback(readings)
        self.sender = Sender(readings, controller, self.playback)
        self.phase, self.entered = Phase.IDLE, 0.0
        self.job: Job | None = None  # the owner of the motion; the last one while IDLE
        self.brakes: Brakes | None = None
        self._motions: dict[Job, Message] = {}  # the owner's, and those of the jobs that it is taking over from
        self._played: dict[Job, Message] = {}  # for each, the last message that was seen to run along its task
        self._parking: Parking | None = None
        self._defects = 0
        self._halted: float | None = None  # when the controller was told to halt, in this phase
        self._steps: dict[Phase, Callable[[Job], Phase]] = {
            Phase.IDLE: self._idle,
            Phase.MOVING: self._moving,
            Phase.STOPPING: self._stopping,
            Phase.BRAKING: self._braking,
            Phase.SETTLING: self._settling,
            Phase.WAITING: self._waiting,
            Phase.ABANDONED: self._abandoned,
        }

    @property
    def running(self) -> bool:
        """Whether the command may be changing on our account."""
        return self.phase in (Phase.MOVING, Phase.STOPPING, Phase.BRAKING)

    @property
    def waiting_task(self) -> Task | None:
        return self.job.task if self.job and self.phase is Phase.WAITING else None

    @property
    def near_action(self) -> bool:
        """Whether the owner's next action, or the end of a task that has any, is at hand or being timed."""
        task = self.job.task if self.job and self.phase is not Phase.IDLE else None
        if not (task and task.trajectory.actions):
            return False
        if self.phase is Phase.WAITING:
            return task.at_halt and not task.due
        return (task.next_action.time if task.next_action else task.trajectory.duration) - task.time < SOON

    def owns(self, job: Job) -> bool:
        return job in self._motions

    def step(self) -> None:
        """Catch up with the arm, and go through the phases that follow. A defect on the way stops the motion."""
        self.readings.poll()
        if self.job is None or not (self.playback.messages or self._motions):
            return
        try:
            self.playback.observe()
            self._note_progress()
            self._follow_phases()
        except Exception as error:
            self._survive(self.job, error)

    def stop(self, reason: PlanningError) -> None:
        """Brake along the path. The job is answered with the reason once the arm rests."""
        if self.job and self.phase is not Phase.IDLE:
            self.job.end(reason)
            self.interrupt()

    def interrupt(self) -> None:
        """Brake along the path, and unless the job is ended, wait there to go on."""
        if self.phase is Phase.MOVING:
            self._enter(Phase.STOPPING)
        self.step()

    def departure(self, lead: float) -> Departure:
        """Where a motion has to begin if it is sent within `lead` seconds."""
        playback = self.playback
        if playback.frozen:
            if self.phase is Phase.IDLE and self.readings.clock() - self.sender.halted > HALTING_TIME:
                self.sender.send_halt()  # the controller may have been inactive when it was last told
            raise NotYet(Code.STALE_STATE, FROZEN)
        if self.phase is Phase.IDLE:
            return resting_command(self.readings, self._parking, self.controller.name)
        if self.phase is Phase.ABANDONED:
            raise NotYet(Code.ARM_MOVING, f"{self.controller.name} has left this node's trajectory")
        if fault := supervision.fault(playback, self.readings, self.controller.name):
            raise fault
        if playback.standing and playback.certainty is Certainty.SEEN:
            return Rest(*playback.standing_command())
        fork = Fork.ahead(playback, self.readings.options.latency + lead)
        return fork if fork.time < fork.parent.end else Rest(fork.parent.trajectory.positions[-1])

    def check_rest(self) -> None:
        """Refuse unless the arm rests, while no motion of ours runs."""
        if self.phase in (Phase.IDLE, Phase.ABANDONED):
            resting_command(self.readings, self._parking, self.controller.name)
        elif joint := self.readings.moving_joint():
            raise NotYet(Code.ARM_MOVING, f"{joint} is still settling")

    def send(self, job: Job, task: Task, departure: Departure, message: Message, encoded: Any, brakes: Brakes) -> bool:
        """Send a message that begins at `departure`. False means that the command has left that behind."""
        present, playback = self.departure(0.0), self.playback
        self.sender.check_controller()
        if isinstance(departure, Fork):
            if not (isinstance(present, Fork) and self.sender.is_in_time(departure, message)):
                return False
        elif not self._rests_at(departure, present):
            return False
        if self.phase is Phase.STOPPING or (self.phase is not Phase.IDLE and not self.sender.can_take_over(departure)):
            raise NotYet(Code.ARM_MOVING, f"it is not known what {self.controller.name} commands")
        if isinstance(departure, Rest):
            message.origin = message.fork = playback.resting_time()
        self.sender.send(message, encoded)
        self.job, self.brakes, self._motions[job] = job, brakes, message
        if task.at_halt:  # the leg before has no more to say
            self._played.pop(job, None)
        job.task, job.trajectory, task.at_halt = task, task.trajectory, False
        self._parking = None
        self.sender.rejected_stops = self._defects = 0
        self._enter(Phase.MOVING)
        self.give_feedback()
        return True

    def give_feedback(self) -> None:
        job = self.job
        under_way = self.phase in (Phase.MOVING, Phase.WAITING)
        if under_way and job and job.task and job.feedback and not self.readings.staleness():
            notify(job.feedback, Progress(job.task.time, job.task.trajectory.duration, self.readings.posture()))

    def _note_progress(self) -> None:
        """A message runs along the one that it replaces up to its fork, so that job gets on as well."""
        playback, playing = self.playback, self.playback.playing
        if playing is None or playback.certainty not in (Certainty.SEEN, Certainty.RECKONED):
            return
        for job, motion in self._motions.items():
            if playing.path is motion:
                self._played[job] = playing
            if (played := self._played.get(job)) and played.course and job.task and not job.task.at_halt:
                time = playback.pace.time if played is playing else min(playback.pace.time, playing.fork)
                if (reached := played.course.start + played.course.at(time - played.origin)) > 0:
                    job.task.advance(reached)

    def _follow_phases(self) -> None:
        visited = set()
        while self.job and self.phase not in visited:
            visited.add(self.phase)
            if self.phase not in (Phase.IDLE, Phase.ABANDONED) and self._controller_has_left():
                self._enter(Phase.ABANDONED)
            else:
                self._enter(self._steps[self.phase](self.job))

    def _survive(self, job: Job, defect: Exception) -> None:
        """Brake by what was last known. If even that keeps failing, only the controller can stop the arm."""
        job.end(as_refusal(defect))
        self._defects += 1
        if self.phase is Phase.MOVING:
            self._enter(Phase.STOPPING)
        try:
            self._follow_phases()
        except Exception:
            if self._defects > MAX_DEFECTS:
                self.controller.abort()
                self.playback.forget()
                self._finish(job)

    def _enter(self, phase: Phase) -> None:
        if phase is not self.phase:
            self.phase, self.entered = phase, self.readings.clock()
            self._halted = None

    def _idle(self, _: Job) -> Phase:
        """A message that was given up for lost can still turn up, and a stop that could not be seen can be missing."""
        playback = self.playback
        if playback.certainty is Certainty.SEEN and not playback.ended:
            return Phase.STOPPING
        if playback.messages:
            playback.release()
        return Phase.IDLE

    def _moving(self, job: Job) -> Phase:
        playback, name = self.playback, self.controller.name
        if playback.current is not self._motions[job]:
            return self._fall_back(job)
        if playback.playing is playback.current and playback.pace.time > playback.current.fork:
            self._answer_replaced(job)
        self._measure_tracking(job)
        if fault := supervision.fault(playback, self.readings, name):
            job.end(fault)
        elif playback.ended:
            return Phase.SETTLING
        elif stall := supervision.stall(playback, self.readings, name):
            job.end(stall)
        return Phase.STOPPING if job.ending else Phase.MOVING

    def _stopping(self, job: Job) -> Phase:
        playback = self.playback
        if playback.frozen:
            return self._stopping_blind(job)
        if playback.ended:
            return Phase.SETTLING
        if not playback.replaceable:
            if self.readings.clock() - self.entered > LONGEST_DOUBT:
                self.controller.abort()
            return Phase.STOPPING
        if not playback.standing:
            assert self.brakes
            job.warnings += self.sender.send_braking(self.brakes)
        elif playback.pace.paused or playback.playing is not playback.current:  # it could still be set going
            self.sender.send_hold()
        return Phase.BRAKING

    def _stopping_blind(self, job: Job) -> Phase:
        """The arm may stand or run on. Braking would make the one jump ahead, and a hold the other back."""
        job.end(PlanningError(Code.STALE_STATE, FROZEN))
        if self._halted is None:
            self._halted = self.readings.clock()
            self._halt()
        elif self.readings.clock() - self._halted > HALTING_TIME:
            self._halt()
            return self._finish(job)
        return Phase.STOPPING

    def _halt(self) -> None:
        """Have the controller stop dead at the posture that it measures itself."""
        if self.playback.current.verdict is not None:  # on the action
            self.controller.abort()
        else:
            self.sender.send_halt()

    def _braking(self, _: Job) -> Phase:
        playback = self.playback
        current, lead = playback.current, self.readings.options.latency + BRAKING_TIME
        if playback.ended:
            return Phase.SETTLING
        if self.sender.rejected_stops >= MAX_REJECTIONS:
            self.controller.abort()
            return Phase.BRAKING
        dropped = current.stops is None and current.end > playback.time + lead
        paused = playback.standing and not current.holds and playback.certainty is Certainty.SEEN
        misjudged = current.stops is not None and current.fork > playback.time + MISJUDGED * lead
        if dropped or paused or misjudged:
            return Phase.STOPPING
        return Phase.BRAKING

    def _settling(self, job: Job) -> Phase:
        playback, readings = self.playback, self.readings
        if not playback.ended:
            return Phase.STOPPING
        if playback.current.path is not self._motions.get(job):
            job.end(self._not_taken(job))
        if fault := supervision.fault(playback, readings, self.controller.name):
            job.end(fault)
        stopped = job.ending or playback.current.stops
        if not stopped and job.task and supervision.is_on_the_spot(job.task, playback, readings):
            return self._arrive(job)
        problem = None if stopped else supervision.shortfall(playback, readings, self.controller.name)
        unsettled = playback.certainty is Certainty.DOUBTED or readings.moving_joint()
        if (problem or (unsettled and not readings.staleness())) and readings.clock() - self.entered < SETTLING_TIME:
            return Phase.SETTLING
        if problem:
            job.end(problem)
        if playback.frozen and job.ending:  # nothing has shown that the controller is done
            return Phase.STOPPING
        if job.ending:
            return self._finish(job)
        return Phase.WAITING if playback.current.stops else self._arrive(job)

    def _arrive(self, job: Job) -> Phase:
        assert job.task
        job.task.arrive()
        return self._finish(job) if job.task.over else Phase.WAITING

    def _waiting(self, job: Job) -> Phase:
        if not self.playback.ended:
            return Phase.STOPPING
        self._answer_replaced(job)
        if fault := supervision.fault(self.playback, self.readings, self.controller.name):
            job.end(fault)
        assert job.task
        over = job.task.over and self.readings.clock() >= job.task.rests_until
        return self._finish(job) if job.ending or over else Phase.WAITING

    def _abandoned(self, job: Job) -> Phase:
        if not self._controller_has_left():  # a message that was on its way has arrived
            job.end(self._left(job))
            return Phase.STOPPING
        verdict = self._motions[job].verdict if job in self._motions else None
        explained = job.ending or verdict not in (Verdict.AWAITED, Verdict.ACCEPTED)
        if self.readings.clock() - self.entered < EXPLANATION_TIME and (self.readings.moving_joint() or not explained):
            return Phase.ABANDONED
        job.end(self._left(job))
        if self.playback.messages and self.playback.current.verdict is Verdict.FAILED:
            self.playback.forget()
        return self._finish(job)

    def _controller_has_left(self) -> bool:
        playback = self.playback
        return playback.certainty is Certainty.FOREIGN or playback.current.verdict is Verdict.FAILED

    def _fall_back(self, job: Job) -> Phase:
        """The job's message was not taken. The motion before it goes on if that still has its owner."""
        refusal, current = self._not_taken(job), self.playback.current
        owner = next((other for other, motion in self._motions.items() if motion is current), None)
        if owner is None or owner.ending:
            job.end(refusal)
            return Phase.STOPPING
        self._disown(job)
        job.fail(refusal)
        self.job = owner
        return Phase.MOVING

    def _answer_replaced(self, owner: Job) -> None:
        for job in [job for job in self._motions if job is not owner]:
            self._disown(job)
            job.fail(job.ending or PlanningError(Code.PREEMPTED, "a newer goal took over"))

    def _disown(self, job: Job) -> None:
        del self._motions[job]
        self._played.pop(job, None)

    def _finish(self, job: Job) -> Phase:
        playback, readings = self.playback, self.readings
        if job.task and job.task.acting:  # the answer waits until the scene is true
            return self.phase
        if playback.certainty is Certainty.SEEN and playback.ended and not readings.staleness():
            command, tolerance = playback.standing_command()
            self._parking = None if tolerance else Parking(command, readings.gap(command, readings.posture())[0])
        self._enter(Phase.IDLE)
        self._answer_replaced(job)
        self._motions.clear()
        self._played.clear()
        if job.ending:
            job.fail(job.ending)
        else:
            job.succeed("arrived")
        return Phase.IDLE

    def _measure_tracking(self, job: Job) -> None:
        playback, readings = self.playback, self.readings
        if not readings.staleness():
            if state := readings.fresh_controller_state():
                error = readings.gap(state.measured, state.reference)[0]
            elif playback.certainty is Certainty.SEEN and playback.playing:
                error = readings.gap(readings.posture(), playback.playing.at(playback.pace.time).position)[0]
            else:
                error = playback.stray()[0]
            job.tracking_error = max(job.tracking_error, error)

    def _not_taken(self, job: Job) -> PlanningError:
        late = f"{self.controller.name} did not take the trajectory; if it came too late, raise `latency`"
        return PlanningError(Code.CONTROLLER_FAILED, (job in self._motions and self._motions[job].reason) or late)

    def _left(self, job: Job) -> PlanningError:
        if job in self._motions and self._motions[job].verdict is Verdict.FAILED:
            return PlanningError(Code.CONTROLLER_FAILED, self._motions[job].reason)
        cause = "it has aborted, been deactivated or restarted, or obeys someone else"
        return PlanningError(Code.CONTROLLER_FAILED, f"{self.controller.name} has left the trajectory: {cause}")

    def _rests_at(self, departure: Rest, present: Departure) -> bool:
        if isinstance(present, Fork):
            posture, tolerance = present.parent.trajectory.positions[-1], 0.0
        else:
            posture, tolerance = present
        distance, joint = self.readings.gap(posture, departure.posture)
        if self.phase is Phase.IDLE and departure.tolerance and distance > departure.tolerance:
            raise PlanningError(Code.ARM_MOVING, f"{joint} moved by {distance:.3g} while the motion was planned")
        return distance <= tolerance + SAME_POSTURE
