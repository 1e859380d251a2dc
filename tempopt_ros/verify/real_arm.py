"""What the arm that will really move must keep: its distance from everything, and the accuracy of its goals."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.course import Cell, stretches
from tempopt_ros.collision.narrowing import first_contact_in_band
from tempopt_ros.collision.traffic import Sweep
from tempopt_ros.collision.world import Contact, World
from tempopt_ros.errors import Code
from tempopt_ros.model.splicing import SLIVER, join, remainder
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.tracking_ranges import SIGMAS
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.problem import LinkPose, Segment, runs_of
from tempopt_ros.robot.dynamics import LoadedArm
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.verify.envelope import Envelope, envelope_of, resting_at
from tempopt_ros.verify.handled import GRASP_DISTANCE
from tempopt_ros.verify.limits import via_postures
from tempopt_ros.verify.traffic import check_traffic
from tempopt_ros.verify.violation import Check, Violation

SETTLED = 1e-3  # rad or m from its command, noise apart, within which each joint must be for a grip or a release
_LEAST_SHARE = 0.1  # of an error that is too large, which is taken to be free without a test
_BISECTIONS = 4  # from there, which find the share that is free to within 15%
_SPARE_BEHIND = 1.1  # times a moving start's error that must be free, as the arm does not retrace it exactly
_MEMORY, _MEMORY_LAGS = 2.0, 20  # s and lags of the past after which an arm has forgotten how it began
_PASSING_LAGS, _PASSING_TIMES = 2, 33  # lags after its command in which the tool passes a goal, and looks at it then
_PASSING_GAINS = 0.1  # s that are added for an arm on springs


class Stage(NamedTuple):
    """A part of a motion in one world, with one load."""

    begin: float
    end: float
    world: World
    arm: LoadedArm


def check_real_request(
    trajectory: Trajectory, tracking: Tracking, segments: Sequence[Segment], times: Sequence[float]
) -> Iterator[Violation | None]:
    """Segment i runs from `times[i]` to `times[i + 1]`."""
    runs = runs_of([segment.world] for segment in segments)
    departures = _departures(segments, times)
    stages = [Stage(departures[first], departures[end], world, segments[first].arm) for world, first, end in runs]
    envelope = _envelope(trajectory, tracking, stages)
    yield from _check_stages(trajectory, envelope, stages, ())
    passing = _PASSING_LAGS * np.max(tracking.lag) + _PASSING_GAINS * (tracking.stiffness is not None)
    arrivals = [*times[1:-1], times[-1] - segments[-1].goal.dwell]
    for segment, begin, arrival in zip(segments, times, arrivals, strict=False):
        if segment.velocity is not None:
            yield _check_on_target(envelope, segment, begin, arrival, trajectory.lead)
            continue
        rests = segment.goal.stop or segment.goal.dwell or segment is segments[-1]
        leaving = arrival + (segment.goal.dwell if rests else passing)
        for pose, accuracy in zip(segment.poses, segment.goal.accuracies, strict=False):
            if accuracy is not None:
                yield _check_accuracy(
                    envelope, pose, accuracy, np.linspace(arrival, leaving, _PASSING_TIMES), segment.name
                )
        if segment.acts_at_rest:
            yield _check_settled(envelope, begin, segment.name)


def _departures(segments: Sequence[Segment], times: Sequence[float]) -> list[float]:
    """The real arm goes on moving in a dwell, so that counts with its own segment, as it does for `check_course`."""
    departures = [times[0]]
    for segment, arrival in zip(segments[:-1], times[1:], strict=False):
        departures.append(min(round(max(arrival, departures[-1]) + segment.goal.dwell, 9), times[-1]))
    return [*departures, times[-1]]


def check_real_course(
    trajectory: Trajectory, tracking: Tracking, cell: Cell, goals: Sequence[Array] = (), past: Trajectory | None = None
) -> Violation | None:
    """As `check_course`. The motion that has led up to it, if that is given, settles the error at the start."""
    stages = [Stage(each.begin, each.end, each.world, each.cell.arm) for each in stretches(cell, trajectory)]
    return check_real_stages(trajectory, tracking, stages, goals, past)


def check_real_stages(
    trajectory: Trajectory, tracking: Tracking, stages: Sequence[Stage], goals: Sequence[Array], past: Trajectory | None
) -> Violation | None:
    return next(_check_stages(trajectory, _envelope(trajectory, tracking, stages, past), stages, goals), None)


def notes_on_room(trajectory: Trajectory, tracking: Tracking, cell: Cell) -> tuple[str, ...]:
    """Where a start or goal has no room for the tracking error, so that less is proved there."""
    notes = list(_notes_on_noise(trajectory, tracking, cell)) if np.any(tracking.noise) else []
    if trajectory.velocities[0].any():
        share = _room_behind(trajectory, tracking, next(stretches(cell, trajectory)).world)
        taken = f"the arm is taken to be only {share:.0%} as far behind as its speed suggests"
        notes += [f"the moving start has no room for its tracking error, so {taken}"] * (share < 1)
    return tuple(notes)


def _room_behind(trajectory: Trajectory, tracking: Tracking, world: World) -> float:
    """The share of a moving start's steady error that is free. The arm cannot have come through an obstacle."""
    posture, velocity = trajectory.positions[0], trajectory.velocities[0]
    if not velocity.any():
        return 1.0
    joints = tracking.per_joint(trajectory.joint_names)
    start, error = resting_at(posture, SIGMAS * joints.noise), joints.lag * velocity
    offset = np.concatenate([-error, joints.spread * np.abs(error), np.zeros_like(error)])
    way_back = start + np.linspace(0, _SPARE_BEHIND, 6)[None, :, None] * offset
    way = way_back, np.arange(2.0), [start]
    contact = first_contact_in_band(world, world.sweep([start]), *way[:2]) and world.first_contact_on(*way)
    return contact.time if contact else 1.0


def _notes_on_noise(trajectory: Trajectory, tracking: Tracking, cell: Cell) -> Iterable[str]:
    """One for each pair."""
    noise, notes = SIGMAS * tracking.per_joint(trajectory.joint_names).noise, {}
    for stretch in stretches(cell, trajectory):
        world, times = stretch.world, [stretch.begin, stretch.end]
        times[1:1] = (visit.time for visit in trajectory.visits if stretch.begin < visit.time < stretch.end)
        for time, posture in zip(times, trajectory.at(times).position, strict=True):
            if (pair := world.lack_of_room(resting_at(posture, noise))) and pair not in notes:
                room = f"{pair.link} has no room from {pair.other} for the tracking noise"
                notes[pair] = f"at {time:.3f} s, {room}, so near there its distance holds only without the noise"
    return notes.values()


def _envelope(
    trajectory: Trajectory, tracking: Tracking, stages: Sequence[Stage], past: Trajectory | None = None
) -> Envelope:
    joints = tracking.per_joint(trajectory.joint_names)
    if past is None or past.duration < SLIVER:
        behind = _room_behind(trajectory, tracking, stages[0].world)
        return envelope_of(trajectory, joints, [(stage.begin, stage.arm) for stage in stages], behind)
    past = remainder(past, max(past.duration - _MEMORY - _MEMORY_LAGS * joints.lag.max(), 0.0))
    arms = [(0.0, stages[0].arm), *((round(past.duration + stage.begin, 9), stage.arm) for stage in stages)]
    envelope = envelope_of(join(past, trajectory), joints, arms)
    return envelope._replace(times=envelope.times - past.duration)


def _check_stages(
    trajectory: Trajectory, envelope: Envelope, stages: Sequence[Stage], goals: Sequence[Array]
) -> Iterator[Violation]:
    """The last one lasts until the arm has settled."""
    for stage in stages:
        begin, end = stage.begin, np.inf if stage is stages[-1] else stage.end
        if begin == end:
            continue
        first, last = trajectory.at([begin, stage.end]).position
        postures = [first, *via_postures(trajectory, begin, end), *goals, last]
        if not begin and (error := envelope.at(np.zeros(1))[1][0]).any():  # where the arm really is at a moving start
            postures.insert(1, first - error)
        ends = [resting_at(posture, envelope.noise) for posture in postures]
        if contact := first_contact_in_band(stage.world, stage.world.sweep(ends), *envelope.curves(begin, end)):
            yield _too_close(contact, _free_share(envelope, stage.world.sweep(ends), begin, end), trajectory.duration)
        if violation := check_traffic(trajectory, stage.world, begin, end, envelope):
            yield violation


def _free_share(envelope: Envelope, sweep: Sweep, begin: float, end: float) -> float:
    """Of an error that is too large between two times."""
    free, blocked = _LEAST_SHARE, 1.0
    for _ in range(_BISECTIONS):
        middle = math.sqrt(free * blocked)
        free, blocked = (free, middle) if sweep(*envelope.curves(begin, end, middle)) else (middle, blocked)
    return free


def _too_close(contact: Contact, free_share: float, duration: float) -> Violation:
    message = f"with its tracking error, {contact.words} at {contact.time:.3f} s"
    return Violation(Check.TRACKING, message, Code.COLLISION, 1 / free_share, min(contact.time, duration), contact[:2])


def _check_accuracy(envelope: Envelope, pose: LinkPose, accuracy: float, times: Array, name: str) -> Violation | None:
    """At one of the times, the link must be within `accuracy` for every corner of the envelope."""
    distance = _miss(envelope, pose, times, np.tile(pose.target.position, (len(times), 1)), np.argmin)
    if distance <= accuracy:
        return None
    message = _inaccurate(name, distance, accuracy)
    return Violation(Check.ACCURACY, message, Code.NO_SOLUTION, distance / accuracy, float(times[0]))


def _check_on_target(envelope: Envelope, segment: Segment, begin: float, end: float, lead: float) -> Violation | None:
    """For a moving target, whose accuracy holds throughout a dwell. No wait cures what its speed causes."""
    velocity = cast(Array, segment.velocity)
    if segment.action and not segment.is_marker:
        hand = segment.cell.robot.with_tip(segment.action.link) if segment.action.link else segment.cell.robot
        (command,), (error,), _ = envelope.at(np.array([end]))
        distance = math.dist(hand.pose(command - error)[:3, 3], hand.pose(command)[:3, 3] - lead * velocity)
        found = f"at {segment.name}, the real hand is {1000 * distance:.1f} mm off, as its joints lag unequally"
        return Violation(Check.REQUEST, found, Code.NO_SOLUTION) if distance > GRASP_DISTANCE else None
    if not (accuracy := next(iter(segment.goal.accuracies), None)):
        return None
    (pose,) = segment.poses
    times = np.linspace(begin, end, _PASSING_TIMES) if segment.follows and not segment.settles else np.array([end])
    distance = _miss(envelope, pose, times, pose.target.position + np.outer(times - end - lead, velocity), np.argmax)
    message = f"{_inaccurate(segment.name, distance, accuracy)}; that takes a smaller spread or a slower target"
    return Violation(Check.REQUEST, message, Code.NO_SOLUTION) if distance > accuracy else None


def _miss(envelope: Envelope, pose: LinkPose, times: Array, places: Array, choose: Callable[[Array], Any]) -> float:
    """How far the link may be from its place, for any corner of the envelope, at the time that is chosen by that."""
    command, error, width = envelope.at(times)
    corners = np.zeros((2 ** len(pose.joints), command.shape[1]))
    corners[:, pose.joints] = list(product((-1.0, 1.0), repeat=len(pose.joints)))
    tips, jacobians = tip_motion(pose.robot.kinematics, command - error)
    offsets = (tips[:, :, 3] - places)[:, None] + (corners * width[:, None]) @ jacobians[:, :3].swapaxes(1, 2)
    at = choose(np.linalg.norm(offsets, axis=2).max(axis=1))
    tips, _ = tip_motion(pose.robot.kinematics, command[at] - error[at] + corners * width[at])
    distance = np.linalg.norm(tips[:, :, 3] - places[at], axis=1).max()
    return float(distance + np.linalg.norm(jacobians[at, :3] * envelope.noise))


def _inaccurate(name: str, distance: float, accuracy: float) -> str:
    return f"the real tool may miss {name} by {1000 * distance:.2f} mm, and its accuracy is {1000 * accuracy:g} mm"


def _check_settled(envelope: Envelope, time: float, name: str) -> Violation | None:
    _, error, width = envelope.at(np.array([time]))
    if (worst := float((np.abs(error) + width).max())) <= SETTLED:
        return None
    message = f"at {name}, a real joint may still be {worst:.4f} from its command"
    return Violation(Check.ACCURACY, message, Code.NO_SOLUTION, worst / SETTLED, time)
