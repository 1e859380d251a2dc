"""Sends trajectories to a controller, replaces and brakes them in motion, and watches the arm until it rests."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.execution.following import SLACK, Follower
from tempopt_ros.execution.readings import Reading, Readings, wrapped
from tempopt_ros.execution.requests import Job, Progress, notify
from tempopt_ros.execution.splicing import cut_after, hold, join, remainder, section
from tempopt_ros.planning.planner import Planner
from tempopt_ros.trajectory import State, Trajectory

SETTLING = 2.0  # s that the arm has to reach the goal once its command has
_BRAKING_TIME = 0.02  # s allowed at first for working out how to brake


class Verdict(Enum):
    DONE = auto()
    REJECTED = auto()  # the controller carries on with what it had
    FAILED = auto()  # the controller holds still, or obeys someone else


class Controller(Protocol):
    name: str

    def listening(self) -> bool: ...

    def send(self, trajectory: Trajectory, stamp: int, report: Callable[[Verdict, str], None]) -> None:
        """Replace the controller's trajectory. A stamp of 0 starts it on arrival. A topic reports DONE at once."""

    def abort(self) -> None:
        """The last resort when no braking trajectory can be sent: have the controller stop in its own way."""


@dataclass(eq=False)
class Motion:
    """A trajectory that the controller has been sent."""

    job: Job
    follower: Follower
    offset: float = 0.0  # the time at which the job's own trajectory begins
    ending: PlanningError | None = None  # why it is braking
    replaced: "Motion | None" = None
    verdict: tuple[Verdict, str] | None = None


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
        old = self.motion
        if old is None or old.ending:
            return str(old.ending if old else "")
        follower = old.follower
        notes: tuple[str, ...] = ()
        if follower.standing:  # braking would first restart a controller that has given up
            self._transmit(self._from_rest(old.job, hold(follower.trajectory.joint_names, follower.posture)), 0)
        else:
            notes = self._send_braking(old)
        assert self.motion
        self.motion.ending = PlanningError(reason.code, "; ".join((reason.message, *notes)))
        return self.motion.ending.message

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
        """Bring the motion up to date with the newest reading, and end it if it has arrived or failed."""
        if (motion := self.motion) is None:
            return
        if motion.verdict and motion.verdict[0] is not Verdict.DONE:
            self._end(motion, PlanningError(Code.CONTROLLER_FAILED, motion.verdict[1]))
            if motion.verdict[0] is Verdict.REJECTED:
                self.motion = motion.replaced
                if motion.ending:
                    self.controller.abort()
            return
        try:
            self._follow(motion, self.readings.latest())
        except PlanningError as failure:
            try:
                self.brake(failure)
            finally:
                self._end(motion, failure)

    def report_progress(self) -> None:
        if self.motion and not self.motion.ending:
            self._give_feedback(self.motion)

    def _follow(self, motion: Motion, reading: Reading) -> None:
        """Raises where the arm should brake, and ends the motion itself where a command would do harm."""
        options, follower, name = self.readings.options, motion.follower, self.controller.name
        if reading.command is None and follower.reading.command is not None:
            raise PlanningError(Code.CONTROLLER_FAILED, f"{name} has stopped publishing its state")
        follower.observe(reading, options.rest_noise)
        reading, posture = follower.reading, follower.posture
        error, joint = self.readings.gap(reading.positions, posture)
        motion.job.tracking_error = max(motion.job.tracking_error, error)
        if reading.command is not None and self.readings.gap(reading.command, posture)[0] > options.rest_noise:
            self._end(motion, PlanningError(Code.CONTROLLER_FAILED, f"{name} has left the trajectory for another"))
        elif error > options.path_tolerance:
            limit = f"path_tolerance is {options.path_tolerance:g}"
            failure = PlanningError(Code.NOT_FOLLOWING, f"{joint} is {error:.3g} off the motion, and {limit}")
            if reading.command is not None or error < 2 * options.path_tolerance:
                raise failure
            self._end(motion, failure)  # the arm is somewhere else, and braking would pull it back
        elif self._command_has_ended(follower):
            self._settle(motion, reading)
        elif follower.standing and follower.idle > options.pause_timeout + 10 * _resting_time(follower.trajectory):
            where = f"{max(follower.time - motion.offset, 0):.2f} s into the motion"
            cause = f"is {name} active, and are its joints {', '.join(follower.trajectory.joint_names)}?"
            raise PlanningError(Code.NOT_FOLLOWING, f"no progress for {follower.idle:.1f} s, {where}: {cause}")

    def _command_has_ended(self, follower: Follower) -> bool:
        trajectory = follower.trajectory
        if follower.time >= trajectory.duration - 1e-3:
            return True
        if follower.reading.command is None and follower.standing and follower.elapsed >= trajectory.duration:
            # An arm that settles short of its command never shows the last of the progress.
            ahead = remainder(trajectory, follower.time).control_points - trajectory.positions[-1]
            return bool(np.abs(ahead).max() <= self.readings.options.goal_tolerance)
        return False

    def _settle(self, motion: Motion, reading: Reading) -> None:
        goal, tolerance = motion.follower.trajectory.positions[-1], self.readings.options.goal_tolerance
        error, joint = self.readings.gap(reading.positions, goal)
        failure = None
        if error > tolerance:
            limit = f"goal_tolerance is {tolerance:g}"
            failure = PlanningError(Code.NOT_FOLLOWING, f"{joint} ended {error:.3g} from its goal, and {limit}")
        elif moving := self.readings.moving_joint():
            failure = PlanningError(Code.NOT_FOLLOWING, f"{moving} does not come to rest; see rest_speed, rest_noise")
        elif motion.verdict is None:
            failure = PlanningError(Code.CONTROLLER_FAILED, f"{self.controller.name} gave no result")
        if failure is None or motion.follower.idle > SETTLING:
            self._end(motion, failure or motion.ending)
            self._parked = goal, error

    def _end(self, motion: Motion, failure: PlanningError | None) -> None:
        self.motion = self._parked = None
        if failure:
            motion.job.fail(failure)
        else:
            motion.job.succeed("arrived")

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
        return Motion(job, Follower(trajectory, self.readings.continuous, start, advanced=now))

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


def _resting_time(trajectory: Trajectory) -> float:
    """Joint states show no progress in a dwell, however slowly the controller passes through it."""
    return float(np.diff(trajectory.times) @ (np.ptp(trajectory.control_points, axis=1).max(axis=1) < 1e-9))
