"""The objects of a scene that move, and the questions that planning asks of them. Times are the scene's."""

import copy
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.arm import SKIN, Arm
from tempopt_ros.collision.contacts import Contact, MayTouch, TooClose
from tempopt_ros.collision.movers import Mover, Uncertainty
from tempopt_ros.collision.obstacles import Obstacles
from tempopt_ros.collision.other_robots import OtherRobot
from tempopt_ros.collision.padding import paddings, reliefs_at, unpadded
from tempopt_ros.collision.passing import MOVER
from tempopt_ros.collision.queries import Touch, clearances, first_touch, touch_at
from tempopt_ros.collision.space import NO_RELIEFS, OBSTACLES, Space

Moving = Mover | OtherRobot
Sweep = Callable[[Array, Array], Contact | None]  # the first contact on Bézier curves between times

REST = 1.0  # s for which the place at which a motion ends must stay clear
_CERTAIN = Uncertainty(0.0)


class Fleet:
    """Each piece of a moving object is an obstacle, with the knots that it follows."""

    def __init__(self, objects: Mapping[str, Moving], earlier: "Fleet | None") -> None:
        self.objects = objects
        frames = [(name, each, *frame) for name, each in objects.items() for frame in each.frames()]
        shapes = {str(index): shape for index, (*_, shape, _) in enumerate(frames)}
        self.obstacles: Obstacles = Obstacles(shapes, None, earlier.obstacles if earlier else None)
        owners = np.array(self.obstacles.names, int)
        self.names = [frames[owner][0] for owner in owners.tolist()]
        self.knots = np.concatenate([knots for *_, knots in frames])
        movers, stop = np.zeros(len(frames), MOVER), 0
        for mover, (_, each, _, knots) in zip(movers, frames, strict=True):
            doubt = each.uncertainty or _CERTAIN
            mover["first"], mover["stop"] = stop, (stop := stop + len(knots))
            mover["growth"], mover["since"] = doubt.growth, doubt.since
            mover["radius"], mover["limit"] = doubt.radius + each.error, doubt.limit + each.error
        self.movers = movers[owners]
        self.movers["mount"] = self.obstacles.forest.poses
        # For each knot, the speed of the fastest point that follows it, and how long that lasts.
        parts, sizes = self.obstacles.forest.parts, np.zeros(len(frames))
        np.maximum.at(sizes, owners, np.hypot.reduce([parts[axis] for axis in "xyz"]) + parts["radius"])
        counts = movers["stop"] - movers["first"]
        spins = np.linalg.norm(self.knots["spin"], axis=1) * sizes.repeat(counts)
        self._speeds = np.linalg.norm(self.knots["velocity"], axis=1) + spins
        self._spans = np.array([self.knots["time"], np.roll(self.knots["time"], -1)])
        self._spans[0, movers["first"]], self._spans[1, movers["stop"] - 1] = -np.inf, np.inf

    def top_speed(self, begin: float, end: float) -> float:
        return float(self._speeds[(self._spans[0] <= end) & (begin <= self._spans[1])].max())


class Traffic:
    """A `World` has one if anything moves. Clearances have a row for each moving body, and count from the padding."""

    def __init__(self, arm: Arm, bare: Space, fleet: Fleet) -> None:
        self.fleet, self.names, self.padding = fleet, fleet.names, 0.0
        self._arm = arm
        ignored = np.zeros((len(arm.names), len(self.names)), bool)
        for part in arm.held:
            ignored[part] = [name in arm.attached[arm.names[part]].touch for name in self.names]
        ignored[arm.cores] = True
        self._space = bare._replace(
            checks=bare.checks[bare.checks["other"] == OBSTACLES],
            obstacles=fleet.obstacles.forest,
            boxes=fleet.obstacles.tree,
            ignored=ignored,
            movers=fleet.movers,
            knots=fleet.knots,
        )

    def ignoring(self, pairs: NDArray[np.bool_]) -> "Traffic":
        """Without the checks between some parts of the arm and obstacles."""
        traffic = copy.copy(self)
        traffic._space = self._space._replace(ignored=self._space.ignored | pairs)
        return traffic

    def padded(self, padding: float) -> "Traffic":
        traffic, checks = copy.copy(self), self._space.checks.copy()
        checks["offset"], traffic.padding = -padding, padding
        traffic._space = self._space._replace(checks=checks, padding=paddings(self._arm, padding))
        return traffic

    def contact(self, posture: Array, time: float) -> Contact | None:
        """What touches at a posture, or may. A held object may rest on an obstacle."""
        space = self._with_cores(self.padded(0.0)._space, [(posture, time)])
        touch = touch_at(_timed(space, [time, time]), posture)
        return touch and self._name(touch, time, 0.0)

    def sweep(self, ends: Sequence[tuple[Array, float]], start: Array | None, start_time: float) -> Sweep:
        """The proof for curves whose times count from `start_time`, as do those of the contacts that it finds.

        A held object may go on resting on what it rests on at one of the `ends`, each a posture with its time. If the
        motion's `start`, a posture or a point of a band, lacks the padding, then that gives way near it.
        """
        space = self._with_cores(self._space, ends)
        if start is not None and (self.padding or start[len(ends[0][0]) :].any()):
            at_start = reliefs_at(_timed(self._space, [start_time] * 2), self._arm, self.names, start)
            space = space._replace(reliefs=np.concatenate([space.reliefs, at_start]))

        def first_contact(curves: Array, times: Array) -> Contact | None:
            if not (touch := first_touch(_timed(space, start_time + times), curves)):
                return None
            contact = self._name(touch, np.interp(touch.progress, np.arange(len(times)), times), start_time)
            return TooClose(*contact) if self.padding and type(contact) is Contact else contact

        return first_contact

    def clearances(
        self, postures: Array, times: Array, reach: float, doubts: Array | None = None
    ) -> tuple[Array, Array]:
        """As `World.clearances`, for a time each. The gradients end with the slope in time."""
        return clearances(_timed(self._space, times), postures, reach, len(self._space.kinematics.drives), doubts)

    def _with_cores(self, space: Space, ends: Sequence[tuple[Array, float]]) -> Space:
        """The space in which a held piece's core, with no padding, stands in for it against what it rests on."""
        arm = self._arm
        if not arm.held:
            return space
        space, reliefs = space._replace(ignored=space.ignored.copy()), [NO_RELIEFS]
        held = space._replace(checks=space.checks[np.isin(space.checks["part"], arm.held)], padding=0 * space.padding)
        for posture, time in ends:
            while touch := touch_at(_timed(held, [time, time]), posture, SKIN):
                space.ignored[[touch.part, arm.core_of[touch.part]], touch.other] = True, False
                reliefs.append(unpadded([arm.core_of[touch.part]], [touch.other]))
        return space._replace(reliefs=np.concatenate(reliefs))

    def _name(self, touch: Touch, time: float, start_time: float) -> Contact:
        uncertainty = self.fleet.objects[self.names[touch.other]].uncertainty
        kind = MayTouch if uncertainty and uncertainty.at(start_time + time) else Contact
        return kind(self._arm.names[touch.part], self.names[touch.other], float(time))


def _timed(space: Space, times: Sequence[float] | Array) -> Space:
    """For one thread's queries, which move the obstacles about."""
    forest = space.obstacles._replace(parts=_copy(space.obstacles.parts), poses=space.obstacles.poses.copy())
    times = np.array(times, float)
    return space._replace(obstacles=forest, boxes=_copy(space.boxes), movers=_copy(space.movers), times=times)


def _copy(records: np.ndarray) -> np.ndarray:
    """As bytes, which NumPy copies far quicker than records."""
    return records.view(np.uint8).copy().view(records.dtype)
