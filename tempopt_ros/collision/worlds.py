"""Makes each World of a scene from as much of the last one as has not changed."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from tempopt_ros.collision.allowed import AllowedCollisions
from tempopt_ros.collision.arm import Arm, Attachment
from tempopt_ros.collision.obstacles import Obstacles
from tempopt_ros.collision.once import Once
from tempopt_ros.collision.shapes import Compound, Mesh, PointCloud, Shape
from tempopt_ros.collision.space import Space
from tempopt_ros.collision.traffic import Fleet, Moving
from tempopt_ros.collision.world import World
from tempopt_ros.robot.robot import Robot

_FEW = 200  # primitives, which are prepared in a millisecond or two


class PendingWorld(NamedTuple):
    world: Once[World]
    quick: bool  # whether making it is too little work to hand to another thread


class Worlds:
    """Call `request` from one thread at a time. Any threads may then make the worlds, and share the work."""

    def __init__(self, robot: Robot) -> None:
        self.first_robot = robot  # it settles which links are checked against each other
        self._attached: dict[str, Attachment] = {}
        self._arm = Once(partial(Arm, robot, {}))
        self._bare: tuple[Robot, Arm, Space] | None = None
        self._contents: tuple[float | None, dict[str, Shape]] = None, {}
        self._obstacles = Once(partial(Obstacles, {}, None, None))
        self._moving: dict[str, Moving] = {}
        self._fleet: Once[Fleet] | None = None

    def fork(self) -> "Worlds":
        """Another that goes on from the same preparations."""
        other = Worlds.__new__(Worlds)
        vars(other).update(vars(self))
        return other

    def request(
        self,
        robot: Robot,
        objects: Mapping[str, Shape],
        attached: Mapping[str, Attachment],
        floor: float | None,
        allowed: AllowedCollisions,
        moving: Mapping[str, Moving],
    ) -> PendingWorld:
        """Take a copy of a scene's contents, and prepare nothing yet. The `moving` objects are among the `objects`."""
        if self._moving != moving:
            fleet = self._fleet.result() if self._fleet and self._fleet.done else None
            self._moving = dict(moving)
            self._fleet = Once(partial(Fleet, self._moving, fleet)) if moving else None
        is_fleet_quick = (
            not self._fleet or self._fleet.done or _are_few_primitives({name: objects[name] for name in moving})
        )
        if moving:
            objects = {name: shape for name, shape in objects.items() if name not in moving}
        if self._attached != attached:
            self._attached = dict(attached)
            self._arm = Once(partial(Arm, self.first_robot, self._attached))
        if self._contents != (floor, objects):
            earlier = self._obstacles.result() if self._obstacles.done else None
            self._contents = floor, dict(objects)
            self._obstacles = Once(partial(Obstacles, self._contents[1], floor, earlier))
        quick = (self._arm.done or not attached) and (self._obstacles.done or _are_few_primitives(objects))
        world = Once(partial(self._make, robot, self._arm, self._obstacles, self._fleet, allowed))
        return PendingWorld(world, quick and is_fleet_quick)

    def _make(
        self,
        robot: Robot,
        pending_arm: Once[Arm],
        obstacles: Once[Obstacles],
        fleet: Once[Fleet] | None,
        allowed: AllowedCollisions,
    ) -> World:
        arm, bare = pending_arm.result(), self._bare
        if bare is None or bare[:2] != (robot, arm):
            bare = self._bare = robot, arm, arm.space(robot)
        return World(*bare, obstacles.result(), fleet.result() if fleet else None).allowing(allowed)


def _are_few_primitives(objects: Mapping[str, Shape]) -> bool:
    return len(objects) <= _FEW and not any(isinstance(each, Mesh | PointCloud | Compound) for each in objects.values())
