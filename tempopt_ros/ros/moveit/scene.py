"""MoveIt's scene messages, applied to the planner's scene and made from it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tempopt_ros.arrays import Array
from tempopt_ros.collision.other_robots import OtherRobot
from tempopt_ros.collision.scene import MAX_PADDING, Scene
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.errors import PlanningError, unknown
from tempopt_ros.execution.requests import Outcome
from tempopt_ros.ros.moveit import settings
from tempopt_ros.ros.moveit.shapes import (
    ADD,
    APPEND,
    MOVE,
    REMOVE,
    element_count,
    has_cloud,
    has_shapes,
    moved,
    object_from,
    object_message,
    object_pose,
    refusal,
)
from tempopt_ros.ros.scene_messages import (
    FramePose,
    Omission,
    Part,
    check_current,
    omission_of,
    omissions,
)

# The names under which what is not an object is refused, and by which it can be removed.
OCTOMAP, PADDING, SCALE, MATRIX = "<octomap>", "<link_padding>", "<link_scale>", "<allowed_collision_matrix>"
LOST = "<lost_messages>"


class Refused(NamedTuple):
    """An entry of a message that was not applied."""

    name: str
    outcome: Outcome
    omission: Omission | None  # what the scene lacks for it, if that could let the arm hit something


class SceneEditor:
    """Reads the fields of the messages, and so needs no moveit_msgs.

    As in MoveIt, an entry that is refused does not stop the others. The method for each kind of message yields those
    that are, and is run by `apply`.
    """

    def __init__(self, scene: Scene, frame_pose: FramePose, posture: Callable[[], Array]) -> None:
        self._scene, self._frame_pose, self._posture = scene, frame_pose, posture
        self._sharing = False  # set from another thread
        self._monitoring = False  # whether the message at hand is move_group's own scene
        self._shared: set[str] = set()  # the objects that another server has been sent too
        self._paddings: dict[str, float] = {}  # by link
        self._scaled: dict[str, bool] = {}  # by link, whether it is enlarged

    def share(self, sharing: bool) -> None:
        """Say whether clients see another server's scene. Clearing that leaves the objects that it never had."""
        self._sharing = sharing
        if not sharing:
            self._shared.clear()

    def apply(self, edit: Iterable[Refused], answered: bool = False) -> list[Outcome]:
        """Make an edit as one change. Unless its sender is `answered`, what the scene then lacks stops all planning."""
        refusals = []
        with self._scene.change():
            for name, outcome, omission in edit:
                refusals.append(outcome)
                if omission and not answered and (omission.shapes_lost or name not in self._scene.unreadable):
                    self._scene.mark_unreadable(name, omission)
        return refusals

    def collision_object(self, message: Any) -> Iterator[Refused]:
        name, operation = message.id, message.operation
        if operation == REMOVE and not name:
            self._clear(Part.WORLD)
        elif operation == REMOVE:
            yield from self._attempt(name, partial(self._remove, name), None)
        elif operation == MOVE:
            yield from self._attempt(name, partial(self._move, message), Part.WORLD, name not in self._scene)
        else:
            yield from self._attempt(name, partial(self._add, message), Part.WORLD)

    def attached_object(self, message: Any) -> Iterator[Refused]:
        body, link, attached = message.object, message.link_name, self._scene.attached
        if body.operation != REMOVE:
            shapes_lost = has_shapes(body) or body.id not in self._scene
            yield from self._attempt(body.id, partial(self._attach, message), Part.ATTACHED, shapes_lost)
            return
        every = [name for name, held in attached.items() if link in ("", held.link)]
        every += [name for name in self._marked(Part.ATTACHED) if name not in attached]
        for name in [body.id] if body.id else every:
            part = Part.ATTACHED if name in attached else None
            yield from self._attempt(name, partial(self._detach, name, link), part, shapes_lost=False)

    def world(self, message: Any) -> Iterator[Refused]:
        """A PlanningSceneWorld, which replaces the obstacles."""
        self._clear(Part.WORLD, _added(message.collision_objects))
        yield from self._octomap(message.octomap.octomap, whole=True)
        for each in message.collision_objects:
            yield from self.collision_object(each)

    def planning_scene(self, message: Any) -> Iterator[Refused]:
        state, world, whole = message.robot_state, message.world, not message.is_diff
        released = [body for body in state.attached_collision_objects if body.object.operation == REMOVE]
        taken = [body for body in state.attached_collision_objects if body.object.operation != REMOVE]
        taken_names = {body.object.id for body in taken}
        # A diff that picks an object up may also remove it from the world, which attaching does anyway.
        objects = [each for each in world.collision_objects if each.operation != REMOVE or each.id not in taken_names]

        yield from self._padding(message)
        yield from self._scale(message)
        for body in released:
            yield from self.attached_object(body)
        if not state.is_diff and (state.joint_state.name or state.multi_dof_joint_state.joint_names):
            self._clear(Part.ATTACHED, taken_names)
        if whole:
            self._clear(Part.WORLD, _added(objects) | taken_names)
        yield from self._matrix(message)
        yield from self._octomap(world.octomap.octomap, whole)
        for each in objects:
            yield from self.collision_object(each)
        for body in taken:
            yield from self.attached_object(body)

    def monitored_scene(self, message: Any) -> Iterator[Refused]:
        """move_group's own scene, which has what its services were given. Much of it repeats the other topics."""
        self._monitoring = True
        try:
            yield from (refused for refused in self.planning_scene(message) if refused.omission)
        finally:
            self._monitoring = False

    def overflow(self, topic: str) -> Iterator[Refused]:
        """Messages have fallen out of a topic's queue. Any of them may have had an obstacle."""
        reason = f"{topic} had more messages than its queue holds; clear the scene and send it again"
        yield Refused(LOST, Outcome.of(refusal(reason)), Omission(reason))

    def clear_octomap(self) -> None:
        self._unmark(OCTOMAP)

    def message_count(self) -> int:
        """About how many messages `describe` would nest: one for each shape, vertex and triangle."""
        shapes = [*_without_robots(self._scene).values(), *(held.shape for held in self._scene.attached.values())]
        return sum(map(element_count, shapes))

    def describe(self, scene: Any, types: Any) -> None:
        """Fill a PlanningScene. `types` has the classes of moveit_msgs.msg."""
        with self._scene.change():  # or an object that is being put down could be in neither
            robot, objects, attached = self._scene.robot, _without_robots(self._scene), self._scene.attached
            scene.allowed_collision_matrix = settings.matrix_message(types, self._scene)
        scene.robot_model_name = robot.name
        scene.link_padding = [types.LinkPadding(link_name=link, padding=each) for link, each in self._paddings.items()]
        scene.world.collision_objects = [
            object_message(types, name, shape, robot.root) for name, shape in objects.items() if not has_cloud(shape)
        ]
        scene.robot_state.attached_collision_objects = [
            types.AttachedCollisionObject(
                link_name=link,
                object=object_message(types, name, shape, link),
                touch_links=sorted(touch),
                weight=sum(part.mass for part in (shape, *getattr(shape, "shapes", ()))),
            )
            for name, (shape, link, touch) in attached.items()
            if not has_cloud(shape)
        ]

    def _attempt(
        self, name: str, edit: Callable[[], None], part: Part | None, shapes_lost: bool = True
    ) -> Iterator[Refused]:
        """`part` is None for an edit whose failure loses nothing."""
        if self._sharing or self._monitoring:
            self._shared.add(name)
        try:
            edit()
        except Exception as error:
            outcome = Outcome.of(error)
            omission = part and Omission(outcome.message, part, shapes_lost)
            yield Refused(name, replace(outcome, message=f"object {name!r:.80}: {outcome.message}"), omission)

    def _add(self, message: Any) -> None:
        scene, name, before = self._scene, message.id, None
        if message.operation == APPEND:
            check_current(scene, name)
            before = scene.objects.get(name)
        elif message.operation != ADD:
            raise refusal(f"unknown operation {message.operation!r}")
        scene.add(name, object_from(message, object_pose(message, "", self._frame_pose), scene.robot, before))

    def _move(self, message: Any) -> None:
        scene, name = self._scene, message.id
        self._check_mends(name, Part.WORLD)
        if name not in (objects := scene.objects):
            raise refusal("it is attached; detach it first") if name in scene else unknown("object", name, objects)
        scene.add(name, moved(objects[name], message, object_pose(message, "", self._frame_pose), scene.robot))

    def _remove(self, name: str) -> None:
        if name not in self._scene.attached:
            self._scene.remove(name)
        elif name in self._marked(Part.WORLD):
            self._unmark(name)
        else:
            raise refusal("it is attached; detach it first")

    def _attach(self, message: Any) -> None:
        scene, body, touch = self._scene, message.object, set(message.touch_links)
        name, link, held = body.id, message.link_name or scene.robot.tip, scene.attached.get(body.id)
        if body.operation not in (ADD, APPEND):
            raise refusal("an attached object can only be added, appended to or removed")
        before = None
        if body.operation == APPEND:
            check_current(scene, name)
            if held:
                _check_link(held.link, link)
                before, touch = held.shape, touch | held.touch
        with scene.change():
            if before or has_shapes(body):
                shape = object_from(body, object_pose(body, link, self._frame_pose), scene.robot, before)
            else:
                self._check_mends(name, Part.ATTACHED)
                scene.attach(name, link, posture=self._posture())
                shape = scene.attached[name].shape
            shape = replace(shape, mass=message.weight) if message.weight else shape
            scene.attach(name, link, shape=shape, touch=touch)

    def _detach(self, name: str, link: str) -> None:
        scene, omission = self._scene, omission_of(self._scene, name)
        refused_as_attached = omission is not None and omission.part == Part.ATTACHED
        if held := scene.attached.get(name):
            _check_link(held.link, link or held.link)
        if held or not refused_as_attached:
            scene.detach(name, self._posture())
        if omission and omission.shapes_lost:
            scene.mark_unreadable(name, Omission("its shapes are not known, and detaching has left it in the world"))
        elif refused_as_attached:
            self._unmark(name)

    def _octomap(self, octomap: Any, whole: bool) -> Iterator[Refused]:
        if len(octomap.data):
            yield _unsupported(OCTOMAP, "octomaps are not supported; add a point cloud through ~/add_objects")
        elif whole or octomap.id:
            self.clear_octomap()

    def _padding(self, message: Any) -> Iterator[Refused]:
        """Every link keeps the largest that any has. One that cannot be kept stops all planning."""
        given, earlier = settings.paddings(message), self._paddings if message.is_diff else {}
        if PADDING not in self._scene.unreadable:  # it may have been removed by its name
            earlier = {link: padding for link, padding in earlier.items() if padding <= MAX_PADDING}
        self._paddings = earlier | given
        if not (wrong := [link for link, padding in self._paddings.items() if not padding <= MAX_PADDING]):
            self._scene.padding = max(self._paddings.values(), default=0.0)
            self._unmark(PADDING)
        elif given.keys() & wrong:
            yield _unsupported(PADDING, f"a padding may be {MAX_PADDING:g} m at most, unlike that of {wrong[0]!r:.80}")

    def _scale(self, message: Any) -> Iterator[Refused]:
        """One that asks for more care than we take stops all planning, and one that asks for less does not."""
        given = settings.scaled(message)
        self._scaled = (self._scaled if message.is_diff and SCALE in self._scene.unreadable else {}) | given
        if not any(self._scaled.values()):
            self._unmark(SCALE)
        elif any(given.values()):
            enlarged = ", ".join(link for link, larger in self._scaled.items() if larger)
            yield _unsupported(SCALE, f"scaling of links is not supported, as for {enlarged:.200}; use padding")

    def _matrix(self, message: Any) -> Iterator[Refused]:
        """One that is refused may have been meant to forbid what is allowed now, so it too stops all planning."""
        try:
            allowed = settings.allowed_after(message.allowed_collision_matrix, self._scene, message.is_diff)
        except PlanningError as error:
            yield _unsupported(MATRIX, error.message)
            return
        if allowed is not None:
            self._scene.allowed = allowed
            self._unmark(MATRIX)

    def _clear(self, part: Part, kept: Collection[str] = ()) -> None:
        """Remove the obstacles or the attached objects, but none that MoveIt's clients cannot see, such as a cloud."""
        scene, shared_only = self._scene, self._sharing or self._monitoring

        def goes(name: str) -> bool:
            return name not in kept and (name in self._shared or not shared_only)

        for name in self._marked(part):
            if goes(name):
                self._unmark(name)
        shapes = scene.objects if part == Part.WORLD else {name: held.shape for name, held in scene.attached.items()}
        refused = scene.unreadable
        for name, shape in shapes.items():
            if goes(name) and name not in refused and not has_cloud(shape):
                scene.remove(name)

    def _check_mends(self, name: str, part: Part) -> None:
        """A message without shapes makes up only for one of its own kind."""
        omission = omission_of(self._scene, name)
        if omission and (omission.shapes_lost or omission.part != part):
            check_current(self._scene, name)

    def _marked(self, part: Part) -> list[str]:
        return [name for name, omission in omissions(self._scene).items() if omission.part == part]

    def _unmark(self, name: str) -> None:
        """Take the scene's copy of an object, or its absence, to be right again."""
        scene = self._scene
        if name not in scene.unreadable:
            return
        if held := scene.attached.get(name):
            touch = [other for other in held.touch if other in scene or other in (*scene.robot.links, "floor")]
            scene.attach(name, held.link, shape=held.shape, touch=touch)
        elif name in scene:
            scene.add(name, scene.objects[name])
        else:
            scene.remove(name)


def _without_robots(scene: Scene) -> dict[str, Shape]:
    robots = {name for name, each in scene.moving.items() if isinstance(each, OtherRobot)}
    return {name: shape for name, shape in scene.objects.items() if name not in robots}


def _added(objects: Iterable[Any]) -> set[str]:
    """The objects that are sent anew. Their old copies stay until then, in case the new ones are refused."""
    return {each.id for each in objects if each.operation == ADD}


def _check_link(holder: str, link: str) -> None:
    if link != holder:
        raise refusal(f"it is attached to '{holder}', not to '{link}'")


def _unsupported(name: str, reason: str) -> Refused:
    return Refused(name, Outcome.of(refusal(reason)), Omission(reason, Part.SETTINGS))
