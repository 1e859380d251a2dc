"""A route as stretches of motion, each with what must hold at its end, and when each should end."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.errors import Array, Code, PlanningError
from tempopt_ros.planning.candidates import unnamed_joints
from tempopt_ros.planning.lines import ToolLine
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.routes import Stop, goal_name
from tempopt_ros.robot.pose_error import Target

COINCIDE = 8e-4  # goals whose joints differ by no more than this in all are met at one instant


@dataclass(eq=False)
class Stretch:
    """The motion up to `posture`. The first of a list is the start, and has no length."""

    posture: Array
    goals: list[int] = field(default_factory=list)  # which of the request's goals are met at its end
    target: Target | None = None  # a pose that may be met by another posture
    rest: bool = False
    dwell: float = 0.0
    earliest: float = 0.0
    latest: float = np.inf
    line: ToolLine | None = None
    radius: float = 0.0  # if above 0, the motion stays this close to the straight way, and need not reach `posture`
    loose: bool = False  # whether `posture` is only a first guess
    corners: Array | None = None  # a first guess at the way, if not straight
    unnamed: NDArray[np.bool_] | None = None  # the joints that its goal leaves where they were
    local: bool = False  # whether a small step leads to or from `posture`, so that no distant one can replace it


def windows(request: Request, stops: tuple[Stop, ...]) -> list[tuple[float, float]]:
    """The earliest and latest arrival at each stop, refused if they contradict one another."""
    spans = [stop.goal.window for stop in stops]
    if (duration := request.options.duration) is not None:
        arrival = duration - stops[-1].goal.dwell
        if not spans[-1][0] <= arrival <= spans[-1][1] or arrival <= 0:
            raise PlanningError(
                Code.INVALID_REQUEST, f"a duration of {duration:g} s contradicts the goal's time or dwell"
            )
        spans[-1] = arrival, arrival
    soonest = 0.0
    for index, (stop, (earliest, latest)) in enumerate(zip(stops, spans, strict=True)):
        if latest < soonest:
            due = f"{goal_name(index, len(stops))} is due by {latest:g} s"
            raise PlanningError(Code.TOO_LITTLE_TIME, f"{due}, but the goals before it take until {soonest:g} s")
        soonest = max(soonest, earliest) + stop.goal.dwell
    if request.patient:
        kept = not can_slow_down(request, stops)
        return [(earliest * kept, np.inf) for earliest, _ in spans]
    return spans


def can_slow_down(request: Request, stops: tuple[Stop, ...]) -> bool:
    """Whether a motion that ends too early can simply be played more slowly."""
    return (
        not request.moving
        and all(stop.goal.time is None for stop in stops[:-1])
        and not any(stop.goal.dwell for stop in stops)
    )


def stretches_of(request: Request, stops: tuple[Stop, ...]) -> list[Stretch]:
    stretches = [Stretch(request.start.position, rest=not request.moving, latest=0.0)]
    for index, (stop, (earliest, latest)) in enumerate(zip(stops, windows(request, stops), strict=True)):
        last, final, timed = stretches[-1], index == len(stops) - 1, earliest > 0 or latest < np.inf
        rest = final or stop.goal.stop or stop.goal.dwell > 0
        new = Stretch(stop.posture, [index], stop.target, rest, stop.goal.dwell, earliest, latest, stop.line)
        new.local = stop.travel < np.inf
        last.local |= new.local
        together = np.abs(stop.posture - last.posture).sum() <= COINCIDE and not (timed and last.dwell)
        together &= max(earliest, last.earliest) <= min(latest, last.latest)
        if together and (len(stretches) > 1 or not (final or rest > last.rest)):
            _merge(last, new, replace_posture=final)
            continue
        if stop.line is not None:
            last.target, new.corners = None, stop.line.postures[:-1]
        if (unnamed := unnamed_joints(request.robot, stop.goal)).any():
            last.target, new.unnamed = None, unnamed
        stretches.append(new)
    return stretches


def _merge(last: Stretch, new: Stretch, replace_posture: bool) -> None:
    numbers = [np.concatenate(target, axis=None) for target in (last.target, new.target) if target]  # type: ignore[arg-type]
    if len(numbers) < 2 or np.ptp(numbers, axis=0).max() > COINCIDE:  # unless they are one pose, the posture is fixed
        last.target = None
    last.posture = new.posture if replace_posture else last.posture
    last.goals += new.goals
    last.rest, last.dwell = last.rest or new.rest, last.dwell + new.dwell
    last.earliest, last.latest = max(last.earliest, new.earliest), min(last.latest, new.latest)


def is_timed(stretches: list[Stretch]) -> bool:
    return any(stretch.earliest > 0 or stretch.latest < np.inf for stretch in stretches[1:])


def schedule(stretches: list[Stretch], quickest: Array) -> Array:
    """Lengthen the stretches' durations so that no goal is reached early, sharing the spare time evenly."""
    if not is_timed(stretches):
        return quickest
    earliest, latest = np.array([(stretch.earliest, stretch.latest) for stretch in stretches[1:]]).T
    waited, moved = np.cumsum([stretch.dwell for stretch in stretches[:-1]]), np.cumsum(quickest)
    durations, now = quickest.copy(), 0.0  # counted without the dwells
    for i in range(len(durations)):
        ahead = moved[i:] - moved[i] + quickest[i]
        wished = np.maximum.accumulate((earliest[i:] - waited[i:] - now) / ahead)
        allowed = np.minimum.accumulate((latest[i:] - waited[i:] - now) / ahead)
        durations[i] *= max(np.minimum(wished, allowed).max(), 1.0)
        now += durations[i]
    return durations
