"""Makes the message for one leg of a task, at the speed that is asked for. This runs on a worker."""

from dataclasses import replace

import numpy as np

from tempopt_ros.braking.brake import Retimed
from tempopt_ros.braking.ramps import ramp_end
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import motions
from tempopt_ros.execution.courses import Course
from tempopt_ros.execution.departures import Departure, Fork, Rest
from tempopt_ros.execution.messages import Message
from tempopt_ros.execution.requests import Request
from tempopt_ros.model.splicing import hold, join, section
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner

SEARCH_MARGIN = 0.1  # s round the end of a stop in which the arm's place on its leg is looked for
ON_THE_PATH = 1e-6  # rad by which the quintics of a ramp may leave the leg; no move is needed to close that


def at_full_speed(fork: Fork, rate: float) -> Fork:
    """Where a new motion is to be planned from, if it will be run at `rate`."""
    if rate == 1:
        return fork
    parent = fork.parent.trajectory
    ahead = faster(section(parent, fork.own_time, parent.duration), 1 / rate)
    return Fork(Message(ahead, 0.0, 0.0), 0.0, 0.0, 0.0, fork.when)


def from_fork(planner: Planner, request: Request, fork: Fork, leg: Trajectory, start: float, rate: float) -> Message:
    """A leg that begins at the task's time `start`, and was planned from `at_full_speed`."""
    message = fork.message(_evenly(planner, request, leg, rate))
    repeated = faster(fork.repeated, 1 / rate)
    message.follow(Course.even(join(repeated, leg), start - repeated.duration, rate))
    return message


def from_halt(planner: Planner, request: Request, rest: Rest, leg: Trajectory, start: float, rate: float) -> Message:
    """A leg that begins at the task's time `start`."""
    return _led_in(planner, request, rest, _evenly(planner, request, leg, rate), Course.even(leg, start, rate))


def from_stop(planner: Planner, request: Request, rest: Rest, stopped: Course, rate: float) -> Message:
    """The rest of a leg on which the arm has been stopped."""
    leg, guess = stopped.leg, float(stopped.leg_times[-1])
    span = guess - SEARCH_MARGIN, guess + SEARCH_MARGIN
    time = Message(leg, 0.0, 0.0).nearest(rest.posture, planner.robot.limits.continuous, guess, span)
    resumed, clocks = _changed(planner, request, leg, time, 0.0, rate)
    if np.abs(resumed.positions[0] - rest.posture).max() <= ON_THE_PATH:
        resumed = replace(resumed, positions=np.vstack([rest.posture, resumed.positions[1:]]))
    course = Course(leg, stopped.start, clocks[:, 0], clocks[:, 1], rate, ramp_end(clocks))
    return _led_in(planner, request, rest, resumed, course)


def at_new_speed(planner: Planner, request: Request, fork: Fork, rate: float) -> Message:
    """The rest of the leg that the arm is running at a steady rate."""
    course = fork.parent.course
    assert course
    changed, clocks = _changed(planner, request, course.leg, course.at(fork.own_time), course.rate, rate)
    message = fork.message(changed)
    steady = fork.time - fork.origin + ramp_end(clocks)
    message.follow(replace(fork.course(clocks[:, 0], clocks[:, 1]), rate=rate, steady=steady))
    return message


def after_rest(message: Message, seconds: float) -> Message:
    """A message from rest that first stays where it is."""
    trajectory, course = message.trajectory, message.course
    rest = replace(hold(trajectory.joint_names, trajectory.positions[0]), times=np.array([0.0, round(seconds, 9)]))
    later = Message(join(rest, trajectory), 0.0, 0.0, lead_in=rest.duration, due=message.due - rest.duration)
    if course:
        later.follow(course.delayed(rest.duration))
    return later


def verify(planner: Planner, request: Request, departure: Departure, message: Message, task: Trajectory) -> None:
    ahead, past = departure.from_now(message)
    start_time = message.due + message.trajectory.duration - ahead.duration
    request.adapted(planner).verify(replace(ahead, start_time=start_time), request.payload, part_of=task, after=past)


def _led_in(planner: Planner, request: Request, rest: Rest, trajectory: Trajectory, course: Course) -> Message:
    unconstrained = replace(request, constraints=(), trajectory=None)
    message = rest.message(motions.led_in(planner, course.with_touches(trajectory), rest.posture, unconstrained))
    message.follow(course.delayed(message.trajectory.duration - trajectory.duration))
    return message


def _evenly(planner: Planner, request: Request, leg: Trajectory, rate: float) -> Trajectory:
    return leg if rate == 1 else _changed(planner, request, leg, 0.0, rate, rate).trajectory


def _changed(planner: Planner, request: Request, leg: Trajectory, time: float, before: float, after: float) -> Retimed:
    brakes = planner.brakes(request.payload)
    if changed := brakes.change_speed(leg, time, before, after, request.options["acceleration_scale"]):
        return changed
    raise PlanningError(Code.LIMIT_EXCEEDED, "no change of speed along the path keeps the limits")


def faster(trajectory: Trajectory, factor: float) -> Trajectory:
    return replace(
        trajectory,
        times=trajectory.times / factor,
        velocities=trajectory.velocities * factor,
        accelerations=trajectory.accelerations * factor**2,
        touches=tuple(each._replace(begin=each.begin / factor, end=each.end / factor) for each in trajectory.touches),
    )
