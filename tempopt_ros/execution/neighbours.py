"""Planners that share a cell tell each other what their controllers play, and have each other's arms in their scenes.

Each plans round what the others have announced, and they set off in `turns`. Where two still conflict, both brake.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf
from statistics import median
from typing import NamedTuple

from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.movers import Uncertainty
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.driver import Driver
from tempopt_ros.execution.legs import faster
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.turns import Bid
from tempopt_ros.model.splicing import hold
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.robot import Robot

ARM_SPEED = 1.0  # m/s at which an arm that fell silent in motion may get away from its trajectory
RETOLD = 0.5  # of time_tolerance, by which a motion has to shift to be announced again
LONGEST_DELAY = 1.0  # s that messages may seem to take, before the sender's clock counts as behind
DELAYS_KEPT = 9  # messages, whose median delay neither a busy moment nor a late tick of simulated time upsets


class Announcer:
    """Knows what this arm is doing, and tells its listeners when that differs from what they last heard."""

    def __init__(self, driver: Driver) -> None:
        self.listeners: list[Callable[[], None]] = []
        self.news: tuple[Trajectory, Bid] | None = None  # None while the arm's state is not known
        self._driver, self._source = driver, object()

    def step(self, bid: Bid) -> None:
        if not self.listeners:
            return
        told, trajectory = self.news, self._present()
        self.news = (trajectory, bid) if trajectory else None
        if trajectory and not (told and told[0] is trajectory and told[1] == bid):
            for listener in self.listeners:
                listener()

    def _present(self) -> Trajectory | None:
        """The last one, if that still holds."""
        driver, told, readings = self._driver, self.news and self.news[0], self._driver.readings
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
    links: frozenset[str] = frozenset()  # of this planner's own robot that it stands in for, if it is a sibling


def moving_links(robot: Robot) -> frozenset[str]:
    return frozenset(link for link, mount in robot.links.items() if mount.body)


def sibling(own: Robot, other: Robot) -> Robot:
    """Another group of the same robot, with only the solids that it moves. The rest are in `own` already."""
    links = moving_links(other)
    if shared := links & moving_links(own):
        cause = f"it moves '{min(shared)}' of this very robot, as this planner does; see `cell_pose` and `group`"
        raise PlanningError(Code.INVALID_REQUEST, cause)
    solids = tuple(solid for solid in other.solids if solid.link in links)
    return replace(other, description=replace(other.description, solids=solids))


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
        self.own, self.names = own, frozenset(names) - {own}
        self.joints: frozenset[str] = frozenset()  # of this planner's own robot, that siblings move
        self._scene, self._clock, self._options = scene, clock, options
        self._arms: dict[str, Arm] = {}
        self._lacks = dict.fromkeys(self.names, "that planner of `neighbours` has not been heard from")
        self._heard = dict.fromkeys(sorted(self.names), -inf)
        self._delays: dict[str, deque[float]] = {name: deque(maxlen=DELAYS_KEPT) for name in self.names}
        self._skews: dict[str, str] = {}
        self._placed: dict[str, tuple[Arm, Uncertainty, Shape | None] | str] = {}  # or why it is not
        self.update()

    @property
    def silent(self) -> list[str]:
        now, timeout = self._clock(), self._options().object_timeout
        return [name for name, heard in self._heard.items() if not abs(now - heard) <= timeout]

    @property
    def outdated(self) -> bool:
        """Whether `update` has something to do. It never waits for the scene."""
        return not all(map(self._is_placed, self.names))

    def delay(self, name: str) -> float:
        """The seconds that its messages take, plus those by which its clock is behind."""
        return median(self._delays[name] or [0.0])

    def hear(self, name: str, arm: Arm | None = None) -> None:
        """Take a sign of life, and with it what has changed, if anything has."""
        self._heard[name] = self._clock()
        if arm:
            self._arms[name] = arm
            self._lacks.pop(name, None)

    def compare_clocks(self, name: str, sent: float, its_delay: float) -> None:
        """Take a message's stamp, and the sender's `delay` for ours. No transit can make either negative."""
        self._delays[name].append(self._clock() - sent)
        delay = self.delay(name)
        if -self._options().time_tolerance <= min(delay, its_delay) and delay <= LONGEST_DELAY:
            self._skews.pop(name, None)
        else:
            found = f"that planner's clock and this one's differ by about {max(abs(delay), -its_delay):.2g} s"
            self._skews.setdefault(name, f"{found}; synchronise the clocks, and see use_sim_time and time_tolerance")

    def lose(self, name: str, cause: str) -> None:
        """Take note that what it says cannot be used."""
        self._lacks[name] = f"what that planner of `neighbours` says cannot be used: {cause}"
        self._arms.pop(name, None)

    def update(self) -> None:
        """Bring the scene up to date, also after another change of it."""
        with self._scene.change():
            for name in self.names:
                if (arm := self._arms.get(name)) and not (self._fault(name) or self._is_placed(name)):
                    self._place(name, arm)
                if reason := self._fault(name):
                    self._placed[name] = reason
                    if self._scene.unreadable.get(name) != reason:
                        self._scene.mark_unreadable(name, reason)
            self._leave_to_siblings()

    def _fault(self, name: str) -> str | None:
        return self._lacks.get(name) or self._skews.get(name)

    def _place(self, name: str, arm: Arm) -> None:
        try:
            room = self._uncertainty(name, arm)
            self._scene.add_robot(name, arm.robot, arm.trajectory, attached=arm.attached, uncertainty=room)
            self._placed[name] = arm, room, self._scene.peek(name)
        except PlanningError as refusal:
            self.lose(name, refusal.message)

    def _leave_to_siblings(self) -> None:
        """Their links count where they are announced to be at each time, and not where they are measured now."""
        scene = self._scene
        links = [link for arm in list(self._arms.values()) for link in arm.links if link in scene.robot.links]
        scene.allowed = replace(scene.allowed, defaults=dict.fromkeys(links, True) | dict(scene.allowed.defaults))
        self.joints = frozenset(scene.robot.description.joints[link].name for link in links)

    def _is_placed(self, name: str) -> bool:
        placed, arm = self._placed.get(name), self._arms.get(name)
        if (fault := self._fault(name)) or not (arm and isinstance(placed, tuple)):
            return placed == fault
        return placed[0] is arm and placed[1] == self._uncertainty(name, arm) and placed[2] is self._scene.peek(name)

    def _uncertainty(self, name: str, arm: Arm) -> Uncertainty:
        options, heard = self._options(), self._heard[name]
        if name not in self.silent:
            return Uncertainty(0.0, radius=options.cell_padding)
        was_moving = heard < arm.trajectory.start_time + arm.trajectory.duration and arm.trajectory.velocities.any()
        return Uncertainty(options.object_drift + ARM_SPEED * bool(was_moving), heard, options.cell_padding)
