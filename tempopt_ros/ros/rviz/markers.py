"""Publishes the drawings. They are made on a worker, only while someone listens, and never while a plan is wanted."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice
from operator import is_not

from rclpy.event_handler import PublisherEventCallbacks
from visualization_msgs.msg import Marker, MarkerArray

from tempopt_ros.collision.scene import Scene
from tempopt_ros.errors import PlanningError
from tempopt_ros.execution.commander import Commander
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.plots.story import Scenes, handled, scene_at, scenes_along
from tempopt_ros.ros.lanes import Lane
from tempopt_ros.ros.running import LATCHED, RunningNode, new_worker
from tempopt_ros.ros.rviz import drawing

Draw = Callable[[], Iterator[Marker]]

MAX_MARKERS = 2000  # in one drawing
PREVIEW_PLAYS = 3
_PREVIEW_PAUSE = 0.5  # s at the goal
_FRAME = 0.05  # s between frames of the preview
_PREDICTION = 0.2  # s between drawings of what moves
_HOLD_BACK = 0.02  # s between looks at whether the planner is still at work


class Markers:
    """All its work is done on one lane, and on the layers' workers."""

    def __init__(self, node: RunningNode, lane: Lane, planner: Planner, commander: Commander) -> None:
        self._lane, self._planner, self._commander = lane, planner, commander
        layer = partial(Layer, node, lane, commander)
        self._plan = layer("~/markers", drawing.PLAN_NAMESPACES)
        self._scene = layer("~/markers", drawing.SCENE_NAMESPACES)
        self._moving, self._drawn_still = layer("~/markers", drawing.MOVING_NAMESPACES), tuple[object, ...]()
        self._had_moving = False
        self._moving_timer = node.every(_PREDICTION, self._show_moving, lane)
        # Clearing each frame of the preview would make RViz build every shape anew.
        self._preview = Preview(node, lane, commander, layer("~/preview", ()))
        commander.plan_listeners.append(lambda _, trajectory: lane.post(partial(self._show_plan, trajectory)))
        commander.scene_listeners.append(partial(lane.post, self._show_scene))
        self._show_scene()

    def clear_plan(self) -> None:
        """Take the last plan away, unless the arm is moving along it."""
        if not self._commander.moving:
            self._lane.post(partial(self._plan.show, lambda: iter(())))
            self._lane.post(self._preview.end)

    def _show_plan(self, trajectory: Trajectory) -> None:
        scene = self._planner.scene.fork()  # as it is before the plan's own grips change it
        self._plan.show(lambda: drawing.plan_markers(_scenes(scene, trajectory), self._predicted(trajectory)))
        self._preview.play(scene, trajectory)

    def _predicted(self, trajectory: Trajectory) -> Trajectory:
        """One that was given, or joined to a stop, has no band yet."""
        return trajectory if trajectory.band else self._planner.predict(trajectory)

    def _show_scene(self) -> None:
        """What stands still is not drawn again for each report of something that moves."""
        scene = self._planner.scene.fork()
        moving = scene.moving
        still = *(shape for name, shape in scene.objects.items() if name not in moving), *scene.attached.values()
        if moving and self._moving_timer.is_canceled():
            self._moving_timer.reset()
        still = *still, *scene.unreadable.values(), self._planner.options.floor
        if len(still) != len(self._drawn_still) or any(map(is_not, still, self._drawn_still)) or not moving:
            self._drawn_still = still
            self._scene.show(self._draw_scene)

    def _show_moving(self) -> None:
        moving, root, clock = self._planner.scene.moving, self._planner.robot.root, self._commander.clock
        if moving or self._had_moving:
            self._moving.show(lambda: drawing.prediction_markers(root, moving.values(), clock()))
        self._had_moving = bool(moving)
        if not moving:
            self._moving_timer.cancel()

    def _draw_scene(self) -> Iterator[Marker]:
        planner = self._planner
        moving = planner.scene.moving
        objects = [shape for name, shape in planner.scene.objects.items() if name not in moving]
        held = drawing.carried(planner.robot, planner.scene.attached.values())
        yield from drawing.refused_markers(planner.robot.root, planner.scene.unreadable)
        yield from drawing.scene_markers(planner.robot.root, objects, held, planner.options.floor)


class Layer:
    """A drawing that replaces its namespaces. Each has its own publisher, so that a late RViz gets every layer."""

    def __init__(
        self, node: RunningNode, lane: Lane, commander: Commander, topic: str, namespaces: Sequence[str]
    ) -> None:
        self._node, self._lane, self._commander = node, lane, commander
        self._namespaces, self._worker = namespaces, new_worker()
        self._wanted: Draw | None = None
        self._drawing = False
        events = PublisherEventCallbacks(matched=lambda _: self._begin(), use_default_callbacks=False)
        self._publisher = node.create_publisher(
            MarkerArray, topic, LATCHED, callback_group=lane, event_callbacks=events
        )

    @property
    def watched(self) -> bool:
        return self._publisher.get_subscription_count() > 0

    def show(self, draw: Draw) -> None:
        """Replace the layer. Of the drawings that come while one is being made, only the last is made."""
        self._wanted = draw
        self._begin()

    def _begin(self) -> None:
        if self._wanted and not self._drawing and self.watched:
            draw, self._wanted, self._drawing = self._wanted, None, True
            self._worker(partial(self._publish, draw), lambda result: self._lane.post(partial(self._end, result)))

    def _end(self, result: Future) -> None:
        self._drawing = False
        self._begin()
        result.result()

    def _publish(self, draw: Draw) -> None:
        self._give_way()
        if self._wanted:  # a newer drawing came meanwhile
            return
        markers, drawn = [], draw()
        for number, marker in enumerate(islice(drawn, MAX_MARKERS), 1):
            marker.id = number
            markers.append(marker)
            self._give_way()
        if next(drawn, None):
            self._node.get_logger().warning(f"only {MAX_MARKERS} shapes are drawn; all are avoided", once=True)
        clearing = [Marker(ns=namespace, id=0, action=Marker.DELETEALL) for namespace in self._namespaces]
        self._publisher.publish(MarkerArray(markers=clearing + markers))

    def _give_way(self) -> None:
        while self._commander.planning:
            time.sleep(_HOLD_BACK)


class Preview:
    """An arm that plays a plan a few times at its true speed. It gives way to the real one when that moves."""

    def __init__(self, node: RunningNode, lane: Lane, commander: Commander, layer: Layer) -> None:
        self._commander, self._layer = commander, layer
        self._frames: Iterator[Draw] = iter(())
        self._timer = node.every(_FRAME, self._advance, lane)
        self._timer.cancel()

    def play(self, scene: Scene, trajectory: Trajectory) -> None:
        if self._layer.watched and not self._commander.moving:
            self._frames = self._animate(_scenes(scene, trajectory), trajectory)
            self._layer.show(_nothing)
            self._timer.reset()

    def end(self) -> None:
        self._frames = iter(())

    def _advance(self) -> None:
        frame = next(self._frames, None)
        if frame and self._layer.watched and not self._commander.moving:
            self._layer.show(frame)
        else:
            self._timer.cancel()
            self._layer.show(_nothing)

    @staticmethod
    def _animate(scenes: Scenes, trajectory: Trajectory) -> Iterator[Draw]:
        first = scenes[0][1]
        parts = drawing.arm_parts(first.robot)
        names = dict.fromkeys([*first.attached, *(name for name in handled(trajectory) if name in first)])
        began, period = time.monotonic(), trajectory.duration + _PREVIEW_PAUSE
        while (passed := time.monotonic() - began) < PREVIEW_PLAYS * period:
            now = passed % period
            yield partial(drawing.preview_markers, parts, scene_at(scenes, now), names, trajectory.at(now).position)


def _scenes(scene: Scene, trajectory: Trajectory) -> Scenes:
    """A plan that no longer fits the scene, as its first grip is done already, is drawn in the scene as it is."""
    try:
        return scenes_along(scene, trajectory)
    except PlanningError:
        return [(0.0, scene)]


def _nothing() -> Iterator[Marker]:
    yield Marker(action=Marker.DELETEALL)
