"""Sends trajectories to a controller, and replaces and brakes them in motion without a step in its command."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.execution.following import SLACK, Follower
from tempopt_ros.execution.readings import Readings, wrapped
from tempopt_ros.execution.requests import Job, Progress, notify
from tempopt_ros.execution.supervision import Motion, Verdict, supervise
from tempopt_ros.planning.planner import Planner
from tempopt_ros.splicing import cut_after, hold, join, remainder, section
from tempopt_ros.trajectory import State, Trajectory

_BRAKE_RETRIES = 2
_BRAKING_TIME = 0.03  # s allowed at first for working out how to brake


class Controller(Protocol):
    name: str

    def listening(self) -> bool: ...

    def send(self, trajectory: Trajectory, stamp: int, report: Callable[[Verdict, str], None]) -> None:
        """Replace the controller's trajectory. A stamp of 0 starts it on arrival. A topic reports DONE at once."""

    def abort(self) -> None:
        """The last resort when no braking trajectory can be sent: have the controller stop in its own way."""


class Departure(NamedTuple):
    """The state that a new trajectory has to start from: at rest, or at a time along a motion."""

    state: State
    motion: Motion | None = None
    time: float = 0.0


class Driver:
    def __init__(self, planner: Planner, readings: Readings, controller: Controller) -> None:
        self.planner, self.readings, self.controller = planner, readings, controller
        self.motion: Motion | None = None
        self._parked: tuple[Array, float] | None = None  # the last command, and how near the arm came to it

    def departure(self, lead: float) -> Departure:
        """Where the controller's command will be in `lead` seconds."""
        self.watch()
        if self.motion is None or self.motion.follower.standing:
            posture = self.motion.follower.posture if self.motion else self._resting_command()
            return Departure(State(posture, np.zeros_like(posture), np.zeros_like(posture)))
        return self._branch(self.motion, lead)

    def send(self, job: Job, trajectory: Trajectory, departure: Departure) -> bool:
        """Send a trajectory that starts at `departure`. False means that the arm has left that behind."""
        present, old = self.departure(self.readings.options.latency), self.motion
        if present.motion:
            if present.motion is not departure.motion or present.time > departure.time:
                return False
            motion, stamp = self._spliced(job, present.motion, departure.time, trajectory)
            self.planner.verify(remainder(motion.follower.trajectory, motion.follower.time), job.request.payload)
            if not self._in_time(present.motion, departure.time):
                return False
        else:
            distance, joint = self.readings.gap(present.state.position, trajectory.positions[0])
            if departure.motion and (distance > 1e-6 or departure.state.velocity.any()):
                return False
            if distance > self.readings.options.rest_noise:
                raise PlanningError(Code.ARM_MOVING, f"{joint} moved by {distance:.3g} while the motion was planned")
            motion, stamp = self._from_rest(job, trajectory), 0
        self._transmit(motion, stamp)
        job.trajectory = trajectory
        if old:
            old.job.fail(old.ending or PlanningError(Code.PREEMPTED, "a newer goal took over"))
        self._give_feedback(motion)
        return True

    def brake(self, reason: PlanningError) -> str:
        """Stop along the path. The job is answered with `reason` once the arm rests. Returns what there is to say."""
        assert self.motion
        self.motion.ending = self.motion.ending or reason
        if not self.motion.follower.starting:  # if it is, `watch` brakes at the first sign of progress
            self._brake(self.motion)
        return str(self.motion.ending)

    def check_remainder(self) -> None:
        """Brake if the rest of the motion is no longer safe."""
        self.watch()
        if motion := self.motion:
            follower = motion.follower
            try:
                self.planner.verify(remainder(follower.trajectory, follower.time), motion.job.request.payload)
            except PlanningError as error:
                self.brake(PlanningError(error.code, f"braked because the scene changed: {error}"))

    def watch(self) -> None:
        """Follow the motion, and answer its job if it has arrived or failed."""
        if (motion := self.motion) is None:
            return
        if (end := supervise(motion, self.readings, self.controller.name)) is None:
            if motion.ending:
                self.brake(motion.ending)
            return
        old = motion.replaced if end.ignored else None
        if old and motion.braking and old.brakes_ignored < _BRAKE_RETRIES:
            self.motion, old.braking, old.brakes_ignored = old, False, old.brakes_ignored + 1
            old.ending = motion.ending
            self.watch()
            return
        try:
            if end.brake:
                self._brake(motion)
            elif end.ignored and motion.braking:
                self.controller.abort()
        finally:
            self.motion = old
            self._parked = None if end.miss is None else (motion.follower.trajectory.positions[-1], end.miss)
            if end.failure:
                motion.job.fail(end.failure)
            else:
                motion.job.succeed("arrived")

    def report_progress(self) -> None:
        if self.motion and not self.motion.ending:
            self._give_feedback(self.motion)

    def _resting_command(self) -> Array:
        """What the controller commands now. Starting from the measured posture instead would put a step in it."""
        options, reading = self.readings.options, self.readings.latest()
        if joint := self.readings.moving_joint():
            raise PlanningError(Code.ARM_MOVING, f"{joint} is moving, and not on a trajectory from this node")
        command = reading.command
        if command is None and self._parked:
            parked, error = self._parked
            command = parked if self.readings.gap(parked, reading.positions)[0] <= error + options.rest_noise else None
        if command is None:
            return reading.positions
        error, joint = self.readings.gap(command, reading.positions)
        if error > options.path_tolerance:
            raise PlanningError(Code.NOT_FOLLOWING, f"{joint} is {error:.3g} from what {self.controller.name} commands")
        return reading.positions + wrapped(command - reading.positions, self.readings.continuous)

    def _brake(self, old: Motion) -> None:
        if old.braking:
            return
        follower = old.follower
        notes: tuple[str, ...] = ()
        if follower.standing:  # braking would first restart a controller that has given up
            self._transmit(self._from_rest(old.job, hold(follower.trajectory.joint_names, follower.posture)), 0)
        else:
            notes = self._send_braking(old)
        assert self.motion
        old.braking = self.motion.braking = True
        self.motion.ending = old.ending and PlanningError(old.ending.code, "; ".join((old.ending.message, *notes)))

    def _send_braking(self, old: Motion) -> tuple[str, ...]:
        trajectory, allowance = old.follower.trajectory, _BRAKING_TIME
        while (time := self._branch(old, self.readings.options.latency + allowance).time) < trajectory.duration:
            try:
                braking = self.planner.stop(trajectory, time, old.job.request.payload)
            except Exception:
                self.controller.abort()
                raise
            if self._in_time(old, time):
                self._transmit(*self._spliced(old.job, old, time, braking))
                return braking.notes
            allowance *= 3
        return ()  # it is about to end anyway

    def _branch(self, motion: Motion, lead: float) -> Departure:
        trajectory = motion.follower.trajectory
        time = cut_after(trajectory, motion.follower.time_at(self.readings.clock()) + lead)
        return Departure(trajectory.at(time), motion, time)

    def _in_time(self, motion: Motion, time: float) -> bool:
        return motion.follower.time_at(self.readings.clock()) + self.readings.options.latency <= time

    def _from_rest(self, job: Job, trajectory: Trajectory) -> Motion:
        last = self.motion.follower.reading if self.motion else self.readings.latest()
        now = self.readings.clock()
        start = last._replace(stamp=last.stamp + round((now - last.arrived) * 1e9), arrived=now)
        follower = Follower(trajectory, self.readings.continuous, self.readings.options.latency, start, advanced=now)
        return Motion(job, follower)

    def _spliced(self, job: Job, old: Motion, time: float, new: Trajectory) -> tuple[Motion, int]:
        """The old motion up to `time` and then the new, with a stamp that makes delay in transit harmless."""
        follower, knots = old.follower, old.follower.trajectory.times
        dropped = float(knots[max(int(np.searchsorted(knots, follower.time - SLACK)) - 1, 0)])
        follower = follower.continued(join(section(follower.trajectory, dropped, time), new), dropped)
        return Motion(job, follower, time - dropped), follower.stamp(self.readings.clock())

    def _transmit(self, motion: Motion, stamp: int) -> None:
        def report(verdict: Verdict, message: str) -> None:
            motion.verdict = verdict, message

        self.controller.send(motion.follower.trajectory, stamp, report)
        if self.motion:
            self.motion.replaced = None
        motion.replaced, self.motion = self.motion, motion

    def _give_feedback(self, motion: Motion) -> None:
        job, follower = motion.job, motion.follower
        if job.feedback and job.trajectory and not job.answered.is_set():
            time = max(follower.time - motion.offset, 0.0)
            notify(job.feedback, Progress(time, job.trajectory.duration, follower.reading.positions))
