"""The cell as it changes along a motion: objects are gripped and released, and the gripper's joints move."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.contacts import Contact
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.world import World
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import Payload
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.robot.dynamics import Load, LoadedArm
from tempopt_ros.robot.robot import Robot

POSE_DECIMALS = 6  # of a metre and a radian to which two grips or releases are the same; well within the proof's graze
SLIDING_STRIDE, TURNING_STRIDE = 0.008, 0.1  # m and rad between checks of a gripper: less than a finger is thick
MOST_STRIDES = 100


def moves_gripper(action: Action) -> bool:
    """A grip, a release, or a stroke of the fingers alone: an event that has joints, and waits for the gripper."""
    return action.kind != "event" or bool(action.wait and action.joints)


class Cell:
    """A scene at one moment, with its floor, padding and payload. It never changes, and is prepared only when asked.

    It holds from the scene's time `since`: what has come to rest by then is an obstacle like any other.
    """

    def __init__(
        self,
        scene: Scene,
        floor: float | None = None,
        payload: Payload | None = None,
        padding: float = 0.0,
        since: float = -np.inf,
    ) -> None:
        if not isinstance(payload, Payload | None):
            raise PlanningError(Code.INVALID_REQUEST, f"payload must be a Payload, not {payload!r:.80}")
        scene = scene.fork()
        self._whole_scene = scene
        self.has_movers = bool(scene.moving)
        self.scene = scene.since(since) if self.has_movers else scene  # only to be read
        self._floor = floor
        self._payload = payload
        self._padding = max(padding, self.scene.padding)
        self._later: dict[Any, Cell] = {}
        self._cause: tuple[Cell, Action] | None = None  # the cell before, and what was done there

    @cached_property
    def world(self) -> World:
        return self.scene.world(self._floor).padded(self._padding)

    @cached_property
    def arm(self) -> LoadedArm:
        return loaded_arm(self.world, self._payload)

    @cached_property
    def robot(self) -> Robot:
        """With a link for each held object, so that goals and constraints can name it."""
        held = self.scene.attached
        return self.scene.robot.with_frames({name: (link, shape.pose) for name, (shape, link, _) in held.items()})

    def after(self, action: Action, posture: Array, time: float | None = None) -> "Cell":
        """The cell once the action has been done at that posture, and at that time of the scene if it is known."""
        if not moves_gripper(action):
            return self
        robot, held = self.scene.robot, self.scene.attached.get(action.name)
        link = held.link if held else action.link or None
        pose = robot.pose(posture, link).round(POSE_DECIMALS) + 0.0  # adding zero turns -0.0 into it
        key = action.kind, action.name, action.link, tuple(action.joints.items()), pose.tobytes()
        if any(action.velocity) or action.name in self.scene.moving:
            key += (tuple(action.velocity), time)  # type: ignore[assignment]
        if key not in self._later:
            later = Cell(self.scene, self._floor, self._payload, self._padding)
            later.scene.perform(action, posture, time)
            later._cause = self, action
            self._later[key] = later
        return self._later[key]

    def since(self, time: float) -> "Cell":
        """The cell as it holds from an earlier time of the scene, at which more may still be moving."""
        if all(each.end <= time or name in self.scene.moving for name, each in self._whole_scene.moving.items()):
            return self
        return Cell(self._whole_scene, self._floor, self._payload, self._padding, time)

    def at(self, time: float) -> "Cell":
        """The cell in which everything stands still, where it is at that time of the scene."""
        return Cell(self.scene.at(time), self._floor, self._payload, self._padding)

    def gripper_contact(self, posture: Array) -> Contact | None:
        """What the gripper runs into, however lightly, if the action that leads to this cell is done at a posture.

        What it holds does not count. Light contact that it has already must stay light.
        """
        worlds = self._stroke
        contact = _new_contact(worlds, posture) if worlds else None
        if worlds and not contact and worlds[0].contact(posture):
            return _new_contact([world.leaving(posture) for world in worlds], posture)
        return contact

    @cached_property
    def _stroke(self) -> list[World]:
        """The world at each stride of the gripper's joints on their way here, if they move."""
        if self._cause is None or self._cause[0].scene.robot is self.scene.robot:
            return []
        before, action = self._cause
        scene = before.scene.fork()
        handled = () if action.kind == "event" else (action.name,)
        for name in {*handled, *scene.attached}:
            scene.remove(name)
        old, new = scene.robot.other_joints, self.scene.robot.other_joints
        joints = scene.robot.description.joints.values()
        stride = {joint.name: SLIDING_STRIDE if joint.kind == "prismatic" else TURNING_STRIDE for joint in joints}
        strides = max(abs(new[name] - old[name]) / stride[name] for name in new)
        worlds = []
        for share in np.linspace(0, 1, 1 + math.ceil(min(strides, MOST_STRIDES))):
            scene.robot = scene.robot.with_joints({name: (1 - share) * old[name] + share * new[name] for name in new})
            worlds.append(scene.world(self._floor))
        return worlds

    def world_from(self, posture: Array, touch: Sequence[str] = (), leaving: Sequence[str] = ()) -> World:
        """The world for a motion that begins at a posture, perhaps in contact, and on which the tool may `touch`."""
        world = self.world.touching(self._obstacles(touch)) if touch else self.world
        return world.leaving(posture, self._obstacles(leaving))

    def _obstacles(self, names: Sequence[str]) -> list[str]:
        held = self.scene.attached
        return [name for name in names if name not in held]


def _new_contact(worlds: Sequence[World], posture: Array) -> Contact | None:
    """The first that the first world lacks. A world tells of one contact only, so those in the first are put aside."""
    touched: list[str] = []
    while (known := worlds[0].touching(touched).contact(posture)) and known.other not in touched:
        touched.append(known.other)
    contacts = (world.touching(touched).contact(posture) for world in worlds[1:])
    return next((contact for contact in contacts if contact and contact != known), None)


def loaded_arm(world: World, payload: Payload | None) -> LoadedArm:
    """The robot with what it holds in the scene, and a payload."""
    loads = [*world.loads, Load(world.robot.tip, payload.mass, payload.center)] if payload else world.loads
    return LoadedArm(world.robot, tuple(load._replace(center=tuple(np.asarray(load.center))) for load in loads))


class Stretch(NamedTuple):
    """A part of a motion in which the cell stays the same, and so does what may be touched."""

    begin: float
    end: float
    cell: Cell
    posture: Array  # at its beginning
    touch: tuple[str, ...]
    leaving: tuple[str, ...]

    @property
    def world(self) -> World:
        return self.cell.world_from(self.posture, self.touch, self.leaving)


def stretches(cell: Cell, trajectory: Trajectory) -> Iterator[Stretch]:
    """The parts of a motion that begins in a cell. The last has no length if the motion ends with an action."""
    actions, touches, duration = list(reversed(trajectory.actions)), trajectory.touches, trajectory.duration
    changes = [action.time for action in actions if moves_gripper(action)]
    times = sorted({0.0, *changes, *(time for touch in touches for time in touch[:2] if time < duration)})
    for (begin, end), posture in zip(pairwise([*times, duration]), trajectory.at(times).position, strict=True):
        while actions and actions[-1].time <= begin:
            action = actions.pop()
            cell = cell.after(action, posture, trajectory.scene_time(action.time))
        present = [touch for touch in touches if touch.begin <= begin < touch.end or begin == touch.end == duration]
        touched = tuple(name for touch in present if not touch.leaving for name in touch.names)
        left = tuple(name for touch in present if touch.leaving for name in touch.names)
        yield Stretch(begin, end, cell, posture, touched, left)
