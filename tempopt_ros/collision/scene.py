"""The named objects round the arm, and those that it holds."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.collision.allowed import AllowedCollisions
from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.movers import MAX_TIME, Mover, Track, Uncertainty, within
from tempopt_ros.collision.other_robots import OtherRobot
from tempopt_ros.collision.shapes import Plane, Shape
from tempopt_ros.collision.traffic import Moving
from tempopt_ros.collision.world import World
from tempopt_ros.collision.worlds import PendingWorld, Worlds
from tempopt_ros.errors import Code, PlanningError, finite, unknown
from tempopt_ros.model.goals import MAX_NAME
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.robot.robot import Robot

MAX_OBJECTS = 100_000
MAX_ATTACHED = 100
MAX_MOVING = 1000
MAX_PADDING = 0.5  # m
GRIP_SPEED, GRIP_SPIN = 0.005, 0.05  # m/s and rad/s that an object may have in the hand that grips it


class Scene:
    """Threads may share a scene. A change that is refused leaves it as it was."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self._version = robot, 0
        self._objects: dict[str, Shape] = {}
        self._moving: dict[str, Moving] = {}  # some of the objects
        self._attached: dict[str, Attachment] = {}
        self._unreadable: dict[str, str] = {}
        self._allowed = AllowedCollisions()
        self._padding = 0.0
        self._lock = threading.RLock()
        self._worlds = Worlds(robot)
        self._latest: tuple[int, float | None, PendingWorld] | None = None

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy, or a pickled one, has the contents alone. It prepares them again when it is first asked."""
        with self._lock:
            contents = self.objects, self.attached, self.unreadable, self._allowed, self._padding
            return self._worlds.first_robot, self._robot, *contents, self.moving

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Scene.__init__(self, state[0])
        self._robot, self._objects, self._attached, self._unreadable, self._allowed, self._padding = state[1:7]
        self._moving.update(*state[7:])

    def fork(self) -> "Scene":
        """A copy that shares all that has been prepared."""
        other = Scene.__new__(Scene)
        with self._lock:
            contents = {"_objects": self.objects, "_attached": self.attached, "_unreadable": self.unreadable}
            vars(other).update(vars(self), **contents, _lock=threading.RLock(), _worlds=self._worlds.fork())
            other._moving = self.moving
        return other

    def at(self, time: float) -> "Scene":
        """A copy in which everything stands still, where it is predicted to be at that time."""
        return self._halted(within("time", time, -MAX_TIME, MAX_TIME), np.inf)

    def since(self, time: float) -> "Scene":
        """A copy in which what has come to rest for good by that time is an obstacle like any other."""
        return self._halted(time, time)

    def _halted(self, time: float, end: float) -> "Scene":
        other = self.fork()
        for name, moving in other.moving.items():
            if moving.end <= end:
                other.add(name, moving.at(time))
        return other

    @property
    def robot(self) -> Robot:
        """Set it to a result of `with_joints` when a gripper or another arm has moved."""
        return self._robot

    @robot.setter
    def robot(self, robot: Robot) -> None:
        with self._lock:
            if not isinstance(robot, Robot) or robot.solids is not self._robot.solids:
                raise PlanningError(Code.INVALID_REQUEST, "a scene keeps its robot; only `with_joints` may change it")
            self._version += robot is not self._robot
            self._robot = robot

    @property
    def allowed(self) -> AllowedCollisions:
        """The links and objects that are not checked against each other, as MoveIt's clients set them."""
        return self._allowed

    @allowed.setter
    def allowed(self, allowed: AllowedCollisions) -> None:
        if not isinstance(allowed, AllowedCollisions):
            raise PlanningError(Code.INVALID_REQUEST, f"allowed must be AllowedCollisions, not {allowed!r:.80}")
        with self._lock:
            self._version += allowed != self._allowed
            self._allowed = allowed

    @property
    def padding(self) -> float:
        """The padding that MoveIt's clients have asked for. A planner keeps the larger of this and its own."""
        return self._padding

    @padding.setter
    def padding(self, padding: float) -> None:
        if not 0 <= finite("padding", padding) <= MAX_PADDING:
            raise PlanningError(Code.INVALID_REQUEST, f"padding must be from 0 to {MAX_PADDING:g} m, not {padding}")
        with self._lock:
            self._version += padding != self._padding
            self._padding = float(padding)

    @property
    def version(self) -> int:
        """Rises with each change."""
        return self._version

    @property
    def objects(self) -> dict[str, Shape]:
        """The obstacles by name, placed in the root frame. One that moves is where its motion is counted from."""
        with self._lock:
            return dict(self._objects)

    @property
    def moving(self) -> dict[str, Moving]:
        """Those of the objects that move or are uncertain. `at(time)` gives the shape of each at a time."""
        with self._lock:
            return dict(self._moving)

    @property
    def attached(self) -> dict[str, Attachment]:
        """The objects that the arm holds, by name."""
        with self._lock:
            return dict(self._attached)

    @property
    def unreadable(self) -> dict[str, str]:
        """The objects that are known to exist but could not be read, each with the reason."""
        with self._lock:
            return dict(self._unreadable)

    def peek(self, name: str) -> Shape | None:
        """The obstacle of that name, if any. Unlike `objects`, this never waits for a change that is under way."""
        return self._objects.get(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self._objects or name in self._attached)

    def add(
        self,
        name: str,
        shape: Shape,
        velocity: ArrayLike | None = None,
        track: Track | None = None,
        *,
        time: float = 0.0,
        uncertainty: Uncertainty | None = None,
    ) -> None:
        """Add an obstacle, or replace the one of that name.

        With a `velocity`, it is at the shape's pose at the scene's `time`. A `track` replaces that pose.
        """
        self._check_new(name, shape, self._objects, MAX_OBJECTS)
        if velocity is None and track is None and uncertainty is None:
            return self._put(name, shape, None)
        mover = Mover(shape, velocity, track, time, uncertainty)  # type: ignore[arg-type]
        placed = shape if track is None else mover.at(np.asarray(track.times)[0])
        return self._put(name, placed, mover if mover.end > -np.inf else None)

    def add_robot(
        self,
        name: str,
        robot: Robot,
        trajectory: Trajectory,
        *,
        attached: Mapping[str, Attachment] | None = None,
        uncertainty: Uncertainty | None = None,
    ) -> None:
        """Add another arm, `placed` in this one's root frame, that runs a trajectory from its `start_time`.

        `attached` is that of its own scene: what it holds at first. What it grips must be in this scene, where it also
        stays an obstacle at its first place until it is removed.
        """
        with self._lock:
            loose = {each: shape for each, shape in self._objects.items() if each not in self._moving}
        other = OtherRobot(robot, trajectory, {} if attached is None else attached, uncertainty, loose)
        self._put(name, other.shape, other)

    def _put(self, name: str, shape: Shape, moving: Moving | None) -> None:
        with self._lock:
            self._check_new(name, shape, self._objects, MAX_OBJECTS)
            self._check_loose(name)
            if moving:
                self._check_new(name, shape, self._moving, MAX_MOVING)
                self._moving[name] = moving
            else:
                self._moving.pop(name, None)
            self._objects[name] = shape
            self._unreadable.pop(name, None)
            self._version += 1

    def mark_unreadable(self, name: str, reason: str) -> None:
        """Record an object that could not be read. Nothing is planned or verified until it is added or removed."""
        with self._lock:
            self._unreadable[name] = reason
            self._version += 1

    def move(self, name: str, position: ArrayLike | None = None, orientation: ArrayLike | None = None) -> None:
        """Give an obstacle another position, orientation or both. It keeps its velocity, with the time of that."""
        with self._lock:
            self._check_known(name)
            self._check_loose(name)
            moving, shape = self._moving.get(name), self._objects[name].moved(position, orientation)
            if isinstance(moving, OtherRobot) or (moving and moving.track):
                raise PlanningError(Code.INVALID_REQUEST, f"'{name}' has its motion given, so add it anew to move it")
            self._put(name, shape, moving and replace(moving, shape=shape))

    def remove(self, name: str) -> None:
        """Remove an obstacle or an attached object."""
        with self._lock:
            if not (isinstance(name, str) and name in self._unreadable):
                self._check_known(name)
            self._allowed = self._allowed.without([name])
            self._objects.pop(name, None)
            self._moving.pop(name, None)
            self._attached.pop(name, None)
            self._unreadable.pop(name, None)
            self._version += 1

    def clear(self, attached: bool = True) -> None:
        """Remove every obstacle and, unless `attached` is false, every attached object."""
        with self._lock:
            self._allowed = self._allowed.without({*self._objects, *(self._attached if attached else ())})
            self._objects, self._moving, self._unreadable = {}, {}, {}
            if attached:
                self._attached = {}
            self._version += 1

    def attach(
        self,
        name: str,
        link: str | None = None,
        *,
        posture: ArrayLike | None = None,
        shape: Shape | None = None,
        touch: Iterable[str] = (),
        time: float | None = None,
    ) -> None:
        """Fix an object to a link, by default the tip.

        Give either `shape`, placed in the link's frame, or the arm's `posture`, at which the scene's object of that
        name is taken where it is, at the scene's `time` if it moves. `touch` names the links and obstacles that it is
        not checked against.
        """
        with self._lock:
            robot = self._robot
            link = robot.tip if link is None else link
            if not isinstance(link, str) or link not in robot.links:
                raise unknown("link", link, robot.links, Code.UNKNOWN_FRAME)
            if shape is None:
                self._check_known(name)
                if posture is None:
                    raise PlanningError(Code.INVALID_REQUEST, f"attaching '{name}' needs the arm's posture or a shape")
                to_link = np.linalg.inv(robot.pose(posture, link)).astype(float)
                shape = self._in_root_frame(name, posture, time).transformed(to_link)
            self._check_new(name, shape, self._attached, MAX_ATTACHED)
            if any(isinstance(piece, Plane) for piece in shape.pieces()):
                raise PlanningError(Code.INVALID_REQUEST, f"'{name}' is a plane, which cannot be attached")
            touched = [touch] if isinstance(touch, str) or not np.iterable(touch) else list(touch)
            for other in touched:
                if not isinstance(other, str) or not (other in robot.links or other in self or other == "floor"):
                    raise unknown("link or object", other, [*robot.links, *self._objects, *self._attached, "floor"])
            self._objects.pop(name, None)
            self._moving.pop(name, None)
            self._attached[name] = Attachment(shape, link, frozenset(touched))
            self._unreadable.pop(name, None)
            self._version += 1

    def detach(self, name: str, posture: ArrayLike) -> None:
        """Leave an attached object in the world, where it is when the arm is at `posture`."""
        with self._lock:
            if not isinstance(name, str) or name not in self._attached:
                raise unknown("attached object", name, self._attached)
            self._objects[name] = self._in_root_frame(name, posture)
            del self._attached[name]
            self._version += 1

    def perform(self, action: Action, posture: ArrayLike, time: float | None = None) -> None:
        """Make one grip or release real, with the arm at `posture`. An event changes nothing.

        The scene's `time` is needed if the object or the hand moves. What is released goes on at the hand's velocity.
        """
        with self.change():
            if action.kind == "grip":
                self._check_loose(action.name)
                self._check_same_motion(action, time)
                self.attach(action.name, link=action.link or None, posture=posture, time=time)
            elif action.kind == "release":
                self.detach(action.name, posture)
                if any(action.velocity):
                    self.add(action.name, self._objects[action.name], action.velocity, time=_known(time, action.name))
            self.robot = self._robot.with_joints(action.joints)

    def apply(self, trajectory: Trajectory) -> None:
        """Make the grips and releases of a motion real, as planning never changes the scene."""
        if not isinstance(trajectory, Trajectory) or tuple(trajectory.joint_names) != self._robot.joint_names:
            raise PlanningError(Code.INVALID_REQUEST, f"apply takes a Trajectory of this robot, not {trajectory!r:.80}")
        with self.change():
            for action in trajectory.actions:
                self.perform(action, trajectory.at(action.time).position, trajectory.scene_time(action.time))

    @contextmanager
    def change(self) -> Iterator[None]:
        """Make the changes in a `with` block as one: other threads see all of them, and an error undoes them."""
        with self._lock:
            before = self.objects, self.attached, self.unreadable, self._allowed, self._robot, self._version
            padding, moving = self._padding, self.moving
            try:
                yield
            except BaseException:
                self._padding, self._moving = padding, moving
                self._objects, self._attached, self._unreadable, self._allowed, self._robot, self._version = before
                self._latest = None
                raise

    def world(
        self, floor: float | None = None, *, deadline: float | None = None, cancel: threading.Event | None = None
    ) -> World:
        """The scene as it is now, for queries. `floor` is a height in the root frame that the arm stays above.

        Other threads may use the scene while large shapes are prepared. At `deadline`, a time of `clock.now`, or when
        `cancel` is set, the call is refused; the preparation goes on, and a later call takes it up.
        """
        with self._lock:
            for name, reason in self._unreadable.items():
                message = f"the scene lacks {name!r:.80}, which was refused ({reason}); send it again or remove it"
                raise PlanningError(Code.NOT_READY, message)
            if self._latest is None or self._latest[:2] != (self._version, floor):
                height = None if floor is None else float(finite("floor", floor))
                contents = self._objects, self._attached, height, self._allowed, self._moving
                pending = self._worlds.request(self._robot, *contents)
                self._latest = self._version, height, pending
            world, quick = self._latest[2]
        return world.result() if quick else world.result_by(deadline, cancel, "preparing the scene")

    def _check_same_motion(self, action: Action, time: float | None) -> None:
        """A hand grips only what is at rest in it."""
        self._check_known(action.name)
        moving, velocity, spin = self._moving.get(action.name), np.zeros(3), np.zeros(3)
        if isinstance(moving, Mover):
            velocity, spin = moving.rates(_known(time, action.name) if moving.track else 0.0)
        hand = np.array(action.velocity if len(action.velocity) else (0.0, 0.0, 0.0))
        if np.linalg.norm(spin) > GRIP_SPIN:
            cause = "turns when it is to be gripped"
        elif np.linalg.norm(velocity - hand) > GRIP_SPEED:
            own, grasps = (tuple((each.round(4) + 0.0).tolist()) for each in (velocity, hand))
            cause = f"has a velocity of {own} m/s, but its grasp has {grasps}"
        else:
            return
        raise PlanningError(Code.INVALID_GOAL, f"'{action.name}' {cause}", [action.name])

    def _in_root_frame(self, name: str, posture: ArrayLike, time: float | None = None) -> Shape:
        moving = self._moving.get(name)
        if isinstance(moving, OtherRobot):
            raise PlanningError(Code.INVALID_REQUEST, f"'{name}' is a robot, which cannot be attached", [name])
        if moving and (moving.track or moving.velocity is not None):
            return moving.at(_known(time, name))
        if name in self._objects:
            return self._objects[name]
        shape, link, _ = self._attached[name]
        return shape.transformed(self._robot.pose(posture, link))

    def _check_known(self, name: str) -> None:
        if name not in self:
            raise unknown("object", name, [*self._objects, *self._attached])

    def _check_loose(self, name: str) -> None:
        if name in self._attached:
            message = f"'{name}' is attached to '{self._attached[name].link}'; detach or remove it first"
            raise PlanningError(Code.INVALID_REQUEST, message)

    @staticmethod
    def _check_new(name: str, shape: Shape, present: dict, most: int) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
            message = f"an object's name must be text of 1 to {MAX_NAME} characters, not {name!r:.80}"
        elif not isinstance(shape, Shape) or type(shape) is Shape:
            message = (
                f"'{name}' must be a Box, Cylinder, Sphere, Plane, Mesh, PointCloud or Compound, not {shape!r:.80}"
            )
        elif len(present) >= most and name not in present:
            message = f"'{name}' would be one more than the limit of {most:,} such objects"
        else:
            return
        raise PlanningError(Code.INVALID_REQUEST, message)


def _known(time: float | None, name: str) -> float:
    if time is None:
        needs = "so it takes a grasp with its velocity, a start_time after its track has ended, or the scene's time"
        raise PlanningError(Code.INVALID_REQUEST, f"'{name}' moves, {needs}", [name])
    return within("time", time, -MAX_TIME, MAX_TIME)
