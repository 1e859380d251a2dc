"""Judges what the node sent and what the controller made of it, with SciPy and the bundled arm's referee."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import BPoly

from benchmarks.contact import LIGHT_CONTACT
from benchmarks.demo_referee import RANGE_ROUNDING, ROUNDING, DemoReferee
from benchmarks.reference import box
from tempopt_ros.arrays import Array
from tempopt_ros.execution.sender import YEARS_AWAY

PILLAR = {"size": [0.08, 0.08, 0.5], "position": [0.35, 0.3, 0.25]}  # always there
FLOOR = box([4.0, 4.0, 0.1], [0.0, 0.0, -0.05])
CYCLE = 0.001  # s of the simulated controller
FASTEST_CYCLE = 1.01  # times the velocity limit
SURPRISE = 0.04  # s for a reading to reach the node, and for a message that it had begun to reach the controller
REACTION = 600  # cycles of motion in which a new obstacle is checked and the arm brakes from full speed
STRIDE = 5  # cycles between the postures that are tested for contact


@dataclass
class Stay:
    ball: Any  # a SceneObject
    begin: float  # the system time at which the node had said that it was added
    end: float = np.inf  # when a client first asked to remove or replace it


@dataclass(eq=False)
class Change:
    name: str
    is_alone: bool  # whether no other change of that ball overlaps it, as clients' requests may arrive in any order


class History:
    """What the clients saw: when each ball was surely in the node's scene, and when the controller was changed."""

    def __init__(self) -> None:
        self.stays: list[Stay] = []
        self.restarts: list[float] = []
        self.disturbances: list[tuple[float, float]] = []  # when each was asked for, and when it was answered
        self.planned: list[bytes] = []  # the trajectories that `~/plan` returned, serialised
        self._present: dict[str, Stay] = {}
        self._unanswered: defaultdict[str, list[Change]] = defaultdict(list)

    def ask(self, name: str) -> Change:
        """Call it before asking to add or remove a ball."""
        if stay := self._present.pop(name, None):
            stay.end = time.time()
        others = self._unanswered[name]
        for other in others:
            other.is_alone = False
        others.append(Change(name, is_alone=not others))
        return others[-1]

    def answered(self, change: Change, added: Any = None) -> None:
        self._unanswered[change.name].remove(change)
        if added and change.is_alone:
            self._present[change.name] = Stay(added, time.time())
            self.stays.append(self._present[change.name])


def seconds(stamp: Any) -> float:
    return stamp.sec + 1e-9 * stamp.nanosec


def keeps_limits(message: Any, referee: DemoReferee) -> bool:
    """On SciPy's rebuilding of the curve of a JointTrajectory."""
    if len(message.points) == 1:  # a halt, sent when joint states may have frozen: too far off to move the arm
        (point,) = message.points
        return not point.velocities and point.time_from_start.sec >= YEARS_AWAY
    times = [seconds(point.time_from_start) for point in message.points]
    knots = np.array([(point.positions, point.velocities, point.accelerations) for point in message.points])
    curve, samples = BPoly.from_derivatives(times, knots), np.arange(times[0], times[-1], CYCLE)
    q, v, a, j = (curve(samples, order) for order in range(4))
    share = (np.abs(np.stack([v, a, j], axis=1)) / [referee.velocity, referee.acceleration, referee.jerk]).max()
    excess = max((referee.lower - q).max(), (q - referee.upper).max())
    return share <= ROUNDING and excess <= RANGE_ROUNDING and not knots[-1, 1].any()


def cycles(messages: Iterable[Any]) -> tuple[Array, Array]:
    """The system times and postures of the controller's command, in the cycles in which it moved."""
    rows = np.array(
        [
            [seconds(message.header.stamp) + seconds(point.time_from_start), *point.positions]
            for message in messages
            for point in message.points
        ]
    )
    moves = np.diff(rows[:, 1:], axis=0, prepend=rows[:1, 1:]).any(axis=1)
    return rows[moves, 0], rows[moves, 1:]


def jumps(times: Array, postures: Array, history: History, referee: DemoReferee) -> tuple[list[str], list[float]]:
    """Cycles in which the command goes further than full speed would take it. A new simulator begins at home.

    Small ones that closely follow a change of the controller are apart, by size: the node could not yet know of it.
    """
    steps = np.abs(np.diff(postures, axis=0))
    travel_times = (steps / referee.velocity).max(axis=1)
    travel_times[np.diff(np.searchsorted(history.restarts, times)) > 0] = 0.0
    faults, surprises = [], []
    for index in np.flatnonzero(travel_times > FASTEST_CYCLE * CYCLE):
        size, moment = float(steps[index].max()), times[index + 1]
        follows_a_change = any(asked <= moment <= answered + SURPRISE for asked, answered in history.disturbances)
        if follows_a_change and travel_times[index] <= SURPRISE:
            surprises.append(round(size, 4))
        else:
            faults.append(f"{size:.4f} rad at {moment:.3f}")
    return faults, surprises


def contacts(times: Array, postures: Array, stays: Sequence[Stay], referee: DemoReferee) -> list[str]:
    """With what is always there, and in motion with each ball that the arm had time to stop for."""
    found = []
    if (index := referee.first_contact(postures[::STRIDE], [FLOOR, box(**PILLAR)])) is not None:
        found.append(f"the floor, the pillar or the arm itself at {times[STRIDE * index]:.3f}")
    for stay in stays:
        first, last = np.searchsorted(times, [stay.begin, stay.end])
        ball = {"type": "sphere", "radius": stay.ball.radius, "position": stay.ball.position}
        judged = slice(first + REACTION, last, STRIDE)
        if referee.first_contact(postures[judged][:1], [ball]) is not None:  # it came too late to be avoided
            ball["radius"] -= LIGHT_CONTACT
        if (index := referee.first_contact(postures[judged], [ball])) is not None:
            found.append(f"{stay.ball.name} at {times[judged][index]:.3f}")
    return found
