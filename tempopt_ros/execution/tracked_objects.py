"""Obstacles that are reported with a stamp, and what becomes of one that is no longer reported."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf, isnan
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.collision.movers import Mover, Track, Uncertainty
from tempopt_ros.collision.other_robots import OtherRobot
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.schedules import check_near
from tempopt_ros.model.goals import MAX_SPEED

IN_A_ROW = 3  # reports, each soon after the last, from which more are expected
SOON = 1.0  # s
MISSED = 3  # of its intervals that an object may go unreported, if that is longer than `object_timeout`
MOST_AHEAD = 1.0  # s by which the stamp of a report that has no track may be in the future


class Report(NamedTuple):
    """What is told of an obstacle's motion, in the root frame."""

    stamp: float | None = None  # the scene's time
    velocity: ArrayLike | None = None
    track: Track | None = None  # whose times count from the stamp
    timeout: float = 0.0  # s after which it is uncertain; 0 leaves that to its reports


class _Entry(NamedTuple):
    shape: Shape  # as the scene has it
    mover: Mover
    in_a_row: int
    timeout: float  # as it was given
    expires: float


class TrackedObjects:
    """Only the thread that changes the scene may use it, but any may ask what is `overdue` or `silent`."""

    def __init__(self, scene: Scene, clock: Callable[[], float], options: Callable[[], ExecutionOptions]) -> None:
        self._scene, self._clock, self._options = scene, clock, options
        self._entries: dict[str, _Entry] = {}
        self._silent: dict[str, Shape] = {}

    @property
    def overdue(self) -> bool:
        now = self._clock()
        return any(entry.expires < now for entry in list(self._entries.values()))

    @property
    def silent(self) -> list[str]:
        """The objects that are uncertain because their reports have stopped."""
        return [name for name, shape in list(self._silent.items()) if self._scene.peek(name) is shape]

    @contextmanager
    def change(self) -> Iterator[None]:
        """As `Scene.change`. An object whose report is undone is tracked by the one before."""
        with self._scene.change():
            self._entries = {name: entry for name, entry in self._entries.items() if self._present(name)}
            before = dict(self._entries)
            try:
                yield
            except BaseException:
                self._entries = before
                raise

    def add(self, name: str, shape: Shape, report: Report) -> None:
        """As `Scene.add`. A report that is older than the last is passed over."""
        if report.stamp is None and report.velocity is None and not (report.track or report.timeout):
            return self._scene.add(name, shape)
        now, before = self._clock(), self._entries.get(name)  # also if this change has cleared the scene
        time = now if report.stamp is None else report.stamp
        _check(report, time - now)
        if before and self._present(name) and time < before.mover.time <= now + MOST_AHEAD:
            return None
        track = report.track and replace(report.track, times=np.add(report.track.times, time))
        mover = Mover(shape, report.velocity, track, time)  # type: ignore[arg-type]
        interval = time - before.mover.time if before else inf
        in_a_row = before.in_a_row + 1 if before and (interval <= SOON or before.in_a_row >= IN_A_ROW) else 1
        expected = max(self._options().object_timeout, MISSED * min(interval, SOON)) if in_a_row >= IN_A_ROW else inf
        self._put(name, mover, 0.0)
        self._entries[name] = _Entry(
            self._held(name), mover, in_a_row, report.timeout, time + (report.timeout or expected)
        )
        return None

    def move(self, name: str, position: ArrayLike | None, orientation: ArrayLike | None, report: Report) -> None:
        """As `Scene.move`. What is not given is as it was predicted to be."""
        moving, shape, before = self._scene.moving.get(name), self._scene.peek(name), self._present(name)
        has_own_course = isinstance(moving, OtherRobot) or (moving and moving.track and report.velocity is None)
        is_timed = report.stamp is not None or report.velocity is not None
        if shape is None or has_own_course or not (moving or before or is_timed):
            return self._scene.move(name, position, orientation)  # which refuses all but the last
        time = self._clock() if report.stamp is None else report.stamp
        velocity = moving.velocity if isinstance(moving, Mover) and report.velocity is None else report.velocity
        moved = (moving.at(time) if moving else shape).moved(position, orientation)
        with self.change():
            return self.add(name, moved, Report(time, velocity, timeout=before.timeout if before else 0.0))

    def doubt_overdue(self) -> list[str]:
        """Let them be anywhere that they could have got to since their last report, and return their names."""
        now, doubted = self._clock(), []
        with self.change():
            for name, entry in list(self._entries.items()):
                if entry.expires < now:
                    self._put(name, entry.mover, _top_speed(entry.mover) + self._options().object_drift)
                    self._entries[name] = entry._replace(shape=self._held(name), expires=inf)
                    doubted.append(name)
        self._silent = {name: self._held(name) for name in (*self.silent, *doubted)}
        return doubted

    def _put(self, name: str, mover: Mover, growth: float) -> None:
        """The arm may be off its times by `time_tolerance`, so it keeps clear of what the object covers in that."""
        radius = (
            _top_speed(mover) * self._options().time_tolerance if mover.velocity is not None or mover.track else 0.0
        )
        uncertainty = Uncertainty(min(growth, MAX_SPEED), mover.time, radius) if growth or radius else None
        self._scene.add(name, mover.shape, mover.velocity, mover.track, time=mover.time, uncertainty=uncertainty)

    def _held(self, name: str) -> Shape:
        shape = self._scene.peek(name)
        assert shape is not None
        return shape

    def _present(self, name: str) -> _Entry | None:
        """None if it has since been removed, gripped or replaced in another way."""
        entry = self._entries.get(name)
        return entry if entry and self._scene.peek(name) is entry.shape else None


def objects_at(scene: Scene, time: float) -> dict[str, Shape]:
    """The obstacles where they are predicted to be, without other robots."""
    with scene.change():
        objects, moving = scene.objects, scene.moving
    named = ((name, shape, moving.get(name)) for name, shape in objects.items())
    return {name: each.at(time) if each else shape for name, shape, each in named if not isinstance(each, OtherRobot)}


def _top_speed(mover: Mover) -> float:
    if track := mover.track:
        speeds = np.linalg.norm(np.diff(track.positions, axis=0), axis=1) / np.diff(track.times)
        return float(speeds.max(initial=0.0))
    return 0.0 if mover.velocity is None else float(np.linalg.norm(mover.velocity))


def _check(report: Report, ahead: float) -> None:
    check_near("the stamp", ahead)
    if ahead > MOST_AHEAD and not report.track:
        raise PlanningError(
            Code.INVALID_REQUEST, f"the stamp is {ahead:.1f} s after the node's clock; see use_sim_time"
        )
    if isnan(report.timeout) or report.timeout < 0:
        raise PlanningError(Code.INVALID_REQUEST, f"timeout must be 0 or more, not {report.timeout:g}")
