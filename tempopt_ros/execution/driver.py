"""The state machine that owns the arm's motion. Nothing else sends to a controller, or answers a job that moves.

    IDLE ──send──▶ MOVING ──────────────────────────▶ SETTLING ──▶ IDLE
                     │ stop, fault or interrupt          ▲   └───▶ WAITING ──send──▶ MOVING
                     └──▶ STOPPING ◀──▶ BRAKING ─────────┘

A task is also WAITING at each of its grips, releases and waits. Any phase with a motion gives way to ABANDONED when the
controller leaves our messages, and to MOVING when a new job is sent. These hold throughout:

- A message begins at the controller's present command, and none is sent while that is in doubt. Only where the joint
  states have frozen or the controller is silent, so that the doubt may never end, is it told to halt wherever it is.
- A motion is either watched for its job (MOVING) or being brought to rest.
- A job is answered only once the command has come to rest or has left its trajectory.

With several controllers these hold for each. When one leaves or falls out of step, the others are stopped.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from math import inf

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import supervision
from tempopt_ros.execution.channel import FROZEN, Channel, Share
from tempopt_ros.execution.channels import Channels
from tempopt_ros.execution.departures import SAME_POSTURE, Departure, Fork, NotYet, Rest
from tempopt_ros.execution.messages import INSTANT, Certainty, Controller, Message, Verdict
from tempopt_ros.execution.playback import Playback
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.requests import Job, Progress, as_refusal, notify
from tempopt_ros.execution.scene_clock import SceneClock, Timing
from tempopt_ros.execution.tasks import Task
from tempopt_ros.planning.stopping import Brakes

SETTLING_TIME = 2.0  # s that the arm has to reach the goal once its command has
EXPLANATION_TIME = 0.3  # s that a controller which has left our trajectory has to halt the arm, and to say why
LONGEST_DOUBT = 0.6  # s after which a controller whose command cannot be told is left to stop in its own way
MAX_DEFECTS = 3  # in one motion, after which it cannot be watched any more
SOON = 0.04  # s from an action within which the arm is watched closely, so that the action is not late
TOGETHER = 0.1  # s that a stop waits for a controller in doubt, so that all stop together and stay on the path
APART = "the controllers did not stop together on the verified path, so contact cannot be ruled out"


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

    def __init__(self, readings: Readings, controllers: Sequence[Controller], scene_clock: SceneClock) -> None:
        self.readings, self.channels, self.scene_clock = readings, Channels(readings, controllers), scene_clock
        self.phase, self.entered = Phase.IDLE, 0.0
        self.job: Job | None = None  # the owner of the motion; the last one while IDLE
        self.brakes: Brakes | None = None
        self._motions: dict[Job, Message] = {}  # the owner's, and those of the jobs that it is taking over from
        self._played: dict[Job, Message] = {}  # for each, the last message that was seen to run along its task
        self._defects = 0
        self._parted = False  # whether the controllers have been seen to go different ways in this motion
        self._waiting_since: float | None = None  # for a controller in doubt, with the others' stop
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
    def playback(self) -> Playback:
        """That of the controller which the motion's progress goes by."""
        return self.channels.hindmost.playback

    @property
    def current(self) -> Message:
        return self.playback.current.whole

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

    @property
    def timing(self) -> Timing | None:
        """Where the running command stands on the scene's clock, if readings show that."""
        playback = self.playback
        taken = playback.playing is playback.current or playback.current.spliced
        if not taken or (playback.certainty is Certainty.DOUBTED and not playback.has_state):
            return None
        return Timing(playback.pace.time, self.scene_clock.time_of_controller(playback.stamp), playback.pace.rate)

    def is_early(self, message: Message) -> bool:
        """Whether a message would get a stamp in the future, to which a controller leads in with a step."""
        stamp = self.scene_clock.stamp_for_controller(message.due)
        return message.scheduled and any(stamp > channel.readings.stamp_now() for channel in self.channels)

    def owns(self, job: Job) -> bool:
        return job in self._motions

    def step(self) -> None:
        """Catch up with the arm, and go through the phases that follow. A defect on the way stops the motion."""
        self.readings.poll()
        if not self.channels:
            with suppress(PlanningError):  # the next move is refused with it
                self.channels.assign()
        self._hear_clock()
        if self.job is None or not (self._motions or any(channel.playback.messages for channel in self.channels)):
            return
        try:
            self.channels.observe()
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
        """Where and when a motion has to begin if it is sent within `lead` seconds."""
        departure = self._departure(lead)
        if isinstance(departure, Rest):
            return departure._replace(when=self.scene_clock() + self.readings.options.latency + lead)
        timing = None if self.playback.pace.paused else self.timing
        return departure._replace(when=timing.when_at(departure.time)) if timing else departure

    def _departure(self, lead: float) -> Departure:
        channels = self.channels
        channels.assign()
        for channel in channels:
            channel.check_thawed(idle=self.phase is Phase.IDLE)
        if self.phase is Phase.IDLE:
            return channels.resting_command()
        if self.phase is Phase.ABANDONED or self._parted:
            left = self._left_channel() or channels.hindmost
            raise NotYet(Code.ARM_MOVING, f"{left.name} has left this node's trajectory")
        if fault := channels.fault():
            raise fault
        return channels.departure(self.readings.options.latency + lead)

    def check_rest(self) -> None:
        """Refuse unless the arm rests, while no motion of ours runs."""
        if self.channels and self.phase in (Phase.IDLE, Phase.ABANDONED):
            self.channels.resting_command()
        elif joint := self.readings.moving_joint():
            raise NotYet(Code.ARM_MOVING, f"{joint} is still settling")

    def send(
        self, job: Job, task: Task, departure: Departure, message: Message, shares: list[Share], brakes: Brakes
    ) -> bool:
        """Send a message that begins at `departure`. False means that the command has left that behind."""
        present, channels = self._departure(0.0), self.channels
        channels.check()
        if isinstance(departure, Fork):
            if not (isinstance(present, Fork) and all(each.sender.is_in_time(departure, message) for each in channels)):
                return False
        elif not self._rests_at(departure, present) or self._is_late(message):
            return False
        for channel in channels if self.phase is not Phase.IDLE else ():
            if self.phase is Phase.STOPPING or not channel.sender.can_take_over(departure):
                raise NotYet(Code.ARM_MOVING, f"it is not known what {channel.name} commands")
        if isinstance(departure, Rest):
            channels.place(message)
            self._stamp(message)
        self.job, self.brakes, self._motions[job] = job, brakes, message
        if task.at_halt or task is not job.task:  # the leg before has no more to say
            self._played.pop(job, None)
        job.task, job.trajectory, task.at_halt = task, task.trajectory, False
        self._defects = 0
        self._enter(Phase.MOVING)
        for channel, share in zip(channels, shares, strict=True):  # last, so that a defect half-way finds an owner
            channel.send(message, share)
        self.give_feedback()
        return True

    def give_feedback(self) -> None:
        job = self.job
        under_way = self.phase in (Phase.MOVING, Phase.WAITING)
        if under_way and job and job.task and job.feedback and not self.readings.staleness():
            notify(job.feedback, Progress(job.task.time, job.task.trajectory.duration, self.readings.posture()))

    def _hear_clock(self) -> None:
        readings = self.channels[0].readings if self.channels else self.readings
        if newest := readings.fresh_controller_state() or (readings.history and readings.history[-1]):
            self.scene_clock.hear_controller(newest.stamp, readings.clock() - newest.arrived, readings.options.latency)

    def _is_late(self, message: Message) -> bool:
        """Whether one that is scheduled might arrive after it is to set off. A stamp of 0 would mean "on arrival"."""
        clock, latency = self.scene_clock, self.readings.options.latency
        missed = clock() + latency > message.due + message.lead_in + INSTANT
        return message.scheduled and (missed or clock.stamp_for_controller(message.due) <= 0)

    def _stamp(self, message: Message) -> None:
        if message.scheduled:
            message.start_stamp = self.scene_clock.stamp_for_controller(message.due)
        elif not message.timed:
            message.due = self.scene_clock()

    def _note_progress(self) -> None:
        """A message runs along the one that it replaces up to its fork, so that job gets on as well."""
        playback = self.playback
        playing = playback.playing and playback.playing.whole
        if playing is None or playback.certainty not in (Certainty.SEEN, Certainty.RECKONED):
            return
        for job, motion in self._motions.items():
            if playing.path is motion:
                self._played[job] = playing
            if (played := self._played.get(job)) and played.course and job.task and not job.task.at_halt:
                time = playback.pace.time if played is playing else min(playback.pace.time, playing.fork)
                if (reached := played.course.task_time(time - played.origin)) > 0:
                    job.task.advance(reached)

    def _follow_phases(self) -> None:
        visited = set()
        while self.job and self.phase not in visited:
            visited.add(self.phase)
            self._enter(self._after_leaving(self.job) or self._steps[self.phase](self.job))

    def _after_leaving(self, job: Job) -> Phase | None:
        """The phase that is due at once because a controller has left, if any is."""
        if self.phase in (Phase.IDLE, Phase.ABANDONED) or not (left := self._left_channel()):
            return None
        for channel in self.channels:
            channel.halt_if_silent()
        if all(channel.done for channel in self.channels):
            return Phase.ABANDONED
        job.end(self._left(job, left))
        self._parted, left.braked = True, False
        return None if self.phase in (Phase.STOPPING, Phase.BRAKING) else Phase.STOPPING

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
                for channel in self.channels:
                    channel.controller.abort()
                    channel.playback.forget()
                self._finish(job)

    def _enter(self, phase: Phase) -> None:
        if phase is Phase.STOPPING and self.phase not in (Phase.STOPPING, Phase.BRAKING):
            for channel in self.channels:
                channel.begin_stop()
        if phase is not self.phase:
            self.phase, self.entered, self._waiting_since = phase, self.readings.clock(), None

    def _idle(self, _: Job) -> Phase:
        """A message that was given up for lost can still turn up, and a stop that could not be seen can be missing."""
        playbacks = [channel.playback for channel in self.channels if channel.playback.messages]
        if any(playback.certainty is Certainty.SEEN and not playback.ended for playback in playbacks):
            return Phase.STOPPING
        for playback in playbacks:
            playback.release()
        return Phase.IDLE

    def _moving(self, job: Job) -> Phase:
        channels, motion = self.channels, self._motions[job]
        if any(channel.current is not motion for channel in channels):
            return self._fall_back(job)
        playbacks = [channel.playback for channel in channels]
        if all(each.playing is each.current and each.pace.time > motion.fork for each in playbacks):
            self._answer_replaced(job)
        self._measure_tracking(job)
        skew = channels.skew()
        self._parted |= bool(skew)
        if fault := channels.fault() or skew:
            job.end(fault)
        elif all(playback.ended for playback in playbacks):
            return Phase.SETTLING
        for channel in channels:
            if not channel.playback.ended and (
                stall := supervision.stall(channel.playback, channel.readings, channel.name)
            ):
                job.end(stall)
        return Phase.STOPPING if job.ending else Phase.MOVING

    def _stopping(self, job: Job) -> Phase:
        live = self.channels.live
        for channel in live:
            if channel.braked:
                channel.watch_brake()
        due = [channel for channel in live if not (channel.braked or channel.done)]
        known = [channel for channel in due if not channel.playback.frozen and channel.playback.replaceable]
        for channel in due:
            if channel.playback.frozen:
                job.end(PlanningError(Code.STALE_STATE, FROZEN))
                channel.halt_unseen()
            elif channel not in known and self.readings.clock() - self.entered > LONGEST_DOUBT:
                channel.controller.abort()
        if all(channel.done for channel in live):
            return self._finish(job) if any(channel.given_up for channel in live) else Phase.SETTLING
        if known and (known == due or not self._waits_for_the_rest(job)):
            self._brake(job, known)
        return Phase.BRAKING if all(channel.braked or channel.done for channel in live) else Phase.STOPPING

    def _waits_for_the_rest(self, job: Job) -> bool:
        """Whether a stop is held back for a controller in doubt. That is only while nothing shows a fault."""
        now = self.readings.clock()
        self._waiting_since = now if self._waiting_since is None else self._waiting_since
        faulty = job.ending and job.ending.code in (Code.CONTROLLER_FAILED, Code.NOT_FOLLOWING, Code.STALE_STATE)
        return not (faulty or any(each.braked for each in self.channels)) and now - self._waiting_since < TOGETHER

    def _brake(self, job: Job, channels: list[Channel]) -> None:
        assert self.brakes
        standing = [channel for channel in channels if channel.playback.standing]
        job.warnings += self.channels.brake([channel for channel in channels if channel not in standing], self.brakes)
        for channel in standing:
            playback = channel.playback
            if playback.pace.paused or playback.playing is not playback.current:  # it could still be set going
                channel.hold()
        for channel in channels:
            channel.note_braked()

    def _braking(self, _: Job) -> Phase:
        running = [channel for channel in self.channels.live if not (channel.playback.ended or channel.given_up)]
        if not running:
            return Phase.SETTLING
        for channel in running:
            if channel.braked:
                channel.watch_brake()
        return Phase.BRAKING if all(channel.braked for channel in running) else Phase.STOPPING

    def _settling(self, job: Job) -> Phase:
        channels, readings = self.channels, self.readings
        playbacks = [channel.playback for channel in channels]
        if not all(playback.ended for playback in playbacks):
            return Phase.STOPPING
        if any(playback.current.path is not self._motions.get(job) for playback in playbacks):
            job.end(self._not_taken(job))
        if fault := channels.fault():
            job.end(fault)
        braked = any(playback.current.stops for playback in playbacks) or self._stops_short(job)
        stopped, task = job.ending or braked, job.task
        if not stopped and task and all(supervision.is_on_the_spot(task, c.playback, c.readings) for c in channels):
            return self._arrive(job)
        shortfalls = (supervision.shortfall(each.playback, each.readings, each.name) for each in channels)
        problem = None if stopped else next(filter(None, shortfalls), None)
        unsettled = any(playback.certainty is Certainty.DOUBTED for playback in playbacks) or readings.moving_joint()
        if (problem or (unsettled and not readings.staleness())) and readings.clock() - self.entered < SETTLING_TIME:
            return Phase.SETTLING
        if problem:
            job.end(problem)
        if job.ending and any(playback.frozen for playback in playbacks):  # nothing shows that the controller is done
            return Phase.STOPPING
        if job.ending:
            return self._finish(job)
        return Phase.WAITING if braked else self._arrive(job)

    def _stops_short(self, job: Job) -> bool:
        """Whether the message ends elsewhere than the job is to, since another was to take over from it."""
        course = self.current.course
        return bool((course and course.parting < inf) or (job.task and job.task.provisional))

    def _arrive(self, job: Job) -> Phase:
        assert job.task
        job.task.arrive()
        return self._finish(job) if job.task.over else Phase.WAITING

    def _waiting(self, job: Job) -> Phase:
        if not all(channel.playback.ended for channel in self.channels):
            return Phase.STOPPING
        self._answer_replaced(job)
        if fault := self.channels.fault():
            job.end(fault)
        assert job.task
        over = job.task.over and self.readings.clock() >= job.task.rests_until
        return self._finish(job) if job.ending or over else Phase.WAITING

    def _abandoned(self, job: Job) -> Phase:
        channels, left = self.channels, self._left_channel()
        if not (left and all(channel.done for channel in channels)):  # a message that was on its way has arrived
            job.end(self._left(job, left or channels.hindmost))
            return Phase.STOPPING
        share = self._share(job, left)
        explained = job.ending or not share or share.verdict not in (Verdict.AWAITED, Verdict.ACCEPTED)
        may_move = self.readings.moving_joint() or left.playback.has_left_unseen
        if self.readings.clock() - self.entered < EXPLANATION_TIME and (may_move or not explained):
            return Phase.ABANDONED
        reason = self._left(job, left)
        job.end(reason)
        if self._parted and job.ending and job.ending.message != reason.message:  # it was stopped before that was known
            job.warnings.append(reason.message)
        for playback in (channel.playback for channel in channels):
            if playback.messages and playback.current.verdict is Verdict.FAILED:
                playback.forget()
        return self._finish(job)

    def _left_channel(self) -> Channel | None:
        return next((channel for channel in self.channels if channel.has_left), None)

    def _fall_back(self, job: Job) -> Phase:
        """The job's message was not taken. The motion before it goes on if all play that, and it has its owner."""
        refusal, playing = self._not_taken(job), {channel.current for channel in self.channels}
        owner = next((other for other, motion in self._motions.items() if {motion} == playing), None)
        if owner is None or owner.ending:
            job.end(refusal)
            self._parted = len(playing) > 1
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
        channels = self.channels
        if job.task and job.task.acting:  # the answer waits until the scene is true
            return self.phase
        for channel in channels:
            channel.park()
        if job.ending and len(channels) > 1 and not channels.is_on_one_path(self._motions.values()):
            job.warnings.append(APART)
        self._parted = False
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
        for channel in self.channels:
            playback, readings = channel.playback, channel.readings
            if readings.staleness():
                continue
            if state := readings.fresh_controller_state():
                error = readings.gap(state.measured, state.reference)[0]
            elif playback.certainty is Certainty.SEEN and playback.playing:
                error = readings.gap(readings.posture(), playback.playing.at(playback.pace.time).position)[0]
            else:
                error = playback.stray()[0]
            job.tracking_error = max(job.tracking_error, error)

    def _share(self, job: Job, channel: Channel) -> Message | None:
        """What a controller has been sent of the job's motion."""
        return self._motions[job].shares.get(channel) if job in self._motions else None

    def _not_taken(self, job: Job) -> PlanningError:
        channel = next(each for each in self.channels if each.current.path is not self._motions.get(job))
        late = f"{channel.name} did not take the trajectory; if it came too late, raise `latency`"
        share = self._share(job, channel)
        return PlanningError(Code.CONTROLLER_FAILED, (share and share.reason) or late)

    def _left(self, job: Job, channel: Channel) -> PlanningError:
        if (share := self._share(job, channel)) and share.verdict is Verdict.FAILED:
            return PlanningError(Code.CONTROLLER_FAILED, share.reason)
        cause = "it has aborted, been deactivated or restarted, or obeys someone else"
        return PlanningError(Code.CONTROLLER_FAILED, f"{channel.name} has left the trajectory: {cause}")

    def _rests_at(self, departure: Rest, present: Departure) -> bool:
        if isinstance(present, Fork):
            posture, tolerance = present.parent.trajectory.positions[-1], 0.0
        else:
            posture, tolerance = present.posture, present.tolerance
        distance, joint = self.readings.gap(posture, departure.posture)
        if self.phase is Phase.IDLE and departure.tolerance and distance > departure.tolerance:
            raise PlanningError(Code.ARM_MOVING, f"{joint} moved by {distance:.3g} while the motion was planned")
        return distance <= tolerance + SAME_POSTURE
