"""The arm's state, put together from messages as drivers send them."""

import copy
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, repeat
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.posture_log import PostureLog
from tempopt_ros.robot.robot import Robot

QUIET = 0.1  # s for which a joint must stay within the noise to count as resting
ANCHOR_LIFE = 0.15  # s; a joint may settle almost the noise away from its anchor, where noise would pass for motion
FINGERS_QUIET = 0.5  # s for which fingers may stand short of their goal, as before they set off, and be on their way
HISTORY = 128  # readings kept: over a tenth of a second at 1 kHz
GAP = 3  # usual intervals without a reading that make a gap,
SHORTEST_GAP = 0.06  # if they are at least this many seconds
RECENT = 5  # readings that give the usual interval, which may change
HIGHEST_SCALING = 5.0  # more progress than this is a change of trajectory
JUMP = 0.1  # rad beyond a joint's reach between two readings, which no jitter of their stamps explains
WRAP_EDGE = math.pi + 0.01  # rad; a driver that wraps its angles reports none beyond this
WRAP_STEP = 0.5  # rad that a joint may move between two readings, for a change of nearly a turn to count as a wrap


class Reading(NamedTuple):
    """The joint states of the whole chain at one moment."""

    stamp: int  # ns on the controller's clock, which may be simulated or skewed
    arrived: float  # s on our own clock
    positions: list[float]
    velocities: list[float]  # NaN where the driver gives none


class ControllerState(NamedTuple):
    """What a trajectory controller says of one control cycle."""

    stamp: int
    arrived: float
    measured: Array
    reference: Array  # the point of its trajectory that it has reached
    velocity: Array  # of the trajectory at that point, whatever the speed scaling
    output: Array  # the position that it sends the drives, which is one cycle ahead of the reference
    progress: float  # s along its trajectory, though older controllers do not fill it in
    scaling: float | None = None  # the rate at which that rose since the state before, if it is on the same trajectory
    interval: float = 0.0  # s since the state before, unless there was a gap


class _Travel(NamedTuple):
    """The planned motion of a joint outside the chain."""

    origin: float
    goal: float
    began: float


@dataclass(slots=True)
class _Stamps:
    """Tells news from a message that is sent again, as a relay does when its source has fallen silent."""

    seen: int = -1
    accepted: int = -1

    def is_news(self, stamp: int) -> bool:
        """After the clock has jumped back, the second message is."""
        news = stamp > self.seen and stamp != self.accepted
        self.seen = stamp
        if news:
            self.accepted = stamp
        return news


@dataclass(slots=True)
class _Joint:
    turns: bool = False  # whether it is a joint of the chain that rotates
    continuous: bool = False
    stamps: _Stamps = field(default_factory=_Stamps)
    reported: float = math.nan
    position: float = math.nan  # as reported, with the driver's wrapping undone
    velocity: float = math.nan
    arrived: float = -math.inf
    names: Sequence[str] = ()  # of the message that gave it, which tells publishers apart
    anchor: float = math.nan  # where it last moved to,
    moved: float = -math.inf  # and when
    anchored: float = -math.inf  # when the anchor was set, which it also is after a long rest,
    next_anchor: float = math.nan  # and where the joint was then; a newer place could hide the start of a motion

    def unwrapped(self, reported: float, unbroken: bool) -> float:
        """Some drivers wrap every angle to ±π, whatever the joint's range. Only an unbroken series can show that."""
        if not self.turns or math.isnan(self.position) or abs(reported) > WRAP_EDGE:
            return reported
        turns = round((self.position - self.reported) / math.tau)
        change = reported - self.reported
        if unbroken and abs(self.reported) <= WRAP_EDGE and abs(change) > math.tau - WRAP_STEP:
            turns -= round(change / math.tau)
        return reported + turns * math.tau


def wrapped(difference: Array, continuous: NDArray[np.bool_]) -> Array:
    """Differences of joint positions, taken the short way round on continuous joints."""
    return difference - continuous * math.tau * np.round(difference / math.tau)


def _following(before: ControllerState, state: ControllerState) -> ControllerState:
    """With its interval and scaling. The message has a field for that, but UR's scaled controller leaves it at 1."""
    seconds = (state.stamp - before.stamp) * 1e-9
    if not 0 < seconds < QUIET:
        return state
    progress = state.progress - before.progress
    scaling = progress / seconds if 0 <= progress <= HIGHEST_SCALING * seconds else None
    return state._replace(scaling=scaling, interval=seconds)


class Readings:
    """The newest value of each joint, and the controller's state.

    `clock` gives seconds that never run backwards, and that stand still with simulated time. `poll` feeds in whatever
    has arrived. `names` are those of a part of the chain.
    """

    def __init__(
        self,
        robot: Robot,
        clock: Callable[[], float],
        poll: Callable[[], None] = lambda: None,
        names: tuple[str, ...] = (),
    ) -> None:
        self._robot, self._options = robot, ExecutionOptions()
        self.clock, self.poll = clock, poll
        self.names = names or robot.joint_names
        columns = [robot.joint_names.index(name) for name in self.names]
        self.continuous = robot.limits.continuous[columns]
        self.history: deque[Reading] = deque(maxlen=HISTORY)  # with rising stamps and no jump
        self.log = PostureLog()
        self.stopped_dead: float | None = None  # since when the positions stand still, if they froze at speed
        self.changed = -math.inf  # when the positions last differed at all from those before
        self.controller: ControllerState | None = None  # the newest, however old
        self._top_speeds = robot.limits.velocity[columns]
        self._turning = ~np.asarray(robot.kinematics.sliding, dtype=bool)[columns]
        self._chain = [_Joint(*kind) for kind in zip(self._turning.tolist(), self.continuous.tolist(), strict=True)]
        self._others = {} if names else {name: _Joint() for name in robot.other_joints}
        self._joints = dict(zip(self.names, self._chain, strict=True)) | self._others
        self._awaited = set(self.names)  # the joints that the next reading still lacks
        self._controller_stamps = _Stamps()
        self._travels: dict[str, _Travel] = {}
        self._parts: list[Readings] = []

    @property
    def options(self) -> ExecutionOptions:
        return self._options

    @options.setter
    def options(self, options: ExecutionOptions) -> None:
        for readings in (self, *self._parts):
            readings._options = options

    def part(self, names: tuple[str, ...]) -> "Readings":
        """The readings of one controller's joints, which are fed with these from now on."""
        if names == self.names:
            return self
        part = Readings(self._robot, self.clock, self.poll, names)
        part._options, part._joints = self._options, {name: copy.deepcopy(self._joints[name]) for name in names}
        part._chain = list(part._joints.values())
        self._parts.append(part)
        return part

    def add_state(
        self, names: Sequence[str], positions: Sequence[float], velocities: Sequence[float], stamp: int, arrived: float
    ) -> None:
        """Take a joint state: any joints in any order, with NaN or no velocities where they are unknown."""
        if len(positions) != len(names):
            return
        for part in self._parts:
            part.add_state(names, positions, velocities, stamp, arrived)
        speeds = velocities if len(velocities) == len(names) else repeat(math.nan)
        for name, position, velocity in zip(names, positions, speeds, strict=False):
            if (joint := self._joints.get(name)) is None:
                continue
            if not math.isfinite(position):
                if names == joint.names:  # its own source has lost it, rather than another listing it
                    joint.position = math.nan
            elif joint.stamps.is_news(stamp) and not self._is_restamped(joint, position, velocity):
                self._update(joint, position, velocity, arrived)
                joint.names = names
                self._awaited.discard(name)
        if not self._awaited:
            self._record(stamp, arrived)

    def add_controller_state(self, names: Sequence[str], state: ControllerState) -> None:
        """Take a controller's state, with its rows in the order of `names`, if it covers the chain."""
        for part in self._parts:
            part.add_controller_state(names, state)
        velocity = state.velocity if len(state.velocity) else np.zeros(len(names))
        output = state.output if len(state.output) == len(names) else state.reference
        rows = state.measured, state.reference, velocity, output
        if any(len(row) != len(names) for row in rows) or not set(names).issuperset(self.names):
            return
        measured, reference, velocity, output = np.array(rows)[:, [names.index(name) for name in self.names]]
        if np.isfinite([measured, reference, velocity]).all() and self._controller_stamps.is_news(state.stamp):
            measured = reference + wrapped(measured - reference, self._turning)
            output = np.where(np.isfinite(output), output, reference)
            state = state._replace(measured=measured, reference=reference, velocity=velocity, output=output)
            self.controller = _following(self.controller, state) if self.controller else state

    def fresh_controller_state(self) -> ControllerState | None:
        state = self.controller
        return state if state and self.clock() - state.arrived <= self.options.state_timeout else None

    def stamp_now(self) -> int:
        """What the controller's clock reads at least."""
        newest = self.fresh_controller_state() or self.history[-1]
        return newest.stamp + round((self.clock() - newest.arrived) * 1e9)

    def staleness(self) -> PlanningError | None:
        """Why the joint states cannot be relied on, if they cannot."""
        now, timeout = self.clock(), self.options.state_timeout
        for name, joint in zip(self.names, self._chain, strict=True):
            if math.isnan(joint.position):
                return PlanningError(Code.STALE_STATE, f"no finite position of {name} has come on joint_states")
            if now - joint.arrived > timeout:
                age = f"{now - joint.arrived:.2f} s old, and state_timeout is {timeout:g} s"
                return PlanningError(Code.STALE_STATE, f"the last new joint state of {name} is {age}")
        return None

    def longest_interval(self) -> float:
        """The seconds between two readings beyond which there is a gap."""
        intervals = [(later.stamp - earlier.stamp) * 1e-9 for earlier, later in pairwise(self._newest(RECENT))]
        return max(SHORTEST_GAP, GAP * median_low(intervals or [0.0]))

    def flowing(self) -> bool:
        """Whether the next reading is not yet overdue. A motion that begins in a silence could never be followed."""
        if not (newest := self._newest(RECENT)):
            return False
        between_arrivals = (newest[-1].arrived - newest[0].arrived) / RECENT  # longer where simulated time is slow
        _, measured = self.measurement()
        return self.clock() - measured <= max(self.longest_interval(), GAP * between_arrivals)

    def measurement(self) -> tuple[Array, float]:
        """Where the arm was last measured to be, and when. It is refused unless the joint states are fresh."""
        if stale := self.staleness():
            raise stale
        arrived = min(joint.arrived for joint in self._chain)
        if (state := self.controller) and state.arrived > arrived - QUIET:
            return state.measured.copy(), state.arrived
        return np.array([joint.position for joint in self._chain]), arrived

    def posture(self) -> Array:
        return self.measurement()[0]

    def moving_joint(self) -> str | None:
        """A joint that moves, going by its reported speed and, as some drivers report none, by its positions."""
        for name, joint in zip(self.names, self._chain, strict=True):
            if abs(joint.velocity) > self.options.rest_speed or joint.arrived - joint.moved < QUIET:
                return name
        return None

    def is_at(self, posture: Array) -> bool:
        """Whether the arm is within the noise of a posture, and no joint reports that it moves."""
        options = self.options
        fast = any(abs(joint.velocity) > options.rest_speed for joint in self._chain)
        return not fast and self.gap(self.posture(), posture)[0] <= min(options.rest_noise, options.goal_tolerance)

    def other_joints(self) -> dict[str, float]:
        """The last known positions of joints outside the chain. One that is on its way as planned counts as there."""
        self._travels = {name: travel for name, travel in self._travels.items() if self._is_on_its_way(name, travel)}
        return self._measured_others() | {name: travel.goal for name, travel in self._travels.items()}

    def expect(self, joints: Mapping[str, float]) -> None:
        """Take note that a gripper has been told to move joints outside the chain."""
        for name in joints.keys() & self._others.keys():
            self._travels[name] = _Travel(self._others[name].position, joints[name], self.clock())

    def gap(self, first: Array, second: Array) -> tuple[float, str]:
        """The largest distance between two postures, and the joint that has it."""
        distances = np.abs(wrapped(first - second, self.continuous))
        return float(distances.max()), self.names[distances.argmax()]

    def _measured_others(self) -> dict[str, float]:
        return {name: joint.position for name, joint in self._others.items() if not math.isnan(joint.position)}

    def _is_on_its_way(self, name: str, travel: _Travel) -> bool:
        joint, noise = self._others[name], self.options.rest_noise
        lowest, highest = sorted([travel.origin, travel.goal])
        moving = self.clock() - max(joint.moved, travel.began) < FINGERS_QUIET
        return moving and lowest - noise <= joint.position <= highest + noise

    def _is_restamped(self, joint: _Joint, position: float, velocity: float) -> bool:
        """A joint cannot keep both its speed and its place: a relay has put a new stamp on old values."""
        return position == joint.reported and velocity == joint.velocity and abs(velocity) > self.options.rest_speed

    def _update(self, joint: _Joint, reported: float, velocity: float, arrived: float) -> None:
        position = joint.unwrapped(reported, arrived - joint.arrived <= self.options.state_timeout)
        change = position - joint.anchor
        if abs(math.remainder(change, math.tau) if joint.continuous else change) > self.options.rest_noise:
            joint.anchor = joint.next_anchor = position
            joint.moved = joint.anchored = arrived
        elif math.isnan(change) or arrived - joint.anchored > ANCHOR_LIFE:
            joint.anchor = position if math.isnan(change) else joint.next_anchor
            joint.next_anchor, joint.anchored = position, arrived
        joint.reported, joint.position, joint.velocity, joint.arrived = reported, position, velocity, arrived

    def _record(self, stamp: int, arrived: float) -> None:
        """Add a reading to the history, now that every joint of the chain has been heard of."""
        self._awaited.update(self.names)
        positions, velocities = [joint.position for joint in self._chain], [joint.velocity for joint in self._chain]
        reading = Reading(stamp, arrived, positions, velocities)
        if self.history and self._jumps(self.history[-1], reading):
            self.history.clear()
        if math.isnan(sum(positions)):
            return
        if not self.history or positions != self.history[-1].positions:
            self.stopped_dead, self.changed = None, arrived
        elif self._stops_dead(reading):
            self.stopped_dead = arrived
        self.history.append(reading)
        self.log.add(stamp, positions, self._measured_others())

    def _jumps(self, last: Reading, reading: Reading) -> bool:
        """Whether the clock went back, or a joint further than it can. No fit across such a jump would hold."""
        seconds = (reading.stamp - last.stamp) * 1e-9
        reach = self._top_speeds * seconds + JUMP
        return seconds <= 0 or bool((np.abs(np.subtract(reading.positions, last.positions)) > reach).any())

    def _stops_dead(self, reading: Reading) -> bool:
        """Whether a reading that repeats the last positions comes at speed, and its velocities do not show a halt.

        Speed takes two steps to show, since a single one, as after a gap or a bad reading, may well end at rest.
        """
        if len(self.history) < 3:
            return False
        earlier, before, last = self._newest(3)
        at_speed = self._shows_motion(before, last) and self._shows_motion(earlier, before)
        return at_speed and np.array_equal(reading.velocities, before.velocities, equal_nan=True)

    def _shows_motion(self, before: Reading, after: Reading) -> bool:
        seconds = (after.stamp - before.stamp) * 1e-9
        travel = max(abs(second - first) for first, second in zip(before.positions, after.positions, strict=True))
        return travel > self.options.rest_speed * seconds and seconds <= self.longest_interval()

    def _newest(self, count: int) -> list[Reading]:
        """Up to that many readings, oldest first."""
        return [self.history[index] for index in range(-min(len(self.history), count), 0)]
