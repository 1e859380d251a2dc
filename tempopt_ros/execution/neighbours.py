"""Planners that share a cell tell each other what their controllers play, and have each other's arms in their scenes.

Each plans round what the others have announced. Where two still conflict, as when they set off at one moment, the one
whose name sorts later gives way. Nothing relies on that: the other runs on only while it can still stop clear.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.movers import Uncertainty
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.errors import PlanningError
from tempopt_ros.execution.driver import Driver
from tempopt_ros.execution.legs import faster
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.model.splicing import hold
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.robot import Robot

ARM_SPEED = 1.0  # m/s at which an arm that fell silent in motion may get away from its trajectory
RETOLD = 0.5  # of time_tolerance, by which a motion has to shift to be announced again
MOST_SKEW = 1.0  # s before its start or after its end at which a motion may be announced


class Announcer:
    """Knows what this arm is doing, and tells its listeners when that differs from what they last heard."""

    def __init__(self, driver: Driver) -> None:
        self.listeners: list[Callable[[], None]] = []
        self.trajectory: Trajectory | None = None  # None while it is not known
        self._driver, self._source = driver, object()

    def step(self) -> None:
        if self.listeners and (trajectory := self._present()) is not self.trajectory:
            self.trajectory = trajectory
            for listener in self.listeners:
                listener()

    def _present(self) -> Trajectory | None:
        """The last one, if that still holds."""
        driver, told, readings = self._driver, self.trajectory, self._driver.readings
        if readings.staleness():
            return None
        if not driver.running or ((timing := driver.timing) and driver.playback.pace.paused):
            posture, source, self._source = readings.posture(), self._source, None
            if told and source is None and readings.gap(told.positions[0], posture)[0] <= readings.options.rest_noise:
                return told
            return replace(hold(readings.names, posture), start_time=driver.scene_clock())
        message, source, self._source = driver.current, self._source, driver.current
        timing = timing or message.timing
        if told and source is message:
            reached = told.start_time + (timing.time - message.origin) * told.duration / message.trajectory.duration
            if timing.time >= message.end or abs(reached - timing.when) <= RETOLD * readings.options.time_tolerance:
                return told
        return replace(faster(message.trajectory, timing.rate), start_time=timing.when_at(message.origin), actions=())


class Arm(NamedTuple):
    """Another planner's, placed in this one's root frame."""

    robot: Robot
    trajectory: Trajectory
    attached: Mapping[str, Attachment]


class Neighbours:
    """The scene always has each one: as its arm or, until that has been heard of, as a reason to plan nothing."""

    def __init__(
        self,
        own: str,
        names: Sequence[str],
        scene: Scene,
        clock: Callable[[], float],
        options: Callable[[], ExecutionOptions],
    ) -> None:
        self.gives_way = {name: name > own for name in names if name != own}  # whether each does, to this one
        self._scene, self._clock, self._options = scene, clock, options
        self._arms: dict[str, Arm] = {}
        self._lacks = dict.fromkeys(self.gives_way, "that planner of `neighbours` has not been heard from")
        self._heard = dict.fromkeys(self.gives_way, -inf)
        self._placed: dict[str, tuple[Arm, Uncertainty, Shape | None]] = {}
        self.update()

    @property
    def silent(self) -> list[str]:
        now, timeout = self._clock(), self._options().object_timeout
        return [name for name, heard in self._heard.items() if not abs(now - heard) <= timeout]

    @property
    def outdated(self) -> bool:
        """Whether `update` has something to do. It never waits for the scene."""
        return any(not self._is_placed(name) for name in list(self._arms))

    def hear(self, name: str, arm: Arm | None = None) -> None:
        """Take a sign of life, and with it what has changed, if anything has."""
        self._heard[name] = now = self._clock()
        if arm and (skew := _least_skew(arm.trajectory, now)) > MOST_SKEW:  # it would pass for an arm at rest
            self.lose(name, f"the clocks differ by {skew:.3g} s or more; synchronise them, and see use_sim_time")
        elif arm:
            self._lacks.pop(name, None)  # first, or another thread's update could mark an arm that it has placed
            self._arms[name] = arm

    def lose(self, name: str, cause: str) -> None:
        """Take note that what it says cannot be used."""
        self._lacks[name] = f"what that planner of `neighbours` says cannot be used: {cause}"
        self._arms.pop(name, None)

    def update(self) -> None:
        """Bring the scene up to date, also after another change of it."""
        with self._scene.change():
            for name, arm in list(self._arms.items()):
                if not self._is_placed(name):
                    self._place(name, arm)
            for name, reason in list(self._lacks.items()):
                if self._scene.unreadable.get(name) != reason:
                    self._scene.mark_unreadable(name, reason)

    def _place(self, name: str, arm: Arm) -> None:
        try:
            room = self._uncertainty(name, arm)
            self._scene.add_robot(name, arm.robot, arm.trajectory, attached=arm.attached, uncertainty=room)
            self._placed[name] = arm, room, self._scene.peek(name)
        except PlanningError as refusal:
            self.lose(name, refusal.message)

    def _is_placed(self, name: str) -> bool:
        arm, uncertainty, shape = self._placed.get(name, (None, None, None))
        is_same = arm is not None and arm is self._arms.get(name) and shape is self._scene.peek(name)
        return bool(arm and is_same and uncertainty == self._uncertainty(name, arm))

    def _uncertainty(self, name: str, arm: Arm) -> Uncertainty:
        options, heard = self._options(), self._heard[name]
        if name not in self.silent:
            return Uncertainty(0.0, radius=options.cell_padding)
        was_moving = heard < arm.trajectory.start_time + arm.trajectory.duration and arm.trajectory.velocities.any()
        return Uncertainty(options.object_drift + ARM_SPEED * bool(was_moving), heard, options.cell_padding)


def _least_skew(trajectory: Trajectory, now: float) -> float:
    """Between the clocks, given that a planner announces only the motion that it is running. Rest shows none."""
    if not np.ptp(trajectory.positions, axis=0).any():
        return 0.0
    return max(trajectory.start_time - now, now - trajectory.start_time - trajectory.duration)
